"""Finds the objects that a noun phrase could mean, from their labels, embeddings and measured colours."""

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
from cityvg_ros.grounding.evidence.attributes import COLORS, Lighting, color_fit, dehazed_colors, falloff
from cityvg_ros.grounding.evidence.embeddings import CameraEvidence, CropEvidence, EmbeddingScores, phrases
from cityvg_ros.grounding.evidence.labels import NARROWER, RELATED, LabelEvidence, label_fit, may_be_a_thing
from cityvg_ros.grounding.evidence.prominence import prominence
from cityvg_ros.grounding.evidence.promotion import Promotion
from cityvg_ros.grounding.evidence.recognition import (
    LOOKS_WEIGHT,
    RECOGNITION,
    Looks,
    Recognizer,
    chances,
    kind_strength,
)
from cityvg_ros.grounding.evidence.rooms import RoomEvidence
from cityvg_ros.language.phrasing import indefinite
from cityvg_ros.language.tree import ROOM, Query
from cityvg_ros.language.words import grouped, listed, noun_of, zones
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.scene.model.landscape import find_wholes
from cityvg_ros.scene.model.scene import Scene, distinct_objects
from cityvg_ros.scene.model.vocabulary import ANYTHING, vocabulary

CACHED_NOUNS = 64  # results that each cache keeps
MIN_PRESENCE = 0.02  # the chance of being of the kind that a candidate needs
MIN_PRESENCE_BY_CROP = 0.3  # the same, where only a picture from afar speaks for it
LANDMARK_PRESENCE = 0.5  # the same, for an ordinary object to stand for a proper name
MIN_STRENGTH = -2.6  # that a camera's object needs to be a candidate
MAX_LOOKS_PRESENCE = 0.9  # the chance of being of the kind that a related label and a picture give at most
KIND_LOOKS_WEIGHT = 0.5  # log-odds of that, per log unit by which the noun fits the picture better than the label
KIND_LOOKS_ODDS = 1.0  # log-odds where both fit alike
PITCH_RELIEF = 1.5  # metres of relief at which a lawn's chance of being a pitch falls to 1/e
LEEWAY = 6.0  # factor by which a weight may trail the best, and the thing still be as likely meant
AERIAL_LEEWAY = 3.0

# The weights of log-likelihoods in a candidate's log weight:
LOOKS_ALONE_WEIGHT = 1.2  # of the description's fit to the picture, if the text says nothing else
COLOR_WEIGHT = 1.0
EXACT_COLOR_WEIGHT = 1.3  # where colours are given
SIZE_WEIGHT = 0.4
GROUND_TRUTH_SIZE_WEIGHT = 0.3  # a further factor, where every box is known to be a whole thing
VOLUME_WEIGHT = 0.75  # a further factor on the log volume, which stands for size among a camera's hypotheses
COLOR_FLOOR = 0.05  # the chance that the speaker is wrong about a colour

# An attribute is contradicted under these:
MIN_COLOR_FIT = 0.03
MIN_AERIAL_COLOR_FIT = 0.08
MIN_EXACT_COLOR_FIT = 0.15  # where colours are given, and for any negated colour
MIN_ATTRIBUTE_GAIN = -1.3  # log units by which the phrase fits a picture better than the noun, less 1 per added word
MIN_CAMERA_COLOR_FIT = 0.3  # for a camera's object, but only if the gain is under the next too
MIN_CAMERA_COLOR_GAIN = -0.7  # log units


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
    leeway: float = LEEWAY
    cues: Array | None = None  # (N, F) by which a camera's were recognised; NaN for any other

    def __getitem__(self, kept: Array) -> Candidates:
        columns: dict[str, Any] = {
            name: each[kept] for name, each in vars(self).items() if isinstance(each, np.ndarray)
        }
        return replace(self, details={word: fit[kept] for word, fit in self.details.items()}, **columns)

    def is_recognised(self, index: int) -> bool:
        """Tell whether a candidate is one that a camera saw, and was judged by its looks."""
        return self.cues is not None and not np.isnan(self.cues[index, 0])

    @staticmethod
    def certain(rows: Array) -> Candidates:
        ones = np.ones(len(rows))
        return Candidates(rows, ones, ones, ones, ones < 0, {})


