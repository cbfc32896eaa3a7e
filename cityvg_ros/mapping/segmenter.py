"""What every segmenter provides."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.patches import Patches
from cityvg_ros.mapping.surface import Surface
from cityvg_ros.scene.frames import Frame, Masks

MIN_MASK_PIXELS = 60  # at the working resolution
MAX_MASKS = 128
SAME_MASK_IOU = 0.8


@dataclass(frozen=True, eq=False)
class Segmentation:
    masks: Masks
    depth: Array  # the surface's depth, with any holes that the segmenter could fill


class Segmenter(Protocol):
    name: str

    def segment(self, frame: Frame, surface: Surface, patches: Patches) -> Segmentation:
        """Overlapping masks of parts and wholes, at the surface's resolution."""


def distinct(members: Array, pixels: Array) -> Array:
    """Drop each (M, A) mask that nearly repeats an earlier one, and the smallest ones past the limit."""
    weighted = (members * pixels).astype(np.float32)
    shared = weighted @ members.T.astype(np.float32)
    area = shared.diagonal()
    same = shared > SAME_MASK_IOU * (area[:, None] + area - shared)
    keep = area >= MIN_MASK_PIXELS
    for mask in range(len(members)):
        if keep[mask]:
            keep[mask + 1 :] &= ~same[mask, mask + 1 :]
    kept = np.flatnonzero(keep)
    return members[kept[np.argsort(-area[kept], kind="stable")[:MAX_MASKS]]]
