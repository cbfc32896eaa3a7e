"""Building and extending a map from files."""

from __future__ import annotations

import logging
from collections import Counter
from contextlib import ExitStack, closing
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
from cityvg_ros.io.ros.bag import Bag
from cityvg_ros.io.sources import BagPath, open_source
from cityvg_ros.mapping.aerial.mapper import AerialMapper
from cityvg_ros.mapping.builder.edits import add_given_objects, add_landmarks
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.mapping.builder.networks import Networks
from cityvg_ros.mapping.builder.recordings import map_frames
from cityvg_ros.mapping.graph.scene_graph import SceneGraph, resolve_if_older
from cityvg_ros.pipeline.map_bag import map_bag, placement, validated_replay
from cityvg_ros.pipeline.map_lidar import read_street_surveys, read_sweep_files
from cityvg_ros.pipeline.map_scan import map_scans, read_scans
from cityvg_ros.scene.storage import keyframe_store, object_store, thing_store
from cityvg_ros.scene.storage.database import MapFile, read_info, snapshot
from cityvg_ros.scene.storage.edge_store import update_edges
from cityvg_ros.scene.storage.learned_store import read_staleness
from cityvg_ros.scene.storage.point_store import paged_bounds

logger = logging.getLogger(__name__)


class LandmarksOutsideError(InputError):
    """No landmark lies near the survey. All else has been added to the map."""


@dataclass(frozen=True)
class MapSummary:
    frames: int
    keyframes: int  # of those frames
    objects: int  # things in the whole map
    points: int = 0  # in the clouds


def build_map(
    sources: Paths,
    output: str | Path,
    config: Config | None = None,
    progress: bool = False,
    landmarks: Paths = (),
    ray: str | None = None,
) -> MapSummary:
    """Open and validate every source before the map is touched, then feed them to a `MapBuilder` kind by kind."""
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
    sweeps, surveys = read_sweep_files(clouds, crs, config)
    with ExitStack() as stack:
        streets, surveys = read_street_surveys(surveys, crs, config, stack)
        scans, surveys = read_scans(surveys, crs, config)  # after streets, which have walls and may be as low
        paths = [source.path for source in opened if isinstance(source, BagPath)]
        bags = [validated_replay(stack.enter_context(closing(Bag(path))), crs, config) for path in paths]
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="cityvg-"))) if surveys else None
        survey = AerialMapper(surveys, output, crs, scratch, config, progress) if scratch else None
        file, networks, fed = stack.enter_context(closing(MapFile(output))), Networks(config), Counter[str]()

        resolve_if_older(file)
        if listed:
            add_given_objects(file, listed)
        if survey:
            MapBuilder(file, config, networks).add_tiles(survey, places, ray)
        if streets:
            streets.add_to(file, progress)
        if sweeps:
            MapBuilder(file, config, networks).add_still_sweeps(sweeps, crs)
        for bag in bags:
            fed += map_bag(file, bag, config, networks, progress)
        keyframes = fed["keyframes"] + (map_captures(file, captures, config, networks, progress) if captures else 0)
        keyframes += map_scans(file, scans, crs, config, networks, progress) if scans else 0
        outside = add_landmarks(file, places) if places else []
        SceneGraph(file.connection, networks.model).update(file)
        update_edges(file)

        if keyframes and (counts := read_staleness(file.connection)):
            message = "%s keeps its field, which covers %d of %d keyframes. `cityvg fields` renews it."
            logger.warning(message, file.path, *counts)
        _report_outside(named, outside)
        frames, points = sum(map(len, captures)) + fed["frames"], sum(cloud.count for cloud in clouds) + fed["points"]
        return MapSummary(frames, keyframes, thing_store.count_things(file.connection), points)


def _common_crs(output: Path, clouds: list[Cloud], listed: list[ObjectsFile]) -> str:
    """Return the map's CRS, else the first that a source has. A cloud that has none is taken to be in it."""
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
    """Read landmarks in the map's frame. In a map without a CRS, `datum` says where they lie."""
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


def _report_outside(named: dict[Path, list[Landmark]], outside: list[Landmark]) -> None:
    left_out, total = set(map(id, outside)), sum(map(len, named.values()))
    for path, landmarks in named.items():
        if count := sum(id(landmark) in left_out for landmark in landmarks):
            problem = f"{path}: {count} of its {len(landmarks)} landmarks lie outside the survey"
            if len(outside) == total:
                raise LandmarksOutsideError(f"{problem}, so the map gained none; check their coordinates")
            logger.warning("%s, and are left out.", problem)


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


def map_captures(file: MapFile, captures: list[Capture], config: Config, networks: Networks, progress: bool) -> int:
    """Map measured depth first, so that none is estimated for a view that has it. Returns the new keyframes."""
    networks.request_perception()
    measured = [(capture, entry) for capture in captures for entry in capture.entries if entry.depth_file]
    builder = MapBuilder(file, config, networks)
    keyframes = map_frames(
        builder, lambda: (capture.read(entry) for capture, entry in measured), len(measured), progress
    )
    with file.transaction():
        for capture in captures:
            keyframe_store.put_images(file.connection, str(capture.path.resolve()), (e.image for e in capture.entries))
    if len(measured) < sum(map(len, captures)):
        from cityvg_ros.pipeline.map_color import Reconstruction  # torch takes seconds to import

        reconstruction = Reconstruction(file, config, networks, progress)
        keyframes += sum(map(reconstruction.add, captures))
        reconstruction.keep_as_field()
    return keyframes
