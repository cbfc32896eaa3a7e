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
from cityvg_ros.mapping.rgbd.icp import icp_poses
from cityvg_ros.mapping.rgbd.visibility import THROUGH, UNSEEN, DepthView, classify_point

SHIFT_STEP = 0.1  # metres between the shifts that are tried
SHIFT_STEPS = 8  # shifts that are tried each way
TURNS = (0, -0.05, 0.05, -0.1, 0.1, -0.2, 0.2)  # radians about the vertical that are tried
LEAST_POINTS = 60  # points that two views must share to be compared
CHANCE_ERROR = 0.55  # the mean error of two views that tell nothing about each other
MIN_CONFLICT = 0.08  # the share of the compared points that must conflict before another pose is sought
MAX_CONFLICT_LEFT = 0.3  # the share of those conflicts that the corrected pose may leave
MIN_CONFLICT_RESOLVED = 0.5  # the share of them that it must turn into agreement
ERROR_SLACK = 0.02  # the mean error by which a nearer pose may be worse than the best
SCREENING_STEP = 6  # between the points by which trial poses are first screened
SCREENED_AGREEMENT = 0.85  # the share of the agreeing points that a trial must seem to keep
METRES_PER_RADIAN = 3  # the shift that counts as much as a turn


@dataclass(frozen=True, eq=False)
class Agreement:
    """How the points of depth images fall in each other, for each of T trial poses."""

    agree: Array  # (T,)
    conflict: Array  # (T,) points in space that the other saw to be empty
    error: Array  # (T,) the sum over both, from 0 on the surface to 1 for a conflict

    @property
    def compared(self) -> Array:
        return np.asarray(self.agree + self.conflict)


def tally(others: Sequence[DepthView], depth_view: DepthView, poses: Array, step: int = 1) -> Agreement:
    """Count agreeing and conflicting points between a view and others, with the view at each of (T, 4, 4) poses.

    With a `step`, only every so many points are tested, and the counts are estimates.
    """
    sums = np.zeros((3, len(poses)))
    for other in others:
        other_from_view = invert(other.pose) @ poses
        ours, theirs = (np.ascontiguousarray(view.samples[::step]) for view in (depth_view, other))
        _count_points(ours, other_from_view, other.lens, other.depth, other.free, sums)
        _count_points(theirs, invert(other_from_view), depth_view.lens, depth_view.depth, depth_view.free, sums)
    return Agreement(*step * sums)


def misfit(other: DepthView, depth_view: DepthView, poses: Array) -> Array:
    """Return the (T,) mean error between two views with the second at each pose; NaN where they hardly overlap.

    It is shrunk towards that of chance, since a corner of one room fits many places.
    """
    counted = tally([other], depth_view, poses)
    error = (counted.error + LEAST_POINTS * CHANCE_ERROR) / (counted.compared + LEAST_POINTS)
    return np.where(counted.compared >= LEAST_POINTS / 2, error, np.nan)


def nearby_poses(pose: Array) -> Array:
    """Return (T, 4, 4) trial poses, shifted and turned about the vertical."""
    turns, shifts = _trials()
    poses = np.repeat(pose[None], len(turns), 0)
    poses[:, :3, :3], poses[:, :3, 3] = turns @ pose[:3, :3], pose[:3, 3] + shifts
    return poses


def realigned_pose(others: Sequence[DepthView], depth_view: DepthView) -> Array | None:
    """Return the nearest pose that resolves a view's conflicts. A room that has changed has none.

    ICP's poses are exact and reach far, and a grid of nearby ones has those that ICP slides past.
    """
    now = tally(others, depth_view, depth_view.pose[None])
    agree, conflict = now.agree[0], now.conflict[0]
    if agree + conflict < LEAST_POINTS or conflict < MIN_CONFLICT * (agree + conflict):
        return None
    poses = np.concatenate([nearby_poses(depth_view.pose), icp_poses(others, depth_view)])
    rough = tally(others, depth_view, poses, SCREENING_STEP)
    poses = poses[(rough.conflict < conflict) & (rough.agree > SCREENED_AGREEMENT * agree)]
    then = tally(others, depth_view, poses)
    fits = np.flatnonzero(
        (then.conflict < MAX_CONFLICT_LEFT * conflict) & (then.agree > agree + MIN_CONFLICT_RESOLVED * conflict)
    )
    if not len(fits):
        return None
    error = then.error[fits] / then.compared[fits]
    best = poses[fits[error < error.min() + ERROR_SLACK]]
    return np.asarray(best[_distances(best, depth_view.pose).argmin()])


def _distances(poses: Array, pose: Array) -> Array:
    """Return the (T,) metres from a pose to others, in which a turn counts too."""
    turns = Rotation.from_matrix(poses[:, :3, :3] @ pose[:3, :3].T).magnitude()
    return np.asarray(np.hypot(np.linalg.norm(poses[:, :3, 3] - pose[:3, 3], axis=1), METRES_PER_RADIAN * turns))


@cache
def _trials() -> tuple[Array, Array]:
    """Return the trial rotations and shifts."""
    steps = SHIFT_STEP * np.arange(-SHIFT_STEPS, SHIFT_STEPS + 1)
    trials = np.array([(x, y, 0, turn) for x in steps for y in steps for turn in TURNS] + [(0, 0, z, 0) for z in steps])
    return Rotation.from_rotvec(trials[:, 3:] * (0, 0, 1)).as_matrix(), trials[:, :3]


@njit(cache=True, nogil=True, fastmath=True)
def _count_points(
    points: Array, camera_from_points: Array, lens: Array, depth: Array, free: Array, sums: Array
) -> None:
    for trial in range(len(camera_from_points)):
        pose = camera_from_points[trial]
        for i in range(len(points)):
            seen, behind = classify_point(points[i], pose, lens, depth, free)
            if seen != UNSEEN:
                sums[1 if seen == THROUGH else 0, trial] += 1
                sums[2, trial] += min(abs(behind), 1.0)
