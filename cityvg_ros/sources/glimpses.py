"""A frame's geometry at a few thousand pixels: enough to tell whether its camera is set up right."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.scene.frames import Frame

SIZE = (64, 48)


class Glimpse:
    def __init__(self, frame: Frame) -> None:
        self.pose, self.camera = frame.world_from_camera, frame.camera.resized(*SIZE)
        depth = cv2.resize(frame.depth, SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
        self.depth = np.where((depth > 0) & (depth < 1e6), depth, 0)  # 0 where unknown
        self.points = self.camera.unproject(self.depth)  # (h, w, 3) in the optical frame

    @cached_property
    def surface(self) -> tuple[Array, Array]:
        """(N, 3) points away from edges and holes, and their normals towards the camera."""
        points, z = self.points.astype(np.float64), self.depth[1:-1, 1:-1]
        left, right, above, below = points[1:-1, :-2], points[1:-1, 2:], points[:-2, 1:-1], points[2:, 1:-1]
        bend = np.maximum(np.abs((left + right)[..., 2] - 2 * z), np.abs((above + below)[..., 2] - 2 * z))
        is_smooth = bend < 0.05 * z
        return points[1:-1, 1:-1][is_smooth], unit(np.cross(below - above, right - left)[is_smooth])
