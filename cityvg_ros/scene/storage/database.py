"""The map file: a SQLite database with a format version, one writer, and readers that never block it."""

from __future__ import annotations

import itertools
import os
import sqlite3
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from cityvg_ros.errors import MapError, one_line
from cityvg_ros.scene.model.scene import MapInfo
from cityvg_ros.scene.storage import journal
from cityvg_ros.scene.storage.journal import Mirror

# Each makes a map of the format before it one of the next.
SCHEMAS = ("schema.sql", "schema_2.sql", "schema_3.sql", "schema_4.sql", "schema_5.sql")
FORMAT_VERSION = len(SCHEMAS)
# Format 5 also adds columns and indexes, in `_upgrade`. In an older map, the empty columns tell an object's source.
_OLDER_SOURCE = """CASE WHEN embedding IS NOT NULL THEN 'camera' WHEN floor IS NULL THEN 'given'
    WHEN substr(geometry, 111, 2) IN (x'f87f', x'f8ff') THEN 'survey' ELSE 'lidar' END"""  # `seen_from` is NaN
APPLICATION_ID = int.from_bytes(b"CtVG", "big")
CHECKPOINT_BYTES = 1 << 22  # of write-ahead log, after which it is moved into the file
WATCH_SECONDS = 0.02  # between two looks at whether an open map is still in its place

# Outside this package a connection is only a handle to pass back to it, and its errors are only caught.
Connection = sqlite3.Connection
DatabaseError = sqlite3.Error


class MapDisplacedError(MapError):
    """Someone replaced, moved or removed a map while it was being written."""

    def __init__(self, message: str, rescued: Path | None = None) -> None:
        super().__init__(message)
        self.rescued = rescued  # the new file that has all that was committed


def is_database(path: Path) -> bool:
    """Say whether a file is a SQLite database.

    SQLite is asked, since closing a descriptor of our own would drop the locks that this process has on the file.
    """
    with explained(path):
        if not path.stat().st_size or path.is_dir():
            return False
        with closing(_open(path, "mode=ro&immutable=1")) as connection:
            try:
                connection.execute("PRAGMA user_version")
            except sqlite3.DatabaseError as error:
                return "not a database" not in str(error)
        return True


def read_info(connection: sqlite3.Connection) -> MapInfo:
    return MapInfo(*connection.execute("SELECT uuid, revision, frame, crs, image_text_model FROM info").fetchone())


