"""A camera's topics, joined into posed frames. Without depth, its colour serves a LiDAR or gets a depth of its own."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakSet

from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import CameraInfo

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.io.ros.feeds import CameraFeed, CameraTopics, Picture, StampSynchroniser, stamp_and_pose
from cityvg_ros.io.ros.messages import stamp_ns
from cityvg_ros.io.ros.tf_lookup import WAITING_MESSAGES
from cityvg_ros.io.sensors.images import Distortion
from cityvg_ros.mapping.builder.color_only import ColorOnly
from cityvg_ros.nodes.base import CityVGNode
from cityvg_ros.nodes.mapper.pose_input import RETRY_SECONDS, Locator, Waiting
from cityvg_ros.nodes.subscriptions import FOLLOW_SECONDS, ImageTopic, Topic
from cityvg_ros.scene.model.sensor_data import Frame

UNPAIRED_SECONDS = 5.0  # Fast DDS may take 3 s to resend a lost image
SUSPECT_SECONDS = 10.0  # that frames wait at most for later ones to show whether their world is level
_Posed = tuple[Frame, Distortion]


@dataclass(frozen=True)
class Rig:
    """What all cameras share. The receivers are called on the executor's thread."""

    counts: Counter[str]
    locator: Locator
    has_lidar: Callable[[], bool]
    on_color: Callable[[], None]  # comes before each colour image is used
    offer: Callable[[Frame | Picture, Distortion], None]
    color_only: ColorOnly


