"""The space that recent views saw to be empty. A guess that lands in it would hide what they saw."""

from __future__ import annotations

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import invert

VIEWS = 128
SKIP = 4  # pixels between the depths that are remembered


class FreeSpace:
    def __init__(self) -> None:
        self._views: dict[bytes, tuple[Array, Array]] = {}  # oldest first

    def add(self, camera: Camera, pose: Array, free: Array) -> None:
        """`free` is the (H, W) depth up to which each pixel is empty."""
        projection = np.diag([1 / SKIP, 1 / SKIP, 1]) @ camera.matrix @ invert(pose)[:3]  # (3, 4)
        self._views[pose.tobytes()] = projection.astype(np.float32), np.pad(free[::SKIP, ::SKIP], 1)
        if len(self._views) > VIEWS:
            del self._views[next(iter(self._views))]

    def holds(self, points: Array) -> Array:
        """(N,) for (N, 3) points."""
        inside = np.zeros(len(points), bool)
        for projection, free in self._views.values():
            x, y, z = projection[:, :3] @ points.T + projection[:, 3:]
            ahead = np.maximum(z, 1e-6)
            rows = (y / ahead + 1.5).clip(0, free.shape[0] - 1).astype(int)
            columns = (x / ahead + 1.5).clip(0, free.shape[1] - 1).astype(int)
            inside |= (z > 0) & (z < free[rows, columns])
        return inside
