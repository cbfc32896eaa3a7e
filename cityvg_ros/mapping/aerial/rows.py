"""Finds straight rows of trees and of houses among outlines, with a Hough transform that keeps only unbroken runs."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.outlines import polygons_of

SPACING = 2.0  # metres between the samples of an outline
BAND = 6.0  # metres across the band that a run lies in
DIRECTIONS = 45  # in which runs are sought
MIN_FREE_SHARE = 0.7  # of a run's samples that no better row has taken
TREE_GAP = 10.0  # metres between two crowns of a row, at most
LEAST_TREE_ROW = 45.0  # metres of length
HOUSE_GAP = 16.0  # metres between two houses of a row, at most
LEAST_HOUSE_ROW = 14.0  # metres of length
LEAST_HOUSES = 3  # in a row
TREE_REACH = 15.0  # metres to each side of a row's line that belong to it
HOUSE_REACH = 9.0  # the same for houses


def tree_rows(belts: list[shapely.Polygon]) -> Iterator[shapely.Polygon]:
    """Cut narrow belts of canopy into their straight stretches."""
    index = shapely.STRtree(belts)
    for line in _straight_runs(belts, TREE_GAP, LEAST_TREE_ROW, TREE_REACH):
        crowns = shapely.union_all(index.geometries[index.query(line, "intersects")])
        row = crowns.intersection(line.buffer(TREE_REACH, cap_style="flat")).union(line.buffer(SPACING))
        yield max(polygons_of(row), key=shapely.area)


def house_rows(houses: list[shapely.Polygon]) -> Iterator[shapely.Polygon]:
    """Yield an outline around each row of houses, be they terraced or detached. No house is in two."""
    index, taken = shapely.STRtree(houses), set[int]()
    for line in _straight_runs(houses, HOUSE_GAP, LEAST_HOUSE_ROW, HOUSE_REACH):
        members = sorted({*index.query(line, "intersects")} - taken, key=lambda at: line.project(houses[at].centroid))
        if len(members) >= LEAST_HOUSES:
            taken.update(members)
            pairs = (shapely.MultiPolygon([houses[a], houses[b]]).convex_hull for a, b in pairwise(members))
            yield shapely.union_all([*pairs])


def _straight_runs(
    shapes: list[shapely.Polygon], gap: float, least: float, reach: float
) -> Iterator[shapely.LineString]:
    """Yield lines along which the shapes follow each other, the best covered first, and none beside an earlier one."""
    if not len(xy := np.concatenate([np.empty((0, 2)), *map(_samples, shapes)])):
        return
    places, runs = xy @ (1, 1j), []
    for turn in np.exp(1j * np.pi * np.arange(DIRECTIONS) / DIRECTIONS):
        local = places / turn
        for shift in (0, 0.5):
            band = np.floor(local.imag / BAND + shift)
            order = np.lexsort((local.real, band))
            along = local.real[order]
            starts = np.flatnonzero((np.diff(band[order], prepend=np.nan) != 0) | (np.diff(along, prepend=0) > gap))
            stops = np.append(starts[1:], len(order))
            is_long = along[stops - 1] - along[starts] >= least
            runs += [(order[a:b], turn) for a, b in zip(starts[is_long], stops[is_long], strict=True)]
    index, is_free = shapely.STRtree(shapely.points(xy)), np.ones(len(xy), bool)
    for run, turn in sorted(runs, key=lambda run: -len(run[0])):
        if is_free[run].mean() >= MIN_FREE_SHARE:
            local = places[run[is_free[run]]] / turn
            ends = (local.real[[0, -1]] + 1j * local.imag.mean()) * turn
            line = shapely.LineString(np.column_stack([ends.real, ends.imag]))
            is_free[index.query(line, "dwithin", reach)] = False
            yield line


def _samples(shape: shapely.Polygon) -> Array:
    low, high = np.floor(np.reshape(shape.bounds, (2, 2)) / SPACING)
    xy = SPACING * np.mgrid[low[0] : high[0] + 1, low[1] : high[1] + 1].reshape(2, -1).T
    return np.asarray(xy[shapely.contains_xy(shape, xy)])
