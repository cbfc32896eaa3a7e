"""Segments one tile into pieces. It needs nothing but the tile, so any process or machine can do it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely
from scipy import ndimage

from cityvg_ros.geometry import filters
from cityvg_ros.geometry.arrays import Array, one_per_voxel
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.outlines import polygons_of, trace
from cityvg_ros.mapping.aerial.canopy import woods_and_belts
from cityvg_ros.mapping.aerial.classification import BRIDGE, TREE_HEIGHT, Standing
from cityvg_ros.mapping.aerial.ground_cover import GroundCover
from cityvg_ros.mapping.aerial.raster import CELL, MAX_HEIGHT, Raster, rectangle_around
from cityvg_ros.mapping.aerial.roofs import party_walls
from cityvg_ros.mapping.aerial.tiling import HALO, TILE, Key, Tile, is_own
from cityvg_ros.mapping.lidar.detection import MAX_CAR_HEIGHT_FROM_ABOVE, MAX_VAN_LENGTH
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.scene.model.vocabulary import vocabulary
from cityvg_ros.scene.storage.point_store import Page, pages

SKIN = 0.005  # metres around the points, so that even a picture on a wall has a volume
LEAST_CONCAVE = 6.0  # metres; anything shorter gets a convex outline
CONCAVITY = 0.15  # shapely's ratio for a concave outline, from 0 for the tightest to 1 for the convex hull


@dataclass(frozen=True, eq=False)
class InstanceExtent:
    """The heights and colour of a given instance, added up over the chunks of its file."""

    count: int
    low: float
    high: float
    color: Array | None  # (3,) the median of each chunk, averaged over them

    @staticmethod
    def of(points: Points) -> InstanceExtent:
        z, color = points.xyz[:, 2], None if points.color is None else np.median(points.color, 0)
        return InstanceExtent(len(z), float(z.min()) - SKIN, float(z.max()) + SKIN, color)

    def joined(self, other: InstanceExtent) -> InstanceExtent:
        colored = [body for body in (self, other) if body.color is not None]
        colors = np.array([body.color for body in colored])
        color = np.average(colors, 0, [body.count for body in colored]) if colored else None
        return InstanceExtent(self.count + other.count, min(self.low, other.low), max(self.high, other.high), color)


def add_bodies(bodies: dict[int, InstanceExtent], points: Points) -> None:
    for id_, rows in grouped(points):
        body = InstanceExtent.of(points[rows])
        bodies[id_] = bodies[id_].joined(body) if id_ in bodies else body


def grouped(points: Points) -> Iterator[tuple[int, Array]]:
    """Yield each instance's id and the rows of its points."""
    if (ids := points.instances) is None or not len(chosen := np.flatnonzero(ids >= 0)):
        return
    chosen = chosen[np.argsort(ids[chosen], kind="stable")]
    for rows in np.split(chosen, np.flatnonzero(np.diff(ids[chosen])) + 1):
        yield int(ids[rows[0]]), rows


def outlines(xy: Array, corner: Array) -> list[shapely.Polygon]:
    """Return outlines that reach just as far as (N, 2) float32 places, which count from `corner`."""
    outermost = cv2.convexHull(np.ascontiguousarray(xy)).reshape(-1, 2)
    hull = shapely.multipoints(outermost + corner).convex_hull
    if np.ptp(outermost, axis=0).max() > LEAST_CONCAVE:
        thinned = xy[np.unique(np.floor(xy / CELL) @ (1, 1e4), return_index=True)[1]]
        concave = shapely.concave_hull(shapely.multipoints(np.concatenate([thinned, outermost]) + corner), CONCAVITY)
        hull = hull.intersection(concave.buffer(CELL / 2, quad_segs=1)) if hull.area else hull
    return polygons_of(hull.buffer(SKIN, cap_style="square", join_style="mitre", mitre_limit=2))


SCORE = 0.9  # of an object that geometry alone has found
NO_INSTANCE = -1
SMALL_KINDS = ("car", "pole", "tree")  # which are whole in the tile that has their centre
Surveyed = tuple[str, SceneObject]  # the kind of cell or piece that an object was made of, and that object
COVERED = 1.0  # metres below the surface at which the view from above says nothing of an instance
OVERLAP = 2.0  # metres of an instance beyond the tile, so that its pieces meet
_OWN = slice(round(HALO / CELL) - 1, round((HALO + TILE) / CELL) + 1)  # a cell more, so that pieces overlap
BRIDGE_REACH = 4  # cells around those classed as bridge, within which a roof is one
TAKEN_SHARE = 0.5  # of a thing's cells under given instances, from which it is left to them
MIN_VOTE_SHARE = 0.15  # of an instance's points that must lie on one kind for it to be of that kind
MAX_DEPTH = 5  # metres under the lowest ground down to which points are kept
MAX_HOUSE_AREA = 260  # square metres
MAX_HOUSE_HEIGHT = 11  # metres
MAX_SHED_AREA = 35  # square metres


@dataclass(frozen=True, eq=False)
class Piece:
    """The part in one tile of something that may be larger than the halo."""

    kind: str
    shape: shapely.Polygon
    instance: int = NO_INSTANCE


@dataclass(frozen=True, eq=False)
class TileResult:
    key: Key
    objects: list[Surveyed]  # whole, and not yet numbered
    pieces: list[Piece]
    pages: list[Page]


