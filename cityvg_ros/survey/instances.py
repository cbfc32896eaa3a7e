"""What an instance's own points say of it. From above, a car under a tree would be as tall and as green as the tree."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.outlines import polygons_of
from cityvg_ros.scene.points import Points
from cityvg_ros.survey.raster import CELL

SKIN = 0.005  # metres around the points, so that even a picture on a wall has a volume
LEAST_CONCAVE = 6.0  # metres; anything shorter gets a convex outline


@dataclass(frozen=True, eq=False)
class Body:
    count: int
    low: float
    high: float
    color: Array | None  # (3,) the median of each chunk, averaged over them

    @staticmethod
    def of(points: Points) -> Body:
        z, color = points.xyz[:, 2], None if points.color is None else np.median(points.color, 0)
        return Body(len(z), float(z.min()) - SKIN, float(z.max()) + SKIN, color)

    def joined(self, other: Body) -> Body:
        colored = [body for body in (self, other) if body.color is not None]
        colors = np.array([body.color for body in colored])
        color = np.average(colors, 0, [body.count for body in colored]) if colored else None
        return Body(self.count + other.count, min(self.low, other.low), max(self.high, other.high), color)


def add_bodies(bodies: dict[int, Body], points: Points) -> None:
    for id_, rows in grouped(points):
        body = Body.of(points[rows])
        bodies[id_] = bodies[id_].joined(body) if id_ in bodies else body


def grouped(points: Points) -> Iterator[tuple[int, Array]]:
    """Each instance's id, and the rows of its points."""
    if (ids := points.instances) is None or not len(chosen := np.flatnonzero(ids >= 0)):
        return
    chosen = chosen[np.argsort(ids[chosen], kind="stable")]
    for rows in np.split(chosen, np.flatnonzero(np.diff(ids[chosen])) + 1):
        yield int(ids[rows[0]]), rows


def outlines(xy: Array, corner: Array) -> list[shapely.Polygon]:
    """Around (N, 2) float32 places that count from `corner`. They reach just as far as the outermost of those."""
    outermost = cv2.convexHull(np.ascontiguousarray(xy)).reshape(-1, 2)
    hull = shapely.multipoints(outermost + corner).convex_hull
    if np.ptp(outermost, axis=0).max() > LEAST_CONCAVE:
        thinned = xy[np.unique(np.floor(xy / CELL) @ (1, 1e4), return_index=True)[1]]
        concave = shapely.concave_hull(shapely.multipoints(np.concatenate([thinned, outermost]) + corner), 0.15)
        hull = hull.intersection(concave.buffer(CELL / 2, quad_segs=1)) if hull.area else hull
    return polygons_of(hull.buffer(SKIN, cap_style="square", join_style="mitre", mitre_limit=2))
