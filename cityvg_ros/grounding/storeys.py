"""The map cloud, flattened onto a floor. That takes a pass over all its points, so the result is kept."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import grown
from cityvg_ros.grounding.occupancy import Lattice, overlap

LEVEL = 0.05  # metres in one step of a layer of heights
STEP_HEIGHT = 0.1  # points nearer to the floor are the floor
SIGHT_HEIGHT = 1.6  # points higher up are lamps and lintels, which hide nothing
SAME_FLOOR = 0.03  # metres
KEPT_AROUND = 50.0  # metres that are flattened beyond what is needed
# Depth cameras leave stray points in mid-air. A patch is a speck if it is smaller, and has nothing lower, than this.
SPECK_AREA, SPECK_HEIGHT = 0.15, 0.3


@dataclass(frozen=True, eq=False)
class _Storey:
    level: float
    bounds: Array  # (2, 2) all points within them are in it
    lattice: Lattice
    layers: Array


class Storeys:
    def __init__(self, cloud: Array, robot_height: float) -> None:
        self._cloud, self._height = cloud, robot_height
        self.extent = np.array([[end(cloud[:, axis]) for axis in (0, 1)] for end in (np.min, np.max)])
        self._kept: list[_Storey] = []

    def cut(self, level: float, window: Array, cell: float) -> Array:
        """(4, H, W) uint8 over a (2, 2) window: seen floor, obstacles, their heights, and specks."""
        storey, lattice = self._covering(level, window, cell), Lattice.over(window, cell)
        x, y = storey.lattice.cells(lattice.corner + cell / 2)
        layers = np.zeros((4, *lattice.shape), np.uint8)
        part = storey.layers[:, max(y, 0) : max(y + lattice.shape[0], 0), max(x, 0) : max(x + lattice.shape[1], 0)]
        layers[:, max(-y, 0) :, max(-x, 0) :][:, : part.shape[1], : part.shape[2]] = part
        return layers

    def _covering(self, level: float, window: Array, cell: float) -> _Storey:
        for storey in self._kept:
            covers = (storey.bounds[0] <= window[0]).all() and (storey.bounds[1] >= window[1]).all()
            if covers and abs(storey.level - level) <= SAME_FLOOR:
                return storey
        bounds = grown(window, KEPT_AROUND)
        lattice = Lattice.over(overlap(bounds, self.extent), cell)
        storey = _Storey(level, bounds, lattice, self._flatten(level, lattice))
        self._kept = [storey, *self._kept[:3]]
        return storey

    def _flatten(self, level: float, lattice: Lattice) -> Array:
        above = self._cloud[:, 2] - level
        rows = np.flatnonzero((above >= -STEP_HEIGHT) & (above < max(self._height, SIGHT_HEIGHT)))
        cells = lattice.cells(self._cloud[rows, :2])
        inside = lattice.holds(cells)
        flat, above = (cells[:, 1] * lattice.shape[1] + cells[:, 0])[inside], above[rows[inside]]
        floor, obstacles, heights, specks = layers = np.zeros((4, lattice.shape[0] * lattice.shape[1]), np.uint8)
        floor[flat[above <= STEP_HEIGHT]] = 1
        obstacles[flat[(above > STEP_HEIGHT) & (above < self._height)]] = 1
        np.maximum.at(heights, flat, np.where(above < SIGHT_HEIGHT, above / LEVEL, 0).clip(0).astype(np.uint8))

        count, patches = cv2.connectedComponents(
            cv2.dilate(obstacles.reshape(lattice.shape), np.ones((2, 2), np.uint8))
        )
        patches, marked = patches.ravel(), np.flatnonzero(obstacles)
        is_speck = np.bincount(patches[marked], minlength=count) * lattice.cell**2 < SPECK_AREA
        is_speck[patches[flat[(above > STEP_HEIGHT) & (above < SPECK_HEIGHT)]]] = False
        stray = marked[is_speck[patches[marked]]]
        obstacles[stray], heights[stray], specks[stray] = 0, 0, 1
        return layers.reshape(4, *lattice.shape)
