"""Measures clusters: the rectangle that fits each, and the descriptor by which it is classified."""

from __future__ import annotations

from dataclasses import dataclass

import numba
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.lidar.clustering import HEAD_ROOM, Clusters, Standing
from cityvg_ros.mapping.lidar.neighbours import gridded
from cityvg_ros.mapping.lidar.sweep import SECTORS, Sweep

ANGLES = 15  # yaws that are tried over a quarter turn, before the best is refined
SAMPLES = 64  # points of a cluster that its rectangle is fitted to
CLOSENESS_FLOOR = 0.1  # metres that are added to a point's distance from the nearest side
ON_SIDE = 0.3  # metres from a side within which a point lies along it
SLICES = 8  # along a cluster, whose heights are its profile
BANDS = np.array([0.55, 0.85, 1.15, 1.45, 1.85, HEAD_ROOM])  # metres of height that part it into layers
AROUND = 2.0  # metres around a cluster's rectangle within which other points are its context
NEAR = 0.9  # metres within which they are near
TOUCHING = 0.3  # metres within which they touch it
BESIDE_METRES = 0.4  # from a cluster at which free space is probed, at least
BESIDE_SECTORS = 2.5  # the same in sectors of the sweep
# Where it is probed: across the line of sight as a share of the half width, and in metres beyond the nearest point.
PROBES = np.array(
    [(a, b) for a in (-1, 1) for b in (-1, 0.5, 2)] + [(a, b) for a in (-0.3, 0, 0.3) for b in (-1, 1.2, 3)]
)
MOST_HEIGHT = 6.0  # metres at which heights in a descriptor are capped
MOST_LENGTH = 20.0  # metres at which lengths are
MOST_POINTS = 2000  # at which counts are


@dataclass(frozen=True, eq=False)
class Shapes:
    yaw: Array  # (C,) of the longer side
    size: Array  # (C, 3) length, width, and the top over the ground
    middle: Array  # (C, 2) of the rectangle
    descriptors: Array  # (C, D) float32

    @staticmethod
    def of(clusters: Clusters, points: Standing, sweep: Sweep) -> Shapes:
        """Measure clusters, of which there must be some."""
        members = clusters.members, clusters.starts, points.xyz, points.height
        frames, own = _describe(*members, points.ragged)
        yaw, middle, size, (across, half_width, nearest) = frames[:, 0], frames[:, 1:3], frames[:, 3:6], frames.T[6:]
        reach = np.hypot(*middle.T) + 1e-6
        ahead = middle @ (1, 1j) / reach
        half_width = half_width + np.maximum(BESIDE_METRES, BESIDE_SECTORS * reach * 2 * np.pi / SECTORS)
        sideways = across[:, None] + half_width[:, None] * PROBES[:, 0]
        probes = ahead[:, None] * (nearest[:, None] + PROBES[:, 1] + 1j * sideways)
        clearance = np.minimum(sweep.clearance_at(np.stack([probes.real, probes.imag], -1)), HEAD_ROOM + 1)
        # A LiDAR that looks down cuts tall things off at its highest beam.
        x, y, z = points.xyz.T
        ground = sweep.ground_at(middle)
        view_top = np.max(z / np.sqrt(x * x + y * y + 1e-6)) * nearest - ground
        view = np.log(reach + 1), np.abs(np.cos(yaw - np.angle(ahead))), np.clip(view_top - size[:, 2], 0, 1.5)
        kind = *(clusters.levels == level for level in (1, 2, 3)), np.full(len(clusters), sweep.is_merged)
        columns = own, _context(*members, frames), clearance, *view, np.clip(-ground, 0, 3), *kind
        return Shapes(yaw, size, middle, np.column_stack(columns).astype(np.float32))


@numba.njit(cache=True, nogil=True, fastmath=True)
def closeness(x: Array, y: Array, yaw: float) -> float:
    """Return how well points hug the sides of the rectangle around them that has some yaw."""
    cos, sin = np.cos(yaw), np.sin(yaw)
    left, right, near, far = extent(x, y, cos, sin)
    fit = 0.0
    for i in range(len(x)):
        u, v = x[i] * cos + y[i] * sin, y[i] * cos - x[i] * sin
        fit += 1 / (min(u - left, right - u, v - near, far - v) + CLOSENESS_FLOOR)
    return fit


