"""Telling from a few thousand pixels of each frame whether a camera's axes and depth unit are set up right.

Read as an optical frame, a body frame shows a camera on its side that looks upwards: straight up, if it is level.
So may a world that is not level. Motion tells the two apart: two views agree in depth only under the right axes,
however the world is turned.
"""

from __future__ import annotations

from collections import Counter, deque
from functools import cached_property

import numpy as np

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.pose_buffer import PoseBuffer, TransformError
from cityvg_ros.geometry.transforms import apply, displacement, invert
from cityvg_ros.scene.model.sensor_data import Frame

COARSE_SIZE = (64, 48)  # pixels of depth that are kept of a frame
LEAST_DEPTH = 0.01  # the share of a frame that must have depth for it to be mapped
APART = 0.2  # metres of `displacement` between two views that differ
DEPTH_TOLERANCE = 0.04  # the relative difference in depth at which two views no longer agree at all
AGREED = 0.55  # the agreement that shows a reading of the poses to be right
MARGIN = 0.25  # the lead that it must have over any other reading
MAX_BEND = 0.05  # the second difference in depth, as a share of it, up to which a surface is smooth
MIN_OVERLAP = 0.15  # the share of a view that another must cover to be compared with it


class CoarseDepth:
    """A frame's depth at a few thousand pixels, with its pose."""

    def __init__(self, frame: Frame) -> None:
        self.pose, self.camera = frame.world_from_camera, frame.camera.resized(*COARSE_SIZE)
        (height, width), own = frame.depth.shape, frame.camera.resized(*frame.depth.shape[::-1])
        u, v = (
            ((np.arange(count) + 0.5) * side / count).astype(int)
            for count, side in ((COARSE_SIZE[0], width), (COARSE_SIZE[1], height))
        )
        depth = frame.depth[np.ix_(v, u)]
        self.depth = z = np.where((depth > 0) & (depth < 1e6), depth, 0)  # 0 where unknown
        # (h, w, 3) in the optical frame. Each lies on its own pixel's ray, or the rounding would bend the normals.
        self.points = np.dstack([z * (u - own.cx) / own.fx, z * ((v - own.cy) / own.fy)[:, None], z])

    def is_apart_from(self, other: CoarseDepth) -> bool:
        return bool(displacement(self.pose, other.pose) > APART)

    @cached_property
    def surface(self) -> tuple[Array, Array]:
        """Return the (N, 3) points away from edges and holes, and their normals towards the camera."""
        points, z = self.points, self.depth[1:-1, 1:-1]
        left, right, above, below = points[1:-1, :-2], points[1:-1, 2:], points[:-2, 1:-1], points[2:, 1:-1]
        bend = np.maximum(np.abs((left + right)[..., 2] - 2 * z), np.abs((above + below)[..., 2] - 2 * z))
        is_smooth = bend < MAX_BEND * z
        return points[1:-1, 1:-1][is_smooth], unit(np.cross(below - above, right - left)[is_smooth])


def is_blind(depth: Array, max_depth: float) -> bool:
    """Say whether almost none of (H, W) depth is known and within reach."""
    return bool(((depth > 0) & (depth <= max_depth)).mean() < LEAST_DEPTH)


