"""Nearest-neighbour searches among points and boxes, and connected components."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.threads import share

if TYPE_CHECKING:
    from cityvg_ros.geometry.boxes import Boxes

MANY_PLACES = 3000  # queries from which a search is worth several threads
TIER_RATIO = 4  # of the sizes of boxes that share one k-d tree


def closest(points: Array, places: Array, count: int) -> tuple[Array, Array]:
    """Return the (N, count) distances from each of (N, D) places to its nearest points, and their indices."""
    tree, ranks = KDTree(points), list(range(1, count + 1))
    distance, index = np.empty((len(places), count)), np.empty((len(places), count), np.intp)

    def work(part: slice) -> None:
        distance[part], index[part] = tree.query(places[part], ranks)

    share(work, len(places), MANY_PLACES)
    return distance, index


def nearest(things: Boxes, others: Boxes, count: int) -> Array:
    """Return the (N, k) indices of the `count` others nearest to each thing, or of all if there are hardly more.

    A road's centre may be far from a house on it, so each class of size has its own tree.
    """
    total, places = len(others.center), things.center[:, :2]
    if total <= 2 * count:
        return np.broadcast_to(np.arange(total), (len(places), total))
    tiers = np.floor(np.log(np.maximum(others.span / np.median(others.span + 1e-9), 1)) / np.log(TIER_RATIO))
    found = []
    for tier in np.unique(tiers):
        members = np.flatnonzero(tiers == tier)
        found.append(members[closest(others.center[members, :2], places, min(count, len(members)))[1]])
    if len(found) == 1:
        return np.asarray(found[0])
    pooled = np.concatenate(found, 1)
    distance = others.pick(pooled).distance_to(places[:, None, None])[..., 0]
    return np.take_along_axis(pooled, np.argsort(distance, 1, kind="stable")[:, :count], 1)


def components(pairs: Array, count: int) -> Array:
    """Return (count,) labels from 0 for the connected components of a graph with (P, 2) edges."""
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (count, count))
    return np.asarray(connected_components(graph, directed=False)[1])
