"""Answers, scenes and frames as ROS messages. Numbers go through `float`: rclpy garbles numpy scalars and ints."""

from __future__ import annotations

import math
from array import array
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion, Vector3
from sensor_msgs.msg import CameraInfo, Image, PointCloud2, PointField
from std_msgs.msg import Header

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import quaternion_of
from cityvg_ros.grounding.answer import Answer, Match, Status
from cityvg_ros.msg import GroundedObject, Grounding, GroundingStep, Score
from cityvg_ros.scene.model.objects import NO_LINKS, Links, SceneObject
from cityvg_ros.scene.model.sensor_data import Frame

STATUS_CODES = {status: getattr(Grounding, status.name) for status in Status}


def point(xyz: Array) -> Any:
    return Point(x=float(xyz[0]), y=float(xyz[1]), z=float(xyz[2]))


def pose(position: Array, yaw: float) -> Any:
    return Pose(position=point(position), orientation=Quaternion(z=math.sin(yaw / 2), w=math.cos(yaw / 2)))


def grounded_object(thing: SceneObject, confidence: float, links: Links = NO_LINKS) -> Any:
    room, parent = ([] if id_ is None else [id_] for id_ in (links.room, links.parent))
    length, width, height = thing.box.size.tolist()
    seconds, nanoseconds = divmod(thing.last_seen_ns, 1_000_000_000)
    return GroundedObject(
        id=thing.id, label=thing.label, name=thing.name, confidence=float(confidence),
        center=pose(thing.box.center, float(thing.box.yaw)), size=Vector3(x=length, y=width, z=height),
        last_seen=Time(sec=seconds, nanosec=nanoseconds), category=thing.category,
        room=room, parent=parent, relation=links.relation, storey=links.storey or 0, adjacent=list(links.adjacent),
    )  # fmt: skip


def matched_object(match: Match) -> Any:
    message = grounded_object(match.object, match.confidence)
    message.scores = [
        Score(text=s.text, fit=math.nan if s.fit is None else float(s.fit), anchors=[each.id for each in s.anchors])
        for s in match.scores
    ]
    return message


def grounding(answer: Answer, header: Any) -> Any:
    steps = [_filled(GroundingStep(), step, header) for step in answer.steps]
    return _filled(Grounding(header=header, steps=steps), answer, header)


def _filled(message: Any, answer: Answer, header: Any) -> Any:
    """Fill in the fields that an answer and a step have in common."""
    message.query, message.status, message.reasoning = answer.query, STATUS_CODES[answer.status], answer.reasoning
    message.intent, message.ignored = answer.intent.value, list(answer.ignored)
    message.count, message.question = answer.count or 0, answer.question
    message.objects = list(map(matched_object, answer.matches))
    if answer.approach:
        message.has_approach = True
        message.approach = PoseStamped(header=header, pose=pose(answer.approach.position, answer.approach.yaw))
    return message


def cloud(xyz: Array, colors: Array, header: Any, intensity: Array | None = None) -> Any:
    extra = [] if intensity is None else ["intensity"]
    points = np.zeros(len(xyz), [("xyz", "<f4", 3), ("bgra", "u1", 4), *((name, "<f4") for name in extra)])
    points["xyz"], points["bgra"][:, :3] = xyz, colors[:, ::-1]
    if intensity is not None:
        points["intensity"] = intensity
    fields = [
        PointField(name=name, offset=4 * i, datatype=PointField.FLOAT32, count=1)
        for i, name in enumerate(("x", "y", "z", "rgb", *extra))
    ]
    return PointCloud2(
        header=header, height=1, width=len(points), fields=fields, point_step=points.itemsize, row_step=points.nbytes,
        is_dense=True, data=array("B", points.tobytes()),
    )  # fmt: skip


OPTICAL_FRAME = "camera_optical"


def image_message(pixels: Array, encoding: str, header: Any) -> Any:
    data = array("B", pixels.tobytes())  # much faster to serialise than a numpy array
    return Image(
        header=header,
        height=len(pixels),
        width=pixels.shape[1],
        encoding=encoding,
        step=len(data) // len(pixels),
        data=data,
    )


def pose_message(matrix: Array) -> Any:
    x, y, z, w = quaternion_of(matrix).tolist()
    return Pose(position=point(matrix[:3, 3]), orientation=Quaternion(x=x, y=y, z=z, w=w))


class FramePublisher:
    def __init__(self, node: Any, map_frame: str = "map", qos: Any = 10, prefix: str = "") -> None:
        self._map_frame = map_frame
        self.color = node.create_publisher(Image, f"{prefix}color/image", qos)
        self.depth = node.create_publisher(Image, f"{prefix}depth/image", qos)
        self.info = node.create_publisher(CameraInfo, f"{prefix}color/camera_info", qos)
        self.pose = node.create_publisher(PoseStamped, f"{prefix}camera_pose", qos)

    @property
    def is_heard(self) -> bool:
        return all(topic.get_subscription_count() for topic in (self.color, self.depth, self.info, self.pose))

    def publish(self, frame: Frame, stamp: Any) -> None:
        header = Header(stamp=stamp, frame_id=OPTICAL_FRAME)
        self.pose.publish(
            PoseStamped(
                header=Header(stamp=stamp, frame_id=self._map_frame), pose=pose_message(frame.world_from_camera)
            )
        )
        self.publish_calibration(frame.camera, header)
        self.color.publish(image_message(frame.color, "rgb8", header))
        self.depth.publish(image_message(frame.depth.astype(np.float32), "32FC1", header))

    def publish_calibration(self, camera: Camera, header: Any) -> None:
        self.info.publish(
            CameraInfo(header=header, width=camera.width, height=camera.height, k=camera.matrix.ravel().tolist())
        )
