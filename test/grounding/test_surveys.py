"""Texts about a survey's outlined things, without pictures."""

import pytest
import shapely

from cityvg_ros.config import Config
from cityvg_ros.geometry.outlines import box_around, rings_of
from cityvg_ros.grounding.grounder import Grounder
from cityvg_ros.io.datasets.demo_scenes import CRS
from cityvg_ros.scene.model.landscape import category_of
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import MapInfo, Scene

THINGS = [
    ("stadium", (400, 100, 600, 300), 30),
    ("stadium", (420, 110, 580, 160), 30),  # one of its stands
    ("lake", (700, 0, 900, 150), 0.1),
    ("lake", (100, 50, 130, 70), 0.1),
    ("road", (0, 340, 900, 355), 0.1),
    ("building", (470, 390, 530, 430), 10),
    ("building", (300, 180, 360, 220), 10),
    ("building", (20, 700, 80, 740), 10),
]


@pytest.fixture(scope="module")
def grounder():
    things = []
    for id_, (label, bounds, height) in enumerate(THINGS):
        shape = shapely.box(*bounds)
        box = box_around(shape, 0, height)
        things.append(SceneObject(id_, label, *box, 0.9, category_of(label), rings=rings_of(shape), source="survey"))
    return Grounder(Scene(things, MapInfo(crs=CRS)), Config())


@pytest.mark.parametrize(
    ("text", "id_"),
    [
        ("the stadium", 0),
        ("the lake", 2),
        ("the body of water west of the stadium", 3),
        ("the building across the road from the stadium", 5),
        ("the building in the top left corner of the map", 7),
    ],
)
def test_the_thing_that_stands_out_or_is_placed_is_found(grounder, text, id_):
    answer = grounder.ground(text)
    assert (answer.status.value, answer.matches[0].object.id) == ("found", id_)


@pytest.mark.parametrize("text", ["the building", "the lake north of the road", "the lake next to the road"])
def test_standing_out_excuses_no_tie_and_no_wrong_place(grounder, text):
    assert grounder.ground(text).status.value != "found"
