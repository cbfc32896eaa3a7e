"""Points from a survey or a LiDAR, with whatever their source knows about them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from cityvg_ros.geometry.arrays import Array


@dataclass(frozen=True, eq=False)
class Points:
    """A column is None when the source lacks it."""

    xyz: Array  # (N, 3) float64 metres, all finite
    color: Array | None = None  # (N, 3) uint8 RGB
    intensity: Array | None = None  # (N,) float32, on the source's own scale
    split: Array | None = None  # (N,) bool: the pulse went on and returned again, as it does through leaves
    classes: Array | None = None  # (N,) uint8 ASPRS codes; 0 and 1 mean unclassified
    instances: Array | None = None  # (N,) int64; negative for a point of no instance

    def __len__(self) -> int:
        return len(self.xyz)

    def __getitem__(self, index: Any) -> Points:
        return Points(**{name: column[index] for name, column in self.columns.items()})

    @property
    def columns(self) -> dict[str, Array]:
        return {f.name: column for f in fields(self) if (column := getattr(self, f.name)) is not None}

    @staticmethod
    def join(parts: Sequence[Points]) -> Points:
        """A column that only some parts have is filled in the others: with -1 for instances, else with 0."""
        like = {name: column for part in parts for name, column in part.columns.items()}

        def of(part: Points, name: str) -> Array:
            blank = np.full((1, *like[name].shape[1:]), -(name == "instances"), like[name].dtype)
            return part.columns.get(name, np.broadcast_to(blank, (len(part), *blank.shape[1:])))

        return Points(**{name: np.concatenate([of(part, name) for part in parts]) for name in like})
