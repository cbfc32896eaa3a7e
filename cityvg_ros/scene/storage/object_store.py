"""What mappers write into the map file: objects, which from a camera are only hypotheses, and the map cloud."""

from __future__ import annotations

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from cityvg_ros.geometry.arrays import Array, tile_keys, tile_ranges
from cityvg_ros.scene.model.objects import ObjectTable, Record, SceneObject
from cityvg_ros.scene.model.vocabulary import OUTDOOR_CATEGORIES, vocabulary
from cityvg_ros.scene.storage.change_store import note_rewrite

COLUMNS = "id, label, name, category, score, last_seen_ns, geometry, color, embedding, floor, source, links"
_SELECT = f"SELECT {COLUMNS}, aliases, look FROM objects LEFT JOIN details USING (id)"


def read_table(connection: sqlite3.Connection, where: str, values: Sequence[object] = ()) -> ObjectTable:
    """Return the objects that meet a condition. It is SQL, so only this package passes one."""
    return ObjectTable.of(connection.execute(f"{_SELECT} WHERE {where}", values))


def read_removed(connection: sqlite3.Connection, since: int) -> list[int]:
    return [id_ for (id_,) in connection.execute("SELECT id FROM removed WHERE revision > ?", (since,))]


def read_object(connection: sqlite3.Connection, id_: int) -> SceneObject | None:
    row = connection.execute(f"{_SELECT} WHERE id = ?", (id_,)).fetchone()
    return Record(*row).to_object() if row else None


def has_name(connection: sqlite3.Connection, id_: int) -> bool:
    return connection.execute("SELECT 1 FROM objects WHERE id = ? AND name != ''", (id_,)).fetchone() is not None


def read_objects(
    connection: sqlite3.Connection, bounds: Array, categories: Collection[str] | None = None, name: str | None = None
) -> list[SceneObject]:
    """Return the objects centred in a tile that touches (2, 2) bounds, or only those of some categories or a name."""
    query = f"{_SELECT} WHERE tile BETWEEN ? AND ?"
    wanted = () if categories is None else (name, *categories)
    if wanted:
        query += f" AND (name = ? OR category IN ({', '.join('?' * (len(wanted) - 1))}))"
    return [
        Record(*row).to_object() for keys in tile_ranges(bounds) for row in connection.execute(query, (*keys, *wanted))
    ]


def usual_bottom(connection: sqlite3.Connection) -> float:
    """Return the median height of the undersides of some objects, or 0 if there are none."""
    bottoms = [float(Record(*row).to_object().box.bottom) for row in connection.execute(f"{_SELECT} LIMIT 200")]
    return float(np.median(bottoms or 0))


def read_changed(connection: sqlite3.Connection, since: int) -> list[SceneObject]:
    return [Record(*row).to_object() for row in connection.execute(f"{_SELECT} WHERE revision > ?", (since,))]


def count_outdoors(connection: sqlite3.Connection) -> Counter[str]:
    """Count by source how many more objects are of outdoor kinds than of indoor ones."""
    votes, query = Counter[str](), "SELECT source, label, category, count(*) FROM objects GROUP BY 1, 2, 3"
    for source, label, category, count in connection.execute(query):
        votes[source] += count * _outdoors_vote(label, category)
    return votes


def read_outdoor_votes(connection: sqlite3.Connection, since: int) -> dict[int, tuple[str, int]]:
    """Return the source of each object that has changed after a revision, and what it adds to that count."""
    rows = connection.execute("SELECT id, source, label, category FROM objects WHERE revision > ?", (since,))
    return {id_: (source, _outdoors_vote(label, category)) for id_, source, label, category in rows}


@lru_cache(1024)
def _outdoors_vote(label: str, category: str) -> int:
    return vocabulary().outdoors_vote(label) or int(category in OUTDOOR_CATEGORIES)


