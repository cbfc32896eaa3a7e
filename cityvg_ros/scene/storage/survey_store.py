"""The progress of aerial surveys in the map file, from which an interrupted one is resumed."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Sequence

PieceRow = tuple[str, int, bytes]  # the kind, instance id and WKB outline of the part of a thing that lies in one tile


def read_surveys(connection: sqlite3.Connection) -> dict[str, bool]:
    """Return, by digest, whether each survey that was begun has been finished."""
    return {digest: bool(finished) for digest, finished in connection.execute("SELECT digest, finished FROM surveys")}


def begin_survey(connection: sqlite3.Connection, digests: Sequence[str]) -> int:
    """Record those of a survey's digests that are new, and return the id of the first."""
    connection.executemany("INSERT OR IGNORE INTO surveys (digest, finished) VALUES (?, 0)", zip(digests))
    return int(connection.execute("SELECT id FROM surveys WHERE digest = ?", digests[:1]).fetchone()[0])


def finish_survey(connection: sqlite3.Connection, survey: int, digests: Sequence[str]) -> None:
    connection.execute("DELETE FROM pieces WHERE survey = ?", (survey,))
    connection.executemany("UPDATE surveys SET finished = 1 WHERE digest = ?", zip(digests))


def add_tile(connection: sqlite3.Connection, survey: int, key: tuple[int, int], pieces: Iterable[PieceRow]) -> None:
    connection.executemany("INSERT INTO pieces VALUES (?, ?, ?, ?)", ((survey, *piece) for piece in pieces))
    connection.execute("INSERT INTO survey_tiles VALUES (?, ?, ?)", (survey, *key))


def read_tiles(connection: sqlite3.Connection, survey: int) -> list[tuple[int, int]]:
    return list(connection.execute("SELECT x, y FROM survey_tiles WHERE survey = ?", (survey,)))


def read_pieces(connection: sqlite3.Connection, survey: int) -> list[PieceRow]:
    query = "SELECT kind, instance, shape FROM pieces WHERE survey = ? ORDER BY rowid"
    return list(connection.execute(query, (survey,)))
