"""The objects of a map, one at a time and as columns, and the hypotheses and observations behind them."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes, Outlines
from cityvg_ros.geometry.transforms import apply, yaw_of

MAX_NAME = 200  # characters, of a label too
MAX_ID = 2**62  # of a given id; SQLite counts to 2**63, and new ids follow the highest
FIRST_REGION_ID = 2**63  # the things that the field finds for one query count from here
FIRST_PROMOTED_ID = FIRST_REGION_ID + 2**32  # a hypothesis that answers a query has this added to its id
ROOM_CATEGORY = "room"

# What saw an object: an RGB-D camera, a LiDAR on the ground, or an aerial survey. A user gives boxes, and the scene
# graph infers rooms.
Source = Literal["given", "camera", "lidar", "survey", "inferred"]


class Links(NamedTuple):
    """An entry's place in the scene graph. The last two fields are a room's."""

    room: int | None = None
    parent: int | None = None
    relation: str = ""  # to the parent: on, in or part_of
    storey: int | None = None
    adjacent: tuple[int, ...] = ()

    def to_json(self) -> dict[str, Any]:
        known = {key: value for key, value in self._asdict().items() if value not in (None, "", ())}
        return known if self.storey is None else known | {"adjacent": list(self.adjacent)}

    @staticmethod
    def of(text: str) -> Links:
        known = json.loads(text)
        return Links(**known | {"adjacent": tuple(known.get("adjacent", ()))})


NO_LINKS = Links()


@dataclass(frozen=True, eq=False)
class SceneObject:
    """A thing, a room, or one of a camera's hypotheses."""

    id: int
    label: str
    box: Boxes
    bounds: Array  # (2, 3) of the object itself, which a turned box would overstate
    score: float = 1.0  # belief that this is a real, whole thing
    category: str = "object"
    name: str = ""  # makes it a landmark
    color: tuple[int, int, int] | None = None
    embedding: Array | None = None  # (D,) unit length; None when the object has only a label
    last_seen_ns: int = 0
    seen_from: Array | None = None  # (3,) where the camera stood for its best views
    floor: float | None = None  # the height of the floor below it
    rings: tuple[Array, ...] = ()  # (P, 2) its outline, then its holes; none when the box's footprint is the outline
    aliases: tuple[str, ...] = ()  # other names of a landmark
    look: Array | None = None  # (D,) unit length: how a thing that geometry has labelled looks
    source: Source = "given"
    links: Links = NO_LINKS  # those that are stored; `links.links_of` works out the rest

    @property
    def outline(self) -> tuple[Array, ...]:
        return self.rings or (self.box.footprint,)

    def moved(self, transform: Array) -> SceneObject:
        """Apply a 4x4 transform that turns only about z."""
        box = Boxes.of(apply(transform, self.box.center[None])[0], self.box.size, self.box.yaw + yaw_of(transform))
        rings = tuple(ring @ transform[:2, :2].T + transform[:2, 3] for ring in self.rings)
        bounds = box.bounds
        if rings:
            bounds[:, :2] = rings[0].min(0), rings[0].max(0)
        seen_from = None if self.seen_from is None else apply(transform, self.seen_from[None])[0]
        floor = None if self.floor is None else self.floor + float(transform[2, 3])
        return replace(self, box=box, bounds=bounds, rings=rings, seen_from=seen_from, floor=floor)

    def to_json(self) -> dict[str, Any]:
        low, high = self.bounds.tolist()
        return {
            "id": self.id,
            "label": self.label,
            **({"name": self.name} if self.name else {}),
            "category": self.category,
            "center": self.box.center.tolist(),
            "size": self.box.size.tolist(),
            "yaw": float(self.box.yaw),
            "bounds": {"min": low, "max": high},
            **({"last_seen": self.last_seen_ns / 1e9} if self.last_seen_ns else {}),
        }


@dataclass(eq=False)
class Observation:
    """One mask of one keyframe. It holds no coordinates, so it moves with its keyframe."""

    keyframe: int
    mask: int
    stamp_ns: int
    quality: float  # how good a picture of the mask the keyframe is
    color: tuple[int, int, int]
    embedding: Array  # (D,) a direction of any length, pooled from the whole frame's patches
    close_up: Array | None = None  # the same from a crop around the mask
    merit: float = 0.0  # quality, less for the share of the object that is missing; 0 unless it is a best view
    thingness: float | None = None  # the chance that its patches show no wall or floor, once that has been asked


