"""Attributes and places that are judged by comparing candidates with each other: tallest, leftmost, closest."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes

MAX_RIVALS = 64


def _bulk(boxes: Boxes) -> Array:
    return np.asarray(np.log(boxes.size + 0.1).sum(-1) / 2)


def _length(boxes: Boxes) -> Array:
    return np.asarray(np.log(boxes.size[:, :2].max(-1) + 0.05))


def _height(boxes: Boxes) -> Array:
    return np.asarray(np.log(boxes.size[:, 2] + 0.05))


# Each gives a key that is least for the candidate that suits the word best. A difference of 0.1 is just clear.
MEASURES: dict[str, Callable[[Boxes], Array]] = {
    "large": lambda boxes: -_bulk(boxes),
    "small": _bulk,
    "tall": lambda boxes: -_height(boxes),
    "short": lambda boxes: _height(boxes) + 0.3 * _length(boxes),
    "long": lambda boxes: -_length(boxes),
    "narrow": _length,
    "high": lambda boxes: -boxes.center[:, 2],
    "low": lambda boxes: boxes.center[:, 2],
}


def ranks_at(key: Array, softness: float, belief: Array, rank: int = 1) -> Array:
    """The chance that exactly `rank` - 1 real candidates have a lower key than each one.

    `belief` is the chance that a candidate is real, so a doubtful one in front costs little.
    """
    plausible = np.flatnonzero(belief > 0.05)
    rivals = plausible[np.argsort(key[plausible], kind="stable")[:MAX_RIVALS]]
    ahead = 0.98 * belief[rivals] * expit((key[:, None] - key[rivals]) / softness)  # (N, R)
    ahead[rivals, np.arange(len(rivals))] = 0
    counts = np.zeros((rank, len(key)))  # the chance of each number of rivals ahead
    counts[0] = 1
    for chance in ahead.T:
        counts[1:] = counts[1:] * (1 - chance) + counts[:-1] * chance
        counts[0] *= 1 - chance
    return np.asarray(counts[-1])
