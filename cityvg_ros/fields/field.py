"""A snapshot of the field: all that queries need, and no renderer."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from cityvg_ros.fields.heads import Heads
from cityvg_ros.geometry.arrays import Array

LEAST_SEEN = 0.5  # keyframes' worth; what has less is hidden, or a haze


@dataclass(frozen=True, eq=False)
class Table:
    """The masks that some primitive keeps. Each embedding is stored once."""

    key: Tensor  # (M,) int32, ascending
    embedding: Tensor  # (M, D)
    scale: Tensor  # (M,) metres
    center: Tensor  # (M, 3)
    score: Tensor  # (M,)
    seen_from: Tensor  # (M, 3)
    stamp_ns: Tensor  # (M,) int64


@dataclass(frozen=True, eq=False)
class Field:
    """Positions are relative to `origin`. Primitives are in the order that the scene representation has them."""

    origin: Array  # (3,) float64
    points: Tensor  # (P, 7) position, opacity and colour
    seen: Tensor  # (P,)
    slot: Tensor  # (P, S) rows of the table
    weight: Tensor  # (P, S)
    table: Table
    heads: Heads | None  # None until they have been trained

    @cached_property
    def solid(self) -> Tensor:
        """The rows of the primitives that are on a surface which some mask covers."""
        return torch.nonzero((self.seen >= LEAST_SEEN) & (self.weight > 0).any(1))[:, 0]
