"""The `markers` topic: things, rooms, their graph and answers, in a frame near the map, since RViz uses float32."""

from __future__ import annotations

import threading
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from geometry_msgs.msg import TransformStamped, Vector3
from std_msgs.msg import ColorRGBA, Header
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import Marker, MarkerArray

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.answer import Answer, Status
from cityvg_ros.nodes import conversions
from cityvg_ros.nodes.base import LATCHED, CityVGNode
from cityvg_ros.scene.model.objects import ROOM_CATEGORY, SceneObject
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.storage.edge_store import edges_among
from cityvg_ros.views.thinning import notable_objects

FAR = 10_000.0  # metres from the origin, at which float32 steps by 1 mm
GRID = 100.0  # metres to which a local origin is rounded
TICK_SECONDS = 0.1  # between two messages, at least
RESEND_SECONDS = 10.0  # between two that hold every marker; RViz drops them on a reset, without the publisher knowing
MAX_OBJECTS = 100  # objects of the map that are drawn
MAX_TIES = 10  # matches of an ambiguous answer that are drawn
Layer = Mapping[Hashable, Any]  # markers, each under a key that stays the same while it shows the same thing
Color = tuple[float, float, float, float]
_OBJECT = (0.4, 0.6, 1.0, 0.15)
_ROOM = (1.0, 0.9, 0.5, 0.9)
_FOUND = (0.1, 0.9, 0.3, 0.5)
_AMBIGUOUS = (1.0, 0.7, 0.1, 0.5)
_ANCHOR = (0.2, 0.8, 1.0, 0.4)
_EDGE = (0.8, 0.8, 0.8, 0.5)
_TEXT = (1.0, 1.0, 1.0, 1.0)


@dataclass(frozen=True, eq=False)
class Canvas:
    """Where things are drawn: the map frame itself, or one that is only shifted from it."""

    frame: str = ""  # empty for the map frame
    origin: Array = field(default_factory=lambda: np.zeros(3))  # in the map frame

    def header(self, in_map: Any) -> Any:
        return Header(stamp=in_map.stamp, frame_id=self.frame or in_map.frame_id)


