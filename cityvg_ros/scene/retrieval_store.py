"""Captions, and the adapted encoder with its index, in the map file."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.scene.arrays import Groups, read_group, replace_groups
from cityvg_ros.scene.database import MapFile

DAMAGED = "the adapted encoder in the map is damaged; run `cityvg adapt` again"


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
        file.connection.execute("DELETE FROM captions WHERE source NOT IN (SELECT id FROM objects)")


def read_adaptation(connection: sqlite3.Connection) -> Adaptation | None:
    row = connection.execute("SELECT * FROM retrieval").fetchone()
    return Adaptation(*row) if row else None


def read_arrays(connection: sqlite3.Connection, group: str) -> dict[str, Array]:
    """`weights` are those that differ from the base model's, and `index` has `digest` and `embedding`."""
    return read_group(connection, "retrieval_arrays", group, DAMAGED)


def write_adaptation(file: MapFile, base_model: str, groups: Groups) -> None:
    """In one transaction, so that no reader meets an encoder with another one's index."""
    with file.transaction() as revision:
        file.connection.execute("DELETE FROM retrieval")
        file.connection.execute("INSERT INTO retrieval VALUES (?, ?)", (revision, base_model))
        replace_groups(file.connection, "retrieval_arrays", groups)