@numba.njit(cache=True, nogil=True, fastmath=True)
def extent(x: Array, y: Array, cos: float, sin: float) -> tuple[float, float, float, float]:
    """Return the least and greatest coordinate of points along a direction, then across it."""
    left, right, near, far = 1e9, -1e9, 1e9, -1e9
    for i in range(len(x)):
        u, v = x[i] * cos + y[i] * sin, y[i] * cos - x[i] * sin
        left, right, near, far = min(left, u), max(right, u), min(near, v), max(far, v)
    return left, right, near, far


@numba.njit(cache=True, nogil=True)
def fit_rectangle(xyz: Array) -> tuple[float, Array, Array, float]:
    """Fit a rectangle by L-shape fitting with the closeness criterion: its sides hug the points.

    The minimum-area one would lie along the diagonal of a car that is seen from a corner. Return the yaw, the least and
    greatest coordinates along its axes, and the share of the points that lie along its sides.
    """
    every, step = len(xyz) // SAMPLES + 1, np.pi / 2 / ANGLES
    x, y = xyz[::every, 0].copy(), xyz[::every, 1].copy()
    best, yaw = -1.0, 0.0
    for trial in range(ANGLES + 4):
        angle = trial * step if trial < ANGLES else yaw + step * (0.5, -0.5, 0.25, -0.25)[trial - ANGLES]
        fit = closeness(x, y, angle)
        if fit > best:
            best, yaw = fit, angle
    left, right, near, far = extent(x, y, np.cos(yaw), np.sin(yaw))
    if far - near > right - left:
        yaw += np.pi / 2
    cos, sin, close = np.cos(yaw), np.sin(yaw), 0
    left, right, near, far = extent(xyz[:, 0].copy(), xyz[:, 1].copy(), cos, sin)
    for i in range(len(x)):
        u, v = x[i] * cos + y[i] * sin, y[i] * cos - x[i] * sin
        close += min(u - left, right - u, v - near, far - v) < ON_SIDE
    return yaw, np.array([left, near]), np.array([right, far]), close / len(x)


@numba.njit(cache=True, nogil=True)
def _describe(members: Array, starts: Array, xyz: Array, height: Array, ragged: Array) -> tuple[Array, Array]:
    """Return each cluster's frame and the descriptor of its own points.

    A frame is the yaw, middle, length, width and top; then the middle and half width across the line of sight, and the
    least distance along it. A descriptor has those sizes, a profile along the length, and the outline of each layer.
    """
    count, layers = len(starts) - 1, len(BANDS) + 1
    frames, overall = np.empty((count, 9)), np.empty((count, 10))
    profiles, bands = np.zeros((count, 2, SLICES)), np.zeros((count, layers, 5))
    for c in range(count):
        own = members[starts[c] : starts[c + 1]]
        part, heights = xyz[own], height[own]
        yaw, low, high, on_sides = fit_rectangle(part)
        cos, sin, top = np.cos(yaw), np.sin(yaw), heights.max()
        length, width, mu, mv = high[0] - low[0], high[1] - low[1], (low[0] + high[0]) / 2, (low[1] + high[1]) / 2
        x, y, reach = mu * cos - mv * sin, mu * sin + mv * cos, np.hypot(mu, mv) + 1e-6
        nearest, farthest, left, right = extent(part[:, 0].copy(), part[:, 1].copy(), x / reach, y / reach)
        frames[c] = yaw, x, y, length, width, top, (left + right) / 2, (right - left) / 2, nearest
        most = np.full((layers, 4), -1e9)
        for i in range(len(own)):  # u and v lead away from the sensor
            u = (part[i, 0] * cos + part[i, 1] * sin - mu) * np.sign(mu)
            v = (part[i, 1] * cos - part[i, 0] * sin - mv) * np.sign(mv)
            at, layer = min(max(int((u / (length + 1e-6) + 0.5) * SLICES), 0), SLICES - 1), 0
            while layer < len(BANDS) and heights[i] > BANDS[layer]:
                layer += 1
            profiles[c, 0, at] = max(profiles[c, 0, at], heights[i] / top)
            profiles[c, 1, at] += 1 / len(own)
            bands[c, layer, 0] += 1
            bands[c, layer, 1] += ragged[own[i]]
            bands[c, layer, 2] += (part[i, 0] * x + part[i, 1] * y) / reach - nearest
            for k, value in enumerate((u, -u, v, -v)):
                most[layer, k] = max(most[layer, k], value)
        sizes = _log(length), _log(width), _log(right - left), _log(farthest - nearest)
        texture = bands[c, :, 1].sum() / len(own), on_sides, np.log(min(len(own), MOST_POINTS))
        levels = min(top, MOST_HEIGHT), min(top, HEAD_ROOM), min(heights.min(), MOST_HEIGHT)
        overall[c] = sizes + texture + levels
        for layer in range(layers):
            inside = bands[c, layer, 0]
            if inside:
                along, across = _log(most[layer, 0] + most[layer, 1], 1.0), _log(most[layer, 2] + most[layer, 3], 1.0)
                depth = _log(bands[c, layer, 2] / inside, 1.0)
                bands[c, layer] = inside / len(own), bands[c, layer, 1] / (inside + 2), depth, along, across
    return frames, np.hstack((overall, profiles.reshape(count, -1), bands.reshape(count, -1)))


