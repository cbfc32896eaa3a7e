"""The named features of a GeoJSON file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape

from cityvg_ros.errors import InputError, one_line
from cityvg_ros.files import parse_json, read_text
from cityvg_ros.sources.features import Feature

LOCAL = "local"  # as a file's `crs`: its coordinates are the map's own


def read_geojson(path: Path) -> tuple[list[Feature], str]:
    """Also returns the CRS that the file states, or ""."""
    document = parse_json(read_text(path), str(path))
    if not isinstance(document, dict) or not (isinstance(document.get("features"), list) or "geometry" in document):
        raise InputError(f"{path}: not a GeoJSON Feature or FeatureCollection")
    features = []
    for number, entry in enumerate(document.get("features") or [document] * ("geometry" in document)):
        if not isinstance(entry, dict) or not isinstance(properties := entry.get("properties") or {}, dict):
            raise InputError(f"{path}: feature {number}: expected a JSON object with an object of 'properties'")
        tags = _tags(properties)
        if Feature(None, tags).name and entry.get("geometry"):
            features.append(Feature(_geometry(entry["geometry"], f"{path}: feature {number}"), tags))
    return features, _stated_crs(document.get("crs"), path)


def _tags(properties: dict[str, Any]) -> dict[str, str]:
    nested = properties.get("tags")  # where some converters put them
    return {
        key.lower(): ";".join(map(str, value)) if isinstance(value, list) else str(value)
        for key, value in (properties | (nested if isinstance(nested, dict) else {})).items()
        if value not in (None, "") and value is not False
    }


def _geometry(member: Any, where: str) -> Any:
    try:
        with np.errstate(invalid="ignore"):
            geometry = shapely.force_2d(shape(member))
    except (shapely.errors.ShapelyError, ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise InputError(f"{where}: not a valid geometry: {one_line(error)[:200]}") from error
    if not (np.abs(shapely.get_coordinates(geometry)) < 1e9).all():
        raise InputError(f"{where}: a coordinate is not finite, or is beyond 1e9")
    return geometry


def _stated_crs(member: Any, path: Path) -> str:
    match member:
        case None:
            return ""
        case str(name) | {"properties": {"name": str(name)}}:
            return name
        case {"properties": {"code": code}}:
            return f"EPSG:{code}"
    raise InputError(f"{path}: 'crs' does not name a coordinate system")
