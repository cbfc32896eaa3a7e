"""Turns of speech mean what their plain wording does, and forbid what it forbids."""

import pytest

from cityvg_ros.language.intent.utterance import Intent, understand
from cityvg_ros.language.parser import parse


def meaning(text):
    first = understand(text)
    steps = (first, *first.later)
    return [
        (s.intent, s.quantity, s.doubts, parse(s.text).query.to_json() if s.text else s.need and s.need.text)
        for s in steps
    ]


@pytest.mark.parametrize(
    ("said", "plain"),
    [
        ("Check out the red crate.", "go to the red crate"),
        ("fetch the bag that someone dumped on the couch", "fetch the bag on the couch"),
        ("Grandma needs a seat.", "find a seat"),
        ("take the guests to the sofa", "go to the sofa"),
        ("I've got nothing to write with", "I need something to write with"),
        ("tell me the number of doors", "how many doors"),
        ("Start with the plant and finish at the sofa.", "go to the plant, then the sofa"),
        ("stop by the sink on your way to the table", "go to the sink, then the table"),
        ("go to the table via the sink", "go to the sink, then the table"),
        ("go to the bed, next the mug, and last the sink", "go to the bed, then the mug, then the sink"),
        ("pick up the crate, then drop it off at the door", "go to the crate, then the door"),
    ],
)
def test_a_turn_of_speech_means_its_plain_wording(said, plain):
    assert understand(said).has_goal
    assert meaning(said) == meaning(plain)


@pytest.mark.parametrize(
    "text",
    [
        "don't check out the crate",
        "never go to the table via the sink",
        "don't hang around by the door",
        "don't take the guests to the sofa",
        "don't stop by the sink on your way to the table",
        "someone needs to fix the sink",
        "if grandma needs a seat, tell me",
    ],
)
def test_no_paraphrase_makes_a_goal_of_a_prohibition_or_a_remark(text):
    utterance = understand(text)
    assert utterance.intent is not Intent.GO or utterance.doubts