def agreement(points: Array, later: CoarseDepth, later_from_earlier: Array, scale: float = 1) -> float:
    """Return how well an earlier view's (N, 3) points fit a later one's depth, up to 1, once both are scaled.

    It is 0 only if the two share too little.
    """
    points = apply(later_from_earlier, scale * points)
    rows, pixels = later.camera.locate(points, 1e-3)
    expected, seen = points[rows, 2], scale * later.depth[pixels]
    errors = np.abs(seen / expected - 1)[seen > 0]
    return (
        float(np.maximum(1 - errors / DEPTH_TOLERANCE, 0.01).mean())
        if len(errors) > MIN_OVERLAP * later.depth.size
        else 0
    )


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
UPRIGHT = 0.7  # the sine of 45 degrees: a picture whose own up is nearer to the world's is upright
DOWNWARD = 0.35  # the sine of 20 degrees: a camera that is pitched down further is no misread body frame
SKYWARD = 0.85  # the sine of 58 degrees, above which a camera looks straight up
LEVEL = 0.98  # a normal's part along up from which it is within 11 degrees of a floor's
PLUMB = 0.14  # the part below which it is within 8 degrees of a wall's
AXES_MARGIN = 0.15  # of the image, by which one reading must show more level and plumb surfaces than the other
TWIN_RADIANS = 0.05  # by which an optical frame may be turned from its usual place in its body frame
TWIN_METRES = 0.1  # by which it may be shifted
MIN_PIXELS = 300  # that a share of level and plumb pixels is taken of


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

    def add(self, earlier: CoarseDepth, later: CoarseDepth) -> None:
        (points, normals), motion = earlier.surface, invert(later.pose) @ earlier.pose
        points = points[np.abs(normals @ earlier.pose[2, :3]) < LEVEL]  # a floor also fits when it is turned over
        self.count({name: agreement(points, later, axes.T @ motion @ axes) for name, axes in self.changes.items()})

    def count(self, agreements: dict[str, float]) -> None:
        """Take how well one pair agrees under each convention: up to 1, and 0 where that cannot be told."""
        second, best = sorted(agreements, key=agreements.__getitem__)[-2:]
        if agreements[self._given] and agreements[best] > max(AGREED, agreements[second] + MARGIN):
            self._votes.append(best)


class AxesCheck:
    """Checks a camera's axes. One view raises or ends a suspicion, and motion settles the matter for good."""

    def __init__(self) -> None:
        self.is_settled, self.doubt = False, ""
        self._is_plausible, self._vote = False, AxesVote()
        self._anchor: CoarseDepth | None = None

    @property
    def needs_twin(self) -> bool:
        return not (self.is_settled or self._is_plausible)

    def add(self, coarse: CoarseDepth, frame: str, twin: str | None) -> None:
        if twin:
            self.doubt = f"{frame!r} is the camera's body frame; its images must be stamped {twin!r}"
            return
        if coarse.depth.any() and (self._anchor is None or coarse.is_apart_from(self._anchor)):
            if self._anchor:
                self._vote.add(self._anchor, coarse)
            self._anchor = coarse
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
            self._judge_view(coarse, frame)

    def _judge_view(self, coarse: CoarseDepth, frame: str) -> None:
        up = coarse.pose[2, :3]  # in the camera's axes
        could_be_body = abs(up[1]) < UPRIGHT and up[2] > -DOWNWARD
        lead = _squareness(coarse, up) - _squareness(coarse, up @ BODY_FROM_OPTICAL) if could_be_body else 1
        if lead > 2 * AXES_MARGIN or (lead > AXES_MARGIN and not self.doubt):
            self._is_plausible, self.doubt = True, ""
        elif lead < -AXES_MARGIN or up[2] > SKYWARD:
            sign = "its floors and walls would be tilted" if lead < -AXES_MARGIN else "it would look straight up"
            self.doubt = (
                f"either the pose of {frame!r} is the camera's body frame (x forward), not its optical frame "
                f"(z forward, y down), or the world's z axis is not up: {sign}"
            )


def optical_twin(tf: PoseBuffer, frame: str) -> str | None:
    """Return the optical frame that TF has in the same place, if `frame` is its body frame."""
    for other in tf.frames() if "optical" not in frame.lower() else ():
        try:
            pose = tf.lookup(frame, other, None) if "optical" in other.lower() else np.eye(4)
        except TransformError:
            continue
        if np.abs(pose[:3, :3] - BODY_FROM_OPTICAL).max() < TWIN_RADIANS and np.linalg.norm(pose[:3, 3]) < TWIN_METRES:
            return other
    return None


def _squareness(coarse: CoarseDepth, up: Array) -> float:
    """Return the share of the known depth that is level or plumb."""
    along = np.abs(coarse.surface[1] @ up)
    return float(
        ((along > LEVEL) | (along < PLUMB)).sum() / max(np.count_nonzero(coarse.depth), along.size, MIN_PIXELS)
    )


