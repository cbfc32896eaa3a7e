"""Whether the world's z axis is up, from the floors and walls that a depth camera or a LiDAR sees.

A ramp is one surface that is neither level nor plumb. A tilted world has two or more, which are square to each other.
"""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array, one_per_voxel, unit
from cityvg_ros.io.sensors.camera_checks import CoarseDepth

Z = np.array([0.0, 0, 1])
MOST_TILT = math.radians(7)  # of a world that counts as level
SQUARE = math.sin(math.radians(4))  # of the angle by which a surface that is level or plumb may be off
SAME_WAY = math.cos(math.radians(5))  # of the angle between two surfaces that face the same way
SCATTER = math.cos(math.radians(10))  # of the angle between a plane's normal and those of its pixels
SEEDS = 48  # normals that are tried as a plane's
MOST_PLANES = 5  # planes that are kept of one view
LEAST_SHARE = 0.04  # of a view, that a plane must fill
LEAST_AREA = 1.0  # square metres of floor, and of wall, that are evidence; less may be furniture
LEAST_TOP = 0.3  # square metres of level surface, such as a table, that speak against a tilt
LEAD = 3.0  # times as much must speak for a reading as against it
VIEWS = 40  # that are judged together, and after which a world that raised no doubt is taken to be level
PATIENCE = 10  # views for which a doubt outlasts the evidence for it
STEADY = 0.15  # the sine of the RMS roll of a camera on a mount, at most
ROLLED = 0.25  # the sine of a roll that is more than a mount ever has
SWEEP = 0.3  # the standard deviation of the sine of its pitch, above which a camera is rather turning on the spot
UPRIGHT = 0.5  # the part along up of an upright picture's own up, at least
SKYWARD = 0.85  # the sine of 58 degrees, above which a camera looks straight up
MIN_INCIDENCE = 0.3  # the least cosine by which a pixel's area is divided, since a grazing normal is noisy


class _View(NamedTuple):
    """One view, or several joined."""

    rotation: Array  # (V, 3, 3) of each `world_from_camera`
    normals: Array  # (P, 3) of its planes, in the world
    areas: Array  # (P,) square metres


class CameraLevelCheck:
    """Judges the latest distinct views together, and is settled once an upright camera has seen a level floor."""

    def __init__(self) -> None:
        self.is_settled = False
        self.is_suspect = False  # little that it has seen is level or plumb, but that proves nothing yet
        self.up: Array | None = None  # (3,) in the world, where that is not z
        self._views: deque[_View] = deque(maxlen=VIEWS)
        self._last: CoarseDepth | None = None
        self._unshown = 0  # views in a row that have not shown another up than z

    @property
    def doubt(self) -> str:
        if self.up is None:
            return ""
        x, y, z = self.up.round(2) + 0.0
        return (
            f"the world is not level: floors and walls show that up is ({x:g}, {y:g}, {z:g}), "
            f"{math.degrees(math.acos(np.clip(self.up[2], -1, 1))):.0f} degrees from z"
        )

    @property
    def shows_floor(self) -> bool:
        """Say whether the floor shows z to be up, and no wall would make as good a floor for this camera."""
        every = _joined(self._views)
        rivals = [up for up in _floors(every) if abs(up[2]) < UPRIGHT and _uprightness(every, up) > UPRIGHT]
        has_floor = _facing(every, Z) > max(LEAST_AREA, LEAD * _facing(every, -Z))
        return has_floor and all(_roll(every, up) > LEAD * _mount_roll(every) for up in rivals)

    def add(self, coarse: CoarseDepth) -> None:
        if self._last and not coarse.is_apart_from(self._last):
            return
        view = _View(coarse.pose[None, :3, :3], *_planes(coarse))
        if not len(view.areas):
            return
        self._last = coarse
        if _is_plainly_level(view):
            self.is_settled, self.is_suspect, self.up = True, False, None
            return
        if self.up is not None and _refutes(view, self.up):  # the world has been put right
            self._views.clear()
            self.up = None
        self._views.append(view)
        every = _joined(self._views)
        if (up := _tilted_up(every)) is not None or (up := _turned_up(every)) is not None:
            self.up, self._unshown = up, 0
        else:
            self._unshown += 1
            if self._unshown > PATIENCE:
                self.up = None
        self.is_settled = self._unshown >= VIEWS
        is_square = _is_square(every, Z)
        self.is_suspect = not self.is_settled and bool(every.areas[~is_square].sum() > every.areas[is_square].sum())


