"""Whole maps: saving a copy of one, and emptying one. Readers see the state before or after, never a mix."""

from __future__ import annotations

import os
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cityvg_ros.errors import MapError
from cityvg_ros.scene.database import MapFile, explained, snapshot, take_place


def save_copy(source: Path, target: Path, overwrite: bool = False) -> None:
    """`source` may be written meanwhile. `overwrite` replaces only a map, and none that has a writer."""
    with explained(target):
        exists = target.exists()
        if exists and target.samefile(source):
            raise MapError(f"{target}: is the open map itself")
        if exists and not overwrite:
            raise MapError(f"{target}: exists; choose another path, or set overwrite")
    with _draft_beside(target) as draft, snapshot(source) as connection, explained(target):
        with closing(sqlite3.connect(draft, isolation_level=None)) as copy:
            connection.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
            copy.execute("UPDATE info SET uuid = ?", (uuid.uuid4().hex,))  # the two go separate ways
        if exists:
            with closing(MapFile(target)) as file:
                _fill(file, draft)
        elif os.path.lexists(target):
            raise MapError(f"{target}: exists; choose another path")
        else:
            take_place(draft, target)


def empty_map(path: Path, keep_as: Path) -> None:
    """Leaves a new, empty map at `path`, once what it held is safe in a new file."""
    with closing(MapFile(path)) as file, _draft_beside(path) as draft:
        save_copy(path, keep_as)
        MapFile(draft).close()
        _fill(file, draft)


def _fill(file: MapFile, source: Path) -> None:
    """In one transaction. Replacing the file itself would mix a reader's old pages with the new journal."""
    with explained(file.path), closing(sqlite3.connect(source)) as connection:
        connection.backup(file.connection)


@contextmanager
def _draft_beside(path: Path) -> Iterator[Path]:
    with explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = TemporaryDirectory(prefix=".cityvg-", dir=path.parent)
    with folder:
        yield Path(folder.name, "draft")
