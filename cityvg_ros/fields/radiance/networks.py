"""The networks of Instant-NGP and NeRF: a hash or frequency encoding of position, and the MLP after it."""

from __future__ import annotations

import math
from itertools import pairwise, product
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.runtime import pick_precision
from cityvg_ros.threads import spread

# The primes of Instant-NGP's spatial hash.
_PRIME_Y = 2654435761
_PRIME_Z = 805459861


class HashGrid(nn.Module):
    """Instant-NGP's multiresolution hash encoding: (N, 3) metres to (N, levels * features), coarsest first."""

    def __init__(self, levels: int, features: int, log2_size: int, coarsest_m: float, finest_m: float) -> None:
        super().__init__()
        self.width = levels * features
        table = torch.rand(levels, 2**log2_size, features, generator=torch.Generator().manual_seed(0))
        self.table = nn.Parameter((table - 0.5) * 2e-4)
        self.register_buffer("per_metre", torch.tensor(1 / np.geomspace(coarsest_m, finest_m, levels)).float())

    def forward(self, points: Tensor) -> Tensor:
        encode = _Compiled.apply if points.device.type == "cpu" else interpolate
        return encode(self.table, self.per_metre, points.detach().float().contiguous())


def interpolate(table: Tensor, per_metre: Tensor, points: Tensor) -> Tensor:
    """Compute the hash encoding in plain torch, on any device."""
    levels, size, features = table.shape
    scaled = points[:, None] * per_metre[:, None]  # (N, L, 3)
    low = scaled.floor()
    shares = (1 - (scaled - low), scaled - low)
    x, y, z = low.long().unbind(-1)  # (N, L)
    first = torch.arange(levels, device=points.device) * size  # (L,)
    corners = list(product((0, 1), repeat=3))
    rows = torch.stack([((x + i) ^ (y + j) * _PRIME_Y ^ (z + k) * _PRIME_Z) & (size - 1) for i, j, k in corners])
    weights = torch.stack([shares[i][..., 0] * shares[j][..., 1] * shares[k][..., 2] for i, j, k in corners])
    entries = table.flatten(0, 1).index_select(0, (rows + first).flatten()).view(*rows.shape, features)  # (8, N, L, F)
    return (entries * weights[..., None]).sum(0).flatten(1)


