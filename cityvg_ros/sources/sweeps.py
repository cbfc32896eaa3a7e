"""A LiDAR's clouds as sweeps around their sensor at one moment, in a world that is level."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.poses import TransformError
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.scene.points import Points
from cityvg_ros.sources.deskew import Deskewer, Motion, find_motion, point_times
from cityvg_ros.sources.messages import cloud_columns, decode_cloud, stamp_ns
from cityvg_ros.sources.posing import BetterLaterError, Mount, NotYetError, is_fixed
from cityvg_ros.sources.records import Columns, Peaks, to_points, xyz_of
from cityvg_ros.sources.sensor_origin import find_mount, find_sensor, is_body, is_lidar
from cityvg_ros.sources.sweep_level import LevelCheck


class SweepReader:
    def __init__(self, mount: Mount, checks_level: bool) -> None:
        self._mount, self._deskewer, self._level = mount, Deskewer(), LevelCheck(checks_level)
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
        poser = self._mount.poser
        is_top = frame.lstrip("/") in (poser.map_frame, poser.tf.root(poser.map_frame))
        return is_fixed(frame) or (is_top and not is_lidar(frame))

    def _registered(self, cloud: Any) -> tuple[Points, Array]:
        """Read a cloud that odometry has put in the world, and so has deskewed."""
        frame, stamp, poser = cloud.header.frame_id, stamp_ns(cloud.header), self._mount.poser
        points, world_from_frame = decode_cloud(cloud), poser.world_from(frame, stamp)
        points = points[points.xyz.any(1)]  # some drivers put rays without a return at the origin
        if not len(points):
            return points, world_from_frame
        if self._mount.uses_tf:
            frame_from_sensor = find_sensor(poser.tf, frame, stamp, points.xyz)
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
        frame_from_sensor = find_mount(self._mount.poser.tf, frame, stamp_ns(cloud.header), points.xyz)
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
