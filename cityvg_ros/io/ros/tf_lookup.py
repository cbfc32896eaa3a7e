"""Where a sensor was when it took a message, and waiting for what comes later than the message: live or in a bag."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from cityvg_ros.config import MappingConfig
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.pose_buffer import PoseBuffer, TransformError
from cityvg_ros.io.ros.messages import pose_matrix, stamp_ns

T = TypeVar("T")
WAITING_MESSAGES = 128  # the default wait at 30 a second; Fast DDS may take 3 s to resend a pose
_POSED = "the pose topic"


class NotYetError(InputError):
    """Something other than a transform has yet to come."""


class BetterLaterError(NotYetError):
    """A message can be used now, but would gain from a transform or a message that has yet to come."""

    def __init__(self, message: str, offer: Callable[[Any, bool], bool]) -> None:
        """`offer` gets the next message or None, and whether this one may still wait. It says whether to try again."""
        super().__init__(message)
        self.offer = offer


def is_fixed(frame: str) -> bool:
    """Say by its name whether a frame is fixed in the world. LOAM and its heirs call theirs `camera_init`."""
    return bool(re.fullmatch(r"(.*[/_])?(map|odom|world|camera_init)(_.*)?", frame))


def add_transforms(tf: PoseBuffer, message: Any, static: bool) -> list[str]:
    """Add the valid transforms of a TFMessage, and return what is wrong with the others."""
    problems = []
    for link in message.transforms:
        try:
            matrix = pose_matrix(link.transform.translation, link.transform.rotation)
            tf.add(link.header.frame_id, link.child_frame_id, stamp_ns(link.header), matrix, static)
        except InputError as error:
            problems.append(f"transform of {link.child_frame_id!r}: {error}")
    return problems


class TfLookup:
    """Looks TF frames up in the coordinates of a map."""

    def __init__(self, tf: PoseBuffer, map_frame: str, world_from_map: Array) -> None:
        self.tf, self.map_frame, self.world_from_map = tf, map_frame, world_from_map

    def world_from(self, frame: str, stamp_ns: int | None) -> Array:
        return self.world_from_map @ self.tf.lookup(self.map_frame, frame, stamp_ns)


class SensorPoses:
    """One sensor's poses: from TF, until a PoseStamped has come for it."""

    def __init__(self, tf_lookup: TfLookup) -> None:
        self.tf_lookup, self._poses = tf_lookup, PoseBuffer()
        self._parent: str | None = None  # the frame that the poses are given in

    def add(self, message: Any) -> None:
        matrix = pose_matrix(message.pose.position, message.pose.orientation)
        self._parent = message.header.frame_id or self.tf_lookup.map_frame
        self._poses.add(self._parent, _POSED, stamp_ns(message.header), matrix)

    @property
    def uses_tf(self) -> bool:
        return self._parent is None

    def world_from(self, frame: str, stamp_ns: int) -> Array:
        if self._parent is None:
            return self.tf_lookup.world_from(frame, stamp_ns)
        return self.tf_lookup.world_from(self._parent, stamp_ns) @ self._poses.lookup(self._parent, _POSED, stamp_ns)

    def odom_from(self, frame: str, stamp_ns: int) -> Array:
        """Return the pose in the nearest fixed frame above the sensor, where loop closures make no jumps."""
        if self._parent is not None:
            return self._poses.lookup(self._parent, _POSED, stamp_ns)
        odom = next(filter(is_fixed, self.tf_lookup.tf.ancestors(frame)), self.tf_lookup.map_frame)
        return self.tf_lookup.tf.lookup(odom, frame, stamp_ns)


class Backlog(Generic[T]):
    """Hands messages to `take` in order. One that lacks its pose or calibration is tried again for a while."""

    def __init__(self, config: MappingConfig, take: Callable[[T], None], reject: Callable[[Exception], None]) -> None:
        self._seconds, self._bytes = config.transform_wait, 1e6 * config.queue_megabytes
        self._take, self._reject = take, reject
        self._messages: deque[tuple[float, T]] = deque()  # with the time of arrival

    def add(self, message: T, now: float) -> None:
        self._messages.append((now, message))
        self.drain(now)

    def drain(self, now: float) -> None:
        while self._messages:
            arrived, message = self._messages[0]
            try:
                self._take(message)
            except Exception as error:
                may_wait = now - arrived < self._seconds and not self._is_full()
                following = self._messages[1][1] if len(self._messages) > 1 else None
                if isinstance(error, BetterLaterError) and error.offer(following, may_wait):
                    continue
                if may_wait and isinstance(error, TransformError | NotYetError):
                    return
                self._reject(error)
            self._messages.popleft()

    def _is_full(self) -> bool:
        """Each message is an image or a cloud, or a tuple of them."""
        parts = (part for _, each in self._messages for part in (each if isinstance(each, tuple) else [each]))
        return len(self._messages) > WAITING_MESSAGES or sum(len(getattr(p, "data", "")) for p in parts) > self._bytes
