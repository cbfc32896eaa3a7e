"""The files beside a map: SQLite's write-ahead log, the writer's lock, and a mirror that survives an overwrite.

SQLite applies `MAP-wal` to whatever file is called `MAP`. So the writer keeps a seal in `MAP.lock`, a fingerprint of
the file that its log belongs to, and everyone who opens the map checks it first.

The log's format is that of https://www.sqlite.org/fileformat2.html#the_write_ahead_log.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import struct
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import numpy as np

from cityvg_ros.errors import MapError
from cityvg_ros.geometry.arrays import Array

HEAD_BYTES = 8192  # the first two pages: SQLite's header, and the row with the map's identity and revision
SEAL_BYTES = 192  # a seal is padded to this length, so that one write replaces it, also on a full disk
WAL_FLAG = slice(18, 19)  # the byte of SQLite's header that is 2 while the file has a write-ahead log
CHANGING = "-"  # stands for the fingerprint while the writer itself changes the file


class MapLockedError(MapError):
    """The map has another writer."""


class Seal(NamedTuple):
    """What the writer records in its lock file about the map that the log belongs to."""

    writer: str  # a random name for one opening of the map
    version: str  # the file's inode, size and time of change, which are quick to compare
    fingerprint: str


class WriterLock:
    """Holds the right to write a map. It locks a file of its own, since SQLite's locks end with a transaction."""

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
    """Lock a map's folder, so that a writer waits for a reader who has borrowed the map's lock."""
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
    """Hash a map's size and first pages, which change with every commit and when it is opened or closed."""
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


CHUNK_BYTES = 1 << 22  # bytes that are copied at a time
_LOG_HEADER = struct.Struct(">I4xI4x8sII")  # a magic number, the size of a page, the frames' salt, and a checksum
_FRAME_HEADER = struct.Struct(">II8sII")  # the page's number, the file's pages if it commits, the salt, a checksum


class Mirror:
    """Keeps a nameless copy of the map, from which it is rescued if someone overwrites the file.

    Nothing can replace that copy, and a crash leaves nothing behind. It is given up while the disk has less room than
    the map takes, and made again later.

    The map comes first: the copy is given up while the disk has less room than the map takes, and made again later.
    """

    def __init__(self, folder: Path, database: int, log: int) -> None:
        """`database` and `log` are descriptors of the map and of its write-ahead log."""
        self._folder, self._database, self._log = folder, database, log
        self._copy: IO[bytes] | None = None
        self._salt, self._offset = b"", 0  # the copy has the frames with this salt, up to this byte of the log
        self._sums = [0, 0]  # the log's running checksum there

    @property
    def exists(self) -> bool:
        return self._copy is not None

    def catch_up(self) -> None:
        """Apply the new commits to the copy. Call this after each commit, before the log is emptied."""
        try:
            disk, size = os.fstatvfs(self._database), os.fstat(self._database).st_size
            if disk.f_bavail * disk.f_frsize < (size if self._copy else 3 * size):
                self.close()
                return
            if self._copy is None:
                self._copy, self._salt = TemporaryFile(dir=self._folder), b""  # noqa: SIM115  # `close` closes it
                for offset in range(0, size, CHUNK_BYTES):
                    _write(self._copy.fileno(), os.pread(self._database, CHUNK_BYTES, offset), offset)
            self._replay(self._copy.fileno())
        except OSError:
            self.close()

    def fingerprint(self) -> str | None:
        """Return the fingerprint that the map will have once its whole log is moved into it."""
        return fingerprint(self._copy.fileno()) if self._copy else None

    def save(self, path: Path) -> None:
        assert self._copy
        self._copy.seek(0)
        with path.open("wb") as file:
            shutil.copyfileobj(self._copy, file, CHUNK_BYTES)
            file.flush()
            os.fsync(file.fileno())

    def close(self) -> None:
        if self._copy:
            self._copy.close()
        self._copy = None

    def _replay(self, copy: int) -> None:
        """Copy the pages of each whole transaction that the log has gained. A torn one fails its checksum."""
        header, end = os.pread(self._log, _LOG_HEADER.size, 0), os.fstat(self._log).st_size
        if len(header) < _LOG_HEADER.size:
            return
        magic, page_size, salt, *first_sums = _LOG_HEADER.unpack(header)
        if salt != self._salt:
            self._salt, self._offset, self._sums = salt, _LOG_HEADER.size, first_sums
        frame_size, sums = _FRAME_HEADER.size + page_size, self._sums
        pages: dict[int, int] = {}  # where in the log each page of the transaction lies
        for offset in range(self._offset, end - frame_size + 1, frame_size):
            frame = os.pread(self._log, frame_size, offset)
            page, page_count, frame_salt, *stated = _FRAME_HEADER.unpack_from(frame)
            sums = _checksum(sums, frame[:8] + frame[_FRAME_HEADER.size :], ">u4" if magic % 2 else "<u4")
            if (frame_salt, stated) != (salt, sums):
                break
            pages[page] = offset + _FRAME_HEADER.size
            if page_count:
                for number, start in pages.items():
                    _write(copy, os.pread(self._log, page_size, start), (number - 1) * page_size)
                os.ftruncate(copy, page_count * page_size)
                pages, self._offset, self._sums = {}, offset + frame_size, sums


def _checksum(sums: list[int], data: bytes, word: str) -> list[int]:
    """Continue SQLite's checksum, which weights 32-bit words by the Fibonacci numbers."""
    words = np.concatenate([np.array([sums[0], (sums[1] - sums[0]) % 2**32], np.uint32), np.frombuffer(data, word)])
    return [int(total) for total in _fibonacci(len(words)) @ words]


@cache
def _fibonacci(count: int) -> Array:
    """Return (2, count) weights, modulo 2 ** 32, that fall to F(0) and to F(1)."""
    numbers = [0, 1]
    while len(numbers) <= count:
        numbers.append((numbers[-1] + numbers[-2]) % 2**32)
    return np.array([numbers[-2::-1], numbers[:0:-1]], np.uint32)


def _write(descriptor: int, data: bytes, offset: int) -> None:
    if os.pwrite(descriptor, data, offset) < len(data):
        raise OSError("the disk is full")
