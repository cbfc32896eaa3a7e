"""The map's own geometry around an object, seen from above, and whether a wall hides the object from a place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import grown
from cityvg_ros.navigation.obstacles import LEVEL, SIGHT_HEIGHT, STEP_HEIGHT, StoreyGrids
from cityvg_ros.navigation.occupancy import DRAW_ERROR, Grid, Occupancy, distances, overlap
from cityvg_ros.navigation.terrain import Elevation, Terrain
from cityvg_ros.scene.model.landscape import is_collection
from cityvg_ros.scene.model.objects import ROOM_CATEGORY, SceneObject
from cityvg_ros.scene.model.scene import Scene

SIDE = 400  # cells along each side of a plan, at most
CELL_INDOORS = 0.05  # metres
CELL_OUTDOORS = 0.2  # metres
CELLS_PER_RADIUS = 12  # at most; a large robot gets larger cells
FLAT = 0.03  # metres; a box whose top is lower is driven over
CANOPY_HEIGHT = 3.0  # metres; taller vegetation is driven under, but its trunk may be anywhere
MAX_HEIGHT = 6.0  # metres from its floor up to any object
TABLE_HEIGHT = 1.2  # metres from the floor up to a surface that may be taken for a floor
STOREY_HEIGHT = 2.8  # metres below an object within which boxes are on its storey
FLOOR_REACH = 5  # metres around an object within which others tell the height of its floor
FLOOR_GAP = 1.0  # metres of unseen floor, between seen floor, that are driven over
BLIND = 2.0  # metres around a robot in which its camera sees no floor
VERGE = 5.0  # metres of open ground beyond the outermost things outdoors


@dataclass(frozen=True, eq=False)
class FloorPlan:
    occupancy: Occupancy
    heights: Array  # in steps of LEVEL, of what may stand between the robot and the object
    floor: float
    has_cloud: bool
    to_edge_point: Array | None  # metres from each cell to the nearest with a raw depth point
    elevation: Elevation | None

    def height_at(self, xy: Array) -> float:
        """Return the height of the floor or the ground at a place."""
        z = self.elevation.height_at(xy) if self.elevation else np.nan
        return self.floor if np.isnan(z) else z


class FloorPlans:
    """Draws floor plans of one scene, for one robot."""

    def __init__(
        self, scene: Scene, radius: float, height: float, edge_points: Callable[[], Array], terrain: Terrain | None
    ) -> None:
        self._terrain = terrain if terrain and len(scene.objects) and scene.is_outdoors else None
        self._scene, self._radius, self._height, self._load_edge_points = scene, radius, height, edge_points

    def warm(self) -> None:
        """Flatten the cloud now, so that no answer waits for it."""
        scene = self._scene
        if len(scene.cloud) and len(rows := np.flatnonzero(scene.seen_by("camera"))):
            latest = scene.objects[rows[scene.table.column("last_seen_ns")[rows].argmax()]]
            self.around(latest, np.tile(latest.box.center[:2], (2, 1)), None)

    def cell(self, thing: SceneObject) -> float:
        is_close = self._is_in_cloud(thing) or not self._scene.is_outdoors
        return max(CELL_INDOORS if is_close else CELL_OUTDOORS, self._radius / CELLS_PER_RADIUS)

    def around(self, thing: SceneObject, wanted: Array, start: Array | None) -> FloorPlan:
        """Draw a plan that covers the (2, 2) bounds `wanted`, and as much of the way from `start` as fits."""
        cell, has_cloud, floor = self.cell(thing), self._is_in_cloud(thing), self._floor_under(thing)
        window = _window(wanted, start, SIDE * cell)
        known = [wanted, self._storeys.extent if has_cloud else grown(self._scene.extent, VERGE)]
        known += [] if start is None else [grown(np.array([start, start]), BLIND)]
        window = overlap(window, grown(np.array([np.min(known, (0, 1)), np.max(known, (0, 1))]), cell))
        lattice, rows = Grid.over(window, cell), self._rows_in(window)
        level = self._level_of_boxes(thing, rows) if floor is None else floor
        elevation = self._terrain.over(window, self._height) if self._terrain and not has_cloud else None
        if has_cloud:
            free, obstacles, heights, specks = self._storeys.cut(level, window, cell)
            if floor is None:  # what looks like floor may be a table top
                free[:] = 0
            drivable, rows = _drivable(lattice, free, start), rows[~self._scene.seen_by("camera")[rows]]
            free = cv2.morphologyEx(free, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8), borderValue=0)
            free[specks > 0] = 0  # they close no way, but the robot does not stand in one
        else:
            free, obstacles, heights = np.zeros((3, *lattice.shape), np.uint8)
            self._draw_hull(lattice, free, thing, rows, start)
            if elevation:
                middles = lattice.middles(np.moveaxis(np.indices(lattice.shape)[::-1], 0, -1))
                free |= elevation.lattice.sample(elevation.known, middles, False)
                obstacles |= elevation.lattice.sample(elevation.impassable, middles, False)
            drivable = free.copy()
        self._draw_boxes(lattice, thing, rows, level, (free, obstacles, heights))
        occupancy = Occupancy.of(lattice, free > 0, obstacles > 0, drivable > 0, self._radius)
        to_edge_point = None
        if has_cloud and self._edge_points:
            _, solid, _, stray = self._edge_points.cut(level, window, cell)
            to_edge_point = distances(solid | stray > 0) * cell
        return FloorPlan(occupancy, heights, level, has_cloud, to_edge_point, elevation)

    @cached_property
    def _storeys(self) -> StoreyGrids:
        return StoreyGrids(self._scene.cloud, self._height)

    @cached_property
    def _edge_points(self) -> StoreyGrids | None:
        return StoreyGrids(points, self._height) if len(points := self._load_edge_points()) else None

    def _is_in_cloud(self, thing: SceneObject) -> bool:
        return bool(len(self._scene.cloud)) and (thing.source == "camera" or not self._scene.is_outdoors)

    def _rows_in(self, window: Array) -> Array:
        return np.flatnonzero((self._scene.gaps_from(window) <= 0) & ~self._scene.is_room)

    def _floor_under(self, thing: SceneObject) -> float | None:
        """Find the floor's height. In a cloud, nearby objects vote, since each alone may have taken a table for it."""
        if thing.category == ROOM_CATEGORY:
            return float(thing.box.bottom)
        if not self._is_in_cloud(thing):
            return thing.floor
        floors = self._scene.floors[self._rows_in(grown(thing.bounds[:, :2], FLOOR_REACH))]
        floors = floors[(floors < thing.box.bottom + 2 * STEP_HEIGHT) & (floors > thing.box.bottom - MAX_HEIGHT)]
        if not len(floors):
            return None
        return float(np.quantile(floors[floors > floors.max() - TABLE_HEIGHT], 0.5, method="lower"))

    def _level_of_boxes(self, thing: SceneObject, rows: Array) -> float:
        """Estimate the floor's height from the boxes: outdoors the nearest few, indoors the storey's lowest."""
        bottom, bottoms = float(thing.box.bottom), self._scene.bounds[rows, 0, 2]
        if self._scene.is_outdoors:
            apart = np.linalg.norm(self._scene.boxes.center[rows, :2] - thing.box.center[:2], axis=1)
            return min(float(np.median(np.append(bottoms[np.argsort(apart)[:4]], bottom))), bottom)
        on_storey = np.append(bottoms[bottoms > bottom - STOREY_HEIGHT], bottom)
        return min(float(np.quantile(on_storey, 0.1, method="lower")), bottom)

    def _draw_hull(self, lattice: Grid, free: Array, thing: SceneObject, rows: Array, start: Array | None) -> None:
        """Mark the convex hull of the boxes as free, since they do not say where the room or the survey ends."""
        scene, boxes = self._scene, self._scene.boxes[rows]
        corners = [scene.objects[row].rings[0] for row in rows[boxes.is_outlined]]
        corners.append(boxes.footprint[~boxes.is_outlined].reshape(-1, 2))
        corners += [thing.outline[0]] if thing.category == ROOM_CATEGORY else []
        if start is not None:
            corners.append(start + 2 * self._radius * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]]))
        hull = cv2.convexHull(lattice.cells(np.concatenate(corners)).clip(-30_000, 30_000).astype(np.int32))
        cv2.fillConvexPoly(free, hull, 1)
        has_verge = scene.is_outdoors and not scene.is_aerial
        cv2.polylines(free, [hull], True, int(has_verge), round(2 * VERGE / lattice.cell) if has_verge else 1)

    def _draw_boxes(
        self, lattice: Grid, thing: SceneObject, rows: Array, level: float, layers: tuple[Array, Array, Array]
    ) -> None:
        """Draw boxes into the free, obstacle and height layers. Outdoors the ground slopes, so all stand on it."""
        (free, obstacles, heights), scene, boxes = layers, self._scene, self._scene.boxes[rows]
        bottoms = np.zeros(len(rows)) if scene.is_outdoors else boxes.bottom - level
        tops = boxes.size[:, 2] if scene.is_outdoors else boxes.top - level
        holds_it = (np.abs(boxes.to_local(thing.box.center[None, :2])[:, 0]) - boxes.size[:, :2] / 2).max(1) <= 0
        for index in np.argsort(tops):
            other, top = scene.objects[rows[index]], tops[index]
            if other.category == "ground" or (other.category != "water" and top < FLAT):
                continue
            if is_collection(other.label) or (other.label == "stadium" and holds_it[index] and other.id != thing.id):
                continue  # there is open ground within its outline
            rings = other.rings or (boxes.footprint[index],)
            if other.category == "vegetation" and top > CANOPY_HEIGHT:
                lattice.draw(free, rings, 0)
                continue
            if bottoms[index] < self._height:
                lattice.draw(obstacles, rings, 1)
            hides = other.category in ("structure", "building") or not holds_it[index]
            if hides and other is not thing and other.category != "water" and bottoms[index] < SIGHT_HEIGHT:
                lattice.draw(heights, rings, int(min(top, SIGHT_HEIGHT) / LEVEL))


