"""Approach poses in synthetic rooms, towns and costmaps, checked with shapely."""

import math
from dataclasses import replace

import numpy as np
import pytest
import shapely

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.io.datasets.demo_scenes import CRS, Town
from cityvg_ros.navigation.approach import ApproachPlanner, RobotState
from cityvg_ros.navigation.occupancy import read_costmap
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import MapInfo, Scene
from cityvg_ros.scene.model.vocabulary import vocabulary

RADIUS = 0.3


def thing(label, center, size, yaw=0.0, **fields):
    box = Boxes.of(center, size, yaw)
    return SceneObject(0, label, box, box.bounds, category=vocabulary().category_of(label), **fields)


def wall(x, y, length, width):
    return thing("wall", (x, y, 1.2), (length, width, 2.4))


ROOM = [wall(0, 4, 8, 0.1), wall(0, -4, 8, 0.1), wall(4, 0, 0.1, 8), wall(-4, 0, 0.1, 8)]


def approach(target, others=(), robot=None, costmap=None, radius=RADIUS, **fields):
    robot_state = RobotState(None if robot is None else np.array([*robot, 0.0]), costmap)
    return ApproachPlanner(Scene([target, *others], **fields), radius, 1.5).to(target, robot_state)


def shape(each):
    return shapely.Polygon(each.outline[0], each.outline[1:])


def check(pose, target, obstacles, radius=RADIUS):
    at = pose.position[:2]
    assert min(shape(each).distance(shapely.Point(at)) for each in (target, *obstacles)) >= radius
    ray = shapely.LineString([at, at + 100 * np.array([math.cos(pose.yaw), math.sin(pose.yaw)])])
    assert ray.intersects(shape(target))


def turned(yaw, x, y):
    cos, sin = math.cos(yaw), math.sin(yaw)
    return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]])


def costmap(obstacles, pose=None, cell=0.05, side=16, inflated=False, unknown=None):
    """As Nav2 would publish it."""
    pose, count = turned(0, -side / 2, -side / 2) if pose is None else pose, round(side / cell)
    middles = (np.indices((count, count))[::-1].reshape(2, -1).T + 0.5) * cell @ pose[:2, :2].T + pose[:2, 3]
    apart = np.min([each.box.distance_to(middles) for each in obstacles], 0)
    values = np.where(apart <= RADIUS, 99, 98 * np.exp(-3 * np.maximum(apart - RADIUS, 0))) * inflated
    values[apart <= cell / 2] = 100
    if unknown:
        values[unknown(middles)] = -1
    return read_costmap(values.astype(np.int8), count, count, cell, RADIUS).moved(pose)


def test_in_cluttered_rooms_a_pose_is_clear_faces_the_object_and_can_be_driven_to():
    rng, posed = np.random.default_rng(0), 0
    for trial in range(40):
        radius, shift = rng.uniform(0.15, 0.45), turned(rng.uniform(-3, 3), *rng.uniform(-1, 1, 2) * (trial % 2) * 5e6)
        sizes = rng.uniform(0.2, 1.6, (14, 3))
        boxes = [thing("box", (*rng.uniform(-3.3, 3.3, 2), size[2] / 2), size, rng.uniform(0, 3)) for size in sizes]
        target, *others = things = [each.moved(shift) for each in (*boxes, *ROOM)]
        floor, solid = (
            shape(thing("floor", (0, 0, 0), (8, 8, 0)).moved(shift)),
            shapely.union_all([*map(shape, things)]),
        )
        robot = floor.difference(solid.buffer(radius + 0.1)).representative_point()
        if pose := approach(target, others, robot.coords[0], radius=radius).pose:
            posed += 1
            check(pose, target, others, radius)
            (way,) = [part for part in shapely.get_parts(floor - solid.buffer(radius - 0.08)) if part.contains(robot)]
            assert way.contains(shapely.Point(pose.position[:2]))
    assert posed >= 30


@pytest.mark.parametrize("inflated", [False, True])
def test_any_costmap_gives_the_side_that_the_robot_can_reach(inflated):
    rng, counter = np.random.default_rng(1), thing("counter", (0, 0, 0.45), (0.6, 2, 0.9))
    barrier = [wall(0, 7, 0.2, 12), wall(0, -7, 0.2, 12)]
    for side in (-1, 1, -1, 1):
        pose = turned(rng.uniform(-3, 3), *rng.uniform(-1, 1, 2)) @ turned(0, -6, -6)
        grid = costmap([counter, *barrier], pose, rng.uniform(0.05, 0.1), 12, inflated)
        found = approach(counter, robot=(3 * side, 1), costmap=grid).pose
        check(found, counter, barrier)
        assert 0 < side * found.position[0] < 1.2


def test_inflation_closes_no_door_and_a_shut_room_has_no_pose():
    for door, is_open, y in ((0.8, True, 2), (0.5, False, 0)):  # the second is in plain view through the slit
        table, cup = thing("table", (2, y, 0.37), (1, 1, 0.74)), thing("cup", (2, y, 0.8), (0.1, 0.1, 0.1))
        walls = [wall(1, side * (5 + door / 2), 0.2, 10) for side in (-1, 1)]
        for inflated in (False, True):
            result = approach(cup, [table], (-3, 2), costmap([table, *walls], inflated=inflated))
            assert (result.pose is not None, "robot can reach" in result.remark) == (is_open, not is_open)
            if is_open:
                check(result.pose, cup, [table, *walls])
                assert result.pose.position[0] > 1


