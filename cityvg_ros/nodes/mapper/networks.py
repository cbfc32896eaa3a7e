"""The mapper's networks. A thread of its own loads them, and only once a sensor calls for them."""

from __future__ import annotations

import numpy as np

from cityvg_ros.mapping.segmentation.perception import Perception
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.nodes.base import CityVGNode, explained
from cityvg_ros.pipeline.warm_up import warm_perception

RETRY_SECONDS = 5.0
NICENESS = 3  # of mapping, so that answers come first


class Networks:
    def __init__(self, node: CityVGNode) -> None:
        self._node = node
        self.wants_perception = self.wants_model = False
        self.perception: Perception | None = None  # for RGB-D frames
        self.model: ImageTextModel | None = None  # for the looks of a LiDAR's objects
        node.start_thread(self._load, NICENESS)

    @property
    def are_loading(self) -> bool:
        return (self.wants_perception and not self.perception) or (self.wants_model and not self.model)

    def _load(self) -> None:
        config = self._node.config
        while not self._node.stopping.wait(0.1):
            try:
                if self.wants_perception and not self.perception:
                    perception = warm_perception(config)
                    self.model, self.perception = perception.model, perception
                elif self.wants_model and not self.model:
                    model = ImageTextModel(config.models.image_text, config.device)
                    _ = model.kinds @ model.embed_crops([np.zeros((8, 8, 3), np.uint8)], [np.ones((8, 8), bool)])[0]
                    self.model = model
            except Exception as error:  # a missing model may be put right while the robot runs
                loss = "not mapping RGB-D frames" if self.wants_perception else "mapping without looks"
                self._node.report("models", f"{loss}: {explained(error)}")
                self._node.stopping.wait(RETRY_SECONDS)
