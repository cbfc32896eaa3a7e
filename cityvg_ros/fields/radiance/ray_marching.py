"""Marching rays through a grid of bricks: by a numba kernel on a CPU, and by torch on a GPU."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.nn.functional import pad

from cityvg_ros.fields.radiance.projection import NEAR_M
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera

MAX_SAMPLES = 32  # of a ray
MIN_LIGHT = 0.005  # the transmittance at which a ray ends
AROUND = 2.5  # voxels before and behind a ray's known surface that are sampled even if they seem empty
ENDLESS = 1e9  # voxels along a ray with no known surface
CUDA_STEPS = 2**22  # of all rays together, that torch takes at once


class Rays(NamedTuple):
    start: Tensor  # (R, 3) float32
    direction: Tensor  # (R, 3) float32, of length 1
    stretch: Tensor  # (R,) metres along the ray for one along z
    surface: Tensor  # (R,) metres along the ray to its known depth; 0 where there is none

    @classmethod
    def through(cls, camera: Camera, pose: Array, pixels: Tensor) -> Rays:
        """Return the rays through (R,) flat pixels of one view, on their device. `pose` is local."""
        return cls.of_views(pixels.new_tensor(view_row(camera, pose)[None], dtype=torch.float64), pixels[None], 0.0)

    @classmethod
    def of_views(cls, views: Tensor, pixels: Tensor, depth: Tensor | float) -> Rays:
        """Return the rays through (S, N) flat pixels with that depth, of (S, 17) views that `view_row` gives."""
        width, fx, fy, cx, cy = views[:, :5, None].unbind(1)  # (S, 1)
        turn, start = views[:, 5:].unflatten(1, (3, 4)).split(3, 2)  # (S, 3, 3), (S, 3, 1)
        rows = ((pixels.double() + 0.5) / width).floor()
        x, y = (pixels - rows * width - cx) / fx, (rows - cy) / fy  # (S, N)
        stretch = (1 + x * x + y * y).sqrt()
        direction = (turn @ torch.stack([x, y, torch.ones_like(x)], 1) / stretch[:, None]).float().mT  # (S, N, 3)
        parts = start.float().mT.expand_as(direction), direction, stretch.float(), (stretch * depth).float()
        return cls(*(part.flatten(0, 1).contiguous() for part in parts))


def view_row(camera: Camera, pose: Array) -> Array:
    """Pack a camera and its local pose into (17,) float64 numbers, which reach a device in one copy."""
    return np.append((camera.width, camera.fx, camera.fy, camera.cx, camera.cy), pose[:3])


class Samples(NamedTuple):
    """Samples along rays, sorted by ray and then nearest first."""

    ray: Tensor  # (N,) int32
    place: Tensor  # (N,) int32: its rank on the ray
    distance: Tensor  # (N,) float32 metres along the ray
    voxel: Tensor  # (N,) int32: brick * 8 + corner
    weight: Tensor  # (N,) float32, by the stored opacities


def march(
    grid: Tensor, low: Tensor, voxel_m: float, alphas: Tensor, rays: Rays, offsets: Tensor, step: float
) -> Samples:
    """Sample rays in steps of `step` voxels that begin at (R,) `offsets` of a step.

    `grid` holds the brick of each cell or -1, and starts at cell `low`. `alphas` is what one step absorbs in each
    voxel, 0 where it is empty. With steps shorter than a voxel, those in the same one make one sample.
    """
    if not grid.is_cpu:
        return march_by_torch(grid, low, voxel_m, alphas, rays, offsets, step)
    arrays = Rays(*(part.numpy() for part in rays))
    found = _march(grid.numpy(), low.numpy(), voxel_m, alphas.numpy(), arrays, offsets.numpy(), step)
    return Samples(*(torch.from_numpy(part.view(np.int32) if part.dtype == np.uint32 else part) for part in found))


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _march(
    grid: Array, low: Array, voxel_m: float, alphas: Array, rays: Any, offsets: Array, step: float
) -> tuple[Array, Array, Array, Array, Array]:
    """Return the fields of `Samples`. `rays` holds arrays."""
    size, count = len(offsets) * MAX_SAMPLES, 0
    ray, place, voxels = np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(size, np.uint32)
    distance, weight = np.empty(size, np.float32), np.empty(size, np.float32)
    at, way = np.empty(3), np.empty(3)  # in voxels from the grid's corner
    for r in range(len(offsets)):
        surface = rays.surface[r] / voxel_m
        enter, leave = NEAR_M / voxel_m, surface + AROUND if surface > 0 else ENDLESS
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


def march_by_torch(
    grid: Tensor, low: Tensor, voxel_m: float, alphas: Tensor, rays: Rays, offsets: Tensor, step: float
) -> Samples:
    """March on any device. All rays take as many steps as the longest needs, and those that count are picked out."""
    at = rays.start / voxel_m - 2 * low  # (R, 3) voxels from the grid's corner
    way = torch.where(rays.direction.abs() > 1e-9, rays.direction, 1e-9)
    surface = rays.surface[:, None] / voxel_m  # (R, 1)
    near = (0.01 - at) / way
    far = torch.stack([2 * size - 0.01 - at[:, k] for k, size in enumerate(grid.shape)], 1) / way
    enter = torch.minimum(near, far).amax(1, keepdim=True).clamp(min=NEAR_M / voxel_m)
    leave = torch.maximum(near, far).amin(1, keepdim=True).minimum(torch.where(surface > 0, surface + AROUND, ENDLESS))
    first, last = ((each / step - offsets[:, None]).ceil() for each in (enter, leave))  # (R, 1)
    longest = int((last - first).max()) if len(alphas) and len(offsets) else 0
    if longest <= 0:
        nothing = offsets[:0]
        return Samples(nothing.int(), nothing.int(), nothing, nothing.int(), nothing)
    steps, count, parts = torch.arange(longest, device=grid.device), max(1, CUDA_STEPS // longest), []
    for begin in range(0, len(offsets), count):
        some = slice(begin, begin + count)
        t = (first[some] + steps + offsets[some, None]) * step  # (r, T)
        x, y, z = (
            torch.addcmul(at[some, k, None], t, way[some, k, None]).clamp(0, 2 * size - 1).int()
            for k, size in enumerate(grid.shape)
        )
        brick = grid[x >> 1, y >> 1, z >> 1]
        voxel = brick.clamp(min=0) * 8 + (x & 1) * 4 + (y & 1) * 2 + (z & 1)
        alpha, is_known = alphas[voxel], surface[some] > 0
        is_taken = (alpha > 0) | (is_known & (t > surface[some] - AROUND))
        is_taken &= (brick >= 0) & (steps < last[some] - first[some])
        light = pad((1 - alpha * is_taken).cumprod(1), (1, 0), value=1)[:, :-1]
        is_taken &= is_known | (light >= MIN_LIGHT)
        parts.append(_samples(is_taken, voxel, t * voxel_m, light * alpha, begin, merges=step < 1))
    return Samples(*map(torch.cat, zip(*parts, strict=True)))


def _samples(is_taken: Tensor, voxel: Tensor, distance: Tensor, weight: Tensor, begin: int, merges: bool) -> Samples:
    """List the (r, T) steps that are taken on the rays from `begin`. With `merges`, those in one voxel are summed."""
    is_new = is_taken
    if merges:
        is_new = is_taken & ~pad(is_taken[:, :-1] & (voxel[:, 1:] == voxel[:, :-1]), (1, 0))
    place = is_new.cumsum(1) - 1
    sums = weight.new_zeros(len(weight), MAX_SAMPLES + 1).scatter_add_(
        1, place.clamp(0, MAX_SAMPLES), weight * is_taken
    )
    ray, at = (is_new & (place < MAX_SAMPLES)).nonzero().unbind(1)  # (N,)
    place = place[ray, at]
    return Samples((ray + begin).int(), place.int(), distance[ray, at], voxel[ray, at], sums[ray, place])
