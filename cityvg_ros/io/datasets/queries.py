"""Queries files: one JSON object per line, or the descriptions and boxes of CityRefer and CityAnchor."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, cast

from pydantic import Field

from cityvg_ros.errors import InputError
from cityvg_ros.files import R, Record, parse_json, read_text, validate
from cityvg_ros.io.clouds.cloud import SUFFIXES
from cityvg_ros.io.objects_file import BoxRecord, ObjectsFile

_BOX_FOLDERS = ("box3d", "bbox", "data_cityanchor/bbox")  # beside the descriptions, or beside their folder
_LABELS = {
    **{"ground": "lawn", "building": "building", "parking": "parking lot", "car": "car", "vehicle": "car"},
    **{"highvegetation": "tree", "mediumvegetation": "bush", "lowvegetation": "bush", "bike": "bicycle"},
    **{"lightpole": "pole", "streetsign": "sign", "militaryvehicle": "truck", "trafficroad": "road"},
    **{"footpath": "path", "rail": "railway"},
    **{kind: kind for kind in ("truck", "fence", "aircraft", "motorcycle", "clutter", "wall", "bridge", "water")},
}
_SENSAT_CLASSES = {0: "ground", 2: "building", 5: "parking", 9: "car"}  # those that CityRefer describes


class Description(Record):
    scene_id: str = Field(pattern=r"^\w[\w. -]{0,200}$")
    description: str

    def boxes(self, beside: Path) -> Path:
        """Return the path where the scene's boxes are, or should be."""
        roots = (beside.absolute().parent.parent, beside.parent)
        places = [root / folder / f"{self.scene_id}_bbox.json" for root in roots for folder in _BOX_FOLDERS]
        return next((place for place in places if place.is_file()), places[0])

    def cloud(self, folder: Path) -> Path:
        """Return the scene's map if the folder has one, else its cloud."""
        names = [self.scene_id + suffix for suffix in (".cityvg", *SUFFIXES, ".copc.laz")]
        for place in (root / name for name in names for root in (folder, folder / self.scene_id)):
            if place.is_file():
                return place
        raise InputError(f"{folder}: has no cloud named {self.scene_id} ({', '.join(SUFFIXES)})")


class DescribedObject(Description):
    object_id: int
    object_name: str | None = None

    def target(self, beside: Path) -> BoxRecord:
        """Return the described box without its id, since both benchmarks score by IoU."""
        path = self.boxes(beside)
        entries = _entries_by_id(path, path.stat().st_mtime_ns if path.is_file() else 0)
        if self.object_id not in entries:
            raise InputError(f"{path}: has no object {self.object_id}, which {beside.name} describes")
        return validate(BoxRecord, entries[self.object_id] | {"id": None}, f"{path}: object {self.object_id}")


class _Box(Record):
    object_id: int
    object_name: str | None = None
    landmark: str | None = None
    bbox: list[float] = Field(min_length=6)  # centre, size, and optionally the class number and the id

    def entry(self) -> dict[str, Any]:
        kind, name = self.object_name or "", self.landmark or ""
        # CityRefer's own preparation script reads files without `landmark`, whose `object_name` is the name or "".
        if "landmark" not in self.model_fields_set and _key(kind) not in _LABELS and len(self.bbox) > 6:
            kind, name = _SENSAT_CLASSES.get(int(self.bbox[6]), ""), kind
        label = _LABELS.get(_key(kind), re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", kind).lower().strip() or "object")
        return {"id": self.object_id, "label": label, "name": name, "center": self.bbox[:3], "size": self.bbox[3:6]}


def boxes_as_objects(path: Path, document: dict[str, Any]) -> ObjectsFile:
    return ObjectsFile(path, {"objects": _entries(path, document)})


def _entries(path: Path, document: object) -> list[dict[str, Any]]:
    if not isinstance(document, dict) or not isinstance(document.get("bboxes"), list):
        raise InputError(f"{path}: expected a JSON object with a list of 'bboxes'")
    boxes = (validate(_Box, box, f"{path}: box {number}") for number, box in enumerate(document["bboxes"]))
    return [box.entry() for box in boxes if box.object_id >= 0]  # -100 stands for the points of no object


@lru_cache(64)
def _entries_by_id(path: Path, _changed_ns: int) -> dict[int, dict[str, Any]]:
    return {entry["id"]: entry for entry in _entries(path, parse_json(read_text(path), str(path)))}


def _key(kind: str) -> str:
    return re.sub(r"[ _]", "", kind).lower().removesuffix("s")


class _Question(Record):
    query: str
    scene: str | None = None


class IdRecord(Record):
    id: int


class Truth(Record):
    """The part of a line that only `eval` reads."""

    target: BoxRecord | IdRecord | None
    match: Literal["footprint", "loose"] | None = None
    kind: str | int | None = None


@dataclass(frozen=True)
class QueryLine:
    path: Path
    number: int
    text: str

    @property
    def where(self) -> str:
        return f"{self.path}: line {self.number}"

    def question(self) -> tuple[str, Path | None]:
        record = self._read(_Question)
        return record.query, self.path.parent / record.scene.replace("\\", "/") if record.scene else None

    def truth(self) -> Truth:
        return self._read(Truth)

    def _read(self, record: type[R]) -> R:
        return validate(record, parse_json(self.text, self.where), self.where)


@dataclass(frozen=True)
class DescriptionLine(QueryLine):
    """A CityRefer or CityAnchor line, whose scene is the annotated boxes or the cloud of that name in `clouds`."""

    clouds: Path | None = None

    @property
    def where(self) -> str:
        return f"{self.path}: description {self.number}"

    def question(self) -> tuple[str, Path | None]:
        record = self._read(Description)
        return record.description, record.cloud(self.clouds) if self.clouds else record.boxes(self.path)

    def truth(self) -> Truth:
        record = self._read(DescribedObject)
        return Truth(target=record.target(self.path), kind=record.object_name)


def read_queries(path: Path) -> list[QueryLine]:
    """Split a file into lines, each of which is checked only on use, so that one bad line spoils no other."""
    text = read_text(path)
    kind = DescriptionLine if '"scene_id"' in text and '"description"' in text and '"query":' not in text else QueryLine
    lines = text.split("\n")
    if kind is DescriptionLine and text.lstrip().startswith("["):
        lines = [json.dumps(entry) for entry in cast(list[object], parse_json(text, str(path)))]
    return [kind(path, number, line) for number, line in enumerate(lines, 1) if line.strip()]
