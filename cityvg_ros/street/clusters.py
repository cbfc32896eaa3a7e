"""Splitting what stands on the ground into things. Crowns and roofs go to whatever holds them up."""

from __future__ import annotations

from dataclasses import dataclass

import numba
import numpy as np
from scipy.spatial import cKDTree

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.grid import one_per_voxel
from cityvg_ros.street.sweep import Sweep

VOXEL = 0.2
LEAST_HEIGHT = 0.25
HEAD_ROOM = 2.5  # metres: cars and people stay below it, and crowns mostly above
LINK, LINK_GROWTH = 0.45, 0.02  # metres between the points of a thing, and more along the ray for each metre of range
UPRIGHT = 0.55  # beams lie further apart than the points along one, so height counts for less
CROWN = 6.0  # metres from a trunk
RAGGED = 0.05  # metres, more than a LiDAR's noise
LEAST_POINTS = 6


@dataclass(frozen=True, eq=False)
class Cluster:
    rows: Array  # of the sweep, one to a voxel
    xyz: Array
    height: Array
    ragged: Array  # bool: it stands out from its neighbours, as leaves do


def thinned(sweep: Sweep) -> Array:
    """The rows of one point of each voxel."""
    return one_per_voxel(sweep.xyz + sweep.origin, VOXEL)


def find_clusters(sweep: Sweep, rows: Array) -> list[Cluster]:
    rows = rows[sweep.height[rows] > LEAST_HEIGHT]
    if len(rows) < LEAST_POINTS:
        return []
    xyz, height = sweep.xyz.take(rows, 0), sweep.height[rows]
    pairs = cKDTree(_warped(xyz), balanced_tree=False).query_pairs(LINK, output_type="ndarray")
    ragged, is_high = are_ragged(sweep.xyz.compress(sweep.height > LEAST_HEIGHT, 0), xyz), height > HEAD_ROOM
    crosses = np.not_equal(*is_high.take(pairs).T)
    labels = _components(len(rows), pairs, crosses)
    _hand_down(labels, xyz, is_high, pairs.compress(crosses, 0))
    order = np.argsort(labels, kind="stable")
    ends = np.flatnonzero(np.diff(labels[order], prepend=-1, append=-1))
    parts = (order[ends[i] : ends[i + 1]] for i in np.flatnonzero(np.diff(ends) >= LEAST_POINTS))
    return [Cluster(rows[own], xyz.take(own, 0), height[own], ragged[own]) for own in parts]


def _warped(xyz: Array) -> Array:
    """Far things drawn in, so that one distance links points at every range."""
    reach = np.hypot(xyz[:, 0], xyz[:, 1])
    growth = LINK_GROWTH / LINK
    far = np.maximum(reach - 8, 0)
    shrink = (reach - far + np.log1p(growth * far) / growth) / reach
    return np.asarray(xyz * shrink[:, None] * (1, 1, UPRIGHT))


def _hand_down(labels: Array, xyz: Array, is_high: Array, joints: Array) -> None:
    """Give each high point the label of the nearest low thing that its own high part touches."""
    if not len(joints):
        return
    upper, lower = np.where(is_high[joints[:, :1]], joints, joints[:, ::-1]).T
    upper, first = np.unique(upper, return_index=True)
    places, high = np.column_stack([xyz[:, :2], labels * 2 * CROWN]), np.flatnonzero(is_high)
    distance, nearest = cKDTree(places[upper]).query(places[high], distance_upper_bound=CROWN)
    held = np.isfinite(distance)
    labels[high[held]] = labels[lower[first][nearest[held]]]


@numba.njit(cache=True, nogil=True)
def _components(count: int, pairs: Array, cut: Array) -> Array:
    parent = np.arange(count)
    for k in range(len(pairs)):
        if not cut[k]:
            a, b = pairs[k]
            while parent[a] != a:
                parent[a] = parent[parent[a]]
                a = parent[a]
            while parent[b] != b:
                parent[b] = parent[parent[b]]
                b = parent[b]
            parent[max(a, b)] = min(a, b)
    for i in range(count):  # a parent always comes before its children
        parent[i] = parent[parent[i]]
    return parent


def are_ragged(xyz: Array, tested: Array) -> Array:
    """Say which of (M, 3) points stand out from the (N, 3) that they are among, as leaves do.

    On a smooth surface, however slanted, a point's range lies between those of the rays on either side.
    """
    ranges, own = (np.sqrt(np.einsum("ij,ij->i", part, part)) for part in (xyz, tested))
    rays = cKDTree(xyz / ranges[:, None], 32, balanced_tree=False, compact_nodes=False)
    around = ranges[rays.query(tested / own[:, None], 3)[1]]
    a, b, c = around.T
    median = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
    return np.asarray(np.abs(own - median) > RAGGED)
