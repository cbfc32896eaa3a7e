"""Spatial relations as soft scores from 0 to 1, and the viewpoint that left and right are seen from.

Distances count against the objects' sizes, so one rule serves rooms and streets.
Arguments broadcast: things `a` against anchors `b`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from cityvg_ros.geometry.arrays import Array, dot, norm, unit
from cityvg_ros.geometry.boxes import Boxes, gap, horizontal_gap
from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.language.tree import COMPASS_POINTS
from cityvg_ros.scene.model.scene import Scene


class Length(NamedTuple):
    """A length that grows with a size: so many metres, plus a share of that size."""

    metres: float
    share: float

    def at(self, size: Any) -> Any:
        return self.metres + self.share * size


# A tolerance is the error at which a fit falls to 1/e, and a softness the error that costs one unit of log-odds.
SCALE = Length(0.2, 0.3)  # of the geometric mean of two spans
MAX_COUNTED_SPAN = Length(2, 8)  # of the smaller span; no more of the larger one counts toward that mean
STACK_TOLERANCE = Length(0.15, 0.12)  # between footprints, of the smaller span
HOVER_TOLERANCE = Length(0.15, 0.05)  # above what a thing is on, of the span of that
MIN_SEAT_HEIGHT = Length(-0.06, 0.4)  # above the bottom of what a thing is on, of the first metre of its height
SEAT_SOFTNESS = 0.04  # metres from that height
TOP_SOFTNESS = 0.05  # metres from a thing's centre down to the top of what it is on
CARRIER_SHARPNESS = 4  # log-odds that a box carries one that is sunk into it, per log ratio of their spans
ABOVE_MARGIN = Length(0.04, 0.06)  # by which a thing must be higher, of the smaller height
INSIDE_TOLERANCE = Length(0.15, 0.15)  # outside a footprint, of the thing's span
INSIDE_SLOPE = 0.02  # share of the anchor's span by which a thing in it may be higher or lower
SIDE_SOFTNESS = Length(0.02, 0.08)  # in a direction, of `scale`
CORRIDOR_TOLERANCE = Length(0.15, 0.1)  # beside the way between two anchors, of its length
BETWEEN_SPAN = 0.47  # share of that way, either side of its middle, that is between them
BETWEEN_SOFTNESS = 0.03  # share of that way
DISTANCE_TOLERANCE = Length(0.1, 0.25)  # of the distance in "about 5 m"
LIMIT_SOFTNESS = Length(0.01, 0.02)  # of the distance in "within 5 m"
ALONG_END = 1.1  # half lengths from an anchor's middle at which "along" ends
END_START = 0.7  # half lengths from an anchor's middle at which "at the end of" begins

# How far each relation reaches, in units of `scale`. At that gap, `beside` gives one half.
AGAINST_REACH = 0.6
ALONG_REACH = 1.3
NEAR_REACH = 2
ACROSS_REACH = 6  # of "across from" and "faces"
TOUCHING_REACH = 0.5
GAP_SHARE = 0.65  # weight of the gap in "closest"; the rest is of the distance between centres
MIN_AREA_WIDTH = 2.5  # metres; a narrower thing is no area
AREA_FLATNESS = 0.12  # an area's height over its width, at most
AREA_SLOPE = 0.03  # or its height over its length
STRIP_RATIO = 5  # length over width from which an area is a strip, such as a road
OUTLINED_STRIP_RATIO = 7  # the same for the mean width of an outline
ON_AS_ALONG = 0.9  # fit of "on the road" for a thing that stands along it
ABOVE_AS_HIGHER = 0.6  # fit of "above" for a thing that is higher, but beside it
WITH_AS_BESIDE = 0.8  # fit of "with" for a thing that is only beside it
DIAGONAL_TOLERANCE = 0.65  # radians from north-east and the like at which the fit falls to 1/e
BANK_COSINE = 0.25  # between a direction and the way from a strip to a thing, from which the thing is on that side
BANK_SOFTNESS = 0.1  # of that cosine
EDGE_TO_EDGE = 0.7  # the chance that a limit on distance is meant between edges, and not centres
CENTRE_TO_CENTRE = 0.8  # fit of "about 5 m" if it holds only between centres


def bearing(name: str, east: float) -> Array:
    """Return (2,) the direction of a point of the compass, in a frame where east has that yaw."""
    angle = east + COMPASS_POINTS.index(name) * np.pi / 4
    return np.array([np.cos(angle), np.sin(angle)])


def scale(a: Boxes, b: Boxes) -> Array:
    """Return the gap at which two things stop being beside each other. A road's length does not widen it."""
    small, large = np.minimum(a.span, b.span), np.maximum(a.span, b.span)
    return np.asarray(SCALE.at(np.sqrt(small * np.minimum(large, MAX_COUNTED_SPAN.at(small)))))


