"""A camera's hypotheses as columns, and the features that tell a whole thing from a piece, a leak or a wall."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cache

import numpy as np
from numba import njit
from scipy.special import expit, softmax

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.box_kernels import overlapping
from cityvg_ros.geometry.boxes import grown
from cityvg_ros.scene.model.objects import ObjectTable, Record
from cityvg_ros.scene.model.scene import MARGIN, Scene
from cityvg_ros.scene.model.vocabulary import IMPOSSIBLE_FIT, SHARPNESS, SIZE_PADDING, SURFACES, vocabulary
from cityvg_ros.threads import one_blas_thread

TEMPERATURE = 1.5  # flattens the chances of kinds before two hypotheses' are compared
CLEAR_LIKENESS = 9.0  # log-likelihood of its best kind at which a hypothesis counts half as evidence of others
ON_FLOOR = 0.15  # metres over the floor at which standing on it counts 1/e
ALIKE = (0.7, 0.9)  # cosines between two embeddings over which they go from unlike to alike
INSIDE = (0.4, 0.85)  # shares of a box over which it goes from beside another to inside it
LARGER = 2.5  # ratio of volumes from which one box is clearly the larger

OWN_FEATURES = ("score", "likeness", "size fit", "surface", "part", "volume", "thickness", "on the floor", "too wide")
SHARED_FEATURES = (
    "agreement",
    "overlap",
    "in a thing",
    "in a like thing",
    "in like things",
    "in its kind",
    "holds its kind",
)


@dataclass(frozen=True, eq=False)
class Hypotheses:
    """Each array has one row for each hypothesis."""

    ids: Array
    bounds: Array  # (N, 2, 3) grown by `MARGIN`
    corners: Array  # (N, 4, 2) of the footprint
    yaws: Array
    floors: Array  # the height of the floor below; NaN if unknown
    scores: Array
    is_named: Array
    is_surface: Array  # or a leak into one
    kinds: Array  # the likeliest
    roots: Array  # (N, K) of the chances of all kinds, so that a product is a Bhattacharyya coefficient
    looks: Array  # (N, D) int8 embeddings
    norms: Array  # of those
    weights: Array  # how much each counts as evidence of others
    own: Array  # (N, len(OWN_FEATURES))

    @staticmethod
    def of(table: ObjectTable, kinds: Array) -> Hypotheses:
        """`kinds` are the (K, D) embeddings of the vocabulary."""
        scene, rows = Scene(table), np.arange(len(table))
        embeddings, size = table.vectors("embedding", rows), scene.boxes.size
        fits = vocabulary().size_fit(size.astype(np.float32))
        with one_blas_thread():
            cosines = SHARPNESS * (embeddings @ kinds.T)
            logits = cosines + fits
            surface, part = (softmax(logits, 1) @ _surfaces_and_parts()).T
        best, bounds = logits.argmax(1), grown(scene.bounds, MARGIN)
        looks = np.rint(embeddings * (127 / np.abs(embeddings).max(1, keepdims=True).clip(1e-6)))
        is_leak = (softmax(cosines, 1) * np.exp(fits)).sum(1) < np.exp(IMPOSSIBLE_FIT)  # no such size for its look
        roots = np.sqrt(softmax(logits / TEMPERATURE, 1)).astype(np.float32)
        widths = np.maximum(vocabulary().sizes, vocabulary().other_sizes)[:, 1]
        own = (
            np.log(scene.scores.clip(0.01)),
            logits[rows, best].clip(4, 16),
            fits[rows, best].clip(-8, 0),
            surface,
            part,
            np.log(np.ptp(bounds, axis=1).prod(1)).clip(max=2),
            np.log(size.min(1).clip(0.05, 1)),
            np.exp(-np.nan_to_num(scene.bounds[:, 0, 2] - scene.floors, nan=1).clip(0) / ON_FLOOR),
            np.log((scene.boxes.width + SIZE_PADDING) / (widths[best] + SIZE_PADDING)).clip(0),
        )
        return Hypotheses(
            table.ids.astype(np.int64), bounds, scene.boxes.footprint, scene.boxes.yaw, scene.floors, scene.scores,
            table.column("name") != "", (surface > 0.5) | is_leak, best, roots,
            looks.astype(np.int8), np.linalg.norm(looks, axis=1).clip(1).astype(np.float64),
            scene.scores * expit((logits[rows, best] - CLEAR_LIKENESS) / 2) * (1 - surface), np.column_stack(own),
        )  # fmt: skip

    @property
    def columns(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Array) -> Hypotheses:
        return Hypotheses(*(column.take(rows, 0) for column in self.columns))

    def features(self, is_wanted: Array) -> Array:
        """Return (N, F) features. Only the wanted rows get those that depend on the others around them."""
        shared = _shared(
            *overlapping(self.bounds),
            is_wanted,
            self.bounds,
            self.scores,
            self.weights,
            self.roots,
            self.looks,
            self.norms,
        )
        return np.hstack([self.own, shared])


class HypothesisStore:
    """All of a map's hypotheses, in the first rows of arrays that double as they fill."""

    def __init__(self) -> None:
        self.all: Hypotheses  # once there has been one
        self.rows: dict[int, int] = {}  # by id
        self.records: dict[int, Record] = {}

    def put(self, table: ObjectTable, new: Hypotheses) -> None:
        if not self.rows:
            self.all = new[np.arange(len(new))]
        rows = [self.rows.setdefault(id_, len(self.rows)) for id_ in new.ids.tolist()]
        if len(self.rows) > len(self.all):
            self.all = self.all[np.arange(2 * len(self.rows)) % len(self.all)]
        for column, values in zip(self.all.columns, new.columns, strict=True):
            column[rows] = values
        self.records |= {record.id: record for record in table.records}

    def remove(self, ids: list[int]) -> None:
        """Forget hypotheses. The last row takes the place of each."""
        for id_ in ids:
            self.records.pop(id_, None)
            if (row := self.rows.pop(id_, None)) is not None and row != (last := len(self.rows)):
                self.rows[int(self.all.ids[last])] = row
                for column in self.all.columns:
                    column[row] = column[last]

    def ids_of(self, rows: Array) -> list[int]:
        return self.all.ids[rows].tolist() if len(rows) else []

    def bounds_of(self, ids: list[int]) -> Array:
        """Return the (N, 2, 3) bounds of those that are known and may be things."""
        if not len(rows := np.array([self.rows[id_] for id_ in ids if id_ in self.rows], np.intp)):
            return np.empty((0, 2, 3))
        return np.asarray(self.all.bounds[rows[~self.all.is_surface[rows] | self.all.is_named[rows]]])

    def within(self, bounds: Array, surfaces: bool = False) -> Array:
        return self.touching(bounds[None], surfaces)

    def touching(self, places: Array, surfaces: bool = False) -> Array:
        """Return the rows that reach into any of (P, 2, 3) bounds. Unnamed walls and floors count only if asked for."""
        if not (self.rows and len(places)):
            return np.empty(0, np.intp)
        rows = np.flatnonzero(_touch(self.all.bounds[: len(self.rows)], np.ascontiguousarray(places)))
        return rows if surfaces else rows[~self.all.is_surface[rows] | self.all.is_named[rows]]


