"""Needs, any one, sets, steps and asking back, in a flat of given boxes. The real encoders run here."""

import json

import numpy as np
import pytest
from box_scenes import outcome

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import InputError, ModelError
from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.grounding.evidence.rooms import RoomEvidence
from cityvg_ros.language.dialogue import follow_up
from cityvg_ros.language.parser import parse
from cityvg_ros.navigation.approach import RobotState

WHITE, RED, BLUE = [240, 240, 240], [190, 30, 35], [30, 60, 190]
# A kitchen in the west and a living room in the east. The id is the place in the list.
FLAT = [
    ("refrigerator", (0.4, 0.4, 0.9), (0.7, 0.7, 1.8), WHITE),
    ("stove", (1.6, 0.35, 0.45), (0.7, 0.65, 0.9), WHITE),
    ("sink", (2.8, 0.3, 0.85), (0.6, 0.5, 0.25), WHITE),
    ("microwave", (0.3, 2, 1.1), (0.35, 0.5, 0.3), WHITE),
    ("dining table", (2.2, 3, 0.375), (1.4, 0.8, 0.75), None),
    ("chair", (1.2, 3, 0.45), (0.5, 0.5, 0.9), RED),
    ("chair", (3.2, 3, 0.45), (0.5, 0.5, 0.9), BLUE),
    ("cup", (2, 3, 0.8), (0.1, 0.1, 0.1), WHITE),
    ("bowl", (2.5, 3, 0.8), (0.2, 0.2, 0.1), WHITE),
    ("sofa", (8, 0.5, 0.4), (2, 0.9, 0.8), None),
    ("coffee table", (8, 2, 0.22), (1, 0.6, 0.45), None),
    ("cup", (8.1, 2, 0.5), (0.1, 0.1, 0.1), WHITE),
    ("tv", (8, 4.4, 1.2), (1.1, 0.1, 0.65), None),
    ("chair", (10.5, 2.5, 0.45), (0.5, 0.5, 0.9), BLUE),
    ("plant", (9.5, 0.4, 0.5), (0.5, 0.5, 1), None),
    ("plant", (6, 4.2, 0.5), (0.5, 0.5, 1), None),
    ("plant", (10.6, 4.2, 0.5), (0.5, 0.5, 1), None),
    ("door", (11, 1, 1), (0.06, 0.9, 2), None),
    ("defibrillator", (6, 0.1, 1.3), (0.3, 0.15, 0.3), None),
]
FRIDGE, STOVE, SINK, MICROWAVE, TABLE, SOFA, TV, DOOR = 0, 1, 2, 3, 4, 9, 12, 17
IN_THE_EAST = Pose(np.array([10, 1.8, 0]), np.pi)


def write(path, things):
    objects = [{"id": i, "label": t[0], "center": t[1], "size": t[2], "color": t[3]} for i, t in enumerate(things)]
    path.write_text(json.dumps({"objects": objects}))
    return path


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("commands") / "flat.json", FLAT)


@pytest.fixture(scope="module")
def flat(path):
    return pipeline.open_scene(path)


@pytest.mark.parametrize(
    ("text", "meant", "intent"),
    [
        ("where can I warm my noodles up?", MICROWAVE, "ask"),
        ("I need somewhere to keep the yoghurt chilled", FRIDGE, "go"),
        ("I'd like to catch an episode of my show", TV, "go"),
        ("take me where I can fry some onions", STOVE, "go"),
        ("I'm really thirsty", SINK, "go"),
        ("I'm sleepy", SOFA, "go"),
        ("the way out", DOOR, "go"),
        ("somewhere to sit near the microwave", 5, "go"),
        ("something to defibrillate with", 18, "go"),
    ],
)
def test_a_need_is_served_by_meaning(flat, text, meant, intent):
    answer = flat.ground(text)
    assert (*outcome(answer), answer.intent) == ("found", [meant], intent)


@pytest.mark.parametrize(
    "text",
    ["where can I print this letter?", "somewhere to cook in the living room", "something to launch a satellite with"],
)
def test_a_need_that_nothing_serves_is_not_found(flat, text):
    assert outcome(flat.ground(text)) == ("not_found", [])