class LocalFrame:
    def __init__(self, node: CityVGNode) -> None:
        self._node, self.canvas, self._parent = node, Canvas(), ""
        self._static: Any = None

    def fit(self, scene: Scene, header: Any) -> None:
        """Move the canvas to the scene, unless it is near it already."""
        places = scene.boxes.center if scene.objects else scene.cloud[:1]
        if not len(places):
            return
        middle = np.median(places[:: len(places) // 1000 + 1], 0)
        if np.abs(middle).max() < FAR:
            self.canvas = Canvas() if self.canvas.frame else self.canvas
        elif np.abs(middle - self.canvas.origin).max() >= FAR or header.frame_id != self._parent:
            # Robots that share one TF tree must not share this frame.
            name = "_".join(filter(None, (*self._node.get_namespace().split("/"), "cityvg_local")))
            self.canvas, self._parent = Canvas(name, np.round(middle / GRID) * GRID), header.frame_id
            self._announce(header)

    def _announce(self, header: Any) -> None:
        link = TransformStamped(header=header, child_frame_id=self.canvas.frame)
        shift = link.transform.translation
        shift.x, shift.y, shift.z = self.canvas.origin.tolist()
        self._static = self._static or self._node.create_publisher(TFMessage, "/tf_static", LATCHED)
        self._static.publish(TFMessage(transforms=[link]))
        self._node.get_logger().info(f"drawing in {self.canvas.frame!r}; make that the fixed frame in RViz")


class MarkerPublisher:
    """Publishes changes to the markers from a timer, at most once a tick. Any thread may call `show`."""

    def __init__(self, node: CityVGNode) -> None:
        self._publisher = node.create_publisher(MarkerArray, "markers", LATCHED)
        self._wanted: dict[tuple[str, Hashable], Any] = {}
        self._sent, self._ids, self._lock = self._wanted, count(), threading.Lock()
        self._listeners, self._whole_due = 0, 0.0
        node.every(TICK_SECONDS, self._publish)

    def show(self, layers: Mapping[str, Layer]) -> None:
        """Replace all the markers of each layer's namespace."""
        with self._lock:
            wanted = {key: marker for key, marker in self._wanted.items() if key[0] not in layers}
            for namespace, layer in layers.items():
                for key, marker in layer.items():
                    old = self._wanted.get((namespace, key))
                    marker.ns, marker.id = namespace, old.id if old else next(self._ids) % 2**31
                    wanted[namespace, key] = old if marker == old else marker
            self._wanted = wanted

    def _publish(self) -> None:
        wanted, sent, listeners = self._wanted, self._sent, self._publisher.get_subscription_count()
        markers = (
            [marker for key, marker in wanted.items() if sent.get(key) is not marker] if wanted is not sent else []
        )
        gone = [old for key, old in sent.items() if key not in wanted or wanted[key].id != old.id]
        markers += [Marker(header=old.header, ns=old.ns, id=old.id, action=Marker.DELETE) for old in gone]
        # With nobody listening, the latched message must be whole.
        is_due = listeners != self._listeners or (time.monotonic() > self._whole_due if listeners else markers)
        if is_due and (known := [*wanted.values(), *gone]):
            markers = [Marker(header=known[0].header, action=Marker.DELETEALL), *wanted.values()]
            self._whole_due = time.monotonic() + RESEND_SECONDS
        if markers:
            self._publisher.publish(MarkerArray(markers=markers))
        self._sent, self._listeners = wanted, listeners


class MarkerFactory:
    def __init__(self, canvas: Canvas, header: Any) -> None:
        # Without a stamp a marker stays the same from one message to the next, and RViz takes the newest transform.
        self._origin, self._header = canvas.origin, Header(frame_id=canvas.header(header).frame_id)

    def of_scene(self, scene: Scene) -> dict[str, Layer]:
        things = notable_objects(scene, MAX_OBJECTS)
        by_id, targets = {thing.id: thing for thing in things}, dict[int, list[SceneObject]]()
        for edge in edges_among(Scene(things), scene.is_outdoors) if things else ():
            targets.setdefault(edge.source, []).append(by_id[edge.target])
        graph = {id_: self._lines(by_id[id_], others, _EDGE) for id_, others in targets.items()}
        rooms = self._outlines(scene.rooms[:MAX_OBJECTS], _ROOM)
        return {"objects": self._boxes(things, _OBJECT), "rooms": rooms, "graph": dict[Hashable, Any](graph.items())}

    def of_answer(self, answer: Answer) -> dict[str, Layer]:
        found = answer.status is Status.FOUND
        things = [
            match.object for match in answer.matches[: min(answer.count or 1, MAX_OBJECTS) if found else MAX_TIES]
        ]
        shown = self._boxes(things, _FOUND if found else _AMBIGUOUS)
        if pose := answer.approach:
            shown["approach"] = self._marker(Marker.ARROW, pose.position, pose.yaw, (0.5, 0.08, 0.08), _FOUND)
        anchors = answer.matches[0].anchors if things else []
        related = self._boxes(anchors, _ANCHOR)
        if anchors:
            related["lines"] = self._lines(things[0], anchors, _ANCHOR)
        return {"answer": shown, "anchors": related}

    def _boxes(self, things: Sequence[SceneObject], color: Color) -> dict[Hashable, Any]:
        markers = self._outlines([thing for thing in things if thing.category == ROOM_CATEGORY], color)
        for thing in (thing for thing in things if thing.category != ROOM_CATEGORY):
            box, height = thing.box, _text_height(thing)
            size, above = np.maximum(box.size, 0.01), np.array([*box.center[:2], box.top + height])
            markers["box", thing.id] = self._marker(Marker.CUBE, box.center, float(box.yaw), size, color)
            label = self._marker(Marker.TEXT_VIEW_FACING, above, 0, (0.3 * height, 0, height), _TEXT)  # x: a space
            markers["label", thing.id], label.text = label, thing.name or thing.label
        return markers

    def _outlines(self, rooms: Sequence[SceneObject], color: Color) -> dict[Hashable, Any]:
        """Draw rooms as lines on their floors, since a box would hide all that is in them."""
        markers: dict[Hashable, Any] = {}
        for room in rooms:
            ring, place, height = (
                room.outline[0],
                np.array([*room.box.center[:2], room.box.bottom]),
                _text_height(room) / 2,
            )
            markers["outline", room.id] = line = self._marker(Marker.LINE_STRIP, place, 0, (height / 5, 0, 0), color)
            line.points = [conversions.point(np.append(corner - place[:2], 0)) for corner in (*ring, ring[0])]
            label = self._marker(Marker.TEXT_VIEW_FACING, place, 0, (0.3 * height, 0, height), color)
            markers["label", room.id], label.text = label, room.name or room.label
        return markers

    def _lines(self, source: SceneObject, targets: Sequence[SceneObject], color: Color) -> Any:
        start = source.box.center
        marker = self._marker(Marker.LINE_LIST, start, 0, (_text_height(source) / 8, 0, 0), color)
        marker.points = [conversions.point(end - start) for target in targets for end in (start, target.box.center)]
        return marker

    def _marker(self, kind: int, place: Array, yaw: float, scale: Any, color: Color) -> Any:
        (x, y, z), (r, g, b, a) = map(float, scale), color
        return Marker(
            header=self._header, type=kind, pose=conversions.pose(place - self._origin, yaw),
            scale=Vector3(x=x, y=y, z=z), color=ColorRGBA(r=r, g=g, b=b, a=a),
        )  # fmt: skip


def _text_height(thing: SceneObject) -> float:
    return float(np.clip(0.1 * thing.box.size.max(), 0.06, 3))
