"""Asking one snapshot of the field for a phrase."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch

from cityvg_ros.errors import MapError
from cityvg_ros.fields.features import Features, LiftedFeatures, TrainedFeatures
from cityvg_ros.fields.field import Field
from cityvg_ros.fields.regions import find_regions
from cityvg_ros.fields.relevance import CANONICAL, Relevance, odds_of
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.models.runtime import out_of_memory_explained

if TYPE_CHECKING:
    from cityvg_ros.config import Config

REMEMBERED_PHRASES = 16
WHOLE = 0.5  # the share of its masks that a region must cover to count in full
PART_SCALE = 0.3  # of the whole, at most
PART_ODDS, PART_PRIMITIVES, PART_MASKS = 0.8, 5, 6  # the least that a part has, and how many masks are tried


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

    def part(self, phrase: str, whole: str, bounds: Array) -> tuple[Region, float] | None:
        """The small mask within (2, 3) bounds that is most like a phrase rather than the whole, and its log-odds."""
        field, table = self.field, self.field.table
        low, high = table.center.new_tensor(bounds - field.origin)
        near = ((table.center > low) & (table.center < high)).all(1) & (table.scale < PART_SCALE * (high - low).norm())
        if not len(masks := torch.nonzero(near & (table.score > 0))[:, 0]):
            return None
        with out_of_memory_explained():
            texts = table.embedding.new_tensor(self._model.embed_phrases([phrase, whole, *CANONICAL]))
            best = odds_of(table.embedding[masks] @ texts.T).topk(min(PART_MASKS, len(masks)))
            for odds, mask in zip(best.values.tolist(), masks[best.indices].tolist(), strict=True):
                rows = self._lifted.holders(mask)
                points = field.points[field.solid[rows], :3]
                rows = rows[((points > low) & (points < high)).all(1)]
                if odds > PART_ODDS and len(rows) >= PART_PRIMITIVES:
                    return self._region(rows, float(table.scale[mask])), odds
        return None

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
            return [
                self._region(torch.as_tensor(rows, device=relevance.odds.device), relevance.scale) for rows in found
            ]

    def _region(self, rows: torch.Tensor, scale: float) -> Region:
        field, table, masks = self.field, self.field.table, self._lifted.masks(scale, rows)
        points = field.points[field.solid[rows]].cpu().numpy()
        return Region(
            points[:, :3] + field.origin,
            np.median(points[:, 4:], 0),
            self._features.embedding(scale, rows).cpu().numpy(),
            float(masks @ table.score * (masks @ self._lifted.coverage(rows) / WHOLE).clamp(max=1) ** 0.5),
            (masks @ table.seen_from).cpu().numpy() + field.origin,
            int(table.stamp_ns[masks >= 0.2 * masks.max()].max()),
        )
