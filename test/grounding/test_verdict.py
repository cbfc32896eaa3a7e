"""What ends a standing query: an object that a large map would accept too, or that a LiDAR has seen again."""

import numpy as np
import pytest

from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.grounding.answer import Answer, Match, Score, Status
from cityvg_ros.grounding.verdict import is_confirmed, unconfirmed
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import Scene

BOX = Boxes.of((0, 0, 0.5), (1, 1, 1))
WAITING = Answer("the microwave", Status.NOT_FOUND, "")


def found(presence=1.0, **fields):
    thing = SceneObject(0, "microwave", BOX, BOX.bounds, **fields)
    match = Match(thing, 0.9, (Score("kind", presence),))
    return Answer("the microwave", Status.FOUND, "", (match,), Pose(np.zeros(3), 0))


def camera_map(hypotheses):
    return Scene([SceneObject(i, "box", BOX, BOX.bounds, source="camera") for i in range(hypotheses)])


@pytest.mark.parametrize(
    ("presence", "hypotheses", "earlier", "expected"),
    [
        (0.8, 30, WAITING, False),
        (0.8, 30, None, False),
        (0.98, 30, WAITING, True),
        (0.8, 900, WAITING, True),
        (0.55, 900, WAITING, False),
        (0.55, 900, None, True),
    ],
)
def test_a_young_maps_low_bar_confirms_nothing(presence, hypotheses, earlier, expected):
    assert is_confirmed(camera_map(hypotheses), found(presence, source="camera"), earlier) == expected


def test_a_lidar_must_see_a_new_thing_again():
    first, again = (found(source="lidar", last_seen_ns=second * 10**9) for second in (1, 2))
    pairs = ((first, WAITING), (first, first), (again, first), (first, None))
    assert [is_confirmed(Scene([]), *pair) for pair in pairs] == [False, False, True, True]


def test_a_glimpse_that_stands_at_the_deadline_sends_the_robot_nowhere():
    answer = unconfirmed(found())
    assert (answer.status, answer.approach) == (Status.AMBIGUOUS, None)
