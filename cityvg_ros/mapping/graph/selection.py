"""Chooses things among overlapping hypotheses: greedily by belief, joining pieces whose union is of a likelier size.

The weights and `Rules` are fitted by `benchmarks/fit_things.py` to tours of two simulated buildings (AWS RoboMaker's
small house and small warehouse, by Amazon, MIT No Attribution). The weight of the score and a part of the bias are
chosen by looking at real rooms, since renderings have no noise.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.graph.hypotheses import OWN_FEATURES, Hypotheses, common_volume, kinship, likeness
from cityvg_ros.scene.model.scene import MARGIN
from cityvg_ros.scene.model.vocabulary import OTHER_SIZE_PENALTY, SIZE_PADDING, vocabulary

BELIEF = {  # log-odds that a hypothesis is a whole thing, per unit of each feature
    "score": 3.00,
    "likeness": 0.23,
    "size fit": 1.07,
    "surface": -6.47,
    "part": -5.18,
    "volume": -0.26,
    "thickness": -0.05,
    "on the floor": 0.33,
    "too wide": -0.96,
    "agreement": 0.89,
    "overlap": 1.55,
    "in a thing": -2.33,
    "in a like thing": -3.51,
    "in like things": -2.32,
    "in its kind": 10.74,
    "holds its kind": 1.35,
}
BIAS = 2.81


class Rules(NamedTuple):
    """How a hypothesis fares against the things that were chosen before it. Shares are of the smaller box."""

    volume_priority: float = 0.14  # log-odds per log volume by which the larger goes first
    same_iou: float = 0.26  # from which two boxes are one thing, whatever their kinds
    same_share: float = 0.24  # the same for two of a kind
    same_kind: float = 0.42  # the kinship from which they are of a kind
    piece_cost: float = 3.23  # log-odds against a hypothesis that lies wholly in a thing and looks like it
    neighbour_cost: float = 0.76  # against one that touches a thing of its kind
    echo_cost: float = 0.42  # more, per log-odds by which that thing leads it beyond `ECHO_LEAD`
    join_slack: float = 0.25  # log-likelihood by which a piece that could be a thing itself may worsen a thing's size
    join_odds: float = -2.15  # log-odds that a piece needs to be joined


RULES = Rules()
TOUCHING = 0.1  # the gap between two grown boxes that touch, as a share of the smaller one's longest side
ECHO_REACH = 0.5  # metres within which a close-up shows a neighbour too, and may take after it
ON_TOP = 0.25  # metres that a grown box may reach into the one that it lies on
ECHO_LEAD = 3.0  # log-odds
MAX_PIECE_SHARE = 0.65  # of a piece that lies in a thing already; with more, it only shows how boxes scatter
MIN_JOIN_GAIN = 0.3  # log-likelihood by which any other piece must better a thing's size
MAX_EMPTY = 4.0  # a union's volume over that of its pieces, at most; a corner of cabinets is mostly empty
SWALLOWED = 0.3  # share of another thing that a union may newly cover
MEMBER_IOU = 0.35  # from which a hypothesis of another kind is a view of the thing, and not just beside it
HYSTERESIS = 0.7  # log-odds in favour of a hypothesis that leads a thing already


@dataclass(frozen=True, eq=False)
class Selection:
    """T things, the settled ones first."""

    leaders: Array  # (T,) rows of the hypotheses
    bounds: Array  # (T, 2, 3) grown by `MARGIN`
    spans: Array  # (T, 2, 2) the least and greatest places along and across the leader's yaw
    owners: Array  # (N,) the thing that each hypothesis is a view or a piece of, or -1


def beliefs(features: Array) -> Array:
    """Return the (N,) log-odds that each hypothesis is a whole thing."""
    return np.asarray(features @ np.array([*BELIEF.values()]) + BIAS)


def select(
    found: Hypotheses,
    odds: Array,
    rows: Array,
    settled: tuple[Array, Array],
    leading: Sequence[int] = (),
    rules: Rules = RULES,
) -> Selection:
    """Make things of these rows. `settled` has the leaders' rows and the bounds of things around, which stay.

    The hypotheses whose ids are `leading` lead things already. They need less to stay things, but keep their rank, or
    two pieces would join and part by turns.
    """
    words, volume = vocabulary(), found.own[:, OWN_FEATURES.index("volume")]
    rows = rows[(odds[rows] > min(rules.join_odds, 0)) | found.is_named[rows]]
    priority = odds + rules.volume_priority * volume
    order = rows[np.lexsort((found.ids[rows], -priority[rows]))]
    usual = np.log(np.stack([words.sizes, words.other_sizes], 1)[found.kinds] + SIZE_PADDING)
    return Selection(
        *_select(
            order, odds, HYSTERESIS * np.isin(found.ids, leading), found.bounds, found.corners, found.yaws,
            found.is_named, found.roots, found.looks, found.norms, usual, words.sigma[found.kinds], *settled, rules,
        )
    )  # fmt: skip


@njit(cache=True, nogil=True)
def _select(
    order: Array, odds: Array, favour: Array, bounds: Array, corners: Array, yaws: Array, is_named: Array, roots: Array,
    looks: Array, norms: Array, usual: Array, sigma: Array, settled_leaders: Array, settled_bounds: Array, rules: Rules,
) -> tuple[Array, Array, Array, Array]:  # fmt: skip
    first = count = len(settled_leaders)
    leaders, extents = np.empty(first + len(order), np.int64), np.empty((first + len(order), 2, 3))
    spans, fits, has_name = np.zeros((len(leaders), 2, 2)), np.zeros(len(leaders)), np.ones(len(leaders), np.bool_)
    filled = np.zeros(len(leaders))  # the volume that each thing's pieces take, which its box may far exceed
    leaders[:first], extents[:first], owners = settled_leaders, settled_bounds, np.full(len(odds), -1)
    for i in order:
        is_taken, owner, host, cost = _compare(
            i, leaders[:count], extents[:count], odds, bounds, roots, looks, norms, rules
        )
        if host >= first and not (is_named[i] and has_name[host]):
            lead, union = leaders[host], _union(extents[host], bounds[i])
            span = _union(spans[host], _span(corners[i], yaws[lead]))
            fit = _size_fit(span, union, usual[lead], sigma[lead])
            slack = rules.join_slack if odds[i] > 0 else -MIN_JOIN_GAIN
            own, common = common_volume(bounds[i], bounds[i]), common_volume(extents[host], bounds[i])
            is_filled = common_volume(union, union) <= MAX_EMPTY * (filled[host] + own - common)
            is_new = common <= MAX_PIECE_SHARE * own
            if fit >= fits[host] - slack and is_new and is_filled and not _swallows(union, host, extents[:count], own):
                filled[host] += own - common
                extents[host], spans[host], fits[host], is_taken, owner = union, span, max(fit, fits[host]), True, host
        if is_named[i]:  # a name is never lost: its hypothesis is a thing by itself, unless it can give it to one
            is_taken = owner >= first and not has_name[owner]
        if is_taken and owner >= first:
            owners[i], has_name[owner] = owner, has_name[owner] or is_named[i]
        elif not is_taken and (is_named[i] or odds[i] + favour[i] > cost):
            leaders[count], extents[count], spans[count] = i, bounds[i], _span(corners[i], yaws[i])
            fits[count], has_name[count] = _size_fit(spans[count], bounds[i], usual[i], sigma[i]), is_named[i]
            filled[count], owners[i], count = common_volume(bounds[i], bounds[i]), count, count + 1
    return leaders[:count], extents[:count], spans[:count], owners


@njit(cache=True, nogil=True)
def _compare(
    i: int,
    leaders: Array,
    extents: Array,
    odds: Array,
    bounds: Array,
    roots: Array,
    looks: Array,
    norms: Array,
    rules: Rules,
) -> tuple[bool, int, int, float]:
    """Compare a hypothesis with the things so far.

    Return whether one has taken its place, the one that it is a view of and the one that it may be a piece of, or -1,
    and the log-odds that it needs to be a thing of its own.
    """
    own, is_taken, owner, host, cost, best_view, best_host = bounds[i], False, -1, -1, 0.0, 0.0, -1.0
    volume = common_volume(own, own)
    for thing in range(len(leaders)):
        other, gap = extents[thing], -np.inf
        for axis in range(3):
            gap = max(gap, other[0, axis] - own[1, axis], own[0, axis] - other[1, axis])
        if gap > ECHO_REACH:
            continue
        common, size = common_volume(own, other), common_volume(other, other)
        iou, share, kin = (
            common / (volume + size - common),
            common / min(volume, size),
            kinship(roots, i, leaders[thing]),
        )
        is_kin, touches = kin > rules.same_kind, gap < TOUCHING * min(_longest(own), _longest(other))
        is_taken |= iou > rules.same_iou or (is_kin and share > rules.same_share)
        if (iou > MEMBER_IOU or (is_kin and share > rules.same_share)) and iou > best_view:
            owner, best_view = thing, iou
        if is_kin and touches and share > best_host:
            host, best_host = thing, share
        is_on_top = own[0, 2] > other[1, 2] - ON_TOP
        inside = 0.0 if is_on_top else rules.piece_cost * likeness(looks, norms, i, leaders[thing])
        echo = rules.echo_cost * max(odds[leaders[thing]] - odds[i] - ECHO_LEAD, 0)
        cost = max(cost, inside * share + (rules.neighbour_cost * touches + echo) * kin)
    return is_taken, owner, host, cost


@njit(cache=True, nogil=True)
def _swallows(union: Array, host: int, extents: Array, added: float) -> bool:
    """Say whether a thing, if it grew to these bounds by a piece of this volume, would cover much of a larger one."""
    old = extents[host]
    least = SWALLOWED * min(common_volume(old, old), added)
    for thing in range(len(extents)):
        other = extents[thing]
        size, covered = common_volume(other, other), common_volume(union, other) - common_volume(old, other)
        if thing != host and size > least and covered > SWALLOWED * size:
            return True
    return False


@njit(cache=True, nogil=True)
def _longest(bounds: Array) -> float:
    return float(max(bounds[1, 0] - bounds[0, 0], bounds[1, 1] - bounds[0, 1], bounds[1, 2] - bounds[0, 2]))


@njit(cache=True, nogil=True)
def _union(a: Array, b: Array) -> Array:
    return np.stack((np.minimum(a[0], b[0]), np.maximum(a[1], b[1])))


@njit(cache=True, nogil=True)
def _span(corners: Array, yaw: float) -> Array:
    along = corners[:, 0] * np.cos(yaw) + corners[:, 1] * np.sin(yaw)
    across = corners[:, 1] * np.cos(yaw) - corners[:, 0] * np.sin(yaw)
    return np.array([[along.min(), across.min()], [along.max(), across.max()]])


@njit(cache=True, nogil=True)
def _size_fit(span: Array, bounds: Array, usual: Array, sigma: float) -> float:
    """Score one box as `Vocabulary.size_fit` does, less a constant. `usual` has the logs of the kind's two sizes."""
    along, across, best = span[1, 0] - span[0, 0], span[1, 1] - span[0, 1], -np.inf
    sides = max(along, across), min(along, across), bounds[1, 2] - bounds[0, 2] - 2 * MARGIN
    for shape in range(2):
        fit = -OTHER_SIZE_PENALTY * shape
        for axis in range(3):
            fit -= 2.5 * np.log1p(((np.log(sides[axis] + SIZE_PADDING) - usual[shape, axis]) * 0.5 / sigma) ** 2)
        best = max(best, fit)
    return best
