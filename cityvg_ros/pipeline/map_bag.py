"""Maps ROS 2 bags, as the mapper node would if it never had to skip anything."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.crs import world_from_map
from cityvg_ros.io.captures.checks import check_skipped
from cityvg_ros.mapping.admission import MisplacedError
from cityvg_ros.progress import stages
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage.database import MapFile

if TYPE_CHECKING:
    from cityvg_ros.io.ros.replay import Reading, Replay
    from cityvg_ros.mapping.segmentation.perception import Perception


LOCAL_REACH = 10_000.0  # metres from the origin within which poses are not taken for projected coordinates


def placement(path: Path, poses: Array, crs: str, config: Config) -> Array:
    """In a georeferenced map, `datum` says where it lies, unless its (..., 4, 4) poses are in the CRS already."""
    if not crs or np.abs(poses[..., :2, 3]).max() >= LOCAL_REACH:
        return np.eye(4)
    if not config.datum:
        raise InputError(f"{path}: is in a local frame; set datum to place it in {crs[:60]}")
    return world_from_map(config.datum, crs)


WAITING_PICTURES = 8
CROP_BATCH = 8
logger = logging.getLogger(__name__)


class Bags:
    """Rehearses each when it is made, so that a wrong topic, frame or unit shows before the map is touched."""

    def __init__(self, paths: list[Path], crs: str, config: Config) -> None:
        self._config, self._replays = config, list["Replay"]()
        self.frames = self.points = 0
        with ExitStack() as stack:
            for path in paths:
                from cityvg_ros.io.ros.bag import Bag  # rosbags and numba take a second to import
                from cityvg_ros.io.ros.replay import Replay

                replay = Replay(stack.enter_context(closing(Bag(path))), config)
                replay.world_from_map = placement(path, replay.rehearse(), crs, config)
                self._replays.append(replay)
            self.close = stack.pop_all().close

    def add_to(self, file: MapFile, progress: bool) -> int:
        """Returns the number of new keyframes."""
        return sum(self._map(file, replay, progress) for replay in self._replays)

    @cached_property
    def _perception(self) -> Perception:
        from cityvg_ros.mapping.segmentation.perception import Perception

        return Perception.of(self._config)

    def _map(self, file: MapFile, replay: Replay, progress: bool) -> int:
        from cityvg_ros.pipeline.map_rgbd import map_frames

        file.claim_frame(replay.map_frame)
        frames = self._frames(file, replay, _shown(replay, progress))
        first = next(frames, None)  # a LiDAR alone has no frames, and needs no network
        keyframes = map_frames(file, chain([first], frames), self._config, progress, self._perception) if first else 0
        replay.check_losses()
        for warning in replay.warnings():
            logger.warning("%s: %s.", replay.path, warning)
        return keyframes

    def _frames(self, file: MapFile, replay: Replay, readings: Iterable[Reading]) -> Iterator[Frame]:
        """Maps the sweeps and pictures that come between them."""
        from cityvg_ros.io.ros.replay import Picture
        from cityvg_ros.mapping.lidar.local_map import lidar_admission
        from cityvg_ros.mapping.lidar.mapper import SAME_MOMENT_NS, WAITING_CROPS, LidarMapper

        street: LidarMapper | None = None
        pictures: deque[Frame] = deque(maxlen=WAITING_PICTURES)  # until the sweep of their moment has come
        sweeps = mapped = 0
        admission = lidar_admission(file.connection, self._config.mapping)
        for reading in readings:
            if isinstance(reading, Frame):
                self.frames += 1
                if not admission.problem:
                    yield reading
            elif isinstance(reading, Picture):
                pictures.append(reading.frame)
            else:
                street, (points, _, stamp) = street or LidarMapper(file, self._config.lidar, admission), reading
                sweeps, mapped = sweeps + 1, mapped + street.integrate(*reading)
                self.points += len(points)
                while pictures and pictures[0].stamp_ns <= stamp + SAME_MOMENT_NS // 2:
                    street.add_picture(pictures.popleft())
                while street.backlog > WAITING_CROPS // 2:
                    street.look_closer(self._perception.model, CROP_BATCH)
        if admission.problem:
            raise MisplacedError(file.path, admission.problem)
        if street:
            for picture in pictures:
                street.add_picture(picture)
            while street.backlog:
                street.look_closer(self._perception.model, CROP_BATCH)
        if sweeps and not self.frames:
            cause = "too few points between lidar.min_range and max_range"
            if not mapped:
                raise InputError(f"{replay.path}: its sweeps have {cause}")
            check_skipped(replay.path, sweeps - mapped, sweeps, "sweeps", f"they have {cause}", self._config.mapping)


def _shown(replay: Replay, progress: bool) -> Iterator[Reading]:
    with stages(progress) as report:
        yield from replay.readings(partial(report, f"Mapping {replay.path.name}"))
