"""A pose that a sensor cannot have had is not mapped. A relocalisation is, and so are photographs in any order."""

from dataclasses import replace

import numpy as np
import pytest
from recording import SECOND, camera_records, cloud, tf, tf_records, write_bag
from roadside import STREET, lidar_pose, sweep
from room import orbit, write_capture

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.geometry.pose_outliers import PoseGate, find_outliers
from cityvg_ros.geometry.trajectory import screw_fractions
from cityvg_ros.geometry.transforms import rigid
from cityvg_ros.pipeline.read_map import load_scene

COUNT = 80


def walk(step=0.08):
    rng = np.random.default_rng(0)
    return screw_fractions(rigid((step, 0, 0), (0, 0, 0.02, 1)), np.cumsum(rng.uniform(0.5, 1.5, COUNT)))


def passed(poses, period_ns=SECOND // 10):
    gate = PoseGate(lambda *_: None)
    return [row for i, pose in enumerate(poses) for row in gate.add(i * period_ns, pose, i)] + gate.close()


@pytest.mark.parametrize("metres", [1, 8, 300, 1e6, 1e200])
@pytest.mark.parametrize("rows", [[0], [1], [2], [40], [40, 41], [20, 22, 50]])
def test_outliers_of_any_size_and_place_are_left_out(metres, rows):
    poses = walk()
    poses[rows, 1, 3] += metres
    assert passed(poses) == [row for row in range(COUNT) if row not in rows]
    assert find_outliers(poses) == rows


@pytest.mark.parametrize("rows", [[COUNT - 1], list(range(30, 50))])
def test_a_far_pose_needs_long_to_be_believed(rows):
    poses = walk()
    poses[rows, 0, 3] += 1e6
    assert passed(poses) == [row for row in range(COUNT) if row not in rows]


def test_a_wrong_heading_is_an_outlier_too():
    poses = walk()
    poses[30] = poses[30] @ rigid((0, 0, 0), (0, 0, 1, 0))
    assert (set(range(COUNT)) - set(passed(poses)), find_outliers(poses)) == ({30}, [30])


@pytest.mark.parametrize("metres", [0.7, 20, 1e6])
def test_a_relocalisation_loses_nothing(metres):
    poses = walk()
    poses[35:, 0, 3] += metres
    assert (passed(poses), find_outliers(poses)) == (list(range(COUNT)), [])


@pytest.mark.parametrize("period_ns", [0, SECOND // 10])
def test_a_vehicle_that_speeds_off_loses_nothing(period_ns):
    poses = np.array([lidar_pose(x) for x in np.cumsum([0] * 20 + [3] * 30)])
    assert passed(poses, period_ns) == list(range(50))


@pytest.mark.parametrize("seed", range(3))
def test_a_sparse_tour_that_drives_and_turns_on_the_spot_loses_nothing(seed):
    rng, place, poses = np.random.default_rng(seed), np.zeros(3), []
    for heading in rng.uniform(0, 2 * np.pi, 12):
        for _ in range(rng.integers(2, 6)):
            place = place + rng.uniform(0.6, 1.4) * np.array([np.cos(heading), np.sin(heading), 0])
            poses.append(lidar_pose(*place[:2], heading))
        poses += [lidar_pose(*place[:2], heading + turn) for turn in np.arange(1, 10) * 0.7]
    assert passed(poses) == list(range(len(poses)))


@pytest.mark.parametrize("step", [0.03, 0.3, 40])
def test_photographs_need_not_be_in_order(step):
    poses = np.random.default_rng(1).permutation(walk(step))
    poses[::3, 0, 3] += 100 * step  # in another room
    assert find_outliers(poses) == []
    poses[7, 2, 3] += 1e6
    assert find_outliers(poses) == [7]


def far_off(pose):
    return rigid((1e6, 0, 0), (0, 0, 0, 1)) @ pose


@pytest.mark.parametrize("kind", ["capture", "bag"])
def test_a_first_frame_that_is_far_off_leaves_no_ghost(tmp_path, caplog, kind):
    frames = [replace(orbit(1)[0], stamp_ns=(i + 1) * SECOND) for i in range(4)]
    frames[0] = replace(frames[0], world_from_camera=far_off(frames[0].world_from_camera))
    if kind == "bag":
        source = write_bag(tmp_path / kind, [*tf_records(frames), *camera_records(frames)])
    else:
        source = write_capture(tmp_path / kind, frames)
    pipeline.map(source, tmp_path / "map", Config(device="cpu"))
    assert 1 < np.abs(load_scene(tmp_path / "map").bounds).max() < 10
    assert "is an outlier" in caplog.text


def test_a_sweep_that_is_far_off_leaves_no_ghost(tmp_path):
    pose, records = lidar_pose(0), []
    for i in range(6):
        records.append(("/tf", tf((i + 1) * SECOND, ("map", "lidar", far_off(pose) if i == 3 else pose))))
        records.append(("/points", cloud(sweep(STREET, pose).xyz, (i + 1) * SECOND)))
    pipeline.map(write_bag(tmp_path / "bag", records), tmp_path / "map", Config(device="cpu"))
    assert 10 < np.abs(load_scene(tmp_path / "map").bounds).max() < 100
