"""Maps point cloud files tile by tile, on threads or on a Ray cluster."""

from __future__ import annotations

import logging
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError, one_line
from cityvg_ros.geometry.crs import is_fit_for
from cityvg_ros.geometry.outlines import polygons_of
from cityvg_ros.io.clouds.cloud import Cloud
from cityvg_ros.io.geo.landmarks import Landmark
from cityvg_ros.language.words import noun_of
from cityvg_ros.mapping.aerial import appearance
from cityvg_ros.mapping.aerial.inspection import Inspection
from cityvg_ros.mapping.aerial.resume import Progress, distinct, lacking
from cityvg_ros.mapping.aerial.seams import restitch
from cityvg_ros.mapping.aerial.stitching import with_lakes
from cityvg_ros.mapping.aerial.tile_segmentation import (
    NO_INSTANCE,
    InstanceExtent,
    Piece,
    Surveyed,
    TileResult,
    add_bodies,
    segment,
)
from cityvg_ros.mapping.aerial.tiling import MAX_COORDINATE, Key, Tile, TileSorter
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.progress import shown
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.scene.model.vocabulary import vocabulary
from cityvg_ros.scene.storage import object_store
from cityvg_ros.scene.storage.database import MapFile, snapshot
from cityvg_ros.views.point_views import TopDown

MAX_THREADS = 8  # each holds a tile in memory
Workers = tuple[Callable[[Tile], Future[TileResult]], int]  # starts a tile; how many to keep going


@contextmanager
def workers(ray_address: str | None = None) -> Iterator[Workers]:
    if not ray_address:
        count = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 2, MAX_THREADS)
        with ThreadPoolExecutor(count) as pool:
            yield lambda tile: pool.submit(segment, tile), count
        return
    try:
        from unittest.mock import patch

        import ray

        own = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if ray_address == "local" else {}
        with patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"):  # which Ray's own processes inherit
            ray.init(ray_address, logging_level="ERROR", log_to_driver=False, **own)
    except ImportError as error:
        raise InputError("--ray needs Ray: install this package with its 'cluster' extra") from error
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(f"--ray {ray_address}: {one_line(error)[:200]}") from error
    try:
        task = ray.remote(segment)
        yield lambda tile: task.remote(tile).future(), max(int(ray.cluster_resources().get("CPU", 1)), 1)
    finally:
        ray.shutdown()


def segment_all(tiles: Iterable[Tile], pool: Workers) -> Iterator[TileResult]:
    """Segment tiles a few at a time, and yield them in order, so that ids do not depend on who was quicker."""
    (start, count), running = pool, deque[Future[TileResult]]()
    for tile in tiles:
        running.append(start(tile))
        if len(running) > count:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


LOOK_BATCH = 8  # objects whose pictures are embedded together
INSTANCE_BITS = 40  # each file's instance ids get a range of their own
ALIGNED = 0.95  # the cosine between a cloud's up and an axis, from which that axis is advised
FOOT = 0.3048  # metres
TALLEST_TREES = 70.0  # metres, that the tallest tenth of a tile's trees do not pass
LEAST_WITNESSES = 3  # trees or cars that speak for a unit
LEAST_FEET = 4.0  # of height, that a car in feet needs
logger = logging.getLogger(__name__)


