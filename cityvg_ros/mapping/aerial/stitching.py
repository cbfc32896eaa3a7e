"""Joins pieces across tile borders, and decides what each whole is from its shape and its surroundings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import shapely

from cityvg_ros.geometry.outlines import polygons_of
from cityvg_ros.mapping.aerial.rows import house_rows, tree_rows
from cityvg_ros.mapping.aerial.tile_segmentation import MAX_SHED_AREA, NO_INSTANCE, Piece
from cityvg_ros.mapping.aerial.tiling import TILE, Key

# Square metres below which a piece of each kind is dropped.
LEAST_AREA = {"building": 14, "bridge": 14, "fence": 4, "water": 150, "road": 250, "parking lot": 300}
LEAST_AREA |= {"lawn": 200, "woodland": 1500, "tree row": 200, "house row": 100, "island": 300}
LEAST_AREA |= {"housing estate": 1000}
LEAST_HOLE = {"building": 20.0, "bridge": 20.0, "fence": 20.0}  # square metres below which a hole is filled
NECKS = {"parking lot": 14, "lawn": 10, "woodland": 15}  # metres; an area splits where it narrows to twice these
LEAST_GROUND_HOLE = 400  # the same for all other kinds
SHORE = 5  # metres by which a lake is larger than its gap in the points
ROAD_VERGE = 6  # metres beside a named road that are cut out of paving
BUILT_TOLERANCE = 0.3  # metres by which the outline of something built is simplified
GROUND_TOLERANCE = 1.0  # the same for ground and water
BRIDGE_VERGE = 8  # metres around a roof within which water is sought
LONG_RATIO = 20  # the squared perimeter over the area, from which a roof is long
VERY_LONG_RATIO = 60  # from which it is very long
MIN_WET_SHARE = 0.02  # of that verge, that water must cover to count as one side
MAX_ISLAND_PERIMETER = 80  # metres around a hole that makes no neck
MIN_CORE_AREA = 150  # square metres that must be left of a wide part once it is shrunk by the neck
REGROWTH = 1.4  # times the neck, by which it is then grown again
REST_RADIUS = 8  # metres; what is left over is kept where it is twice as wide
MIN_REST_AREA = 600  # square metres that it must have
WIDE_AREA = (
    20_000  # square metres of a car park or a wood, from which a walkway or a ride does not part it from another
)
WIDE_GAP = 26  # metres across such a way
WATER_GAP = 20  # metres of a bridge or of overhanging trees, across which water is one body
WALL = 1.0  # metres by which a house reaches into the line that parts it from the next
MIN_SHALLOWS_SHORE = 0.5  # share of its outline that is water, from which dark ground is rapids or shallows
MAX_DROPOUT = 1500  # square metres of a gap in the points that may be wet or new asphalt
DROPOUT_SHORE = 0.75  # share of its outline that is paving, if it is
MIN_ISLAND_SHORE = 0.88  # the same for an island; the survey's edge may be the rest
ESTATE_GAP = 30  # metres between two houses of an estate, at most
LEAST_ESTATE = 10  # houses in one
MAX_ROW_HOUSE = 700  # square metres of a house in a row, or of several under one unbroken roof


def with_lakes(pieces: list[Piece], tiles: list[Key]) -> list[Piece]:
    """Make water of each void that the searched `tiles` surround. The others lie beyond the survey, and are dropped."""
    voids = [piece for piece in pieces if piece.kind == "void" and piece.instance == NO_INSTANCE]
    surveyed = shapely.union_all([shapely.box(x * TILE, y * TILE, (x + 1) * TILE, (y + 1) * TILE) for x, y in tiles])
    lakes = filter(surveyed.contains, polygons_of(shapely.union_all([piece.shape for piece in voids])))
    return [*(piece for piece in pieces if piece not in voids), *(Piece("water", lake.buffer(SHORE)) for lake in lakes)]


def stitch(pieces: list[Piece], named_roads: list[shapely.Polygon]) -> Iterator[Piece]:
    """Join the pieces of each kind or instance into wholes."""
    shapes, instances = defaultdict[str, list[Piece]](list), defaultdict[int, list[Piece]](list)
    for piece in pieces:
        (shapes[piece.kind] if piece.instance == NO_INSTANCE else instances[piece.instance]).append(piece)
    whole = {kind: polygons_of(shapely.union_all([piece.shape for piece in parts])) for kind, parts in shapes.items()}
    paving = [*whole.get("road", []), *whole.get("parking lot", [])]
    dropouts = _enclosed([patch for patch in whole.get("water", []) if patch.area < MAX_DROPOUT], paving, DROPOUT_SHORE)
    wet = [patch for patch in whole.get("water", []) if patch not in dropouts]
    whole["parking lot"] = polygons_of(
        shapely.union_all([*whole.get("parking lot", []), *(d.buffer(SHORE) for d in dropouts)])
    )
    yield from _built(whole.pop("building", []), whole.pop("party wall", []), shapely.STRtree(wet))
    whole["water"] = _closed(
        wet + _enclosed(polygons_of(shapely.union_all(paving)), wet, MIN_SHALLOWS_SHORE), WATER_GAP
    )
    whole["island"] = [island for body in whole["water"] for island in _islands(body)]
    whole["tree row"] = list(tree_rows(whole.get("tree row", [])))
    water, roads = shapely.STRtree(whole["water"]), shapely.STRtree(named_roads)
    for kind, found in sorted(whole.items()):
        barriers = [(water, 0)] if kind in ("parking lot", "road", "lawn") else []
        barriers += [(roads, ROAD_VERGE)] if kind in ("parking lot", "road") else []
        parts = [part for shape in found for part in _split_at_necks(_less(shape, barriers), NECKS.get(kind, 0))]
        if kind in ("parking lot", "woodland"):
            wide = _closed([part for part in parts if part.area > WIDE_AREA], WIDE_GAP)
            parts = [part for part in parts if part.area <= WIDE_AREA] + [_less(part, barriers) for part in wide]
        for part in parts:
            yield from _simplified(kind, part)
    for parts in instances.values():
        shape = shapely.union_all([piece.shape for piece in parts])
        yield replace(
            max(parts, key=lambda piece: piece.shape.area),
            shape=shape if len(polygons_of(shape)) == 1 else shape.convex_hull,
        )


def _less(shape: shapely.Polygon, barriers: list[tuple[shapely.STRtree, int]]) -> shapely.Geometry:
    """Cut outlines out of a shape, each set of them with its margin in metres."""
    for index, margin in barriers:
        if len(crossing := index.query(shape, "intersects")):
            shape = shape.difference(shapely.union_all(index.geometries[crossing]).buffer(margin, quad_segs=2))
    return shape


def _closed(shapes: list[shapely.Polygon], gap: float) -> list[shapely.Polygon]:
    """Join shapes across gaps, by morphological closing."""
    grown = shapely.union_all([shape.buffer(gap / 2, quad_segs=3) for shape in shapes])
    return polygons_of(shapely.union_all([grown.buffer(-gap / 2, quad_segs=3), *shapes]))


def _enclosed(patches: list[shapely.Polygon], others: list[shapely.Polygon], share: float) -> list[shapely.Polygon]:
    """Return the patches that have the others along over a share of their outline."""
    index, found = shapely.STRtree(others), []
    for patch in patches:
        around = shapely.buffer(index.geometries[index.query(patch, "dwithin", SHORE)], SHORE, quad_segs=2)
        if (
            len(around)
            and patch.exterior.intersection(shapely.union_all(around)).length > share * patch.exterior.length
        ):
            found.append(patch)
    return found


def _islands(body: shapely.Polygon) -> Iterator[shapely.Polygon]:
    """Yield the land that a body of water goes around, or all but around."""
    for land in polygons_of(body.convex_hull.difference(body), LEAST_AREA["island"]):
        if land.exterior.intersection(body.buffer(1, quad_segs=1)).length > MIN_ISLAND_SHORE * land.exterior.length:
            yield land


def _built(roofs: list[shapely.Polygon], walls: list[shapely.Polygon], water: shapely.STRtree) -> Iterator[Piece]:
    """Yield the bridges, the buildings that party walls part, and the rows and estates in which those stand."""
    cuts, houses = shapely.STRtree(walls), []
    for roof in roofs:
        if _is_bridge(roof, water):
            yield from _simplified("bridge", roof)
            continue
        for part in _parted(roof, shapely.union_all(cuts.geometries[cuts.query(roof, "intersects")])):
            houses += [part] if MAX_SHED_AREA < part.area < MAX_ROW_HOUSE else []
            yield from _simplified("building", part)
    for row in house_rows(houses):
        yield from _simplified("house row", row)
    index = shapely.STRtree(houses)
    for estate in polygons_of(shapely.union_all(shapely.buffer(index.geometries, ESTATE_GAP / 2, quad_segs=2))):
        if len(index.query(estate, "intersects")) >= LEAST_ESTATE:
            yield from _simplified(
                "housing estate", shapely.Polygon(estate.exterior).buffer(-ESTATE_GAP / 4, quad_segs=2)
            )


def _parted(roof: shapely.Polygon, walls: shapely.Geometry) -> list[shapely.Polygon]:
    cores, parts, rest = polygons_of(roof.difference(walls), LEAST_AREA["building"]), [], roof
    if len(cores) < 2:
        return [roof]
    for core in cores:
        parts.append(max(polygons_of(rest.intersection(core.buffer(WALL / 2, join_style="mitre"))), key=shapely.area))
        rest = rest.difference(parts[-1])
    return parts


def _simplified(kind: str, shape: shapely.Geometry) -> Iterator[Piece]:
    for part in polygons_of(shape, LEAST_AREA[kind]):
        holes = [
            ring for ring in part.interiors if shapely.Polygon(ring).area > LEAST_HOLE.get(kind, LEAST_GROUND_HOLE)
        ]
        yield Piece(
            kind,
            shapely.Polygon(part.exterior, holes).simplify(BUILT_TOLERANCE if kind in LEAST_HOLE else GROUND_TOLERANCE),
        )


def _is_bridge(roof: shapely.Polygon, water: shapely.STRtree) -> bool:
    """Say whether a roof is long with water on both sides, or very long and by water."""
    verge = roof.buffer(BRIDGE_VERGE, quad_segs=2).difference(roof)
    wet = [verge.intersection(shape) for shape in water.geometries[water.query(verge, "intersects")]]
    is_long = roof.length**2 > LONG_RATIO * roof.area
    banks = len([part for shape in wet for part in polygons_of(shape, MIN_WET_SHARE * verge.area)])
    return bool(is_long and banks > (0 if roof.length**2 > VERY_LONG_RATIO * roof.area else 1))


def _split_at_necks(shape: shapely.Geometry, neck: int) -> Iterator[shapely.Polygon]:
    """Split an area into the wide parts that only narrow ones join, by morphological opening."""
    for rest in polygons_of(shape):
        solid = shapely.Polygon(rest.exterior, [ring for ring in rest.interiors if ring.length > MAX_ISLAND_PERIMETER])
        cores = polygons_of(solid.simplify(1).buffer(-neck, quad_segs=2), MIN_CORE_AREA) if neck else []
        if len(cores) < 2:
            yield rest
            continue
        for core in sorted(cores, key=shapely.area):
            if parts := polygons_of(rest.intersection(core.buffer(REGROWTH * neck, quad_segs=2))):
                yield (part := max(parts, key=shapely.area))
                rest = rest.difference(part)
        yield from polygons_of(rest.buffer(-REST_RADIUS, quad_segs=2).buffer(REST_RADIUS, quad_segs=2), MIN_REST_AREA)
