"""The things in one sweep. Geometry decides their broad kind, and completes a vehicle's box behind its seen sides."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.mapping.lidar.clustering import Shape, find_clusters, fit_rectangle
from cityvg_ros.mapping.lidar.sweep import Sweep


class VehicleSize(NamedTuple):
    """The limits of a kind of vehicle in metres, and the length and width that its box is completed to."""

    label: str
    max_height: float
    max_length: float
    max_width: float
    usual: tuple[float, float]


# Metres from which a vehicle is a van. A LiDAR's beams seldom graze the very top of a roof, whereas a survey takes the
# highest point of all, over a ground model, so the same vehicle measures taller from the air.
MAX_CAR_HEIGHT = 2.05
MAX_CAR_HEIGHT_FROM_ABOVE = 2.25
MAX_VAN_LENGTH = 6.8  # metres
VEHICLES = (  # the lowest first
    VehicleSize("car", MAX_CAR_HEIGHT, 5.6, 2.4, (4.3, 1.75)),
    VehicleSize("van", 2.8, MAX_VAN_LENGTH, 2.6, (4.9, 1.9)),
    VehicleSize("truck", 4.2, 13.5, 3.2, (6.5, 2.4)),
)
MIN_VEHICLE_TOP = 0.95  # metres that the seen part of a vehicle must reach up to
MIN_VEHICLE_LENGTH = 1.1  # metres that it must be long
MIN_CAR_DEPTH = 0.3  # metres that the seen part of a car must be wide, as a wall is not
MIN_BOX_HEIGHT = 1.5  # metres that a vehicle's box is high at least
BUS_LENGTH = 9.5  # metres from which a vehicle is a bus
BODY = 0.8  # metres up to which a vehicle stops every ray
MOST_EMPTY = 0.12  # the share of a box that rays may have gone through
# The places in a box, as shares of its length and width, that are tested for rays having gone through.
_CORE = np.array(list(product(np.linspace(-0.4, 0.4, 9), np.linspace(-0.33, 0.33, 4))))
_CHOICES = np.array(list(product((0, 1), repeat=3)))  # lies across; grows toward less x; toward less y
MAX_VEHICLE_BOTTOM = 1.0  # metres above the ground at which the seen part of a vehicle begins, at most
NEARER_COST = 0.03  # of each metre by which a completed box's middle is nearer than that of the seen part
TURN_COST = 0.02  # of taking the seen side for an end although it is long, or the reverse
END_SLACK = 0.35  # metres by which a seen end may exceed the usual width
COST_PENALTY = 2  # the belief that a vehicle loses for each unit of that cost
SMOOTH = 0.15  # the share of ragged points up to which a surface is plainly bodywork
SHORT_PENALTY = 0.1  # the belief that it loses if little of it shows
SHORT_LENGTH = 3  # metres below which that is so
PART_SLACK = 0.3  # metres beside a vehicle's box within which a point belongs to it
PART_RISE = 0.5  # metres above the box within which it does
PART_SHARE = 0.7  # of a cluster's points that must belong to it


def as_vehicle(shape: Shape, sweep: Sweep) -> tuple[str, Boxes, float] | None:
    """Return a shape's label as a vehicle, its box completed into unseen space, and the belief; or None."""
    fitting = next((size for size in VEHICLES if shape.top < size.max_height), None)
    is_too_little = shape.top < MIN_VEHICLE_TOP or shape.length < MIN_VEHICLE_LENGTH
    if fitting is None or is_too_little or shape.bottom > MAX_VEHICLE_BOTTOM:
        return None
    label, _, longest, widest, usual = fitting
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
    cost = empty + NEARER_COST * nearer + TURN_COST * (across[:, 0] != (shape.length < usual[1] + END_SLACK))
    holds_sensor = (np.abs(middle) < size / 2).all(1)
    cost[holds_sensor | ((across[:, 0] == 1) & (shape.length > widest))] = np.inf
    best = int(cost.argmin())
    if cost[best] > MOST_EMPTY:
        return None
    place = middle[best] @ axes
    floor = float(sweep.ground_at(place))
    height = max(shape.top, MIN_BOX_HEIGHT)
    yaw = (shape.yaw + np.pi / 2 * across[best, 0]) % np.pi
    box = Boxes.of((*place, floor + height / 2), (*np.sort(size[best])[::-1], height), yaw)
    belief = 1 - COST_PENALTY * cost[best] - max(shape.ragged - SMOOTH, 0)
    if shape.length < SHORT_LENGTH:
        belief -= SHORT_PENALTY
    return "bus" if shape.length > BUS_LENGTH else label, box, float(belief)


