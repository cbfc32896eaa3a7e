"""The colour loss, which forgives each shot its exposure."""

from __future__ import annotations

import torch
from torch import Tensor

MAX_GAIN = 1.6
ANCHOR = 0.1  # the share of a shot's exposure that is not forgiven, which holds the scene at the mean exposure


def color_loss(rendered: Tensor, seen: Tensor) -> Tensor:
    """The mean absolute error of (S, N, 3) colours, N from each of S shots, after each shot's gain per channel."""
    with torch.no_grad():
        gain = (seen.mean(1, keepdim=True) + 0.01) / (rendered.mean(1, keepdim=True) + 0.01)  # (S, 1, 3)
        gain = gain.clamp(1 / MAX_GAIN, MAX_GAIN) ** (1 - ANCHOR)
    return (rendered * gain - seen).abs().mean()
