"""Which of a bag's topics to map. Where several would do, the user is asked."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from cityvg_ros.config import BagConfig
from cityvg_ros.errors import InputError
from cityvg_ros.sources.bag import Bag
from cityvg_ros.sources.cdr import CLOUDS
from cityvg_ros.sources.compressed import TRANSPORTS
from cityvg_ros.sources.feeds import CameraTopics
from cityvg_ros.sources.messages import is_depth, is_grey
from cityvg_ros.sources.posing import is_fixed

IMAGES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
INFO, TF = "sensor_msgs/msg/CameraInfo", "tf2_msgs/msg/TFMessage"
POSE, ODOMETRY = "geometry_msgs/msg/PoseStamped", "nav_msgs/msg/Odometry"
RAW_SWEEPS = ("/CustomMsg", "/VelodyneScan", "/PandarScan", "/PacketMsg", "/RslidarPacket")  # drivers' own types
Test = Callable[[str], object]


@dataclass(frozen=True)
class Sensors:
    """Each topic is empty where there is none."""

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
    """As on a robot, a `camera_pose` replaces TF. Other poses serve only where TF does not."""
    topics = [topic for topic in bag.topics(POSE, ODOMETRY) if "goal" not in topic]
    own = [topic for topic in topics if topic.endswith("/camera_pose")]
    return _choose(bag, config, "pose", (POSE, ODOMETRY), own if own or has_tf else topics)


def _choose(bag: Bag, config: BagConfig, key: str, types: tuple[str, ...], found: list[str], *preferences: Test) -> str:
    """The topic that is set, else the one that is left when each preference has narrowed them down."""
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
    """`/camera` of `/camera/depth/points`."""
    return topic.partition("/depth")[0].partition("/aligned_depth")[0] if "depth" in topic else topic
