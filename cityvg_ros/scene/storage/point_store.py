"""The points of surveys and LiDARs in the map file. They are read by tile, never all at once."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Container, Iterator

import numpy as np

from cityvg_ros.geometry.arrays import Array, tile_corner, tile_keys, tile_ranges
from cityvg_ros.scene.model.sensor_data import Points

STEP = 0.01  # metres, the resolution of stored points
_RECORD = np.dtype([("steps", "<u2", 3), ("color", "u1", 3)])
Page = tuple[int, float, bool, bytes]  # a row of the table


def pages(points: Points) -> list[Page]:
    """Encode points as one page a tile. Without colour, their intensity becomes a grey, where 1 is the middle."""
    shade = np.full(len(points), 1.0) if points.intensity is None else points.intensity
    color = np.clip(60 + 80 * shade, 0, 255)[:, None] if points.color is None else points.color
    tiles = tile_keys(points.xyz)
    order = np.argsort(tiles, kind="stable")
    made = []
    for chosen in np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1) if len(points) else ():
        tile, xyz, records = int(tiles[chosen[0]]), points.xyz.take(chosen, 0), np.empty(len(chosen), _RECORD)
        low = float(xyz[:, 2].min())
        records["steps"] = np.minimum((xyz - (*tile_corner(tile), low)) / STEP, 0xFFFF)
        records["color"] = color.take(chosen, 0)
        made.append((tile, low, points.color is not None, records.tobytes()))
    return made


def add_pages(connection: sqlite3.Connection, rows: list[Page]) -> None:
    connection.executemany("INSERT INTO points VALUES (?, ?, ?, ?)", rows)


def next_page(connection: sqlite3.Connection) -> int:
    """Return the number that the next page will get."""
    return int(connection.execute("SELECT coalesce(max(rowid), 0) + 1 FROM points").fetchone()[0])


def move_pages(connection: sqlite3.Connection, numbers: range, move: Callable[[Array], Array]) -> range:
    """Transform the points of some pages, and return the numbers of the pages that take their place."""
    query = "DELETE FROM points WHERE rowid >= ? AND rowid < ? RETURNING *"
    old = [_read(page) for page in connection.execute(query, (numbers.start, numbers.stop)).fetchall()]
    first = next_page(connection)
    for points, colored in old:
        moved = pages(Points(move(points.xyz), points.color))
        add_pages(connection, [(tile, low, colored, records) for tile, low, _, records in moved])
    return range(first, next_page(connection))


def erase_points(connection: sqlite3.Connection, bounds: Array, is_erased: Callable[[Array], Array]) -> None:
    """Erase some of the (N, 3) points of each page that touches (2, 2) bounds. The pages keep their numbers."""
    query = "SELECT rowid, * FROM points WHERE tile BETWEEN ? AND ?"
    for number, *page in [row for keys in tile_ranges(bounds) for row in connection.execute(query, keys)]:
        kept = np.frombuffer(page[3], _RECORD)[~is_erased(_read(tuple(page))[0].xyz)]
        if not len(kept):
            connection.execute("DELETE FROM points WHERE rowid = ?", (number,))
        elif kept.nbytes < len(page[3]):
            connection.execute("UPDATE points SET records = ? WHERE rowid = ?", (kept.tobytes(), number))


def read_pages(
    connection: sqlite3.Connection, bounds: Array | None = None, every: int = 1, among: Container[int] | None = None
) -> Iterator[tuple[Points, bool]]:
    """Yield the pages that touch (2, 2) bounds, or all, each with whether its colours are real.

    `every` thins their points. With `among`, only the pages with those numbers are read.
    """
    query = "SELECT rowid, * FROM points WHERE tile BETWEEN ? AND ?"
    for first, last in [(-(2**63), 2**63 - 1)] if bounds is None else tile_ranges(bounds):
        for row in connection.execute(query, (first, last)):
            if among is None or row[0] in among:
                yield _read(row[1:], every)


def read_pages_from(connection: sqlite3.Connection, first: int) -> Iterator[Points]:
    """Yield the points of the pages with this number or a later one."""
    return (_read(page)[0] for page in connection.execute("SELECT * FROM points WHERE rowid >= ?", (first,)))


def _read(page: Page, every: int = 1) -> tuple[Points, bool]:
    tile, low, colored, data = page
    records = np.frombuffer(data, _RECORD)[::every]
    return Points((records["steps"] + 0.5) * STEP + (*tile_corner(tile), low), records["color"]), bool(colored)


def count_points(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT total(length(records)) FROM points").fetchone()[0]) // _RECORD.itemsize


def paged_bounds(connection: sqlite3.Connection) -> Array | None:
    """Return the (2, 2) bounds of all tiles that have points."""
    corners = np.array([tile_corner(tile) for (tile,) in connection.execute("SELECT DISTINCT tile FROM points")])
    return np.array([corners.min(0), corners.max(0) + tile_corner(1 << 32 | 1)]) if len(corners) else None
