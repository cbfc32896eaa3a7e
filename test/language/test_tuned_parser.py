"""Training a parser and using it: the default base model, and a tiny causal one that starts from random weights."""

import csv
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import InputError, ModelError
from cityvg_ros.language.learned.training_sentences import read_sr3d
from cityvg_ros.language.learned.tuned_parser import write_tree
from cityvg_ros.language.parser import open_parser
from cityvg_ros.models.chat.text_to_text import TextToText
from cityvg_ros.models.runtime import load

NOUNS = ("cup", "lamp", "book", "chair", "table", "desk", "bed", "shelf")


def write_sr3d(path, rows):
    """With the columns that ReferIt3D's create_sr3d.py writes."""
    with path.open("w", newline="") as file:
        header = "scan_id target_id distractor_ids utterance stimulus_id coarse_reference_type reference_type"
        csv.writer(file).writerow([*header.split(), "instance_type", "anchors_types", "anchor_ids"])
        csv.writer(file).writerows(["scan", 1, [2, 3], row[0], "stimulus", "any", *row[1:], [4]] for row in rows)
    return path


def tuned(folder, **settings):
    return Config.of({"device": "cpu", "parser": {"kind": "tuned", "model": str(folder), **settings}})


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    rows = [(f"the {a} on the {b}", "supported-by", a, [b]) for a in NOUNS for b in NOUNS if a != b]
    sr3d = write_sr3d(folder / "sr3d.csv", rows * 2)
    return folder / "parser", pipeline.train_parser(
        folder / "parser", [sr3d], Config(device="cpu"), steps=20, batch_size=4
    )


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    import torch
    import transformers

    folder, tokenizer = tmp_path_factory.mktemp("tiny"), load("AutoTokenizer", Config().models.parser_base)
    shape = {"hidden_size": 96, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    settings = transformers.LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.2, **shape)
    transformers.LlamaForCausalLM(settings).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Config.of({"device": "cpu", "models.parser_base": str(folder)})


def test_a_few_steps_teach_the_default_model_a_pattern(trained):
    folder, scores = trained
    assert scores["unseen"] >= 0.6
    assert {path.suffix for path in folder.iterdir()} == {".json", ".safetensors"}
    assert len({path.stat().st_mode for path in folder.iterdir()}) == 1

    def parse(noun):
        return open_parser(tuned(folder))(f"the {noun} on the desk", None)

    with ThreadPoolExecutor(3) as pool:
        trees = [write_tree(parsed.query) for parsed in pool.map(parse, NOUNS[:3])]
    assert trees == [f"{noun} ( on | desk)" for noun in NOUNS[:3]]


def test_a_tree_that_is_cut_short_is_an_error(trained):
    with pytest.raises(ModelError, match="did not finish"):
        pipeline.parse("the cup on the desk", tuned(trained[0], timeout=1e-9))


def test_a_causal_model_learns_prompts_of_unequal_length(tiny):
    model, pairs = TextToText(tiny.models.parser_base, "cpu"), [("a cup", "cup"), ("the bed by me", "bed ( near | me)")]
    list(model.train([pairs] * 100, 100, 0.005))
    assert model.freeze().write([prompt for prompt, _ in pairs]) == [output for _, output in pairs]


def test_only_an_earlier_output_is_replaced(tiny, tmp_path, cityvg):
    folder = tmp_path / "new" / "parser"
    scores = pipeline.train_parser(folder, config=tiny, steps=1, batch_size=2, tests=1, hold_out=0.1)
    assert list(scores) == ["unseen", "held_out_nouns", "held_out_nouns_and_phrases"]
    options = ["--steps=2", "--batch-size=2", "--tests=1", f"--set=models.parser_base={tiny.models.parser_base}"]
    done = cityvg("train-parser", "-o", folder, *options)
    assert done.stdout == f"{folder}: exact match 0.0% unseen\n"
    assert json.loads((folder / "parser.json").read_text())["steps"] == 2
    with pytest.raises(ModelError, match="the tuned parser"):  # two steps teach it nothing
        pipeline.parse("a cup", tuned(folder))

    (folder / "notes.txt").write_text("mine")
    base = shutil.copytree(tiny.models.parser_base, tmp_path / "base")
    before = sorted(tmp_path.rglob("*"))
    for output in (folder, folder / "notes.txt", base, tmp_path):
        with pytest.raises(InputError, match=output.name):
            pipeline.train_parser(output, config=tiny, steps=1)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_base_model_is_no_parser(tiny):
    with pytest.raises(ModelError, match="train-parser"):
        open_parser(tuned(tiny.models.parser_base))


@pytest.mark.parametrize("options", [{"steps": 0}, {"hold_out": 1}, {"learning_rate": float("nan")}])
def test_bad_options_are_refused(tmp_path, options):
    with pytest.raises(InputError):
        pipeline.train_parser(tmp_path, **options)


def test_sr3d_rows_become_trees(tmp_path):
    rows = [
        ("facing the bed, the boxes behind it", "back", "boxes", ["bed"]),
        ("the lamp between the tv and the couch", "between", "lamp", ["tv", "couch"]),
    ]
    path = write_sr3d(tmp_path / "sr3d.csv", rows)
    path.write_text("\ufeff" + path.read_text() + "\n,,\n", encoding="utf-8")
    trees = [write_tree(query) for _, query in read_sr3d(path)]
    assert trees == ["box ( behind | bed)", "lamp ( between | tv | couch)"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (("a cup", "orbits", "cup", ["bed"]), "reference_type is 'orbits'"),
        (("a cup", "between", "cup", ["bed"]), "anchors_types"),
        (("a cup", "above", "", ["bed"]), "instance_type"),
        (("", "above", "cup", ["bed"]), "the query is empty"),
        (("a cup", "above"), "has 8 fields"),
    ],
)
def test_a_bad_sr3d_row_is_named(tmp_path, row, cause):
    with pytest.raises(InputError, match=rf"sr3d\.csv: line 2: {cause}"):
        read_sr3d(write_sr3d(tmp_path / "sr3d.csv", [row]))
