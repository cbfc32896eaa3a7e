"""Where in a map a frame was taken, by its texture alone."""

from __future__ import annotations

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.transforms import invert
from cityvg_ros.mapping.rgbd.visibility import DepthView
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage import keyframe_store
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
        ids = [self._ids[row] for row in rows if keyframe_store.is_kept(self._connection, self._ids[row])]
        found = [_solve(keyframe_store.read_frame(self._connection, id_), frame, pixels, descriptors) for id_ in ids]
        inliers, pose = max(found, key=lambda each: each[0], default=(0, None))
        return pose if inliers >= LEAST_INLIERS else None


def _solve(known: Frame, frame: Frame, pixels: Array, descriptors: Array) -> tuple[int, Array | None]:
    depth_view, (theirs, their_descriptors) = DepthView.of(known), _features(known)
    if len(theirs) < LEAST_INLIERS:
        return 0, None
    matches = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(descriptors, their_descriptors, k=2)
    ours, other = np.reshape(
        [(a.queryIdx, a.trainIdx) for a, b in matches if a.distance < LOWE_RATIO * b.distance], (-1, 2)
    ).T.astype(int)
    u, v = (theirs[other] * depth_view.camera.width / known.camera.width).astype(int).T
    points = depth_view.camera.unproject(depth_view.depth)[v, u]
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
