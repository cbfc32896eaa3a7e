"""The networks that mapping needs. None is loaded until a sensor calls for it."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.errors import describe_error
from cityvg_ros.io.datasets.demo_scenes import garage_frame
from cityvg_ros.mapping.builder.host import MAPPING_NICENESS, RETRY_SECONDS, Host
from cityvg_ros.mapping.graph.scene_graph import SceneGraph
from cityvg_ros.mapping.rgbd.mapper import RgbdMapper
from cityvg_ros.mapping.segmentation.perception import Perception
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.scene.storage.database import MapFile


class Networks:
    """A request loads its network at once, on the caller's thread."""

    def __init__(self, config: Config, perception: Perception | None = None) -> None:
        self._config = config
        self.perception = perception  # segments and embeds frames
        self.model = perception.model if perception else None  # embeds crops; a LiDAR's objects need no more

    def request_perception(self) -> None:
        self.perception = self.perception or Perception.of(self._config)
        self.model = self.perception.model

    def request_model(self) -> None:
        self.model = self.model or ImageTextModel(self._config.models.image_text, self._config.device)


class BackgroundNetworks(Networks):
    """A request returns at once. A thread of its own loads and warms the network, and tries again if that fails."""

    def __init__(self, host: Host) -> None:
        super().__init__(host.config)
        self._host, self._wants_perception, self._wants_model = host, False, False
        host.start_thread(self._load, MAPPING_NICENESS)

    @property
    def are_loading(self) -> bool:
        return (self._wants_perception and not self.perception) or (self._wants_model and not self.model)

    def request_perception(self) -> None:
        self._wants_perception = True

    def request_model(self) -> None:
        self._wants_model = True

    def _load(self) -> None:
        while not self._host.stopping.wait(0.1):
            try:
                if self._wants_perception and not self.perception:
                    perception = warm_perception(self._config)
                    self.model, self.perception = perception.model, perception
                elif self._wants_model and not self.model:
                    model = ImageTextModel(self._config.models.image_text, self._config.device)
                    _ = model.kinds @ model.embed_crops([np.zeros((8, 8, 3), np.uint8)], [np.ones((8, 8), bool)])[0]
                    self.model = model
            except Exception as error:  # a missing model may be put right while the robot runs
                loss = "not mapping RGB-D frames" if self._wants_perception else "mapping without looks"
                self._host.report("models", f"{loss}: {describe_error(error)}")
                self._host.stopping.wait(RETRY_SECONDS)


def warm_perception(config: Config) -> Perception:
    """Load the networks and compile the camera mapper's kernels, by mapping the bundled view into a scratch file."""
    perception, frame = Perception.of(config), garage_frame()
    with TemporaryDirectory() as folder, closing(MapFile(Path(folder, "map"))) as file:
        mapper = RgbdMapper(file, Config().mapping, perception)
        mapper.add_keyframe(frame)
        mapper.add_keyframe(frame)
        mapper.embed_close_ups(1)
        SceneGraph(file.connection, perception.model).update(file)
    return perception
