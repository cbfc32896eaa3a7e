"""Where a robot can stand to face an object: on free ground, clear by its radius, in sight of it, and within reach."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import shapely
from scipy.ndimage import distance_transform_edt

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import grown
from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.navigation.floor_plan import OUTLINE_ERROR, SIDE, FloorPlan, FloorPlans, LineOfSight
from cityvg_ros.navigation.occupancy import DRAW_ERROR, HALF_DIAGONAL, Grid, Occupancy, overlap
from cityvg_ros.navigation.terrain import Terrain
from cityvg_ros.scene.model.objects import ROOM_CATEGORY, SceneObject
from cityvg_ros.scene.model.scene import Scene

SEARCH_CELLS = 15  # cells of the floor plan beyond the robot's radius within which places are tried
MIN_SEARCH = 1.5  # metres, if those cells are less
PLACES_PER_SIDE = 90  # places that are tried along each side, at most
COMFORT = 0.2  # metres of clearance beyond the radius that are worth standing farther off for
ROOM_DEPTH = 1.2  # metres that a robot goes into a room, if it is that deep
# The cost of a place is its gap to the object in metres, or what it lacks of that depth, plus:
TIGHTNESS_COST = 6  # per metre of that clearance which it lacks
OFF_CENTRE_COST = 0.3  # per metre from the object's centre
TRAVEL_COST = 0.2  # per metre from the start
EDGE_POINT_COST = 100.0  # if a raw depth point is within the robot's radius; it outweighs all others
MAX_STRETCHES = 8  # of a large thing's outline that are tried
SNAP = 1.5  # metres from where the robot or the sensor is, to where a robot could be
CHECKED_BEST = 16  # best places whose view is checked first
CHECKED_SAMPLE = 120  # places whose view is checked if none of those is clear
OCCLUSION_TIE = 0.03  # metres by which two views may differ in how much hides the object
OPEN_AREA = 4.0  # square metres that are taken to be within reach, when nothing says where the robot is
MIN_FACING_COSINE = 0.5  # between the ways to an object's middle and to its nearest edge, for the middle to be faced


@dataclass(frozen=True, eq=False)
class RobotState:
    """The robot's position and costmap, in the map frame, as far as they are known."""

    robot: Array | None = None  # (3,)
    costmap: Occupancy | None = None
    problem: str = ""  # with a costmap that has come; the map's own geometry does not stand in for it


@dataclass(frozen=True, eq=False)
class Approach:
    pose: Pose | None
    remark: str = ""  # why there is none, or what was not checked


@dataclass(frozen=True, eq=False)
class _Places:
    xy: Array  # (N, 2)
    nearest: Array  # (N, 2) the point of the object's footprint that is nearest to each
    regions: Array  # (N,) of the grid

    def __getitem__(self, rows: Array | slice) -> _Places:
        return _Places(self.xy[rows], self.nearest[rows], self.regions[rows])


def no_edge_points() -> Array:
    return np.empty((0, 3))


