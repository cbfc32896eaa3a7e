"""One turn of a LiDAR: its points, the ground under them, and the space that its rays found empty."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numba
import numpy as np

from cityvg_ros.config import LidarConfig
from cityvg_ros.geometry import filters
from cityvg_ros.geometry.arrays import Array, product
from cityvg_ros.scene.model.sensor_data import Points

RING = 0.5  # metres of range to a cell
GROUND_SECTORS = 180  # of the polar grid in which the ground is followed
MAX_STEP = 0.15  # metres by which the ground may rise from one cell to the next
MAX_SLOPE = 0.12  # more metres for each metre over which it was not seen
MAX_UNSEEN_RISE = 1.5  # metres that this may add up to
FLAT = 0.2  # metres between the points of a cell that has nothing upright in it
PLANE_RANGE = 20.0  # metres around the sensor within which a plane is fitted to the ground
OVERHANG = 1.8  # metres above a cell's lowest point, from which others hang over it and do not stand on it
LOW_PERCENTILE = 2  # of all heights, at which the ground is put if no plane fits
MIN_PLANE_POINTS = 10  # flat cells that a plane needs
PLANE_SAMPLES = 600  # of them, that are used
PLANE_TRIALS = 96  # of RANSAC
MAX_PLANE_SLOPE = 0.4  # metres for each metre
MAX_PLANE_HEIGHT = 0.3  # metres that the plane may lie above the sensor
BLIND_PERCENTILE = 10  # of the ranges of its inliers, within which the LiDAR does not see the ground
FILL_WINDOWS = (41, 17, 7, 3)  # metres across the windows that fill in the ground, from coarse to fine


def polar_cells(xy: Array, sectors: int) -> tuple[Array, Array]:
    """Return the sector and ring of (..., 2) places around the sensor."""
    x, y = xy[..., 0].astype(np.float32), xy[..., 1].astype(np.float32)
    sector = ((np.arctan2(y, x) + np.pi) * (sectors / (2 * np.pi))).astype(np.int32)
    return np.minimum(sector, sectors - 1), (np.sqrt(x * x + y * y) / RING).astype(np.int32)


def find_ground(xyz: Array, sectors: int, rings: int) -> tuple[Array, Array]:
    """Segment the ground among (N, 3) level points. Return its (sectors, rings) heights, and which lie on it."""
    sector, ring = polar_cells(xyz[:, :2], GROUND_SECTORS)
    lowest, flat = _lowest(xyz[:, 2], sector, ring, rings)
    near = xyz[lowest[flat]]
    plane, blind = _fit_plane(near[np.hypot(near[:, 0], near[:, 1]) < PLANE_RANGE], xyz[:, 2])
    rise = xyz[:, 2] - product(xyz[:, :2], plane[:2]) - plane[2]
    is_ground = _follow_ground(rise[lowest], flat, int(blind / RING))
    samples = lowest[is_ground]
    surface = _interpolate(xyz[samples, :2], rise[samples], plane, *_cell_middles(sectors, rings))
    ceilings = np.where(is_ground, xyz[:, 2].take(lowest) + FLAT, -np.inf)
    return surface, xyz[:, 2] < ceilings.take(sector * rings + ring)


@lru_cache(2)
def _cell_middles(sectors: int, rings: int) -> tuple[Array, Array]:
    angle = (np.arange(sectors) + 0.5) * 2 * np.pi / sectors - np.pi
    x, y = (np.outer(along, (np.arange(rings) + 0.5) * RING) for along in (np.cos(angle), np.sin(angle)))
    return x.astype(np.float32), y.astype(np.float32)


@numba.njit(cache=True, nogil=True)
def _lowest(z: Array, sector: Array, ring: Array, rings: int) -> tuple[Array, Array]:
    """Return each cell's lowest point, and whether the cell is flat: it has a point, with nothing just above."""
    lowest = np.full((GROUND_SECTORS, rings), -1)
    for i in range(len(z)):
        held = lowest[sector[i], ring[i]]
        if held < 0 or z[i] < z[held]:
            lowest[sector[i], ring[i]] = i
    flat = lowest >= 0
    for i in range(len(z)):
        if FLAT < z[i] - z[lowest[sector[i], ring[i]]] < OVERHANG:
            flat[sector[i], ring[i]] = False
    return lowest, flat


