"""Operations on masks and images whose cells may be empty."""

from __future__ import annotations

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array


def mean(values: Array, weights: Array, cells: int) -> Array:
    """Return the weighted mean in a square around each cell; 0 where all weights are 0."""
    weights = weights.astype(np.float32)
    total = cv2.blur(weights, (cells, cells))
    if values.ndim == 3:
        weights, total = weights[..., None], total[..., None]
    return np.asarray(cv2.blur(values.astype(np.float32) * weights, (cells, cells)) / np.maximum(total, 1e-4))


def free_depth(depth: Array, window: int) -> Array:
    """Return the depth up to which each pixel saw free space: the least in a window that many pixels across.

    An edge that is seen from a little aside then does not seem to lie in free space. Beside a hole, it is 0.
    """
    return np.asarray(cv2.erode(depth, np.ones((window, window), np.uint8)))


def distance(mask: Array) -> Array:
    """Return the distance, in cells, from each cell to the nearest one of the mask."""
    return np.asarray(cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5))


def grow(mask: Array, cells: float) -> Array:
    """Dilate a mask by a radius in cells."""
    if cells > 2:
        return np.asarray(distance(mask) <= cells)
    return np.asarray(cv2.dilate(mask.view(np.uint8), np.ones((3, 3), np.uint8), iterations=int(cells)).view(bool))


def opened(mask: Array, cells: float) -> Array:
    """Open a mask morphologically, which removes what is narrower than twice `cells`."""
    return grow(~grow(~mask, cells), cells)


def closed(mask: Array, cells: float) -> Array:
    return ~opened(~mask, cells)


def nearest_cell(mask: Array) -> tuple[Array, Array]:
    """Return for each cell the flat index of the nearest cell of a mask that is not empty, and its distance."""
    far, labels = cv2.distanceTransformWithLabels(
        (~mask).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return np.flatnonzero(mask)[labels - 1], far


def components(mask: Array) -> tuple[Array, Array]:
    """Return the connected components' labels from 1, and the number of cells under each label, 0 included."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    return labels, stats[:, cv2.CC_STAT_AREA]


def larger_than(mask: Array, cells: float) -> Array:
    labels, sizes = components(mask)
    return np.asarray((sizes >= cells)[labels] & mask)


def share(labels: Array, values: Array) -> Array:
    """Return the mean of an image under each label."""
    return np.asarray(np.bincount(labels.ravel(), values.ravel()) / np.maximum(np.bincount(labels.ravel()), 1))
