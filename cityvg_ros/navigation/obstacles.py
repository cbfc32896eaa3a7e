"""The points that may block a robot: the map cloud flattened onto a floor, and the keyframes' depths at edges."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from cityvg_ros.errors import MapError
from cityvg_ros.geometry.arrays import Array, one_per_voxel, voxel_keys
from cityvg_ros.geometry.boxes import grown
from cityvg_ros.geometry.transforms import apply
from cityvg_ros.navigation.occupancy import Grid, overlap
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.change_store import read_rewrite
from cityvg_ros.scene.storage.database import Connection, read_info, snapshot

LEVEL = 0.05  # metres in one step of a layer of heights
STEP_HEIGHT = 0.1  # metres; points nearer to the floor are the floor
SIGHT_HEIGHT = 1.6  # metres; points higher up are lamps and lintels, which hide nothing
SAME_FLOOR = 0.03  # metres by which two heights of one floor may differ
KEPT_AROUND = 50.0  # metres that are flattened beyond what is needed
# Depth cameras leave stray points in mid-air. A patch is such a speck if it:
SPECK_AREA = 0.15  # covers fewer square metres than this
SPECK_HEIGHT = 0.3  # and has no point nearer to the floor than this many metres


@dataclass(frozen=True, eq=False)
class _Storey:
    level: float
    bounds: Array  # (2, 2) all points within them are in it
    lattice: Grid
    layers: Array


class StoreyGrids:
    """Flattens a point cloud into grids, one for each floor height, and keeps the latest few."""

    def __init__(self, cloud: Array, robot_height: float) -> None:
        self._cloud, self._height = cloud, robot_height
        self.extent = np.array([[end(cloud[:, axis]) for axis in (0, 1)] for end in (np.min, np.max)])
        self._kept: list[_Storey] = []

    def cut(self, level: float, window: Array, cell: float) -> Array:
        """Return (4, H, W) uint8 layers over a (2, 2) window: seen floor, obstacles, their heights, and specks."""
        storey, lattice = self._covering(level, window, cell), Grid.over(window, cell)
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
        lattice = Grid.over(overlap(bounds, self.extent), cell)
        storey = _Storey(level, bounds, lattice, self._flatten(level, lattice))
        self._kept = [storey, *self._kept[:3]]
        return storey

    def _flatten(self, level: float, lattice: Grid) -> Array:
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


VOXEL_METRES = 0.03  # side of the voxels that each keep one point
EDGE_WIDTH = 0.012  # share of an image's width within which depth must change for a pixel to be at an edge
EDGE_STEP = 0.05  # share of the depth by which it must change
LATEST = 120  # keyframes that are read at once, at most
MAX_POINTS = 2_000_000  # the oldest go first


class EdgePoints:
    """Raw points at the depth edges of keyframes, where the cloud may lack thin things. Each keyframe is read once."""

    def __init__(self) -> None:
        self._basis: tuple[Path, str, int] | None = None
        self._next, self._points = 0, np.empty((0, 3))

    def of(self, path: Path) -> Array:
        """Return (P, 3) points, one for each voxel. They only rank places, so a map that cannot be read has none."""
        with suppress(MapError), snapshot(path) as connection:
            if (basis := (path, read_info(connection).uuid, read_rewrite(connection, "poses"))) != self._basis:
                self._basis, self._next, self._points = basis, 0, np.empty((0, 3))
            if ids := keyframe_store.list_ids(connection, self._next)[-LATEST:]:
                points = np.concatenate([self._points, *(_read_edge_points(connection, id_) for id_ in ids)])
                first = one_per_voxel(points, VOXEL_METRES)
                self._next, self._points = ids[-1] + 1, points[np.sort(first)[-MAX_POINTS:]]
            return self._points
        return np.empty((0, 3))


def _read_edge_points(connection: Connection, id_: int) -> Array:
    depth, camera, world_from_camera = keyframe_store.read_depth(connection, id_)
    window = np.ones((max(round(EDGE_WIDTH * camera.width), 3) | 1,) * 2, np.uint8)
    rows = np.flatnonzero((cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, window) > EDGE_STEP * depth) & (depth > 0))
    (v, u), z = np.divmod(rows, camera.width), depth.ravel()[rows]
    local = np.stack([(u - camera.cx) * z / camera.fx, (v - camera.cy) * z / camera.fy, z], 1)
    points = apply(world_from_camera, local)
    return np.asarray(points[np.diff(voxel_keys(points, VOXEL_METRES), prepend=-1) != 0])
