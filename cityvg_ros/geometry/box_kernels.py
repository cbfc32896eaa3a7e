"""Compiled loops over boxes: distances between footprints, overlaps, and non-maximum suppression.

A footprint is a row of a (N, 8) table: x, y, half its length and width, the cosine and sine of its yaw, and the range
of its outline in `Outlines.edges`. With an empty range it is just the box.
"""

from __future__ import annotations

import math

import numpy as np
from numba import njit

from cityvg_ros.geometry.arrays import EDGES_PER_RUN, Array

_compiled = njit(cache=True, nogil=True, error_model="numpy")


@_compiled
def steps(table: Array, edges: Array, rows: Array, points: Array, out: Array) -> None:
    """Write the (P, 2) vector from each point to the nearest point of its row's footprint; 0 inside it."""
    for n, i in enumerate(rows):
        x, y = points[n, 0], points[n, 1]
        if table[i, 6] < table[i, 7]:
            out[n, 0], out[n, 1] = _step_to_outline(edges, int(table[i, 6]), int(table[i, 7]), x, y)
        else:
            u, v = _local(table, i, x, y)
            u, v = min(max(u, -table[i, 2]), table[i, 2]) - u, min(max(v, -table[i, 3]), table[i, 3]) - v
            out[n, 0], out[n, 1] = u * table[i, 4] - v * table[i, 5], u * table[i, 5] + v * table[i, 4]


@_compiled
def gaps(a: Array, a_edges: Array, b: Array, b_edges: Array, a_rows: Array, b_rows: Array, out: Array) -> None:
    """Write the (P,) least distance within each pair of footprints; 0 where they overlap."""
    for n, i in enumerate(a_rows):
        j = b_rows[n]
        if a[i, 6] < a[i, 7] and b[j, 6] < b[j, 7]:
            square = _squared_between_outlines(
                a_edges[int(a[i, 6]) : int(a[i, 7])], b_edges[int(b[j, 6]) : int(b[j, 7])]
            )
        elif a[i, 6] < a[i, 7]:
            square = _box_to_outline(b, j, a_edges, int(a[i, 6]), int(a[i, 7]))
        elif b[j, 6] < b[j, 7]:
            square = _box_to_outline(a, i, b_edges, int(b[j, 6]), int(b[j, 7]))
        else:
            one, is_clear = _corners_from(a, i, b, j)
            other, is_also_clear = _corners_from(b, j, a, i)
            square = min(one, other) if is_clear or is_also_clear else 0.0
        out[n] = math.sqrt(square)


@_compiled
def _local(table: Array, i: int, x: float, y: float) -> tuple[float, float]:
    x, y = x - table[i, 0], y - table[i, 1]
    return x * table[i, 4] + y * table[i, 5], y * table[i, 4] - x * table[i, 5]


@_compiled
def _squared_to_box(u: float, v: float, half_x: float, half_y: float) -> float:
    """Return the squared distance of a point from a box around the origin."""
    u, v = max(abs(u) - half_x, 0.0), max(abs(v) - half_y, 0.0)
    return u * u + v * v


@_compiled
def _corners_from(a: Array, i: int, b: Array, j: int) -> tuple[float, bool]:
    """Return the squared distance from box i to box j's nearest corner, and whether an axis of i separates them."""
    u, v = _local(a, i, b[j, 0], b[j, 1])
    cos, sin = a[i, 4] * b[j, 4] + a[i, 5] * b[j, 5], a[i, 4] * b[j, 5] - a[i, 5] * b[j, 4]
    long_u, long_v, wide_u, wide_v = cos * b[j, 2], sin * b[j, 2], -sin * b[j, 3], cos * b[j, 3]
    half_x, half_y = a[i, 2], a[i, 3]
    least = min(
        _squared_to_box(u + long_u + wide_u, v + long_v + wide_v, half_x, half_y),
        _squared_to_box(u + long_u - wide_u, v + long_v - wide_v, half_x, half_y),
        _squared_to_box(u - long_u + wide_u, v - long_v + wide_v, half_x, half_y),
        _squared_to_box(u - long_u - wide_u, v - long_v - wide_v, half_x, half_y),
    )
    return least, (abs(u) > half_x + abs(long_u) + abs(wide_u)) | (abs(v) > half_y + abs(long_v) + abs(wide_v))


