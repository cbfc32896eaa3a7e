"""A tower's layers with oneDNN's 8-bit products, for any x86 CPU with AVX2.

A few of SigLIP's channels are huge, and would leave the others no bits. So every input, and the weights to match,
first gets a Hadamard transform, which spreads each channel over 16. Each token and each output has its own scale.
"""

from __future__ import annotations

from functools import cache

import numpy as np
import torch
from numba import njit
from torch import Tensor

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.acceleration import attend
from cityvg_ros.models.encoders.siglip_tower import Tower
from cityvg_ros.models.runtime import cpu_has

MIXED = 16  # channels over which the Hadamard transform spreads each one
ZERO = 128  # the byte that stands for zero; oneDNN's quick kernels take only unsigned inputs
LARGEST = 127  # the magnitude of a row's largest value
_F = np.float32


def is_quick(device: str) -> bool:
    """Say whether 8-bit products are fast."""
    return device == "cpu" and cpu_has("avx2") and torch.backends.mkldnn.is_available() and torch.__version__ >= "2.6"


class _Product:
    """Multiplies (R, K) bytes by the transpose of (C, K) int8 weights, which are packed once and have (C,) scales."""

    def __init__(self, weights: Array, scales: Array) -> None:
        packed = torch.ops.onednn.qlinear_prepack(torch.from_numpy(weights), None)
        self._weights = packed, torch.from_numpy(scales), torch.zeros(len(scales), dtype=torch.int64)

    def __call__(self, values: Array) -> Array:
        inputs = torch.from_numpy(values), 1.0, ZERO
        # There is no bias, the output is not quantised, and no operation is fused with the product.
        sums = torch.ops.onednn.qlinear_pointwise(*inputs, *self._weights, None, 1.0, 0, torch.float32, "none", [], "")
        return np.asarray(sums.numpy())


@cache
def largest_weight() -> int:
    """Return the magnitude that weights may have. Without VNNI, pairs of products saturate 16 bits unless it is 63."""
    side = 64
    product = _Product(np.full((side, side), LARGEST, np.int8), np.ones(side, _F))
    is_exact = (product(np.full((side, side), ZERO + LARGEST, np.uint8)) == side * LARGEST**2).all()
    return LARGEST if is_exact else LARGEST // 2


