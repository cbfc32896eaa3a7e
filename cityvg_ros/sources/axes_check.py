"""Telling a camera that is posed by its body frame (x forward, z up) from one posed by its optical frame.

Read as an optical frame, a body frame shows a camera on its side that looks upwards: straight up, if it is level.
"""

from __future__ import annotations

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.poses import PoseBuffer, TransformError
from cityvg_ros.sources.glimpses import Glimpse

BODY_FROM_OPTICAL = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])
UPRIGHT, DOWNWARD, SKYWARD = 0.7, 0.35, 0.85  # the sines of 45, 20 and 58 degrees
LEVEL, PLUMB = 0.98, 0.14  # a normal's part along up: within 11 degrees of a floor's, or 8 of a wall's
MARGIN = 0.15  # of the image, by which one reading must show more level and plumb surfaces than the other


class AxesCheck:
    """Once a camera has shown that its axes are right, it may look anywhere."""

    def __init__(self) -> None:
        self.is_settled, self.doubt = False, ""

    def add(self, glimpse: Glimpse, frame: str, twin: str | None) -> None:
        up = glimpse.pose[2, :3]  # in the camera's axes
        if twin:
            self.doubt = f"{frame!r} is the camera's body frame; its images must be stamped {twin!r}"
            return
        could_be_body = abs(up[1]) < UPRIGHT and up[2] > -DOWNWARD
        lead = _squareness(glimpse, up) - _squareness(glimpse, up @ BODY_FROM_OPTICAL) if could_be_body else 1
        if lead > 2 * MARGIN or (lead > MARGIN and not self.doubt):
            self.is_settled, self.doubt = True, ""
        elif lead < -MARGIN or up[2] > SKYWARD:
            sign = "its floors and walls would be tilted" if lead < -MARGIN else "it would look straight up"
            self.doubt = (
                f"the pose of {frame!r} seems to be the camera's body frame (x forward), not its optical frame "
                f"(z forward, y down): {sign}"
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
