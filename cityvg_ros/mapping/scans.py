"""A LiDAR's sweeps reduced to the outlines of what stands upright, which show whether two of its poses agree."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import invert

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
    points: Array  # (N, 3) float32 in the sensor's frame, one for each upright column of voxels
    pose: Array  # (4, 4) `world_from_sensor`

    @staticmethod
    def of(xyz: Array, world_from_sensor: Array) -> Scan:
        """Reduce (N, 3) points in the sensor's frame."""
        xyz = xyz[:: len(xyz) // MOST_POINTS + 1]
        xyz = xyz[np.abs(xyz).max(1) < REACH]
        level = xyz @ world_from_sensor[:3, :3].T
        xyz, level = xyz[level[:, 2] < HEADROOM], level[level[:, 2] < HEADROOM]
        voxels, rows = np.unique((level // CELL + 512).astype(np.int64) @ (1 << 20, 1 << 10, 1), return_index=True)
        _, first, heights = np.unique(voxels >> 10, return_index=True, return_counts=True)
        middles = (first + heights // 2)[heights >= UPRIGHT_VOXELS]
        return Scan(xyz[rows[middles]].astype(np.float32), world_from_sensor)


def misfit(other: Scan, scan: Scan, poses: Array) -> Array:
    """Return the (T,) mean distance in plan from a scan at each pose to another, from 0 to 1; NaN if they are empty."""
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
