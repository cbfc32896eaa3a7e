"""A ROS 2 bag, read through `rosbags`: its messages, which topics to map, and what poses its sensors."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from rosbags.rosbag2 import Reader

from cityvg_ros.config import BagConfig, Config
from cityvg_ros.errors import InputError, reading
from cityvg_ros.geometry.pose_buffer import PoseBuffer
from cityvg_ros.io.ros.cdr import CLOUDS, PATH, deserialize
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
SLAM_PATHS = ("path", "mappath", "path_map")  # how the topics of LIO-SAM, RTAB-Map, ZED and others end
RAW_SWEEPS = ("/CustomMsg", "/VelodyneScan", "/PandarScan", "/PacketMsg", "/RslidarPacket")  # drivers' own types
Test = Callable[[str], object]


@dataclass(frozen=True)
class Sensors:
    """The topics to map. Each is empty where there is none."""

    cameras: tuple[CameraTopics, ...]
    points: str
    path: str  # the SLAM's corrected trajectory
    remarks: tuple[str, ...]  # on topics that are left out


def find_sensors(bag: Bag, config: BagConfig) -> Sensors:
    cameras = _find_cameras(bag, config)
    depths = [depth for _, depth in cameras if depth]
    clouds = bag.topics(*CLOUDS)
    if depths:  # a depth camera's cloud says nothing that its images do not
        clouds = [t for t in clouds if "optical" not in _frame(bag, t) and _family(t) not in map(_family, depths)]
    points = _choose(bag, config, "points", CLOUDS, clouds, lambda topic: not is_fixed(_frame(bag, topic)))
    if not (depths or points):
        listed = ", ".join(bag.topics(*IMAGES, *CLOUDS)) or "none"
        raw = [f"{topic} ({kind})" for topic, kind in bag.types.items() if kind.endswith(RAW_SWEEPS)]
        fix = f"; have the driver publish {', '.join(raw)} as PointCloud2" if raw else ""
        raise InputError(
            f"has neither colour with depth nor clouds to map; its topics of images and clouds: {listed}{fix}"
        )
    remarks = [
        f"{color} is not mapped: it has no depth, and there is no LiDAR" for color, d in cameras if not (d or points)
    ]
    path, remark = _find_path(bag, config)
    calibrated = (_with_infos(bag, config, color, depth) for color, depth in cameras if depth or points)
    return Sensors(tuple(calibrated), points, path, (*remarks, *filter(None, [remark])))


def _find_cameras(bag: Bag, config: BagConfig) -> list[tuple[str, str]]:
    """Return the colour and depth topics of each camera. Colour topics that share a frame are of one camera."""
    topics = bag.topics(*IMAGES)
    raw = [topic for topic in topics if topic.rpartition("/")[0] not in topics]
    depths, colors = [t for t in raw if is_depth(bag.sample(t))], [t for t in raw if not is_depth(bag.sample(t))]
    colors = [topic for topic in colors if not is_grey(bag.sample(topic))] or colors
    is_single = config.color or {config.color_info, config.depth, config.depth_info} - {"", "none"}
    frames = list(dict.fromkeys(_frame(bag, topic) for topic in colors))
    groups = [colors] if is_single else [[topic for topic in colors if _frame(bag, topic) == each] for each in frames]
    colors = [color for group in groups if (color := _choose(bag, config, "color", IMAGES, group))]

    def owner(depth: str) -> str:
        owners = [color for color in colors if _frame(bag, color) == _frame(bag, depth)] or _nearest(depth, colors)
        if len(owners) > 1:
            raise _several("color", colors, f"{depth} could belong to several of its cameras")
        return owners[0]

    def depth_of(color: str) -> str:
        own = [depth for depth in depths if owner(depth) == color] if config.depth != "none" else []
        preferences = (lambda t: "depth" in t, lambda t: _frame(bag, t) == _frame(bag, color))
        return _choose(bag, config, "depth", IMAGES, own, *preferences, lambda topic: topic.endswith(TRANSPORTS[1]))

    return [(color, depth_of(color)) for color in colors]


def _with_infos(bag: Bag, config: BagConfig, color: str, depth: str) -> CameraTopics:
    def info(key: str, image: str) -> str:
        beside = f"{_base(image).rpartition('/')[0]}/camera_info"
        fitting = [topic for topic in bag.topics(INFO) if topic == beside or _frame(bag, topic) == _frame(bag, image)]
        preferences = (beside.__eq__, lambda topic: ("depth" in topic) == (key == "depth_info"))
        return _choose(bag, config, key, (INFO,), fitting, *preferences)

    if not (color_info := info("color_info", color)):
        listed = ", ".join(bag.topics(INFO)) or "the bag has none"
        raise InputError(f"no CameraInfo belongs to {color}; set bag.color_info ({listed}), or bag.color=none")
    return CameraTopics(color, color_info, depth, info("depth_info", depth) if depth else "")


def _find_path(bag: Bag, config: BagConfig) -> tuple[str, str]:
    """Return the topic of the SLAM's path, or why none is followed. A planner's path must never move the map."""
    if config.path:
        return _choose(bag, config, "path", (PATH,), []), ""
    paths = [t for t in bag.topics(PATH) if t.rpartition("/")[2].lower() in SLAM_PATHS and "plan" not in t.lower()]
    paths = [topic for topic in paths if "map" in topic.lower()] or paths
    if len(paths) > 1:
        return "", f"no path is followed, since it has several; choose with --set bag.path=TOPIC: {', '.join(paths)}"
    return "".join(paths), ""


def find_poses(bag: Bag, config: BagConfig, has_tf: bool, near: str) -> str:
    """Choose the pose topic. As on a robot, a `camera_pose` replaces TF, and others serve only where TF does not.

    Of several `camera_pose` topics, it is the one whose name is nearest to the topic `near`.
    """
    topics = [topic for topic in bag.topics(POSE, ODOMETRY) if "goal" not in topic]
    own = _nearest(near, [topic for topic in topics if topic.endswith("/camera_pose")])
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
        raise _several(key, found, f"has several topics for bag.{key}")
    return found[0] if found else ""


def _several(key: str, topics: list[str], problem: str) -> InputError:
    return InputError(f"{problem}; choose with --set bag.{key}=TOPIC: {', '.join(topics)}")


def _frame(bag: Bag, topic: str) -> str:
    return str(bag.sample(topic).header.frame_id)


def _nearest(topic: str, others: list[str]) -> list[str]:
    """Return those of the other topics that share the deepest namespace with this one."""
    depths = [len(PurePosixPath(posixpath.commonpath([f"/{topic}", f"/{other}"])).parts) for other in others]
    return [other for other, depth in zip(others, depths, strict=True) if depth == max(depths)]


def _base(topic: str) -> str:
    return topic.rpartition("/")[0] if topic.endswith(TRANSPORTS) else topic


def _family(topic: str) -> str:
    """Return the camera that a depth topic belongs to, such as `/camera` for `/camera/depth/points`."""
    return topic.partition("/depth")[0].partition("/aligned_depth")[0] if "depth" in topic else topic


@dataclass(frozen=True)
class PoseSource:
    map_frame: str
    topics: tuple[str, ...]  # of each camera's poses, or else the LiDAR's; empty where TF alone serves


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


def find_posing(bag: Bag, config: Config, sensors: Sensors) -> PoseSource:
    """Find the map frame and the pose topics. Unless `map_frame` is set, a bag's `odom` or `world` may stand in."""
    colors = [camera.color for camera in sensors.cameras]
    sources = [(camera.color, camera.color_info) for camera in sensors.cameras] or [(sensors.points, sensors.points)]
    frames = [next(filter(None, (_frame(bag, topic) for topic in topics)), "") for topics in sources]
    found = [_posing_of(bag, config, frame, topics[0]) for frame, topics in zip(frames, sources, strict=True)]
    map_frames, topics = zip(*found, strict=True)
    if len(set(map_frames)) > 1:
        raise _several("color", colors, f"its cameras are posed in different frames, {' and '.join(set(map_frames))}")
    if shared := next((t for t in topics if bag.types.get(t) == POSE and topics.count(t) > 1), ""):
        raise _several("color", colors, f"{shared} can pose only one of its cameras")
    return PoseSource(map_frames[0], topics)


