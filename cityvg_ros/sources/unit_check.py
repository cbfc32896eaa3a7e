"""Telling whether depth is in the unit that it is read in: by its range, by the floor, and by the camera's motion."""

from __future__ import annotations

import numpy as np

from cityvg_ros.geometry.transforms import invert
from cityvg_ros.sources.glimpses import AGREED, MARGIN, Glimpse, agreement

# What millimetres must be multiplied by, if they are really tenths of one, TUM's 1/5000 m, or an L515's quarters.
SCALES = (0.1, 0.2, 0.25)
FARTHEST, NEAREST = 100.0, 0.07  # metres; no depth camera sees only beyond the one, or only within the other
HIGHEST = 3.5  # metres over the floor; only a drone's camera is higher
STEP, LONGEST_BASELINE = 0.1, 1.5  # metres between two views that are compared


class UnitCheck:
    """Only motion settles it: then two views of one place agree under one unit alone."""

    def __init__(self, floor_z: float) -> None:
        """`floor_z` is where `map_frame` has its origin, which is on the floor for most robots."""
        self._floor_z, self.is_settled = floor_z, False
        self._range = self._scale = ""
        self._anchor: Glimpse | None = None
        self._compared_at = np.zeros(3)

    @property
    def doubt(self) -> str:
        return self._range or self._scale

    def add(self, glimpse: Glimpse) -> None:
        known = glimpse.depth[glimpse.depth > 0]
        if len(known) < 50:
            return
        near, far = np.percentile(known, (2, 98))
        self._range = ""
        if near > FARTHEST:
            self._range = f"depth starts at {near:.0f} m, so its unit is wrong; for millimetres {_advice(0.001)}"
        elif far < NEAREST:
            self._range = f"depth ends at {far:.2g} m, so its unit is wrong; for metres {_advice(1)}"
        else:
            self._scale = self._scale or self._by_floor(glimpse)
            self._compare(glimpse)

    def _by_floor(self, glimpse: Glimpse) -> str:
        (points, normals), up = glimpse.surface, glimpse.pose[2, :3]
        drops, height = -points[normals @ up > 0.95] @ up, glimpse.pose[2, 3] - self._floor_z
        if (np.abs(drops - height) < 0.1 * height).sum() > 0.03 * glimpse.depth.size:  # a gallery, over a lower floor
            return ""
        drops = drops[drops > max(HIGHEST, 0.9 * np.percentile(drops, 90))] if len(drops) else drops
        if len(drops) < 0.03 * glimpse.depth.size:
            return ""
        drop = float(np.median(drops))
        scale = min(SCALES, key=lambda scale: abs(scale * drop - height))
        if abs(scale * drop - height) > 0.1 * height:
            return ""
        return _too_deep(scale, f"the camera is {height:.2f} m up, but sees the floor {drop:.1f} m below it")

    def _compare(self, glimpse: Glimpse) -> None:
        place = glimpse.pose[:3, 3]
        if self._anchor and np.linalg.norm(place - self._compared_at) < STEP:
            return
        self._compared_at = place
        if self._anchor and np.linalg.norm(place - self._anchor.pose[:3, 3]) < LONGEST_BASELINE:
            points, motion = self._anchor.points[self._anchor.depth > 0], invert(glimpse.pose) @ self._anchor.pose
            given, *others = (agreement(points, glimpse, motion, scale) for scale in (1, *SCALES))
            if all(others) and given > max(AGREED, max(others) + MARGIN):
                self.is_settled, self._scale = True, ""
            elif given and max(others) > max(AGREED, given + MARGIN):
                self._scale = _too_deep(SCALES[np.argmax(others)], "it does not fit the camera's motion")
            if given and all(others):
                return
        self._anchor = glimpse


def _too_deep(scale: float, sign: str) -> str:
    return f"depth seems {1 / scale:g} times too large, so its unit is wrong: {sign}; {_advice(scale / 1000)}"


def _advice(unit_m: float) -> str:
    return f"set mapping.depth_unit={unit_m:g}"
