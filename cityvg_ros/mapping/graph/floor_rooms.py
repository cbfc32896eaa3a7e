"""Finds the rooms in one window of one storey, from its points and its things."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import cv2
import numpy as np
import shapely
from scipy.ndimage import find_objects

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.outlines import trace
from cityvg_ros.language.words import noun_of
from cityvg_ros.mapping.graph.height_grid import CELL, HeightGrid, Window
from cityvg_ros.mapping.graph.room_segmentation import (
    WALL_SHARE,
    Marks,
    grown_into,
    split_at_doorways,
    split_open_plan,
    touching,
    wall_yaw,
)
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.room_kinds import room_kinds
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import vocabulary

FLOOR_GAP = 11  # cells of unseen floor, between seen points, that belong to the room
MIN_FLOOR_SHARE = 0.15  # of an empty room, that must have been seen as floor; what a window shows has none
BOX_VERGE = 10  # cells of floor around the outermost given boxes
WALLS = ("wall", "door", "window", "partition")  # the kinds of box that close a room
MAX_WALL_THICKNESS = 0.7  # metres; a thicker box is a corner or a whole room
MIN_TALL = 1.0  # metres of height from which furniture passes for a wall
MIN_FURNITURE_WIDTH = 0.25  # metres; a thinner thing is a door, a curtain or a picture
DOOR_REACH = 4  # cells around a door within which it joins rooms
SURE_SCORE = 0.5  # from which a thing counts fully as a mark of its room
CORRIDOR_ODDS = 3.5  # log-odds that a long and narrow shape adds for a corridor
MAX_CORRIDOR_WIDTH = 2.6  # metres
MIN_CORRIDOR_LENGTH = 3.0  # widths


@dataclass(eq=False)
class FoundRoom:
    outline: shapely.Polygon
    odds: Array  # (R,) log-odds of each kind of room, from its contents and its shape
    space: int  # the same for all rooms of one open plan
    is_measured: bool  # points or walls give its outline, and not only furniture
    adjacent: list[FoundRoom | SceneObject] = field(default_factory=list)


class FloorRooms:
    """`things` are those of the storey that reach into the window. The cells of `kept` rooms are left to them."""

    def __init__(self, grid: HeightGrid, window: Window, floor: float, things: Scene, kept: list[SceneObject]) -> None:
        self._window, self._things, self._kept = window, things, kept
        self._seen, self._floor, self._walls = grid.cut(window, floor)
        self._nouns = [noun_of(thing.label) for thing in things.objects]

    def find(self) -> list[FoundRoom]:
        walls, inside = self._walls | self._given_walls, self._inside()
        taken = np.zeros(self._window.shape, np.int32)
        for number, room in enumerate(self._kept, 1):
            cv2.fillPoly(taken, [self._window.cells(ring) for ring in room.outline], number)
        clearance, by_furniture = self._clearance(walls)
        spaces = split_at_doorways(inside & ~walls & (taken == 0), clearance, by_furniture)
        labels, parts = self._split_open_plans(spaces)
        outlined = grown_into(labels, walls & (taken == 0), WALL_SHARE)
        marks_in = self._label_at(grown_into(outlined, taken == 0, WALL_SHARE), self._marks.places)
        has_things = set(self._label_at(outlined, self._window.cells(self._things.boxes.center[:, :2])).tolist())
        rooms: dict[int, FoundRoom] = {}
        for label, cut in enumerate(find_objects(outlined), 1):
            own = labels[cut] == label
            if label in has_things or self._floor[cut][own].mean() >= MIN_FLOOR_SHARE:
                odds = self._marks[marks_in == label].running_odds()[-1]
                odds[room_kinds().names.index("corridor")] += CORRIDOR_ODDS * _is_corridor(clearance[cut][own])
                is_measured = bool(self._seen[cut][own].any() or (walls[cut] & (outlined[cut] == label)).any())
                rooms[label] = FoundRoom(self._outline(outlined[cut] == label, cut), odds, parts[label], is_measured)
        known: dict[int, FoundRoom | SceneObject] = {len(parts) + at: room for at, room in enumerate(self._kept, 1)}
        known |= rooms
        for one, other in sorted(self._neighbours(np.where((taken > 0) & ~walls, len(parts) + taken, labels))):
            if one in rooms and other in known:
                rooms[one].adjacent.append(known[other])
        return list(rooms.values())

    def _drawn(self, boxes: Boxes, margin: float = 0.0) -> Array:
        mask = np.zeros(self._window.shape, np.uint8)
        for corners in self._window.cells(Boxes(boxes.center, boxes.size + 2 * margin, boxes.yaw).footprint):
            cv2.fillConvexPoly(mask, corners, 1, cv2.LINE_4)
        return mask > 0

    def _is_kind(self, nouns: tuple[str, ...]) -> Array:
        kinds = {kind for noun in nouns for kind in vocabulary().covered_by(noun)}
        return np.array([vocabulary().kind_of(noun) in kinds for noun in self._nouns], bool)

    @cached_property
    def _given_walls(self) -> Array:
        things = self._things
        is_wall = things.seen_by("given") & self._is_kind(WALLS) & (things.boxes.width < MAX_WALL_THICKNESS)
        return self._drawn(things.boxes[np.flatnonzero(is_wall)], CELL / 2)

    def _inside(self) -> Array:
        """Mark what lies within the building: all that was seen with the gaps in it, or the hull of given boxes."""
        gap = cv2.getStructuringElement(cv2.MORPH_RECT, (FLOOR_GAP, FLOOR_GAP))
        inside = cv2.morphologyEx(self._seen.astype(np.uint8), cv2.MORPH_CLOSE, gap, borderValue=0)
        cv2.fillPoly(inside, cv2.findContours(inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], 1)
        if not self._seen.any() and len(given := np.flatnonzero(self._things.seen_by("given"))):
            hull = cv2.convexHull(self._window.cells(self._things.boxes[given].footprint.reshape(-1, 2)))
            cv2.fillConvexPoly(inside, hull, 1)
            if not self._is_kind(("wall",)).any():
                cv2.polylines(inside, [hull], True, 1, 2 * BOX_VERGE)
        inside[[0, -1]] = inside[:, [0, -1]] = 0
        return inside > 0

    def _clearance(self, walls: Array) -> tuple[Array, Array]:
        """Return each cell's metres to the nearest wall, and whether what narrows it there is in fact furniture."""
        boxes = self._things.boxes
        is_tall = (boxes.size[:, 2] > MIN_TALL) & (boxes.width > MIN_FURNITURE_WIDTH) & self._things.is_in(["object"])
        furniture = walls & self._drawn(boxes[np.flatnonzero(is_tall & ~self._is_kind(WALLS))], CELL)
        clearance = _distances(walls)
        return clearance, _distances(furniture) < clearance + 1.5 * CELL if furniture.any() else furniture

    @cached_property
    def _marks(self) -> Marks:
        things = self._things
        odds = room_kinds().marks(self._nouns) * np.minimum(things.scores / SURE_SCORE, 1)[:, None]
        kinds = np.array([vocabulary().kind_of(noun) or 0 for noun in self._nouns], int)
        return Marks(self._window.cells(things.boxes.center[:, :2]), kinds, odds)[np.flatnonzero(odds.any(1))]

    def _split_open_plans(self, spaces: Array) -> tuple[Array, dict[int, int]]:
        """Label the rooms from 1, and say which space each is a part of."""
        labels, parts = np.zeros_like(spaces), dict[int, int]()
        marks_in = self._label_at(grown_into(spaces, spaces == 0, 2 * WALL_SHARE), self._marks.places)
        for space, cut in enumerate(find_objects(spaces), 1):
            own, marks = spaces[cut] == space, self._marks[marks_in == space]
            marks = replace(marks, odds=marks.odds * ~room_kinds().is_walled)
            cells = np.argwhere(own)[:, ::-1] + (cut[1].start, cut[0].start)
            is_mixed = len(set(marks.odds.argmax(1).tolist())) > 1
            for part in split_open_plan(cells, marks, wall_yaw(np.pad(own, 4))) if is_mixed else [cells]:
                labels[part[:, 1], part[:, 0]], parts[len(parts) + 1] = len(parts) + 1, space
        return labels, parts

    def _neighbours(self, labels: Array) -> set[tuple[int, int]]:
        """Pair the rooms that share an opening, or a door that was closed."""
        pairs = touching(labels)
        for corners in self._window.cells(self._things.boxes[np.flatnonzero(self._is_kind(("door",)))].footprint):
            (left, low), (right, high) = np.maximum(corners.min(0) - DOOR_REACH, 0), corners.max(0) + DOOR_REACH + 1
            counts = np.bincount(labels[low : max(high, 0), left : max(right, 0)].ravel(), minlength=3)[1:]
            one, other = (1 + np.argsort(-counts)[:2]).tolist()
            pairs |= {(one, other), (other, one)} if counts[other - 1] else set()
        return pairs

    def _label_at(self, labels: Array, cells: Array) -> Array:
        x, y = np.clip(cells, 0, np.array(labels.shape[::-1]) - 1).T  # the window's border has no label
        return np.asarray(labels[y, x])

    def _outline(self, mask: Array, cut: tuple[slice, slice]) -> shapely.Polygon:
        corner = self._window.corner + CELL * np.array([cut[1].start, cut[0].start])
        patches = trace(mask, corner, CELL) or [shapely.box(*corner, *(corner + CELL * np.array(mask.shape[::-1])))]
        largest = max(patches, key=lambda patch: patch.area)
        holes = [ring for ring in largest.interiors if shapely.Polygon(ring).area > MAX_FURNITURE_AREA]
        return shapely.Polygon(largest.exterior, holes).simplify(CELL)


MAX_FURNITURE_AREA = 12.0  # square metres; a larger hole in a room is other rooms, as a corridor around them has


def _distances(mask: Array) -> Array:
    cells = cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    return np.asarray(CELL * np.minimum(cells, sum(mask.shape)))  # an empty mask gives the largest float


def _is_corridor(clearance: Array) -> bool:
    """Tell whether a room is long and narrow from its cells' clearances, which spread evenly up to half its width."""
    width = 4 * float(np.median(clearance))
    return width < MAX_CORRIDOR_WIDTH and len(clearance) * CELL**2 > MIN_CORRIDOR_LENGTH * max(width, 1.3) ** 2
