"""Comparing a frame with the keyframes that a map had when it was opened."""

from __future__ import annotations

import sqlite3
from collections.abc import Container
from functools import cache, cached_property

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import displacement
from cityvg_ros.mapping.alignment import LEAST_POINTS, better_pose, nearby_poses, tally
from cityvg_ros.mapping.places import Places
from cityvg_ros.mapping.sight import Sight
from cityvg_ros.scene import changes, history
from cityvg_ros.scene.admission import Comparison
from cityvg_ros.scene.frames import Frame

TOLERANCE = 0.25  # metres
MOST_CONFLICT = 0.5
VIEWS, REACH = 6, 8.0  # of the map, that a frame is compared with; and the metres within which they lie


class Origin:
    def __init__(self, connection: sqlite3.Connection, among: Container[int] | None = None) -> None:
        """With `among`, only the keyframes with those ids count."""
        self._connection = connection
        known = {id_: pose for id_, (pose, _, cells, _) in enumerate(history.list_keyframes(connection)) if len(cells)}
        known = {id_: pose for id_, pose in known.items() if among is None or id_ in among}
        self.ids = sorted(known.keys() - changes.read_outdated(connection) or known)
        self._poses: Array = np.reshape([known[id_] for id_ in self.ids], (-1, 4, 4))

    def compare(self, frame: Frame) -> Comparison:
        sight = Sight.of(frame)
        apart = displacement(self._poses, sight.pose)
        near = [self.ids[row] for row in np.argsort(apart)[:VIEWS] if apart[row] < REACH]
        others = [Sight.of(history.read_keyframe(self._connection, id_)) for id_ in near]
        if (better := better_pose(others, sight)) is not None:
            return _off_by(float(displacement(better, sight.pose)), TOLERANCE)
        now = tally(others, sight, sight.pose[None])
        compared, conflict, error = float(now.compared[0]), float(now.conflict[0]), float(now.error[0])
        is_pinned = cache(lambda: compared >= LEAST_POINTS and _is_pinned(others, sight, error / compared))
        if conflict < 0.1 * compared and is_pinned():
            return Comparison(agrees=True)
        if (known := self._places.locate(frame)) is not None:
            return _off_by(float(displacement(known, sight.pose)), 1.5 * TOLERANCE)
        if compared >= LEAST_POINTS and conflict > MOST_CONFLICT * compared:
            return Comparison(f"{conflict / compared:.0%} of the camera's view contradicts it")
        return Comparison(agrees=is_pinned())

    @cached_property
    def _places(self) -> Places:
        return Places(self._connection, self.ids)


def _off_by(metres: float, tolerance: float) -> Comparison:
    is_off = metres > tolerance
    return Comparison(f"the camera's view fits it {metres:.1f} m from the camera's pose" * is_off, not is_off)


def _is_pinned(others: list[Sight], sight: Sight, error: float) -> bool:
    """Whether it fits clearly worse at every pose that is well beyond the tolerance."""
    poses = nearby_poses(sight.pose)
    far = tally(others, sight, poses[displacement(poses, sight.pose) > 1.5 * TOLERANCE])
    return bool((far.error >= (error + 0.03) * far.compared).all())