def separation(a: Boxes, b: Boxes) -> Array:
    """Measure what "closest" compares: the gap, and partly the distance between centres unless `b` is far larger."""
    centres = (1 - GAP_SHARE) * norm(a.center - b.center)
    return np.asarray(GAP_SHARE * gap(a, b) + centres * np.minimum(3 * a.span / (b.span + 1e-9), 1))


def _is_area(box: Boxes) -> Array:
    """Tell whether a box is flat and wide, as a car park or a lawn is. A long one may run uphill."""
    is_flat = box.size[..., 2] < np.maximum(AREA_FLATNESS * box.width, AREA_SLOPE * box.length)
    return np.asarray((box.width > MIN_AREA_WIDTH) & is_flat)


def strip_width(box: Boxes) -> Array:
    """Measure the mean width of a strip such as a road, even if it winds."""
    return np.asarray(2 * box.area / (box.perimeter + 1e-9)) if box.is_outlined.any() else box.width


def is_strip(box: Boxes) -> Array:
    ratio = OUTLINED_STRIP_RATIO if box.is_outlined.any() else STRIP_RATIO
    return np.asarray(_is_area(box) & (box.length > ratio * strip_width(box)))


def _outside(a: Boxes, b: Boxes) -> Array:
    return b.distance_to(a.center[..., None, :2])[..., 0]


def _stacked(a: Boxes, b: Boxes) -> Array:
    """Score whether one footprint lies over the other."""
    apart = np.minimum(_outside(a, b), _outside(b, a)) + horizontal_gap(a, b)
    apart = np.where(_is_area(b), horizontal_gap(a, b), apart) if _is_area(b).any() else apart  # a bridge crosses
    return np.asarray(np.exp(-((apart / STACK_TOLERANCE.at(np.minimum(a.span, b.span))) ** 1.5)))


def beside(a: Boxes, b: Boxes, reach: float = 1.0) -> Array:
    return np.asarray(1 / (1 + (gap(a, b) / (reach * scale(a, b))) ** 2))


def on(a: Boxes, b: Boxes) -> Array:
    """Score resting on or being attached to. A sofa's box is higher than its seat, so `a` may sink into `b`."""
    if (is_area := _is_area(b)).all():
        return _on_area(a, b)
    hovering = np.maximum(a.bottom - b.top, 0) / HOVER_TOLERANCE.at(b.span)
    raised = expit((a.bottom - b.bottom - MIN_SEAT_HEIGHT.at(np.minimum(b.size[..., 2], 1))) / SEAT_SOFTNESS)
    smaller = expit(CARRIER_SHARPNESS * np.log((b.span + 0.01) / (a.span + 0.01)))
    carried = np.maximum(expit((a.center[..., 2] - b.top) / TOP_SOFTNESS), smaller)
    resting = _stacked(a, b) * np.exp(-(hovering**2)) * raised * carried
    return np.where(is_area, _on_area(a, b), resting) if is_area.any() else np.asarray(resting)


def _on_area(a: Boxes, b: Boxes) -> Array:
    """A car is on a road when it is within it, and a house when it stands along it."""
    return np.asarray(np.maximum(inside(a, b), ON_AS_ALONG * is_strip(b) * along(a, b)))


