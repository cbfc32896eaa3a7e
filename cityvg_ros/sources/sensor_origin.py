"""Where a LiDAR was, when its sweep comes in another frame: the world's, or the robot's."""

from __future__ import annotations

import re
from contextlib import suppress

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.poses import PoseBuffer, TransformError
from cityvg_ros.sources.posing import is_fixed

SENSOR_HEIGHT = 1.8  # metres above the ground, where only the points tell where the sensor was
NEAR_ORIGIN = 3.0  # metres from the origin within which the middle of a sweep is taken to be that origin
LOWEST_MOUNT = 0.3  # metres above the ground under which a frame that is not named as a LiDAR's is the chassis's
_LIDAR = re.compile(r"lidar|velo|livox|ouster|os\d?_sensor|hesai|pandar|vlp|laser", re.IGNORECASE)
_BODY = re.compile(r"base|body|chassis|vehicle", re.IGNORECASE)


def is_lidar(frame: str) -> bool:
    """Say by its name whether a frame is a LiDAR's own."""
    return bool(_LIDAR.search(frame)) and not is_fixed(frame)


def is_body(frame: str) -> bool:
    """Say by its name whether a frame is a robot's body."""
    return bool(_BODY.search(frame)) and not is_lidar(frame)


def sensor_of(xyz: Array) -> Array:
    """(3,) where the LiDAR stood that made a sweep.

    It fires evenly all round, so it is at the geometric median of its points, which Weiszfeld's iteration finds.
    """
    xyz = xyz[:: len(xyz) // 10_000 + 1]
    middle = np.median(xyz[:, :2], 0)
    for _ in range(20):
        reach = np.linalg.norm(xyz[:, :2] - middle, axis=1) + 0.1
        middle = np.average(xyz[:, :2], 0, 1 / reach)
    return np.append(middle, np.percentile(xyz[reach <= np.percentile(reach, 20), 2], 20) + SENSOR_HEIGHT)


def find_mount(tf: PoseBuffer, frame: str, stamp_ns: int, xyz: Array) -> Array:
    """Return `frame_from_sensor` for (N, 3) points in a robot's body frame: a LiDAR's in TF, or above its origin."""
    names = [name for name in tf.frames() if is_lidar(name) and frame.lstrip("/") in tf.ancestors(name)]
    if poses := _poses(tf, frame, names, stamp_ns):
        return max(poses, key=lambda pose: pose[2, 3])  # a scanner for obstacles sits lower than one for mapping
    return _off_the_ground(np.eye(4), sensor_of(xyz))


def find_sensor(tf: PoseBuffer, frame: str, stamp_ns: int, xyz: Array) -> Array:
    """Return `frame_from_sensor` for (N, 3) points in a frame that is fixed in the world.

    Of TF's frames amid the points it takes a LiDAR's, else a robot's body, else any. Without one, the points tell.
    """
    guess = np.eye(4)
    guess[:3, 3] = middle = sensor_of(xyz)
    sample = xyz[:: len(xyz) // 2000 + 1]
    amid = max(float(np.median(np.linalg.norm(sample - middle, axis=1))), NEAR_ORIGIN)
    moving = [name for name in tf.frames() if not is_fixed(name) and name != frame.lstrip("/")]
    kinds = [(_LIDAR, 2 * amid), (_BODY, 2 * amid), (re.compile(""), NEAR_ORIGIN)]
    for pattern, reach in kinds:
        poses = _poses(tf, frame, list(filter(pattern.search, moving)), stamp_ns)
        pose = min(poses, key=lambda pose: float(np.linalg.norm(pose[:3, 3] - middle)), default=None)
        if pose is not None and np.linalg.norm(pose[:3, 3] - middle) < reach:
            return pose if pattern is _LIDAR else _off_the_ground(pose, middle)
    return _off_the_ground(np.eye(4), middle) if np.linalg.norm(middle) < NEAR_ORIGIN else guess


def _off_the_ground(pose: Array, middle: Array) -> Array:
    if abs(pose[2, 3] - (middle[2] - SENSOR_HEIGHT)) < LOWEST_MOUNT:
        pose[2, 3] = middle[2]
    return pose


def _poses(tf: PoseBuffer, frame: str, names: list[str], stamp_ns: int) -> list[Array]:
    """Look each frame up at the stamp, or else at its latest: a sweep is in place already, wherever its sensor was."""
    poses = []
    for name in names:
        for stamp in (stamp_ns, None):
            with suppress(TransformError):
                poses.append(tf.lookup(frame, name, stamp))
                break
    return poses
