"""A volume's occupancy grid, marching rays through it, and its baked surface voxels. It runs on the CPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numba import njit

from cityvg_ros.fields.radiance.base import SOLID, Primitives
from cityvg_ros.fields.radiance.compositing import Fragments, tiles_of
from cityvg_ros.fields.radiance.projection import NEAR_M
from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.threads import spread

MAX_SAMPLES = 32  # of a ray
MIN_LIGHT = 0.005  # the transmittance at which a ray ends
AROUND = 2.5  # voxels before and behind a ray's known surface that are sampled even if they seem empty


class Rays(NamedTuple):
    start: Array  # (R, 3) float32
    direction: Array  # (R, 3) float32, of length 1
    stretch: Array  # (R,) metres along the ray for one along z
    surface: Array  # (R,) metres along the ray to its known depth; 0 where there is none

    @classmethod
    def through(cls, camera: Camera, pose: Array, pixels: Array, depth: Array | float = 0.0) -> Rays:
        """Return the rays through (R,) flat pixels. `pose` is local."""
        x, y = (pixels % camera.width - camera.cx) / camera.fx, (pixels // camera.width - camera.cy) / camera.fy
        stretch = np.sqrt(1 + x * x + y * y)
        direction = unit(np.stack([x, y, np.ones(len(x))], 1) @ pose[:3, :3].T)
        parts = np.tile(pose[:3, 3], (len(x), 1)), direction, stretch, stretch * depth
        return cls(*(part.astype(np.float32) for part in parts))


class Samples(NamedTuple):
    """Samples along rays, sorted by ray and then nearest first."""

    ray: Array  # (N,) uint32
    place: Array  # (N,) uint32: its rank on the ray
    distance: Array  # (N,) float32 metres along the ray
    voxel: Array  # (N,) uint32: brick * 8 + corner
    weight: Array  # (N,) float32, by the stored opacities


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def march(
    grid: Array, low: Array, voxel_m: float, alphas: Array, rays: Rays, offsets: Array, step: float
) -> tuple[Array, Array, Array, Array, Array]:
    """Return the fields of `Samples`, from steps of `step` voxels that begin at (R,) `offsets` of a step.

    `grid` holds the brick of each cell or -1, and starts at cell `low`. `alphas` is what one step absorbs in each
    voxel, 0 where it is empty. With steps shorter than a voxel, those in the same one make one sample.
    """
    size, count = len(offsets) * MAX_SAMPLES, 0
    ray, place, voxels = np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(size, np.uint32)
    distance, weight = np.empty(size, np.float32), np.empty(size, np.float32)
    at, way = np.empty(3), np.empty(3)  # in voxels from the grid's corner
    for r in range(len(offsets)):
        surface = rays.surface[r] / voxel_m
        enter, leave = NEAR_M / voxel_m, surface + AROUND if surface > 0 else 1e9
        for k in range(3):
            at[k] = rays.start[r, k] / voxel_m - 2 * low[k]
            way[k] = rays.direction[r, k] if abs(rays.direction[r, k]) > 1e-9 else 1e-9
            a, b = (0.01 - at[k]) / way[k], (2 * grid.shape[k] - 0.01 - at[k]) / way[k]
            enter, leave = max(enter, min(a, b)), min(leave, max(a, b))
        if not enter < leave or not grid.size:
            continue
        first, light = count, 1.0
        x0, y0, z0, dx, dy, dz = at[0], at[1], at[2], way[0], way[1], way[2]
        for i in range(int(np.ceil(enter / step - offsets[r])), int(np.ceil(leave / step - offsets[r]))):
            t = (i + offsets[r]) * step
            x, y, z = int(x0 + t * dx), int(y0 + t * dy), int(z0 + t * dz)
            brick = grid[np.uint64(x >> 1), np.uint64(y >> 1), np.uint64(z >> 1)]
            if brick < 0:
                continue
            voxel = brick * 8 + (x & 1) * 4 + (y & 1) * 2 + (z & 1)
            if alphas[voxel] == 0 and not (surface > 0 and t > surface - AROUND):
                continue
            if step >= 1 or count == first or voxels[count - 1] != voxel:
                if count - first == MAX_SAMPLES:
                    break
                ray[count], place[count], distance[count], voxels[count] = r, count - first, t * voxel_m, voxel
                weight[count] = 0
                count += 1
            weight[count - 1] += light * alphas[voxel]
            light *= 1 - alphas[voxel]
            if light < MIN_LIGHT and surface == 0:
                break
    return ray[:count], place[:count], distance[:count], voxels[:count], weight[:count]


FRESH = 0.4  # the opacity of a voxel that has not been baked
MAX_CELLS = 2**25  # of the dense grid
MARGIN = 8  # cells by which the grid outgrows its need
CORNERS = np.indices((2, 2, 2)).reshape(3, 8).T  # (8, 3)
_FIELDS = ("cells", "opacity", "color", "seen")


class Occupancy:
    """A sparse grid of bricks of 2x2x2 voxels. Too many bricks, or too wide a grid, double the voxels' size."""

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
        """Pack each voxel's size and place into one number. Places repeat every 2**19 voxels along an axis."""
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
        """Turn each brick into one voxel, with the values of its most seen one."""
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


