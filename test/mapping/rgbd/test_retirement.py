"""A map's cost follows the size of its place. Embeddings here are of colours alone."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from growth import builder_of, busy_room
from rooms import SECOND, furnished, lap, load_hypotheses, matches

from cityvg_ros.geometry.trajectory import Correction, Trajectory
from cityvg_ros.geometry.transforms import rigid
from cityvg_ros.mapping.builder.recordings import map_frames
from cityvg_ros.scene.storage import keyframe_store, object_store
from cityvg_ros.scene.storage.database import MapFile

CABINET = furnished(0)["box0"][0]


@pytest.fixture
def file(tmp_path):
    with closing(MapFile(tmp_path / "map")) as file:
        yield file


def test_another_tour_from_other_poses_adds_almost_nothing(file):
    first = map_frames(builder_of(file), lambda: lap(furnished(0)))
    again = map_frames(builder_of(file), lambda: lap(furnished(0), number=1, phase=0.5))
    assert first >= 10 and again <= first / 4


def test_a_busy_room_keeps_few_keyframes_and_its_things_through_a_restart_and_a_correction(file):
    frames, builder = list(busy_room(44, 1800 * SECOND)), builder_of(file, is_live=True)
    builder.add(*frames[:8])
    cabinet = matches(load_hypotheses(file.path), CABINET)[0]
    with file.transaction() as revision:
        object_store.rename_object(file.connection, revision, cabinet, "Tool Chest")
    builder.add(*frames[8:30])
    builder = builder_of(file, is_live=True, is_confirmed=True)
    builder.add(*frames[30:])
    ids = keyframe_store.list_ids(file.connection)
    assert ids[-1] > 36 and len(ids) < 0.6 * ids[-1]
    hypotheses = {each.id: each for each in keyframe_store.read_hypotheses(file.connection)}
    assert hypotheses[cabinet].hits > len(hypotheses[cabinet].observations)
    assert {id_ for (id_,) in file.connection.execute("SELECT keyframe FROM cloud")} <= set(ids)

    shift = rigid((0.5, 0, 0), (0, 0, 0, 1))
    assert builder.rgbd.correct(Correction(Trajectory(np.array([0]), shift[None]), 0, 2**62), 0)
    moved = replace(CABINET, center=CABINET.center + shift[:3, 3])
    assert cabinet in matches(load_hypotheses(file.path), moved)
    assert object_store.read_object(file.connection, cabinet).name == "Tool Chest"
