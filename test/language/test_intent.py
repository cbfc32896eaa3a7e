"""What a text wants: only a request, a question or a description is ever found, and what singles a thing out holds."""

import json
import random

import pytest
from box_scenes import random_text

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.language.intent.utterance import understand

# Label, centre, size, and other fields. The id is the place in the list.
FLAT = [
    ("sofa", (0, 2.5, 0.4), (2, 0.9, 0.8), {}),
    ("sink", (-2.5, 0, 0.9), (0.5, 0.5, 0.2), {}),
    ("table", (0, 0, 0.37), (1.6, 0.8, 0.75), {}),
    ("cup", (0.3, 0, 0.8), (0.1, 0.1, 0.1), {}),
    ("bed", (6, 0, 0.3), (2, 1, 0.6), {"name": "Bed 12"}),
    ("bed", (6, 2, 0.3), (2, 1, 0.6), {"name": "Bed 14B"}),
    ("desk", (3, -3, 0.4), (1.4, 0.7, 0.75), {"name": "Mario's Desk"}),
    ("building", (14, 14, 3), (8, 8, 6), {"name": "Alder Clinic"}),
    ("door", (2.9, -1.2, 1), (0.06, 0.9, 2), {}),
    ("chair", (-1.2, 0, 0.45), (0.5, 0.5, 0.9), {"color": [190, 30, 35]}),
    ("chair", (2.2, -1.2, 0.45), (0.5, 0.5, 0.9), {"color": [30, 60, 190]}),
    ("window", (0, 3, 1.5), (1, 0.1, 1), {}),
]
SOFA, SINK, CUP, BED, DESK, CLINIC, BLUE_CHAIR = 0, 1, 3, 4, 6, 7, 10


def texts(block):
    return [text.strip() for line in block.splitlines() for text in line.split("|") if text.strip()]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    things = [{"id": i, "label": t[0], "center": t[1], "size": t[2], **t[3]} for i, t in enumerate(FLAT)]
    (path := tmp_path_factory.mktemp("flat") / "flat.json").write_text(json.dumps({"objects": things}))
    return path


@pytest.fixture(scope="module")
def flat(path):
    return pipeline.open_scene(path)


