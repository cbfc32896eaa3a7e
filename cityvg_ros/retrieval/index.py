"""Top-K retrieval over captions. An encoder and the embeddings that it made never part."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.sentences import SentenceEncoder
from cityvg_ros.scene.scene import Scene


class Index:
    """The embedding of each caption, by its digest. What it lacks is embedded when it is asked for."""

    def __init__(self, encoder: SentenceEncoder, stored: Mapping[str, Array] | None = None) -> None:
        self.encoder = encoder
        self._known = dict(zip(stored["digest"].tolist(), stored["embedding"], strict=True)) if stored else {}

    def embed(self, texts: Iterable[str]) -> Array:
        """(N, D). Earlier captions that are not among these are forgotten."""
        digests = [(_digest(text), text) for text in texts]
        if new := {digest: text for digest, text in digests if digest not in self._known}:
            self._known.update(zip(new, self.encoder.embed([*new.values()]).astype(np.float16), strict=True))
        self._known = {digest: self._known[digest] for digest, _ in digests}
        return np.array([self._known[digest] for digest, _ in digests], np.float32)

    def arrays(self) -> dict[str, Array]:
        return {"digest": np.array([*self._known], np.int64), "embedding": np.array([*self._known.values()])}


class Retriever:
    def __init__(self, scene: Scene, documents: dict[int, str], index: Index, version: object = None) -> None:
        """`version` tells where the index came from."""
        self.index, self.version, self._documents = index, version, documents
        self._rows = np.array([*documents], int)
        self.embeddings = index.embed(documents.values())
        self._prominence = np.log(scene.boxes.volume[self._rows] + 1e-3) if documents else self._rows

    def top(self, text: str, count: int) -> list[tuple[int, float]]:
        """Rows of the scene with their cosines, best first."""
        if not self._documents:
            return []
        rows, cosines = self.rank(self.index.encoder.embed([text]), count)
        return list(zip(rows[0].tolist(), cosines[0].tolist(), strict=True))

    def rank(self, queries: Array, count: int) -> tuple[Array, Array]:
        """(Q, count) rows and cosines for (Q, D) embeddings. Of objects with one caption, the larger comes first."""
        cosines = queries @ self.embeddings.T
        order = np.argsort(-cosines - 1e-6 * self._prominence, 1, kind="stable")[:, :count]
        return self._rows[order], np.take_along_axis(cosines, order, 1)

    def caption(self, row: int) -> str:
        return self._documents[row]


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), "big", signed=True)
