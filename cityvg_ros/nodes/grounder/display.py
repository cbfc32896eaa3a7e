"""The latched topics that show the map and the latest answer: `objects`, `outline`, `markers` and others."""

from __future__ import annotations

import time
from collections import deque
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import String

from cityvg_ros.errors import describe_error
from cityvg_ros.geometry.crs import world_from_map
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.grounding.answer import Answer
from cityvg_ros.msg import GroundedObjectArray
from cityvg_ros.nodes import conversions
from cityvg_ros.nodes.base import LATCHED, CityVGNode
from cityvg_ros.nodes.grounder.markers import Canvas, LocalFrame, MarkerFactory, MarkerPublisher
from cityvg_ros.scene.model.links import links_of
from cityvg_ros.scene.model.objects import Links, SceneObject
from cityvg_ros.scene.model.outline import outline
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.views.thinning import MapCloud

NICENESS = 5
MAX_POINTS = 300_000  # of `map_cloud`
REST = 10  # times as long as a cloud took, before the next


class Detections:
    """The objects as `vision_msgs`, which is an optional package."""

    def __init__(self, node: CityVGNode) -> None:
        from vision_msgs import msg

        self._types = msg
        self._publisher = node.create_publisher(self._types.Detection3DArray, "detections", LATCHED)
        self._known: dict[SceneObject, Any] = {}

    def show(self, objects: dict[SceneObject, Any], header: Any) -> None:
        """Publish the objects, each of which comes with its `GroundedObject`."""
        self._known = {thing: self._known.get(thing) or self._detection(message) for thing, message in objects.items()}
        for detection in self._known.values():
            detection.header = header
        self._publisher.publish(self._types.Detection3DArray(header=header, detections=list(self._known.values())))

    def _detection(self, thing: Any) -> Any:
        result = self._types.ObjectHypothesisWithPose(
            hypothesis=self._types.ObjectHypothesis(class_id=thing.label, score=thing.confidence)
        )
        result.pose.pose = thing.center
        return self._types.Detection3D(
            id=str(thing.id), results=[result], bbox=self._types.BoundingBox3D(center=thing.center, size=thing.size)
        )


class CloudDisplay:
    def __init__(self, node: CityVGNode) -> None:
        self._node, self._publisher = node, node.create_publisher(PointCloud2, "map_cloud", LATCHED)
        self._latest: deque[tuple[Path | None, Scene, Canvas, Any]] = deque(maxlen=1)
        self._shown: tuple[MapCloud | None, Canvas | None] = None, None
        node.start_thread(self._work, NICENESS)

    def show(self, path: Path | None, stored: Scene, canvas: Canvas, header: Any) -> None:
        """Queue a scene's cloud to be published. `stored` is in the file's own coordinates."""
        self._latest.append((path, stored, canvas, header))

    def _work(self) -> None:
        rest = 0.0
        while not self._node.stopping.wait(0.05 + REST * rest):
            started = time.monotonic()
            try:
                if self._latest:
                    self._publish(*self._latest.pop())
            except Exception as error:
                self._node.report("cloud", f"map_cloud not shown: {describe_error(error)}")
            rest = min(time.monotonic() - started, 1.0)

    def _publish(self, path: Path | None, stored: Scene, canvas: Canvas, header: Any) -> None:
        cloud = MapCloud.of(path, stored) if path else MapCloud(Path(), stored)
        if cloud.is_same(self._shown[0]) and canvas is self._shown[1]:
            return
        points, datum, crs = cloud.sample(cloud.stride(MAX_POINTS)), self._node.config.datum, stored.info.crs
        xyz = apply(invert(world_from_map(datum, crs)), points.xyz) if datum and crs else points.xyz
        self._publisher.publish(conversions.cloud(xyz - canvas.origin, np.asarray(points.color), canvas.header(header)))
        self._shown = cloud, canvas


class Display:
    def __init__(self, node: CityVGNode) -> None:
        self._objects = node.create_publisher(GroundedObjectArray, "objects", LATCHED)
        self._markers, self._cloud = MarkerPublisher(node), CloudDisplay(node)
        self._outline = node.create_publisher(String, "outline", LATCHED)
        self._messages: dict[tuple[SceneObject, Links], Any] = {}
        self._shown_map, self.local, self._detections = "", LocalFrame(node), None
        if find_spec("vision_msgs"):
            self._detections = Detections(node)

    def show_scene(self, scene: Scene, header: Any, path: Path | None, stored: Scene) -> None:
        """Publish a scene that is in the map frame. `stored` is the same as the file at `path` has it."""
        known, links = self._messages, links_of(scene)
        self._messages = {
            (entry, link): known.get((entry, link)) or conversions.grounded_object(entry, entry.score, link)
            for entry, link in zip(scene.entries, links, strict=True)
        }
        self._outline.publish(String(data=outline(scene, links)))
        self._objects.publish(GroundedObjectArray(header=header, objects=list(self._messages.values())))
        if self._detections:
            self._detections.show({entry: message for (entry, _), message in self._messages.items()}, header)
        before = self.local.canvas
        self.local.fit(scene, header)
        canvas = self.local.canvas
        layers = MarkerFactory(canvas, header).of_scene(scene)
        if canvas is not before or scene.info.uuid != self._shown_map:
            self._shown_map, layers = scene.info.uuid, layers | {"answer": {}, "anchors": {}}
        self._markers.show(layers)
        self._cloud.show(path, stored, canvas, header)

    def show_answer(self, answer: Answer, header: Any) -> None:
        self._markers.show(MarkerFactory(self.local.canvas, header).of_answer(answer))
