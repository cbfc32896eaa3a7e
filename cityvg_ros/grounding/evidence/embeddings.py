"""Evidence from image-text embeddings: for objects that a camera mapped, and for those that geometry labelled.

The model is used only if needed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.evidence.attributes import COLORS, HUES, SHAPES, is_measure
from cityvg_ros.language.tree import ROW, Query, Relation
from cityvg_ros.language.words import split
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import FROM_ABOVE, SHARPNESS, vocabulary
from cityvg_ros.threads import one_blas_thread, share

# An object's strength for a noun, in log units, is the log of the noun's share among all kinds, plus these two weighted
# terms, less the strength that the best of the map's objects reaches by chance.
LIKENESS_WEIGHT = 0.3  # of the noun's log-likelihood
SCORE_WEIGHT = 1.4  # of the log of the object's score
UNKNOWN_SIZE_FIT = -1.5  # log-likelihood that stands in for the size prior of a noun outside the vocabulary
CHANCE_STRENGTH = -2.54  # log units: the strength that one unrelated hypothesis reaches by chance
CHANCE_TAIL = 0.45  # log units: the scale of the exponential tail of that strength
MIN_HYPOTHESES = 40  # a smaller map is judged as if it had this many
RELATED_KIND = 0.3  # the chance that a thing of a related kind is called by the noun
MAX_ATTRIBUTES = 5  # adjectives in a phrase that is embedded
MAX_PARTS = 3  # things after "with" in such a phrase
BLOCK = 512  # objects whose products stay in a core's cache


class EmbeddingScores(NamedTuple):
    strength: Array  # (N,) ranks the objects as whole things of the noun's kind, in log units
    size_fit: Array  # (N,) log-likelihood of its size for that kind
    attributes: Array  # (N,) how much better "red crate" fits than "crate", in log units; 0 with no attributes
    description: Array  # (N,) the same for "red crate with plastic bag"

    def at(self, rows: Array) -> EmbeddingScores:
        return EmbeddingScores(*(column[rows] for column in self))


def is_look(relation: Relation) -> bool:
    """Tell whether only a picture can judge a relation, as "with chrome legs", but not "with a lamp"."""
    return relation.type == "with" and not relation.negated and not vocabulary().covered_by(relation.anchors[0].target)


def phrases(query: Query) -> tuple[str, str]:
    """Return two phrases to embed: the noun with its visible attributes, and that with what the thing has or holds."""
    looks = [word for word in query.attributes if word in SHAPES or not (is_measure(word) or word.startswith("not "))]
    short = " ".join([*looks[:MAX_ATTRIBUTES], query.target])
    held = [r.anchors[0] for r in query.relations if r.type == "with" and r.anchors and not r.negated]
    held = [next(islice(part.walk(), 1, None), part) if part.target == ROW else part for part in held]  # rows of cars
    parts = [phrases(part)[0] + ("s" if part.plural and not part.target.endswith("s") else "") for part in held]
    return short, f"{short} with {' and '.join(parts[:MAX_PARTS])}" if parts else short


class ObjectVectors:
    """One vector each for some of a scene's objects."""

    def __init__(self, has: Array, vectors: Array) -> None:
        self.place, self._vectors = np.cumsum(has) - 1, vectors  # (N,) where each is in (M, D)

    def times(self, others: Array, rows: Array) -> Array:
        """Compute the (K, R) products of (K, D) others with the vectors of these objects."""
        at, out = self.place[rows], np.empty((len(others), len(rows)), np.float32)
        is_all = len(at) == len(self._vectors)  # and so in order, which spares a copy

        def work(part: slice) -> None:
            for block in _blocks(part, len(at)):
                vectors = self._vectors[block if is_all else at[block]]
                out[:, block] = [vectors @ other for other in others]

        with one_blas_thread():
            share(work, len(at), 8 * BLOCK)
        return out


