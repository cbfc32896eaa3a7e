"""One grounder on an objects file that the tests rewrite: costmaps, the relay, the client, and what is drawn."""

import json
import subprocess
import sys
from array import array
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("cityvg_ros.action", reason="needs ROS 2")

from action_msgs.msg import GoalStatus
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import OccupancyGrid
from rclpy.action import ActionClient
from running_nodes import gain, link, listen
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import String
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import Marker, MarkerArray

from cityvg_ros import pipeline
from cityvg_ros.action import Ground
from cityvg_ros.msg import GroundedObjectArray, Grounding
from cityvg_ros.nodes.base import LATCHED
from cityvg_ros.nodes.conversions import pose
from cityvg_ros.nodes.harness import Harness
from cityvg_ros.scene.storage import object_store
from cityvg_ros.scene.storage.database import MapFile

EXAMPLE = Path(__file__).parents[3] / "examples" / "planner.py"


@pytest.fixture(scope="module")
def scene(office, tmp_path_factory):
    path = tmp_path_factory.mktemp("navigation") / "scene.json"
    path.write_text(office.read_text())
    return path


@pytest.fixture(scope="module")
def ros(scene):
    with closing(Harness()) as harness:
        harness.start("grounder", {"map": scene, "relay": True})
        harness.ask("the sofa")
        yield harness


@pytest.fixture
def goals(ros):
    """What Nav2 would get."""
    messages = []
    subscription = ros.node.create_subscription(PoseStamped, "goal_pose", messages.append, 10)
    ros.wait(lambda: ros.ask("the sofa") and (ros.spin(0.05) or messages), "the relay")
    last = ros.client.ground("the table").approach
    ros.wait(lambda: messages[-1] == last, "all that was relayed")
    messages.clear()
    yield messages
    ros.node.destroy_subscription(subscription)


def xyz(message):
    return np.array([message.x, message.y, message.z])


def test_only_a_found_answer_is_relayed(ros, goals):
    statuses = [ros.client.ground(text).status for text in ("the cup", "the piano", "")]
    assert statuses == [Grounding.AMBIGUOUS, Grounding.NOT_FOUND, Grounding.ERROR]
    cancelled = ros.client.send(Ground.Goal(query="a piano", wait=True))
    cancelled.cancel()
    assert cancelled.reply().status == GoalStatus.STATUS_CANCELED
    answer = ros.client.ground("the red chair")
    ros.wait(lambda: goals, "the goal")
    assert (goals, answer.approach.header.frame_id) == ([answer.approach], "map")


def test_only_a_command_is_relayed(ros, goals):
    question, prohibition = ros.ask("where is the red chair?"), ros.ask("don't go to the red chair")
    assert (question.status, question.result.grounding.intent) == (GoalStatus.STATUS_SUCCEEDED, "ask")
    assert prohibition.status == GoalStatus.STATUS_ABORTED
    assert (prohibition.result.grounding.status, prohibition.result.grounding.intent) == (Grounding.NO_GOAL, "avoid")
    answer = ros.client.ground("avoid the red chair and go to the sofa")
    ros.wait(lambda: goals, "the goal")
    assert (goals, answer.intent, answer.ignored) == ([answer.approach], "go", ["avoid the red chair"])


def test_every_goal_of_a_burst_gets_a_reply_and_none_is_relayed_unless_its_result_is_asked_for(ros, goals):
    client = ActionClient(ros.node, Ground, "ground")  # with rclpy's own shallow queues
    ros.wait(client.server_is_ready, "the action")
    ros.finish(client.send_goal_async(Ground.Goal(query="the piano")))
    sent = [client.send_goal_async(Ground.Goal(query="the sofa")) for _ in range(60)]
    ros.wait(lambda: all(future.done() for future in sent), "every reply", 60)
    assert all(future.result().accepted for future in sent)
    assert not goals
    assert ros.finish(sent[-1].result().get_result_async()).status == GoalStatus.STATUS_SUCCEEDED
    ros.wait(lambda: goals, "the goal")
    assert len(goals) == 1
    client.destroy()


