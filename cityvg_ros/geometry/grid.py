"""Integer keys for the cells of a grid."""

from __future__ import annotations

import numpy as np

from cityvg_ros.geometry.arrays import Array

TILE_METRES = 50.0


def voxel_keys(points: Array, size: float) -> Array:
    """(N, 3) points to (N,) int64 keys. Keys repeat every 2**21 cells along an axis (84 km at 4 cm)."""
    cells = np.floor(points / size).astype(np.int64) & 0x1FFFFF
    return cells[:, 0] << 42 | cells[:, 1] << 21 | cells[:, 2]


def tile_keys(points: Array) -> Array:
    """(..., 2 or 3) points to the int64 keys of their ground tiles: column * 2**32 + (row mod 2**32)."""
    cells = np.floor(points[..., :2] / TILE_METRES).astype(np.int64)
    return cells[..., 0] << 32 | cells[..., 1] & 0xFFFFFFFF
