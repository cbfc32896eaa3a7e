"""A bag's messages as posed frames, pictures and sweeps, in the order in which a robot would have got them."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.pose_outliers import PoseGate
from cityvg_ros.io.captures.checks import check_skipped
from cityvg_ros.io.ros.bag import (
    ODOMETRY,
    Bag,
    Sensors,
    add_odometry,
    find_posing,
    find_sensors,
    moving_topics,
    static_transforms,
)
from cityvg_ros.io.ros.feeds import CameraFeed, CloudFeed, Pairer, PosedSweep, stamp_and_pose
from cityvg_ros.io.ros.messages import check_image, decode_depth, stamp_ns
from cityvg_ros.io.ros.tf_lookup import Backlog, TfLookup, add_transforms
from cityvg_ros.io.sensors.camera_checks import is_blind
from cityvg_ros.io.sensors.images import undistorted
from cityvg_ros.scene.model.sensor_data import Frame

REHEARSED = 1000  # readings at most, for a camera to show that it is set up right
SKIMMED = 4  # frames for each one whose depth is read after that, until one has none


@dataclass(frozen=True)
class Picture:
    """A posed colour image, which gives a LiDAR's objects their looks."""

    frame: Frame
    has_depth: bool = False  # its camera also gives frames with depth


Reading = Frame | Picture | PosedSweep


class Replay:
    def __init__(self, bag: Bag, config: Config) -> None:
        self._bag, self._config, self.path = bag, config, bag.path
        try:
            self._sensors = find_sensors(bag, config.bag)
            camera = self._sensors.camera
            topics = (camera.color, camera.color_info) if camera.color else (self._sensors.points,)
            sensor = next(filter(None, (bag.sample(topic).header.frame_id for topic in topics)), "")
            posing = find_posing(bag, config, sensor)
        except InputError as error:
            raise InputError(f"{bag.path}: {str(error).removeprefix(f'{bag.path}: ')}") from error
        self.map_frame, self._pose_topic, self.world_from_map = posing.map_frame, posing.topic, np.eye(4)
        self.sensors: set[Literal["camera", "lidar"]] = {"lidar"} if self._sensors.points else set()
        if camera.depth:
            self.sensors.add("camera")

    def play(self) -> Playback:
        tf = TfLookup(static_transforms(self._bag), self.map_frame, self.world_from_map)
        return Playback(self._bag, self._config, self._sensors, self._pose_topic, tf)

    def rehearse(self) -> Array:
        """Raise unless most of the bag can be mapped and no camera is in doubt. Returns a pose in `map_frame`."""

        def give_up(_: float) -> None:
            if playback.doubt and playback.skipped.total() >= REHEARSED:
                raise InputError(f"{self.path}: {playback.doubt}")

        playback, pose = self.play(), None
        for count, reading in enumerate(playback.readings(give_up)):
            if not isinstance(reading, Picture):
                pose = reading.world_from_camera if isinstance(reading, Frame) else reading[1]
            if isinstance(reading, Frame):
                self.sensors.add("camera")  # a depth camera may give clouds, not images
            if pose is not None and (count >= REHEARSED or playback.is_settled(reading)):
                playback.is_skimming = True
        if doubt := playback.doubt:
            raise InputError(f"{self.path}: {doubt}")
        if pose is None:
            cause = next(playback.warnings(), "it has no whole frame")
            raise InputError(f"{self.path}: nothing can be mapped: {cause}")
        playback.check_losses()
        return pose