def _fit_plane(points: Array, every_z: Array) -> tuple[Array, float]:
    """Fit z = ax + by + c below the sensor by RANSAC. Return a, b and c, and the range where its points begin."""
    level = np.array([0, 0, np.percentile(every_z[::8], LOW_PERCENTILE)]), 0.0
    if len(points) < MIN_PLANE_POINTS:
        return level
    points = points[:: len(points) // PLANE_SAMPLES + 1]
    rows = np.column_stack([points[:, :2], np.ones(len(points))])
    picks = np.random.default_rng(0).integers(len(points), size=(PLANE_TRIALS, 3))
    picks = picks[np.abs(np.linalg.det(rows[picks])) > 1]
    planes = np.linalg.solve(rows[picks], points[picks, 2:])[..., 0]
    planes = planes[(np.hypot(planes[:, 0], planes[:, 1]) < MAX_PLANE_SLOPE) & (planes[:, 2] < MAX_PLANE_HEIGHT)]
    if not len(planes):
        return level
    close = np.abs(planes @ rows.T - points[:, 2]) < MAX_STEP
    on = close[close.sum(1).argmax()]
    return np.linalg.lstsq(rows[on], points[on, 2], rcond=None)[0], float(
        np.percentile(np.hypot(*rows[on, :2].T), BLIND_PERCENTILE)
    )


@numba.njit(cache=True, nogil=True)
def _follow_ground(rise: Array, flat: Array, blind: int) -> Array:
    """Grow the ground outward ring by ring, over flat cells that continue the nearest ground found so far."""
    is_ground = np.zeros_like(flat)
    height, unseen = np.zeros(GROUND_SECTORS), np.zeros(GROUND_SECTORS)
    for ring in range(flat.shape[1]):
        unseen += RING * (ring > blind)
        for s in range(GROUND_SECTORS):
            if flat[s, ring] and abs(rise[s, ring] - height[s]) < MAX_STEP + min(
                MAX_SLOPE * unseen[s], MAX_UNSEEN_RISE
            ):
                is_ground[s, ring], height[s], unseen[s] = True, rise[s, ring], 0.0
        arc = (ring + 1) * RING * 2 * np.pi / GROUND_SECTORS
        for turn in (1, -1):
            for step in range(GROUND_SECTORS + 20):
                s, before = (turn * step) % GROUND_SECTORS, (turn * (step - 1)) % GROUND_SECTORS
                if unseen[before] + arc < unseen[s]:
                    height[s], unseen[s] = height[before], unseen[before] + arc
    return is_ground


def _interpolate(xy: Array, values: Array, plane: Array, x: Array, y: Array) -> Array:
    """Interpolate rises over a plane at other places by normalised convolution, from coarse windows to fine ones."""
    half = int(x.max()) + 3  # cells of a metre
    cells = (xy[:, 1] + half).astype(int) * 2 * half + (xy[:, 0] + half).astype(int)
    count, total = (np.bincount(cells, w, 4 * half * half).reshape(2 * half, -1) for w in (None, values))
    seen, means, surface = count > 0, total / np.maximum(count, 1), np.zeros(count.shape, np.float32)
    for width in FILL_WINDOWS:
        trust = np.minimum(cv2.blur(seen.astype(np.float32), (width, width)) * width, 1)
        surface += trust * (filters.mean(means, seen, width) - surface)
    places = np.arange(2 * half) + 0.5 - half
    surface += places * plane[0] + places[:, None] * plane[1] + plane[2]
    return cv2.remap(surface, x + (half - 0.5), y + (half - 0.5), cv2.INTER_LINEAR).astype(np.float64)


SECTORS = 720  # of the polar grid that holds the ground and the free space
UNDERSIDE = 0.35  # metres; a lower ray may pass beneath a car
MIN_POINTS = 50  # in range, without which a sweep is not mapped
OBSTACLE_HEIGHT = 2  # metres up to which a point keeps the cells around it from being free


@dataclass(frozen=True, eq=False)
class Sweep:
    """A sweep in coordinates that have the world's axes, and the sensor as their origin."""

    origin: Array  # (3,) in the world
    xyz: Array  # (N, 3)
    intensity: Array | None  # (N,)
    height: Array  # (N,) over the ground
    ground: Array  # (SECTORS, rings) its z
    clearance: Array  # (SECTORS, rings) the least height at which a ray went through; infinite if none did
    is_merged: bool = False  # its points came from many places around the origin, so their rays are unknown

    @staticmethod
    def of(points: Points, world_from_sensor: Array, config: LidarConfig, head_room: float = np.inf) -> Sweep | None:
        """Level a sweep and find its ground and free space. Return None if next to nothing is in range.

        What is more than `head_room` above the sensor is never the ground.
        """
        xyz = product(np.clip(points.xyz, -1e6, 1e6), world_from_sensor[:3, :3].T)
        reach = xyz[:, 0] ** 2 + xyz[:, 1] ** 2
        kept = np.flatnonzero((reach > config.min_range**2) & (reach + xyz[:, 2] ** 2 < config.max_range**2))
        if len(kept) < MIN_POINTS:
            return None
        xyz = xyz.take(kept, 0)
        is_low = xyz[:, 2] < head_room
        low = slice(None) if is_low.all() or is_low.sum() < MIN_POINTS else is_low
        on_ground = np.zeros(len(xyz), bool)
        ground, on_ground[low] = find_ground(xyz[low], SECTORS, int(config.max_range / RING) + 2)
        sector, ring = polar_cells(xyz[:, :2], SECTORS)
        height = np.where(on_ground, 0, xyz[:, 2] - ground.take(sector * ground.shape[1] + ring))
        intensity = None if points.intensity is None else points.intensity[kept]
        clearance = _clearance(xyz, height, sector, ring, ground)
        return Sweep(world_from_sensor[:3, 3], xyz, intensity, height, ground, clearance)

    @staticmethod
    def merged(xyz: Array, origin: Array) -> Sweep:
        """Find the ground under (N, 3) points of many sweeps, around a place that their sensor has passed."""
        xyz = xyz - origin
        sector, ring = polar_cells(xyz[:, :2], SECTORS)
        ground, on_ground = find_ground(xyz, SECTORS, int(ring.max()) + 2)
        height = np.where(on_ground, 0, xyz[:, 2] - ground[sector, ring])
        return Sweep(origin, xyz, None, height, ground, np.full(ground.shape, np.inf), is_merged=True)

    def ground_at(self, xy: Array) -> Array:
        return np.asarray(self.ground[self._cells(xy)])

    def clearance_at(self, xy: Array) -> Array:
        return np.asarray(self.clearance[self._cells(xy)])

    def is_empty(self, xy: Array, height: float | Array) -> Array:
        """Say whether a ray has shown that nothing so high stands at (..., 2) places."""
        return np.asarray(self.clearance_at(xy) < height)

    def _cells(self, xy: Array) -> tuple[Array, Array]:
        sector, ring = polar_cells(xy, SECTORS)
        return sector, np.minimum(ring, self.ground.shape[1] - 1)


@numba.njit(cache=True, nogil=True, fastmath={"nnan", "contract", "arcp"})
def _clearance(xyz: Array, height: Array, sector: Array, ring: Array, ground: Array) -> Array:
    """Cast each ray over the polar grid, and return the least height at which one crossed each cell."""
    clearance = np.full(ground.shape, np.inf)
    for i in range(len(xyz)):
        climb, s = RING * xyz[i, 2] / np.sqrt(xyz[i, 0] ** 2 + xyz[i, 1] ** 2), sector[i]
        for r in range(ring[i] - 1):
            over = climb * (r + 0.5) - ground[s, r]
            clearance[s, r] = min(clearance[s, r], over if over > UNDERSIDE else np.inf)
    for i in range(len(xyz)):  # rays also pass beside thin things, and between leaves
        if UNDERSIDE < height[i] < OBSTACLE_HEIGHT:
            for s in range(sector[i] - 1, sector[i] + 2):
                for r in range(max(ring[i] - 1, 0), min(ring[i] + 2, ground.shape[1])):
                    clearance[s % SECTORS, r] = np.inf
    return clearance
