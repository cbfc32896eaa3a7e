"""Detects jumps of the robot's pose, and poses sensors by odometry alone until a jump is accepted."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.trajectory import screw_fractions
from cityvg_ros.geometry.transforms import displacement, invert

LEAST_JUMP = 0.15  # metres; a smaller change is a localiser's usual correction
BLEND_NS = 300_000_000  # the time over which TF's interpolation may smear a jump
SETTLE_SECONDS = 1.0  # the wait for a SLAM to finish, and for its path to come
RESET_SHARE = 1 / 3  # of the odometry's leap; a pose that leaps less shows that the odometry was reset
STRIDE = 0.25  # metres; the distance travelled is counted in these, so that noise does not add up
RETURN_DIVISOR = 3  # a jump is taken back once it has shrunk to `LEAST_JUMP` over this


@dataclass(frozen=True, eq=False)
class Jump:
    motion: Array  # (4, 4) the localiser's world from the map's
    at_ns: int  # the stamp of the last pose from before it
    held_ns: int  # what was posed after this stamp has not been mapped
    travelled: float  # metres since it
    is_extrapolated: bool  # the odometry was reset with it, so the motion is only an estimate


@dataclass(frozen=True, eq=False)
class _Odometry:
    """A sensor's latest reading."""

    stamp_ns: int
    odom_from_sensor: Array
    world_from_odom: Array
    step: Array  # (4, 4) its motion since the reading before
    step_ns: int

    def predict(self, stamp_ns: int) -> Array:
        """Extrapolate `world_from_sensor` at constant velocity."""
        step = screw_fractions(self.step, np.array([(stamp_ns - self.stamp_ns) / self.step_ns]))[0]
        return np.asarray(self.world_from_odom @ self.odom_from_sensor @ step)


