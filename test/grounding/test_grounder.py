import gc
import itertools
import random
import weakref
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from box_scenes import outcome, random_text, thing

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import InputError, ModelError
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.grounding.evidence.attributes import rank_probability
from cityvg_ros.grounding.evidence.candidates import Evidence
from cityvg_ros.grounding.grounder import Grounder
from cityvg_ros.grounding.spatial.layout import Layout
from cityvg_ros.grounding.spatial.query_context import QueryContext
from cityvg_ros.grounding.spatial.relations import Viewpoint
from cityvg_ros.grounding.spatial.solver import solve
from cityvg_ros.language.parser import parse
from cityvg_ros.scene.model.scene import Scene

FOUND = {
    "the couch": 6,
    "the red chair": 1,
    "the office chair": 3,
    "fire exit b": 11,
    "the cup on the table": 4,
    "the cup on the floor": 5,
    "the cup that is not on the table": 5,
    "the box under the table": 12,
    "the bigger box": 13,
    "the picture above the sofa": 9,
    "the tall plant": 7,
    "what is under the table?": 12,
    "the closest chair to the door": 2,
    "the chair is not red. it is by the table": 2,
    "the seat farthest from the table": 3,
    "the red chair within 1 m of the table": 1,
    "the second tallest plant": 8,
    "the cup in the corner": 5,
    "the chair closest to the door": 2,
    "the table between the two chairs": 0,
    "the table with a cup on it": 0,
    "the plant to the left of the sofa": 7,
    "facing the sofa, the plant on the right": 8,
    "with your back to the sofa, the plant on the right": 7,
}


@pytest.fixture(scope="module")
def grounder(office):
    return pipeline.open_scene(office)


@pytest.mark.parametrize(("text", "id_"), FOUND.items())
def test_found(grounder, text, id_):
    assert outcome(grounder.ground(text)) == ("found", [id_])


@pytest.mark.parametrize("seed", range(5))
def test_answers_do_not_depend_on_where_the_room_is(grounder, seed):
    rng = np.random.default_rng(seed)
    yaw, shift = rng.uniform(-3, 3), rng.uniform(-5e6, 5e6, 3)
    turn = np.array([[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])
    boxes = [Boxes.of(turn @ o.box.center + shift, o.box.size, yaw) for o in grounder.scene.objects]
    objects = [replace(o, box=box, bounds=box.bounds) for o, box in zip(grounder.scene.objects, boxes, strict=True)]
    moved = Grounder(Scene(objects), Config())
    assert {text: moved.ground(text).matches[0].object.id for text in FOUND} == FOUND


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("the piano", "The map has no piano."),
        ("the green sofa", "No sofa is green."),
        ("the cup on the sofa", "No cup is on the sofa."),
        ("the chair next to the piano", "Nothing in the map shows that any chair is beside the piano."),
        ("the red cup", "No cup is red."),
        ("the sofa that is not beige", "Every sofa is beige."),
        ("the table without a cup", "Every table has a cup."),
        ("the box on the table", "No box is on the table."),
        ("the fifth plant from the left", "No plant is fifth from the left."),
    ],
)
def test_not_found_says_why(grounder, text, reason):
    answer = grounder.ground(text)
    assert outcome(answer) == ("not_found", [])
    assert reason in answer.reasoning


def test_equal_candidates_are_ambiguous(grounder):
    answer = grounder.ground("the cup")
    assert outcome(answer) == ("ambiguous", [4, 5])
    assert [match.confidence for match in answer.matches] == pytest.approx([0.5, 0.5], abs=0.03)


@pytest.mark.parametrize(
    "text",
    [
        "the sofa beside the zorb",
        "the picture above the green sofa",
        "the cup on the table next to the door",
        "the door behind me",
        "facing the piano, the plant on the left",
        "the sofa closest to the window",
        "the sofa that is not old",
    ],
)
def test_an_unconfirmed_description_is_never_found(grounder, text):
    assert grounder.ground(text).status.value == "ambiguous"


def test_the_speakers_own_sides(grounder):
    pose = Pose(np.array([0, 1, 0]), 0)
    assert outcome(grounder.ground("the sofa on my left", pose)) == ("found", [6])
    assert outcome(grounder.ground("the chair behind me", pose)) == ("found", [1])
    assert outcome(grounder.ground("the sofa on my right", pose)) == ("not_found", [])


def test_a_narrower_kind_that_fits_better_makes_the_answer_ambiguous(grounder):
    assert outcome(grounder.ground("the chair closest to the small plant")) == ("ambiguous", [2, 3])


def test_words_that_boxes_cannot_show_are_named(grounder):
    assert "no pictures to show what is fluffy" in grounder.ground("the fluffy sofa").reasoning


def test_things_have_their_backs_to_the_wall():
    def wardrobe_by_the_wall_at(x):
        wall = thing(1, "wall", (x, 0, 1.2), (0.1, 4, 2.4))
        bags = [thing(2 + i, "bag", (side, 0.3, 0.2), (0.3, 0.3, 0.4)) for i, side in enumerate((-1, 1))]
        return Grounder(Scene([thing(0, "wardrobe", (0, 0, 1), (0.6, 1.2, 2)), wall, *bags]), Config())

    text = "the bag in front of the wardrobe"
    assert [wardrobe_by_the_wall_at(x).ground(text).matches[0].object.id for x in (0.4, -0.4)] == [2, 3]


