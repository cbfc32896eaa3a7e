"""How relevant each primitive is to a phrase, at the scale of the masks that are most like it."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from cityvg_ros.fields.features import Features
from cityvg_ros.fields.field import Table
from cityvg_ros.scene.vocabulary import SHARPNESS

CANONICAL = ("object", "things", "stuff", "texture")
BEST_MASKS = 8
STEPS_PER_OCTAVE = 2  # scales are rounded, so that the features at each can be kept


@dataclass(frozen=True, eq=False)
class Relevance:
    scale: float  # metres
    odds: Tensor  # (S,) for the solid primitives: the logit of the paper's equation 2

    @staticmethod
    def of(features: Features, table: Table, phrase: Tensor, canonical: Tensor) -> Relevance:
        """`phrase` is a (D,) embedding, and `canonical` the (4, D) ones of `CANONICAL`."""
        texts = torch.cat([phrase[None], canonical])
        # A part often looks more like the thing than the whole does, but is less often confirmed.
        likeness = odds_of(table.embedding @ texts.T) + table.score.clamp(min=1e-9).log()
        best = likeness.topk(min(BEST_MASKS, len(likeness))).indices
        scale = 2 ** (round(STEPS_PER_OCTAVE * float(table.scale[best].log2().median())) / STEPS_PER_OCTAVE)
        return Relevance(scale, odds_of(features.cosines(scale, texts)))


def odds_of(cosines: Tensor) -> Tensor:
    """From (N, 1 + R) cosines with a phrase and its rivals. The least of the softmaxes is that with the closest."""
    return SHARPNESS * (cosines[:, 0] - cosines[:, 1:].amax(1))
