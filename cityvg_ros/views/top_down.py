"""A part of a map's paged points as seen from above."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numba
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.filters import nearest_cell
from cityvg_ros.scene.points import Points

MAX_FILL = 1.5  # metres from a point within which a hole takes its colour
BACKGROUND = (38, 44, 52)


@dataclass(frozen=True, eq=False)
class TopDown:
    """North is up."""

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
        """With relief, lit from the north-west; strongly so where there is no colour to go by."""
        seen = np.isfinite(self.z)
        z = cv2.GaussianBlur(np.where(seen, self.z, self.z[seen].min(initial=1e9)), (0, 0), max(0.3 / self.cell, 0.6))
        slope = sum(np.gradient(z)) / self.cell if min(z.shape) > 1 else 0 * z
        lit = self.color * (1 + (0.12 if self.colored else 0.45) * np.tanh(slope))[..., None]
        return np.where(seen[..., None], np.clip(lit, 0, 255), BACKGROUND).astype(np.uint8)


def square(center: Array, side: float) -> Array:
    """(2, 2) bounds."""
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
    """Each empty pixel takes the nearest one's values, if that is within so many pixels."""
    drawn = np.isfinite(nearness)
    if not drawn.any():
        return image, nearness
    source, far = nearest_cell(drawn)
    return image.reshape(-1, 3)[source], np.where(far <= max(reach, 1.5), nearness.ravel()[source], -np.inf)
