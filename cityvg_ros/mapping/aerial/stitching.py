"""Joins pieces across tile borders, and decides what each whole is from its shape and its surroundings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import shapely

from cityvg_ros.geometry.outlines import polygons_of
from cityvg_ros.mapping.aerial.tile_segmentation import NO_INSTANCE, Piece
from cityvg_ros.mapping.aerial.tiling import TILE, Key

LEAST_AREA = {"building": 14, "bridge": 14, "fence": 4, "water": 150, "road": 250, "parking lot": 300}
LEAST_AREA |= {"lawn": 200, "field": 400}
LEAST_HOLE = {"building": 20.0, "bridge": 20.0, "fence": 20.0}  # else 400 square metres
EAVES = 0.25  # a roof's outermost points lie short of its edge
NECKS = {"parking lot": (14, 22), "lawn": (10,), "field": (10,)}  # an area is parted where it narrows to twice these


def stitch(pieces: list[Piece], tiles: list[Key], named_roads: list[shapely.Polygon]) -> Iterator[Piece]:
    shapes, instances = defaultdict[str, list[Piece]](list), defaultdict[int, list[Piece]](list)
    for piece in pieces:
        (shapes[piece.kind] if piece.instance == NO_INSTANCE else instances[piece.instance]).append(piece)
    whole = {kind: polygons_of(shapely.union_all([piece.shape for piece in parts])) for kind, parts in shapes.items()}
    # A gap in the points that the survey surrounds is water.
    surveyed = shapely.union_all([shapely.box(x * TILE, y * TILE, (x + 1) * TILE, (y + 1) * TILE) for x, y in tiles])
    lakes = [void.buffer(5) for void in whole.pop("void", []) if surveyed.contains(void)]
    whole["water"] = polygons_of(shapely.union_all([*whole.get("water", []), *lakes]))
    water, roads = shapely.STRtree(whole["water"]), shapely.STRtree(named_roads)
    for kind, found in sorted(whole.items()):
        for shape in found:
            if kind == "building":
                yield from _tidy("bridge" if _spans(shape, water) else kind, shape.buffer(EAVES, join_style="mitre"))
                continue
            if kind in ("parking lot", "road") and len(crossing := roads.query(shape, "intersects")):
                shape = shape.difference(shapely.union_all(roads.geometries[crossing]).buffer(6, quad_segs=2))
            for part in _parted(shape, NECKS.get(kind, ())):
                yield from _tidy(kind, part)
    for parts in instances.values():
        shape = shapely.union_all([piece.shape for piece in parts])
        yield replace(
            max(parts, key=lambda piece: piece.shape.area),
            shape=shape if len(polygons_of(shape)) == 1 else shape.convex_hull,
        )


def _tidy(kind: str, shape: shapely.Geometry) -> Iterator[Piece]:
    for part in polygons_of(shape, LEAST_AREA[kind]):
        holes = [ring for ring in part.interiors if shapely.Polygon(ring).area > LEAST_HOLE.get(kind, 400)]
        yield Piece(kind, shapely.Polygon(part.exterior, holes).simplify(0.3 if kind in LEAST_HOLE else 1.0))


def _spans(roof: shapely.Polygon, water: shapely.STRtree) -> bool:
    """A bridge is a long roof with water on both sides, or a very long one by water."""
    verge = roof.buffer(8, quad_segs=2).difference(roof)
    wet = [verge.intersection(shape) for shape in water.geometries[water.query(verge, "intersects")]]
    is_long = roof.length**2 > 20 * roof.area
    banks = len([part for shape in wet for part in polygons_of(shape, 0.02 * verge.area)])
    return bool(is_long and banks > (0 if roof.length**2 > 60 * roof.area else 1))


def _parted(shape: shapely.Geometry, necks: tuple[int, ...]) -> list[shapely.Polygon]:
    """Wide parts that only a narrow one joins are areas of their own."""
    parts = polygons_of(shape)
    for neck in necks:
        before, parts = parts, []
        for part in before:
            solid = shapely.Polygon(part.exterior, [ring for ring in part.interiors if ring.length > 80])
            cores = polygons_of(solid.simplify(1).buffer(-neck, quad_segs=2), 150)
            if len(cores) < 2:
                parts.append(part)
                continue
            for core in sorted(cores, key=lambda core: core.area):
                area = max(
                    polygons_of(part.intersection(core.buffer(1.4 * neck, quad_segs=2))),
                    key=lambda p: p.area,
                    default=None,
                )
                if area:
                    parts.append(area)
                    part = part.difference(area)
            parts += polygons_of(part.buffer(-8, quad_segs=2).buffer(8, quad_segs=2), 600)
    return [part for part in parts if not np.isnan(part.area)]
