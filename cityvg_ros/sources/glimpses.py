"""A frame's geometry at a few thousand pixels: enough to tell whether its camera is set up right."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.transforms import apply, displacement
from cityvg_ros.scene.frames import Frame

SIZE = (64, 48)
LEAST_DEPTH = 0.01  # the share of a frame that must have depth for it to be mapped
APART = 0.2  # metres of `displacement` between two views that differ
TOLERANCE = 0.04  # of depth, at which two views no longer agree at all
AGREED, MARGIN = 0.55, 0.25  # the agreement that shows a reading to be right, and its lead over any other


class Glimpse:
    def __init__(self, frame: Frame) -> None:
        self.pose, self.camera = frame.world_from_camera, frame.camera.resized(*SIZE)
        (height, width), own = frame.depth.shape, frame.camera.resized(*frame.depth.shape[::-1])
        u, v = (
            ((np.arange(count) + 0.5) * side / count).astype(int)
            for count, side in ((SIZE[0], width), (SIZE[1], height))
        )
        depth = frame.depth[np.ix_(v, u)]
        self.depth = z = np.where((depth > 0) & (depth < 1e6), depth, 0)  # 0 where unknown
        # (h, w, 3) in the optical frame. Each lies on its own pixel's ray, or the rounding would bend the normals.
        self.points = np.dstack([z * (u - own.cx) / own.fx, z * ((v - own.cy) / own.fy)[:, None], z])

    def is_apart_from(self, other: Glimpse) -> bool:
        return bool(displacement(self.pose, other.pose) > APART)

    @cached_property
    def surface(self) -> tuple[Array, Array]:
        """(N, 3) points away from edges and holes, and their normals towards the camera."""
        points, z = self.points, self.depth[1:-1, 1:-1]
        left, right, above, below = points[1:-1, :-2], points[1:-1, 2:], points[:-2, 1:-1], points[2:, 1:-1]
        bend = np.maximum(np.abs((left + right)[..., 2] - 2 * z), np.abs((above + below)[..., 2] - 2 * z))
        is_smooth = bend < 0.05 * z
        return points[1:-1, 1:-1][is_smooth], unit(np.cross(below - above, right - left)[is_smooth])


def is_blind(depth: Array, max_depth: float) -> bool:
    """Whether almost none of (H, W) depth is known and within reach."""
    return bool(((depth > 0) & (depth <= max_depth)).mean() < LEAST_DEPTH)


def agreement(points: Array, later: Glimpse, later_from_earlier: Array, scale: float = 1) -> float:
    """Return how well an earlier view's (N, 3) points fit a later one's depth, up to 1, once both are scaled.

    It is 0 only if the two share too little.
    """
    points = apply(later_from_earlier, scale * points)
    rows, pixels = later.camera.locate(points, 1e-3)
    expected, seen = points[rows, 2], scale * later.depth[pixels]
    errors = np.abs(seen / expected - 1)[seen > 0]
    return float(np.maximum(1 - errors / TOLERANCE, 0.01).mean()) if len(errors) > 0.15 * later.depth.size else 0
