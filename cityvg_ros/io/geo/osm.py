"""OpenStreetMap extracts, and what the tags of a named feature say in plain English."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import osmium
import shapely

from cityvg_ros.language.words import noun_of
from cityvg_ros.scene.model.vocabulary import vocabulary

LANE_M = 3.5  # the width of a lane
STOREY_M = 3.0  # the height of a storey
DEFAULT_WIDTH_M = 2.0  # the width of a line of no known kind
CATEGORIES = ("building", "vegetation", "vehicle", "ground", "water", "structure", "object")
_ALIAS_KEYS = ("short_name", "alt_name", "old_name", "official_name", "name:en", "ref")

# A key, its values ("*" for any), the label ("*" for the value itself) and the category. The first row that fits wins.
_KINDS = [
    ("leisure", "stadium", "*", "building"),
    ("building", "house detached semidetached_house terrace bungalow", "house", "building"),
    ("building", "church cathedral chapel mosque temple school hospital hotel stadium warehouse shed", "*", "building"),
    ("building", "*", "building", "building"),
    ("man_made", "bridge", "*", "structure"),
    ("highway", "footway path cycleway bridleway steps pedestrian track corridor", "path", "ground"),
    ("highway", "bus_stop traffic_signals street_lamp platform", "*", "structure"),
    ("highway", "*", "road", "ground"),
    ("railway", "station halt tram_stop stop platform subway_entrance", "station", "structure"),
    ("railway", "*", "railway", "ground"),
    ("waterway", "dam weir lock_gate", "*", "structure"),
    ("waterway", "river stream canal", "*", "water"),
    ("water", "river stream canal lake pond", "*", "water"),
    ("waterway", "*", "water", "water"),
    ("natural", "water bay spring", "water", "water"),
    ("landuse", "reservoir basin", "water", "water"),
    ("leisure", "swimming_pool marina", "*", "water"),
    ("natural", "tree tree_row", "tree", "vegetation"),
    ("natural", "wood", "forest", "vegetation"),
    ("natural", "scrub shrub", "bush", "vegetation"),
    ("barrier", "hedge", "*", "vegetation"),
    ("landuse", "forest orchard vineyard", "*", "vegetation"),
    ("amenity", "parking", "parking lot", "ground"),
    ("landuse", "grass meadow village_green recreation_ground", "lawn", "ground"),
    ("leisure", "sports_centre sports_hall fitness_centre", "*", "building"),
    ("leisure", "*", "*", "ground"),
    ("place", "square", "*", "ground"),
    ("amenity", "fountain shelter clock", "*", "structure"),
    ("amenity", "bench post_box bicycle_rental bicycle_parking charging_station atm", "*", "object"),
    ("amenity", "university college school hospital marketplace grave_yard", "*", "ground"),  # the site of one
    ("amenity", "*", "*", "building"),
    ("shop", "*", "shop", "building"),
    ("office", "*", "office", "building"),
    ("tourism", "hotel hostel museum gallery", "*", "building"),
    *[(key, "*", "*", "structure") for key in ("man_made", "historic", "barrier", "power", "tourism")],
    *[(key, "*", "*", "ground") for key in ("natural", "aeroway")],
    ("landuse", "*", "land", "ground"),
]
_WIDTHS_M = {  # by the value of `highway` or `waterway`, else by the label's kind
    **{"motorway": 14, "trunk": 14, "primary": 14, "secondary": 11, "tertiary": 9, "service": 4, "pedestrian": 6},
    **{"river": 30, "canal": 12, "stream": 3, "ditch": 2, "drain": 2, "runway": 45},
    **{"road": 7, "path": 2.5, "railway": 4, "bridge": 8, "water": 10, "tree": 5, "fence": 0.5, "wall": 0.5},
}
_LENGTH = re.compile(r"\s*(\d+(?:[.,]\d+)?)\s*(ft|feet|')?")
MAX_LENGTH_M = 5000  # a stated height or width above it is not believed


@dataclass(frozen=True)
class Feature:
    geometry: Any  # shapely's, in the file's coordinates
    tags: Mapping[str, str]

    @property
    def name(self) -> str:
        return " ".join((self.tags.get("name") or self.tags.get("name:en", "")).split())

    @property
    def aliases(self) -> list[str]:
        return [" ".join(alias.split()) for key in _ALIAS_KEYS for alias in self.tags.get(key, "").split(";")]

    @property
    def is_visible(self) -> bool:
        """Say whether a survey could show it, unlike districts, routes, tunnels, and what is planned or gone."""
        tags = self.tags
        if "label" in tags:
            return True
        if tags.get("tunnel") in ("yes", "culvert") or tags.get("location") == "underground":
            return False
        if {tags.get("highway"), tags.get("railway")} & {"proposed", "abandoned", "razed"}:
            return False
        return self._tagged_kind() is not None or not tags.keys() & {"boundary", "place", "route"}

    @property
    def kind(self) -> tuple[str, str]:
        """The label and the category."""
        label, category = self._tagged_kind() or ("landmark", "object")
        if self.tags.get("bridge", "no") != "no" and self.name.lower().endswith(("bridge", "viaduct")):
            label, category = "bridge", "structure"
        if given := self.tags.get("label", "").strip():
            label, noun = given, noun_of(given)
            if vocabulary().kind_of(noun) is not None:
                category = vocabulary().category_of(noun)
            elif category == "object":
                category = next((row[3] for row in _KINDS if noun.replace(" ", "_") in row[1].split()), category)
        return label, self.tags["category"] if self.tags.get("category") in CATEGORIES else category

    @property
    def width_m(self) -> float:
        """The width of a feature that is a line."""
        noun = noun_of(self.kind[0])
        kind = vocabulary().kind_of(noun)
        general = "" if kind is None else vocabulary().names[kind]
        words = (self.tags.get("highway", ""), self.tags.get("waterway", ""), noun, general)
        usual = next((_WIDTHS_M[word] for word in words if word in _WIDTHS_M), DEFAULT_WIDTH_M)
        return self._length("width") or self._length("lanes") * LANE_M or usual

    @property
    def height_m(self) -> float | None:
        return self._length("height") or None

    @property
    def storeys_m(self) -> float | None:
        """A guess at its height from its storeys, which a measured one overrules."""
        return self._length("building:levels") * STOREY_M or None

    def _length(self, key: str) -> float:
        """Return a tag's value in metres, or 0 if it is absent or not believable."""
        found = _LENGTH.match(self.tags.get(key, ""))
        value = float(found[1].replace(",", ".")) * (0.3048 if found[2] else 1) if found else 0
        return value if value <= MAX_LENGTH_M else 0

    def _tagged_kind(self) -> tuple[str, str] | None:
        for key, values, label, category in _KINDS:
            value = self.tags.get(key, "no")
            if value != "no" and (values == "*" or value in values.split()):
                word = key if value == "yes" else value
                return word.replace("_", " ") if label == "*" else label, category
        return None


_LINEAR_KEYS = {"highway", "railway", "barrier", "waterway"}  # a closed way with one of these is a loop, not an area
_AREA_KEYS = {"building", "landuse", "leisure", "amenity"}  # unless it has one of these too


def read_osm(path: Path) -> Iterator[Feature]:
    """Yield the named features, in degrees. A way that the extract cuts off keeps the stretches that it has."""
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
        """Index the nodes with negative ids, which an editor gives to new ones and osmium leaves out."""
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
