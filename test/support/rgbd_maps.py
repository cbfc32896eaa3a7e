"""Mapping the synthetic room, and finding its boxes in a map."""

from contextlib import closing

from scipy.spatial.transform import Rotation

from cityvg_ros.config import Config
from cityvg_ros.geometry.boxes import bounds_iou
from cityvg_ros.geometry.transforms import rigid
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.mapping.builder.networks import Networks
from cityvg_ros.mapping.builder.recordings import map_frames
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.storage.database import MapFile

SLIP = rigid((0.4, 0.3, 0), Rotation.from_euler("z", 0.04).as_quat())


def builder_of(file, perception, settings=None, **options):
    config = Config.of(settings or {})
    return MapBuilder(file, config, Networks(config, perception), **options)


def extend(path, frames, perception):
    """Map frames as `cityvg map` does, and return the scene and the number of new keyframes."""
    with closing(MapFile(path)) as file:
        keyframes = map_frames(builder_of(file, perception), lambda: frames)
    return load_scene(path), keyframes


def best_match(scene, bounds):
    iou = bounds_iou(scene.bounds, bounds)
    return scene.objects[iou.argmax()], iou.max()
