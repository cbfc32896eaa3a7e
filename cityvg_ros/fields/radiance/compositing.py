"""Fragments: the weight with which each primitive shows in each pixel. Every picture is a sum over them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.nn.functional import embedding_bag

from cityvg_ros.fields.radiance.base import STRONGEST, Weights
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.threads import spread

TILE_ROWS = 16


class Fragments(NamedTuple):
    """The fragments of one tile, which is a run of whole rows. Each pixel's come nearest first."""

    pixel: Array  # (F,) uint32, flat in the whole picture
    row: Array  # (F,) uint32: the primitive
    weight: Array  # (F,) float32


def tiles_of(camera: Camera) -> list[tuple[int, int]]:
    """Return the first row of each tile, and the one after its last."""
    return [(top, min(top + TILE_ROWS, camera.height)) for top in range(0, camera.height, TILE_ROWS)]


def composite(tiles: list[Fragments], values: Array, camera: Camera) -> Array:
    """Composite (P, C) float32 values into an (H, W, C) picture."""
    picture = np.zeros((camera.height * camera.width, values.shape[1]), np.float32)
    spread(lambda tile: _add(*tile, values, picture), tiles)
    return picture.reshape(camera.height, camera.width, -1)


def strongest(tiles: list[Fragments], camera: Camera) -> Weights:
    shape = (camera.height * camera.width, STRONGEST)
    index, weight = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
    spread(lambda tile: _rank(*tile, index, weight), tiles)
    return Weights(*(torch.from_numpy(each).view(camera.height, camera.width, -1) for each in (index, weight)))


def composite_by_torch(pixels: Tensor, rows: Tensor, weights: Tensor, values: Tensor, camera: Camera) -> Tensor:
    """Composite (P, C) values into an (H, W, C) picture on any device. The (F,) fragments are sorted by pixel."""
    if not len(pixels):
        return values.new_zeros(camera.height, camera.width, values.shape[1])
    firsts = torch.searchsorted(pixels, torch.arange(camera.height * camera.width, device=pixels.device))
    picture = embedding_bag(rows, values, firsts, mode="sum", per_sample_weights=weights)
    return picture.view(camera.height, camera.width, -1)


def strongest_by_torch(pixels: Tensor, rows: Tensor, weights: Tensor, camera: Camera) -> Weights:
    """Keep each pixel's strongest of (F,) fragments that are sorted by pixel, on any device and without waiting."""
    order = torch.argsort(pixels.double() - weights.double() / 2)
    place = torch.arange(len(pixels), device=pixels.device) - torch.searchsorted(pixels, pixels)
    slots = pixels * (STRONGEST + 1) + place.clamp(max=STRONGEST)  # all weaker ones fall in a spare slot
    shape = (camera.height, camera.width, STRONGEST + 1)
    return Weights(*(each.new_zeros(shape).put_(slots, each[order])[..., :STRONGEST] for each in (rows, weights)))


@njit(cache=True, nogil=True)
def enlarged(array: Array, size: int) -> Array:
    larger = np.empty(size, array.dtype)
    larger[: len(array)] = array
    return larger


@njit(cache=True, nogil=True, fastmath=True)
def _add(pixels: Array, rows: Array, weights: Array, values: Array, picture: Array) -> None:
    for f in range(len(pixels)):
        pixel, row, weight = pixels[f], rows[f], weights[f]
        for channel in range(values.shape[1]):
            picture[pixel, channel] += weight * values[row, channel]


@njit(cache=True, nogil=True)
def _rank(pixels: Array, rows: Array, weights: Array, index: Array, best: Array) -> None:
    for f in range(len(pixels)):
        pixel, place = pixels[f], index.shape[1] - 1
        if weights[f] <= best[pixel, place]:
            continue
        while place > 0 and weights[f] > best[pixel, place - 1]:
            index[pixel, place], best[pixel, place] = index[pixel, place - 1], best[pixel, place - 1]
            place -= 1
        index[pixel, place], best[pixel, place] = rows[f], weights[f]
