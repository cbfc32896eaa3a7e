"""A tower's layers with 8-bit products: twice the speed of bfloat16, and nine times that of float32.

A few of SigLIP's channels are huge, and would leave the others no bits. So every input, and the weights to match,
first gets a Hadamard transform, which spreads each channel over 16. Each token and each output has its own scale.
"""

from __future__ import annotations

import numpy as np
import torch
from numba import njit
from torch import Tensor

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.acceleration import attend
from cityvg_ros.models.encoders.siglip_tower import Tower
from cityvg_ros.models.runtime import cpu_has

MIXED = 16  # channels over which the Hadamard transform spreads each one
_F = np.float32


def is_quick(device: str) -> bool:
    """Say whether 8-bit products are fast. Without VNNI, or before torch 2.6, they are a plain loop."""
    return device == "cpu" and cpu_has("avx512_vnni") and torch.__version__ >= "2.6"


class _Linear:
    def __init__(self, weights: dict[str, Tensor], *names: str) -> None:
        """Take the named layers out of `weights`, and join them into one."""
        weight, bias = (torch.cat([weights.pop(f"{at}.{x}") for at in names]).float() for x in ("weight", "bias"))
        values, scales = quantise(weight.numpy())
        self._values, self._scales, self._bias = torch.from_numpy(values).T, scales / _F(MIXED), bias.numpy()

    def __call__(self, rows: tuple[Array, Array]) -> tuple[Array, Array, Array, Array]:
        """Return (R, C) int32 sums, the scales of their rows and columns, and the bias."""
        return torch._int_mm(torch.from_numpy(rows[0]), self._values).numpy(), rows[1], self._scales, self._bias


class _Layer:
    def __init__(self, tower: Tower, at: str) -> None:
        self._heads, self._epsilon, weights = tower.heads, tower.epsilon, tower.weights
        self._first, self._second = (
            [weights.pop(f"{at}.layer_norm{i}.{x}").float().numpy().copy() for x in ("weight", "bias")] for i in "12"
        )
        self._project = _Linear(weights, *(f"{at}.self_attn.{x}_proj" for x in "qkv"))
        self._merge, self._widen, self._narrow = (
            _Linear(weights, f"{at}.{name}") for name in ("self_attn.out_proj", "mlp.fc1", "mlp.fc2")
        )

    def add_to(self, stream: Array, like: Tensor) -> None:
        """Add the layer to an (N * L, D) float32 stream. `like` is (N, L, D) of the type that attention works in."""
        projected = torch.from_numpy(_restored(*self._project(_normed(stream, *self._first, self._epsilon))))
        mixed = attend(*projected.to(like.dtype).view(*like.shape[:2], 3, self._heads, -1).unbind(2))
        _add(*self._merge(quantise(mixed.flatten(0, 1).float().numpy())), stream)
        _add(*self._narrow(_activated(*self._widen(_normed(stream, *self._second, self._epsilon)))), stream)


class Int8Encoder:
    """Stands in for `Tower.encoder`, whose weights it takes."""

    def __init__(self, tower: Tower) -> None:
        self._layers = [_Layer(tower, at) for at in tower.layers]

    def __call__(self, tokens: Tensor) -> Tensor:
        stream = tokens.flatten(0, 1).to(torch.float32, copy=True)
        for layer in self._layers:
            layer.add_to(stream.numpy(), tokens)
        return stream.view(tokens.shape).to(tokens.dtype)


_kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@_kernel
def quantise(matrix: Array) -> tuple[Array, Array]:
    """Turn an (R, C) float32 matrix into mixed (R, C) int8 values and their (R,) scales."""
    values, scales, row = np.empty(matrix.shape, np.int8), np.empty(len(matrix), _F), np.empty(matrix.shape[1], _F)
    for r in range(len(matrix)):
        for c in range(len(row)):
            row[c] = matrix[r, c]
        scales[r] = _pack(row, values[r])
    return values, scales


@_kernel
def _normed(stream: Array, gain: Array, shift: Array, epsilon: float) -> tuple[Array, Array]:
    """Apply layer normalisation, and quantise."""
    values, scales, row = np.empty(stream.shape, np.int8), np.empty(len(stream), _F), np.empty(stream.shape[1], _F)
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
        scales[r] = _pack(row, values[r])
    return values, scales


@_kernel
def _activated(sums: Array, row_scales: Array, column_scales: Array, bias: Array) -> tuple[Array, Array]:
    """Apply GELU, and quantise. Its tanh is a Padé approximant, which vectorises."""
    values, scales, row = np.empty(sums.shape, np.int8), np.empty(len(sums), _F), np.empty(sums.shape[1], _F)
    for r in range(len(sums)):
        scale = row_scales[r]
        for c in range(len(row)):
            x = _F(sums[r, c]) * scale * column_scales[c] + bias[c]
            t = min(max(x * (_F(0.7978846) + _F(0.0356774) * x * x), _F(-4.9718)), _F(4.9718))
            s = t * t
            above = t * (_F(135135) + s * (_F(17325) + s * (_F(378) + s)))
            below = _F(135135) + s * (_F(62370) + s * (_F(3150) + s * _F(28)))
            row[c] = _F(0.5) * x * (_F(1) + above / below)
        scales[r] = _pack(row, values[r])
    return values, scales


@_kernel
def _add(sums: Array, row_scales: Array, column_scales: Array, bias: Array, stream: Array) -> None:
    for r in range(len(sums)):
        scale = row_scales[r]
        for c in range(len(bias)):
            stream[r, c] += _F(sums[r, c]) * scale * column_scales[c] + bias[c]


def _restored(sums: Array, row_scales: Array, column_scales: Array, bias: Array) -> Array:
    result = np.zeros(sums.shape, _F)
    _add(sums, row_scales, column_scales, bias, result)
    return result


@_kernel
def _pack(row: Array, values: Array) -> np.float32:
    """Mix `row` in place, round it into `values`, and return their scale."""
    quarter = len(row) // 4
    _butterfly(row)
    for part in range(4):
        _butterfly(row[part * quarter : (part + 1) * quarter])
    bits, largest = row.view(np.int32), np.int32(0)
    for c in range(len(row)):
        largest = max(largest, np.int32(bits[c] & 0x7FFFFFFF))  # as integers, magnitudes keep their order
    scale = max(np.int32(largest).view(_F), _F(1e-20)) / _F(127)
    inverse = _F(1) / scale
    for c in range(len(row)):
        values[c] = np.int8(np.int32(np.rint(row[c] * inverse)))
    return scale


@_kernel
def _butterfly(row: Array) -> None:
    """Apply a Hadamard transform across a row's four quarters."""
    n = len(row) // 4
    a, b, c, d = row[:n], row[n : 2 * n], row[2 * n : 3 * n], row[3 * n :]
    for i in range(n):
        p, q, r, s = a[i] + b[i], a[i] - b[i], c[i] + d[i], c[i] - d[i]
        a[i], b[i], c[i], d[i] = p + r, q + s, p - r, q - s
