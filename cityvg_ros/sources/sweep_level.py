"""Whether the world of a LiDAR's sweeps is level. On a hill the ground slopes, but walls and trunks stay plumb."""

from __future__ import annotations

import numpy as np
from scipy.spatial import cKDTree

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.grid import one_per_voxel

LEVEL = 7.0  # degrees by which ground may slope with no more evidence
STEEPEST = 22.0  # degrees of the steepest hill on which the ground is followed
NEAR, FAR = 2.0, 25.0  # metres between which points are searched for the ground
WALL_RANGE = 50.0  # metres within which walls are
SAMPLES = 3000  # points that are searched for the ground, or for walls
TRIALS = 250  # planes that RANSAC tries
THICKNESS = 0.12  # metres from a plane within which a point lies on it
LEAST_SUPPORT = 0.15  # the share of the points that the ground has at least
SPIN_CONE = 45.0  # degrees from the LiDAR's axis within which sloping ground has its normal
DEEP = 3.0  # metres below the sensor, from which points show that a plane above it is the street and no ceiling
OVER_CARS = 2.0  # metres above the ground, from which surfaces do not lean with a hill as cars do
PATCH = 16  # points whose plane gives a normal
FLAT = 0.03  # the ratio of a patch's least variance to its second, under which it is a plane
LEAST_PATCHES = 20  # that must tell a plumb wall from a leaning one
CHECKS = 10  # sweeps that may all show no ground, before the world is taken on trust


class LevelCheck:
    """Refuses a sensor's sweeps until more of them have shown a level world than a tilted one."""

    def __init__(self, is_needed: bool = True) -> None:
        self._lead, self._unsure, self._problem = 0, 0 if is_needed else CHECKS, ""

    def check(self, xyz: Array, world_from_sensor: Array) -> None:
        """Raise `InputError` unless a sweep's (N, 3) points, in the sensor's frame, may be mapped."""
        if self._lead > 0 or (self._unsure >= CHECKS and not self._problem):
            return
        tilt = find_tilt(xyz, world_from_sensor[:3, :3])
        if tilt is None:
            self._unsure += 1
        elif tilt:
            self._lead, self._problem = max(self._lead - 1, -CHECKS), tilt
        else:
            self._lead += 1
        if self._problem and self._lead <= 0:
            raise InputError(
                f"the world is not level: {self._problem}. Give the poses in a frame whose z is up, as odometry with "
                "an IMU does, and check the LiDAR's mount in TF (mapping.check_cameras=false skips this check)"
            )


def find_tilt(xyz: Array, turn: Array) -> str | None:
    """Describe a sweep's tilt once it is turned into the world: empty if it has none, None if it shows no ground."""
    near = _within(xyz[:: len(xyz) // SAMPLES + 1 | 1], FAR) @ turn.T
    near = near[one_per_voxel(near, 0.4)]
    if (ground := _find_ground(near, turn[:, 2])) is None:
        return None
    up, height = ground
    degrees = float(np.degrees(np.arccos(up[2].clip(-1, 1))))
    if degrees < LEVEL:
        return ""
    if degrees > 180 - STEEPEST:
        is_hanging = np.mean(_within(xyz, WALL_RANGE) @ turn.T @ up > DEEP) > 0.005
        return "the ground is above the LiDAR, so z points down" if is_hanging else None  # else it is a ceiling
    direction = f"up is ({', '.join(f'{part:.2f}' for part in up.round(2) + 0.0)})"
    if degrees > STEEPEST:
        return f"the ground is tilted by {degrees:.0f}°, and {direction}"
    around = _within(xyz, WALL_RANGE) @ turn.T
    if _walls_lean(around[around @ up + height > OVER_CARS], up):
        return f"the ground and the walls are tilted by {degrees:.0f}°, and {direction}"
    return ""


def _within(xyz: Array, metres: float) -> Array:
    reach = np.linalg.norm(xyz.clip(-1e6, 1e6), axis=1)
    return np.asarray(xyz[(reach > NEAR) & (reach < metres)])


def _find_ground(xyz: Array, sensor_z: Array) -> tuple[Array, float] | None:
    """Find the ground by RANSAC. Return its normal, which points to the sensor's side, and the sensor's height."""
    if len(xyz) < 100:
        return None
    rays = xyz / np.linalg.norm(xyz, axis=1, keepdims=True)
    spreads, axes = np.linalg.eigh(rays.T @ rays)
    is_band = np.linalg.norm(rays.mean(0)) < 0.6 and spreads[0] < 0.25 * spreads[1]  # as a spinning LiDAR's rays are
    spin = axes[:, 0] if is_band else sensor_z
    xyz = xyz[:: len(xyz) // 600 + 1]
    a, b, c = xyz[np.random.default_rng(0).integers(len(xyz), size=(3, 4 * TRIALS))]
    normals = np.cross(b - a, c - a)
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-9)
    heights = -np.einsum("ij,ij->i", normals, a)
    normals, heights = normals * np.sign(heights)[:, None], np.abs(heights)
    is_level = normals[:, 2] > np.cos(np.radians(LEVEL))
    tried = np.flatnonzero(is_level | (np.abs(normals @ spin) > np.cos(np.radians(SPIN_CONE))))[:TRIALS]
    if not len(tried):
        return None
    over = np.einsum("ij,jk->ik", normals[tried], xyz.T.copy()) + heights[tried, None]
    on = np.abs(over) < THICKNESS
    support = on.mean(1) - (over < -1).mean(1)  # nothing is seen through the ground
    best = int(np.argmax(support * np.where(is_level[tried], 2, 1)))
    if on[best].mean() < LEAST_SUPPORT or support[best] <= 0:
        return None
    centre = xyz[on[best]].mean(0)
    up = np.linalg.eigh(np.cov(xyz[on[best]].T))[1][:, 0]
    if abs(height := float(-up @ centre)) < THICKNESS:
        return None  # a plane through the origin has no upper side, and may be only that of the rays
    return up * np.sign(height), abs(height)


def _walls_lean(xyz: Array, up: Array) -> bool:
    """Say whether the flat patches that face up or down the slope stand square on the ground, and not plumb."""
    xyz = xyz[one_per_voxel(xyz, 0.3)]
    if len(xyz) < PATCH:
        return False
    patches = xyz[cKDTree(xyz).query(xyz[:: len(xyz) // SAMPLES + 1], PATCH)[1]]
    patches -= patches.mean(1, keepdims=True)
    variances, axes = np.linalg.eigh(patches.swapaxes(1, 2) @ patches)
    normals = axes[(variances[:, 0] < FLAT * variances[:, 1]) & (variances[:, 1] > 0.1 * variances[:, 2]), :, 0]
    off_plumb, off_square = np.abs(normals[:, 2]), np.abs(normals @ up)
    slope = np.hypot(up[0], up[1])
    plumb = int(((off_plumb < slope / 4) & (off_square > slope / 2)).sum())
    square = int(((off_square < slope / 4) & (off_plumb > slope / 2)).sum())
    return square >= LEAST_PATCHES and square > 2 * plumb
