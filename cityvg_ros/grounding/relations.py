"""Spatial relations as soft scores from 0 to 1.

Distances count against the objects' sizes, so one rule serves rooms and streets.
Arguments broadcast: things `a` against anchors `b`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import expit

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.boxes import Boxes, gap, horizontal_gap

COMPASS = {"north": (0.0, 1.0), "south": (0.0, -1.0), "east": (1.0, 0.0), "west": (-1.0, 0.0)}


def _span(box: Boxes) -> Array:
    return np.asarray(np.linalg.norm(box.size, axis=-1))


def _scale(a: Boxes, b: Boxes) -> Array:
    """The gap at which two things stop being beside each other."""
    return np.asarray(0.2 + 0.3 * np.sqrt(_span(a) * _span(b)))


def _stacked(a: Boxes, b: Boxes) -> Array:
    """Whether one footprint lies over the other."""
    between = np.minimum(b.distance_to(a.center[..., None, :2]), a.distance_to(b.center[..., None, :2]))[..., 0]
    return np.asarray(
        np.exp(-(((between + horizontal_gap(a, b)) / (0.15 + 0.12 * np.minimum(_span(a), _span(b)))) ** 1.5))
    )


def near(a: Boxes, b: Boxes) -> Array:
    return np.asarray(1 / (1 + (gap(a, b) / _scale(a, b)) ** 2))


def on(a: Boxes, b: Boxes) -> Array:
    """Resting on or attached to. A sofa's box is higher than its seat, so sinking into a larger box is allowed."""
    hovering = np.maximum(a.bottom - b.top, 0) / (0.15 + 0.05 * _span(b))
    raised = expit((a.bottom - b.bottom - 0.25 * np.minimum(b.size[..., 2], 1) + 0.04) / 0.04)
    carried = np.maximum(
        expit((a.center[..., 2] - b.top) / 0.05), expit(4 * np.log((_span(b) + 0.01) / (_span(a) + 0.01)))
    )
    return np.asarray(_stacked(a, b) * np.exp(-(hovering**2)) * raised * carried)


def above(a: Boxes, b: Boxes) -> Array:
    tolerance = 0.04 + 0.06 * np.minimum(a.size[..., 2], b.size[..., 2])
    higher = expit((np.minimum(a.top - b.top, a.center[..., 2] - b.center[..., 2]) - tolerance) / tolerance)
    return np.asarray(higher * np.maximum(_stacked(a, b), 0.6 * np.exp(-2 * horizontal_gap(a, b) / _scale(a, b))))


def inside(a: Boxes, b: Boxes) -> Array:
    """Within the footprint, and not far above it: a car is in a car park."""
    outside = b.distance_to(a.center[..., None, :2])[..., 0] + np.maximum(
        np.maximum(a.bottom - b.top, b.bottom - a.top), 0
    )
    return np.asarray(np.exp(-outside / (0.1 + 0.15 * _span(a))))


def across(a: Boxes, b: Boxes) -> Array:
    """Facing it over a gap: off one of its sides rather than a corner, and not too far."""
    offset = np.abs(b.to_local(a.center[..., None, :2])[..., 0, :])
    aside = np.maximum(offset - b.size[..., :2] / 2, 0).min(-1)
    return np.asarray(np.exp(-aside / _scale(a, b)) / (1 + (gap(a, b) / (5 * _scale(a, b))) ** 2))


def middle(a: Boxes, b: Boxes) -> Array:
    offset = b.to_local(a.center[..., None, :2])[..., 0, :] / (b.size[..., :2] / 2 + _scale(a, b)[..., None])
    return np.asarray(np.exp(-2 * (offset**2).sum(-1)))


def toward(a: Boxes, b: Boxes, direction: Array, reach: float = 2.0) -> Array:
    """`a` lies from `b` in a (..., 2) unit direction. `reach` is how many times further than `near` it may be."""
    offset = a.center[..., :2] - b.center[..., :2]
    along = (offset * direction).sum(-1)
    normal = direction[..., ::-1] * (1, -1)
    aside = np.maximum(np.abs((offset * normal).sum(-1)) - b.reach(normal), 0)
    bearing = expit(along / (0.02 + 0.08 * _scale(a, b)) - 1) * (0.15 + 0.85 * along**2 / (along**2 + aside**2 + 1e-9))
    return np.asarray(bearing / (1 + (gap(a, b) / (reach * _scale(a, b))) ** 2))


def between(a: Boxes, b: Boxes, c: Boxes) -> Array:
    start, end = b.center[..., :2], c.center[..., :2]
    length, direction = np.linalg.norm(end - start, axis=-1), unit(end - start)
    normal = direction[..., ::-1] * (1, -1)
    offset = a.center[..., :2] - start
    share = (offset * direction).sum(-1) / (length + 1e-6)
    aside = np.maximum(
        np.abs((offset * normal).sum(-1)) - 0.5 * (a.reach(normal) + np.minimum(b.reach(normal), c.reach(normal))), 0
    )
    within = expit((0.45 - np.abs(share - 0.5)) / 0.04)
    snug = 1 / (1 + ((gap(a, b) + gap(a, c)) / (3 * (_scale(a, b) + _scale(a, c)))) ** 2)
    return np.asarray(within * np.exp(-((aside / (0.2 + 0.15 * length)) ** 2)) * snug)


# The relations that need no viewpoint.
PAIRWISE: dict[str, Callable[[Boxes, Boxes], Array]] = {
    "near": near,
    "on": on,
    "supports": lambda a, b: on(b, a),
    "above": above,
    "below": lambda a, b: above(b, a),
    "inside": inside,
    "with": lambda a, b: np.maximum(on(b, a), 0.6 * near(a, b) ** 2),
    "across": across,
    "middle": middle,
    **{name: partial(toward, direction=np.array(way), reach=10) for name, way in COMPASS.items()},
}
