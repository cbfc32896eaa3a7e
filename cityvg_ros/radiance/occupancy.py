"""Where a volume may hold matter: cells near the depth seen, each a brick of 2 x 2 x 2 voxels with baked values."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.radiance.marching import Rays, Samples, march

FRESH = 0.4  # the opacity of a voxel that has not been baked
MAX_CELLS = 2**25
MARGIN = 8  # cells by which the grid outgrows its need
CORNERS = np.indices((2, 2, 2)).reshape(3, 8).T  # (8, 3)
_FIELDS = ("cells", "opacity", "color", "seen")


class Occupancy:
    """Too many bricks, or too wide a grid, double the size of the voxels."""

    def __init__(self, max_bricks: int, state: Mapping[str, Array] | None) -> None:
        self._max_bricks = max(max_bricks, 8)  # coarsening never merges across the origin
        self.voxel_m = 0.0  # set before the first `occupy`
        self._doublings = 0
        self.cells = np.zeros((0, 3), np.int32)
        self.opacity = np.zeros(0, np.float16)  # (B * 8,) of a step of one voxel
        self.color = np.zeros((0, 3), np.uint8)  # (B * 8, 3)
        self.seen = np.zeros(0, np.float16)  # (B * 8,) the greatest rendering weight in any shot
        if state:
            self.voxel_m, self._doublings = float(state["voxel_m"]), int(state["doublings"])
            self.cells, self.opacity, self.color, self.seen = (state[name].copy() for name in _FIELDS)
        self._index()

    def state(self) -> dict[str, Array]:
        sizes = {"voxel_m": np.array(self.voxel_m), "doublings": np.array(self._doublings)}
        return sizes | {name: getattr(self, name).copy() for name in _FIELDS}

    def occupy(self, points: Array) -> None:
        """Give bricks to all within a voxel of (N, 3) points."""
        while len(points):
            nearest = np.rint(points / (2 * self.voxel_m)).astype(np.int64)  # (N, 3) corners of cells
            low, high = nearest.min(0) - 1, nearest.max(0)
            if (low < self._low).any() or (high >= self._low + self._grid.shape).any():
                bounds = np.concatenate([self.cells, [low, high]])
                if np.prod(np.ptp(bounds, axis=0) + 2.0 * MARGIN + 1) > MAX_CELLS:
                    self._coarsen()
                    continue
                self._index(bounds)
            shape = self._grid.shape
            firsts = np.unique(np.ravel_multi_index((nearest - 1 - self._low).T, shape))
            wanted = (firsts[:, None] + np.ravel_multi_index(CORNERS.T, shape)).ravel()
            new = np.unique(wanted[self._grid.ravel()[wanted] < 0])
            self._grid.ravel()[new] = len(self.cells) + np.arange(len(new))
            self._append(np.column_stack(np.unravel_index(new, shape)) + self._low)
            break
        while len(self.cells) > self._max_bricks:
            self._coarsen()

    def march(self, rays: Rays, alphas: Array, offsets: Array | None = None, step: float = 1.0) -> Samples:
        offsets = np.full(len(rays.start), 0.5, np.float32) if offsets is None else offsets
        return Samples(*march(self._grid, self._low, self.voxel_m or 1.0, alphas, rays, offsets, step))

    def centres(self, voxels: Array) -> Array:
        return ((self._coordinates(voxels) + 0.5) * self.voxel_m).astype(np.float32)

    def ids(self, voxels: Array) -> Array:
        """A voxel's size and place, as one number. Places repeat every 2**19 voxels along an axis."""
        x, y, z = (self._coordinates(voxels) & 0x7FFFF).T
        return self._doublings << 57 | x << 38 | y << 19 | z

    def _coordinates(self, voxels: Array) -> Array:
        return 2 * self.cells[voxels >> 3].astype(np.int64) + CORNERS[voxels & 7]

    def _append(self, cells: Array) -> None:
        self.cells = np.concatenate([self.cells, cells.astype(np.int32)])
        self.opacity = np.concatenate([self.opacity, np.full(8 * len(cells), FRESH, np.float16)])
        self.color = np.concatenate([self.color, np.zeros((8 * len(cells), 3), np.uint8)])
        self.seen = np.concatenate([self.seen, np.zeros(8 * len(cells), np.float16)])

    def _index(self, bounds: Array | None = None) -> None:
        """Rebuild the dense grid, to hold (N, 3) cells."""
        bounds = self.cells if bounds is None else bounds
        self._low, self._grid = np.zeros(3, np.int64), np.zeros((0, 0, 0), np.int32)
        if len(bounds):
            self._low += bounds.min(0) - MARGIN
            self._grid = np.full(bounds.max(0) + MARGIN + 1 - self._low, -1, np.int32)
            self._grid[tuple((self.cells - self._low).T)] = np.arange(len(self.cells))

    def _coarsen(self) -> None:
        """Each brick becomes one voxel, with the values of its most seen one."""
        best = 8 * np.arange(len(self.cells)) + self.seen.reshape(-1, 8).argmax(1)
        parents, brick = np.unique(self.cells >> 1, axis=0, return_inverse=True)
        voxels = 8 * brick.ravel() + (self.cells & 1) @ (4, 2, 1)
        for name in _FIELDS[1:]:
            old = getattr(self, name)
            new = np.zeros((8 * len(parents), *old.shape[1:]), old.dtype)
            new[voxels] = old[best]
            setattr(self, name, new)
        self.cells, self.voxel_m, self._doublings = parents, 2 * self.voxel_m, self._doublings + 1
        self._index()
