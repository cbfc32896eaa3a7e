import json
import random

import pytest
from box_scenes import random_text

from cityvg_ros.errors import InputError
from cityvg_ros.language.parser import parse
from cityvg_ros.language.words import Nouns, noun_of
from cityvg_ros.scene.model.vocabulary import vocabulary


def brief(query):
    def metres(relation):
        limits = (relation.min_distance, relation.max_distance)
        return "" if limits == (None, None) else "[" + "..".join("" if x is None else f"{x:g}" for x in limits) + "]"

    relations = [
        f"{'not-' * r.negated}{r.type}{metres(r)}({', '.join(map(brief, r.anchors))})" for r in query.relations
    ]
    numbers = [f"#{query.rank}"] * (query.rank > 1) + [str(query.count)] * bool(query.count)
    return " ".join([*numbers, *query.attributes, query.target.upper() + "!" * query.named, *relations])


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("kettle", "KETTLE"),
        ("the frame on the desk", "FRAME on(DESK)"),
        ("any car except the white one", "CAR except(white CAR)"),
        ("hover over the stretch of water east of the stadium", "WATER east(STADIUM)"),
        ("inspect the roof of the big church", "large CHURCH"),
        ("fly to the white roof near the lake", "BUILDING with(white ROOF) near(LAKE)"),
        ("I need a few pictures of the football stadium", "football STADIUM"),
        ("Could you go to the big grey armchair, please?", "large gray ARMCHAIR"),
        ("I'm thirsty. Where's my mug?", "MUG"),
        ("find the oscilloscope", "OSCILLOSCOPE"),
        ("the lamp right next to the bed", "LAMP beside(BED)"),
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
        ("the refrigerater", "REFRIGERATOR"),
        ("the micorwave", "MICROWAVE"),
        ("the bead by the butterfly", "BEAD near(BUTTERFLY)"),
        ("To the left of the oven there is a grey bin.", "gray BIN left(OVEN)"),
        ("This is a shelf. On its right is a lamp.", "SHELF left(LAMP)"),
        ("The bin is by the desk. The desk is white.", "BIN near(white DESK)"),
        (
            "There are three stools at the counter. Pick the middle one.",
            "STOOL middle() beside(COUNTER) inside(3 GROUP)",
        ),
        ("Go to the piano and find the chair closest to it.", "CHAIR closest(PIANO)"),
        ("the bag by the window, not the one by the door", "BAG near(WINDOW) not-near(DOOR)"),
        ("not the red chair, the blue one", "blue not red CHAIR"),
        ("which table has the most chairs?", "TABLE most(CHAIR)"),
        ("the car park with no cars in it", "CAR PARK not-with(CAR)"),
        ("the car between two blue cars", "CAR between(2 blue CAR)"),
        ("the car with a van on one side and a bus on the other", "CAR beside(VAN) beside(BUS)"),
        ("the red car third from the left, south of the clinic", "#3 red CAR left() south(CLINIC)"),
        ("the twenty-first car from the right in the row of thirty", "#21 CAR right() inside(30 ROW)"),
        ("second to last car from the left", "#2 CAR right()"),
        ("the car two spaces to the left of the van", "#2 CAR left(VAN)"),
        ("the second tallest tree within 20 m of me", "#2 tallest TREE distance[..20](ME)"),
        ("the bench more than 30 feet north of the fountain", "BENCH north[9.144..](FOUNTAIN)"),
        ("a building that is over 12.5 metres high", "over 12.5 m tall BUILDING"),
        ("the house across the street from St. Anne's Church", "HOUSE near(STREET) across(ST ANNE CHURCH!)"),
        ("the van on maple road", "VAN on(MAPLE ROAD!)"),
        ("The Red Chair Next To The Window", "red CHAIR beside(WINDOW)"),
        ("the lamp on the sofa's own left", "LAMP own_left(SOFA)"),
        ("the chair facing the window", "CHAIR faces(WINDOW)"),
    ],
)
def test_sentences(text, tree):
    assert brief(parse(text).query) == tree


def test_what_was_changed_or_left_out_is_owned_up_to():
    parsed = parse("the wardrobe, not the drsser")
    assert parsed.corrections == {"drsser": "dresser"}
    assert "No use was made of 'dresser'." in parsed.remarks


def test_an_ordinal_before_a_colour_counts_only_that_colour():
    assert parse("the third red car from the left").query.ranks_alike
    assert not parse("the red car third from the left").query.ranks_alike


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("ST MARY'S HOSPITAL", "st mary hospital"),
        ("Saint Marys Hosp.", "st mary hospital"),
        ("st. mary hosptial", "st mary hospital"),
        ("Mill Ln", "mill lane"),
        ("the Café One Stop", "cafe one stop"),
        ("gate 12", "gate 12"),
        ("Gate 13", "gate 13"),
        ("Hill Lane", "hill lane"),
    ],
)
def test_names_are_matched_loosely_but_never_to_another_name(typed, name):
    nouns = Nouns(names=frozenset(map(noun_of, ["St Mary's Hospital", "Mill Lane", "Cafe One Stop", "Gate 12"])))
    anchor = parse(f"the car near {typed}", nouns).query.relations[0].anchors[0]
    assert (anchor.target, anchor.named) == (name, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (" \n", "empty"),
        ("x" * 100_000, "100,000 characters"),
        ("go to the", "no object"),
        ("a cup on " * 30, "30 objects; the limit"),
        ("a cup in " + "a box in " * 9 + "a bag", "nests 11 descriptions; the limit"),
        ("the 5000th car from the left", "counts to 5000; the limit"),
    ],
)
def test_unusable_text_names_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text)


def test_labels_are_spelled_like_queries():
    assert noun_of("Kitchen_Cabinets") == parse("the kitchen cabinets").query.target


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


@pytest.mark.parametrize("seed", range(3))
def test_a_strange_word_is_never_dropped_silently(seed):
    rng = random.Random(seed)
    for _ in range(300):
        before, after = random_text(rng), random_text(rng)
        try:
            parsed = parse(f"the chair {before} quoxel {after}")
        except InputError:
            continue
        assert "quoxel" in json.dumps(parsed.query.to_json()) + " ".join(parsed.remarks), (before, after)


def test_no_noun_is_hidden_by_the_lexicon():
    hidden = [noun for noun in sorted(vocabulary().nouns) if parse(f"the {noun} by the door").query.target != noun]
    assert hidden == []
