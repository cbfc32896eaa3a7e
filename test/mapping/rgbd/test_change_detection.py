"""Things come, go and move in the synthetic room, and a reopened map meets a robot with another origin."""

import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from rgbd_maps import builder_of, extend
from room import THINGS, look, orbit, render, write_capture
from rooms import SECOND, load_hypotheses, matches

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.fields.language.supervision import read_keys
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.trajectory import Correction, Trajectory
from cityvg_ros.geometry.transforms import rigid
from cityvg_ros.grounding.reasons import last_seen
from cityvg_ros.io.datasets.demo_scenes import garage_frame
from cityvg_ros.mapping.builder.edits import name_object, remove_object
from cityvg_ros.mapping.builder.origin_check import MisplacedError
from cityvg_ros.mapping.builder.recordings import map_frames
from cityvg_ros.mapping.rgbd.mapper import RgbdMapper
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.storage import object_store
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.learned_store import read_field_info, write_field

RED, BLUE = THINGS["red"][0], THINGS["blue"][0]
WITHOUT_RED = {"blue": THINGS["blue"]}


@pytest.fixture(scope="module")
def known(tmp_path_factory, perception):
    path = tmp_path_factory.mktemp("change") / "map"
    red = matches(extend(path, orbit(3), perception)[0], RED)[0]
    with closing(MapFile(path)) as file:
        name_object(file, red, "Old Betty")
    return path


@pytest.fixture
def path(known, tmp_path):
    return shutil.copy(known, tmp_path / "map") and tmp_path / "map"


def later(things, seconds=100, **options):
    return [replace(f, stamp_ns=f.stamp_ns + seconds * SECOND) for f in orbit(3, things=things, **options)]


def points_in(scene, box):
    low, high = box.bounds + np.array([[-0.05, -0.05, 0.12], [0.05, 0.05, 0.05]])
    return ((scene.cloud > low) & (scene.cloud < high)).all(1).sum()


def named(scene):
    return next((thing for thing in scene.objects if thing.name == "Old Betty"), None)


def test_what_is_seen_through_goes_with_its_points_and_comes_back_with_its_name(path, perception):
    before = load_scene(path)
    extend(path, later(WITHOUT_RED), perception)
    scene = load_scene(path, before)
    assert not matches(scene, RED, 0.05)
    assert points_in(before, RED) > 300 > 100 * points_in(scene, RED)
    assert set(matches(before, BLUE)) <= set(matches(scene, BLUE))
    assert points_in(scene, BLUE) > 0.99 * points_in(before, BLUE)

    extend(path, later(THINGS, 200), perception)
    back = named(load_scene(path, scene))
    assert back.id == named(before).id in matches(load_scene(path), RED)


@pytest.mark.parametrize("shift", [(-0.9, 0.1, 0), (0.1, 0.35, 0)])
def test_what_has_moved_keeps_its_id_and_name(path, perception, shift):
    id_, box = named(load_scene(path)).id, replace(RED, center=RED.center + shift)
    things = THINGS | {"red": (box, THINGS["red"][1])}
    scene = extend(path, later(things) + later(things, 110), perception)[0]
    assert named(scene).id == id_ in matches(scene, box, 0.6)
    assert not matches(scene, RED, 0.6)


def test_what_a_user_removes_goes_with_its_parts_and_points_and_no_loop_closure_brings_it_back(path, perception):
    before = load_scene(path)
    with closing(MapFile(path)) as file:
        write_field(file, "gaussians", {})
        mapper, field, masks = (
            RgbdMapper(file, Config().mapping, perception),
            read_field_info(file.connection),
            read_keys(file.connection),
        )
        remove_object(file, named(before).id)
        assert named(before).id not in mapper.fusion._tracks.tracker.hypotheses, "a running mapper forgets it"
        assert read_field_info(file.connection) != field
        assert set(read_keys(file.connection)) < set(masks), "the field loses its masks"
        scene = load_scene(path, before)
        assert points_in(before, RED) > 300 > 30 * points_in(scene, RED)
        assert set(matches(before, BLUE)) == set(matches(scene, BLUE))
        assert points_in(scene, BLUE) > 0.98 * points_in(before, BLUE)
    with closing(MapFile(path)) as file:
        mapper, nudge = RgbdMapper(file, Config().mapping, perception), rigid((0.05, 0, 0), (0, 0, 0, 1))
        assert mapper.correct(Correction(Trajectory(np.array([0]), nudge[None]), 0, 9 * SECOND), 0)
        while mapper.embed_close_ups(8):
            pass
    assert not matches(load_hypotheses(path), RED, 0.05)


def test_a_passer_by_hides_things_and_leaves_no_trail(path, perception):
    before, pose = load_scene(path), orbit(3)[1].world_from_camera
    walkers = [Boxes.of((1.5, y, 0.85), (0.3, 0.5, 1.7)) for y in (0.45, 0.35, -0.4)]
    crossing = [
        render(pose, THINGS | {"walker": (box, (40, 150, 60))}, (9 + 3 * i) * SECOND) for i, box in enumerate(walkers)
    ]
    hidden = extend(path, [*later(THINGS, 4), *crossing[:2]], perception)[0]
    assert matches(load_hypotheses(path), walkers[1], 0.1)
    assert named(hidden).id in matches(hidden, RED)
    assert named(hidden).last_seen_ns == named(before).last_seen_ns
    scene = extend(path, [crossing[2], *(render(pose, THINGS, s * SECOND) for s in (30, 31))], perception)[0]
    assert [(matches(load_hypotheses(path), box, 0.01), points_in(scene, box)) for box in walkers] == [([], 0)] * 3
    assert (named(scene).id, named(scene).last_seen_ns) == (named(before).id, 30 * SECOND)


