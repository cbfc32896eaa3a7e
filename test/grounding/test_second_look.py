"""A camera's thin evidence is looked at again in the map's keyframes, once, and never guessed at."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.errors import MapError
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.grounding import reasoner
from cityvg_ros.grounding.evidence.second_look import SecondLook
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.pipeline import Status
from cityvg_ros.pipeline.read_map import load_scene


@pytest.fixture
def garage(garage_map, tmp_path):
    return shutil.copy(garage_map, tmp_path / "garage.cityvg")


@pytest.fixture
def all_is_thin(monkeypatch):
    monkeypatch.setattr(reasoner, "THIN", (0, 1))


@pytest.fixture
def embedded(monkeypatch):
    """The number of crops in each call of the image model."""
    calls, embed = [], ImageTextModel.embed_crops
    monkeypatch.setattr(ImageTextModel, "embed_crops", lambda *given: calls.append(len(given[1])) or embed(*given))
    return calls


def look_and_motorcycle(path, model):
    scene = load_scene(path)
    motorcycle = next(thing for thing in scene.objects if thing.label == "motorcycle")
    return SecondLook(model, path, scene.info.uuid, {}), motorcycle


def test_it_shows_what_is_in_the_box_and_nothing_where_no_keyframe_looked(garage, perception):
    look, motorcycle = look_and_motorcycle(garage, perception.model)
    behind = Boxes.of((-9, 0, 0.5), (1, 1, 1))
    seen, unseen = look.at([motorcycle, replace(motorcycle, box=behind, bounds=behind.bounds)], [0, 1])
    assert (perception.model.embed_phrases(["sofa", "motorcycle", "bench", "floor"]) @ seen).argmax() == 1
    assert unseen is None


def test_it_is_taken_again_only_when_the_box_has_changed(garage, perception, embedded):
    look, motorcycle = look_and_motorcycle(garage, perception.model)
    (first,), (again,) = look.at([motorcycle], [0]), look.at([motorcycle], [0])
    assert again is first
    assert embedded == [1]
    look.at([replace(motorcycle, bounds=motorcycle.bounds + 0.01)], [0])
    assert embedded == [1, 1]


def test_it_refuses_the_keyframes_of_another_map(garage, perception):
    look, motorcycle = look_and_motorcycle(garage, perception.model)
    with pytest.raises(MapError, match="another map has taken its place"):
        replace(look, uuid="another").at([motorcycle], [0])


def test_clear_evidence_needs_none(garage, embedded):
    assert pipeline.open_scene(garage, Config(device="cpu")).ground("the motorcycle").status is Status.FOUND
    assert not embedded


@pytest.mark.usefixtures("all_is_thin")
def test_what_it_shows_decides(garage, perception, monkeypatch):
    honest = pipeline.ground(garage, "the motorcycle")
    blank = perception.model.embed_crops([np.full((64, 64, 3), 128, np.uint8)], [np.ones((64, 64), bool)])[0]
    monkeypatch.setattr(SecondLook, "at", lambda _, stored, rows: [blank] * len(rows))
    assert honest.status is Status.FOUND
    assert pipeline.ground(garage, "the motorcycle").status is not Status.FOUND


@pytest.mark.usefixtures("all_is_thin")
def test_one_that_fails_leaves_the_answer_ambiguous_and_says_why(garage):
    grounder = pipeline.open_scene(garage)
    garage.unlink()
    answer = grounder.ground("the motorcycle")
    assert (answer.status, answer.approach) == (Status.AMBIGUOUS, None)
    assert "It needs a second look, which failed" in answer.reasoning
