"""Doing ahead of time what would delay a robot's first frame, sweep or query."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.grounding.evidence.meanings import open_meanings
from cityvg_ros.grounding.reasoner import warm_kernels
from cityvg_ros.io.sensors.depth_registration import registered
from cityvg_ros.io.sensors.deskew import Motion
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.mapping.builder.networks import warm_perception
from cityvg_ros.mapping.lidar import detection
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.scene.storage.database import MapFile


def warm_up(config: Config) -> None:
    """Compile the kernels by running them on made-up input, and embed the vocabulary. Both stay on disk."""
    warm_perception(config)
    camera = Camera(16, 16, 16, 16, 8, 8)
    registered(np.ones((16, 16)), camera, camera, np.eye(4))
    xyz = np.random.default_rng(0).uniform((4, -2, -2), (8, 2, 0), (2000, 3))
    Motion(np.zeros(len(xyz)), 0, 1, np.array([np.eye(4)] * 2)).undone(xyz)
    with TemporaryDirectory() as folder, closing(MapFile(Path(folder, "map"))) as file:
        MapBuilder(file, Config()).add((Points(xyz), np.eye(4), 0))
    detection.warm_kernels()
    warm_kernels()
    open_meanings(config.models.sentences).warm()
