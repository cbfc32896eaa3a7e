"""A tile's points as images from above, and its ground model by progressive morphological opening.

A hill wears down a little at each widening, while a roof drops all at once (Pingel et al., 2013).
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numba
import numpy as np

from cityvg_ros.geometry import filters
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.aerial.tiling import HALO, LOW_CELL, LOW_HALO, TILE, Tile

SLOPE = 0.15  # the steepest slope of the ground, in metres for each metre
MIN_DROP = 0.25  # metres that ground may always drop in one widening
MAX_DROP = 2.0  # metres that it may drop at most
PIT = 2.0  # metres below all its neighbours, from which a cell is noise
EXTRA_WIDENINGS = 12  # beyond those that span the halo
MAX_GAP = 10  # metres of radius up to which a gap in the points lies within the survey
WALL_SHARE = 0.4  # of the rim of a roof that drops to the ground at once
FILL_WINDOWS = (15, 7, 3)  # coarse cells across the windows that smooth the ground under things


def ground_model(lows: Array) -> Array:
    """Return the height of the ground in every coarse cell, from the cells' lowest points."""
    known = np.isfinite(lows)
    surface = lows.ravel()[filters.nearest_cell(known)[0]]
    median = cv2.medianBlur(surface, 5)
    closing = cv2.morphologyEx(surface, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    pits = (np.minimum(closing, median) - surface > PIT) & (surface < _second_lowest(surface) - PIT)
    surface = np.where(pits, median, surface)
    is_ground = known & ~pits & _survives(surface, np.ones_like(known))
    if not (surveyed := filters.closed(known, MAX_GAP / LOW_CELL) | known).all():
        is_ground &= ~_cut_roofs(surface, known, known & ~pits & _survives(surface, surveyed))
    return _bridged(surface, is_ground if is_ground.any() else known)


def _survives(surface: Array, centres: Array) -> Array:
    """Mark the cells that no widening of the window drops all at once. It is centred only on these cells."""
    beyond = np.where(centres, np.float32(0), np.float32(np.inf))
    survives, before, eroded = np.ones_like(centres), surface, surface + beyond
    for radius in range(1, LOW_HALO // LOW_CELL // 2 + EXTRA_WIDENINGS):
        eroded = cv2.erode(eroded, np.ones((3, 3), np.uint8))
        after = cv2.dilate(np.minimum(eroded, surface) - beyond, np.ones((2 * radius + 1,) * 2, np.uint8))
        after = np.where(centres, after, surface)
        survives &= before - after <= min(MIN_DROP + SLOPE * radius * LOW_CELL, MAX_DROP)
        before = after
    return survives


def _cut_roofs(surface: Array, known: Array, low: Array) -> Array:
    """Find the roofs that the survey's edge cuts, which would else go on for ever beyond it.

    Within the survey, only the `low` cells pass for ground. Of the rest, a roof has walls and a rise has none.
    """
    labels, sizes = filters.components(known & ~low)
    drop = surface - cv2.erode(np.where(low, surface, np.float32(np.inf)), np.ones((3, 3), np.uint8))
    is_rim = np.isfinite(drop) & (labels > 0)
    walls, rims = (np.bincount(labels[these], minlength=len(sizes)) for these in (is_rim & (drop > MAX_DROP), is_rim))
    return np.asarray((walls > WALL_SHARE * rims)[labels])


def _second_lowest(surface: Array) -> Array:
    """Return for each cell the lowest of the other cells nearby."""
    ring = np.ones((7, 7), np.uint8)
    ring[3, 3] = 0
    return np.asarray(cv2.erode(surface, ring))


def _bridged(surface: Array, known: Array) -> Array:
    """Give unknown cells the nearest known height, smoothed."""
    filled = surface.ravel()[filters.nearest_cell(known)[0]]
    for cells in FILL_WINDOWS:
        filled = np.where(known, surface, cv2.blur(filled, (cells, cells)))
    return np.asarray(filled)


CELL = 0.5  # metres across a cell of the raster
SIDE = round((TILE + 2 * HALO) / CELL)
MAX_FILL = 1.6  # metres from a point within which an empty cell takes its values
MAX_HEIGHT = 350.0  # metres above the ground; higher points are birds and clouds
DENSE_SPACING = 1.25  # cells between points, below which roughness is measured over 3 by 3 cells
SPARSE_SPACING = 2.2  # from which it is measured over 7 by 7
MIN_PLANE_POINTS = 5  # for a roughness; with fewer, it is 1 m
CELL_EXTENT = 0.7  # cells by which a thing is larger than the span of its cells' centres


ALOFT = 1.8  # metres above the ground from which a point may be on a roof


@dataclass(frozen=True, eq=False)
class Returns:
    """Images of all the points in each cell, which show what lies under a canopy, and where a roof ends in a cell."""

    count: Array
    aloft: Array  # how many are well above the ground
    passed: Array  # how many of those a pulse went on from
    roughness: Array  # of the lowest points, as a raster's is of the highest


@dataclass(frozen=True, eq=False)
class Raster:
    """Images of (SIDE, SIDE) cells, by y then x, that describe the highest point in or near each cell."""

    hit: Array  # bool: the cell itself has a point
    seen: Array  # bool: it has one nearby
    top: Array  # index of that point
    ground: Array
    height: Array  # above the ground
    depth: Array  # how far below it the cell's lowest point is
    roughness: Array  # metres from the plane through it and its neighbours
    leafy: Array  # bool: a pulse went on from it
    returns: Returns
    color: Array | None  # (SIDE, SIDE, 3)
    intensity: Array | None  # 1 lies between asphalt and grass
    classes: Array

    @staticmethod
    def of(tile: Tile) -> Raster:
        points, crop = tile.points, (LOW_HALO - HALO) // LOW_CELL
        ground = cv2.resize(ground_model(tile.lows)[crop:-crop, crop:-crop], (SIDE, SIDE))
        split = np.zeros(len(points), bool) if points.split is None else points.split
        top, low, counts = _binned(points.xyz, split, ground)
        hit = top >= 0
        source, far = filters.nearest_cell(hit)
        spacing = np.sqrt((far * CELL <= MAX_FILL).sum() / (hit.sum() + 1))
        reach = 1 if spacing < DENSE_SPACING else 2 if spacing < SPARSE_SPACING else 3
        roughness = _roughness(points.xyz, top, reach).ravel()[source]
        lowest = points.xyz[:, 2][low.ravel()[source]]
        underside = _roughness(points.xyz, np.where(lowest > ground + ALOFT, low, np.int32(-1)), reach).ravel()[source]
        top, seen = top.ravel()[source], far * CELL <= MAX_FILL
        z = points.xyz[:, 2][top]
        return Raster(
            hit,
            seen,
            top,
            ground,
            (z - ground) * seen,
            z - lowest,
            roughness,
            split[top],
            Returns(counts[0], counts[1], counts[2], underside),
            None if points.color is None else points.color.take(top, 0),
            None if points.intensity is None or tile.bright <= 0 else points.intensity[top] / np.float32(tile.bright),
            np.zeros(hit.shape, np.uint8) if points.classes is None else points.classes[top] * seen,
        )


def cells(square_metres: float) -> float:
    return square_metres / CELL**2


@numba.njit(cache=True, nogil=True)
def _binned(xyz: Array, split: Array, ground: Array) -> tuple[Array, Array, Array]:
    """Return the indices of each cell's highest and lowest points, or -1, and the three counts of `Returns`."""
    top, low = np.full((SIDE, SIDE), -1, np.int32), np.full((SIDE, SIDE), -1, np.int32)
    counts = np.zeros((3, SIDE, SIDE), np.float32)
    for i in range(len(xyz)):
        row, column = min(int((xyz[i, 1] + HALO) / CELL), SIDE - 1), min(int((xyz[i, 0] + HALO) / CELL), SIDE - 1)
        z = xyz[i, 2]
        if z >= ground[row, column] + MAX_HEIGHT:
            continue
        if top[row, column] < 0 or z > xyz[top[row, column], 2]:
            top[row, column] = i
        if low[row, column] < 0 or z < xyz[low[row, column], 2]:
            low[row, column] = i
        counts[0, row, column] += 1
        if z > ground[row, column] + ALOFT:
            counts[1, row, column] += 1
            counts[2, row, column] += split[i]
    return top, low, counts


@numba.njit(cache=True, nogil=True, fastmath=True)
def _roughness(xyz: Array, top: Array, reach: int) -> Array:
    """Return the RMS distance of the top points around each cell from their least-squares plane."""
    rough = np.ones((SIDE, SIDE), np.float32)
    for row in range(SIDE):
        for column in range(SIDE):
            if top[row, column] < 0:
                continue
            own = top[row, column]
            n = sx = sy = sz = xx = xy = yy = xz = yz = zz = 0.0
            for r in range(max(row - reach, 0), min(row + reach + 1, SIDE)):
                for c in range(max(column - reach, 0), min(column + reach + 1, SIDE)):
                    i = top[r, c]
                    if i >= 0:
                        x, y, z = xyz[i, 0] - xyz[own, 0], xyz[i, 1] - xyz[own, 1], xyz[i, 2] - xyz[own, 2]
                        n, sx, sy, sz = n + 1, sx + x, sy + y, sz + z
                        xx, xy, yy, xz, yz, zz = xx + x * x, xy + x * y, yy + y * y, xz + x * z, yz + y * z, zz + z * z
            if n >= MIN_PLANE_POINTS:
                xx, xy, yy = xx - sx * sx / n + 1e-3, xy - sx * sy / n, yy - sy * sy / n + 1e-3
                xz, yz, zz = xz - sx * sz / n, yz - sy * sz / n, zz - sz * sz / n
                a, b = (xz * yy - yz * xy) / (xx * yy - xy * xy), (yz * xx - xz * xy) / (xx * yy - xy * xy)
                rough[row, column] = np.sqrt(max(zz - a * xz - b * yz, 0) / (n - 3) / (1 + min(a * a + b * b, 2)))
    return rough


def rectangle_around(cells: Array) -> tuple[Array, Array, float]:
    """Return the minimum-area rectangle around (N, 2) cells: its middle in cells, sides in metres, and yaw."""
    middle, sides, degrees = cv2.minAreaRect(cells.astype(np.float32))
    return (
        np.array(middle),
        (np.sort(sides)[::-1] + CELL_EXTENT) * CELL,
        np.radians(degrees + 90 * (sides[1] > sides[0])),
    )
