"""The field in the map file: named arrays, replaced as a whole by each numbered snapshot."""

from __future__ import annotations

import sqlite3
from dataclasses import dataclass

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.scene.arrays import Groups, read_group, replace_groups
from cityvg_ros.scene.database import MapFile

DAMAGED = "the field in the map is damaged; run `cityvg fields` again"


@dataclass(frozen=True)
class FieldInfo:
    number: int  # the revision that wrote it
    backend: str


def read_field_info(connection: sqlite3.Connection) -> FieldInfo | None:
    row = connection.execute("SELECT number, backend FROM field").fetchone()
    return FieldInfo(*row) if row else None


def read_arrays(connection: sqlite3.Connection, group: str) -> dict[str, Array]:
    """Those named `group.NAME`, by NAME."""
    return read_group(connection, "field_arrays", group, DAMAGED)


def write_field(file: MapFile, backend: str, groups: Groups) -> None:
    with file.transaction() as revision:
        file.connection.execute("DELETE FROM field")
        file.connection.execute("INSERT INTO field VALUES (?, ?)", (revision, backend))
        replace_groups(file.connection, "field_arrays", groups)
