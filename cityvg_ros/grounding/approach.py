"""Where a robot can stand to face an object: on floor that the map has seen, clear of all that it has seen."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import distance_transform_edt

from cityvg_ros.grounding.answer import Pose
from cityvg_ros.scene.scene import Scene

CELL = 0.1
SEARCH = 1.5  # metres beyond the robot's radius
STEP_HEIGHT = 0.1
ROBOT_HEIGHT = 1.5
MAX_SIDE = 100.0  # metres


def approach_pose(scene: Scene, row: int, robot_radius: float) -> Pose | None:
    """None when no such place is known. It does not check that a path leads there."""
    box, reach = scene.boxes[row], robot_radius + SEARCH
    low, high = scene.bounds[row, 0, :2] - reach, scene.bounds[row, 1, :2] + reach
    floor = scene.objects[row].floor
    if floor is None or not len(scene.cloud) or (high - low).max() > MAX_SIDE:
        return None
    x, y = scene.cloud[:, 0], scene.cloud[:, 1]
    points = scene.cloud[(x > low[0]) & (x < high[0]) & (y > low[1]) & (y < high[1])]
    height, cells = points[:, 2] - floor, ((points[:, :2] - low) / CELL).astype(int)
    free = np.zeros(((high - low) / CELL).astype(int) + 3, bool)  # with a border that is never free
    free[tuple(cells[np.abs(height) <= STEP_HEIGHT].T + 1)] = True
    free[tuple(cells[(height > STEP_HEIGHT) & (height < ROBOT_HEIGHT)].T + 1)] = False
    places = low + (np.argwhere(distance_transform_edt(free) * CELL >= robot_radius + 0.71 * CELL) - 0.5) * CELL
    distance = box.distance_to(places)
    # The camera saw the object from its side, so no wall is in between.
    seen_side = (places - box.center[:2]) @ (scene.seen_from[row] - box.center[:2]) > 0
    usable = np.flatnonzero((distance >= robot_radius) & seen_side)
    if not len(usable):
        return None
    cost = (
        distance
        + 0.3 * np.linalg.norm(places - box.center[:2], axis=1)
        + 0.1 * np.linalg.norm(places - scene.seen_from[row], axis=1)
    )
    place = places[usable[cost[usable].argmin()]]
    east, north = box.center[:2] - place
    return Pose(np.array([*place, floor]), float(np.arctan2(north, east)))
