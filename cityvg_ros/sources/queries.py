"""Queries files: one JSON object per line, or a city benchmark's list of descriptions."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

from cityvg_ros.files import R, Record, parse_json, read_text, validate
from cityvg_ros.sources.city_benchmarks import DescribedObject, Description
from cityvg_ros.sources.objects_file import BoxRecord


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
    """Its scene is the annotated boxes, or the cloud of that name in `clouds`."""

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
    """Each line is checked only when it is used, so that one bad line spoils no other."""
    text = read_text(path)
    kind = DescriptionLine if '"scene_id"' in text and '"description"' in text and '"query":' not in text else QueryLine
    lines = text.split("\n")
    if kind is DescriptionLine and text.lstrip().startswith("["):
        lines = [json.dumps(entry) for entry in cast(list[object], parse_json(text, str(path)))]
    return [kind(path, number, line) for number, line in enumerate(lines, 1) if line.strip()]
