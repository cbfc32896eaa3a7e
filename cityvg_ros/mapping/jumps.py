"""Noticing that the transform from the map to the odometry has jumped."""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.trail import Trail
from cityvg_ros.geometry.transforms import displacement, invert
from cityvg_ros.mapping.drift import Jump
from cityvg_ros.mapping.sight import Sight
from cityvg_ros.scene.frames import Frame

LEAST_JUMP = 0.15  # metres, between two transforms in a row; less is a localiser at its usual work
SETTLE_SECONDS = 1.0  # for a SLAM to finish, and for its path to come
RECENT_POSES = 512


class JumpWatch:
    def __init__(self) -> None:
        self._recent: deque[tuple[int, Array]] = deque(maxlen=RECENT_POSES)  # `world_from_odom`, by stamp
        self._odom_from_sensor: Array | None = None
        self._frame: tuple[Frame, Array] | None = None  # the latest, with its `world_from_odom`
        self._latest: Array | None = None
        self._before, self._due = np.eye(4), math.inf

    @property
    def is_settling(self) -> bool:
        return self._due != math.inf

    def note(self, stamp_ns: int, world_from_odom: Array, world_from_sensor: Array, frame: Frame | None) -> None:
        """A sensor's message has been posed with these."""
        self._recent.append((stamp_ns, world_from_odom))
        self._odom_from_sensor = invert(world_from_odom) @ world_from_sensor
        self._frame = (frame, world_from_odom) if frame else self._frame

    def poll(self, world_from_odom: Array, seconds: float) -> Jump | None:
        """Given the newest transform, and the time by any clock."""
        previous, self._latest = self._latest, world_from_odom
        if previous is None or self._odom_from_sensor is None:
            return None
        if not self.is_settling and self._apart(previous, world_from_odom) > LEAST_JUMP:
            self._before, self._due = previous, seconds + SETTLE_SECONDS
        if seconds < self._due:
            return None
        self._due = math.inf
        return self._jump(world_from_odom) if self._apart(self._before, world_from_odom) > LEAST_JUMP else None

    def _jump(self, after: Array) -> Jump | None:
        stamps, transforms = map(np.array, zip(*sorted(dict(self._recent).items()), strict=True))
        apart = self._apart(transforms, self._before)
        if apart.min() >= self._apart(transforms, after).max():  # nothing was posed before it
            return None
        last = np.flatnonzero(apart <= apart.min() + 0.01)[-1]
        since, sight = Trail(stamps[last + 1 :], after @ invert(transforms[last + 1 :])), None
        if self._frame:
            frame, then = self._frame
            sight = Sight.of(frame).at(self._before @ invert(then) @ frame.world_from_camera)
        return Jump(after @ invert(self._before), int(stamps[last]), since, sight)

    def _apart(self, a: Array, b: Array) -> Array:
        return displacement(a @ self._odom_from_sensor, b @ self._odom_from_sensor)
