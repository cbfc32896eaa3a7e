"""Conversions between polygons, masks and boxes."""

from __future__ import annotations

import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes

TRACE_TOLERANCE = 0.75  # cells by which a traced outline is simplified


def rings_of(polygon: shapely.Polygon) -> tuple[Array, ...]:
    """Return a polygon's outline and then its holes, none of them closed."""
    return tuple(shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(polygon))


def polygons_of(shape: shapely.Geometry, least_area: float = 0.0) -> list[shapely.Polygon]:
    parts = shapely.get_parts(shapely.get_parts(shape))
    return [part for part in parts if part.geom_type == "Polygon" and part.area > least_area]


def box_around(polygon: shapely.Polygon, bottom: float, top: float) -> tuple[Boxes, Array]:
    """Return the minimum-area upright box, with its length along its own x, and the (2, 3) bounds."""
    bounds = np.column_stack([np.reshape(polygon.bounds, (2, 2)), (bottom, top)])
    local = shapely.transform(polygon, lambda points: points - bounds[0, :2])
    corners = shapely.get_coordinates(shapely.oriented_envelope(local))[:4] + bounds[0, :2]
    length, width = sorted(np.diff(corners[:3], axis=0), key=lambda side: -np.hypot(*side))
    size, yaw = (np.hypot(*length), np.hypot(*width), top - bottom), np.arctan2(length[1], length[0]) % np.pi
    return Boxes.of((*corners.mean(0), (bottom + top) / 2), size, yaw), bounds


def trace(mask: Array, corner: Array, cell: float) -> list[shapely.Polygon]:
    """Trace a mask's patches as polygons. Its first cell has its least x and y at `corner`; rows run along y."""
    import cv2

    contours, family = cv2.findContours(mask.astype(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(contour[:, 0] + 0.5) * cell + corner for contour in contours]
    patches = []
    for index, ring in enumerate(rings):
        if family[0, index, 3] < 0 and len(ring) > 2:
            holes = [rings[i] for i in np.flatnonzero(family[0, :, 3] == index) if len(rings[i]) > 2]
            patch = shapely.make_valid(shapely.Polygon(ring, holes)).simplify(TRACE_TOLERANCE * cell)
            patches += polygons_of(patch.buffer(cell / 2, join_style="mitre", mitre_limit=2))
    return patches
