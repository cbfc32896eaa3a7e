"""The height of the floor, so that a table's box reaches it even when its legs were never seen."""

from __future__ import annotations

from collections import deque

import numpy as np

from cityvg_ros.mapping.surface import Surface

MIN_SHARE = 0.03  # of the image
STOREY_METRES = 2.6


def floor_drop(surface: Surface) -> float | None:
    """Metres from the camera down to the lowest level surface in view, unless much lies below that."""
    known = surface.depth[::2, ::2] > 0
    heights = surface.points[::2, ::2, 2][known]
    level = np.sort(heights[surface.normals[::2, ::2, 2][known] > 0.95])
    enough = int(MIN_SHARE * known.size) + 1
    flat = np.flatnonzero(level[enough:] - level[:-enough] < 0.05)
    if not len(flat):
        return None
    height = float(level[flat[0] + enough // 2])
    return -height if (heights < height - 0.15).sum() < enough else None


class Floor:
    """Any one view may take a table top for the floor, so the answer is the low end of many."""

    def __init__(self) -> None:
        self._heights: deque[float] = deque(maxlen=200)
        self._sorted = np.empty(0)

    def add(self, height: float) -> None:
        self._heights.append(height)
        self._sorted = np.sort(self._heights)

    def under(self, bottom: float, top: float) -> float | None:
        """The height of the floor below an object."""
        first, last = np.searchsorted(self._sorted, [top - STOREY_METRES, bottom + 0.1])
        return float(self._sorted[first + (last - first) // 4]) if last > first else None
