"""How much of a jump of the robot's pose each earlier view needs.

A jump says only how wrong the last pose was. Drift may have built up along the way, or come at once, or the whole
frame may have shifted. Views of the same place tell these apart; where there are none, it goes by distance travelled.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import cKDTree

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.trail import powers
from cityvg_ros.geometry.transforms import displacement
from cityvg_ros.mapping.alignment import LEAST_POINTS, tally
from cityvg_ros.mapping.sight import Sight

TRIALS = np.linspace(-0.25, 1.25, 61)  # how much more of the jump the later of two views may need
NO_FIT = 0.55  # the mean error of two views that tell nothing
SHARPNESS = 0.02  # so much more error makes a trial e times less likely
POSE_NOISE = 0.015  # metres
NEAREST, REVISITS = 16, 2


def spread(jump: Array, poses: Array, sight: Callable[[int], Sight], fixed: int) -> Array:
    """(N,) from 0 to 1, for (N, 4, 4) cameras in the order of time. The first `fixed` need none, and the last all."""
    if len(poses) - fixed == 1:
        return np.append(np.zeros(fixed), 1)
    noise = POSE_NOISE / float(displacement(jump @ poses[-1], poses[-1]))
    parts, links = powers(jump, TRIALS), []
    for earlier, later in _pairs(jump, poses, fixed):
        if measured := _difference(sight(earlier), sight(later), parts):
            links.append((earlier, later, measured[0], measured[1] + noise**2))
    way = displacement(poses[fixed + 1 :], poses[fixed:-1]) + 0.01
    way /= way.sum()

    def solve(start: float, known: dict[int, float]) -> Array:
        steps = [(fixed + i, fixed + i + 1, (1 - start) * share, share) for i, share in enumerate(way)]
        return _solve(np.array(links + steps), len(poses), known | dict.fromkeys(range(fixed), 0) | {len(poses) - 1: 1})

    shares = solve(0, {})
    if fixed:
        return shares
    is_tied = any(later == len(poses) - 1 for _, later, _, _ in links)  # else nothing says that all of them are wrong
    return np.ones(len(poses)) if is_tied and shares.min() > 0.6 else solve(0, {0: 0})


def _pairs(jump: Array, poses: Array, fixed: int) -> list[tuple[int, int]]:
    """Each view with the two before it, and with the oldest that look at its place, before or after the jump."""
    ahead = poses[:, :, 3] + 2 * poses[:, :, 2]
    pairs, tree = set(), cKDTree(ahead[:, :3])
    for places in (ahead, ahead @ jump.T):
        nearest = tree.query(places[fixed:, :3], NEAREST, distance_upper_bound=3)[1]
        for later, near in enumerate(np.sort(nearest, 1)[:, :REVISITS].tolist(), fixed):
            pairs |= {(earlier, later) for earlier in (*near, later - 2, later - 1) if 0 <= earlier < later}
    return sorted(pairs, key=lambda pair: pair[::-1])


def _difference(earlier: Sight, later: Sight, parts: Array) -> tuple[float, float] | None:
    """The mean and variance of how much more the later needs."""
    counted = tally([earlier], later, parts @ later.pose)
    error = np.where(counted.compared >= LEAST_POINTS, counted.error / np.maximum(counted.compared, 1), NO_FIT)
    if error.min() >= NO_FIT:
        return None
    chance = np.exp((error.min() - error) / SHARPNESS)
    mean = float(np.average(TRIALS, weights=chance))
    variance = float(np.average((TRIALS - mean) ** 2, weights=chance))
    return (mean, variance) if variance < 0.05 else None  # a bare wall fits all along itself


def _solve(links: Array, count: int, known: dict[int, float]) -> Array:
    """Least squares over rows of two views, their difference and its variance. Rows that fit badly lose their say."""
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
