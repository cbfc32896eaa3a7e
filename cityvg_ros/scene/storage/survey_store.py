"""The progress of aerial surveys in the map file, from which one is resumed, and joined to the next."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterable, Sequence

from cityvg_ros.geometry.arrays import Array, tile_ranges
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.storage.object_store import read_table

PieceRow = tuple[str, int, bytes]  # the kind, instance id and WKB outline of the part of a thing that lies in one tile


def read_surveys(connection: sqlite3.Connection) -> dict[str, bool]:
    """Return, by digest, whether each survey that was begun has been finished."""
    return {digest: bool(finished) for digest, finished in connection.execute("SELECT digest, finished FROM surveys")}


def begin_survey(connection: sqlite3.Connection, digests: Sequence[str]) -> int:
    """Record those of a survey's digests that are new, and return the id of the first."""
    connection.executemany("INSERT OR IGNORE INTO surveys (digest, finished) VALUES (?, 0)", zip(digests))
    return int(connection.execute("SELECT id FROM surveys WHERE digest = ?", digests[:1]).fetchone()[0])


def finish_survey(
    connection: sqlite3.Connection, survey: int, digests: Sequence[str], kept: Iterable[PieceRow]
) -> None:
    """Mark a survey as finished, and replace its pieces with those that a later one may join."""
    connection.execute("DELETE FROM pieces WHERE survey = ?", (survey,))
    connection.executemany("INSERT INTO pieces VALUES (?, ?, ?, ?)", ((survey, *piece) for piece in kept))
    connection.executemany("UPDATE surveys SET finished = 1 WHERE digest = ?", zip(digests))


def add_tile(connection: sqlite3.Connection, survey: int, key: tuple[int, int], pieces: Iterable[PieceRow]) -> None:
    connection.executemany("INSERT INTO pieces VALUES (?, ?, ?, ?)", ((survey, *piece) for piece in pieces))
    connection.execute("INSERT INTO survey_tiles VALUES (?, ?, ?)", (survey, *key))


def read_tiles(connection: sqlite3.Connection, survey: int) -> list[tuple[int, int]]:
    return list(connection.execute("SELECT x, y FROM survey_tiles WHERE survey = ?", (survey,)))


def read_pieces(connection: sqlite3.Connection, survey: int) -> list[PieceRow]:
    query = "SELECT kind, instance, shape FROM pieces WHERE survey = ? ORDER BY rowid"
    return list(connection.execute(query, (survey,)))


def read_finished_pieces(connection: sqlite3.Connection) -> list[PieceRow]:
    query = "SELECT kind, instance, shape FROM pieces WHERE survey IN (SELECT id FROM surveys WHERE finished)"
    return list(connection.execute(f"{query} ORDER BY rowid"))


def note_kinds(connection: sqlite3.Connection, survey: int, kinds: dict[int, str]) -> None:
    """Record, by id, which kind of piece or cell a survey has made each object of."""
    rows = ((id_, survey, kind) for id_, kind in kinds.items())
    connection.executemany("INSERT OR REPLACE INTO surveyed VALUES (?, ?, ?)", rows)


def read_finished_objects(
    connection: sqlite3.Connection, kinds: Collection[str], bounds: Array | None = None
) -> list[tuple[str, SceneObject]]:
    """Return the objects of some kinds that finished surveys have made, or those in tiles that touch (2, 2) bounds."""
    made = (
        f"FROM surveyed WHERE kind IN ({', '.join('?' * len(kinds))}) "
        "AND survey IN (SELECT id FROM surveys WHERE finished)"
    )
    where = f"tile BETWEEN ? AND ? AND EXISTS (SELECT 1 {made} AND surveyed.id = objects.id)"
    ranges = [(-(2**63), 2**63 - 1)] if bounds is None else tile_ranges(bounds)
    things = [thing for keys in ranges for thing in read_table(connection, where, (*keys, *kinds))]
    query = "SELECT kind FROM surveyed WHERE id = ?"
    return [(connection.execute(query, (thing.id,)).fetchone()[0], thing) for thing in things]
