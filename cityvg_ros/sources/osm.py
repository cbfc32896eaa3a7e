"""OpenStreetMap extracts. Each kind of element has a pass of its own, since editors and Overpass do not sort them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import osmium
import shapely

from cityvg_ros.sources.features import Feature

_LINEAR_KEYS = {"highway", "railway", "barrier", "waterway"}  # a closed way with one of these is a loop, not an area
_AREA_KEYS = {"building", "landuse", "leisure", "amenity"}  # unless it has one of these too


def read_osm(path: Path) -> Iterator[Feature]:
    """In degrees. A way that the extract cuts off keeps the stretches that it has."""
    for node in _named(path, osmium.osm.NODE):
        if node.location.valid():
            yield Feature(shapely.Point(node.lon, node.lat), dict(node.tags))
    areas = [
        (dict(relation.tags), [member.ref for member in relation.members if member.type == "w"])
        for relation in _named(path, osmium.osm.RELATION)
        if relation.tags.get("type") == "multipolygon"
    ]
    edges: dict[int, list[Any]] = {id_: [] for _, members in areas for id_ in members}
    nodes = _Nodes(path)
    for way in _elements(path, osmium.osm.WAY).with_filter(nodes.locator):
        if way.id in edges:
            edges[way.id] = nodes.stretches(way)
        if "name" in way.tags and (lines := nodes.stretches(way)):
            tags = dict(way.tags)
            outline = shapely.get_coordinates(lines)
            is_area = way.is_closed() and len(outline) >= 3 and _encloses_an_area(tags)
            yield Feature(shapely.Polygon(outline) if is_area else shapely.MultiLineString(lines), tags)
    for tags, members in areas:
        rings = shapely.union_all([line for id_ in members for line in edges[id_]])
        yield Feature(shapely.build_area(rings), tags)


class _Nodes:
    def __init__(self, path: Path) -> None:
        self._path, self._index = path, osmium.index.create_map("flex_mem")
        self.locator = osmium.NodeLocationsForWays(self._index)
        self.locator.ignore_errors()
        with osmium.io.Reader(_file(path), osmium.osm.NODE) as reader:
            osmium.apply(reader, self.locator)

    def stretches(self, way: Any) -> list[Any]:
        places = [self._drafts.get(node.ref) if node.ref < 0 else _place(node) for node in way.nodes]
        runs = (list(run) for known, run in itertools.groupby(places, bool) if known)
        return [shapely.LineString(run) for run in runs if len(run) > 1]

    @cached_property
    def _drafts(self) -> dict[int, tuple[float, float] | None]:
        """An editor gives new nodes negative ids, which osmium does not index."""
        return {node.id: _place(node) for node in _elements(self._path, osmium.osm.NODE) if node.id < 0}


def _place(node: Any) -> tuple[float, float] | None:
    return (node.lon, node.lat) if node.location.valid() else None


def _encloses_an_area(tags: dict[str, str]) -> bool:
    if "area" in tags:
        return tags["area"] != "no"
    return not tags.keys() & _LINEAR_KEYS or tags.get("waterway") == "riverbank" or bool(tags.keys() & _AREA_KEYS)


def _file(path: Path) -> Any:
    # An absolute path, since osmium would download a name that looks like a URL.
    kind = path.suffix.lower()[1:]
    return osmium.io.File(str(path.absolute()), kind if kind in ("osm", "pbf") else f"osm.{kind}")


def _elements(path: Path, kind: Any) -> Any:
    return osmium.FileProcessor(_file(path), kind)


def _named(path: Path, kind: Any) -> Any:
    return _elements(path, kind).with_filter(osmium.filter.KeyFilter("name"))
