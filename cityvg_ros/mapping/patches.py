"""The image-text model's patch embeddings of a frame, pooled over regions."""

from __future__ import annotations

import numpy as np

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.scene.frames import Masks


class Patches:
    def __init__(self, embeddings: Array, kinds: Array) -> None:
        """From (h, w, D) patch embeddings and (K, D) embeddings of the vocabulary."""
        self._shape = embeddings.shape[:2]
        self._embeddings = embeddings.reshape(-1, embeddings.shape[-1])
        self._likeness = self._embeddings @ kinds.T

    def likeness(self, atoms: Array) -> Array:
        """(A, K) mean cosine between each atom's pixels and each kind of thing."""
        cover = self._cover(atoms)
        return np.asarray(cover / cover.sum(1, keepdims=True) @ self._likeness)

    def pool(self, masks: Masks) -> Array:
        """(M, D). Squaring the weights favours the patches that a mask fills over those it shares."""
        return unit((masks.members.astype(np.float32) @ self._cover(masks.atoms)) ** 2 @ self._embeddings)

    def _cover(self, atoms: Array) -> Array:
        """(A, h * w) pixels of each atom in each patch."""
        (rows, columns), (height, width) = self._shape, atoms.shape
        patch = (np.arange(height) * rows // height)[:, None] * columns + np.arange(width) * columns // width
        count = rows * columns
        pixels = np.bincount((atoms.astype(np.int64) * count + patch).ravel(), minlength=(int(atoms.max()) + 1) * count)
        return pixels.reshape(-1, count).astype(np.float32)
