"""Named places from GeoJSON and OpenStreetMap, as outlines in a map's metres."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape

from cityvg_ros.errors import InputError, one_line, reading
from cityvg_ros.files import parse_json, read_text
from cityvg_ros.geometry.crs import WGS84, reproject
from cityvg_ros.geometry.neighbours import components
from cityvg_ros.geometry.outlines import polygons_of
from cityvg_ros.io.geo.osm import Feature, read_osm

LOCAL = "local"  # as a file's `crs`: its coordinates are the map's own


def read_geojson(path: Path) -> tuple[list[Feature], str]:
    """Return a file's named features, and the CRS that it states or ""."""
    document = parse_json(read_text(path), str(path))
    if not isinstance(document, dict) or not (isinstance(document.get("features"), list) or "geometry" in document):
        raise InputError(f"{path}: not a GeoJSON Feature or FeatureCollection")
    features = []
    for number, entry in enumerate(document.get("features") or ([document] if "geometry" in document else [])):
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


OSM_SUFFIXES = (".osm", ".pbf", ".osm.gz", ".osm.bz2")
POINT_RADIUS_M = 1.0
JOIN_M = 15.0  # the widest gap between pieces of one road: a median, or a junction with a name of its own
MAX_DEGREES_ACROSS = 0.1  # the median size of landmarks, below which their coordinates are degrees
MAX_DEGREES_APART = 0.5  # the span of point landmarks, below which theirs may be


@dataclass(frozen=True)
class Landmark:
    name: str
    aliases: tuple[str, ...]
    label: str
    category: str
    shape: Any  # a valid shapely Polygon or MultiPolygon
    is_point: bool  # the shape is only a disc around its position
    height: float | None  # metres, as stated
    guessed_height: float | None = None  # by its storeys


def read_landmarks(path: Path, crs: str) -> list[Landmark]:
    """Read a file's landmarks into the map's metric `crs`, which is "" for a local frame."""
    is_osm = path.name.lower().endswith(OSM_SUFFIXES)
    features: Iterable[Feature]
    features, source = ([], WGS84) if is_osm else read_geojson(path)
    with reading(path):
        source = source or _implied_crs(features, crs)
        if source != LOCAL and not crs:
            system = "longitude and latitude" if source == WGS84 else source[:60]
            raise InputError(
                f"is in {system}, but the map is not tied to the Earth; map a georeferenced cloud with it, "
                f'set `datum`, or give "crs": "{LOCAL}" in a GeoJSON file that is in the map\'s own metres'
            )
        if is_osm:
            features = read_osm(path)
        named: dict[str, list[tuple[Landmark, bool]]] = defaultdict(list)
        for feature, geometry in _projected(features, source, crs):
            shape = _outline(geometry, feature)
            if not shape.is_empty:
                dimension = shapely.get_dimensions(geometry)
                aliases = _others(feature.name, feature.aliases)
                heights = feature.height_m, feature.storeys_m
                landmark = Landmark(feature.name, aliases, *feature.kind, shape, bool(dimension == 0), *heights)
                is_piece = dimension == 1 or landmark.category == "water" or landmark.label in ("road", "path")
                named[feature.name.casefold()].append((landmark, is_piece and not landmark.is_point))
        return [landmark for namesakes in named.values() for landmark in _joined(namesakes)]


def _implied_crs(features: Iterable[Feature], crs: str) -> str:
    """Guess whether coordinates are degrees or local metres. Both may be in range, but in degrees things are tiny."""
    geometries = [feature.geometry for feature in features if not feature.geometry.is_empty]
    points = shapely.get_coordinates(geometries).reshape(-1, 2) if geometries else np.empty((0, 2))
    in_range = (np.abs(points) <= (180, 90)).all()
    if crs and not in_range:
        raise InputError('has coordinates that are not longitude and latitude; swap them, or name their "crs"')
    if crs or not in_range or not geometries:
        return WGS84 if crs else LOCAL
    bounds = shapely.bounds(geometries)
    sizes = (bounds[:, 2:] - bounds[:, :2]).max(1)
    if sizes.any():
        return WGS84 if np.median(sizes[sizes > 0]) < MAX_DEGREES_ACROSS else LOCAL
    return WGS84 if np.ptp(points, axis=0).max() < MAX_DEGREES_APART and (points != points.round(3)).any() else LOCAL


def _projected(features: Iterable[Feature], source: str, crs: str) -> Iterator[tuple[Feature, Any]]:
    for feature in features:
        geometry = feature.geometry
        if feature.name and feature.is_visible and not geometry.is_empty:
            if source != LOCAL:
                geometry = shapely.transform(geometry, lambda points: reproject(points, source, crs))
            # What is too far from the projection's zone has infinite bounds.
            if np.isfinite(geometry.bounds).all():
                yield feature, geometry


def _outline(geometry: Any, feature: Feature) -> Any:
    areas = []
    for part in shapely.get_parts(shapely.get_parts(geometry)):
        if part.geom_type == "Polygon":
            areas += polygons_of(shapely.make_valid(part, method="structure"))
        elif part.geom_type == "Point":
            areas.append(part.buffer(POINT_RADIUS_M, quad_segs=4))
        else:
            areas.append(part.buffer(feature.width_m / 2, quad_segs=4))
    return shapely.union_all(areas)


def _joined(namesakes: list[tuple[Landmark, bool]]) -> list[Landmark]:
    """Join the pieces of a road or river that meet, and an outline with a point that repeats its name."""
    if len(namesakes) == 1:
        return [namesakes[0][0]]
    landmarks, is_piece = zip(*namesakes, strict=True)
    shapes = [landmark.shape for landmark in landmarks]
    near = shapely.STRtree(shapes).query(shapes, "dwithin", JOIN_M).T.tolist()
    links = [(a, b) for a, b in near if is_piece[a] and is_piece[b] and landmarks[a].category == landmarks[b].category]
    links += {a: b for a, b in near if landmarks[a].is_point and not landmarks[b].is_point}.items()
    groups = defaultdict(list)
    for landmark, group in zip(landmarks, components(np.array(links, int).reshape(-1, 2), len(shapes)), strict=True):
        groups[group].append(landmark)
    return [_union(group) for group in groups.values()]


def _union(group: list[Landmark]) -> Landmark:
    outlined = [landmark for landmark in group if not landmark.is_point] or group
    main = max(outlined, key=lambda landmark: landmark.shape.area)
    aliases = _others(main.name, [alias for landmark in group for alias in landmark.aliases])
    return replace(main, aliases=aliases, shape=shapely.union_all([landmark.shape for landmark in outlined]))


def _others(name: str, aliases: list[str]) -> tuple[str, ...]:
    return tuple(alias for alias in dict.fromkeys(aliases) if alias and alias.casefold() != name.casefold())
