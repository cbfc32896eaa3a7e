"""What the map file keeps of a changing world: things that left, views that are out of date, and late sightings."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.scene.model.objects import SceneObject

MAX_DEPARTED = 512  # unnamed objects that are remembered after they have left
Part = Literal["cloud", "poses", "objects"]  # what a rewrite changed; "objects" means that a user removed one


@dataclass(frozen=True, eq=False)
class Departed:
    """An object that has left its place, and may turn up at another."""

    id: int
    name: str
    last_keyframe: int  # that showed it
    box: Array  # (2, 3) centre and size
    color: Array  # (3,)
    embedding: Array  # (D,)


def add_departed(connection: sqlite3.Connection, thing: SceneObject, last_keyframe: int) -> None:
    assert thing.color and thing.embedding is not None
    box = np.array([thing.box.center, thing.box.size], "<f8")
    looks = box.tobytes(), bytes(thing.color), thing.embedding.astype("<f2").tobytes()
    row = (thing.id, thing.name, last_keyframe, *looks)
    connection.execute("INSERT OR REPLACE INTO departed VALUES (?, ?, ?, ?, ?, ?)", row)
    oldest = "SELECT id FROM departed WHERE name = '' ORDER BY last_keyframe DESC LIMIT -1 OFFSET ?"
    connection.execute(f"DELETE FROM departed WHERE id IN ({oldest})", (MAX_DEPARTED,))


def read_departed(connection: sqlite3.Connection) -> list[Departed]:
    return [
        Departed(id_, name, last, np.frombuffer(box, "<f8").reshape(2, 3), np.array([*rgb]), np.frombuffer(look, "<f2"))
        for id_, name, last, box, rgb, look in connection.execute("SELECT * FROM departed")
    ]


def drop_departed(connection: sqlite3.Connection, id_: int) -> None:
    """Forget a departed object, since it has been found again."""
    connection.execute("DELETE FROM departed WHERE id = ?", (id_,))


def add_outdated(connection: sqlite3.Connection, keyframes: Iterable[int]) -> None:
    connection.executemany("INSERT OR IGNORE INTO outdated VALUES (?)", ((id_,) for id_ in keyframes))


def read_outdated(connection: sqlite3.Connection) -> set[int]:
    """Return the ids of the keyframes that show something which has gone since."""
    return {id_ for (id_,) in connection.execute("SELECT keyframe FROM outdated")}


def add_sightings(connection: sqlite3.Connection, revision: int, ids: Iterable[int], stamp_ns: int) -> None:
    """Record that a frame without masks saw these objects in their places."""
    rows = [(id_, stamp_ns, revision) for id_ in ids]
    connection.executemany("UPDATE objects SET last_seen_ns = ?2, revision = ?3 WHERE id = ?1", rows)


def note_rewrite(connection: sqlite3.Connection, revision: int, part: Part) -> None:
    """Record that a revision changed or removed what was there, so that readers must read that part anew."""
    connection.execute("INSERT OR REPLACE INTO rewrites VALUES (?, ?)", (part, revision))


def read_rewrite(connection: sqlite3.Connection, part: Part) -> int:
    """Return the last revision that did more than add to a part, or 0 if none has."""
    query = "SELECT coalesce(max(revision), 0) FROM rewrites WHERE part = ?"
    return int(connection.execute(query, (part,)).fetchone()[0])
