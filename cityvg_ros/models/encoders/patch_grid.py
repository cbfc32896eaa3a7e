"""How pictures, masks and position embeddings are fitted to a vision transformer's grid of patches."""

from __future__ import annotations

import cv2
import numpy as np
from torch import Tensor
from torch.nn import functional

from cityvg_ros.geometry.arrays import Array

PATCHES = 425  # per frame; SigLIP's patch features degrade when it is run much larger than it was trained


def grid_for(image: Array, cells: int = PATCHES) -> tuple[int, int]:
    """Return the rows and columns of a grid of about so many square cells over a picture."""
    columns = min(max(round((cells * image.shape[1] / image.shape[0]) ** 0.5), 1), cells)
    return round(cells / columns), columns


def resized(image: Array, width: int, height: int) -> Array:
    return cv2.resize(
        image, (width, height), interpolation=cv2.INTER_AREA if image.shape[1] > width else cv2.INTER_CUBIC
    )


def mask_cover(mask: Array, grid: int) -> Array:
    """Return the (grid * grid,) share of each patch that lies in the mask."""
    return cv2.resize(mask.astype(np.float32), (grid, grid), interpolation=cv2.INTER_AREA).ravel()


def stretched_positions(positions: Tensor, rows: int, columns: int) -> Tensor:
    """Interpolate the (L, C) position embeddings of a square grid to those of another grid."""
    side = round(len(positions) ** 0.5)
    if (rows, columns) == (side, side):
        return positions
    grid = positions.view(1, side, side, -1).permute(0, 3, 1, 2).float()
    return functional.interpolate(grid, (rows, columns), mode="bicubic")[0].flatten(1).T.to(positions.dtype)
