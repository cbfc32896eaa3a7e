"""Regroups the clusters of fixed things: the pieces of a facade are one building, and a canopy is several trees."""

from __future__ import annotations

import numba
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.lidar.clustering import HEAD_ROOM, Clusters, Standing
from cityvg_ros.mapping.lidar.neighbours import first_of_each
from cityvg_ros.mapping.lidar.sweep import Sweep

PLAN_CELL = 0.5  # metres between the points by which pieces of facades are compared
JOINT = 1.0  # metres between two pieces that are one facade in any case
HIDDEN_GAP = 2.5  # metres between two that are, unless rays went through the gap
RECESS = 2.5  # metres behind the gap that they must have reached
CROWN_RADIUS = 4.5  # metres around a trunk or a treetop within which leaves are that tree's
TRUNK_TOP = 1.5  # metres up to which a tree's points are its trunk's
TRUNK_GAP = 3.5  # metres between two trunks, at least
MIN_TREE_POINTS = 30  # voxels
MIN_TREE_TOP = 2.0  # metres


def join_facades(pieces: list[Array], points: Standing, sweep: Sweep) -> list[Array]:
    """Join the pieces into which shadows, windows and a slanted view cut a facade."""
    if len(pieces) < 2:
        return pieces
    members, owners = np.concatenate(pieces), np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])
    xy = points.xyz[members, :2]
    kept = first_of_each((np.round(xy / PLAN_CELL).astype(np.int64) + 2048) @ (1, 4096) + (owners << 24))
    pairs, gaps, middles = _gaps(xy[kept], np.searchsorted(owners[kept], np.arange(len(pieces) + 1)))
    behind = middles * (1 + RECESS / np.maximum(np.hypot(*middles.T), RECESS))[:, None]
    labels = np.arange(len(pieces))
    for one, other in pairs[(gaps < JOINT) | ~sweep.is_empty(behind, HEAD_ROOM)].tolist():
        labels[labels == labels[other]] = labels[one]
    return [members[own] for own in Clusters.of(labels[owners])]


@numba.njit(cache=True, nogil=True)
def _gaps(xy: Array, starts: Array) -> tuple[Array, Array, Array]:
    """Return the pairs of pieces within `HIDDEN_GAP`, with the length and the middle of the shortest line between."""
    found, count = np.empty((len(starts) ** 2 // 2, 5)), 0
    for one in range(len(starts) - 1):
        for other in range(one):
            least = HIDDEN_GAP**2
            for i in range(starts[one], starts[one + 1]):
                for j in range(starts[other], starts[other + 1]):
                    gap = (xy[i, 0] - xy[j, 0]) ** 2 + (xy[i, 1] - xy[j, 1]) ** 2
                    if gap < least:
                        least, found[count] = (
                            gap,
                            (one + 0.0, other + 0.0, gap, xy[i, 0] + xy[j, 0], xy[i, 1] + xy[j, 1]),
                        )
            count += least < HIDDEN_GAP**2
    return found[:count, :2].astype(np.int64), np.sqrt(found[:count, 2]), found[:count, 3:] / 2


def split_trees(foliage: list[Array], points: Standing) -> list[Array]:
    """Give each point of some foliage to the nearest trunk, or to the nearest treetop where no trunk shows."""
    if not foliage:
        return []
    members = np.concatenate(foliage)
    height = points.height[members]
    is_trunk = height < TRUNK_TOP
    order = np.argsort(np.where(is_trunk, -1e3, 0) - height)
    seeds = _nearest_seeds(*points.xyz[members, :2].T.copy(), order, is_trunk)
    trees = (members[own] for own in Clusters.of(seeds) if len(own) >= MIN_TREE_POINTS)
    return [own for own in trees if points.height[own].max() > MIN_TREE_TOP]


@numba.njit(cache=True, nogil=True, fastmath=True)
def _nearest_seeds(x: Array, y: Array, order: Array, is_trunk: Array) -> Array:
    """Make a seed of each point in turn that is far from all earlier seeds, and return each point's nearest."""
    nearest, labels = np.full(len(x), 1e9), np.zeros(len(x), np.int64)
    for seed in order:
        if nearest[seed] > (TRUNK_GAP if is_trunk[seed] else CROWN_RADIUS) ** 2:
            for i in range(len(x)):
                gap = (x[i] - x[seed]) ** 2 + (y[i] - y[seed]) ** 2
                if gap < nearest[i]:
                    nearest[i], labels[i] = gap, seed
    return labels
