"""Which kind of the vocabulary a thing that a camera saw is, and whether its box reaches the floor."""

from __future__ import annotations

import numpy as np
from scipy.special import softmax

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.scene.vocabulary import SHARPNESS, vocabulary

IMPOSSIBLE_FIT = -5.5  # one side about five times too long or too short


def classify(cosines: Array, size: Array, clearance: Array) -> tuple[Array, Array]:
    """From (N, K) cosines with the kinds: each thing's kind, and the metres by which to extend it downwards.

    `clearance` is its height over the floor; NaN if that is unknown. A table's legs are often never seen.
    """
    words, drop = vocabulary(), np.fmax(clearance, 0)
    standing = size + drop[:, None] * (0, 0, 1)
    unseen = 0.5 * np.log(np.maximum(size[:, 2] / standing[:, 2], 0.2))[:, None]
    fit = np.where(words.stands, words.size_fit(standing) + unseen, words.size_fit(size))
    # The floor around a motorcycle looks like one in a crop, so a size that is far off rules a kind out.
    belief = softmax(SHARPNESS * cosines + fit - 50 * (fit < IMPOSSIBLE_FIT), 1)
    return belief.argmax(1), drop * (belief @ words.stands > 0.5)


def lowered(box: Boxes, bounds: Array, drop: float) -> tuple[Boxes, Array]:
    down = np.array([0, 0, drop])
    return Boxes(box.center - down / 2, box.size + down, box.yaw), bounds - down * [[1], [0]]
