"""Building and extending a map from files."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import shapely

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.files import Paths, as_path, as_paths
from cityvg_ros.geometry.crs import utm_zone, world_from_map
from cityvg_ros.geometry.transforms import invert
from cityvg_ros.io.captures.capture import Capture
from cityvg_ros.io.captures.checks import checked
from cityvg_ros.io.clouds.cloud import Cloud
from cityvg_ros.io.geo.landmarks import Landmark, read_landmarks
from cityvg_ros.io.objects_file import ObjectsFile
from cityvg_ros.io.sources import BagPath, open_source
from cityvg_ros.pipeline.map_bag import Bags, placement
from cityvg_ros.pipeline.map_lidar import Sweeps
from cityvg_ros.progress import shown
from cityvg_ros.scene.storage import keyframe_store, object_store
from cityvg_ros.scene.storage.database import MapFile, read_info, snapshot
from cityvg_ros.scene.storage.graph import update_graph
from cityvg_ros.scene.storage.learned_store import read_staleness
from cityvg_ros.scene.storage.point_store import paged_bounds

logger = logging.getLogger(__name__)


class LandmarksOutsideError(InputError):
    """No landmark lies near the survey. All else has been added to the map."""


@dataclass(frozen=True)
class MapSummary:
    frames: int
    keyframes: int  # of those frames
    objects: int  # in the whole map
    points: int = 0  # in the clouds


def build_map(
    sources: Paths,
    output: str | Path,
    config: Config | None = None,
    progress: bool = False,
    landmarks: Paths = (),
    ray: str | None = None,
) -> MapSummary:
    """Add captures, bags, objects files, point clouds and landmarks to a map, which is created if it does not exist.

    Every keyframe and tile is committed on its own, so a run that is interrupted can be repeated to finish it.
    """
    config, output = config or Config(), as_path(output)
    sources, landmarks = as_paths(sources), as_paths(landmarks)
    if not (sources or landmarks):
        raise InputError(f"{output}: nothing to map; give at least one source, or landmarks")
    opened = [open_source(source) for source in sources]
    clouds = [source.placed(config.cloud) for source in opened if isinstance(source, Cloud)]
    listed = [source for source in opened if isinstance(source, ObjectsFile)]
    crs = _common_crs(output, clouds, listed)
    captures = [_placed(source, crs, config) for source in opened if isinstance(source, Capture)]
    named = {path: _read_landmarks(path, crs, config) for path in landmarks}
    places = [landmark for found in named.values() for landmark in found]
    sweeps = Sweeps(clouds, crs, config)
    with (
        closing(Bags([source.path for source in opened if isinstance(source, BagPath)], crs, config)) as bags,
        _survey(sweeps.others, output, crs, config, progress) as survey,
        closing(MapFile(output)) as file,
    ):
        _add_objects(file, listed)
        survey(file, places, ray)
        sweeps.add_to(file)
        keyframes = bags.add_to(file, progress)
        if captures:
            keyframes += _map_captures(file, captures, config, progress)
        if keyframes and (counts := read_staleness(file.connection)):
            message = "%s keeps its field, which covers %d of %d keyframes. `cityvg fields` renews it."
            logger.warning(message, file.path, *counts)
        outside = _add_landmarks(file, places)
        update_graph(file)
        _report_outside(named, outside)
        frames, points = sum(map(len, captures)) + bags.frames, sum(cloud.count for cloud in clouds) + bags.points
        return MapSummary(frames, keyframes, object_store.count_objects(file.connection), points)


def _common_crs(output: Path, clouds: list[Cloud], listed: list[ObjectsFile]) -> str:
    """The map's, else the first that a source has. A cloud that has none is taken to be in it."""
    crs = next(filter(None, [source.crs for source in listed] + [cloud.crs for cloud in clouds]), "")
    if not output.is_file() or not output.stat().st_size:
        return crs
    with snapshot(output) as connection:
        own = read_info(connection).crs
        is_used = object_store.count_objects(connection) or paged_bounds(connection) is not None
    if is_used and not own and (cloud := next((cloud for cloud in clouds if cloud.crs), None)):
        raise InputError(f"{cloud.path}: is georeferenced, but {output} is in a local frame")
    return own or crs


def _read_landmarks(path: Path, crs: str, config: Config) -> list[Landmark]:
    """In a map without a CRS, `datum` says where they lie."""
    if crs or not config.datum:
        return read_landmarks(path, crs)
    zone = utm_zone(*config.datum[:2])
    transform = invert(world_from_map(config.datum, zone))
    return [
        replace(
            landmark, shape=shapely.transform(landmark.shape, lambda xy: xy @ transform[:2, :2].T + transform[:2, 3])
        )
        for landmark in read_landmarks(path, zone)
    ]


