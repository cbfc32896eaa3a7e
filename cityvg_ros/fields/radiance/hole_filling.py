"""Filling the holes of a depth picture: by OpenCV on a CPU, and by torch on a GPU."""

from __future__ import annotations

import math
from itertools import product

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cityvg_ros.geometry import filters
from cityvg_ros.geometry.arrays import Array

NARROW = 2.0  # pixels from known depth within which a hole copies it
SWEEPS = 8  # of smoothing at each level of the pyramid


def filled(depth: Tensor) -> Tensor:
    """Fill the holes of (H, W) depth, unless it is all one. Narrow ones copy a neighbour, to keep edges sharp."""
    return torch.from_numpy(_filled_by_opencv(depth.numpy())) if depth.is_cpu else filled_by_torch(depth)


def _filled_by_opencv(depth: Array) -> Array:
    known = depth > 0
    if known.all() or not known.any():
        return depth
    nearest, distance = filters.nearest_cell(known)
    inverse = _membrane(np.where(known, 1 / np.maximum(depth, 1e-6), 0).astype(np.float32), known.astype(np.float32))
    return np.where(distance <= NARROW, depth.ravel()[nearest], 1 / inverse)


def _membrane(weighted: Array, weight: Array) -> Array:
    """Interpolate harmonically, coarse to fine. Inverse depth is linear on a plane, so a hole is filled flat."""
    known = weight > 0
    values = weighted / np.maximum(weight, 1e-12)
    if known.all():
        return values
    height, width = weight.shape
    half = ((width + 1) // 2, (height + 1) // 2)
    coarse = _membrane(*(cv2.resize(each, half, interpolation=cv2.INTER_AREA) for each in (weighted, weight)))
    smooth = cv2.resize(coarse, (width, height))
    for _ in range(SWEEPS):
        smooth = cv2.blur(np.where(known, values, smooth), (3, 3))
    return np.where(known, values, smooth)


def filled_by_torch(depth: Tensor) -> Tensor:
    """Fill holes in the same way on any device, without waiting for it."""
    known, reach, (height, width) = depth > 0, int(NARROW), depth.shape
    inverse = torch.where(known, 1 / depth.clamp(min=1e-6), 0)
    inverse = _torch_membrane(torch.stack([inverse, known.float()])[None])[0, 0]
    whole, padded = torch.where(inverse > 0, 1 / inverse, 0), functional.pad(depth, (reach,) * 4)
    for y, x in sorted(product(range(-reach, reach + 1), repeat=2), key=lambda offset: -math.hypot(*offset)):
        if math.hypot(y, x) <= NARROW:  # the nearest comes last
            neighbour = padded[reach + y : reach + y + height, reach + x : reach + x + width]
            whole = torch.where(neighbour > 0, neighbour, whole)
    return whole


def _torch_membrane(sums: Tensor) -> Tensor:
    """Interpolate (1, 2, H, W) weighted values and their weights to (1, 1, H, W), from a level of one pixel."""
    known, values = sums[:, 1:] > 0, sums[:, :1] / sums[:, 1:].clamp(min=1e-12)
    height, width = sums.shape[2:]
    if height == width == 1:
        return values
    coarse = _torch_membrane(functional.adaptive_avg_pool2d(sums, ((height + 1) // 2, (width + 1) // 2)))
    smooth = functional.interpolate(coarse, (height, width), mode="bilinear")
    for _ in range(SWEEPS):
        smooth = box_blur(torch.where(known, values, smooth), 3)
    return torch.where(known, values, smooth)


def box_blur(pictures: Tensor, window: int) -> Tensor:
    """Average (N, C, H, W) pictures over a square, with their borders mirrored as OpenCV does."""
    mode = "reflect" if min(pictures.shape[2:]) > window // 2 else "replicate"
    return functional.avg_pool2d(functional.pad(pictures, (window // 2,) * 4, mode), window, 1)
