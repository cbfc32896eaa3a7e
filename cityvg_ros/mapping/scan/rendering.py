"""Renders colour and depth of a coloured point cloud, by surface splatting."""

from __future__ import annotations

import cv2
import numba
import numpy as np
from scipy.spatial import cKDTree

from cityvg_ros.geometry.arrays import Array, voxel_keys
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.filters import nearest_cell
from cityvg_ros.geometry.neighbours import components

NEIGHBOURS = 6  # the distance to the last of which is a point's radius
STRAY = 4.0  # times the median radius, from which a point is noise
MIN_CLUMP = 30  # voxels of that size; a smaller clump that touches nothing is noise too
NEAREST = 0.3  # metres from the camera within which nothing is drawn
MAX_SPLAT = 12  # pixels of radius
THICKNESS = 0.03  # metres behind the nearest point within which others are blended in
THICKNESS_GROWTH = 0.02  # more metres for each metre of depth
OPAQUE = 0.6  # the share of a point's radius within which it hides what lies behind
HOLE_SHADE = 0.3  # the brightness of a hole, since what scanners miss is mostly dark
BLUR_DEPTH = 2.3  # metres at which the blur is as wide as the gaps between points
MAX_BLUR = 3.0  # pixels
HOLE_PIXELS = 2.0  # across which depth is carried into a hole


class Splats:
    """Points as discs that are as wide as the gaps between them, so that near surfaces hide far ones."""

    def __init__(self, xyz: Array, color: Array) -> None:
        """Take (N, 3) float32 points and their uint8 colours."""
        radius = cKDTree(xyz, balanced_tree=False).query(xyz, [NEIGHBOURS], workers=-1)[0][:, 0]
        self._spacing = float(np.median(radius))
        is_kept = radius < STRAY * self._spacing
        is_kept[is_kept] = ~_are_floating(xyz[is_kept], STRAY * self._spacing)
        self.xyz, self._color, self._radius = xyz[is_kept], color[is_kept], radius[is_kept].astype(np.float32)

    def within(self, place: Array, metres: float) -> Array:
        """Return the rows of the points in a cube about a place."""
        return np.flatnonzero((np.abs(self.xyz - place.astype(np.float32)) < metres).all(1))

    def render(self, rows: Array, camera: Camera, camera_from_cloud: Array) -> tuple[Array, Array]:
        """Return (H, W, 3) colour and (H, W) depth. A hole has no depth.

        The colour is blurred, since image-text models know a thing out of focus, but take sharp discs for a painting.
        """
        lens = np.array([camera.fx, camera.fy, camera.cx, camera.cy], np.float32)
        transform, shape = camera_from_cloud[:3].astype(np.float32), (camera.height, camera.width)
        sums = _splat(rows, self.xyz, self._color, self._radius, transform, lens, shape)
        is_drawn = sums[..., 4] > 0
        if not is_drawn.any():
            return np.zeros((*shape, 3), np.uint8), np.zeros(shape, np.float32)
        means, (source, distance) = sums[..., :4] / np.maximum(sums[..., 4:], 1e-20), nearest_cell(is_drawn)
        color = _inpainted(np.ascontiguousarray(means[..., :3]), is_drawn.astype(np.float32))
        color[distance > HOLE_PIXELS] *= HOLE_SHADE
        color = cv2.GaussianBlur(color, (0, 0), min(self._spacing * camera.fx / BLUR_DEPTH, MAX_BLUR))
        return color.round().astype(np.uint8), means[..., 3].ravel()[source] * (distance <= HOLE_PIXELS)


def _are_floating(xyz: Array, voxel: float) -> Array:
    """Tell which points lie in small clumps that touch nothing, as a depth camera leaves behind edges."""
    _, first, owner = np.unique(voxel_keys(xyz, voxel), return_index=True, return_inverse=True)
    clumps = components(cKDTree(np.floor(xyz[first] / voxel)).query_pairs(1.8, output_type="ndarray"), len(first))
    return np.asarray((np.bincount(clumps) < MIN_CLUMP)[clumps][owner])


def _inpainted(weighted: Array, weights: Array) -> Array:
    """Fill the holes of an image smoothly, by pull-push. Its colours have been multiplied by (H, W) weights."""
    if min(weights.shape) <= 2:
        return np.broadcast_to(weighted.sum((0, 1)) / weights.sum(), weighted.shape).copy()
    coarse = cv2.resize(_inpainted(cv2.pyrDown(weighted), cv2.pyrDown(weights)), weights.shape[::-1])
    return np.asarray(weighted + (1 - weights[..., None]) * coarse)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _splat(
    rows: Array, xyz: Array, color: Array, radius: Array, transform: Array, lens: Array, shape: tuple[int, int]
) -> Array:
    """Find the nearest surface, then return (H, W, 5) weighted sums of its colour and depth, and the weights."""
    height, width = shape
    front, sums = np.full(shape, np.float32(1e9)), np.zeros((height, width, 5), np.float32)
    for is_blending in (False, True):
        for i in rows:
            x, y, z = xyz[i]
            depth = transform[2, 0] * x + transform[2, 1] * y + transform[2, 2] * z + transform[2, 3]
            if depth < NEAREST:
                continue
            u = (transform[0, 0] * x + transform[0, 1] * y + transform[0, 2] * z + transform[0, 3]) / depth
            v = (transform[1, 0] * x + transform[1, 1] * y + transform[1, 2] * z + transform[1, 3]) / depth
            u, v, size = u * lens[0] + lens[2], v * lens[1] + lens[3], min(radius[i] * lens[0] / depth, MAX_SPLAT)
            reach = max(size if is_blending else OPAQUE * size, 0.75)
            if not (-reach < u < width + reach and -reach < v < height + reach):
                continue
            nearest = (depth - THICKNESS - radius[i]) / (1 + THICKNESS_GROWTH)
            for row in range(max(int(np.ceil(v - reach)), 0), min(int(v + reach) + 1, height)):
                for column in range(max(int(np.ceil(u - reach)), 0), min(int(u + reach) + 1, width)):
                    inside = 1 - ((row - v) ** 2 + (column - u) ** 2) / reach**2
                    if inside <= 0:
                        continue
                    if not is_blending:
                        front[row, column] = min(front[row, column], depth)
                    elif nearest < front[row, column] < 2 * depth - nearest:
                        weight = inside**2 / reach**2 + 1e-9
                        for channel in range(3):
                            sums[row, column, channel] += weight * color[i, channel]
                        sums[row, column, 3] += weight * depth
                        sums[row, column, 4] += weight
    return sums
