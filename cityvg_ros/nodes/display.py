"""The latched topics that show the map and the latest answer: `objects`, `detections`, `markers`, `map_cloud`."""

from __future__ import annotations

import threading
from importlib.util import find_spec
from typing import Any

import numpy as np
from geometry_msgs.msg import Vector3
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.answer import Answer, Status
from cityvg_ros.msg import GroundedObjectArray
from cityvg_ros.nodes import conversions
from cityvg_ros.nodes.base import LATCHED, CityVGNode
from cityvg_ros.nodes.local_frame import Canvas, LocalFrame
from cityvg_ros.scene.objects import SceneObject
from cityvg_ros.scene.overlap import distinct_objects
from cityvg_ros.scene.scene import Scene
from cityvg_ros.scene.vocabulary import BACKDROP

MAX_MARKED_OBJECTS = 100
_OBJECT, _FOUND, _AMBIGUOUS = (0.4, 0.6, 1.0, 0.15), (0.1, 0.9, 0.3, 0.5), (1.0, 0.7, 0.1, 0.5)


class Display:
    def __init__(self, node: CityVGNode) -> None:
        self._objects = node.create_publisher(GroundedObjectArray, "objects", LATCHED)
        self._markers = node.create_publisher(MarkerArray, "markers", LATCHED)
        self._cloud = node.create_publisher(PointCloud2, "map_cloud", LATCHED)
        self._messages: dict[SceneObject, Any] = {}
        self._shown_cloud: Array | None = None
        self._shown_map, self.local, self._detections = "", LocalFrame(node), None
        if find_spec("vision_msgs"):
            from cityvg_ros.nodes.detections import Detections

            self._detections = Detections(node)
        self._layers: dict[str, list[Any]] = {}
        self._lock = threading.Lock()

    def show_scene(self, scene: Scene, header: Any) -> None:
        known = self._messages
        self._messages = {
            thing: known.get(thing) or conversions.grounded_object(thing, thing.score) for thing in scene.objects
        }
        self._objects.publish(GroundedObjectArray(header=header, objects=list(self._messages.values())))
        if self._detections:
            self._detections.show(self._messages, header)
        before = self.local.canvas
        self.local.fit(scene, header)
        canvas = self.local.canvas
        if canvas is not before or scene.info.uuid != self._shown_map:
            self._shown_map, self._shown_cloud = scene.info.uuid, None
            if self._layers.get("answer"):
                self._show("answer", [], canvas, header)
        if scene.cloud is not self._shown_cloud:
            self._shown_cloud = scene.cloud
            self._cloud.publish(conversions.map_cloud(scene, canvas.origin, canvas.header(header)))
        # Walls and floors would hide all that touches them.
        rows = np.flatnonzero([thing.embedding is None or thing.category not in BACKDROP for thing in scene.objects])
        rows = rows[np.argsort(-scene.scores[rows], kind="stable")[: 5 * MAX_MARKED_OBJECTS]]
        rows = rows[distinct_objects(scene, rows, 10 * scene.scores[rows], np.zeros(len(rows)))[:MAX_MARKED_OBJECTS]]
        self._show("objects", [marker for row in rows for marker in _box(scene.objects[row], _OBJECT)], canvas, header)

    def show_answer(self, answer: Answer, header: Any) -> None:
        found = answer.status is Status.FOUND
        markers = [
            marker
            for match in answer.matches[: 1 if found else None]
            for marker in _box(match.object, _FOUND if found else _AMBIGUOUS)
        ]
        if answer.approach:
            pose = conversions.pose(answer.approach.position, answer.approach.yaw)
            markers.append(_marker(Marker.ARROW, pose, (0.5, 0.08, 0.08), _FOUND))
        self._show("answer", markers, self.local.canvas, header)

    def _show(self, layer: str, markers: list[Any], canvas: Canvas, header: Any) -> None:
        """Each message holds the whole picture, since a late subscriber gets only the last one."""
        header, (east, north, up) = canvas.header(header), canvas.origin.tolist()
        for index, marker in enumerate(markers):
            marker.header, marker.ns, marker.id, at = header, layer, index, marker.pose.position
            at.x, at.y, at.z = at.x - east, at.y - north, at.z - up
        with self._lock:
            stale = [
                Marker(header=old.header, ns=layer, id=old.id, action=Marker.DELETE)
                for old in self._layers.get(layer, [])[len(markers) :]
            ]
            self._layers[layer] = markers
            self._markers.publish(
                MarkerArray(markers=[*(marker for each in self._layers.values() for marker in each), *stale])
            )


def _box(thing: SceneObject, color: tuple[float, ...]) -> list[Any]:
    box = thing.box
    cube = _marker(Marker.CUBE, conversions.pose(box.center, float(box.yaw)), np.maximum(box.size, 0.01), color)
    height = float(np.clip(0.1 * box.size.max(), 0.06, 3))
    above = box.center + np.array([0, 0, box.size[2] / 2 + height])
    label = _marker(Marker.TEXT_VIEW_FACING, conversions.pose(above, 0), (0, 0, height), (1, 1, 1, 1))
    label.text = thing.name or thing.label
    return [cube, label]


def _marker(kind: int, pose: Any, scale: Any, color: tuple[float, ...]) -> Any:
    (x, y, z), (r, g, b, a) = map(float, scale), map(float, color)
    return Marker(type=kind, pose=pose, scale=Vector3(x=x, y=y, z=z), color=ColorRGBA(r=r, g=g, b=b, a=a))
