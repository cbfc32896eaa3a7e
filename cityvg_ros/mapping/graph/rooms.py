"""Keeps a building's storeys and rooms up to date, and gives each room a label and an id that lasts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.outlines import box_around, rings_of
from cityvg_ros.geometry.transforms import rigid
from cityvg_ros.language.words import noun_of
from cityvg_ros.mapping.graph.floor_rooms import FloorRooms, FoundRoom
from cityvg_ros.mapping.graph.height_grid import BLOCK, Block, HeightGrid, Window
from cityvg_ros.mapping.graph.room_segmentation import UNKNOWN_ODDS
from cityvg_ros.scene.model.links import ROOM_SLACK
from cityvg_ros.scene.model.objects import ROOM_CATEGORY, Links, SceneObject
from cityvg_ros.scene.model.room_kinds import UNKNOWN_ROOM, room_kinds
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import vocabulary

FLOOR_STEP = 0.25  # metres within which two heights are of one floor
STOREY_HEIGHT = 2.0  # metres between two floors, at least
TABLE_HEIGHT = 1.3  # metres over a floor up to which a table may have been taken for one
MIN_VOTE_SHARE = 0.25  # of a table's votes, that the floor under it needs
MIN_STOREY_VOTES = 3  # that a storey other than the likeliest needs
ROOM_HEIGHT = 2.6  # metres, unless something in the room is taller
MAX_THING_METRES = 100.0  # a longer box is no part of a room
MAX_WINDOW_CELLS = 6_000_000  # a larger open space, of about 240 m a side, gets no rooms
MAX_WINDOWS = 200  # separate patches that one update divides, those with the most blocks first
FOLLOWED = 5  # things whose median move a room makes too
SAME_ROOM = 0.4  # share of the smaller outline that two versions of a room have in common
MIN_LEAD = 0.5  # log-odds by which a room's kind must beat the next
Looks = Callable[[shapely.Polygon, float, float], Array]  # an outline, a floor and a ceiling give (R,) log-odds


def find_storeys(floors: Array) -> Array:
    """Return the heights of the storeys' floors, lowest first, as the modes of things' own estimates of them."""
    floors, levels = np.sort(floors[~np.isnan(floors)]), list[float]()
    while len(floors):
        votes = np.searchsorted(floors, floors + FLOOR_STEP) - np.arange(len(floors))
        if levels and votes.max() < MIN_STOREY_VOTES:
            break
        first = int(
            ((floors > floors[votes.argmax()] - TABLE_HEIGHT) & (votes >= MIN_VOTE_SHARE * votes.max())).argmax()
        )
        first += int(votes[first : first + votes[first]].argmax())
        levels.append(float(floors[first + votes[first] // 2]))
        floors = floors[np.abs(floors - levels[-1]) >= STOREY_HEIGHT]
    return np.sort(levels)


def floors_under(things: Iterable[SceneObject]) -> Array:
    """Return each thing's estimate of its floor: its sensor's, or its underside if it is a kind that stands; or NaN."""
    words = vocabulary()

    def floor_of(thing: SceneObject) -> float:
        if thing.floor is not None:
            return thing.floor
        noun = noun_of(thing.label)
        stands = thing.source == "given" and (words.trait(noun, "stands") or noun == "floor")
        return float(thing.box.bottom) if stands else np.nan

    return np.array([floor_of(thing) for thing in things])


class RoomTracker:
    """Divides anew only the spaces where points or things have come, so its cost does not grow with the building."""

    def __init__(self, new_id: Callable[[], int]) -> None:
        self.rooms, self._new_id = dict[int, SceneObject](), new_id
        self._grid, self._levels = HeightGrid(), np.empty(0)
        self._changed: set[Block] = set()
        self._open_plans: dict[int, list[int]] = {}  # the rooms that each shares a space with, itself included

    @property
    def is_stale(self) -> bool:
        return bool(self._changed)

    def add_points(self, points: Array) -> None:
        self._changed |= self._grid.add(points)

    def note_things(self, things: Iterable[SceneObject]) -> None:
        """Note that these things have come, changed or gone."""
        for thing in things:
            is_small = np.ptp(thing.bounds, axis=0).max() < MAX_THING_METRES
            self._changed |= _blocks_under(thing.bounds) if is_small else set()

    def follow(self, before: list[SceneObject], after: list[SceneObject]) -> None:
        """Move each room as the things nearest to it have moved, so that it is known again in its new place."""
        now = {thing.id: thing.box.center for thing in after}
        moves = np.array([(thing.box.center, now[thing.id]) for thing in before if thing.id in now])
        for room in list(self.rooms.values()) if len(moves) >= FOLLOWED else ():
            nearest = moves[np.argsort(np.linalg.norm(moves[:, 0] - room.box.center, axis=1))[:FOLLOWED]]
            if np.linalg.norm(shift := np.median(nearest[:, 1] - nearest[:, 0], 0)) > FLOOR_STEP:
                self.rooms[room.id] = room.moved(rigid(shift, (0, 0, 0, 1)))

    def update(
        self, things: list[SceneObject], floors: Array, looks: Looks
    ) -> tuple[list[SceneObject], list[SceneObject]]:
        """Return the rooms that are new or changed, and those that have ended. `floors` are estimates of heights."""
        levels, before = find_storeys(floors), dict(self.rooms)
        if len(levels) != len(self._levels) or (np.abs(levels - self._levels) > FLOOR_STEP).any():
            self._levels, self._changed = levels, self._changed | self._grid.blocks
            self.note_things([*things, *self.rooms.values()])
        bounds = np.reshape([thing.bounds for thing in things], (-1, 2, 3))
        storeys, is_small = self._storey_at(bounds[:, :, 2].mean(1)), np.ptp(bounds, axis=1).max(1) < MAX_THING_METRES
        for storey in range(len(self._levels)):
            rooms = [room for room in self.rooms.values() if self._storey_at(room.box.bottom + 1) == storey]
            for window, redone in self._windows(rooms):
                here = [things[row] for row in np.flatnonzero((storeys == storey) & is_small & window.holds(bounds))]
                kept = [room for room in rooms if room not in redone and window.holds(room.bounds[None])[0]]
                found = FloorRooms(self._grid, window, self._levels[storey], Scene(here), kept).find()
                top = self._ceiling(storey, here)
                self._replace(redone, found, storey, top, looks)
        self._changed = set()
        changed = [room for id_, room in self.rooms.items() if room is not before.get(id_)]
        return changed, [room for id_, room in before.items() if id_ not in self.rooms]

    def end_all(self) -> list[SceneObject]:
        """End the rooms that have no name, and return them."""
        self._changed = set()
        return [self.rooms.pop(room.id) for room in list(self.rooms.values()) if not room.name]

    def _storey_at(self, heights: Array) -> Array:
        return np.asarray(np.maximum(np.searchsorted(self._levels, heights + ROOM_SLACK) - 1, 0))

    def _ceiling(self, storey: int, things: list[SceneObject]) -> float:
        top = max([self._levels[storey] + ROOM_HEIGHT, *(thing.bounds[1, 2] for thing in things)])
        return float(min([top, *self._levels[storey + 1 :]]))

    def _windows(self, rooms: list[SceneObject]) -> Iterator[tuple[Window, list[SceneObject]]]:
        """Yield a window around each patch of changed blocks and the spaces that it touches, with their rooms."""
        changed = shapely.STRtree([shapely.box(*BLOCK * np.array([x, y, x + 1, y + 1])) for x, y in self._changed])
        touched = changed.query([shapely.Polygon(room.outline[0]) for room in rooms], "intersects")[0] if rooms else ()
        ids = {id_ for row in set(touched) for id_ in self._open_plans.get(rooms[row].id, [rooms[row].id])}
        redone = {room: _blocks_under(room.bounds) for room in rooms if room.id in ids}
        windows = _windows_around(self._changed.union(*redone.values()))
        for window in sorted(windows, key=lambda window: -window.shape[0] * window.shape[1])[:MAX_WINDOWS]:
            if window.shape[0] * window.shape[1] <= MAX_WINDOW_CELLS:
                yield window, [room for room in redone if window.holds(room.bounds[None])[0]]

    def _replace(self, old: list[SceneObject], found: list[FoundRoom], storey: int, top: float, looks: Looks) -> None:
        """Put the rooms that were found in the place of the old ones. Each takes the id of the one that it overlaps."""
        floor = float(self._levels[storey])
        labels = {room: _label(room.odds + looks(room.outline, floor, top)) for room in found}
        found = [room for room in found if room.is_measured or labels[room][0] != UNKNOWN_ROOM]
        heirs, joined = match_outlines(old, [room.outline for room in found])
        ids = {room: heirs[row].id if row in heirs else self._new_id() for row, room in enumerate(found)}
        for earlier in old:  # one with a name stays until another takes that over
            if not earlier.name or any(earlier in absorbed for absorbed in joined.values()):
                del self.rooms[earlier.id]
        for row, room in enumerate(found):
            adjacent = [other.id if isinstance(other, SceneObject) else ids.get(other) for other in room.adjacent]
            links = Links(storey=storey, adjacent=tuple(sorted(id_ for id_ in adjacent if id_ is not None)))
            (label, score), (box, bounds) = labels[room], box_around(room.outline, floor, top)
            entry = SceneObject(
                ids[room], label, box, bounds, score, ROOM_CATEGORY,
                floor=floor, rings=rings_of(room.outline), source="inferred", links=links,
            )  # fmt: skip
            self.rooms[entry.id] = with_names(entry, joined.get(row, []))
            self._open_plans[entry.id] = [ids[other] for other in found if other.space == room.space]


def match_outlines(
    old: list[SceneObject], outlines: list[shapely.Polygon]
) -> tuple[dict[int, SceneObject], dict[int, list[SceneObject]]]:
    """Match new outlines to old rooms. Return by row the room whose id each takes, and all rooms that went into it."""
    heirs, joined = dict[int, SceneObject](), dict[int, list[SceneObject]]()
    if not (old and outlines):
        return heirs, joined
    before, now = shapely.make_valid(Scene(old).boxes.polygons), shapely.make_valid(np.array(outlines))
    rooms, rows = shapely.STRtree(now).query(before, "intersects")
    common = shapely.area(shapely.intersection(before[rooms], now[rows]))
    is_same = common > SAME_ROOM * np.minimum(shapely.area(before[rooms]), shapely.area(now[rows]))
    pairs = zip(rooms[is_same].tolist(), rows[is_same].tolist(), common[is_same].tolist(), strict=True)
    placed = set()
    for room, row, _ in sorted(pairs, key=lambda pair: (not old[pair[0]].name, -pair[2])):
        if room not in placed:
            placed.add(room)
            heirs.setdefault(row, old[room])
            joined.setdefault(row, []).append(old[room])
    return heirs, joined


def with_names(room: SceneObject, earlier: list[SceneObject]) -> SceneObject:
    """Give a room the names of those that went into it: the first as its own, and the others as aliases."""
    names = list(dict.fromkeys(name for each in earlier for name in (each.name, *each.aliases) if name))
    return replace(room, name=names[0], aliases=tuple(names[1:])) if names else room


def _label(odds: Array) -> tuple[str, float]:
    """Return a room's label and the chance that it is right."""
    chances, (second, best) = softmax(np.append(odds, UNKNOWN_ODDS)), np.argsort(odds)[-2:]
    if odds[best] < max(UNKNOWN_ODDS, odds[second] + MIN_LEAD):
        return UNKNOWN_ROOM, 1.0
    return room_kinds().names[best], float(chances[best] / (chances[best] + chances[second] + chances[-1]))


def _blocks_under(bounds: Array) -> set[Block]:
    (left, low), (right, high) = np.floor(bounds[:, :2] / BLOCK).astype(int).tolist()
    return set(product(range(left, right + 1), range(low, high + 1)))


def _windows_around(blocks: set[Block]) -> list[Window]:
    """Cover blocks, and one more on each side, with windows that do not overlap."""
    corners = np.tile(np.reshape([*blocks], (-1, 2)), 2) + np.array([-1, -1, 2, 2])
    while len(corners):
        boxes = shapely.box(*corners.T)
        one, other = shapely.STRtree(boxes).query(boxes)
        count, patches = connected_components(coo_array((np.ones(len(one)), (one, other))), directed=False)
        if count == len(corners):
            break
        order = np.argsort(patches)
        starts = np.searchsorted(patches[order], np.arange(count))
        corners = np.hstack(
            [np.minimum.reduceat(corners[order, :2], starts), np.maximum.reduceat(corners[order, 2:], starts)]
        )
    return [Window((left, low), (right - 1, high - 1)) for left, low, right, high in sorted(corners.tolist())]