def _add_landmarks(file: MapFile, landmarks: list[Landmark]) -> list[Landmark]:
    if not landmarks:
        return []
    from cityvg_ros.mapping.builder.edits import add_landmarks  # numba takes a second to import

    return add_landmarks(file, landmarks)


def _report_outside(named: dict[Path, list[Landmark]], outside: list[Landmark]) -> None:
    left_out, total = set(map(id, outside)), sum(map(len, named.values()))
    for path, landmarks in named.items():
        if count := sum(id(landmark) in left_out for landmark in landmarks):
            problem = f"{path}: {count} of its {len(landmarks)} landmarks lie outside the survey"
            if len(outside) == total:
                raise LandmarksOutsideError(f"{problem}, so the map gained none; check their coordinates")
            logger.warning("%s, and are left out.", problem)


@contextmanager
def _survey(
    clouds: list[Cloud], output: Path, crs: str, config: Config, progress: bool
) -> Iterator[Callable[[MapFile, list[Landmark], str | None], None]]:
    if not clouds:
        yield lambda *_: None
        return
    from cityvg_ros.mapping.aerial.mapper import AerialMapper  # numba takes a second to import

    with TemporaryDirectory(prefix="cityvg-") as folder:
        yield AerialMapper(clouds, output, crs, Path(folder), config, progress).add_to


def _placed(capture: Capture, crs: str, config: Config) -> Capture:
    capture = capture.placed(config.capture).without_outliers()
    if unit_m := config.mapping.depth_unit:
        capture = replace(capture, entries=[replace(entry, depth_unit_m=unit_m) for entry in capture.entries])
    capture = checked(capture, config).upright()
    if crs:
        capture = capture.posed(placement(capture.path, capture.poses, crs, config) @ capture.poses)
    if lost := capture.lost:
        logger.warning("%s: skipped %d of %d frames: %s.", capture.path, len(lost), len(lost) + len(capture), lost[0])
    if not capture.is_metric:
        message = "%s has no unit, so its cameras are taken to span %.3g m. If they do not, set capture.scale."
        logger.warning(message, capture.path, capture.span)
    return capture


def _map_captures(file: MapFile, captures: list[Capture], config: Config, progress: bool) -> int:
    """Measured depth comes first, so that none is estimated for a view that has it. Returns the new keyframes."""
    from cityvg_ros.mapping.segmentation.perception import Perception  # numba takes a second to import
    from cityvg_ros.pipeline.map_rgbd import map_frames

    perception = Perception.of(config)
    measured = [(capture, entry) for capture in captures for entry in capture.entries if entry.depth_file]
    frames = (capture.read(entry) for capture, entry in measured)
    steps = shown(frames, "Mapping frames", len(measured), progress and bool(measured))
    keyframes = map_frames(file, steps, config, progress, perception)
    with file.transaction():
        for capture in captures:
            keyframe_store.put_images(file.connection, str(capture.path.resolve()), (e.image for e in capture.entries))
    if len(measured) < sum(map(len, captures)):
        from cityvg_ros.pipeline.map_color import Reconstruction

        reconstruction = Reconstruction(file, config, perception, progress)
        keyframes += sum(map(reconstruction.add, captures))
        reconstruction.keep_as_field()
    return keyframes


def _add_objects(file: MapFile, sources: list[ObjectsFile]) -> None:
    """All or nothing. An id never passes from one object to another."""
    with file.transaction() as revision:
        for source in sources:
            crs = file.info.crs
            if source.crs and source.crs != crs:
                if crs or object_store.count_objects(file.connection):
                    raise InputError(f"{source.path}: its crs is {source.crs!r}, but the map's is {crs or 'local'!r}")
                object_store.write_crs(file.connection, source.crs)
            objects = source.objects(object_store.read_next_id(file.connection))
            # Without ids to tell, an object that is in the map exactly as given is the same one.
            twins = object_store.list_shapes(file.connection)
            objects = [
                thing for thing in objects if thing.id in source.given_ids or object_store.shape_of(thing) not in twins
            ]
            for thing in objects:
                holder = object_store.read_object(file.connection, thing.id)
                if (
                    holder.to_json() != thing.to_json()
                    if holder
                    else object_store.id_was_used(file.connection, thing.id)
                ):
                    raise InputError(
                        f"{source.path}: id {thing.id} is taken in {file.path}; renumber, or leave ids out"
                    )
            object_store.put_objects(
                file.connection,
                revision,
                [thing for thing in objects if not object_store.id_was_used(file.connection, thing.id)],
            )
            object_store.write_next_id(file.connection, max((thing.id + 1 for thing in objects), default=0))
