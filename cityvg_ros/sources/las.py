"""LAS, LAZ and COPC files."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import laspy
import lazrs
import numpy as np

from cityvg_ros.geometry.crs import Georeference, georeference
from cityvg_ros.sources.geotiff import read_keys
from cityvg_ros.sources.las_checks import check_directories, room_for_points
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
        check_directories(path)
        with laspy.open(path) as reader:
            header = reader.header
        self._path, self.count = path, header.point_count
        layout = header.point_format
        extra = [d.name for d in layout.extra_dimensions if d.num_elements == 1]
        self._roles = {**roles_of([*layout.standard_dimension_names, *extra]), "x": "x", "y": "y", "z": "z"}
        if self.count and (room := room_for_points(path, header)) < self.count:
            raise cut_short(self.count, room)
        # lazrs seeks to the wrong point where chunks vary in size, as COPC's do.
        self._can_seek = not any(
            lazrs.LazVlr(record.record_data).uses_variable_size_chunks() for record in header.vlrs.get("LasZipVlr")
        )
        self.georeference = _georeference(header)

    def blocks(self, size: int) -> Iterator[Columns]:
        return self._stream(size, _USED | _Layer.ALL_EXTRA_BYTES if "instances" in self._roles else _USED)

    def samples(self, size: int) -> Iterator[Columns]:
        return self._skim() if self._can_seek else self._stream(size, _SAMPLED)

    def _stream(self, size: int, layers: laspy.DecompressionSelection) -> Iterator[Columns]:
        with laspy.open(self._path, read_evlrs=False, decompression_selection=layers) as reader:
            for record in reader.chunk_iterator(size):
                yield self._columns(record)

    def _skim(self) -> Iterator[Columns]:
        starts = np.unique(np.linspace(0, self.count - 1, _SAMPLES).astype(np.int64) // _LAZ_CHUNK * _LAZ_CHUNK)
        with laspy.open(self._path, laz_backend=laspy.LazBackend.Lazrs, decompression_selection=_SAMPLED) as reader:
            for start in starts.tolist():
                reader.seek(start)
                yield self._columns(reader.read_points(_SAMPLE_POINTS))

    def _columns(self, record: Any) -> Columns:
        return {role: np.asarray(record[name]) for role, name in self._roles.items()}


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
