"""Crowded synthetic streets: single sweeps, a drive, and a drive's sweeps merged into one cloud."""

from collections import Counter
from contextlib import closing
from dataclasses import replace

import drives
import laspy
import numpy as np
import pytest
import street
from avenues import LIDARS, Avenue
from lidar_maps import TENTH, found, objects
from roadside import RED, STREET, Thing, lidar_pose, sweep

from cityvg_ros import pipeline
from cityvg_ros.config import LidarConfig
from cityvg_ros.mapping.lidar.mapper import LidarMapper
from cityvg_ros.mapping.lidar.street_survey import is_street_level
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.storage import object_store, point_store
from cityvg_ros.scene.storage.database import MapFile

HERE = lidar_pose(0)


@pytest.fixture
def file(tmp_path):
    with closing(MapFile(tmp_path / "map")) as opened:
        yield opened


def test_most_cars_of_streets_that_the_classifier_never_saw_are_found(tmp_path):
    counts = Counter()
    for seed, lidar in enumerate(LIDARS.values(), 7000):
        counts.update(drives.drive(tmp_path / str(seed), Avenue(seed, length=80), lidar, [0]))
    assert counts["car found"] > 0.75 * counts["car"] > 20
    assert counts["person found"] > 0.4 * counts["person"] > 2
    assert counts["car false"] <= len(LIDARS)


@pytest.mark.parametrize("backdrop", [Thing("bush", -10, 5.7, (36, 1.2, 2.2)), Thing("fence", -10, 5.15, (36, 0.1, 2))])
def test_a_car_is_cut_from_the_hedge_or_fence_that_it_is_parked_at(file, backdrop):
    car, tree = replace(STREET[0], x=-8), Thing("tree", -14, 6, (5, 5, 7))
    LidarMapper(file, LidarConfig()).integrate(sweep([car, backdrop, tree], HERE, beams=64), HERE, 0)
    assert street.iou(found(file, car).box, car.box) > 0.5
    assert all(thing.box.size[0] < 10 for thing in objects(file, "tree"))


def test_a_facade_that_shadows_cut_is_one_building_and_its_neighbour_another(file):
    houses = [Thing("building", -10, 19, (24, 10, 10)), Thing("building", 14, 19, (12, 10, 10))]
    poles = [Thing("pole", x, 4, (0.2, 0.2, 6)) for x in (-4, -1.5)]
    LidarMapper(file, LidarConfig()).integrate(sweep(houses + poles, HERE), HERE, 0)
    assert [round(found(file, house).box.size[0] / house.size[0], 1) for house in houses] == [1, 1]


def test_two_vehicles_in_one_place_become_one(file):
    LidarMapper(file, LidarConfig()).integrate(sweep(STREET[:1], HERE), HERE, TENTH)
    car = found(file, STREET[0])
    shift = np.eye(4)
    shift[0, 3] = 1.5
    with file.transaction() as revision:
        object_store.add_objects(file.connection, revision, [car.moved(shift)])
    LidarMapper(file, LidarConfig()).integrate(sweep(STREET[:1], HERE), HERE, 2 * TENTH)
    assert [thing.id for thing in objects(file)] == [car.id]


def test_a_drives_merged_cloud_gives_its_cars_and_people_once(tmp_path):
    avenue, places = Avenue(7001, length=70), np.arange(-20, 21, 8)
    xyz, owners = avenue.merged(places, LIDARS["40 beams"])
    xyz[:, 0] += (shift := 150)  # onto the border of two tiles
    cloud = laspy.convert(laspy.read(path := drives.write_las(tmp_path / "drive.las", xyz)), point_format_id=7)
    cloud.red, cloud.green, cloud.blue = np.where(owners >= 0, np.c_[[*RED]], 90) * 257
    cloud.write(path)
    sizes = []
    for _ in range(2):
        count = pipeline.map([path], tmp_path / "map").objects
        with closing(MapFile(tmp_path / "map")) as file:
            sizes.append((count, point_store.count_points(file.connection)))
    assert sizes[0] == sizes[1], "a second time adds nothing"
    scene, offset = load_scene(tmp_path / "map"), drives.UTM + np.array([shift, 0, 0])
    counts = drives.tally(scene.objects, avenue, drives.returns_of(avenue, owners), places, offset)
    assert counts["car found"] > 0.7 * counts["car"] > 4
    assert counts["person found"] >= 5 > counts["person false"]
    assert (counts["car twice"], counts["car false"] <= 2, scene.info.crs) == (0, True, "EPSG:32633")
    assert {thing.color for thing in scene.objects if thing.label == "car"} == {RED}


def test_a_survey_from_the_air_and_a_hall_are_not_from_the_street():
    random = np.random.default_rng(0)
    floor = random.uniform((0, 0, 0), (40, 40, 0.05), (40_000, 3))
    walls = random.uniform((0, 0, 0), (40, 0, 3), (30_000, 3)) + np.outer(random.integers(3, size=30_000), (0, 20, 0))
    roofs = floor + np.outer(floor[:, 0] > 30, (0, 0, 8))
    clouds = [floor, walls], [roofs], [floor, walls, floor + np.array([0, 0, 3])]
    assert [is_street_level(np.concatenate(parts)) for parts in clouds] == [True, False, False]