class CameraEvidence:
    """Scores a camera's objects against phrases by their embeddings. All `rows` must be in ascending order."""

    def __init__(self, scene: Scene, model: ImageTextModel) -> None:
        self._model, self._scene, rows, kinds = model, scene, np.flatnonzero(scene.seen_by("camera")), model.kinds
        vectors = np.empty((len(rows), kinds.shape[1]), np.float32)
        self._embeddings, sizes = (
            ObjectVectors(scene.seen_by("camera"), vectors),
            scene.boxes.size[rows].astype(np.float32),
        )
        self._cosines, self._rivals = np.empty((len(kinds), len(rows)), np.float32), np.empty(len(rows))

        def work(part: slice) -> None:
            for block in _blocks(part, len(rows)):
                vectors[block] = SHARPNESS * scene.table.vectors("embedding", rows[block])
                self._cosines[:, block] = cosines = kinds @ vectors[block].T
                self._rivals[block] = _log_sum(cosines + vocabulary().size_fit(sizes[block]).T)

        with one_blas_thread():
            share(work, len(rows), 8 * BLOCK)
        self._by_chance = best_by_chance(count_hypotheses(scene.picked_from or scene))

    def prepare(self, queries: list[Query]) -> None:
        """Embed in one batch every phrase that `read` will need."""
        unknown = [query.target for query in queries if not vocabulary().covered_by(query.target)]
        self._model.embed_phrases(
            unknown + [phrase for query in queries for phrase in phrases(query) if phrase != query.target]
        )

    def read(self, query: Query, rows: Array) -> EmbeddingScores:
        words, noun, at = vocabulary(), query.target, self._embeddings.place[rows]
        kinds, rivals, (short, full) = words.covered_by(noun), self._rivals[at], phrases(query)
        asked = [text for text in dict.fromkeys([noun, short, full]) if text != noun or not kinds]
        fits = {}
        if asked:
            fits = dict(zip(asked, self._embeddings.times(self._model.embed_phrases(asked), rows), strict=True))
        if kinds:
            related, sizes = words.related_to(noun), self._scene.boxes.size[rows].astype(np.float32)
            cosines, size_fits = self._cosines[kinds].take(at, 1), words.size_fit(sizes, kinds).T  # (K, R)
            size_fit, own = size_fits.max(0), words.kind_of(noun)
            # A sofa passes for a chair only if it is about as small as one.
            alike = self._cosines[related].take(at, 1) + np.minimum(words.size_fit(sizes, related).T, size_fit)
            likeness = _log_sum(np.vstack([cosines + size_fits, alike + math.log(RELATED_KIND)]))
            among_kinds = np.minimum(likeness - rivals, 0)
            bare = cosines.max(0) if own is None else self._cosines[own, at]
        else:
            bare, size_fit = fits[noun], np.zeros(len(rows))
            likeness = bare + UNKNOWN_SIZE_FIT
            among_kinds = likeness - np.logaddexp(likeness, rivals)
        log_scores = np.log(self._scene.scores[rows])
        strength = among_kinds + LIKENESS_WEIGHT * likeness + SCORE_WEIGHT * log_scores - self._by_chance
        return EmbeddingScores(strength, size_fit, *(fits.get(text, bare) - bare for text in (short, full)))


def count_hypotheses(scene: Scene) -> int:
    """Count a camera's hypotheses, whether or not they are among the scene's objects."""
    return len(scene.hypotheses) or int(scene.is_hypothesis.sum() or scene.seen_by("camera").sum())


def best_by_chance(hypotheses: int) -> float:
    """Return the expected best strength of so many unrelated hypotheses, which grows with the log of their number."""
    return CHANCE_STRENGTH + CHANCE_TAIL * math.log(max(hypotheses, MIN_HYPOTHESES))


def _blocks(part: slice, count: int) -> list[slice]:
    stop = min(part.stop, count)
    return [slice(start, min(start + BLOCK, stop)) for start in range(part.start, stop, BLOCK)]


