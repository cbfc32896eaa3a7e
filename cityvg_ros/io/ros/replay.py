"""A bag's messages as posed frames, pictures and sweeps, in the order in which a robot would have got them."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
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
    PoseSource,
    Sensors,
    add_odometry,
    find_posing,
    find_sensors,
    moving_topics,
    static_transforms,
)
from cityvg_ros.io.ros.feeds import (
    CameraFeed,
    CameraTopics,
    CloudFeed,
    Picture,
    PosedSweep,
    Reading,
    StampSynchroniser,
    stamp_and_pose,
)
from cityvg_ros.io.ros.messages import check_image, decode_depth, stamp_ns
from cityvg_ros.io.ros.tf_lookup import Backlog, TfLookup, add_transforms
from cityvg_ros.io.sensors.camera_checks import is_blind
from cityvg_ros.io.sensors.images import rectified
from cityvg_ros.scene.model.sensor_data import Frame

REHEARSED = 1000  # readings at most, for a camera to show that it is set up right
SKIMMED = 4  # frames for each one whose depth is read after that, until one has none


class Replay:
    """A bag with its topics chosen. It can be played several times."""

    def __init__(self, bag: Bag, config: Config) -> None:
        self._bag, self._config, self.path = bag, config, bag.path
        try:
            self._sensors = find_sensors(bag, config.bag)
            self._posing = find_posing(bag, config, self._sensors)
        except InputError as error:
            raise InputError(f"{bag.path}: {str(error).removeprefix(f'{bag.path}: ')}") from error
        self.map_frame, self.world_from_map = self._posing.map_frame, np.eye(4)
        self.sensors: set[Literal["camera", "lidar"]] = {"lidar"} if self._sensors.points else set()
        if any(camera.depth for camera in self._sensors.cameras):
            self.sensors.add("camera")

    def play(self) -> Playback:
        tf = TfLookup(static_transforms(self._bag), self.map_frame, self.world_from_map)
        return Playback(self._bag, self._config, self._sensors, self._posing, tf)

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

    def __init__(self, bag: Bag, config: Config, sensors: Sensors, posing: PoseSource, tf: TfLookup) -> None:
        self._bag, self._sensors, self._config, self.tf = bag, sensors, config.mapping, tf
        self.seconds = 0.0  # when the latest message was recorded
        self.on_path: Callable[[bytes], None] | None = None  # gets each serialised path
        self.is_skimming = False  # messages are then only posed and counted, and yield no reading
        self.skipped, self._causes = Counter[str](), dict[str, str]()  # by noun
        self._taken, self._blind = Counter[str](), 0  # so many of the taken frames have no depth
        self._ready: deque[Reading] = deque()
        self._streams: list[tuple[Backlog[Any], PoseGate[Reading]]] = []
        self._handlers: list[tuple[str, Callable[[Any], object]]] = []
        self._cloud = CloudFeed(config.mapping, tf)
        self._cameras = [self._open_camera(topics) for topics in sensors.cameras]
        self._handlers.append((sensors.points, self._stream("clouds", self._read_cloud)))
        mounts = [camera.feed.mount for camera in self._cameras] or [self._cloud.mount]
        for topic, mount in zip(posing.topics, mounts, strict=True):
            is_odometry = bag.types.get(topic) == ODOMETRY
            self._handlers.append((topic, partial(add_odometry, tf.tf) if is_odometry else mount.add))
        self._handlers += [(topic, partial(add_transforms, tf.tf, static=False)) for topic in moving_topics(bag)]

    @property
    def doubt(self) -> str:
        """Why a sensor's readings are refused, if they are."""
        return next(filter(None, (camera.feed.doubt for camera in self._cameras)), self._cloud.doubt)

    def is_settled(self, reading: Reading) -> bool:
        """Say whether more readings could raise no doubt, given the latest."""
        if feeds := [camera.feed for camera in self._cameras if camera.topics.depth]:
            return all(feed.is_settled for feed in feeds)
        if isinstance(reading, Frame):  # a depth camera's cloud
            return self._cloud.is_settled
        return isinstance(reading, Picture) or not self._cameras

    def readings(self, report: Callable[[float], None] = lambda _: None) -> Iterator[Reading]:
        """Read the bag, once. `report` is told the fraction that has been read."""
        topics = {topic for topic, _ in self._handlers} | ({self._sensors.path} if self.on_path else set())
        total = self._bag.count(topics)
        for number, (topic, seconds, data) in enumerate(self._bag.records(topics), 1):
            self.seconds = seconds
            self._handle(topic, data)
            yield from self._drain(self.seconds)
            report(number / total)
        yield from self._drain(math.inf)
        for _, gate in self._streams:
            yield from gate.close()

    def check_losses(self) -> None:
        """Raise if too few of the frames could be used, or without those too few of the clouds."""
        pairs = [(camera.color, camera.depth) for camera in self._sensors.cameras if camera.depth]
        noun, sources = ("frames", pairs) if pairs else ("clouds", [(self._sensors.points,) * 2])
        total = sum(min(self._bag.count({topic}) for topic in topics) for topics in sources)
        lost = total - self._taken[noun] + self._blind
        cause = f"almost no depth lies within mapping.max_depth ({self._config.max_depth:g} m)"
        check_skipped(
            self._bag.path, lost, total, noun, self._cause(noun) if 2 * self._blind < lost else cause, self._config
        )

    def warnings(self) -> Iterator[str]:
        for noun, count in self.skipped.most_common():
            yield f"skipped {count} {noun}: {self._causes[noun]}"
        for camera in self._cameras:
            if camera.topics.depth and not camera.pairs:
                yield f"{camera.topics.color} and {camera.topics.depth} make no pair: {camera.pairer.mismatch}"
            elif camera.pairer.unmatched:
                yield f"skipped {camera.pairer.unmatched} images that had no partner within mapping.sync_tolerance"
        yield from self._sensors.remarks

    def _cause(self, noun: str) -> str:
        """Return why most of the frames or clouds that were not taken were lost."""
        unmatched = sum(camera.pairer.unmatched for camera in self._cameras)
        if noun in self._causes and self.skipped[noun] >= unmatched / 2:
            return self._causes[noun]
        if unmatched:
            return "colour and depth have no partner within mapping.sync_tolerance"
        return next(self.warnings(), "their messages are missing")

    def _open_camera(self, topics: CameraTopics) -> _Camera:
        feed = CameraFeed(self._config, self.tf, topics)
        camera = _Camera(topics, feed, StampSynchroniser(round(self._config.sync_tolerance * 1e9)))
        add_pair = self._stream("frames", partial(self._read_frame, feed))
        add_picture = self._stream("pictures", partial(self._read_picture, camera))

        def pair(stream: int, image: Any) -> None:
            if images := camera.pairer.add(stream, stamp_ns(image.header), image):
                camera.pairs += 1
                add_pair(images)

        if topics.depth:
            self._handlers += [(topics.color, partial(pair, 0)), (topics.depth, partial(pair, 1))]
        if self._sensors.points:
            self._handlers.append(
                (topics.color, lambda image: add_picture(image) if feed.wants_picture(image) else None)
            )
        for topic, infos in ((topics.color_info, feed.color_infos), (topics.depth_info, feed.depth_infos)):
            if topic:
                infos.append(self._bag.sample(topic))
                self._handlers.append((topic, infos.append))
        return camera

    def _stream(self, noun: str, read: Callable[[Any], Reading | None]) -> Callable[[Any], None]:
        """Return the entrance for one sensor's messages, which wait for their poses and then pass the outlier gate."""

        def take(message: Any) -> None:
            reading = read(message)
            self._taken[noun] += 1
            if reading is not None:
                posed = reading.frame if isinstance(reading, Picture) else reading
                self._ready += gate.add(*stamp_and_pose(posed), reading)

        def reject_outlier(_: Reading, error: Exception) -> None:
            self._taken[noun] -= 1
            self._skip(noun, error)

        backlog, gate = Backlog(self._config, take, partial(self._skip, noun)), PoseGate(reject_outlier)
        self._streams.append((backlog, gate))
        return lambda message: backlog.add(message, self.seconds)

    def _handle(self, topic: str, data: bytes) -> None:
        if topic == self._sensors.path and self.on_path:
            self.on_path(data)
            return
        try:
            message = self._bag.message(topic, data)
            for handle in (handle for wanted, handle in self._handlers if wanted == topic):
                handle(message)
        except InputError as error:
            self._skip(f"messages of {topic}", error)

    def _drain(self, now: float) -> Iterator[Reading]:
        for backlog, _ in self._streams:
            backlog.drain(now)
        while self._ready:
            yield self._ready.popleft()

    def _read_frame(self, feed: CameraFeed, images: tuple[Any, Any]) -> Frame | None:
        color, depth = images
        if not self.is_skimming:
            frame = rectified(*feed.read(color, depth))
            self._blind += is_blind(frame.depth[::4, ::4], self._config.max_depth)
            return frame
        check_image(color, "colour")
        feed.pose_of(color)
        if self._blind or not self._taken["frames"] % SKIMMED:
            self._blind += is_blind(decode_depth(depth, self._config.depth_unit)[::4, ::4], self._config.max_depth)
        return None

    def _read_picture(self, camera: _Camera, color: Any) -> Picture | None:
        return None if self.is_skimming else Picture(rectified(*camera.feed.read(color)), bool(camera.topics.depth))

    def _read_cloud(self, cloud: Any) -> Frame | PosedSweep | None:
        if not self.is_skimming:
            return self._cloud.read(cloud)
        self._cloud.mount.world_from(cloud.header.frame_id, stamp_ns(cloud.header))
        return None

    def _skip(self, noun: str, error: Exception) -> None:
        if not isinstance(error, InputError):
            raise error
        self.skipped[noun] += 1
        self._causes[noun] = str(error)


@dataclass
class _Camera:
    topics: CameraTopics
    feed: CameraFeed
    pairer: StampSynchroniser[Any]
    pairs: int = 0  # of colour and depth images so far