@contextmanager
def open_reader(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a map read-only. Each statement sees the latest commit."""
    with explained(path), ExitStack() as stack:
        _recover(real := path.resolve())
        stack.callback(_recover, real)  # a writer that closes meanwhile has to leave its log
        connection = stack.enter_context(closing(_open_to_read(real)))
        _check_format(connection, path)
        _emulate_upgrade(connection)
        connection.execute("PRAGMA query_only = ON")
        yield connection


@contextmanager
def snapshot(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a consistent view of the map, whatever its writer does meanwhile."""
    with open_reader(path) as connection:
        connection.execute("BEGIN")
        yield connection


class MapFile:
    """Opens a map as its only writer until `close`, and creates the file if there is none.

    Commits go to the write-ahead log, and only `checkpoint` writes to the file, after checking that it is still ours.
    If it is not, what was committed is saved under a new name, and every call raises `MapDisplacedError`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path = path.expanduser().resolve()
        self._writing = threading.RLock()  # held through a transaction
        self._changing = threading.RLock()  # held while this writer changes the file itself
        self._is_closed, self._is_displaced = threading.Event(), False
        self._displacement: MapDisplacedError | None = None
        with explained(path), ExitStack() as stack:
            path.parent.mkdir(parents=True, exist_ok=True)
            with journal.folder_locked(path):
                self._lock = stack.enter_context(closing(journal.WriterLock(path)))
            if not path.exists() or path.stat().st_size == 0:
                _create(path)
            elif journal.has_foreign_log(path):
                journal.remove_log(path)
            self._lock.unseal()
            self._connect(stack)
            self._mirror = stack.enter_context(closing(Mirror(path.parent, self._file, self._log)))
            self._mirror.catch_up()
            self._seal()
            self._resources = stack.pop_all()
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def info(self) -> MapInfo:
        return read_info(self.connection)

    @contextmanager
    def transaction(self) -> Iterator[int]:
        """Run one atomic write, and yield its revision. Threads take turns."""
        with self._writing, explained(self.path):
            self.check()
            try:
                self.connection.execute("BEGIN IMMEDIATE")
                with self.connection:
                    self.connection.execute("UPDATE info SET revision = revision + 1")
                    yield self.info.revision
                    if not self._is_in_place():  # it may have read the newcomer's pages
                        raise MapError(f"{self.path}: was displaced")
            except Exception:
                self.check()
                raise
            self._mirror.catch_up()
            if os.fstat(self._log).st_size > CHECKPOINT_BYTES:
                self.checkpoint()

    def checkpoint(self) -> None:
        """Move the log into the file. What a reader or a full disk holds back stays in the log."""
        with self._writing, self._changing, suppress(OSError, sqlite3.OperationalError):
            if not self._is_in_place():
                return
            self._mirror.catch_up()
            os.fsync(self._log)  # now, so that SQLite does not wait for the disk between our check and its writes
            self._lock.unseal()
            if not self._is_in_place():
                return
            expected = None  # the fingerprint that the file must have afterwards, if that is known
            try:
                _, frames, moved = self.connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                expected = self._mirror.fingerprint() if frames == moved >= 0 else None
            finally:
                self._seal(expected)

    def check(self) -> None:
        """Raise `MapDisplacedError` if the file has been replaced, moved or removed."""
        with self._writing:
            if not self._is_in_place():
                self._displacement = self._displacement or self._rescue()
                raise self._displacement.with_traceback(None)

    def claim_frame(self, frame: str) -> None:
        """Tie the map to a TF frame. One that was built from files has none yet."""
        if self.info.frame not in ("", frame):
            raise MapError(f"{self.path}: is in frame {self.info.frame!r}, but map_frame is {frame!r}")
        if not self.info.frame:
            with self.transaction():
                self.connection.execute("UPDATE info SET frame = ?", (frame,))

    def close(self) -> None:
        """Leave one file that can be copied, or opened from a read-only folder."""
        with self._writing, self._changing, explained(self.path), self._resources:
            if self._is_closed.is_set():
                return
            self._is_closed.set()
            self.checkpoint()
            self._lock.unseal()
            self.check()
            self._anchor.close()
            _merge_log(self.connection)

    def _connect(self, stack: ExitStack) -> None:
        """Open the connections and descriptors. Ours are closed last, since that drops SQLite's locks."""
        self._file = os.open(self.path, os.O_RDONLY)
        stack.callback(os.close, self._file)
        # The last connection to close moves the log into the file, whoever's that is by then. A read-only one cannot.
        self._anchor = stack.enter_context(closing(_open(self.path, "mode=ro")))
        self.connection = stack.enter_context(closing(_open(self.path, "mode=rw")))
        _check_format(self.connection, self.path)
        self.connection.execute("PRAGMA journal_mode = WAL")
        self.connection.execute("PRAGMA synchronous = NORMAL")
        self.connection.execute("PRAGMA wal_autocheckpoint = 0")
        self.connection.execute(f"PRAGMA journal_size_limit = {CHECKPOINT_BYTES}")
        _upgrade(self.connection)
        read_info(self._anchor)
        self._log = os.open(journal.beside(self.path, "-wal"), os.O_RDONLY)
        stack.callback(os.close, self._log)

    def _seal(self, expected: str | None = None) -> None:
        """Record in the lock file which state of the file the log belongs to."""
        self._fingerprint = expected or journal.fingerprint(self._file)
        self._lock.seal(self._file, self._fingerprint)

    def _watch(self) -> None:
        """Remove the log as soon as another file takes the map's place, since other programs would apply it."""
        while not self._is_closed.wait(WATCH_SECONDS):
            with self._changing, suppress(OSError):
                if self._is_closed.is_set() or not self._is_in_place():
                    return

    def _is_in_place(self) -> bool:
        """Say whether the file and its log still have their names and contents. If not, remove the log's name."""
        with self._changing:
            if self._is_displaced:
                return False
            has_log = journal.is_at(self._log, journal.beside(self.path, "-wal"))
            self._is_displaced = not (has_log and journal.is_at(self._file, self.path) and self._is_intact())
            if self._is_displaced and has_log:
                journal.remove_log(self.path)
            return not self._is_displaced

    def _is_intact(self) -> bool:
        return journal.fingerprint(self._file) == self._fingerprint

    def _rescue(self) -> MapDisplacedError:
        """Save what was committed beside the map, or failing that among the temporary files."""
        event, cause = f"{self.path}: was replaced, moved or removed while it was being written", ""
        if is_intact := self._is_intact():
            with suppress(sqlite3.Error):  # if it was only renamed, it is whole under its new name too
                self.connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
        if not (is_intact or self._mirror.exists):
            return MapDisplacedError(f"{event}; what was mapped is lost, since the disk had no room for a second copy")
        for folder in (self.path.parent, Path(tempfile.gettempdir())):
            try:
                with _draft_of(rescued := dated(folder / self.path.name, "rescued")) as draft:
                    if self._mirror.exists:
                        self._mirror.save(draft)
                    with closing(sqlite3.connect(draft)) as copy:
                        if not self._mirror.exists:
                            self.connection.backup(copy)
                        _merge_log(copy)
                return MapDisplacedError(f"{event}; what was mapped is saved as {rescued}", rescued)
            except (OSError, sqlite3.Error) as error:
                cause = cause or one_line(error)
        return MapDisplacedError(f"{event}; what was mapped cannot be saved: {cause}")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn errors of the file system and of SQLite into a `MapError` that names the path."""
    try:
        yield
    except OSError as error:
        raise MapError(f"{path}: {error.strerror or one_line(error)}") from error
    except sqlite3.Error as error:
        raise MapError(f"{path}: {one_line(error)}") from error


def dated(path: Path, word: str) -> Path:
    """Return an unused name beside a path: `STEM-WORD-DATE-TIME`, with its suffix."""
    return unused(path.with_stem(f"{path.stem}-{word}-{time.strftime('%Y%m%d-%H%M%S')}"))


def unused(path: Path) -> Path:
    """Return the path, with a number added if it exists."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not os.path.lexists(each))


def _open(path: Path, options: str) -> sqlite3.Connection:
    path.stat()  # names a missing file better than SQLite does
    uri = f"{path.resolve().as_uri()}?{options}"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


def _open_to_read(path: Path) -> sqlite3.Connection:
    """Open a connection that can never write, and that applies no log but the file's own."""
    if journal.has_foreign_log(path):
        return _open(path, "mode=ro&immutable=1")
    connection = _open(path, "mode=ro")
    if os.access(path.parent, os.W_OK):
        return connection
    try:
        connection.execute("PRAGMA user_version")
    except sqlite3.OperationalError:  # the map was not closed, and SQLite cannot make the log or its index here
        connection.close()
        if not journal.beside(path, "-wal").exists():
            return _open(path, "mode=ro&immutable=1")
        connection = _open(path, "mode=ro&vfs=unix-none")
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # which keeps the index in memory
    return connection


def _check_format(connection: sqlite3.Connection, path: Path) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise MapError(f"{path}: not a cityvg map")
    if (version := read_format(connection)) > FORMAT_VERSION:
        raise MapError(f"{path}: map format {version} is newer than this release, which reads {FORMAT_VERSION}")


def _merge_log(connection: sqlite3.Connection) -> None:
    """Move the whole write-ahead log into the file, and leave WAL mode if no reader is connected."""
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with suppress(sqlite3.OperationalError):  # a reader is connected, and does this when it leaves
        connection.execute("PRAGMA journal_mode = DELETE")


def _recover(path: Path) -> None:
    """Finish closing a map that its last writer left open, unless it has a new one or cannot be written."""
    if not any(journal.beside(path, suffix).exists() for suffix in ("-wal", "-journal")):
        return
    with (
        suppress(OSError, sqlite3.Error, MapError),
        journal.folder_locked(path),
        closing(journal.WriterLock(path)) as lock,
    ):
        if journal.has_foreign_log(path):
            journal.remove_log(path)
        lock.unseal()
        with closing(_open(path, "mode=rw")) as connection:
            _check_format(connection, path)
            connection.execute("PRAGMA busy_timeout = 0")
            _merge_log(connection)


def read_format(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _tables_after(version: int) -> str:
    """Return the statements that create the tables which a map of that format lacks."""
    return "".join(files(__package__).joinpath(name).read_text("utf-8") for name in SCHEMAS[version:])


def _emulate_upgrade(connection: sqlite3.Connection) -> None:
    """Make an older map read as a current one through temporary tables and views, which leave the file as it is."""
    statements = _tables_after(read_format(connection)).replace("CREATE TABLE", "CREATE TEMP TABLE")
    if read_format(connection) < 5:
        statements += (
            f"CREATE TEMP VIEW objects AS SELECT *, {_OLDER_SOURCE} AS source, NULL AS links FROM main.objects;"
        )
    connection.executescript(statements)


def _upgrade(connection: sqlite3.Connection) -> None:
    statements = _tables_after(read_format(connection))
    if read_format(connection) < 5:
        statements += "ALTER TABLE objects ADD COLUMN source TEXT NOT NULL DEFAULT 'given';"
        statements += f"UPDATE objects SET source = {_OLDER_SOURCE}; ALTER TABLE objects ADD COLUMN links TEXT;"
        statements += "ALTER TABLE hypotheses ADD COLUMN retired_hits INTEGER NOT NULL DEFAULT 0;"
        statements += "CREATE INDEX cloud_by_keyframe ON cloud (keyframe);"
        statements += "CREATE INDEX keyframes_by_tile ON keyframes (tile);"  # by which they are quick to count
        for table in ("edges", "graph"):  # they joined a camera's hypotheses, and are made anew between things
            statements += f"DELETE FROM {table} WHERE EXISTS (SELECT 1 FROM objects WHERE source = 'camera');"
    if statements:
        connection.executescript(f"BEGIN IMMEDIATE; {statements} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")


def _create(path: Path) -> None:
    with _draft_of(path) as draft, closing(sqlite3.connect(draft)) as connection, connection:
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        _upgrade(connection)
        connection.execute("INSERT INTO info VALUES (?, 0, '', '', '', 0)", (uuid.uuid4().hex,))
        connection.execute("INSERT INTO resolved VALUES (0)")


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    """Build a map aside and then move it to its path, so that a reader never meets half of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = journal.beside(path, f".{uuid.uuid4().hex}")
    try:
        yield draft
        take_place(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def take_place(draft: Path, path: Path) -> None:
    """Move a closed map to a path that has none."""
    journal.remove_log(path)  # left by a deleted map, it would be replayed into this one
    draft.replace(path)


def save_copy(source: Path, target: Path, overwrite: bool = False) -> None:
    """Copy a map, which may be written meanwhile. `overwrite` replaces only a map that has no writer."""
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
                _overwrite(file, draft)
        elif os.path.lexists(target):
            raise MapError(f"{target}: exists; choose another path")
        else:
            take_place(draft, target)


def empty_map(path: Path, keep_as: Path) -> None:
    """Empty the map at `path`, once what it held is safe in a new file."""
    with closing(MapFile(path)) as file, _draft_beside(path) as draft:
        save_copy(path, keep_as)
        MapFile(draft).close()
        _overwrite(file, draft)


def _overwrite(file: MapFile, source: Path) -> None:
    """Replace a map's contents in one transaction. A new file would mix a reader's old pages with its log."""
    with explained(file.path), closing(sqlite3.connect(source)) as connection:
        connection.backup(file.connection)


@contextmanager
def _draft_beside(path: Path) -> Iterator[Path]:
    with explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = TemporaryDirectory(prefix=".cityvg-", dir=path.parent)
    with folder:
        yield Path(folder.name, "draft")
