"""The posed readings that wait to be mapped. This is all that a builder's two threads share."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Generic, Literal, TypeVar

from cityvg_ros.config import Config
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.trajectory import Correction
from cityvg_ros.io.ros.feeds import Picture, PosedSweep
from cityvg_ros.io.sensors.images import Distortion, rectified
from cityvg_ros.mapping.rgbd.keyframe_selection import KeyframeSelector, OutdatedView
from cityvg_ros.scene.model.sensor_data import Frame

T = TypeVar("T", Frame, PosedSweep)
Fate = Literal["queued", "redundant", "skipped"]  # skipped: its queue is full
PRESENCE_NS = 500_000_000  # between two frames of a sensor that only update what is present
MOST_PICTURES = 32  # that wait on a live robot


@dataclass(eq=False)
class Queued(Generic[T]):
    reading: T
    stamp_ns: int
    is_checked: bool = False  # the origin gate has seen it with this pose


class ReadingQueue:
    """One lock guards the queues and the keyframe selector, which must know every frame that has been queued.

    The feeding thread only puts. The writing thread takes a keyframe or a sweep out once it is in the map.
    """

    def __init__(self, config: Config, selector: KeyframeSelector, is_bounded: bool) -> None:
        self._config, self._selector, self._is_bounded, self._lock = config, selector, is_bounded, threading.Lock()
        self._keyframes: deque[Queued[Frame]] = deque()
        self._sweeps: deque[Queued[PosedSweep]] = deque()
        self._pictures: deque[tuple[float, Picture, Distortion]] = deque()  # with the time of arrival
        self._repeats: dict[str, tuple[Frame, Distortion]] = {}  # each sensor's latest frame of a known view
        self._repeated_ns: dict[str, int] = {}

    def __len__(self) -> int:
        """Count the keyframes and sweeps."""
        return len(self._keyframes) + len(self._sweeps)

    @property
    def has_room_for_keyframe(self) -> bool:
        return self._has_room(len(self._keyframes), self._config.mapping.queue)

    def is_new_view(self, world_from_camera: Array) -> bool:
        with self._lock:
            return self._selector.is_new(world_from_camera)

    def put_frame(self, frame: Frame, distortion: Distortion) -> Fate:
        """Queue a frame if it is a keyframe. A skipped one is not noted, so its view can be taken later."""
        with self._lock:
            if not self._selector.wants(frame):
                since_ns = abs(frame.stamp_ns - self._repeated_ns.get(frame.sensor, -PRESENCE_NS))
                if since_ns >= PRESENCE_NS or not frame.stamp_ns:
                    self._repeats[frame.sensor], self._repeated_ns[frame.sensor] = (frame, distortion), frame.stamp_ns
                return "redundant"
            if not self.has_room_for_keyframe:
                return "skipped"
            self._selector.add(frame)
            self._repeats.clear()  # they are older, and would take what this frame adds for gone
            self._keyframes.append(Queued(rectified(frame, distortion), frame.stamp_ns))
            return "queued"

    def put_sweep(self, sweep: PosedSweep) -> Fate:
        with self._lock:
            if not self._has_room(len(self._sweeps), self._config.lidar.queue):
                return "skipped"
            self._sweeps.append(Queued(sweep, sweep[2]))
            return "queued"

    def put_picture(self, picture: Picture, distortion: Distortion, seconds: float) -> Fate:
        with self._lock:
            if not self._has_room(len(self._pictures), MOST_PICTURES):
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

    def take_repeat(self) -> Frame | None:
        """Take a frame that shows a known view."""
        with self._lock:
            repeat = self._repeats.popitem()[1] if self._repeats else None
        return rectified(*repeat) if repeat else None

    def outdate(self, views: Iterable[OutdatedView]) -> None:
        """Let these views be taken again, since each shows something that has gone."""
        with self._lock:
            for view in views:
                self._selector.outdate(*view)

    def replace_selector(self, selector: KeyframeSelector) -> None:
        """Use one that was read from the map anew, after teaching it the frames that are still queued."""
        with self._lock:
            for queued in self._keyframes:
                selector.remember(queued.reading)
            self._selector = selector

    def correct(self, correction: Correction) -> None:
        """Give the queued readings their corrected poses."""

        def moved(frame: Frame) -> Frame:
            return replace(frame, world_from_camera=correction.applied(frame.stamp_ns, frame.world_from_camera))

        with self._lock:
            self._repeats.clear()
            self._keyframes = deque(Queued(moved(each.reading), each.stamp_ns) for each in self._keyframes)
            sweeps = [each.reading for each in self._sweeps]
            self._sweeps = deque(Queued((xyz, correction.applied(ns, pose), ns), ns) for xyz, pose, ns in sweeps)
            self._pictures = deque((at, replace(p, frame=moved(p.frame)), lens) for at, p, lens in self._pictures)

    def _has_room(self, length: int, limit: int) -> bool:
        return length < limit or not self._is_bounded
