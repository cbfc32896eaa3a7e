"""Whether a jump of the robot's pose shows that the map is wrong, and how much of it each view then needs.

A jump says only that the localiser has changed its mind. Drift may have built up along the way or come at once, or
the new pose may be the wrong one. Views of the same place tell these apart. They form a pose graph with one unknown
for each view: its share of the jump.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import cKDTree

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.trail import powers
from cityvg_ros.geometry.transforms import displacement
from cityvg_ros.mapping.alignment import CHANCE_ERROR
from cityvg_ros.mapping.jumps import Jump

TRIALS = np.linspace(-0.25, 1.25, 61)  # how much more of the jump the later of two views may need
NO_FIT = 0.37  # the mean error from which two views do not show the same
CONTRADICTION = 0.6  # the mean error from which they cannot both be right
SHARPNESS = 0.02  # so much more error makes a trial e times less likely
MOST_VARIANCE = 0.05  # of a measured share; a bare wall fits all along itself, and has more
POSE_NOISE = 0.015  # metres
NEAREST = 16  # views that are searched for the same place
RECENT = 6  # views before one, that belong to its own visit
CONFLICT = 0.35  # the share by which two views of one place must differ, to show that the map is wrong
SNAP = 0.05  # a share this near to none or all of the jump is taken to be that
PATIENCE = 3.0  # times the distance that was mapped before a jump, for which the localiser must keep to it
MOST_PATIENCE = 40.0  # metres; the most that it must keep to it
NEW_GROUND_METRES = 8.0  # from the place of a jump, beyond which the localiser is followed if all in view is new
LEAST_SHIFT = 0.25  # metres; a localiser that is off by less does not shift the whole map


@dataclass(frozen=True, eq=False)
class Evidence:
    """Views in the order of time, posed as if there had been no jump. The last is the sensor's latest."""

    poses: Array  # (N, 4, 4)
    # For an earlier and a later view, and (T, 4, 4) poses of the later: (T,) errors from 0 to 1, NaN without overlap.
    misfit: Callable[[int, int, Array], Array]
    fixed: int  # so many are from an earlier run, and stay
    before: int  # so many were taken before the jump
    is_anchored: bool = False  # they agree with an earlier run that is not among them


def spread(jump: Jump, evidence: Evidence) -> Array | None:
    """Return the (N,) share of the jump that each view needs, or None while nothing bears the jump out."""
    poses, fixed, last = evidence.poses, evidence.fixed, len(evidence.poses) - 1
    only_last = np.append(np.zeros(last), 1)
    if not last:
        return only_last
    size = float(displacement(jump.motion @ poses[-1], poses[-1]))
    links, is_contradicted = _measure(jump.motion, evidence, POSE_NOISE / size)
    way = displacement(poses[fixed + 1 :], poses[fixed:-1]) + 0.01
    known = dict.fromkeys(range(fixed or 1), 0.0)

    def solve(drift: float, given: dict[int, float]) -> Array:
        steps = [(fixed + i, fixed + i + 1, drift * share, share) for i, share in enumerate(way / way.sum())]
        return _solve(np.concatenate([links, np.reshape(steps, (-1, 4))]), len(poses), given)

    measured, is_last = solve(0, known), links[:, 1] == last
    if measured[-2] > 0.5 and (links[:, 2] > CONFLICT).any():
        shares = solve(1, known | {last: 1})
        return np.where(np.abs(shares - shares.round()) < SNAP, shares.round(), shares)
    if measured[-1] > 0.5 or (not is_last.any() and (is_contradicted or jump.is_extrapolated)):
        return only_last
    return _outlasted(jump, evidence, links, size)


