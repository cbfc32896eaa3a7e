"""CityVG's pairwise scene graph: edges from each thing to the landmarks near it, and indoors to its neighbours."""

from __future__ import annotations

import sqlite3
from dataclasses import astuple, dataclass

import numpy as np

from cityvg_ros.geometry.arrays import TILE_METRES, tile_corner, tile_ranges
from cityvg_ros.geometry.boxes import gap, grown
from cityvg_ros.geometry.neighbours import nearest
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.storage import object_store, thing_store
from cityvg_ros.scene.storage.database import MapFile

LANDMARK_EDGES = 3  # from each object, at most
LANDMARK_REACH = 150.0  # metres within which a landmark gets one
NEIGHBOUR_EDGES = 4  # from each object, at most
NEIGHBOUR_REACH = 1.5  # metres within which a neighbour gets one
MIN_NEIGHBOUR_SCORE = 0.5  # below which a detector's box is no one's neighbour
_TILES = """(SELECT id, revision, tile FROM objects WHERE source != 'camera'
    UNION ALL SELECT id, revision, tile FROM things WHERE NOT has_ended)"""


@dataclass(frozen=True)
class Edge:
    source: int
    target: int
    gap: float  # metres between them
    bearing: float  # from the target's centre to the source's; radians from the x axis
    rise: float  # of the source's centre over the target's


def read_edges(connection: sqlite3.Connection, source: int | None = None) -> list[Edge]:
    """Return all edges, or those from one object, the shortest first."""
    where, values = ("", ()) if source is None else ("WHERE source = ?", (source,))
    return [Edge(*row) for row in connection.execute(f"SELECT * FROM edges {where} ORDER BY source, gap", values)]


def edges_of(scene: Scene, connection: sqlite3.Connection) -> list[Edge]:
    """Return the edges between a map's things. The stored ones of an older format join a camera's hypotheses."""
    if scene.info.is_resolved or not len(scene.hypotheses):
        return read_edges(connection)
    return edges_among(scene, scene.is_outdoors) if len(scene.objects) else []


def update_edges(file: MapFile) -> int:
    """Relink the tiles where the map has changed since the last update, and say how many things that was."""
    connection = file.connection
    since = connection.execute("SELECT coalesce(max(revision), -1) FROM graph").fetchone()[0]
    tiles = _stale_tiles(connection, since)
    gone = [(id_,) for id_ in thing_store.read_gone(connection, since)]
    if not tiles and not gone:
        return 0
    landmarks, relinked = Scene(thing_store.read_landmarks(connection)), 0
    outdoors = bool(file.info.crs) or object_store.count_outdoors(connection).total() > 0
    with file.transaction() as revision:
        connection.executemany("DELETE FROM edges WHERE source = ?", gone)
        for tile in sorted(tiles):
            window = grown(np.array([tile_corner(tile)] * 2) + TILE_METRES / 2, TILE_METRES / 2 - 1e-6)
            here = Scene(thing_store.read_things_in(connection, window))
            edges = _link(here, landmarks, LANDMARK_EDGES, LANDMARK_REACH)
            if not outdoors:
                around = thing_store.read_things_in(connection, grown(window, 2 * NEIGHBOUR_REACH))
                sure = [o for o in around if o.score >= MIN_NEIGHBOUR_SCORE or o.source == "camera"]
                edges += _link(here, Scene(sure), NEIGHBOUR_EDGES, NEIGHBOUR_REACH)
            connection.executemany("DELETE FROM edges WHERE source = ?", [(thing.id,) for thing in here.objects])
            connection.executemany("INSERT OR REPLACE INTO edges VALUES (?, ?, ?, ?, ?)", map(astuple, edges))
            relinked += len(here.objects)
        connection.execute("DELETE FROM graph")
        connection.execute("INSERT INTO graph VALUES (?)", (revision,))
    return relinked


def edges_among(scene: Scene, outdoors: bool) -> list[Edge]:
    """Return the graph that a few objects would have by themselves."""
    edges = _link(scene, Scene([thing for thing in scene.objects if thing.name]), LANDMARK_EDGES, LANDMARK_REACH)
    return edges if outdoors else edges + _link(scene, scene, NEIGHBOUR_EDGES, NEIGHBOUR_REACH)


def _stale_tiles(connection: sqlite3.Connection, since: int) -> set[int]:
    """Return the tiles with an object that changed, has an edge to one, or may now be in reach of one."""
    changed = " UNION ".join(
        f"SELECT id FROM {table} WHERE revision > :since" for table in ("objects", "things", "removed")
    )
    query = f"""SELECT tile FROM {_TILES} WHERE revision > :since
        UNION SELECT tile FROM {_TILES} WHERE id IN (SELECT source FROM edges WHERE target IN ({changed}))"""
    tiles = {tile for (tile,) in connection.execute(query, {"since": since})}
    for landmark in thing_store.read_landmarks(connection, since) if since >= 0 else ():
        query, reach = (
            f"SELECT DISTINCT tile FROM {_TILES} WHERE tile BETWEEN ? AND ?",
            grown(landmark.bounds[:, :2], LANDMARK_REACH),
        )
        tiles |= {tile for keys in tile_ranges(reach) for (tile,) in connection.execute(query, keys)}
    return tiles


def _link(sources: Scene, targets: Scene, count: int, reach: float) -> list[Edge]:
    """Link each source to up to `count` of the nearest targets within `reach` metres."""
    if not sources.objects or not targets.objects:
        return []
    close = nearest(sources.boxes, targets.boxes, 2 * count)
    ids, target_ids = (scene.table.ids.astype(np.int64) for scene in (sources, targets))
    gaps = np.where(ids[:, None] == target_ids[close], np.inf, gap(sources.boxes[:, None], targets.boxes[close]))
    rows, ranks = np.nonzero((gaps <= reach) & (gaps.argsort(1, kind="stable").argsort(1) < count))
    others = close[rows, ranks]
    x, y, z = (sources.boxes.center[rows] - targets.boxes.center[others]).T
    columns = (ids[rows], target_ids[others], gaps[rows, ranks], np.arctan2(y, x), z)
    return [Edge(*edge) for edge in zip(*(column.tolist() for column in columns), strict=True)]
