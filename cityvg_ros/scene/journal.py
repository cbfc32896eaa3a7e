"""The files beside a map: SQLite's write-ahead log, and the writer's lock, which records whose log that is.

SQLite applies `MAP-wal` to whatever file is called `MAP`. So the writer keeps a seal in `MAP.lock`, a fingerprint of
the file that its log belongs to, and everyone who opens the map checks it first.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cityvg_ros.errors import MapError

HEAD_BYTES = 8192  # the first two pages: SQLite's header, and the row with the map's identity and revision
SEAL_BYTES = 192  # a seal is padded to this length, so that one write replaces it, also on a full disk
WAL_FLAG = slice(18, 19)  # the byte of SQLite's header that is 2 while the file has a write-ahead log
CHANGING = "-"  # stands for the fingerprint while the writer itself changes the file


class MapLockedError(MapError):
    """The map has another writer."""


class Seal(NamedTuple):
    writer: str  # a random name for one opening of the map
    version: str  # the file's inode, size and time of change, which are quick to compare
    fingerprint: str


class WriterLock:
    """The right to write a map. It is on a file of its own, since SQLite's locks end with each transaction."""

    def __init__(self, path: Path) -> None:
        self._path, self._writer = beside(path, ".lock"), uuid.uuid4().hex
        while True:
            with ExitStack() as undo:
                self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
                undo.callback(os.close, self._descriptor)
                try:
                    fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise MapLockedError(f"{path}: another process is writing this map") from None
                if is_at(self._descriptor, self._path):  # else its last holder removed it in between
                    undo.pop_all()
                    return

    def seal(self, descriptor: int, its_fingerprint: str) -> None:
        """Record that the log belongs to this open file."""
        version = _version(os.fstat(descriptor))
        os.fsync(descriptor)
        self._write(Seal(self._writer, version, its_fingerprint))

    def unseal(self) -> None:
        """Call this before changing the file, so that it still gets its log after a crash or a power cut."""
        self._write(Seal(self._writer, CHANGING, CHANGING))
        os.fsync(self._descriptor)

    def close(self) -> None:
        if is_at(self._descriptor, self._path):
            self._path.unlink(missing_ok=True)
        os.close(self._descriptor)

    def _write(self, seal: Seal) -> None:
        os.pwrite(self._descriptor, " ".join(seal).ljust(SEAL_BYTES).encode(), 0)


@contextmanager
def folder_locked(path: Path) -> Iterator[None]:
    """A reader holds this while it borrows a map's lock, so that a writer waits for it and is not refused."""
    with ExitStack() as stack:
        with suppress(OSError):  # not every file system can lock a folder
            stack.callback(os.close, descriptor := os.open(path.parent, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def is_at(descriptor: int, path: Path) -> bool:
    """Say whether an open file still has this name."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError:
        return False


def fingerprint(descriptor: int) -> str:
    """Every commit changes a map's head, and so does opening or closing it."""
    return f"{os.fstat(descriptor).st_size}:{hashlib.sha256(os.pread(descriptor, HEAD_BYTES, 0)).hexdigest()}"


def has_foreign_log(path: Path) -> bool:
    """Say whether the log beside a file was written for another one, which has been replaced since."""
    if not beside(path, "-wal").exists():
        return False
    seal, version = _read_seal(path), _version(path.stat())
    # Closing a file drops SQLite's locks on it in this process, so it is opened only if someone else has changed it.
    if seal != _read_seal(path) or (seal and seal.version in (version, CHANGING)):
        return False
    with path.open("rb") as file:
        fits = fingerprint(file.fileno()) == seal.fingerprint if seal else file.read(HEAD_BYTES)[WAL_FLAG] == b"\2"
    return not fits and seal == _read_seal(path)


def remove_log(path: Path) -> None:
    for suffix in ("-wal", "-shm"):
        beside(path, suffix).unlink(missing_ok=True)


def lineage(path: Path) -> str:
    """Return a name that stays the same only while one writer's commits are all that changes a file.

    Copies of a map share its identity and may reach the same revision, so those cannot tell that it was replaced.
    """
    path = path.resolve()
    seal, version = _read_seal(path), _version(path.stat())
    return seal.writer if seal and (seal.version in (version, CHANGING) or seal != _read_seal(path)) else version


def _read_seal(path: Path) -> Seal | None:
    try:
        return Seal(*beside(path, ".lock").read_text("ascii").split())
    except (OSError, TypeError, ValueError):
        return None


def _version(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"
