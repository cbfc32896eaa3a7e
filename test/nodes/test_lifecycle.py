"""Managed nodes and the services that change the map, on maps of given boxes, so that no network is loaded."""

import shutil
from contextlib import closing

import pytest

pytest.importorskip("cityvg_ros.action", reason="needs ROS 2")

from action_msgs.msg import GoalStatus
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import DescribeParameters
from running_nodes import NO_NETWORK, change, map_of
from std_srvs.srv import Trigger

from cityvg_ros.action import Ground
from cityvg_ros.errors import MapError
from cityvg_ros.msg import Grounding
from cityvg_ros.nodes.client import RejectedError
from cityvg_ros.nodes.harness import Harness
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.srv import LoadMap, NameObject, SaveMap


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    return map_of(tmp_path_factory.mktemp("lifecycle") / "site.cityvg", "sofa")


@pytest.fixture(scope="module")
def pair(given):
    """Both nodes with the same `map`, and a mapper of another robot with none."""
    with pytest.MonkeyPatch.context() as patch, closing(Harness()) as ros, closing(Harness()) as other:
        patch.setenv("ROS_HOME", str(given.parent))
        for node in ("mapper", "grounder"):
            ros.start(node, NO_NETWORK | {"map": given, "autostart": False})
        other.start("mapper", NO_NETWORK)
        for node in ("mapper", "grounder"):
            assert state(ros, node) == "unconfigured"
        MapFile(given).close()
        for node in ("mapper", "grounder"):
            assert change(ros, node, "configure", "activate")
        yield ros, other


@pytest.fixture
def ros(pair, given):
    assert pair[0].call("load_map", LoadMap, path=str(given)).success
    sees(pair[0], "sofa")
    return pair[0]


def state(ros, node):
    try:
        reply = ros.call(f"{node}/get_state", GetState)
    except TimeoutError:  # Fast DDS drops a reply to a client that a starting node has not discovered yet
        reply = ros.call(f"{node}/get_state", GetState)
    return reply.current_state.label


def sees(ros, label):
    return ros.wait(lambda: ros.ask(f"the {label}").result.grounding.status == Grounding.FOUND, f"the {label}")


def labels(path):
    return [thing.name or thing.label for thing in load_scene(path).objects]


def test_an_inactive_mapper_hears_no_sensor_and_cleanup_releases_the_map(ros, given):
    def listeners():
        return [ros.node.count_subscribers(f"/{ros.namespace}/{topic}") for topic in ("color/image", "points")]

    ros.wait(lambda: listeners() == [1, 1], "the subscriptions")
    assert change(ros, "mapper", "deactivate")
    ros.wait(lambda: listeners() == [0, 0] and ros.diagnostics["mapper"]["message"] == "inactive", "silence")
    with pytest.raises(MapError, match="another process"):
        MapFile(given)

    assert change(ros, "mapper", "cleanup")
    assert "unconfigured" in ros.call("name_object", NameObject, name="x").message
    assert not ros.call("load_map", LoadMap, path=str(given)).success
    impossible = Transition(id=Transition.TRANSITION_ACTIVATE)
    assert not ros.call("mapper/change_state", ChangeState, transition=impossible).success
    with closing(MapFile(given)):
        assert (change(ros, "mapper", "configure"), state(ros, "mapper")) == (False, "unconfigured")
        ros.wait(lambda: "another process" in ros.diagnostics["mapper"]["message"], "the cause")

    assert change(ros, "mapper", "configure", "activate")
    ros.wait(lambda: listeners() == [1, 1], "the subscriptions, once")
    assert ros.call("name_object", NameObject, name="").success


def test_an_inactive_grounder_ends_its_goals_and_takes_none(ros):
    standing = ros.send(Ground.Goal(query="a piano", wait=True))
    assert change(ros, "grounder", "deactivate")
    reply = ros.finish(standing.get_result_async())
    assert (reply.status, "deactivated" in reply.result.grounding.reasoning) == (GoalStatus.STATUS_ABORTED, True)
    with pytest.raises(RejectedError):
        ros.client.ground("the sofa")

    assert change(ros, "grounder", "cleanup")
    ros.wait(lambda: ros.diagnostics["grounder"]["objects"] == "0", "the map to be let go")
    assert change(ros, "grounder", "configure", "activate")
    assert ros.ask("the sofa").status == GoalStatus.STATUS_SUCCEEDED


