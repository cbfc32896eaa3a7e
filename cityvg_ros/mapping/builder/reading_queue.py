"""The posed readings that wait to be mapped. A builder's two threads meet here."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Generic, Literal, TypeVar

from cityvg_ros.config import Config
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.trajectory import Correction
from cityvg_ros.io.ros.feeds import Picture, PosedSweep
from cityvg_ros.io.sensors.images import Distortion, rectified
from cityvg_ros.mapping.rgbd.keyframe_selection import KeyframeSelector, NoDepthError, OutdatedView
from cityvg_ros.scene.model.sensor_data import Frame, Points

T = TypeVar("T", Frame, PosedSweep)
Fate = Literal["queued", "redundant", "skipped"]  # skipped: its queue is full
PRESENCE_NS = 500_000_000  # between two frames of a sensor that only update what is present
MOST_HELD_SWEEPS = 64  # that wait for the origin check on a live robot
MOST_PICTURES = 32  # that wait on a live robot


@dataclass(eq=False)
class Queued(Generic[T]):
    reading: T
    stamp_ns: int
    is_checked: bool = False  # the origin gate has seen it with this pose
    was_held: bool = False  # the origin gate was shut when it came


class ReadingQueue:
    """One lock guards the queues and the keyframe selector, which must know every frame that has been queued.

    The feeding thread only puts. The writing thread takes a keyframe or a sweep out once it is in the map.
    """

    def __init__(self, config: Config, selector: KeyframeSelector, is_bounded: bool) -> None:
        self._config, self._selector, self._is_bounded, self._lock = config, selector, is_bounded, threading.Lock()
        self._keyframes: deque[Queued[Frame]] = deque()
        self._sweeps: deque[Queued[PosedSweep]] = deque()
        self._pictures: deque[tuple[float, Picture, Distortion]] = deque()  # with the time of arrival
        self._presence_frames: dict[str, tuple[Frame, Distortion]] = {}  # each sensor's latest frame of a known view
        self._presence_ns: dict[str, int] = {}

    def __len__(self) -> int:
        """Count the keyframes and sweeps."""
        return len(self._keyframes) + len(self._sweeps)

    @property
    def has_room_for_keyframe(self) -> bool:
        return self._has_room([each.reading for each in self._keyframes.copy()], self._config.mapping.queue)

    def is_new_view(self, world_from_camera: Array) -> bool:
        with self._lock:
            return self._selector.is_new(world_from_camera)

    def would_take(self, frame: Frame, expected: Sequence[Frame]) -> bool:
        """Say whether a frame will be a keyframe, if those that are expected before it are."""
        with self._lock, suppress(NoDepthError):
            return self._selector.wants(frame, expected)
        return False

    def put_frame(self, frame: Frame, distortion: Distortion) -> Fate:
        """Queue a frame if it is a keyframe. A skipped one is not noted, so its view can be taken later."""
        with self._lock:
            if not self._selector.wants(frame):
                now_ns = frame.stamp_ns or (time.monotonic_ns() if self._is_bounded else 0)
                if not now_ns or abs(now_ns - self._presence_ns.get(frame.sensor, -PRESENCE_NS)) >= PRESENCE_NS:
                    self._presence_frames[frame.sensor], self._presence_ns[frame.sensor] = (frame, distortion), now_ns
                return "redundant"
            if not self.has_room_for_keyframe:
                return "skipped"
            self._selector.add(frame)
            self._presence_frames.clear()  # they are older, and would take what this frame adds for gone
            self._keyframes.append(Queued(rectified(frame, distortion), frame.stamp_ns))
            return "queued"

    def put_sweep(self, sweep: PosedSweep, is_held: bool) -> Fate:
        """Queue a sweep. Those that the origin gate holds back get extra room, since the writer is not behind."""
        with self._lock:
            limit = MOST_HELD_SWEEPS if is_held else self._config.lidar.queue
            if not self._has_room([each.reading[0] for each in self._sweeps if each.was_held == is_held], limit):
                return "skipped"
            self._sweeps.append(Queued(sweep, sweep[2], was_held=is_held))
            return "queued"

    def put_picture(self, picture: Picture, distortion: Distortion, seconds: float) -> Fate:
        with self._lock:
            if not self._has_room([picture.frame for _, picture, _ in self._pictures], MOST_PICTURES):
                return "skipped"
            self._pictures.append((seconds, picture, distortion))
            return "queued"

    def keyframes(self, most: int | None = None) -> list[Queued[Frame]]:
        """Return the first keyframes, which stay queued."""
        with self._lock:
            return list(islice(self._keyframes, most))

    def sweeps(self, most: int | None = None) -> list[Queued[PosedSweep]]:
        """Return the first sweeps, which stay queued."""
        with self._lock:
            return list(islice(self._sweeps, most))

    def remove(self, queued: Queued[Frame] | Queued[PosedSweep]) -> None:
        with self._lock:
            (self._keyframes if isinstance(queued.reading, Frame) else self._sweeps).remove(queued)  # type: ignore[arg-type]

    def next_picture(self) -> tuple[float, Picture, Distortion] | None:
        """Return the first picture, with the time of its arrival. It stays queued until `remove_picture`."""
        with self._lock:
            return self._pictures[0] if self._pictures else None

    def remove_picture(self) -> None:
        with self._lock:
            self._pictures.popleft()

    def take_presence_frame(self) -> Frame | None:
        """Take a frame that shows a known view."""
        with self._lock:
            repeat = self._presence_frames.popitem()[1] if self._presence_frames else None
        return rectified(*repeat) if repeat else None

    def outdate(self, views: Iterable[OutdatedView]) -> None:
        """Let these views be taken again, since each shows something that has gone, or has retired."""
        with self._lock:
            for view in views:
                self._selector.outdate(*view)

    def replace_selector(self, selector: KeyframeSelector) -> None:
        """Know only the views of a selector that was read from the map anew, and of the frames still queued."""
        with self._lock:
            for queued in self._keyframes:
                selector.remember(queued.reading)
            self._selector.adopt_views(selector)

    def correct(self, correction: Correction) -> None:
        """Give the queued readings their corrected poses."""

        def moved(frame: Frame) -> Frame:
            return replace(frame, world_from_camera=correction.applied(frame.stamp_ns, frame.world_from_camera))

        with self._lock:
            self._presence_frames.clear()
            self._keyframes = deque(Queued(moved(each.reading), each.stamp_ns) for each in self._keyframes)
            sweeps = [each.reading for each in self._sweeps]
            self._sweeps = deque(Queued((xyz, correction.applied(ns, pose), ns), ns) for xyz, pose, ns in sweeps)
            self._pictures = deque((at, replace(p, frame=moved(p.frame)), lens) for at, p, lens in self._pictures)

    def _has_room(self, waiting: Sequence[Frame | Points], limit: int) -> bool:
        if not self._is_bounded:
            return True
        most_bytes = 1e6 * self._config.mapping.queue_megabytes
        return len(waiting) < limit and sum(each.nbytes for each in waiting) < most_bytes
