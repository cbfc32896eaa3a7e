"""The map moves only on evidence that it is wrong, whichever SLAM or localiser gives TF."""

import numpy as np
import pytest
from localisers import AMCL, LIO_SAM, RTAB_MAP, SLAM_TOOLBOX, ZED, Robot
from recording import BODY_FROM_OPTICAL
from roadside import STREET, lidar_pose, sweep
from room import look, render
from rooms import furnished, lap
from scipy.spatial.transform import Rotation

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.trajectory import screw_fractions
from cityvg_ros.geometry.transforms import invert, rigid

SAME = np.eye(4)
SLIP = rigid((0.4, 0.3, 0), Rotation.from_euler("z", 0.04).as_quat())
ROUGH = rigid((0.55, -0.3, 0), Rotation.from_euler("z", 0.05).as_quat())
COUNT = 32


@pytest.fixture(scope="module")
def frames():
    return [frame for number in (0, 1) for frame in lap(furnished(7), COUNT // 2, number, 0.3 * number)]


@pytest.fixture(scope="module")
def sweeps():
    turns = 4 * np.pi * np.arange(COUNT) / (COUNT - 0.6)
    poses = [lidar_pose(3 * np.sin(turn), -3 * np.cos(turn), turn) for turn in turns]
    return [(sweep(STREET, pose, seed), pose) for seed, pose in enumerate(poses)]


@pytest.fixture(params=["frames", "sweeps"])
def readings(request):
    return request.getfixturevalue(request.param)


def driven(source, readings, odometry=None):
    """`odometry` is how far off it is at each reading."""
    robot = Robot(source)
    robot.base_from_sensor = SAME if isinstance(readings[0], tuple) else BODY_FROM_OPTICAL
    for reading, error in zip(readings, [SAME] * len(readings) if odometry is None else odometry, strict=True):
        robot.sense(reading, SAME, error)
    return robot


def drifting(shares=None):
    return screw_fractions(SLIP, np.linspace(0, 1, COUNT) if shares is None else shares)


@pytest.mark.parametrize(
    "shares",
    [[1, 1, 1, 0.85, 0.7, 0.55, 0.4, 0.25, 0.1, 0, 0, 0], [1] * 6 + [0] * 6, [1] * 12, [0.4, 0.4, -0.4, -0.4] * 3],
    ids=["converges", "is given again", "stays", "wavers"],
)
def test_amcls_rough_pose_moves_nothing_and_what_is_seen_meanwhile_is_mapped_in_its_place(readings, shares):
    robot = driven(AMCL, readings[:20])
    for reading, estimate in zip(readings[20:], screw_fractions(ROUGH, np.array(shares, float)), strict=True):
        robot.sense(reading, estimate, SAME)
    robot.settle(estimate)
    assert robot.errors[:20].max() < 0.001
    assert robot.errors.max() < 0.05


def test_amcls_first_good_pose_moves_the_little_that_was_mapped_before_it(readings):
    robot = driven(AMCL, [readings[0]] * 3, [ROUGH] * 3)
    for reading in readings[:9]:
        robot.sense(reading, invert(ROUGH), ROUGH)
    assert robot.errors.max() < 0.05


def test_a_localiser_that_keeps_to_another_frame_for_long_gets_its_way(readings):
    robot = driven(AMCL, readings[:6], [ROUGH] * 6)
    for count, reading in enumerate(readings[6:]):
        robot.sense(reading, invert(ROUGH), ROUGH)
        assert count > 10 or robot.errors.min() > 0.4
    assert robot.errors.max() < 0.05


def test_a_kidnapped_robot_is_mapped_where_it_has_been_found(readings):
    carried = rigid((3, -2, 0), Rotation.from_euler("z", 1).as_quat())
    robot = driven(AMCL, readings[:20])
    for reading in readings[20:24]:
        robot.sense(reading, SAME, carried)
    for reading in readings[24:]:
        robot.sense(reading, invert(carried), carried)
    assert robot.errors.max() < 0.1


@pytest.mark.parametrize("shares", [None, 1.0 * (np.arange(COUNT) > 20)], ids=["steady drift", "a slip"])
@pytest.mark.parametrize("goes_on", [False, True])
def test_slam_toolboxs_jump_goes_to_the_views_that_need_it(readings, shares, goes_on):
    robot = driven(SLAM_TOOLBOX, readings, drifting(shares))
    assert robot.errors.max() > 0.4
    for reading in readings[:5] if goes_on else ():
        robot.sense(reading, invert(SLIP), SLIP)
    robot.settle(invert(SLIP))
    assert robot.errors.max() < 0.12


def test_a_jump_before_a_bare_wall_moves_no_earlier_view(frames):
    robot = driven(SLAM_TOOLBOX, [*frames, render(look((4.2, 0, 1.4), (5, 0, 1.4)), {})])
    robot.settle(rigid((0, 0.5, 0), (0, 0, 0, 1)))
    assert robot.errors.max() < 0.001


@pytest.mark.parametrize("has_drifted", [False, True])
def test_zeds_reset_of_odom_is_no_jump_but_the_loop_closure_that_comes_with_it_is(readings, has_drifted):
    robot = driven(ZED, readings[:26], screw_fractions(SLIP, has_drifted * np.linspace(0, 1, 26)))
    first = readings[26]
    base = first[1] if isinstance(first, tuple) else first.world_from_camera @ invert(BODY_FROM_OPTICAL)
    for reading in readings[26:]:
        robot.sense(reading, base, invert(base))
    robot.settle(base)
    assert robot.errors.max() < (0.15 if has_drifted else 0.001)


@pytest.mark.parametrize("earlier_paths", [True, False])
def test_rtab_maps_path_has_one_stamp_and_corrects_the_map(readings, earlier_paths):
    nodes = list(range(1, COUNT, 2))
    likely = nodes if earlier_paths else []
    assert not driven(RTAB_MAP, readings).path(nodes, has_stamps=False, likely=likely), "a right map stays"
    robot = driven(RTAB_MAP, readings, drifting())
    assert robot.path(nodes, has_stamps=False, likely=likely)
    for reading in readings[:5]:
        robot.sense(reading, invert(SLIP), SLIP)
    assert robot.errors.max() < 0.06


def test_lio_sams_path_is_in_odom_whose_poses_jump_with_it(sweeps):
    robot = driven(LIO_SAM, sweeps, screw_fractions(SLIP, np.append(np.linspace(0, 2, COUNT - 2), [0, 0])))
    assert robot.path([*range(0, COUNT - 2, 3), COUNT - 1], "odom")
    assert robot.errors.max() < 0.1


def test_a_path_of_mere_odometry_or_of_another_shape_is_refused(sweeps):
    robot = driven(SLAM_TOOLBOX, sweeps[:8])
    robot.sense(sweeps[8], rigid((0.1, 0, 0), (0, 0, 0, 1)), SAME)
    with pytest.raises(InputError, match="'odom', which has moved"):
        robot.path([0, 4, 8], "odom")
    robot.truth = [lidar_pose(40 + 7 * step) for step in range(9)]
    with pytest.raises(InputError, match="not shaped like"):
        robot.path([0, 4, 8], has_stamps=False)
