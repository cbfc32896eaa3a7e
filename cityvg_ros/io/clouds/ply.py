"""PLY files. Only the vertices are read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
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

_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{"float": "f4", "double": "f8", "float32": "f4", "float64": "f8"},
    **{f"{sign}int{8 * size}": f"{sign or 'i'}{size}" for sign in ("", "u") for size in (1, 2, 4, 8)},
}
# Every data set numbers its `class` in its own way, so only a file that says that it is SensatUrban's is read as such.
_SENSAT_URBAN = re.compile(r"sensat|(birmingham|cambridge|york)_block_\d", re.IGNORECASE)
# Ground, trees, building, wall, bridge, parking, rail, road, street furniture, car, footpath, bike, water.
_SENSAT_CLASSES = np.array([2, 5, 6, 67, 17, 65, 10, 11, 68, 64, 66, 69, 9], np.uint8)


@dataclass
class _Element:
    name: str
    count: int
    properties: list[list[str]] = field(default_factory=list)  # the words after `property`

    def row(self, order: str) -> np.dtype:
        for kind, *_, name in self.properties:
            if kind not in _TYPES:
                raise InputError(
                    f"the property {name[:40]!r} of {self.name[:40]!r} has the unsupported type {kind[:40]!r}"
                )
        return np.dtype([(name, order + _TYPES[kind]) for kind, *_, name in self.properties])


class Ply(Table):
    def __init__(self, path: Path) -> None:
        lines, self._offset = header_lines(path, "end_header")
        encoding = next((words[1] for words in lines if words[0] == "format" and words[1:]), "")
        if lines[0][0].lower() != "ply" or encoding not in _ORDERS:
            raise InputError("the header does not start with 'ply' and a known 'format'")
        *earlier, vertices = _elements_up_to_vertices(lines)
        self._path, self._is_text, self.count = path, encoding == "ascii", vertices.count
        self._row = vertices.row(_ORDERS[encoding])
        self._names = list(self._row.names or ())
        self._roles = roles_of(self._names)
        about = " ".join([path.name, *(word for words in lines if words[0] == "comment" for word in words)])
        self._is_sensat = "class" in self._names and bool(_SENSAT_URBAN.search(about))
        if self._is_sensat:
            self._roles["classes"] = "class"
        self._skip = sum(element.count for element in earlier)
        if not self._is_text:
            self._offset += sum(e.count * e.row("=").itemsize for e in earlier if e.count)
        room = (path.stat().st_size - self._offset) // (len(self._names) if self._is_text else self._row.itemsize)
        if room < self.count:
            raise cut_short(self.count, room)

    def blocks(self, size: int) -> Iterator[Columns]:
        for columns in self._text(size) if self._is_text else self._binary(size):
            if self._is_sensat:
                codes = columns["classes"].astype(np.int64)
                known = (codes >= 0) & (codes < len(_SENSAT_CLASSES))
                columns["classes"] = _SENSAT_CLASSES.take(codes, mode="clip") * known
            yield columns

    def _binary(self, size: int) -> Iterator[Columns]:
        for rows in binary_rows(self._path, self._offset, self._row, self.count, size):
            yield {role: rows[name] for role, name in self._roles.items()}

    def _text(self, size: int) -> Iterator[Columns]:
        for rows in text_rows(self._path, self._offset, self._skip, len(self._names), self.count, size):
            named = dict(zip(self._names, rows.reshape(-1, len(self._names)).T, strict=True))
            yield {role: from_text(role, named[name], self._row[name]) for role, name in self._roles.items()}


def _elements_up_to_vertices(lines: list[list[str]]) -> list[_Element]:
    elements: list[_Element] = []
    for keyword, *words in lines:
        if keyword == "element":
            if elements and elements[-1].name == "vertex":
                break
            if len(words) != 2 or not words[1].isdecimal():
                raise InputError(f"'element {' '.join(words)[:60]}' needs a name and a count")
            elements.append(_Element(words[0].lower(), int(words[1])))
        elif keyword == "property" and elements and len(words) > 1:
            elements[-1].properties.append(words)
    if not elements or elements[-1].name != "vertex":
        raise InputError("the header has no 'element vertex'")
    return elements
