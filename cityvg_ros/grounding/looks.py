"""Evidence from the looks of objects that geometry has labelled, as in a survey. The model is used only if needed."""

from __future__ import annotations

import numpy as np
from scipy.special import expit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.colors import COLORS
from cityvg_ros.grounding.embeddings import phrases
from cityvg_ros.language.tree import Query
from cityvg_ros.language.words import split
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.scene.scene import Scene
from cityvg_ros.scene.vocabulary import FROM_ABOVE, SHARPNESS, vocabulary

# What an unknown noun must fit better than, by so much in log-likelihood, to count as seen.
RIVALS = ("building", "parking lot", "lawn", "field", "road", "water", "trees", "car", "sports field")
MARGIN = 3.0
_MEASURED = {*COLORS, "roof", "with", "and", "wall", "empty", "vacant"}  # judged better without a picture


class Looks:
    def __init__(self, scene: Scene, model: ImageTextModel) -> None:
        self._model, self._count = model, len(scene.objects)
        self._rows = np.array([row for row, thing in enumerate(scene.objects) if thing.look is not None], int)
        self._looks = SHARPNESS * np.array([scene.objects[row].look for row in self._rows])

    def presence(self, noun: str) -> Array:
        """(N,) how surely each object is of a kind that no label has."""
        presence = np.zeros(self._count)
        if len(self._rows) and not vocabulary().covered_by(noun):
            fits = self._fits([noun, *RIVALS])
            presence[self._rows] = 0.8 * expit(fits[0] - fits[1:].max(0) - MARGIN + 0.5)
        return presence

    def description(self, query: Query) -> Array:
        """(N,) how much better "building with solar panels" fits than "building", in log units; NaN if not judged."""
        gain, full = np.full(self._count, np.nan), phrases(query)[1]
        if len(self._rows) and {*split(full)} - {*split(query.target)} - _MEASURED:
            described, bare = self._fits([full, query.target])
            gain[self._rows] = described - bare
        return gain

    def _fits(self, nouns: list[str]) -> Array:
        return np.asarray(self._model.embed_phrases([FROM_ABOVE.format(noun) for noun in nouns]) @ self._looks.T)
