"""The things and rooms that the scene graph has made, read together with the objects that need no resolving.

A map's entries are the rows of `things`, and the rows of `objects` that are no camera's hypotheses. A thing often has
the id of one of its hypotheses, and keeps it when that one goes.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cityvg_ros.geometry.arrays import Array, tile_keys, tile_ranges
from cityvg_ros.scene.model.objects import ROOM_CATEGORY, ObjectTable, Record, SceneObject
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.storage import object_store
from cityvg_ros.scene.storage.change_store import read_rewrite
from cityvg_ros.scene.storage.database import read_info
from cityvg_ros.scene.storage.learned_store import read_staleness
from cityvg_ros.scene.storage.object_store import COLUMNS

_IS_ROOM = f"category = '{ROOM_CATEGORY}'"
_NEW = "revision > ?1"


@dataclass(frozen=True, eq=False)
class Thing:
    """A row of `things`. One that has ended is kept, so that it gets its id back if its hypotheses return."""

    entry: SceneObject
    members: tuple[int, ...] = ()  # the ids of its hypotheses, the one that leads first; a room has none
    has_ended: bool = False

    def ended(self) -> Thing:
        return Thing(replace(self.entry, embedding=None), self.members, has_ended=True)


def read_stored_scene(connection: sqlite3.Connection, known: Scene | None = None) -> Scene:
    """Read a map as it is stored. With an earlier scene, read only the changes, or return it if there are none."""
    info = read_info(connection)
    if known and (known.info.uuid, known.info.revision) == (info.uuid, info.revision):
        return known
    if not (known and known.info.uuid == info.uuid and known.info.revision < info.revision and known.info.is_resolved):
        known = Scene([])
    info = replace(
        info,
        has_unfinished_survey=bool(connection.execute("SELECT 1 FROM surveys WHERE NOT finished").fetchone()),
        stale_field=read_staleness(connection),
        is_resolved=read_resolved(connection) is not None,
    )
    since = known.info.revision
    put = _entries(connection, _NEW if since else "?1 = 0", (since,))  # a scan of the whole table is quicker
    is_room = put.column("category") == ROOM_CATEGORY
    gone = read_gone(connection, since)
    objects = known.table.changed(put.take(np.flatnonzero(~is_room)) if is_room.any() else put, gone)
    taken = known.rooms.ids[np.isin(known.rooms.ids, put.ids[~is_room])].tolist()  # by `free_room_ids`
    rooms = known.rooms.changed(put.take(np.flatnonzero(is_room)), gone + taken)
    hypotheses = known.hypotheses.changed(
        read_hypotheses(connection, since), object_store.read_removed(connection, since)
    )
    return Scene(objects, info, *_cloud_after(connection, known), rooms=rooms, hypotheses=hypotheses)


def _cloud_after(connection: sqlite3.Connection, known: Scene) -> tuple[Array, Array]:
    """Return the whole cloud and its colours, which are the known scene's own arrays if nothing has changed."""
    if read_rewrite(connection, "cloud") > known.info.revision:
        return object_store.read_cloud(connection)
    points, colors = object_store.read_cloud(connection, known.info.revision)
    if not len(points):
        return known.cloud, known.cloud_colors
    return np.concatenate([known.cloud, points]), np.concatenate([known.cloud_colors, colors])


def _entries(connection: sqlite3.Connection, where: str, values: Sequence[object] = ()) -> ObjectTable:
    listed = object_store.read_table(connection, f"source != 'camera' AND {where}", values)
    query = f"SELECT {COLUMNS}, aliases, NULL FROM things WHERE NOT has_ended AND {where}"
    made = ObjectTable.of(connection.execute(query, values))
    return ObjectTable.joined([listed, made]) if len(made) else listed


def read_gone(connection: sqlite3.Connection, since: int) -> list[int]:
    """Return the ids that have been removed or have ended after a revision, and are no entry's."""
    query = f"""SELECT id FROM removed WHERE {_NEW} AND id NOT IN (SELECT id FROM things WHERE NOT has_ended)
        UNION SELECT id FROM things WHERE {_NEW} AND has_ended"""
    return [id_ for (id_,) in connection.execute(query, (since,))]


def read_entry(connection: sqlite3.Connection, id_: int) -> SceneObject | None:
    return next(iter(_entries(connection, "id = ?", (id_,))), None)