def count_objects(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT count(*) FROM objects").fetchone()[0])


def id_was_used(connection: sqlite3.Connection, id_: int) -> bool:
    query = " UNION ALL ".join(
        f"SELECT 1 FROM {table} WHERE id = :id" for table in ("objects", "hypotheses", "removed", "things")
    )
    return connection.execute(query, {"id": id_}).fetchone() is not None


def shape_of(thing: SceneObject) -> tuple[str, bytes]:
    return thing.label, Record.of(thing).geometry


def list_shapes(connection: sqlite3.Connection) -> set[tuple[str, bytes]]:
    return set(connection.execute("SELECT label, geometry FROM objects"))


def put_objects(connection: sqlite3.Connection, revision: int, objects: Iterable[SceneObject]) -> None:
    """Add or replace objects. One that is described anew keeps the name that it was given."""
    objects = list(objects)
    records = [Record.of(thing) for thing in objects]
    name = "coalesce(nullif(?, ''), (SELECT name FROM objects WHERE id = ?3), '')"
    values = f"?, ?, ?, ?, {name}, ?, ?, ?, ?, ?, ?, ?, ?, ?"
    connection.executemany(
        f"INSERT OR REPLACE INTO objects (revision, tile, {COLUMNS}) VALUES ({values})",
        ((revision, int(tile_keys(o.box.center)), *record[:-2]) for o, record in zip(objects, records, strict=True)),
    )
    connection.executemany("DELETE FROM removed WHERE id = ?", ((thing.id,) for thing in objects))
    details = [(r.id, r.aliases, r.look) for r in records if r.aliases != "[]" or r.look]
    connection.executemany("INSERT OR REPLACE INTO details VALUES (?, ?, ?)", details)


def add_objects(connection: sqlite3.Connection, revision: int, objects: list[SceneObject]) -> list[SceneObject]:
    """Store objects under new ids, and return them with those."""
    first = read_next_id(connection)
    numbered = [replace(thing, id=first + index) for index, thing in enumerate(objects)]
    put_objects(connection, revision, numbered)
    write_next_id(connection, first + len(objects))
    return numbered


def rename_object(connection: sqlite3.Connection, revision: int, id_: int, name: str) -> None:
    connection.execute("UPDATE objects SET revision = ?, name = ? WHERE id = ?", (revision, name, id_))


def rescore_objects(connection: sqlite3.Connection, revision: int, scores: dict[int, float]) -> None:
    rows = ((revision, score, id_) for id_, score in scores.items())
    connection.executemany("UPDATE objects SET revision = ?, score = ? WHERE id = ?", rows)


def put_photo(connection: sqlite3.Connection, id_: int, worth: float, jpeg: bytes) -> None:
    connection.execute("INSERT OR REPLACE INTO photos VALUES (?, ?, ?)", (id_, worth, jpeg))


def read_photo(connection: sqlite3.Connection, id_: int) -> bytes | None:
    """Return the JPEG that a camera took of a LiDAR's object, if there is one."""
    row = connection.execute("SELECT jpeg FROM photos WHERE id = ?", (id_,)).fetchone()
    return row[0] if row else None


def read_photo_worth(connection: sqlite3.Connection, id_: int) -> float:
    return float(connection.execute("SELECT total(worth) FROM photos WHERE id = ?", (id_,)).fetchone()[0])


def write_crs(connection: sqlite3.Connection, crs: str) -> None:
    connection.execute("UPDATE info SET crs = ?", (crs,))


def write_model_name(connection: sqlite3.Connection, name: str) -> None:
    connection.execute("UPDATE info SET image_text_model = ?", (name,))


def remove_objects(connection: sqlite3.Connection, revision: int, merged_into: dict[int, int | None]) -> None:
    """Remove objects, each with the id of its heir or None. An unnamed heir takes over the name."""
    for id_, heir in merged_into.items():
        for (name,) in connection.execute("DELETE FROM objects WHERE id = ? RETURNING name", (id_,)).fetchall():
            inherit = "UPDATE objects SET name = ?1, revision = ?2 WHERE id = ?3 AND name = '' AND ?1 != ''"
            connection.execute(inherit, (name, revision, heir))
            connection.execute("DELETE FROM photos WHERE id = ?", (id_,))
            connection.execute("DELETE FROM details WHERE id = ?", (id_,))
            connection.execute("INSERT OR REPLACE INTO removed VALUES (?, ?, ?)", (id_, revision, heir))


def read_next_id(connection: sqlite3.Connection) -> int:
    """Return an id above all that any object has had."""
    return int(connection.execute("SELECT next_id FROM info").fetchone()[0])


def write_next_id(connection: sqlite3.Connection, next_id: int) -> None:
    connection.execute("UPDATE info SET next_id = max(next_id, ?)", (next_id,))


CLOUD_STEP = 0.001  # metres; points are stored at the middles of such cubes, so none is rounded into another voxel


def add_cloud(
    connection: sqlite3.Connection, revision: int, keyframe: int | None, points: Array, colors: Array
) -> None:
    tiles = tile_keys(points)
    for tile in np.unique(tiles):
        inside = points[tiles == tile]
        origin = np.round((inside.min(0) + inside.max(0)) / 2 / CLOUD_STEP) * CLOUD_STEP + CLOUD_STEP / 2
        steps = np.round((inside - origin) / CLOUD_STEP)
        is_short = np.abs(steps).max() < 2**15  # else the tile is over 65 m high
        offsets = steps.astype("<i2") if is_short else (inside - origin).astype("<f4")
        row = (origin.astype("<f8").tobytes(), offsets.tobytes(), colors[tiles == tile].tobytes())
        connection.execute("INSERT INTO cloud VALUES (?, ?, ?, ?, ?, ?)", (revision, keyframe, int(tile), *row))


def read_cloud(connection: sqlite3.Connection, since: int = 0) -> tuple[Array, Array]:
    """Return the (P, 3) float64 points and (P, 3) uint8 colours that were added after a revision."""
    return _cloud(connection.execute("SELECT origin, offsets, colors FROM cloud WHERE revision > ?", (since,)))


def take_cloud(connection: sqlite3.Connection, revision: int, keyframe: int) -> tuple[Array, Array]:
    """Remove the points that a keyframe added, and return them."""
    note_rewrite(connection, revision, "cloud")
    return _cloud(
        connection.execute("DELETE FROM cloud WHERE keyframe = ? RETURNING origin, offsets, colors", (keyframe,))
    )


def _cloud(rows: Iterable[tuple[bytes, bytes, bytes]]) -> tuple[Array, Array]:
    points, colors = [np.empty((0, 3))], [np.empty((0, 3), np.uint8)]
    for origin, offsets, rgb in rows:
        metres = (
            CLOUD_STEP * np.frombuffer(offsets, "<i2")
            if len(offsets) == 2 * len(rgb)
            else np.frombuffer(offsets, "<f4")
        )
        points.append(np.frombuffer(origin, "<f8") + metres.reshape(-1, 3))
        colors.append(np.frombuffer(rgb, np.uint8).reshape(-1, 3))
    return np.concatenate(points), np.concatenate(colors)
