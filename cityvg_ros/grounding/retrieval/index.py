"""Top-K retrieval over captions, with the map's adapted encoder if it has one."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.errors import MapError, ModelError
from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.grounding.retrieval.captions import documents, headings
from cityvg_ros.grounding.retrieval.facts import Facts, gather
from cityvg_ros.models.encoders.sentences import SentenceEncoder
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.storage import learned_store
from cityvg_ros.scene.storage.database import is_database, snapshot

SHARES = np.array([1, 0.5, 0.5], np.float32)  # weights of a caption and its two headings in an object's embedding
# The prior that is added to an object's cosine:
AREA_PRIOR = 0.015  # per log area
RELATIVE_AREA_PRIOR = 0.04  # per log area beyond the median of its kind
SCORE_PRIOR = 0.05  # per log score


class CaptionIndex:
    """The embedding of each caption, by its digest. What it lacks is embedded when it is asked for."""

    def __init__(self, encoder: SentenceEncoder, stored: Mapping[str, Array] | None = None) -> None:
        self.encoder = encoder
        self._known = dict(zip(stored["digest"].tolist(), stored["embedding"], strict=True)) if stored else {}

    def embed(self, texts: Iterable[str]) -> Array:
        """Return (N, D) embeddings, and forget the earlier captions that are not among these."""
        digests = [(_digest(text), text) for text in texts]
        if new := {digest: text for digest, text in digests if digest not in self._known}:
            self._known.update(zip(new, self.encoder.embed([*new.values()]).astype(np.float16), strict=True))
        self._known = {digest: self._known[digest] for digest, _ in digests}
        return np.array([self._known[digest] for digest, _ in digests], np.float32)

    def arrays(self) -> dict[str, Array]:
        return {"digest": np.array([*self._known], np.int64), "embedding": np.array([*self._known.values()])}


class Retriever:
    def __init__(
        self,
        scene: Scene,
        facts: dict[int, Facts],
        documents: dict[int, str],
        index: CaptionIndex,
        version: object = None,
    ) -> None:
        """`version` tells where the index came from."""
        self.index, self.version, self._documents = index, version, documents
        self._rows, self.embeddings = np.array([*documents], int), np.empty((0, 0))
        if documents:
            # In a long caption, the neighbours would drown what the thing itself is.
            texts = [text for row, caption in documents.items() for text in (caption, *headings(facts[row]))]
            self.embeddings = unit(SHARES @ index.embed(texts).reshape(len(documents), len(SHARES), -1))
            self._prior = _prominence(scene, self._rows, np.array([facts[row].noun for row in documents]))

    def top(self, text: str, count: int) -> list[tuple[int, float]]:
        """Return rows of the scene with their scores, best first."""
        if not self._documents:
            return []
        rows, cosines = self.rank(self.index.encoder.embed([text]), count)
        return list(zip(rows[0].tolist(), cosines[0].tolist(), strict=True))

    def rank(self, queries: Array, count: int) -> tuple[Array, Array]:
        """Return (Q, count) rows and scores for (Q, D) embeddings. A score is the cosine, plus a prior."""
        cosines = queries @ self.embeddings.T + self._prior
        order = np.argsort(-cosines, 1, kind="stable")[:, :count]
        return self._rows[order], np.take_along_axis(cosines, order, 1)

    def caption(self, row: int) -> str:
        return self._documents[row]


def _prominence(scene: Scene, rows: Array, nouns: Array) -> Array:
    """Compute the prior to add to each cosine. People name a survey's large things, and a camera's sure ones."""
    size, kinds = np.log(scene.boxes.area[rows] + 1), np.unique(nouns, return_inverse=True)[1]
    usual = np.array([np.median(size[kinds == kind]) for kind in range(kinds.max() + 1)])[kinds]
    sizes = (AREA_PRIOR * size + RELATIVE_AREA_PRIOR * (size - usual)) * scene.seen_by("lidar", "survey")[rows]
    return np.asarray(sizes + SCORE_PRIOR * np.log(scene.scores[rows] + 0.01))


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), "big", signed=True)


def open_retriever(path: Path, scene: Scene, config: Config, earlier: Retriever | None = None) -> Retriever:
    """Open the retriever for a scene as its file has it. Given an earlier one, only changed captions are embedded."""
    name, captions, adaptation, weights, stored = config.models.sentences, [], None, None, None
    if path.is_file() and is_database(path):
        with snapshot(path) as connection:
            captions, adaptation = learned_store.read_captions(connection), learned_store.read_adaptation(connection)
            if adaptation and adaptation.base_model != name:
                raise ModelError(
                    f"the map's encoder is from {adaptation.base_model!r}, but models.sentences is {name!r}"
                )
            if adaptation and not (earlier and earlier.version == (scene.info.uuid, adaptation)):
                weights, stored = (
                    learned_store.read_encoder_arrays(connection, group) for group in ("weights", "index")
                )
                if stored.keys() != {"digest", "embedding"}:
                    raise MapError(learned_store.DAMAGED_ENCODER)
    version = (scene.info.uuid, adaptation)
    is_same = earlier is not None and earlier.version == version
    index = (
        earlier.index if earlier and is_same else CaptionIndex(SentenceEncoder(name, config.device, weights), stored)
    )
    facts = gather(scene)
    return Retriever(scene, facts, documents(scene, facts, captions), index, version)
