"""Finds where a tile's trees stand as a wood, and where as a narrow belt."""

from __future__ import annotations

from functools import cache

import cv2
import numpy as np

from cityvg_ros.geometry import filters
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.aerial.classification import TREE_HEIGHT, Standing
from cityvg_ros.mapping.aerial.raster import CELL, Raster

COARSE = 4  # cells along the side of one of the coarse cells in which both are found
STEP = COARSE * CELL  # metres across those
WOOD_WINDOW = 11  # coarse cells across which the canopy's cover is measured
WOOD_COVER = 0.5  # the share of the ground that a wood's canopy covers
NARROWEST_WOOD = 26.0  # metres
DIRECTIONS = 16  # in which a row is sought
ROW_LENGTH = 44.0  # metres along which a row must hold
ROW_CORE = 3.0  # metres to each side of its line
FLANK = (11.0, 17.0)  # metres from that line, between which the ground beside a row is open
TREE_ROW_COVER = 0.55  # share of the line that crowns cover
MAX_FLANK_COVER = 0.25  # share of the line's cover that either flank has, at most
ROW_REACH = 6.0  # metres from the line within which things belong to the row


def woods_and_belts(raster: Raster, standing: Standing) -> tuple[Array, Array]:
    """Return masks of the woods, which are wide and closed, and of the narrow belts of trees outside them."""
    canopy = _coarse(filters.closed((standing.plants > 0) & (raster.height > TREE_HEIGHT), 2))
    closed = filters.mean(canopy, _coarse(raster.seen), WOOD_WINDOW) > WOOD_COVER
    woods = filters.opened(closed, NARROWEST_WOOD / 2 / STEP)
    woods = filters.grow(woods, 2) & filters.closed(canopy > 0.5, 2) | woods
    rows = _strips(canopy) & filters.closed(canopy > 0.3, ROW_REACH / STEP) & ~woods
    return _fine(woods) & raster.seen, _fine(rows)


def _strips(cover: Array) -> Array:
    """Find strips with oriented matched filters: a line that is mostly covered, between two flanks that are not."""
    rows = np.zeros(cover.shape, bool)
    for line, left, right in _kernels() if cover.any() else ():
        along = cv2.filter2D(cover, -1, line / line.sum(), borderType=cv2.BORDER_CONSTANT)
        flanks = np.maximum(*(cv2.filter2D(cover, -1, side / side.sum()) for side in (left, right)))
        middles = (along > TREE_ROW_COVER) & (flanks < MAX_FLANK_COVER * along)
        rows |= cv2.dilate(middles.view(np.uint8), line.astype(np.uint8)).view(bool)
    return filters.grow(rows, 1)


@cache
def _kernels() -> list[Array]:
    """Return for each direction (3, K, K) masks of a line and its two flanks."""
    reach = int(np.hypot(ROW_LENGTH / 2, FLANK[1]) / STEP)
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1] * STEP
    kernels = []
    for turn in np.exp(1j * np.pi * np.arange(DIRECTIONS) / DIRECTIONS):
        local = (x + 1j * y) * turn
        bands = [
            abs(local.imag) <= ROW_CORE,
            *((FLANK[0] <= off) & (off <= FLANK[1]) for off in (local.imag, -local.imag)),
        ]
        kernels.append((np.array(bands) & (abs(local.real) <= ROW_LENGTH / 2)).astype(np.float32))
    return kernels


def _coarse(mask: Array) -> Array:
    return np.asarray(
        cv2.resize(mask.astype(np.float32), None, fx=1 / COARSE, fy=1 / COARSE, interpolation=cv2.INTER_AREA)
    )


def _fine(mask: Array) -> Array:
    return np.asarray(cv2.resize(mask.astype(np.float32), None, fx=COARSE, fy=COARSE) > 0.5)
