"""What a scene's arrangement says: where its walls are, which way things face, and what stands in rows or groups."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from cityvg_ros.geometry.arrays import Array, dot, unit
from cityvg_ros.geometry.boxes import Boxes, gap, horizontal_gap
from cityvg_ros.geometry.neighbours import closest, components, nearest
from cityvg_ros.grounding.evidence.candidates import Evidence, weak_lru_cache
from cityvg_ros.grounding.spatial.relations import Length, strip_width
from cityvg_ros.language.tree import ROW
from cityvg_ros.language.words import noun_of
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import vocabulary

NEIGHBOURS = 16  # nearest things that may be in a row or group with each one
TRIED_DIRECTIONS = 6  # nearest things whose direction is tried as that of the row
LEAST_ROW = 3  # things in a row
LONGEST_STEP = 3.5  # the gap that ends a row, in its usual steps; two empty bays do not
UNBROKEN_STEP = 1.5  # the same, if only an unbroken row has the stated count
ROW_SLACK = 0.25  # share of its size by which a thing may stand beside the line
ROW_HEIGHT_SLACK = 0.6  # share of its height by which a neighbour may be higher or lower
ROW_SLOPE = 0.15  # metres of further rise per metre along the row
OWN_VOTE = 0.3  # weight of a direction that no neighbour votes for, where all their votes are 1
MIN_IN_LINE = 0.3  # fit to the line that a neighbour in the row needs
MIN_PARALLEL = 0.9  # cosine between the directions of two neighbours in a row
GROUP_GAP = Length(0.15, 0.5)  # the widest gap within a group, of a thing's span


@dataclass(frozen=True, eq=False)
class Groups:
    members: Array  # (M,) rows of the scene, by group and then in order along it
    sizes: Array  # (G,)
    axes: Array  # (G, 2) the direction of that order
    scene_boxes: Boxes

    @cached_property
    def starts(self) -> Array:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def _index(self) -> Array:
        index = np.full((2, len(self.scene_boxes.center)), -1)
        index[0, self.members] = np.repeat(np.arange(len(self.sizes)), self.sizes)
        index[1, self.members] = np.arange(len(self.members)) - self.starts[index[0, self.members]]
        return index

    def locate(self, rows: Array) -> tuple[Array, Array]:
        """Return the group of each object and its place in it, from 0; both are -1 for one that is in none."""
        return self._index[0, rows], self._index[1, rows]

    def steps(self, rows: Array, others: Array) -> Array:
        """Count the places from each object to each other one; 0 if they are not in one group."""
        (group, place), (other_group, other_place) = self.locate(rows), self.locate(others)
        return np.asarray(np.abs(place - other_place) * (group == other_group))

    @cached_property
    def boxes(self) -> Boxes:
        if not len(self.sizes):
            return self.scene_boxes[self.members]
        things, own = self.scene_boxes[self.members], np.repeat(np.arange(len(self.sizes)), self.sizes)
        origins, normals = things.center[self.starts, :2], self.axes[:, ::-1] * (-1, 1)
        offset, ways = things.center[:, :2] - origins[own], (self.axes[own], normals[own])
        middle = np.column_stack([*(dot(offset, way) for way in ways), things.center[:, 2]])
        half = np.column_stack([*map(things.reach, ways), things.size[:, 2] / 2])
        low, high = np.minimum.reduceat(middle - half, self.starts), np.maximum.reduceat(middle + half, self.starts)
        center = (low + high) / 2
        center[:, :2] = origins + center[:, :1] * self.axes + center[:, 1:2] * normals
        return Boxes(center, high - low, np.arctan2(self.axes[:, 1], self.axes[:, 0]))


def find_rows(boxes: Boxes, rows: Array, longest_step: float = LONGEST_STEP) -> Groups:
    """Find rows. Each thing takes the direction in which most of its neighbours line up, and joins those that agree."""
    if len(rows) < LEAST_ROW:
        return _connect(boxes, rows, np.empty((len(rows), 0), int), np.empty((len(rows), 0), bool), LEAST_ROW)
    things = boxes[rows]
    others, distance = _neighbours(things)  # (N, k)
    offset = things.center[others, :2] - things.center[:, None, :2]
    slack = ROW_SLACK * things.size[:, :2].mean(1) + 0.02
    rise = np.abs(things.center[others, 2] - things.center[:, None, 2])
    level = rise < ROW_HEIGHT_SLACK * things.size[:, None, 2] + ROW_SLOPE * distance

    def in_line(directions: Array) -> Array:
        """Score (N, d, k) how well each neighbour lies on each of (N, d, 2) lines."""
        aside = (directions[..., ::-1] * (1, -1)) @ offset.swapaxes(1, 2)
        return np.asarray(np.exp(-((aside / (slack[:, None] + 0.02 * distance)[:, None]) ** 2)) * level[:, None])

    tried = unit(offset[:, :TRIED_DIRECTIONS])
    weights = in_line(tried) / (distance + slack[:, None])[:, None]
    # Neighbours vote too, so that a car between two empty bays does not pair with the one behind it.
    own = tried[np.arange(len(rows)), weights.sum(-1).argmax(1)]
    votes = ((tried @ own[others[:, :TRIED_DIRECTIONS]].swapaxes(1, 2)) ** 8).mean(-1)
    best = (weights.sum(-1) * (OWN_VOTE + votes)).argmax(1)
    direction, weight = tried[np.arange(len(rows)), best], weights[np.arange(len(rows)), best]
    direction = unit((offset * (weight * np.sign(offset @ direction[..., None])[..., 0])[..., None]).sum(1))

    is_parallel = np.abs(direction[others] @ direction[..., None])[..., 0] > MIN_PARALLEL
    lined = (in_line(direction[:, None])[:, 0] > MIN_IN_LINE) & is_parallel
    step = np.where(lined, distance, np.nan)
    step = np.fmin.reduce(np.fmin.reduce(step, 1)[np.column_stack([np.arange(len(rows)), others[:, :2]])], 1)
    return _connect(boxes, rows, others, lined & (distance < longest_step * step[:, None]), LEAST_ROW)


def find_groups(boxes: Boxes, rows: Array) -> Groups:
    """Find groups of things that are within about their own size of each other."""
    things = boxes[rows]
    others = _neighbours(things)[0] if len(rows) > 1 else np.empty((len(rows), 0), int)
    widest = GROUP_GAP.at(things.span[:, None])
    return _connect(boxes, rows, others, gap(things[:, None], things.pick(others)) < widest, 2)


def _neighbours(things: Boxes) -> tuple[Array, Array]:
    places = things.center[:, :2]
    distance, others = closest(places, places, min(NEIGHBOURS + 1, len(places)))
    return others[:, 1:], distance[:, 1:]


def _connect(boxes: Boxes, rows: Array, others: Array, linked: Array, least: int) -> Groups:
    if not linked.any():
        return Groups(rows[:0], np.empty(0, int), np.empty((0, 2)), boxes)
    labels = components(np.column_stack([np.nonzero(linked)[0], others[linked]]), len(rows))
    kept = np.bincount(labels)[labels] >= least
    rows, (_, labels, sizes) = rows[kept], np.unique(labels[kept], return_inverse=True, return_counts=True)
    places = boxes.center[rows, :2] @ (1, 1j)
    middles = (np.bincount(labels, places.real) + 1j * np.bincount(labels, places.imag)) / sizes
    offset = places - middles[labels]
    # Squaring doubles an angle, so that opposite offsets add up to the main axis.
    axes = np.exp(0.5j * np.arctan2(np.bincount(labels, (offset**2).imag), np.bincount(labels, (offset**2).real)))
    order = np.lexsort(((offset / axes[labels]).real, labels))
    return Groups(rows[order], sizes, np.column_stack([axes.real, axes.imag]), boxes)


MAX_WALL_THICKNESS = 0.7  # metres; a thicker box is a corner or a whole room
WALL_SLACK = 0.1  # metres by which a wall's middle may be off
LEAST_STREET = 300  # metres of a survey's road that a building faces; shorter paving is a drive or a yard
NUMEROUS = 2000  # things of a kind whose rows are found before a query asks
# The log-odds that a side of a piece of furniture is its back:
LONG_SIDE_ODDS = 1.5  # per log ratio by which it is the longer side
MAX_SIDE_RATIO = 1.2  # log ratio that counts
DEEP_FACTOR = -1.5  # factor on that for a kind whose front is a short side, such as a bed
WALL_ODDS = 5  # if it touches a wall
WALL_REACH = 0.4  # metres from the wall at which that falls to 1/e
CAMERA_ODDS = 4  # if it points away from the camera
MIDDLE_ODDS = 2.5  # if it points away from the middle of the room, where there was no camera
PARTNER_ODDS = 3  # if it points away from what it is used with, such as a chair's table
PARTNER_REACH = 0.9  # metres from that at which it falls to 1/e


def family(noun: str) -> str:
    """Return the noun for all that stand in a row with this one: a van in a row of cars counts as one of them."""
    words, kind = vocabulary(), vocabulary().kind_of(noun)
    name = noun if kind is None else words.names[kind]
    return "vehicle" if name in ("car", "van", "truck") else name


class Layout:
    """The walls, fronts, rows and groups of a scene. Each is computed when first asked for, and then kept."""

    def __init__(self, scene: Scene, evidence: Evidence) -> None:
        self._scene, self._evidence = scene, evidence
        self._groups: Callable[[str, str, bool], Groups] = weak_lru_cache(self._find_groups)
        self._fronts = np.full((len(scene.objects), 2), np.nan)

    def warm(self) -> None:
        """Find the rows of the kinds that are too numerous for a query to wait for."""
        labels, codes = self._scene.labels
        counts: Counter[str] = Counter()
        for label, count in zip(labels, np.bincount(codes), strict=True):
            counts[family(noun_of(label))] += count
        for noun in [noun for noun, count in counts.items() if count > NUMEROUS]:
            self.groups(ROW, noun, False).locate(np.empty(0, int))

    def groups(self, form: str, noun: str, unbroken: bool) -> Groups:
        return self._groups(form, family(noun), unbroken)

    def _find_groups(self, form: str, noun: str, unbroken: bool) -> Groups:
        boxes, rows = self._scene.boxes, self._evidence.instances(noun)
        if form != ROW:
            return find_groups(boxes, rows)
        return find_rows(boxes, rows, UNBROKEN_STEP if unbroken else LONGEST_STEP)

    @cached_property
    def room(self) -> Boxes:
        """The box around everything but strays, turned as most things are."""
        scene = self._scene.picked_from or self._scene
        boxes = scene.boxes[scene.bulk]
        yaw = np.angle((boxes.span**2 * np.exp(4j * boxes.yaw)).sum()) / 4
        return Boxes.around(boxes.corners.reshape(-1, 3), float(yaw))

    @cached_property
    def _walls(self) -> Boxes:
        """The listed walls, and the four sides of the room."""
        room, listed = self.room, self._scene.boxes[self._evidence.instances("wall")]
        sides = [
            Boxes(room.center + np.append(sign * room.axes[axis], 0) * room.size[axis] / 2, room.size * shape, room.yaw)
            for axis, shape in enumerate([(0, 1, 1), (1, 0, 1)])
            for sign in (1, -1)
        ]
        return Boxes.stack(
            [*sides, *(listed[i] for i in np.flatnonzero(listed.size[:, :2].min(1) < MAX_WALL_THICKNESS))]
        )

    def wall_gaps(self, things: Boxes) -> Array:
        """Measure (N, 4) metres to the wall from each box's own +x, +y, -x and -y side."""
        walls = self._walls[nearest(things, self._walls, 16)]
        outline = things[:, None].to_local(walls.footprint)  # (N, W, 4, 2)
        low, high, half = outline.min(2), outline.max(2), things.size[:, None, :2] / 2
        covers = (np.minimum(high, half) - np.maximum(low, -half) > 0.8 * half - 0.05)[..., ::-1]
        covers &= high - low < (high - low)[..., ::-1]  # the wall runs along that side
        middle = np.concatenate([low + high, -low - high], -1) / 2
        gaps = np.maximum(middle - np.tile(half, 2) - WALL_SLACK, 0)
        # A wall that a picture hangs in is behind it only if the room is on the other side.
        return np.asarray(np.where(np.tile(covers, 2) & (middle > -WALL_SLACK), gaps, self.room.span).min(1))

    def fronts(self, rows: Array) -> Array:
        """Return (..., 2) the direction in which each object faces: a unit vector if that is sure, 0 if unknown."""
        if len(new := np.unique(rows[np.isnan(self._fronts[rows, 0])])):
            self._fronts[new] = self._outdoor_fronts(new) if self._scene.is_outdoors else self._indoor_fronts(new)
        return self._fronts[rows]

    def to_road(self, rows: Array) -> Array:
        """Return (N, 2) steps from each object's centre to the middle of its nearest road; 0 if there are none."""
        scene, found = self._scene, self._evidence.instances("road")
        if scene.is_aerial and (is_street := scene.boxes.length[found] > LEAST_STREET).any():
            found = found[is_street]
        things, roads = scene.boxes[rows], scene.boxes[found]
        if not len(roads.center):
            return np.zeros((len(rows), 2))
        close = nearest(things, roads, 4)
        roads = roads[close[np.arange(len(rows)), horizontal_gap(things[:, None], roads.pick(close)).argmin(1)]]
        local, half = roads.to_local(things.center[:, None, :2])[:, 0], roads.size[:, :2] / 2
        along = np.clip(local, -half, half) * (half > half[:, ::-1])
        offset = ((along - local)[:, None] @ roads.axes)[:, 0]
        if not roads.is_outlined.any():
            return np.asarray(offset)
        to_edge, width = roads.step_from(things.center[:, None, :2])[:, 0], strip_width(roads)
        return np.where(to_edge.any(1, keepdims=True), to_edge + unit(to_edge) * width[:, None] / 2, offset)

    def _outdoor_fronts(self, rows: Array) -> Array:
        """A building faces its nearest road, and a listed vehicle along its yaw."""
        scene, boxes = self._scene, self._scene.boxes[rows]
        heads = (
            (scene.categories[rows] == "vehicle")
            & ~scene.seen_by("camera")[rows]
            & (boxes.size[:, 0] > boxes.size[:, 1])
        )
        built = np.isin(scene.categories[rows], ("building", "object"))
        return np.where(heads[:, None], boxes.axes[:, 0], unit(self.to_road(rows)) * built[:, None])

    def _indoor_fronts(self, rows: Array) -> Array:
        """Furniture has its back to a wall, and a long side to the open room or to what it is used with."""
        scene, boxes, words = self._scene, self._scene.boxes[rows], vocabulary()
        normals = np.concatenate([boxes.axes, -boxes.axes], 1)  # (N, 4, 2), of the side that may be its back
        nouns = [noun_of(scene.objects[row].label) for row in rows]
        deep = np.array([bool(words.trait(noun, "deep")) for noun in nouns])
        ratio = np.clip(np.log((boxes.size[:, 1] + 0.05) / (boxes.size[:, 0] + 0.05)), -MAX_SIDE_RATIO, MAX_SIDE_RATIO)
        thin = ratio * np.where(deep, DEEP_FACTOR, 1)
        gaps = self.wall_gaps(boxes)
        sight = unit(boxes.center[:, :2] - scene.seen_from[rows])
        pull = np.where(scene.seen_by("camera")[rows], CAMERA_ODDS, MIDDLE_ODDS)[:, None] * sight
        pull -= PARTNER_ODDS * self._toward_partners(rows, nouns)
        odds = LONG_SIDE_ODDS * thin[:, None] * (1, -1, 1, -1) + WALL_ODDS * np.exp(-gaps / WALL_REACH)
        odds += (normals @ pull[..., None])[..., 0]
        return np.asarray(-(softmax(odds, 1)[:, None] @ normals)[:, 0])

    def _toward_partners(self, rows: Array, nouns: list[str]) -> Array:
        """Return (N, 2) vectors toward what each is used with, such as a chair's table; shorter the farther that is."""
        pull = np.zeros((len(rows), 2))
        for noun in set(nouns):
            partners = [self._evidence.instances(kind) for kind in vocabulary().trait(noun, "faces") or ()]
            if not sum(map(len, partners)):
                continue
            own = np.flatnonzero(np.array(nouns) == noun)
            things, others = self._scene.boxes[rows[own]], self._scene.boxes[np.concatenate(partners)]
            close = nearest(things, others, 4)
            distance = others[close].distance_to(things.center[:, None, None, :2])[..., 0]
            others = others[close[np.arange(len(own)), distance.argmin(1)]]
            local, inner = others.to_local(things.center[:, None, :2])[:, 0], others.size[:, :2] / 2
            inner = inner - inner.min(1, keepdims=True) * 0.7
            way = unit(((np.clip(local, -inner, inner) - local)[:, None] @ others.axes)[:, 0])
            pull[own] = way * np.exp(-((distance.min(1, keepdims=True) / PARTNER_REACH) ** 2))
        return pull
