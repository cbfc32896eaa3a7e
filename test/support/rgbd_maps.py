"""Mapping the synthetic room, and finding its boxes in a map."""

from contextlib import closing

from scipy.spatial.transform import Rotation

from cityvg_ros.config import Config
from cityvg_ros.geometry.boxes import bounds_iou
from cityvg_ros.geometry.transforms import rigid
from cityvg_ros.mapping.rgbd.mapper import RgbdMapper
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.object_store import load_scene

SLIP = rigid((0.4, 0.3, 0), Rotation.from_euler("z", 0.04).as_quat())


def extend(path, frames, perception):
    with closing(MapFile(path)) as file:
        mapper = RgbdMapper(file, Config(), perception)
        keyframes = sum(mapper.integrate(frame) for frame in frames)
        mapper.trust()
        while mapper.look_closer(8):
            pass
    return load_scene(path), keyframes


def best_match(scene, bounds):
    iou = bounds_iou(scene.bounds, bounds)
    return scene.objects[iou.argmax()], iou.max()
