"""The demo's scene: a calibrated RGB-D view of a garage (Middlebury stereo, 2014), shipped with scikit-image."""

from __future__ import annotations

import numpy as np
from skimage.data import stereo_motorcycle

from cityvg_ros.geometry.camera import Camera
from cityvg_ros.scene.frames import Frame

# The calibration that scikit-image documents.
_FOCAL, _CX, _CY, _DISPARITY_OFFSET, _BASELINE = 994.978, 311.193, 254.877, 31.086, 0.193001


def garage_frame() -> Frame:
    """The view has no pose, so its floor becomes z = 0, with the camera above the origin looking along x."""
    color, _, disparity = stereo_motorcycle()
    camera = Camera(color.shape[1], color.shape[0], _FOCAL, _FOCAL, _CX, _CY)
    depth = np.nan_to_num(_FOCAL * _BASELINE / (disparity + _DISPARITY_OFFSET)).astype(np.float32)

    floor = camera.unproject(depth)[-40:].reshape(-1, 3).astype(np.float64)  # the bottom rows show only floor
    floor = floor[floor[:, 2] > 0]
    down = np.linalg.lstsq(floor, np.ones(len(floor)), rcond=None)[0]
    height = 1 / np.linalg.norm(down)
    up = -down * height
    left = np.cross(up, (0, 0, 1))
    left /= np.linalg.norm(left)
    world_from_camera = np.eye(4)
    world_from_camera[:3, :3] = np.cross(left, up), left, up
    world_from_camera[2, 3] = height
    return Frame(color, depth, camera, world_from_camera)
