"""Path matching, which dates the poses of an unstamped path, and scan matching, which compares two LiDAR poses.

Optimising a pose graph moves its poses far, but hardly changes the step from one to the next.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import cKDTree

from cityvg_ros.geometry.arrays import Array, product
from cityvg_ros.geometry.trajectory import Trajectory
from cityvg_ros.geometry.transforms import displacement, invert

MOST_POSES = 300  # poses of a longer path that are matched, evenly
SPACING = 0.04  # metres between the moments of the trajectory that are tried
NEAREST = 48  # moments that are tried for a pose, of each of the fine and the coarse ones
COARSE = 5  # fine moments for each coarse one
MOST_ERROR = 0.3  # metres; a step that differs by more, as across a jump, costs no more
UNMATCHED = 0.15  # metres; the cost of a pose from before the trajectory, and the error of an unusable match
DISTANCE_WEIGHT = 0.01  # the cost of each metre between a pose and its match
UNLIKELY = 0.03  # metres; the cost of a moment that is none of the likely ones, and again if it is no reading's
_PROBES = np.array([[0, 2, 0], [0, 0, 2], [0, 0, 0], [1, 1, 1]], float)  # the origin, and 2 m along x and y


def match_path(poses: Array, trajectory: Trajectory, likely_ns: Array) -> tuple[float, Trajectory]:
    """Date (N, 4, 4) poses in order by the Viterbi algorithm. Return its cost, and the poses with a sure stamp."""
    poses = poses[:: -(len(poses) // MOST_POSES + 1)][::-1]
    likely_ns = likely_ns[(likely_ns >= trajectory.stamps[0]) & (likely_ns <= trajectory.stamps[-1])]
    stamps = _candidates(poses, trajectory, likely_ns)  # (N, K)
    believed = trajectory.at(stamps.ravel()).reshape(*stamps.shape, 4, 4)
    own = DISTANCE_WEIGHT * displacement(believed, poses[:, None])
    own += np.where(np.isin(stamps, likely_ns), 0, np.where(np.isin(stamps, trajectory.stamps), UNLIKELY, 2 * UNLIKELY))
    cost, columns, previous = own[0], np.arange(stamps.shape[1]), []
    for i in range(1, len(poses)):
        expected = _probed(believed[i - 1] @ invert(poses[i - 1]) @ poses[i])
        error = np.linalg.norm(expected[:, None] - _probed(believed[i]), axis=-1) / np.sqrt(3)  # (K, K)
        total = cost[:, None] + np.where(stamps[i - 1, :, None] <= stamps[i], np.minimum(error, MOST_ERROR), np.inf)
        best = total.argmin(0)
        is_first = total[best, columns] > i * UNMATCHED
        previous.append(np.where(is_first, -1, best))
        cost = own[i] + np.where(is_first, i * UNMATCHED, total[best, columns])
    chosen = [int(cost.argmin())]
    while previous and (column := int(previous.pop()[chosen[0]])) >= 0:
        chosen.insert(0, column)
    rows = np.arange(len(poses) - len(chosen), len(poses))
    poses, stamps, believed = poses[rows], stamps[rows, chosen], believed[rows, chosen]
    fits = displacement(invert(poses[:-1]) @ poses[1:], invert(believed[:-1]) @ believed[1:]) < UNMATCHED
    is_sure = np.append(fits, False) | np.append(False, fits) | np.isin(stamps, likely_ns)
    rising, first = np.unique(stamps[is_sure], return_index=True)
    return float(cost.min()), Trajectory(rising, poses[is_sure][first])


def _candidates(poses: Array, trajectory: Trajectory, likely_ns: Array) -> Array:
    """Return the (N, K) stamps at which the trajectory is near each pose."""
    way = np.cumsum(np.append(0, displacement(trajectory.poses[1:], trajectory.poses[:-1]) + 1e-9))
    marks = np.linspace(0, way[-1], min(int(way[-1] / SPACING), 100_000) + 2)
    fine = trajectory.stamps[0] + np.interp(marks, way, trajectory.stamps - trajectory.stamps[0]).astype(np.int64)
    found = []
    for stamps, count in (
        (fine, NEAREST),
        (fine[::COARSE], NEAREST),
        (trajectory.stamps, 4),
        (likely_ns, NEAREST // 4),
    ):
        if len(stamps):
            nearest = cKDTree(_probed(trajectory.at(stamps))).query(
                _probed(poses), range(1, min(count, len(stamps)) + 1)
            )
            found.append(stamps[nearest[1]])
    return np.concatenate(found, 1)


def _probed(poses: Array) -> Array:
    """Turn (N, 4, 4) poses into (N, 9) vectors whose distance counts both shift and turn."""
    return np.asarray((poses[:, :3] @ _PROBES).reshape(len(poses), 9))


REACH = 25.0  # metres from the sensor, within which points are kept
HEADROOM = 3.0  # metres above the sensor, up to which points are kept
CELL = 0.15  # metres; the side of a voxel
UPRIGHT_VOXELS = 3  # filled voxels above each other that make a surface upright
MOST_POINTS = 60_000  # points of a sweep that are read
SAMPLES = 300  # points of a scan that are looked for in another
LEAST_POINTS = 30  # points without which a scan tells nothing
PIXEL = 0.08  # metres; the resolution of the distance transform
FAR = 0.5  # metres from which a point has no match


@dataclass(frozen=True, eq=False)
class Scan:
    """The upright surfaces of a sweep, which are matched in plan."""

    points: Array  # (N, 3) float32 in the sensor's frame, one for each upright column of voxels
    pose: Array  # (4, 4) `world_from_sensor`

    @staticmethod
    def of(xyz: Array, world_from_sensor: Array) -> Scan:
        """Reduce (N, 3) points in the sensor's frame."""
        xyz = xyz[:: len(xyz) // MOST_POINTS + 1]
        xyz = xyz[np.abs(xyz).max(1) < REACH]
        level = product(xyz, world_from_sensor[:3, :3].T)
        xyz, level = xyz[level[:, 2] < HEADROOM], level[level[:, 2] < HEADROOM]
        voxels, rows = np.unique((level // CELL + 512).astype(np.int64) @ (1 << 20, 1 << 10, 1), return_index=True)
        _, first, heights = np.unique(voxels >> 10, return_index=True, return_counts=True)
        middles = (first + heights // 2)[heights >= UPRIGHT_VOXELS]
        return Scan(xyz[rows[middles]].astype(np.float32), world_from_sensor)


def misfit(other: Scan, scan: Scan, poses: Array) -> Array:
    """Return the (T,) chamfer distance, from 0 to 1, of a scan at each pose to another; NaN if either is empty."""
    if min(len(other.points), len(scan.points)) < LEAST_POINTS:
        return np.full(len(poses), np.nan)
    level_from_world = invert(other.pose)
    level_from_world[:3] = other.pose[:3, :3] @ level_from_world[:3]
    theirs = other.points @ other.pose[:2, :3].T
    low = theirs.min(0) - 2 * FAR
    pixels = ((theirs - low) / PIXEL).astype(int)
    empty = np.ones(pixels.max(0) + round(2 * FAR / PIXEL), np.uint8)
    empty[pixels[:, 0], pixels[:, 1]] = 0
    distance = cv2.distanceTransform(empty, cv2.DIST_L2, 3)
    trials = level_from_world @ poses
    ours = scan.points[:: len(scan.points) // SAMPLES + 1] @ trials[:, :2, :3].swapaxes(1, 2) + trials[:, None, :2, 3]
    at = ((ours - low) / PIXEL).clip(0, np.array(empty.shape) - 1).astype(int)  # (T, S, 2)
    return np.asarray(np.minimum(distance[at[..., 0], at[..., 1]] * PIXEL / FAR, 1).mean(1))