# What millimetres must be multiplied by, if they are really tenths of one, TUM's 1/5000 m, or an L515's quarters.
SCALES = (0.1, 0.2, 0.25)
FARTHEST = 100.0  # metres; no depth camera sees only beyond it
NEAREST = 0.07  # metres; none sees only within it
HIGHEST = 3.5  # metres over the floor; only a drone's camera is higher
MIN_BASELINE = 0.1  # metres between two views that are compared
MAX_BASELINE = 1.5  # metres
MIN_DEPTH_PIXELS = 50  # without which a view says nothing of its unit
FLOOR_NORMAL = 0.95  # a floor's normal has at least this part along up
HEIGHT_TOLERANCE = 0.1  # the share of the camera's height by which the floor may be off
MIN_FLOOR_SHARE = 0.03  # of a view, that a floor must fill


class UnitCheck:
    """Checks the unit of depth. Only motion settles it, since two views then agree under one unit alone."""

    def __init__(self, floor_z: float) -> None:
        """Take the height of the origin of `map_frame`, which is on the floor for most robots."""
        self._floor_z, self.is_settled = floor_z, False
        self._range = self._scale = ""
        self._anchor: CoarseDepth | None = None
        self._compared_at = np.zeros(3)

    @property
    def doubt(self) -> str:
        return self._range or self._scale

    def add(self, coarse: CoarseDepth) -> None:
        known = coarse.depth[coarse.depth > 0]
        if len(known) < MIN_DEPTH_PIXELS:
            return
        near, far = np.percentile(known, (2, 98))
        self._range = ""
        if near > FARTHEST:
            self._range = f"depth starts at {near:.0f} m, so its unit is wrong; for millimetres {_advice(0.001)}"
        elif far < NEAREST:
            self._range = f"depth ends at {far:.2g} m, so its unit is wrong; for metres {_advice(1)}"
        else:
            self._scale = self._scale or self._by_floor(coarse)
            self._compare(coarse)

    def _by_floor(self, coarse: CoarseDepth) -> str:
        (points, normals), up = coarse.surface, coarse.pose[2, :3]
        drops, height = -points[normals @ up > FLOOR_NORMAL] @ up, coarse.pose[2, 3] - self._floor_z
        if (
            np.abs(drops - height) < HEIGHT_TOLERANCE * height
        ).sum() > MIN_FLOOR_SHARE * coarse.depth.size:  # a gallery, over a lower floor
            return ""
        drops = drops[drops > max(HIGHEST, 0.9 * np.percentile(drops, 90))] if len(drops) else drops
        if len(drops) < MIN_FLOOR_SHARE * coarse.depth.size:
            return ""
        drop = float(np.median(drops))
        scale = min(SCALES, key=lambda scale: abs(scale * drop - height))
        if abs(scale * drop - height) > HEIGHT_TOLERANCE * height:
            return ""
        return _too_deep(scale, f"the camera is {height:.2f} m up, but sees the floor {drop:.1f} m below it")

    def _compare(self, coarse: CoarseDepth) -> None:
        place = coarse.pose[:3, 3]
        if self._anchor and np.linalg.norm(place - self._compared_at) < MIN_BASELINE:
            return
        self._compared_at = place
        if self._anchor and np.linalg.norm(place - self._anchor.pose[:3, 3]) < MAX_BASELINE:
            points, motion = self._anchor.points[self._anchor.depth > 0], invert(coarse.pose) @ self._anchor.pose
            given, *others = (agreement(points, coarse, motion, scale) for scale in (1, *SCALES))
            if all(others) and given > max(AGREED, max(others) + MARGIN):
                self.is_settled, self._scale = True, ""
            elif given and max(others) > max(AGREED, given + MARGIN):
                self._scale = _too_deep(SCALES[np.argmax(others)], "it does not fit the camera's motion")
            if given and all(others):
                return
        self._anchor = coarse


def _too_deep(scale: float, sign: str) -> str:
    return f"depth seems {1 / scale:g} times too large, so its unit is wrong: {sign}; {_advice(scale / 1000)}"


def _advice(unit_m: float) -> str:
    return f"set mapping.depth_unit={unit_m:g}"