def test_a_wait_that_runs_out_cancels_its_goal(ros):
    results = listen(ros, Grounding, "result", 10)
    ros.wait(lambda: ros.ask("the cup") and results, "the topic")
    with pytest.raises(TimeoutError):
        ros.client.ground("a harp", seconds=0.3, wait=True)
    ros.wait(lambda: (results[-1].query, results[-1].reasoning) == ("a harp", "the goal was cancelled"), "its end")


def test_a_standing_query_completes_when_the_map_gains_its_object(ros, scene, office):
    stages = []
    goal = Ground.Goal(query="tell me when you see a red backpack", wait=True)
    standing = ros.client.send(goal, lambda feedback: stages.append(feedback.stage))
    ros.wait(lambda: "waiting" in stages, "the first look")
    gain(scene, office, "backpack", [30, 60, 190])
    ros.wait(lambda: stages.count("waiting") > 1, "a look at the blue one")
    assert not standing.is_done
    gain(scene, office, "backpack", [190, 30, 35])
    answer = standing.result()
    assert (standing.reply().status, answer.objects[0].id, answer.has_approach) == (
        GoalStatus.STATUS_SUCCEEDED,
        99,
        True,
    )


def test_a_standing_command_is_relayed_while_its_client_lives(ros, goals, scene, office):
    stages = []
    standing = ros.client.send(
        Ground.Goal(query="a suitcase", wait=True), lambda feedback: stages.append(feedback.stage)
    )
    ros.wait(lambda: "waiting" in stages, "the first look")
    gain(scene, office, "suitcase", [30, 60, 190])
    answer = standing.result()
    ros.wait(lambda: goals, "the goal")
    assert goals == [answer.approach]


@pytest.mark.parametrize(("typed", "code", "said"), [("the one on the table\n", 0, "cup 4"), ("\n", 1, "Staying")])
def test_the_example_asks_again_and_only_then_drives(ros, typed, code, said):
    sent = listen(ros, PoseStamped, f"nav{code}", 10)  # apart from the relay
    remaps = ["--ros-args", "-r", f"__ns:=/{ros.namespace}", "-r", f"goal_pose:=nav{code}"]
    command = [sys.executable, EXAMPLE, "the cup", *remaps]
    run = subprocess.run(command, input=typed, capture_output=True, text=True, timeout=120, check=False)
    assert (run.returncode, "one on the table" in run.stdout, said in run.stdout + run.stderr) == (code, True, True)
    if not code:
        ros.wait(lambda: sent, "the goal")
    assert [goal.pose for goal in sent] == [ros.client.ground("the cup on the table").approach.pose][code:]


def test_a_dialogue_sets_and_steps_cross_the_action(ros):
    cups = ros.client.ground("the cup")
    assert (cups.status, "one on the table" in cups.question) == (Grounding.AMBIGUOUS, True)
    other = ros.client.reply(cups, "no, the other one")
    assert (other.status, other.objects[0].id) == (Grounding.FOUND, cups.objects[1].id)
    assert ros.client.reply(other, "not that one").status == Grounding.NOT_FOUND
    plants = ros.client.ground("how many plants are there?")
    assert (plants.count, plants.intent, {each.id for each in plants.objects}) == (2, "ask", {7, 8})
    errand = ros.client.ground("take the cup on the table to the sofa")
    assert [(step.objects[0].id, step.has_approach) for step in errand.steps] == [(4, True), (6, True)]
    assert (errand.objects[0].scores[1].text, list(errand.objects[0].scores[1].anchors)) == ("on the table", [0])


def test_rooms_and_parents_are_on_the_latched_topics(ros):
    outlines, arrays = listen(ros, String, "outline"), listen(ros, GroundedObjectArray, "objects")
    ros.wait(lambda: outlines and arrays, "the outline and the objects")
    entries = {each.id: each for each in arrays[-1].objects}
    assert (list(entries[4].parent), entries[4].relation, entries[entries[4].room[0]].category) == ([0], "on", "room")
    assert "on it: #4 cup" in outlines[-1].data


