"""What was learned for a map: the field's snapshots, captions, and the adapted encoder with its index."""

from __future__ import annotations

import io
import sqlite3
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from cityvg_ros.errors import MapError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.scene.storage.change_store import note_rewrite
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.keyframe_store import list_ids

Table = Literal["field_arrays", "retrieval_arrays"]
Groups = Mapping[str, Mapping[str, Array]]


def read_group(
    connection: sqlite3.Connection, table: Table, group: str, if_damaged: str, only: str = "*"
) -> dict[str, Array]:
    rows = connection.execute(f"SELECT name, npy FROM {table} WHERE name GLOB ?", (f"{group}.{only}",))
    try:
        return {name.partition(".")[2]: np.load(io.BytesIO(npy), allow_pickle=False) for name, npy in rows}
    except (ValueError, EOFError) as error:
        raise MapError(if_damaged) from error


def replace_groups(connection: sqlite3.Connection, table: Table, groups: Groups) -> None:
    """Replace all of a table's arrays with these."""
    connection.execute(f"DELETE FROM {table}")
    for group, arrays in groups.items():
        for name, array in arrays.items():
            np.save(npy := io.BytesIO(), array, allow_pickle=False)
            connection.execute(f"INSERT INTO {table} VALUES (?, ?)", (f"{group}.{name}", npy.getbuffer()))


DAMAGED_FIELD = "the field in the map is damaged; run `cityvg fields` again"


@dataclass(frozen=True)
class FieldInfo:
    number: int  # the revision that wrote it
    backend: str


def read_field_info(connection: sqlite3.Connection) -> FieldInfo | None:
    row = connection.execute("SELECT number, backend FROM field").fetchone()
    return FieldInfo(*row) if row else None


def read_field_arrays(connection: sqlite3.Connection, group: str) -> dict[str, Array]:
    """Return the field's arrays that are named `group.NAME`, by NAME."""
    return read_group(connection, "field_arrays", group, DAMAGED_FIELD)


def read_staleness(connection: sqlite3.Connection) -> tuple[int, int] | None:
    """Return the numbers of keyframes in the field and in the map, if the map has more."""
    with suppress(MapError, KeyError):  # damage is reported by whoever loads the field
        covered = int(read_group(connection, "field_arrays", "field", DAMAGED_FIELD, "keyframes")["keyframes"])
        if (ids := list_ids(connection)) and ids[-1] >= covered:
            return bisect_left(ids, covered), len(ids)
    return None


def renumber_field(connection: sqlite3.Connection, revision: int) -> None:
    """Make readers load the field again, without the masks of what has gone."""
    connection.execute("UPDATE field SET number = ?", (revision,))


def drop_field(connection: sqlite3.Connection, revision: int) -> None:
    """Delete the field because keyframes have moved, and tell a builder that is at work to start anew."""
    note_rewrite(connection, revision, "poses")
    connection.execute("DELETE FROM field")
    connection.execute("DELETE FROM field_arrays")


def write_field(file: MapFile, backend: str, groups: Groups) -> None:
    with file.transaction() as revision:
        file.connection.execute("DELETE FROM field")
        file.connection.execute("INSERT INTO field VALUES (?, ?)", (revision, backend))
        replace_groups(file.connection, "field_arrays", groups)


DAMAGED_ENCODER = "the adapted encoder in the map is damaged; run `cityvg adapt` again"


class Caption(NamedTuple):
    """What a VLM said of an edge. With an object as its own target, it is that object's label."""

    source: int
    target: int
    basis: str  # tells whether what it was made from has changed since
    text: str


class Adaptation(NamedTuple):
    number: int  # the revision that wrote it
    base_model: str


def read_captions(connection: sqlite3.Connection) -> list[Caption]:
    return [Caption(*row) for row in connection.execute("SELECT * FROM captions")]


def put_captions(file: MapFile, captions: Iterable[Caption]) -> None:
    with file.transaction():
        file.connection.executemany("INSERT OR REPLACE INTO captions VALUES (?, ?, ?, ?)", captions)
        known = "SELECT id FROM objects UNION SELECT id FROM things WHERE NOT has_ended"
        file.connection.execute(f"DELETE FROM captions WHERE source NOT IN ({known})")


def read_adaptation(connection: sqlite3.Connection) -> Adaptation | None:
    row = connection.execute("SELECT * FROM retrieval").fetchone()
    return Adaptation(*row) if row else None


def read_encoder_arrays(connection: sqlite3.Connection, group: str) -> dict[str, Array]:
    """Return the `weights` that differ from the base model's, or the `index` of digests and embeddings."""
    return read_group(connection, "retrieval_arrays", group, DAMAGED_ENCODER)


def write_adaptation(file: MapFile, base_model: str, groups: Groups) -> None:
    """Store an encoder and its index in one transaction, so that no reader meets a mixed pair."""
    with file.transaction() as revision:
        file.connection.execute("DELETE FROM retrieval")
        file.connection.execute("INSERT INTO retrieval VALUES (?, ?)", (revision, base_model))
        replace_groups(file.connection, "retrieval_arrays", groups)
