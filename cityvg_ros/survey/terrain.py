"""The ground under a tile, by ever wider morphological openings of its lowest points.

A hill wears down a little at each widening, while a roof drops all at once (Pingel et al., 2013).
"""

from __future__ import annotations

import cv2
import numpy as np

from cityvg_ros.geometry import filters
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.survey.spill import LOW_CELL, LOW_HALO

SLOPE, LEAST_DROP, MOST_DROP = 0.15, 0.25, 2.0  # the drop in one widening that ground may have
PIT = 2.0  # metres below all neighbours, which only noise is


def ground_model(lows: Array) -> Array:
    """The height of the ground in every coarse cell."""
    known = np.isfinite(lows)
    surface = lows.ravel()[filters.nearest_cell(known)[0]]
    median = cv2.medianBlur(surface, 5)
    closing = cv2.morphologyEx(surface, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    pits = (np.minimum(closing, median) - surface > PIT) & (surface < _second_lowest(surface) - PIT)
    surface = np.where(pits, median, surface)
    is_ground, before, eroded = known & ~pits, surface, surface
    for radius in range(1, LOW_HALO // LOW_CELL // 2 + 12):
        eroded = cv2.erode(eroded, np.ones((3, 3), np.uint8))
        after = cv2.dilate(eroded, np.ones((2 * radius + 1,) * 2, np.uint8))
        is_ground &= before - after <= min(LEAST_DROP + SLOPE * radius * LOW_CELL, MOST_DROP)
        before = after
    return _bridged(surface, is_ground if is_ground.any() else known)


def _second_lowest(surface: Array) -> Array:
    """The lowest of the other cells nearby."""
    ring = np.ones((7, 7), np.uint8)
    ring[3, 3] = 0
    return np.asarray(cv2.erode(surface, ring))


def _bridged(surface: Array, known: Array) -> Array:
    """Unknown cells take the nearest known height, smoothed."""
    filled = surface.ravel()[filters.nearest_cell(known)[0]]
    for cells in (15, 7, 3):
        filled = np.where(known, surface, cv2.blur(filled, (cells, cells)))
    return np.asarray(filled)
