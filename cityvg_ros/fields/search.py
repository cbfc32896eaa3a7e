"""Asking one snapshot of the field for a phrase."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from cityvg_ros.config import Config
from cityvg_ros.errors import MapError
from cityvg_ros.fields.features import Features, LiftedFeatures, TrainedFeatures
from cityvg_ros.fields.field import Field
from cityvg_ros.fields.regions import find_regions
from cityvg_ros.fields.relevance import CANONICAL, Relevance
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.models.runtime import out_of_memory_explained

REMEMBERED_PHRASES = 16


@dataclass(frozen=True, eq=False)
class Region:
    """One thing in the field, in the map's coordinates."""

    points: Array  # (N, 3)
    color: Array  # (3,) in 0..1
    embedding: Array  # (D,)
    score: float  # belief that it is a real, whole thing
    seen_from: Array  # (3,)
    last_seen_ns: int


class FieldSearch:
    def __init__(self, field: Field, model: ImageTextModel, config: Config) -> None:
        self.field, self._model, self._config = field, model, config.fields
        self._lifted = LiftedFeatures(field)
        self._features: Features = self._lifted
        wanted = config.fields.features
        if wanted == "trained" and field.heads is None:
            raise MapError("fields.features is 'trained', but the map's field is only lifted; run `cityvg fields`")
        if field.heads and (wanted == "trained" or (wanted == "auto" and config.method == "spatial_reasoner")):
            self._features = TrainedFeatures(field, field.heads)
        self.kind = "lifted" if self._features is self._lifted else "trained"
        self.relevance = lru_cache(REMEMBERED_PHRASES)(self._relevance)
        self.regions = lru_cache(REMEMBERED_PHRASES)(self._regions)

    def prepare(self, phrases: list[str]) -> None:
        """Embed them in one batch."""
        self._model.embed_phrases([*phrases, *CANONICAL])

    def _relevance(self, phrase: str) -> Relevance:
        if not len(self.field.solid):
            return Relevance(1.0, self.field.seen[:0])
        texts = self._model.embed_phrases([phrase, *CANONICAL])
        with out_of_memory_explained():
            vectors = torch.as_tensor(texts, device=self.field.points.device)
            return Relevance.of(self._features, self.field.table, vectors[0], vectors[1:])

    def _regions(self, phrase: str) -> list[Region]:
        if not len((relevance := self.relevance(phrase)).odds):
            return []
        with out_of_memory_explained():
            found = find_regions(self.field, self._features, relevance, self._config)
            return [self._region(torch.as_tensor(rows, device=relevance.odds.device), relevance) for rows in found]

    def _region(self, rows: torch.Tensor, relevance: Relevance) -> Region:
        field, table, masks = self.field, self.field.table, self._lifted.masks(relevance.scale, rows)
        points = field.points[field.solid[rows]].cpu().numpy()
        return Region(
            points[:, :3] + field.origin,
            np.median(points[:, 4:], 0),
            self._features.embedding(relevance.scale, rows).cpu().numpy(),
            float(masks @ table.score),
            (masks @ table.seen_from).cpu().numpy() + field.origin,
            int(table.stamp_ns[masks >= 0.2 * masks.max()].max()),
        )
