"""Answers and scenes as ROS messages. Numbers go through `float`: rclpy silently garbles numpy scalars and ints."""

from __future__ import annotations

import math
from array import array
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion, Vector3
from sensor_msgs.msg import PointCloud2, PointField

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.answer import Answer, Status
from cityvg_ros.msg import GroundedObject, Grounding
from cityvg_ros.scene.objects import SceneObject

STATUS_CODES = {status: getattr(Grounding, status.name) for status in Status}


def point(xyz: Array) -> Any:
    return Point(x=float(xyz[0]), y=float(xyz[1]), z=float(xyz[2]))


def pose(position: Array, yaw: float) -> Any:
    return Pose(position=point(position), orientation=Quaternion(z=math.sin(yaw / 2), w=math.cos(yaw / 2)))


def grounded_object(thing: SceneObject, confidence: float) -> Any:
    length, width, height = thing.box.size.tolist()
    seconds, nanoseconds = divmod(thing.last_seen_ns, 1_000_000_000)
    return GroundedObject(
        id=thing.id, label=thing.label, name=thing.name, confidence=float(confidence),
        center=pose(thing.box.center, float(thing.box.yaw)), size=Vector3(x=length, y=width, z=height),
        last_seen=Time(sec=seconds, nanosec=nanoseconds),
    )  # fmt: skip


def grounding(answer: Answer, header: Any) -> Any:
    message = Grounding(
        header=header, query=answer.query, status=STATUS_CODES[answer.status], reasoning=answer.reasoning
    )
    message.intent, message.ignored = answer.intent.value, list(answer.ignored)
    message.objects = [grounded_object(match.object, match.confidence) for match in answer.matches]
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