def segment(tile: Tile) -> TileResult:
    """Classify a tile's cells, and return its small objects, the pieces of large ones, and its points to store."""
    corner = np.array(tile.key, np.float64) * TILE
    if not tile.is_searchable:
        return TileResult(tile.key, [], list(_instances(tile, corner, None, {})), _pages(tile, corner))
    raster = Raster.of(tile)
    standing = Standing.of(raster)
    cover = GroundCover.of(raster, standing)
    small = dict(zip(SMALL_KINDS, (standing.vehicles, standing.poles, standing.plants), strict=True))
    bridges = standing.roofs & filters.grow(raster.classes == BRIDGE, BRIDGE_REACH)
    large = {"building": standing.roofs & ~bridges, "bridge": bridges, "fence": standing.fences}
    large |= {"water": cover.water, "void": cover.void, "road": cover.roads, "parking lot": cover.lots}
    large |= {"lawn": cover.grass}
    masks = {kind: found > 0 for kind, found in (small | large).items()}
    given = list(_instances(tile, corner, raster.ground + raster.height, masks))
    taken = np.zeros_like(raster.seen)
    if tile.points.instances is not None:
        taken = filters.grow((tile.points.instances[raster.top] >= 0) & raster.seen, 1)
    objects = [
        (kind, thing) for kind, labels in small.items() for thing in _small_objects(kind, labels, raster, taken, corner)
    ]
    large = {kind: _without_instances(mask, taken) for kind, mask in large.items()}
    large["party wall"] = party_walls(raster, large["building"])
    large["woodland"], large["tree row"] = woods_and_belts(raster, standing)
    pieces = [
        Piece(kind, shape) for kind, mask in large.items() for shape in trace(mask[_OWN, _OWN], corner - CELL, CELL)
    ]
    return TileResult(tile.key, objects, pieces + given, _pages(tile, corner, raster.ground))


def _without_instances(mask: Array, taken: Array) -> Array:
    """Drop the patches of a mask that the file's own instances mostly cover."""
    if not taken.any():
        return mask
    labels = filters.components(mask)[0]
    return np.asarray(mask & (filters.share(labels, taken) < TAKEN_SHARE)[labels])


def _small_objects(kind: str, labels: Array, raster: Raster, taken: Array, corner: Array) -> Iterator[SceneObject]:
    """Yield an object for each labelled thing that has its centre in the tile."""
    for label, window in enumerate(ndimage.find_objects(labels), 1):
        if window is None:
            continue
        mask = labels[window] == label
        cells = np.argwhere(mask)[:, ::-1] + (window[1].start, window[0].start)
        middle, size, yaw = rectangle_around(cells)
        place = (middle + 0.5) * CELL - HALO
        if not is_own(place[None])[0] or taken[window][mask].mean() > TAKEN_SHARE:
            continue
        height, ground = float(raster.height[window][mask].max()), float(raster.ground[window][mask].mean())
        box = Boxes.of((*(place + corner), ground + height / 2), (*size, height), yaw % np.pi)
        bounds = np.column_stack(
            [(np.array([cells.min(0), cells.max(0) + 1])) * CELL - HALO + corner, (ground, ground + height)]
        )
        color = None if raster.color is None else np.median(raster.color[window][mask], 0).astype(int).tolist()
        name = label_by_size(kind, box)
        category, rgb = vocabulary().category_of(name), color and tuple(color)
        yield SceneObject(0, name, box, bounds, SCORE, category, color=rgb, floor=ground, source="survey")


def label_by_size(kind: str, box: Boxes) -> str:
    """Return the label that its size gives a thing of a broad kind."""
    length, width, height = box.size
    if kind == "car":
        return "car" if height < MAX_CAR_HEIGHT_FROM_ABOVE else "van" if length < MAX_VAN_LENGTH else "truck"
    if kind == "building":
        return (
            "building"
            if length * width > MAX_HOUSE_AREA or height > MAX_HOUSE_HEIGHT
            else "house"
            if length * width > MAX_SHED_AREA
            else "shed"
        )
    return "bush" if kind == "tree" and height < TREE_HEIGHT else kind


def _instances(tile: Tile, corner: Array, surface: Array | None, kinds: dict[str, Array]) -> Iterator[Piece]:
    """Yield the file's own instances, each of the kind that geometry gives most of it unless it is covered."""
    for id_, rows in grouped(tile.points):
        xyz = tile.points.xyz[rows]
        if not len(own := xyz[is_own(xyz)]):
            continue
        kind, cells = "object", tuple(((own[:, 1::-1] + HALO) / CELL).astype(int).T)
        if surface is not None and np.median(surface[cells]) < xyz[:, 2].max() + COVERED:
            votes = {kind: int(mask[cells].sum()) for kind, mask in kinds.items()}
            kind = max(votes, key=votes.__getitem__) if max(votes.values()) > MIN_VOTE_SHARE * len(own) else kind
        near = (np.abs(xyz[:, :2] - TILE / 2) < TILE / 2 + OVERLAP).all(1)
        yield from (Piece(kind, shape, id_) for shape in outlines(xyz[near, :2], corner))


def _pages(tile: Tile, corner: Array, ground: Array | None = None) -> list[Page]:
    """Thin the tile's own points to one a voxel, for the map. Those far off a known ground are dropped."""
    points, z = tile.points, tile.points.xyz[:, 2]
    is_near = True if ground is None else (z > ground.min() - MAX_DEPTH) & (z < ground.max() + MAX_HEIGHT)
    own = np.flatnonzero(is_own(points.xyz) & is_near)
    points = points[own[one_per_voxel(points.xyz.take(own, 0), tile.voxel)]]
    intensity = None if points.intensity is None or tile.bright <= 0 else points.intensity / np.float32(tile.bright)
    return pages(replace(points, xyz=points.xyz + np.append(corner, 0), intensity=intensity))