@pytest.mark.parametrize(
    "text",
    [
        "I'm not thirsty", "I was hungry", "I'm delighted", "don't find me somewhere to sit", "she is tired",
        "this item is used for sitting", "I'm hungry, stay here", "I'm tired so I'm going home",
        "neither the sofa nor the tv",
        "if I get tired, find somewhere to lie down", "I'm thirsty, never mind", "I need to sit down later",
    ],
)  # fmt: skip
def test_what_is_no_need_now_has_no_goal(flat, text):
    assert flat.ground(text).status == "no_goal"


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("somewhere to sit", 13),
        ("somewhere to sit in the kitchen", 6),
        ("somewhere to sit, in the kitchen", 6),
        ("somewhere to sit, but not in the living room", 6),
        ("find a chair, stay out of the living room", 6),
        ("I need to sit down, the chair closest to the door is broken", SOFA),
    ],
)
def test_a_need_keeps_to_its_place_and_from_what_is_forbidden(flat, text, meant):
    assert outcome(flat.ground(text, IN_THE_EAST)) == ("found", [meant])


@pytest.mark.parametrize(
    "text",
    [
        "how many chairs are broken", "how many legs does the sofa have", "any empty cup", "somewhere to sit upstairs",
        "go to the sink, but don't go into the kitchen", "the fitting room",
    ],
)  # fmt: skip
def test_words_that_do_not_surely_hold_keep_an_answer_from_being_found(flat, text):
    assert flat.ground(text).status in ("ambiguous", "not_found")


def test_a_special_kind_does_not_serve_for_the_plain_one(tmp_path):
    things = [("crib", (0, 0, 0.5), (1.3, 0.7, 1), None), ("sofa", (4, 0, 0.4), (2, 0.9, 0.8), None)]
    nursery = pipeline.open_scene(write(tmp_path / "nursery.json", things))
    assert outcome(nursery.ground("somewhere to sleep")) == ("found", [1])
    assert outcome(nursery.ground("somewhere to put the baby to sleep")) == ("found", [0])


def test_a_need_fails_by_name_without_its_model_and_a_description_does_not_need_it(path):
    flat = pipeline.open_scene(path, Config.of({"models.sentences": "no/model"}))
    with pytest.raises(ModelError, match="no/model"):
        flat.ground("somewhere to sit")
    assert [flat.ground(text).status for text in ("the sofa", "the harp", "I'm thirsty")] == [
        "found",
        "not_found",
        "no_goal",
    ]


@pytest.mark.parametrize(
    "text",
    ["any chair", "find a chair", "one of the chairs", "the chair, I don't mind which", "go to the nearest chair"],
)
def test_any_one_is_the_nearest(flat, text):
    assert outcome(flat.ground(text, IN_THE_EAST)) == ("found", [13])
    assert outcome(flat.ground(text, Pose(np.array([0.4, 3.6, 0]), 0))) == ("found", [5])


def test_one_that_is_placed_only_by_its_room_is_any_one_there(flat):
    answer = flat.ground("a chair in the kitchen")
    assert (answer.status, answer.matches[0].object.id) in (("found", 5), ("found", 6))


def test_any_one_must_fit_and_be_within_reach(flat, tmp_path):
    assert outcome(flat.ground("any red chair", IN_THE_EAST)) == ("found", [5])
    assert outcome(flat.ground("a green chair")) == ("not_found", [])
    walls = [
        ("wall", (x, y, 1), (0.1 if x else 3, 0.1 if y else 3, 2), None)
        for x, y in ((1.5, 0), (-1.5, 0), (0, 1.5), (0, -1.5))
    ]
    chairs = [("chair", (x, 0, 0.45), (0.5, 0.5, 0.9), None) for x in (0, 8)]
    shut_in = pipeline.open_scene(write(tmp_path / "shut.json", [*chairs, *walls]))
    answer = shut_in.ground("any chair", robot_state=RobotState(np.array([2.5, 0, 0])))
    assert (*outcome(answer), "nearest that can be reached" in answer.reasoning) == ("found", [1], True)


@pytest.mark.parametrize("text", ["the chair", "this is a blue chair", "a blue chair. it has four legs."])
def test_one_of_several_that_is_described_stays_ambiguous(flat, text):
    assert flat.ground(text, IN_THE_EAST).status == "ambiguous"