def is_zone(query: Query) -> bool:
    """Tell whether a noun is a room, a storey or the like, which no picture of a thing can show."""
    return query.target == ROOM or query.target in zones() or query.target in grouped("levels")


def weak_lru_cache(method: Any) -> Callable[..., Any]:
    """Cache a bound method without a reference cycle, which would hold each old scene until a full collection."""
    return lru_cache(CACHED_NOUNS)(partial(method.__func__, weakref.proxy(method.__self__)))


class Evidence:
    """Scores the objects of one scene against noun phrases."""

    def __init__(self, scene: Scene, model: ImageTextModel) -> None:
        self._scene, self._model, self.rooms = scene, model, RoomEvidence(scene)
        self._labels, self._promotion = LabelEvidence(scene, self.rooms), Promotion(scene)
        self.nouns, self.named = self._labels.nouns, self._labels.named
        self._all, self._crops = np.arange(len(scene.objects)), CropEvidence(scene, model)
        self.instances: Callable[[str], Array] = weak_lru_cache(self._find_instances)

    @cached_property
    def _recognizer(self) -> Recognizer | None:
        if not self._scene.seen_by("camera").any():
            return None
        embeddings = CameraEvidence(self._scene, self._model)
        return Recognizer(self._scene, self._model, embeddings, self._promotion, self.rooms)

    @cached_property
    def _dehazed(self) -> Array:
        return dehazed_colors(self._scene)

    def warm(self) -> None:
        _ = self._recognizer, self._dehazed, self._promotion.thing_of, self.rooms.room_of if self.nouns.places else None
        with suppress(ModelError):  # only some queries need the model, and they will say why it is missing
            self._crops.warm()

    def prepare(self, query: Query) -> None:
        if self._recognizer:
            self._recognizer.embeddings.prepare(
                [thing for thing in query.walk() if not (self.named(thing) or is_zone(thing))]
            )

    def _find_instances(self, noun: str) -> Array:
        """Find the scene rows of the things that surely are of a kind."""
        found = self.candidates(Query(noun))
        return np.asarray(found.rows[found.presence > RELATED])

    def labels_instead_of(self, noun: str) -> frozenset[str]:
        """Return the nouns of the listed things' labels, unless one of them fits this noun by the word lists."""
        if self._scene.is_aerial and noun in self.nouns.labels:
            return frozenset()
        return (
            frozenset() if any(label_fit(noun, label) > RELATED for label in self.listed_nouns) else self.listed_nouns
        )

    @cached_property
    def listed_nouns(self) -> frozenset[str]:
        labels, codes = self._scene.labels
        codes = codes[~(self._scene.is_hypothesis | self._scene.is_room)]
        return frozenset(noun_of(labels[code]) for code in np.flatnonzero(np.bincount(codes)).tolist())

    def lacks_landmark(self, query: Query) -> bool:
        return query.named and not (self.candidates(replace(query, relations=[])).presence > LANDMARK_PRESENCE).any()

    def candidates(
        self, query: Query, literal: int = 0, among: Array | None = None, looks: Looks | None = None
    ) -> Candidates:
        """Find the distinct objects that a noun phrase may mean, best first.

        If `literal` objects or more have the noun itself as their label, other labels count for less.
        Landmarks apart, only the ascending rows `among` are looked at.
        """
        scene, rows = self._scene, self._all if among is None else among
        if named := self._labels.named(query):
            return Candidates.certain(np.array(named))
        if query.target == "ground" and scene.is_outdoors:
            query = replace(query, target="land")
        presence, aptness, surest = self._labels.read(query, literal, rows)
        if len(self.rooms.rows) and not query.named:
            is_room = scene.is_room[rows]
            presence[is_room] = self.rooms.presence(query.target)[np.isin(self.rooms.rows, rows[is_room])]
        is_thing = (
            may_be_a_thing(query.target) if query.named else not is_zone(query) and query.target not in self.nouns.rooms
        )
        guessed = False
        if is_thing and surest < RELATED and query.target not in listed("parts"):
            seen_as = self._crops.presence(query.target, rows)
            is_seen = seen_as > MIN_PRESENCE_BY_CROP
            presence, guessed = np.maximum(presence, seen_as * is_seen), bool(is_seen.any())
        pictured, recognizer = (
            np.zeros((len(EmbeddingScores._fields), len(rows))),
            self._recognizer if is_thing else None,
        )
        if recognizer:
            seen = scene.seen_by("camera")[rows]
            proposed, is_candidate = recognizer.propose(query, rows[seen])
            is_candidate &= kind_strength(proposed) > MIN_STRENGTH
            is_candidate |= self._promotion.is_thing[rows[seen]] & (query.target == ANYTHING)
            presence[seen], pictured[:, seen] = is_candidate, proposed
        if scene.is_aerial:
            presence = self._without_parts(rows, self._by_looks(query, rows, presence))
        at = np.flatnonzero(presence > MIN_PRESENCE)
        rows, presence, aptness = rows[at], presence[at], aptness[at]
        strength, size_fit, attributes, description = proposed = EmbeddingScores(*pictured.take(at, 1))
        # A LiDAR track's score says how often it was seen, which tells little of whether it is meant.
        score = np.where(scene.seen_by("lidar", "survey")[rows], np.sqrt(scene.scores[rows]), scene.scores[rows] ** 2)
        strength = np.where(scene.seen_by("camera")[rows], strength, np.log(np.maximum(presence**2 * score, 1e-9)))
        log_suitability, contradicted, details = self._score_attributes(query, rows, attributes, description)
        log_suitability += np.log(aptness)
        log_weight = strength + log_suitability + SIZE_WEIGHT * self._size_prior(query, rows)
        kept = distinct_objects(scene, rows, log_weight, size_fit, self._promotion.are_labelled(query.target, rows))
        if scene.is_given_outdoors and not contradicted[kept].all():  # nothing excuses a wrong colour there
            kept = kept[~contradicted[kept]]
        if recognizer:  # of several views of one thing, the best stays
            rows[kept] = self._promotion.as_listed(rows[kept])
            kept = kept[np.sort(np.unique(rows[kept], return_index=True)[1])]
        found = Candidates(
            rows[kept],
            presence[kept],
            np.exp(log_weight[kept]),
            np.exp(log_suitability[kept]),
            contradicted[kept],
            {word: fit[kept] for word, fit in details.items()},
            bool((aptness < 1)[presence > RELATED].any()),
            guessed,
            AERIAL_LEEWAY if scene.is_aerial else LEEWAY,
        )
        if not (recognizer and (seen := scene.seen_by("camera")[found.rows]).any()):
            return found
        cues = np.full((len(seen), len(RECOGNITION)), np.nan)
        cues[seen] = recognizer.cues(query, found.rows[seen], proposed.at(kept[seen]), looks or {})
        is_certain = ~seen | (self._promotion.is_thing[found.rows] & (query.target == ANYTHING))
        return replace(found, presence=np.where(is_certain, found.presence, chances(cues)), cues=cues)

    def _by_looks(self, query: Query, rows: Array, presence: Array) -> Array:
        """Let the picture say whether a thing with a related label is of the kind, as a lawn may be a pitch."""
        is_water = self._scene.is_in(["water"], rows) & (self._scene.table.column("name")[rows] != "")
        presence = np.where(is_water & (presence < NARROWER), 0, presence)  # a named river is no lake
        at = np.flatnonzero((presence >= RELATED) & (presence < NARROWER))
        gain = self._crops.over_label(query.target, rows[at])
        judged = MAX_LOOKS_PRESENCE * expit(KIND_LOOKS_WEIGHT * gain + KIND_LOOKS_ODDS)
        if vocabulary().kind_of(query.target) in vocabulary().covered_by("pitch"):
            judged *= falloff(self._scene.boxes.size[rows[at], 2], PITCH_RELIEF)
        presence[at] = np.where(np.isnan(gain), presence[at], judged)
        return presence

    def _without_parts(self, rows: Array, presence: Array) -> Array:
        """Rule out a part of something that is as surely of the kind, as a stand is of "the stadium"."""
        (parts, wholes), by_row = self._parts, np.zeros(len(self._all))
        by_row[rows] = presence
        by_row[parts[by_row[wholes] >= by_row[parts]]] = 0
        return by_row[rows]

    @cached_property
    def _parts(self) -> tuple[Array, Array]:
        scene = self._scene
        parts, wholes, relations = find_wholes(scene, np.flatnonzero(scene.seen_by("survey") & scene.boxes.is_outlined))
        return parts[relations == "part_of"], wholes[relations == "part_of"]

    def color_fit(self, words: list[str], rows: Array) -> Array:
        """Score colours both as pictured and without the haze, since people name either, and take the mean."""
        scene = self._scene
        versions = [scene.colors] if self._dehazed is scene.colors else [scene.colors, self._dehazed]
        each = [color_fit(words, rgb.take(rows, 0), Lighting.of(scene)) for rgb in versions]
        return np.asarray((each[0] + each[-1]) / 2)

    def _size_prior(self, query: Query, rows: Array) -> Array:
        """Return the log prior from each object's size: a sliver of a chair is hardly "the chair"."""
        scene, kinds = self._scene, vocabulary().covered_by(query.target)
        usual = np.zeros(len(rows))
        if kinds and not scene.is_outdoors:
            usual = np.minimum(vocabulary().size_fit(scene.boxes.size[rows], kinds).max(1), 0)
            usual *= GROUND_TRUTH_SIZE_WEIGHT if scene.is_ground_truth else 1
        wide = scene.seen_by("lidar", "survey")[rows] & scene.is_in(["building", "ground", "water"], rows)
        wide |= scene.seen_by("survey")[rows] & scene.boxes.is_outlined[rows]
        usual = np.where(wide, prominence(query, scene, rows) / SIZE_WEIGHT, usual) if wide.any() else usual
        return np.where(scene.seen_by("camera")[rows], VOLUME_WEIGHT * np.log(scene.boxes.volume[rows] + 1e-3), usual)

    def _score_attributes(
        self, query: Query, rows: Array, attributes: Array, description: Array
    ) -> tuple[Array, Array, dict[str, Array]]:
        """Score the attributes. Return each object's log suitability, whether it is contradicted, and each fit."""
        scene, (short, full) = self._scene, phrases(query)
        mapped, details = scene.seen_by("camera")[rows], {}
        # Where nothing else is said, the looks were chosen to tell it from the rest.
        is_all = all(relation.type == "with" for relation in query.relations)
        log_suitability = (LOOKS_ALONE_WEIGHT if is_all else LOOKS_WEIGHT) * description
        # Every added word lowers a cosine a little, true or not.
        contradicted = attributes < MIN_ATTRIBUTE_GAIN - (len(short.split()) - len(query.target.split()))
        if words := [word for word in query.attributes if word in COLORS]:
            color = details[" ".join(words)] = self.color_fit(words, rows)
            least = (
                MIN_EXACT_COLOR_FIT
                if scene.is_given_outdoors
                else MIN_AERIAL_COLOR_FIT
                if scene.is_aerial
                else MIN_COLOR_FIT
            )
            log_suitability += (EXACT_COLOR_WEIGHT if scene.is_given_outdoors else COLOR_WEIGHT) * _log_color_fit(color)
            fails_both = (color < MIN_CAMERA_COLOR_FIT) & (attributes < MIN_CAMERA_COLOR_GAIN)
            contradicted |= np.where(mapped, fails_both, color < least)
        for word in query.attributes:
            if word.startswith("not "):  # only a colour can be checked
                details[word] = 1 - self.color_fit([word.removeprefix("not ")], rows)
                log_suitability += _log_color_fit(details[word])
                contradicted |= details[word] < MIN_EXACT_COLOR_FIT
        if not np.isnan(gain := self._crops.description(query, rows)).all():
            details[f"looks like {indefinite(full)}"] = expit(gain)
            log_suitability += LOOKS_WEIGHT * np.nan_to_num(gain - np.nanmedian(gain))
        elif full != query.target and mapped.any():
            details[f"looks like {indefinite(full)}"] = np.where(mapped, expit(description), np.nan)
        return log_suitability, contradicted, details


def _log_color_fit(fit: Array) -> Array:
    return np.asarray(np.log(COLOR_FLOOR + (1 - COLOR_FLOOR) * np.nan_to_num(fit, nan=0.5)))
