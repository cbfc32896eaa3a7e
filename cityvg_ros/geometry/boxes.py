"""Upright oriented boxes, one or many, and axis-aligned bounds."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cityvg_ros.geometry.arrays import EDGES_PER_RUN, Array
from cityvg_ros.threads import share

_SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
# Pairs of rows of `Boxes.corners`.
EDGES = np.array([[0, 1], [1, 2], [2, 3], [3, 0], [4, 5], [5, 6], [6, 7], [7, 4], [0, 4], [1, 5], [2, 6], [3, 7]])
MANY_PAIRS = 30_000  # distances from which the work is worth several threads
_NO_EDGES = np.empty((0, 8))


class Outlines:
    """Polygons that stand for the footprints of some boxes."""

    def __init__(self, polygons: Array) -> None:
        import shapely  # the GPU's code must import without it

        self.polygons, self.area, self.perimeter = polygons, shapely.area(polygons), shapely.length(polygons)
        rings, owners = shapely.get_rings(polygons, return_index=True)
        points, ring = shapely.get_coordinates(rings, return_index=True)
        is_edge = ring[1:] == ring[:-1]
        one, other, owners = points[:-1][is_edge], points[1:][is_edge], owners[ring[1:][is_edge]]
        self.starts = np.searchsorted(owners, np.arange(len(polygons) + 1))
        runs = np.flatnonzero((np.arange(len(owners)) - self.starts[owners]) % EDGES_PER_RUN == 0)
        low, high = np.minimum.reduceat(np.minimum(one, other), runs), np.maximum.reduceat(np.maximum(one, other), runs)
        # (E, 8) both ends; and on the first edge of each run, the middle and half sides of its bounds.
        self.edges = np.hstack([one, other, np.zeros((len(one), 4))])
        self.edges[runs, 4:] = np.hstack([(low + high) / 2, (high - low) / 2 + 1e-6])


@dataclass(frozen=True, eq=False)
class Boxes:
    """Upright boxes in an array of any shape, a single box included. Indexing and all methods broadcast over it."""

    center: Array  # (..., 3) float64
    size: Array  # (..., 3) along the box's own x and y, and up
    yaw: Array  # (...)
    outline: Array | None = None  # (...) into `outlines`, or -1 where the footprint is the box's own
    outlines: Outlines | None = None  # areas and distances use them

    @staticmethod
    def of(center: Any, size: Any, yaw: Any = 0.0) -> Boxes:
        return Boxes(np.asarray(center, np.float64), np.asarray(size, np.float64), np.asarray(yaw, np.float64))

    def __getitem__(self, index: Any) -> Boxes:
        outline = None if self.outline is None else np.asarray(self.outline[index])
        if isinstance(index, np.ndarray) and index.dtype.kind == "i":  # four times as fast
            return Boxes(self.center.take(index, 0), self.size.take(index, 0), self.yaw[index], outline, self.outlines)
        return Boxes(self.center[index], self.size[index], self.yaw[index], outline, self.outlines)

    def pick(self, index: Array) -> Boxes:
        """Index (N,) boxes with integers lazily, so that properties are gathered on use and not computed anew."""
        return _Picked(self, index)

    @staticmethod
    def around(points: Array, yaw: float) -> Boxes:
        """Return the least box with this yaw that holds (P, 3) points."""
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
        return np.asarray(self.size[..., 0] * self.size[..., 1] * self.size[..., 2])

    @cached_property
    def area(self) -> Array:
        """The area of the footprint."""
        own = self.size[..., 0] * self.size[..., 1]
        return np.where(self.is_outlined, self.outlines.area[self.outline], own) if self.outlines else np.asarray(own)

    @cached_property
    def perimeter(self) -> Array:
        own = np.asarray(2 * (self.size[..., 0] + self.size[..., 1]))
        return np.where(self.is_outlined, self.outlines.perimeter[self.outline], own) if self.outlines else own

    @cached_property
    def is_outlined(self) -> Array:
        return np.zeros(np.shape(self.yaw), bool) if self.outline is None else self.outline >= 0

    @cached_property
    def length(self) -> Array:
        """The longer horizontal side."""
        return np.asarray(np.maximum(self.size[..., 0], self.size[..., 1]))

    @cached_property
    def width(self) -> Array:
        """The shorter horizontal side."""
        return np.asarray(np.minimum(self.size[..., 0], self.size[..., 1]))

    @cached_property
    def span(self) -> Array:
        """The diagonal."""
        return np.asarray(np.sqrt(self.size[..., 0] ** 2 + self.size[..., 1] ** 2 + self.size[..., 2] ** 2))

    @cached_property
    def axes(self) -> Array:
        """(..., 2, 2): the box's own x and y directions, as rows."""
        cos, sin = np.cos(self.yaw), np.sin(self.yaw)
        return np.stack([np.stack([cos, sin], -1), np.stack([-sin, cos], -1)], -2)

    @cached_property
    def footprint(self) -> Array:
        """The (..., 4, 2) corners in plan, counter-clockwise."""
        return self.center[..., None, :2] + (_SQUARE * self.size[..., None, :2]) @ self.axes

    @property
    def polygons(self) -> Array:
        import shapely

        own = np.asarray(shapely.polygons(self.footprint))
        return np.where(self.is_outlined, self.outlines.polygons[self.outline], own) if self.outlines else own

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
        """Express (..., P, 2) world points in each box's own axes."""
        x, y = xy[..., 0] - self.center[..., None, 0], xy[..., 1] - self.center[..., None, 1]
        cos, sin = self.axes[..., None, 0, 0], self.axes[..., None, 0, 1]
        return np.stack([x * cos + y * sin, y * cos - x * sin], -1)

    def step_from(self, xy: Array) -> Array:
        """Return the (..., P, 2) vector from each point to the nearest point of the footprint; 0 inside it."""
        from cityvg_ros.geometry.box_kernels import steps  # numba is slow to import

        table, edges, rows = self._footprints
        shape = np.broadcast_shapes((*rows.shape, 1), xy.shape[:-1])
        rows, points = _flat(rows[..., None], shape), _flat(xy, (*shape, 2), np.float64).reshape(-1, 2)
        out = np.empty_like(points)
        share(lambda part: steps(table, edges, rows[part], points[part], out[part]), len(rows), MANY_PAIRS)
        return out.reshape(*shape, 2)

    def distance_to(self, xy: Array) -> Array:
        """Return the (..., P) horizontal distance of (..., P, 2) points from the footprint; 0 inside it."""
        step = self.step_from(xy)
        return np.asarray(np.sqrt(step[..., 0] ** 2 + step[..., 1] ** 2))

    def reach(self, direction: Array) -> Array:
        """Return how far the footprint extends from its centre along (..., 2) unit directions."""
        x, y, cos, sin = direction[..., 0], direction[..., 1], self.axes[..., 0, 0], self.axes[..., 0, 1]
        along, across = np.abs(x * cos + y * sin), np.abs(y * cos - x * sin)
        return np.asarray((along * self.size[..., 0] + across * self.size[..., 1]) / 2)

    def _gap_to(self, others: Boxes) -> Array:
        from cityvg_ros.geometry.box_kernels import gaps

        (*ours, i), (*theirs, j) = self._footprints, others._footprints
        out = np.empty(np.broadcast_shapes(i.shape, j.shape))
        i, j, flat = _flat(i, out.shape), _flat(j, out.shape), out.reshape(-1)
        share(lambda part: gaps(*ours, *theirs, i[part], j[part], flat[part]), out.size, MANY_PAIRS)
        return out

    @cached_property
    def _footprints(self) -> tuple[Array, Array, Array]:
        """Return what `box_kernels` takes: the table, the edges, and the (...) row of each box."""
        table = np.zeros((*np.broadcast_shapes(self.center.shape[:-1], self.size.shape[:-1], np.shape(self.yaw)), 8))
        table[..., :2], table[..., 2:4] = self.center[..., :2], self.size[..., :2] / 2
        table[..., 4], table[..., 5] = np.cos(self.yaw), np.sin(self.yaw)
        if self.outlines and self.outline is not None:  # -1 gives an empty range
            table[..., 6], table[..., 7] = self.outlines.starts[self.outline], self.outlines.starts[self.outline + 1]
        rows = np.arange(table.size // 8).reshape(table.shape[:-1])
        return table.reshape(-1, 8), self.outlines.edges if self.outlines else _NO_EDGES, rows


def _gathered(name: str) -> Any:
    def gather(boxes: _Picked) -> Array | None:
        values = getattr(boxes.source, name)
        return None if values is None else values.take(boxes.index, 0)

    return cached_property(gather)


class _Picked(Boxes):
    source: Boxes
    index: Array
    _gaps: dict[Boxes, Array]
    center, size, yaw, outline = map(_gathered, ("center", "size", "yaw", "outline"))
    bottom, top, area, perimeter = map(_gathered, ("bottom", "top", "area", "perimeter"))
    length, width, span, axes = map(_gathered, ("length", "width", "span", "axes"))

    def __init__(self, source: Boxes, index: Array) -> None:
        vars(self).update(source=source, index=np.asarray(index), outlines=source.outlines, _gaps={})

    def __getitem__(self, index: Any) -> Boxes:
        return _Picked(self.source, self.index[index])

    def _gap_to(self, others: Boxes) -> Array:
        """Cache the gaps, since most relations ask for them several times."""
        if isinstance(others, _Picked) and self in others._gaps:
            return others._gaps[self]
        if others not in self._gaps:
            self._gaps[others] = super()._gap_to(others)
        return self._gaps[others]

    @cached_property
    def _footprints(self) -> tuple[Array, Array, Array]:
        return *self.source._footprints[:2], self.index


def _flat(values: Array, shape: tuple[int, ...], dtype: type = np.intp) -> Array:
    return np.array(np.broadcast_to(values, shape), dtype, order="C").reshape(-1)


def horizontal_gap(a: Boxes, b: Boxes) -> Array:
    """Return the least distance between footprints; 0 where they overlap."""
    return b._gap_to(a)


def gap(a: Boxes, b: Boxes) -> Array:
    """Return the least distance between boxes."""
    rise = np.maximum(np.maximum(a.bottom - b.top, b.bottom - a.top), 0)
    return np.asarray(np.sqrt(horizontal_gap(a, b) ** 2 + rise**2))


def bounds_volume(bounds: Array) -> Array:
    """Return the volume of (..., 2, D) bounds, or their area when D is 2."""
    return np.asarray(math.prod(bounds[..., 1, axis] - bounds[..., 0, axis] for axis in range(bounds.shape[-1])))


def bounds_overlap(a: Array, b: Array) -> Array:
    sides = np.minimum(a[..., 1, :], b[..., 1, :]) - np.maximum(a[..., 0, :], b[..., 0, :])
    return np.asarray(math.prod(np.maximum(sides[..., axis], 0) for axis in range(sides.shape[-1])))


def bounds_iou(a: Array, b: Array) -> Array:
    shared = bounds_overlap(a, b)
    return shared / np.maximum(bounds_volume(a) + bounds_volume(b) - shared, 1e-12)


def grown(bounds: Array, margin: float) -> Array:
    return bounds + np.array([[-margin], [margin]])
