"""Cuts a mobile-mapping cloud into stand-ins for sweeps, around stations on the path that its density shows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.spatial import cKDTree

from cityvg_ros.geometry.arrays import Array, voxel_keys
from cityvg_ros.mapping.lidar.neighbours import first_of_each
from cityvg_ros.mapping.lidar.sweep import Sweep

FINE = 0.1  # metres; the cloud is thinned to one point in each such voxel
CELL = 1.0  # metres across the cells in which its density is measured
AROUND = 6.0  # metres around a cell over which that is summed
LEVEL = 0.3  # metres between the points of a cell of open ground
ON_PATH = 0.15  # the share of the greatest such density, from which the scanner has passed near
SPACING = 30.0  # metres between stations, at least
HALO = 14.0  # metres by which a point may be nearer to another station; a bus that lies across the border stays whole
MOUNT = 2.0  # metres over the ground at which a station lies
MIN_POINTS = 100  # around a station


def fine_rows(xyz: Array) -> Array:
    return np.asarray(first_of_each(voxel_keys(xyz, FINE)))


def find_stations(xyz: Array) -> Array:
    """Return (S, 3) places over open ground, densest first. A scanner leaves the most points where it has passed."""
    keys = voxel_keys(xyz * (1, 1, 0), CELL)
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    low, high = (ends.reduceat(xyz[order, 2], starts) for ends in (np.minimum, np.maximum))
    is_open = high - low < LEVEL
    places = np.column_stack([xyz[order[starts], :2], low + MOUNT])[is_open]
    if not len(places):
        return places
    counts, tree = np.diff(starts, append=len(xyz))[is_open], cKDTree(places[:, :2])
    _, block = np.unique(voxel_keys(places * (1, 1, 0), AROUND), return_inverse=True)
    density = np.bincount(block, counts)[block]
    is_free, chosen = density > max(ON_PATH * density.max(), MIN_POINTS), []
    for index in np.lexsort((-counts, -density)).tolist():
        if is_free[index]:
            chosen.append(index)
            is_free[tree.query_ball_point(places[index, :2], SPACING)] = False
    return np.asarray(places[chosen])


def station_sweeps(xyz: Array, stations: Array, max_range: float) -> Iterator[tuple[int, Array, Sweep]]:
    """Yield each station's index, the rows of the points that are nearest to it or nearly so, and their sweep."""
    nearest = cKDTree(stations[:, :2]).query(xyz[:, :2])[0] if len(stations) else np.empty(0)
    for index, station in enumerate(stations):
        reach = np.hypot(xyz[:, 0] - station[0], xyz[:, 1] - station[1])
        rows = np.flatnonzero(
            (reach < np.minimum(nearest + HALO, max_range)) & (abs(xyz[:, 2] - station[2]) < max_range)
        )
        yield index, rows, Sweep.merged(xyz[rows], station)
