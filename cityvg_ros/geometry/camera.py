"""The pinhole camera. The optical frame has x right, y down and z forward; pixel centres are integers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array

MAX_PIXELS = 4096 * 4096
ASPECT_TOLERANCE = 0.02  # the share by which a resized image's aspect ratio may differ
INTRINSICS_TOLERANCE = 0.003  # the share of the width by which the intrinsics of one camera may differ


def check_size(width: int, height: int) -> None:
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        raise InputError(f"an image of {width}x{height} is outside the limits of 1 to {MAX_PIXELS:,} pixels")


@dataclass(frozen=True)
class Camera:
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    def __post_init__(self) -> None:
        if not (np.isfinite([self.fx, self.fy, self.cx, self.cy]).all() and self.fx > 0 and self.fy > 0):
            raise InputError(
                f"the camera is not calibrated: fx={self.fx:g}, fy={self.fy:g}, cx={self.cx:g}, cy={self.cy:g}"
            )
        check_size(self.width, self.height)

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], dtype=np.float64)

    def resized(self, width: int, height: int) -> Camera:
        sx, sy = width / self.width, height / self.height
        return Camera(width, height, self.fx * sx, self.fy * sy, (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5)

    def has_shape(self, width: int, height: int) -> bool:
        """Say whether an image of that size may be this camera's, resized."""
        return abs(width * self.height / (height * self.width) - 1) <= ASPECT_TOLERANCE

    def sees_as(self, other: Camera) -> bool:
        """Say whether two cameras differ only in resolution."""
        miss = np.abs(self.resized(other.width, other.height).matrix - other.matrix).max()
        return self.has_shape(other.width, other.height) and bool(miss < INTRINSICS_TOLERANCE * other.width)

    def unproject(self, depth: Array) -> Array:
        """Turn (H, W) depth along z into (H, W, 3) float32 points in the optical frame."""
        points = np.empty((*depth.shape, 3), np.float32)
        points[..., 0] = depth * ((np.arange(self.width, dtype=np.float32) - self.cx) / self.fx)
        points[..., 1] = depth * ((np.arange(self.height, dtype=np.float32) - self.cy) / self.fy)[:, None]
        points[..., 2] = depth
        return points

    def project(self, points: Array) -> Array:
        """Project (..., 3) points in front of the camera to (..., 2) pixel coordinates."""
        return points[..., :2] / points[..., 2:] * (self.fx, self.fy) + (self.cx, self.cy)

    def locate(self, points: Array, nearest: float) -> tuple[Array, tuple[Array, Array]]:
        """Return the rows of the (N, 3) points that are in the image and past a depth, and their (v, u) pixels."""
        ahead = np.flatnonzero(points[:, 2] > nearest)
        u, v = np.round(self.project(points[ahead])).astype(int).T
        inside = (u >= 0) & (u < self.width) & (v >= 0) & (v < self.height)
        return ahead[inside], (v[inside], u[inside])