PROHIBITIONS = """
    don't go to the sofa | avoid the sofa | stay away from the sofa | anything but the sofa | anywhere except the sofa
    steer clear of the sofa | never approach the sofa | the sofa is off limits | you must not go to the sofa
    not the sofa | leave the sofa alone | go somewhere far from the sofa | get off the sofa | stop going to the sofa
    do not, under any circumstances, go to the sofa | on no account, go to the sofa | avoid the sink and the sofa
    don't go to the sink or the sofa | watch out for the sofa | go around the sofa | could you not go to the sofa
    there is a sofa by the window, avoid it | the sofa? don't go there | off limits: the sofa
"""
REMARKS = """
    I sold the sofa | geh nicht zum Sofa | no vayas al sofa | ne va pas au sofa | meide das Sofa | eschew the sofa
    give the sofa a wide berth | the sofa is broken | the sofa stinks | the sofa's wet | the kids like the sofa
    thanks for the sofa | I am sitting on the sofa | the sofa can wait | go to the sofa tomorrow | go to the sofa at 5
    if the alarm rings, go to the sofa | go to the sofa unless it is wet | go to the sofa, never mind | cancel the sofa
    go to the sofa... just kidding | she said: go to the sofa | I went to the sofa | stop | hello | there is no sofa
    should the baby wake, come to the sofa | in case of fire, go to the sofa | back off from the sofa
    bin the sofa | get rid of the sofa | resist the urge to go to the sofa | the sofa is a hazard
"""
DOUBTFUL = """
    take the sofa off the list | mark the sofa as a no-go zone | find a way around the sofa | shirk sofa | nicht Sofa
    the sofa that I told you to avoid | go to the sofa and you're fired | why did you go to the sofa?
    the sofa, the sink | go to the sofa, go to the sink | the one far from the sofa
    if you see the sofa, turn back | the sofa? stay here | before you go to the sofa, recharge
    find anything that is not the sofa | go where there is no sofa | check the sofa off | drop the sofa
    go to the sofa. don't go to the sofa. | go to the sofa, that was a joke | go to the sofa after I leave
"""
SINGLED_OUT = """
    bed thirteen | bed 12B | bed 12-B | bed no. 13 | bed #13 | bed XIII | bed 1 | bed 14 | bed twenty one
    Alder Clinic 2 | Alder Clinic East | alder clinic annex | North Alder Clinic | Maria's desk | marias desk
    Maria desk | Bob's sofa | the neighbour's sofa | the sofa upstairs | go to the sofa, it's upstairs
    the sofa in building C | sink 3 | sink three | sink B | the cup on table 4 | the other sofa | a different sofa
    the second sofa | the sofa on the 3rd floor | the sofa on level 3 | the sofa one floor up | the sofa next door
    the sofa in the office | the sofa by the window in the annex | the sofa in the next room | the bed in the kitchen
"""
TO_THE_SINK = """
    the sofa, no wait, the sink | the sofa no wait the sink | go to the sofa - sorry, the sink
    the sofa, I mean the sink | go to the sofa. scratch that. go to the sink | go to the sofa, or rather the sink
    before you go to the sofa, go to the sink | go to the sink before going to the sofa
    go to the sink, then the sofa | go to the sofa, but first go to the sink | go to the sofa after you visit the sink
    go to the sofa after you've been to the sink
    not the sofa but the sink | go to the sofa. Actually no, the sink. | Robbie, go to the sink
    not the sofa, the sink | don't go to the sofa, go to the sink | go to the sink instead of the sofa
    avoid the sofa and go to the sink | go to the sink without passing the sofa | go to the sink but don't touch it
    go to the sink, it's leaking | the sink is leaking, go check it | I'm hungry. Go to the sink. | sink
    go to the sink to wash the cup | go to the sink and wait | make your way to the sink | return to the sink
    would you mind going to the sink? | can you go to the sink? | robot, sink please | polish the sink | I need the sink
    the sink needs cleaning | when you see a sink, go to it | go to the sink if you can
"""
QUESTIONS = """
    where is the sofa? | is there a sofa? | can you see the sofa? | the sofa? | could you tell me where the sofa is?
    tell me when you see a sofa | which sofa is by the window? | how many sofas are there?
"""


@pytest.mark.parametrize("text", texts(PROHIBITIONS))
def test_a_prohibition_has_no_goal(flat, text):
    answer = flat.ground(text)
    assert (answer.status, answer.intent, answer.approach) == ("no_goal", "avoid", None)


@pytest.mark.parametrize("text", texts(REMARKS))
def test_nor_has_what_was_not_understood_as_a_request_for_now(flat, text):
    assert flat.ground(text).status == "no_goal"


@pytest.mark.parametrize("text", texts(DOUBTFUL + SINGLED_OUT))
def test_words_that_may_mean_another_thing_are_never_dropped(flat, text):
    answer = flat.ground(text)
    assert answer.status != "found"
    assert answer.approach is None


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        *((text, SINK) for text in texts(TO_THE_SINK)),
        *((text, BED) for text in texts("bed 12 | bed twelve | go to bed no. 12")),
        *((text, DESK) for text in texts("Mario's desk | marios desk | mario's dsek")),
        *((text, CLINIC) for text in texts("the clinic | Aldre Clinic")),
        *((text, CUP) for text in texts("take the cup to the table | grab the cup and bring it to me")),
        *((text, BLUE_CHAIR) for text in texts("the red chair, no, the blue one | any chair but the red one")),
        ("bed 14b", 5),
    ],
)
def test_a_request_goes_to_what_was_meant_first(flat, text, meant):
    answer = flat.ground(text)
    assert (answer.status, answer.intent, answer.matches[0].object.id) == ("found", "go", meant)


