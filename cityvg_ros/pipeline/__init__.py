"""The Python API: the verbs of the command line, with no ROS.

from cityvg_ros import pipeline
pipeline.map(["capture/transforms.json"], "room.cityvg")
answer = pipeline.ground("room.cityvg", "the plant next to the couch")
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cityvg_ros.config import Config
from cityvg_ros.errors import CityVGError
from cityvg_ros.files import Paths, as_path
from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.grounding.answer import Answer, Status
from cityvg_ros.pipeline.check_machine import doctor
from cityvg_ros.pipeline.describe_map import info
from cityvg_ros.pipeline.download_models import download
from cityvg_ros.pipeline.edit_map import remove
from cityvg_ros.pipeline.evaluate_queries import evaluate
from cityvg_ros.pipeline.export_map import export
from cityvg_ros.pipeline.query_map import ground, ground_batch, open_scene, parse
from cityvg_ros.pipeline.train_field import train_field as fields
from cityvg_ros.pipeline.tune_parser import train_parser
from cityvg_ros.presets import settings_file
from cityvg_ros.scene.model.objects import SceneObject

if TYPE_CHECKING:
    from cityvg_ros.pipeline.adapt_retrieval import AdaptSummary
    from cityvg_ros.pipeline.build_map import MapSummary


def map(
    sources: Paths,
    output: str | Path,
    config: Config | None = None,
    progress: bool = False,
    landmarks: Paths = (),
    ray: str | None = None,
) -> "MapSummary":
    """Add captures, bags, objects files, point clouds and landmarks to a map, which is created if it does not exist.

    Every keyframe and tile is committed on its own, so a run that is interrupted can be repeated to finish it.
    """
    from cityvg_ros.pipeline.build_map import build_map  # numba takes a second to import

    return build_map(sources, output, config, progress, landmarks, ray)


def adapt(path: str | Path, config: Config | None = None, progress: bool = False) -> "AdaptSummary":
    """Caption a map, and fine-tune its encoder. One that retrieves no better than the map's own is dropped."""
    from cityvg_ros.pipeline import adapt_retrieval  # sentence-transformers takes seconds to import

    return adapt_retrieval.adapt(as_path(path), config or Config(), progress)


def picture(scene: str | Path, objects: Sequence[int | SceneObject], output: str | Path) -> None:
    """Save the six views of each object, or of the one with each id, side by side."""
    from cityvg_ros.pipeline import draw_objects  # numba takes a second to import

    draw_objects.save(as_path(scene), objects, as_path(output))


__all__ = [
    "Answer",
    "CityVGError",
    "Config",
    "Pose",
    "Status",
    "adapt",
    "doctor",
    "download",
    "evaluate",
    "export",
    "fields",
    "ground",
    "ground_batch",
    "info",
    "map",
    "open_scene",
    "parse",
    "picture",
    "remove",
    "settings_file",
    "train_parser",
]
