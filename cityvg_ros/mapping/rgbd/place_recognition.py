"""Where in a map a frame was taken, by its depth and its texture, and whether its pose agrees."""

from __future__ import annotations

from collections.abc import Container
from functools import cache, cached_property

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.transforms import displacement, invert
from cityvg_ros.mapping.comparison import Comparison
from cityvg_ros.mapping.rgbd.alignment import LEAST_POINTS, nearby_poses, realigned_pose, tally
from cityvg_ros.mapping.rgbd.visibility import DepthView
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage import change_store, keyframe_store
from cityvg_ros.scene.storage.database import Connection

MOST_KEYFRAMES = 500  # whose colour histograms are compared with a frame's
TRIED = 6  # of the likest of them, whose features are then matched
WIDTH = 480  # pixels at which features are found
LOWE_RATIO = 0.8  # a match counts if its distance is below this share of the runner-up's
LEAST_INLIERS = 40  # matches that must fit one pose


class PlaceRecognizer:
    """Shortlists keyframes by their colour histograms, and solves for the pose from ORB features with PnP."""

    def __init__(self, connection: Connection, keyframes: list[int]) -> None:
        self._connection = connection
        self._ids = keyframes[:: len(keyframes) // MOST_KEYFRAMES + 1]
        self._histograms = np.array([_histogram(keyframe_store.read_color(connection, id_)) for id_ in self._ids])

    def locate(self, frame: Frame) -> Array | None:
        """Return `world_from_camera`, or None if the map has no such view, or there is too little texture to tell."""
        pixels, descriptors = _features(frame)
        rows = np.argsort(-self._histograms @ _histogram(frame.color))[:TRIED] if len(pixels) >= LEAST_INLIERS else ()
        found = [
            _solve(keyframe_store.read_frame(self._connection, self._ids[row]), frame, pixels, descriptors)
            for row in rows
        ]
        inliers, pose = max(found, key=lambda each: each[0], default=(0, None))
        return pose if inliers >= LEAST_INLIERS else None


def _solve(known: Frame, frame: Frame, pixels: Array, descriptors: Array) -> tuple[int, Array | None]:
    sight, (theirs, their_descriptors) = DepthView.of(known), _features(known)
    if len(theirs) < LEAST_INLIERS:
        return 0, None
    matches = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(descriptors, their_descriptors, k=2)
    ours, other = np.reshape(
        [(a.queryIdx, a.trainIdx) for a, b in matches if a.distance < LOWE_RATIO * b.distance], (-1, 2)
    ).T.astype(int)
    u, v = (theirs[other] * sight.camera.width / known.camera.width).astype(int).T
    points = sight.camera.unproject(sight.depth)[v, u]
    if (has_depth := points[:, 2] > 0).sum() < LEAST_INLIERS:
        return 0, None
    is_solved, turn, shift, inliers = cv2.solvePnPRansac(
        points[has_depth],
        pixels[ours[has_depth]],
        frame.camera.matrix,
        None,
        reprojectionError=frame.camera.width / 150,
    )
    if not is_solved:
        return 0, None
    camera_from_known = np.eye(4)
    camera_from_known[:3] = np.column_stack([cv2.Rodrigues(turn)[0], shift])
    return len(inliers), known.world_from_camera @ invert(camera_from_known)


def _features(frame: Frame) -> tuple[Array, Array]:
    """(N, 2) pixels of the frame, and their (N, 32) ORB descriptors."""
    scale = WIDTH / frame.camera.width
    grey = cv2.resize(cv2.cvtColor(np.ascontiguousarray(frame.color), cv2.COLOR_RGB2GRAY), None, fx=scale, fy=scale)
    corners, descriptors = cv2.ORB.create(1000).detectAndCompute(grey, None)
    return np.reshape([corner.pt for corner in corners], (-1, 2)) / scale, descriptors


def _histogram(color: Array) -> Array:
    levels = color[::8, ::8].reshape(-1, 3) // 32
    return unit(np.sqrt(np.bincount(levels @ np.array([64, 8, 1]), minlength=512)))


TOLERANCE = 0.25  # metres between the pose that depth fits best and the given one, within which they agree
WIDE_TOLERANCE = 1.5 * TOLERANCE  # the same for a pose from texture, which is less exact
LITTLE_CONFLICT = 0.1  # of the compared points; a view with less may agree without a look at its texture
MOST_CONFLICT = 0.5  # of the compared points; a view with more disagrees
PINNED_ERROR = 0.03  # by which the mean error must be worse at every distant pose, for depth to prove a pose
VIEWS = 6  # of the nearest keyframes, that a frame is compared with
REACH = 8.0  # metres within which they lie


class KeyframeReference:
    """Compares frames with the keyframes that a map had when this was made."""

    def __init__(self, connection: Connection, among: Container[int] | None = None) -> None:
        """With `among`, only the keyframes with those ids count."""
        self._connection = connection
        known = {
            id_: pose for id_, (pose, _, cells, _) in enumerate(keyframe_store.list_keyframes(connection)) if len(cells)
        }
        known = {id_: pose for id_, pose in known.items() if among is None or id_ in among}
        self.ids = sorted(known.keys() - change_store.read_outdated(connection) or known)
        self._poses: Array = np.reshape([known[id_] for id_ in self.ids], (-1, 4, 4))

    def compare(self, frame: Frame) -> Comparison:
        sight = DepthView.of(frame)
        apart = displacement(self._poses, sight.pose)
        near = [self.ids[row] for row in np.argsort(apart)[:VIEWS] if apart[row] < REACH]
        others = [DepthView.of(keyframe_store.read_keyframe(self._connection, id_)) for id_ in near]
        if (better := realigned_pose(others, sight)) is not None:
            return _off_by(float(displacement(better, sight.pose)), TOLERANCE)
        now = tally(others, sight, sight.pose[None])
        compared, conflict, error = float(now.compared[0]), float(now.conflict[0]), float(now.error[0])
        is_pinned = cache(lambda: compared >= LEAST_POINTS and _is_pinned(others, sight, error / compared))
        if conflict < LITTLE_CONFLICT * compared and is_pinned():
            return Comparison(agrees=True)
        if (known := self._places.locate(frame)) is not None:
            return _off_by(float(displacement(known, sight.pose)), WIDE_TOLERANCE)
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


def _is_pinned(others: list[DepthView], sight: DepthView, error: float) -> bool:
    """Say whether a view fits clearly worse at every pose that is well beyond the tolerance."""
    poses = nearby_poses(sight.pose)
    far = tally(others, sight, poses[displacement(poses, sight.pose) > WIDE_TOLERANCE])
    return bool((far.error >= (error + PINNED_ERROR) * far.compared).all())