def _outlasted(jump: Jump, evidence: Evidence, links: Array, size: float) -> Array | None:
    """Give way to a localiser that keeps to its jump for long, although the views agree without it."""
    fixed, before, count = evidence.fixed, evidence.before, len(evidence.poses)
    mapped = evidence.poses[fixed:before]
    patience = PATIENCE * float(displacement(mapped[1:], mapped[:-1]).sum())
    is_anchored = evidence.is_anchored or bool((links[:, 0] < fixed).any())
    is_on_known_ground = bool(((links[:, 1] == count - 1) & (links[:, 0] < before)).any())
    has_lasted = jump.travelled >= (min(patience, MOST_PATIENCE) if is_on_known_ground else patience)
    if has_lasted and not is_anchored and size > LEAST_SHIFT:
        return np.where(np.arange(count) >= fixed, 1.0, 0.0)
    away = np.linalg.norm(evidence.poses[-1, :3, 3] - evidence.poses[max(before - 1, 0), :3, 3])
    if (away < NEW_GROUND_METRES and jump.travelled < MOST_PATIENCE) or (is_on_known_ground and size > LEAST_SHIFT):
        return None
    return np.where(np.arange(count) >= (count - 1 if is_on_known_ground else before), 1.0, 0.0)


def _measure(motion: Array, evidence: Evidence, noise: float) -> tuple[Array, bool]:
    """Return (L, 4) links as `_solve` takes them, and whether the latest view contradicts another where it is."""
    parts, links, is_contradicted = powers(motion, TRIALS), [], False
    for earlier, later in _pairs(motion, evidence.poses, evidence.fixed):
        error = evidence.misfit(earlier, later, parts @ evidence.poses[later])
        is_contradicted |= later == len(evidence.poses) - 1 and error[np.abs(TRIALS).argmin()] >= CONTRADICTION
        error = np.nan_to_num(error, nan=CHANCE_ERROR)
        chance = np.exp((error.min() - error) / SHARPNESS)
        mean = float(np.average(TRIALS, weights=chance))
        variance = float(np.average((TRIALS - mean) ** 2, weights=chance))
        if error.min() < NO_FIT and variance < MOST_VARIANCE:
            links.append((earlier, later, mean, variance + noise**2))
    return np.reshape(links, (-1, 4)), is_contradicted


def _pairs(jump: Array, poses: Array, fixed: int) -> list[tuple[int, int]]:
    """Pair each view with the two before it, and with earlier visits to its place, before or after the jump."""
    ahead = poses[:, :, 3] + 2 * poses[:, :, 2]
    pairs, tree = set(), cKDTree(ahead[:, :3])
    for places in (ahead, ahead @ jump.T):
        nearest = tree.query(places[fixed:, :3], NEAREST, distance_upper_bound=3)[1]
        for later, near in enumerate(nearest.tolist(), fixed):
            visits = [earlier for earlier in near if earlier < later - RECENT or earlier < fixed]  # the nearest first
            chosen = (*visits[:1], min(visits, default=-1), later - 2, later - 1)
            pairs |= {(earlier, later) for earlier in chosen if earlier >= 0}
    return sorted(pairs, key=lambda pair: pair[::-1])


def _solve(links: Array, count: int, known: dict[int, float]) -> Array:
    """Solve rows of two views, their difference and its variance by iteratively reweighted least squares."""
    ends, wanted, variance = links[:, :2].astype(int), links[:, 2], links[:, 3]
    differences = sparse.csr_array(
        (np.tile([-1.0, 1.0], len(links)), (np.repeat(np.arange(len(links)), 2), ends.ravel())), (len(links), count)
    )
    stiffness, pull = np.full(count, 1e-9), np.zeros(count)
    stiffness[list(known)], pull[list(known)] = 1e9, 1e9 * np.array(list(known.values()))
    weights = 1 / variance
    for _ in range(20):
        normal = differences.T @ sparse.diags(weights) @ differences + sparse.diags(stiffness)
        shares = spsolve(sparse.csc_matrix(normal), differences.T @ (weights * wanted) + pull)
        weights = 1 / (variance + 0.25 * (differences @ shares - wanted) ** 2)
    return np.asarray(np.clip(shares, 0, 1))
