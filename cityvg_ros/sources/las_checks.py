"""The sizes in a LAS or LAZ file that laspy and lazrs would believe, and reserve memory for."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Any, BinaryIO

import lazrs

from cityvg_ros.errors import InputError

_MAX_CHUNK_POINTS = 20_000_000
_LAYERS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}  # by point format; each extra byte is one more
_UNCHUNKED = 1  # the compressor of the earliest LAZ files


def check_directories(path: Path) -> None:
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(247).ljust(247, b"\0")
    if not head.startswith(b"LASF"):
        raise InputError("not a LAS or LAZ file: it does not start with 'LASF'")
    start, records = struct.unpack_from("<II", head, 96)
    extended_start, extended = struct.unpack_from("<QI", head, 235) if head[25] >= 4 else (0, 0)
    if not 227 + 54 * records <= start <= size or (extended and extended_start + 60 * extended > size):
        raise InputError("truncated or corrupt: the header points past the end of the file")


def room_for_points(path: Path, header: Any) -> int:
    """The most points that the file can hold."""
    size, start, layout = path.stat().st_size, header.offset_to_point_data, header.point_format
    if not header.are_points_compressed:
        return ((header.start_of_first_evlr if header.number_of_evlrs else size) - start) // layout.size
    compression = header.vlrs.get("LasZipVlr")[0].record_data
    if compression[0] == _UNCHUNKED:
        return header.point_count
    with path.open("rb") as file:
        room, at = 0, start + 8
        for count, length in _chunks(file, start, size, compression):
            used = 0
            if count and layout.id in _LAYERS:  # such a chunk starts with a raw point, its count and its layers' sizes
                numbers = 1 + _LAYERS[layout.id] + layout.num_extra_bytes
                file.seek(at + layout.size)
                count, *layers = struct.unpack(f"<{numbers}I", file.read(4 * numbers))
                used = sum(layers)
            room, at = room + count, at + length
            if used > length or at > size:
                raise InputError("corrupt: a compressed chunk has an impossible size")
    return room


def _chunks(file: BinaryIO, start: int, size: int, compression: bytes) -> list[tuple[int, int]]:
    """The points and bytes of each."""
    file.seek(start)
    table = int.from_bytes(file.read(8), "little", signed=True)
    if table == -1:  # written to a stream, so the position comes last
        file.seek(-8, 2)
        table = int.from_bytes(file.read(8), "little", signed=True)
    file.seek(min(max(table, 0), size) + 4)
    if not start < table <= size - 8 or int.from_bytes(file.read(4), "little") > size // 20:
        raise InputError("truncated or corrupt: the table of compressed chunks is missing")
    file.seek(start)
    chunks = lazrs.read_chunk_table(file, lazrs.LazVlr(compression))
    if any(count > _MAX_CHUNK_POINTS for count, _ in chunks):
        raise InputError(f"has compressed chunks of more than {_MAX_CHUNK_POINTS} points")
    return chunks
