"""A LiDAR gives a plain camera's pictures their depth, and the two give one entry for each thing."""

from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
from rgbd_maps import best_match, builder_of
from roadside import CAMERA, LIDAR_FROM_CAMERA, STREET, cast, lidar_pose, picture
from roadside import sweep as street_sweep
from room import THINGS, look, orbit, render, sweep
from rooms import SECOND

from cityvg_ros import pipeline
from cityvg_ros.geometry.boxes import Boxes, bounds_iou
from cityvg_ros.io.ros.feeds import Picture
from cityvg_ros.mapping.builder.recordings import map_recording
from cityvg_ros.mapping.lidar.picture_depth import GatheredPoints
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.model.sensor_data import no_depth
from cityvg_ros.scene.storage.database import MapFile


def errors(places_and_things):
    gathered, frame = GatheredPoints(), render(look((0, 0, 1.2), (2.6, 0, 0.6)), stamp_ns=10 * SECOND)
    for second, (place, things) in enumerate(places_and_things, 11 - len(places_and_things)):
        points, pose = sweep(place, things)
        gathered.add(points.xyz, pose, second * SECOND, 0.5, 60)
    depth = gathered.depth_of(replace(frame, depth=no_depth(frame.color)))
    truth = cv2.resize(frame.depth, depth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return (depth > 0).mean(), (np.abs(depth / truth - 1)[depth > 0] > 0.05).mean()


def test_depth_is_dense_and_hides_what_the_lidar_saw_from_elsewhere():
    covered, wrong = errors([((1.2, 2, 0.7), THINGS), ((1, -2, 0.7), THINGS), ((0, 0, 0.7), THINGS)])
    assert covered > 0.85 and wrong < 0.04


def test_someone_who_has_walked_on_leaves_no_depth():
    walker = {"walker": (Boxes.of((2, 0, 0.6), (0.3, 0.9, 1.2)), (0, 0, 0))}
    assert errors([((-0.3, 0, 0.7), THINGS | walker), ((0, 0, 0.7), THINGS)])[1] < 0.04


def test_a_lidar_and_a_plain_camera_map_the_things_of_a_room(tmp_path, perception):
    readings = []
    for frame in orbit():
        readings.append((*sweep((*frame.world_from_camera[:2, 3], 1.0)), frame.stamp_ns))
        readings.append(Picture(replace(frame, depth=no_depth(frame.color)), has_depth=False))
    with closing(MapFile(tmp_path / "map")) as file:
        assert map_recording(builder_of(file, perception), readings) >= 3
    scene = load_scene(file.path)
    for box, paint in THINGS.values():
        thing, iou = best_match(replace(scene, objects=scene.hypotheses), box.bounds)
        assert iou > 0.5 and np.abs(np.subtract(thing.color, paint)).max() < 40
    assert {thing.source for thing in scene.objects} <= {"camera"}


def test_a_car_that_a_depth_camera_sees_too_is_listed_once(tmp_path, perception):
    readings, car = [], STREET[0].box
    for second, x in enumerate((2, 3, 4), 1):
        pose = lidar_pose(x, 1, 0.5)
        frame = picture(STREET, camera := pose @ LIDAR_FROM_CAMERA, second * SECOND)
        rays = CAMERA.unproject(np.ones(frame.depth.shape)).reshape(-1, 3) @ camera[:3, :3].T
        lengths = np.linalg.norm(rays, axis=1)
        depth = cast(STREET, camera[:3, 3], rays / lengths[:, None], np.random.default_rng(0))[0] / lengths
        readings.append((street_sweep(STREET, pose), pose, frame.stamp_ns))
        readings.append(replace(frame, depth=depth.reshape(frame.depth.shape).astype(np.float32)))
    with closing(MapFile(tmp_path / "map")) as file:
        map_recording(builder_of(file, perception, {"mapping.max_depth": 12}), readings)
        ended = file.connection.execute("SELECT count(*) FROM things WHERE has_ended").fetchone()[0]
    scene = load_scene(file.path)
    on_car = [scene.objects[row] for row in np.flatnonzero(bounds_iou(scene.bounds, car.bounds) > 0.02).tolist()]
    assert ended and [(thing.source, thing.label) for thing in on_car] == [("lidar", "car")]


def test_a_lidar_alone_gives_the_room_and_unnamed_things_to_drive_to(tmp_path):
    places = [(x, y, 0.5) for x, y in ((-1, -2), (-1, 0), (-1, 2), (1, 3.5), (4.5, 3), (4.5, -3.5), (1, -3.5))]
    with closing(MapFile(tmp_path / "map")) as file:
        map_recording(builder_of(file, None), [(*sweep(place), n * SECOND) for n, place in enumerate(places, 1)])
    scene, grounder = load_scene(file.path), pipeline.open_scene(file.path)
    assert [thing.label for thing in scene.objects] == ["object", "object"]
    assert all(best_match(scene, box.bounds)[1] > 0.4 for box, _ in THINGS.values())
    (room,) = scene.rooms
    assert np.ptp(room.bounds, axis=0)[:2] == pytest.approx((8, 9), abs=0.5)
    assert grounder.ground("the sofa").status is pipeline.Status.NOT_FOUND
    tallest = grounder.ground("the tallest object")
    assert tallest.status is pipeline.Status.FOUND and tallest.approach
