"""Finds a survey's noise: returns under the ground or in the air that no surface supports."""

from __future__ import annotations

import numba
import numpy as np

from cityvg_ros.geometry.arrays import Array

COLUMN, LAYER = 2.0, 1.0  # metres across a voxel, and its height
LAYERS = 2048  # about the median height; what lies beyond them is noise
NEAR, WIDE = 1, 5  # columns to each side of a point, in which its support is counted
DENSE = 30  # points in the near columns, from which one that stands alone is noise
NEAR_SHARE = 0.004  # of the points in the near columns, that a surface has at its own height at least
WIDE_SHARE = 0.003  # the same in the wide columns, for what lies under all else or floats
AFLOAT = 20  # layers with next to nothing in them, above which a point floats
FEW = 0.02  # of the points in the near columns: fewer at one height are no surface by themselves


def is_supported(xyz: Array) -> Array:
    """(N,) whether each of a tile's points has enough others at its height, for the density around it.

    Ground that few pulses reach, under trees, is supported by the ground farther off. A pole is by its own points.
    """
    middle = float(np.median(xyz[:: len(xyz) // 1000 + 1, 2]))
    low, high = np.clip((xyz[:, 2].min(), xyz[:, 2].max()), middle - LAYERS * LAYER / 2, middle + LAYERS * LAYER / 2)
    corner = np.array([xyz[:, 0].min(), xyz[:, 1].min(), low], np.float32)
    size = (np.array([xyz[:, 0].max(), xyz[:, 1].max(), high]) - corner) / (COLUMN, COLUMN, LAYER)
    return np.asarray(_supported(xyz, corner, *(size.astype(int) + 2).tolist()))


@numba.njit(cache=True, nogil=True)
def _supported(xyz: Array, corner: Array, width: int, depth: int, layers: int) -> Array:
    counts, totals = np.zeros((width, depth, layers), np.int32), np.zeros((width, depth), np.int32)
    cells = np.empty((len(xyz), 3), np.int32)
    for i in range(len(xyz)):
        x, y = int((xyz[i, 0] - corner[0]) / COLUMN), int((xyz[i, 1] - corner[1]) / COLUMN)
        z = np.floor((xyz[i, 2] - corner[2]) / LAYER)
        cells[i, 0], cells[i, 1], cells[i, 2] = x, y, z if 0 <= z < layers else -1
        if cells[i, 2] >= 0:
            counts[x, y, cells[i, 2]] += 1
            totals[x, y] += 1
    supported = np.ones(len(xyz), np.bool_)
    for i in range(len(xyz)):
        x, y, z = cells[i, 0], cells[i, 1], cells[i, 2]
        if z < 0:
            supported[i] = False
        elif counts[x, y, z] < max(3, 9 * FEW * totals[x, y]):
            supported[i] = _has_support(counts, totals, x, y, z)
    return supported


@numba.njit(cache=True, nogil=True)
def _has_support(counts: Array, totals: Array, x: int, y: int, z: int) -> bool:
    near, total = _count(counts, totals, x, y, z - 1, z + 2, NEAR)
    if near >= max(5, FEW * total):
        return True
    if total >= DENSE and near < max(2, NEAR_SHARE * total):
        return False
    wide, wide_total = _count(counts, totals, x, y, z - 1, z + 2, WIDE)
    if wide < 2 and wide_total >= DENSE:
        return False
    is_lowest = _count(counts, totals, x, y, 0, z + 2, NEAR)[0] < max(2 * near, FEW * total)
    is_afloat = _count(counts, totals, x, y, z - AFLOAT, z - 1, WIDE)[0] < WIDE_SHARE * wide_total
    return not ((is_lowest or is_afloat) and wide < WIDE_SHARE * wide_total)


@numba.njit(cache=True, nogil=True)
def _count(counts: Array, totals: Array, x: int, y: int, low: int, high: int, reach: int) -> tuple[int, int]:
    """The points from layer `low` up to `high` in the columns around one, and all points in those columns."""
    found = total = 0
    for i in range(max(x - reach, 0), min(x + reach + 1, counts.shape[0])):
        for j in range(max(y - reach, 0), min(y + reach + 1, counts.shape[1])):
            total += totals[i, j]
            for k in range(max(low, 0), min(high, counts.shape[2])):
                found += counts[i, j, k]
    return found, total
