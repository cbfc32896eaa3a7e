"""Telling whether a camera is posed by its optical frame, or by its body frame or OpenGL's axes.

Read as an optical frame, a body frame shows a camera on its side that looks upwards: straight up, if it is level.
So may a world that is not level. Motion tells the two apart: two views agree in depth only under the right axes,
however the world is turned.
"""

from __future__ import annotations

from collections import Counter, deque

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.poses import PoseBuffer, TransformError
from cityvg_ros.geometry.transforms import invert
from cityvg_ros.sources import glimpses
from cityvg_ros.sources.glimpses import Glimpse, agreement

BODY_FROM_OPTICAL = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])
# What a pose in each convention is multiplied by, to become that of the optical frame.
CAMERA_AXES = {
    "opencv": np.eye(4),
    "opengl": np.diag([1.0, -1, -1, 1]),
    "body": np.block([[BODY_FROM_OPTICAL, np.zeros((3, 1))], [np.zeros(3), 1]]),
}
AXES_NAMES = {
    "opencv": "OpenCV's camera axes (z forward, y down)",
    "opengl": "OpenGL's camera axes (z backward, y up)",
    "body": "the axes of the camera's body frame (x forward, z up)",
}
KEPT_VOTES = 8  # the latest, so that a camera that is put right is soon believed
LEAST_VOTES = 2  # pairs of views by which one convention must lead all the others together
UPRIGHT, DOWNWARD, SKYWARD = 0.7, 0.35, 0.85  # the sines of 45, 20 and 58 degrees
LEVEL, PLUMB = 0.98, 0.14  # a normal's part along up: within 11 degrees of a floor's, or 8 of a wall's
MARGIN = 0.15  # of the image, by which one reading must show more level and plumb surfaces than the other


class AxesVote:
    """Pairs of views vote for the convention under which they alone agree."""

    def __init__(self, given: str = "opencv") -> None:
        """`given` is the convention that the poses have been read in."""
        self._given, self._votes = given, deque[str](maxlen=KEPT_VOTES)
        self.changes = {name: CAMERA_AXES[given].T @ axes for name, axes in CAMERA_AXES.items()}

    @property
    def winner(self) -> str | None:
        total, counts = len(self._votes), Counter(self._votes)
        return next((name for name, votes in counts.items() if 2 * votes - total >= LEAST_VOTES), None)

    def add(self, earlier: Glimpse, later: Glimpse) -> None:
        (points, normals), motion = earlier.surface, invert(later.pose) @ earlier.pose
        points = points[np.abs(normals @ earlier.pose[2, :3]) < LEVEL]  # a floor also fits when it is turned over
        self.count({name: agreement(points, later, axes.T @ motion @ axes) for name, axes in self.changes.items()})

    def count(self, agreements: dict[str, float]) -> None:
        """Take how well one pair agrees under each convention: up to 1, and 0 where that cannot be told."""
        second, best = sorted(agreements, key=agreements.__getitem__)[-2:]
        if agreements[self._given] and agreements[best] > max(glimpses.AGREED, agreements[second] + glimpses.MARGIN):
            self._votes.append(best)


class AxesCheck:
    """One view raises or ends a suspicion, and motion settles it. After that, the camera may look anywhere."""

    def __init__(self) -> None:
        self.is_settled, self.doubt = False, ""
        self._is_plausible, self._vote = False, AxesVote()
        self._anchor: Glimpse | None = None

    @property
    def needs_twin(self) -> bool:
        return not (self.is_settled or self._is_plausible)

    def add(self, glimpse: Glimpse, frame: str, twin: str | None) -> None:
        if twin:
            self.doubt = f"{frame!r} is the camera's body frame; its images must be stamped {twin!r}"
            return
        if glimpse.depth.any() and (self._anchor is None or glimpse.is_apart_from(self._anchor)):
            if self._anchor:
                self._vote.add(self._anchor, glimpse)
            self._anchor = glimpse
        if (winner := self._vote.winner) == "opencv":
            self.is_settled, self.doubt = True, ""
        elif winner:
            self.doubt = (
                f"the pose of {frame!r} has {AXES_NAMES[winner]}, since only then do its views agree in depth; "
                "give the pose of its optical frame (z forward, y down)"
            )
        elif self._is_plausible:
            self.doubt = ""
        else:
            self._judge_view(glimpse, frame)

    def _judge_view(self, glimpse: Glimpse, frame: str) -> None:
        up = glimpse.pose[2, :3]  # in the camera's axes
        could_be_body = abs(up[1]) < UPRIGHT and up[2] > -DOWNWARD
        lead = _squareness(glimpse, up) - _squareness(glimpse, up @ BODY_FROM_OPTICAL) if could_be_body else 1
        if lead > 2 * MARGIN or (lead > MARGIN and not self.doubt):
            self._is_plausible, self.doubt = True, ""
        elif lead < -MARGIN or up[2] > SKYWARD:
            sign = "its floors and walls would be tilted" if lead < -MARGIN else "it would look straight up"
            self.doubt = (
                f"either the pose of {frame!r} is the camera's body frame (x forward), not its optical frame "
                f"(z forward, y down), or the world's z axis is not up: {sign}"
            )


def optical_twin(tf: PoseBuffer, frame: str) -> str | None:
    """The optical frame that TF has in the same place, if `frame` is its body frame."""
    for other in tf.frames() if "optical" not in frame.lower() else ():
        try:
            pose = tf.lookup(frame, other, None) if "optical" in other.lower() else np.eye(4)
        except TransformError:
            continue
        if np.abs(pose[:3, :3] - BODY_FROM_OPTICAL).max() < 0.05 and np.linalg.norm(pose[:3, 3]) < 0.1:
            return other
    return None


def _squareness(glimpse: Glimpse, up: Array) -> float:
    """The share of the known depth that is level or plumb."""
    along = np.abs(glimpse.surface[1] @ up)
    return float(((along > LEVEL) | (along < PLUMB)).sum() / max(np.count_nonzero(glimpse.depth), along.size, 300))
