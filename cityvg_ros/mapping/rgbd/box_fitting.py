"""Objects' boxes, from the points on which their views agree, and the height of the floor that they stand on."""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numba import njit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.mapping.rgbd.visibility import PROBES, SAMPLES_PER_MASK, View, project_point
from cityvg_ros.mapping.segmentation.surface import Surface


@njit(cache=True, nogil=True, fastmath=True)
def tightest_yaw(points: Array) -> float:
    """Return the yaw of the minimum-area rectangle around points in plan. It lies along an edge of their hull."""
    corners, best, least = _hull(points), 0.0, 1e300
    for edge in range(len(corners)):
        a, b = corners[edge - 1], corners[edge]
        dx, dy = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1]
        low, high, depth = 0.0, 0.0, 0.0
        for c in corners:
            x, y = points[c, 0] - points[a, 0], points[c, 1] - points[a, 1]
            low, high, depth = min(low, x * dx + y * dy), max(high, x * dx + y * dy), max(depth, abs(y * dx - x * dy))
        area = (high - low) * depth / max(dx * dx + dy * dy, 1e-30)
        if area < least:
            best, least = np.arctan2(dy, dx), area
    return best


@njit(cache=True, nogil=True, fastmath=True)
def _hull(points: Array) -> Array:
    """Return the rows of the convex hull's corners in order, by Quickhull."""
    left, right = np.argmin(points[:, 0] + 1e-7 * points[:, 1]), np.argmax(points[:, 0] + 1e-7 * points[:, 1])
    rows, corners, count = np.arange(len(points)), np.empty(len(points) + 2, np.int64), 0
    edges, waiting = np.empty((len(points) + 2, 3), np.int64), 2  # ends, and the first of `rows` that may lie outside
    edges[0], edges[1] = (right, left, 0), (left, right, 0)
    while waiting:
        waiting -= 1
        a, b, first = edges[waiting]
        dx, dy = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1]
        farthest, most, outside = -1, 0.0, len(rows)
        rounding = 1e-12 * (1 + dx * dx + dy * dy)  # else a long edge's own end lies outside it, and it splits for ever
        for i in range(len(rows) - 1, first - 1, -1):  # those that do go to the end
            row = rows[i]
            off = (points[row, 1] - points[a, 1]) * dx - (points[row, 0] - points[a, 0]) * dy
            if off > rounding:
                outside -= 1
                rows[i], rows[outside] = rows[outside], row
                if off > most:
                    farthest, most = row, off
        if farthest < 0:
            corners[count] = a
            count += 1
        else:
            edges[waiting], edges[waiting + 1] = (farthest, b, outside), (a, farthest, outside)
            waiting += 2
    return corners[:count]


MIN_FLOOR_SHARE = 0.03  # of the image, that a floor must fill
STOREY_METRES = 2.6  # the most that the top of a thing lies above its floor
FLOOR_NORMAL = 0.95  # the least z of a floor's unit normal
FLOOR_THICKNESS = 0.05  # metres within which its points lie
BELOW_FLOOR = 0.15  # metres under a surface from which points show that it is no floor
FLOOR_VIEWS = 200  # the latest keyframes whose floor heights are kept
FLOOR_SLACK = 0.1  # metres by which a thing may seem to reach below its floor


