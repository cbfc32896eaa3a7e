import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from room import write_capture

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.io.datasets.demo_scenes import garage_frame
from cityvg_ros.mapping.segmentation.perception import Perception

os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"  # `make setup` has cached the models, so nothing may need the network
import_module("huggingface_hub.constants")  # it finds the cache once, which must be before a test moves HOME

# A room of boxes, 6 m by 6 m: id, label, centre, size, colour.
OFFICE = [
    (0, "table", (0, 0, 0.375), (1.6, 0.8, 0.75), (140, 100, 60)),
    (1, "chair", (-1.2, 0, 0.45), (0.5, 0.5, 0.9), (190, 30, 35)),
    (2, "chair", (1.2, 0, 0.45), (0.5, 0.5, 0.9), (30, 60, 190)),
    (3, "office_chair", (2.4, 2.2, 0.55), (0.6, 0.6, 1.1), (20, 20, 20)),
    (4, "cup", (0.3, 0, 0.8), (0.1, 0.1, 0.1), (240, 240, 240)),
    (5, "cup", (-2.5, -2.5, 0.05), (0.1, 0.1, 0.1), (240, 240, 240)),
    (6, "Sofa", (0, 2.5, 0.4), (2, 0.9, 0.8), (200, 180, 150)),
    (7, "plant", (-1.5, 2.6, 0.8), (0.5, 0.5, 1.6), (40, 120, 40)),
    (8, "plant", (1.4, 2.6, 0.3), (0.4, 0.4, 0.6), (40, 120, 40)),
    (9, "picture", (0, 2.97, 1.6), (0.8, 0.04, 0.6), (90, 90, 90)),
    (10, "picture", (-2.97, 0, 1.6), (0.04, 0.8, 0.6), (90, 90, 90)),
    (11, "door", (2.97, -2, 1), (0.06, 0.9, 2), (230, 230, 230)),
    (12, "boxes", (-0.3, 0, 0.15), (0.4, 0.3, 0.3), (170, 130, 80)),
    (13, "boxes", (2.5, -1, 0.3), (0.7, 0.6, 0.6), (170, 130, 80)),
]


@pytest.fixture(scope="session")
def office(tmp_path_factory):
    path = tmp_path_factory.mktemp("office") / "office.json"
    objects = [dict(zip(("id", "label", "center", "size", "color"), row, strict=True)) for row in OFFICE]
    objects[11]["name"] = "Fire Exit B"
    path.write_text(json.dumps({"objects": objects}))
    return path


@pytest.fixture(scope="session")
def perception():
    return Perception.of(Config(device="cpu"))


@pytest.fixture(scope="session")
def garage_capture(tmp_path_factory):
    return write_capture(tmp_path_factory.mktemp("garage"), [garage_frame()])


@pytest.fixture(scope="session")
def garage_map(garage_capture):
    path = garage_capture.with_name("garage.cityvg")
    pipeline.map([garage_capture], path, Config(device="cpu"))
    return path


@pytest.fixture(scope="session")
def cityvg():
    def run(*arguments):
        command = [Path(sys.executable).with_name("cityvg"), *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)

    return run
