"""The coordinate system that GeoTIFF keys describe, as LAS files before version 1.4 carry it."""

from __future__ import annotations

from collections.abc import Mapping

from cityvg_ros.geometry.crs import WGS84, parse_crs

_MODEL, _GEOGRAPHIC = 1024, 2048
_PROJECTED, _PROJECTION, _METHOD, _UNIT, _UNIT_SIZE = 3072, 3074, 3075, 3076, 3077
_VERTICAL, _Z_UNIT = 4096, 4099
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
    """The CRS, and the horizontal and vertical units in metres, as far as the keys give each."""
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
