"""The field's features at one scale, and how relevant each primitive is to a phrase.

Neither ever makes a whole embedding for each primitive. Rows count the field's solid primitives.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize, pad

from cityvg_ros.fields.language.field import Field, Heads, Table
from cityvg_ros.models.runtime import pick_precision
from cityvg_ros.scene.model.vocabulary import SHARPNESS

SCALE_SPREAD = 0.45  # the log of the ratio of scales at which a mask counts half
REMEMBERED_SCALES = 7
CPU_CHUNK = 4096  # primitives at a time, which stay in a CPU's cache
CUDA_CHUNK = 1 << 18  # the same on a GPU
CANONICAL = ("object", "things", "stuff", "texture", "wall", "floor", "ceiling")  # the paper's four, and backdrops
KINDS_SHARE = 0.5  # of the vocabulary in the level that a phrase must beat; the canonical phrases have the rest
CENTER_GAIN = 1.5  # of a lifted instance feature, per scale by which the centres of two masks are apart
LIFTED_SHARE = 0.4  # of the lifted log-odds in the combined ones


@dataclass(frozen=True, eq=False)
class Rivals:
    """What a phrase must beat: the canonical phrases, as in the paper's equation 2, and all kinds of the vocabulary.

    Against the canonical phrases alone, whatever is near a thing or akin to it is relevant too.
    """

    texts: Tensor  # (C + K, D) the embeddings of `CANONICAL`, then those of the kinds

    def level(self, cosines: Tensor) -> Tensor:
        """Turn (N, C + K) cosines with the rivals into the (N,) log-likelihood at which a phrase has even odds."""
        canonical, kinds = (SHARPNESS * cosines.float()).tensor_split([len(CANONICAL)], 1)
        return torch.lerp(canonical.amax(1), kinds.logsumexp(1), KINDS_SHARE)


class Features(Protocol):
    def odds(self, scale: float, phrase: Tensor) -> Tensor:
        """Return the (S,) log-odds that each primitive shows a (D,) phrase."""

    def instances(self, scale: float) -> Tensor:
        """Return (S, I) features that differ by about 1 between two things."""

    def embedding(self, scale: float, rows: Tensor) -> Tensor:
        """Return the (D,) mean language feature."""


class LiftedFeatures:
    """A primitive's features are the weighted means over its masks of about that scale."""

    def __init__(self, field: Field, rivals: Rivals) -> None:
        self._table, self.slot, self._weight = field.table, field.slot[field.solid], field.weight[field.solid]
        self.rivals = rivals

    @cached_property
    def _levels(self) -> Tensor:
        return self.rivals.level(self._table.embedding @ self.rivals.texts.T)

    def mask_odds(self, phrase: Tensor) -> Tensor:
        """Return the (M,) log-odds that each row of the table shows a (D,) phrase."""
        return self._table.embedding @ (SHARPNESS * phrase) - self._levels

    def odds(self, scale: float, phrase: Tensor) -> Tensor:
        return self._mean(self.mask_odds(phrase)[:, None], scale)[:, 0]

    def instances(self, scale: float) -> Tensor:
        """Use the centres of masks as instance features, since those of one thing are about the same."""
        return self._mean(self._table.center * (CENTER_GAIN / scale), scale)

    def embedding(self, scale: float, rows: Tensor) -> Tensor:
        return normalize(self.masks(scale, rows) @ self._table.embedding, dim=0)

    def masks(self, scale: float, rows: Tensor) -> Tensor:
        """Return the (M,) share of each row of the table in these primitives."""
        shares = self.shares(scale, rows).flatten()
        return torch.bincount(self.slot[rows].flatten(), shares, len(self._table.key)) / len(rows)

    def coverage(self, rows: Tensor) -> Tensor:
        """Return the (M,) share of each mask's weight that these primitives have."""
        return self._masses(rows) / self._whole_masses

    @cached_property
    def _whole_masses(self) -> Tensor:
        return self._masses(slice(None)).clamp(min=1e-20)

    def _masses(self, rows: Tensor | slice) -> Tensor:
        return torch.bincount(self.slot[rows].flatten(), self._weight[rows].flatten(), len(self._table.key))

    def shares(self, scale: float, rows: Tensor) -> Tensor:
        """Return the (R, slots) weights of the primitives' masks at a scale, which sum to 1."""
        return normalize(self._weight[rows] * self._nearness(scale)[self.slot[rows]], 1, 1, 1e-20)

    def _nearness(self, scale: float) -> Tensor:
        """Weigh the (M,) masks by their scale. The tails are heavy, so that the nearest serve where none fits."""
        return 1 / (1 + (torch.log(self._table.scale / scale) / SCALE_SPREAD) ** 4)

    def _mean(self, values: Tensor, scale: float) -> Tensor:
        """Return each primitive's weighted mean of its masks' (M, C) values, in one gather."""
        weighted = pad(values, (0, 1), value=1.0) * self._nearness(scale)[:, None]
        sums = embedding_bag(self.slot, weighted, mode="sum", per_sample_weights=self._weight)
        return sums[:, :-1] / sums[:, -1:]