class _Linear:
    def __init__(self, weights: dict[str, Tensor], *names: str) -> None:
        """Take the named layers out of `weights`, and join them into one."""
        weight, bias = (torch.cat([weights.pop(f"{at}.{x}") for at in names]).float() for x in ("weight", "bias"))
        values, scales = quantise(weight.numpy(), largest_weight())
        self._product, self._bias = _Product((values - ZERO).view(np.int8), scales / _F(MIXED)), bias.numpy()

    def __call__(self, rows: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        """Return (R, C) float32 sums, the scales of their rows, and the bias."""
        return self._product(rows[0]), rows[1], self._bias


def _take_norm(tower: Tower, at: str) -> tuple[Array, Array, float]:
    gain, shift = (tower.weights.pop(f"{at}.{x}").float().numpy().copy() for x in ("weight", "bias"))
    return gain, shift, tower.epsilon


class _Attention:
    def __init__(self, tower: Tower, norm: str, at: str) -> None:
        self._heads, self._norm = tower.heads, _take_norm(tower, norm)
        self._project = _Linear(tower.weights, *(f"{at}.{x}_proj" for x in "qkv"))
        self._merge = _Linear(tower.weights, f"{at}.out_proj")

    def add_to(self, stream: Array, like: Tensor) -> None:
        """Add to an (N * L, D) float32 stream. `like` is (N, L, D) of the type that attention works in."""
        projected = torch.from_numpy(_restored(*self._project(_normed(stream, *self._norm))))
        mixed = attend(*projected.to(like.dtype).view(*like.shape[:2], 3, self._heads, -1).unbind(2))
        _add(*self._merge(quantise(mixed.flatten(0, 1).float().numpy(), LARGEST)), stream)


class Int8Mlp:
    """Stands in for `Tower.with_mlp`, whose weights it takes."""

    def __init__(self, tower: Tower, norm: str, at: str) -> None:
        self._norm = _take_norm(tower, norm)
        self._widen, self._narrow = _Linear(tower.weights, f"{at}.fc1"), _Linear(tower.weights, f"{at}.fc2")

    def __call__(self, tokens: Tensor) -> Tensor:
        stream = tokens.flatten(0, 1).to(torch.float32, copy=True)
        self.add_to(stream.numpy())
        return stream.view(tokens.shape)

    def add_to(self, stream: Array) -> None:
        _add(*self._narrow(_activated(*self._widen(_normed(stream, *self._norm)))), stream)


class Int8Encoder:
    """Stands in for `Tower.encoder`, whose weights it takes."""

    def __init__(self, tower: Tower) -> None:
        self._layers = [
            (
                _Attention(tower, f"{at}.layer_norm1", f"{at}.self_attn"),
                Int8Mlp(tower, f"{at}.layer_norm2", f"{at}.mlp"),
            )
            for at in tower.layers
        ]

    def __call__(self, tokens: Tensor) -> Tensor:
        stream = tokens.flatten(0, 1).to(torch.float32, copy=True)
        for attention, mlp in self._layers:
            attention.add_to(stream.numpy(), tokens)
            mlp.add_to(stream.numpy())
        return stream.view(tokens.shape).to(tokens.dtype)


_kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@_kernel
def quantise(matrix: Array, limit: int) -> tuple[Array, Array]:
    """Turn an (R, C) float32 matrix into mixed (R, C) bytes within `limit` of `ZERO`, and their (R,) scales."""
    values, scales, row = np.empty(matrix.shape, np.uint8), np.empty(len(matrix), _F), np.empty(matrix.shape[1], _F)
    for r in range(len(matrix)):
        for c in range(len(row)):
            row[c] = matrix[r, c]
        scales[r] = _pack(row, values[r], limit)
    return values, scales


@_kernel
def _normed(stream: Array, gain: Array, shift: Array, epsilon: float) -> tuple[Array, Array]:
    """Apply layer normalisation, and quantise."""
    values, scales, row = np.empty(stream.shape, np.uint8), np.empty(len(stream), _F), np.empty(stream.shape[1], _F)
    for r in range(len(stream)):
        total, squares = _F(0), _F(0)
        for c in range(len(row)):
            total += stream[r, c]
        mean = total / _F(len(row))
        for c in range(len(row)):
            squares += (stream[r, c] - mean) * (stream[r, c] - mean)
        factor = _F(1 / np.sqrt(squares / len(row) + epsilon))
        for c in range(len(row)):
            row[c] = (stream[r, c] - mean) * factor * gain[c] + shift[c]
        scales[r] = _pack(row, values[r], LARGEST)
    return values, scales


@_kernel
def _activated(sums: Array, row_scales: Array, bias: Array) -> tuple[Array, Array]:
    """Apply GELU, and quantise. Its tanh is a Padé approximant, which vectorises."""
    values, scales, row = np.empty(sums.shape, np.uint8), np.empty(len(sums), _F), np.empty(sums.shape[1], _F)
    for r in range(len(sums)):
        scale = row_scales[r]
        for c in range(len(row)):
            x = sums[r, c] * scale + bias[c]
            t = min(max(x * (_F(0.7978846) + _F(0.0356774) * x * x), _F(-4.9718)), _F(4.9718))
            s = t * t
            above = t * (_F(135135) + s * (_F(17325) + s * (_F(378) + s)))
            below = _F(135135) + s * (_F(62370) + s * (_F(3150) + s * _F(28)))
            row[c] = _F(0.5) * x * (_F(1) + above / below)
        scales[r] = _pack(row, values[r], LARGEST)
    return values, scales


@_kernel
def _add(sums: Array, row_scales: Array, bias: Array, stream: Array) -> None:
    for r in range(len(sums)):
        scale = row_scales[r]
        for c in range(len(bias)):
            stream[r, c] += sums[r, c] * scale + bias[c]


@_kernel
def _restored(sums: Array, row_scales: Array, bias: Array) -> Array:
    """Scale the sums and add the bias, in place."""
    for r in range(len(sums)):
        scale = row_scales[r]
        for c in range(len(bias)):
            sums[r, c] = sums[r, c] * scale + bias[c]
    return sums


@_kernel
def _pack(row: Array, values: Array, limit: int) -> np.float32:
    """Mix `row` in place, round it into `values`, and return their scale."""
    quarter = len(row) // 4
    _butterfly(row)
    for part in range(4):
        _butterfly(row[part * quarter : (part + 1) * quarter])
    bits, largest = row.view(np.int32), np.int32(0)
    for c in range(len(row)):
        largest = max(largest, np.int32(bits[c] & 0x7FFFFFFF))  # as integers, magnitudes keep their order
    scale = max(np.int32(largest).view(_F), _F(1e-20)) / _F(limit)
    inverse = _F(1) / scale
    for c in range(len(row)):
        values[c] = np.uint8(np.int32(np.rint(row[c] * inverse) + _F(ZERO)))
    return scale


@_kernel
def _butterfly(row: Array) -> None:
    """Apply a Hadamard transform across a row's four quarters."""
    n = len(row) // 4
    a, b, c, d = row[:n], row[n : 2 * n], row[2 * n : 3 * n], row[3 * n :]
    for i in range(n):
        p, q, r, s = a[i] + b[i], a[i] - b[i], c[i] + d[i], c[i] - d[i]
        a[i], b[i], c[i], d[i] = p + r, q + s, p - r, q - s
