"""What confirms a reopened map's origin, and the readings that a stopped mapper leaves for the next."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from rgbd_maps import builder_of
from roadside import STREET, lidar_pose, sweep
from room import orbit
from scipy.spatial.transform import Rotation

from cityvg_ros.config import Config
from cityvg_ros.geometry.transforms import rigid
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.mapping.builder.networks import Networks
from cityvg_ros.mapping.builder.origin_check import OriginGate
from cityvg_ros.mapping.builder.saved_readings import save_readings
from cityvg_ros.scene.model.sensor_data import no_depth
from cityvg_ros.scene.storage import point_store
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.pending_store import read_pending

CONFIG = Config(device="cpu")


def seen(second, east=0.0):
    """The street, from a robot whose origin lies so far off."""
    pose = lidar_pose(0)
    return sweep(STREET, pose, second), pose + np.outer((east, 0, 0, 0), (0, 0, 0, 1)), second * 10**9


def drive(path, *sweeps):
    """Map as the node does, and say after each sweep whether the origin is confirmed."""
    with closing(MapFile(path)) as file:
        builder, states = MapBuilder(file, CONFIG, is_live=True), []
        for each in sweeps:
            builder.add(each)
            states.append(builder.gate.is_confirmed)
        assert builder.counts["sweeps"] == len(sweeps)
    return states


@pytest.mark.parametrize(("x", "y", "yaw"), [(0, 0, 0), (0, 1, 0), (1.2, 0, 0), (3, 6, 0), (0, 0, 0.5)])
def test_a_lidar_with_another_origin_writes_nothing(tmp_path, x, y, yaw):
    drive(tmp_path / "map", *((sweep(STREET, lidar_pose(at), at), lidar_pose(at), (1 + at) * 10**9) for at in (0, 3)))
    origin = rigid((x, y, 0), Rotation.from_euler("z", yaw).as_quat())
    with closing(MapFile(tmp_path / "map")) as file:
        revision, builder = file.info.revision, MapBuilder(file, CONFIG, is_live=True)
        builder.add((sweep(STREET, lidar_pose(2), 9), origin @ lidar_pose(2), 9 * 10**9))
        is_same = not (x or y or yaw)
        assert (builder.gate.is_confirmed, not builder.gate.problem, file.info.revision > revision) == (is_same,) * 3


@pytest.mark.parametrize("metres", [0, 0.5])
def test_a_live_lidar_waits_for_the_cameras_verdict(tmp_path, perception, monkeypatch, metres):
    monkeypatch.setattr(OriginGate, "TRUST_SECONDS", np.inf)
    with closing(MapFile(tmp_path / "map")) as file:
        builder_of(file, perception).add(*orbit(3))
        builder = MapBuilder(file, CONFIG, NoNetworks(CONFIG), is_live=True)
        builder.add(*[seen(10)] * (count := CONFIG.lidar.queue + 1))
        assert (len(builder.queue), point_store.next_page(file.connection)) == (count, 1), "none is skipped meanwhile"
        builder.add(replace(orbit(3, offset=(metres, 0, 0))[1], stamp_ns=11 * 10**9))
        assert (len(builder.queue), point_store.next_page(file.connection) > 1) == (0, not metres)


class NoNetworks(Networks):
    """As while they are still loading."""

    def request_perception(self):
        pass


def test_what_was_mapped_on_trust_confirms_no_run_until_its_own_is_confirmed(tmp_path):
    assert drive(tmp_path / "map", seen(1), seen(2)) == [True, True], "a new map has the robot's origin"
    assert drive(tmp_path / "map", seen(3, 500), seen(4, 500)) == [False, False]
    assert drive(tmp_path / "map", seen(5, 500)) == [False]
    assert drive(tmp_path / "map", seen(6, 1000), seen(7, 1000), seen(8)) == [False, False, True]
    assert drive(tmp_path / "map", seen(9, 1000)) == [True]


def test_kept_sweeps_are_mapped_unless_they_were_unchecked_and_disagree(tmp_path):
    with closing(MapFile(tmp_path / "map")) as file:
        for sweeps, is_admitted in (([seen(1), seen(2)], True), ([seen(3, 1.5)], False)):
            save_readings(file, [], [], sweeps, lambda _, answer=is_admitted: answer)
            builder, pages = MapBuilder(file, CONFIG, is_live=True), point_store.next_page(file.connection)
            builder.drain()
            has_grown = point_store.next_page(file.connection) > pages
            assert (has_grown, len(builder.pending), builder.gate.is_confirmed) == (is_admitted, 0, False)
            builder.gate.check(seen(4))
            assert builder.gate.is_confirmed


def test_kept_frames_come_back_as_they_were(tmp_path):
    frame = replace(orbit()[1], stamp_ns=2**62 + 1, sensor="rig/é", is_estimated=True)
    with closing(MapFile(tmp_path / "map")) as file:
        save_readings(file, [frame], [replace(frame, depth=no_depth(frame.color))], [], bool)
        (keyframe,), (picture,) = (
            [r.frame() for _, r in read_pending(file.connection, k)] for k in ("keyframe", "picture")
        )
    for kept in (keyframe, picture):
        assert (kept.camera, kept.stamp_ns, kept.sensor, kept.is_estimated) == (frame.camera, 2**62 + 1, "rig/é", True)
        assert np.array_equal(kept.world_from_camera, frame.world_from_camera)
        assert np.abs(kept.color.astype(int) - frame.color).mean() < 3
    assert (np.abs(keyframe.depth - frame.depth)[frame.depth < 60].max() < 0.001, picture.depth.any()) == (True, False)