def _log_sum(logs: Array) -> Array:
    """Compute log-sum-exp over the first axis, several times as fast as scipy does."""
    most = logs.max(0)
    return np.asarray(most + np.log(np.exp(np.maximum(logs - most, -60)).sum(0)))


# The kinds that an unknown noun must fit better than, to count as seen.
AERIAL_RIVALS = ("building", "parking lot", "lawn", "field", "road", "water", "trees", "car", "sports field")
STREET_RIVALS = ("building", "tree", "bush", "fence", "pole", "sign", "car", "truck", "person", "street")
RIVAL_MARGIN = 4.0  # log-likelihood by which it must beat them
MAX_CROP_PRESENCE = 0.8  # the most that a picture from afar can prove, as a chance
# Judged better without a picture. Hues are not: haze all but takes them away.
_MEASURED = {*(COLORS - {*HUES}), "roof", "with", "and", "wall", "empty", "vacant"}


@dataclass(frozen=True, eq=False)
class _CropView:
    """The objects that were pictured from one angle, and the words that suit it."""

    scene: Scene
    has: Array  # (N,) bool
    phrase: str
    rivals: tuple[str, ...]

    @cached_property
    def looks(self) -> ObjectVectors:
        return ObjectVectors(self.has, SHARPNESS * self.scene.table.vectors("look", np.flatnonzero(self.has)))


class CropEvidence:
    """Scores objects that geometry labelled, from a survey or a LiDAR, by the embeddings of their crops."""

    def __init__(self, scene: Scene, model: ImageTextModel) -> None:
        self._model, has_look = model, scene.table.has("look")
        angles = (
            _CropView(scene, has_look & scene.seen_by("survey"), FROM_ABOVE, AERIAL_RIVALS),
            _CropView(scene, has_look & scene.seen_by("lidar"), "{}", STREET_RIVALS),
        )
        self._angles = [angle for angle in angles if angle.has.any()]

    def warm(self) -> None:
        for angle in self._angles:
            self._fits(angle, [*angle.rivals], np.empty(0, int))

    def presence(self, noun: str, rows: Array) -> Array:
        """Score the chance that each of these objects is of a kind that no label has."""
        presence = np.zeros(len(rows))
        for angle in () if vocabulary().covered_by(noun) else self._angles:
            fits = self._fits(angle, [noun, *angle.rivals], rows[has := angle.has[rows]])
            presence[has] = MAX_CROP_PRESENCE * expit(fits[0] - fits[1:].max(0) - RIVAL_MARGIN)
        return presence

    def over_label(self, noun: str, rows: Array) -> Array:
        """Score in log units how much better a noun fits each of these than its own label does; NaN if not judged."""
        gain = np.full(len(rows), np.nan)
        for angle in self._angles:
            if (has := angle.has[rows]).any():
                labels, codes = angle.scene.labels
                own, which = np.unique(codes[rows[has]], return_inverse=True)
                fits = self._fits(angle, [noun, *(labels[code] for code in own)], rows[has])
                gain[has] = fits[0] - fits[1 + which, np.arange(len(which))]
        return gain

    def description(self, query: Query, rows: Array) -> Array:
        """Score in log units how much better "building with solar panels" fits than "building"; NaN if not judged."""
        gain, full = np.full(len(rows), np.nan), phrases(query)[1]
        for angle in self._angles:
            unseen = _MEASURED - COLORS if angle.phrase == FROM_ABOVE else _MEASURED  # haze hides a shade from a mean
            if {*split(full)} - {*split(query.target)} - unseen and (has := angle.has[rows]).any():
                described, bare = self._fits(angle, [full, query.target], rows[has])
                gain[has] = described - bare
        return gain

    def _fits(self, angle: _CropView, nouns: list[str], rows: Array) -> Array:
        return angle.looks.times(self._model.embed_phrases([angle.phrase.format(noun) for noun in nouns]), rows)
