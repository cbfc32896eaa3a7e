"""Upright oriented boxes, one or many, and axis-aligned bounds."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array

_SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
# Pairs of rows of `Boxes.corners`.
EDGES = np.array([[0, 1], [1, 2], [2, 3], [3, 0], [4, 5], [5, 6], [6, 7], [7, 4], [0, 4], [1, 5], [2, 6], [3, 7]])


@dataclass(frozen=True, eq=False)
class Boxes:
    """Any leading shape, a single box included. Indexing and all methods broadcast over it."""

    center: Array  # (..., 3) float64
    size: Array  # (..., 3) along the box's own x and y, and up
    yaw: Array  # (...)
    outline: Array | None = None  # (...) polygons, where footprints are not just the boxes' own; distances use them

    @staticmethod
    def of(center: Any, size: Any, yaw: Any = 0.0) -> Boxes:
        return Boxes(np.asarray(center, np.float64), np.asarray(size, np.float64), np.asarray(yaw, np.float64))

    def __getitem__(self, index: Any) -> Boxes:
        outline = None if self.outline is None else np.asarray(self.outline[index])
        return Boxes(self.center[index], self.size[index], self.yaw[index], outline)

    @staticmethod
    def around(points: Array, yaw: float) -> Boxes:
        """The least box with this yaw that holds (P, 3) points."""
        turn = np.array([[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])
        local = (points - points[0]) @ turn
        return Boxes.of(points[0] + turn @ (local.min(0) + local.max(0)) / 2, np.ptp(local, axis=0), yaw)

    @staticmethod
    def stack(boxes: list[Boxes]) -> Boxes:
        center, size = ([getattr(box, name) for box in boxes] for name in ("center", "size"))
        return Boxes.of(np.reshape(center, (-1, 3)), np.reshape(size, (-1, 3)), [box.yaw for box in boxes])

    @cached_property
    def bottom(self) -> Array:
        return self.center[..., 2] - self.size[..., 2] / 2

    @cached_property
    def top(self) -> Array:
        return self.center[..., 2] + self.size[..., 2] / 2

    @cached_property
    def volume(self) -> Array:
        return np.asarray(self.size.prod(-1))

    @cached_property
    def area(self) -> Array:
        """Of the footprint."""
        return np.asarray(self.size[..., :2].prod(-1) if self.outline is None else shapely.area(self.outline))

    @cached_property
    def span(self) -> Array:
        """The diagonal."""
        return np.asarray(np.sqrt((self.size**2).sum(-1)))

    @cached_property
    def axes(self) -> Array:
        """(..., 2, 2): the box's own x and y directions, as rows."""
        cos, sin = np.cos(self.yaw), np.sin(self.yaw)
        return np.stack([np.stack([cos, sin], -1), np.stack([-sin, cos], -1)], -2)

    @cached_property
    def footprint(self) -> Array:
        """(..., 4, 2), counter-clockwise."""
        return self.center[..., None, :2] + (_SQUARE * self.size[..., None, :2]) @ self.axes

    @property
    def polygons(self) -> Array:
        return np.asarray(shapely.polygons(self.footprint)) if self.outline is None else self.outline

    @property
    def corners(self) -> Array:
        """(..., 8, 3): the bottom four, then the top four."""
        heights = np.repeat(np.stack([self.bottom, self.top], -1), 4, -1)
        return np.concatenate([np.concatenate([self.footprint] * 2, -2), heights[..., None]], -1)

    @property
    def bounds(self) -> Array:
        """(..., 2, 3): the least and greatest coordinates."""
        corners = self.corners
        return np.stack([corners.min(-2), corners.max(-2)], -2)

    def to_local(self, xy: Array) -> Array:
        """(..., P, 2) world points in each box's own axes."""
        return (xy - self.center[..., None, :2]) @ np.swapaxes(self.axes, -1, -2)

    def distance_to(self, xy: Array) -> Array:
        """(..., P, 2) points to their (..., P) horizontal distance from the footprint; 0 inside it."""
        if self.outline is not None:
            return np.asarray(shapely.distance(self.outline[..., None], shapely.points(xy)))
        outside = np.maximum(np.abs(self.to_local(xy)) - self.size[..., None, :2] / 2, 0)
        return np.hypot(outside[..., 0], outside[..., 1])

    def reach(self, direction: Array) -> Array:
        """How far the footprint extends from its centre along (..., 2) unit directions."""
        return np.asarray((np.abs((self.axes * direction[..., None, :]).sum(-1)) * self.size[..., :2]).sum(-1) / 2)


def horizontal_gap(a: Boxes, b: Boxes) -> Array:
    """The least distance between footprints; 0 where they overlap."""
    if a.outline is not None or b.outline is not None:
        return np.asarray(shapely.distance(a.polygons, b.polygons))
    offset = b.center[..., :2] - a.center[..., :2]
    apart = np.zeros(offset.shape[:-1], bool)
    for axis in (a.axes[..., 0, :], a.axes[..., 1, :], b.axes[..., 0, :], b.axes[..., 1, :]):
        apart |= np.abs((offset * axis).sum(-1)) > a.reach(axis) + b.reach(axis)
    return np.minimum(a.distance_to(b.footprint).min(-1), b.distance_to(a.footprint).min(-1)) * apart


def gap(a: Boxes, b: Boxes) -> Array:
    """The least distance between boxes."""
    return np.hypot(horizontal_gap(a, b), np.maximum(np.maximum(a.bottom - b.top, b.bottom - a.top), 0))


def bounds_volume(bounds: Array) -> Array:
    """(..., 2, D) bounds to their volume, or area when D is 2."""
    return np.asarray((bounds[..., 1, :] - bounds[..., 0, :]).prod(-1))


def bounds_overlap(a: Array, b: Array) -> Array:
    sides = np.minimum(a[..., 1, :], b[..., 1, :]) - np.maximum(a[..., 0, :], b[..., 0, :])
    return np.asarray(np.maximum(sides, 0).prod(-1))


def bounds_iou(a: Array, b: Array) -> Array:
    shared = bounds_overlap(a, b)
    return shared / np.maximum(bounds_volume(a) + bounds_volume(b) - shared, 1e-12)


def grown(bounds: Array, margin: float) -> Array:
    return bounds + np.array([[-margin], [margin]])
