"""The segmenter for a GPU: SAM, prompted with one point inside each mask of the geometric segmenter."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numba import njit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.segmentation.geometric_segmenter import GeometricSegmenter, Segmentation, drop_duplicate_masks
from cityvg_ros.mapping.segmentation.surface import PatchEmbeddings, Surface
from cityvg_ros.models.runtime import fall_back, pick_device
from cityvg_ros.models.sam import MAX_PROMPTS, SamModel
from cityvg_ros.scene.model.sensor_data import Frame, Masks

MIN_SPACING = 10  # pixels between two prompts, at the working resolution


class SamSegmenter:
    name = "sam"

    def __init__(self, model: str, device: str, is_optional: bool = False) -> None:
        """If SAM is optional and fails on the GPU, the geometric masks are used alone."""
        self._name, self._device, self._is_optional = model, device, is_optional
        self._has_failed = False

    @cached_property
    def _model(self) -> SamModel:
        return SamModel(self._name, self._device)

    def segment(self, frame: Frame, surface: Surface, patches: PatchEmbeddings) -> Segmentation:
        """Return SAM's masks, and the geometric ones that they do not repeat."""
        rough = GeometricSegmenter().segment(frame, surface, patches)
        height, width = surface.depth.shape
        prompts = _prompts(rough.masks)
        if not len(prompts) or (self._is_optional and pick_device(self._device) == "cpu") or self._has_failed:
            return rough
        try:
            found = self._model.masks(frame.color, (prompts + 0.5) / (width, height), width, height)
        except RuntimeError as error:  # as all of CUDA's are, running out of memory too
            if not self._is_optional:
                raise
            self._has_failed = True
            fall_back("sam", "segmenting by geometry alone, since SAM fails on the GPU", error)
            return rough
        return Segmentation(_overlay(found, rough.masks), rough.depth)


def _prompts(masks: Masks) -> Array:
    """Return (P, 2) pixels: the innermost point of each mask, larger masks first, and none close to another."""
    chosen: list[tuple[int, int]] = []
    for u, v in _innermost(masks.superpixels, masks.members).tolist():
        if all(abs(u - x) + abs(v - y) >= MIN_SPACING for x, y in chosen):
            chosen.append((u, v))
        if len(chosen) == MAX_PROMPTS:
            break
    return np.reshape(chosen, (-1, 2))


@njit(cache=True, nogil=True)
def _innermost(superpixels: Array, members: Array) -> Array:
    """Return the (M, 2) pixel of each mask that is farthest from its outline, by a two-pass distance transform."""
    height, width = superpixels.shape
    found, inward = np.zeros((len(members), 2), np.int64), np.zeros((height + 2, width + 2), np.int32)
    rows = np.zeros((members.shape[1], 2), np.int64)  # the first and last of each superpixel
    for v in range(height):
        for u in range(width):
            rows[superpixels[height - 1 - v, u], 0], rows[superpixels[v, u], 1] = height - 1 - v, v
    for mask, member in enumerate(members):
        top, bottom, most = rows[member, 0].min(), rows[member, 1].max() + 1, 0
        inward[top], inward[bottom + 1] = 0, 0
        for v in range(top, bottom):
            for u in range(width):
                inward[v + 1, u + 1] = min(inward[v, u + 1], inward[v + 1, u]) + 1 if member[superpixels[v, u]] else 0
        for v in range(bottom, top, -1):
            for u in range(width, 0, -1):
                if inward[v, u]:
                    inward[v, u] = min(inward[v, u], inward[v + 1, u] + 1, inward[v, u + 1] + 1)
                    if inward[v, u] >= most:
                        most, found[mask, 0], found[mask, 1] = inward[v, u], u - 1, v - 1
    return found


def _overlay(found: Array, rough: Masks) -> Masks:
    """Join SAM's masks and the geometric ones over new superpixels, each made of pixels in the same masks.

    Such pixels are found by Zobrist hashing: each mask has a random number, and a pixel the sum of its masks'.
    """
    images, labels = found.reshape(len(found), rough.superpixels.size), rough.superpixels.ravel()
    marks = np.random.default_rng(0).integers(2**54, size=len(found) + len(rough))
    signatures = _hashes(images, marks[: len(found)]) + _hashes(rough.members, marks[len(found) :])[labels]
    _, first, superpixels, pixels = np.unique(signatures, return_index=True, return_inverse=True, return_counts=True)
    members = np.concatenate([images.take(first, 1), rough.members.take(labels[first], 1)])
    return Masks(superpixels.reshape(rough.superpixels.shape).astype(np.uint16), drop_duplicate_masks(members, pixels))


@njit(cache=True, nogil=True)
def _hashes(members: Array, marks: Array) -> Array:
    sums = np.zeros(members.shape[1], np.int64)
    for mask in range(len(members)):
        for i in range(len(sums)):
            sums[i] += marks[mask] * members[mask, i]
    return sums
