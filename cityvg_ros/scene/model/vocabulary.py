"""The kinds of thing that the mapper can name, their typical sizes, and classifying a thing by its look and size."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from scipy.special import softmax

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.boxes import Boxes

ANYTHING = "object"  # the noun of "the thing on the table"
BACKDROP = ("structure", "ground")  # the categories of walls, floors and the like
OUTDOOR_CATEGORIES = ("building", "vegetation", "water")  # for things whose label says nothing of their setting
FROM_ABOVE = "{} seen from above, satellite image"  # the phrase for how a thing looks in a survey
SHARPNESS = 100.0  # turns cosines into log-likelihoods; about the temperature that SigLIP was trained to
SURFACES = ("wall", "floor", "ceiling", "baseboard", "beam", "door frame", "windowsill")  # are never listed as things
SENSOR_SPREAD = 0.25  # log ratio by which a sensor's box is off, on top of the spread of real sizes
SIZE_PADDING = 0.08  # metres that are added to each side before sizes are compared, for the sake of thin things
OTHER_SIZE_PENALTY = 0.5  # log units by which a kind's second size is rarer than its first
MAX_REGULAR_SPREAD = 0.5  # log ratio under which things of a kind are of about one size
MIN_SOLID_WIDTH = 0.2  # metres


class Vocabulary:
    def __init__(self) -> None:
        from cityvg_ros.files import read_bundled  # which needs pydantic, and the GPU's code must import without it

        entries = read_bundled(__package__, "vocabulary.yaml")
        self.names: list[str] = list(entries)
        self.categories: list[str] = [entry.get("category", "object") for entry in entries.values()]
        self.stands = np.array([entry.get("stands", False) for entry in entries.values()])
        self.sizes = np.array([entry["size"] for entry in entries.values()], np.float64)  # (K, 3)
        self.other_sizes = np.array([entry.get("or", entry["size"]) for entry in entries.values()], np.float64)
        self.sigma = np.hypot(np.log([entry["spread"] for entry in entries.values()]), SENSOR_SPREAD)
        self.is_regular = self.stands & (self.sigma < MAX_REGULAR_SPREAD) & (self.sizes[:, 1] >= MIN_SOLID_WIDTH)
        self._kind = {
            word: kind for kind, (name, entry) in enumerate(entries.items()) for word in (name, *entry.get("also", ()))
        }
        self._covered: dict[str, list[int]] = {}
        for kind, (name, entry) in enumerate(entries.items()):
            for word in (name, *entry.get("is", ())):
                self._covered.setdefault(word, []).append(kind)
        self._covered[ANYTHING] = [kind for kind, name in enumerate(self.categories) if name not in BACKDROP]
        self._entries = list(entries.values())

    @property
    def nouns(self) -> set[str]:
        return {*self._kind, *self._covered} - {ANYTHING}

    def kind_of(self, noun: str) -> int | None:
        return self._kind.get(noun)

    def covered_by(self, noun: str) -> list[int]:
        """List the kinds that a noun can mean: "couch" is a sofa, and "seat" also a chair or a stool."""
        kind = self._kind.get(noun)
        return self._covered.get(noun if kind is None else self.names[kind], [])

    def synonyms(self, noun: str) -> list[str]:
        """List all names of a noun's kind, or only the noun if it has none."""
        kind = self._kind.get(noun)
        return [noun] if kind is None else [self.names[kind], *self._entries[kind].get("also", ())]

    def related_to(self, noun: str) -> list[int]:
        """List other kinds that people or the model take for the noun, as a desk for a table."""
        return [self._kind[word] for word in self.trait(noun, "like") or ()]

    def trait(self, noun: str, key: str) -> Any:
        """Return the value of an optional key of the noun's entry, or None."""
        kind = self._kind.get(noun)
        return None if kind is None else self._entries[kind].get(key)

    def category_of(self, noun: str) -> str:
        kind = self._kind.get(noun)
        return "object" if kind is None else self.categories[kind]

    def outdoors_vote(self, label: str) -> int:
        """Return 1 for a kind that stands outdoors, -1 for one that stands indoors, and 0 for any other label."""
        words = label.casefold().replace("_", " ").split()
        for tail in (" ".join(words[start:]) for start in range(len(words))):  # "pallet racks" are racks
            if (noun := tail) in self._kind or (noun := tail.removesuffix("s")) in self._kind:
                return {"outdoors": 1, "anywhere": 0, None: -1}[self.trait(noun, "where")]
        return 0

    def size_fit(self, size: Array, kinds: list[int] | slice = slice(None)) -> Array:
        """Score (N, 3) box sizes by their (N, K) Student-t log-likelihood under each kind; about 0 when typical."""
        fit, other = _size_fit(size, self.sizes[kinds], self.sigma[kinds]), self.other_sizes[kinds]
        if len(twofold := np.flatnonzero((other != self.sizes[kinds]).any(1))):
            second = _size_fit(size, other[twofold], self.sigma[kinds][twofold]) - OTHER_SIZE_PENALTY
            fit[twofold] = np.maximum(fit[twofold], second)
        return fit.T


