"""Decodes images, removes lens distortion and turns them upright, so that mapping sees a pinhole camera."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

import cv2
import numpy as np
from PIL import Image

from cityvg_ros.errors import InputError, one_line
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import MAX_PIXELS, Camera, check_size
from cityvg_ros.scene.model.sensor_data import Frame, no_depth


@contextmanager
def open_picture(source: Path | IO[bytes], formats: tuple[str, ...] | None = None) -> Iterator[Image.Image]:
    try:
        with Image.open(source, formats=formats) as picture:
            check_size(*picture.size)
            yield picture
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(f"the image claims far more than the limit of {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"not a {' or '.join(formats or ('known kind of',))} image") from error
    except (OSError, ValueError, SyntaxError) as error:  # Pillow raises the last for a broken PNG
        raise InputError(f"the image cannot be read: {one_line(error)}") from error


def color_of(picture: Image.Image) -> Array:
    """Return (H, W, 3) uint8 RGB."""
    if _is_deep(picture):
        raise InputError("the colour image has 16-bit or float pixels, as depth does")
    return np.asarray(picture.convert("RGB"))


def depth_of(picture: Image.Image) -> Array:
    """Return (H, W) depth in the image's own unit."""
    if not _is_deep(picture):
        raise InputError("the depth is an 8-bit picture, not a 16-bit or float depth image")
    return np.asarray(picture)


def _is_deep(picture: Image.Image) -> bool:
    return picture.mode[0] in "IF"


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


def rectified(frame: Frame, distortion: Distortion) -> Frame:
    """Return a frame undistorted and contiguous in memory. One that is both already stays the same object."""
    if not frame.color.flags.c_contiguous:
        frame = replace(frame, color=np.ascontiguousarray(frame.color))
    return undistorted(frame, distortion)


def straightened(image: Array, camera: Camera, distortion: Distortion) -> Array:
    """Undistort colour or depth of any resolution. Depth is never blended, since that would bridge its edges."""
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


STEEP = math.sin(math.radians(20))  # of up's length in the picture, below which the camera looks straight down or up
HOLD = math.radians(55)  # of roll, up to which a picture is turned as the one before it was
_ROTATIONS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}
# The optical frame of a picture from that of the same picture turned a quarter counter-clockwise.
_QUARTER = np.array([[0.0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def quarter_turns(world_from_camera: Array, before: int = 0) -> int:
    """Return the counter-clockwise quarter turns that bring up to the top, with hysteresis from those `before`."""
    x, y = world_from_camera[2, :2]
    angle = math.atan2(x, -y)
    if math.hypot(x, y) < STEEP or abs(math.remainder(angle - before * math.pi / 2, math.tau)) < HOLD:
        return before
    return round(angle / (math.pi / 2)) % 4


def turned(frame: Frame, turns: int) -> Frame:
    """Return the same view as a camera would have had it that was rolled by these quarter turns."""
    if not turns:
        return frame
    camera = frame.camera
    for _ in range(turns):
        camera = Camera(camera.height, camera.width, camera.fy, camera.fx, camera.cy, camera.width - 1 - camera.cx)
    color = cv2.rotate(frame.color, _ROTATIONS[turns])
    depth = cv2.rotate(frame.depth, _ROTATIONS[turns]) if frame.depth.any() else no_depth(color)
    pose = frame.world_from_camera @ np.linalg.matrix_power(_QUARTER, turns)
    return replace(frame, color=color, depth=depth, camera=camera, world_from_camera=pose, quarter_turns=turns)


def turned_distortion(distortion: Distortion, turns: int) -> Distortion:
    """Return the distortion of a turned picture. Only the tangential terms have a direction."""
    if isinstance(distortion, Fisheye) or not any(distortion):
        return distortion
    k1, k2, p1, p2, *others = distortion
    for _ in range(turns):
        p1, p2 = -p2, p1
    return (k1, k2, p1, p2, *others)


def mounted_pose(frame: Frame) -> Array:
    """Return the pose of the camera itself, which does not leap when its pictures come to be turned otherwise."""
    return np.asarray(frame.world_from_camera @ np.linalg.matrix_power(_QUARTER.T, frame.quarter_turns))
