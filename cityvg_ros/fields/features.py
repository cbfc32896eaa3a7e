"""The field's features at one scale, from the lifted masks or from the trained heads.

Neither ever makes a whole embedding for each primitive. Rows count the field's solid primitives.
"""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import normalize

from cityvg_ros.fields.field import Field
from cityvg_ros.fields.heads import Heads

SCALE_SPREAD = 0.45  # in log units
REMEMBERED_SCALES = 4


class Features(Protocol):
    def cosines(self, scale: float, texts: Tensor) -> Tensor:
        """(S, T) between each primitive's language feature and (T, D) embeddings."""

    def instances(self, scale: float, rows: Tensor) -> Tensor:
        """(R, I) features that differ by about 1 between two things."""

    def embedding(self, scale: float, rows: Tensor) -> Tensor:
        """(D,) the mean language feature."""


class LiftedFeatures:
    """A primitive's features are the weighted means over its masks of about that scale."""

    def __init__(self, field: Field) -> None:
        self._table, self.slot, self._weight = field.table, field.slot[field.solid], field.weight[field.solid]
        self.shares = lru_cache(REMEMBERED_SCALES)(self._shares)

    def _shares(self, scale: float) -> Tensor:
        """(S, slots). Where a primitive has no mask of that scale, the nearest ones serve."""
        nearness = 1 / (1 + (torch.log(self._table.scale / scale) / SCALE_SPREAD) ** 4)
        return normalize(self._weight * nearness[self.slot], 1, 1, 1e-20)

    def cosines(self, scale: float, texts: Tensor) -> Tensor:
        return self._mean(self._table.embedding @ texts.T, scale, slice(None))

    def instances(self, scale: float, rows: Tensor) -> Tensor:
        """The masks of one thing have about the same centre."""
        return self._mean(self._table.center / scale, scale, rows)

    def embedding(self, scale: float, rows: Tensor) -> Tensor:
        return normalize(self.masks(scale, rows) @ self._table.embedding, dim=0)

    def masks(self, scale: float, rows: Tensor) -> Tensor:
        """(M,) the share of each row of the table in these primitives."""
        shares = self.shares(scale)[rows].flatten()
        return torch.bincount(self.slot[rows].flatten(), shares, len(self._table.key)) / len(rows)

    def _mean(self, values: Tensor, scale: float, rows: Tensor | slice) -> Tensor:
        weights = self.shares(scale)[rows]
        return torch.nn.functional.embedding_bag(self.slot[rows], values, mode="sum", per_sample_weights=weights)


class TrainedFeatures:
    def __init__(self, field: Field, heads: Heads) -> None:
        self._field, self._heads = field, heads
        self._narrow = lru_cache(REMEMBERED_SCALES)(self._language)

    @cached_property
    def _encoded(self) -> Tensor:
        return self._heads.encode(self._field.points[self._field.solid])

    def _inputs(self, scale: float, rows: Tensor | slice) -> Tensor:
        return self._heads.at_scale(self._encoded[rows], self._encoded.new_tensor(scale))

    def _language(self, scale: float) -> Tensor:
        """(S, WIDTH) the last layer's input, scaled so that its output would be of unit length."""
        narrow, matrix = self._heads.language(self._inputs(scale, slice(None))), self._heads.embedding.weight
        return narrow * ((narrow @ (matrix.T @ matrix)) * narrow).sum(1, keepdim=True).clamp(min=1e-12).rsqrt()

    def cosines(self, scale: float, texts: Tensor) -> Tensor:
        return self._narrow(scale) @ (texts @ self._heads.embedding.weight).T

    def instances(self, scale: float, rows: Tensor) -> Tensor:
        return self._heads.instance(self._inputs(scale, rows))

    def embedding(self, scale: float, rows: Tensor) -> Tensor:
        return normalize(self._heads.embedding(self._narrow(scale)[rows].mean(0)), dim=0)
