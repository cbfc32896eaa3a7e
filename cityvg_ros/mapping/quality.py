"""What a frame says about each of its masks, before any other frame is consulted."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.patches import Patches
from cityvg_ros.mapping.surface import Surface
from cityvg_ros.scene.frames import Masks


@dataclass(frozen=True, eq=False)
class Ratings:
    quality: Array  # (M,) from 0 to 1: high for a large, solid, sharp and uncut mask
    colors: Array  # (M, 3) mean RGB
    embeddings: Array  # (M, D)


def rate_masks(surface: Surface, masks: Masks, patches: Patches) -> Ratings:
    labels, members = masks.atoms, masks.members.astype(np.float32)

    def total(where: Array, values: Array | None = None) -> Array:
        return np.asarray(
            members @ np.bincount(where.ravel(), None if values is None else values.ravel(), members.shape[1])
        )

    area = np.maximum(total(labels), 1)
    colors = np.stack([total(labels, surface.color[..., channel]) for channel in range(3)], 1) / area[:, None]
    cut = total(np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])) / np.sqrt(area)
    # A mask that fills its convex outline has the second moments of a solid shape.
    v, u = np.mgrid[: labels.shape[0], : labels.shape[1]].astype(np.float64)
    mu, mv, uu, vv, uv = (total(labels, moment) / area for moment in (u, v, u * u, v * v, u * v))
    solidity = np.minimum(
        area / (4 * np.pi * np.sqrt(np.maximum((uu - mu**2) * (vv - mv**2) - (uv - mu * mv) ** 2, 1))), 1
    )
    quality = area / (area + 1000) / (1 + 0.7 * cut) * _sharpness(surface) * solidity
    return Ratings(quality, colors, patches.pool(masks))


def _sharpness(surface: Surface) -> float:
    lightness = np.ascontiguousarray(surface.lab[..., 0])
    fine, coarse = (np.abs(lightness - cv2.blur(lightness, (size, size))).mean() for size in (3, 9))
    return float(np.clip(fine / (0.42 * coarse + 1e-6), 0.3, 1)) ** 2
