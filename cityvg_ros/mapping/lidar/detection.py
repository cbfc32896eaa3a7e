"""The things in one sweep. Geometry decides their broad kind, and completes a vehicle's box behind its seen sides."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.mapping.lidar.clustering import HEAD_ROOM, Shape, find_clusters, fit_rectangle
from cityvg_ros.mapping.lidar.sweep import Sweep

# By height: the label, the greatest height, length and width, and the length and width to complete to.
SIZES = (
    ("car", 2.05, 5.6, 2.4, 4.3, 1.75),
    ("van", 2.8, 6.8, 2.6, 4.9, 1.9),
    ("truck", 4.2, 13.5, 3.2, 6.5, 2.4),
)
LEAST_TOP, LEAST_LENGTH, LEAST_DEPTH = 0.95, 1.1, 0.3
CAR_HEIGHT, BUS_LENGTH = 1.5, 9.5
BODY = 0.8  # metres up to which a vehicle stops every ray
MOST_EMPTY = 0.12  # the share of a box that rays may have gone through
SLICES = 8  # along a car, whose heights are its profile
BONNET = (0.65, 1.15)  # metres between which a bonnet's height lies
_CORE = np.array(list(product(np.linspace(-0.4, 0.4, 9), np.linspace(-0.33, 0.33, 4))))
_CHOICES = np.array(list(product((0, 1), repeat=3)))  # lies across; grows toward less x; toward less y


def as_vehicle(shape: Shape, sweep: Sweep) -> tuple[str, Boxes, float] | None:
    """Its label, its whole box, and how sure that is."""
    fitting = next((size for size in SIZES if shape.top < size[1]), None)
    if fitting is None or shape.top < LEAST_TOP or shape.bottom > 1.0 or shape.length < LEAST_LENGTH:
        return None
    label, _, longest, widest, *usual = fitting
    if shape.length > longest or shape.width > widest or not _is_bodywork(shape, label, sweep):
        return None
    across, backward = _CHOICES[:, :1], _CHOICES[:, 1:]
    seen = shape.high - shape.low
    size = np.maximum(np.where(across, usual[::-1], usual), seen)
    low = np.where(backward, shape.high - size, shape.low)
    middle = low + size / 2
    axes = Boxes.of(0, 0, shape.yaw).axes
    core = np.where(across[:, None], _CORE[:, ::-1], _CORE)
    empty = sweep.is_empty((middle[:, None] + core * size[:, None]) @ axes, BODY).mean(1)
    # What is nearer than the visible sides would have been seen, unless something stood in the way.
    nearer = np.maximum(np.abs(shape.low + seen / 2) - np.abs(middle), 0).sum(1)
    cost = empty + 0.03 * nearer + 0.02 * (across[:, 0] != (shape.length < usual[1] + 0.35))
    holds_sensor = (np.abs(middle) < size / 2).all(1)
    cost[holds_sensor | ((across[:, 0] == 1) & (shape.length > widest))] = np.inf
    best = int(cost.argmin())
    if cost[best] > MOST_EMPTY:
        return None
    place = middle[best] @ axes
    floor = float(sweep.ground_at(place))
    height = max(shape.top, CAR_HEIGHT)
    yaw = (shape.yaw + np.pi / 2 * across[best, 0]) % np.pi
    box = Boxes.of((*place, floor + height / 2), (*np.sort(size[best])[::-1], height), yaw)
    belief = 1 - 2 * cost[best] - max(shape.ragged - 0.15, 0) - 0.1 * (shape.length < 3)
    return "bus" if shape.length > BUS_LENGTH else label, box, float(belief)


def has_car_profile(xyz: Array, height: Array) -> bool:
    """Say whether points show a whole car's side, rising from a bonnet to one roof. Furniture and pallets do not."""
    yaw, low, high, on_sides = fit_rectangle(xyz)
    length, width = high - low
    if not (3.6 < length < 5.4 and width < 2.1 and on_sides > 0.45):
        return False
    along = (xyz[:, :2] @ (np.cos(yaw), np.sin(yaw)) - low[0]) / length
    profile = np.zeros(SLICES)
    np.maximum.at(profile, np.clip(along * SLICES, 0, SLICES - 1).astype(int), height)
    roof, (bonnet, tail) = profile.max(), sorted(profile[[0, -1]])
    dips = np.minimum(np.maximum.accumulate(profile), np.maximum.accumulate(profile[::-1])[::-1]) - profile
    has_cabin = 1.3 < roof < 2 and 3 <= (profile > roof - 0.2).sum() <= 6 and dips.max() < 0.12
    has_bonnet = BONNET[0] < bonnet < min(BONNET[1], roof - 0.35)
    # Where its width does not show, both ends must be low.
    return bool(has_cabin and has_bonnet and tail < roof - (0.08 if width > 1.4 else 0.3))


def is_two_wheeler(shape: Shape) -> bool:
    """With its rider. The end of a car may have this shape too, so `as_vehicle` is asked first."""
    fits = 1.3 < shape.length < 2.3 and 0.35 < shape.width < 1.05 and 1.3 < shape.top < 2
    return fits and shape.bottom < 0.6 and len(shape.cluster.rows) > 25 and shape.on_sides > 0.6


