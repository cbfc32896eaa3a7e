"""New Gaussians from a view's depth, and the free space in which none may be guessed. It runs on any device."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from cityvg_ros.fields.radiance.base import Pictures, unproject
from cityvg_ros.fields.radiance.gaussian_parameters import SPREAD
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import invert

STRIDE = 2  # pixels between seeds
MAX_STRETCH = 3.0  # of a seed on a slanted surface
SURE_LOGIT = 2.0  # of the opacity of a seed on measured depth
GUESSED_LOGIT = -0.5  # the same on guessed depth
MIN_THICKNESS = 0.3  # pixels, that of a seed


def seed_pixels(camera: Camera, depth: Tensor, spacing_m: float) -> tuple[Tensor, Tensor]:
    """Return (H, W) whether each pixel may have a seed, and the (H, W) pixels from there to the next seed.

    A pixel's stride is the least power of two that keeps seeds `spacing_m` apart.
    """
    strides = (spacing_m * camera.fx / depth.clamp(min=1e-3)).clamp(min=STRIDE).log2().ceil().exp2().round().long()
    columns, rows = (torch.arange(size, device=depth.device) for size in (camera.width, camera.height))
    return (depth > 0) & ((rows[:, None] | columns) & (strides - 1) == 0), strides


def seeds(camera: Camera, pose: Array, pictures: Pictures, pixels: Tensor, strides: Tensor) -> Tensor:
    """Return (N, 14) discs in the surface of the pictures' depth at (N,) flat pixels. `pose` is local."""
    points = unproject(camera, pictures.depth).flatten(0, 1)  # (H W, 3)
    centres = points.index_select(0, pixels)  # (N, 3)
    pixel_m = centres[:, 2:] / camera.fx  # (N, 1)
    across, down = (_tangent(camera, points, pixels, pixel_m, axis).double() for axis in (0, 1))  # (N, 3) a pixel
    first, normal = normalize(across), normalize(torch.linalg.cross(across, down))
    second = torch.linalg.cross(normal, first)
    sizes = pad(torch.stack([across.norm(dim=1), (down * second).sum(1)], 1), (0, 1))  # (N, 3)
    turn, shift = across.new_tensor(pose[:3]).split(3, 1)  # (3, 3), (3, 1)
    columns = (
        centres.double() @ turn.T + shift.T,
        _quaternions(*(axis @ turn.T for axis in (first, second, normal))),
        (
            SPREAD
            * strides.take(pixels)[:, None].double()
            * sizes.clamp(MIN_THICKNESS * pixel_m, MAX_STRETCH * pixel_m)
        ).log(),
        GUESSED_LOGIT + (SURE_LOGIT - GUESSED_LOGIT) * pictures.trust.take(pixels)[:, None],
        pictures.color.flatten(0, 1).index_select(0, pixels) / 255,
    )
    return torch.cat([column.float() for column in columns], 1)


def _tangent(camera: Camera, points: Tensor, pixels: Tensor, pixel_m: Tensor, axis: int) -> Tensor:
    """Return the surface's step for one pixel along x or y, from a side with no edge; else one facing the camera."""
    if axis:
        place, size, flat_step = pixels // camera.width, camera.height, camera.width
    else:
        place, size, flat_step = pixels % camera.width, camera.width, 1
    best, least = pad(pixel_m, (axis, 2 - axis)), 2 * MAX_STRETCH * pixel_m[:, 0]
    centres = points.index_select(0, pixels)
    for step in (-STRIDE, STRIDE):
        slope = (points.index_select(0, (pixels + step * flat_step).clamp(0, len(points) - 1)) - centres) / step
        length = torch.where((place >= -step) & (place < size - step), slope.norm(dim=1), torch.inf)  # (N,)
        best, least = torch.where((length < least)[:, None], slope, best), torch.minimum(length, least)
    return best


def _quaternions(first: Tensor, second: Tensor, third: Tensor) -> Tensor:
    """Turn the (N, 3) columns of rotation matrices into (N, 4) unit w, x, y, z, by Shepperd's method."""
    (a, d, g), (b, e, h), (c, f, i) = first.unbind(1), second.unbind(1), third.unbind(1)
    squares = torch.stack([1 + a + e + i, 1 + a - e - i, 1 - a + e - i, 1 - a - e + i], 1)  # (N, 4)
    (ww, xx, yy, zz), wx, wy, wz, xy, xz, yz = squares.unbind(1), h - f, c - g, d - b, b + d, c + g, f + h
    products = torch.stack([ww, wx, wy, wz, wx, xx, xy, xz, wy, xy, yy, yz, wz, xz, yz, zz]).view(4, 4, -1)
    return normalize(products.gather(0, squares.argmax(1).expand(1, 4, -1))[0].T.contiguous())


FREE_VIEWS = 128  # the latest views whose free space is remembered
SKIP = 4  # pixels between the depths that are remembered
CPU_PAIRS = 2**16  # of a view and a point that are tested at once, which stay in a CPU's cache
CUDA_PAIRS = 2**22  # the same on a GPU


class FreeSpace:
    """Remembers what recent views saw to be empty, so that no Gaussian is guessed there."""

    def __init__(self) -> None:
        self._views: dict[bytes, tuple[Tensor, Tensor]] = {}  # oldest first

    def add(self, camera: Camera, pose: Array, free: Tensor) -> None:
        """Remember a view's (H, W) depth up to which each pixel is empty."""
        projection = np.diag([1 / SKIP, 1 / SKIP, 1]) @ camera.matrix @ invert(pose)[:3]  # (3, 4)
        self._views[pose.tobytes()] = free.new_tensor(projection), pad(free[::SKIP, ::SKIP], (1, 1, 1, 1))
        if len(self._views) > FREE_VIEWS:
            del self._views[next(iter(self._views))]

    def holds(self, points: Tensor) -> Tensor:
        """Return (N,) whether each of (N, 3) points lies in some view's free space."""
        inside = points.new_zeros(len(points), dtype=torch.bool)
        count = max(1, (CPU_PAIRS if points.is_cpu else CUDA_PAIRS) // max(len(points), 1))
        for height, width in {free.shape for _, free in self._views.values()}:
            views = [view for view in self._views.values() if view[1].shape == (height, width)]
            for first in range(0, len(views), count):
                projection, free = map(torch.stack, zip(*views[first : first + count], strict=True))
                projection = projection.transpose(0, 1).flatten(0, 1)  # (3 V, 4)
                x, y, z = torch.addmm(projection[:, 3:], projection[:, :3], points.T).unflatten(0, (3, -1))  # (V, N)
                ahead = z.clamp(min=1e-6)
                rows, columns = (y / ahead + 1.5).clamp_(0, height - 1), (x / ahead + 1.5).clamp_(0, width - 1)
                limit = free.flatten(1).gather(1, columns.floor_().add_(rows.floor_(), alpha=width).long())
                inside |= torch.minimum(z, limit - z).amax(0) > 0
        return inside
