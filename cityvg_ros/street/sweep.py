"""One turn of a LiDAR: its points, their heights over the ground, and the space that its rays found empty."""

from __future__ import annotations

from dataclasses import dataclass

import numba
import numpy as np

from cityvg_ros.config import LidarConfig
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.scene.points import Points
from cityvg_ros.street.ground import RING, find_ground, polar_cells

SECTORS = 720
UNDERSIDE = 0.35  # metres; a lower ray may pass beneath a car
LEAST_POINTS = 50


@dataclass(frozen=True, eq=False)
class Sweep:
    """Its coordinates have the world's axes, and the sensor as their origin."""

    origin: Array  # (3,) in the world
    xyz: Array  # (N, 3)
    intensity: Array | None  # (N,)
    height: Array  # (N,) over the ground
    ground: Array  # (SECTORS, rings) its z
    clearance: Array  # (SECTORS, rings) the least height at which a ray went through; infinite if none did

    @staticmethod
    def of(points: Points, world_from_sensor: Array, config: LidarConfig, head_room: float = np.inf) -> Sweep | None:
        """None if next to nothing is in range. What is over `head_room` above the sensor is never the ground."""
        xyz = np.clip(points.xyz, -1e6, 1e6) @ world_from_sensor[:3, :3].T
        reach = xyz[:, 0] ** 2 + xyz[:, 1] ** 2
        kept = np.flatnonzero((reach > config.min_range**2) & (reach + xyz[:, 2] ** 2 < config.max_range**2))
        if len(kept) < LEAST_POINTS:
            return None
        xyz = xyz.take(kept, 0)
        is_low = xyz[:, 2] < head_room
        low = slice(None) if is_low.all() or is_low.sum() < LEAST_POINTS else is_low
        on_ground = np.zeros(len(xyz), bool)
        ground, on_ground[low] = find_ground(xyz[low], SECTORS, int(config.max_range / RING) + 2)
        sector, ring = polar_cells(xyz[:, :2], SECTORS)
        height = np.where(on_ground, 0, xyz[:, 2] - ground[sector, ring])
        intensity = None if points.intensity is None else points.intensity[kept]
        clearance = _clearance(xyz, height, sector, ring, ground)
        return Sweep(world_from_sensor[:3, 3], xyz, intensity, height, ground, clearance)

    def ground_at(self, xy: Array) -> Array:
        return np.asarray(self.ground[self._cells(xy)])

    def is_empty(self, xy: Array, height: float | Array) -> Array:
        """Whether a ray has shown that nothing so high stands at (..., 2) places."""
        return np.asarray(self.clearance[self._cells(xy)] < height)

    def _cells(self, xy: Array) -> tuple[Array, Array]:
        sector, ring = polar_cells(xy, SECTORS)
        return sector, np.minimum(ring, self.ground.shape[1] - 1)


@numba.njit(cache=True, nogil=True)
def _clearance(xyz: Array, height: Array, sector: Array, ring: Array, ground: Array) -> Array:
    clearance = np.full(ground.shape, np.inf)
    for i in range(len(xyz)):
        climb, s = RING * xyz[i, 2] / np.hypot(xyz[i, 0], xyz[i, 1]), sector[i]
        for r in range(ring[i] - 1):
            over = climb * (r + 0.5) - ground[s, r]
            clearance[s, r] = min(clearance[s, r], over if over > UNDERSIDE else np.inf)
    for i in range(len(xyz)):  # rays also pass beside thin things, and between leaves
        if UNDERSIDE < height[i] < 2:
            for s in range(sector[i] - 1, sector[i] + 2):
                clearance[s % SECTORS, max(ring[i] - 1, 0) : ring[i] + 2] = np.inf
    return clearance
