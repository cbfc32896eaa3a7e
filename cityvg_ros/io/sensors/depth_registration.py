"""Depth from a camera of its own, as the colour camera would have measured it."""

from __future__ import annotations

import numpy as np
from numba import njit

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera

# Half the width of a depth pixel. A little over 0.5, or what lies behind would show through cracks in slanted surfaces.
REACH = 0.6
MAX_SPREAD = 8  # pixels that one of depth may cover each way; more are so near that they are noise


def registered(depth: Array, camera: Camera, color_camera: Camera, color_from_depth: Array) -> Array:
    """Warp depth into the colour camera, at about its own sharpness. It is 0 where only colour sees."""
    height, width = depth.shape
    if not camera.has_shape(width, height):
        raise InputError(
            f"the depth image is {width}x{height}, but its calibration is for {camera.width}x{camera.height}"
        )
    camera = camera.resized(width, height)
    scale = min(camera.fx / color_camera.fx, 1)
    target = color_camera.resized(max(round(color_camera.width * scale), 1), max(round(color_camera.height * scale), 1))
    transform = target.matrix @ color_from_depth[:3]
    transform[:, :3] = transform[:, :3] @ np.linalg.inv(camera.matrix)
    spread = REACH * target.fx / camera.fx, REACH * target.fy / camera.fy
    return np.asarray(_splat(np.array(depth, np.float32), transform, *spread, target.height, target.width))


@njit(cache=True, nogil=True)
def _splat(depth: Array, transform: Array, reach_u: float, reach_v: float, height: int, width: int) -> Array:
    """Warp depth through a z-buffer. The (3, 4) `transform` takes (uz, vz, z, 1) to the same in the other image."""
    out = np.zeros((height, width), np.float32)
    for row in range(depth.shape[0]):
        for column in range(depth.shape[1]):
            measured = depth[row, column]
            if not 0 < measured < np.inf:
                continue
            x = (transform[0, 0] * column + transform[0, 1] * row + transform[0, 2]) * measured + transform[0, 3]
            y = (transform[1, 0] * column + transform[1, 1] * row + transform[1, 2]) * measured + transform[1, 3]
            z = (transform[2, 0] * column + transform[2, 1] * row + transform[2, 2]) * measured + transform[2, 3]
            if z <= 0:
                continue
            u, v, du, dv = x / z, y / z, reach_u * measured / z, reach_v * measured / z
            if not (du < MAX_SPREAD and dv < MAX_SPREAD and -du < u < width and -dv < v < height):
                continue
            for i in range(max(int(np.ceil(v - dv)), 0), min(int(v + dv) + 1, height)):
                for j in range(max(int(np.ceil(u - du)), 0), min(int(u + du) + 1, width)):
                    if out[i, j] == 0 or z < out[i, j]:
                        out[i, j] = z
    return out
