"""Searches among a sweep's points through uniform grids, which are several times quicker to build than k-d trees."""

from __future__ import annotations

import numba
import numpy as np
from scipy.spatial import cKDTree

from cityvg_ros.geometry.arrays import Array

RAGGED = 0.05  # metres by which a ragged point's range stands out; more than a LiDAR's noise
RAY_CELL = 0.008  # radians across a cell of the grid of directions
RAY_CELLS = 4  # to each side, within which a ray's neighbours are sought
PATCH_POINTS = 9  # to which a plane is fitted
OFF_PLANE = 0.04  # metres of RMS distance from that plane, from which a patch is ragged


@numba.njit(cache=True, nogil=True)
def grouped(labels: Array, count: int) -> tuple[Array, Array]:
    """Sort by labels below `count`, leaving out negative ones. Return the order and (count + 1,) where each begins."""
    starts = np.zeros(count + 2, np.int32)
    for label in labels:
        starts[label + 2] += label >= 0
    for label in range(count + 1):
        starts[label + 1] += starts[label]
    order = np.empty(starts[-1], np.int32)
    for i, label in enumerate(labels):
        if label >= 0:
            order[starts[label + 1]] = i
            starts[label + 1] += 1
    return order, starts[:-1]


@numba.njit(cache=True, nogil=True)
def gridded(x: Array, y: Array, cell: float, margin: int) -> tuple[Array, Array, Array, int]:
    """Sort places into square cells, with a margin of empty ones.

    Return each place's cell, the order and starts of `grouped`, and the number of cells in a row.
    """
    x0, y0 = x.min(), y.min()
    width, depth = int((x.max() - x0) / cell) + 2 * margin + 2, int((y.max() - y0) / cell) + 2 * margin + 2
    cells = np.empty(len(x), np.int32)
    for i in range(len(x)):
        cells[i] = (int((y[i] - y0) / cell) + margin) * width + int((x[i] - x0) / cell) + margin
    order, starts = grouped(cells, width * depth)
    return cells, order, starts, width


@numba.njit(cache=True, nogil=True)
def first_of_each(keys: Array) -> Array:
    """Return in order the first row of each distinct key, which must not be negative, by open addressing."""
    bits = int(np.log2(2 * len(keys) + 1)) + 1
    table, rows, count = np.full(1 << bits, -1, np.int64), np.empty(len(keys), np.int64), 0
    for i, key in enumerate(keys):
        slot = (key * 0x2545F4914F6CDD1D >> 64 - bits) & (len(table) - 1)
        while table[slot] >= 0 and table[slot] != key:
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot], rows[count] = key, i
            count += 1
    return rows[:count]


@numba.njit(cache=True, nogil=True, fastmath=True)
def components(xyz: Array, link: float, is_high: Array) -> tuple[Array, Array]:
    """Label the connected components of points within `link` of each other, the high and the low ones separately.

    Also return for each high point a low one that it touches, or -1.
    """
    parent, touched = np.arange(len(xyz)), np.full(len(xyz), -1)
    if not len(xyz):
        return parent, touched
    cells, order, starts, width = gridded(xyz[:, 0], xyz[:, 1], link, 1)
    x, y, z, high = xyz[:, 0][order], xyz[:, 1][order], xyz[:, 2][order], is_high[order]
    for i in range(len(order)):
        cell, root = cells[order[i]], i
        while parent[root] != root:
            root = parent[root]
        for row in (cell + 0, cell + width):
            for j in range(max(starts[row - 1], i + 1), starts[row + 2]):
                if parent[j] == root or (x[i] - x[j]) ** 2 + (y[i] - y[j]) ** 2 + (z[i] - z[j]) ** 2 > link * link:
                    continue
                if high[i] != high[j]:
                    touched[order[i if high[i] else j]] = order[j if high[i] else i]
                    continue
                other = j
                while parent[other] != other:
                    parent[other] = parent[parent[other]]
                    other = parent[other]
                parent[max(root, other)] = parent[j] = root = min(root, other)
    labels = np.empty_like(parent)
    for i in range(len(order)):  # a parent always comes before its children
        labels[order[i]] = parent[i] = parent[parent[i]]
    return labels, touched


def are_ragged(xyz: Array, tested: Array) -> Array:
    """Say which of (M, 3) points stand out from the (N, 3) that they are among, as leaves do.

    On a smooth surface, however slanted, a point's range lies between those of the rays on either side.
    """
    x, y, z = np.concatenate([xyz, tested], dtype=np.float32).T
    ranges = np.sqrt(x * x + y * y + z * z) + 1e-9
    return np.asarray(_stand_out(np.arctan2(y, x), z / ranges, ranges, len(xyz))) if len(x) else np.empty(0, bool)


@numba.njit(cache=True, nogil=True)
def _stand_out(azimuth: Array, sine: Array, ranges: Array, count: int) -> Array:
    """Compare each range after the first `count` with the median of the three nearest rays among those."""
    cells, order, starts, width = gridded(azimuth, sine, RAY_CELL, RAY_CELLS)
    order, starts = grouped(cells[:count], len(starts) - 1)
    u, v, metres = azimuth[order], sine[order], ranges[order]
    ragged = np.zeros(len(ranges) - count, np.bool_)
    for i in range(count, len(ranges)):
        for reach in (1, RAY_CELLS):
            first = second = third = np.inf
            a = b = c = ranges[i]
            for row in range(cells[i] - reach * width, cells[i] + reach * width + 1, width):
                for j in range(starts[row - reach], starts[row + reach + 1]):
                    gap = (u[j] - azimuth[i]) ** 2 + (v[j] - sine[i]) ** 2
                    if gap < first:
                        first, second, third, a, b, c = gap, first, second, metres[j], a, b
                    elif gap < second:
                        second, third, b, c = gap, second, metres[j], b
                    elif gap < third:
                        third, c = gap, metres[j]
            if third < RAY_CELL**2:
                break
        ragged[i - count] = abs(ranges[i] - max(min(a, b), min(max(a, b), c))) > RAGGED
    return ragged


def are_off_plane(xyz: Array) -> Array:
    """Say which of (N, 3) points lie in a patch that no plane fits. It tells leaves where the rays are not known."""
    if len(xyz) < PATCH_POINTS:
        return np.zeros(len(xyz), bool)
    patches = xyz[cKDTree(xyz, balanced_tree=False).query(xyz, PATCH_POINTS)[1]]
    patches -= patches.mean(1, keepdims=True)
    return np.asarray(np.linalg.eigvalsh(patches.swapaxes(1, 2) @ patches)[:, 0] > PATCH_POINTS * OFF_PLANE**2)
