"""The CPU splatter. It gives the pictures and gradients of gsplat's classic mode."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor

from cityvg_ros.fields.radiance import compositing
from cityvg_ros.fields.radiance.base import Weights
from cityvg_ros.fields.radiance.compositing import Fragments, enlarged
from cityvg_ros.fields.radiance.projection import project, project_backward
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.threads import spread

MIN_ALPHA = 1 / 255  # below which a fragment is skipped
MAX_ALPHA = 0.999  # at which a fragment's is capped
MIN_LIGHT = 1e-4  # the transmittance at which a pixel is finished


class Ellipsoids(NamedTuple):
    """Gaussians in front of a camera."""

    means: Tensor  # (N, 3)
    quats: Tensor  # (N, 4) unit w, x, y, z
    scales: Tensor  # (N, 3) standard deviations
    opacities: Tensor  # (N,)


def splat(ellipsoids: Ellipsoids, values: Tensor, camera: Camera, view: Array) -> tuple[Tensor, Tensor]:
    """Render (N, C) values as (H, W, C) and (H, W) opacity, with gradients. `view` is `camera_from_scene`."""
    picture = _Splat.apply(camera, view, torch.cat([values, values.new_ones(len(values), 1)], 1), *ellipsoids)
    return picture[..., :-1], picture[..., -1]


def paint(ellipsoids: Ellipsoids, values: Tensor, camera: Camera, view: Array) -> Tensor:
    return torch.from_numpy(compositing.composite(_Raster(ellipsoids, camera, view).tiles, _array(values), camera))


def strongest(ellipsoids: Ellipsoids, camera: Camera, view: Array) -> Weights:
    return compositing.strongest(_Raster(ellipsoids, camera, view).tiles, camera)


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.detach().numpy())


class _Raster:
    def __init__(self, ellipsoids: Ellipsoids, camera: Camera, view: Array) -> None:
        means, quats, scales, opacities = map(_array, ellipsoids)
        # Here a pixel's centre is at its index plus a half.
        lens = np.array([camera.fx, camera.fy, camera.cx + 0.5, camera.cy + 0.5, camera.width, camera.height])
        self.inputs = means, quats, scales, view, lens
        self.splats = project(means, quats, scales, opacities, view, lens)
        order = _nearest_first(means, view)
        reach = _reach(self.splats, order)
        traced = spread(
            lambda rows: _trace(self.splats, order, reach, *rows, camera.width), compositing.tiles_of(camera)
        )
        self.tiles, self.alphas = [Fragments(*tile[:3]) for tile in traced], [tile[3] for tile in traced]


class _Splat(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, camera: Camera, view: Array, values: Tensor, *ellipsoids: Tensor) -> Tensor:
        ctx.raster, ctx.values = _Raster(Ellipsoids(*ellipsoids), camera, view), _array(values)
        return torch.from_numpy(compositing.composite(ctx.raster.tiles, ctx.values, camera))

    @staticmethod
    def backward(ctx: Any, d_picture: Tensor) -> tuple[Tensor | None, ...]:
        raster, values, (_, width, channels) = ctx.raster, ctx.values, d_picture.shape
        shared = raster.splats, values, _array(d_picture).reshape(-1, channels), width, (0,) * channels
        parts = spread(lambda tile: _trace_backward(*tile, *shared), zip(raster.tiles, raster.alphas, strict=True))
        rows, sums = (torch.from_numpy(np.concatenate(part)) for part in zip(*parts, strict=True))
        totals = torch.zeros(len(values), 6 + channels).index_add_(0, rows.long(), sums).numpy()
        gradients = totals[:, 6:], *project_backward(*raster.inputs, totals), totals[:, 5]
        return None, None, *map(torch.from_numpy, gradients)


def _nearest_first(means: Array, view: Array) -> Array:
    """Sort by depth. Positive floats sort as their bits do, and keys that hold the row beat an argsort."""
    depth = (means @ view[2, :3].astype(np.float32) + np.float32(view[2, 3])).view(np.uint32)
    return np.sort(depth.astype(np.int64) << 32 | np.arange(len(means))).astype(np.uint32)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _reach(splats: Array, order: Array) -> Array:
    """Return (N, 3), in `order`: each splat's top and bottom, and the exponent at which it fades out."""
    reach = np.empty((len(order), 3), np.float32)
    for i, n in enumerate(order):
        y, a, b, c = splats[n, 1], splats[n, 2], splats[n, 3], splats[n, 4]
        limit = np.log(max(splats[n, 5] / MIN_ALPHA, 1.0))
        half = np.sqrt(2 * limit * a / max(a * c - b * b, 1e-20))
        reach[i, 0], reach[i, 1], reach[i, 2] = y - 0.5 - half, y - 0.5 + half, limit
    return reach


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _trace(splats: Array, order: Array, reach: Array, top: int, bottom: int, width: int) -> tuple[Array, ...]:
    """Rasterise one tile into fragments and their alphas. A splat's fragments are consecutive."""
    area, count = (bottom - top) * width, 0
    light = np.ones(area, np.float32)
    pixels, rows = np.empty(64 * area, np.uint32), np.empty(64 * area, np.uint32)
    weights, alphas = np.empty(64 * area, np.float32), np.empty(64 * area, np.float32)
    for i, n in enumerate(order):
        if reach[i, 1] < top or reach[i, 0] > bottom - 1:
            continue
        if count + area > len(pixels):
            pixels, rows = enlarged(pixels, 2 * len(pixels)), enlarged(rows, 2 * len(rows))
            weights, alphas = enlarged(weights, len(pixels)), enlarged(alphas, len(pixels))
        x, y, a, b, c = splats[n, 0] - 0.5, splats[n, 1] - 0.5, splats[n, 2], splats[n, 3], splats[n, 4]
        narrowing = np.exp(-a)
        for line in range(int(np.ceil(max(reach[i, 0], top))), int(min(reach[i, 1], bottom - 1)) + 1):
            dy = line - y
            middle, half = x - b * dy / a, np.sqrt(max((b * b - a * c) * dy * dy + 2 * a * reach[i, 2], 0.0)) / a
            left, right = np.ceil(max(middle - half, 0.0)), np.floor(min(middle + half, width - 1.0))
            if left > right:
                continue
            # Along a line, the ratio of neighbouring values of a Gaussian is a geometric series.
            dx = left - x
            value = splats[n, 5] * np.exp(np.float32(-0.5 * (a * dx * dx + c * dy * dy) - b * dx * dy))
            ratio = np.exp(np.float32(-a * (dx + 0.5) - b * dy))
            for at in range((line - top) * width + int(left), (line - top) * width + int(right) + 1):
                here, slot = np.uint64(at), np.uint64(count)
                alpha, before = min(value, np.float32(MAX_ALPHA)), light[here]
                after = before - before * alpha
                pixels[slot], rows[slot], weights[slot], alphas[slot] = at + top * width, n, before * alpha, alpha
                light[here] = after if after > np.float32(MIN_LIGHT) else np.float32(0)
                count += after > np.float32(MIN_LIGHT)
                value, ratio = value * ratio, ratio * narrowing
    return pixels[:count], rows[:count], weights[:count], alphas[:count]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _trace_backward(
    tile: Fragments, alphas: Array, splats: Array, values: Array, d_pixels: Array, width: int, lanes: tuple[int, ...]
) -> tuple[Array, Array]:
    """Return the splats in a tile, and for each the gradients of its 6 numbers and of its values."""
    pixels, rows, weights = tile
    runs = np.count_nonzero(rows[1:] != rows[:-1]) + min(len(rows), 1)
    found, sums = np.empty(runs, np.uint32), np.zeros((runs, 6 + len(lanes)), np.float32)
    behind = np.zeros(len(d_pixels), np.float32)  # what farther splats add to the loss
    f, zero, half = len(rows) - 1, np.float32(0), np.float32(0.5)
    for run in range(runs):
        found[run] = n = rows[f]
        m = mx = my = mxx = mxy = myy = zero  # moments of the gradient by log alpha
        while f >= 0 and rows[np.uint64(f)] == n:
            pixel, weight, alpha = pixels[np.uint64(f)], weights[np.uint64(f)], alphas[np.uint64(f)]
            own = zero
            for channel in range(len(lanes)):
                own += d_pixels[pixel, channel] * values[n, channel]
                sums[run, 6 + channel] += weight * d_pixels[pixel, channel]
            d_log = own * weight - behind[pixel] * alpha / (np.float32(1) - alpha)
            d_log = d_log if alpha < np.float32(MAX_ALPHA) else zero
            behind[pixel] += own * weight
            line = np.uint32(pixel) // np.uint32(width)
            dx, dy = np.float32(pixel - line * width) + half - splats[n, 0], np.float32(line) + half - splats[n, 1]
            m, mx, my = m + d_log, mx + d_log * dx, my + d_log * dy
            mxx, mxy, myy = mxx + d_log * dx * dx, mxy + d_log * dx * dy, myy + d_log * dy * dy
            f -= 1
        sums[run, 0], sums[run, 1] = splats[n, 2] * mx + splats[n, 3] * my, splats[n, 3] * mx + splats[n, 4] * my
        sums[run, 2], sums[run, 3], sums[run, 4], sums[run, 5] = -half * mxx, -mxy, -half * myy, m / splats[n, 5]
    return found, sums
