"""The paths that make large maps fast, against the plain ones."""

from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from cities import NEAR, city, sentences, write_map
from scipy.special import logsumexp

from cityvg_ros.config import Config
from cityvg_ros.geometry import boxes, neighbours
from cityvg_ros.grounding import vicinity
from cityvg_ros.grounding.answer import Status
from cityvg_ros.grounding.evidence import embeddings
from cityvg_ros.grounding.grounder import Grounder
from cityvg_ros.grounding.spatial import spatial_constraints
from cityvg_ros.language.tree import Query
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.model.objects import Record
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import SHARPNESS, vocabulary
from cityvg_ros.scene.storage import object_store
from cityvg_ros.scene.storage.database import MapFile

NOTE = "of the landmark were compared"


@pytest.fixture(scope="module")
def model():
    return ImageTextModel(Config().models.image_text, "cpu")


def names(things):
    return [thing.name for thing in things if thing.name]


def first(answer):
    return [match.object.id for match in answer.matches[:1]]


@pytest.mark.parametrize("kind", ["boxes", "survey"])
def test_the_surroundings_of_a_landmark_give_the_object_that_the_whole_map_does(kind, model, monkeypatch):
    things = list(city(6000, kind, 11, model))
    grounder = Grounder(Scene(things), Config(), model)
    templates = [*NEAR[:-1], "the van within 2 m of {name}"]
    texts = [text for _, text in sentences(templates, names(things), np.random.default_rng(11), 4)]
    fast = [grounder.ground(text) for text in texts]
    monkeypatch.setattr(vicinity, "SIZES", ())
    plain = [grounder.ground(text) for text in texts]
    assert np.mean([NOTE in answer.reasoning for answer in fast]) > 0.8, "else this compares the whole map with itself"
    assert [first(answer) for answer in fast] == [first(answer) for answer in plain]
    assert all(a.status is Status.FOUND for a, b in zip(fast, plain, strict=True) if b.status is Status.FOUND)


@pytest.mark.parametrize("query", [Query("car", ["red"]), Query("chair"), Query("gondola"), Query("vehicle", ["old"])])
def test_a_cameras_evidence_is_that_of_plain_products_among_any_rows(query, model):
    """Its answers may differ from the whole map's, since each likeness counts against the best that is compared."""
    scene, words = Scene(list(city(1500, "camera", 15, model))), vocabulary()
    read, rows = partial(embeddings.CameraEvidence(scene, model).read, query), np.arange(3, 1500, 7)
    whole, some = read(np.arange(1500)), read(rows)
    for name, values in some._asdict().items():
        assert np.allclose(values, getattr(whole, name)[rows], atol=1e-3)

    vectors = SHARPNESS * np.array([thing.embedding for thing in scene.objects], np.float64)
    bare, described = model.embed_phrases([query.target, str(query)]) @ vectors.T
    cosines, size_fit = vectors @ model.kinds.T, words.size_fit(scene.boxes.size)
    likeness, rivals = bare + embeddings.UNKNOWN_SIZE_FIT, logsumexp(cosines + size_fit, 1)
    if kinds := words.covered_by(query.target):
        alike = (
            cosines + np.minimum(size_fit, size_fit[:, kinds].max(1, keepdims=True)) + np.log(embeddings.RELATED_KIND)
        )
        likeness = logsumexp(np.hstack([(cosines + size_fit)[:, kinds], alike[:, words.related_to(query.target)]]), 1)
    share = np.minimum(likeness - rivals, 0) if kinds else likeness - np.logaddexp(likeness, rivals)
    plain = share + embeddings.LIKENESS_WEIGHT * likeness + embeddings.SCORE_WEIGHT * np.log(scene.scores)
    assert np.ptp(whole.strength - plain) < 1e-3, "they differ by the bar alone"
    assert query.target != "car" or np.allclose(whole.description, described - bare, atol=0.1)


def test_what_depends_on_far_things_is_sought_everywhere():
    things = list(city(6000, "boxes", 12))
    clinic = things[3]
    far = max((o for o in things if o.label == "car"), key=lambda o: np.linalg.norm(o.box.center - clinic.box.center))
    things[far.id] = replace(far, color=(130, 40, 170))
    grounder = Grounder(Scene(things), Config())
    for text in ("the purple car closest to", "the purple car farthest from", "the purple car within 2000 m of"):
        answer = grounder.ground(f"{text} {clinic.name}")
        assert (first(answer), NOTE in answer.reasoning) == ([far.id], False), text
    assert NOTE in grounder.ground(f"the tree next to the building closest to {clinic.name}").reasoning
    for text in (f"the car not near {clinic.name}", f"the car over 50 m from {clinic.name}", "the car near a tree"):
        assert NOTE not in grounder.ground(text).reasoning, text


def test_work_that_is_shared_between_threads_gives_the_same_answers(model, monkeypatch):
    things = list(city(1000, "camera", 13, model))
    texts = ["the red car between two blue cars", "the tree next to a building", "the parking lot with the most cars"]

    def answers():
        grounder = Grounder(Scene(things), Config(), model)
        return [grounder.ground(text).reasoning for text in texts]

    plain = answers()
    for module, name in (
        (boxes, "MANY_PAIRS"),
        (neighbours, "MANY_PLACES"),
        (spatial_constraints, "_BLOCK"),
        (embeddings, "BLOCK"),
    ):
        monkeypatch.setattr(module, name, 7)
    assert answers() == plain


@pytest.mark.parametrize("kind", ["survey", "camera"])
def test_columns_agree_with_the_objects_through_a_change_and_a_move(kind, model, tmp_path):
    things = list(city(200, kind, 14, model))
    path = write_map(tmp_path / "map", things)
    known, things[5] = (
        load_scene(path),
        replace(things[5], label="barn", color=None, aliases=("Old Barn",)),
    )
    with closing(MapFile(path)) as file, file.transaction() as revision:
        object_store.put_objects(file.connection, revision, [things[5]])
        object_store.remove_objects(file.connection, revision, {things.pop(1).id: None})
    table = getattr(load_scene(path, known), "hypotheses" if kind == "camera" else "objects")
    assert list(map(Record.of, table)) == list(map(Record.of, things))

    turn = np.array([[0.6, -0.8, 0, 5], [0.8, 0.6, 0, -7], [0, 0, 1, 2], [0, 0, 0, 1]])
    scene, things = Scene(table.moved(turn)), [thing.moved(turn) for thing in things]
    for made, thing in zip(scene.objects, things, strict=True):
        values = [np.frombuffer(Record.of(each).geometry) for each in (made, thing)]
        assert np.allclose(*values, rtol=0, atol=1e-6, equal_nan=True)
    assert np.allclose(scene.bounds, [thing.bounds for thing in things], rtol=0, atol=1e-6)
    assert scene.floors.tolist() == [thing.floor for thing in things]
    assert scene.boxes.is_outlined.tolist() == [bool(thing.rings) for thing in things]
    assert np.array_equal(scene.colors, [thing.color or [np.nan] * 3 for thing in things], equal_nan=True)