def above(a: Boxes, b: Boxes) -> Array:
    tolerance = ABOVE_MARGIN.at(np.minimum(a.size[..., 2], b.size[..., 2]))
    higher = expit((np.minimum(a.top - b.top, a.center[..., 2] - b.center[..., 2]) - tolerance) / tolerance)
    nearby = ABOVE_AS_HIGHER * np.exp(-2 * horizontal_gap(a, b) / scale(a, b))
    return np.asarray(higher * np.maximum(_stacked(a, b), nearby))


def inside(a: Boxes, b: Boxes) -> Array:
    """Score being within the footprint and not far above it, as a car is in a car park."""
    off = np.maximum(np.maximum(a.bottom - b.top, b.bottom - a.top) - INSIDE_SLOPE * b.span, 0)
    return np.asarray(np.exp(-(((_outside(a, b) + off) / INSIDE_TOLERANCE.at(a.span)) ** 1.5)))


def has(a: Boxes, b: Boxes) -> Array:
    """A table has what is on it and the chairs at it; a car park only the cars in it."""
    within, is_area = inside(b, a), _is_area(a)
    if is_area.all():
        return within
    return np.where(is_area, within, np.maximum(np.maximum(on(b, a), within), WITH_AS_BESIDE * beside(a, b) ** 2))


def _long_way(a: Boxes, b: Boxes) -> tuple[Array, Array]:
    """Measure how far `a` is from the middle of `b` along its length and its width, as shares of half of each."""
    share = np.abs(b.to_local(a.center[..., None, :2])[..., 0, :]) / (b.size[..., :2] / 2 + 0.02)
    lengthwise = b.size[..., 0] > b.size[..., 1]
    return np.where(lengthwise, share[..., 0], share[..., 1]), np.where(lengthwise, share[..., 1], share[..., 0])


def along(a: Boxes, b: Boxes) -> Array:
    """Score being beside `b`, and not past its ends."""
    return np.asarray(beside(a, b, ALONG_REACH) * (0.2 + 0.8 * expit((ALONG_END - _long_way(a, b)[0]) / 0.05)))


def end(a: Boxes, b: Boxes) -> Array:
    length, width = _long_way(a, b)
    return np.asarray(
        beside(a, b) * expit((length - END_START) / 0.12) * (0.3 + 0.7 * expit((length - 0.8 * width) / 0.15))
    )


def corner(a: Boxes, b: Boxes) -> Array:
    return np.asarray(1 / (1 + (a.distance_to(b.footprint).min(-1) / scale(a, b)) ** 2))


def middle(a: Boxes, b: Boxes) -> Array:
    offset = b.to_local(a.center[..., None, :2])[..., 0, :] / (b.size[..., :2] / 2 + scale(a, b)[..., None])
    return np.asarray(np.exp(-2 * (offset**2).sum(-1)))


def nearest_stretch(a: Boxes, b: Boxes) -> Boxes:
    """Cut a road or a river down to the square of it that is nearest to `a`. Any other box stays as it is."""
    if not (strip := is_strip(b)).any():
        return b
    width = strip_width(b)[..., None]
    play = np.maximum(b.size[..., :2] - width, 0) / 2
    along = np.clip(b.to_local(a.center[..., None, :2])[..., 0, :], -play, play)
    place = b.center[..., :2] + along[..., :1] * b.axes[..., 0, :] + along[..., 1:] * b.axes[..., 1, :]
    if b.is_outlined.any():
        step = b.step_from(a.center[..., None, :2])[..., 0, :]
        place = np.where(norm(step)[..., None] > 0, a.center[..., :2] + step + unit(step) * width / 2, place)
    center = np.where(strip[..., None], np.insert(place, 2, b.center[..., 2], -1), b.center)
    return Boxes(center, np.where(strip[..., None] & (True, True, False), width, b.size), b.yaw)


