"""What the networks make of one frame. It needs no map, so several frames can be perceived while one is fused."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from cityvg_ros.config import Config
from cityvg_ros.mapping.geometric import GeometricSegmenter
from cityvg_ros.mapping.patches import Patches
from cityvg_ros.mapping.quality import Ratings, rate_masks
from cityvg_ros.mapping.segmenter import Segmentation, Segmenter
from cityvg_ros.mapping.surface import Surface
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.models.runtime import pick_device
from cityvg_ros.scene.frames import Frame


class Percept(NamedTuple):
    surface: Surface
    found: Segmentation
    ratings: Ratings
    segmenter: str


@dataclass(frozen=True)
class Perception:
    """The parts that hold networks, and so are worth sharing between maps."""

    model: ImageTextModel
    segmenter: Segmenter

    @staticmethod
    def of(config: Config) -> Perception:
        model, choice = ImageTextModel(config.models.image_text, config.device), config.mapping.segmenter
        if choice == "sam" or (choice == "auto" and pick_device(config.device) != "cpu"):
            from cityvg_ros.mapping.prompted import SamSegmenter  # torch takes a second to import

            return Perception(model, SamSegmenter(config.models.sam, config.device, is_optional=choice == "auto"))
        return Perception(model, GeometricSegmenter())

    def perceive(self, frame: Frame, max_depth: float) -> Percept:
        """After a first call, which loads the networks, any thread may call it."""
        surface = Surface.of(frame, max_depth)
        patches = Patches(self.model.embed_patches(frame.color), self.model.kinds)
        found = self.segmenter.segment(frame, surface, patches)
        return Percept(surface, found, rate_masks(surface, found.masks, patches), self.segmenter.name)
