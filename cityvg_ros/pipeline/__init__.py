"""The Python API: the verbs of the command line, with no ROS.

from cityvg_ros import pipeline
pipeline.map(["capture/transforms.json"], "room.cityvg")
answer = pipeline.ground("room.cityvg", "the plant next to the couch")
"""

from collections.abc import Sequence
from pathlib import Path

from cityvg_ros.config import Config
from cityvg_ros.errors import CityVGError
from cityvg_ros.grounding.answer import Answer, Pose, Status
from cityvg_ros.pipeline.building import build_map as map
from cityvg_ros.pipeline.evaluation import evaluate
from cityvg_ros.pipeline.exporting import export
from cityvg_ros.pipeline.querying import ground, ground_batch, open_scene, parse
from cityvg_ros.pipeline.training import train_parser


def picture(scene: str | Path, ids: Sequence[int], output: str | Path) -> None:
    """Save the six views of each object, side by side."""
    from cityvg_ros.pipeline import picturing  # numba takes a second to import

    picturing.save(Path(scene), ids, Path(output))


__all__ = [
    "Answer",
    "CityVGError",
    "Config",
    "Pose",
    "Status",
    "evaluate",
    "export",
    "ground",
    "ground_batch",
    "map",
    "open_scene",
    "parse",
    "picture",
    "train_parser",
]
