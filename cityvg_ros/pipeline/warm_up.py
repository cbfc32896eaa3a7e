"""Doing ahead of time what would delay the first frame."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from cityvg_ros.config import Config
from cityvg_ros.grounding.reasoner import warm_kernels
from cityvg_ros.io.datasets.demo_scenes import garage_frame
from cityvg_ros.mapping.rgbd.mapper import RgbdMapper
from cityvg_ros.mapping.segmentation.perception import Perception
from cityvg_ros.pipeline.map_lidar import compile_kernels
from cityvg_ros.scene.storage.database import MapFile


def warm_perception(config: Config) -> Perception:
    """Load the mapper's networks and compile its kernels, by mapping the bundled view into a scratch file."""
    perception, frame = Perception.of(config), garage_frame()
    with TemporaryDirectory() as folder, closing(MapFile(Path(folder, "map"))) as file:
        mapper = RgbdMapper(file, Config(), perception)
        mapper.add_keyframe(frame)
        mapper.add_keyframe(frame)
        mapper.look_closer(1)
    return perception


def warm_up(config: Config) -> None:
    """Compile the kernels and embed the vocabulary. Both stay on disk."""
    warm_perception(config)
    compile_kernels()
    warm_kernels()
