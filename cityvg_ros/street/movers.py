"""Finding what has moved between sweeps that are added up, where it would be smeared."""

from __future__ import annotations

import numpy as np
from scipy.spatial import cKDTree

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.street.clusters import VOXEL, find_clusters, thinned
from cityvg_ros.street.sweep import Sweep

TALLEST, LONGEST = 4.2, 14.0  # metres of the largest vehicle
MOST_GAP = 0.5  # metres from which the ranges of two rays differ fully
LEAST_GAP = 0.03  # metres by which a thing's ranges must differ more between sweeps than within one
SIGNIFICANT = 2.5  # standard errors that this must be too
STEPS = (0.6, 2.5)  # metres that the smallest and the largest things may go from one sweep to the next
ABOVE = 0.02  # radians over a thing's top, up to which it hides what is behind it


def find_movers(sweep: Sweep, earlier: Array, known: Array) -> list[Array]:
    """Return the (M, 3) points of each thing that has moved since (N, 3) earlier points, in the sweep's coordinates.

    On what stands still, leaves too, a ray's range differs no more from the next earlier ray's than from its own
    neighbour's. A paired t-test tells where it does. At the (K, 3) places of `known` movers, any excess will do.
    """
    clusters = [
        cluster.xyz
        for cluster in find_clusters(sweep, thinned(sweep))
        if cluster.height.max() < TALLEST and np.ptp(cluster.xyz[:, :2], axis=0).max() < LONGEST
    ]
    if not (clusters and len(earlier)):
        return []
    xyz = np.concatenate(clusters)
    excess = _gaps(xyz, earlier, 1) - _gaps(xyz, sweep.xyz, 2)
    parts = np.split(excess, np.cumsum([len(cluster) for cluster in clusters])[:-1])
    movers = []
    for cluster, own in zip(clusters, parts, strict=True):
        is_known = (np.linalg.norm(known - cluster.mean(0), axis=1) < STEPS[0]).any()
        if own.mean() > (0 if is_known else max(LEAST_GAP, SIGNIFICANT * own.std() / np.sqrt(len(own) - 1))):
            movers.append(cluster)
    return movers


def are_stale(xyz: Array, movers: list[Array]) -> Array:
    """Say which earlier points lie within a step of something that has moved, or are now hidden by it."""
    azimuth, reach, slope = _polar(xyz)
    stale = np.zeros(len(xyz), bool)
    for mover in movers:
        middle = np.arctan2(*mover[:, 1::-1].mean(0))
        own_azimuth, own_reach, own_slope = _polar(mover)
        step = np.clip(np.ptp(mover[:, :2], axis=0).max(), *STEPS)
        half = np.abs(_wrapped(own_azimuth - middle)).max() + step / own_reach.min()
        is_behind = (reach > own_reach.min() - step) & (slope < own_slope.max() + ABOVE + VOXEL / own_reach.min())
        stale[is_behind] |= np.abs(_wrapped(azimuth[is_behind] - middle)) < half
    return stale


def _gaps(xyz: Array, others: Array, rank: int) -> Array:
    """Return how much each point's range differs from that of its nearest, or second nearest, other ray."""
    own, ranges = (np.sqrt(np.einsum("ij,ij->i", part, part)) + 1e-9 for part in (xyz, others))
    rays = cKDTree(others / ranges[:, None], 64, balanced_tree=False, compact_nodes=False)
    return np.asarray(np.minimum(np.abs(own - ranges[rays.query(xyz / own[:, None], [rank])[1][:, 0]]), MOST_GAP))


def _polar(xyz: Array) -> tuple[Array, Array, Array]:
    x, y, z = xyz.T.astype(np.float32)
    reach = np.hypot(x, y) + 1e-6
    return np.arctan2(y, x), reach, z / reach


def _wrapped(radians: Array) -> Array:
    return np.asarray((radians + np.pi) % (2 * np.pi) - np.pi)