def test_max_results_lists_runners_up(grounder):
    status, ids = outcome(grounder.ground("the chair closest to the door", max_results=2))
    assert (status, ids[0], len(ids)) == ("found", 2, 2)


def test_sides_follow_the_text_then_the_pose(grounder):
    north, south = Pose(np.array([0, -2, 0]), np.pi / 2), Pose(np.array([0, 2, 0]), -np.pi / 2)
    text = "the chair to the left of the table"
    assert [grounder.ground(text, pose).matches[0].object.id for pose in (north, south)] == [1, 2]
    assert grounder.ground(f"facing the sofa, {text}", south).matches[0].object.id == 1


def test_outdoors_the_view_is_north_and_thousands_of_candidates_are_all_compared():
    cars = [
        thing(i, "car", (3 * (i % 60), 8 * (i // 60), 0.7), (1.8, 4.4, 1.4), category="vehicle") for i in range(3000)
    ]
    clinic = thing(5000, "building", (90, 410, 5), (4, 20, 10), name="Clinic")
    assert outcome(Grounder(Scene(cars[:9]), Config()).ground("the third car from the left")) == ("found", [2])
    assert (
        Grounder(Scene([*cars, clinic]), Config()).ground("the car closest to the clinic").matches[0].object.id == 2970
    )


def test_an_empty_map_says_so():
    answer = Grounder(Scene([]), Config()).ground("a chair")
    assert (answer.status.value, "empty" in answer.reasoning) == ("not_found", True)


@pytest.mark.parametrize("seed", range(5))
def test_any_text_gives_a_consistent_answer(grounder, seed):
    rng, statuses = random.Random(seed), set()
    for _ in range(300):
        try:
            answer = grounder.ground(rng.choice(["", "the chair ", "the cup on the table, "]) + random_text(rng))
        except InputError:
            continue
        statuses.add(answer.status.value)
        assert bool(answer.matches) == (answer.status.value in ("found", "ambiguous"))
        assert all(0 <= match.confidence <= 1 for match in answer.matches)
    assert statuses == {"found", "ambiguous", "not_found", "no_goal"}


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_ranks_match_an_enumeration_of_who_is_real(rank):
    key, belief = np.array([3.0, 0, 2, 1]), np.array([0.9, 0.4, 0.7, 0.2])
    expected = np.zeros(4)
    for real in map(np.array, itertools.product([False, True], repeat=4)):
        chance = np.where(real, 0.995 * belief, 1 - 0.995 * belief).prod()
        expected += chance * ((real & (key < key[:, None])).sum(1) == rank - 1)
    assert np.allclose(rank_probability(key, 0.01, belief, rank), expected)


def test_a_scene_is_freed_with_its_grounder(office):
    """A live map makes a new one several times a second, and full collections are rare beside torch."""
    gc.disable()
    try:
        grounder = pipeline.open_scene(office)
        assert grounder.ground("the first chair in the row next to the table").matches
        scene = weakref.ref(grounder.scene)
        del grounder
        assert scene() is None
    finally:
        gc.enable()


def test_a_real_scene_is_asked_in_open_vocabulary(garage_map):
    grounder = pipeline.open_scene(garage_map)
    motorcycle = grounder.ground("take me to the red motorbike")
    assert motorcycle.status.value == "found"
    assert np.allclose(motorcycle.matches[0].object.box.center, (2.3, -0.15, 0.4), atol=0.35)
    headlight = grounder.ground("the headlight").matches[0].object  # not in the vocabulary
    assert np.allclose(headlight.box.center, (2.2, -0.45, 0.72), atol=0.15)
    assert grounder.ground("the bench behind the motorcycle").matches[0].object.label == "bench"
    for absent in ("a piano", "the blue motorcycle", "the motorcycle on the bench", "a giraffe"):
        assert grounder.ground(absent).status.value == "not_found", absent


def test_another_model_is_refused(garage_map):
    with pytest.raises(ModelError, match="embeddings are from"):
        pipeline.open_scene(garage_map, Config.of({"models.image_text": "other/model"}))


def test_solving_does_not_change_its_context():
    scene = Scene([thing(i, "car", (6 * x, 0, 0.7), (4, 1.8, 1.4)) for i, x in enumerate((0, 1, 2, 4, 5))])
    evidence = Evidence(scene, model=None)
    context = QueryContext(scene, Layout(scene, evidence), Viewpoint.default(scene, None), evidence)
    before = dict(vars(context))

    def leftmost(text):
        solution, after = solve(context, parse(text, evidence.nouns).query)
        return solution.candidates.rows[solution.weight.argmax()], after

    row, after = leftmost("facing south, the leftmost car in the row of three")
    assert (row, after.viewpoint.stated, after.unbroken) == (2, True, True)
    assert vars(context) == before
    assert leftmost("the leftmost car")[0] == 0
    with pytest.raises(FrozenInstanceError):
        context.unbroken = True