def read_things_in(connection: sqlite3.Connection, bounds: Array) -> list[SceneObject]:
    """Return the things, but not the rooms, that are centred in a tile which touches (2, 2) bounds."""
    where = f"tile BETWEEN ? AND ? AND NOT {_IS_ROOM}"
    return [thing for keys in tile_ranges(bounds) for thing in _entries(connection, where, keys)]


def read_rooms(connection: sqlite3.Connection) -> list[SceneObject]:
    return list(_entries(connection, _IS_ROOM))


def has_news(connection: sqlite3.Connection, since: int) -> bool:
    """Say whether objects have changed or gone, or a camera has added points, after a revision."""
    query = " UNION ALL ".join(f"SELECT 1 FROM {table} WHERE {_NEW}" for table in ("objects", "removed", "cloud"))
    return connection.execute(query, (since,)).fetchone() is not None


def read_landmarks(connection: sqlite3.Connection, since: int = -1) -> list[SceneObject]:
    return list(_entries(connection, f"name != '' AND {_NEW} AND NOT {_IS_ROOM}", (since,)))


def read_hypotheses(connection: sqlite3.Connection, since: int) -> ObjectTable:
    """Return the camera's hypotheses that have changed after a revision, with their boxes and embeddings."""
    return object_store.read_table(connection, f"source = 'camera' AND {_NEW}", (since,))


def read_listed(connection: sqlite3.Connection, source: str, since: int) -> ObjectTable:
    """Return the objects of a source other than a camera that have changed after a revision."""
    return object_store.read_table(connection, f"source = ?2 AND {_NEW}", (since, source))


def read_ground(connection: sqlite3.Connection, since: int = -1) -> ObjectTable:
    """Return the roads, car parks and other open ground that have changed after a revision."""
    return object_store.read_table(connection, f"category = 'ground' AND source != 'camera' AND {_NEW}", (since,))


def count_things(connection: sqlite3.Connection) -> int:
    query = f"""SELECT (SELECT count(*) FROM objects WHERE source != 'camera' AND NOT {_IS_ROOM})
        + (SELECT count(*) FROM things WHERE NOT has_ended AND NOT {_IS_ROOM})"""
    return int(connection.execute(query).fetchone()[0])


def read_things(connection: sqlite3.Connection, since: int = -1) -> list[Thing]:
    """Return the rows of `things` that have changed after a revision, ended ones too."""
    return _things(connection, _NEW, since)


def read_thing(connection: sqlite3.Connection, id_: int) -> Thing | None:
    """Return the thing or room with this id, or None if the scene graph has none."""
    return next(iter(_things(connection, "id = ? AND NOT has_ended", id_)), None)


def _things(connection: sqlite3.Connection, where: str, value: int) -> list[Thing]:
    rows = connection.execute(
        f"SELECT {COLUMNS}, aliases, NULL, members, has_ended FROM things WHERE {where}", (value,)
    )
    return [Thing(Record(*row[:-2]).to_object(), tuple(json.loads(row[-2])), bool(row[-1])) for row in rows]


def put_things(connection: sqlite3.Connection, revision: int, things: Iterable[Thing]) -> None:
    rows = [
        (revision, int(tile_keys(t.entry.box.center)), *Record.of(t.entry)[:-1], json.dumps(t.members), t.has_ended)
        for t in things
    ]
    columns = f"revision, tile, {COLUMNS}, aliases, members, has_ended"
    connection.executemany(f"INSERT OR REPLACE INTO things ({columns}) VALUES ({', '.join('?' * 17)})", rows)


def free_room_ids(connection: sqlite3.Connection, revision: int, ids: Collection[int], first: int) -> int:
    """Renumber from `first` the inferred rooms that have one of these ids, and return the next free id."""
    rooms = connection.execute("SELECT id FROM things WHERE source = 'inferred'").fetchall()
    moves = [(first + at, revision, id_) for at, id_ in enumerate(id_ for (id_,) in rooms if id_ in ids)]
    connection.executemany("UPDATE things SET id = ?, revision = ? WHERE id = ?", moves)
    return first + len(moves)


def read_resolved(connection: sqlite3.Connection) -> int | None:
    """Return the revision up to which objects have been resolved into things, or None if they never have."""
    revision: int | None = connection.execute("SELECT max(revision) FROM resolved").fetchone()[0]
    return revision


def write_resolved(connection: sqlite3.Connection, revision: int) -> None:
    connection.execute("DELETE FROM resolved")
    connection.execute("INSERT INTO resolved VALUES (?)", (revision,))
