"""Maps ROS 2 bags, as the mapper node would if it never had to skip anything."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.crs import world_from_map
from cityvg_ros.io.captures.checks import check_skipped
from cityvg_ros.io.ros.bag import Bag
from cityvg_ros.io.ros.feeds import Picture, Reading
from cityvg_ros.io.ros.replay import Replay
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.mapping.builder.networks import Networks
from cityvg_ros.mapping.builder.recordings import check_recording_origin, map_recording
from cityvg_ros.mapping.loop_closure.loop_closer import LoopCloser
from cityvg_ros.progress import stages
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage.database import MapFile

LOCAL_REACH = 10_000.0  # metres from the origin within which poses are not taken for projected coordinates
logger = logging.getLogger(__name__)


def placement(path: Path, poses: Array, crs: str, config: Config) -> Array:
    """Return `world_from_map` for a recording: from `datum`, unless its (..., 4, 4) poses are in the CRS already."""
    if not crs or np.abs(poses[..., :2, 3]).max() >= LOCAL_REACH:
        return np.eye(4)
    if not config.datum:
        raise InputError(f"{path}: is in a local frame; set datum to place it in {crs[:60]}")
    return world_from_map(config.datum, crs)


def validated_replay(bag: Bag, crs: str, config: Config) -> Replay:
    """Skim a bag, so that a wrong topic, frame or unit shows before the map is touched."""
    replay = Replay(bag, config)
    replay.world_from_map = placement(bag.path, replay.rehearse(), crs, config)
    return replay


def map_bag(file: MapFile, replay: Replay, config: Config, networks: Networks, progress: bool) -> Counter[str]:
    """Map a rehearsed bag, and count its `frames`, its LiDAR's `points` and the new `keyframes`."""
    playback, problems, fed = replay.play(), dict[str, str](), Counter[str]()
    closer = LoopCloser(playback.tf, config.base_frame, config.mapping.odom_frame, lambda: playback.seconds)
    playback.on_path = closer.offer_path
    builder = MapBuilder(file, config, networks, closer, problems.__setitem__)
    builder.wants_field_views = config.fields.online != "never"

    def counted() -> Iterator[Reading]:
        with stages(progress) as report:
            for reading in playback.readings(partial(report, f"Mapping {replay.path.name}")):
                if isinstance(reading, Frame):
                    fed["frames"] += 1
                elif not isinstance(reading, Picture):
                    fed["points"] += len(reading[0])
                yield reading

    if file.info.frame:  # another frame is the plainer cause, and a map without one is left as it is for now
        file.claim_frame(replay.map_frame)
    skipped = check_recording_origin(builder, replay.play().readings(), replay.sensors)
    file.claim_frame(replay.map_frame)
    if "camera" in replay.sensors:  # even with no new frame, an interrupted run may have left close-ups to do
        networks.request_perception()
    fed["keyframes"] = map_recording(builder, counted(), skipped, progress)
    if not fed["frames"]:
        _check_range(replay.path, builder.counts, config)
    playback.check_losses()
    for warning in (*playback.warnings(), *problems.values()):
        logger.warning("%s: %s.", replay.path, warning)
    return fed


def _check_range(path: Path, counts: Counter[str], config: Config) -> None:
    """Raise if too many sweeps had nothing to map."""
    cause, lost = "too few points between lidar.min_range and max_range", counts["sweeps_rejected"]
    if lost and not counts["sweeps"]:
        raise InputError(f"{path}: its sweeps have {cause}")
    if lost:
        check_skipped(path, lost, lost + counts["sweeps"], "sweeps", f"they have {cause}", config.mapping)
