"""The installed executables, each in its own process, over real DDS."""

import itertools
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip(
    "cityvg_ros.action", reason="needs ROS 2: source Jazzy, or use x86_64 Linux, where `make setup` installs it"
)

from action_msgs.msg import GoalStatus
from builtin_interfaces.msg import Time
from geometry_msgs.msg import PoseStamped
from rclpy.qos import qos_profile_sensor_data
from room import THINGS, orbit
from running_nodes import count, link, listen, says
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header, String
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import Marker, MarkerArray

from cityvg_ros import pipeline
from cityvg_ros.action import Ground
from cityvg_ros.geometry.boxes import bounds_iou
from cityvg_ros.msg import GroundedObjectArray, Grounding
from cityvg_ros.nodes.base import LATCHED
from cityvg_ros.nodes.conversions import OPTICAL_FRAME, FramePublisher, image_message, pose
from cityvg_ros.nodes.harness import Harness
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.database import snapshot


@pytest.fixture
def ros(tmp_path, monkeypatch):
    monkeypatch.setenv("ROS_HOME", str(tmp_path))
    with closing(Harness()) as harness:
        yield harness


@pytest.fixture(scope="module")
def served(office):
    with closing(Harness()) as harness:
        harness.start("grounder", {"map": office})
        yield harness


def test_camera_in_box_out(ros):
    ros.start("grounder")
    assert "no map yet" in ros.ask("the motorcycle").result.grounding.reasoning
    standing = ros.send(Ground.Goal(query="a motorcycle", wait=True)).get_result_async()
    ros.start("mapper")
    ros.start("player")
    ros.wait_until_mapped()
    assert ros.finish(standing).result.grounding.objects

    reply = ros.ask("go to the red motorcycle")
    answer = reply.result.grounding
    assert (reply.status, answer.status, answer.header.frame_id) == (
        GoalStatus.STATUS_SUCCEEDED,
        Grounding.FOUND,
        "map",
    )
    best = answer.objects[0]
    at = best.center.position
    assert np.allclose((at.x, at.y, at.z, best.size.x), (2.3, -0.15, 0.4, 1.35), atol=0.35)
    assert best.last_seen.sec > 0
    assert ros.ask("the piano").result.grounding.status == Grounding.NOT_FOUND

    objects, cloud = listen(ros, GroundedObjectArray, "objects"), listen(ros, PointCloud2, "map_cloud")
    ros.wait(lambda: cloud and objects and best.id in {o.id for o in objects[-1].objects}, "latched topics")
    assert np.median(np.frombuffer(cloud[-1].data, "<f4").reshape(-1, 4)[:, 0]) == pytest.approx(3.7, abs=1)
    assert count(ros, "keyframes") == 1 < count(ros, "frames_received")

    path = ros.diagnostics["mapper"]["map"]
    assert ros.stop("mapper") == 0
    assert ros.ask("the motorcycle").status == GoalStatus.STATUS_SUCCEEDED
    assert pipeline.ground(path, "the red motorcycle").matches[0].object.id == best.id
    assert ros.stop("grounder") == 0


def test_poses_come_from_tf_and_bad_frames_are_explained(ros, tmp_path):
    ros.start("mapper", {"map": tmp_path / "map", "map_frame": "world", "mapping.transform_wait": 5})
    camera, frames = FramePublisher(ros.node), orbit(3)
    tf, static = (
        ros.node.create_publisher(TFMessage, "tf", 100),
        ros.node.create_publisher(TFMessage, "tf_static", LATCHED),
    )
    ros.wait(lambda: camera.is_heard and tf.get_subscription_count(), "the mapper to subscribe")

    def send(frame, second, depth_encoding="16UC1"):
        header = Header(stamp=Time(sec=second), frame_id=OPTICAL_FRAME)
        camera.publish_calibration(frame.camera, header)
        camera.color.publish(image_message(frame.color[..., ::-1], "bgr8", header))
        header.stamp.nanosec = 5_000_000
        camera.depth.publish(
            image_message(np.round(frame.depth[::2, ::2] * 1000).astype("<u2"), depth_encoding, header)
        )

    send(frames[0], 1)
    ros.wait(lambda: says(ros, "mapper", f"no transform from '{OPTICAL_FRAME}' to 'world'"), "the missing transform")
    send(frames[0], 2, "yuv422")
    ros.wait(lambda: says(ros, "mapper", "unknown depth encoding 'yuv422'"), "the unknown encoding")

    mount = np.eye(4)
    mount[:3, 3] = 0.1, 0.2, 0.3
    static.publish(TFMessage(transforms=[link("base_link", OPTICAL_FRAME, mount)]))
    for second, frame in enumerate(frames, 10):
        send(frame, second)
        ros.wait(lambda second=second: count(ros, "frames_received") == second - 7, "the frame, ahead of its pose")
        for stamp, slide in (
            (Time(sec=second - 1, nanosec=900_000_000), -0.1),
            (Time(sec=second, nanosec=300_000_000), 0.3),
        ):
            base = frame.world_from_camera @ np.linalg.inv(mount)
            base[0, 3] += slide
            tf.publish(TFMessage(transforms=[link("world", "base_link", base, stamp)]))
    ros.wait(lambda: count(ros, "keyframes") == 3 and not count(ros, "backlog"), "the map")

    with snapshot(tmp_path / "map") as connection:
        poses = [matrix for _, matrix, *_ in keyframe_store.list_keyframes(connection)]
    assert np.allclose(poses, [frame.world_from_camera for frame in frames], atol=1e-6)
    scene = load_scene(tmp_path / "map")
    red = bounds_iou(scene.bounds, THINGS["red"][0].bounds)
    assert (scene.info.frame, red.max() > 0.6, scene.colors[red.argmax()].argmax()) == ("world", True, 0)