def test_unknown_cells_are_not_free_and_a_table_top_counts_though_the_costmap_lacks_it():
    table, cup = thing("table", (0, 0, 0.37), (2, 2, 0.74)), thing("cup", (0, 0, 0.8), (0.1, 0.1, 0.1))
    pose = approach(cup, [table], costmap=costmap(ROOM, unknown=lambda xy: xy[:, 1] < 1.2)).pose
    check(pose, cup, [table])
    assert pose.position[1] >= 1.2 + RADIUS
    assert "no free ground" in approach(cup, costmap=costmap(ROOM, unknown=lambda xy: xy[:, 1] < 3)).remark
    assert "where the robot is" in approach(cup, robot=(30, 0), costmap=costmap(ROOM)).remark


def test_a_picture_is_never_approached_from_behind_its_wall():
    picture, partition = thing("picture", (0.07, 0, 1.5), (0.04, 0.8, 0.6)), wall(0, 0, 0.1, 8)
    assert approach(picture, [*ROOM, partition], (-2, 0)).pose is None
    around = approach(picture, [*ROOM, wall(0, 0, 0.1, 4)], (-1, 0)).pose
    assert around.position[0] > 0


def sampled(*things):
    """The surfaces of boxes, and a floor."""
    points = [np.mgrid[-3:3:0.04, -2:2:0.04, 0:1].reshape(3, -1).T]
    for each in things:
        points.append(np.mgrid[tuple(slice(low, high, 0.04) for low, high in each.bounds.T)].reshape(3, -1).T)
    return np.concatenate(points)


def test_in_a_cloud_the_pose_is_on_seen_floor_and_on_the_cameras_side_of_a_wall():
    seen = {"floor": 0.0, "seen_from": np.array([-2.5, 0, 1]), "source": "camera"}
    picture, partition = thing("picture", (0, 0, 1.4), (0.16, 0.8, 0.6), **seen), wall(0, -0.5, 0.1, 3)
    stool = thing("stool", (-0.8, 0, 0.25), (0.5, 0.5, 0.5))
    cloud = sampled(partition, stool)
    for robot in (None, (1, 0)):
        pose = approach(picture, robot=robot, cloud=cloud).pose
        assert np.linalg.norm(cloud[cloud[:, 2] > 0.1, :2] - pose.position[:2], axis=1).min() >= RADIUS
        assert (pose.position[0] < 0, pose.position[2]) == (True, 0)
    assert approach(picture, robot=(1, 0), cloud=sampled(wall(0, 0, 0.1, 9))).pose is None
    assert "no free ground" in approach(picture, cloud=cloud[cloud[:, 2] > 0.1]).remark
    assert approach(replace(picture, floor=None), cloud=cloud).pose is None
    assert "origin" in approach(picture, cloud=cloud, info=MapInfo(misplaced="it is 2 m off")).remark


def test_specks_close_no_way_and_raw_returns_are_avoided_where_there_is_a_choice():
    cabinet = thing("cabinet", (2.6, 0, 0.5), (0.6, 0.6, 1), floor=0.0, source="camera")
    specks = np.array([(0, y, 0.8) for y in np.arange(-2, 2, 0.4)])
    scene, robot = Scene([cabinet], cloud=np.concatenate([sampled(cabinet), specks])), RobotState(np.array([-2, 0, 0]))

    def place(returns):
        return ApproachPlanner(scene, RADIUS, 1.5, lambda: returns).to(cabinet, robot).pose.position

    best = place(np.empty((0, 3)))
    assert np.linalg.norm(place(np.array([[*best[:2], 0.5]])) - best) >= RADIUS
    assert (place(sampled() + np.array([0, 0, 0.5])) == best).all()


def test_a_table_that_a_few_objects_took_for_the_floor_is_not_stood_on():
    table = thing("table", (0, 0, 0.8), (2, 2, 0.04), floor=0.0, source="camera")
    lamp = thing("ceiling light", (0, 0, 3.2), (0.3, 0.3, 0.1), floor=0.8, source="camera")
    pose = approach(lamp, [table, replace(table, id=1)], cloud=sampled(table)).pose
    check(pose, lamp, [table])


def test_in_a_town_every_pose_is_on_dry_ground_and_off_the_roofs():
    things = Town(seed=3).objects
    approaches = ApproachPlanner(Scene(things, MapInfo(crs=CRS)), RADIUS, 1.5)
    solid = [each for each in things if each.category != "ground"]
    for target in things:
        pose = approaches.to(target, RobotState()).pose
        check(pose, target, solid)
        assert shape(target).distance(shapely.Point(pose.position[:2])) < 4
        assert pose.position[2] == pytest.approx(target.box.bottom, abs=1)

    hall, lake = (next(each for each in things if each.label == label) for label in ("building", "lake"))
    for stranded in (thing("vent", hall.box.center, (1, 1, 1)), thing("boat", lake.box.center, (3, 1, 1))):
        assert approach(stranded, things, info=MapInfo(crs=CRS)).pose is None
    far = approach(hall, things, hall.box.center[:2] + 300, info=MapInfo(crs=CRS))
    assert (far.pose is not None, "too far off" in far.remark) == (True, True)


@pytest.mark.parametrize(
    ("width", "height", "cell", "cause"), [(3, 3, 0.1, "4 values"), (2, 2, 0, "resolution"), (9000, 9000, 1, "limit")]
)
def test_a_bad_costmap_is_named(width, height, cell, cause):
    with pytest.raises(InputError, match=cause):
        read_costmap(np.zeros(4, np.int8), width, height, cell, RADIUS)
