"""Which objects could a noun phrase mean? Joins labels, embeddings and measured colour."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.colors import COLORS, color_fit
from cityvg_ros.grounding.embeddings import Embeddings, phrases
from cityvg_ros.grounding.labels import Labels
from cityvg_ros.language.tree import Query
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.scene.overlap import distinct_objects
from cityvg_ros.scene.scene import Scene

MIN_PRESENCE = 0.02
LOOKS_WEIGHT, COLOR_WEIGHT = 0.6, 0.8


@dataclass(frozen=True, eq=False)
class Candidates:
    """Distinct objects, with one entry each in every array."""

    rows: Array  # of the scene
    presence: Array  # the chance that it is a thing of this kind at all
    weight: Array  # how strongly the whole phrase points to it; only ratios matter
    suitability: Array  # the factor of that which is due to the attributes
    contradicted: Array  # bool: it clearly lacks an attribute
    details: dict[str, Array]  # the fit of each attribute, from 0 to 1 or NaN, for the reasons


class Evidence:
    def __init__(self, scene: Scene, model: ImageTextModel) -> None:
        self._scene, self._labels = scene, Labels(scene)
        self.nouns = self._labels.nouns
        self._seen = np.flatnonzero(scene.is_mapped)
        self._embeddings = Embeddings(scene, self._seen, model) if len(self._seen) else None

    def prepare(self, query: Query) -> None:
        if self._embeddings:
            self._embeddings.prepare(list(query.walk()))

    def candidates(self, query: Query) -> Candidates:
        scene, seen = self._scene, self._seen
        presence = self._labels.presence(query)
        strength = np.log(np.maximum(presence**2 * scene.scores, 1e-9))
        attributes, description, size_fit = np.zeros((3, len(presence)))
        if self._embeddings and query.target not in self._labels.named:
            reading = self._embeddings.read(query)
            strength[seen], attributes[seen], description[seen] = (
                reading.strength,
                reading.attributes,
                reading.description,
            )
            size_fit[seen] = reading.size_fit
            # A close match of the whole description also speaks for the kind.
            presence[seen] = expit(1.5 * (reading.strength + 0.5 * np.clip(reading.description, 0, 3)))
        rows = np.flatnonzero(presence > MIN_PRESENCE)
        mapped, attributes, description = scene.is_mapped[rows], attributes[rows], description[rows]

        short, full = phrases(query)
        details = {word: color_fit(word, scene.colors[rows]) for word in query.attributes if word in COLORS}
        log_suitability = LOOKS_WEIGHT * description
        # Every added word lowers a cosine a little, true or not.
        contradicted = attributes < -1.3 - (len(short.split()) - len(query.target.split()))
        if details:
            color = np.max(list(details.values()), 0) ** (
                1 / len(details)
            )  # a mix need not average to any of its colours
            log_suitability += COLOR_WEIGHT * np.log(0.05 + 0.95 * np.nan_to_num(color, nan=0.5))
            contradicted |= np.where(mapped, (color < 0.3) & (attributes < -0.7), color < 0.03)
        for word in query.attributes:
            if word.startswith("not "):  # only a colour can be checked
                known = word[4:] in COLORS
                details[word] = 1 - color_fit(word[4:], scene.colors[rows]) if known else np.full(len(rows), np.nan)
                log_suitability += np.log(0.05 + 0.95 * np.nan_to_num(details[word], nan=0.5))
                contradicted |= details[word] < 0.15
        if full != query.target and mapped.any():
            details[f"looks like {full!r}"] = np.where(mapped, expit(description), np.nan)

        log_weight = strength[rows] + log_suitability
        kept = distinct_objects(scene, rows, log_weight, size_fit[rows])
        return Candidates(
            rows[kept],
            presence[rows[kept]],
            np.exp(log_weight[kept]),
            np.exp(log_suitability[kept]),
            contradicted[kept],
            {word: fit[kept] for word, fit in details.items()},
        )
