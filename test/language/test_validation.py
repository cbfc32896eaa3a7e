"""What the endpoint and the tuned parser share: settings, the linear form, and holding a tree against its text."""

import random
from contextlib import suppress
from itertools import islice

import pytest

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError, ModelError
from cityvg_ros.language import parser
from cityvg_ros.language.learned.training_sentences import Phrasebook, generate
from cityvg_ros.language.learned.tuned_parser import read_tree, write_tree
from cityvg_ros.language.learned.validation import check_against_text, relation_types
from cityvg_ros.language.parser import open_parser
from cityvg_ros.language.words import Nouns


def sentences(count, seed=0):
    return list(islice(generate(Phrasebook.split()[0], seed), count))


def test_the_default_parser_is_the_rules():
    assert open_parser(Config()) is parser.parse


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kind": "endpoint", "model": "m"}, "needs parser.url"),
        ({"kind": "endpoint", "url": "http://127.0.0.1/v1"}, "needs parser.model"),
        ({"kind": "tuned"}, "needs parser.model"),
        ({"kind": "tuned", "model": "m", "url": "http://127.0.0.1/v1"}, "takes no parser.url"),
        ({"model": "m"}, "takes no parser.model"),
        ({"kind": "endpoint", "model": "m", "url": "127.0.0.1/v1"}, "url must be"),
        ({"kind": "endpoint", "model": "m", "url": "http://me:secret@127.0.0.1/v1"}, "url must be"),
        ({"kind": "endpoint", "model": "m", "url": "http://127.0.0.1/v1?key=secret"}, "url must be"),
    ],
)
def test_settings_that_do_not_fit_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause) as caught:
        Config.of({"parser": settings})
    assert "secret" not in f"{caught.value} {caught.value.__cause__}"


def test_an_override_may_complete_a_file(tmp_path):
    (path := tmp_path / "settings.yaml").write_text("parser: {kind: tuned}")
    assert Config.load(path, {"parser.model": "folder"}).parser.model == "folder"
    with pytest.raises(InputError, match=r"settings\.yaml: parser: "):
        Config.load(path)


def test_generated_sentences_repeat_with_the_seed_and_cover_every_relation():
    texts = [[text for text, _ in sentences(20, seed)] for seed in (0, 0, 1)]
    assert texts[0] == texts[1] != texts[2]
    things = [thing for _, query in sentences(3000) for thing in query.walk()]
    assert {relation.type for thing in things for relation in thing.relations} == set(relation_types())


def test_held_out_words_are_never_trained_on():
    kept, held = Phrasebook.split(0.2)
    assert held.nouns
    assert set(held.nouns).isdisjoint(kept.nouns)
    for section, keys in held.phrases.items():
        for key, phrases in keys.items():
            assert phrases == kept.phrases[section][key] or set(phrases).isdisjoint(kept.phrases[section][key])


def test_generated_trees_survive_the_linear_form_and_account_for_their_text():
    clean = 0
    for text, query in sentences(500):
        read = read_tree(write_tree(query))
        assert read.to_json() == query.to_json()
        with suppress(ModelError):  # some are ambiguous: "two floors" is also a height
            clean += not check_against_text(read, text).unused and read.to_json() == query.to_json()
    assert clean >= 480


@pytest.mark.parametrize(
    "line",
    [
        "cup ( on | table",
        "cup ( on | table))",
        "cup ( on)",
        "cup ( orbits | table)",
        "cup ( on | table | desk)",
        "cup ( on | table) desk",
        "cup ( distance | table)",
        "cup ( near * min 5 * max 2 | table)",
        "cup ( near * max nan | table)",
        "cup * rank 0",
        "cup * count 9999",
        "cup * colour red",
        "cup" + " ( on | cup" * 9 + ")" * 9,
    ],
)
def test_a_broken_line_is_an_error(line):
    with pytest.raises(ModelError):
        read_tree(line)


def test_any_line_gives_a_tree_or_an_error():
    pieces = [
        "(",
        ")",
        "|",
        "+",
        "*",
        "cup",
        "on",
        "left",
        "not",
        "rank",
        "2",
        "type",
        "target",
        "anchors",
        "relations",
    ]
    selector = random.Random(0)
    for _ in range(5000):
        with suppress(ModelError):
            check_against_text(
                read_tree(" ".join(selector.choices(pieces, k=selector.randint(0, 9)))), "the cup on the left"
            )


@pytest.mark.parametrize(
    ("text", "line", "respelled", "unused"),
    [
        ("the big grey Boxes", "Boxes + big + grey", "box + large + gray * plural", []),
        ("the cup that isn't grey", "cup + not grey", "cup + not gray", []),
        ("the cup on the wooden table", "cup", "cup", ["wooden", "table"]),
        ("the cup that is not on the table", "cup ( on | table)", None, ["not"]),
        ("the cup left of the sink", "cup ( right | sink)", None, ["left of"]),
        ("the sink with a cup left of it", "sink ( right | cup)", None, []),
        ("the red mini fridge", "fridge + red + mini", "mini fridge + red", []),
        ("a cup in the middle of the tv and the bed", "cup ( middle | tv | bed)", "cup ( between | tv | bed)", []),
        ("the open door", "door", None, ["open"]),
        ("open the door", "door", None, []),
        ("the third car from the left", "car ( left)", None, ["third"]),
        ("a car within 20 m of the bus", "car ( near | bus)", None, ["within 20 m"]),
        ("a car within 30 feet of the bus", "car ( distance * max 9.1 | bus)", None, []),
        ("what is on my left?", "object ( left | me)", None, []),
        ("a car by Corver College", "car ( near | Corver College * named)", "car ( near | corver college * named)", []),
    ],
)
def test_a_tree_is_respelled_and_owns_up_to_what_it_left_out(text, line, respelled, unused):
    parsed = check_against_text(read_tree(line), text)
    assert (write_tree(parsed.query), parsed.unused, parsed.corrections) == (respelled or line, unused, {})


def test_typos_are_corrected_and_owned_up_to():
    parsed = check_against_text(
        read_tree("chiar ( near | tern dpot)"), "the chiar by Tern Dpot", Nouns(names=frozenset(["tern depot"]))
    )
    assert write_tree(parsed.query) == "chair ( near | tern depot * named)"
    assert parsed.corrections == {"chiar": "chair", "tern dpot": "tern depot"}


@pytest.mark.parametrize(
    "line",
    ["", "mug", "cup ( on | floor)", "cup ( near | me)", "cup + blue", "cup * rank 2", "cup ( distance * max 3 | bed)"],
)
def test_what_the_text_does_not_say_is_an_error(line):
    with pytest.raises(ModelError, match="is not in the text"):
        check_against_text(read_tree(line), "the red cup within 3 feet of the bed")