def _size_fit(size: Array, usual: Array, sigma: Array) -> Array:
    """Return the (K, N) log-likelihoods of (N, 3) sizes under (K, 3) usual ones."""
    sides = np.maximum(size[:, 0], size[:, 1]), np.minimum(size[:, 0], size[:, 1]), size[:, 2]
    dtype = np.result_type(size, np.float32)
    usual, sigma = np.log(usual + SIZE_PADDING).astype(dtype), sigma[:, None].astype(dtype)
    spread = np.ones((len(usual), len(size)), dtype)
    for axis, side in enumerate(sides):
        spread *= 1 + ((np.log(side + SIZE_PADDING) - usual[:, axis, None]) * (0.5 / sigma)) ** 2
    return np.asarray(-2.5 * np.log(spread) - 2 * np.log(sigma / 0.4))


@cache
def vocabulary() -> Vocabulary:
    return Vocabulary()


LEAST_DEPTH = 0.75  # share of its kind's usual width that a box is deepened to
IMPOSSIBLE_FIT = -5.5  # log-likelihood of a size with one side about five times too long or too short
IMPOSSIBLE_PENALTY = 50  # log units
UNSEEN_WEIGHT = 0.5  # log-likelihood per log share of a standing thing's height that was seen
MIN_SEEN_SHARE = 0.2  # a smaller share costs no more


def classify(cosines: Array, size: Array, clearance: Array) -> tuple[Array, Array]:
    """Label things from (N, K) cosines and sizes. Return each one's kind, and the metres to extend it downwards.

    `clearance` is its height over the floor; NaN if that is unknown. A table's legs are often never seen.
    """
    words, drop = vocabulary(), np.fmax(clearance, 0)
    standing = size + drop[:, None] * (0, 0, 1)
    unseen = UNSEEN_WEIGHT * np.log(np.maximum(size[:, 2] / standing[:, 2], MIN_SEEN_SHARE))[:, None]
    fit = np.where(words.stands, words.size_fit(standing) + unseen, words.size_fit(size))
    # The floor around a motorcycle looks like one in a crop, so a size that is far off rules a kind out.
    belief = softmax(SHARPNESS * cosines + fit - IMPOSSIBLE_PENALTY * (fit < IMPOSSIBLE_FIT), 1)
    return belief.argmax(1), drop * (belief @ words.stands > 0.5)


def lowered(box: Boxes, bounds: Array, drop: Array | float) -> tuple[Boxes, Array]:
    down = np.multiply.outer(drop, (0, 0, 1))
    return Boxes(box.center - down / 2, box.size + down, box.yaw), bounds - down[..., None, :] * [[1], [0]]


def deepened(boxes: Boxes, bounds: Array, kinds: Array, seen_from: Array) -> tuple[Boxes, Array]:
    """Grow N boxes away from the camera, which sees only the near side of a chair or a dishwasher.

    They grow to most of their kind's usual width, but to little more than twice what was seen.
    """
    words, sides = vocabulary(), boxes.size[:, :2]
    wanted = LEAST_DEPTH * words.sizes[kinds, 1] * words.is_regular[kinds]
    away = np.tanh(4 * np.einsum("nij,nj->ni", boxes.axes, unit((boxes.center - seen_from)[:, :2])))  # (N, 2)
    gain = np.clip(wanted[:, None] - sides, 0, sides + 0.1) * np.abs(away)
    shift, flat = np.einsum("ni,nij->nj", gain * away / 2, boxes.axes), ((0, 0), (0, 1))
    deeper = Boxes(boxes.center + np.pad(shift, flat), boxes.size + np.pad(gain, flat), boxes.yaw)
    return deeper, bounds + deeper.bounds - boxes.bounds
