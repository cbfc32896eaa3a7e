"""Coordinate reference systems. A CRS is a string that pyproj reads; "" is a local frame in metres."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array

if TYPE_CHECKING:
    from pyproj import CRS, Transformer

WGS84 = "EPSG:4326"
METRES_A_DEGREE = 111_000.0
AREA_MARGIN = 150_000.0  # metres beyond its area of use within which a projection still serves
MAX_STRETCH = 0.02  # by which a projection's metres may differ from true ones


@dataclass(frozen=True)
class Georeference:
    """How a file's coordinates become metres."""

    crs: str = ""  # the metric CRS that they come out in
    scale: tuple[float, float, float] = (1.0, 1.0, 1.0)
    unprojected: str = ""  # the file's own CRS, when it is in degrees, earth-centred or not true to scale
    has_unit: bool = False  # its unit is known, and not just taken for the metre

    def to_metres(self, xyz: Array, crs: str = "") -> None:
        """Convert (N, 3) float64 in place, into `crs` if one is given. A local frame is taken to be `crs` already."""
        if self.scale != (1, 1, 1):
            xyz *= self.scale
        source, target = self.unprojected or self.crs, crs or self.crs
        if source and source != target:
            axes = 3 if parse_crs(source).is_geocentric else 2
            xyz[:, :axes] = reproject(xyz[:, :axes], source, target)


@lru_cache(64)
def parse_crs(crs: str) -> CRS:
    import pyproj

    try:
        return pyproj.CRS(crs)
    except pyproj.exceptions.CRSError as error:
        raise InputError(f"unknown coordinate system {crs[:60]!r}") from error


def georeference(crs: str, inside: Array, unit_m: float | None = None, z_unit_m: float | None = None) -> Georeference:
    """Work out how coordinates in `crs` become metres.

    `inside` is a point of the data, in its own coordinates. Units that are given overrule those of `crs`.
    """
    if crs:
        whole = parse_crs(crs)
        parts = [part.source_crs if part.is_bound else part for part in whole.sub_crs_list or [whole]]
        plan, *_ = (part for part in parts if part is not None)
        axes = whole.axis_info
        z_unit_m = z_unit_m or next((axis.unit_conversion_factor for axis in axes if axis.direction == "up"), None)
        if plan.is_geographic or plan.is_geocentric:
            source = plan.to_wkt()
            lon, lat, _ = reproject(inside[None], source, WGS84)[0]
            return Georeference(utm_zone(lat, lon), (1.0, 1.0, z_unit_m or 1.0), source, has_unit=True)
        if not plan.is_vertical:
            unit_m = unit_m or plan.axis_info[0].unit_conversion_factor
        crs = _in_metres(plan.to_2d().to_wkt()) if plan.is_projected else ""
    scale = (unit_m or 1.0, unit_m or 1.0, z_unit_m or unit_m or 1.0)
    if crs and stretch_of(crs, xy := inside[:2] * scale[0]) > MAX_STRETCH:  # as Web Mercator is
        lon, lat = reproject(xy[None], crs, WGS84)[0]
        return Georeference(utm_zone(lat, lon), scale, crs, has_unit=True)
    return Georeference(crs, scale, has_unit=bool(unit_m))


def stretch_of(crs: str, xy: Array) -> float:
    """Return the share by which a metre of `crs` differs from a true one at a place; NaN if it is undefined there."""
    from pyproj import Geod

    lon, lat = reproject(xy + np.array([(0, 0), (100, 0), (0, 100)]), crs, WGS84).T
    metres = Geod(ellps="WGS84").inv(lon[[0, 0]], lat[[0, 0]], lon[1:], lat[1:])[2]
    return float(np.abs(metres / 100 - 1).max())


def reproject(points: Array, source: str, target: str) -> Array:
    """Reproject (N, 2 or 3) points, east or longitude first. One that `target` cannot hold comes out infinite."""
    return np.stack(_transformer(source, target).transform(*points.T), axis=1)


def is_fit_for(crs: str, xy: Array) -> bool:
    """Say whether the metric `crs` is true to scale at a place, and that is in or near its area of use."""
    if not stretch_of(crs, xy) <= MAX_STRETCH:
        return False
    if (area := parse_crs(crs).area_of_use) is None:
        return True
    lon, lat = reproject(xy[None], crs, WGS84)[0]
    width = (area.east - area.west) % 360 or 360  # it may cross the date line
    east = abs((lon - area.west - width / 2 + 180) % 360 - 180) - width / 2
    outside = max(east * math.cos(math.radians(lat)), area.south - lat, lat - area.north)
    return bool(outside * METRES_A_DEGREE < AREA_MARGIN)


def utm_zone(lat: float, lon: float) -> str:
    if not (abs(lat) <= 90 and abs(lon) <= 360):
        raise InputError(f"latitude {lat:g} and longitude {lon:g} are not degrees on the Earth")
    return f"EPSG:{(32601 if lat >= 0 else 32701) + int((lon + 180) // 6) % 60}"


def world_from_map(datum: tuple[float, ...], crs: str) -> Array:
    """Return the 4x4 transform that takes a robot's map frame into the metric `crs`.

    `datum` is the latitude and longitude (degrees), altitude (metres) and heading (radians, counter-clockwise from
    true east to the x axis) of the map frame. The transform is rigid, so the projection's scale error stays in.
    """
    from pyproj import Geod

    lat, lon, altitude, heading = datum
    ahead = Geod(ellps="WGS84").fwd(lon, lat, 90 - math.degrees(heading), 10.0)[:2]
    origin, along_x = ends = reproject(np.array([(lon, lat), ahead]), WGS84, crs)
    if not np.isfinite([*ends.flat, altitude]).all():
        raise InputError(f"the datum {list(datum)} is not a latitude, longitude, altitude and heading in {crs[:60]}")
    cos, sin = (along_x - origin) / np.linalg.norm(along_x - origin)
    return np.array([[cos, -sin, 0, origin[0]], [sin, cos, 0, origin[1]], [0, 0, 1, altitude], [0, 0, 0, 1]])


@lru_cache(64)
def _transformer(source: str, target: str) -> Transformer:
    import pyproj

    try:
        return pyproj.Transformer.from_crs(parse_crs(source), parse_crs(target), always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise InputError(f"nothing converts {parse_crs(source).name!r} to {parse_crs(target).name!r}") from error


@lru_cache(64)
def _in_metres(wkt: str) -> str:
    """Return the same projection with its axes in metres, by its EPSG code if it has one."""
    crs = parse_crs(wkt)
    if crs.axis_info[0].unit_conversion_factor != 1:
        definition = crs.to_json_dict()
        definition.pop("id", None)
        definition["name"] += ", in metres"
        for axis in definition["coordinate_system"]["axis"]:
            axis["unit"] = "metre"
        crs = crs.from_json_dict(definition)
    code = crs.to_epsg()
    return f"EPSG:{code}" if code else crs.to_wkt()
