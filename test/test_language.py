import json
import random

import pytest

from cityvg_ros.errors import InputError
from cityvg_ros.language.parser import parse
from cityvg_ros.language.words import lexicon, noun_of
from cityvg_ros.scene.vocabulary import vocabulary


def brief(query):
    relations = [f"{'not-' * r.negated}{r.type}({', '.join(map(brief, r.anchors))})" for r in query.relations]
    return " ".join([*query.attributes, query.target.upper(), *relations])


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("kettle", "KETTLE"),
        ("Could you go to the big grey armchair, please?", "large gray ARMCHAIR"),
        ("I'm thirsty. Where's my mug?", "MUG"),
        ("find the oscilloscope", "OSCILLOSCOPE"),
        ("the lamp right next to the bed", "LAMP near(BED)"),
        ("the lamp to the right of the bed", "LAMP right(BED)"),
        ("the book on the shelf above the desk", "BOOK on(SHELF above(DESK))"),
        ("the box on the floor by the door", "BOX on(FLOOR) near(DOOR)"),
        ("the stool between the oven and the sink", "STOOL between(OVEN, SINK)"),
        ("this is a towel. it is blue. it hangs under the window.", "blue TOWEL below(WINDOW)"),
        ("there is a desk. a printer is on top of it.", "DESK supports(PRINTER)"),
        ("the desk with a laptop on it", "DESK supports(LAPTOP)"),
        ("the chair that is not near the window", "CHAIR not-near(WINDOW)"),
        ("Facing the beds, choose the one on the left", "BED facing(BED) left()"),
        ("put my keys on the nightstand closest to the door", "NIGHTSTAND closest(DOOR)"),
        ("the nearest trash can", "TRASH CAN closest()"),
        ("the refrigerater", "REFRIGERATER"),
        ("the micorwave", "MICROWAVE"),
    ],
)
def test_sentences(text, tree):
    assert brief(parse(text).query) == tree


def test_what_was_changed_or_left_out_is_owned_up_to():
    parsed = parse("the wardrob, not the drsser")
    assert parsed.corrections == {"drsser": "dresser"}
    assert "Not used: 'dresser'." in parsed.remarks
    assert parse("the 2nd car from the left").query.rank == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (" \n", "empty"),
        ("x" * 100_000, "100,000 characters"),
        ("go to the", "no object"),
        ("a cup on " * 30, "limit"),
    ],
)
def test_unusable_text_names_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text)


def test_labels_are_spelled_like_queries():
    assert noun_of("Kitchen_Cabinets") == parse("the kitchen cabinets").query.target


def random_text(rng):
    sections = [
        entry for entry in lexicon().values() for entry in (entry.values() if isinstance(entry, dict) else [entry])
    ]
    pools = [*(entry.split(", ") for entry in sections), list(",.?()'\"{}%\0é中😀"), ["zorb", "it", "the", "one"]]
    nouns = ["chair", "tables", "cup", "plant", "floor", "wall", "sofa", "piano"]
    return " ".join(rng.choice(nouns if rng.random() < 0.3 else rng.choice(pools)) for _ in range(rng.randint(1, 25)))


@pytest.mark.parametrize("seed", range(10))
def test_any_text_gives_a_tree_or_a_clear_error(seed):
    rng, trees = random.Random(seed), 0
    for _ in range(300):
        try:
            query = parse(random_text(rng)).query
        except InputError:
            continue
        assert all(node.target for node in query.walk())
        assert json.loads(json.dumps(query.to_json()))["target"] == query.target
        trees += 1
    assert trees > 200


def test_no_noun_is_hidden_by_the_lexicon():
    hidden = [noun for noun in sorted(vocabulary().nouns) if parse(f"the {noun} by the door").query.target != noun]
    assert hidden == []