@_compiled
def _to_edge(x0: float, y0: float, x1: float, y1: float) -> tuple[float, float]:
    """Return the point of an edge that is nearest to the origin."""
    dx, dy = x1 - x0, y1 - y0
    share = min(max(-(x0 * dx + y0 * dy) / (dx * dx + dy * dy + 1e-300), 0.0), 1.0)
    return x0 + share * dx, y0 + share * dy


@_compiled
def _square_to_edge(x0: float, y0: float, x1: float, y1: float) -> float:
    x, y = _to_edge(x0, y0, x1, y1)
    return x * x + y * y


@_compiled
def _squared_to_edge_bounds(x0: float, y0: float, x1: float, y1: float, half_x: float, half_y: float) -> float:
    """Return the squared distance from a box around the origin to the bounds of an edge."""
    return _squared_to_box((x0 + x1) / 2, (y0 + y1) / 2, half_x + abs(x1 - x0) / 2, half_y + abs(y1 - y0) / 2)


@_compiled
def _squared_to_run(edges: Array, run: int, x: float, y: float) -> float:
    """Return the squared distance from a point to the bounds of a run of edges."""
    return _squared_to_box(x - edges[run, 4], y - edges[run, 5], edges[run, 6], edges[run, 7])


@_compiled
def _encloses(edges: Array, first: int, stop: int, x: float, y: float) -> bool:
    """Say whether a point is inside an outline, by the even-odd rule."""
    is_inside = False
    for run in range(first, stop, EDGES_PER_RUN):
        if abs(y - edges[run, 5]) <= edges[run, 7]:
            for e in range(run, min(run + EDGES_PER_RUN, stop)):
                x0, y0, x1, y1 = edges[e, 0] - x, edges[e, 1] - y, edges[e, 2] - x, edges[e, 3] - y
                is_inside ^= ((y0 > 0) != (y1 > 0)) & ((x0 * y1 > x1 * y0) == (y1 > y0))
    return is_inside


@_compiled
def _step_to_outline(edges: Array, first: int, stop: int, x: float, y: float) -> tuple[float, float]:
    if _encloses(edges, first, stop, x, y):
        return 0.0, 0.0
    least, bound, step = np.inf, np.inf, (0.0, 0.0)
    for run in range(first, stop, EDGES_PER_RUN):
        bound = min(bound, (edges[run, 0] - x) ** 2 + (edges[run, 1] - y) ** 2)
    for run in range(first, stop, EDGES_PER_RUN):
        if _squared_to_run(edges, run, x, y) <= min(bound, least):
            for e in range(run, min(run + EDGES_PER_RUN, stop)):
                u, v = _to_edge(edges[e, 0] - x, edges[e, 1] - y, edges[e, 2] - x, edges[e, 3] - y)
                if u * u + v * v < least:
                    least, step = u * u + v * v, (u, v)
    return step


@_compiled
def _box_to_outline(table: Array, i: int, edges: Array, first: int, stop: int) -> float:
    """Return the squared distance between a box and an outline."""
    if _encloses(edges, first, stop, table[i, 0], table[i, 1]):
        return 0.0
    x, y, cos, sin, least = table[i, 2], table[i, 3], abs(table[i, 4]), abs(table[i, 5]), np.inf
    reach_x, reach_y = cos * x + sin * y, sin * x + cos * y
    for run in range(first, stop, EDGES_PER_RUN):
        u, v = _local(table, i, edges[run, 0], edges[run, 1])
        least = min(least, _squared_to_box(u, v, x, y))
    for run in range(first, stop, EDGES_PER_RUN):
        u, v = table[i, 0] - edges[run, 4], table[i, 1] - edges[run, 5]
        if _squared_to_box(u, v, edges[run, 6] + reach_x, edges[run, 7] + reach_y) < least:
            for e in range(run, min(run + EDGES_PER_RUN, stop)):
                x0, y0 = _local(table, i, edges[e, 0], edges[e, 1])
                x1, y1 = _local(table, i, edges[e, 2], edges[e, 3])
                if _squared_to_edge_bounds(x0, y0, x1, y1, x, y) < least:
                    least = min(least, _box_to_edge(x0, y0, x1, y1, x, y))
    return least