class _Compiled(torch.autograd.Function):
    """The hash encoding on a CPU, one level to a thread: its table stays in the cache, and writes never collide."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, per_metre: Tensor, points: Tensor) -> Tensor:
        levels, _, features = ctx.shape = table.shape
        ctx.inputs = scales, at = per_metre.numpy(), points.numpy()
        tables, lanes = table.detach().numpy(), (0,) * features
        codes = np.empty((levels, len(at), features), np.float32)
        spread(lambda level: _gather(tables[level], scales[level], at, lanes, codes[level]), range(levels))
        return torch.from_numpy(codes).transpose(0, 1).reshape(len(at), levels * features)

    @staticmethod
    def backward(ctx: Any, d_codes: Tensor) -> tuple[Tensor, None, None]:
        (levels, _, features), (scales, at) = ctx.shape, ctx.inputs
        d_levels = d_codes.reshape(len(at), levels, features).transpose(0, 1).contiguous().numpy()  # (L, N, F)
        d_table, lanes = torch.zeros(ctx.shape), (0,) * features
        tables = d_table.numpy()
        spread(lambda level: _scatter(tables[level], scales[level], at, lanes, d_levels[level]), range(levels))
        return d_table, None, None


@njit(cache=True, nogil=True, inline="always")
def _axis(coordinate: float, scale: float, prime: int) -> tuple[tuple[int, int], tuple[Any, Any]]:
    """Return the hashes and shares of the two grid lines around a coordinate."""
    scaled = coordinate * scale
    low = np.floor(scaled)
    line, share = np.int64(low), scaled - low
    return (line * prime, (line + 1) * prime), (np.float32(1) - share, share)  # type: ignore[return-value]


@njit(cache=True, nogil=True, inline="always")
def _corners(points: Array, n: int, scale: float, size: int) -> tuple[Any, Any]:
    """Return the table rows and trilinear weights of the eight corners around a point."""
    (x0, x1), (a0, a1) = _axis(points[n, 0], scale, 1)
    (y0, y1), (b0, b1) = _axis(points[n, 1], scale, _PRIME_Y)
    (z0, z1), (c0, c1) = _axis(points[n, 2], scale, _PRIME_Z)
    m = size - 1
    x0, x1 = x0 & m, x1 & m
    p, q, r, s = (y0 ^ z0) & m, (y0 ^ z1) & m, (y1 ^ z0) & m, (y1 ^ z1) & m
    e, f, g, h = b0 * c0, b0 * c1, b1 * c0, b1 * c1
    rows = (x0 ^ p, x1 ^ p, x0 ^ q, x1 ^ q, x0 ^ r, x1 ^ r, x0 ^ s, x1 ^ s)
    return rows, (a0 * e, a1 * e, a0 * f, a1 * f, a0 * g, a1 * g, a0 * h, a1 * h)


@njit(cache=True, nogil=True, fastmath=True)
def _gather(table: Array, scale: float, points: Array, lanes: tuple[int, ...], codes: Array) -> None:
    """Interpolate one level. `lanes` has an item for each feature, so that the compiler unrolls the loops."""
    for n in range(len(points)):
        rows, weights = _corners(points, n, scale, len(table))
        for feature in range(len(lanes)):
            total = np.float32(0)
            for corner in range(8):
                total += weights[corner] * table[np.uint64(rows[corner]), feature]
            codes[n, feature] = total


@njit(cache=True, nogil=True, fastmath=True)
def _scatter(d_table: Array, scale: float, points: Array, lanes: tuple[int, ...], d_codes: Array) -> None:
    for n in range(len(points)):
        rows, weights = _corners(points, n, scale, len(d_table))
        for corner in range(8):
            for feature in range(len(lanes)):
                d_table[np.uint64(rows[corner]), feature] += weights[corner] * d_codes[n, feature]


UNIT_VOXEL_M = 0.03  # the sizes here suit voxels of this size; other scenes are scaled to match


class Frequencies(nn.Module):
    """Sines and cosines of position. Each frequency has its own direction, which learns faster than the three axes."""

    def __init__(self, count: int, longest_m: float, shortest_m: float, random: torch.Generator) -> None:
        super().__init__()
        self.width = 2 * count
        lengths = torch.logspace(math.log10(longest_m), math.log10(shortest_m), count)
        directions = nn.functional.normalize(torch.randn(3, count, generator=random), dim=0)
        self.register_buffer("waves", 2 * math.pi * directions / lengths)  # (3, count) radians a metre

    def forward(self, points: Tensor) -> Tensor:
        phases = points @ self.waves  # (N, count)
        return torch.cat([phases.sin(), phases.cos()], 1)


class Network(nn.Module):
    """Maps position and viewing direction to density and colour."""

    def __init__(self, backend: str, device: str, large: bool) -> None:
        super().__init__()
        random = torch.Generator().manual_seed(0)
        self.encoding: HashGrid | Frequencies
        if backend == "ngp":
            self.encoding = HashGrid(16, 2, 19, 2.0, 0.01) if large else HashGrid(8, 2, 17, 1.0, 0.02)
            hidden, self.rate = [64, 64], 1e-2
        else:
            self.encoding = Frequencies(128, 16, 0.05, random) if large else Frequencies(64, 12, 0.12, random)
            hidden, self.rate = [256] * 6 if large else [128] * 4, 5e-3
        # Density, colour, and how colour changes along each axis of the direction; padded for the matrix units.
        sizes = [self.encoding.width, *hidden, 16]
        self.layers = nn.ModuleList(nn.utils.skip_init(nn.Linear, *pair) for pair in pairwise(sizes))
        for layer in self.layers:
            nn.init.kaiming_uniform_(layer.weight, generator=random)
            nn.init.zeros_(layer.bias)
        self.layers[-1].weight.data *= 0.1
        self.register_buffer("scale", torch.ones(()))
        self._halved = pick_precision(device) == torch.bfloat16  # float16 would need a scaled loss
        self.to(device)

    def forward(self, points: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """Return (N,) logits of a one-voxel step's opacity, and (N, 3) colours. Direction 0 gives the mean."""
        codes = self.encoding(points * self.scale)
        with torch.autocast(points.device.type, torch.bfloat16, self._halved):
            for layer in self.layers[:-1]:
                codes = layer(codes).relu_()
            codes = self.layers[-1](codes)
        logit, color, x, y, z, _ = codes.float().split([1, 3, 3, 3, 3, 3], 1)
        color = color + x * directions[:, :1] + y * directions[:, 1:2] + z * directions[:, 2:]
        return 4 * logit[:, 0], color.sigmoid()
