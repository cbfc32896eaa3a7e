"""LAS, LAZ and COPC files."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import laspy
import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.crs import Georeference, georeference
from cityvg_ros.sources.geotiff import read_keys
from cityvg_ros.sources.records import Columns, roles_of
from cityvg_ros.sources.tables import Table, cut_short

_Layer = laspy.DecompressionSelection
_SAMPLED = _Layer.base() | _Layer.RGB | _Layer.CLASSIFICATION
_USED = _SAMPLED | _Layer.Z | _Layer.FLAGS | _Layer.INTENSITY
_LAZ_CHUNK = 50_000  # points; a read that starts at a multiple of it unpacks nothing in vain
_SAMPLES, _SAMPLE_POINTS = 64, 2_000
_DOUBLES_TAG = 34736


class Las(Table):
    def __init__(self, path: Path) -> None:
        _check_directories(path)
        with laspy.open(path) as reader:
            header = reader.header
        self._path, self.count = path, header.point_count
        layout = header.point_format
        extra = [d.name for d in layout.extra_dimensions if d.num_elements == 1]
        self._roles = {**roles_of([*layout.standard_dimension_names, *extra]), "x": "x", "y": "y", "z": "z"}
        end = header.start_of_first_evlr if header.number_of_evlrs else path.stat().st_size
        if header.are_points_compressed:
            _check_chunk_table(path, header.offset_to_point_data)
        elif (room := (end - header.offset_to_point_data) // layout.size) < self.count:
            raise cut_short(self.count, room)
        self.georeference = _georeference(header)

    def blocks(self, size: int) -> Iterator[Columns]:
        layers = _USED | _Layer.ALL_EXTRA_BYTES if "instances" in self._roles else _USED
        with laspy.open(self._path, read_evlrs=False, decompression_selection=layers) as reader:
            for record in reader.chunk_iterator(size):
                yield self._columns(record)

    def samples(self, size: int) -> Iterator[Columns]:
        starts = np.unique(np.linspace(0, self.count - 1, _SAMPLES).astype(np.int64) // _LAZ_CHUNK * _LAZ_CHUNK)
        with laspy.open(self._path, laz_backend=laspy.LazBackend.Lazrs, decompression_selection=_SAMPLED) as reader:
            for start in starts.tolist():
                reader.seek(start)
                yield self._columns(reader.read_points(_SAMPLE_POINTS))

    def _columns(self, record: Any) -> Columns:
        return {role: np.asarray(record[name]) for role, name in self._roles.items()}


def _check_directories(path: Path) -> None:
    """laspy believes the header's counts of variable-length records."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(247).ljust(247, b"\0")
    if not head.startswith(b"LASF"):
        raise InputError("not a LAS or LAZ file: it does not start with 'LASF'")
    start, records = struct.unpack_from("<II", head, 96)
    extended_start, extended = struct.unpack_from("<QI", head, 235) if head[25] >= 4 else (0, 0)
    if not 227 + 54 * records <= start <= size or (extended and extended_start + 60 * extended > size):
        raise InputError("truncated or corrupt: the header points past the end of the file")


def _check_chunk_table(path: Path, start: int) -> None:
    """lazrs reserves memory for as many chunks as the table claims."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(start)
        table = int.from_bytes(file.read(8), "little", signed=True)
        if table == -1:  # written to a stream, so the position comes last
            file.seek(-8, 2)
            table = int.from_bytes(file.read(8), "little", signed=True)
        file.seek(min(max(table, 0), size) + 4)
        if not start < table <= size - 8 or int.from_bytes(file.read(4), "little") > size // 20:
            raise InputError("truncated or corrupt: the table of compressed chunks is missing")


def _georeference(header: Any) -> Georeference:
    records = {type(record).__name__: record for record in [*header.vlrs, *(header.evlrs or ())]}
    crs, unit_m, z_unit_m = "", None, None
    if directory := records.get("GeoKeyDirectoryVlr"):
        doubles = getattr(records.get("GeoDoubleParamsVlr"), "doubles", [])
        keys = {key.id: key.value_offset for key in directory.geo_keys if key.tiff_tag_location == 0}
        keys |= {k.id: doubles[k.value_offset].value for k in directory.geo_keys if k.tiff_tag_location == _DOUBLES_TAG}
        crs, unit_m, z_unit_m = read_keys(keys)
    if wkt := getattr(records.get("WktCoordinateSystemVlr"), "string", "").strip("\0\"' \n"):
        crs, unit_m = wkt, None
    return georeference(crs, (header.mins + header.maxs) / 2, unit_m, z_unit_m)
