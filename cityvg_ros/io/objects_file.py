"""Objects files: boxes from any detector, as JSON."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from cityvg_ros.errors import InputError
from cityvg_ros.files import Record, validate
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.language.words import noun_of
from cityvg_ros.scene.model.objects import MAX_ID, MAX_NAME, ROOM_CATEGORY, Links, SceneObject, Source
from cityvg_ros.scene.model.vocabulary import vocabulary

_Coordinate = Annotated[float, Field(ge=-1e9, le=1e9)]
_Length = Annotated[float, Field(ge=0, le=1e6)]
_Channel = Annotated[float, Field(ge=0, le=255)]
_Point = tuple[_Coordinate, _Coordinate, _Coordinate]
_Ring = list[tuple[_Coordinate, _Coordinate]]
# Other tools use these keys too, as in "room": "kitchen". What is no whole number is theirs, and is left aside.
_Link = Annotated[int | None, BeforeValidator(lambda value: value if type(value) is int else None)]
RELATIONS = ("on", "in", "part_of")


class _Bounds(Record):
    min: _Point
    max: _Point


class BoxRecord(Record):
    id: int | None = Field(None, ge=0, le=MAX_ID)
    center: _Point
    size: tuple[_Length, _Length, _Length]
    yaw: float | None = None
    bounds: _Bounds | None = None

    def geometry(self) -> tuple[Boxes, Array]:
        box = Boxes.of(self.center, self.size, self.yaw or 0.0)
        return box, np.array([self.bounds.min, self.bounds.max]) if self.bounds else box.bounds


class _Entry(BoxRecord):
    label: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME)]
    name: Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_NAME)] | None = None
    aliases: list[Annotated[str, StringConstraints(max_length=MAX_NAME)]] | None = None
    category: str | None = None
    color: tuple[_Channel, _Channel, _Channel] | None = None
    score: float | None = Field(None, ge=0, le=1)
    footprint: _Ring | None = None
    holes: list[_Ring] | None = None
    floor: _Coordinate | None = None
    seen_from: _Point | None = None
    room: _Link = None
    parent: _Link = None
    relation: Annotated[str, BeforeValidator(lambda word: word if word in RELATIONS else "")] = ""
    storey: _Link = None
    adjacent: Annotated[list[_Link], BeforeValidator(lambda ids: ids if isinstance(ids, list) else [])] = Field(
        default_factory=list
    )

    @property
    def links(self) -> Links:
        if self.category != ROOM_CATEGORY:
            return Links(self.room, self.parent, self.relation)
        return Links(storey=self.storey, adjacent=tuple(id_ for id_ in self.adjacent if id_ is not None))

    @model_validator(mode="after")
    def _encloses_something(self) -> _Entry:
        if self.footprint and min(len(ring) for ring in [self.footprint, *(self.holes or ())]) < 3:
            raise ValueError("a footprint or hole needs at least 3 points")
        return self

    @property
    def source(self) -> Source:
        """Tell what saw it: `export` gives what came from a cloud a `floor`, and a LiDAR's objects `seen_from` too."""
        if self.floor is None:
            return "given"
        return "survey" if self.seen_from is None else "lidar"

    def rings(self, of_box: Array) -> tuple[Array, ...]:
        """Return the outline and holes, or none if the outline only repeats the box, as `export` writes it."""
        rings = tuple(np.array(ring) for ring in [self.footprint, *(self.holes or ())]) if self.footprint else ()
        is_box = len(rings) == 1 and len(rings[0]) == 4 and np.abs(rings[0] - of_box).max() < 1e-3
        return () if is_box else rings


class ObjectsFile:
    def __init__(self, path: Path, document: dict[str, Any]) -> None:
        self.path, self.crs = path, document.get("crs") or ""
        if not isinstance(document["objects"], list) or not isinstance(self.crs, str):
            raise InputError(f"{path}: 'objects' must be a list, and 'crs' a string")
        self._entries = [validate(_Entry, entry, f"{path}: object {i}") for i, entry in enumerate(document["objects"])]
        self.given_ids: set[int] = set()
        for entry in self._entries:
            if entry.id in self.given_ids:
                raise InputError(f"{path}: two objects have the id {entry.id}")
            if entry.id is not None:
                self.given_ids.add(entry.id)

    def objects(self, first_free_id: int = 0) -> list[SceneObject]:
        """Return the objects with their given ids. Those without one are numbered in order."""
        spare = (id_ for id_ in itertools.count(first_free_id) if id_ not in self.given_ids)
        entries = self._entries
        center, size = (np.reshape([getattr(entry, key) for entry in entries], (-1, 3)) for key in ("center", "size"))
        boxes = Boxes.of(center, size, [entry.yaw or 0.0 for entry in entries])
        bounds = boxes.bounds
        return [
            SceneObject(
                next(spare) if entry.id is None else entry.id,
                entry.label,
                boxes[row],
                np.array([entry.bounds.min, entry.bounds.max]) if entry.bounds else bounds[row],
                score=1.0 if entry.score is None else entry.score,
                category=entry.category or vocabulary().category_of(noun_of(entry.label)),
                name=entry.name or "",
                color=entry.color and (round(entry.color[0]), round(entry.color[1]), round(entry.color[2])),
                seen_from=None if entry.seen_from is None else np.array(entry.seen_from),
                floor=entry.floor,
                rings=entry.rings(boxes.footprint[row]),
                aliases=tuple(entry.aliases or ()),
                source=entry.source,
                links=entry.links,
            )
            for row, entry in enumerate(entries)
        ]
