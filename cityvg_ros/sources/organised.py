"""A depth camera's cloud, as the images that its driver made it from."""

from __future__ import annotations

from typing import Any

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.scene.frames import MIN_SIDE
from cityvg_ros.sources.messages import cloud_columns
from cityvg_ros.sources.records import Peaks, colors_of

SAMPLES = 2000
MAX_MISS = 1.0  # pixels by which a point may lie off the ray of its row and column


def as_images(cloud: Any) -> tuple[Array, Array, Camera] | None:
    """Colour, depth and their camera. None for a LiDAR's cloud."""
    shape = cloud.height, cloud.width
    columns = cloud_columns(cloud) if min(shape) >= MIN_SIDE else {}
    camera = _fit_camera(columns["x"], columns["y"], columns["z"], *shape) if columns else None
    if camera is None and "optical" not in cloud.header.frame_id.lower():
        return None
    color = colors_of(columns, Peaks.of(columns)) if camera else None
    if camera is None or color is None:
        lacks = "colour" if camera else "a grid of pixels with depth"
        raise InputError(
            f"the cloud in {cloud.header.frame_id!r} is a depth camera's, not a LiDAR's, and lacks {lacks}; "
            "use the camera's colour and depth images"
        )
    return color.reshape(*shape, 3), columns["z"].reshape(shape).astype(np.float32), camera


def _fit_camera(x: Array, y: Array, z: Array, height: int, width: int) -> Camera | None:
    """The pinhole along z whose pixels the points lie on, if there is one."""
    known = np.flatnonzero(np.isfinite(z) & (z != 0))
    known = known[np.linspace(0, len(known) - 1, min(len(known), SAMPLES)).astype(int)]
    known = known[np.isfinite(x[known]) & np.isfinite(y[known])]
    if len(known) < 50 or (z[known] < 0).any():
        return None
    fits = []
    for along, pixel in ((x, known % width), (y, known // width)):
        rays = np.column_stack([along[known] / z[known].astype(np.float64), np.ones(len(known))])
        fit = np.linalg.lstsq(rays, pixel, rcond=None)[0]
        if fit[0] < 1 or np.percentile(np.abs(rays @ fit - pixel), 95) > MAX_MISS:
            return None
        fits.append(fit.tolist())
    (fx, cx), (fy, cy) = fits
    return Camera(width, height, fx, fy, cx, cy)
