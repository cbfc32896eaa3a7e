"""LAS, LAZ and COPC files, with the coordinate system that their GeoTIFF keys or WKT give."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import laspy
import lazrs
import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.crs import WGS84, Georeference, georeference, parse_crs
from cityvg_ros.io.clouds.columns import Columns, Table, cut_short, roles_of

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
    """Return the most points that the file can hold."""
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
    """Return the number of points and of bytes in each compressed chunk."""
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


# The numbers of GeoTIFF keys.
_MODEL = 1024
_GEOGRAPHIC = 2048
_PROJECTED = 3072
_PROJECTION = 3074
_METHOD = 3075
_UNIT = 3076
_UNIT_SIZE = 3077
_VERTICAL = 4096
_Z_UNIT = 4099
_METHODS = {1: "tmerc", 7: "merc", 8: "lcc", 9: "lcc", 10: "laea", 11: "aea", 16: "sterea", 18: "cass", 22: "poly"}
# Writers give the origin as the natural one, the false one or the centre.
_PARAMETERS = {
    "lat_1": (3078, 3081),
    "lat_2": (3079,),
    "lon_0": (3080, 3084, 3088),
    "lat_0": (3081, 3085, 3089),
    "x_0": (3082, 3086, 3090),
    "y_0": (3083, 3087, 3091),
    "k_0": (3092, 3093),
}


def read_keys(keys: Mapping[int, float]) -> tuple[str, float | None, float | None]:
    """Return the CRS, and the horizontal and vertical units in metres, as far as the GeoTIFF keys give each."""
    from pyproj.database import get_codes, get_units_map

    def code(key: int, kind: str) -> str:
        number = f"{keys.get(key, 0):.0f}"
        return f"EPSG:{number}" if number != "0" and number in get_codes("EPSG", kind, allow_deprecated=True) else ""

    units = {int(unit.code): unit.conv_factor for unit in get_units_map("EPSG", "linear").values()}
    unit_m = units.get(int(keys.get(_UNIT, 0)), keys.get(_UNIT_SIZE))
    z_unit_m = units.get(int(keys.get(_Z_UNIT, 0)))
    if z_unit_m is None and (vertical := code(_VERTICAL, "VERTICAL_CRS")):
        z_unit_m = parse_crs(vertical).axis_info[0].unit_conversion_factor
    geographic = code(_GEOGRAPHIC, "GEODETIC_CRS")
    if keys.get(_MODEL) in (2, 3):  # degrees, or earth-centred
        return geographic or (WGS84 if keys[_MODEL] == 2 else "EPSG:4978"), None, z_unit_m
    crs = code(_PROJECTED, "CRS") or _user_defined(keys, geographic or WGS84, unit_m or 1.0)
    only_degrees = not keys.keys() & {_MODEL, _PROJECTED, _UNIT}
    return crs or (geographic if only_degrees else ""), unit_m, z_unit_m


def _user_defined(keys: Mapping[int, float], geographic: str, unit_m: float) -> str:
    from pyproj.crs import CoordinateOperation, ProjectedCRS

    conversion: CoordinateOperation | None
    if 0 < keys.get(_PROJECTION, 0) < 32767:
        conversion = CoordinateOperation.from_epsg(int(keys[_PROJECTION]))
    elif keys.get(_METHOD) in _METHODS:
        values = {name: keys[key] for name, given in _PARAMETERS.items() for key in reversed(given) if key in keys}
        terms = [f"+{name}={value * (unit_m if name in ('x_0', 'y_0') else 1)!r}" for name, value in values.items()]
        definition = f"+proj={_METHODS[int(keys[_METHOD])]} {' '.join(terms)} +ellps=WGS84"
        conversion = parse_crs(definition).coordinate_operation
    else:
        return ""
    return ProjectedCRS(conversion, geodetic_crs=parse_crs(geographic)).to_wkt()


_Layer = laspy.DecompressionSelection
_SAMPLED = _Layer.base() | _Layer.RGB | _Layer.CLASSIFICATION
_USED = _SAMPLED | _Layer.Z | _Layer.FLAGS | _Layer.INTENSITY
_LAZ_CHUNK = 50_000  # points; a read that starts at a multiple of it unpacks nothing in vain
_SAMPLES = 64  # places in a file at which it is sampled
_SAMPLE_POINTS = 2_000  # points at each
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
