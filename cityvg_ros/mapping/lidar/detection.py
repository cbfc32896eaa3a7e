"""The things in one sweep: the likeliest vehicles and people take their points first, and the rest is scenery."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.mapping.lidar.classification import FIXED, MOVABLE, VEHICLES, classify
from cityvg_ros.mapping.lidar.clustering import MIN_POINTS, Clusters, Standing
from cityvg_ros.mapping.lidar.neighbours import first_of_each
from cityvg_ros.mapping.lidar.proposals import propose
from cityvg_ros.mapping.lidar.scenery import join_facades, split_trees
from cityvg_ros.mapping.lidar.shapes import Shapes
from cityvg_ros.mapping.lidar.sweep import Sweep
from cityvg_ros.mapping.lidar.vehicles import SIZES, complete, rows_inside, street_heading

# Metres from which a vehicle in a survey is a van: it takes the highest point of all, over a ground model.
MAX_CAR_HEIGHT_FROM_ABOVE = 2.25
MAX_VAN_LENGTH = 6.8  # metres
BUS_LENGTH = 9.5  # metres from which a truck is a bus
MIN_BOX_HEIGHT = 1.5  # metres that a vehicle's box is high at least
MIN_RIDER_LENGTH = 0.9  # metres that must show to tell a rider from a person on foot
MIN_BELIEF = 0.7  # that a cluster is a vehicle, or a person on foot or on wheels
CAR_ODDS = 3.0  # by which cars outnumber other vehicles more on real streets than on the synthetic ones
MIN_FIXED_BELIEF = 0.5  # that it is some kind of scenery
MIN_FIXED_POINTS = 15  # voxels of any scenery but a pole
MIN_SPANS = {"tree": 2.0, "bush": 0.6, "fence": 2.5, "building": 3.0}  # metres across what shows of it
WHOLE_FIRST = 0.03  # belief by which a cluster goes before one with a third of its points
MOST_COST = 0.25  # of a vehicle's completed box
MOST_TAKEN = 0.3  # the share of a cluster's points that other things may have taken
PART_SLACK = 0.15  # metres beside a vehicle's box within which a point belongs to it
PART_RISE = 0.5  # metres above the box within which it does
BEST_SCORE = 0.9  # of a detection with very many points
PRIOR_POINTS = 15  # with no points a score is halved, and with twice this many it is three quarters
MARGIN = 0.08  # metres around the points, so that a wall has a thickness
LONG = 6.0  # metres from which an outline follows bends
OUTLINE_CELL = 0.5  # metres between the points that a concave outline is drawn around
CONCAVITY = 0.08  # shapely's ratio for that outline, from 0 for the tightest to 1 for the convex hull
SAMPLES = 32  # points of a detection that are kept for tracking
MIN_PROBE_HEIGHT = 0.5  # metres above the ground from which a point is a probe
MAX_PROBE_HEIGHT = 2  # metres up to which it is
_CORNERS = MARGIN * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]], np.float32)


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


class _Thing(NamedTuple):
    label: str
    belief: float
    members: Array  # of the standing points
    box: Boxes | None = None  # a vehicle's, from the sensor


def detect(sweep: Sweep, rows: Array) -> list[Detection]:
    """Detect things among some rows of a sweep, one to a voxel."""
    points = Standing.of(sweep, rows)
    if not len(clusters := propose(points)):
        return []
    shapes, taken = Shapes.of(clusters, points, sweep), np.zeros(len(points.rows), bool)
    beliefs = classify(shapes.descriptors)
    things = _movable(clusters, shapes, beliefs[:, : len(MOVABLE)], points, sweep, taken)
    things += _scenery(clusters, beliefs[:, len(MOVABLE) :], points, sweep, taken)
    return _detections(things, points, sweep) if things else []


def warm_kernels() -> None:
    """Compile the kernels that only a sweep with vehicles, facades and trees would call."""
    xyz, halves = np.random.default_rng(0).uniform(4, 6, (64, 3)), [np.arange(32), np.arange(32, 64)]
    sweep = Sweep.merged(xyz, np.zeros(3))
    points = Standing(np.arange(len(xyz)), xyz, xyz[:, 2].copy(), np.zeros(len(xyz), bool))
    rows_inside(complete(xyz, 0.0, SIZES["car"], 0j, sweep.clearance, np.empty((0, 5)))[0], PART_SLACK, xyz)
    split_trees(join_facades(halves, points, sweep), points)


def _movable(
    clusters: Clusters, shapes: Shapes, beliefs: Array, points: Standing, sweep: Sweep, taken: Array
) -> list[_Thing]:
    """Choose vehicles and people among overlapping clusters by non-maximum suppression, and mark their points taken."""
    sure = np.maximum(beliefs[:, : len(VEHICLES)].sum(1), beliefs[:, len(VEHICLES) :].sum(1))
    order = np.argsort(-sure - WHOLE_FIRST * np.log(np.diff(clusters.starts)))
    kinds = (beliefs * np.where(np.equal(MOVABLE, "car"), CAR_ODDS, 1)).argmax(1)
    things, boxes, heading = [], np.empty((0, 5)), street_heading(shapes)
    for index in order[sure[order] > MIN_BELIEF].tolist():
        own, label, belief, box = clusters[index], MOVABLE[kinds[index]], float(sure[index]), None
        if np.count_nonzero(taken[own]) > MOST_TAKEN * len(own):
            continue
        own = own[~taken[own]]
        if label == "motorcycle" and shapes.size[index, 0] < MIN_RIDER_LENGTH:
            label = "person"
        if label in VEHICLES:
            plan, cost = complete(points.xyz[own], shapes.yaw[index], SIZES[label], heading, sweep.clearance, boxes)
            if cost > MOST_COST:
                continue
            boxes, height = np.vstack([boxes, plan]), max(shapes.size[index, 2], MIN_BOX_HEIGHT)
            inside = rows_inside(plan, PART_SLACK, points.xyz)
            own = inside[~taken[inside] & (points.height[inside] < height + PART_RISE)]
            box = Boxes.of((*plan[:2], sweep.ground_at(plan[:2]) + height / 2), (*plan[2:4], height), plan[4])
            label, belief = "bus" if plan[2] > BUS_LENGTH else label, belief - max(cost, 0)
        taken[own] = True
        things.append(_Thing(label, belief, own, box))
    return things


def _scenery(clusters: Clusters, beliefs: Array, points: Standing, sweep: Sweep, taken: Array) -> list[_Thing]:
    """Label what is left of the whole clusters. Facades are joined, and foliage is divided among trees."""
    sure, kinds = beliefs[:, 1:].sum(1), beliefs[:, 1:].argmax(1) + 1
    parts: dict[str, list[Array]] = {label: [] for label in FIXED}
    for index in np.flatnonzero((clusters.levels == 0) & (sure > MIN_FIXED_BELIEF)).tolist():
        if len(own := clusters[index][~taken[clusters[index]]]) >= MIN_POINTS:
            parts[FIXED[kinds[index]]].append(own)
    parts["building"] = join_facades(parts["building"], points, sweep)
    parts["tree"] = split_trees(parts["tree"], points)
    return [
        _Thing(label, 1.0, own)
        for label, each in parts.items()
        for own in each
        if label == "pole" or (len(own) >= MIN_FIXED_POINTS and _span(points.xyz.take(own, 0)) > MIN_SPANS[label])
    ]


def _span(xyz: Array) -> float:
    return float(2 * cv2.minEnclosingCircle(xyz[:, :2].astype(np.float32))[1])


def _detections(things: list[_Thing], points: Standing, sweep: Sweep) -> list[Detection]:
    """Outline and sample things in the world's coordinates."""
    counts, members = np.array([len(each.members) for each in things]), np.concatenate([t.members for t in things])
    starts, z = np.cumsum(counts) - counts, points.xyz[members, 2]
    floors, tops = np.add.reduceat(z - points.height[members], starts) / counts, np.maximum.reduceat(z, starts)
    some = members[starts[:, None] + np.arange(SAMPLES) * counts[:, None] // SAMPLES]
    samples, heights = points.xyz[some] + sweep.origin, points.height[some]
    probes, is_probe = (
        np.dstack([samples[..., :2], heights]),
        (heights > MIN_PROBE_HEIGHT) & (heights < MAX_PROBE_HEIGHT),
    )
    rings = [_outline(each, points) for each in things]
    owners = np.repeat(np.arange(len(rings)), [len(ring) for ring in rings])
    outlines = shapely.polygons(shapely.linearrings(np.concatenate(rings) + sweep.origin[:2], indices=owners))
    found = []
    for i, (label, belief, own, box) in enumerate(things):
        floor, top = (floors[i], tops[i]) if box is None else (box.bottom, box.top)
        score = belief * BEST_SCORE * (len(own) + PRIOR_POINTS) / (len(own) + 2 * PRIOR_POINTS)
        measures = outlines[i], float(floor + sweep.origin[2]), float(top + sweep.origin[2]), score
        found.append(Detection(label, *measures, points.rows[own], samples[i], probes[i, is_probe[i]]))
    return found


def _outline(thing: _Thing, points: Standing) -> Array:
    """Return the ring around a thing: a vehicle's box, a concave hull if it is long and bends, else the convex one."""
    if thing.box is not None:
        return thing.box.footprint
    xy = points.xyz.take(thing.members, 0)[:, :2]
    hull = cv2.convexHull(xy.astype(np.float32))
    width, length = sorted(cv2.minAreaRect(hull)[1])
    if length < LONG or width < 2 * OUTLINE_CELL or thing.label == "tree":
        return np.asarray(cv2.convexHull((hull + _CORNERS).reshape(-1, 2))[:, 0])
    cells = (np.round(xy / OUTLINE_CELL).astype(np.int64) + 2048) @ (1, 4096)
    concave = shapely.concave_hull(shapely.linestrings(xy[first_of_each(cells)]), CONCAVITY)
    ring = cv2.approxPolyDP(shapely.get_coordinates(concave).astype(np.float32), 2 * MARGIN, closed=True)[:, 0]
    band = shapely.linestrings(np.vstack([ring, ring[:1]])).buffer(2 * MARGIN, join_style="mitre", mitre_limit=1.5)
    return np.asarray(shapely.get_coordinates(band.exterior))
