"""An object's box, from the points on which its views agree."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numba import njit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.mapping.view import SAMPLES_PER_MASK, View, land

# Samples lie inside a mask's outline, and a camera sees no thickness in a flat thing.
MARGIN = 0.01
MIN_SIZE = 0.06
MAX_POINTS = 400  # roughly, from all views together, so that a well-known object costs no more than a new one


@dataclass(frozen=True, eq=False)
class Extent:
    box: Boxes
    bounds: Array  # (2, 3)
    coverage: Array  # (V,) how much of the object each view shows, up to 1
    outermost: Array  # (V,) bool: the view supplied one of the bounds
    points: Array  # (N, 3) on its surface


def measure(sightings: list[tuple[View, int]]) -> Extent:
    """A point counts when at least half of the views that see its place put it inside their mask."""
    step = max(len(sightings) * SAMPLES_PER_MASK // MAX_POINTS, 1)
    clouds = [view.points(mask, step) for view, mask in sightings]
    points, source = np.concatenate(clouds), np.repeat(np.arange(len(clouds)), [len(cloud) for cloud in clouds])
    votes = np.zeros(len(points), np.int32)
    for view, mask in sightings if len(sightings) > 1 else ():
        frame = view.keyframe
        _vote(
            points, view.camera_from_world, view.lens, frame.depth, frame.masks.atoms, frame.masks.members[mask], votes
        )
    agreed = votes > 0
    if agreed.sum() >= 16:
        points, source = points[agreed], source[agreed]
    origin = points[0]
    local = (points - origin).astype(np.float32)
    yaw = np.radians(cv2.minAreaRect(local[:, :2].copy())[2])
    spans, outermost, coverage = _spans(local, source, len(clouds), yaw)
    middle, size = spans.mean(0), np.maximum(spans[1] - spans[0] + 2 * MARGIN, MIN_SIZE)
    cos, sin = np.cos(yaw), np.sin(yaw)
    center = origin + np.array([middle[3] * cos - middle[4] * sin, middle[3] * sin + middle[4] * cos, middle[2]])
    own = size[[3, 4, 2]]
    if own[1] > own[0]:
        own, yaw = own[[1, 0, 2]], yaw + np.pi / 2
    bounds = origin + middle[:3] + size[:3] * np.array([[-0.5], [0.5]])
    return Extent(Boxes.of(center, own, (yaw + np.pi / 2) % np.pi - np.pi / 2), bounds, coverage, outermost, points)


@njit(cache=True, nogil=True, fastmath=True)
def _vote(
    points: Array, camera_from_world: Array, lens: Array, depth: Array, atoms: Array, member: Array, votes: Array
) -> None:
    height, width = depth.shape
    for i in range(len(points)):
        v, u, behind = land(points[i, 0], points[i, 1], points[i, 2], camera_from_world, lens, depth)
        if v < 0 or behind > 1:
            continue
        # Poses and masks are a little off, so a mask two pixels away still counts.
        inside = (
            member[atoms[v, u]]
            or member[atoms[max(v - 2, 0), u]]
            or member[atoms[min(v + 2, height - 1), u]]
            or member[atoms[v, max(u - 2, 0)]]
            or member[atoms[v, min(u + 2, width - 1)]]
        )
        votes[i] += 2 if inside else -1


@njit(cache=True, nogil=True)
def _spans(points: Array, source: Array, views: int, yaw: float) -> tuple[Array, Array, Array]:
    """(2, 5) limits along x, y, z and the box's own two axes, less a few strays; then `outermost` and `coverage`."""
    count = len(points)
    stray = count // 100
    cos, sin = np.cos(yaw), np.sin(yaw)
    axes = np.array([[1.0, 0, 0], [0, 1.0, 0], [0, 0, 1.0], [cos, sin, 0], [-sin, cos, 0]])
    spans, outermost = np.empty((2, 5)), np.zeros(views, np.bool_)
    low, high = np.full((views, 5), np.inf), np.full((views, 5), -np.inf)
    for axis in range(5):
        for side in range(2):
            # The few most extreme values, kept sorted.
            extreme, holder = np.full(stray + 1, np.inf), np.zeros(stray + 1, np.int64)
            for i in range(count):
                value = points[i, 0] * axes[axis, 0] + points[i, 1] * axes[axis, 1] + points[i, 2] * axes[axis, 2]
                if side:
                    high[source[i], axis], value = max(high[source[i], axis], value), -value
                else:
                    low[source[i], axis] = min(low[source[i], axis], value)
                at = stray
                if value < extreme[at]:
                    while at > 0 and value < extreme[at - 1]:
                        extreme[at], holder[at] = extreme[at - 1], holder[at - 1]
                        at -= 1
                    extreme[at], holder[at] = value, source[i]
            spans[side, axis] = -extreme[stray] if side else extreme[stray]
            outermost[holder[stray]] |= axis >= 2
    whole = spans[1, 2:] - spans[0, 2:]
    coverage = np.empty(views)
    for view in range(views):
        seen = np.minimum(np.maximum(high[view, 2:] - low[view, 2:], 0), whole)
        coverage[view] = (seen.sum() + 0.01) / (whole.sum() + 0.01)
    return spans, outermost, coverage
