"""Approach poses on sampled ground with a bank, a kerb or a canopy."""

import numpy as np
import pytest

from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.io.datasets.demo_scenes import CRS
from cityvg_ros.navigation.approach import ApproachPlanner, RobotState
from cityvg_ros.navigation.terrain import Terrain
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import MapInfo, Scene


def pose_on(height, robot=None, max_slope=0.3, max_step=0.12):
    """Plan to a car at the origin, which the robot would rather face from the east."""
    rng, box = np.random.default_rng(0), Boxes.of((0, 0, 0.75), (1.8, 4.4, 1.5))
    x, y = rng.uniform(-20, 20, (2, 12_000))
    points = np.column_stack([x, y, height(x, y) + rng.normal(0, 0.02, len(x))])
    scene = Scene([SceneObject(0, "car", box, box.bounds, category="vehicle")], MapInfo(crs=CRS))
    planner = ApproachPlanner(scene, 0.3, 1.5, terrain=Terrain(lambda _: points, max_slope, max_step))
    return planner.to(scene.objects[0], RobotState(None if robot is None else np.array([*robot, 0.0]))).pose


def test_a_pose_keeps_off_a_steep_bank_and_stands_on_a_gentle_one():
    def bank(x, _):
        return 0.6 * np.maximum(x + 1, 0)

    assert pose_on(bank).position[0] < -1
    x, _, z = pose_on(bank, (4, 0), max_slope=0.7).position
    assert (x > 1, z) == (True, pytest.approx(bank(x, 0), abs=0.3))


def test_a_kerb_stops_only_a_robot_that_cannot_climb_it():
    def kerb(x, _):
        return 0.2 * (x < 5)

    assert pose_on(kerb, (8, 0)) is None
    assert pose_on(kerb, (8, 0), max_step=0.3).position[2] == pytest.approx(0.2, abs=0.05)


def test_branches_that_hide_the_ground_are_no_step():
    assert pose_on(lambda x, y: 6.0 * (np.abs(np.hypot(x, y) - 6) < 1), (9, 0)).position[2] == pytest.approx(
        0, abs=0.05
    )