def _window(wanted: Array, start: Array | None, side: float) -> Array:
    both = wanted if start is None else np.array([np.minimum(wanted[0], start), np.maximum(wanted[1], start)])
    middle = (both if np.ptp(both, axis=0).max() < 0.9 * side else wanted).mean(0)
    return grown(np.array([middle, middle]), side / 2)


def _drivable(lattice: Grid, floor: Array, start: Array | None) -> Array:
    """Return the drivable cells: seen floor, the gaps in it, and what lies too near the robot to be seen."""
    gap = np.ones((round(FLOOR_GAP / lattice.cell) | 1,) * 2, np.uint8)
    drivable = floor | cv2.morphologyEx(floor, cv2.MORPH_CLOSE, gap, borderValue=0)
    if start is not None and lattice.holds(cell := lattice.cells(start)):
        cv2.circle(drivable, cell.tolist(), round(BLIND / lattice.cell), 1, cv2.FILLED)
    return np.asarray(drivable)


MIN_WALL_HEIGHT = 1.0  # metres; nothing lower hides an object
MAX_WALL_HEIGHT = 1.3  # metres; everything higher does
WALL_ABOVE_OBJECT = 0.15  # metres by which a wall must top the object, between those two
OUTLINE_ERROR = 0.2  # metres by which a costmap or a wall's box may overlap the face of an object
NICHE = 0.6  # metres before the object, in which the view may be narrower than the robot
VIEW_WIDTH = 0.9  # share of the robot's width that must be clear before that
MAX_STEPS = 400  # samples along one line of sight


