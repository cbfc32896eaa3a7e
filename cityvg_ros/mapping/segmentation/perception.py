"""The masks of one frame, with an embedding and a rating each. It needs no map, so frames are perceived in parallel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.segmentation.geometric_segmenter import GeometricSegmenter, Segmentation, Segmenter
from cityvg_ros.mapping.segmentation.surface import PatchEmbeddings, Surface
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.models.runtime import pick_device
from cityvg_ros.scene.model.sensor_data import Frame, Masks

HALF_QUALITY_PIXELS = 1000  # the area at which a mask's size halves its quality
CUT_PENALTY = 0.7  # for each side's length of a mask that lies on the image's border
SHARP_RATIO = 0.42  # of fine to coarse detail in a sharp image
MIN_SHARPNESS = 0.3  # the share of that ratio that even a blurred image is credited with


@dataclass(frozen=True, eq=False)
class MaskRatings:
    quality: Array  # (M,) from 0 to 1: high for a large, solid, sharp and uncut mask
    colors: Array  # (M, 3) mean RGB
    embeddings: Array  # (M, D)


def rate_masks(surface: Surface, masks: Masks, patches: PatchEmbeddings, sharpness: float) -> MaskRatings:
    """Return each mask's quality as a view of a thing, its mean colour and its pooled embedding."""
    labels, members = masks.superpixels, masks.members.astype(np.float32)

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
    quality = area / (area + HALF_QUALITY_PIXELS) / (1 + CUT_PENALTY * cut) * sharpness * solidity
    return MaskRatings(quality, colors, patches.pool(masks))


def _sharpness(surface: Surface) -> float:
    """Rate the image's sharpness up to 1, by the ratio of its fine detail to its coarse detail."""
    lightness = np.ascontiguousarray(surface.lab[..., 0])
    fine, coarse = (np.abs(lightness - cv2.blur(lightness, (size, size))).mean() for size in (3, 9))
    return float(np.clip(fine / (SHARP_RATIO * coarse + 1e-6), MIN_SHARPNESS, 1)) ** 2


class SegmentedFrame(NamedTuple):
    """What `Perception.perceive` finds in one frame."""

    surface: Surface
    found: Segmentation
    ratings: MaskRatings
    segmenter: str


@dataclass(frozen=True)
class Perception:
    """Holds the encoder and the segmenter, whose networks are worth sharing between maps."""

    model: ImageTextModel
    segmenter: Segmenter

    @staticmethod
    def of(config: Config) -> Perception:
        model, choice = ImageTextModel(config.models.image_text, config.device), config.mapping.segmenter
        if choice == "sam" or (choice == "auto" and pick_device(config.device) != "cpu"):
            from cityvg_ros.mapping.segmentation.sam_segmenter import SamSegmenter  # torch takes a second to import

            return Perception(model, SamSegmenter(config.models.sam, config.device, is_optional=choice == "auto"))
        return Perception(model, GeometricSegmenter())

    def perceive(self, frame: Frame, max_depth: float) -> SegmentedFrame:
        """Segment a frame and rate its masks. After the first call has loaded the networks, it is thread-safe."""
        surface = Surface.of(frame, max_depth)
        patches = PatchEmbeddings(self.model.embed_patches(frame.color), self.model.kinds)
        found = self.segmenter.segment(frame, surface, patches)
        ratings = rate_masks(surface, found.masks, patches, 1.0 if frame.is_rendered else _sharpness(surface))
        return SegmentedFrame(surface, found, ratings, self.segmenter.name)
