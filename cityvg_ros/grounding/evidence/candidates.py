"""Which objects could a noun phrase mean? Joins labels, embeddings and measured colour."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from scipy.special import expit

from cityvg_ros.errors import ModelError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.grounding.evidence.attributes import COLORS, color_fit, true_colors
from cityvg_ros.grounding.evidence.embeddings import SHARPNESS_OF_PRESENCE, Embeddings, Looks, phrases
from cityvg_ros.grounding.evidence.labels import RELATED, Labels, may_be_a_thing
from cityvg_ros.language.tree import Query
from cityvg_ros.language.words import lexicon, listed
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.scene.model.scene import Scene, distinct_objects
from cityvg_ros.scene.model.vocabulary import vocabulary

MIN_PRESENCE = 0.02
PROMINENT_AREA = 1500.0  # square metres
REMEMBERED_NOUNS = 64
LOOKS_WEIGHT, TELLING_LOOKS, COLOR_WEIGHT, SIZE_WEIGHT = 0.6, 1.2, 1.0, 0.4


@dataclass(frozen=True, eq=False)
class Candidates:
    """Distinct objects, with one entry each in every array."""

    rows: Array  # of the scene
    presence: Array  # the chance that it is a thing of this kind at all
    weight: Array  # how strongly the whole phrase points to it; only ratios matter
    suitability: Array  # the factor of that which is due to the attributes
    contradicted: Array  # bool: it clearly lacks an attribute
    details: dict[str, Array]  # the fit of each attribute, from 0 to 1 or NaN, for the reasons
    narrowed: bool = False  # some count for less because of their label's wording
    guessed: bool = False  # no label fits, and a picture from afar is all that speaks for the kind
    leeway: float = 6.0  # the factor by which a weight may trail the best, and the thing still be as likely meant

    @staticmethod
    def certain(rows: Array) -> Candidates:
        ones = np.ones(len(rows))
        return Candidates(rows, ones, ones, ones, ones < 0, {})


def remembered(method: Any) -> Callable[..., Any]:
    """A cache that its owner may keep. In a cycle, the two would hold each old scene until a full collection."""
    return lru_cache(REMEMBERED_NOUNS)(partial(method.__func__, weakref.proxy(method.__self__)))


class Evidence:
    def __init__(self, scene: Scene, model: ImageTextModel) -> None:
        self._scene, self._model, self._labels = scene, model, Labels(scene)
        self.nouns, self.named = self._labels.nouns, self._labels.named
        self._all, self._looked_at = np.arange(len(scene.objects)), Looks(scene, model)
        self.instances: Callable[[str], Array] = remembered(self._find_instances)

    @cached_property
    def _embeddings(self) -> Embeddings | None:
        return Embeddings(self._scene, self._model) if self._scene.seen_by("camera").any() else None

    @cached_property
    def _clear(self) -> Array:
        return true_colors(self._scene)

    def warm(self) -> None:
        _ = self._embeddings, self._clear
        with suppress(ModelError):  # only some queries need the model, and they will say why it is missing
            self._looked_at.warm()

    def prepare(self, query: Query) -> None:
        if self._embeddings:
            self._embeddings.prepare([thing for thing in query.walk() if not self.named(thing)])

    def _find_instances(self, noun: str) -> Array:
        """The scene rows of the things that surely are of a kind."""
        found = self.candidates(Query(noun))
        return np.asarray(found.rows[found.presence > RELATED])

    def lacks_landmark(self, query: Query) -> bool:
        return query.named and not (self.candidates(replace(query, relations=[])).presence > 0.5).any()

    def candidates(self, query: Query, literal: int = 0, among: Array | None = None) -> Candidates:
        """Where `literal` objects or more have the noun itself as their label, other labels count for less.

        Landmarks apart, only the ascending rows `among` are looked at.
        """
        scene, rows = self._scene, self._all if among is None else among
        if named := self._labels.named(query):
            return Candidates.certain(np.array(named))
        if query.target == "ground" and scene.is_outdoors:
            query = replace(query, target="land")
        presence, aptness, surest = self._labels.read(query, literal, rows)
        is_thing = may_be_a_thing(query.target) if query.named else query.target not in lexicon()["zones"]
        guessed = False
        if is_thing and surest < RELATED and query.target not in listed("parts"):
            seen_as = self._looked_at.presence(query.target, rows)
            presence, guessed = np.maximum(presence, seen_as * (seen_as > 0.3)), bool((seen_as > 0.3).any())
        pictured = np.zeros((4, len(rows)))
        if self._embeddings and is_thing:
            likeness = self._embeddings.read(query, rows[seen := scene.seen_by("camera")[rows]])
            pictured[:, seen] = likeness.strength, likeness.size_fit, likeness.attributes, likeness.description
            # A close match of the whole description also speaks for the kind.
            presence[seen] = expit(
                SHARPNESS_OF_PRESENCE * (likeness.strength + 0.5 * np.clip(likeness.description, 0, 3))
            )
        at = np.flatnonzero(presence > MIN_PRESENCE)
        rows, presence, aptness = rows[at], presence[at], aptness[at]
        strength, size_fit, attributes, description = pictured.take(at, 1)
        # A LiDAR track's score says how often it was seen, which tells little of whether it is meant.
        score = np.where(scene.seen_by("lidar", "survey")[rows], np.sqrt(scene.scores[rows]), scene.scores[rows] ** 2)
        strength = np.where(scene.seen_by("camera")[rows], strength, np.log(np.maximum(presence**2 * score, 1e-9)))
        log_suitability, contradicted, details = self._looks(query, rows, attributes, description)
        log_suitability += np.log(aptness)
        log_weight = strength + log_suitability + SIZE_WEIGHT * self._wholeness(query, rows)
        kept = distinct_objects(scene, rows, log_weight, size_fit)
        if scene.is_exact and not contradicted[kept].all():  # nothing excuses a wrong colour there
            kept = kept[~contradicted[kept]]
        return Candidates(
            rows[kept],
            presence[kept],
            np.exp(log_weight[kept]),
            np.exp(log_suitability[kept]),
            contradicted[kept],
            {word: fit[kept] for word, fit in details.items()},
            bool((aptness < 1)[presence > RELATED].any()),
            guessed,
            3.0 if scene.is_aerial else Candidates.leeway,
        )

    def color_fit(self, words: list[str], rows: Array) -> Array:
        """People name a colour as it looks in the picture, or as it would without the haze."""
        scene = self._scene
        versions = [scene.colors] if self._clear is scene.colors else [scene.colors, self._clear]
        fits = [color_fit(words, rgb.take(rows, 0), scene.is_exact, scene.is_aerial) for rgb in versions]
        return np.asarray((fits[0] + fits[-1]) / 2)

    def _wholeness(self, query: Query, rows: Array) -> Array:
        """In log units: a sliver of a chair is hardly the chair. The likeness of a mapped one has its size prior."""
        scene, kinds = self._scene, vocabulary().covered_by(query.target)
        usual = np.zeros(len(rows))
        if kinds and not scene.is_outdoors:
            usual = np.minimum(vocabulary().size_fit(scene.boxes.size[rows], kinds).max(1), 0)
            usual *= 0.3 if scene.is_certain else 1
        bridges = ["structure"] * (vocabulary().kind_of("bridge") in kinds)
        wide = scene.seen_by("lidar", "survey")[rows] & scene.is_in(["building", "ground", "water", *bridges], rows)
        usual = np.where(wide, _prominence(query, scene.boxes[rows]), usual) if wide.any() else usual
        return np.where(scene.seen_by("camera")[rows], 0.75 * np.log(scene.boxes.volume[rows] + 1e-3), usual)

    def _looks(
        self, query: Query, rows: Array, attributes: Array, description: Array
    ) -> tuple[Array, Array, dict[str, Array]]:
        """The log of each object's suitability, whether it is contradicted, and the details."""
        scene, (short, full) = self._scene, phrases(query)
        mapped, details = scene.seen_by("camera")[rows], {}
        # Where nothing else is said, the looks were chosen to tell it from the rest.
        is_all = all(relation.type == "with" for relation in query.relations)
        log_suitability = (TELLING_LOOKS if is_all else LOOKS_WEIGHT) * description
        # Every added word lowers a cosine a little, true or not.
        contradicted = attributes < -1.3 - (len(short.split()) - len(query.target.split()))
        if words := [word for word in query.attributes if word in COLORS]:
            color = details[" ".join(words)] = self.color_fit(words, rows)
            weight, least = (1.3, 0.15) if scene.is_exact else (COLOR_WEIGHT, 0.08 if scene.is_aerial else 0.03)
            log_suitability += weight * np.log(0.05 + 0.95 * np.nan_to_num(color, nan=0.5))
            contradicted |= np.where(mapped, (color < 0.3) & (attributes < -0.7), color < least)
        for word in query.attributes:
            if word.startswith("not "):  # only a colour can be checked
                details[word] = 1 - self.color_fit([word.removeprefix("not ")], rows)
                log_suitability += np.log(0.05 + 0.95 * np.nan_to_num(details[word], nan=0.5))
                contradicted |= details[word] < 0.15
        if not np.isnan(gain := self._looked_at.description(query, rows)).all():
            details[f"looks like {full!r}"] = expit(gain)
            log_suitability += LOOKS_WEIGHT * np.nan_to_num(gain - np.nanmedian(gain))
        elif full != query.target and mapped.any():
            details[f"looks like {full!r}"] = np.where(mapped, expit(description), np.nan)
        return log_suitability, contradicted, details


def _prominence(query: Query, boxes: Boxes) -> Array:
    """In log units. Of a city's many buildings and lawns, people name those that stand out, also among small ones."""
    area, said = (boxes.area + 1) / PROMINENT_AREA, set(query.attributes)
    if said & {"small", "alone"} and "large" not in said:
        return np.asarray(5 * np.log(area / (area + 0.6)) - 3 * np.log1p(area / 1.5))
    slope = 2 if "large" in said else 0.6
    sloping = np.log1p(boxes.size[:, 2]) * (vocabulary().kind_of(query.target) == vocabulary().kind_of("pitch"))
    return np.asarray(2 * np.log(area / (area + 1)) + slope * np.log(area) - 3 * sloping)
