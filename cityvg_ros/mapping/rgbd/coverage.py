"""How well other views cover a view's surface. It decides which frames become keyframes, and which keyframes retire."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np
from numba import njit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.mapping.segmentation.surface import MIN_DEPTH
from cityvg_ros.scene.model.sensor_data import Frame, Keyframe

THUMBNAIL_SIZE = (80, 60)  # pixels at which depth is compared
SAMPLE_STEP = 4  # pixels between the samples of a thumbnail
DEPTH_FACTOR = 1.05  # two depths differ if the nearer, times this and
DEPTH_METRES = 0.05  # with this added, is still less than the farther
COARSER = 1.4  # times a view's distance to a point, from which another sees it too coarsely to cover it
NEAR_ENOUGH = 1.5  # metres within which any view sees a point finely enough
SAME_SIDE = np.cos(np.radians(60))  # between two rays to a point, if they show the same side of it


class CoarseView:
    """A posed depth thumbnail of 10 kB."""

    _numbers = itertools.count()

    def __init__(self, depth: Array, camera: Camera, world_from_camera: Array, stamp_ns: int = 0) -> None:
        self.pose, self.stamp_ns, self._camera = world_from_camera, stamp_ns, camera.resized(*THUMBNAIL_SIZE)
        small = cv2.resize(depth, THUMBNAIL_SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
        self.millimetres = (np.where((small > MIN_DEPTH) & (small < 65), small, 0) * 1000).astype(np.uint16)
        self.number = next(self._numbers)  # it orders views by age, whatever their clocks say
        self.is_outdated = False  # it shows something that has gone
        self.is_refuted = False  # outdated, by a frame from about its own pose
        self._projection = self._camera.matrix @ invert(world_from_camera)[:3]

    @staticmethod
    def of(frame: Frame | Keyframe) -> CoarseView:
        return CoarseView(frame.depth, frame.camera, frame.world_from_camera, frame.stamp_ns)

    def points(self, max_depth: float = np.inf, step: int = 1) -> Array:
        """Return the (N, 3) world points of every `step`th row and column."""
        local = self._camera.unproject(self.millimetres * np.float32(0.001))[step // 2 :: step, step // 2 :: step]
        return apply(self.pose, local[(local[..., 2] > 0) & (local[..., 2] <= max_depth)])

    @cached_property
    def samples(self) -> Array:
        """A few hundred of its points."""
        return self.points(step=SAMPLE_STEP)

    def compared_with(self, others: Sequence[CoarseView], points: Array) -> tuple[Array, Array]:
        """Tell for this view's (N, 3) points how many others cover each, and whether it has come since.

        A view covers a point if nothing hid the place from it, and it was about as near and on the same side. A point
        has come if it lies in the free space of the last of the others that saw its place.
        """
        covers, is_new = np.zeros(len(points), np.int64), np.zeros(len(points), bool)
        for other in others:
            _compare(points, self.pose[:3, 3], other.pose[:3, 3], other._projection, other.millimetres, covers, is_new)
        return covers, is_new


@njit(cache=True, nogil=True, fastmath=True)
def _compare(
    points: Array, place: Array, other_place: Array, projection: Array, millimetres: Array, covers: Array, is_new: Array
) -> None:
    m, (height, width) = projection, millimetres.shape
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        depth = m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3]
        if depth < MIN_DEPTH:
            continue
        u = (m[0, 0] * x + m[0, 1] * y + m[0, 2] * z + m[0, 3]) / depth + 0.5
        v = (m[1, 0] * x + m[1, 1] * y + m[1, 2] * z + m[1, 3]) / depth + 0.5
        if not (0 <= u < width and 0 <= v < height):
            continue
        nearest, farthest = 65535, 0
        for row in range(max(int(v) - 1, 0), min(int(v) + 2, height)):
            for column in range(max(int(u) - 1, 0), min(int(u) + 2, width)):
                if millimetres[row, column]:
                    nearest, farthest = min(nearest, millimetres[row, column]), max(farthest, millimetres[row, column])
        if not farthest or depth > DEPTH_FACTOR * 0.001 * farthest + DEPTH_METRES:
            continue
        is_new[i] = millimetres[int(v), int(u)] > 0 and DEPTH_FACTOR * depth + DEPTH_METRES < 0.001 * nearest
        ax, ay, az = x - place[0], y - place[1], z - place[2]
        bx, by, bz = x - other_place[0], y - other_place[1], z - other_place[2]
        ours, theirs = np.sqrt(ax * ax + ay * ay + az * az), np.sqrt(bx * bx + by * by + bz * bz)
        if theirs < max(COARSER * ours, NEAR_ENOUGH) and ax * bx + ay * by + az * bz > SAME_SIDE * ours * theirs:
            covers[i] += 1
