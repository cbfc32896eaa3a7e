"""Localisers' faults and loop closures on real frames, with simulated TF. No network runs."""

import argparse
from pathlib import Path

import numpy as np
from localisers import AMCL, RTAB_MAP, SLAM_TOOLBOX, Robot
from scipy.spatial.transform import Rotation

from cityvg_ros.geometry.pose_outliers import find_outliers
from cityvg_ros.geometry.trajectory import screw_fractions
from cityvg_ros.geometry.transforms import invert, rigid
from cityvg_ros.io.sources import open_source

SAME = np.eye(4)
ERROR = rigid((0.55, -0.3, 0), Rotation.from_euler("z", 0.05).as_quat())  # 0.63 m, and 2.9 degrees
GOOD_FRAMES = 29


def rough_pose(frames):
    """It holds for ten frames, and converges over ten more."""
    robot, shares = Robot(AMCL), np.concatenate([np.zeros(GOOD_FRAMES), np.ones(10), np.linspace(1, 0, 10), [0] * 5])
    for frame, estimate in zip(frames, screw_fractions(ERROR, shares), strict=False):
        robot.sense(frame, estimate, SAME)
    return f"{robot.errors[:GOOD_FRAMES].max():.3f} m before it, {robot.errors.max():.3f} m meanwhile"


def closure(frames, source):
    robot = Robot(source)
    for frame, drift in zip(frames, screw_fractions(ERROR, np.linspace(0, 1, len(frames))), strict=True):
        robot.sense(frame, SAME, drift)
    before = robot.errors.max()
    if source is RTAB_MAP:
        robot.path(list(range(len(frames) - 1, 0, -3))[::-1], has_stamps=False)
    robot.settle(invert(ERROR))
    return f"from {before:.3f} m to {robot.errors.max():.3f} m"


def outliers(poses, metres):
    rows, found = range(0, len(poses), 3), 0
    for row in rows:
        wrong = poses.copy()
        wrong[row, 0, 3] += metres
        found += find_outliers(wrong) == [row]
    return f"{found} of {len(rows)}"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("captures", type=Path, nargs="+")
for path in parser.parse_args().captures:
    frames = list(capture := open_source(path))
    print(f"{path}: {len(find_outliers(capture.poses))} true poses taken for outliers")
    print("  outliers found:", {metres: outliers(capture.poses, metres) for metres in (1, 2, 1e6)})
    print("  AMCL's rough pose:", rough_pose(frames))
    print("  slam_toolbox's jump:", closure(frames, SLAM_TOOLBOX))
    print("  RTAB-Map's path:", closure(frames, RTAB_MAP), flush=True)
