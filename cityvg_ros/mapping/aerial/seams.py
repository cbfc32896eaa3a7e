"""Joins a survey to those that earlier commands have mapped beside it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.outlines import box_around
from cityvg_ros.mapping.aerial.stitching import WATER_GAP, stitch
from cityvg_ros.mapping.aerial.tile_segmentation import Piece, Surveyed
from cityvg_ros.mapping.graph.rooms import match_outlines, with_names
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import Scene

REACH = WATER_GAP  # metres from a new piece within which an earlier thing may change
MAX_CROWN_ASPECT = 1.5  # length over width of one tree's crown; a longer pair are neighbours
SAME_SHARE = 0.3  # of the smaller of two outlines of one kind that they have in common, if they are one thing


@dataclass(frozen=True, eq=False)
class Restitched:
    wholes: list[Piece]  # to describe
    replaced: list[Surveyed]  # the earlier objects that they take the place of


def restitch(
    pieces: list[Piece], earlier: list[Piece], objects: list[Surveyed], named_roads: list[shapely.Polygon]
) -> Restitched:
    """Stitch new pieces with the `earlier` ones of those outlined `objects` that lie along the seam."""
    new, outlines = shapely.STRtree([piece.shape for piece in pieces]), _outlines(objects)
    is_near = np.isin(np.arange(len(objects)), new.query(outlines, "dwithin", REACH)[0])
    window = shapely.STRtree([*new.geometries, *outlines[is_near]])
    around = np.unique(window.query(_array([piece.shape for piece in earlier]), "dwithin", REACH)[0])
    wholes = list(stitch([*(earlier[row] for row in around), *pieces], named_roads))
    if not len(around):
        return Restitched(wholes, [])
    shapes = _array([whole.shape for whole in wholes])
    made, old = _same([whole.kind for whole in wholes], shapes, [kind for kind, _ in objects], outlines)
    is_kept = np.isin(np.arange(len(wholes)), [*new.query(shapes, "dwithin", REACH)[0], *made[is_near[old]]])
    is_near[old[is_kept[made]]] = True
    return Restitched(
        [wholes[row] for row in np.flatnonzero(is_kept)], [objects[row] for row in np.flatnonzero(is_near)]
    )


def inherit(made: list[Surveyed], replaced: list[Surveyed]) -> tuple[dict[int, SceneObject], dict[int, int | None]]:
    """Pass on ids and names. Return by row the new objects that get an id, and the heir of each id that ends."""
    heirs, ended = dict[int, SceneObject](), dict[int, int | None].fromkeys(thing.id for _, thing in replaced)
    for kind in {kind for kind, _ in replaced}:
        rows = [row for row, (own, _) in enumerate(made) if own == kind]
        old = [thing for own, thing in replaced if own == kind]
        eldest, joined = match_outlines(old, list(_outlines([made[row] for row in rows])))
        for at, thing in eldest.items():
            new = with_names(replace(made[rows[at]][1], id=thing.id), joined[at])
            heirs[rows[at]] = replace(new, label=thing.label, category=thing.category) if thing.name else new
            ended |= {other.id: thing.id for other in joined[at]}
            del ended[thing.id]
    return heirs, ended


def join_halves(new: list[Surveyed], earlier: list[Surveyed]) -> tuple[list[SceneObject], list[Surveyed]]:
    """Join the trees and vehicles that a seam cuts. Return the earlier ones that grew, and the new ones that stay."""
    if not earlier:
        return [], new
    pairs = _same([kind for kind, _ in new], _outlines(new), [kind for kind, _ in earlier], _outlines(earlier))
    grown, halves = dict[int, SceneObject](), set[int]()
    for half, other in zip(*pairs, strict=True):
        (kind, part), thing = new[half], grown.get(other, earlier[other][1])
        both = Boxes.stack([part.box, thing.box])
        outline = shapely.multipoints(both.footprint.reshape(-1, 2)).convex_hull
        box, bounds = box_around(outline, float(both.bottom.min()), float(both.top.max()))
        if half not in halves and (kind != "tree" or box.length < MAX_CROWN_ASPECT * box.width):
            grown[other] = replace(thing, box=box, bounds=bounds)
            halves.add(half)
    return list(grown.values()), [made for row, made in enumerate(new) if row not in halves]


def _same(kinds: list[str], shapes: Array, other_kinds: list[str], others: Array) -> tuple[Array, Array]:
    """Return the rows of each pair of outlines, one from either list, that are one thing."""
    a, b = shapely.STRtree(others).query(shapes, "intersects")
    a, b = np.array([a, b])[:, np.array(kinds, str)[a] == np.array(other_kinds, str)[b]]
    common = shapely.area(shapely.intersection(shapely.make_valid(shapes[a]), others[b]))
    is_same = common > SAME_SHARE * np.minimum(shapely.area(shapes[a]), shapely.area(others[b]))
    return a[is_same], b[is_same]


def _outlines(objects: list[Surveyed]) -> Array:
    return np.asarray(
        shapely.make_valid(Scene([thing for _, thing in objects]).boxes.polygons if objects else _array([]))
    )


def _array(shapes: list[shapely.Polygon]) -> Array:
    return np.array(shapes, object)
