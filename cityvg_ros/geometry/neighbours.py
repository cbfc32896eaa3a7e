"""The spatial index: which few boxes of many are worth comparing with each thing."""

from __future__ import annotations

import numpy as np
from scipy.spatial import KDTree

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes


def nearest(things: Boxes, others: Boxes, count: int) -> Array:
    """(N, k) indices of the `count` others nearest to each thing, or of all if there are hardly more.

    A road's centre may be far from a house on it, so each class of size has its own tree.
    """
    total, places = len(others.center), things.center[:, :2]
    if total <= 2 * count:
        return np.broadcast_to(np.arange(total), (len(places), total))
    tiers = np.floor(np.log(np.maximum(others.span / np.median(others.span + 1e-9), 1)) / np.log(4))
    found = []
    for tier in np.unique(tiers):
        members = np.flatnonzero(tiers == tier)
        ranks = list(range(1, min(count, len(members)) + 1))
        found.append(members[KDTree(others.center[members, :2]).query(places, ranks)[1]])
    if len(found) == 1:
        return np.asarray(found[0])
    pooled = np.concatenate(found, 1)
    distance = others[pooled].distance_to(places[:, None, None])[..., 0]
    return np.take_along_axis(pooled, np.argsort(distance, 1, kind="stable")[:, :count], 1)
