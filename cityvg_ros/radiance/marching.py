"""Walking rays through the occupied voxels of a volume. It runs on the CPU for every device."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import njit

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.radiance.projection import NEAR_M

MAX_SAMPLES = 32  # of a ray
MIN_LIGHT = 0.005
AROUND = 2.5  # voxels before and behind a ray's known surface that are sampled even if they seem empty


class Rays(NamedTuple):
    start: Array  # (R, 3) float32
    direction: Array  # (R, 3) float32, of length 1
    stretch: Array  # (R,) metres along the ray for one along z
    surface: Array  # (R,) metres along the ray to its known depth; 0 where there is none

    @classmethod
    def through(cls, camera: Camera, pose: Array, pixels: Array, depth: Array | float = 0.0) -> Rays:
        """Those of (R,) flat pixels. `pose` is local."""
        x, y = (pixels % camera.width - camera.cx) / camera.fx, (pixels // camera.width - camera.cy) / camera.fy
        stretch = np.sqrt(1 + x * x + y * y)
        direction = unit(np.stack([x, y, np.ones(len(x))], 1) @ pose[:3, :3].T)
        parts = np.tile(pose[:3, 3], (len(x), 1)), direction, stretch, stretch * depth
        return cls(*(part.astype(np.float32) for part in parts))


class Samples(NamedTuple):
    """By ray, and nearest first."""

    ray: Array  # (N,) uint32
    place: Array  # (N,) uint32: its rank on the ray
    distance: Array  # (N,) float32 metres along the ray
    voxel: Array  # (N,) uint32: brick * 8 + corner
    weight: Array  # (N,) float32, by the stored opacities


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def march(
    grid: Array, low: Array, voxel_m: float, alphas: Array, rays: Rays, offsets: Array, step: float
) -> tuple[Array, Array, Array, Array, Array]:
    """The fields of `Samples`, from steps of `step` voxels that begin at (R,) `offsets` of a step.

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
