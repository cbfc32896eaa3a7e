"""The 3D view, in layers that are each replaced whole, drawn about a nearby origin since browsers use float32."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
import viser

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import EDGES, Boxes
from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.grounding.answer import Answer
from cityvg_ros.grounding.reasons import id_text
from cityvg_ros.pipeline.draw_relevance import heat_colors
from cityvg_ros.scene.model.objects import ROOM_CATEGORY, SceneObject
from cityvg_ros.viewer import cards
from cityvg_ros.viewer.cards import Color

MAX_NAMES = 30  # names that are written into the scene
LIFT = 0.6  # radii by which the approach pose is drawn over the floor, whose points would bury it
ROOM_LIFT = 0.1  # metres by which a room's outline is drawn over its floor
WORTH_WORDS = 0.05  # the confidence under which a runner-up shows only its rank
SHADES = 8  # steps of the objects' heat
FIELD_OF_VIEW = np.radians(50)
PITCH = np.radians(35)
_CUBE = SceneObject(0, "", Boxes.of((0, 0, 0), (1, 1, 1)), np.zeros((2, 3)))


def box_edges(boxes: Boxes, origin: Array) -> Array:
    """Return the (S, 2, 3) segments of the boxes' edges."""
    return np.asarray((boxes.corners - origin)[..., EDGES, :].reshape(-1, 2, 3), np.float32)


def outlines(things: Sequence[SceneObject], origin: Array) -> Array:
    """Return (S, 2, 3) segments: a thing's outline at its top if it has one, since a road's box would span the town.

    A room's outline lies on its floor.
    """
    parts = [box_edges(Boxes.stack([thing.box for thing in things if not thing.rings]), origin)]
    for thing in things:
        for ring in thing.rings:
            top = _at(ring, thing.box.bottom + ROOM_LIFT if thing.category == ROOM_CATEGORY else thing.box.top) - origin
            parts.append(np.stack([top, np.roll(top, -1, 0)], 1))
    return np.concatenate(parts, dtype=np.float32)


def prisms(things: Sequence[SceneObject], origin: Array) -> tuple[Array, Array]:
    """Return the (V, 3) vertices and (F, 3) faces of the things' sides and tops."""
    triangles = []
    for thing in things:
        ring, *holes = (ring - origin[:2] for ring in thing.outline)
        low, high = (_at(ring, z - origin[2]) for z in (thing.box.bottom, thing.box.top))
        next_low, next_high = np.roll(low, -1, 0), np.roll(high, -1, 0)
        triangles += [np.stack([low, next_low, next_high], 1), np.stack([low, next_high, high], 1)]
        if thing.rings:
            triangles.append(_at(_tiled(shapely.Polygon(ring, holes)), high[0, 2]))
        else:
            triangles.append(high[[[0, 1, 2], [0, 2, 3]]])
    vertices = np.concatenate(triangles, dtype=np.float32).reshape(-1, 3)
    return vertices, np.arange(len(vertices), dtype=np.uint32).reshape(-1, 3)


def _tiled(polygon: shapely.Polygon) -> Array:
    """Return (T, 3, 2) triangles that nearly cover a polygon."""
    corners = shapely.get_coordinates(shapely.delaunay_triangles(polygon)).reshape(-1, 4, 2)[:, :3]
    return np.asarray(corners[shapely.contains_xy(polygon, *corners.mean(1).T)])


def _at(xy: Array, z: Array) -> Array:
    return np.concatenate([xy, np.full((*xy.shape[:-1], 1), z)], -1)


