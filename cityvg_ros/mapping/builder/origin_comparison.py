"""Compares one frame or sweep with a reopened map, to tell whether the robot has that map's origin."""

from __future__ import annotations

from collections.abc import Container
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from cityvg_ros.config import LidarConfig
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import grown
from cityvg_ros.geometry.transforms import displacement
from cityvg_ros.mapping.lidar.clustering import thinned
from cityvg_ros.mapping.lidar.sweep import Sweep
from cityvg_ros.mapping.rgbd.alignment import LEAST_POINTS, nearby_poses, realigned_pose, tally
from cityvg_ros.mapping.rgbd.place_recognition import PlaceRecognizer
from cityvg_ros.mapping.rgbd.visibility import DepthView
from cityvg_ros.scene.model.sensor_data import Frame, Points
from cityvg_ros.scene.storage import change_store, keyframe_store, object_store, point_store
from cityvg_ros.scene.storage.database import Connection


class Comparison(NamedTuple):
    """With neither a cause nor agreement it is inconclusive, as for a bare wall or an unknown place."""

    cause: str = ""  # why they disagree
    agrees: bool = False  # the reading pins the origin down


CAMERA_TOLERANCE = 0.25  # metres between the pose that depth fits best and the given one, within which they agree
WIDE_TOLERANCE = 1.5 * CAMERA_TOLERANCE  # the same for a pose from texture, which is less exact
LITTLE_CONFLICT = 0.1  # of the compared points; a view with less may agree without a look at its texture
MOST_CONFLICT = 0.5  # of the compared points; a view with more disagrees
PINNED_ERROR = 0.03  # by which the mean error must be worse at every distant pose, for depth to prove a pose
VIEWS = 6  # of the nearest keyframes, that a frame is compared with
CAMERA_REACH = 8.0  # metres within which they lie


class KeyframeReference:
    """Compares frames with the keyframes that a map had when this was made."""

    def __init__(self, connection: Connection, among: Container[int] | None = None) -> None:
        """With `among`, only the keyframes with those ids count."""
        self._connection = connection
        known = {id_: pose for id_, pose, _, cells, _ in keyframe_store.list_keyframes(connection) if len(cells)}
        known = {id_: pose for id_, pose in known.items() if among is None or id_ in among}
        self.ids = sorted(known.keys() - change_store.read_outdated(connection) or known)
        self._poses: Array = np.reshape([known[id_] for id_ in self.ids], (-1, 4, 4))

    def compare(self, frame: Frame) -> Comparison:
        depth_view = DepthView.of(frame)
        apart = displacement(self._poses, depth_view.pose)
        near = [self.ids[row] for row in np.argsort(apart)[:VIEWS] if apart[row] < CAMERA_REACH]
        near = [id_ for id_ in near if keyframe_store.is_kept(self._connection, id_)]
        others = [DepthView.of(keyframe_store.read_keyframe(self._connection, id_)) for id_ in near]
        if (better := realigned_pose(others, depth_view)) is not None:
            return _off_by(float(displacement(better, depth_view.pose)), CAMERA_TOLERANCE)
        now = tally(others, depth_view, depth_view.pose[None])
        compared, conflict, error = float(now.compared[0]), float(now.conflict[0]), float(now.error[0])
        is_pinned = cache(lambda: compared >= LEAST_POINTS and _is_pinned(others, depth_view, error / compared))
        if conflict < LITTLE_CONFLICT * compared and is_pinned():
            return Comparison(agrees=True)
        if (known := self._places.locate(frame)) is not None:
            return _off_by(float(displacement(known, depth_view.pose)), WIDE_TOLERANCE)
        if compared >= LEAST_POINTS and conflict > MOST_CONFLICT * compared:
            return Comparison(f"{conflict / compared:.0%} of the camera's view contradicts it")
        return Comparison(agrees=is_pinned())

    @cached_property
    def _places(self) -> PlaceRecognizer:
        return PlaceRecognizer(self._connection, self.ids)


def _off_by(metres: float, tolerance: float) -> Comparison:
    if metres > tolerance:
        return Comparison(f"the camera's view fits it {metres:.1f} m from the camera's pose")
    return Comparison(agrees=True)


def _is_pinned(others: list[DepthView], depth_view: DepthView, error: float) -> bool:
    """Say whether a view fits clearly worse at every pose that is well beyond the tolerance."""
    poses = nearby_poses(depth_view.pose)
    far = tally(others, depth_view, poses[displacement(poses, depth_view.pose) > WIDE_TOLERANCE])
    return bool((far.error >= (error + PINNED_ERROR) * far.compared).all())


LIDAR_REACH = 30.0  # metres from the sensor within which points are compared
LEAST_HEIGHT = 0.6  # metres over the ground, which itself fits at any shift
COVERED = 1.5  # metres over the ground to any point of the map, within which the map has seen a point's place
MATCH = 0.3  # metres to a point of the map, within which a point matches
SAMPLES = 400  # points that are compared, at most
LEAST_COVERED = 100  # that must be covered, or the comparison is inconclusive
LEAST_MATCHED = 0.3  # of the covered points, that must match
BETTER = 0.08  # of the covered points, that a shift must gain to count
NEARLY_BEST = 0.98  # of the best shift's matches; the smallest shift with more is taken
LIDAR_TOLERANCE = 0.4  # metres; a sweep that fits better at a larger shift disagrees
_STEPS = np.arange(-2, 2.1, 0.25)  # metres
_SHIFTS = np.array(sorted(((x, y, 0) for x in _STEPS for y in _STEPS), key=np.linalg.norm))


def compare_sweep(
    connection: Connection, points: Points, world_from_sensor: Array, config: LidarConfig, pages: Container[int]
) -> Comparison:
    """Match a sweep with these pages of the map's points. An aerial survey lacks walls, and so is no test."""
    if (sweep := Sweep.of(points, world_from_sensor, config)) is None:
        return Comparison()
    rows = thinned(sweep)
    window = grown(np.array([sweep.origin[:2]] * 2), LIDAR_REACH)
    known = [page.xyz for page, _ in point_store.read_pages(connection, window, among=pages)]
    things = object_store.read_objects(connection, window)
    if not known or sum(thing.source == "lidar" for thing in things) <= len(things) / 2:
        return Comparison()
    mapped, xyz = np.concatenate(known) - sweep.origin, sweep.xyz[rows]
    xyz = xyz[(sweep.height[rows] > LEAST_HEIGHT) & (np.hypot(*xyz[:, :2].T) < LIDAR_REACH)]
    xyz = xyz[:: len(xyz) // SAMPLES + 1]
    xyz = xyz[_are_near(cKDTree(mapped[:, :2]), xyz[:, :2], COVERED)]
    if len(xyz) < LEAST_COVERED:
        return Comparison()
    matched = _are_near(cKDTree(mapped), xyz + _SHIFTS[:, None], MATCH).mean(1)
    best = int(np.argmax(matched > NEARLY_BEST * matched.max()))
    offset = float(np.linalg.norm(_SHIFTS[best]))
    if offset > LIDAR_TOLERANCE and matched[best] > max(matched[0] + BETTER, 2 * LEAST_MATCHED):
        return Comparison(f"the LiDAR's sweep fits it {offset:.1f} m from the LiDAR's pose")
    if matched[0] < LEAST_MATCHED:
        return Comparison(f"only {matched[0]:.0%} of what the LiDAR sees is in it")
    return Comparison(agrees=True)


def _are_near(tree: cKDTree, points: Array, metres: float) -> Array:
    return np.asarray(np.isfinite(tree.query(points, distance_upper_bound=metres)[0]))
