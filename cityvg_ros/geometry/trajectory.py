"""Poses over time as columns: where a robot has been, or how those poses are to be corrected."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.pose_buffer import SAME_STAMP_NS
from cityvg_ros.geometry.transforms import interpolate

DENSE_NS = 250_000_000  # between two poses, up to which the path between them is known
STILL = 0.01  # metres or radians between two poses, below which it is known too


@dataclass(frozen=True, eq=False)
class Trajectory:
    stamps: Array  # (N,) int64, rising
    poses: Array  # (N, 4, 4)

    def at(self, stamps: Array) -> Array:
        """Return the (M, 4, 4) poses at some stamps: interpolated, and held beyond the ends."""
        before, after = self._around(stamps)
        fraction = np.clip(
            (stamps - self.stamps[before]) / np.maximum(self.stamps[after] - self.stamps[before], 1), 0, 1
        )
        start, end = self.poses[before], self.poses[after]
        return interpolate(start, end, fraction) if len(stamps) else start

    def knows(self, stamps: Array) -> Array:
        """Return (M,) whether `at` is more than a guess at each stamp."""
        before, after = self._around(stamps)
        is_close = np.minimum(abs(stamps - self.stamps[before]), abs(stamps - self.stamps[after])) <= SAME_STAMP_NS
        is_dense = self.stamps[after] - self.stamps[before] <= DENSE_NS
        is_still = np.abs(self.poses[after] - self.poses[before]).max((1, 2), initial=0) < STILL
        return np.asarray(is_close | ((before != after) & (is_dense | is_still)))

    def _around(self, stamps: Array) -> tuple[Array, Array]:
        after = np.searchsorted(self.stamps, stamps)
        return np.maximum(after - 1, 0), np.minimum(after, len(self.stamps) - 1)


@dataclass(frozen=True, eq=False)
class Correction:
    """A correction of the poses between two times, both included."""

    motions: Trajectory  # the corrected world from the world as it was believed to be
    start_ns: int
    until_ns: int

    def at(self, stamps: Array) -> Array:
        is_covered = (stamps >= self.start_ns) & (stamps <= self.until_ns)
        return np.where(is_covered[:, None, None], self.motions.at(stamps), np.eye(4))

    def applied(self, stamp_ns: int, pose: Array) -> Array:
        return np.asarray(self.at(np.array([stamp_ns]))[0] @ pose)


def screw_fractions(motion: Array, fractions: Array) -> Array:
    """Return (N, 4, 4) fractions of a rigid motion along its screw, by the exponential map of SE(3)."""
    turn = Rotation.from_matrix(motion[:3, :3]).as_rotvec()
    velocity = np.linalg.solve(_left_jacobians(turn[None])[0], motion[:3, 3])
    parts = np.repeat(np.eye(4)[None], len(fractions), 0)
    parts[:, :3, :3] = Rotation.from_rotvec(fractions[:, None] * turn).as_matrix()
    parts[:, :3, 3] = fractions[:, None] * (_left_jacobians(fractions[:, None] * turn) @ velocity)
    return parts


def _left_jacobians(turns: Array) -> Array:
    """Return the (N, 3, 3) left Jacobians of SO(3) at (N, 3) rotation vectors."""
    angle = np.maximum(np.linalg.norm(turns, axis=1), 1e-4)[:, None, None]
    cross = np.cross(np.eye(3), turns[:, None])
    first, second = 2 * (np.sin(angle / 2) / angle) ** 2, (angle - np.sin(angle)) / angle**3
    return np.asarray(np.eye(3) + first * cross + second * cross @ cross)
