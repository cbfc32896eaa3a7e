"""The segmenter for a GPU: SAM, prompted once inside each thing that geometry suspects."""

from __future__ import annotations

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.geometric import GeometricSegmenter
from cityvg_ros.mapping.patches import Patches
from cityvg_ros.mapping.segmenter import Segmentation, distinct
from cityvg_ros.mapping.surface import Surface
from cityvg_ros.models.sam import SamModel
from cityvg_ros.scene.frames import Frame, Masks

MAX_PROMPTS = 40
MIN_SPACING = 10  # pixels at the working resolution


class SamSegmenter:
    name = "sam"

    def __init__(self, model: SamModel) -> None:
        self._model = model

    def segment(self, frame: Frame, surface: Surface, patches: Patches) -> Segmentation:
        """SAM's masks, and the geometric ones that they do not repeat."""
        rough = GeometricSegmenter().segment(frame, surface, patches)
        height, width = surface.depth.shape
        prompts = _prompts(rough.masks)
        if not len(prompts):
            return rough
        found = self._model.masks(frame.color, (prompts + 0.5) / (width, height), width, height)
        return Segmentation(_overlay(found, rough.masks), rough.depth)


def _prompts(masks: Masks) -> Array:
    """(P, 2) pixels: the innermost point of each mask, larger masks first, none close to another."""
    chosen: list[tuple[int, int]] = []
    for mask in range(len(masks)):
        inward = cv2.distanceTransform(np.pad(masks[mask], 1).view(np.uint8), cv2.DIST_L1, 3)[1:-1, 1:-1]
        v, u = divmod(int(inward.argmax()), inward.shape[1])
        if all(abs(u - x) + abs(v - y) >= MIN_SPACING for x, y in chosen):
            chosen.append((u, v))
        if len(chosen) == MAX_PROMPTS:
            break
    return np.reshape(chosen, (-1, 2))


def _overlay(found: Array, rough: Masks) -> Masks:
    """Pixels that lie in the same masks make one atom."""
    images = found.reshape(len(found), rough.atoms.size)
    covers = np.concatenate([np.packbits(images, axis=0), np.packbits(rough.members, axis=0)[:, rough.atoms.ravel()]])
    signatures = np.ascontiguousarray(covers.T).view(f"V{len(covers)}").ravel()
    _, first, atoms, pixels = np.unique(signatures, return_index=True, return_inverse=True, return_counts=True)
    members = np.concatenate([images[:, first], rough.members[:, rough.atoms.ravel()[first]]])
    return Masks(atoms.reshape(rough.atoms.shape).astype(np.uint16), distinct(members, pixels))
