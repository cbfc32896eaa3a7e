"""Messages as drivers make them, and real bags of them, with no ROS."""

import struct
from dataclasses import replace

import cv2
import numpy as np
from room import CAMERA, render
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from cityvg_ros.geometry.transforms import quaternion_of, rigid

STORE = get_typestore(Stores.ROS2_JAZZY)
SECOND = 10**9
BODY_FROM_OPTICAL = rigid((0, 0, 0), (-0.5, 0.5, -0.5, 0.5))
COLOR_FROM_DEPTH = rigid((0.08, 0.01, 0), (0, 0.02, 0, 1))


def make(name, *values, **fields):
    return STORE.types[name.replace("/", "/msg/")](*values, **fields)


def header(stamp, frame):
    return make("std_msgs/Header", make("builtin_interfaces/Time", *divmod(stamp, SECOND)), frame)


def image(pixels, encoding, stamp=0, frame="optical"):
    data = np.frombuffer(pixels.tobytes(), np.uint8)
    return make(
        "sensor_msgs/Image", header(stamp, frame), *pixels.shape[:2], encoding, 0, len(data) // len(pixels), data
    )


def millimetres(depth):
    return np.round(depth * 1000).astype("<u2")


def packed(data, form, stamp=0, frame="optical"):
    return make("sensor_msgs/CompressedImage", header(stamp, frame), form, np.frombuffer(data, np.uint8))


def jpeg(color):
    """The data and format that image_transport gives an rgb8 image."""
    return cv2.imencode(".jpg", np.ascontiguousarray(color[..., ::-1]))[1].tobytes(), "rgb8; jpeg compressed bgr8"


def compressed_depth(depth):
    """The same for depth: floats become inverse depth, with the plugin's default quantisation."""
    if depth.dtype.kind != "f":
        return bytes(12) + cv2.imencode(".png", depth)[1].tobytes(), "16UC1; compressedDepth png"
    scale, offset = 100 * 101, 1 - 100 * 101 / 10
    inverse = np.nan_to_num(scale / depth + offset).astype(np.uint16)
    return struct.pack("<iff", 0, scale, offset) + cv2.imencode(".png", inverse)[1].tobytes(), "32FC1; compressedDepth"


def info(camera, stamp=0, frame="optical", model="plumb_bob", d=()):
    lens = model, np.array(d, float), camera.matrix.ravel(), np.eye(3).ravel(), np.zeros(12)
    roi = make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    return make("sensor_msgs/CameraInfo", header(stamp, frame), camera.height, camera.width, *lens, 0, 0, roi)


def tf(stamp, *links):
    """Each link is a parent, a child and a matrix."""

    def link(parent, child, matrix):
        parts = make("geometry_msgs/Vector3", *matrix[:3, 3]), make("geometry_msgs/Quaternion", *quaternion_of(matrix))
        return make(
            "geometry_msgs/TransformStamped", header(stamp, parent), child, make("geometry_msgs/Transform", *parts)
        )

    return make("tf2_msgs/TFMessage", [link(*each) for each in links])


def pose(matrix, stamp, frame="map"):
    parts = make("geometry_msgs/Point", *matrix[:3, 3]), make("geometry_msgs/Quaternion", *quaternion_of(matrix))
    return make("geometry_msgs/PoseStamped", header(stamp, frame), make("geometry_msgs/Pose", *parts))


def odometry(matrix, stamp, parent, child):
    still, unknown = make("geometry_msgs/Vector3", 0, 0, 0), np.zeros(36)
    twist = make("geometry_msgs/TwistWithCovariance", make("geometry_msgs/Twist", still, still), unknown)
    placed = make("geometry_msgs/PoseWithCovariance", pose(matrix, stamp).pose, unknown)
    return make("nav_msgs/Odometry", header(stamp, parent), child, placed, twist)


def cloud(xyz, stamp=0, frame="lidar", color=None):
    """From (N, 3) or (H, W, 3), padded to 32 bytes a point as PCL does."""
    height, width = (1, *xyz.shape)[-3:-1]
    rows = np.zeros((height * width, 8), "<f4")
    rows[:, :3], offsets = xyz.reshape(-1, 3), {"x": 0, "y": 4, "z": 8}
    if color is not None:
        rows.view(np.uint8)[:, 16:19], offsets["rgb"] = color.reshape(-1, 3)[:, ::-1], 16
    fields = [make("sensor_msgs/PointField", name, offset, 7, 1) for name, offset in offsets.items()]
    layout = False, 32, 32 * width, rows.view(np.uint8).ravel(), False
    return make("sensor_msgs/PointCloud2", header(stamp, frame), height, width, fields, *layout)


def own_depth(frame):
    """What a coarser depth camera beside the frame's sees, and that camera."""
    depth = render(frame.world_from_camera @ COLOR_FROM_DEPTH).depth[21:-20:2, 21:-20:2]
    height, width = depth.shape
    half = {"fx": CAMERA.fx / 2, "fy": CAMERA.fy / 2, "cx": (CAMERA.cx - 21) / 2, "cy": (CAMERA.cy - 21) / 2}
    return depth, replace(CAMERA, width=width, height=height, **half)


def camera_records(frames, prefix="/camera", frame_id="optical"):
    """Each is a topic and its message. The poses are left to the caller."""
    for frame in frames:
        at = frame.stamp_ns, frame_id
        yield f"{prefix}/color/image_raw", image(frame.color, "rgb8", *at)
        yield f"{prefix}/depth/image_raw", image(millimetres(frame.depth), "16UC1", *at)
        yield f"{prefix}/color/camera_info", info(frame.camera, *at)


def tf_records(frames, parent="map", child="optical"):
    return [("/tf", tf(frame.stamp_ns, (parent, child, frame.world_from_camera))) for frame in frames]


def write_bag(path, records, storage="MCAP", in_order=False):
    """In the order of their stamps, unless `in_order`."""

    def stamp(record):
        time = (getattr(record[1], "transforms", None) or [record[1]])[0].header.stamp
        return time.sec * SECOND + time.nanosec

    with Writer(path, version=9, storage_plugin=StoragePlugin[storage]) as bag:
        connections = {}
        for number, (topic, message) in enumerate(records if in_order else sorted(records, key=stamp)):
            if topic not in connections:
                connections[topic] = bag.add_connection(topic, message.__msgtype__, typestore=STORE)
            bag.write(connections[topic], (number + 1) * 10**7, STORE.serialize_cdr(message, message.__msgtype__))
    return path
