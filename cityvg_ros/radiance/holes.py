"""Guessing depth where a view has none, so that what it shows there has somewhere to be."""

from __future__ import annotations

import cv2
import numpy as np

from cityvg_ros.geometry import filters
from cityvg_ros.geometry.arrays import Array

NARROW = 2.0  # pixels


def filled(depth: Array) -> Array:
    """(H, W) depth with no holes, unless it is all one. Narrow holes copy a neighbour, which keeps edges sharp."""
    known = depth > 0
    if known.all() or not known.any():
        return depth
    nearest, distance = filters.nearest_cell(known)
    inverse = _membrane(np.where(known, 1 / np.maximum(depth, 1e-6), 0).astype(np.float32), known.astype(np.float32))
    return np.where(distance <= NARROW, depth.ravel()[nearest], 1 / inverse)


def _membrane(weighted: Array, weight: Array) -> Array:
    """Harmonic interpolation, coarse to fine. Inverse depth is linear on a plane, so a hole in one is filled flat."""
    known = weight > 0
    values = weighted / np.maximum(weight, 1e-12)
    if known.all():
        return values
    height, width = weight.shape
    half = ((width + 1) // 2, (height + 1) // 2)
    coarse = _membrane(*(cv2.resize(each, half, interpolation=cv2.INTER_AREA) for each in (weighted, weight)))
    smooth = cv2.resize(coarse, (width, height))
    for _ in range(8):
        smooth = cv2.blur(np.where(known, values, smooth), (3, 3))
    return np.where(known, values, smooth)