class LineOfSight:
    """Tests lines of sight to one object against the walls of a floor plan and a costmap."""

    def __init__(self, thing: SceneObject, plan: FloorPlan, costmap: Occupancy | None, radius: float) -> None:
        self._plan, self._costmap, self._radius = plan, costmap, radius
        self._wall = np.clip(thing.box.top - plan.floor + WALL_ABOVE_OBJECT, MIN_WALL_HEIGHT, MAX_WALL_HEIGHT) / LEVEL
        self._step = min(grid.lattice.cell for grid in (plan.occupancy, costmap) if grid) / 1.5
        self._front = self._in_front_of(thing) if plan.has_cloud else None

    def occlusion(self, places: Array, nearest: Array) -> Array:
        """Measure (N,) how far the object is hidden from (N, 2) places, given its point nearest to each.

        It is 0 where the view is clear, and else the metres by which outlines would have to be wrong for it to be.
        A view through a slit does not count.
        """
        ends = nearest if self._front is None else np.tile(self._front, (len(places), 1))
        lines, lengths = self._along(places, ends), np.maximum(np.hypot(*(ends - places).T), 1e-9)[:, None]
        depth = self._depth(lines)
        if self._front is None:
            depth = np.minimum(depth, np.linalg.norm(lines - ends[:, None], axis=2))
        occlusion = depth.max(1, initial=0)
        rows = np.flatnonzero((occlusion <= OUTLINE_ERROR) & (lengths[:, 0] > NICHE))
        starts, ahead = places[rows], (ends - places)[rows] / lengths[rows]
        for aside in (-VIEW_WIDTH, VIEW_WIDTH):
            shift = aside * self._radius * ahead[:, ::-1] * (-1, 1)
            occlusion[rows[~self.are_clear(starts + shift, ends[rows] - NICHE * ahead + shift)]] = np.inf
        return np.asarray(occlusion)

    def are_clear(self, starts: Array, ends: Array) -> Array:
        """Tell (N,) whether no wall crosses the lines between (N, 2) points."""
        return np.asarray(self._depth(self._along(starts, ends)).max(1, initial=0) <= OUTLINE_ERROR)

    def _along(self, starts: Array, ends: Array) -> Array:
        """Sample (N, S, 2) points that step along one axis at a time, so that none slips through a diagonal wall."""
        steps = min(int(np.abs(ends - starts).max(initial=0) / self._step) + 2, MAX_STEPS)
        shares = np.repeat(np.linspace(0, 1, steps), 2)
        return np.asarray(starts[:, None] + np.stack([shares[1:], shares[:-1]], 1) * (ends - starts)[:, None])

    def _depth(self, xy: Array) -> Array:
        """Measure how much each point blocks a view, in metres: infinite in a wall.

        A costmap has no heights, so its obstacles count by their distance from the things that the map knows.
        """
        own, costmap = self._plan.occupancy, self._costmap
        depth = np.where(own.lattice.sample(self._plan.heights, xy) >= self._wall, np.inf, 0)
        if costmap:
            blocked = costmap.lattice.sample(costmap.to_obstacle, xy, np.inf) == 0
            apart = own.lattice.sample(own.to_obstacle, xy[blocked], np.inf) - DRAW_ERROR * own.lattice.cell
            depth[blocked] = np.maximum(depth[blocked], apart)
        return depth

    def _in_front_of(self, thing: SceneObject) -> Array | None:
        """Find the first open spot toward the camera. A picture's box holds its wall, but this lies on one side."""
        if thing.seen_from is None:
            return None
        line = self._along(thing.box.center[None, :2], thing.seen_from[None, :2])[0]
        walls = np.flatnonzero((self._depth(line) > 0) & (thing.box.distance_to(line) < OUTLINE_ERROR))
        if not len(walls):
            return np.asarray(line[0])
        beyond = line[walls[-1] :]
        return np.asarray(beyond[np.linalg.norm(beyond - beyond[0], axis=1) <= OUTLINE_ERROR][-1])
