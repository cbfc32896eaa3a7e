"""Evidence from the looks of objects that geometry has labelled, from the air or from the street.

The model is used only if needed.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.colors import COLORS, HUES
from cityvg_ros.grounding.embeddings import phrases
from cityvg_ros.language.tree import Query
from cityvg_ros.language.words import split
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.scene.scene import Scene
from cityvg_ros.scene.vocabulary import FROM_ABOVE, SHARPNESS, vocabulary

# What an unknown noun must fit better than, by so much in log-likelihood, to count as seen.
RIVALS = ("building", "parking lot", "lawn", "field", "road", "water", "trees", "car", "sports field")
STREET_RIVALS = ("building", "tree", "bush", "fence", "pole", "sign", "car", "truck", "person", "street")
MARGIN = 4.0
# Judged better without a picture. Hues are not: haze all but takes them away.
_MEASURED = {*(COLORS - {*HUES}), "roof", "with", "and", "wall", "empty", "vacant"}


class _Angle(NamedTuple):
    """The objects that were pictured from one angle, and the words that suit it."""

    rows: list[int]
    looks: Array
    phrase: str
    rivals: tuple[str, ...]


class Looks:
    def __init__(self, scene: Scene, model: ImageTextModel) -> None:
        self._model, self._count = model, len(scene.objects)
        self._angles = []
        for from_above, phrase, rivals in ((True, FROM_ABOVE, RIVALS), (False, "{}", STREET_RIVALS)):
            looks = {
                row: thing.look
                for row, thing in enumerate(scene.objects)
                if thing.look is not None and (thing.seen_from is None) == from_above
            }
            if looks:
                self._angles.append(_Angle(list(looks), SHARPNESS * np.array([*looks.values()]), phrase, rivals))

    def presence(self, noun: str) -> Array:
        """(N,) how surely each object is of a kind that no label has."""
        presence = np.zeros(self._count)
        for angle in () if vocabulary().covered_by(noun) else self._angles:
            fits = self._fits(angle, [noun, *angle.rivals])
            presence[angle.rows] = 0.8 * expit(fits[0] - fits[1:].max(0) - MARGIN)
        return presence

    def description(self, query: Query) -> Array:
        """(N,) how much better "building with solar panels" fits than "building", in log units; NaN if not judged."""
        gain, full = np.full(self._count, np.nan), phrases(query)[1]
        for angle in self._angles if {*split(full)} - {*split(query.target)} - _MEASURED else ():
            described, bare = self._fits(angle, [full, query.target])
            gain[angle.rows] = described - bare
        return gain

    def _fits(self, angle: _Angle, nouns: list[str]) -> Array:
        return np.asarray(self._model.embed_phrases([angle.phrase.format(noun) for noun in nouns]) @ angle.looks.T)