class AerialMapper:
    """Reads every file to its end when it is made, so that damage shows before the map is touched."""

    def __init__(
        self, clouds: list[Cloud], output: Path, crs: str, folder: Path, config: Config, progress: bool = False
    ) -> None:
        self._files, self._bodies = distinct(clouds), dict[int, InstanceExtent]()
        self._crs, self._config, self._progress, self._tiles = crs, config, progress, TileSorter(folder)
        self._segmented: dict[Key, TileResult] = {}  # by the check of the unit
        if output.is_file() and output.stat().st_size:
            with snapshot(output) as connection:
                self._files = lacking(connection, self._files, output)
        self._clouds = [file.cloud for file in self._files]
        if not self._clouds:
            return
        poor: defaultdict[str, list[Cloud]] = defaultdict(list)  # by why no objects are sought in them
        try:
            for number, cloud in enumerate(shown(self._clouds, "Reading points", len(self._clouds), progress)):
                if flaw := self._sort_file(number, cloud):
                    poor[flaw].append(cloud)
            if not self._tiles.keys:
                raise InputError(f"{self._clouds[0].path}: has no points within {MAX_COORDINATE:g} m of the origin")
            if not all(cloud.has_unit for cloud in self._clouds):
                self._check_unit(folder)
        except OSError as error:
            raise InputError(f"{folder}: cannot hold the sorted points: {error.strerror}") from error
        for flaw, flawed in ({"too small to find objects in": self._clouds} if self._tiles.is_narrow else poor).items():
            others = f" and {len(flawed) - 1} more" if flawed[1:] else ""
            message = "%s%s: %s, so the map gains only the points and any given instances."
            logger.warning(message, flawed[0].path, others, flaw)

    def _sort_file(self, number: int, cloud: Cloud) -> str:
        """Sort a file into tiles, and return why no objects are sought in it, if so. It must be level and in metres."""
        inspection = Inspection(cloud.count)
        is_searchable = self._tiles.add_file(self._read(number, cloud, inspection), lambda: not inspection.is_indoors)
        if not cloud.has_unit and inspection.is_in_degrees:
            raise InputError(f"{cloud.path}: names no coordinate system, and x and y look like degrees; set cloud.crs")
        if not cloud.crs and self._config.cloud.up == "auto" and (up := inspection.other_up()) is not None:
            axis = f"{'-' if up[np.abs(up).argmax()] < 0 else ''}{'xyz'[np.abs(up).argmax()]}"
            fix = f"set cloud.up={axis}" if np.abs(up).max() > ALIGNED else "level it first"
            raise InputError(
                f"{cloud.path}: z is not up, since its ground faces {np.round(up, 2).tolist()}; {fix}. "
                "If things hang from that surface, the opposite axis is up; if it is a wall, set cloud.up=z"
            )
        if is_searchable:
            return ""
        if inspection.is_indoors:
            return "an indoor scan, in which no objects are sought"
        return "too sparse to find objects in"

    def _check_unit(self, folder: Path) -> None:
        """Trees and cars have sizes of their own, so the fullest tile shows whether the numbers are metres."""
        if (key := self._tiles.fullest) is None:
            return
        cloud = next(cloud for cloud in self._clouds if not cloud.has_unit)
        self._segmented[key] = found = segment(tile := self._tiles.tile(key))
        trees = [float(thing.box.size[2]) for _, thing in found.objects if thing.label == "tree"]
        if len(trees) >= LEAST_WITNESSES and (height := np.percentile(trees, 90)) > TALLEST_TREES:
            raise _unit_error(cloud, f"its trees would be {height:.0f} m tall")
        if _vehicles(found) < LEAST_WITNESSES and np.ptp(tile.points.xyz[:, 2]) > LEAST_FEET:
            (folder / "feet").mkdir()
            in_feet = TileSorter(folder / "feet")
            in_feet.add_file(replace(points, xyz=points.xyz * FOOT) for points in islice(cloud.chunks(), 1))
            count = _vehicles(segment(in_feet.tile(other))) if (other := in_feet.fullest) else 0
            if count >= LEAST_WITNESSES * (1 + _vehicles(found)):
                raise _unit_error(cloud, f"it has {count} cars if it is in feet, but {_vehicles(found)} in metres")

    def add_to(self, file: MapFile, model: ImageTextModel, landmarks: list[Landmark], ray: str | None = None) -> None:
        """Segment and commit each tile that the map lacks, then stitch the pieces and describe the objects."""
        if not self._clouds:
            return
        model.check_made(file.info.image_text_model if self._config.survey.looks else "")
        with workers(ray) as pool:
            with file.transaction():
                object_store.write_crs(file.connection, self._crs)
            state = Progress(file, self._files)
            keys = sorted({*self._tiles.keys} - {*state.tiles()})
            others = segment_all((self._tiles.tile(key) for key in keys if key not in self._segmented), pool)
            for key in shown(keys, "Mapping tiles", len(keys), self._progress):
                state.add(self._segmented.get(key) or next(others))
        roads = [shape for landmark in landmarks if landmark.label == "road" for shape in polygons_of(landmark.shape)]
        pieces = with_lakes(state.pieces(), sorted(self._tiles.searchable))
        stitched = restitch(pieces, *state.earlier(), roads)
        objects = self._describe(file, stitched.wholes, model)
        if any(thing.look is not None for _, thing in objects):
            with file.transaction():
                object_store.write_model_name(file.connection, model.name)
        state.finish(pieces, objects, stitched.replaced)

    def _read(self, number: int, cloud: Cloud, inspection: Inspection) -> Iterator[Points]:
        for index, points in enumerate(cloud.chunks(self._crs)):
            if index == 0:
                self._check_place(cloud, points)
            inspection.add(points.xyz)
            if not self._config.survey.use_classes:
                points = replace(points, classes=None, instances=None)
            elif (ids := points.instances) is not None:
                points = replace(points, instances=np.where(ids < 0, -1, ids + (number << INSTANCE_BITS)))
                add_bodies(self._bodies, points)
            yield points

    def _check_place(self, cloud: Cloud, points: Points) -> None:
        """Check the unit and the place by the first points, since a file in millimetres would take hours to sort."""
        if not cloud.has_unit:
            (first := Inspection(len(points))).add(points.xyz)
            if height := first.absurd_height():
                raise _unit_error(cloud, f"things in it would be {height:.0f} m tall")
        if cloud.crs not in ("", self._crs) and not is_fit_for(self._crs, np.median(points.xyz[:, :2], 0)):
            raise InputError(
                f"{cloud.path}: lies far outside the area where the map's {self._crs[:60]} is true to scale; "
                "map it on its own"
            )

    def _describe(self, file: MapFile, pieces: list[Piece], model: ImageTextModel) -> list[Surveyed]:
        objects: list[Surveyed] = []
        waiting: dict[int, tuple[str, SceneObject, TopDown]] = {}  # by their rows in `objects`
        for piece in shown(pieces, "Describing objects", len(pieces), self._progress):
            view = appearance.view_of(file.connection, piece.shape)
            if body := self._bodies.get(piece.instance):
                thing: SceneObject | None = appearance.measure_instance(piece.kind, piece.shape, view, body)
            else:
                thing = appearance.measure(piece.kind, piece.shape, view)
            if thing:
                label, score = self._given(piece)
                thing = replace(thing, score=min(max(score or thing.score, 0.0), 1.0))
                if label:
                    thing = replace(thing, label=label, category=vocabulary().category_of(noun_of(label)))
                if self._config.survey.looks and appearance.is_worth_a_look(thing, view):
                    waiting[len(objects)] = "" if label else piece.kind, thing, view
                objects.append((piece.kind if piece.instance == NO_INSTANCE else "instance", thing))
            if len(waiting) == LOOK_BATCH or (waiting and piece is pieces[-1]):
                for row, looked_at in zip(waiting, appearance.look_at(model, list(waiting.values())), strict=True):
                    objects[row] = objects[row][0], looked_at
                waiting = {}
        return objects

    def _given(self, piece: Piece) -> tuple[str | None, float | None]:
        """Return the label and score that a segmenter gave."""
        number, id_ = divmod(piece.instance, 1 << INSTANCE_BITS)
        if not 0 <= number < len(self._clouds):
            return None, None
        return self._clouds[number].instance_labels.get(id_), self._clouds[number].instance_scores.get(id_)


def _vehicles(found: TileResult) -> int:
    return sum(thing.category == "vehicle" for _, thing in found.objects)


def _unit_error(cloud: Cloud, evidence: str) -> InputError:
    return InputError(
        f"{cloud.path}: names no coordinate system, and may not be in metres: {evidence}; set cloud.crs to its system, "
        f"or cloud.unit to the metres in its unit ({FOOT} for feet, 0.001 for millimetres, 1 for metres)"
    )