@pytest.mark.parametrize(
    ("text", "members", "intent"),
    [
        ("all the chairs round the table", {5, 6}, "go"),
        ("both cups", {7, 11}, "go"),
        ("how many plants", {14, 15, 16}, "ask"),
        ("how many blue chairs do we have in total?", {6, 13}, "ask"),
        ("count the chairs in the kitchen", {5, 6}, "ask"),
        ("what is on the dining table?", {7, 8}, "ask"),
        ("how many chairs are outside the kitchen", {13}, "ask"),
        ("how many chairs does the kitchen have", {5, 6}, "ask"),
        ("what is on the dining table other than cups", {8}, "ask"),
        ("what's in the kitchen", set(range(9)), "ask"),
    ],
)
def test_a_set_has_every_member(flat, text, members, intent):
    answer = flat.ground(text, max_results=1).to_json()
    assert (answer["status"], answer["count"], answer["intent"]) == ("found", len(members), intent)
    assert {each["id"] for each in answer["objects"]} == members


def test_a_set_that_is_empty_or_not_as_stated_is_not_found(flat):
    answers = [flat.ground(text) for text in ("how many pianos?", "what is on the sofa?", "both plants")]
    assert [(each.status, each.count) for each in answers] == [("not_found", 0), ("not_found", 0), ("ambiguous", None)]


def test_one_that_a_camera_saw_is_not_surely_all_of_several(garage_map):
    answer = pipeline.ground(garage_map, "go to all the motorcycles")
    assert (answer.status, "the map may lack some" in answer.reasoning) == ("ambiguous", True)


def test_one_that_a_camera_saw_is_not_surely_the_leftmost_but_is_the_nearest(garage_map):
    left, nearest = (pipeline.ground(garage_map, f"the {word} motorcycle") for word in ("leftmost", "nearest"))
    assert (left.status, "The words imply several" in left.reasoning, nearest.status) == ("ambiguous", True, "found")


def test_a_toilet_is_out_of_place_in_a_kitchen_and_a_cup_is_not(flat):
    rooms, rows = RoomEvidence(flat.scene.searchable()), np.array([SINK])
    assert [rooms.is_out_of_place(noun, rows)[0] for noun in ("toilet", "cup")] == [True, False]


def test_the_room_of_a_thing(flat):
    answer = flat.ground("which room is the sofa in?")
    assert (answer.intent, answer.matches[0].object.category, answer.reasoning) == (
        "ask",
        "room",
        "The sofa is in the living room.",
    )
    assert flat.ground("which room is the cup in?").status == "ambiguous"


@pytest.mark.parametrize(
    ("text", "stops"),
    [
        ("take the bowl to the sink", [8, SINK]),
        ("the sofa and then the sink", [SOFA, SINK]),
        ("go to the sofa and the tv", [SOFA, TV]),
        ("visit the sofa, the tv and the sink, in that order", [SOFA, TV, SINK]),
        ("go to the sink, the sofa, then the tv", [SINK, SOFA, TV]),
        ("go to the sofa, but first the tv", [TV, SOFA]),
        ("go to the tv, then the sofa, no wait, the sink", [TV, SINK]),
        ("I need to wash my hands and then make popcorn", [SINK, MICROWAVE]),
        ("grab the bowl and put it in the sink", [8, SINK]),
        ("before you go to the sofa, go to the sink", [SINK, SOFA]),
        ("first the tv, then the stove, and finally the door", [TV, STOVE, DOOR]),
        ("go to the stove and then any chair", [STOVE, 5]),
        ("go to the door, then find somewhere to lie down", [DOOR, SOFA]),
    ],
)
def test_each_destination_is_a_step(flat, text, stops):
    answer = flat.ground(text)
    assert [outcome(step) for step in answer.steps] == [("found", [id_]) for id_ in stops]
    assert (*outcome(answer), answer.query) == ("found", stops[:1], text)
    assert bool(answer.ignored) == ("no wait" in text)


def test_a_destination_that_is_missing_or_not_taken_is_named(flat):
    answer = flat.ground("go to the sofa, then the piano")
    assert ([step.status for step in answer.steps], "no piano" in answer.reasoning) == (["found", "not_found"], True)
    either = flat.ground("the sink or the sofa", IN_THE_EAST)
    assert (*outcome(either), either.steps) == ("found", [SOFA, SINK], ())
    assert "no piano" in flat.ground("the piano or the sink").reasoning
    with pytest.raises(InputError, match="13 destinations"):
        flat.ground(", then ".join(["the sofa"] * 13))