@njit(cache=True, nogil=True)
def _touch(bounds: Array, places: Array) -> Array:
    around, touches = places[0].copy(), np.zeros(len(bounds), np.bool_)
    for place in places:
        around[0], around[1] = np.minimum(around[0], place[0]), np.maximum(around[1], place[1])
    for row in range(len(bounds)):
        for place in range(len(places) if common_volume(bounds[row], around) > 0 else 0):
            if common_volume(bounds[row], places[place]) > 0:
                touches[row] = True
                break
    return touches


@cache
def _surfaces_and_parts() -> Array:
    words = vocabulary()
    is_part = [bool(words.trait(name, "part")) or words.category_of(name) == "structure" for name in words.names]
    return np.column_stack([np.isin(words.names, SURFACES), is_part]).astype(np.float32)


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def common_volume(a: Array, b: Array) -> float:
    volume = 1.0
    for axis in range(3):
        volume *= max(min(a[1, axis], b[1, axis]) - max(a[0, axis], b[0, axis]), 0.0)
    return volume


@njit(cache=True, nogil=True, fastmath=True)
def kinship(roots: Array, i: int, j: int) -> float:
    """Return how alike two hypotheses' kinds are, from 0 to 1."""
    total, a, b = np.float32(0), roots[i], roots[j]
    for kind in range(len(a)):
        total += a[kind] * b[kind]
    return float(total)


@njit(cache=True, nogil=True, fastmath=True)
def likeness(looks: Array, norms: Array, i: int, j: int) -> float:
    """Return how alike two hypotheses look, from 0 to 1. Parts of a thing look alike, whatever their kinds."""
    total, a, b = np.int32(0), looks[i], looks[j]
    for channel in range(len(a)):
        total = np.int32(total + np.int32(np.int32(a[channel]) * np.int32(b[channel])))
    return _ramp(total / (norms[i] * norms[j]), ALIKE[0], ALIKE[1])


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _ramp(value: float, low: float, high: float) -> float:
    return min(max((value - low) / (high - low), 0.0), 1.0)


@njit(cache=True, nogil=True, fastmath=True)
def _shared(
    one: Array, other: Array, is_wanted: Array, bounds: Array, scores: Array, weights: Array, roots: Array,
    looks: Array, norms: Array,
) -> Array:  # fmt: skip
    """Add up `SHARED_FEATURES` over the pairs of boxes that overlap."""
    out, volumes = np.zeros((len(bounds), 7)), np.array([common_volume(each, each) for each in bounds])
    for pair in range(len(one)):
        a, b = one[pair], other[pair]
        common = common_volume(bounds[a], bounds[b])
        if not (is_wanted[a] or is_wanted[b]) or common < INSIDE[0] * min(volumes[a], volumes[b]):
            continue
        small, large = (a, b) if volumes[a] < volumes[b] else (b, a)
        iou, kin, alike = (
            common / (volumes[a] + volumes[b] - common),
            kinship(roots, a, b),
            likeness(looks, norms, a, b),
        )
        for i, j in ((a, b), (b, a)):
            out[i, 0] += iou**2 * scores[j] * kin
            out[i, 1] += iou**2 * scores[j]
        ratio = volumes[large] / volumes[small]
        inside = _ramp(common / volumes[small], INSIDE[0], INSIDE[1]) * _ramp(np.log(ratio), 0, np.log(LARGER))
        held, holds = inside * weights[large], inside * weights[small]
        out[small, 2], out[small, 3] = max(out[small, 2], held), max(out[small, 3], held * alike)
        out[small, 4] += held * alike
        out[small, 5] = max(out[small, 5], held * kin)
        out[large, 6] += holds * kin
    for column, gain in ((0, 5), (1, 5), (4, 3), (6, 3)):  # sums count with diminishing returns
        out[:, column] = np.log1p(gain * out[:, column])
    return out
