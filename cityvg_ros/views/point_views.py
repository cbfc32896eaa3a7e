"""A part of a map's points in parallel projection, from above or at a slant."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numba
import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.filters import nearest_cell
from cityvg_ros.scene.model.sensor_data import Points

MAX_FILL = 1.5  # metres from a point within which a hole takes its colour
BACKGROUND = (38, 44, 52)
PITCH = np.radians(40)  # of an oblique view, below the horizon
LEAST_WALL = 2.0  # metres that a roof's edge must drop for a wall to be drawn


@dataclass(frozen=True, eq=False)
class TopDown:
    """An orthographic view from above, with north up."""

    bounds: Array  # (2, 2)
    cell: float  # metres a pixel
    color: Array  # (H, W, 3) uint8
    z: Array  # (H, W) of the highest point; -inf where there is none near
    colored: bool  # else the greys stand for intensity

    @staticmethod
    def of(pages: Iterable[tuple[Points, bool]], bounds: Array, cell: float, fill: float = MAX_FILL) -> TopDown:
        width, height = np.maximum(np.ceil(np.ptp(bounds, axis=0) / cell), 1).astype(int)
        color, z, colored = np.zeros((height, width, 3), np.uint8), np.full((height, width), -np.inf), False
        for points, is_colored in pages:
            x, y, _ = points.xyz.T  # numpy is several times slower over rows of two
            pixels = np.array([(x - bounds[0, 0]) * (1 / cell), (bounds[1, 1] - y) * (1 / cell)]).T
            splat(color, z, pixels, points.xyz[:, 2], points.color, 0)
            colored |= is_colored
        return TopDown(bounds, cell, *filled(color, z, fill / cell), colored)

    def pixels(self, xy: Array) -> Array:
        return np.asarray((xy - (self.bounds[0, 0], self.bounds[1, 1])) / (self.cell, -self.cell))

    def mask(self, rings: Sequence[Array]) -> Array:
        mask = np.zeros(self.z.shape, np.uint8)
        cv2.fillPoly(mask, [np.round(16 * (self.pixels(ring) - 0.5)).astype(np.int32) for ring in rings], 1, shift=4)
        return mask.view(bool)

    def picture(self) -> Array:
        """Render it with relief, lit from the north-west; strongly so where there is no colour to go by."""
        seen = np.isfinite(self.z)
        z = cv2.GaussianBlur(np.where(seen, self.z, self.z[seen].min(initial=1e9)), (0, 0), max(0.3 / self.cell, 0.6))
        slope = sum(np.gradient(z)) / self.cell if min(z.shape) > 1 else 0 * z
        lit = self.color * (1 + (0.12 if self.colored else 0.45) * np.tanh(slope))[..., None]
        return np.where(seen[..., None], np.clip(lit, 0, 255), BACKGROUND).astype(np.uint8)


def square(center: Array, side: float) -> Array:
    """Return the (2, 2) bounds of a square."""
    return np.asarray(center[:2] + np.array([[-side], [side]]) / 2)


@numba.njit(cache=True, nogil=True)
def splat(image: Array, nearness: Array, pixels: Array, near: Array, color: Array, radius: int) -> None:
    """Draw squares into an image and its z-buffer, where the greater `near` wins."""
    height, width = nearness.shape
    for i in range(len(pixels)):
        x, y = int(np.floor(pixels[i, 0])), int(np.floor(pixels[i, 1]))
        for row in range(max(y - radius, 0), min(y + radius + 1, height)):
            for column in range(max(x - radius, 0), min(x + radius + 1, width)):
                if near[i] > nearness[row, column]:
                    nearness[row, column] = near[i]
                    image[row, column] = color[i]


def filled(image: Array, nearness: Array, reach: float) -> tuple[Array, Array]:
    """Fill each empty pixel with the nearest one's values, if that is within `reach` pixels."""
    drawn = np.isfinite(nearness)
    if not drawn.any():
        return image, nearness
    source, far = nearest_cell(drawn)
    return image.reshape(-1, 3)[source], np.where(far <= max(reach, 1.5), nearness.ravel()[source], -np.inf)


@dataclass(frozen=True, eq=False)
class Oblique:
    center: Array  # (3,) what is in the middle of the picture
    yaw: float  # of the line of sight
    cell: float  # metres a pixel
    side: int  # pixels

    def project(self, xyz: Array) -> tuple[Array, Array]:
        """Return (N, 2) pixels, and (N,) how near each point is."""
        ahead = np.array([np.cos(self.yaw), np.sin(self.yaw), 0])
        right, up = np.array([ahead[1], -ahead[0], 0]), np.array([0, 0, 1.0])
        axes = np.array(
            [right, -np.sin(PITCH) * ahead - np.cos(PITCH) * up, np.sin(PITCH) * up - np.cos(PITCH) * ahead]
        )
        seen = axes @ xyz.T - (axes @ self.center)[:, None]  # (3, N): numpy is several times slower over short rows
        return (seen[:2] / self.cell + self.side / 2).T, seen[2]

    def overlaps(self, xyz: Array, corners: Array, margin: float) -> Array:
        """Tell (N,) whether each point is seen within `margin` metres of the hull of some corners."""
        hull = shapely.MultiPoint(self.project(corners)[0]).convex_hull.buffer(margin / self.cell, 2)
        return np.asarray(shapely.contains_xy(hull, *self.project(xyz)[0].T))

    def picture(self, parts: Iterable[Points], spacing: float) -> Array:
        """Render points that lie `spacing` metres apart."""
        image, nearness = np.zeros((self.side, self.side, 3), np.uint8), np.full((self.side, self.side), -np.inf)
        radius = min(int(0.75 * spacing / self.cell + 0.4), 12)
        for points in parts:
            splat(image, nearness, *self.project(points.xyz), points.color, radius)
        image, nearness = filled(image, nearness, 2 * spacing / self.cell + 2)
        drawn = np.isfinite(nearness)
        depth = np.where(drawn, nearness, nearness[drawn].min(initial=0)).astype(np.float32)
        # What lies behind its surroundings is shaded, which sets things off from each other.
        behind = (cv2.GaussianBlur(depth, (0, 0), 2 + radius) - depth) / (6 * self.cell + spacing)
        shaded = cv2.GaussianBlur(image, (0, 0), 0.3 + 0.5 * radius) * (1 - 0.35 * np.clip(behind, 0, 1))[..., None]
        return np.where(drawn[..., None], shaded, BACKGROUND).astype(np.uint8)


def walls(view: TopDown, built: Array) -> Points:
    """Make points for the walls under the edges of the roofs in a mask, since an aircraft hardly sees walls."""
    z = np.where(np.isfinite(view.z), view.z, 1e6).astype(np.float32)
    drop = z - cv2.erode(z, np.ones((5, 5), np.uint8))
    rows, columns = np.nonzero(built & (drop > LEAST_WALL) & (z < 1e6))
    steps = np.minimum(drop[rows, columns] / view.cell, 200).astype(int)
    each = np.repeat(np.arange(len(rows)), steps)
    down = (np.arange(len(each)) - np.repeat(np.cumsum(steps) - steps, steps) + 1) * view.cell
    xy = (np.column_stack([columns, rows]) + 0.5) * (view.cell, -view.cell) + (view.bounds[0, 0], view.bounds[1, 1])
    color = (0.35 * view.color[rows, columns] + 50).astype(np.uint8)
    return Points(np.column_stack([xy[each], z[rows, columns][each] - down]), color[each])
