"""Where a round robot can stand and drive, as a grid. One comes from a costmap, or from the map's own geometry."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import yaw_of

HALF_DIAGONAL = 0.71  # cells from a cell's middle to the thing that marked it, at most
DRAW_ERROR = 1.5  # cells from any part of a drawn outline to a marked cell, at most
LETHAL = 100  # Nav2's cost of an obstacle
INSCRIBED = 99  # Nav2's cost where the robot would touch one
MIN_INSCRIBED_RIM = 0.8  # share of the cells around lethal ones that are inscribed in an inflated costmap
FREE_BELOW = 25  # per cent, in a grid of probabilities
OCCUPIED_FROM = 65  # per cent
MAX_CELLS = 25_000_000
MAX_TILT = 0.1  # radians


@dataclass(frozen=True, eq=False)
class Grid:
    """Square cells in the map frame. Its layers are indexed [y, x], in its own axes."""

    corner: Array  # (2,) of cell [0, 0]
    cell: float  # metres
    shape: tuple[int, int]
    yaw: float = 0.0

    @staticmethod
    def over(bounds: Array, cell: float) -> Grid:
        """Make a grid that covers (2, 2) bounds. All grids of one cell size line up."""
        low = np.floor(bounds[0] / cell)
        width, height = np.floor(bounds[1] / cell) - low + 1
        return Grid(low * cell, cell, (int(height), int(width)))

    def cells(self, xy: Array) -> Array:
        """Convert (..., 2) places to the x and y of their cells, which may lie outside."""
        local = xy - self.corner
        return np.floor((local @ self._axes.T if self.yaw else local) / self.cell).astype(np.int64)

    def middles(self, cells: Array) -> Array:
        return np.asarray(self.corner + (cells + 0.5) * self.cell @ self._axes)

    def holds(self, cells: Array) -> Array:
        x, y = cells[..., 0], cells[..., 1]
        return np.asarray((x >= 0) & (y >= 0) & (x < self.shape[1]) & (y < self.shape[0]))

    def sample(self, layer: Array, xy: Array, outside: Any = 0) -> Array:
        cells = self.cells(xy)
        values = layer.take(cells[..., 1] * self.shape[1] + cells[..., 0], mode="clip")
        return np.where(self.holds(cells), values, outside)

    def draw(self, layer: Array, rings: tuple[Array, ...], value: int) -> None:
        """Fill an outline, less its holes, to within `DRAW_ERROR`. A thin one leaves no gap."""
        corners = [self.cells(ring).astype(np.int32) for ring in rings]
        cv2.fillPoly(layer, corners, value, cv2.LINE_4)

    @property
    def _axes(self) -> Array:
        cos, sin = np.cos(self.yaw), np.sin(self.yaw)
        return np.array([[cos, sin], [-sin, cos]])


@dataclass(frozen=True, eq=False)
class Occupancy:
    lattice: Grid
    to_obstacle: Array  # metres from the middle of each cell to that of the nearest obstacle
    to_unfree: Array  # the same, to the nearest cell that is not known to be free
    regions: Array  # a number for each set of cells between which the robot can drive; 0 where it cannot be

    @staticmethod
    def of(lattice: Grid, free: Array, obstacles: Array, drivable: Array, radius: float) -> Occupancy:
        """Build it from masks. To stand, the whole robot must be on `free`; to pass, its middle on `drivable`."""
        to_obstacle = distances(obstacles) * lattice.cell
        to_unfree = distances(np.pad(obstacles | ~free, 1, constant_values=True))[1:-1, 1:-1] * lattice.cell
        passable = drivable & (to_obstacle >= max(radius, lattice.cell) - 1e-4)
        return Occupancy(
            lattice, to_obstacle, to_unfree, cv2.connectedComponents(passable.view(np.uint8), connectivity=4)[1]
        )

    def moved(self, transform: Array) -> Occupancy:
        """Apply a 4x4 transform, which must keep the grid level."""
        if transform[2, 2] < np.cos(MAX_TILT):
            raise InputError("it is not level in the map frame")
        old = self.lattice
        corner = transform[:2, :2] @ old.corner + transform[:2, 3]
        return replace(self, lattice=replace(old, corner=corner, yaw=old.yaw + yaw_of(transform)))


def overlap(a: Array, b: Array) -> Array:
    """Intersect two (2, 2) bounds. The result is a point if they do not meet."""
    low = np.maximum(a[0], b[0])
    return np.array([low, np.maximum(np.minimum(a[1], b[1]), low)])


def distances(marked: Array) -> Array:
    """Measure the distance in cells from each cell to the nearest that is marked."""
    return cv2.distanceTransform((~marked).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def read_costmap(values: Array, width: int, height: int, resolution: float, radius: float) -> Occupancy:
    """Read an `OccupancyGrid`'s int8 data, with its origin at zero. Nav2's inflation is not added to `radius`."""
    if not 0 < width * height <= MAX_CELLS:
        raise InputError(f"it has {width} x {height} cells, and the limit is {MAX_CELLS:,}")
    if len(values) != width * height:
        raise InputError(f"it has {len(values):,} values for {width} x {height} cells")
    if not 0.001 <= resolution <= 100:
        raise InputError(f"its resolution is {resolution:g} m")
    values = values.reshape(height, width)
    if _is_inflated(values):
        obstacles, free, drivable = values >= LETHAL, values >= 0, (values >= 0) & (values < INSCRIBED)
    else:
        obstacles = values >= OCCUPIED_FROM
        free = drivable = (values >= 0) & (values < FREE_BELOW)
    return Occupancy.of(Grid(np.zeros(2), resolution, (height, width)), free, obstacles, drivable, radius)


def _is_inflated(values: Array) -> bool:
    """Tell a Nav2 costmap from a grid of probabilities: inflation wraps lethal cells in inscribed ones."""
    beside = cv2.dilate((values == LETHAL).view(np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    rim = values[(beside > 0) & (values > 0) & (values < LETHAL)]
    return bool(len(rim) and (rim == INSCRIBED).mean() > MIN_INSCRIBED_RIM)
