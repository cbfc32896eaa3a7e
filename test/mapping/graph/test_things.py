"""Resolving synthetic hypotheses into things, and what keeps their ids and names."""

from collections import Counter
from contextlib import closing

import building
import numpy as np
import pytest
from building import Camera, box_of

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.boxes import Boxes, bounds_iou
from cityvg_ros.geometry.transforms import rigid
from cityvg_ros.mapping.builder.edits import name_object, remove_object
from cityvg_ros.mapping.graph.scene_graph import SceneGraph
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.storage.database import MapFile


@pytest.fixture
def camera(tmp_path, perception):
    with closing(MapFile(tmp_path / "map")) as file:
        yield Camera(file, perception.model)


@pytest.fixture(params=["running", "restarted"])
def things(request, camera, perception):
    """A function that updates the graph and lists the things. A restarted graph knows only what the file holds."""
    running, scenes = SceneGraph(camera.file.connection, perception.model), [None]

    def update():
        graph = running if request.param == "running" else SceneGraph(camera.file.connection, perception.model)
        graph.update(camera.file)
        scenes.append(load_scene(camera.file.path, scenes[-1]))
        whole = load_scene(camera.file.path)
        assert [each.to_json() for each in scenes[-1].entries] == [each.to_json() for each in whole.entries]
        return list(whole.objects)

    return update


def test_each_thing_is_listed_once_with_its_label_and_box(camera, things):
    hypotheses, listed = camera.tour(), things()
    assert len(hypotheses) > 4 * len(listed)
    assert Counter(each.label for each in listed) == Counter(label for label, _, _ in building.furniture())
    for _, box, _ in building.furniture():
        assert bounds_iou(np.array([each.bounds for each in listed]), box.bounds).max() > 0.7


def test_a_row_of_like_chairs_is_parted(camera, things):
    row = [guess for at in range(4) for guess in camera.guesses("chair", box_of("chair", 0.6 * at, 0, 0))]
    camera.see([*row, *camera.guesses("chair", Boxes.of((0.9, 0, 0.45), (2.3, 0.55, 0.9)), views=1)[:1]])
    assert sorted(round(each.box.center[0] / 0.6, 1) for each in things()) == [0, 1, 2, 3]


def test_the_pieces_of_a_sofa_are_joined_under_the_id_of_the_first(camera, things):
    left, right = (Boxes.of((x, 0, 0.42), (1.1, 0.9, 0.85)) for x in (-0.5, 0.5))
    camera.see(camera.guesses("sofa", left))
    (piece,) = things()
    camera.see(camera.guesses("sofa", right))
    (sofa,) = things()
    assert (sofa.id, sofa.label) == (piece.id, "sofa")
    assert sofa.box.length == pytest.approx(2.1, abs=0.15)


def test_an_id_and_a_name_outlast_the_hypotheses_that_a_thing_began_with(camera, things):
    first = camera.see(camera.guesses("bed", box_of("bed", 0, 0, 0)))
    (bed,) = things()
    name_object(camera.file, bed.id, "Bed 7")
    camera.see(camera.guesses("bed", box_of("bed", 0.1, 0, 0), views=6))
    assert [(each.id, each.name) for each in things()] == [(bed.id, "Bed 7")]
    carrier = [each.id for each in load_scene(camera.file.path).hypotheses if each.name]
    camera.revise(removed=[each for each in first if each.id not in carrier])
    assert [(each.id, each.name) for each in things()] == [(bed.id, "Bed 7")]
    name_object(camera.file, bed.id, "")
    camera.revise(removed=first)
    assert [(each.id, each.name) for each in things()] == [(bed.id, "")]


def test_ids_follow_a_correction_that_moves_each_chair_onto_its_neighbour(camera, things):
    seen = camera.see([guess for at in range(4) for guess in camera.guesses("chair", box_of("chair", at, 0, 0))])
    before = {each.id: each.box.center[0] for each in things()}
    camera.revise([each.moved(rigid((1, 0, 0), (0, 0, 0, 1))) for each in seen])
    assert {each.id: each.box.center[0] - 1 for each in things()} == pytest.approx(before, abs=0.05)


def test_a_thing_that_comes_back_has_its_id_again(camera, things):
    seen = camera.see(camera.guesses("chair", box_of("chair", 0, 0, 0)))
    (chair,) = things()
    camera.revise(removed=seen)
    assert things() == []
    camera.revise([each.moved(rigid((3, 0, 0), (0, 0, 0, 1))) for each in seen])
    assert [(each.id, round(each.box.center[0])) for each in things()] == [(chair.id, 3)]


def test_a_removed_thing_is_not_made_again_of_its_pieces(camera, things):
    camera.tour()
    stove = next(each for each in things() if each.label == "stove")
    remove_object(camera.file, stove.id)
    assert len(things()) == len([*building.furniture()]) - 1
    with pytest.raises(InputError, match="no object"):
        name_object(camera.file, stove.id, "Old stove")
    with pytest.raises(InputError, match="inferred"):
        remove_object(camera.file, load_scene(camera.file.path).rooms[0].id)


def test_a_wall_is_no_thing_and_an_idle_graph_writes_nothing(camera, things):
    camera.see(camera.guesses("wall", Boxes.of((0, 0, 1.2), (3, 0.05, 2.4))))
    assert things() == []
    revision = camera.file.info.revision
    assert (things(), camera.file.info.revision) == ([], revision)
