"""A coarse occupancy grid of a building, from which the floor and the walls of any storey are cut."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array, voxel_keys

CELL = 0.1  # metres along x and y
LAYER = 0.2  # metres along z
SIDE = 32  # cells along each side of a block
LAYERS = 16  # in a block, which makes it a cube
BLOCK = SIDE * CELL  # metres
LOWEST_WALL = 2  # layers over the floor's from which points may be a wall's
WALL_LAYERS = 9  # layers that are looked at from there, which stops short of a door's lintel
SOLID_LAYERS = 6  # of those, that make a cell a wall
UPPER_LAYERS = 3  # that suffice if they are the highest, as where furniture hides the rest
MIN_WALL_LENGTH = 1.5  # metres; anything shorter that stands free is a pillar, a plant or a person
Block = tuple[int, int]  # its column and row

_BITS = np.array([value.bit_count() for value in range(2**WALL_LAYERS)], np.uint8)
_IS_WALL = (_BITS >= SOLID_LAYERS) | (_BITS[np.arange(len(_BITS)) >> (WALL_LAYERS - UPPER_LAYERS)] == UPPER_LAYERS)


@dataclass(frozen=True)
class Window:
    """A rectangle of whole blocks. Its rasters are indexed [y, x]."""

    first: Block
    last: Block

    @property
    def corner(self) -> Array:
        return BLOCK * np.array(self.first)

    @property
    def shape(self) -> tuple[int, int]:
        return SIDE * (self.last[1] - self.first[1] + 1), SIDE * (self.last[0] - self.first[0] + 1)

    def cells(self, xy: Array) -> Array:
        """Convert (..., 2) places to the x and y of their cells, which may lie outside."""
        return np.floor((xy - self.corner) / CELL).clip(-30_000, 30_000).astype(np.int32)

    def holds(self, bounds: Array) -> Array:
        """Tell for (N, 2, 2 or 3) bounds whether each reaches into the window."""
        end = self.corner + CELL * np.array(self.shape[::-1])
        return np.asarray(((bounds[:, 1, :2] > self.corner) & (bounds[:, 0, :2] < end)).all(1))


class HeightGrid:
    """Each cell has a bit for each layer of height that holds a point. Only blocks with points take memory."""

    def __init__(self) -> None:
        self._blocks: dict[tuple[int, int, int], Array] = {}

    def add(self, points: Array) -> set[Block]:
        """Mark (P, 3) points, and return the blocks that this has changed."""
        cells = np.floor(points / (CELL, CELL, LAYER)).astype(np.int64)
        blocks, within = np.divmod(cells, (SIDE, SIDE, LAYERS))
        keys, changed = voxel_keys(blocks, 1), set()
        order = np.argsort(keys, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(points) else ():
            (column, row, level), (x, y, z) = blocks[rows[0]].tolist(), within[rows].T
            bits = self._blocks.setdefault((column, row, level), np.zeros((SIDE, SIDE), np.uint16))
            new = np.flatnonzero(bits[y, x] >> z & 1 == 0)
            if len(new):
                np.bitwise_or.at(bits, (y[new], x[new]), (1 << z[new]).astype(np.uint16))
                changed.add((column, row))
        return changed

    @property
    def blocks(self) -> set[Block]:
        return {(column, row) for column, row, _ in self._blocks}

    def cut(self, window: Window, floor: float) -> tuple[Array, Array, Array]:
        """Return masks of where the storey with this floor has any point, where it has floor, and where walls."""
        level, skipped = divmod(round(floor / LAYER) - 1, LAYERS)  # the floor is in the first two layers
        bits = np.zeros(window.shape, np.uint32)
        for x, y, up in product(range(window.shape[1] // SIDE), range(window.shape[0] // SIDE), range(2)):
            if (block := self._blocks.get((window.first[0] + x, window.first[1] + y, level + up))) is not None:
                bits[SIDE * y : SIDE * (y + 1), SIDE * x : SIDE * (x + 1)] |= block.astype(np.uint32) << LAYERS * up
        bits = bits >> skipped & 2 ** (1 + LOWEST_WALL + WALL_LAYERS) - 1
        upright = (bits >> 1 + LOWEST_WALL).astype(np.uint16)
        # A wall's points scatter over neighbouring cells, and a LiDAR's lie two cells apart.
        upright[1:] |= upright[:-1].copy()
        upright[:, 1:] |= upright[:, :-1].copy()
        return bits > 0, bits & 3 > 0, _without_posts(_IS_WALL[upright])


def _without_posts(walls: Array) -> Array:
    joined = cv2.dilate(walls.astype(np.uint8), np.ones((3, 3), np.uint8))
    _, patches, statistics, _ = cv2.connectedComponentsWithStats(joined)
    length = CELL * statistics[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(1)
    return np.asarray(walls & (length >= MIN_WALL_LENGTH)[patches])
