"""Searching around a landmark first must not cost a right answer, and a crowd must not drown one."""

from dataclasses import replace

import numpy as np
import pytest
from cities import city

from cityvg_ros.config import Config
from cityvg_ros.geometry.boxes import Boxes, gap
from cityvg_ros.grounding import vicinity
from cityvg_ros.grounding.answer import Status
from cityvg_ros.grounding.grounder import Grounder
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import vocabulary

SIZES = {"bus": (11, 2.5, 3), "bench": (2, 0.6, 0.9), "fountain": (3, 3, 2), "building": (15, 11, 9)}
SIZES |= {"car": (4.4, 1.8, 1.5), "parking lot": (300, 20, 0.1), "lawn": (350, 350, 0.2)}
CLINIC, DEPOT = ("building", 0, 0, "Oak Clinic"), ("building", 0, 380, "Tern Depot")
PARK = ("lawn", 0, 0, "Elm Park")


def among_bushes(things):
    """The things, with ids from 0, and a bush every 10 m. So the 1,000 objects around the clinic end at 150 m."""
    bushes = [("bush", x, y) for x in range(-400, 400, 10) for y in range(-400, 400, 10)]
    for id_, (label, x, y, *name) in enumerate([*things, *bushes]):
        size = SIZES.get(label, (1, 1, 1))
        box = Boxes.of((x, y, size[2] / 2), size)
        yield SceneObject(id_, label, box, box.bounds, category=vocabulary().category_of(label), name="".join(name))


def outcome(answer):
    return answer.status, [match.object.id for match in answer.matches[:1]]


@pytest.mark.parametrize(
    ("text", "things"),  # the first thing is meant
    [
        ("the bench closest to the bus nearest to Oak Clinic", [("bench", 175, 0), ("bench", 40, 0), ("bus", 140, 0)]),
        (
            "the bench closest to the bus nearest to Oak Clinic",
            [("bench", -40, 0), ("bench", 30, 30), ("bus", 140, 140), ("bus", -175, 0)],
        ),
        (
            "the car next to the bench closest to the bus nearest to Oak Clinic",
            [("car", 175, 2), ("bench", 175, 0), ("bench", 40, 0), ("car", 40, 2), ("bus", 140, 0)],
        ),
        (
            "the bench within 40 m of Oak Clinic, south of the bus closest to Tern Depot",
            [("bench", 0, 20), ("bus", 0, 360), ("bus", 0, -40), DEPOT],
        ),
        (
            "the bench within 40 m of Oak Clinic, closest to the bus nearest to Tern Depot",
            [("bench", 0, 20), ("bench", 0, -20), ("bus", 0, 200), ("bus", 0, -30), DEPOT],
        ),
        (
            "the bench in Elm Park that is not next to a bus",
            [("bench", 20, 60), ("bench", 173, 0), ("bus", 181, 0), PARK],
        ),
        ("the bench next to Elm Park, next to a bus", [("bench", 177, 0), ("bus", 177, 2), ("bench", 170, 90), PARK]),
        (
            "the parking lot with no cars closest to Oak Clinic",
            [("parking lot", 0, -50), ("parking lot", 140, 25), ("car", 250, 25), ("car", 0, 100)],
        ),
        ("the fountain closest to Oak Clinic", [("fountain", 170, 0), ("fountain", 140, 140)]),
        ("the fountain farthest from Oak Clinic", [("fountain", 300, 0), ("fountain", 20, 0)]),
        ("the fountain south of Oak Clinic", [("fountain", 0, -300), ("fountain", 0, 20)]),
        ("the fountain that is not near Oak Clinic", [("fountain", 300, 0), ("fountain", 12, 0)]),
        ("the second closest fountain to Oak Clinic", [("fountain", 300, 0), ("fountain", 20, 0)]),
    ],
)
def test_what_lies_outside_the_surroundings_still_counts(text, things, monkeypatch):
    grounder = Grounder(Scene(list(among_bushes([*things, CLINIC]))), Config())
    fast = grounder.ground(text)
    monkeypatch.setattr(vicinity, "SIZES", ())
    assert outcome(fast) == outcome(grounder.ground(text)), fast.reasoning
    assert outcome(fast)[1] == [0]


def raised(thing, height):
    box = Boxes.of((*thing.box.center[:2], height / 2), (*thing.box.size[:2], height), thing.box.yaw)
    return replace(thing, box=box, bounds=box.bounds)


@pytest.mark.parametrize("kind", ["boxes", "survey"])
def test_the_clearly_tallest_of_thousands_is_found_but_not_one_of_two(kind):
    things = list(city(4000, kind, 21))
    one, other = [thing for thing in things if thing.label == "tree"][:2]
    things[one.id] = raised(one, 25)
    answer = Grounder(Scene(things), Config()).ground("the tallest tree", max_results=200)
    confidence = [match.confidence for match in answer.matches]
    assert outcome(answer) == (Status.FOUND, [one.id])
    assert sum(confidence) <= 1 and confidence == sorted(confidence, reverse=True)
    things[other.id] = raised(other, 25)
    assert Grounder(Scene(things), Config()).ground("the tallest tree").status is Status.AMBIGUOUS


@pytest.mark.parametrize("kind", ["boxes", "survey"])
def test_taller_trees_elsewhere_do_not_hide_the_tallest_near_a_landmark(kind):
    things = list(city(4000, kind, 22))
    clinic, trees = things[3], [thing for thing in things if thing.label == "tree"]
    gaps = np.array([gap(tree.box, clinic.box) for tree in trees])
    for tree, metres in zip(trees, gaps, strict=True):
        things[tree.id] = raised(tree, 6) if metres < 40 else tree
    meant = trees[gaps.argsort()[2]]
    things[meant.id] = raised(meant, 8)
    answer = Grounder(Scene(things), Config()).ground(f"the tallest tree within 25 m of {clinic.name}")
    assert outcome(answer) == (Status.FOUND, [meant.id])
