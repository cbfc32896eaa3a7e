"""The field's features at one scale, and how relevant each primitive is to a phrase.

Neither ever makes a whole embedding for each primitive. Rows count the field's solid primitives.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize, pad

from cityvg_ros.fields.language.field import Field, Heads, Table
from cityvg_ros.models.runtime import pick_precision
from cityvg_ros.scene.model.vocabulary import SHARPNESS

SCALE_SPREAD = 0.45  # the log of the ratio of scales at which a mask counts half
REMEMBERED_SCALES = 6
CPU_CHUNK = 4096  # primitives at a time, which stay in a CPU's cache
CUDA_CHUNK = 1 << 18  # the same on a GPU
HOLDER_SHARE = 0.1  # of a mask's greatest weight, from which a primitive lies in it


class Tolerance(NamedTuple):
    """The distances between instance features up to which they are of one thing."""

    step: float  # from one place to the next
    seed: float  # from a candidate's mean
    edge: float  # between two candidates


class Features(Protocol):
    tolerance: Tolerance

    def cosines(self, scale: float, texts: Tensor) -> Tensor:
        """Return the (S, T) cosines between each primitive's language feature and (T, D) embeddings."""

    def instances(self, scale: float, rows: Tensor) -> Tensor:
        """Return (R, I) features that differ between two things."""

    def embedding(self, scale: float, rows: Tensor) -> Tensor:
        """Return the (D,) mean language feature."""


class LiftedFeatures:
    """A primitive's features are the weighted means over its masks of about that scale."""

    tolerance = Tolerance(0.35, 2.0, 0.45)

    def __init__(self, field: Field) -> None:
        self._table, self.slot, self._weight = field.table, field.slot[field.solid], field.weight[field.solid]

    def cosines(self, scale: float, texts: Tensor) -> Tensor:
        return self._mean(self._table.embedding @ texts.T, scale, slice(None))

    def instances(self, scale: float, rows: Tensor) -> Tensor:
        """Use the centres of masks as instance features, since those of one thing are about the same."""
        return self._mean(self._table.center / scale, scale, rows)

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

    def holders(self, mask: int) -> Tensor:
        """Return the primitives that lie mostly in a row of the table."""
        weight = (self._weight * (self.slot == mask)).amax(1)
        return torch.nonzero(weight > HOLDER_SHARE * weight.max())[:, 0]

    def shares(self, scale: float, rows: Tensor) -> Tensor:
        """Return the (R, slots) weights of the primitives' masks at a scale, which sum to 1."""
        return normalize(self._weight[rows] * self._nearness(scale)[self.slot[rows]], 1, 1, 1e-20)

    def _nearness(self, scale: float) -> Tensor:
        """Weigh the (M,) masks by their scale. The tails are heavy, so that the nearest serve where none fits."""
        return 1 / (1 + (torch.log(self._table.scale / scale) / SCALE_SPREAD) ** 4)

    def _mean(self, values: Tensor, scale: float, rows: Tensor | slice) -> Tensor:
        """Return each primitive's weighted mean of its masks' (M, C) values, in one gather."""
        weighted = pad(values, (0, 1), value=1.0) * self._nearness(scale)[:, None]
        sums = embedding_bag(self.slot[rows], weighted, mode="sum", per_sample_weights=self._weight[rows])
        return sums[:, :-1] / sums[:, -1:]


class TrainedFeatures:
    tolerance = Tolerance(0.5, 0.5, 0.9)

    def __init__(self, field: Field, heads: Heads) -> None:
        self._field, self._heads = field, heads
        self._narrow = lru_cache(REMEMBERED_SCALES)(self._language)

    @cached_property
    def _encoded(self) -> Tensor:
        return self._heads.encode(self._field.points[self._field.solid])

    def _inputs(self, scale: float, rows: Tensor | slice) -> Tensor:
        return self._heads.at_scale(self._encoded[rows], self._encoded.new_tensor(scale))

    def _language(self, scale: float) -> Tensor:
        """Return the last layer's (S, WIDTH) input, scaled so that its output would be of unit length."""
        count, matrix, device = len(self._encoded), self._heads.embedding.weight, self._encoded.device
        gram, step = matrix.T @ matrix, CPU_CHUNK if device.type == "cpu" else CUDA_CHUNK
        result = self._encoded.new_empty(count, len(gram), dtype=pick_precision(str(device)))
        with torch.autocast(device.type, result.dtype, result.dtype != torch.float32):
            for start in range(0, count, step):
                narrow = self._heads.language(self._inputs(scale, slice(start, start + step)))
                squared = ((narrow @ gram) * narrow).sum(1, keepdim=True, dtype=torch.float32)
                result[start : start + step] = narrow * squared.clamp(min=1e-12).rsqrt()
        return result

    def cosines(self, scale: float, texts: Tensor) -> Tensor:
        narrow = self._narrow(scale)
        return (narrow @ (texts @ self._heads.embedding.weight).T.to(narrow.dtype)).float()

    def instances(self, scale: float, rows: Tensor) -> Tensor:
        return self._heads.instance(self._inputs(scale, rows))

    def embedding(self, scale: float, rows: Tensor) -> Tensor:
        return normalize(self._heads.embedding(self._narrow(scale)[rows].float().mean(0)), dim=0)


CANONICAL = ("object", "things", "stuff", "texture")
BEST_MASKS = 8  # the masks most like a phrase, whose median scale is its scale
STEPS_PER_OCTAVE = 2  # scales are rounded, so that the features at each can be kept


@dataclass(frozen=True, eq=False)
class Relevance:
    scale: float  # metres
    odds: Tensor  # (S,) for the solid primitives: the logit of the paper's equation 2

    @staticmethod
    def of(features: Features, table: Table, phrase: Tensor, canonical: Tensor) -> Relevance:
        """Choose a scale for a (D,) phrase, and rate the primitives there against the (4, D) `CANONICAL` phrases."""
        texts = torch.cat([phrase[None], canonical])
        # A part often looks more like the thing than the whole does, but is less often confirmed.
        likeness = odds_of(table.embedding @ texts.T) + table.score.clamp(min=1e-9).log()
        best = likeness.topk(min(BEST_MASKS, len(likeness))).indices
        scale = 2 ** (round(STEPS_PER_OCTAVE * float(table.scale[best].log2().median())) / STEPS_PER_OCTAVE)
        return Relevance(scale, odds_of(features.cosines(scale, texts)))


def odds_of(cosines: Tensor) -> Tensor:
    """Turn (N, 1 + R) cosines with a phrase and its rivals into log-odds against the closest rival."""
    return SHARPNESS * (cosines[:, 0] - cosines[:, 1:].amax(1))