def test_a_model_that_cannot_load_is_named_and_a_full_queue_skips_frames(ros, garage_map):
    ros.start("mapper", {"models.image_text": "no/model", "mapping.queue": 2})
    ros.start("grounder", {"models.image_text": "no/model", "map": garage_map})
    camera, frames = FramePublisher(ros.node, qos=qos_profile_sensor_data), orbit(24)
    small = [
        replace(f, color=f.color[::4, ::4], depth=f.depth[::4, ::4], camera=f.camera.resized(80, 60)) for f in frames
    ]
    quarters = itertools.count(
        400
    )  # of a second: a frame that waits for a lost pose must not outlast the others' poses

    def stream():
        for frame in small + small[::-1]:
            second, quarter = divmod(next(quarters), 4)
            camera.publish(frame, Time(sec=second, nanosec=quarter * 250_000_000))
            ros.spin(0.05)
        return count(ros, "frames_skipped") >= 3

    ros.wait(stream, "skipped frames from a best-effort camera")
    assert count(ros, "queued") == 2
    ros.wait(lambda: says(ros, "mapper", "model 'no/model'"), "the cause")
    answer = ros.ask("the motorcycle").result.grounding
    assert (answer.status, "'no/model'" in answer.reasoning) == (Grounding.ERROR, True)


def test_a_bad_parameter_stops_the_node_at_once(ros, capfd):
    ros.start("grounder", {"robot_radius": -1})
    assert ros.processes["grounder"].wait(120) == 2
    assert "robot_radius" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("query", "status", "ids", "reason"),
    [
        ("the cup", Grounding.AMBIGUOUS, [4, 5], "about equally"),
        ("the piano", Grounding.NOT_FOUND, [], "no piano"),
        ("", Grounding.ERROR, [], "empty"),
        pytest.param("x" * 100_000, Grounding.ERROR, [], "100,000 characters", id="long"),
    ],
)
def test_anything_but_found_aborts_with_the_result_filled_in(served, query, status, ids, reason):
    reply = served.ask(query)
    answer = reply.result.grounding
    assert (reply.status, answer.status, answer.has_approach) == (GoalStatus.STATUS_ABORTED, status, False)
    assert [o.id for o in answer.objects] == ids
    assert reason in answer.reasoning


def test_the_viewpoint_is_the_goals_else_the_robots(served):
    def left(**fields):
        return [o.id for o in served.ask("the chair left of the table", **fields).result.grounding.objects[:1]]

    south = np.eye(4)
    south[1, 3] = -2
    served.node.create_publisher(TFMessage, "tf_static", LATCHED).publish(
        TFMessage(transforms=[link("map", "base_link", south)])
    )
    served.wait(lambda: "given pose" in served.ask("the chair left of the table").result.grounding.reasoning, "TF")
    assert left() == [1]
    assert left(viewpoint=PoseStamped(header=Header(frame_id="base_link"), pose=pose(np.array([0, 4, 0]), 0))) == [2]
    lost = served.ask("the cup", viewpoint=PoseStamped(header=Header(frame_id="nowhere"))).result.grounding
    assert (lost.status, "no transform from 'nowhere'" in lost.reasoning) == (Grounding.ERROR, True)


def test_feedback_cancel_and_timeout(served):
    stages = []
    handle = served.send(Ground.Goal(query="the piano", wait=True), lambda feedback: stages.append(feedback.stage))
    served.wait(lambda: "waiting" in stages, "feedback")
    assert served.ask("the sofa").status == GoalStatus.STATUS_SUCCEEDED, "an open goal blocks no other"
    served.finish(handle.cancel_goal_async())
    assert served.finish(handle.get_result_async()).status == GoalStatus.STATUS_CANCELED

    late = served.ask("the piano", wait=True, timeout=2.0)
    assert (late.status, late.result.grounding.status) == (GoalStatus.STATUS_ABORTED, Grounding.NOT_FOUND)


def test_goals_past_the_limit_are_refused(served):
    handles = [served.send(Ground.Goal(query="the piano", wait=True)) for _ in range(64)]
    assert "limit is 64" in served.ask("the harp", wait=True).result.grounding.reasoning
    assert served.ask("the sofa").status == GoalStatus.STATUS_SUCCEEDED, "goals that wait block no others"
    for handle in handles:
        served.finish(handle.cancel_goal_async())
        served.finish(handle.get_result_async())
    assert served.ask("the sofa", wait=True).status == GoalStatus.STATUS_SUCCEEDED


def test_the_query_topic_gives_a_result_reasons_and_markers(served):
    served.ask("the cup")
    results, reasons = listen(served, Grounding, "result", 10), listen(served, String, "reasoning", 10)
    markers, query = listen(served, MarkerArray, "markers"), served.node.create_publisher(String, "query", 1)

    def answered():
        query.publish(String(data="the red chair"))
        served.spin(0.2)
        return results and reasons and markers and len(shown()) == 1

    def shown():
        return [m for m in markers[-1].markers if (m.ns, m.type, m.action) == ("answer", Marker.CUBE, Marker.ADD)]

    served.wait(answered, "the answer")
    assert [o.id for o in results[-1].objects] == [1]
    assert reasons[-1].data == results[-1].reasoning
    assert shown()[0].pose.position.x == -1.2