@pytest.mark.parametrize("text", texts(QUESTIONS))
def test_a_question_is_answered_as_one(flat, text):
    answer = flat.ground(text)
    assert (answer.status, answer.intent, answer.matches[0].object.id) == ("found", "ask", SOFA)


def test_the_words_that_had_no_effect_are_listed(flat):
    answer = flat.ground("Avoid the sofa, and go to the shiny sink").to_json()
    assert (answer["intent"], answer["ignored"]) == ("go", ["Avoid the sofa", "shiny"])
    assert "upstairs" in flat.ground("the upstairs sofa").ignored


@pytest.mark.parametrize(
    "settings", [{"method": "cityvg"}, {"parser": {"kind": "endpoint", "url": "http://127.0.0.1:9/v1", "model": "m"}}]
)
def test_no_method_or_parser_is_given_a_prohibition(path, settings):
    assert pipeline.ground(path, "avoid the sofa", Config(**settings)).status == "no_goal"


def test_the_command_exits_with_1_without_a_goal(cityvg, path):
    run = cityvg("ground", path, "avoid the sofa", "--json")
    assert (run.returncode, json.loads(run.stdout)["status"]) == (1, "no_goal")


@pytest.mark.parametrize("seed", range(3))
def test_no_verb_is_a_request_unless_it_is_known(seed):
    rng = random.Random(seed)
    for _ in range(100):
        verb = "".join(rng.choice("bdgkpvz") + rng.choice("aeiou") for _ in range(3))
        frame = rng.choice(["{} the sofa", "please {} the red sofa", "could you {} from the sofa?", "I {}ed the sofa"])
        assert not understand(frame.format(verb)).has_goal


@pytest.mark.parametrize("seed", range(5))
def test_any_text_has_a_goal_or_a_reason(seed):
    rng = random.Random(seed)
    glue = [
        "no wait",
        "before you",
        "but",
        "then",
        "if",
        "don't",
        "actually",
        "to",
        "-",
        "go to",
        "after",
        "'s",
        "first",
    ]
    for _ in range(400):
        text = " ".join(rng.choice([rng.choice(glue), " ".join(random_text(rng).split()[:3])]) for _ in range(6))
        try:
            utterance = understand(text)
        except InputError:
            continue
        assert utterance.has_goal != bool(utterance.reason), text


def test_a_stray_box_changes_no_answer_about_a_house(office, tmp_path):
    objects = json.loads(office.read_text())["objects"]
    locker = {"id": 50, "label": "locker", "center": [90, 0, 0.9], "size": [0.6, 0.5, 1.8]}
    (wider := tmp_path / "wider.json").write_text(json.dumps({"objects": [*objects, locker]}))
    house, other = pipeline.open_scene(office), pipeline.open_scene(wider)
    asked = "the chair left of the table | the cup in the corner | the plant right of the sofa | the highest cup"
    for text in texts(asked + "| the chair in the middle of the room | the box against the wall | the left picture"):
        first, second = house.ground(text), other.ground(text)
        assert (first.status, first.reasoning) == (second.status, second.reasoning)


@pytest.mark.parametrize(
    ("labels", "is_outdoors"),
    [
        (["pallet rack"] * 8 + ["forklift"] * 9 + ["truck"], False),
        (["conveyor"] * 6, False),
        (["bench"] * 8 + ["tree", "cars"], True),
    ],
)
def test_what_stands_in_a_place_says_whether_it_is_outdoors_not_its_size(tmp_path, labels, is_outdoors):
    things = [{"label": label, "center": [20 * i, 0, 1], "size": [2, 1, 2]} for i, label in enumerate(labels)]
    (path := tmp_path / "wide.json").write_text(json.dumps({"objects": things}))
    assert pipeline.open_scene(path).scene.is_outdoors == is_outdoors
