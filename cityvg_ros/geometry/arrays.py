"""The array type of all annotations, vector arithmetic, and integer keys for voxels and tiles."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
PRODUCT_ROWS = 2048  # points in one call to BLAS; twice as many are still too few for OpenBLAS to use threads
EDGES_PER_RUN = 6  # consecutive edges of an outline that share one bounding box, by which far ones are skipped


def dot(a: Array, b: Array) -> Array:
    """Return dot products along a last axis of two or three, over which numpy's own sums are slow."""
    total = a[..., 0] * b[..., 0]
    for axis in range(1, a.shape[-1]):
        total += a[..., axis] * b[..., axis]
    return np.asarray(total)


def product(rows: Array, matrix: Array) -> Array:
    """Return `rows @ matrix` for many points and a small matrix, on the calling thread alone.

    BLAS would wake its threads for one large product, and they would then spin for longer than it takes.
    """
    if rows.ndim != 2 or len(rows) <= PRODUCT_ROWS:
        return np.asarray(rows @ matrix)
    out = np.empty((len(rows), *matrix.shape[1:]), np.result_type(rows, matrix))
    for start, stop in pairwise([*range(0, len(rows) - PRODUCT_ROWS, PRODUCT_ROWS), len(rows)]):
        np.matmul(rows[start:stop], matrix, out=out[start:stop])
    return out


def norm(vectors: Array) -> Array:
    """Return the lengths along the last axis."""
    return np.asarray(np.sqrt(dot(vectors, vectors)) if vectors.shape[-1] <= 3 else np.linalg.norm(vectors, axis=-1))


def unit(vectors: Array) -> Array:
    """Scale along the last axis to length 1. A zero vector stays zero."""
    return np.asarray(vectors / np.maximum(norm(np.asarray(vectors))[..., None], 1e-12))


TILE_METRES = 50.0  # the side of the ground tiles by which a map is indexed


def voxel_keys(points: Array, size: float) -> Array:
    """Hash (N, 3) points to (N,) int64 keys. Keys repeat every 2**21 cells along an axis (84 km at 4 cm)."""
    cells = np.floor(points / size).astype(np.int64) & 0x1FFFFF
    return cells[:, 0] << 42 | cells[:, 1] << 21 | cells[:, 2]


def one_per_voxel(points: Array, size: float) -> Array:
    """Return the row of the first of (N, 3) points in each voxel."""
    return np.unique(voxel_keys(points, size), return_index=True)[1]


def tile_keys(points: Array) -> Array:
    """Return the int64 keys of the tiles of (..., 2 or 3) points: column * 2**32 + (row mod 2**32)."""
    cells = np.floor(points[..., :2] / TILE_METRES).astype(np.int64)
    return cells[..., 0] << 32 | cells[..., 1] & 0xFFFFFFFF


def tile_corner(key: int) -> tuple[float, float]:
    """Return the least x and y of a tile."""
    return (key >> 32) * TILE_METRES, (((key & 0xFFFFFFFF) ^ 2**31) - 2**31) * TILE_METRES


def tile_ranges(bounds: Array) -> list[tuple[int, int]]:
    """Return the first and last key of each run of tiles that touches (2, 2) bounds."""
    (left, low), (right, high) = np.floor(bounds[:, :2] / TILE_METRES).astype(np.int64).tolist()
    runs = [(low, -1), (0, high)] if low < 0 <= high else [(low, high)]
    return [(x << 32 | a & 0xFFFFFFFF, x << 32 | b & 0xFFFFFFFF) for x in range(left, right + 1) for a, b in runs]
