"""How well two depth images agree, and whether a slip of the pose would explain where they do not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numba import njit
from scipy.spatial.transform import Rotation

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import invert
from cityvg_ros.mapping.rgbd.visibility import THROUGH, UNSEEN, DepthView, verdict

STEP, STEPS = 0.1, 8  # metres between the shifts that are tried, and how many each way
TURNS = (0, -0.05, 0.05, -0.1, 0.1, -0.2, 0.2)  # radians
LEAST_POINTS = 60
CHANCE_ERROR = 0.55  # the mean error of two views that tell nothing about each other
LEAST_CONFLICT = 0.08  # of the points that are compared
LEFT_OVER = 0.3  # of the conflicts, once the pose is put right


@dataclass(frozen=True, eq=False)
class Tally:
    """Of the points of each image in the other, for each of T trials."""

    agree: Array  # (T,)
    conflict: Array  # (T,) points in space that the other saw to be empty
    error: Array  # (T,) the sum over both, from 0 on the surface to 1 for a conflict

    @property
    def compared(self) -> Array:
        return np.asarray(self.agree + self.conflict)


def tally(others: Sequence[DepthView], sight: DepthView, poses: Array) -> Tally:
    """If `sight` had each of (T, 4, 4) poses."""
    sums = np.zeros((3, len(poses)))
    for other in others:
        there = invert(other.pose) @ poses
        _add(sight.samples, there, other.lens, other.depth, other.free, sums)
        _add(other.samples, invert(there), sight.lens, sight.depth, sight.free, sums)
    return Tally(*sums)


def misfit(other: DepthView, sight: DepthView, poses: Array) -> Array:
    """Return the (T,) mean error between two sights if the second had each pose; NaN where they hardly overlap.

    It is shrunk towards that of chance, since a corner of one room fits many places.
    """
    counted = tally([other], sight, poses)
    error = (counted.error + LEAST_POINTS * CHANCE_ERROR) / (counted.compared + LEAST_POINTS)
    return np.where(counted.compared >= LEAST_POINTS / 2, error, np.nan)


def nearby_poses(pose: Array) -> Array:
    """(T, 4, 4), starting with itself: shifted, and turned about the vertical."""
    turns, shifts = _trials()
    poses = np.repeat(pose[None], len(turns), 0)
    poses[:, :3, :3], poses[:, :3, 3] = turns @ pose[:3, :3], pose[:3, 3] + shifts
    return poses


def better_pose(others: Sequence[DepthView], sight: DepthView) -> Array | None:
    """The nearest pose that turns its conflicts with the others into agreement. A room that has changed has none."""
    now = tally(others, sight, sight.pose[None])
    agree, conflict = now.agree[0], now.conflict[0]
    if agree + conflict < LEAST_POINTS or conflict < LEAST_CONFLICT * (agree + conflict):
        return None
    poses = nearby_poses(sight.pose)
    then = tally(others, sight, poses)
    fits = np.flatnonzero((then.conflict < LEFT_OVER * conflict) & (then.agree > agree + 0.5 * conflict))
    if not len(fits):
        return None
    error = then.error[fits] / then.compared[fits]
    return np.asarray(poses[fits[np.argmax(error < error.min() + 0.02)]])


@cache
def _trials() -> tuple[Array, Array]:
    """Turns and shifts, the smallest first."""
    steps = STEP * np.arange(-STEPS, STEPS + 1)
    trials = np.array([(x, y, 0, turn) for x in steps for y in steps for turn in TURNS] + [(0, 0, z, 0) for z in steps])
    trials = trials[np.argsort(np.linalg.norm(trials * (1, 1, 1, 3), axis=1), kind="stable")]
    return Rotation.from_rotvec(trials[:, 3:] * (0, 0, 1)).as_matrix(), trials[:, :3]


@njit(cache=True, nogil=True, fastmath=True)
def _add(points: Array, camera_from_points: Array, lens: Array, depth: Array, free: Array, sums: Array) -> None:
    for trial in range(len(camera_from_points)):
        pose = camera_from_points[trial]
        for i in range(len(points)):
            seen, behind = verdict(points[i], pose, lens, depth, free)
            if seen != UNSEEN:
                sums[1 if seen == THROUGH else 0, trial] += 1
                sums[2, trial] += min(abs(behind), 1.0)