class ApproachPlanner:
    """Plans approach poses to the objects of one scene, for one robot."""

    def __init__(
        self,
        scene: Scene,
        radius: float,
        height: float,
        edge_points: Callable[[], Array] = no_edge_points,
        terrain: Terrain | None = None,
    ) -> None:
        """`edge_points` gives (P, 3) raw depth points that the cloud may lack. It is called once, when needed."""
        self._scene, self._radius, self._plans = scene, radius, FloorPlans(scene, radius, height, edge_points, terrain)

    def warm(self) -> None:
        self._plans.warm()

    def to(self, thing: SceneObject, robot_state: RobotState, viewpoint: Pose | None = None) -> Approach:
        """Plan the pose from which to face an object, reachable from the robot, else its sensor, else `viewpoint`."""
        if self._scene.info.misplaced:
            return _no_approach("the robot's origin is not known to be the map's")
        if robot_state.problem:
            return _no_approach(robot_state.problem)
        known = [robot_state.robot, thing.seen_from, viewpoint.position if viewpoint else None]
        start = next((at[:2] for at in known if at is not None), None)
        tries = (self._within(wanted, thing, robot_state, start) for wanted in self._surroundings(thing, start))
        first = next(tries)
        return first if first.pose else next((other for other in tries if other.pose), first)

    def _within(self, wanted: Array, thing: SceneObject, robot_state: RobotState, start: Array | None) -> Approach:
        """Plan a pose within the (2, 2) bounds `wanted`."""
        plan, is_robot = self._plans.around(thing, wanted, start), robot_state.robot is not None
        grid, source = robot_state.costmap or plan.occupancy, "costmap" if robot_state.costmap else "map"
        sight = LineOfSight(thing, plan, robot_state.costmap, self._radius)

        is_room = thing.category == ROOM_CATEGORY
        places = self._free_places(thing, wanted, plan, grid, start)
        if not len(places.xy):
            return _no_approach(f"the {source} shows no free ground near it with {self._radius:g} m to spare")
        regions, is_checked = _reachable(grid, sight, start, is_robot, is_cut=not robot_state.costmap)
        if not len(regions):
            return _no_approach(
                f"the {source} shows no free ground where the {'robot is' if is_robot else 'sensor stood'}"
            )
        within_reach = np.isin(places.regions, regions)
        if is_room and not within_reach.any():
            return _no_approach(f"in the {source}, the robot can reach no free ground in it")
        place = places[np.flatnonzero(within_reach)[:1]] if is_room else _best_in_sight(places, within_reach, sight)
        if place is None:
            return _no_approach(f"in the {source}, no free ground that the robot can reach has a view of it")
        remark = "The robot is too far off for its way there to be checked." if is_robot and not is_checked else ""
        return Approach(Pose(np.append(place.xy[0], plan.height_at(place.xy[0])), _heading(thing, place)), remark)

    def _surroundings(self, thing: SceneObject, start: Array | None) -> Iterator[Array]:
        """Yield (2, 2) bounds of the places to try. A large thing has several, from near the start or its middle."""
        cell, outline, bounds = self._plans.cell(thing), thing.outline[0], thing.bounds[:, :2]
        if np.ptp(bounds, axis=0).max() <= (side := SIDE * cell / 2):
            yield grown(bounds, self._search_distance(cell))
            return
        ring = shapely.LinearRing(outline)
        first = ring.project(shapely.Point(thing.box.center[:2] if start is None else start))
        for count in range(min(MAX_STRETCHES, int(ring.length / side))):  # to either side in turn
            focus = shapely.get_coordinates(
                ring.interpolate((first + (count + 1) // 2 * side * (-1) ** count) % ring.length)
            )
            yield grown(overlap(bounds, grown(focus[[0, 0]], side / 2)), self._search_distance(cell))

    def _search_distance(self, cell: float) -> float:
        return self._radius + max(SEARCH_CELLS * cell, MIN_SEARCH)

    def _free_places(
        self, thing: SceneObject, wanted: Array, plan: FloorPlan, grid: Occupancy, start: Array | None
    ) -> _Places:
        """List where the robot fits, best first: near the object, square on, with room, and toward the start."""
        own, radius = plan.occupancy, self._radius
        lattice = Grid.over(wanted, max(own.lattice.cell, np.ptp(wanted, axis=0).max() / PLACES_PER_SIDE))
        lattice.draw(footprint := np.zeros(lattice.shape, np.uint8), thing.outline, 1)
        if is_room := thing.category == ROOM_CATEGORY:  # the robot stands inside it, and keeps off its outline
            footprint = np.pad(1 - footprint[1:-1, 1:-1], 1, constant_values=1)
        rows, columns = distance_transform_edt(footprint == 0, return_distances=False, return_indices=True)
        nearest = lattice.middles(np.stack([columns.ravel(), rows.ravel()], 1))
        xy = lattice.middles(np.indices(lattice.shape)[::-1].reshape(2, -1).T)
        xy = grid.lattice.middles(grid.lattice.cells(xy))  # where its clearance is exact
        gap = np.linalg.norm(xy - nearest, axis=1) - DRAW_ERROR * lattice.cell
        error = DRAW_ERROR if grid is own else HALF_DIAGONAL
        spare = grid.lattice.sample(grid.to_unfree, xy) - error * grid.lattice.cell
        if grid is not own:  # a costmap from a laser scanner has the legs of a table, but not its top
            own_spare = own.lattice.sample(own.to_obstacle, xy) - (DRAW_ERROR + HALF_DIAGONAL) * own.lattice.cell
            spare = np.minimum(spare, own_spare)
        spare, regions = np.minimum(spare, gap) - radius, grid.lattice.sample(grid.regions, xy)
        kept = np.flatnonzero(
            (spare >= 0) & (regions > 0) & (is_room | (gap < self._search_distance(own.lattice.cell)))
        )
        cost = np.maximum(ROOM_DEPTH - gap[kept], 0) if is_room else gap[kept]
        cost += TIGHTNESS_COST * np.maximum(COMFORT - spare[kept], 0)
        cost += OFF_CENTRE_COST * np.linalg.norm(xy[kept] - thing.box.center[:2], axis=1)
        if plan.to_edge_point is not None and grid is own:  # most are strays, but some are cables and chair legs
            clearance = own.lattice.sample(plan.to_edge_point, xy[kept])
            cost += EDGE_POINT_COST * (clearance < radius + DRAW_ERROR * own.lattice.cell)
        if start is not None:
            cost += TRAVEL_COST * np.linalg.norm(xy[kept] - start, axis=1)
        return _Places(xy, nearest, regions)[kept[np.argsort(cost, kind="stable")]]


def _no_approach(cause: str) -> Approach:
    return Approach(None, f"There is no approach pose: {cause}.")


def _reachable(
    grid: Occupancy, sight: LineOfSight, start: Array | None, is_robot: bool, is_cut: bool
) -> tuple[Array, bool]:
    """Return the reachable regions, and whether that is certain. A grid that `is_cut` goes on beyond its edges."""
    regions = grid.regions
    if start is None:
        stride = 1 + max(regions.shape) // SIDE
        areas = np.bincount(regions[::stride, ::stride].ravel(), minlength=2)[1:] * (stride * grid.lattice.cell) ** 2
        return 1 + np.flatnonzero(areas >= min(areas.max(), OPEN_AREA)), False
    if is_cut and not grid.lattice.holds(grid.lattice.cells(start)):
        edges = np.concatenate([regions[0], regions[-1], regions[:, 0], regions[:, -1]])
        return np.unique(edges[edges > 0]), False
    if is_robot and (here := grid.lattice.sample(regions, start[None])).all():
        return here, True
    offsets = np.mgrid[-SNAP:SNAP:41j, -SNAP:SNAP:41j].reshape(2, -1).T
    around = start + offsets[np.argsort(np.linalg.norm(offsets, axis=1), kind="stable")]
    found, first = np.unique(grid.lattice.sample(regions, around), return_index=True)
    first = np.sort(first[found > 0])
    near = around[first][sight.are_clear(np.tile(start, (len(first), 1)), around[first])]
    return grid.lattice.sample(regions, near[: 1 if is_robot else None]), True


def _best_in_sight(places: _Places, within_reach: Array, sight: LineOfSight) -> _Places | None:
    """Choose the best reachable place with a view of the object.

    A rough outline may hide every side a little. But where one side is open, what hides another is a wall.
    """
    ours, others = places[within_reach], places[~within_reach]
    if (is_open := sight.occlusion(ours.xy[:CHECKED_BEST], ours.nearest[:CHECKED_BEST]) == 0).any():
        return ours[np.flatnonzero(is_open)[:1]]
    ours, others = (each[:: len(each.xy) // CHECKED_SAMPLE + 1] for each in (ours, others))
    occlusion = sight.occlusion(ours.xy, ours.nearest)
    least = occlusion.min(initial=np.inf)
    if least > OUTLINE_ERROR or (
        least and sight.occlusion(others.xy, others.nearest).min(initial=np.inf) < least - OCCLUSION_TIE
    ):
        return None
    return ours[np.flatnonzero(occlusion <= least + OCCLUSION_TIE)[:1]]


def _heading(thing: SceneObject, place: _Places) -> float:
    """Face the object's middle, or its nearest edge if the middle lies along it, as with a fence or a river's bend."""
    middle, edge = thing.box.center[:2] - place.xy[0], place.nearest[0] - place.xy[0]
    is_ahead = thing.category == ROOM_CATEGORY or middle @ edge > MIN_FACING_COSINE * np.linalg.norm(
        middle
    ) * np.linalg.norm(edge)
    east, north = middle if is_ahead else edge
    return math.atan2(north, east)
