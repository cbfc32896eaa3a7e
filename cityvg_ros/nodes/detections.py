"""The `detections` topic: the map's objects for tools that know only `vision_msgs`, where that is installed."""

from __future__ import annotations

from typing import Any

from vision_msgs.msg import BoundingBox3D, Detection3D, Detection3DArray, ObjectHypothesis, ObjectHypothesisWithPose

from cityvg_ros.nodes.base import LATCHED, CityVGNode
from cityvg_ros.scene.objects import SceneObject


class Detections:
    def __init__(self, node: CityVGNode) -> None:
        self._publisher = node.create_publisher(Detection3DArray, "detections", LATCHED)
        self._known: dict[SceneObject, Any] = {}

    def show(self, objects: dict[SceneObject, Any], header: Any) -> None:
        """Each comes with its `GroundedObject`."""
        self._known = {thing: self._known.get(thing) or _detection(message) for thing, message in objects.items()}
        for detection in self._known.values():
            detection.header = header
        self._publisher.publish(Detection3DArray(header=header, detections=list(self._known.values())))


def _detection(thing: Any) -> Any:
    result = ObjectHypothesisWithPose(hypothesis=ObjectHypothesis(class_id=thing.label, score=thing.confidence))
    result.pose.pose = thing.center
    return Detection3D(id=str(thing.id), results=[result], bbox=BoundingBox3D(center=thing.center, size=thing.size))
