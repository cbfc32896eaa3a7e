"""What poses a bag's sensors: TF or a topic of poses, and in which fixed frame."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.poses import PoseBuffer
from cityvg_ros.sources.bag import Bag
from cityvg_ros.sources.bag_topics import ODOMETRY, POSE, TF, find_poses
from cityvg_ros.sources.messages import pose_matrix, stamp_ns
from cityvg_ros.sources.posing import add_transforms, is_fixed


@dataclass(frozen=True)
class Posing:
    map_frame: str
    topic: str  # of poses; empty where TF alone serves


def static_topics(bag: Bag) -> list[str]:
    return [topic for topic in bag.topics(TF) if topic.endswith("tf_static")]


def moving_topics(bag: Bag) -> list[str]:
    return [topic for topic in bag.topics(TF) if not topic.endswith("tf_static")]


def static_transforms(bag: Bag) -> PoseBuffer:
    """They hold for the whole bag, however late they were recorded."""
    tf = PoseBuffer()
    for topic, _, data in bag.records(static_topics(bag)):
        with suppress(InputError):
            add_transforms(tf, bag.message(topic, data), static=True)
    return tf


def add_odometry(tf: PoseBuffer, message: Any) -> None:
    pose = message.pose.pose
    matrix = pose_matrix(pose.position, pose.orientation)
    tf.add(message.header.frame_id, message.child_frame_id, stamp_ns(message.header), matrix)


def find_posing(bag: Bag, config: Config, sensor: str) -> Posing:
    """Unless `map_frame` is set, a bag without it is mapped in the `odom` or `world` that it has."""
    tf, wanted = static_transforms(bag), config.map_frame
    for topic, _, data in bag.records(moving_topics(bag)):
        if tf.root(sensor) == tf.root(wanted):
            break
        with suppress(InputError):
            add_transforms(tf, bag.message(topic, data), static=False)
    has_tf = tf.root(sensor) == tf.root(wanted) or is_fixed(tf.root(sensor))
    if is_fixed(sensor) and not moving_topics(bag) and len(bag.topics(POSE, ODOMETRY)) == 1:
        has_tf = False  # the clouds are in the world already, and only that topic tells where their sensor was
    if topic := find_poses(bag, config.bag, has_tf):
        if bag.types[topic] == ODOMETRY:
            add_odometry(tf, bag.sample(topic))
        else:
            sensor = bag.sample(topic).header.frame_id or wanted
    root = tf.root(sensor)
    if root == tf.root(wanted):
        return Posing(wanted, topic)
    if "map_frame" not in config.model_fields_set and (is_fixed(root) or (topic and root == sensor)):
        return Posing(root, topic)
    raise InputError(
        f"no transform from {sensor!r} to map_frame {wanted!r}: the bag's frames above it end at {root!r}; "
        f"if that is fixed in the world, with z up, set map_frame={root}"
    )
