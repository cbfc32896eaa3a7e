"""The things in one sweep. Geometry alone decides their broad kind."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.street.clusters import HEAD_ROOM, find_clusters
from cityvg_ros.street.shapes import Shape
from cityvg_ros.street.sweep import Sweep
from cityvg_ros.street.vehicles import as_vehicle, holds, is_two_wheeler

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
