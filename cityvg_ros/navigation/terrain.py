"""Where a robot can drive outdoors, by the slope and the steps of the ground in a survey's or a LiDAR's points."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from cityvg_ros.errors import MapError
from cityvg_ros.geometry import filters
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.navigation.occupancy import Grid
from cityvg_ros.scene.storage.database import snapshot
from cityvg_ros.scene.storage.point_store import read_pages

CELL = 0.5  # metres across a cell of the elevation map
OVERHANG_WINDOW = 9  # cells across the widest gap in the ground under a branch or a wire
MAX_GAP = 1.5  # cells from one that has a point, within which the ground is known
SLOPE_WINDOW = 5  # cells across which slope is measured
LEAST_CELLS = 25  # that must have a point, for the ground to be judged


@dataclass(frozen=True, eq=False)
class Elevation:
    lattice: Grid
    z: Array  # of the ground in each cell, or else in the nearest where it is known
    known: Array  # bool: it has a point on the ground, or one nearby
    impassable: Array  # bool: too steep, or at too high a step

    def height_at(self, xy: Array) -> float:
        return float(self.lattice.sample(self.z, xy[None], np.nan)[0])


@dataclass(frozen=True, eq=False)
class Terrain:
    """Judges the ground for one robot."""

    points_in: Callable[[Array], Array]  # gives at least the (P, 3) points within (2, 2) bounds
    max_slope: float  # radians
    max_step: float  # metres

    def over(self, bounds: Array, robot_height: float) -> Elevation | None:
        """Make an elevation map of the lowest points. Return None if there are too few."""
        lattice, points = Grid.over(bounds, CELL), self.points_in(bounds)
        cells = lattice.cells(points[:, :2])
        inside = lattice.holds(cells)
        lowest = np.full(lattice.shape[0] * lattice.shape[1], np.inf)
        np.minimum.at(lowest, (cells[:, 1] * lattice.shape[1] + cells[:, 0])[inside], points[inside, 2])
        if (known := np.isfinite(lowest).reshape(lattice.shape)).sum() < LEAST_CELLS:
            return None
        datum = lowest.min()
        z = (lowest - datum).astype(np.float32)[filters.nearest_cell(known)[0]]
        known &= z - cv2.morphologyEx(z, cv2.MORPH_OPEN, np.ones((OVERHANG_WINDOW,) * 2, np.uint8)) < robot_height
        source, far = filters.nearest_cell(known)
        z = cv2.medianBlur(z.ravel()[source], 3)
        return Elevation(lattice, z + datum, far <= MAX_GAP, self._impassable(z, far <= MAX_GAP))

    def _impassable(self, z: Array, known: Array) -> Array:
        """The slope is the median rise from cell to cell, which a step does not change. A step is any further rise."""
        steps, slopes = np.zeros(z.shape, bool), []
        for axis in (0, 1):
            rise = np.diff(z, axis=axis, append=z.take([-1], axis))
            slopes.append(cv2.blur(cv2.medianBlur(rise, SLOPE_WINDOW), (3, 3)))
            is_step = (np.abs(rise - slopes[-1]) > self.max_step) & known & np.roll(known, -1, axis)
            steps |= is_step | np.roll(is_step, 1, axis)
        steps = filters.closed(steps, 1) | steps  # noise hides a low kerb here and there
        return np.asarray(steps | (known & (np.hypot(*slopes) > np.tan(self.max_slope) * CELL)))


def stored_points(path: Path, stored_from_map: Array, bounds: Array) -> Array:
    """Read the (P, 3) points of a map file around (2, 2) bounds in the map frame. An objects file has none."""
    corners = apply(stored_from_map, np.array([(x, y, 0) for x in bounds[:, 0] for y in bounds[:, 1]]))[:, :2]
    pages = [np.empty((0, 3))]
    with suppress(MapError), snapshot(path) as connection:
        pages += [page.xyz for page, _ in read_pages(connection, np.array([corners.min(0), corners.max(0)]))]
    return apply(invert(stored_from_map), np.concatenate(pages))