STEP = 0.5  # voxels between two samples of the baked surface
BAKED_WIDTH = 320  # pixels, so that few voxels lie between the rays of a shot
MIN_WEIGHT = 0.12  # that a surface voxel has in some pixel of some shot
MIN_OPACITY = 0.1  # that a surface voxel has


class BakedSurface:
    """The voxels that were seen, as the occupancy holds them now; at most `cap`, the most seen."""

    def __init__(self, occupancy: Occupancy, cap: int, device: str) -> None:
        self._occupancy = occupancy
        voxels = np.flatnonzero((occupancy.seen >= MIN_WEIGHT) & (occupancy.opacity >= MIN_OPACITY))
        if len(voxels) > cap:
            voxels = voxels[np.argsort(-occupancy.seen[voxels], kind="stable")[:cap]]
        voxels = voxels[np.argsort(occupancy.ids(voxels))]
        opacity, color = occupancy.opacity[voxels].astype(np.float32), occupancy.color[voxels] / np.float32(255)
        parts = occupancy.ids(voxels), occupancy.centres(voxels), opacity, color
        self.primitives = Primitives(*(torch.tensor(part, device=device) for part in parts))
        self._rows, self._alphas = np.zeros(len(occupancy.seen), np.uint32), np.zeros(len(occupancy.seen), np.float32)
        self._rows[voxels], self._alphas[voxels] = np.arange(len(voxels)), _per_step(opacity)

    def fragments(self, camera: Camera, pose: Array) -> list[Fragments]:
        tiles = trace(self._occupancy, self._alphas, camera, pose)
        return [Fragments(tile.ray, self._rows[tile.voxel], tile.weight) for tile in tiles]


def mark_seen(occupancy: Occupancy, views: Sequence[tuple[Camera, Array]]) -> None:
    """Raise each voxel's `seen` to its weights in these views."""
    alphas, seen = _per_step(occupancy.opacity), occupancy.seen.astype(np.float32)
    for camera, pose in views:
        for tile in trace(occupancy, alphas, baking_camera(camera), pose):
            np.maximum.at(seen, tile.voxel, tile.weight)
    occupancy.seen = seen.astype(np.float16)


def baking_camera(camera: Camera) -> Camera:
    return camera.resized(BAKED_WIDTH, max(1, round(BAKED_WIDTH * camera.height / camera.width)))


def stored_depth(occupancy: Occupancy, camera: Camera, pose: Array) -> Array:
    """Render (H, W) depth by the stored opacities, fresh bricks included; 0 where they let the light through."""
    rays = Rays.through(camera, pose, np.arange(camera.width * camera.height))
    found = occupancy.march(rays, occupancy.opacity.astype(np.float32))
    opacity = np.bincount(found.ray, found.weight, len(rays.start))
    distance = np.bincount(found.ray, found.weight * found.distance, len(rays.start)) / np.maximum(opacity, SOLID)
    return (distance / rays.stretch * (opacity >= SOLID)).astype(np.float32).reshape(camera.height, camera.width)


def _per_step(opacity: Array) -> Array:
    return np.where(opacity >= MIN_OPACITY, 1 - (1 - opacity.astype(np.float32)) ** STEP, 0)


def trace(occupancy: Occupancy, alphas: Array, camera: Camera, pose: Array) -> list[Samples]:
    """March a camera's rays, and return the samples by tile, with `ray` as the flat pixel."""

    def tile(rows: tuple[int, int]) -> Samples:
        pixels = np.arange(rows[0] * camera.width, rows[1] * camera.width, dtype=np.uint32)
        found = occupancy.march(Rays.through(camera, pose, pixels), alphas, step=STEP)
        return found._replace(ray=pixels[found.ray])

    return spread(tile, tiles_of(camera))