@dataclass(eq=False)
class Hypothesis:
    """Observations believed to show one thing. It gets a box and a label once it has a close-up."""

    id: int
    observations: list[Observation] = field(default_factory=list)
    best_views: list[Observation] = field(default_factory=list)  # the few that the box is measured from, best first
    misses: int = 0  # keyframes that saw its place and gave no such mask
    retired_hits: int = 0  # keyframes that gave it a mask, and have retired
    last_seen_ns: int = 0

    @property
    def hits(self) -> int:
        """How many keyframes have given it a mask."""
        return len(self.observations) + self.retired_hits


HEAD = 16  # values of `geometry` before its rings


class Record(NamedTuple):
    """docs/files.md describes the columns."""

    id: int
    label: str
    name: str
    category: str
    score: float
    last_seen_ns: int
    geometry: bytes
    color: bytes | None
    embedding: bytes | None
    floor: float | None
    source: Source
    links: str | None
    aliases: str | None
    look: bytes | None

    @staticmethod
    def of(thing: SceneObject) -> Record:
        seen_from = np.full(3, np.nan) if thing.seen_from is None else thing.seen_from
        box = [thing.box.center, thing.box.size, np.ravel(thing.box.yaw), thing.bounds.ravel(), seen_from]
        rings = [np.append(ring, (np.nan, np.nan)) for ring in thing.rings]
        return Record(
            thing.id,
            thing.label,
            thing.name,
            thing.category,
            thing.score,
            thing.last_seen_ns,
            np.concatenate(box + rings, dtype="<f8").tobytes(),
            bytes(thing.color) if thing.color else None,
            _halves(thing.embedding),
            thing.floor,
            thing.source,
            None if thing.links == NO_LINKS else json.dumps(thing.links.to_json()),
            json.dumps(thing.aliases) if thing.aliases else "[]",
            _halves(thing.look),
        )

    def to_object(self) -> SceneObject:
        values, color = np.frombuffer(self.geometry, "<f8"), self.color
        return SceneObject(
            self.id,
            self.label,
            Boxes(values[:3], values[3:6], values[6]),
            values[7:13].reshape(2, 3),
            self.score,
            self.category,
            self.name,
            (color[0], color[1], color[2]) if color else None,
            _floats(self.embedding),
            self.last_seen_ns,
            None if np.isnan(values[13]) else values[13:HEAD],
            self.floor,
            _rings(values[HEAD:].reshape(-1, 2)) if len(values) > HEAD else (),
            tuple(json.loads(self.aliases)) if self.aliases else (),
            _floats(self.look),
            self.source,
            Links.of(self.links) if self.links else NO_LINKS,
        )


