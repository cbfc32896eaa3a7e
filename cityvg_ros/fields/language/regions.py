"""Groups relevant primitives into regions at one scale: candidates by language, completed by the instance graph."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from cityvg_ros.geometry.arrays import Array, voxel_keys

CELLS_PER_SCALE = 8  # voxels across a thing, in which its primitives are pooled
MIN_CELL = 0.025  # metres across such a voxel, at least
REACH = 20  # voxels from its seed that a region can reach
PEAK_PRIMITIVES = 10  # the most relevant ones, the least of which gives the peak
BAND = 5.0  # of log-odds under the peak, within which a voxel is relevant
MIN_ODDS = -3.0  # the log-odds that it needs in any case
MIN_PRIMITIVES = 6  # of a region
MAX_SEEDS = 24  # candidates that are grown
SIZE_WEIGHT = 0.5  # of the log of a number of primitives in a rank, against 1 for their mean log-odds
SEED = 0.4  # the distance between instance features up to which a voxel is in a seed's candidate
EDGE = 0.7  # the same for an edge of the instance graph
ROUNDS = 2  # of joining, each from the mean feature of what has been joined so far
OWN_SHARE = 0.3  # of a primitive's own log-odds in its relevance; its group's mean has the rest
UNGROUPED = 2.0  # log-odds against a primitive that is in no group
OFF_CENTER = 0.5  # log-odds against one that is a standard deviation from its group's middle


@dataclass(frozen=True, eq=False)
class Voxels:
    """The solid primitives, pooled at one scale. They do not depend on the phrase."""

    of_primitive: Array  # (S,) rows of the voxels
    order: Array  # (S,) rows of the primitives, voxel by voxel
    start: Array  # (V,) where each voxel begins in that order
    count: Array  # (V,) of primitives
    index: Array  # (V, 3) int32 in the grid, ascending along x
    instance: Array  # (V, I) mean feature

    @staticmethod
    def of(points: Array, instances: Array, scale: float) -> Voxels:
        """Pool (S, 3) points and their (S, I) instance features."""
        points, cell = points - points.min(0), max(scale / CELLS_PER_SCALE, MIN_CELL)
        keys = voxel_keys(points, cell)
        order, rows = np.argsort(keys), np.empty(len(keys), np.intp)
        _, start, rows[order], count = np.unique(keys[order], True, True, True)
        means = np.add.reduceat(instances[order], start) / count[:, None].astype(np.float32)
        return Voxels(rows, order, start, count, np.floor(points[order[start]] / cell).astype(np.int32), means)

    def primitives(self, rows: Array) -> Array:
        """Return the rows of these voxels' primitives, voxel by voxel."""
        count = self.count[rows]
        return np.asarray(
            self.order[(self.start[rows] - count.cumsum() + count).repeat(count) + np.arange(count.sum())]
        )

    def around(self, seed: int) -> Array:
        """Return the ascending rows of the voxels within `REACH` of one."""
        first, last = np.searchsorted(self.index[:, 0], self.index[seed, 0] + np.array([-REACH, REACH + 1], np.int32))
        return np.asarray(
            first + np.flatnonzero((np.abs(self.index[first:last, 1:] - self.index[seed, 1:]) <= REACH).all(1))
        )

    def touching(self, rows: Array, seeds: Array) -> Array:
        """Return those of these rows that are connected to one of the seeds, which are among them."""
        at = self.index[rows] - self.index[rows].min(0)
        grid = np.zeros(at.max(0) + 1, bool)
        grid[tuple(at.T)] = True
        labels = ndimage.label(grid, np.ones((3, 3, 3)))[0][tuple(at.T)]
        return np.asarray(rows[np.isin(labels, labels[np.isin(rows, seeds)])])

    def apart(self, rows: Array, others: Array) -> Array:
        """Return the distance of each row's instance feature from the mean of the others'."""
        mean = self.count[others].astype(np.float32) @ self.instance[others] / self.count[others].sum(dtype=np.float32)
        return np.asarray(np.linalg.norm(self.instance[rows] - mean, axis=1))


@dataclass(frozen=True, eq=False)
class Group:
    """The primitives of one region."""

    rows: Array  # (R,) of the primitives that were pooled
    doubt: Array  # (R,) log-odds against each, for its distance from the group's mean feature and from its middle
    odds: float  # their mean log-odds

    @property
    def merit(self) -> float:
        return self.odds + SIZE_WEIGHT * math.log(len(self.rows))


def find_groups(voxels: Voxels, odds: Array, is_completed: bool) -> Iterator[Group]:
    """Grow a group from each most relevant place that no earlier one has taken.

    `odds` is (S,). Unless `is_completed` by the instance graph, a group is only its candidate.
    """
    peak = np.partition(odds, at := max(len(odds) - PEAK_PRIMITIVES, 0))[at]
    mean = np.bincount(voxels.of_primitive, odds) / voxels.count
    is_free = mean > max(peak - BAND, MIN_ODDS)
    seeds = np.flatnonzero(is_free)
    seeds = seeds[np.argsort(-mean[seeds] - SIZE_WEIGHT * np.log(voxels.count[seeds]))]
    for _ in range(MAX_SEEDS):
        if not len(seeds := seeds[is_free[seeds]]):
            return
        near = voxels.around(seeds[0])
        members = _candidate(voxels, seeds[:1], near[is_free[near]])
        is_free[members] = False
        if is_completed:
            members = _completed(voxels, members, near)
            is_free[members] = False
        if len(rows := voxels.primitives(members)) >= MIN_PRIMITIVES:
            yield Group(rows, _doubt(voxels, members).repeat(voxels.count[members]), float(odds[rows].mean()))


def pooled(odds: Array, groups: list[Group]) -> Array:
    """Give each group's primitives mostly its mean of (S,) log-odds, so that relevance peaks within a thing.

    A close-up shows what is around its mask, so a primitive's own log-odds often peak just beside the thing.
    """
    result = odds - UNGROUPED
    for group in groups:
        shared = OWN_SHARE * odds[group.rows] + (1 - OWN_SHARE) * group.odds - group.doubt
        result[group.rows] = np.maximum(result[group.rows], shared)
    return result


def _doubt(voxels: Voxels, members: Array) -> Array:
    count, index = voxels.count[members], voxels.index[members]
    squared = np.square(index - count @ index / count.sum()).sum(1)
    off_center = squared / (count @ squared / count.sum() + 1)
    return np.asarray((voxels.apart(members, members) / EDGE) ** 2 + OFF_CENTER * off_center)


def _candidate(voxels: Voxels, seed: Array, relevant: Array) -> Array:
    """Return the relevant voxels that share a seed's instance feature, and are connected to it."""
    alike = relevant[voxels.apart(relevant, seed) < SEED]
    alike = relevant[voxels.apart(relevant, alike) < SEED]
    return voxels.touching(np.union1d(alike, seed), seed)


def _completed(voxels: Voxels, members: Array, near: Array) -> Array:
    """Return a candidate's connected component in the instance graph (equations 6 and 7).

    Language lights up the typical part of a thing, so the other nodes are all voxels nearby, relevant or not.
    """
    for _ in range(ROUNDS):
        alike = near[voxels.apart(near, members) < EDGE]
        if len(seeds := np.intersect1d(alike, members)):
            members = voxels.touching(alike, seeds)
    return members