def floor_drop(surface: Surface) -> float | None:
    """Return the metres from the camera down to the lowest level surface in view, unless much lies below that."""
    known = surface.depth[::2, ::2] > 0
    heights = surface.points[::2, ::2, 2][known]
    level = np.sort(heights[surface.normals[::2, ::2, 2][known] > FLOOR_NORMAL])
    enough = int(MIN_FLOOR_SHARE * known.size) + 1
    flat = np.flatnonzero(level[enough:] - level[:-enough] < FLOOR_THICKNESS)
    if not len(flat):
        return None
    height = float(level[flat[0] + enough // 2])
    return -height if (heights < height - BELOW_FLOOR).sum() < enough else None


class FloorEstimator:
    """Estimates floor heights as the lower quartile over many views, since any one may take a table for the floor."""

    def __init__(self) -> None:
        self._heights: deque[float] = deque(maxlen=FLOOR_VIEWS)
        self._sorted = np.empty(0)

    def add(self, height: float) -> None:
        self._heights.append(height)
        self._sorted = np.sort(self._heights)

    def under(self, bottom: float, top: float) -> float | None:
        """Return the height of the floor below an object, if one has been seen there."""
        first, last = np.searchsorted(self._sorted, [top - STOREY_METRES, bottom + FLOOR_SLACK])
        return float(self._sorted[first + (last - first) // 4]) if last > first else None


MARGIN = 0.01  # metres added on each side of a box, since samples lie inside a mask's outline
MIN_SIZE = 0.06  # metres that each side of a box has at least, since a camera sees no thickness in a flat thing
MAX_POINTS = 400  # roughly, from all views together, so that a well-known object costs no more than a new one
MIN_AGREED = 16  # points that a box needs; with fewer, the bar on votes is lowered
MIN_VOTE_SHARE = 0.25  # of the best point's votes, that a point needs
VOTES_FOR = 2  # of a view whose mask covers a point; one whose mask does not takes one away
MASK_SLACK = 2  # pixels by which a mask may miss a point, since poses and masks are a little off
POINTS_PER_STRAY = 100  # one point in so many is ignored at each end of each axis


@dataclass(frozen=True, eq=False)
class Extents:
    """The measured extents of N things."""

    boxes: Boxes
    bounds: Array  # (N, 2, 3)
    probes: Array  # (N, PROBES, 3) on their surfaces
    coverage: list[list[float]]  # how much of a thing each of its views shows, up to 1
    outermost: list[list[bool]]  # whether that view supplied one of the bounds


def measure(things: list[list[tuple[View, int]]]) -> Extents:
    """Fit a box to each thing, which is a list of sightings: a view and a mask in it.

    Each view that sees a point's place votes for it or against it, by its mask. What one view of many alone includes is
    mostly a neighbour that its mask leaked onto.
    """
    sightings, rows_of = [each for thing in things for each in thing], defaultdict(list)
    for row, (view, _) in enumerate(sightings):
        rows_of[view].append(row)
    views = np.array([len(thing) for thing in things], np.int64)
    firsts, owner = np.append(0, views.cumsum()), np.repeat(np.arange(len(things)), views)
    masks, counts = np.array([(mask, view.counts[mask]) for view, mask in sightings], np.int64).reshape(-1, 2).T
    steps = np.maximum(views * SAMPLES_PER_MASK // MAX_POINTS, 1)[owner]
    starts = np.append(0, (-(-counts // steps)).cumsum())
    # A sighting's mask, its step and first point, and the range of its thing's points.
    table = np.stack([masks, steps, starts[:-1], starts[firsts[owner]], starts[firsts[owner + 1]]], 1)
    tables = [(view, table[rows]) for view, rows in rows_of.items()]
    points, votes = np.empty((starts[-1], 3)), np.zeros(starts[-1], np.int32)
    for view, rows in tables:
        _gather(view.samples, view.counts, view.keyframe.world_from_camera, rows, points)
    for view, rows in tables:
        depth, known = view.keyframe.depth, view.keyframe.masks
        _vote(points, rows, view.camera_from_world, view.lens, depth, known.superpixels, known.members, votes)
    origin, yaw, spans, probes, coverage, outermost = _fit(points, votes, starts, firsts)
    per_view = (
        [values[a:b] for a, b in pairwise(firsts.tolist())] for values in (coverage.tolist(), outermost.tolist())
    )
    return Extents(*_boxes(origin, yaw, spans), probes, *per_view)


def _boxes(origin: Array, yaw: Array, spans: Array) -> tuple[Boxes, Array]:
    """Return the boxes, each with its longer side along its own x, and their axis-aligned bounds."""
    middle, size = spans.mean(1), np.maximum(spans[:, 1] - spans[:, 0] + 2 * MARGIN, MIN_SIZE)  # (N, 5)
    cos, sin, (up, along, across) = np.cos(yaw), np.sin(yaw), middle.T[2:]
    center = origin + np.stack([along * cos - across * sin, along * sin + across * cos, up], 1)
    is_turned = size[:, 4] > size[:, 3]
    own = np.where(is_turned[:, None], size[:, [4, 3, 2]], size[:, [3, 4, 2]])
    bounds = (origin + middle[:, :3])[:, None] + size[:, None, :3] * np.array([[-0.5], [0.5]])
    return Boxes(center, own, (yaw + np.pi / 2 * (1 + is_turned)) % np.pi - np.pi / 2), bounds


@njit(cache=True, fastmath=True)
def _gather(samples: Array, counts: Array, world_from_camera: Array, rows: Array, points: Array) -> None:
    for mask, step, start, _, _ in rows:
        for i, n in enumerate(range(0, counts[mask], step)):
            x, y, z = samples[mask, n, 0], samples[mask, n, 1], samples[mask, n, 2]
            m = world_from_camera
            for k in range(3):
                points[start + i, k] = m[k, 0] * x + m[k, 1] * y + m[k, 2] * z + m[k, 3]


@njit(cache=True, nogil=True, fastmath=True)
def _vote(
    points: Array,
    rows: Array,
    camera_from_world: Array,
    lens: Array,
    depth: Array,
    superpixels: Array,
    members: Array,
    votes: Array,
) -> None:
    height, width = depth.shape
    for mask, _, _, first, last in rows:
        for i in range(first, last):
            v, u, behind = project_point(points[i, 0], points[i, 1], points[i, 2], camera_from_world, lens, depth)
            if v < 0 or behind > 1:
                continue
            inside = (
                members[mask, superpixels[v, u]]
                or members[mask, superpixels[max(v - MASK_SLACK, 0), u]]
                or members[mask, superpixels[min(v + MASK_SLACK, height - 1), u]]
                or members[mask, superpixels[v, max(u - MASK_SLACK, 0)]]
                or members[mask, superpixels[v, min(u + MASK_SLACK, width - 1)]]
            )
            votes[i] += VOTES_FOR if inside else -1


@njit(cache=True, nogil=True)
def _fit(points: Array, votes: Array, starts: Array, firsts: Array) -> tuple[Array, Array, Array, Array, Array, Array]:
    """Return each thing's origin, yaw, spans from that origin and probes, and its views' coverage and outermost."""
    count = len(firsts) - 1
    origin, yaw, spans = np.empty((count, 3)), np.empty(count), np.empty((count, 2, 5))
    probes, coverage, outermost = np.empty((count, PROBES, 3)), np.empty(firsts[-1]), np.empty(firsts[-1], np.bool_)
    for n in range(count):
        first, last = firsts[n], firsts[n + 1]
        needed = _votes_needed(votes[starts[first] : starts[last]])
        size = starts[last] - starts[first]
        local, source, kept = np.empty((size, 3)), np.empty(size, np.int64), 0
        for row in range(first, last):
            for i in range(starts[row], starts[row + 1]):
                if votes[i] >= needed:
                    for k in range(3):
                        origin[n, k] = origin[n, k] if kept else points[i, k]
                        local[kept, k] = points[i, k] - origin[n, k]
                    source[kept] = row - first
                    kept += 1
        for probe in range(PROBES):
            for k in range(3):
                probes[n, probe, k] = origin[n, k] + local[probe * kept // PROBES, k]
        yaw[n] = tightest_yaw(local[:kept])
        _span(local[:kept], source, yaw[n], spans[n], coverage[first:last], outermost[first:last])
    return origin, yaw, spans, probes, coverage, outermost


@njit(cache=True, nogil=True)
def _votes_needed(votes: Array) -> float:
    for needed in (max(MIN_VOTE_SHARE * votes.max(), 1.0), 1.0):
        if (votes >= needed).sum() >= MIN_AGREED:
            return needed
    return -np.inf


@njit(cache=True, nogil=True)
def _span(points: Array, source: Array, yaw: float, spans: Array, coverage: Array, outermost: Array) -> None:
    """Fill in the (2, 5) limits along x, y, z and the box's two axes, less strays, and what each view adds."""
    count, views = len(points), len(coverage)
    stray = count // POINTS_PER_STRAY
    cos, sin = np.cos(yaw), np.sin(yaw)
    axes = np.array([[1.0, 0, 0], [0, 1.0, 0], [0, 0, 1.0], [cos, sin, 0], [-sin, cos, 0]])
    least = np.full((2, 5, views), np.inf)  # of each view, along each axis and against it
    extreme, holder = np.empty(stray + 1), np.zeros(stray + 1, np.int64)  # the few most extreme values, kept sorted
    outermost[:] = False
    for axis in range(5):
        for side in range(2):
            sign, extreme[:] = 1 - 2 * side, np.inf
            x, y, z = sign * axes[axis, 0], sign * axes[axis, 1], sign * axes[axis, 2]
            for i in range(count):
                value, at = points[i, 0] * x + points[i, 1] * y + points[i, 2] * z, stray
                if value < least[side, axis, source[i]]:
                    least[side, axis, source[i]] = value
                if value < extreme[at]:
                    while at > 0 and value < extreme[at - 1]:
                        extreme[at], holder[at] = extreme[at - 1], holder[at - 1]
                        at -= 1
                    extreme[at], holder[at] = value, source[i]
            spans[side, axis] = sign * extreme[stray]
            outermost[holder[stray]] |= axis >= 2
    for view in range(views):
        seen, whole = 0.01, 0.01
        for axis in range(2, 5):
            whole += spans[1, axis] - spans[0, axis]
            seen += min(max(-least[1, axis, view] - least[0, axis, view], 0), spans[1, axis] - spans[0, axis])
        coverage[view] = seen / whole