class ObjectTable(Sequence[SceneObject]):
    """A row becomes an object when it is first asked for, and stays that same object in the tables that follow."""

    def __init__(self, cells: Array, made: Array | None = None) -> None:
        """`cells` is an (N, 14) array of the fields of records."""
        self._cells, self._lock = cells, threading.Lock()
        self._made = np.full(len(cells), None) if made is None else made

    @staticmethod
    def of(records: Iterable[Sequence[Any]]) -> ObjectTable:
        return ObjectTable(np.fromiter(chain.from_iterable(records), object).reshape(-1, len(Record._fields)))

    @staticmethod
    def joined(tables: Sequence[ObjectTable]) -> ObjectTable:
        return ObjectTable(np.concatenate([t._cells for t in tables]), np.concatenate([t._made for t in tables]))

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[each] for each in range(len(self))[row]]
        with self._lock:
            if self._made[row] is None:
                self._made[row] = Record(*self._cells[row]).to_object()
            return self._made[row]

    def index(self, value: Any, start: int = 0, stop: int = 2**62) -> int:
        return int(self._made.tolist().index(value, start, stop))

    def changed(self, put: ObjectTable, removed: Sequence[int]) -> ObjectTable:
        """Return a table with these objects added or replaced and those ids removed, in the order of the ids."""
        if not (len(put) or len(removed)):
            return self
        kept = np.flatnonzero(~np.isin(self.ids, np.concatenate([put.ids, np.array(removed, np.uint64)])))
        order = np.argsort(np.concatenate([self.ids[kept], put.ids]), kind="stable")
        rows = np.concatenate([kept, len(self) + np.arange(len(put))])[order]
        return ObjectTable.joined([self, put]).take(rows)

    def take(self, rows: Array) -> ObjectTable:
        return ObjectTable(self._cells[rows], self._made[rows])

    def promoted(self) -> ObjectTable:
        """Return these hypotheses with the ids that they have in answers. Their names belong to their things."""
        cells = self._cells.copy()
        cells[:, Record._fields.index("id")] += FIRST_PROMOTED_ID
        cells[:, Record._fields.index("name")] = ""
        return ObjectTable(cells)

    def moved(self, transform: Array) -> ObjectTable:
        """Apply a transform to every row, as `SceneObject.moved` does to one."""
        if not len(self):
            return self
        head, cells, (rows, points, counts) = self.head.copy(), self._cells.copy(), self._rings
        head[:, :3], head[:, 13:] = apply(transform, head[:, :3]), apply(transform, head[:, 13:])
        head[:, 6] += yaw_of(transform)
        head[:, 7:13] = Boxes(head[:, :3], head[:, 3:6], head[:, 6]).bounds.reshape(-1, 6)
        points, starts = points @ transform[:2, :2].T + transform[:2, 3], np.cumsum(counts) - counts
        if len(rows):
            head[rows, 7:9], head[rows, 10:12] = np.fmin.reduceat(points, starts), np.fmax.reduceat(points, starts)
        geometry = [values.tobytes() for values in head]
        for row, (start, stop) in zip(rows, pairwise([*starts, len(points)]), strict=True):
            geometry[row] += points[start:stop].tobytes()
        cells[:, Record._fields.index("geometry")] = np.fromiter(geometry, object)
        cells[self.has("floor"), Record._fields.index("floor")] += float(transform[2, 3])
        return ObjectTable(cells)

    @property
    def records(self) -> list[Record]:
        return list(map(Record._make, self._cells.tolist()))

    def column(self, field: str) -> Array:
        """Return (N,) the Python values of one field of `Record`."""
        return self._cells[:, Record._fields.index(field)]

    def has(self, field: str) -> Array:
        return np.array([value is not None for value in self.column(field).tolist()], bool)

    def coded(self, field: str) -> tuple[list[str], Array]:
        """Return a column's distinct words, and (N,) which of them each row has."""
        words = self.column(field).tolist()
        codes = {word: code for code, word in enumerate(dict.fromkeys(words))}
        return list(codes), np.fromiter(map(codes.__getitem__, words), np.intp, len(words))

    def vectors(self, field: str, rows: Array) -> Array:
        """Return (R, D) float32 embeddings or looks, of rows that have one."""
        halves = np.frombuffer(b"".join(self.column(field)[rows].tolist()), "<f2")
        return halves.reshape(len(rows), -1).astype(np.float32)

    @cached_property
    def ids(self) -> Array:
        return self.column("id").astype(np.uint64)

    @cached_property
    def head(self) -> Array:
        """(N, 16) centre, size, yaw, bounds, and where it was seen from."""
        heads = b"".join([geometry[: 8 * HEAD] for geometry in self.column("geometry").tolist()])
        return np.frombuffer(heads, "<f8").reshape(-1, HEAD)

    @cached_property
    def boxes(self) -> Boxes:
        rows, points, counts = self._rings
        center, size, yaw = self.head[:, :3].copy(), self.head[:, 3:6].copy(), self.head[:, 6].copy()
        if not len(rows):
            return Boxes(center, size, yaw)
        is_end, outline = np.isnan(points[:, 0]), np.full(len(self), -1)
        outline[rows] = owners = np.arange(len(rows))
        rings = shapely.linearrings(points[~is_end], indices=np.cumsum(is_end)[~is_end])
        polygons = shapely.polygons(rings, indices=np.repeat(owners, counts)[is_end])
        return Boxes(center, size, yaw, outline, Outlines(polygons))

    @cached_property
    def _rings(self) -> tuple[Array, Array, Array]:
        """The rows that have rings, their (P, 2) points with the NaNs that end each ring, and each row's count."""
        geometry = self.column("geometry")
        counts = (np.fromiter(map(len, geometry.tolist()), np.intp, len(self)) // 8 - HEAD) // 2
        rows = np.flatnonzero(counts)
        points = np.frombuffer(b"".join([each[8 * HEAD :] for each in geometry[rows].tolist()]), "<f8")
        return rows, points.reshape(-1, 2), counts[rows]


NO_OBJECTS = ObjectTable.of(())


def _halves(embedding: Array | None) -> bytes | None:
    return None if embedding is None else embedding.astype("<f2").tobytes()


def _floats(halves: bytes | None) -> Array | None:
    return np.frombuffer(halves, "<f2").astype(np.float32) if halves else None


def _rings(points: Array) -> tuple[Array, ...]:
    return tuple(ring[:-1] for ring in np.split(points, np.flatnonzero(np.isnan(points[:, 0])) + 1)[:-1])
