"""The layout that the CityRefer and CityAnchor benchmarks share: descriptions, and a file of boxes for each scene."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import Field

from cityvg_ros.errors import InputError
from cityvg_ros.files import Record, parse_json, read_text, validate
from cityvg_ros.sources.clouds import SUFFIXES
from cityvg_ros.sources.objects_file import BoxRecord, ObjectsFile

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
        """Where the scene's boxes are, or should be."""
        roots = (beside.absolute().parent.parent, beside.parent)
        places = [root / folder / f"{self.scene_id}_bbox.json" for root in roots for folder in _BOX_FOLDERS]
        return next((place for place in places if place.is_file()), places[0])

    def cloud(self, folder: Path) -> Path:
        """The scene's map if the folder has one, else its cloud."""
        names = [self.scene_id + suffix for suffix in (".cityvg", *SUFFIXES, ".copc.laz")]
        for place in (root / name for name in names for root in (folder, folder / self.scene_id)):
            if place.is_file():
                return place
        raise InputError(f"{folder}: has no cloud named {self.scene_id} ({', '.join(SUFFIXES)})")


class DescribedObject(Description):
    object_id: int
    object_name: str | None = None

    def target(self, beside: Path) -> BoxRecord:
        """Without its id, since both benchmarks score by IoU."""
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