class Playback:
    """One pass through a bag. It waits for transforms by the recorder's clock."""

    def __init__(self, bag: Bag, config: Config, sensors: Sensors, pose_topic: str, poser: TfLookup) -> None:
        self._bag, self._sensors, self.tf, topics = bag, sensors, poser, sensors.camera
        self.seconds = 0.0  # when the latest message was recorded
        self.on_path: Callable[[bytes], None] = lambda data: None
        self._camera, self._cloud = CameraFeed(config.mapping, poser, topics), CloudFeed(config.mapping, poser)
        self._pairer: Pairer[Any] = Pairer(round(config.mapping.sync_tolerance * 1e9))
        self._ready: deque[Reading] = deque()
        self._pairs, self.skipped, self._causes = 0, Counter[str](), dict[str, str]()
        self.is_skimming = False  # messages are then only posed and counted, and yield no reading
        self.taken, self.blind, self._config = Counter[str](), 0, config.mapping  # `blind` of the taken frames
        takers = {"frames": self._take_frame, "pictures": self._take_picture, "clouds": self._take_cloud}
        self._backlogs: dict[str, Backlog[Any]] = {
            noun: Backlog(config.mapping.transform_wait, take, partial(self._skip, noun))
            for noun, take in takers.items()
        }
        self._gates = {noun: PoseGate[Reading](partial(self._skip_outlier, noun)) for noun in takers}
        mount = (self._camera if topics.color else self._cloud).mount
        handlers: list[tuple[str, Callable[[Any], object]]] = [
            *((topic, partial(add_transforms, poser.tf, static=False)) for topic in moving_topics(bag)),
            (pose_topic, partial(add_odometry, poser.tf) if bag.types.get(pose_topic) == ODOMETRY else mount.add),
            (topics.color, self._on_color),
            (topics.depth, partial(self._pair, 1)),
            (sensors.points, lambda cloud: self._backlogs["clouds"].add(cloud, self.seconds)),
        ]
        for topic, infos in (
            (topics.color_info, self._camera.color_infos),
            (topics.depth_info, self._camera.depth_infos),
        ):
            if topic:
                infos.append(bag.sample(topic))
                handlers.append((topic, infos.append))
        self._handlers, self.topics = handlers, {topic for topic, _ in handlers if topic}

    @property
    def doubt(self) -> str:
        return self._camera.doubt or self._cloud.doubt

    def is_settled(self, reading: Reading) -> bool:
        """Whether more frames could raise no doubt."""
        camera = self._sensors.camera
        if camera.depth:
            return self._camera.is_settled
        if isinstance(reading, Frame):  # a depth camera's cloud
            return self._cloud.is_settled
        return isinstance(reading, Picture) or not camera.color

    def _add(self, topic: str, seconds: float, data: bytes) -> Iterator[Reading]:
        self.seconds = seconds
        try:
            message = self._bag.message(topic, data)
            for handle in (handle for wanted, handle in self._handlers if wanted == topic):
                handle(message)
        except InputError as error:
            self._skip(f"messages of {topic}", error)
        return self._drain(seconds)

    def readings(self, report: Callable[[float], None] = lambda _: None) -> Iterator[Reading]:
        """Read the bag, once. `report` is told the fraction that has been read."""
        total = self._bag.count(self.topics)
        for number, record in enumerate(self._bag.records(self.topics), 1):
            yield from self._add(*record)
            report(number / total)
        yield from self._drain(math.inf)
        for gate in self._gates.values():
            yield from gate.close()

    def check_losses(self) -> None:
        """Raise if too few of the frames could be used, or without those too few of the clouds."""
        camera = self._sensors.camera
        noun, topics = ("frames", (camera.color, camera.depth)) if camera.depth else ("clouds", (self._sensors.points,))
        total = min(self._bag.count({topic}) for topic in topics)
        lost = total - self.taken[noun] + self.blind
        cause = f"almost no depth lies within mapping.max_depth ({self._config.max_depth:g} m)"
        if 2 * self.blind < lost:
            cause = self.cause(noun)
        check_skipped(self._bag.path, lost, total, noun, cause, self._config)

    def warnings(self) -> Iterator[str]:
        for noun, count in self.skipped.most_common():
            yield f"skipped {count} {noun}: {self._causes[noun]}"
        topics, unmatched = self._sensors.camera, self._pairer.unmatched
        if topics.depth and not self._pairs:
            yield f"{topics.color} and {topics.depth} make no pair: {self._pairer.mismatch}"
        elif unmatched:
            yield f"skipped {unmatched} images that had no partner within mapping.sync_tolerance"

    def cause(self, noun: str) -> str:
        """Return why most of the frames or clouds that were not taken were lost."""
        if noun in self._causes and self.skipped[noun] >= self._pairer.unmatched / 2:
            return self._causes[noun]
        if self._pairer.unmatched:
            return "colour and depth have no partner within mapping.sync_tolerance"
        return next(self.warnings(), "their messages are missing")

    def _drain(self, now: float) -> Iterator[Reading]:
        for backlog in self._backlogs.values():
            backlog.drain(now)
        while self._ready:
            yield self._ready.popleft()

    def _on_color(self, image: Any) -> None:
        if self._sensors.camera.depth:
            self._pair(0, image)
        if self._sensors.points and self._camera.wants_picture(image):
            self._backlogs["pictures"].add(image, self.seconds)

    def _pair(self, stream: int, image: Any) -> None:
        if pair := self._pairer.add(stream, stamp_ns(image.header), image):
            self._pairs += 1
            self._backlogs["frames"].add(pair, self.seconds)

    def _take_frame(self, pair: tuple[Any, Any]) -> None:
        if self.is_skimming:
            self._skim(*pair)
            return
        frame = self._read(*pair)
        self.taken["frames"] += 1
        self.blind += is_blind(frame.depth[::4, ::4], self._config.max_depth)
        self._ready += self._gates["frames"].add(*stamp_and_pose(frame), frame)

    def _skim(self, color: Any, depth: Any) -> None:
        check_image(color, "colour")
        self._camera.pose_of(color)
        if self.blind or not self.taken["frames"] % SKIMMED:
            metres = decode_depth(depth, self._config.depth_unit)
            self.blind += is_blind(metres[::4, ::4], self._config.max_depth)
        self.taken["frames"] += 1

    def _take_picture(self, color: Any) -> None:
        if self.is_skimming:
            return
        frame = self._read(color)
        self._ready += self._gates["pictures"].add(
            *stamp_and_pose(frame), Picture(frame, bool(self._sensors.camera.depth))
        )

    def _take_cloud(self, cloud: Any) -> None:
        if self.is_skimming:
            self._cloud.mount.world_from(cloud.header.frame_id, stamp_ns(cloud.header))
        else:
            reading = self._cloud.read(cloud)
            self._ready += self._gates["clouds"].add(*stamp_and_pose(reading), reading)
        self.taken["clouds"] += 1

    def _read(self, *images: Any) -> Frame:
        frame, distortion = self._camera.read(*images)
        return undistorted(replace(frame, color=np.ascontiguousarray(frame.color)), distortion)

    def _skip_outlier(self, noun: str, _: Reading, error: Exception) -> None:
        self.taken[noun] -= 1
        self._skip(noun, error)

    def _skip(self, noun: str, error: Exception) -> None:
        if not isinstance(error, InputError):
            raise error
        self.skipped[noun] += 1
        self._causes[noun] = str(error)
