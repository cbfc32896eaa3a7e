"""Corrections of drift: their geometry, and what they do to a camera's and a LiDAR's map."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from lidar_maps import found, objects, stored_points
from rgbd_maps import SLIP, builder_of
from roadside import STREET, lidar_pose, sweep
from room import THINGS, orbit
from rooms import SECOND, load_hypotheses, matches, strays
from scipy.spatial.transform import Rotation

from cityvg_ros.config import Config, LidarConfig
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.trajectory import Correction, Trajectory, screw_fractions
from cityvg_ros.geometry.transforms import apply, displacement, invert, rigid
from cityvg_ros.mapping.lidar.mapper import LidarMapper
from cityvg_ros.mapping.lidar.pose_update import SweepLog
from cityvg_ros.mapping.loop_closure.drift import PoseHistory
from cityvg_ros.mapping.rgbd.mapper import RgbdMapper
from cityvg_ros.scene.storage import object_store, point_store
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.keyframe_store import read_hypotheses
from cityvg_ros.scene.storage.learned_store import read_field_info, write_field


@pytest.fixture
def file(tmp_path):
    with closing(MapFile(tmp_path / "map")) as opened:
        yield opened


def groups(file):
    return {frozenset((o.keyframe, o.mask) for o in h.observations) for h in read_hypotheses(file.connection)}


def driven(count=400):
    """A circle at 20 poses a second."""
    turn = rigid((0.05, 0, 0), Rotation.from_euler("z", 0.02).as_quat())
    return Trajectory(SECOND + np.arange(count) * SECOND // 20, screw_fractions(turn, np.arange(count, dtype=float)))


@pytest.mark.parametrize("seed", range(10))
def test_fractions_of_a_motion_add_up(seed):
    rng = np.random.default_rng(seed)
    turn = Rotation.from_rotvec(rng.normal(size=3) * (0, 1e-7, 0.05, 1)[seed % 4])
    motion, (a, b) = rigid(rng.normal(size=3) * 10 ** (seed % 7), turn.as_quat()), rng.uniform(-0.5, 1, 2)
    first, second, both, whole, none = screw_fractions(motion, np.array([a, b, a + b, 1, 0]))
    assert np.allclose([first @ second, whole, none], [both, motion, np.eye(4)], atol=1e-3)


@pytest.mark.parametrize("every", [1, 37])
def test_a_path_corrects_the_poses_between_its_own(every):
    truth, drift, mount = driven(), PoseHistory(), rigid((0.2, 0, 1), (0.5, -0.5, 0.5, -0.5))
    believed = screw_fractions(SLIP, np.linspace(0, 1, 400)) @ truth.poses
    for stamp, pose in zip(truth.stamps.tolist(), believed, strict=True):
        drift.note("camera", stamp, pose @ mount)
        drift.note("base_link", stamp, pose)
    path, until = Trajectory(truth.stamps[::every], truth.poses[::every]), int(truth.stamps[-1])
    correction = drift.of_path(path, until)
    assert displacement(correction.at(truth.stamps) @ believed, truth.poses).max() < 0.06
    assert np.allclose(correction.applied(until + 1, mount), mount), "later poses come corrected"
    assert drift.apply(correction)
    assert not drift.apply(drift.of_path(path, until)), "the same path again moves nothing"


def test_a_sparse_path_leaves_alone_what_came_after_the_jump():
    truth, drift = driven(), PoseHistory()
    believed = np.where((np.arange(400) <= 210)[:, None, None], SLIP @ truth.poses, truth.poses)
    for stamp, pose in zip(truth.stamps.tolist(), believed, strict=True):
        drift.note("base_link", stamp, pose)
    drift.note_jump(int(truth.stamps[210]))
    correction = drift.of_path(Trajectory(truth.stamps[::50], truth.poses[::50]), int(truth.stamps[-1]))
    assert np.allclose(correction.at(truth.stamps) @ believed, truth.poses)


@pytest.mark.parametrize("offset", [(0, 0, -0.12), (0.25, 0, 0)])
def test_the_path_of_another_frame_on_the_robot_is_no_drift(offset):
    truth, drift, mount = driven(), PoseHistory(), rigid(offset, (0, 0, 0, 1))
    for stamp, pose in zip(truth.stamps.tolist(), truth.poses, strict=True):
        drift.note("base_link", stamp, pose)
    until = int(truth.stamps[-1])
    assert not drift.apply(drift.of_path(Trajectory(truth.stamps, truth.poses @ mount), until))
    assert np.allclose(
        drift.of_path(Trajectory(truth.stamps, SLIP @ truth.poses @ mount), until).at(truth.stamps), SLIP
    )


def test_a_path_of_another_frame_or_time_is_refused():
    truth, drift = driven(), PoseHistory()
    for stamp, pose in zip(truth.stamps.tolist(), truth.poses, strict=True):
        drift.note("base_link", stamp, pose)
    with pytest.raises(InputError, match="neither base_frame nor"):
        drift.of_path(Trajectory(truth.stamps, SLIP @ truth.poses @ rigid((0, 0, 1), (0, 0, 0, 1))), 0)
    with pytest.raises(InputError, match="none of its stamps"):
        drift.of_path(Trajectory(truth.stamps + 1000 * SECOND, truth.poses), 0)


def test_a_correction_moves_objects_and_points_and_merges_doubles(file, perception):
    mapper, frames = RgbdMapper(file, Config().mapping, perception), orbit(4)
    for frame in [*frames[::2], *(replace(f, world_from_camera=SLIP @ f.world_from_camera) for f in frames[1::2])]:
        mapper.add_keyframe(replace(frame, stamp_ns=(1 + len(mapper.fusion.poses)) * SECOND))
    while mapper.embed_close_ups(8):
        pass
    write_field(file, "gaussians", {})
    before = load_hypotheses(file.path)
    first = {name: matches(before, box)[0] for name, (box, _) in THINGS.items()}
    slipped = {name: Boxes.of(apply(SLIP, box.center), box.size, box.yaw) for name, (box, _) in THINGS.items()}
    doubles = {name: matches(before, box, 0.2)[0] for name, box in slipped.items()}
    assert len({*first.values(), *doubles.values()}) == 4
    with file.transaction() as revision:
        object_store.rename_object(file.connection, revision, doubles["red"], "Old Betty")

    mapper.correct(Correction(Trajectory(np.array([3 * SECOND]), invert(SLIP)[None]), 3 * SECOND, 4 * SECOND), 0)
    scene = load_hypotheses(file.path)
    assert not strays(scene, THINGS)
    with closing(MapFile(file.path.with_name("true"))) as true:
        builder_of(true, perception).add(*frames[::2], *frames[1::2])
        assert groups(file) == groups(true), "as if the poses had been right all along"
    assert any({0, 1, 2, 3} == {keyframe for keyframe, _ in group} for group in groups(file))
    assert all(
        first[name] in matches(scene, box, 0.2) and matches(scene, box, 0.7) for name, (box, _) in THINGS.items()
    )
    assert [thing.id in matches(scene, THINGS["red"][0], 0.2) for thing in scene.objects if thing.name] == [True]
    standing = scene.cloud[(scene.cloud[:, 2] > 0.1) & (np.abs(scene.cloud[:, :2] - (1, 0)) < (3.9, 4.4)).all(1)]
    assert np.minimum(*(box.distance_to(standing[:, :2]) for box, _ in THINGS.values())).max() < 0.05
    assert read_field_info(file.connection) is None
    mapper.add_keyframe(replace(orbit(3)[1], stamp_ns=5 * SECOND))
    assert len(mapper.fusion.poses) == 5, "and mapping goes on"


def drive(file, swept, mapper, places, slip, start):
    for step, x in enumerate(places, start):
        first, pose = point_store.next_page(file.connection), lidar_pose(x)
        mapper.integrate(sweep(STREET, pose, step), slip @ pose, step * SECOND)
        swept.note(step * SECOND, range(first, point_store.next_page(file.connection)))


def test_a_correction_moves_a_lidars_objects_and_points(file):
    swept, slip = SweepLog(file), rigid((1.5, 2.5, 0), (0, 0, 0, 1))
    drive(file, swept, LidarMapper(file, LidarConfig()), [0, 1, 2], np.eye(4), 1)
    ids, kept = {truth: found(file, truth).id for truth in STREET[:3]}, stored_points(file)
    drive(file, swept, LidarMapper(file, LidarConfig()), [2, 1], slip, 10)
    assert len(objects(file, "car")) > 3
    swept.correct(Correction(Trajectory(np.array([0]), invert(slip)[None]), 10 * SECOND, 11 * SECOND))
    assert len(objects(file, "car")) == 3
    assert {truth: found(file, truth).id for truth in ids} == ids
    wall = [points[(points[:, 2] > 8) & (points[:, 1] > 14), 1] for points in (kept, stored_points(file))]
    assert len(wall[1]) > len(wall[0])
    assert wall[1].max() < wall[0].max() + 0.1
