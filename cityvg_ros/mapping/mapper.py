"""Posed RGB-D frames in, a growing map out."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

from cityvg_ros.config import Config
from cityvg_ros.mapping.appearance import crop
from cityvg_ros.mapping.fusion import Fusion
from cityvg_ros.mapping.geometric import GeometricSegmenter
from cityvg_ros.mapping.keyframes import KeyframeChooser
from cityvg_ros.mapping.patches import Patches
from cityvg_ros.mapping.prompted import SamSegmenter
from cityvg_ros.mapping.quality import rate_masks
from cityvg_ros.mapping.segmenter import Segmenter
from cityvg_ros.mapping.surface import Surface
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.models.runtime import pick_device
from cityvg_ros.models.sam import SamModel
from cityvg_ros.scene import history
from cityvg_ros.scene.database import MapFile
from cityvg_ros.scene.frames import Frame


@dataclass(frozen=True)
class Perception:
    """The parts that hold networks, and so are worth sharing between maps."""

    model: ImageTextModel
    segmenter: Segmenter

    @staticmethod
    def of(config: Config) -> Perception:
        model, choice = ImageTextModel(config.models.image_text, config.device), config.mapping.segmenter
        if choice == "sam" or (choice == "auto" and pick_device(config.device) != "cpu"):
            return Perception(model, SamSegmenter(SamModel(config.models.sam, config.device)))
        return Perception(model, GeometricSegmenter())


class Mapper:
    """Extends whatever the file holds. After a `MapError` it is out of step with the file, and must be made anew."""

    def __init__(self, file: MapFile, config: Config, perception: Perception | None = None) -> None:
        perception = perception or Perception.of(config)
        self._config, self._model, self._segmenter = config.mapping, perception.model, perception.segmenter
        self._model.check_made(file.info.image_text_model)
        self.fusion = Fusion(file, self._model.kinds, self._model.name)
        self._connection = file.connection
        self._color = lru_cache(32)(lambda keyframe: history.read_color(file.connection, keyframe))

    @cached_property
    def _chooser(self) -> KeyframeChooser:
        """Unused by the node, which chooses keyframes before it queues them."""
        return KeyframeChooser(self._config, history.read_keyframes(self._connection))

    def integrate(self, frame: Frame) -> bool:
        """Map a frame if it shows a new view, and say whether it did."""
        if not self._chooser.wants(frame):
            return False
        self._chooser.add(frame)
        self.add_keyframe(frame)
        return True

    def add_keyframe(self, frame: Frame) -> None:
        surface = Surface.of(frame, self._config.max_depth)
        patches = Patches(self._model.embed_patches(frame.color), self._model.kinds)
        found = self._segmenter.segment(frame, surface, patches)
        ratings = rate_masks(surface, found.masks, patches)
        self.fusion.add_keyframe(frame, surface, found, ratings, self._segmenter.name)

    def look_closer(self, limit: int) -> int:
        """Embed up to `limit` of the most valuable close-ups, and say how many. Only then can an object be found."""
        views = self.fusion.wanted_close_ups(limit)
        if views:
            crops = [
                crop(self._color(o.keyframe), self.fusion.view(o.keyframe).keyframe.masks[o.mask]) for _, o in views
            ]
            self.fusion.add_close_ups(views, self._model.embed_crops(*zip(*crops, strict=True)))
        return len(views)
