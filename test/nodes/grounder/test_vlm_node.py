"""The grounder with a VLM, as a process of its own, over real DDS."""

import json
import threading
from contextlib import closing

import pytest

pytest.importorskip("cityvg_ros.action", reason="needs ROS 2")

from action_msgs.msg import GoalStatus
from stand_in import HANG, StandIn, judges, recognising

from cityvg_ros import pipeline
from cityvg_ros.action import Ground
from cityvg_ros.msg import Grounding
from cityvg_ros.nodes.harness import Harness
from cityvg_ros.pipeline import draw_objects


@pytest.fixture(scope="module")
def served(office):
    """The VLM accepts cup 5 alone once it may answer, and never answers about a cracked cup."""
    may_answer = threading.Event()
    with recognising() as subject:
        scene = pipeline.open_scene(office).scene
        for thing in scene.objects:
            draw_objects.view_stacks(office, scene, [thing.id])

    def respond(request):
        if "cracked" in json.loads(request["messages"][-1]["content"][-1]["text"])["description"]:
            return HANG
        may_answer.wait(60)
        return judges(appearance="yes" if subject(request).id == 5 else "no")

    with StandIn(respond) as server, closing(Harness()) as ros:
        ros.start("grounder", {"map": office, "vlm.timeout": 300, **server.settings})
        yield ros, server, may_answer


def test_the_geometric_answer_comes_first_and_other_goals_go_on(served):
    (ros, _, may_answer), feedback = served, []
    result = ros.send(Ground.Goal(query="the chipped cup", timeout=120.0), feedback.append).get_result_async()
    (first,) = ros.wait(lambda: [told for told in feedback if told.stage == "checking"], "the geometric answer")
    assert sorted(thing.id for thing in first.candidates) == [4, 5]
    assert ros.ask("the cup on the table").status == GoalStatus.STATUS_SUCCEEDED
    assert not result.done()
    may_answer.set()
    reply = ros.finish(result)
    assert (reply.status, [thing.id for thing in reply.result.grounding.objects]) == (GoalStatus.STATUS_SUCCEEDED, [5])
    ros.wait(lambda: ros.diagnostics.get("grounder", {}).get("vlm_prompt_tokens") == "600", "the token count", 30)


def test_a_cancelled_goal_hangs_up(served):
    ros, server, _ = served
    before, handle = len(server.requests), ros.send(Ground.Goal(query="the cracked cup", timeout=300.0))
    ros.wait(lambda: len(server.requests) == before + 2, "the calls")
    ros.finish(handle.cancel_goal_async())
    assert ros.finish(handle.get_result_async()).status == GoalStatus.STATUS_CANCELED
    assert server.hang_ups.acquire(timeout=30) and server.hang_ups.acquire(timeout=30)


def test_at_the_deadline_the_geometric_answer_is_returned(served):
    answer = served[0].ask("the cracked cup", timeout=2.0).result.grounding
    assert (answer.status, sorted(thing.id for thing in answer.objects)) == (Grounding.AMBIGUOUS, [4, 5])
    assert "The VLM" in answer.reasoning


def test_the_papers_method_runs_in_the_node(served, office):
    _, server, may_answer = served
    may_answer.set()
    with closing(Harness()) as ros:
        ros.start("grounder", {"map": office, "method": "cityvg", **server.settings})
        answer = ros.ask("the chipped cup", timeout=50.0).result.grounding
        assert (answer.status, answer.objects[0].id, ros.stop("grounder")) == (Grounding.FOUND, 5, 0)