def _posing_of(bag: Bag, config: Config, sensor: str, source: str) -> tuple[str, str]:
    """Return the map frame and the pose topic of the sensor with this frame, whose data is on the topic `source`."""
    tf, wanted = static_transforms(bag), config.map_frame
    for topic, _, data in bag.records(moving_topics(bag)):
        if tf.root(sensor) == tf.root(wanted):
            break
        with suppress(InputError):
            add_transforms(tf, bag.message(topic, data), static=False)
    has_tf = tf.root(sensor) == tf.root(wanted) or is_fixed(tf.root(sensor))
    if is_fixed(sensor) and not moving_topics(bag) and len(bag.topics(POSE, ODOMETRY)) == 1:
        has_tf = False  # the clouds are in the world already, and only that topic tells where their sensor was
    if topic := find_poses(bag, config.bag, has_tf, source):
        if bag.types[topic] == ODOMETRY:
            add_odometry(tf, bag.sample(topic))
        else:
            sensor = bag.sample(topic).header.frame_id or wanted
    root = tf.root(sensor)
    if root == tf.root(wanted):
        return wanted, topic
    if "map_frame" not in config.model_fields_set and (is_fixed(root) or (topic and root == sensor)):
        return root, topic
    raise InputError(
        f"no transform from {sensor!r} to map_frame {wanted!r}: the bag's frames above it end at {root!r}; "
        f"if that is fixed in the world, with z up, set map_frame={root}"
    )
