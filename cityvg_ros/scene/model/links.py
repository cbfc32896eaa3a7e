"""The scene graph's links: which room each thing is in, and what it is on, in or a part of.

They follow from the boxes, so they are worked out when asked for. Links that came with an objects file are kept.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.scene.model.landscape import find_wholes
from cityvg_ros.scene.model.objects import Links, ObjectTable
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import vocabulary

ROOM_REACH = 0.6  # metres outside a footprint within which a thing is still in that room, as a window is
ROOM_SLACK = 0.2  # metres by which a thing's middle may lie below its room's floor
TOWARD_CAMERA = 0.15  # metres by which a thing is taken to be nearer its camera, so that a picture is on its own side
AREAS = ("parking lot", "road")  # the kinds of ground that are rooms outdoors


def links_of(scene: Scene) -> list[Links]:
    """Return the links of each of `scene.entries`."""
    things, ids = scene.table, scene.table.ids.tolist()
    if not len(things):
        return _room_links(scene.rooms)
    is_area = _is_kind(scene, AREAS) if scene.is_outdoors else np.zeros(len(things), bool)
    places = ObjectTable.joined([scene.rooms, things.take(np.flatnonzero(is_area))])
    place_ids = [*places.ids.tolist(), None]
    rooms = np.where(is_area, -1, find_rooms(scene, Scene(places))).tolist()
    parents, relations = find_parents(scene)
    return [
        Links(place_ids[room], None if parent < 0 else ids[parent], relation)
        for room, parent, relation in zip(rooms, parents.tolist(), relations, strict=True)
    ] + _room_links(scene.rooms)


def _room_links(rooms: ObjectTable) -> list[Links]:
    """A room may know of a neighbour that does not know of it yet, or of one that has ended."""
    adjacent, known = defaultdict(set), set(rooms.ids.tolist())
    for room in rooms:
        for other in known.intersection(room.links.adjacent) - {room.id}:
            adjacent[room.id].add(other)
            adjacent[other].add(room.id)
    return [Links(storey=room.links.storey or 0, adjacent=tuple(sorted(adjacent[room.id]))) for room in rooms]


def find_rooms(things: Scene, rooms: Scene) -> Array:
    """Return (N,) the row of the room that each thing is in, or -1. Of several, it is the nearest and the smallest."""
    found = np.full(len(things.objects), -1)
    if not (len(found) and len(rooms.objects)):
        return found
    middle, cameras = things.boxes.center, things.table.head[:, 13:15]
    points = shapely.points(middle[:, :2] + TOWARD_CAMERA * np.nan_to_num(unit(cameras - middle[:, :2])))
    outlines = shapely.make_valid(rooms.boxes.polygons)
    room, thing = shapely.STRtree(points).query(outlines, "dwithin", ROOM_REACH)
    apart = np.zeros(len(room))
    is_outside = ~shapely.contains_xy(outlines[room], shapely.get_coordinates(points[thing]))
    apart[is_outside] = shapely.distance(outlines[room[is_outside]], points[thing[is_outside]])
    above = middle[thing, 2] - rooms.boxes.bottom[room]
    if not things.is_outdoors:  # a lamp may hang above its room's box, so what counts is the nearest floor below
        room, thing, apart, above = (each[above > -ROOM_SLACK] for each in (room, thing, apart, above))
        apart = apart + np.maximum(above - rooms.boxes.size[room, 2], 0)
        room, thing, apart = (each[apart <= ROOM_REACH] for each in (room, thing, apart))
    order = np.lexsort((rooms.boxes.area[room], apart))
    inside, first = np.unique(thing[order], return_index=True)
    found[inside] = room[order][first]
    for row, target in _given(things.table, rooms.table, "room"):
        found[row] = target
    return found


CONTACT = 0.15  # metres between a thing's underside and the top of what it is on
RAISED = 0.1  # metres by which its underside is higher than that one's
OVER = 0.5  # share of its footprint that lies over that one's
WITHIN = 0.75  # share of its box that lies in what holds it
MARGIN = 0.08  # metres by which a holder's box is grown, since things stand out from shelves and walls
SMALLER = 0.5  # share of its holder's volume that a thing has, at most
FLAT = 0.2  # metres of depth under which a fixture may hang on a wall
LARGE = 0.6  # metres of length from which it then does, and is no framed photo on a desk
MAX_DEPTH = 1.3  # metres; a camera's cabinet that is deeper runs round a corner, so its box holds open floor
MAX_HOLDERS = 16  # that are tried for each thing
BATCH = 256  # things whose holders are listed at once, which bounds the memory for a heap
HOLLOW = ("container", "cabinet", "appliance", "bag", "cart", "wardrobe", "locker", "sink", "bathtub", "dish rack")


def find_parents(scene: Scene) -> tuple[Array, list[str]]:
    """Return (N,) the row of what each thing is on, in or a part of, or -1, and which of the three it is."""
    parents, relations = np.full(len(scene.objects), -1), np.full(len(scene.objects), "", object)
    rows = np.flatnonzero(scene.is_in(["object", "vehicle"]) & ~scene.seen_by("survey"))
    surveyed = find_wholes(scene, np.flatnonzero(scene.seen_by("survey")))
    child, parent, relation = map(np.concatenate, zip(_supports(scene, rows), surveyed, strict=True))
    # A cup on a printer on a table names the printer: the smallest holder comes first.
    order = np.lexsort((scene.boxes.area[parent], relation != "part_of"))
    held, first = np.unique(child[order], return_index=True)
    parents[held], relations[held] = parent[order][first], relation[order][first]
    for row, target in _given(scene.table, scene.table, "parent"):
        parents[row], relations[row] = target, scene.objects[row].links.relation or "on"
    parents[_in_cycles(parents)] = -1
    return parents, np.where(parents < 0, "", relations).tolist()


def _supports(scene: Scene, rows: Array) -> tuple[Array, Array, Array]:
    """Find every pair of these rows in which the first is held by the second, and name the relation."""
    if len(rows) < 2:
        return rows[:0], rows[:0], np.empty(0, object)
    boxes = scene.boxes[rows]
    outlines = shapely.polygons(boxes.footprint)
    around = shapely.polygons(Boxes(boxes.center, boxes.size + 2 * MARGIN, boxes.yaw).footprint)
    tree, starts = shapely.STRtree(around), range(0, len(rows), BATCH)
    a, b = np.hstack(
        [_likeliest_holders(boxes, tree.query(outlines[at : at + BATCH]) + np.array([[at], [0]])) for at in starts]
    )
    over = shapely.area(shapely.intersection(outlines[a], around[b])) / np.maximum(shapely.area(outlines[a]), 1e-9)
    level = np.minimum(boxes.top[a], boxes.top[b] + MARGIN) - np.maximum(boxes.bottom[a], boxes.bottom[b] - MARGIN)
    within = over * level / np.maximum(boxes.size[a, 2], 1e-9)
    volume = np.prod(boxes.size + MARGIN, axis=1)
    is_smaller, is_raised = volume[a] < SMALLER * volume[b], boxes.bottom[a] > boxes.bottom[b] + RAISED
    is_on_top = is_raised & (over > OVER) & (boxes.bottom[a] > boxes.top[b] - CONTACT) & (within < 1)
    # A sofa's box is higher than its seat. But a chair under a table stands on the floor, and is not raised.
    is_sunk = is_smaller & is_raised & (over > WITHIN) & ~is_on_top
    is_hollow = _is_kind(scene, HOLLOW)[rows] & ~(scene.seen_by("camera")[rows] & (boxes.width > MAX_DEPTH))
    is_in = is_smaller & (within > WITHIN) & is_hollow[b] & ~is_on_top
    is_part = is_smaller & _are_parts(scene, rows[a], rows[b])
    relation = np.select(
        [is_part, is_in, (is_on_top | is_sunk) & ~hangs(scene, rows)[a]], ["part_of", "in", "on"], ""
    ).astype(object)
    return rows[a][relation != ""], rows[b][relation != ""], relation[relation != ""]


def hangs(scene: Scene, rows: Array) -> Array:
    """Tell whether each of these is a large, flat fixture such as a picture, which is not on the sofa below it."""
    (labels, codes), boxes = scene.labels, scene.boxes[rows]
    is_fixed = np.array([bool(vocabulary().trait(label.casefold(), "fixed")) for label in labels], bool)[codes[rows]]
    return np.asarray(is_fixed & (boxes.width < FLAT) & (boxes.length > LARGE) & (boxes.size[:, 2] > FLAT))


def _likeliest_holders(boxes: Boxes, pairs: Array) -> Array:
    """Keep the (2, P) pairs of things and holders whose heights allow it, and for each thing only the nearest few."""
    a, b = pairs
    a, b = pairs = pairs[:, (a != b) & (boxes.bottom[a] < boxes.top[b] + CONTACT) & (boxes.top[a] > boxes.bottom[b])]
    order = np.lexsort((np.linalg.norm(boxes.center[a] - boxes.center[b], axis=1) / (boxes.span[b] + MARGIN), a))
    return np.asarray(pairs[:, order[np.arange(len(a)) - np.searchsorted(a[order], a[order]) < MAX_HOLDERS]])


def _is_kind(scene: Scene, nouns: tuple[str, ...]) -> Array:
    words, (labels, codes) = vocabulary(), scene.labels
    kinds = {kind for noun in nouns for kind in words.covered_by(noun)}
    return np.asarray(np.array([words.kind_of(label.casefold()) in kinds for label in labels], bool)[codes])


def _are_parts(scene: Scene, parts: Array, wholes: Array) -> Array:
    """Tell for pairs of rows whether the vocabulary lists the first's kind as a part of the second's."""
    (labels, codes), are_parts = scene.labels, np.zeros(len(parts), bool)
    for code in np.unique(codes[parts]).tolist():
        if nouns := vocabulary().trait(labels[code].casefold(), "part"):
            are_parts |= (codes[parts] == code) & _is_kind(scene, tuple(nouns))[wholes]
    return are_parts


def _in_cycles(parents: Array) -> Array:
    """Return the rows that are their own ancestors, found by pointer jumping."""
    ahead = np.append(parents, -1)
    for _ in range(len(ahead).bit_length()):
        ahead = ahead[ahead]
    return np.unique(ahead[ahead >= 0])


def _given(things: ObjectTable, targets: ObjectTable, link: str) -> list[tuple[int, int]]:
    """List the row of each thing that came with such a link, and the row of the target that it names."""
    if not len(linked := np.flatnonzero(things.has("links")).tolist()):
        return []
    is_given = (targets.column("source") != "inferred").tolist()  # an inferred room has such an id only by chance
    row_of = {id_: row for row, id_ in enumerate(targets.ids.tolist()) if is_given[row]}
    return [(row, row_of[id_]) for row in linked if (id_ := getattr(things[row].links, link)) in row_of]
