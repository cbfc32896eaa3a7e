"""Classifies clusters by their descriptors with a small perceptron, which `benchmarks/fit_street.py` has fitted."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import numpy as np

from cityvg_ros.geometry.arrays import Array

VEHICLES = ("car", "van", "truck", "trailer")
MOVABLE = (*VEHICLES, "person", "motorcycle")
FIXED = ("", "pole", "tree", "bush", "fence", "building")  # "" is clutter, a fragment or a mixture
KINDS = (*MOVABLE, *FIXED)
WEIGHTS = Path(__file__).with_name("classifier.npz")
BATCH = 16  # rows in one product, which is too few for BLAS to wake its threads


@cache
def _layers() -> list[Array]:
    """Return each layer's (inputs + 1, outputs) weights, of which the last row is the bias."""
    with np.load(WEIGHTS) as file:
        return [file[name].astype(np.float32) for name in file.files]


def classify(descriptors: Array) -> Array:
    """Return the (C, len(KINDS)) probabilities of (C, D) descriptors."""
    values = np.pad(descriptors, ((0, -len(descriptors) % BATCH), (0, 0))).reshape(-1, BATCH, descriptors.shape[1])
    for depth, layer in enumerate(_layers()):
        values = (np.maximum(values, 0) if depth else values) @ layer[:-1] + layer[-1]
    odds = np.exp(values - values.max(-1, keepdims=True)).reshape(-1, len(KINDS))[: len(descriptors)]
    return np.asarray(odds / odds.sum(1, keepdims=True))
