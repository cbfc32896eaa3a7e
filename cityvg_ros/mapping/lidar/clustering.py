"""Splits what stands on the ground into clusters, and measures the shape of each."""

from __future__ import annotations

from dataclasses import dataclass

import numba
import numpy as np
from scipy.spatial import cKDTree

from cityvg_ros.geometry.arrays import Array, one_per_voxel
from cityvg_ros.mapping.lidar.sweep import SECTORS, Sweep

VOXEL = 0.2  # metres; a sweep is thinned to one point in each voxel
MIN_HEIGHT = 0.25  # metres above the ground, from which a point belongs to a thing
HEAD_ROOM = 2.5  # metres: cars and people stay below it, and crowns mostly above
LINK = 0.45  # metres between two points of one thing, at most
LINK_GROWTH = 0.02  # more metres along the ray for each metre of range beyond `LINK_RANGE`
HEIGHT_WEIGHT = 0.55  # of height in a link, since beams lie further apart than the points along one
CROWN = 6.0  # metres from a trunk within which high points belong to it
RAGGED = 0.05  # metres by which a ragged point's range stands out; more than a LiDAR's noise
MIN_POINTS = 6  # of a cluster
LINK_RANGE = 8  # metres within which the link does not grow


@dataclass(frozen=True, eq=False)
class Cluster:
    rows: Array  # of the sweep, one to a voxel
    xyz: Array
    height: Array
    ragged: Array  # bool: it stands out from its neighbours, as leaves do


def thinned(sweep: Sweep) -> Array:
    """Return the rows of one point in each voxel."""
    return one_per_voxel(sweep.xyz + sweep.origin, VOXEL)


def find_clusters(sweep: Sweep, rows: Array) -> list[Cluster]:
    """Cluster the standing points among `rows` by Euclidean distance, below and above head room separately."""
    rows = rows[sweep.height[rows] > MIN_HEIGHT]
    if len(rows) < MIN_POINTS:
        return []
    xyz, height = sweep.xyz.take(rows, 0), sweep.height[rows]
    pairs = cKDTree(_warped(xyz), balanced_tree=False).query_pairs(LINK, output_type="ndarray")
    ragged, is_high = are_ragged(sweep.xyz.compress(sweep.height > MIN_HEIGHT, 0), xyz), height > HEAD_ROOM
    crosses = np.not_equal(*is_high.take(pairs).T)
    labels = _components(len(rows), pairs, crosses)
    _attach_crowns(labels, xyz, is_high, pairs.compress(crosses, 0))
    order = np.argsort(labels, kind="stable")
    ends = np.flatnonzero(np.diff(labels[order], prepend=-1, append=-1))
    parts = (order[ends[i] : ends[i + 1]] for i in np.flatnonzero(np.diff(ends) >= MIN_POINTS))
    return [Cluster(rows[own], xyz.take(own, 0), height[own], ragged[own]) for own in parts]


def _warped(xyz: Array) -> Array:
    """Compress the range of far points, so that one distance links points at every range."""
    reach = np.hypot(xyz[:, 0], xyz[:, 1])
    growth = LINK_GROWTH / LINK
    far = np.maximum(reach - LINK_RANGE, 0)
    shrink = (reach - far + np.log1p(growth * far) / growth) / reach
    return np.asarray(xyz * shrink[:, None] * (1, 1, HEIGHT_WEIGHT))


def _attach_crowns(labels: Array, xyz: Array, is_high: Array, joints: Array) -> None:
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
    """Label the connected components of the pairs that are not cut, by union-find."""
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


ANGLES = 45  # yaws that are tried over a quarter turn
SAMPLES = 120  # points of a cluster that its rectangle is fitted to
CLOSENESS_FLOOR = 0.1  # metres that are added to a point's distance from the nearest side
ON_SIDE = 0.3  # metres from a side within which a point lies along it
BESIDE_METRES = 0.4  # from a thing at which rays must pass it, at least
BESIDE_SECTORS = 2.5  # the same in sectors of the sweep
BEHIND_METRES = 0.5  # beyond its middle that they must reach


