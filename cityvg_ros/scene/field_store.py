"""The field in the map file: named arrays, replaced as a whole by each numbered snapshot."""

from __future__ import annotations

import sqlite3
from contextlib import suppress
from dataclasses import dataclass

from cityvg_ros.errors import MapError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.scene.arrays import Groups, read_group, replace_groups
from cityvg_ros.scene.changes import note_rewrite
from cityvg_ros.scene.database import MapFile
from cityvg_ros.scene.history import count_keyframes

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


def read_staleness(connection: sqlite3.Connection) -> tuple[int, int] | None:
    """The number of keyframes in the field and in the map, if the map has more."""
    with suppress(MapError, KeyError):  # damage is reported by whoever loads the field
        covered = int(read_group(connection, "field_arrays", "field", DAMAGED, "keyframes")["keyframes"])
        if covered < (count := count_keyframes(connection)):
            return covered, count
    return None


def renumber_field(connection: sqlite3.Connection, revision: int) -> None:
    """So that readers load it again, without the masks of what has gone."""
    connection.execute("UPDATE field SET number = ?", (revision,))


def drop_field(connection: sqlite3.Connection, revision: int) -> None:
    """Keyframes have moved, so neither it nor one that is being built fits the map any more."""
    note_rewrite(connection, revision, "poses")
    connection.execute("DELETE FROM field")
    connection.execute("DELETE FROM field_arrays")


def write_field(file: MapFile, backend: str, groups: Groups) -> None:
    with file.transaction() as revision:
        file.connection.execute("DELETE FROM field")
        file.connection.execute("INSERT INTO field VALUES (?, ?)", (revision, backend))
        replace_groups(file.connection, "field_arrays", groups)
