"""The functions of `splat_cpu`, by gsplat."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cityvg_ros.errors import one_line
from cityvg_ros.fields.radiance import splat_cpu
from cityvg_ros.fields.radiance.base import Weights
from cityvg_ros.fields.radiance.compositing import strongest_by_torch
from cityvg_ros.fields.radiance.projection import BLUR, NEAR_M
from cityvg_ros.fields.radiance.splat_cpu import MAX_ALPHA, Ellipsoids
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.models.runtime import check_close

PROBE_TOLERANCE = 0.02  # the relative error of gsplat's picture against the CPU splatter's


@cache
def gsplat_problem(device: str) -> str:
    """Say why gsplat cannot be used, or nothing. The first time on a machine, it compiles for some minutes."""
    row = torch.tensor([[0, 0, 1, 1, 0, 0, 0, 0.1, 0.2, 0.1]])
    ellipsoids, view = (
        Ellipsoids(row[:, :3], row[:, 3:7], row[:, 7:], row[:, 3] / 2),
        (Camera(16, 16, 16, 16, 7.5, 7.5), np.eye(4)),
    )
    try:
        with redirect_stdout(sys.stderr):
            from gsplat.cuda._backend import _C
        if _C is None:
            return "the CUDA toolkit's nvcc was not found"
        found = strongest(Ellipsoids(*(part.to(device) for part in ellipsoids)), *view).weight.cpu().numpy()
        check_close(found, splat_cpu.strongest(ellipsoids, *view).weight.numpy(), PROBE_TOLERANCE)
    except Exception as error:  # a compiler may fail in any way
        return one_line(error)
    return ""


def splat(ellipsoids: Ellipsoids, values: Tensor, camera: Camera, view: Array) -> tuple[Tensor, Tensor]:
    picture, opacity, _ = _rasterize(ellipsoids, values, camera, view)
    return picture[0], opacity[0, ..., 0]


def paint(ellipsoids: Ellipsoids, values: Tensor, camera: Camera, view: Array) -> Tensor:
    return splat(ellipsoids, values, camera, view)[0]


def strongest(ellipsoids: Ellipsoids, camera: Camera, view: Array) -> Weights:
    from gsplat import rasterize_to_indices_in_range

    meta = _rasterize(ellipsoids, ellipsoids.opacities[:, None], camera, view)[2]
    centres, conics, opacities = meta["means2d"], meta["conics"], meta["opacities"]  # (1, N, 2), (1, N, 3), (1, N)
    light = centres.new_ones(1, camera.height, camera.width)
    tiling = meta["tile_size"], meta["isect_offsets"], meta["flatten_ids"]
    rows, pixels, _ = rasterize_to_indices_in_range(
        0, 2**20, light, centres, conics, opacities, camera.width, camera.height, *tiling
    )
    return rank(torch.cat([centres[0], conics[0], opacities[0, :, None]], 1), rows.long(), pixels.long(), camera)


def rank(splats: Tensor, rows: Tensor, pixels: Tensor, camera: Camera) -> Weights:
    """Keep the strongest of (F,) fragments of (N, 6) splats, which are listed by pixel and then nearest first."""
    x, y, a, b, c, opacity = splats[rows].unbind(1)  # (F,)
    dx, dy = pixels % camera.width + 0.5 - x, pixels // camera.width + 0.5 - y
    alpha = (opacity * torch.exp(-0.5 * (a * dx * dx + c * dy * dy) - b * dx * dy)).clamp(max=MAX_ALPHA)
    first = torch.searchsorted(pixels, pixels)  # (F,) where each one's pixel begins
    dimming = torch.log1p(-alpha).double()
    before = dimming.cumsum(0) - dimming
    weight = alpha * (before - before[first]).exp().float()
    return strongest_by_torch(pixels, rows, weight, camera)


def _rasterize(
    ellipsoids: Ellipsoids, values: Tensor, camera: Camera, view: Array
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    from gsplat import rasterization

    lens = camera.matrix
    lens[:2, 2] += 0.5  # gsplat's pixel centres are at halves
    both = values.new_tensor(np.append(view, lens))  # in one copy
    views, lenses = both[:16].view(1, 4, 4), both[16:].view(1, 3, 3)
    return rasterization(
        *ellipsoids, values, views, lenses, camera.width, camera.height, near_plane=NEAR_M, eps2d=BLUR, packed=False
    )
