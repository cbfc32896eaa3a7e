"""Asking and watching nodes that run as processes. It needs ROS."""

import json

from builtin_interfaces.msg import Time
from geometry_msgs.msg import TransformStamped, Vector3
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from std_msgs.msg import Header

from cityvg_ros import pipeline
from cityvg_ros.nodes.base import LATCHED
from cityvg_ros.nodes.conversions import pose_message

NO_NETWORK = {"models.image_text": "no/model"}


def listen(ros, kind, topic, qos=LATCHED):
    messages = []
    ros.node.create_subscription(kind, topic, lambda message: messages.append(message), qos)
    return messages


def link(parent, child, matrix, stamp=None):
    placed = pose_message(matrix)
    message = TransformStamped(header=Header(frame_id=parent, stamp=stamp or Time()), child_frame_id=child)
    message.transform.translation = Vector3(x=placed.position.x, y=placed.position.y, z=placed.position.z)
    message.transform.rotation = placed.orientation
    return message


def count(ros, name):
    return int(ros.diagnostics.get("mapper", {}).get(name, 0))


def says(ros, node, text):
    return text in ros.diagnostics.get(node, {}).get("message", "")


def gain(scene, office, label, color):
    entry = {"id": 99, "label": label, "center": [-2, -1.5, 0.25], "size": [0.35, 0.25, 0.5], "color": color}
    draft = scene.with_suffix(".new")
    draft.write_text(json.dumps({"objects": [*json.loads(office.read_text())["objects"], entry]}))
    draft.replace(scene)


def map_of(path, label):
    boxes = path.with_suffix(".json")
    boxes.write_text(json.dumps({"objects": [{"id": 0, "label": label, "center": [0, 0, 0.5], "size": [1, 1, 1]}]}))
    pipeline.map([boxes], path)
    return path


def change(ros, node, *labels):
    return all(ros.call(f"{node}/change_state", ChangeState, transition=Transition(label=x)).success for x in labels)