class Range(NamedTuple):
    """An open interval."""

    low: float
    high: float

    def holds(self, value: float) -> bool:
        return bool(self.low < value < self.high)


SLICES = 8  # along a car, whose heights are its profile
CAR_SIDE = Range(3.6, 5.4)  # metres that the whole side of a car is long
CAR_ROOF = Range(1.3, 2)  # metres that its roof is high
BONNET = Range(0.65, 1.15)  # metres that its bonnet is high
ROOF_SLICES = Range(2, 7)  # slices that its roof spans
MAX_CAR_WIDTH = 2.1  # metres
MIN_CAR_ON_SIDES = 0.45  # the share of its points that lie along the sides of its rectangle
ROOF_BAND = 0.2  # metres under the top within which a slice belongs to the roof
MAX_DIP = 0.12  # metres by which a slice may lie lower than those on both its sides
BONNET_DROP = 0.35  # metres by which the bonnet lies under the roof, at least
TAIL_DROP = 0.08  # metres by which the tail does
WHOLE_WIDTH = 1.4  # metres from which a car's width shows
SIDE_TAIL_DROP = 0.3  # metres by which the tail must lie lower where it does not


def has_car_profile(xyz: Array, height: Array) -> bool:
    """Say whether points show a whole car's side, rising from a bonnet to one roof. Furniture and pallets do not."""
    yaw, low, high, on_sides = fit_rectangle(xyz)
    length, width = high - low
    if not (CAR_SIDE.holds(length) and width < MAX_CAR_WIDTH and on_sides > MIN_CAR_ON_SIDES):
        return False
    along = (xyz[:, :2] @ (np.cos(yaw), np.sin(yaw)) - low[0]) / length
    profile = np.zeros(SLICES)
    np.maximum.at(profile, np.clip(along * SLICES, 0, SLICES - 1).astype(int), height)
    roof, (bonnet, tail) = profile.max(), sorted(profile[[0, -1]])
    dips = np.minimum(np.maximum.accumulate(profile), np.maximum.accumulate(profile[::-1])[::-1]) - profile
    has_cabin = CAR_ROOF.holds(roof) and ROOF_SLICES.holds((profile > roof - ROOF_BAND).sum()) and dips.max() < MAX_DIP
    has_bonnet = BONNET.holds(bonnet) and bonnet < roof - BONNET_DROP
    # Where its width does not show, both ends must be low.
    return bool(has_cabin and has_bonnet and tail < roof - (TAIL_DROP if width > WHOLE_WIDTH else SIDE_TAIL_DROP))


RIDER_LENGTH = Range(1.3, 2.3)  # metres of a two-wheeler with its rider
RIDER_WIDTH = Range(0.35, 1.05)  # metres
RIDER_TOP = Range(1.3, 2)  # metres
MAX_RIDER_BOTTOM = 0.6  # metres above the ground at which its points begin
MIN_RIDER_POINTS = 25  # voxels
MIN_RIDER_ON_SIDES = 0.6  # the share of its points that lie along the sides of its rectangle


def is_two_wheeler(shape: Shape) -> bool:
    """Say whether a shape is a two-wheeler with its rider. A car's end may fit too, so ask `as_vehicle` first."""
    fits = RIDER_LENGTH.holds(shape.length) and RIDER_WIDTH.holds(shape.width) and RIDER_TOP.holds(shape.top)
    is_solid = len(shape.cluster.rows) > MIN_RIDER_POINTS and shape.on_sides > MIN_RIDER_ON_SIDES
    return fits and is_solid and shape.bottom < MAX_RIDER_BOTTOM


END_LENGTH = Range(1.7, 2.7)  # metres across the end of a van or truck
MAX_END_DEPTH = 0.6  # metres that such an end is deep
MIN_END_ASPECT = 0.8  # its height over its width
MAX_CAR_RAGGED = 0.28  # the share of ragged points that a car may have
MAX_VAN_RAGGED = 0.3  # the share that a van or truck may have when two of its sides show
MIN_VAN_ON_SIDES = 0.7  # the share of its points that must then lie along them
MIN_VAN_WIDTH = 1.2  # metres that must show of the shorter one
MIN_VAN_LENGTH = 3.2  # metres that must show of the longer one


