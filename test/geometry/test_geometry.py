import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import tile_keys, voxel_keys
from cityvg_ros.geometry.boxes import Boxes, bounds_iou, horizontal_gap
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.pose_buffer import PoseBuffer, TransformError
from cityvg_ros.geometry.transforms import apply, interpolate, invert, is_rigid, quaternion_of, rigid

SEEDS = range(20)
SECOND = 10**9


def random_pose(rng):
    return rigid(rng.normal(size=3) * 5, Rotation.random(random_state=rng).as_quat())


def random_box(rng):
    return Boxes.of(rng.normal(size=3) * 1.5, rng.uniform(0.1, 3, 3), rng.uniform(-4, 4))


def turned(x, yaw):
    return rigid((x, 0, 0), Rotation.from_euler("z", yaw).as_quat())


@pytest.mark.parametrize("seed", SEEDS)
def test_transforms_round_trip(seed):
    rng = np.random.default_rng(seed)
    a, b, points = random_pose(rng), random_pose(rng), rng.normal(size=(9, 3))
    assert np.allclose(apply(invert(a), apply(a, points)), points)
    assert np.allclose(rigid(a[:3, 3], quaternion_of(a)), a)
    assert np.allclose(interpolate(a, b, 1), b)
    assert is_rigid(interpolate(a, b, rng.random()))
    assert not is_rigid(a * (1, 1, -1, 1))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_point_keeps_its_place_in_a_resized_image(seed):
    rng = np.random.default_rng(seed)
    camera = Camera(64, 48, *rng.uniform(40, 90, 2), *rng.uniform(20, 30, 2))
    points = camera.unproject(rng.uniform(0.5, 9, (48, 64)))
    assert np.allclose(camera.project(points)[7, 11], (11, 7), atol=1e-3)
    assert np.allclose(camera.resized(128, 96).project(points)[7, 11], (22.5, 14.5), atol=1e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_gap_equals_the_distance_between_dense_samples(seed):
    rng = np.random.default_rng(seed)
    a, b = random_box(rng), random_box(rng)
    grid = np.mgrid[-0.5:0.5:50j, -0.5:0.5:50j].reshape(2, -1).T
    samples = [box.center[:2] + grid * box.size[:2] @ box.axes for box in (a, b)]
    assert horizontal_gap(a, b) == pytest.approx(cdist(*samples).min(), abs=0.045)
    assert np.allclose(a.bounds[:, :2], [samples[0].min(0), samples[0].max(0)])


def test_iou():
    a, b = Boxes.of((0, 0, 0), (2, 2, 2)).bounds, Boxes.of((1, 0, 0), (2, 2, 2)).bounds
    assert bounds_iou(a, b) == pytest.approx(1 / 3)
    assert bounds_iou(a, b + 5) == 0


def test_keys_tell_neighbours_apart_across_zero_and_far_from_it():
    for origin in (0, 5e6):
        steps = np.mgrid[-2:2, -2:2, -2:2].reshape(3, -1).T + 0.5
        assert len(set(voxel_keys(origin + 0.04 * steps, 0.04))) == 64
        assert len(set(tile_keys(origin + 50 * steps))) == 16


def test_poses_are_interpolated_through_the_tree():
    buffer = PoseBuffer()
    buffer.add("map", "base", 2 * SECOND, turned(2, np.pi))
    buffer.add("map", "base", SECOND, turned(0, np.pi / 2))  # out of order
    buffer.add("/base", "camera", 0, turned(1, 0), static=True)
    buffer.add("map", "dock", 0, turned(1, 0), static=True)
    half = 0.5**0.5
    assert np.allclose(buffer.lookup("map", "camera", 3 * SECOND // 2)[:3, 3], (1 - half, half, 0))
    assert np.allclose(buffer.lookup("dock", "camera", None)[:3, 3], 0)


def test_poses_are_never_guessed():
    buffer = PoseBuffer()
    buffer.add("map", "base", SECOND, turned(0, 0))
    buffer.add("map", "base", 9 * SECOND, turned(5, 0))
    for stamp in (0, 5 * SECOND, 10 * SECOND):
        with pytest.raises(TransformError, match="nearest is at"):
            buffer.lookup("map", "base", stamp)
    with pytest.raises(TransformError, match=r"'camera' to 'map'.*base"):
        buffer.lookup("map", "camera", SECOND)
    with pytest.raises(InputError, match="quaternion"):
        rigid((0, 0, 0), (0, 0, 0, 0))


def test_a_clock_that_is_reset_forgets_the_future():
    buffer = PoseBuffer()
    buffer.add("map", "base", 25 * SECOND, turned(-5, 0))
    buffer.add("map", "base", SECOND, turned(5, 0))
    assert buffer.lookup("map", "base", None)[0, 3] == 5


def test_a_loop_in_the_tree_ends():
    buffer = PoseBuffer()
    buffer.add("a", "b", 0, np.eye(4), static=True)
    buffer.add("b", "a", 0, np.eye(4), static=True)
    with pytest.raises(TransformError):
        buffer.lookup("map", "a", 0)
