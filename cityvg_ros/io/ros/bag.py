"""A ROS 2 bag, read through `rosbags`: its messages, which topics to map, and what poses its sensors."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from rosbags.rosbag2 import Reader

from cityvg_ros.config import BagConfig, Config
from cityvg_ros.errors import InputError, reading
from cityvg_ros.geometry.pose_buffer import PoseBuffer
from cityvg_ros.io.ros.cdr import CLOUDS, deserialize
from cityvg_ros.io.ros.feeds import CameraTopics
from cityvg_ros.io.ros.image_encodings import TRANSPORTS
from cityvg_ros.io.ros.messages import is_depth, is_grey, pose_matrix, stamp_ns
from cityvg_ros.io.ros.tf_lookup import add_transforms, is_fixed

TRIES = 5  # messages at the start of a topic, among which one must be readable


class Bag:
    def __init__(self, path: Path) -> None:
        self.path, self._samples = path, dict[str, Any]()
        with reading(path):
            self._reader = Reader(path)
            self._reader.open()
        self._connections = [connection for connection in self._reader.connections if connection.msgcount]
        self.types: dict[str, str] = {each.topic: each.msgtype for each in self._connections}  # of topics not empty

    def close(self) -> None:
        self._reader.close()

    def topics(self, *types: str) -> list[str]:
        return sorted(topic for topic, kind in self.types.items() if kind in types)

    def count(self, topics: Collection[str]) -> int:
        return sum(each.msgcount for each in self._connections if each.topic in topics)

    def records(self, topics: Collection[str]) -> Iterator[tuple[str, float, bytes]]:
        """Yield the topic, seconds and data of each message, in the order in which they were recorded."""
        if connections := [each for each in self._connections if each.topic in topics]:
            with reading(self.path):
                records = self._reader.messages(connections)
            while True:
                with reading(self.path):
                    record = next(records, None)
                if record is None:
                    return
                yield record[0].topic, record[1] / 1e9, record[2]

    def message(self, topic: str, data: bytes) -> Any:
        return deserialize(data, self.types[topic])

    def sample(self, topic: str) -> Any:
        """Return a topic's first readable message."""
        if topic not in self._samples:
            for _, _, data in islice(self.records([topic]), TRIES):
                with suppress(InputError):
                    self._samples[topic] = self.message(topic, data)
                    break
            else:
                raise InputError(f"{topic} has no {self.types[topic]} that can be read")
        return self._samples[topic]


IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
INFO = "sensor_msgs/msg/CameraInfo"
TF = "tf2_msgs/msg/TFMessage"
POSE = "geometry_msgs/msg/PoseStamped"
ODOMETRY = "nav_msgs/msg/Odometry"
RAW_SWEEPS = ("/CustomMsg", "/VelodyneScan", "/PandarScan", "/PacketMsg", "/RslidarPacket")  # drivers' own types
Test = Callable[[str], object]


@dataclass(frozen=True)
class Sensors:
    """The topics to map. Each is empty where there is none."""

    camera: CameraTopics
    points: str


def find_sensors(bag: Bag, config: BagConfig) -> Sensors:
    def frame(topic: str) -> str:
        return str(bag.sample(topic).header.frame_id)

    def images(depth: bool) -> list[str]:
        topics = bag.topics(*IMAGES)
        raw = [topic for topic in topics if topic.rpartition("/")[0] not in topics]
        return [topic for topic in raw if is_depth(bag.sample(topic)) == depth]

    def info(key: str, image: str) -> str:
        beside, infos = f"{_base(image).rpartition('/')[0]}/camera_info", bag.topics(INFO) if image else []
        fitting = [topic for topic in infos if topic == beside or frame(topic) == frame(image)]
        preferences = (beside.__eq__, lambda topic: ("depth" in topic) == (key == "depth_info"))
        return _choose(bag, config, key, (INFO,), fitting, *preferences) if image else ""

    color = _choose(bag, config, "color", IMAGES, images(False), lambda topic: not is_grey(bag.sample(topic)))
    preferences = (lambda t: "depth" in t, lambda t: frame(t) == frame(color), lambda t: t.endswith(TRANSPORTS[1]))
    depth = _choose(bag, config, "depth", IMAGES, images(True), *preferences) if color else ""
    # A depth camera's cloud says nothing that its images do not.
    clouds = [t for t in bag.topics(*CLOUDS) if not (depth and ("optical" in frame(t) or _family(t) == _family(depth)))]
    points = _choose(bag, config, "points", CLOUDS, clouds, lambda topic: not is_fixed(frame(topic)))
    if not (depth or points):
        listed = ", ".join(bag.topics(*IMAGES, *CLOUDS)) or "none"
        raw = [f"{topic} ({kind})" for topic, kind in bag.types.items() if kind.endswith(RAW_SWEEPS)]
        fix = f"; have the driver publish {', '.join(raw)} as PointCloud2" if raw else ""
        raise InputError(
            f"has neither colour with depth nor clouds to map; its topics of images and clouds: {listed}{fix}"
        )
    camera = CameraTopics(color, info("color_info", color), depth, info("depth_info", depth))
    if color and not camera.color_info:
        listed = ", ".join(bag.topics(INFO)) or "the bag has none"
        raise InputError(f"no CameraInfo belongs to {color}; set bag.color_info ({listed}), or bag.color=none")
    return Sensors(camera, points)


def find_poses(bag: Bag, config: BagConfig, has_tf: bool) -> str:
    """Choose the pose topic. As on a robot, a `camera_pose` replaces TF, and others serve only where TF does not."""
    topics = [topic for topic in bag.topics(POSE, ODOMETRY) if "goal" not in topic]
    own = [topic for topic in topics if topic.endswith("/camera_pose")]
    return _choose(bag, config, "pose", (POSE, ODOMETRY), own if own or has_tf else topics)


def _choose(bag: Bag, config: BagConfig, key: str, types: tuple[str, ...], found: list[str], *preferences: Test) -> str:
    """Return the topic that is set, else the one that is left when each preference has narrowed them down."""
    if (given := getattr(config, key)) == "none":
        return ""
    if given:
        given, fitting = "/" + given.lstrip("/"), bag.topics(*types)
        if not (found := [topic for topic in fitting if given in (topic, "/" + topic)]):
            raise InputError(f"bag.{key} is {given}, but its topics of that type are: {', '.join(fitting) or 'none'}")
    for preference in preferences:
        found = list(filter(preference, found)) or found
    if len(found) > 1:
        raise InputError(f"has several topics for bag.{key}; choose with --set bag.{key}=TOPIC: {', '.join(found)}")
    return found[0] if found else ""


def _base(topic: str) -> str:
    return topic.rpartition("/")[0] if topic.endswith(TRANSPORTS) else topic


def _family(topic: str) -> str:
    """Return the camera that a depth topic belongs to, such as `/camera` for `/camera/depth/points`."""
    return topic.partition("/depth")[0].partition("/aligned_depth")[0] if "depth" in topic else topic


@dataclass(frozen=True)
class Posing:
    map_frame: str
    topic: str  # of poses; empty where TF alone serves


def static_topics(bag: Bag) -> list[str]:
    return [topic for topic in bag.topics(TF) if topic.endswith("tf_static")]


def moving_topics(bag: Bag) -> list[str]:
    return [topic for topic in bag.topics(TF) if not topic.endswith("tf_static")]


def static_transforms(bag: Bag) -> PoseBuffer:
    """Read all static transforms, which hold for the whole bag however late they were recorded."""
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
    """Find the map frame and pose topic. Unless `map_frame` is set, a bag's `odom` or `world` may stand in."""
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
