"""How closely a cloud's points cover the ground that it has."""

from __future__ import annotations

import numpy as np

from cityvg_ros.geometry.arrays import Array

PATCH = 10.0  # metres
LEAST_DENSITY = 0.2  # points a square metre; below it, the gaps between points pass for water and the points for trees


class Density:
    """Only patches that have a point count, so neither a stray nor a lake lowers it."""

    def __init__(self) -> None:
        self._points, self._patches = 0, set[float]()

    def add(self, xyz: Array) -> None:
        patches = np.floor(xyz[:, 0] / PATCH) * 2**25 + np.floor(xyz[:, 1] / PATCH)
        self._patches.update(np.unique(patches[np.diff(patches, prepend=np.nan) != 0]).tolist())
        self._points += len(xyz)

    @property
    def is_enough(self) -> bool:
        return self._points >= LEAST_DENSITY * PATCH**2 * max(len(self._patches), 1)
