"""Matches by meaning where the word lists end: a need to the things that serve it, and a noun to a label."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cache, cached_property
from typing import Protocol

import numpy as np

from cityvg_ros.errors import ModelError, one_line
from cityvg_ros.files import read_bundled
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.language.intent.needs import Need, Wording
from cityvg_ros.models.encoders.embedding_cache import cached_embeddings
from cityvg_ros.models.encoders.image_text import REMEMBERED_PHRASES, ImageTextModel
from cityvg_ros.models.runtime import model_folder
from cityvg_ros.scene.model.vocabulary import vocabulary

Tiers = list[list[str]]  # nouns that serve a need, the best first; those of one tier serve it equally well

VERB_WEIGHT = 0.2  # of the cosine between the first words of a purpose and of an example
RUNNER_UP_WEIGHT = 0.25  # of a use's second closest example, in its score
OWN_LABEL_LEAD = 0.05  # cosine by which a label that no use lists must beat the best use
# A sentence encoder takes a hammock for a hamper, and an image-text model a tractor for a truck. So both must agree.
MIN_WORD_COSINE = 0.5  # by the sentence encoder
WORD_WEIGHT = 0.1  # of that cosine, which is added to the one by the image-text model
MIN_SYNONYMY = 1.015  # of that sum
MAX_TRIED_LABELS = 4  # that the image-text model is asked about


class _Encoder(Protocol):
    def embed(self, texts: Sequence[str]) -> Array: ...


class Meanings:
    """Its encoder loads on first use, and runs on the CPU."""

    def __init__(self, name: str) -> None:
        self._name, self._known = name, dict[str, Array]()

    def warm(self) -> None:
        _ = self._examples, self._verbs, self._nouns, self._encoder

    def serving(self, need: Need, labels: Collection[str] = ()) -> Tiers | None:
        """Return what serves a need, or None unless it is close enough to some use.

        `labels` are nouns outside the vocabulary, which may name the need themselves, as "defibrillator" does.
        """
        (uses, counts, _), meaning, least = _uses(), self._embed([need.text])[0], need.wording.value
        cosines = self._examples @ meaning
        if need.wording is Wording.PURPOSE:  # or "print a letter" would be taken for "write a letter"
            cosines += VERB_WEIGHT * (self._verbs @ self._embed(need.text.split()[:1])[0] - cosines)
        ranked = [np.sort(each)[::-1] for each in np.split(cosines, np.cumsum(counts)[:-1])]
        best = int(np.argmax([each[0] + RUNNER_UP_WEIGHT * each[:2][-1] for each in ranked]))
        own = self._embed(names) @ meaning if (names := sorted(labels)) else np.zeros(1)
        if own.max() > max(ranked[best][0] + OWN_LABEL_LEAD, least):
            return [[names[own.argmax()]]]
        return uses[best] if uses[best] and ranked[best][0] >= least else None

    def synonym(self, noun: str, labels: Collection[str], model: ImageTextModel) -> str:
        """Return the label that means what a noun does, or "". Nouns of the vocabulary are left to its own lists."""
        words = vocabulary()
        names = sorted(label for label in labels if label and not (words.covered_by(noun) and words.covered_by(label)))
        if not names:
            return ""
        said, cosines = self._embed(words.synonyms(noun)), np.empty(len(names))
        for at, name in enumerate(names):
            cosines[at] = (self._embed(words.synonyms(name)) @ said.T).max()
        if not (tried := [at for at in np.argsort(-cosines)[:MAX_TRIED_LABELS] if cosines[at] >= MIN_WORD_COSINE]):
            return ""
        looks = model.embed_nouns([noun, *(names[at] for at in tried)])
        synonymy = looks[1:] @ looks[0] + WORD_WEIGHT * cosines[tried]
        return names[tried[synonymy.argmax()]] if synonymy.max() >= MIN_SYNONYMY else ""

    def _embed(self, texts: Sequence[str]) -> Array:
        # Replaced rather than cleared, since another thread may be reading it.
        known = self._known = self._known if 0 < len(self._known) < REMEMBERED_PHRASES else dict(self._nouns)
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            known.update(zip(new, self._encoder.embed(new), strict=True))
        return np.array([known[text] for text in texts])

    @cached_property
    def _examples(self) -> Array:
        return self._cached(_uses()[2])

    @cached_property
    def _verbs(self) -> Array:
        return self._cached([example.split()[0] for example in _uses()[2]])

    @cached_property
    def _nouns(self) -> dict[str, Array]:
        nouns = sorted(vocabulary().nouns)
        return dict(zip(nouns, self._cached(nouns), strict=True))

    def _cached(self, texts: list[str]) -> Array:
        return cached_embeddings(self._name, texts, lambda: self._encoder.embed(texts))

    @cached_property
    def _encoder(self) -> _Encoder:
        from cityvg_ros.models.encoders.bert import BertEncoder, is_plain_bert  # few queries need these
        from cityvg_ros.models.encoders.sentences import SentenceEncoder

        if not is_plain_bert(folder := model_folder(self._name)):
            return SentenceEncoder(self._name, "cpu")
        try:
            return BertEncoder(folder)
        except Exception as error:
            raise ModelError(f"model {self._name!r} cannot be loaded: {one_line(error)[:300]}") from error


@cache
def open_meanings(model: str) -> Meanings:
    """Return the process's one `Meanings` for a sentence encoder."""
    return Meanings(model)


@cache
def _uses() -> tuple[list[Tiers], list[int], list[str]]:
    """Return each use's nouns, how many examples each has, and all the examples."""
    entries = read_bundled(__package__, "uses.yaml")
    examples = [text.split(", ") for text in entries.values()]
    tiers = [[tier.split(", ") for tier in nouns.split("; ") if tier] for nouns in entries]
    return tiers, [len(each) for each in examples], [text for each in examples for text in each]
