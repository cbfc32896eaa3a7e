"""What RViz is sent, as a stand-in that keeps markers the way it does."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import yaml

pytest.importorskip(
    "cityvg_ros.action", reason="needs ROS 2: source Jazzy, or use x86_64 Linux, where `make setup` installs it"
)

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import PointCloud2
from visualization_msgs.msg import Marker, MarkerArray

from cityvg_ros import pipeline
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.nodes.base import LATCHED
from cityvg_ros.nodes.grounder.display import MAX_POINTS
from cityvg_ros.nodes.grounder.markers import MAX_OBJECTS
from cityvg_ros.nodes.harness import Harness
from cityvg_ros.pipeline.edit_map import give_name
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.scene.storage import object_store, point_store
from cityvg_ros.scene.storage.database import MapFile

CONFIG = yaml.safe_load((Path(__file__).parents[3] / "config/grounding.rviz").read_text())


class Screen:
    def __init__(self, ros, depth=50):
        self.markers, self.messages = {}, []
        qos = QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        ros.node.create_subscription(MarkerArray, "markers", self._take, qos)

    def _take(self, message):
        self.messages.append(message.markers)
        assert len({(marker.ns, marker.id) for marker in message.markers}) == len(message.markers)
        for marker in message.markers:
            if marker.action == Marker.DELETEALL:
                self.markers.clear()
            elif marker.action == Marker.DELETE:
                self.markers.pop((marker.ns, marker.id), None)
            else:
                self.markers[marker.ns, marker.id] = marker

    def of(self, namespace, kind):
        return [marker for marker in self.markers.values() if (marker.ns, marker.type) == (namespace, kind)]

    def labels(self, namespace):
        return [marker.text for marker in self.of(namespace, Marker.TEXT_VIEW_FACING)]


@pytest.fixture(scope="module")
def path(office, tmp_path_factory):
    pipeline.map([office], path := tmp_path_factory.mktemp("rviz") / "office.cityvg")
    return path


@pytest.fixture(scope="module")
def ros(path):
    with closing(Harness()) as harness:
        harness.start("grounder", {"map": path, "models.image_text": "no/model"})
        yield harness


def test_markers_change_by_difference_and_a_late_screen_gets_them_all(ros, path):
    screen = Screen(ros)
    ros.ask("the red chair next to the table")
    ros.wait(lambda: screen.of("answer", Marker.ARROW), "the answer")
    assert (len(screen.labels("objects")), screen.labels("answer"), screen.labels("anchors")) == (
        14,
        ["chair"],
        ["table"],
    )
    assert screen.of("graph", Marker.LINE_LIST) and screen.of("anchors", Marker.LINE_LIST)

    # A message that happens to be the periodic whole one would hide a difference, so there are two changes.
    before = len(screen.messages)
    for id_, label in ((6, "Sofa"), (0, "table")):
        with closing(MapFile(path)) as file, file.transaction() as revision:
            object_store.remove_objects(file.connection, revision, {id_: None})
        ros.wait(lambda label=label: label not in screen.labels("objects"), "the removal")
    differences = [markers for markers in screen.messages[before:] if markers[0].action != Marker.DELETEALL]
    assert {marker.action for markers in differences for marker in markers if marker.ns == "objects"} == {Marker.DELETE}

    ros.ask("a piano")
    ros.wait(
        lambda: {namespace for namespace, _ in screen.markers} == {"objects", "rooms", "graph"}, "the answer to go"
    )
    late = Screen(ros, depth=1)
    ros.wait(lambda: late.markers == screen.markers, "the whole picture")


def test_a_city_is_bounded_and_its_survey_is_in_the_cloud(ros, path):
    places = np.random.default_rng(0).uniform((20, 20, 0), (900, 900, 0), (700_000, 3))
    cars = [SceneObject(0, "car", box := Boxes.of(place, (4, 2, 1.5)), box.bounds) for place in places[:5000]]
    with closing(MapFile(path)) as file, file.transaction() as revision:
        object_store.add_objects(file.connection, revision, cars)
        point_store.add_pages(file.connection, point_store.pages(Points(places)))
    screen, clouds = Screen(ros), []
    ros.node.create_subscription(PointCloud2, "map_cloud", lambda cloud: clouds.append(cloud), LATCHED)
    ros.wait(lambda: "car" in screen.labels("objects") and clouds and clouds[-1].width, "the city")
    assert len(screen.labels("objects")) == MAX_OBJECTS and "Fire Exit B" in screen.labels("objects")
    assert max(map(len, screen.messages)) < 4 * MAX_OBJECTS
    assert MAX_POINTS / 2 < clouds[-1].width <= MAX_POINTS


def test_each_display_can_hear_its_topic(ros):
    for display in CONFIG["Visualization Manager"]["Displays"]:
        topic, name = display["Topic"], f"/{ros.namespace}/{display['Topic']['Value']}"
        (publisher,) = ros.wait(lambda name=name: ros.node.get_publishers_info_by_topic(name), name)
        assert publisher.topic_type.rpartition("/")[2] == display["Class"].rpartition("/")[2]
        assert (
            publisher.qos_profile.durability == DurabilityPolicy[topic["Durability Policy"].upper().replace(" ", "_")]
        )
        assert publisher.qos_profile.reliability == ReliabilityPolicy[topic["Reliability Policy"].upper()]


def test_a_running_mapper_takes_a_name_from_the_viewer(ros, path):
    ros.start("mapper", {"map": path, "models.image_text": "no/model"})
    ros.wait(lambda: ros.diagnostics.get("mapper", {}).get("map"), "the mapper's lock")
    identity, screen = load_scene(path).info.uuid, Screen(ros)
    give_name(path, identity, 3, "Old Betty")
    with pytest.raises(InputError, match="no object 99999"):
        give_name(path, identity, 99999, "Nobody")
    ros.wait(lambda: "Old Betty" in screen.labels("objects"), "the name")
    assert not list(path.parent.glob("*.edits"))
