"""Clauses that pick one thing among its like: closest to the door, third from the left, in the middle."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.grounding.evidence.attributes import rank_probability
from cityvg_ros.grounding.spatial.layout import Groups
from cityvg_ros.grounding.spatial.query_context import QueryContext
from cityvg_ros.grounding.spatial.query_plan import is_region
from cityvg_ros.grounding.spatial.relations import SIDES, Length, bearing, separation, side_direction, toward
from cityvg_ros.grounding.spatial.solution import FIRM, LOOSE, Anchors, Clause, Force, Solution
from cityvg_ros.language.phrasing import phrase_of
from cityvg_ros.language.tree import COMPASS_POINTS, Relation

RIVAL_BELIEF = 0.3  # share of the best one's belief from which another is in the running
ANY_CORNER = 0.7  # share of the fit of "in the corner" that any corner of a room earns, however good the others
CORNER_REACH = 0.6  # metres farther from a corner than the best candidate at which that falls to 1/e
LIKELY_ANCHOR = 0.6  # share of the best anchor's belief from which one is measured to
USABLE_ANCHOR = 0.3  # share of the best anchor's belief that a candidate's own best anchor needs
ANCHOR_IN_ROW = 0.5  # places from the candidate, times belief, from which an anchor counts as being in its row
MIN_AHEAD = 0.05  # cosine with a direction from which a thing lies that way
END_SOFTNESS = 0.03  # cosine with a row's axis that just tells which of its ends is meant
OFF_MIDDLE = 0.3  # factor on the fit of "in the middle" for each place from the middle of a row
NOTICEABLE = Length(0.03, 0.08)  # a just noticeable distance, of the things' width
MAX_NOTICEABLE_WIDTH = 4  # metres of that width which count
REGION_START = 0.3  # share of the way from a survey's middle to its edge, from which a thing is "in the north"
REGION_SOFTNESS = 0.15  # of that way
FARTHEST_IN_REGION = 0.7  # fit of that for the northernmost candidate, wherever it lies
UNLIKELY_READING = 0.3  # weight of the reading of an ordinal that the text speaks against
POSSIBLE_READING = 0.7  # weight of counting among all that fit, indoors, where the text suggests the row


@dataclass(frozen=True, eq=False)
class Counting:
    """How an ordinal is meant."""

    rank: int
    rows: Callable[[], Groups]
    by_row: bool  # along the thing's own row, past all that stand in it, rather than among those that fit the rest


def by_place(context: QueryContext, relation: Relation, solution: Solution, counting: Counting) -> Clause:
    """Score an ordering with no anchor: leftmost, in the middle, at the end, in the corner, nearest to the speaker."""
    kind, places, belief = relation.type, solution.boxes.center[:, :2], solution.belief
    if kind in COMPASS_POINTS or kind in SIDES:
        return _by_side(context, relation, solution, counting)
    in_row = None
    if kind in ("middle", "end"):
        middle = context.layout.room.center[:2] if relation.anchors else np.average(places, 0, belief + 1e-9)
        key = np.linalg.norm(places - middle, axis=1) * (1 if kind == "middle" else -1)
        if not (relation.anchors or solution.groups):
            in_row = _inner_or_outer(kind, solution.candidates.rows, counting)
    elif kind == "corner":
        key = _from_corner(context, solution)
    elif context.viewpoint.position is None:  # the only one is the nearest from anywhere
        is_alone = kind == "closest" and counting.rank == 1 and (belief > RIVAL_BELIEF * belief.max()).sum() == 1
        return Clause(phrase_of(relation), np.ones(len(belief)) if is_alone else None)
    else:
        key = np.linalg.norm(places - context.viewpoint.position, axis=1) * (1 if kind == "closest" else -1)
    fit = rank_probability(key, _softness(solution), belief, counting.rank)
    if kind == "corner" and not context.scene.is_outdoors:  # a room has several
        fit = (1 - ANY_CORNER) * fit + ANY_CORNER * np.exp(-(key - key.min()) / CORNER_REACH)
    return _clause(context, relation, counting, fit, in_row, LOOSE if kind == "end" else FIRM)


def _by_side(context: QueryContext, relation: Relation, solution: Solution, counting: Counting) -> Clause:
    kind, rows, boxes, viewpoint = relation.type, solution.candidates.rows, solution.boxes, context.viewpoint
    way = (
        bearing(kind, context.scene.east)
        if kind in COMPASS_POINTS
        else side_direction(kind, context.view_of_all(rows, boxes, solution.belief))
    )
    origin, sideways = np.average(boxes.center[:, :2], 0, solution.belief + 1e-9), kind in ("left", "right")
    key = (origin - boxes.center[:, :2]) @ way
    if sideways and viewpoint.position is not None and viewpoint.stated:  # in perspective
        ranges = np.linalg.norm(boxes.center[:, :2] - viewpoint.position, axis=1) + 0.1
        key = key * np.linalg.norm(origin - viewpoint.position) / ranges

    def start(groups: Groups) -> Array:
        if kind in COMPASS_POINTS:
            return np.broadcast_to(way, groups.axes.shape)
        middles = groups.members[groups.starts + groups.sizes // 2]
        return side_direction(kind, context.view_of_each(middles, groups.boxes))

    fit = rank_probability(key, _softness(solution), solution.belief, counting.rank)
    if is_region(relation, context.scene):
        fit = np.maximum(FARTHEST_IN_REGION * fit, _in_region(context, boxes, way))
        return Clause(phrase_of(relation), fit, FIRM, sure=fit)
    is_clear = context.scene.is_outdoors or (sideways and not viewpoint.is_guess)
    return _clause(context, relation, counting, fit, _from_end(solution, counting, start), FIRM if is_clear else LOOSE)


def _in_region(context: QueryContext, boxes: Boxes, way: Array) -> Array:
    """Score how far toward one side or corner of the scene each thing lies."""
    extent = (context.scene.picked_from or context.scene).extent
    offset = (boxes.center[:, :2] - extent.mean(0)) / (np.ptp(extent, axis=0) / 2 + 1)
    ahead = (offset * np.sign(way))[:, np.abs(way) > 0.5]
    return np.asarray(expit((ahead - REGION_START) / REGION_SOFTNESS).prod(1))


def by_distance(
    context: QueryContext, relation: Relation, solution: Solution, anchors: Anchors, counting: Counting
) -> Clause:
    """Score "closest to" or "farthest from" the nearest of the anchors."""
    pairs, belief, sign = context.pair(solution, anchors), solution.belief, 1 if relation.type == "closest" else -1
    distance, softness = separation(pairs.things, pairs.others), _softness(solution)
    likely = pairs.belief > LIKELY_ANCHOR * pairs.belief.max(1, keepdims=True)
    nearest = np.where(likely, distance, np.inf).argmin(1)[:, None]
    key = sign * np.take_along_axis(distance, nearest, 1)[:, 0]
    has_anchor = pairs.belief.max(1) > USABLE_ANCHOR * pairs.belief.max()  # the door is not closest to the door
    fit = rank_probability(key, softness, belief * has_anchor, counting.rank) * has_anchor

    def start(groups: Groups) -> Array:
        return sign * unit(anchors.boxes.center[0, :2] - groups.boxes.center[:, :2])

    in_row = None
    if counting.by_row and not solution.groups:
        steps = counting.rows().steps(solution.candidates.rows[:, None], pairs.rows)
        within = bool((steps * pairs.belief > ANCHOR_IN_ROW).any()) and sign > 0
        in_row = ((steps == counting.rank) * pairs.belief).max(1) if within else _from_end(solution, counting, start)
    rows = np.take_along_axis(pairs.rows, nearest, 1)
    return _clause(context, relation, counting, fit, in_row, FIRM, rows, pairs.trust.max(1))


def by_steps(
    context: QueryContext, relation: Relation, solution: Solution, anchors: Anchors, counting: Counting
) -> Clause:
    """Score an ordinal with a direction and an anchor: "the second car to the left of the van"."""
    pairs, kind = context.pair(solution, anchors), relation.type
    way = (
        bearing(kind, context.scene.east)
        if kind in COMPASS_POINTS
        else side_direction(kind, context.view_of_each(pairs.rows, pairs.others))
    )
    if kind in ("front", "behind") and not context.viewpoint.stated:
        fronts = context.layout.fronts(pairs.rows)
        way = np.where(fronts.any(-1, keepdims=True), side_direction(kind, -unit(fronts)), way)
    offset = unit(pairs.things.center[..., :2] - pairs.others.center[..., :2])
    is_ahead = (offset * way).sum(-1) > MIN_AHEAD
    steps = counting.rows().steps(solution.candidates.rows[:, None], pairs.rows) * is_ahead
    side, key = toward(pairs.things, pairs.others, way)[:, 0], separation(pairs.things, pairs.others)[:, 0]
    fit = (
        rank_probability(key, _softness(solution), solution.belief * side * (pairs.belief[:, 0] > 0), counting.rank)
        * side
    )
    at_rank = (steps == counting.rank) * pairs.belief
    in_row = at_rank.max(1) if (steps * pairs.belief > ANCHOR_IN_ROW).any() else None
    rows = np.take_along_axis(pairs.rows, at_rank.argmax(1)[:, None], 1)
    return _clause(context, relation, counting, fit, in_row, FIRM, rows, pairs.trust.max(1))


def _from_end(solution: Solution, counting: Counting, start: Callable[[Groups], Array]) -> Array | None:
    """Score whether each thing has the rank in its row; NaN if in none. `start` points to the end to count from."""
    if solution.groups or not (counting.by_row or counting.rank > 1) or not len((groups := counting.rows()).sizes):
        return None
    row, place = groups.locate(solution.candidates.rows)
    backward = expit((start(groups) * groups.axes).sum(1) / END_SOFTNESS)[row]
    fit = backward * (groups.sizes[row] - place == counting.rank) + (1 - backward) * (place + 1 == counting.rank)
    return np.where(row >= 0, fit, np.nan)


def _inner_or_outer(kind: str, rows: Array, counting: Counting) -> Array | None:
    groups = counting.rows()
    if not len(groups.sizes):
        return None
    row, place = groups.locate(rows)
    from_end, half = np.minimum(place, groups.sizes[row] - 1 - place), (groups.sizes[row] - 1) // 2
    inner = (from_end > 0) * OFF_MIDDLE ** np.maximum(half - from_end, 0)
    fit = (from_end + 1 == counting.rank) if kind == "end" else inner
    return np.where(row >= 0, fit, np.nan)


def _from_corner(context: QueryContext, solution: Solution) -> Array:
    if context.scene.is_outdoors:
        return np.asarray(solution.boxes.distance_to(context.layout.room.footprint).min(1))
    return np.asarray(context.layout.wall_gaps(solution.boxes).reshape(-1, 2, 2).min(1).sum(1))


def _softness(solution: Solution) -> float:
    """Return the difference in metres that is just noticeable between things of this size."""
    size = float(np.average(solution.boxes.size[:, :2].min(1), weights=solution.belief + 1e-9))
    return float(NOTICEABLE.at(min(size, MAX_NOTICEABLE_WIDTH)))


def _clause(
    context: QueryContext, relation: Relation, counting: Counting, overall: Array, in_row: Array | None,
    doubt: float, anchors: Array | None = None, trust: Array | None = None,
) -> Clause:  # fmt: skip
    """Weigh the two readings of an ordinal: along the thing's row, and among all that fit the rest of the text."""
    exact = context.scene.is_outdoors and in_row is not None and counting.by_row
    fit = possible = overall
    if in_row is not None:
        if not counting.by_row:
            fit = np.maximum(UNLIKELY_READING * np.nan_to_num(in_row), overall)
        else:
            weight = UNLIKELY_READING if exact else np.where(np.isnan(in_row), 1, POSSIBLE_READING)
            fit = np.maximum(np.nan_to_num(in_row), weight * overall)
        possible = np.where(np.isnan(in_row), overall, in_row) if exact else np.fmax(in_row, overall)
    # There is no fifth of three.
    force = Force.DECIDES if exact else Force.REFUTES if counting.rank > 1 else Force.RANKS
    sure = None if trust is None else possible * trust
    where = " in its row" if in_row is not None and counting.by_row else ""
    return Clause(phrase_of(relation, counting.rank) + where, fit, doubt, force, possible, sure, anchors=anchors)
