"""A second copy of an open map, kept up to date from the write-ahead log, since `cp` destroys the first in place.

The log's format is that of https://www.sqlite.org/fileformat2.html#the_write_ahead_log.
"""

from __future__ import annotations

import os
import shutil
import struct
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.scene.journal import fingerprint

CHUNK_BYTES = 1 << 22  # copied at a time
_LOG_HEADER = struct.Struct(">I4xI4x8sII")  # a magic number, the size of a page, the frames' salt, and a checksum
_FRAME_HEADER = struct.Struct(">II8sII")  # the page's number, the file's pages if it commits, the salt, a checksum


class Mirror:
    """The copy has no name, so nothing can replace it and a crash leaves nothing behind.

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
        """Call this after each commit, before the log is emptied."""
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
