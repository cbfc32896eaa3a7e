"""TF and paths as SLAMs and localisers publish them under their defaults, and a mapper's loop closing fed with them."""

from dataclasses import dataclass, replace

import numpy as np

from cityvg_ros.geometry.pose_buffer import PoseBuffer
from cityvg_ros.geometry.trajectory import Trajectory
from cityvg_ros.geometry.transforms import displacement, invert
from cityvg_ros.io.ros.tf_lookup import TfLookup
from cityvg_ros.mapping.loop_closure.drift import Views
from cityvg_ros.mapping.loop_closure.loop_closer import LoopCloser
from cityvg_ros.mapping.rgbd.alignment import misfit
from cityvg_ros.mapping.rgbd.visibility import DepthView
from cityvg_ros.scene.model.sensor_data import Frame

SECOND = 10**9


@dataclass(frozen=True)
class Source:
    period: float  # seconds between two transforms from map to odom; 0: it is static
    lead: float  # seconds by which their stamps lie in the future


AMCL = Source(0.1, 1.0)  # with each scan, and `transform_tolerance` ahead
SLAM_TOOLBOX = Source(0.02, 0.2)  # `transform_publish_period` and `transform_timeout`
RTAB_MAP = Source(0.05, 0.1)  # `tf_delay` and `tf_tolerance`
ZED = Source(1 / 15, 0.0)  # with each frame, and with its stamp
LIO_SAM = Source(0, 0)  # the identity; odom to the robot jumps instead


class Robot:
    """Takes readings at a steady rate. All of them count as mapped, and follow the corrections."""

    def __init__(self, source, period=0.5):
        self._source, self._period, self._tf = source, period, PoseBuffer()
        self.seconds, self._published = 10.0, 5.0
        self.closer = LoopCloser(TfLookup(self._tf, "map", np.eye(4)), "base_link", "odom", lambda: self.seconds)
        self.stamps, self.poses, self.truth, self._sights = [], [], [], []
        self.base_from_sensor = np.eye(4)

    @property
    def errors(self):
        """The metres by which each reading is off."""
        return displacement(np.array(self.poses), np.array(self.truth))

    def sense(self, reading, map_from_odom, odom_from_world):
        """Take a frame or a sweep that has its true pose. The odometry is off by `odom_from_world`."""
        true = reading.world_from_camera if isinstance(reading, Frame) else reading[1]
        self.wait(self._period, map_from_odom)
        stamp = round(self.seconds * SECOND)
        self._tf.add("odom", "base_link", stamp, odom_from_world @ true @ invert(self.base_from_sensor))
        pose = self._tf.lookup("map", "base_link", stamp) @ self.base_from_sensor
        if isinstance(reading, Frame):
            pose = self.closer.pose_frame(replace(reading, world_from_camera=pose, stamp_ns=stamp)).world_from_camera
            self._sights.append(DepthView.of(reading))
        else:
            pose = self.closer.pose_sweep((reading[0], pose, stamp))[1]
        self.stamps.append(stamp)
        self.poses.append(pose)
        self.truth.append(true)

    def wait(self, seconds, map_from_odom):
        """Let time pass, in which the localiser publishes this transform and the mapper judges jumps."""
        source, self.seconds = self._source, self.seconds + seconds
        if not source.period:
            self._tf.add("map", "odom", 0, map_from_odom, static=True)
        else:
            for now in (*np.arange(self._published, self.seconds - 1e-6, source.period)[1:], self.seconds):
                self._tf.add("map", "odom", round((now + source.lead) * SECOND), map_from_odom)
        self._published = self.seconds
        self.closer.poll()
        if self.closer.is_jump_due:
            self._apply(self.closer.of_jump(self._keyframes(), has_past=False, is_misplaced=False))

    def settle(self, map_from_odom):
        """Stand still, with the sensors silent, until any jump has been judged."""
        for _ in range(3):
            self.wait(1.1, map_from_odom)

    def path(self, rows, frame="map", has_stamps=True, likely=()):
        """Publish the true poses of some readings as a path, and say whether it corrected anything."""
        stamps = np.array(self.stamps)[rows] if has_stamps else np.full(len(rows), self.stamps[rows[-1]])
        path = Trajectory(stamps, np.array(self.truth)[rows] @ invert(self.base_from_sensor))
        likely_ns = np.array(self.stamps)[[*likely, rows[-1]]]
        return self._apply(self.closer.of_path(path, frame, self.stamps[-1], likely_ns))

    def _keyframes(self):
        rows = [row for row in range(len(self._sights)) if not self.closer.holds(self.stamps[row])]
        poses = [self.poses[row] for row in rows]
        return Views(np.array(self.stamps)[rows], poses, lambda row: self._sights[row].at(poses[row]), misfit)

    def _apply(self, correction):
        if correction:
            self.poses = list(correction.at(np.array(self.stamps)) @ self.poses)
        return bool(correction)
