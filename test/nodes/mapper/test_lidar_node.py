"""The mapper's executable with a simulated LiDAR and cameras, over real DDS."""

import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("cityvg_ros.srv", reason="needs ROS 2, which `make setup` installs on x86_64 Linux")

from builtin_interfaces.msg import Time
from lidar_robot import MOUNTS, Robot, car_at
from rclpy.qos import qos_profile_sensor_data
from roadside import BLUE, RED, STREET, lidar_pose
from room import THINGS, orbit
from running_nodes import count, link, says
from tf2_msgs.msg import TFMessage

from cityvg_ros import pipeline
from cityvg_ros.geometry.boxes import bounds_iou
from cityvg_ros.geometry.crs import world_from_map
from cityvg_ros.msg import Grounding
from cityvg_ros.nodes.conversions import FramePublisher
from cityvg_ros.nodes.harness import Harness
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.storage.database import snapshot
from cityvg_ros.scene.storage.edge_store import read_edges

DATUM, CRS = [48.0, 11.0, 500.0, 0.6], "EPSG:32632"


@pytest.fixture
def ros(tmp_path, monkeypatch):
    monkeypatch.setenv("ROS_HOME", str(tmp_path))
    with closing(Harness()) as harness:
        yield harness


def test_a_lidar_maps_and_names_without_any_model(ros, tmp_path):
    settings = {"map": tmp_path / "map", "models.image_text": "no/model", "mapping.transform_wait": 30}
    ros.start("mapper", settings | {"lidar.queue": 2})
    ros.start("grounder", settings)
    robot = Robot(ros)
    assert "no transform from 'base_link'" in robot.name("Dock", in_front=True).message
    for second in range(1, 7):
        robot.sense(second, lidar_pose(0))
        ros.wait(lambda second=second: count(ros, "sweeps_received") == second, "the sweep, ahead of its pose")
    robot.tf.publish(TFMessage(transforms=[link("map", "lidar", lidar_pose(0), Time(sec=sec)) for sec in (1, 6)]))
    ros.wait(lambda: count(ros, "sweeps") + count(ros, "sweeps_skipped") == 6, "the sweeps")
    assert count(ros, "sweeps") >= 2
    ros.wait_until_mapped(keyframes=0)

    robot.locate(7, lidar_pose(2, 4))
    red = car_at(load_scene(tmp_path / "map"), STREET[0])
    ros.wait(lambda: robot.name("Old Betty", in_front=True).id == red.id, "the new pose")
    assert robot.name("Old Betty", id=red.id).success
    ros.wait(lambda: [o.id for o in ros.ask("Old Betty").result.grounding.objects] == [red.id], "the name")
    for reply, cause in ((robot.name("Dock", id=2**64 - 1), "no object"), (robot.name("?", id=red.id), "a letter")):
        assert (reply.success, cause in reply.message) == (False, True)

    robot.sense(7, lidar_pose(2, 4), names="abc")
    ros.wait(lambda: count(ros, "sweeps_rejected") == 1 and says(ros, "mapper", "sweep not mapped: the cloud"), "why")
    assert ros.stop("mapper") == 0
    with snapshot(tmp_path / "map") as connection:
        assert red.id in {edge.target for edge in read_edges(connection)}


def test_cameras_and_a_lidar_extend_a_georeferenced_map(ros, tmp_path):
    depot = (world_from_map(DATUM, CRS) @ (10, -30, 4, 1))[:3].tolist()
    given = {"crs": CRS, "objects": [{"label": "building", "name": "Tern Depot", "center": depot, "size": [8, 8, 8]}]}
    (tmp_path / "given.json").write_text(json.dumps(given))
    pipeline.map([tmp_path / "given.json"], tmp_path / "map")
    settings = {"map": tmp_path / "map", "datum": DATUM, "cameras": "[rig/rear, arm]", "fields.online": "never"}
    ros.start("mapper", settings)
    ros.start("grounder", settings)
    robot = Robot(ros, MOUNTS)
    for second in range(1, 4):
        robot.locate(second, lidar_pose(second))
        robot.sense(second, lidar_pose(second))
        ros.wait(lambda second=second: count(ros, "pictures") == 2 * second, "the pictures")
    ros.wait_until_mapped(keyframes=0)
    assert count(ros, "images_unmatched") == 0

    stored = load_scene(tmp_path / "map")
    scene = stored.in_map_frame(tuple(DATUM))
    assert np.linalg.norm(stored.boxes.center - depot, axis=1).max() < 100
    assert [car_at(scene, car).color for car in STREET[:3]] == [RED, BLUE, STREET[2].color]
    assert car_at(scene, STREET[0]).look is not None
    answer = ros.ask("the red car").result.grounding
    at = answer.objects[0].center.position
    assert (answer.status, np.allclose((at.x, at.y), (9, 4), atol=0.5)) == (Grounding.FOUND, True)

    arm, before = FramePublisher(ros.node, prefix="arm/"), count(ros, "keyframes")
    ros.wait(lambda: arm.is_heard, "the mapper to subscribe")
    for second, frame in enumerate(orbit(3), 20):
        arm.publish(frame, Time(sec=second))
    ros.wait_until_mapped(keyframes=before + 3)
    after = load_scene(tmp_path / "map").in_map_frame(tuple(DATUM))
    assert {o.id for o in scene.objects if o.source != "camera"} <= {o.id for o in after.objects if o.embedding is None}
    assert bounds_iou(after.bounds[after.seen_by("camera")], THINGS["red"][0].bounds).max() > 0.5


def test_a_best_effort_lidar_is_heard_and_a_missing_transform_is_named(ros):
    ros.start("mapper", {"mapping.transform_wait": 0.2})
    robot = Robot(ros, qos=qos_profile_sensor_data)

    def is_explained():
        robot.sense(1, lidar_pose(0), "nowhere")
        ros.spin(0.2)
        return says(ros, "mapper", "sweep not mapped: no transform from 'nowhere'")

    ros.wait(is_explained, "the cause")


def test_a_mapper_with_only_a_lidar_does_not_import_torch(tmp_path):
    with closing(Harness()) as ros:
        ros.start("mapper", {"map": tmp_path / "map"})
        robot, libraries = Robot(ros, []), Path(f"/proc/{ros.processes['mapper'].pid}/maps")
        for second in (1, 2):
            robot.locate(second, lidar_pose(second))
            robot.sense(second, lidar_pose(second))
        ros.wait(lambda: count(ros, "sweeps") == 2, "the sweeps")
        assert "libtorch" not in libraries.read_text()
        camera = FramePublisher(ros.node)
        ros.wait(lambda: camera.is_heard and "libtorch" in libraries.read_text(), "torch, once there is a camera")