def _is_bodywork(shape: Shape, label: str, sweep: Sweep) -> bool:
    """Say whether a shape is smoother than leaves and deeper than a wall. A tall one shows two sides or its end."""
    if label == "car":
        return shape.ragged < MAX_CAR_RAGGED and shape.width > MIN_CAR_DEPTH
    if END_LENGTH.holds(shape.length) and shape.width < MAX_END_DEPTH:
        return shape.ragged < SMOOTH and shape.top > MIN_END_ASPECT * shape.length and shape.stands_free(sweep)
    shows_two_sides = shape.on_sides > MIN_VAN_ON_SIDES and shape.width > MIN_VAN_WIDTH
    return shows_two_sides and shape.length > MIN_VAN_LENGTH and shape.ragged < MAX_VAN_RAGGED


def _is_part_of(box: Boxes, xyz: Array) -> bool:
    """Say whether most of some points lie in a vehicle's box, as its roof does when windows cut it off."""
    return bool(((box.distance_to(xyz[:, :2]) < PART_SLACK) & (xyz[:, 2] < box.top + PART_RISE)).mean() > PART_SHARE)


LEAFY = 0.24  # the share of ragged points from which a thing is foliage
BEST_SCORE = 0.9  # of a detection with very many points
MARGIN = 0.08  # metres around the points, so that a wall has a thickness
LONG = 6.0  # metres from which an outline follows bends
SAMPLES = 32  # points of a detection that are kept for tracking
_SPREAD = np.arange(SAMPLES)
_CORNERS = MARGIN * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]], np.float32)
PRIOR_POINTS = 15  # with no points a score is halved, and with twice this many it is three quarters
MIN_PROBE_HEIGHT = 0.5  # metres above the ground from which a point is a probe
MAX_PROBE_HEIGHT = 2  # metres up to which it is
PART_REACH = 1  # metres from a vehicle within which clusters are tested for being its parts


