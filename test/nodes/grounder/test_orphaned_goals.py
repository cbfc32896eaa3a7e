"""Standing goals whose client has gone. A killed client lingers in DDS, so these have a grounder of their own."""

import subprocess
import sys
from contextlib import closing

import pytest

pytest.importorskip("cityvg_ros.action", reason="needs ROS 2")

from action_msgs.msg import GoalStatus
from geometry_msgs.msg import PoseStamped
from running_nodes import gain, listen, says

from cityvg_ros.msg import Grounding
from cityvg_ros.nodes.harness import Harness

# Sends so many standing goals, says when they all wait, and leaves when its input ends.
CLIENT = """
import sys, rclpy
from cityvg_ros.action import Ground
from cityvg_ros.nodes.client import GroundClient
rclpy.init(args=[])
node = rclpy.create_node("doomed", namespace=sys.argv[1])
client, stages = GroundClient(node), []
for count in range(1, int(sys.argv[2]) + 1):
    client.send(Ground.Goal(query="a suitcase", wait=True), lambda feedback: stages.append(feedback.stage), 120)
    client.wait(lambda: stages.count("waiting") >= count, "the first look", 120)
print("waiting", flush=True)
sys.stdin.read()
client.close()
node.destroy_node()
rclpy.shutdown()
"""


@pytest.fixture(scope="module")
def scene(office, tmp_path_factory):
    (path := tmp_path_factory.mktemp("orphans") / "scene.json").write_text(office.read_text())
    return path


@pytest.fixture(scope="module")
def ros(scene):
    with closing(Harness()) as harness:
        harness.start("grounder", {"map": scene, "relay": True})
        harness.ask("the cup")
        yield harness


def doomed_client(ros, goals):
    command = [sys.executable, "-c", CLIENT, ros.namespace, str(goals)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "waiting\n"
    return process


def test_the_goals_of_a_client_that_left_make_room_and_those_of_a_killed_one_are_not_relayed(ros, scene, office):
    poses, results = listen(ros, PoseStamped, "goal_pose", 10), listen(ros, Grounding, "result", 200)
    doomed_client(ros, 64).communicate(timeout=60)
    ros.wait(lambda: ros.ask("the cup", wait=True).result.grounding.status == Grounding.AMBIGUOUS, "room for a goal")

    killed = doomed_client(ros, 1)
    killed.kill()
    killed.communicate()
    gain(scene, office, "suitcase", [30, 60, 190])
    ros.wait(lambda: sum(result.status == Grounding.FOUND for result in results) == 64, "the orphans' answers")
    ros.wait(lambda: says(ros, "grounder", "may have gone"), "the refusal to relay")
    reply = ros.ask("the sofa")
    ros.wait(lambda: poses, "the goal")
    assert (reply.status, poses) == (GoalStatus.STATUS_SUCCEEDED, [reply.result.grounding.approach])


def test_a_goal_ends_when_no_client_that_could_have_sent_it_is_left(office):
    with closing(Harness()) as ros:
        ros.client.close()
        ros.client.close = lambda: None
        ros.start("grounder", {"map": office})
        results = listen(ros, Grounding, "result", 10)
        doomed_client(ros, 1).communicate(timeout=60)
        ros.wait(lambda: results, "the end of the goal")
        assert results[0].reasoning == "the client that sent the goal has gone"