@_compiled
def _box_to_edge(x0: float, y0: float, x1: float, y1: float, half_x: float, half_y: float) -> float:
    """Return the squared distance from a box around the origin to an edge. Only one corner can be nearest."""
    dx, dy, side = x1 - x0, y1 - y0, x0 * y1 - x1 * y0
    if (
        abs(side) <= half_x * abs(dy) + half_y * abs(dx)
        and _squared_to_edge_bounds(x0, y0, x1, y1, half_x, half_y) == 0
    ):
        return 0.0
    u, v = math.copysign(half_x, side * dy), math.copysign(half_y, -side * dx)
    ends = min(_squared_to_box(x0, y0, half_x, half_y), _squared_to_box(x1, y1, half_x, half_y))
    return min(ends, _square_to_edge(x0 - u, y0 - v, x1 - u, y1 - v))


@_compiled
def _squared_between_outlines(a: Array, b: Array) -> float:
    """Return the squared distance between two outlines, given by their edges."""
    u, v = _step_to_outline(b, 0, len(b), a[0, 0], a[0, 1])
    x, y = _step_to_outline(a, 0, len(a), b[0, 0], b[0, 1])
    least = min(u * u + v * v, x * x + y * y)
    left, right, low, high = b[:, 0].min(), b[:, 0].max(), b[:, 1].min(), b[:, 1].max()
    for i in range(len(a)):
        x, y, u, v = a[i, 0], a[i, 1], a[i, 2] - a[i, 0], a[i, 3] - a[i, 1]
        half_u, half_v = abs(u) / 2, abs(v) / 2
        if (
            _squared_to_edge_bounds(
                left - x - u / 2, low - y - v / 2, right - x - u / 2, high - y - v / 2, half_u, half_v
            )
            >= least
        ):
            continue
        for j in range(len(b)):
            x0, y0, x1, y1 = b[j, 0] - x, b[j, 1] - y, b[j, 2] - x, b[j, 3] - y
            if _squared_to_edge_bounds(x0 - u / 2, y0 - v / 2, x1 - u / 2, y1 - v / 2, half_u, half_v) >= least:
                continue
            parts_ours = (x0 * y1 - x1 * y0) * ((x0 - u) * (y1 - v) - (x1 - u) * (y0 - v)) < 0
            if parts_ours and (u * y0 - v * x0) * (u * y1 - v * x1) < 0:
                return 0.0
            least = min(least, _square_to_edge(x0, y0, x1, y1), _square_to_edge(x0 - u, y0 - v, x1 - u, y1 - v))
            least = min(least, _square_to_edge(-x0, -y0, u - x0, v - y0), _square_to_edge(-x1, -y1, u - x1, v - y1))
    return least


def overlapping(bounds: Array) -> tuple[Array, Array]:
    """Return each pair of (N, 2, 3) bounds that share some volume, by sweep and prune along x or y."""
    axis = int(np.ptp(bounds[:, 0, 1]) > np.ptp(bounds[:, 0, 0]))
    order = np.argsort(bounds[:, 0, axis])
    sides = bounds.take(order, 0).transpose(1, 2, 0)[:, (axis, 1 - axis, 2)]
    one, other = order[_sweep(*np.ascontiguousarray(sides)).T]
    return one, other


@njit(cache=True, nogil=True)
def _sweep(low: Array, high: Array) -> Array:
    pairs, count = [], low.shape[1]
    for i in range(count):
        j, stop, south, north = i + 1, high[0, i], low[1, i], high[1, i]
        while j < count and low[0, j] < stop:
            if (low[1, j] < north) & (high[1, j] > south) and low[2, j] < high[2, i] and high[2, j] > low[2, i]:
                pairs.append(i)
                pairs.append(j)
            j += 1
    return np.array(pairs, np.intp).reshape(-1, 2)


@njit(cache=True, nogil=True)
def non_maximum_suppression(count: int, better: Array, worse: Array) -> Array:
    """Say which things survive greedy non-maximum suppression, given rival pairs in the order of the better one."""
    stays = np.ones(count, np.bool_)
    for pair, one in enumerate(better):
        if stays[one]:
            stays[worse[pair]] = False
    return stays