@numba.njit(cache=True, nogil=True)
def _log(metres: float, least: float = 0.1) -> float:
    return float(np.log(min(metres, MOST_LENGTH) + least))


@numba.njit(cache=True, nogil=True)
def _context(members: Array, starts: Array, xyz: Array, height: Array, frames: Array) -> Array:
    """Count the other points around each cluster, as logarithms.

    They are told apart by their distance; under its top, just over it, or high above; and inside its rectangle, off
    an end, in front or behind.
    """
    _, order, cell_starts, row_cells = gridded(xyz[:, 0], xyz[:, 1], NEAR, 0)
    x, y, z, x0, y0 = xyz[:, 0][order], xyz[:, 1][order], height[order], xyz[:, 0].min(), xyz[:, 1].min()
    counts, owner = np.zeros((len(frames), 3, 3, 4)), np.full(len(xyz), -1)
    for c in range(len(frames)):
        for i in members[starts[c] : starts[c + 1]]:
            owner[i] = c
        yaw, mx, my, length, width, top = frames[c, :6]
        cos, sin = np.cos(yaw), np.sin(yaw)
        away = np.sign(my * cos - mx * sin)
        dx = (abs(cos) * length + abs(sin) * width) / 2 + AROUND
        dy = (abs(sin) * length + abs(cos) * width) / 2 + AROUND
        first, last = max(int((mx - dx - x0) / NEAR), 0), min(int((mx + dx - x0) / NEAR) + 1, row_cells)
        rows = (len(cell_starts) - 1) // row_cells
        for row in range(max(int((my - dy - y0) / NEAR), 0), min(int((my + dy - y0) / NEAR) + 1, rows)):
            for j in range(cell_starts[row * row_cells + first], cell_starts[row * row_cells + last]):
                u, v = (x[j] - mx) * cos + (y[j] - my) * sin, (y[j] - my) * cos - (x[j] - mx) * sin
                off_end, off_side = abs(u) - length / 2, abs(v) - width / 2
                gap = max(off_end, off_side)
                if gap < AROUND and owner[order[j]] != c:
                    side = 0 if gap < 0 else 1 if off_end > off_side else 2 if v * away < 0 else 3
                    ring = 0 if gap < TOUCHING else 1 if gap < NEAR else 2
                    counts[c, ring, 0 if z[j] < top else 1 if z[j] < top + 0.8 else 2, side] += 1
    return np.log1p(counts.reshape(len(frames), -1))