class CameraInput:
    def __init__(self, node: CityVGNode, rig: Rig, prefix: str = "") -> None:
        """`prefix` is empty or ends in a slash."""
        self._node, self._rig, self._prefix = node, rig, prefix
        self._pairer: StampSynchroniser[Any] = StampSynchroniser(round(node.config.mapping.sync_tolerance * 1e9))
        self._unpaired_since: float | None = None
        self._depth_has_come = self._has_lidar = False
        self._suspects: deque[tuple[float, _Posed]] = deque()  # with the time of arrival
        self._undoubted = WeakSet[Frame]()  # the frames that were read since the camera was last in doubt
        self._frames = self._waiting("frame", self._take_frame, "frames_rejected")
        self._pictures = self._waiting("picture", self._take_picture, "pictures_rejected")
        self._colors = self._waiting("frame", self._take_color, "color_rejected")
        names = ("color/image", "color/camera_info", "depth/image", "depth/camera_info")
        topics = CameraTopics(*(node.resolve_topic_name(prefix + name) for name in names))
        self._feed = feed = CameraFeed(node.config.mapping, rig.locator, topics)
        folders = (f"{prefix}color/", prefix) if prefix else ("color/",)
        self._color = [ImageTopic(node, f"{folder}image", ("/compressed",), self._on_color) for folder in folders]
        self._depth = ImageTopic(
            node, f"{prefix}depth/image", ("/compressedDepth", "/compressed"), partial(self._pair, 1)
        )
        self._others = [
            *(Topic(node, CameraInfo, f"{folder}camera_info", feed.color_infos.append, 10) for folder in folders),
            Topic(node, CameraInfo, f"{prefix}depth/camera_info", feed.depth_infos.append, 10),
            Topic(node, PoseStamped, f"{prefix}camera_pose", self._on_pose, 100),
        ]
        node.every(FOLLOW_SECONDS, self._follow)
        node.every(RETRY_SECONDS, self._retry)

    def has_depth(self) -> bool:
        return self._depth_has_come or self._depth.is_published()

    @property
    def silence(self) -> str:
        """Why no colour comes. Empty while some does."""
        causes = [topic.silence for topic in sorted(self._color, key=lambda topic: not topic.is_published())]
        return causes[0] if all(causes) else ""

    def _waiting(self, noun: str, take: Callable[[_Posed], None], counter: str) -> Waiting[tuple[Any, ...], _Posed]:
        noun += f" of {self._prefix[:-1]}" if self._prefix else ""
        return Waiting(self._node, noun, self._read, take, lambda: self._rig.counts.update([counter]))

    def _follow(self) -> None:
        for images in (*self._color, self._depth):
            images.follow()
        for topic in self._others:
            topic.follow()

    def _retry(self) -> None:
        for waiting in (self._frames, self._pictures, self._colors):
            waiting.retry()
        self._release()

    def _on_color(self, image: Any) -> None:
        self._rig.on_color()
        self._has_lidar = self._rig.has_lidar()
        if self.has_depth() or not self._has_lidar:
            self._pair(0, image)
        if self._has_lidar and self._feed.wants_picture(image):
            self._rig.counts["pictures_received"] += 1
            self._pictures.add((image,))
        if self._is_estimated():
            self._rig.counts["color_received"] += 1
            self._colors.add((image,))

    def _is_alone(self) -> bool:
        """Say whether the camera has neither depth nor a LiDAR beside it. Any thread may ask."""
        return not (self._depth_has_come or self._has_lidar)

    def _is_estimated(self) -> bool:
        return not self._rig.color_only.refusal and self._is_alone()

    def _pair(self, stream: int, image: Any) -> None:
        now, unmatched = time.monotonic(), self._pairer.unmatched
        self._depth_has_come |= stream == 1
        pair = self._pairer.add(stream, stamp_ns(image.header), image)
        if self._is_estimated():
            return
        self._rig.counts["images_unmatched"] += self._pairer.unmatched - unmatched
        if pair is None:
            self._unpaired_since = self._unpaired_since or now
            if now - self._unpaired_since > UNPAIRED_SECONDS and self._pairer.waiting(stream) > 2:
                self._node.report(f"{self._prefix}pairing", self._why_unpaired(stream))
            return
        self._unpaired_since = None
        self._rig.counts["frames_received"] += 1
        self._frames.add(pair)

    def _why_unpaired(self, stream: int) -> str:
        ours, theirs = (f"{self._prefix}{name}/image" for name in ("color", "depth")[:: 1 - 2 * stream])
        if self._is_alone():
            return f"{ours} has no {theirs}, and colour alone is not mapped: {self._rig.color_only.refusal}"
        return f"{ours} has no {theirs}: {(self.silence if stream else self._depth.silence) or self._pairer.mismatch}"

    def _on_pose(self, message: Any) -> None:
        try:
            self._feed.mount.add(message)
        except InputError as error:
            self._node.report("pose", f"{self._prefix}camera_pose: {error}")

    def _read(self, images: tuple[Any, ...]) -> tuple[int, Array, _Posed]:
        try:
            frame, distortion = self._feed.read(*images)
        finally:
            if self._feed.doubt:
                self._undoubted.clear()
        self._undoubted.add(frame)
        return *stamp_and_pose(frame), (frame, distortion)

    def _take_frame(self, posed: _Posed) -> None:
        self._suspects.append((time.monotonic(), posed))
        self._release()

    def _release(self) -> None:
        """Pass frames on unless their world is suspect, or when they are due. Drop those that a doubt has overtaken."""
        while self._suspects:
            arrived, posed = self._suspects[0]
            is_full = len(self._suspects) * posed[0].nbytes > 1e6 * self._node.config.mapping.queue_megabytes
            is_due = is_full or len(self._suspects) > WAITING_MESSAGES or time.monotonic() > arrived + SUSPECT_SECONDS
            if posed[0] not in self._undoubted:
                self._rig.counts["frames_rejected"] += 1
            elif is_due or not self._feed.is_suspect:
                self._frames.hand_over(lambda posed: self._rig.offer(*posed), posed)
            else:
                return
            self._suspects.popleft()

    def _take_picture(self, posed: _Posed) -> None:
        self._rig.offer(Picture(posed[0], self.has_depth()), posed[1])

    def _take_color(self, posed: _Posed) -> None:
        if self._is_alone():
            self._rig.color_only.offer(*posed, self._is_alone)