def test_objects_are_also_detections(ros):
    messages = pytest.importorskip("vision_msgs.msg", reason="vision_msgs is not installed")
    arrays = listen(ros, messages.Detection3DArray, "detections")
    ros.wait(lambda: arrays, "detections")
    (chair,) = [each for each in arrays[-1].detections if each.id == "1"]
    assert (chair.header.frame_id, chair.results[0].hypothesis.class_id) == ("map", "chair")
    assert (chair.bbox.center.position.x, chair.bbox.size.z) == (-1.2, 0.9)


def test_a_costmap_in_another_frame_decides_the_side(ros, goals):
    def answer_when(condition, what):
        return ros.wait(lambda: condition(answer := ros.client.ground("the table")) and answer, what)

    values = np.zeros((100, 100), np.int8)
    values[:, 48:52] = 100  # which the turned origin lays along the map's x axis
    grid = OccupancyGrid(data=array("b", values.tobytes()))
    grid.header.frame_id, grid.info.resolution, grid.info.width, grid.info.height = "odom", 0.1, 100, 100
    grid.info.origin = pose(np.array([-15, -5, 0]), np.pi / 2)
    costmaps = ros.node.create_publisher(OccupancyGrid, "costmap", LATCHED)
    costmaps.publish(grid)
    lost = answer_when(lambda answer: "no transform from 'odom'" in answer.reasoning, "the costmap")
    assert (lost.status, lost.has_approach) == (Grounding.FOUND, False)

    static, odom, base = ros.node.create_publisher(TFMessage, "tf_static", LATCHED), np.eye(4), np.eye(4)
    for side in (1, -1):
        odom[0, 3], base[:2, 3] = 20, (-1, 1.5 * side)
        static.publish(TFMessage(transforms=[link("map", "odom", odom), link("map", "base_link", base)]))
        answer_when(lambda answer, side=side: side * answer.approach.pose.position.y > 0.7, "the robot's side")
    assert all(abs(goal.pose.position.y) > 0.5 for goal in goals), "an answer without a pose is not relayed"


def test_utm_coordinates_keep_their_centimetres_and_the_relay_is_off(tmp_path):
    at, path = np.array([500_123.456, 5_400_789.123, 240.5]), tmp_path / "utm.cityvg"
    boxes = [{"id": 0, "label": "car", "center": at.tolist(), "size": [4.4, 1.8, 1.5]}]
    (tmp_path / "utm.json").write_text(json.dumps({"objects": boxes}))
    pipeline.map([tmp_path / "utm.json"], path)
    points = at + np.random.default_rng(0).uniform(-1, 1, (50, 3))
    with closing(MapFile(path)) as file, file.transaction() as revision:
        object_store.add_cloud(file.connection, revision, None, points, np.zeros((50, 3), np.uint8))

    with closing(Harness()) as ros:
        ros.start("grounder", {"models.image_text": "no/model"})
        ros.node.create_publisher(String, "map_path", LATCHED).publish(String(data=str(path)))
        clouds, markers = listen(ros, PointCloud2, "map_cloud"), listen(ros, MarkerArray, "markers")
        objects, links = listen(ros, GroundedObjectArray, "objects"), listen(ros, TFMessage, "tf_static")
        ros.wait(lambda: links and clouds and clouds[-1].width and objects and objects[-1].objects, "the map")
        answer = ros.ask("the car").result.grounding
        ros.wait(lambda: markers and Marker.ARROW in [marker.type for marker in markers[-1].markers], "the answer")
        assert not ros.node.count_publishers(f"/{ros.namespace}/goal_pose")

    (local,) = links[-1].transforms
    origin, cubes = xyz(local.transform.translation), [m for m in markers[-1].markers if m.type == Marker.CUBE]
    assert {each.header.frame_id for each in (clouds[-1], *markers[-1].markers)} == {local.child_frame_id}
    assert {each.header.frame_id for each in (local, answer, answer.approach, objects[-1])} == {"map"}
    drawn = np.frombuffer(clouds[-1].data, "<f4").reshape(-1, 4)[:, :3] + origin
    assert np.abs(np.sort(drawn, 0) - np.sort(points, 0)).max() < 0.001
    assert np.abs([xyz(cube.pose.position).astype(np.float32) + origin - at for cube in cubes]).max() < 0.001
    assert (xyz(answer.objects[0].center.position) == at).all()
    assert (xyz(objects[-1].objects[0].center.position) == at).all()