def test_a_copy_is_one_file_and_replaces_only_what_is_meant(ros, given, tmp_path):
    def save(path, overwrite=False):
        reply = ros.call("save_map", SaveMap, path=str(path), overwrite=overwrite)
        return reply.success or reply.message

    copy, notes = tmp_path / "new" / "copy.cityvg", tmp_path / "notes.txt"
    assert ros.call("name_object", NameObject, name="Old Betty").success
    assert save(copy) is True
    assert list(copy.parent.iterdir()) == [copy]
    assert ros.call("name_object", NameObject, name="").success
    assert "exists" in save(copy)
    with closing(MapFile(copy)):
        assert "another process" in save(copy, overwrite=True)
    assert labels(shutil.copy(copy, tmp_path / "moved")) == ["Old Betty"]
    assert (save(copy, overwrite=True), labels(copy)) == (True, ["sofa"])
    assert load_scene(copy).info.uuid != load_scene(given).info.uuid

    notes.write_text("mine" * 100)
    assert (str(notes) in save(notes, overwrite=True), notes.read_text()) == (True, "mine" * 100)
    assert "itself" in save(given, overwrite=True)
    assert "absolute" in save("copy.cityvg")


def test_the_grounder_follows_a_load_and_a_failed_one_changes_nothing(ros, given, tmp_path):
    def load(path):
        reply = ros.call("load_map", LoadMap, path=str(path))
        return reply.success or reply.message

    other = map_of(tmp_path / "other.cityvg", "backpack")
    assert "No such file" in load(tmp_path / "absent")
    assert not (tmp_path / "absent").exists()
    assert "not a database" in load(other.with_suffix(".json"))
    with closing(MapFile(other)):
        assert "another process" in load(other)
    assert "sofa" in ros.call("name_object", NameObject, name="").message

    assert load(other) is True
    sees(ros, "backpack")
    assert ros.ask("the sofa").result.grounding.status == Grounding.NOT_FOUND
    MapFile(given).close()

    assert str(other) in ros.call("clear_map", Trigger).message
    ros.wait(lambda: "empty" in ros.ask("the backpack").result.grounding.reasoning, "the empty map")
    assert (labels(other), labels(given)) == (["backpack"], ["sofa"])


def test_parameters_state_their_meaning_and_limits(ros):
    names = ["robot_radius", "mapping.segmenter"]
    radius, segmenter = ros.call("mapper/describe_parameters", DescribeParameters, names=names).descriptors
    assert ("Metres" in radius.description, radius.additional_constraints) == (True, "above 0, at most 10")
    assert "'geometric'" in segmenter.additional_constraints


def test_two_robots_keep_apart(pair, ros):
    other = pair[1]
    path = other.wait(lambda: other.diagnostics.get("mapper", {}).get("map"), "the other robot's map")
    assert f"/cityvg/{other.namespace}-" in path
    assert other.call("clear_map", Trigger).success
    other.wait(lambda: other.diagnostics["mapper"]["map"] != path, "its next map")
    assert ros.ask("the sofa").status == GoalStatus.STATUS_SUCCEEDED
    assert (change(other, "mapper", "shutdown"), state(other, "mapper")) == (True, "finalized")
    assert (other.stop("mapper"), state(ros, "mapper")) == (0, "active")


def test_clearing_the_given_map_keeps_its_data_beside_it(ros, given):
    reply = ros.call("clear_map", Trigger)
    (kept,) = given.parent.glob("site-until-*.cityvg")
    assert (reply.success, str(kept) in reply.message, labels(kept), labels(given)) == (True, True, ["sofa"], [])
    ros.wait(lambda: "empty" in ros.ask("the sofa").result.grounding.reasoning, "the empty map")

    assert ros.call("load_map", LoadMap, path=str(kept)).success
    assert ros.call("save_map", SaveMap, path=str(given), overwrite=True).success
    assert labels(given) == ["sofa"]
