"""Splits what stands on the ground into Euclidean clusters."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numba
import numpy as np

from cityvg_ros.geometry.arrays import Array, voxel_keys
from cityvg_ros.mapping.lidar.neighbours import are_off_plane, are_ragged, components, first_of_each, grouped
from cityvg_ros.mapping.lidar.sweep import Sweep

VOXEL = 0.2  # metres; a sweep is thinned to one point in each voxel
MIN_HEIGHT = 0.25  # metres above the ground, from which a point belongs to a thing
HEAD_ROOM = 2.5  # metres: cars and people stay below it, and crowns mostly above
LINK = 0.45  # metres between two points of one thing, at most
LINK_GROWTH = 0.02  # more metres along the ray for each metre of range beyond `LINK_RANGE`
LINK_RANGE = 8  # metres within which the link does not grow
HEIGHT_WEIGHT = 0.55  # of height in a link, since beams lie further apart than the points along one
CROWN = 6.0  # metres from a trunk within which high points belong to it
MAX_STEM = 4.0  # metres across a low thing that may carry leaves; under a longer one they are another plant's
LEAFY = 0.25  # the share of ragged points from which a place is foliage
MIN_POINTS = 5  # of a cluster


@dataclass(frozen=True, eq=False)
class Standing:
    """The points of a sweep that stand on the ground, one to a voxel."""

    rows: Array  # of the sweep
    xyz: Array
    height: Array
    ragged: Array  # bool: it stands out from its neighbours, as leaves do

    @staticmethod
    def of(sweep: Sweep, rows: Array) -> Standing:
        rows = rows[sweep.height[rows] > MIN_HEIGHT]
        xyz, among = sweep.xyz.take(rows, 0), sweep.xyz.compress(sweep.height > MIN_HEIGHT, 0)
        return Standing(
            rows, xyz, sweep.height[rows], are_off_plane(xyz) if sweep.is_merged else are_ragged(among, xyz)
        )


@dataclass(frozen=True, eq=False)
class Clusters:
    """Sets of standing points, stored end to end."""

    members: Array
    starts: Array  # (C + 1,) into `members`
    levels: Array  # (C,) 0 for a whole cluster, else the way in which it was cut out of one

    @staticmethod
    def of(labels: Array, level: int = 0) -> Clusters:
        """Group points by their labels, except those with a negative one and in too small a group."""
        is_kept = np.bincount(labels + 1, minlength=1) >= MIN_POINTS
        is_kept[0] = False
        numbers = np.where(is_kept, is_kept.cumsum() - 1, -1)
        members, starts = grouped(numbers[labels + 1], int(is_kept.sum()))
        return Clusters(members, starts, np.full(len(starts) - 1, level))

    def __len__(self) -> int:
        return len(self.levels)

    def __getitem__(self, index: int) -> Array:
        return self.members[self.starts[index] : self.starts[index + 1]]

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def __add__(self, other: Clusters) -> Clusters:
        starts = np.append(self.starts[:-1], other.starts + self.starts[-1])
        return Clusters(np.append(self.members, other.members), starts, np.append(self.levels, other.levels))


def thinned(sweep: Sweep) -> Array:
    """Return the rows of one point in each voxel, in the order of the voxels' keys."""
    rows = first_of_each(keys := voxel_keys(sweep.xyz + sweep.origin, VOXEL))
    return np.asarray(rows[np.argsort(keys[rows])])


def whole_labels(points: Standing) -> Array:
    """Label Euclidean clusters below and above head room separately, and join those above to what carries them."""
    is_high = points.height > HEAD_ROOM
    labels, touched = components(warped(points.xyz, HEIGHT_WEIGHT), LINK, is_high)
    return np.asarray(_attach_crowns(labels, touched, points.xyz, points.ragged))


def warped(xyz: Array, height_weight: float) -> Array:
    """Compress the range of far points, so that one distance links points at every range."""
    xyz = xyz.astype(np.float32)
    reach, growth = np.sqrt(xyz[:, 0] ** 2 + xyz[:, 1] ** 2) + 1e-6, LINK_GROWTH / LINK
    far = np.maximum(reach - LINK_RANGE, 0)
    xyz *= ((reach - far + np.log1p(growth * far) / growth) / reach)[:, None]
    xyz[:, 2] *= height_weight
    return xyz


@numba.njit(cache=True, nogil=True)
def extents(labels: Array, xyz: Array, height: Array) -> tuple[Array, Array]:
    """Return by label the diagonal of its points' bounds in x and y, and their greatest height."""
    most = np.full((len(labels), 5), -1e9)
    for i, label in enumerate(labels):
        for k, value in enumerate((xyz[i, 0], -xyz[i, 0], xyz[i, 1], -xyz[i, 1], height[i])):
            most[label, k] = max(most[label, k], value)
    return np.sqrt((most[:, 0] + most[:, 1]) ** 2 + (most[:, 2] + most[:, 3]) ** 2), most[:, 4]


@numba.njit(cache=True, nogil=True)
def _attach_crowns(labels: Array, touched: Array, xyz: Array, ragged: Array) -> Array:
    """Give each high point the label of the nearest low thing that its own high part touches and may rest on."""
    spans, joined = extents(labels, xyz, xyz[:, 2])[0], labels.copy()
    order, starts = grouped(labels, len(labels))
    joints = np.empty(len(labels), np.int64)
    for label in range(len(labels)):
        if starts[label] == starts[label + 1]:
            continue
        own, count = order[starts[label] : starts[label + 1]], 0
        is_leafy = ragged[own].sum() > LEAFY * len(own)
        for i in own:
            if touched[i] >= 0 and not (is_leafy and spans[labels[touched[i]]] > MAX_STEM):
                last = joints[count - 1] if count else i
                if not count or abs(xyz[i, 0] - xyz[last, 0]) + abs(xyz[i, 1] - xyz[last, 1]) > LINK:
                    joints[count] = i
                    count += 1
        for i in own:
            nearest = CROWN**2
            for j in joints[:count]:
                gap = (xyz[i, 0] - xyz[j, 0]) ** 2 + (xyz[i, 1] - xyz[j, 1]) ** 2
                if gap < nearest:
                    nearest, joined[i] = gap, labels[touched[j]]
    return joined
