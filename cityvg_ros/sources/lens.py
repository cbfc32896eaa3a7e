"""Removing lens distortion, so that everything after the readers sees a pinhole camera."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.scene.frames import Frame

Distortion = tuple[float, ...]  # a `Fisheye`, or in OpenCV's order: k1, k2, p1, p2, then optionally k3, and k4 to k6


class Fisheye(NamedTuple):
    """The equidistant model, which is no pinhole even when all of these are 0."""

    k1: float
    k2: float
    k3: float
    k4: float


def undistorted(frame: Frame, distortion: Distortion) -> Frame:
    if _is_pinhole(distortion):
        return frame
    color, depth = (straightened(image, frame.camera, distortion) for image in (frame.color, frame.depth))
    return replace(frame, color=color, depth=depth)


def straightened(image: Array, camera: Camera, distortion: Distortion) -> Array:
    """Colour or depth, at any resolution. Depth is never blended, since that would bridge its edges."""
    if _is_pinhole(distortion):
        return image
    lookup = _lookup(camera.resized(image.shape[1], image.shape[0]), distortion)
    return np.asarray(cv2.remap(image, *lookup, cv2.INTER_LINEAR if image.ndim == 3 else cv2.INTER_NEAREST))


def _is_pinhole(distortion: Distortion) -> bool:
    return not (any(distortion) or isinstance(distortion, Fisheye))


@lru_cache(maxsize=8, typed=True)
def _lookup(camera: Camera, distortion: Distortion) -> tuple[Array, Array]:
    model = cv2.fisheye if isinstance(distortion, Fisheye) else cv2
    size = (camera.width, camera.height)
    return model.initUndistortRectifyMap(
        camera.matrix, np.array(distortion, float), np.eye(3), camera.matrix, size, cv2.CV_32FC1
    )