def _planes(coarse: CoarseDepth) -> tuple[Array, Array]:
    """Return the (P, 3) directions in the world that much of a view faces, by mean shift, and the area of each."""
    (points, normals), camera = coarse.surface, coarse.camera
    is_measured = normals[:, :2].any(1)  # coarsely quantised depth is a stair of steps that face the camera exactly
    points, normals = points[is_measured], normals[is_measured]
    slant = np.maximum(np.abs((unit(points) * normals).sum(1)), MIN_INCIDENCE)
    areas = points[:, 2] ** 2 / (camera.fx * camera.fy * slant)
    least, planes = LEAST_SHARE * coarse.depth.size, list[tuple[Array, float]]()
    while len(normals) >= least and len(planes) < MOST_PLANES:
        seeds = normals[:: len(normals) // SEEDS + 1]
        normal = seeds[(seeds @ normals.T > SCATTER).sum(1).argmax()]
        for _ in range(3):
            is_on = normals @ normal > SCATTER
            normal = unit(normals[is_on].sum(0))
        if is_on.sum() < least:
            break
        planes.append((normal, areas[is_on].sum()))
        is_left = normals @ normal < 2 * SCATTER**2 - 1  # twice the angle, so that its noise makes no second plane
        normals, areas = normals[is_left], areas[is_left]
    directions = np.reshape([normal for normal, _ in planes], (-1, 3))
    return directions @ coarse.pose[:3, :3].T, np.array([area for _, area in planes])


def _joined(views: deque[_View]) -> _View:
    empty = _View(np.empty((0, 3, 3)), np.empty((0, 3)), np.empty(0))
    return _View(*map(np.concatenate, zip(empty, *views, strict=True)))


def _is_square(view: _View, up: Array) -> Array:
    """Return (P,) whether each plane is level or plumb."""
    along = np.abs(view.normals @ up)
    return np.asarray((along < SQUARE) | (along**2 > 1 - SQUARE**2))


def _facing(view: _View, direction: Array) -> float:
    return float(view.areas[view.normals @ direction > SAME_WAY].sum())


def _floors(view: _View) -> list[Array]:
    """Return the directions that enough surface faces for it to be a floor."""
    directions = view.normals
    for _ in range(3):  # mean shift
        weights = (directions @ view.normals.T > SAME_WAY) * view.areas
        directions = unit(weights @ view.normals)
    return list(np.unique(directions[weights.sum(1) > LEAST_AREA], axis=0))


def _refutes(view: _View, up: Array) -> bool:
    """Say whether a view speaks for z and against `up`, by its surfaces or by the way that the camera is held."""
    by_z, by_up = _is_square(view, Z), _is_square(view, up)
    if up[2] < UPRIGHT and _uprightness(view, Z) > max(UPRIGHT, _uprightness(view, up) + UPRIGHT):
        return True
    level = view.areas[by_z & ~by_up & (view.normals[:, 2] > SAME_WAY)].sum()
    return bool(level > max(LEAST_TOP, LEAD * view.areas[by_up & ~by_z].sum()))


def _is_plainly_level(view: _View) -> bool:
    """Say whether one view of an upright camera has a floor and a wall, and little that is neither."""
    is_square = _is_square(view, Z)
    walls = view.areas[np.abs(view.normals[:, 2]) < SQUARE].sum()
    is_mostly_square = view.areas[is_square].sum() > LEAD * view.areas[~is_square].sum()
    return bool(min(_facing(view, Z), walls) > LEAST_AREA and is_mostly_square and _uprightness(view, Z) > UPRIGHT)


def _tilted_up(view: _View) -> Array | None:
    """Return up, if a floor and a wall are square to it and not to z, and far less is square to z alone."""
    by_z, floors = _is_square(view, Z), _floors(view)
    for axis in sorted(floors, key=lambda axis: -_facing(view, axis)):
        by_axis, is_across = _is_square(view, axis), np.abs(view.normals @ axis) > SAME_WAY
        across, along = (view.areas[by_axis & ~by_z & part].sum() for part in (is_across, ~is_across))
        is_shown = min(across, along) > max(LEAST_AREA, LEAST_SHARE * view.areas.sum())
        is_tilted = math.sin(MOST_TILT) < abs(axis[2]) < math.cos(MOST_TILT)
        if is_tilted and is_shown and across + along > LEAD * view.areas[by_z & ~by_axis].sum():
            # In a square room, each wall fits as well as the floor does. The floor is the one below the camera.
            ups = [up for up in floors if up @ axis > SAME_WAY or abs(up @ axis) < SQUARE]
            return max(ups, key=lambda up: _uprightness(view, up))
    return None


def _turned_up(view: _View) -> Array | None:
    """Return up, if the world is turned by right angles, so that only the way that the camera is held shows it."""
    is_skyward = bool((view.rotation[:, 2, 2] > SKYWARD).all())
    for up in sorted(_floors(view), key=lambda up: -_facing(view, up)):
        if up[2] > UPRIGHT or _uprightness(view, up) < UPRIGHT or _roll(view, up) > STEADY:
            continue
        is_overhead = up[2] < -SAME_WAY and _facing(view, up) > LEAD * _facing(view, -up)
        is_turning = view.rotation[:, 2, 2].std() > max(SWEEP, LEAD * (view.rotation[:, :, 2] @ up).std())
        if is_skyward or is_overhead or is_turning or _mount_roll(view) > ROLLED:
            return up
    return None


def _uprightness(view: _View, up: Array) -> float:
    return float(-(view.rotation[:, :, 1] @ up).mean())


def _roll(view: _View, up: Array, axis: int = 0) -> float:
    """Return the RMS sine of the angle between the horizon and that axis of the pictures."""
    return float(np.sqrt(((view.rotation[:, :, axis] @ up) ** 2).mean()))


def _mount_roll(view: _View) -> float:
    """Return the roll about z of a camera that may be mounted any way up."""
    return min(_roll(view, Z, axis) for axis in (0, 1))


LEVEL = 7.0  # degrees by which ground may slope with no more evidence
STEEPEST = 22.0  # degrees of the steepest hill on which the ground is followed
NEAR = 2.0  # metres from the LiDAR beyond which points are searched for the ground
FAR = 25.0  # metres within which they are
WALL_RANGE = 50.0  # metres within which they are searched for walls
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
GROUND_VOXEL = 0.4  # metres between the points that are searched for the ground
WALL_VOXEL = 0.3  # metres between those that are searched for walls
MIN_DEEP_SHARE = 0.005  # of the points, that must lie `DEEP` for that
MIN_POINTS = 100  # without which a sweep shows no ground
BAND_MEAN = 0.6  # the length of the mean ray of a spinning LiDAR, at most
BAND_RATIO = 0.25  # the variance of its rays along its axis over that across, at most
NOT_A_LINE = 0.1  # the ratio of a patch's second variance to its greatest, above which it is no line


class LidarLevelCheck:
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


def find_tilt(xyz: Array, world_from_lidar: Array) -> str | None:
    """Describe a sweep's tilt under a (3, 3) rotation: empty if it has none, None if it shows no ground."""
    near = _within(xyz[:: len(xyz) // SAMPLES + 1 | 1], FAR) @ world_from_lidar.T
    near = near[one_per_voxel(near, GROUND_VOXEL)]
    if (ground := _find_ground(near, world_from_lidar[:, 2])) is None:
        return None
    up, height = ground
    degrees = float(np.degrees(np.arccos(up[2].clip(-1, 1))))
    if degrees < LEVEL:
        return ""
    if degrees > 180 - STEEPEST:
        is_hanging = np.mean(_within(xyz, WALL_RANGE) @ world_from_lidar.T @ up > DEEP) > MIN_DEEP_SHARE
        return "the ground is above the LiDAR, so z points down" if is_hanging else None  # else it is a ceiling
    direction = f"up is ({', '.join(f'{part:.2f}' for part in up.round(2) + 0.0)})"
    if degrees > STEEPEST:
        return f"the ground is tilted by {degrees:.0f}°, and {direction}"
    around = _within(xyz, WALL_RANGE) @ world_from_lidar.T
    if _walls_lean(around[around @ up + height > OVER_CARS], up):
        return f"the ground and the walls are tilted by {degrees:.0f}°, and {direction}"
    return ""


def _within(xyz: Array, metres: float) -> Array:
    reach = np.linalg.norm(xyz.clip(-1e6, 1e6), axis=1)
    return np.asarray(xyz[(reach > NEAR) & (reach < metres)])


def _find_ground(xyz: Array, sensor_z: Array) -> tuple[Array, float] | None:
    """Find the ground by RANSAC. Return its normal, which points to the sensor's side, and the sensor's height."""
    if len(xyz) < MIN_POINTS:
        return None
    rays = xyz / np.linalg.norm(xyz, axis=1, keepdims=True)
    spreads, axes = np.linalg.eigh(rays.T @ rays)
    is_band = (
        np.linalg.norm(rays.mean(0)) < BAND_MEAN and spreads[0] < BAND_RATIO * spreads[1]
    )  # as a spinning LiDAR's rays are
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
    xyz = xyz[one_per_voxel(xyz, WALL_VOXEL)]
    if len(xyz) < PATCH:
        return False
    patches = xyz[cKDTree(xyz).query(xyz[:: len(xyz) // SAMPLES + 1], PATCH)[1]]
    patches -= patches.mean(1, keepdims=True)
    variances, axes = np.linalg.eigh(patches.swapaxes(1, 2) @ patches)
    normals = axes[(variances[:, 0] < FLAT * variances[:, 1]) & (variances[:, 1] > NOT_A_LINE * variances[:, 2]), :, 0]
    off_plumb, off_square = np.abs(normals[:, 2]), np.abs(normals @ up)
    slope = np.hypot(up[0], up[1])
    plumb = int(((off_plumb < slope / 4) & (off_square > slope / 2)).sum())
    square = int(((off_square < slope / 4) & (off_plumb > slope / 2)).sum())
    return square >= LEAST_PATCHES and square > 2 * plumb