def _offsets(a: Boxes, b: Boxes, direction: Array) -> tuple[Array, Array]:
    """Measure how far `a` lies from `b` in a unit direction, and how far it is to the side of `b` as a whole."""
    offset, normal = a.center[..., :2] - b.center[..., :2], direction[..., ::-1] * (1, -1)
    return dot(offset, direction), np.maximum(np.abs(dot(offset, normal)) - b.reach(normal), 0)


def toward(a: Boxes, b: Boxes, direction: Array) -> Array:
    """Score whether `a` lies from `b` in a (..., 2) unit direction, however far."""
    b = nearest_stretch(a, b)
    ahead, aside = _offsets(a, b, direction)
    past = 0.6 + 0.4 * np.clip(ahead / (b.reach(direction) + 1e-9), 0, 1)  # over its edge, or only off its centre
    straight = 0.1 + 0.9 * ahead**2 / (ahead**2 + aside**2 + 1e-9)
    return np.asarray(expit(ahead / SIDE_SOFTNESS.at(scale(a, b)) - 1) * straight * past)


def compass(a: Boxes, b: Boxes, name: str, east: float) -> Array:
    """Score whether `a` lies toward a point of the compass from `b`. North-east is a narrower claim than north."""
    if name in ("north", "south", "east", "west"):
        return toward(a, b, bearing(name, east))
    cosine = dot(unit(a.center[..., :2] - nearest_stretch(a, b).center[..., :2]), bearing(name, east))
    return np.asarray(np.exp(-((np.arccos(np.clip(cosine, -1, 1)) / DIAGONAL_TOLERANCE) ** 3)))


def beyond(a: Boxes, b: Boxes, direction: Array) -> Array:
    """Score lying on the side of a road or a river that a (2,) direction points to, however it winds."""
    step = -b.step_from(a.center[..., None, :2])[..., 0, :]
    return np.asarray(expit((dot(unit(step), direction) - BANK_COSINE) / BANK_SOFTNESS))


def across(a: Boxes, b: Boxes, way: Array) -> Array:
    """Score facing `b` over a gap. `way` is the (..., 2) step from `b` to the middle of that gap, or 0 if unknown."""
    offset = np.abs(b.to_local(a.center[..., None, :2])[..., 0, :])
    square = np.exp(-np.maximum(offset - b.size[..., :2] / 2, 0).min(-1) / scale(a, b))
    apart = 1 - 0.6 * beside(a, b, TOUCHING_REACH)
    ahead, aside = _offsets(a, b, unit(way))
    over = expit((ahead - norm(way)) / (0.1 * scale(a, b))) * np.exp(-aside / (1.5 * scale(a, b)))
    opposite = np.where(way.any(-1), np.maximum(over, 0.25 * square), square)
    return np.asarray(opposite * apart * beside(a, b, ACROSS_REACH))


def in_line(a: Boxes, b: Boxes, front: Array) -> Array:
    """Score standing along the wall that `b` has its back to."""
    ahead = np.abs(_offsets(a, b, front)[0])
    return np.asarray(np.exp(-((np.maximum(ahead - a.reach(front) - b.reach(front), 0) / (0.5 * scale(a, b))) ** 2)))


def between(a: Boxes, b: Boxes, c: Boxes) -> Array:
    way, offset = c.center[..., :2] - b.center[..., :2], a.center[..., :2] - b.center[..., :2]
    length = norm(way)
    east, north = way[..., 0] / np.maximum(length, 1e-12), way[..., 1] / np.maximum(length, 1e-12)
    normal = np.moveaxis(np.array([north, -east]), 0, -1)  # so that each coordinate is contiguous
    share = (offset[..., 0] * east + offset[..., 1] * north) / (length + 1e-6)
    corridor = (1 - share) * b.reach(normal) + share * c.reach(normal)
    aside = np.maximum(np.abs(dot(offset, normal)) - 0.5 * (a.reach(normal) + corridor), 0)
    within = expit((BETWEEN_SPAN - np.abs(share - 0.5)) / BETWEEN_SOFTNESS)
    return np.asarray(within * np.exp(-((aside / CORRIDOR_TOLERANCE.at(length)) ** 2)))


