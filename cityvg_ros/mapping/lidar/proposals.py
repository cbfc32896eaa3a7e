"""Proposes what may be a thing: whole clusters, and the parts into which three cuts divide them."""

from __future__ import annotations

import numba
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.lidar.clustering import (
    HEAD_ROOM,
    HEIGHT_WEIGHT,
    LEAFY,
    LINK,
    Clusters,
    Standing,
    extents,
    warped,
    whole_labels,
)
from cityvg_ros.mapping.lidar.neighbours import components, gridded
from cityvg_ros.mapping.lidar.shapes import fit_rectangle

TIGHT_LINK = 0.24  # metres, which parts a car from the fence that it is parked at
TIGHT_HEIGHT_WEIGHT = 0.2
LEAF_CELL = 0.25  # metres; that share is taken over three by three such cells
MIN_PART_TOP = 0.8  # metres that a finer cluster must reach up to
MAX_PART_SPAN = 8.0  # metres that it may be across
MIN_BACKDROP = 5.5  # metres along a wall or hedge, which is more than a car's side
BACKDROP_CELL = 0.1  # metres across the strips in which its face is sought
BACKDROP_STEP = 0.4  # metres along the cells of a strip
BACKDROP_GAP = 0.2  # metres before that face from which a point is another thing's


def propose(points: Standing) -> Clusters:
    """Return the whole clusters, then the parts of them that may be a vehicle or person close to something else.

    The parts come from a tighter link, from leaving out foliage, and from leaving out walls and hedges.
    """
    whole, is_low = whole_labels(points), points.height <= HEAD_ROOM
    clusters, whole_sizes, is_smooth = Clusters.of(whole), np.bincount(whole), is_low.copy()
    if not is_low.any():
        return clusters
    is_smooth[is_low] = _ragged_shares(points.xyz.compress(is_low, 0), points.ragged[is_low]) < LEAFY
    cuts = (
        (is_low, TIGHT_LINK, TIGHT_HEIGHT_WEIGHT),
        (is_smooth, LINK, HEIGHT_WEIGHT),
        (_before_backdrops(clusters.members, clusters.starts, points.xyz, is_low), LINK, HEIGHT_WEIGHT),
    )
    for level, (chosen, link, weight) in enumerate(cuts, 1):
        xyz, labels = points.xyz.compress(chosen, 0), np.full(len(whole), -1)
        own = components(warped(xyz, weight), link, np.zeros(len(xyz), bool))[0]
        span, top = extents(own, xyz, points.height[chosen])
        is_new = np.bincount(own)[own] != whole_sizes[whole[chosen]]
        labels[chosen] = np.where(is_new & ((span < MAX_PART_SPAN) & (top > MIN_PART_TOP))[own], own, -1)
        clusters += Clusters.of(labels, level)
    return clusters


@numba.njit(cache=True, nogil=True)
def _ragged_shares(xyz: Array, ragged: Array) -> Array:
    """Return the share of ragged points among those around each, seen from above."""
    cells, order, starts, width = gridded(xyz[:, 0], xyz[:, 1], LEAF_CELL, 1)
    before, shares = np.append(0, np.cumsum(ragged[order])), np.empty(len(xyz))
    for i, cell in enumerate(cells):
        count = total = 0
        for row in (cell - width, cell + 0, cell + width):
            count += before[starts[row + 2]] - before[starts[row - 1]]
            total += starts[row + 2] - starts[row - 1]
        shares[i] = count / total
    return shares


@numba.njit(cache=True, nogil=True)
def _before_backdrops(members: Array, starts: Array, xyz: Array, is_low: Array) -> Array:
    """Say which low points of long clusters lie before the longest straight face of their cluster."""
    before = np.zeros(len(xyz), np.bool_)
    for c in range(len(starts) - 1):
        own = members[starts[c] : starts[c + 1]]
        if len(own) < MIN_BACKDROP / BACKDROP_STEP * 4:
            continue
        yaw, low, high, _ = fit_rectangle(xyz[own])
        if high[0] - low[0] < MIN_BACKDROP:
            continue
        cos, sin, away = np.cos(yaw), np.sin(yaw), low[1] + high[1] > 0
        filled = np.zeros((int((high[1] - low[1]) / BACKDROP_CELL) + 2, int((high[0] - low[0]) / BACKDROP_STEP) + 2))
        lengths, depths = np.zeros(len(filled)), np.empty(len(own))
        for k, i in enumerate(own):
            u, v = xyz[i, 0] * cos + xyz[i, 1] * sin, xyz[i, 1] * cos - xyz[i, 0] * sin
            depths[k] = v - low[1] if away else high[1] - v
            row, column = int(depths[k] / BACKDROP_CELL), int((u - low[0]) / BACKDROP_STEP)
            for strip in range(max(row - 1, 0), row + 1):
                lengths[strip] += 1 - filled[strip, column]
                filled[strip, column] = 1
        face = (lengths.argmax() + 0.5) * BACKDROP_CELL
        for k, i in enumerate(own):
            before[i] = is_low[i] and depths[k] < face - BACKDROP_GAP
    return before