class JumpDetector:
    """Holds a jump open until the localiser takes it back or it is accepted. Seconds are by any one clock."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, Array]] = deque()  # `world_from_odom`, by stamp
        self._sensors: dict[str, _Odometry] = {}
        self._odom_from_sensor, self._newest = np.eye(4), np.eye(4)  # the latter is the localiser's `world_from_odom`
        self._anchor: Array | None = None  # the map's `world_from_odom`, while a jump is open
        self._at_ns, self._travelled, self._stride_start, self._is_extrapolated = 0, 0.0, np.eye(4), False
        self._noted = -math.inf
        self.held_ns: int | None = None  # what is posed after this stamp waits for the jump to be judged
        self.due = math.inf  # when the open jump is to be judged

    def note(
        self, sensor: str, stamp_ns: int, world_from_odom: Array, pose: Array, seconds: float, reset_ns: int = -1
    ) -> Array:
        """Take a sensor's pose from TF, and return the one to map with. `reset_ns` is the odometry's last reset."""
        odom_from_sensor, before = invert(world_from_odom) @ pose, self._sensors.get(sensor)
        self._noted, step, step_ns = seconds, np.eye(4), 1
        is_reset = False
        if before and stamp_ns > before.stamp_ns:
            is_reset = self._is_reset(before, stamp_ns, odom_from_sensor, pose, reset_ns)
            step, step_ns = invert(before.odom_from_sensor) @ odom_from_sensor, stamp_ns - before.stamp_ns
            if is_reset:
                step, step_ns = before.step, before.step_ns
        self._sensors[sensor] = _Odometry(stamp_ns, odom_from_sensor, world_from_odom, step, step_ns)
        if not self._recent or stamp_ns >= self._recent[-1][0]:
            self._odom_from_sensor = odom_from_sensor
            if before and is_reset and self._recent and self._apart(self._recent[-1][1], world_from_odom) > LEAST_JUMP:
                self._bridge(before.predict(stamp_ns) @ invert(odom_from_sensor))
            self._follow(stamp_ns, world_from_odom, seconds)
            self._is_extrapolated |= is_reset and self._anchor is not None
        return self.steadied(stamp_ns, world_from_odom, pose)

    def steadied(self, stamp_ns: int, world_from_odom: Array, pose: Array) -> Array:
        """Take the open jump out of a pose."""
        if self._anchor is None or stamp_ns <= self._at_ns:
            return pose
        return np.asarray(self._anchor @ invert(world_from_odom) @ pose)

    def poll(self, world_from_odom: Array, seconds: float, reset_ns: int = -1) -> None:
        """Take the newest transform, so that a jump is also noticed while the sensors are silent."""
        if not self._recent or seconds < self._noted + SETTLE_SECONDS or reset_ns > self._recent[-1][0]:
            return
        if self._apart(self._newest, world_from_odom) > LEAST_JUMP:
            self._open(*self._recent[-1], seconds)
            self._update(world_from_odom)

    def jump(self) -> Jump | None:
        """Return the open jump."""
        if self._anchor is None:
            return None
        held_ns = self._recent[-1][0] if self.held_ns is None else self.held_ns
        motion = self._newest @ invert(self._anchor)
        return Jump(motion, self._at_ns, held_ns, self._travelled, self._is_extrapolated)

    def doubt(self, until: float) -> None:
        """Go on mapping by odometry, and have the jump judged again at the time `until`."""
        self.held_ns, self.due = None, math.inf if self._anchor is None else until

    def accept(self, jump: Jump) -> None:
        """Follow the localiser again. What has been posed since the jump must be given its motion."""
        assert self._anchor is not None
        self._newest = jump.motion @ self._anchor
        self._recent = deque([(self._recent[-1][0], self._newest)])
        self._close()

    def _is_reset(self, before: _Odometry, stamp_ns: int, odom_from_sensor: Array, pose: Array, reset_ns: int) -> bool:
        by_odometry = before.world_from_odom @ odom_from_sensor
        if displacement(by_odometry, pose) <= LEAST_JUMP:
            return False
        expected = before.predict(stamp_ns)
        is_smooth = displacement(pose, expected) < RESET_SHARE * displacement(by_odometry, expected)
        return bool(is_smooth or before.stamp_ns < reset_ns <= stamp_ns)

    def _bridge(self, world_from_odom: Array) -> None:
        """Carry on across a reset of the odometry, given the transform that would have kept the pose smooth."""
        stamp_ns, old = self._recent[-1]
        if self._anchor is not None:
            self._anchor = self._anchor @ invert(old) @ world_from_odom
        self._recent, self._stride_start = deque([(stamp_ns, world_from_odom)]), self._odom_from_sensor

    def _follow(self, stamp_ns: int, world_from_odom: Array, seconds: float) -> None:
        recent = self._recent
        while len(recent) > 1 and recent[1][0] <= stamp_ns - BLEND_NS:
            recent.popleft()
        if recent and self._apart(recent[0][1], world_from_odom) > LEAST_JUMP:
            self._open(recent[-1][0], recent[0][1], seconds)
            recent.clear()
        recent.append((stamp_ns, world_from_odom))
        if (stride := float(displacement(self._odom_from_sensor, self._stride_start))) > STRIDE:
            self._travelled, self._stride_start = self._travelled + stride, self._odom_from_sensor
        self._update(world_from_odom)

    def _open(self, stamp_ns: int, world_from_odom: Array, seconds: float) -> None:
        """Start a jump from this transform, or have the open one judged anew."""
        if self._anchor is None:
            self._anchor, self._at_ns, self._is_extrapolated = world_from_odom, stamp_ns, False
            self._travelled, self._stride_start = 0.0, self._odom_from_sensor
        if self.held_ns is None:
            self.held_ns, self.due = stamp_ns, seconds + SETTLE_SECONDS

    def _update(self, world_from_odom: Array) -> None:
        self._newest = world_from_odom
        if self._anchor is not None and self._apart(self._anchor, world_from_odom) < LEAST_JUMP / RETURN_DIVISOR:
            self._close()

    def _close(self) -> None:
        self._anchor, self.held_ns, self.due = None, None, math.inf

    def _apart(self, a: Array, b: Array) -> float:
        """Return the metres between the sensor's poses under two values of `world_from_odom`."""
        return float(displacement(a @ self._odom_from_sensor, b @ self._odom_from_sensor))
