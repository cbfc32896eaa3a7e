"""Bags get the node's origin check and loop closures."""

from dataclasses import replace

import numpy as np
import pytest
from recording import SECOND, camera_records, cloud, header, image, info, make, pose, tf, tf_records, write_bag
from rgbd_maps import SLIP
from roadside import CAMERA, LIDAR_FROM_CAMERA, STREET, lidar_pose, picture, sweep
from room import THINGS, orbit
from rooms import strays

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.geometry.boxes import bounds_iou
from cityvg_ros.geometry.transforms import invert, rigid
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.mapping.builder.origin_check import MisplacedError
from cityvg_ros.mapping.segmentation.perception import Perception
from cityvg_ros.pipeline.read_map import load_scene

OFF = rigid((1.5, 1, 0), (0, 0, 0, 1))  # 1.8 m


@pytest.fixture(autouse=True)
def loaded_once(perception, monkeypatch):
    monkeypatch.setattr(Perception, "of", lambda _: perception)


def interrupt(*_):
    raise KeyboardInterrupt


def moved(frames, motion, seconds=0):
    return [
        replace(f, world_from_camera=motion @ f.world_from_camera, stamp_ns=f.stamp_ns + seconds * SECOND)
        for f in frames
    ]


def with_camera(frames, parent="map"):
    return [*camera_records(frames), *tf_records(frames, parent)]


def with_lidar(places, motion, start, parent="map"):
    for second, x in enumerate(places, start):
        yield "/points", cloud(sweep(STREET, lidar_pose(x), second).xyz, second * SECOND)
        yield "/tf", tf(second * SECOND, (parent, "lidar", motion @ lidar_pose(x)))


@pytest.mark.parametrize("known", ["camera", "lidar"])
def test_a_bag_that_one_sensor_shows_to_be_misplaced_adds_nothing_from_the_other(tmp_path, known):
    first = with_camera(orbit(3)) if known == "camera" else [*with_lidar([0, 1, 2], np.eye(4), 1)]
    pipeline.map(write_bag(tmp_path / "first", first), path := tmp_path / "map")
    before = load_scene(path).info.revision
    camera_start, lidar_start = (200, 100) if known == "camera" else (100, 200)  # the witness comes last
    both = [*with_camera(moved(orbit(3), OFF, camera_start)), *with_lidar([0, 1, 2], OFF, lidar_start)]
    with pytest.raises(MisplacedError, match="the origin no longer agrees"):
        pipeline.map(write_bag(tmp_path / "both", both), path)
    assert load_scene(path).info.revision == before


def path_of(poses, topic):
    stamps = list(poses)
    message = make("nav_msgs/Path", header(stamps[-1] + 1, "map"), [pose(poses[stamp], stamp) for stamp in stamps])
    return topic, message


def drifted_street(topic):
    """A LiDAR that comes back with a slipped pose, and then the true path."""
    slip, places = rigid((1.5, 2.5, 0), (0, 0, 0, 1)), {1: 0, 2: 1, 3: 2, 10: 2, 11: 1}
    records = [*with_lidar([0, 1, 2], np.eye(4), 1), *with_lidar([2, 1], slip, 10)]
    records.append(path_of({second * SECOND: lidar_pose(x) for second, x in places.items()}, topic))
    return records


def test_a_jump_in_a_bag_closes_the_loop_and_the_bag_is_recognised_afterwards(tmp_path):
    truth = [replace(f, stamp_ns=(i + 1) * SECOND) for i, f in enumerate([*orbit(4)[::2], *orbit(4)[1::2]])]
    records = with_camera([*truth[:2], *moved(truth[2:], SLIP)], "odom")
    records += [("/tf", tf(s * SECOND, ("map", "odom", invert(SLIP) if s > 4 else np.eye(4)))) for s in range(1, 7)]
    bag, path = write_bag(tmp_path / "bag", records), tmp_path / "map"
    assert pipeline.map(bag, path).keyframes == 4
    assert not strays(load_scene(path), THINGS)
    assert pipeline.map(bag, path).keyframes == 0


@pytest.mark.parametrize(
    ("topic", "setting", "is_followed"),
    [("/slam/path", "", True), ("/slam/path", "none", False), ("/plan", "", False), ("/plan", "/plan", True)],
)
def test_a_slams_path_in_a_bag_closes_the_loop_and_a_planners_does_not(tmp_path, topic, setting, is_followed):
    records = drifted_street(topic)
    pipeline.map(write_bag(tmp_path / "bag", records), tmp_path / "map", Config.of({"bag.path": setting}))
    cars = [thing for thing in load_scene(tmp_path / "map").objects if thing.label == "car"]
    assert len(cars) == 3 if is_followed else len(cars) > 3


def test_a_loop_closure_loses_no_crop(tmp_path):
    records = drifted_street("/path")
    records += [("/tf_static", tf(0, ("lidar", "optical", LIDAR_FROM_CAMERA))), ("/camera_info", info(CAMERA))]
    for second, x in ((1, 0), (2, 1), (3, 2), (10, 2), (11, 1)):
        color = picture(STREET, lidar_pose(x) @ LIDAR_FROM_CAMERA).color
        records.append(("/image", image(color, "rgb8", second * SECOND)))
    pipeline.map(write_bag(tmp_path / "bag", records), tmp_path / "map", Config.of({"fields.online": "never"}))
    cars = [thing for thing in load_scene(tmp_path / "map").objects if thing.label == "car"]
    red = max(cars, key=lambda thing: bounds_iou(thing.bounds, STREET[0].box.bounds))
    assert (len(cars), red.look is not None) == (3, True)


def test_an_interrupted_bag_gets_its_close_ups_when_it_is_repeated(tmp_path, monkeypatch):
    bag = write_bag(tmp_path / "bag", with_camera(orbit(2)))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MapBuilder, "embed_close_ups", interrupt)
        pipeline.map(bag, tmp_path / "map")
    summary = pipeline.map(bag, tmp_path / "map")
    assert (summary.keyframes, summary.objects > 0) == (0, True)