class Stage:
    def __init__(self, server: viser.ViserServer) -> None:
        self._server, self._scene, self.origin = server, server.scene, np.zeros(3)
        self._layers: dict[str, list[Any]] = {}
        self._scene.configure_default_lights(cast_shadow=False)

    def clear(self, *layers: str) -> None:
        """Remove the layers that are named, or all."""
        for layer in layers or list(self._layers):
            for handle in self._layers.pop(layer, ()):
                handle.remove()

    def look_at(self, bounds: Array, yaw: float, extent: float) -> None:
        """Turn all browsers, and those to come, to (2, 3) bounds in a scene that is `extent` metres wide."""
        target, span = bounds.mean(0) - self.origin, max(float(np.linalg.norm(np.ptp(bounds, axis=0))), 0.5)
        ahead = np.array([np.cos(yaw) * np.cos(PITCH), np.sin(yaw) * np.cos(PITCH), -np.sin(PITCH)])
        cameras: list[Any] = [self._server.initial_camera, *(c.camera for c in self._server.get_clients().values())]
        with self._server.atomic():
            for camera in cameras:
                camera.fov, camera.near, camera.far = FIELD_OF_VIEW, span / 200, 1000 + 20 * extent
                camera.position, camera.look_at = target - 1.25 * span * ahead, target

    def show_objects(self, things: Sequence[SceneObject], outlined: bool, solid: bool) -> None:
        self.clear("objects")
        if things and outlined:
            self._lines("objects", outlines(things, self.origin), cards.OBJECT, 1)
        if things and solid:
            boxes = Boxes.stack([thing.box for thing in things])
            turns = np.column_stack([np.cos(boxes.yaw / 2), np.zeros((len(things), 2)), np.sin(boxes.yaw / 2)])
            self._add(
                "objects", self._scene.add_batched_meshes_simple, *prisms([_CUBE], np.zeros(3)), turns,
                boxes.center - self.origin, batched_scales=np.maximum(boxes.size, 0.01), opacity=0.6, lod="off",
                batched_colors=np.array([thing.color or cards.OBJECT for thing in things], np.uint8),
                flat_shading=True, cast_shadow=False, receive_shadow=False,
            )  # fmt: skip

    def show_names(self, things: Sequence[SceneObject]) -> None:
        self.clear("names")
        for thing in [thing for thing in things if thing.name][:MAX_NAMES]:
            self._tag("names", _label(thing), _top(thing.box))

    def show_rooms(self, rooms: Sequence[SceneObject], is_labelled: bool) -> None:
        self.clear("rooms")
        if rooms:
            self._lines("rooms", outlines(rooms, self.origin), cards.ROOM, 2)
        for room in rooms[:MAX_NAMES] if is_labelled else ():
            self._tag("rooms", _label(room), np.array([*room.box.center[:2], room.box.bottom]))

    def show_answer(self, answer: Answer, robot_radius: float) -> None:
        self.clear("answer")
        for rank, match in reversed(list(enumerate(answer.matches[: cards.MAX_CARDS]))):
            color, thing = cards.of_match(answer, rank), match.object
            self._object("answer", thing, color, 2 if rank else 4)
            words = f". {_label(thing)} {match.confidence:.0%}" if not rank or match.confidence >= WORTH_WORDS else ""
            self._tag("answer", f"{rank + 1}{words}", _top(thing.box))
        for best in answer.matches[:1]:
            for anchor in best.anchors:
                self._object("answer", anchor, cards.ANCHOR, 3)
                ends = np.array([best.object.box.center, anchor.box.center])
                self._lines("answer", (ends - self.origin)[None], cards.ANCHOR, 3)
                self._tag("answer", _label(anchor), _top(anchor.box), "top-right")
        if answer.approach:
            self._approach(answer.approach, max(robot_radius, 0.02 * float(answer.matches[0].object.box.span)))

    def show_truth(self, box: Boxes | None) -> None:
        self.clear("truth")
        if box:
            self._lines("truth", box_edges(box, self.origin), cards.TRUTH, 3)

    def show_selected(self, thing: SceneObject | None) -> None:
        self.clear("selected")
        if thing:
            self._object("selected", thing, cards.SELECTED, 3)

    def show_heat_of_points(self, points: Array, shades: Array, size: float) -> None:
        if not len(points):
            return
        self._add(
            "heat", self._scene.add_point_cloud, points - self.origin, heat_colors(shades), point_size=size,
            point_shape="circle", precision="float32", point_shading="flat",
        )  # fmt: skip

    def show_heat_of_objects(self, scored: Sequence[tuple[SceneObject, float]]) -> None:
        by_shade: dict[float, list[SceneObject]] = {}
        for thing, score in scored:
            by_shade.setdefault(round(score * SHADES) / SHADES, []).append(thing)
        for shade, things in by_shade.items():
            self._add(
                "heat", self._scene.add_mesh_simple, *prisms(things, self.origin),
                color=heat_colors(np.array(shade)), opacity=0.25 + 0.4 * shade, side="double", flat_shading=True,
                cast_shadow=False, receive_shadow=False,
            )  # fmt: skip

    def _approach(self, pose: Pose, radius: float) -> None:
        """Draw the robot's outline, larger beside a large thing, with an arrow for its heading."""
        circle = radius * np.exp(1j * np.linspace(0, 2 * np.pi, 25))
        arrow = radius * np.array([[0, 1.8], [1.8, 1.3 + 0.35j], [1.8, 1.3 - 0.35j]])
        flat = np.concatenate([np.column_stack([circle[:-1], circle[1:]]), arrow]) * np.exp(1j * pose.yaw)
        segments = (
            np.stack([flat.real, flat.imag, np.full(flat.shape, LIFT * radius)], -1) + pose.position - self.origin
        )
        self._lines("answer", segments, cards.FOUND, 3)
        self._tag("answer", "approach", pose.position, "top-center")

    def _object(self, layer: str, thing: SceneObject, color: Color, pixels: float) -> None:
        self._lines(layer, outlines([thing], self.origin), color, pixels)
        if thing.rings:
            self._lines(layer, box_edges(thing.box, self.origin), color, 1)

    def _lines(self, layer: str, segments: Array, color: Color, pixels: float) -> None:
        self._add(layer, self._scene.add_line_segments, segments, color, thickness=pixels, thickness_units="screen")

    def _tag(self, layer: str, text: str, place: Array, anchor: str = "bottom-center") -> None:
        self._add(layer, self._scene.add_label, text, position=place - self.origin, anchor=anchor)

    def _add(self, layer: str, add: Any, *arguments: Any, **options: Any) -> None:
        """A browser may give a node the position of the last one of its name, so no two kinds share a name."""
        handles = self._layers.setdefault(layer, [])
        handles.append(add(f"/{layer}_{add.__name__}_{len(handles)}", *arguments, **options))


def _label(thing: SceneObject) -> str:
    """Return an object's label in the scene. Viser sets text from the left, so a right-to-left name gives its id."""
    text = cards.printable(thing.name or thing.label)
    return id_text(thing) if {"R", "AL"} & set(map(unicodedata.bidirectional, text)) else text


def _top(box: Boxes) -> Array:
    return np.array([*box.center[:2], box.top])
