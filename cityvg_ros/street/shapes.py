"""The measures of a cluster that tell its kind."""

from __future__ import annotations

from dataclasses import dataclass

import numba
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.street.clusters import HEAD_ROOM, Cluster
from cityvg_ros.street.sweep import SECTORS, Sweep

ANGLES = 45
SAMPLES = 120


@dataclass(frozen=True, eq=False)
class Shape:
    cluster: Cluster
    yaw: float  # of the longer side
    low: Array  # (2,) along and across that side, from the sensor
    high: Array
    length: float
    width: float
    bottom: float  # over the ground
    top: float
    stem: float  # metres across the part below head room
    ragged: float  # the share of its points that are
    on_sides: float  # the share of its points that lie along the sides of its rectangle

    @staticmethod
    def of(cluster: Cluster) -> Shape:
        yaw, low, high, on_sides = fit_rectangle(cluster.xyz)
        length, width = (high - low).tolist()
        bottom, top, stem, ragged = _measures(cluster.xyz, cluster.height, cluster.ragged)
        return Shape(cluster, yaw, low, high, length, width, bottom, top, stem, ragged, on_sides)

    def stands_free(self, sweep: Sweep) -> bool:
        """Whether rays passed it on both sides. They do not where a wall, seen at a slant, falls into pieces."""
        xy = self.cluster.xyz[self.cluster.height <= HEAD_ROOM, :2]
        middle = xy.mean(0)
        reach = np.hypot(*middle)
        across = np.array([-middle[1], middle[0]]) / reach
        offsets, gap = xy @ across, max(0.4, 2.5 * reach * 2 * np.pi / SECTORS)
        beside = middle * (1 + 0.5 / reach) + np.outer([offsets.min() - gap, offsets.max() + gap], across)
        return bool(sweep.is_empty(beside, self.top).all())


@numba.njit(cache=True, nogil=True)
def fit_rectangle(xyz: Array) -> tuple[float, Array, Array, float]:
    """The rectangle whose sides the points hug. The least would lie along the diagonal of a car seen from a corner."""
    x, y = xyz[:, 0].copy(), xyz[:, 1].copy()
    every = len(x) // SAMPLES + 1
    u, v = np.empty(len(x[::every])), np.empty(len(x[::every]))
    best, yaw, on_sides = -1.0, 0.0, 0.0
    for angle in np.arange(ANGLES) * np.pi / 2 / ANGLES:
        cos, sin = np.cos(angle), np.sin(angle)
        for i in range(len(u)):
            u[i], v[i] = x[i * every] * cos + y[i * every] * sin, y[i * every] * cos - x[i * every] * sin
        left, right, near, far = u.min(), u.max(), v.min(), v.max()
        fit, close = 0.0, 0
        for i in range(len(u)):
            gap = min(u[i] - left, right - u[i], v[i] - near, far - v[i])
            fit, close = fit + 1 / (gap + 0.1), close + (gap < 0.3)
        if fit > best:
            best, yaw, on_sides = fit, angle + np.pi / 2 * (far - near > right - left), close / len(u)
    u, v = x * np.cos(yaw) + y * np.sin(yaw), y * np.cos(yaw) - x * np.sin(yaw)
    return yaw, np.array([u.min(), v.min()]), np.array([u.max(), v.max()]), on_sides


@numba.njit(cache=True, nogil=True)
def _measures(xyz: Array, height: Array, ragged: Array) -> tuple[float, float, float, float]:
    below = xyz[height <= HEAD_ROOM]
    stem = np.hypot(np.ptp(below[:, 0]), np.ptp(below[:, 1])) if len(below) else 0.0
    return height.min(), height.max(), stem, ragged.sum() / len(ragged)