@pytest.mark.parametrize("joint", [", ", ". ", " "])
@pytest.mark.parametrize("text", ["the chair", "go to the cup", "where is the plant", "the blue chair"])
def test_each_reply_to_a_question_finds_another_candidate(flat, text, joint):
    answer = flat.ground(text)
    replies = answer.question.removesuffix("?").lower().replace(" or ", ", ").split(", ")
    answers = [outcome(flat.ground(text + joint + reply)) for reply in replies]
    assert sorted(answers) == sorted(("found", [match.object.id]) for match in answer.matches), answer.question


def test_a_question_about_a_step_or_an_anchor_names_its_noun(flat):
    for text, found in (("take the cup to the sink", [7]), ("what is on the table?", [7, 8])):
        answer = flat.ground(text)
        reply = next(each for each in answer.question.removesuffix("?").split(" or ") if "kitchen" in each)
        status, ids = outcome(flat.ground(follow_up(text, answer.question, [], reply)[0]))
        assert (answer.status, status, sorted(ids)) == ("ambiguous", "found", found)


def test_yes_confirms_the_one_thing_that_was_in_doubt(flat):
    answer = flat.ground("Bob's sofa")
    assert answer.question == "Do you mean the sofa?"
    assert outcome(flat.ground(follow_up(answer.query, answer.question, [SOFA], "Yes, please")[0])) == ("found", [SOFA])


@pytest.mark.parametrize("text", ["the cup", "the other cup", "no, the other one", "the cup, no, the other one"])
def test_an_excluded_thing_is_not_meant(flat, text):
    assert outcome(flat.ground(text, exclude=[7])) == ("found", [11])
    assert flat.ground(text, exclude=[7, 11]).reasoning == "The map has no other cup."


def test_an_excluded_thing_is_still_an_anchor(flat):
    assert outcome(flat.ground("the cup on the dining table", exclude=[TABLE])) == ("found", [7])
    with pytest.raises(InputError, match="-1 cannot be excluded"):
        flat.ground("the cup", exclude=[-1])


@pytest.mark.parametrize(
    ("text", "reasoning"),
    [
        ("the plant next to the couch", "Of 3 plants, only this one is beside the couch."),
        ("the red chair", "Of 3 chairs, only this one is red."),
        ("the chair closest to the door", "Of 3 chairs, this one is closest to the door."),
        ("the table with a bowl on it", "Of 2 tables, only this one is holding the bowl."),
        ("the white sink", "This is the only sink. It is white."),
        ("the cup", "2 cups fit about equally."),
        ("the tv in the kitchen", "No tv is in the kitchen. There is one in the living room."),
        ("what is on the dining table", "2 things are on the dining table: a bowl and a cup."),
    ],
)
def test_reasons_can_be_read_aloud(flat, text, reasoning):
    assert flat.ground(text).reasoning == reasoning


def test_meaning_joins_a_noun_to_a_label_but_not_to_its_like(flat, tmp_path):
    assert outcome(flat.ground("the cooking range")) == ("found", [STOVE])
    assert [flat.ground(f"the {noun}").status for noun in ("harp", "hammock", "air fryer")] == ["not_found"] * 3
    town = [("building", (0, 0, 3), (9, 9, 6), None), ("truck", (20, 0, 1.5), (7, 2.5, 3), None)]
    town = pipeline.open_scene(write(tmp_path / "town.json", town))
    assert (town.ground("the house").matches[0].confidence > 0.9, town.ground("the hand truck").status) == (
        True,
        "not_found",
    )
    assert (parse("the olive oil").query.target, parse("the olive sofa").query.attributes) == ("olive oil", ["green"])
    assert flat.ground("return to the lounge").matches[0].object.label == "living room"


@pytest.mark.parametrize(
    "text", ["geh zum Sofa", "ve al sofá, por favor", "où est le canapé ?", "去沙发那里", "иди к дивану"]
)
def test_another_language_is_refused_as_such(flat, text):
    answer = flat.ground(text)
    assert (answer.status, "English" in answer.reasoning) == ("no_goal", True)


def test_a_thing_of_which_nothing_that_was_said_holds_is_not_found(tmp_path):
    things = [*FLAT, ("book", (5.5, 2, 0.02), (0.2, 0.3, 0.04), [120, 110, 130])]
    flat = pipeline.open_scene(write(tmp_path / "book.json", things))
    assert flat.ground("the book on the wall").status == "found"
    assert flat.ground("the book on the wall, on the ceiling").status == "ambiguous"