def _is_bodywork(shape: Shape, label: str, sweep: Sweep) -> bool:
    """Smoother than leaves, and with more depth than a wall. A tall one shows two flat sides, or its end."""
    if label == "car":
        return shape.ragged < 0.28 and shape.width > LEAST_DEPTH
    if 1.7 < shape.length < 2.7 and shape.width < 0.6:
        return shape.ragged < 0.15 and shape.top > 0.8 * shape.length and shape.stands_free(sweep)
    return shape.ragged < 0.3 and shape.on_sides > 0.7 and shape.width > 1.2 and shape.length > 3.2


def holds(box: Boxes, xyz: Array) -> bool:
    """Whether most of some points are in a vehicle: its roof, say, which its windows cut off from its sides."""
    return bool(((box.distance_to(xyz[:, :2]) < 0.3) & (xyz[:, 2] < box.top + 0.5)).mean() > 0.7)


LEAFY = 0.24  # the share of ragged points
BEST_SCORE = 0.9
MARGIN = 0.08  # metres around the points, so that a wall has a thickness
LONG = 6.0  # metres from which an outline follows bends
SAMPLES = 32
_SPREAD = np.arange(SAMPLES)
_CORNERS = MARGIN * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]], np.float32)


@dataclass(frozen=True, eq=False)
class Detection:
    """In the world's coordinates."""

    label: str
    outline: shapely.Polygon
    floor: float
    top: float
    score: float
    rows: Array  # of the sweep
    samples: Array  # (SAMPLES, 3) of its points
    probes: Array  # (P, 3) x, y and a height up to which it blocks rays there

    @staticmethod
    def of(label: str, ring: Array, floor: float, top: float, belief: float, rows: Array, sweep: Sweep) -> Detection:
        """From a sweep's own coordinates."""
        (x, y, z), some = sweep.origin, rows[_SPREAD * len(rows) // SAMPLES]
        samples, height = sweep.xyz[some] + sweep.origin, sweep.height[some]
        probes = np.column_stack([samples[:, :2], height])[(height > 0.5) & (height < 2)]
        score = belief * BEST_SCORE * (len(rows) + 15) / (len(rows) + 30)
        outline = shapely.polygons(ring + np.array((x, y)))
        return Detection(label, outline, float(floor + z), float(top + z), score, rows, samples, probes)


def detect(sweep: Sweep, rows: Array) -> list[Detection]:
    """Among some rows of a sweep, one to a voxel."""
    shapes = sorted(map(Shape.of, find_clusters(sweep, rows)), key=lambda shape: -len(shape.cluster.rows))
    middles = np.reshape([shape.cluster.xyz[len(shape.cluster.xyz) // 2, :2] for shape in shapes], (-1, 2))
    found, taken = [], np.zeros(len(shapes), bool)
    for index, shape in enumerate(shapes):
        if not taken[index] and (vehicle := as_vehicle(shape, sweep)):
            label, box, belief = vehicle
            near = np.flatnonzero(~taken & (box.distance_to(middles) < 1)).tolist()
            parts = [index, *(i for i in near if i != index and holds(box, shapes[i].cluster.xyz))]
            taken[parts] = True
            own = np.concatenate([shapes[i].cluster.rows for i in parts])
            found.append(Detection.of(label, box.footprint, float(box.bottom), float(box.top), belief, own, sweep))
    others = [(kind_of(shape, sweep), shape) for shape, is_taken in zip(shapes, taken, strict=True) if not is_taken]
    return found + [_standing(label, shape, sweep) for label, shape in others if label]


def kind_of(shape: Shape, sweep: Sweep) -> str:
    """Of what is no vehicle; empty when too little of it shows."""
    length, width, top, count = shape.length, shape.width, shape.top, len(shape.cluster.rows)
    is_leafy = shape.ragged > LEAFY
    if shape.bottom > HEAD_ROOM - 0.5:  # its foot is hidden
        if count < 30 or length < 1.5:
            return ""
        return "tree" if is_leafy else "building" if length > LONG and top - shape.bottom > 1.5 else ""
    if top > 2.2 and shape.stem < 0.8 and (length < 1.2 or (width < 0.7 and not is_leafy)):
        return "pole" if shape.stands_free(sweep) else ""
    if top > 3:
        if is_leafy or (shape.stem < 1 and width > 1):
            return "tree"
        return "building" if length > 3 else ""
    if 1.3 < top < 2.1 and shape.bottom < 0.9 and 0.25 < length < 1 and width > 0.12 and shape.ragged < 0.42:
        return "person"
    if is_two_wheeler(shape) and not is_leafy:
        return "motorcycle"
    if length > 2.5 and top > 0.6 and not is_leafy and (width < 0.6 or length > LONG):
        return "fence"
    return "bush" if is_leafy and top > 0.5 and width > 0.5 and count >= 15 else ""


def _standing(label: str, shape: Shape, sweep: Sweep) -> Detection:
    xyz = shape.cluster.xyz
    if shape.length > LONG and label != "tree":
        cells = np.round(xyz[:, :2] / 0.5) @ (1, 4096)
        hull = shapely.concave_hull(shapely.linestrings(xyz[np.unique(cells, return_index=True)[1], :2]), 0.08)
        outline = hull.buffer(MARGIN, quad_segs=1).simplify(MARGIN)
        ring = shapely.get_coordinates(outline.exterior)
    else:
        hull = cv2.convexHull(xyz[:, :2].astype(np.float32))
        ring = cv2.convexHull((hull + _CORNERS).reshape(-1, 2))[:, 0]
    floor = (xyz[:, 2] - shape.cluster.height).mean()
    return Detection.of(label, ring, floor, xyz[:, 2].max(), 1.0, shape.cluster.rows, sweep)
