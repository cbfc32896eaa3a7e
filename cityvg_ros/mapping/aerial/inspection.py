"""Judges a cloud by a sample before it is mapped: which way is up, its unit, and whether it is indoors."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.neighbours import closest
from cityvg_ros.mapping.aerial.tiling import LEAST_WIDTH

SAMPLE_POINTS = 30_000  # of a cloud, by which it is judged
PATCHES = 1500  # places at which its surface is fitted
PATCH_POINTS = 12  # of each
SURROUNDING_POINTS = 300  # that give the level of the ground around a place
LEAST_POINTS = 1000  # fewer say too little
FLAT = 0.15  # a patch's thickness over its width, below which it is a plane
FACING = 0.8  # the cosine between a plane's normal and an axis, from which it faces that way
UPRIGHT = 0.25  # the cosine up to which it stands along the axis
LEAST_GROUND = 0.15  # the share of the planes that face up in a level cloud
OTHER_GROUND = 0.45  # the share that must face one other way for that to be up
LOW_SHARE = 0.5  # of its width, below which the height of a cloud shows that it lies flat
LEAST_WALLS = 0.15  # the share of the planes that are upright in a room
ROOM_HEIGHT = 5.0  # metres, at most
HALL_WIDTH = 300.0  # metres across an indoor scan, at most
HEADROOM = 2.0  # metres between a floor and a ceiling, at least
LEAST_CEILING = 0.3  # share of the level planes whose nearest in plan is above or below them
TALLEST = 150.0  # metres by which hardly any points lie above those beside them, even among towers
MAX_DEGREES = 0.5  # that a cloud in longitude and latitude spans
DEGREE_ASPECT = 20  # times that span, which its height in metres exceeds
RELIEF_PERCENTILE = 97  # of the local ranges of height, that is compared with `TALLEST`


class Inspection:
    """Collects an even sample of a cloud as it is read, and answers questions about it."""

    def __init__(self, count: int) -> None:
        """`count` is the number of points that will come."""
        self._stride, self._parts = count // SAMPLE_POINTS + 1, list[Array]()

    def add(self, xyz: Array) -> None:
        self._parts.append(xyz[:: self._stride].copy())

    @cached_property
    def _points(self) -> Array:
        points = np.concatenate(self._parts)
        return np.asarray(points - np.median(points, 0))

    @cached_property
    def _size(self) -> Array:
        """Return the (3,) extent, without outliers."""
        return np.asarray(np.ptp(np.percentile(self._points, (1, 99), axis=0), axis=0))

    @cached_property
    def _planes(self) -> tuple[Array, Array]:
        """Return the (P, 3) places and normals of the patches that are flat, by principal components."""
        places = self._points[:: len(self._points) // PATCHES + 1]
        patches = self._points[closest(self._points, places, PATCH_POINTS)[1]]
        patches -= patches.mean(1, keepdims=True)
        spread, axes = np.linalg.eigh(patches.transpose(0, 2, 1) @ patches)
        is_flat = (spread[:, 0] < FLAT**2 * spread[:, 1]) & (spread[:, 1] > FLAT**2 * spread[:, 2])
        return places[is_flat], axes[is_flat, :, 0]

    @property
    def _is_telling(self) -> bool:
        return len(self._points) >= LEAST_POINTS and len(self._planes[0]) >= PATCHES // 20

    @property
    def is_in_degrees(self) -> bool:
        """Say whether x and y could be longitude and latitude, beside heights in metres."""
        is_in_range = (np.abs(self._parts[0][:, :2]) <= (360, 90)).all()
        return bool(
            is_in_range and self._size[:2].max() < MAX_DEGREES and self._size[2] > DEGREE_ASPECT * self._size[:2].max()
        )

    def other_up(self) -> Array | None:
        """Return the (3,) direction that is up, if hardly any surface faces z and most face that way.

        A cloud that is too narrow to find objects in, whichever way is up, has none. Nor has one that lies flat, as a
        street does whose walls have most of the points.
        """
        if np.median(self._size) < LEAST_WIDTH or self._size[2] < LOW_SHARE * self._size[:2].min():
            return None
        if not self._is_telling or (np.abs((normals := self._planes[1])[:, 2]) > FACING).mean() >= LEAST_GROUND:
            return None
        up = np.linalg.eigh(normals.T @ normals)[1][:, -1]
        if (np.abs(normals @ up) > FACING).mean() < OTHER_GROUND:
            return None
        # Things stand on the ground, so points lie farther above the usual level around them than below it.
        heights, plan = self._points @ up, self._points - np.outer(self._points @ up, up)
        around = heights[closest(plan, plan[:: len(plan) // PATCHES + 1], SURROUNDING_POINTS)[1]]
        skew = (around.mean(1) - np.median(around, 1)).sum()
        return np.asarray(up if skew >= 0 else -up)

    def absurd_height(self) -> float | None:
        """Return how far points stand above their neighbours, if that is more than anything on Earth does."""
        if len(self._points) < LEAST_POINTS or self._size[2] < TALLEST:
            return None
        columns = self._points[
            closest(self._points[:, :2], self._points[:: len(self._points) // PATCHES + 1, :2], 8)[1]
        ]
        relief = float(np.percentile(np.ptp(columns[..., 2], axis=1), RELIEF_PERCENTILE))
        return relief if relief > TALLEST else None

    @cached_property
    def is_indoors(self) -> bool:
        """Say whether the cloud has walls and is no higher than a room, or has a ceiling over its floor."""
        if self._size[:2].max() > HALL_WIDTH or not self._is_telling:
            return False
        places, normals = self._planes
        level = places[np.abs(normals[:, 2]) > FACING]
        if self._size[2] < ROOM_HEIGHT and (np.abs(normals[:, 2]) < UPRIGHT).mean() >= LEAST_WALLS:
            return bool(self._size[2] >= HEADROOM)
        if len(level) < PATCH_POINTS:
            return False
        # On open ground, the nearest level planes in plan are at one height, but for the edges of roofs.
        heights = level[closest(level[:, :2], level[:, :2], 2)[1], 2]
        return bool((np.ptp(heights, axis=1) > HEADROOM).mean() >= LEAST_CEILING)
