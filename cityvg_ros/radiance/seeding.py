"""A Gaussian's row of parameters, and new rows from depth."""

from __future__ import annotations

import numpy as np
from scipy.spatial.transform import Rotation

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.radiance.base import Shot

MEAN, QUAT, LOG_SCALE, LOGIT, COLOR = slice(0, 3), slice(3, 7), slice(7, 10), 10, slice(11, 14)
COLUMNS = 14

STRIDE = 2  # pixels between seeds
SPREAD = 0.6  # a seed's standard deviation, in distances to its neighbour
MAX_STRETCH = 3.0  # of a seed on a slanted surface
SURE_LOGIT, GUESSED_LOGIT = 2.0, -0.5


def seeds(shot: Shot, depth: Array, wanted: Array, pose: Array, spacing_m: float) -> Array:
    """(N, 14) discs that lie in the surface of (H, W) `depth` and cover the `wanted` pixels. `pose` is local."""
    camera = shot.camera
    # Each pixel's stride is the least power of two that keeps seeds `spacing_m` apart.
    strides: Array = 2 ** np.ceil(np.log2(np.maximum(spacing_m * camera.fx / np.maximum(depth, 1e-3), STRIDE))).astype(
        int
    )
    rows, columns = np.mgrid[: camera.height, : camera.width]
    chosen = wanted & (depth > 0) & (rows % strides == 0) & (columns % strides == 0)
    rows, columns, strides = rows[chosen], columns[chosen], strides[chosen, None]
    points = camera.unproject(depth)  # (H, W, 3)
    pixel_m = depth[chosen, None] / camera.fx  # (N, 1)
    across, down = (_tangent(points, rows, columns, axis, pixel_m) for axis in (0, 1))  # (N, 3) a pixel
    first, normal = unit(across), unit(np.cross(across, down))
    second = np.cross(normal, first)
    sizes = np.stack([np.linalg.norm(across, axis=1), (down * second).sum(1), np.zeros(len(rows))], 1)

    table = np.empty((len(rows), COLUMNS), np.float32)
    table[:, MEAN] = points[chosen] @ pose[:3, :3].T + pose[:3, 3]
    if len(table):
        table[:, QUAT] = np.roll(
            Rotation.from_matrix(pose[:3, :3] @ np.stack([first, second, normal], 2)).as_quat(), 1, 1
        )
    table[:, LOG_SCALE] = np.log(SPREAD * strides * np.clip(sizes, 0.3 * pixel_m, MAX_STRETCH * pixel_m))
    table[:, LOGIT] = GUESSED_LOGIT + (SURE_LOGIT - GUESSED_LOGIT) * shot.trust[chosen]
    table[:, COLOR] = shot.color[chosen] / 255
    return table


def _tangent(points: Array, rows: Array, columns: Array, axis: int, pixel_m: Array) -> Array:
    """The surface's step for one pixel along x or y, from the side with no edge; facing the camera if both have one."""
    height, width, _ = points.shape
    facing = np.eye(3)[axis] * pixel_m
    best, least = facing, 2 * MAX_STRETCH * pixel_m[:, 0]
    for step in (-STRIDE, STRIDE):
        r, c = rows + step * axis, columns + step * (1 - axis)
        slope = (points[r % height, c % width] - points[rows, columns]) / step
        length = np.where((r >= 0) & (r < height) & (c >= 0) & (c < width), np.linalg.norm(slope, axis=1), np.inf)
        best, least = np.where((length < least)[:, None], slope, best), np.minimum(length, least)
    return best
