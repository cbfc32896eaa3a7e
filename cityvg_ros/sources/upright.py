"""Turning pictures upright by their pose, since the networks know things only the right way up."""

from __future__ import annotations

import math
from dataclasses import replace

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.scene.frames import Frame, no_depth
from cityvg_ros.sources.lens import Distortion, Fisheye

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
