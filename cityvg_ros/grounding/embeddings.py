"""Evidence from image-text embeddings, for objects that a camera saw."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy.special import logsumexp

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.measures import SHAPES, is_measure
from cityvg_ros.language.tree import ROW, Query, Relation
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.scene.scene import Scene
from cityvg_ros.scene.vocabulary import SHARPNESS, vocabulary

# Strength = log(the noun's share among all kinds) + LIKENESS * log-likelihood + WHOLENESS * log(score) - a bar.
LIKENESS, WHOLENESS = 0.3, 1.4
UNKNOWN_SIZE_FIT = -1.5  # stands in for the size prior of a noun outside the vocabulary
RELATED_KIND = 0.3
MAX_ATTRIBUTES, MAX_PARTS = 5, 3


@dataclass(frozen=True, eq=False)
class Likeness:
    strength: Array  # (N,) log-odds that each object is a whole thing of the noun's kind
    size_fit: Array  # (N,) log-likelihood of its size for that kind
    attributes: Array  # (N,) how much better "red crate" fits than "crate", in log units; 0 with no attributes
    description: Array  # (N,) the same for "red crate with plastic bag"


def is_look(relation: Relation) -> bool:
    """ "With chrome legs" is for the picture alone to judge; "with a lamp" is for the map too."""
    return relation.type == "with" and not relation.negated and not vocabulary().covered_by(relation.anchors[0].target)


def phrases(query: Query) -> tuple[str, str]:
    """The noun with the attributes that a picture can judge, and that with what the thing has or holds."""
    looks = [word for word in query.attributes if word in SHAPES or not (is_measure(word) or word.startswith("not "))]
    short = " ".join([*looks[:MAX_ATTRIBUTES], query.target])
    held = [r.anchors[0] for r in query.relations if r.type == "with" and r.anchors and not r.negated]
    held = [next(islice(part.walk(), 1, None), part) if part.target == ROW else part for part in held]  # rows of cars
    parts = [phrases(part)[0] + "s" * (part.plural and not part.target.endswith("s")) for part in held]
    return short, " with ".join([short, *[" and ".join(parts[:MAX_PARTS])] * bool(parts)])


class Embeddings:
    def __init__(self, scene: Scene, rows: Array, model: ImageTextModel) -> None:
        self._model, self._scores = model, scene.scores[rows]
        self._embeddings = SHARPNESS * np.array([scene.objects[row].embedding for row in rows])  # (N, D)
        self._cosines = self._embeddings @ model.kinds.T  # (N, K)
        self._size_fit = vocabulary().size_fit(scene.boxes.size[rows])
        self._kinds = self._cosines + self._size_fit  # log-likelihoods
        self._rivals = logsumexp(self._kinds, 1)
        # The more hypotheses there are, the better the best of them resembles anything by chance.
        self._bar = 0.5 + 0.45 * np.log(np.clip((scene.picked_from or scene).is_mapped.sum(), 40, 1200) / 860)

    def prepare(self, queries: list[Query]) -> None:
        """Embed in one batch every phrase that `read` will need."""
        unknown = [query.target for query in queries if not vocabulary().covered_by(query.target)]
        self._model.embed_phrases(
            unknown + [phrase for query in queries for phrase in phrases(query) if phrase != query.target]
        )

    def read(self, query: Query) -> Likeness:
        words, noun = vocabulary(), query.target
        if kinds := words.covered_by(noun):
            related = words.related_to(noun)
            size_fit = self._size_fit[:, kinds].max(1)
            # A sofa passes for a chair only if it is about as small as one.
            alike = self._cosines[:, related] + np.minimum(self._size_fit[:, related], size_fit[:, None])
            likeness = logsumexp(np.hstack([self._kinds[:, kinds], alike + np.log(RELATED_KIND)]), 1)
            share = np.minimum(likeness - self._rivals, 0)
            own = words.kind_of(noun)
            bare = self._cosines[:, kinds].max(1) if own is None else self._cosines[:, own]
        else:
            bare, size_fit = self._cosine(noun), np.zeros(len(self._scores))
            likeness = bare + UNKNOWN_SIZE_FIT
            share = likeness - np.logaddexp(likeness, self._rivals)
        strength = share + LIKENESS * likeness + WHOLENESS * np.log(self._scores) - self._bar
        return Likeness(
            strength,
            size_fit,
            *(bare * 0 if phrase == noun else self._cosine(phrase) - bare for phrase in phrases(query)),
        )

    def _cosine(self, phrase: str) -> Array:
        return np.asarray(self._embeddings @ self._model.embed_phrases([phrase])[0])