@dataclass(frozen=True, eq=False)
class Shape:
    """The rectangle, heights and texture of a cluster, by which it is classified."""

    cluster: Cluster
    yaw: float  # of the longer side
    low: Array  # (2,) along and across that side, from the sensor
    high: Array
    length: float
    width: float
    bottom: float  # over the ground
    top: float
    stem: float  # metres across the part below head room
    ragged: float  # the share of its points that are
    on_sides: float  # the share of its points that lie along the sides of its rectangle

    @staticmethod
    def of(cluster: Cluster) -> Shape:
        yaw, low, high, on_sides = fit_rectangle(cluster.xyz)
        length, width = (high - low).tolist()
        bottom, top, stem, ragged = _measures(cluster.xyz, cluster.height, cluster.ragged)
        return Shape(cluster, yaw, low, high, length, width, bottom, top, stem, ragged, on_sides)

    def stands_free(self, sweep: Sweep) -> bool:
        """Say whether rays passed it on both sides. They do not where a wall, seen at a slant, falls into pieces."""
        xy = self.cluster.xyz[self.cluster.height <= HEAD_ROOM, :2]
        middle = xy.mean(0)
        reach = np.hypot(*middle)
        across = np.array([-middle[1], middle[0]]) / reach
        offsets, gap = xy @ across, max(BESIDE_METRES, BESIDE_SECTORS * reach * 2 * np.pi / SECTORS)
        beside = middle * (1 + BEHIND_METRES / reach) + np.outer([offsets.min() - gap, offsets.max() + gap], across)
        return bool(sweep.is_empty(beside, self.top).all())


@numba.njit(cache=True, nogil=True)
def fit_rectangle(xyz: Array) -> tuple[float, Array, Array, float]:
    """Fit a rectangle by L-shape fitting with the closeness criterion: its sides hug the points.

    The minimum-area one would lie along the diagonal of a car that is seen from a corner. Return the yaw, the least and
    greatest coordinates along its axes, and the share of the points that lie along its sides.
    """
    x, y = xyz[:, 0].copy(), xyz[:, 1].copy()
    every = len(x) // SAMPLES + 1
    u, v = np.empty(len(x[::every])), np.empty(len(x[::every]))
    best, yaw, on_sides = -1.0, 0.0, 0.0
    for angle in np.arange(ANGLES) * np.pi / 2 / ANGLES:
        cos, sin = np.cos(angle), np.sin(angle)
        for i in range(len(u)):
            u[i], v[i] = x[i * every] * cos + y[i * every] * sin, y[i * every] * cos - x[i * every] * sin
        left, right, near, far = u.min(), u.max(), v.min(), v.max()
        fit, close = 0.0, 0
        for i in range(len(u)):
            gap = min(u[i] - left, right - u[i], v[i] - near, far - v[i])
            fit, close = fit + 1 / (gap + CLOSENESS_FLOOR), close + (gap < ON_SIDE)
        if fit > best:
            best, yaw, on_sides = fit, angle + np.pi / 2 * (far - near > right - left), close / len(u)
    u, v = x * np.cos(yaw) + y * np.sin(yaw), y * np.cos(yaw) - x * np.sin(yaw)
    return yaw, np.array([u.min(), v.min()]), np.array([u.max(), v.max()]), on_sides


@numba.njit(cache=True, nogil=True)
def _measures(xyz: Array, height: Array, ragged: Array) -> tuple[float, float, float, float]:
    below = xyz[height <= HEAD_ROOM]
    stem = np.hypot(np.ptp(below[:, 0]), np.ptp(below[:, 1])) if len(below) else 0.0
    return height.min(), height.max(), stem, ragged.sum() / len(ragged)
