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
        ("I left my laptop in here somewhere.", "where is my laptop"),
        ("I left my stuff at the table.", "where is the table"),
        ("My soup's in the microwave, can you go over there?", "go to the microwave"),
        ("Turn the TV off, please.", "go to the TV"),
        ("get the box off the table", "go to the box on the table"),
        ("go see if the printer is free", "go to the printer"),
        ("bring over either of the baskets", "go to one of the baskets"),
        ("Give the table a quick wipe.", "go to the table"),
        ("take away the red crate", "go to the red crate"),
        ("wait by the sink for a sec", "go to the sink"),
        ("Vacuum both rugs.", "go to both rugs"),
        ("Grandma needs a seat.", "find a seat"),
        ("take the guests to the sofa", "go to the sofa"),
        ("I've got nothing to write with", "I need something to write with"),
        ("Could you kindly show our guest the sink?", "go to the sink"),
        ("move the box over to the door", "go to the box, then the door"),
        ("Push all the chairs in.", "go to all the chairs"),
        ("Is there a crate? Either one's fine.", "is there a crate"),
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
        "make sure the sofa is avoided",
        "the cat is on the sofa, don't go there",
        "I left my laptop somewhere, how silly",
        "someone needs to fix the sink",
        "if grandma needs a seat, tell me",
    ],
)
def test_no_paraphrase_makes_a_goal_of_a_prohibition_or_a_remark(text):
    utterance = understand(text)
    assert utterance.intent is not Intent.GO or utterance.doubts