class TrainedFeatures:
    """A primitive's features are what the heads give for it at that scale."""

    def __init__(self, field: Field, heads: Heads, rivals: Rivals) -> None:
        self._field, self._heads, self._rivals = field, heads, rivals
        self._narrow = lru_cache(REMEMBERED_SCALES)(self._language)

    @cached_property
    def _encoded(self) -> Tensor:
        return self._heads.encode(self._field.points[self._field.solid])

    def _inputs(self, scale: float) -> Iterator[Tensor]:
        for encoded in self._encoded.split(CPU_CHUNK if self._encoded.device.type == "cpu" else CUDA_CHUNK):
            yield self._heads.at_scale(encoded, encoded.new_full((), scale))

    def _language(self, scale: float) -> tuple[Tensor, Tensor]:
        """Return the last layer's (S, WIDTH) input, scaled for an output of unit length, and the rivals' (S,) level."""
        matrix = self._heads.embedding.weight
        gram, rivals, dtype = matrix.T @ matrix, matrix.T @ self._rivals.texts.T, pick_precision(str(matrix.device))
        features, levels = [], []
        with torch.autocast(matrix.device.type, dtype, dtype != torch.float32):
            for inputs in self._inputs(scale):
                narrow = self._heads.language(inputs)
                squared = ((narrow @ gram) * narrow).sum(1, keepdim=True, dtype=torch.float32)
                features.append((narrow * squared.clamp(min=1e-12).rsqrt()).to(dtype))
                levels.append(self._rivals.level(features[-1] @ rivals))
        return torch.cat(features), torch.cat(levels)

    def odds(self, scale: float, phrase: Tensor) -> Tensor:
        narrow, levels = self._narrow(scale)
        return SHARPNESS * (narrow @ (phrase @ self._heads.embedding.weight).to(narrow.dtype)).float() - levels

    def instances(self, scale: float) -> Tensor:
        return torch.cat([self._heads.instance(inputs) for inputs in self._inputs(scale)])

    def embedding(self, scale: float, rows: Tensor) -> Tensor:
        return normalize(self._heads.embedding(self._narrow(scale)[0][rows].float().mean(0)), dim=0)


class CombinedFeatures:
    """Joins the heads, which are smooth but lose small things, to the lifted masks, which are sharp but noisy."""

    def __init__(self, trained: TrainedFeatures, lifted: LiftedFeatures) -> None:
        self._trained, self._lifted = trained, lifted

    def odds(self, scale: float, phrase: Tensor) -> Tensor:
        return torch.lerp(self._trained.odds(scale, phrase), self._lifted.odds(scale, phrase), LIFTED_SHARE)

    def instances(self, scale: float) -> Tensor:
        return self._trained.instances(scale)

    def embedding(self, scale: float, rows: Tensor) -> Tensor:
        return self._trained.embedding(scale, rows)


BEST_MASKS = 8  # the masks most like a phrase, whose median scale is its scale
OCTAVES = (-1, 0, 1)  # around that scale, at which the phrase is sought too


def scales_of(table: Table, odds: Tensor) -> list[float]:
    """Choose the scales in metres for a phrase from its (M,) log-odds. As powers of 2, their features can be kept."""
    # A part often looks more like the thing than the whole does, but is less often confirmed.
    likeness = odds + table.score.clamp(min=1e-9).log()
    best = likeness.topk(min(BEST_MASKS, int(likeness.isfinite().sum()))).indices
    middle = round(float(table.scale[best].log2().median()))
    return [2.0 ** (middle + octave) for octave in OCTAVES]