def at_distance(a: Boxes, b: Boxes, low: float | None, high: float | None) -> Array:
    """Score a stated distance. Most people measure between edges, but some between centres, so both count."""
    edges, centres = gap(a, b), norm(a.center[..., :2] - b.center[..., :2])
    if low is not None and low == high:
        fits = [np.exp(-(((metres - low) / DISTANCE_TOLERANCE.at(low)) ** 2)) for metres in (edges, centres)]
        return np.asarray(np.maximum(fits[0], CENTRE_TO_CENTRE * fits[1]))

    def within_limits(metres: Array) -> Any:
        far_enough = 1 if low is None else expit((metres - low) / LIMIT_SOFTNESS.at(low) + 1)
        return far_enough * (1 if high is None else expit((high - metres) / LIMIT_SOFTNESS.at(high) + 1))

    return np.asarray(EDGE_TO_EDGE * within_limits(edges) + (1 - EDGE_TO_EDGE) * within_limits(centres))


# The relations that need nothing but the two boxes.
PAIRWISE: dict[str, Callable[[Boxes, Boxes], Array]] = {
    "near": lambda a, b: beside(a, b, NEAR_REACH),
    "beside": beside,
    "against": lambda a, b: beside(a, b, AGAINST_REACH),
    "along": along,
    "on": on,
    "supports": lambda a, b: on(b, a),
    "above": above,
    "below": lambda a, b: above(b, a),
    "inside": inside,
    "with": has,
    "middle": middle,
    "corner": corner,
    "end": end,
}


SIDES = ("left", "right", "front", "behind")
NORTH = np.array([0.0, 1.0])
MIN_SIGHT_DISTANCE = 0.3  # metres; a nearer thing is seen along the viewer's heading


@dataclass(frozen=True, eq=False)
class Viewpoint:
    description: str
    position: Array | None = None  # (2,): lines of sight start here
    heading: Array | None = None  # (2,): the one direction of view, when there is no position
    stated: bool = False  # by the text

    @staticmethod
    def default(scene: Scene, pose: Pose | None) -> Viewpoint:
        if pose:
            return Viewpoint("from the given pose", pose.position[:2], np.array([np.cos(pose.yaw), np.sin(pose.yaw)]))
        return (
            Viewpoint("facing north", heading=bearing("north", scene.east))
            if scene.is_outdoors
            else Viewpoint("from the open side")
        )

    @property
    def is_guess(self) -> bool:
        return self.position is None and self.heading is None

    def sight(self, places: Array) -> Array:
        """Return (..., 2) the direction of view when looking at each place."""
        heading = np.broadcast_to(NORTH if self.heading is None else self.heading, places.shape)
        if self.position is None:
            return heading
        offset = places - self.position
        return np.where(np.linalg.norm(offset, axis=-1, keepdims=True) > MIN_SIGHT_DISTANCE, unit(offset), heading)


def facing_all(places: Array, fronts: Array, belief: Array) -> Array:
    """Return (2,) the direction in which a person faces several things: square to the line that they stand along."""
    belief = belief**2 + 1e-9
    sight = unit(1e-6 * NORTH - np.average(fronts, 0, belief))
    offset = places - np.average(places, 0, belief)
    spread, axes = np.linalg.eigh(offset.T * belief @ offset / belief.sum())
    if spread[1] > 4 * spread[0] + 0.01:  # they stand in a line
        sight = sight + 2 * axes[:, 0] * np.tanh(5 * axes[:, 0] @ sight)
    return unit(sight)


def side_direction(side: str, forward: Array) -> Array:
    """Return (..., 2) where left, right, front or behind points for someone who looks along `forward`."""
    right = forward[..., ::-1] * (1, -1)
    return {"right": right, "left": -right, "behind": forward, "front": -forward}[side]
