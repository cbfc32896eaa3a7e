"""What stands in a room, as a LiDAR alone sees it. Its shape does not tell a sofa from a crate, so it has no name."""

from __future__ import annotations

import cv2
import numpy as np
import shapely

from cityvg_ros.geometry import filters
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.lidar.detection import MARGIN, MIN_PROBE_HEIGHT, SAMPLES, Detection
from cityvg_ros.mapping.lidar.sweep import Sweep, polar_cells
from cityvg_ros.scene.model.vocabulary import ANYTHING

REACH = 8.0  # metres within which things are looked for
CELL = 0.1  # metres, of the plan in which they are clustered
LOWEST = 0.15  # metres over the floor from which a point is a thing's
TALLEST = 1.9  # metres; a column of points that goes higher is a wall or a pillar
UNDER_TALLEST = 0.4  # metres under that height from which a column must rise, or it is a lamp or a beam
SECTORS = 360  # in each of which the farthest points are a wall
WALL_GAP = 0.25  # metres from a wall within which points are left to it
MIN_POINTS = 20
SCORE = 0.5


def detect_furniture(sweep: Sweep, head_room: float) -> list[Detection]:
    """Cluster in plan what stands between the floor and head height, away from walls."""
    rows = np.flatnonzero((sweep.height > LOWEST) & (sweep.xyz[:, 2] < head_room))
    xyz, height = sweep.xyz[rows], sweep.height[rows]
    sector, ranges, farthest = polar_cells(xyz[:, :2], SECTORS)[0], np.hypot(xyz[:, 0], xyz[:, 1]), np.zeros(SECTORS)
    np.maximum.at(farthest, sector, ranges)
    side = round(2 * REACH / CELL) + 1
    cells = ((xyz[:, :2] + REACH) / CELL).astype(int).clip(0, side - 1) @ (side, 1)

    def drawn(is_chosen: Array) -> Array:
        return np.asarray(np.bincount(cells[is_chosen & (ranges < REACH)], minlength=side**2).reshape(side, side) > 0)

    is_low = height < TALLEST
    columns = drawn(~is_low) & drawn(is_low & (height > TALLEST - UNDER_TALLEST))
    walls = filters.grow(columns | drawn(ranges > farthest[sector] - CELL), WALL_GAP / CELL)
    is_own = is_low & (ranges < REACH) & ~walls.ravel()[cells]
    labels = cv2.connectedComponents(drawn(is_own).view(np.uint8))[1].ravel()[cells] * is_own
    large = np.flatnonzero(np.bincount(labels)[1:] >= MIN_POINTS) + 1 if len(labels) else ()
    return [_detection(sweep, rows[labels == label]) for label in large]


def _detection(sweep: Sweep, rows: Array) -> Detection:
    xyz, some = sweep.xyz[rows] + sweep.origin, np.arange(SAMPLES) * len(rows) // SAMPLES
    outline = shapely.convex_hull(shapely.multipoints(xyz[:, :2])).buffer(MARGIN / 2, quad_segs=1)
    probes = np.column_stack([xyz[some, :2], sweep.height[rows[some]]])
    floor, top = float(np.median(xyz[:, 2] - sweep.height[rows])), float(xyz[:, 2].max())
    return Detection(ANYTHING, outline, floor, top, SCORE, rows, xyz[some], probes[probes[:, 2] > MIN_PROBE_HEIGHT])
