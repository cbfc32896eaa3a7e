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
from cityvg_ros.mapping.quality import Ratings, rate_masks
from cityvg_ros.mapping.segmenter import Segmentation, Segmenter
from cityvg_ros.mapping.surface import Surface
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.models.runtime import pick_device
from cityvg_ros.models.sam import SamModel
from cityvg_ros.scene import history
from cityvg_ros.scene.database import MapFile
from cityvg_ros.scene.frames import Frame

VIEW_DISTANCES, VIEW_ANGLES = 10, 2  # of keyframes between two views beside a LiDAR, which sees much further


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
        self.fusion.add_keyframe(frame, *self._segment(frame, self._config.max_depth), self._segmenter.name)

    def wants_view(self, frame: Frame) -> bool:
        return self._view_chooser.is_new(frame.world_from_camera)

    def add_view(self, frame: Frame, max_depth: float) -> None:
        """Keep a picture with a LiDAR's sparse depth for the field, if its view is new. It makes no objects."""
        from cityvg_ros.mapping.estimating import between_beams  # torch takes seconds to import

        if self.wants_view(frame) and frame.depth.any():
            self.fusion.add_view(frame, *self._segment(between_beams(frame), max_depth), self._segmenter.name)
            self._view_chooser.add(frame)

    @cached_property
    def _view_chooser(self) -> KeyframeChooser:
        distance, angle = self._config.keyframe_distance, self._config.keyframe_angle
        wider = {"keyframe_distance": VIEW_DISTANCES * distance, "keyframe_angle": VIEW_ANGLES * angle}
        return KeyframeChooser(self._config.model_copy(update=wider), history.read_keyframes(self._connection))

    def _segment(self, frame: Frame, max_depth: float) -> tuple[Surface, Segmentation, Ratings]:
        surface = Surface.of(frame, max_depth)
        patches = Patches(self._model.embed_patches(frame.color), self._model.kinds)
        found = self._segmenter.segment(frame, surface, patches)
        return surface, found, rate_masks(surface, found.masks, patches)

    def look_closer(self, limit: int) -> int:
        """Embed up to `limit` of the most valuable close-ups, and say how many. Only then can an object be found."""
        views = self.fusion.wanted_close_ups(limit)
        if views:
            crops = [
                crop(self._color(o.keyframe), self.fusion.view(o.keyframe).keyframe.masks[o.mask]) for _, o in views
            ]
            self.fusion.add_close_ups(views, self._model.embed_crops(*zip(*crops, strict=True)))
        return len(views)
