"""Queries files: one JSON object per line."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cityvg_ros.files import Record, parse_json, read_text, validate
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
        record = validate(_Question, parse_json(self.text, self.where), self.where)
        return record.query, self.path.parent / record.scene.replace("\\", "/") if record.scene else None

    def truth(self) -> Truth:
        return validate(Truth, parse_json(self.text, self.where), self.where)


def read_queries(path: Path) -> list[QueryLine]:
    """Each line is checked only when it is used, so that one bad line spoils no other."""
    lines = enumerate(read_text(path).split("\n"), 1)
    return [QueryLine(path, number, text) for number, text in lines if text.strip()]