def test_a_recording_with_changes_maps_the_same_twice(tmp_path, perception):
    pose = orbit(3)[1].world_from_camera
    frames = [render(pose, things, 3 * i * SECOND) for i, things in enumerate([WITHOUT_RED, THINGS] * 2, 1)]
    for is_first in (True, False):
        with closing(MapFile(tmp_path / "map")) as file:
            assert bool(map_frames(builder_of(file, perception), lambda: frames)) == is_first
        assert matches(load_hypotheses(tmp_path / "map"), RED, 0.3)


def test_a_known_room_adds_no_keyframes_but_is_seen_again(path, perception):
    before = load_scene(path)
    scene, keyframes = extend(path, later(THINGS, 1_800_000_000), perception)
    assert (keyframes, [o.id for o in scene.objects]) == (0, [o.id for o in before.objects])
    assert last_seen(named(before)) == ["Last seen at 3.0 s."]
    answer = pipeline.ground(path, "Old Betty", Config(device="cpu"))
    assert "Last seen at 2027-01-15 08:00:02 UTC." in answer.reasoning
    assert answer.to_json()["objects"][0]["last_seen"] == 1_800_000_002


def test_one_bad_frame_removes_nothing_but_three_clear_a_room(garage_map, tmp_path, perception):
    frame, counts = garage_frame(), []
    with closing(MapFile(shutil.copy(garage_map, tmp_path / "map") and tmp_path / "map")) as file:
        mapper = RgbdMapper(file, Config().mapping, perception)
        for _ in range(4):
            counts.append(object_store.count_objects(file.connection))
            mapper.update_presence(replace(frame, depth=np.full_like(frame.depth, 7.9)))
    assert counts[0] == counts[2] > 5 * counts[3]


def test_a_pose_that_has_drifted_removes_nothing(path, perception):
    before = load_hypotheses(path)
    with closing(MapFile(path)) as file:
        mapper = RgbdMapper(file, Config().mapping, perception)
        for frame in later(THINGS, offset=(0.3, 0.4, 0)):
            mapper.update_presence(frame)
    assert [o.id for o in load_hypotheses(path).objects] == [o.id for o in before.objects]


@pytest.mark.parametrize(
    "origin",
    [
        rigid(at, (0, 0, np.sin(yaw / 2), np.cos(yaw / 2)))
        for *at, yaw in [(0.5, 0, 0, 0), (0, 0.5, 0, 0), (0, 0, 0.6, 0), (1.5, -1, 0, 0), (0, 0, 0, 0.3)]
    ],
)
def test_another_origin_writes_nothing_until_the_robot_is_localised(path, perception, origin):
    revision = load_scene(path).info.revision
    with closing(MapFile(path)) as file:
        builder = builder_of(file, perception)
        builder.add(*(replace(f, world_from_camera=origin @ f.world_from_camera) for f in orbit(3)))
        assert "the origin no longer agrees" in builder.gate.problem
        assert file.info.revision == revision
        builder.add(*later(THINGS))
        assert builder.gate.is_confirmed


def test_a_place_that_the_map_has_not_seen_is_taken_on_trust(path, perception):
    with closing(MapFile(path)) as file:
        builder = builder_of(file, perception)
        builder.add(render(look((0, 0, 1.4), (-3, 1, 0.5))))
        assert (builder.keyframes, len(builder.queue)) == (3, 1), "the next frames may tell"
        builder.gate.trust()
        builder.drain()
        assert builder.keyframes == 4


def test_an_inconclusive_first_frame_is_not_written_if_the_next_disagrees(path, perception):
    revision = load_scene(path).info.revision
    frames = [render(look((0, 0, 1.4), (-3, 1, 0.5))), *later(THINGS, offset=(0.5, 0, 0))]
    with pytest.raises(MisplacedError):
        extend(path, frames, perception)
    assert load_scene(path).info.revision == revision


def test_a_recording_is_mapped_from_where_its_robot_was_localised(path, perception, caplog):
    new_view = render(look((0, 0, 1.4), (-3, 1, 0.5)), stamp_ns=300 * SECOND)
    scene, keyframes = extend(path, [*later(THINGS, offset=(0.5, 0, 0)), *later(THINGS, 200), new_view], perception)
    assert (keyframes, bool(matches(scene, replace(RED, center=RED.center + np.array([0.5, 0, 0])), 0.6))) == (1, False)
    assert "disagree with the map" in caplog.text


def test_a_capture_of_the_same_place_far_from_its_origin_is_refused(garage_map, tmp_path):
    frame, copy = garage_frame(), shutil.copy(garage_map, tmp_path / "map")
    far = replace(frame, world_from_camera=rigid((30, 4, 0), (0, 0, 0.6, 0.8)) @ frame.world_from_camera)
    with pytest.raises(MisplacedError, match=r"map: the origin no longer agrees .* m from the camera's pose"):
        pipeline.map([write_capture(tmp_path / "far", [far])], copy, Config(device="cpu"))
    assert [o.to_json() for o in load_scene(copy).objects] == [o.to_json() for o in load_scene(garage_map).objects]
