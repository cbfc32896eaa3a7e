"""The field in the running nodes, each in its own process over real DDS, and the parts that they are made of."""

import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("cityvg_ros.action", reason="needs ROS 2, which `make setup` installs on x86_64 Linux")

from builtin_interfaces.msg import Time
from geometry_msgs.msg import PoseStamped
from lidar_robot import MOUNTS, Robot
from roadside import STREET, lidar_pose, picture, sweep
from room import THINGS
from running_nodes import count, listen, says
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import Header
from textured import textured

from cityvg_ros.action import Ground
from cityvg_ros.config import Config
from cityvg_ros.errors import MapError
from cityvg_ros.fields.language import builder
from cityvg_ros.fields.language.field import read_field
from cityvg_ros.geometry.boxes import bounds_iou, grown
from cityvg_ros.grounding.answer import Status
from cityvg_ros.io.datasets.demo_scenes import garage_frame
from cityvg_ros.io.ros.messages import decode_color
from cityvg_ros.mapping.lidar.mapper import LidarMapper
from cityvg_ros.mapping.rgbd.mapper import RgbdMapper
from cityvg_ros.msg import Grounding
from cityvg_ros.nodes.conversions import OPTICAL_FRAME, FramePublisher, image_message, pose_message
from cityvg_ros.nodes.harness import Harness
from cityvg_ros.pipeline.follow_map import MapFollower
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.model.objects import FIRST_REGION_ID
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.database import MapFile, snapshot
from cityvg_ros.scene.storage.learned_store import read_field_arrays, read_field_info, write_field

ONLINE = {"device": "cpu", "fields.online": "always", "fields.effort": 0.1}
CONFIG = Config.of(ONLINE)
OUT_OF_MEMORY = """
import torch
from cityvg_ros.fields.language.builder import FieldBuilder

def add(*_):
    raise torch.cuda.OutOfMemoryError("CUDA out of memory")

FieldBuilder.add = add
"""
NO_TOOLCHAIN = """
from cityvg_ros.errors import ModelError
from cityvg_ros.fields.radiance import backends

def gaussians(*_):
    raise ModelError("nvcc was not found")

backends.Gaussians = gaussians
"""


@pytest.fixture
def log(tmp_path):
    return tmp_path / "output.txt"


@pytest.fixture
def ros(tmp_path, monkeypatch, log):
    monkeypatch.setenv("ROS_HOME", str(tmp_path))
    with log.open("w") as file, closing(Harness(file)) as harness:
        yield harness


