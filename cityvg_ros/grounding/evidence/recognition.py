"""The chance that a camera's candidate is a whole thing of a noun's kind, and no piece or echo of another.

It is a logistic model. `benchmarks/fit_answers.py` fits its weights to tours of two simulated buildings (AWS
RoboMaker's small house and small warehouse, by Amazon, MIT No Attribution).
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import bounds_overlap, bounds_volume, grown
from cityvg_ros.grounding.evidence.embeddings import UNKNOWN_SIZE_FIT, CameraEvidence, EmbeddingScores, best_by_chance
from cityvg_ros.grounding.evidence.promotion import Promotion
from cityvg_ros.grounding.evidence.rooms import RoomEvidence
from cityvg_ros.language.tree import Query
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.scene.model.scene import MARGIN, Scene
from cityvg_ros.scene.model.vocabulary import vocabulary

Looks = Mapping[int, Array]  # by scene row: the embedding from a second look

RECOGNITION = {  # log-odds per unit of each cue
    "bias": -0.51,
    "strength": 1.03,  # of its best view
    "size fit": 0.3,
    "labelled": 1.3,  # it is a thing whose label the noun covers
    "related": 1.07,  # it is a thing whose label is often said for the noun, as "cabinet" is for a wardrobe
    "echo": -0.21,  # the strength by which it trails a candidate near it
    "volume": -0.17,  # in log cubic metres
    "second look": 0.67,  # what that adds to its likeness
    "out of place": -2.5,  # it belongs in another kind of room; set by hand, as neither building has a bathroom
}
LOOKS_WEIGHT = 0.6  # of the description's fit to a picture, in log weight
DESCRIPTION_GAIN = 0.5  # strength that the kind gains, per log unit by which the whole description fits better
MAX_DESCRIPTION_GAIN = 3  # log units of that fit which count
COMPARED_STRENGTHS = (-5, 4)  # between which the two looks are compared
USUAL_SCORE = 0.4  # of a hypothesis, at which they are
LARGE_MAP = 1000  # hypotheses
USUAL_GAIN = -0.5  # log units that a second look adds on average, since its crops are wider
MAX_GAIN = 2.0  # log units of it that count, since a wide crop may show such a thing beside the candidate
MAX_COMPARED = 48  # best candidates that are compared with their neighbours
ECHO_REACH = 0.6  # metres within which a close-up shows a neighbour too, so that the floor by a sofa passes for one
LABEL_LEAD = 2.0  # strength that a label counts for, when two candidates are compared
RELATED_SIZE_FIT = -1.5  # under which a related label does not count, so that a long sofa is no chair
MAX_LAG = 4.0  # strength by which a candidate counts as trailing another, at most


def kind_strength(scores: EmbeddingScores) -> Array:
    """Return the strengths with what a close match of the whole description adds to them."""
    return np.asarray(scores.strength + DESCRIPTION_GAIN * np.clip(scores.description, 0, MAX_DESCRIPTION_GAIN))


def chances(cues: Array) -> Array:
    return np.asarray(expit(cues @ np.array([*RECOGNITION.values()])))


def presence_in_a_large_map(presence: float, hypotheses: int) -> float:
    """Convert the chance that an object is of a kind to what it would be among at least `LARGE_MAP` hypotheses."""
    rise = max(best_by_chance(LARGE_MAP) - best_by_chance(hypotheses), 0)
    return float(expit(logit(presence) - RECOGNITION["strength"] * rise))


@dataclass(frozen=True, eq=False)
class Recognizer:
    scene: Scene
    model: ImageTextModel
    embeddings: CameraEvidence
    promotion: Promotion
    rooms: RoomEvidence

    def propose(self, query: Query, rows: Array) -> tuple[EmbeddingScores, Array]:
        """Score a camera's objects, whose rows ascend, and tell which are candidates.

        A thing whose label fits counts as its best view does. Any other hypothesis is a candidate of its own.
        """
        scores, promotion = self.embeddings.read(query, rows), self.promotion
        merit = scores.strength + LOOKS_WEIGHT * scores.description
        best = promotion.best_views(rows, merit, promotion.are_labelled(query.target, rows))
        return scores.at(best), best >= 0

    def cues(self, query: Query, rows: Array, proposed: EmbeddingScores, looks: Looks) -> Array:
        """Return the (N, len(RECOGNITION)) cues of distinct candidates, as they are listed."""
        is_labelled, gains = self.promotion.are_labelled(query.target, rows), np.full(len(rows), np.nan)
        kinds, sizes = vocabulary().covered_by(query.target), self.scene.boxes.size[rows]
        for at in np.flatnonzero(np.isin(rows, [*looks])):
            gains[at] = self._gain_by(looks[rows[at]], query, rows[at])
        strength, bounds = kind_strength(proposed), grown(self.scene.bounds[rows], MARGIN)
        rank, echo = strength + LABEL_LEAD * is_labelled, np.zeros(len(rows))
        top = np.argsort(-rank)[:MAX_COMPARED]
        is_near = bounds_overlap(bounds[top, None], grown(bounds[top], ECHO_REACH)) > 0
        echo[top] = (is_near * np.clip(rank[top] - rank[top, None], 0, MAX_LAG)).max(1)
        # The field lists nothing, so a region counts as a thing if no better one is near it.
        is_labelled = is_labelled | (self.promotion.have_label(query.target, rows) & (echo == 0))
        size_fit = vocabulary().size_fit(sizes, kinds).max(1) if kinds else np.full(len(rows), UNKNOWN_SIZE_FIT)
        return np.column_stack([
            np.ones(len(rows)),
            strength,
            size_fit.clip(-5, 0),
            is_labelled,
            self.promotion.are_related(query.target, rows) & (size_fit > RELATED_SIZE_FIT),
            echo,
            np.log(bounds_volume(bounds)).clip(-5, 1),
            np.nan_to_num(gains - USUAL_GAIN).clip(max=MAX_GAIN),
            self.rooms.is_out_of_place(query.target, rows),
        ])  # fmt: skip

    def _gain_by(self, look: Array, query: Query, row: int) -> float:
        """Return how much more an object looks like the phrase at a second look than it did to the mapper."""
        thing = self.scene.objects[row]
        both = Scene(
            [replace(thing, embedding=each, score=USUAL_SCORE) for each in (look, thing.embedding)],
            picked_from=self.scene,
        )
        now, before = kind_strength(CameraEvidence(both, self.model).read(query, np.arange(2))).clip(
            *COMPARED_STRENGTHS
        )
        return float(now - before)
