"""Whether a wall stands between a place and an object. The table that the object lies on is no wall."""

from __future__ import annotations

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.floor_plan import FloorPlan
from cityvg_ros.grounding.occupancy import Occupancy
from cityvg_ros.grounding.storeys import LEVEL
from cityvg_ros.scene.objects import SceneObject

WALL_HEIGHTS = 1.0, 1.3  # metres: nothing lower than the first hides an object, and all above the second does
OUTLINE_ERROR = 0.2  # metres by which a costmap or a wall's box may overlap the face of an object
NICHE = 0.6  # metres before the object, in which the view may be narrower than the robot
MAX_STEPS = 400


class Sightlines:
    def __init__(self, thing: SceneObject, plan: FloorPlan, costmap: Occupancy | None, radius: float) -> None:
        self._plan, self._costmap, self._radius = plan, costmap, radius
        self._wall = np.clip(thing.box.top - plan.floor + 0.15, *WALL_HEIGHTS) / LEVEL
        self._step = min(grid.lattice.cell for grid in (plan.occupancy, costmap) if grid) / 1.5
        self._front = self._in_front_of(thing) if plan.has_cloud else None

    def hindrance(self, places: Array, nearest: Array) -> Array:
        """(N,) for (N, 2) places and the object's point nearest to each: 0 where the view is clear, and else the
        metres by which outlines would have to be wrong for it to be. A view through a slit does not count."""
        ends = nearest if self._front is None else np.tile(self._front, (len(places), 1))
        lines, lengths = self._along(places, ends), np.maximum(np.hypot(*(ends - places).T), 1e-9)[:, None]
        depth = self._depth(lines)
        if self._front is None:
            depth = np.minimum(depth, np.linalg.norm(lines - ends[:, None], axis=2))
        hindrance = depth.max(1, initial=0)
        rows = np.flatnonzero((hindrance <= OUTLINE_ERROR) & (lengths[:, 0] > NICHE))
        starts, ahead = places[rows], (ends - places)[rows] / lengths[rows]
        for aside in (-0.9, 0.9):
            shift = aside * self._radius * ahead[:, ::-1] * (-1, 1)
            hindrance[rows[~self.are_clear(starts + shift, ends[rows] - NICHE * ahead + shift)]] = np.inf
        return np.asarray(hindrance)

    def are_clear(self, starts: Array, ends: Array) -> Array:
        """(N,) for lines between (N, 2) points."""
        return np.asarray(self._depth(self._along(starts, ends)).max(1, initial=0) <= OUTLINE_ERROR)

    def _along(self, starts: Array, ends: Array) -> Array:
        """(N, S, 2) points, which step along one axis at a time, so as to slip between no two cells of a wall."""
        steps = min(int(np.abs(ends - starts).max(initial=0) / self._step) + 2, MAX_STEPS)
        shares = np.repeat(np.linspace(0, 1, steps), 2)
        return np.asarray(starts[:, None] + np.stack([shares[1:], shares[:-1]], 1) * (ends - starts)[:, None])

    def _depth(self, xy: Array) -> Array:
        """Infinite in a wall. A costmap has no heights, so its obstacles count by their distance from known things."""
        own, costmap = self._plan.occupancy, self._costmap
        depth = np.where(own.lattice.sample(self._plan.heights, xy) >= self._wall, np.inf, 0)
        if costmap:
            blocked = costmap.lattice.sample(costmap.room, xy, np.inf) == 0
            apart = own.lattice.sample(own.room, xy[blocked], np.inf) - 1.5 * own.lattice.cell
            depth[blocked] = np.maximum(depth[blocked], apart)
        return depth

    def _in_front_of(self, thing: SceneObject) -> Array | None:
        """The first open spot on the way to the camera. A picture's box holds its wall, but this lies on one side."""
        if thing.seen_from is None:
            return None
        line = self._along(thing.box.center[None, :2], thing.seen_from[None, :2])[0]
        walls = np.flatnonzero((self._depth(line) > 0) & (thing.box.distance_to(line) < OUTLINE_ERROR))
        if not len(walls):
            return np.asarray(line[0])
        beyond = line[walls[-1] :]
        return np.asarray(beyond[np.linalg.norm(beyond - beyond[0], axis=1) <= OUTLINE_ERROR][-1])
