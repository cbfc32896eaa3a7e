"""The field in the map file: named arrays, replaced as a whole by each numbered snapshot."""

from __future__ import annotations

import io
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cityvg_ros.errors import MapError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.scene.database import MapFile


@dataclass(frozen=True)
class FieldInfo:
    number: int  # the revision that wrote it
    backend: str


def read_field_info(connection: sqlite3.Connection) -> FieldInfo | None:
    row = connection.execute("SELECT number, backend FROM field").fetchone()
    return FieldInfo(*row) if row else None


def read_arrays(connection: sqlite3.Connection, group: str) -> dict[str, Array]:
    """Those named `group.NAME`, by NAME."""
    rows = connection.execute("SELECT name, npy FROM field_arrays WHERE name GLOB ?", (f"{group}.*",))
    try:
        return {name.partition(".")[2]: np.load(io.BytesIO(npy), allow_pickle=False) for name, npy in rows}
    except (ValueError, EOFError) as error:
        raise MapError("the field in the map is damaged; run `cityvg fields` again") from error


def write_field(file: MapFile, backend: str, groups: Mapping[str, Mapping[str, Array]]) -> None:
    with file.transaction() as revision:
        file.connection.execute("DELETE FROM field")
        file.connection.execute("DELETE FROM field_arrays")
        file.connection.execute("INSERT INTO field VALUES (?, ?)", (revision, backend))
        for group, arrays in groups.items():
            for name, array in arrays.items():
                np.save(npy := io.BytesIO(), array, allow_pickle=False)
                file.connection.execute("INSERT INTO field_arrays VALUES (?, ?)", (f"{group}.{name}", npy.getbuffer()))
