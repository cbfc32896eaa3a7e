"""PCD files, as the Point Cloud Library writes them."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.io.clouds.columns import (
    Columns,
    Table,
    binary_rows,
    cut_short,
    from_text,
    header_lines,
    roles_of,
    text_rows,
)

_TYPES = {kind + size for kind in "iu" for size in "1248"} | {"f4", "f8"}
_MAX_LZF_RATIO = 90  # three bytes repeat at most 264


@dataclass(frozen=True)
class _Field:
    name: str
    kind: np.dtype
    count: int

    @property
    def bytes(self) -> int:
        return self.kind.itemsize * self.count


class Pcd(Table):
    def __init__(self, path: Path) -> None:
        lines, self._offset = header_lines(path, "DATA")
        header = {keyword.upper(): words for keyword, *words in lines}
        self._path, self._fields = path, _fields(header)
        self._roles = roles_of([field.name for field in self._fields if field.count])
        shape = header.get("POINTS") or [*header.get("WIDTH", [""]), *header.get("HEIGHT", [])]
        self.count = math.prod(_numbers("POINTS", shape))
        self._encoding = " ".join(header["DATA"]).lower()
        if self._encoding not in ("ascii", "binary", "binary_compressed"):
            raise InputError(f"unknown encoding 'DATA {self._encoding[:40]}'")
        if self._encoding != "binary":  # only there is the padding stored
            self._fields = [field for field in self._fields if field.name != "_"]
        self._row_bytes = sum(field.bytes for field in self._fields)
        room = path.stat().st_size - self._offset
        if self._encoding == "binary_compressed":
            room *= _MAX_LZF_RATIO
        room //= len(self._fields) if self._encoding == "ascii" else self._row_bytes
        if room < self.count:
            raise cut_short(self.count, room)

    def blocks(self, size: int) -> Iterator[Columns]:
        return {"ascii": self._text, "binary": self._binary}.get(self._encoding, self._compressed)(size)

    def _placed(self, widths: list[int]) -> list[tuple[str, _Field, int]]:
        """Return each role, its field, and the sum of the widths before that field."""
        starts = itertools.accumulate(widths, initial=0)
        where = {field.name: (field, start) for field, start in zip(self._fields, starts, strict=False)}
        return [(role, *where[name]) for role, name in self._roles.items()]

    def _text(self, size: int) -> Iterator[Columns]:
        counts = [field.count for field in self._fields]
        for rows in text_rows(self._path, self._offset, 0, sum(counts), self.count, size):
            rows = rows.reshape(-1, sum(counts))
            yield {role: from_text(role, rows[:, at], field.kind) for role, field, at in self._placed(counts)}

    def _binary(self, size: int) -> Iterator[Columns]:
        placed = self._placed([field.bytes for field in self._fields])
        for rows in binary_rows(self._path, self._offset, np.dtype(f"V{self._row_bytes}"), self.count, size):
            yield {role: rows.getfield(field.kind, at) for role, field, at in placed}

    def _compressed(self, size: int) -> Iterator[Columns]:
        """Unpack all points at once, since the format is one LZF block of whole columns."""
        import lzf

        with self._path.open("rb") as file:
            file.seek(self._offset)
            packed_bytes, plain_bytes = struct.unpack("<II", file.read(8))
            if plain_bytes != self.count * self._row_bytes:
                raise InputError(f"the header promises {self.count} points, but {plain_bytes} bytes are packed")
            if self._offset + 8 + packed_bytes > self._path.stat().st_size:
                raise InputError("truncated: the compressed points end early")
            data = lzf.decompress(file.read(packed_bytes), plain_bytes)
        if data is None or len(data) != plain_bytes:
            raise InputError("the compressed points are corrupt")
        whole = {
            role: np.frombuffer(data, field.kind, self.count * field.count, self.count * at)[:: field.count]
            for role, field, at in self._placed([field.bytes for field in self._fields])
        }
        for start in range(0, self.count, size):
            yield {role: column[start : start + size] for role, column in whole.items()}


def _fields(header: dict[str, list[str]]) -> list[_Field]:
    names, sizes, types = (header.get(keyword, []) for keyword in ("FIELDS", "SIZE", "TYPE"))
    counts = _numbers("COUNT", header.get("COUNT", ["1"] * len(names)))
    if not len(names) == len(sizes) == len(types) == len(counts):
        raise InputError("FIELDS, SIZE, TYPE and COUNT differ in length")
    kinds = [kind.lower() + size for kind, size in zip(types, sizes, strict=True)]
    if unknown := set(kinds) - _TYPES:
        raise InputError(f"unknown TYPE and SIZE {min(unknown)[:40].upper()!r}")
    return [_Field(name, np.dtype("<" + kind), n) for name, kind, n in zip(names, kinds, counts, strict=True)]


def _numbers(keyword: str, words: list[str]) -> list[int]:
    if not all(word.isdecimal() for word in words):
        raise InputError(f"{keyword} needs whole numbers, not {' '.join(words)[:40]!r}")
    return [int(word) for word in words]
