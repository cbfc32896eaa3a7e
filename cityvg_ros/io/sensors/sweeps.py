"""A LiDAR's clouds as sweeps around their sensor at one moment, whichever frame they come in."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.pose_buffer import PoseBuffer, TransformError
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.io.clouds.columns import Columns, Peaks, to_points, xyz_of
from cityvg_ros.io.ros.messages import cloud_columns, decode_cloud, stamp_ns
from cityvg_ros.io.ros.tf_lookup import BetterLaterError, NotYetError, SensorPoses, is_fixed
from cityvg_ros.io.sensors.deskew import Deskewer, Motion, find_motion, point_times
from cityvg_ros.io.sensors.level_checks import LidarLevelCheck
from cityvg_ros.scene.model.sensor_data import Points

SENSOR_HEIGHT = 1.8  # metres above the ground, where only the points tell where the sensor was
NEAR_ORIGIN = 3.0  # metres from the origin within which the middle of a sweep is taken to be that origin
LOWEST_MOUNT = 0.3  # metres above the ground under which a frame that is not named as a LiDAR's is the chassis's
_LIDAR = re.compile(r"lidar|velo|livox|ouster|os\d?_sensor|hesai|pandar|vlp|laser", re.IGNORECASE)
_BODY = re.compile(r"base|body|chassis|vehicle", re.IGNORECASE)
NEAR_PERCENTILE = 20  # of the ranges, within which points give the height of the ground
GROUND_PERCENTILE = 20  # of their heights, that is the ground's


def is_lidar(frame: str) -> bool:
    """Say by its name whether a frame is a LiDAR's own."""
    return bool(_LIDAR.search(frame)) and not is_fixed(frame)


def is_body(frame: str) -> bool:
    """Say by its name whether a frame is a robot's body."""
    return bool(_BODY.search(frame)) and not is_lidar(frame)


def sensor_of(xyz: Array) -> Array:
    """Estimate the (3,) place of the LiDAR that made a sweep.

    It fires evenly all round, so it is at the geometric median of its points, which Weiszfeld's iteration finds.
    """
    xyz = xyz[:: len(xyz) // 10_000 + 1]
    middle = np.median(xyz[:, :2], 0)
    for _ in range(20):
        reach = np.linalg.norm(xyz[:, :2] - middle, axis=1) + 0.1
        middle = np.average(xyz[:, :2], 0, 1 / reach)
    return np.append(
        middle, np.percentile(xyz[reach <= np.percentile(reach, NEAR_PERCENTILE), 2], GROUND_PERCENTILE) + SENSOR_HEIGHT
    )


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


class SweepReader:
    def __init__(self, mount: SensorPoses, checks_level: bool) -> None:
        self._mount, self._deskewer, self._level = mount, Deskewer(), LidarLevelCheck(checks_level)
        self._overdue: Any = None  # the cloud that waits no longer
        self._following: Any = None  # the cloud after one that waits

    def read(self, cloud: Any, world_from_frame: Array) -> tuple[Points, Array]:
        """Return the points in the sensor's frame, and `world_from_sensor`."""
        if not cloud.height * cloud.width:
            return decode_cloud(cloud), world_from_frame
        is_registered = self._is_fixed(cloud.header.frame_id)
        points, pose = self._registered(cloud) if is_registered else self._deskewed(cloud, world_from_frame)
        self._level.check(points.xyz, pose)
        return points, pose

    def _is_fixed(self, frame: str) -> bool:
        tf_lookup = self._mount.tf_lookup
        is_top = frame.lstrip("/") in (tf_lookup.map_frame, tf_lookup.tf.root(tf_lookup.map_frame))
        return is_fixed(frame) or (is_top and not is_lidar(frame))

    def _registered(self, cloud: Any) -> tuple[Points, Array]:
        """Read a cloud that odometry has put in the world, and so has deskewed."""
        frame, stamp, tf_lookup = cloud.header.frame_id, stamp_ns(cloud.header), self._mount.tf_lookup
        points, world_from_frame = decode_cloud(cloud), tf_lookup.world_from(frame, stamp)
        points = points[points.xyz.any(1)]  # some drivers put rays without a return at the origin
        if not len(points):
            return points, world_from_frame
        if self._mount.uses_tf:
            frame_from_sensor = find_sensor(tf_lookup.tf, frame, stamp, points.xyz)
        else:
            frame_from_sensor = invert(world_from_frame) @ self._mount.world_from(frame, stamp)
        return _around(points, world_from_frame, frame_from_sensor)

    def _deskewed(self, cloud: Any, world_from_frame: Array) -> tuple[Points, Array]:
        columns = cloud_columns(cloud)
        try:
            motion = self._motion(cloud, columns)
            if motion and cloud is not self._overdue and self._deskewer.needs_another(motion):
                self._look_ahead(cloud)
        except (TransformError, NotYetError) as error:
            raise BetterLaterError(str(error), partial(self._offer, cloud)) from error
        xyz = self._deskewer.deskew(xyz_of(columns), motion, world_from_frame) if motion else xyz_of(columns)
        points = to_points(columns, xyz, Peaks.of(columns))
        frame = cloud.header.frame_id
        if not (is_body(frame) and self._mount.uses_tf and len(points)):
            return points, world_from_frame
        frame_from_sensor = find_mount(self._mount.tf_lookup.tf, frame, stamp_ns(cloud.header), points.xyz)
        return _around(points, world_from_frame, frame_from_sensor)

    def _motion(self, cloud: Any, columns: Columns) -> Motion | None:
        stamp = stamp_ns(cloud.header)
        if (seconds := point_times(columns, stamp)) is None:
            return None
        pose_at = partial(self._mount.odom_from, cloud.header.frame_id)
        return find_motion(seconds, stamp, pose_at, may_wait=cloud is not self._overdue)

    def _look_ahead(self, cloud: Any) -> None:
        """Show the deskewer the next cloud, so that it can tell of the first too whether it is deskewed already."""
        if (following := self._following) is None or following is cloud:
            raise NotYetError("the next sweep has not come")
        try:
            columns = cloud_columns(following) if following.height * following.width else {}
        except InputError:
            return  # it is reported in its turn
        if motion := self._motion(following, columns):
            pose = self._mount.world_from(following.header.frame_id, stamp_ns(following.header))
            self._deskewer.deskew(xyz_of(columns), motion, pose)

    def _offer(self, cloud: Any, following: Any, may_wait: bool) -> bool:
        is_news, self._following = following is not self._following, following
        if not may_wait:
            self._overdue = cloud
        return is_news or not may_wait


def _around(points: Points, world_from_frame: Array, frame_from_sensor: Array) -> tuple[Points, Array]:
    return replace(points, xyz=apply(invert(frame_from_sensor), points.xyz)), world_from_frame @ frame_from_sensor
