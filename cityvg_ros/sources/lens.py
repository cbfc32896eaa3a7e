"""Removing lens distortion, so that everything after the readers sees a pinhole camera."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.scene.frames import Frame


def undistorted(frame: Frame, coefficients: tuple[float, ...]) -> Frame:
    """`coefficients` are in OpenCV's order: k1, k2, p1, p2, then optionally k3, and k4 to k6."""
    if not any(coefficients):
        return frame
    depth_camera = frame.camera.resized(frame.depth.shape[1], frame.depth.shape[0])
    color = cv2.remap(frame.color, *_lookup(frame.camera, coefficients), cv2.INTER_LINEAR)
    depth = cv2.remap(frame.depth, *_lookup(depth_camera, coefficients), cv2.INTER_NEAREST)
    return replace(frame, color=color, depth=depth)


@lru_cache(maxsize=4)
def _lookup(camera: Camera, coefficients: tuple[float, ...]) -> tuple[Array, Array]:
    size = (camera.width, camera.height)
    return cv2.initUndistortRectifyMap(
        camera.matrix, np.array(coefficients), np.eye(3), camera.matrix, size, cv2.CV_32FC1
    )
