"""What waits for the map's writer, posed. A correction of the map reaches it too."""

from __future__ import annotations

import queue
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.geometry.trajectory import Correction
from cityvg_ros.io.ros.feeds import PosedSweep
from cityvg_ros.io.sensors.images import Distortion, undistorted
from cityvg_ros.mapping.rgbd.mapper import GLANCE_NS
from cityvg_ros.scene.model.sensor_data import Frame


class Inbox:
    """The executor's thread fills it. The writer's takes a keyframe or a sweep out only once that is in the map."""

    def __init__(self, config: Config, is_held: Callable[[int], bool], passes: Callable[[Frame], bool]) -> None:
        """`is_held` says by its stamp whether something must wait for a correction. A keyframe must also pass."""
        self.keyframes: queue.Queue[Frame] = queue.Queue(config.mapping.queue)
        self.sweeps: queue.Queue[PosedSweep] = queue.Queue(config.lidar.queue)
        self._glances: dict[str, tuple[Frame, Distortion]] = {}  # the latest of each sensor
        self._glanced_ns: dict[str, int] = {}
        self._is_held, self._passes = is_held, passes

    def __len__(self) -> int:
        return self.keyframes.qsize() + self.sweeps.qsize()

    def put_keyframe(self, frame: Frame, distortion: Distortion) -> None:
        self._glances.clear()  # they are older, and would take what it adds for gone
        self.keyframes.put(undistorted(replace(frame, color=np.ascontiguousarray(frame.color)), distortion))

    def offer_glance(self, frame: Frame, distortion: Distortion) -> None:
        now = frame.stamp_ns or time.monotonic_ns()
        if abs(now - self._glanced_ns.get(frame.sensor, -GLANCE_NS)) >= GLANCE_NS:
            self._glances[frame.sensor], self._glanced_ns[frame.sensor] = (frame, distortion), now

    def take_glance(self) -> Frame | None:
        try:
            frame, distortion = self._glances.popitem()[1]
        except KeyError:
            return None
        return None if self._is_held(frame.stamp_ns) else undistorted(frame, distortion)

    def next_keyframes(self, most: int | None = None) -> list[Frame]:
        """They stay in the queue."""
        with self.keyframes.mutex:
            return list(islice(self.keyframes.queue, most))

    def next_sweeps(self, most: int | None = None) -> list[PosedSweep]:
        with self.sweeps.mutex:
            return list(islice(self.sweeps.queue, most))

    @property
    def has_keyframe(self) -> bool:
        return any(not self._is_held(frame.stamp_ns) and self._passes(frame) for frame in self.next_keyframes(1))

    @property
    def has_sweep(self) -> bool:
        return not self.sweeps.empty() and not self._is_held(self.sweeps.queue[0][2])

    def correct(self, correction: Correction) -> None:
        self._glances.clear()
        with self.keyframes.mutex, self.sweeps.mutex:
            for i, frame in enumerate(list(self.keyframes.queue)):
                pose = correction.applied(frame.stamp_ns, frame.world_from_camera)
                self.keyframes.queue[i] = replace(frame, world_from_camera=pose)
            for i, (points, pose, stamp_ns) in enumerate(list(self.sweeps.queue)):
                self.sweeps.queue[i] = points, correction.applied(stamp_ns, pose), stamp_ns