@dataclass(frozen=True, eq=False)
class Detection:
    """A thing in one sweep, in the world's coordinates."""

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
        """Make a detection from an outline and heights in a sweep's own coordinates."""
        (x, y, z), some = sweep.origin, rows[_SPREAD * len(rows) // SAMPLES]
        samples, height = sweep.xyz[some] + sweep.origin, sweep.height[some]
        probes = np.column_stack([samples[:, :2], height])[(height > MIN_PROBE_HEIGHT) & (height < MAX_PROBE_HEIGHT)]
        score = belief * BEST_SCORE * (len(rows) + PRIOR_POINTS) / (len(rows) + 2 * PRIOR_POINTS)
        outline = shapely.polygons(ring + np.array((x, y)))
        return Detection(label, outline, float(floor + z), float(top + z), score, rows, samples, probes)


def detect(sweep: Sweep, rows: Array) -> list[Detection]:
    """Detect things among some rows of a sweep, one to a voxel: vehicles with their parts first, then the rest."""
    shapes = sorted(map(Shape.of, find_clusters(sweep, rows)), key=lambda shape: -len(shape.cluster.rows))
    middles = np.reshape([shape.cluster.xyz[len(shape.cluster.xyz) // 2, :2] for shape in shapes], (-1, 2))
    found, taken = [], np.zeros(len(shapes), bool)
    for index, shape in enumerate(shapes):
        if not taken[index] and (vehicle := as_vehicle(shape, sweep)):
            label, box, belief = vehicle
            near = np.flatnonzero(~taken & (box.distance_to(middles) < PART_REACH)).tolist()
            parts = [index, *(i for i in near if i != index and _is_part_of(box, shapes[i].cluster.xyz))]
            taken[parts] = True
            own = np.concatenate([shapes[i].cluster.rows for i in parts])
            found.append(Detection.of(label, box.footprint, float(box.bottom), float(box.top), belief, own, sweep))
    others = [(kind_of(shape, sweep), shape) for shape, is_taken in zip(shapes, taken, strict=True) if not is_taken]
    return found + [_standing(label, shape, sweep) for label, shape in others if label]


PERSON_TOP = Range(1.3, 2.1)  # metres
PERSON_LENGTH = Range(0.25, 1)  # metres
MIN_PERSON_WIDTH = 0.12  # metres
MAX_PERSON_BOTTOM = 0.9  # metres above the ground at which a person's points begin
MAX_PERSON_RAGGED = 0.42  # the share of them that may be ragged
HIDDEN_FOOT = 2.0  # metres above the ground from which a thing's foot is taken to be hidden
MIN_HIDDEN_POINTS = 30  # voxels that such a thing needs
MIN_HIDDEN_LENGTH = 1.5  # metres that it must be long
MIN_FACADE_HEIGHT = 1.5  # metres of it that must show if it is a building
MIN_POLE_TOP = 2.2  # metres
MAX_POLE_STEM = 0.8  # metres across a pole below head room
MAX_POLE_LENGTH = 1.2  # metres across a whole pole
MAX_ARM_WIDTH = 0.7  # metres across the arm of a longer one
TALL = 3  # metres from which a thing is a tree or a building
MAX_TRUNK = 1  # metres across a tree's stem
MIN_CROWN = 1  # metres across its crown
MIN_BUILDING_LENGTH = 3  # metres
MIN_FENCE_LENGTH = 2.5  # metres
MIN_FENCE_TOP = 0.6  # metres
MAX_FENCE_WIDTH = 0.6  # metres, unless it is long enough to bend
MIN_BUSH_SIZE = 0.5  # metres of height and of width
MIN_BUSH_POINTS = 15  # voxels
OUTLINE_CELL = 0.5  # metres between the points that a concave outline is drawn around
CONCAVITY = 0.08  # shapely's ratio for that outline, from 0 for the tightest to 1 for the convex hull


def kind_of(shape: Shape, sweep: Sweep) -> str:
    """Classify a shape that is no vehicle by its size and texture. Return "" if too little of it shows."""
    length, width, top, count = shape.length, shape.width, shape.top, len(shape.cluster.rows)
    is_leafy = shape.ragged > LEAFY
    if shape.bottom > HIDDEN_FOOT:
        if count < MIN_HIDDEN_POINTS or length < MIN_HIDDEN_LENGTH:
            return ""
        return "tree" if is_leafy else "building" if length > LONG and top - shape.bottom > MIN_FACADE_HEIGHT else ""
    if (
        top > MIN_POLE_TOP
        and shape.stem < MAX_POLE_STEM
        and (length < MAX_POLE_LENGTH or (width < MAX_ARM_WIDTH and not is_leafy))
    ):
        return "pole" if shape.stands_free(sweep) else ""
    if top > TALL:
        if is_leafy or (shape.stem < MAX_TRUNK and width > MIN_CROWN):
            return "tree"
        return "building" if length > MIN_BUILDING_LENGTH else ""
    is_person_sized = PERSON_TOP.holds(top) and PERSON_LENGTH.holds(length) and width > MIN_PERSON_WIDTH
    if is_person_sized and shape.bottom < MAX_PERSON_BOTTOM and shape.ragged < MAX_PERSON_RAGGED:
        return "person"
    if is_two_wheeler(shape) and not is_leafy:
        return "motorcycle"
    if (
        length > MIN_FENCE_LENGTH
        and top > MIN_FENCE_TOP
        and not is_leafy
        and (width < MAX_FENCE_WIDTH or length > LONG)
    ):
        return "fence"
    return "bush" if is_leafy and top > MIN_BUSH_SIZE and width > MIN_BUSH_SIZE and count >= MIN_BUSH_POINTS else ""


def _standing(label: str, shape: Shape, sweep: Sweep) -> Detection:
    """Make a detection of a thing that is no vehicle, with an outline around its points."""
    xyz = shape.cluster.xyz
    if shape.length > LONG and label != "tree":
        cells = np.round(xyz[:, :2] / OUTLINE_CELL) @ (1, 4096)
        hull = shapely.concave_hull(shapely.linestrings(xyz[np.unique(cells, return_index=True)[1], :2]), CONCAVITY)
        outline = hull.buffer(MARGIN, quad_segs=1).simplify(MARGIN)
        ring = shapely.get_coordinates(outline.exterior)
    else:
        hull = cv2.convexHull(xyz[:, :2].astype(np.float32))
        ring = cv2.convexHull((hull + _CORNERS).reshape(-1, 2))[:, 0]
    floor = (xyz[:, 2] - shape.cluster.height).mean()
    return Detection.of(label, ring, floor, xyz[:, 2].max(), 1.0, shape.cluster.rows, sweep)
