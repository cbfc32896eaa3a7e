"""What confirms a reopened map's origin, and the readings that a stopped mapper leaves for the next."""

from contextlib import closing
from dataclasses import replace

import numpy as np
from roadside import STREET, lidar_pose, sweep
from room import orbit

from cityvg_ros.config import Config
from cityvg_ros.mapping.builder.origin_check import OriginGate
from cityvg_ros.mapping.builder.pending import PendingReadings, keep
from cityvg_ros.mapping.lidar.mapper import LidarMapper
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
    """Map as the node's writer does, and say after each sweep whether the origin is confirmed."""
    with closing(MapFile(path)) as file:
        gate, mapper, states = OriginGate(file, CONFIG), LidarMapper(file, CONFIG.lidar), []
        for each in sweeps:
            gate.check_sweep(each)
            gate.note_mapping(gate.trusted_pages)
            assert mapper.integrate(*each)
            states.append(gate.is_confirmed)
    return states


def test_what_was_mapped_on_trust_confirms_no_run_until_its_own_is_confirmed(tmp_path):
    assert drive(tmp_path / "map", seen(1), seen(2)) == [True, True], "a new map has the robot's origin"
    assert drive(tmp_path / "map", seen(3, 500), seen(4, 500)) == [False, False]
    assert drive(tmp_path / "map", seen(5, 500)) == [False]
    assert drive(tmp_path / "map", seen(6, 1000), seen(7, 1000), seen(8)) == [False, False, True]
    assert drive(tmp_path / "map", seen(9, 1000)) == [True]


def test_kept_sweeps_are_mapped_unless_they_were_unchecked_and_disagree(tmp_path):
    with closing(MapFile(tmp_path / "map")) as file:
        for sweeps, is_admitted in (([seen(1), seen(2)], True), ([seen(3, 1.5)], False)):
            keep(file, [], [], sweeps, lambda _, answer=is_admitted: answer)
            gate, pages = OriginGate(file, CONFIG), point_store.next_page(file.connection)
            leftovers, mapper = PendingReadings(file, CONFIG, gate), LidarMapper(file, CONFIG.lidar)
            while leftovers.has_sweeps:
                leftovers.map_sweep(mapper)
                leftovers.drop_sweep()
            assert (point_store.next_page(file.connection) > pages, gate.is_confirmed) == (is_admitted, False)
            gate.check_sweep(seen(4))
            assert gate.is_confirmed


def test_kept_frames_come_back_as_they_were(tmp_path):
    frame = replace(orbit()[1], stamp_ns=2**62 + 1, sensor="rig/é", is_estimated=True)
    with closing(MapFile(tmp_path / "map")) as file:
        keep(file, [frame], [replace(frame, depth=no_depth(frame.color))], [], bool)
        (keyframe,), (picture,) = (
            [r.frame() for _, r in read_pending(file.connection, k)] for k in ("keyframe", "picture")
        )
    for kept in (keyframe, picture):
        assert (kept.camera, kept.stamp_ns, kept.sensor, kept.is_estimated) == (frame.camera, 2**62 + 1, "rig/é", True)
        assert np.array_equal(kept.world_from_camera, frame.world_from_camera)
        assert np.abs(kept.color.astype(int) - frame.color).mean() < 3
    assert (np.abs(keyframe.depth - frame.depth)[frame.depth < 60].max() < 0.001, picture.depth.any()) == (True, False)
