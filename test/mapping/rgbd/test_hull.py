"""The compiled least rectangle, against OpenCV's."""

import cv2
import numpy as np
import pytest

from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.mapping.rgbd.box_fitting import tightest_yaw


@pytest.mark.parametrize("metres", [0.1, 10, 100, 1000])
def test_the_rectangle_is_the_least_at_any_scale_and_with_repeated_points(metres):
    rng = np.random.default_rng(0)
    for count in rng.integers(1, 60, 500):
        points = (metres * rng.normal(size=(count, 3)))[rng.integers(count, size=count)]
        least = np.prod(cv2.minAreaRect(points[:, :2].astype(np.float32))[1])
        assert Boxes.around(points, tightest_yaw(points)).area <= least + 1e-4 * metres**2


@pytest.mark.parametrize("seed", range(20))
def test_the_tightest_rectangle_is_opencvs(seed):
    random = np.random.default_rng(seed)
    points = random.normal(size=(random.integers(1, 300), 2)) @ random.normal(size=(2, 2))
    points = (points, points.round(), points * (1, 0), points * (0, 1))[seed % 4]  # with repeats, and on a line
    cos, sin = np.cos(yaw := tightest_yaw(np.ascontiguousarray(points))), np.sin(yaw)
    area = np.ptp(points @ [[cos, -sin], [sin, cos]], axis=0).prod()
    assert area == pytest.approx(np.prod(cv2.minAreaRect(points.astype(np.float32))[1]), rel=1e-4, abs=1e-6)