@pytest.fixture
def inject(tmp_path, monkeypatch):
    """Code that the nodes run before they start."""

    def inject(code):
        (tmp_path / "sitecustomize.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    return inject


@pytest.fixture
def garage(garage_map, tmp_path):
    return shutil.copy(garage_map, tmp_path / "map")


def value(ros, name, node="mapper"):
    return ros.diagnostics.get(node, {}).get(name, "")


def colour_camera(ros):
    camera = FramePublisher(ros.node)
    ros.node.destroy_publisher(camera.depth)
    ros.wait(lambda: all(t.get_subscription_count() for t in (camera.color, camera.info, camera.pose)), "the mapper")

    def send(frame, second):
        header = Header(stamp=Time(sec=second), frame_id=OPTICAL_FRAME)
        place = Header(stamp=header.stamp, frame_id="map")
        camera.pose.publish(PoseStamped(header=place, pose=pose_message(frame.world_from_camera)))
        camera.publish_calibration(frame.camera, header)
        camera.color.publish(image_message(frame.color, "rgb8", header))
        ros.spin(0.1)

    return send


def grow_field(path):
    field = builder.GrowingField(path, CONFIG)
    while field.step():
        pass
    with closing(MapFile(path)) as file:
        write_field(file, builder.BACKEND, field.snapshot())
    return field


def test_a_goal_waits_for_the_field_and_its_relevance_is_shown(ros, garage):
    settings = ONLINE | {"map": garage, "method": "spatial_reasoner"}
    ros.start("grounder", settings)
    clouds, images = listen(ros, PointCloud2, "relevance_cloud", 1), listen(ros, Image, "relevance_image", 1)
    stages = []
    standing = ros.send(Ground.Goal(query="the motorcycle", wait=True), lambda feedback: stages.append(feedback.stage))
    ros.wait(lambda: "waiting" in stages, "feedback")
    ros.start("mapper", settings)
    ros.wait((reply := standing.get_result_async()).done, "the mapper to start and build the field")
    answer = reply.result().result.grounding
    assert (answer.status, answer.objects[0].id >= FIRST_REGION_ID) == (Grounding.FOUND, True)

    ros.wait(lambda: clouds and images, "the relevance")
    points, at = np.frombuffer(clouds[0].data, "<f4").reshape(-1, 5), answer.objects[0].center.position
    assert np.linalg.norm(np.median(points[points[:, 4] > 0.5, :3], 0) - (at.x, at.y, at.z)) < 0.4
    assert (images[0].header, images[0].encoding) == (answer.header, "rgb8")
    change = np.abs(decode_color(images[0]) - 0.6 * garage_frame().color).mean(-1)
    assert change[200:350, 250:500].mean() > 20 > change[:100, :300].mean(), "the motorcycle, and not the back wall"
    late = listen(ros, PointCloud2, "relevance_cloud", 1)
    assert ros.wait(lambda: late, "the relevance, for a late subscriber")[0].header == answer.header

    ros.wait(lambda: value(ros, "field") == "idle" and count(ros, "field_snapshots"), "the field to rest")
    assert (ros.stop("mapper"), ros.stop("grounder")) == (0, 0)


def test_a_lidar_grows_gaussians_and_the_last_snapshot_is_saved(ros, tmp_path, inject):
    inject("from cityvg_ros.mapping.builder import field_thread\nfield_thread.SNAPSHOT_SECONDS = float('inf')")
    ros.start("mapper", ONLINE | {"map": tmp_path / "map"})
    robot = Robot(ros, ["color"])
    for second in (1, 2):
        robot.locate(second, lidar_pose(3 * second - 3))
        robot.sense(second, lidar_pose(3 * second - 3))
        ros.wait(lambda second=second: count(ros, "field_keyframes") == second, "the view")
    assert (count(ros, "field_snapshots"), ros.stop("mapper")) == (0, 0)
    with snapshot(tmp_path / "map") as connection:
        field = read_field(connection, "cpu")
    points, (low, high) = field.points[field.solid].numpy(), grown(STREET[0].box.bounds, 0.1)
    on_car = ((points[:, :3] + field.origin > low) & (points[:, :3] + field.origin < high)).all(1)
    assert (on_car.sum() > 100, np.median(points[on_car, 4:], 0).argmax()) == (True, 0), "the red car"
    assert not load_scene(tmp_path / "map").seen_by("camera").any()


def test_live_colour_is_mapped_though_the_field_runs_out_of_memory(ros, tmp_path, inject, log):
    inject(OUT_OF_MEMORY)
    ros.start("mapper", ONLINE | {"map": tmp_path / "map"})
    send, frames = colour_camera(ros), textured(4)
    for second, frame in enumerate([*frames, frames[0]], 1):
        send(frame, second)
    ros.wait(lambda: count(ros, "keyframes") == 4 and "out of memory" in value(ros, "field"), "the map")
    assert (count(ros, "frames_redundant"), count(ros, "images_unmatched"), ros.stop("mapper")) == (1, 0, 0)
    assert log.read_text().count("[ERROR]") == log.read_text().count("the GPU is out of memory") == 1
    assert bounds_iou(load_scene(tmp_path / "map").bounds, THINGS["red"][0].bounds).max() > 0.3
    with snapshot(tmp_path / "map") as connection:
        assert (keyframe_store.read_frame(connection, 0).is_estimated, read_field_info(connection)) == (True, None)


@pytest.mark.parametrize(
    ("code", "online", "cause"), [("", "auto", "fields.online: always"), (NO_TOOLCHAIN, "always", "nvcc was not")]
)
def test_diagnostics_say_why_colour_alone_is_not_mapped(ros, inject, code, online, cause):
    inject(code)
    ros.start("mapper", ONLINE | {"fields.online": online, "models.image_text": "no/model"})
    send, frames, seconds = colour_camera(ros), textured(3), iter(range(1, 10**6))

    def is_explained():
        send(frames[(second := next(seconds)) % 3], second)
        return says(ros, "mapper", cause)

    ros.wait(is_explained, "the cause")


def test_views_beside_a_lidar_leave_its_objects_alone(tmp_path, perception):
    with closing(MapFile(tmp_path / "map")) as file:
        street, pose = LidarMapper(file, CONFIG.lidar), lidar_pose(0)
        street.integrate(sweep(STREET, pose), pose, 0)
        before, frame = load_scene(file.path), picture(STREET, pose @ MOUNTS["color"])
        for _ in range(2):  # the second mapper finds the view in the file
            mapper = RgbdMapper(file, Config().mapping, perception)
            mapper.add_field_view(replace(frame, depth=street.depth_of(frame)[0]), CONFIG.lidar.max_range)
        assert (keyframe_store.count_keyframes(file.connection), mapper.fusion.backlog) == (1, 0)
        assert [o.to_json() for o in load_scene(file.path).searchable().objects] == [
            o.to_json() for o in before.objects
        ]


def test_the_field_resumes_without_pinning_the_journal_and_holds_raw_heads_back(garage, monkeypatch):
    grow_field(garage)
    with snapshot(garage) as connection:
        assert read_field_arrays(connection, "heads") == {}
    resumed = builder.GrowingField(garage, CONFIG)
    assert (resumed.step(), resumed.has_grown, resumed.keyframes) == (False, False, 1)

    monkeypatch.setattr(builder, "HEADS_NEED", 0)
    with closing(MapFile(garage)) as file:
        file.connection.execute("DELETE FROM field")
        field, busy = builder.GrowingField(garage, CONFIG), []
        field.step()

        def checkpoint(*_):
            with file.transaction():
                pass
            file.checkpoint()  # since any other write to the file counts as its replacement
            busy.append(file.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])

        monkeypatch.setattr(field._builder.radiance, "refine", checkpoint)
        assert (field.step(), field.step(), busy) == (True, False, [0])
        assert field.snapshot()["heads"]


def test_an_offline_volume_is_left_as_it_is(garage):
    with closing(MapFile(garage)) as file:
        write_field(file, "ngp", {})
    with pytest.raises(MapError, match="keeps its ngp field"):
        builder.GrowingField(garage, CONFIG)


def test_the_follower_loads_each_snapshot_once_and_survives_a_damaged_one(garage, perception):
    grow_field(garage)
    follower = MapFollower(Config.of({"map": str(garage), "device": "cpu"}), perception.model)
    with closing(MapFile(garage)) as file:
        first = follower.refresh()
        with file.transaction():
            pass
        assert follower.refresh().field() is first.field() is not None

    grow_field(garage)
    assert follower.radiance(first) is None, "it would not fit the field that the answer came from"
    assert (second := follower.refresh()).field() is not first.field()
    assert len(follower.radiance(second).primitives()) == len(second.field().field.seen)

    with closing(sqlite3.connect(garage)) as connection, connection:
        connection.executescript("UPDATE field_arrays SET npy = x'00'; UPDATE field SET number = number + 1")
        connection.execute("UPDATE info SET revision = revision + 1")
    assert follower.refresh().ground("the motorcycle").status is Status.FOUND
    assert "damaged" in follower.field.problem
