"""The hierarchical field: language and instance features from position, scale, opacity and colour."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from cityvg_ros.radiance.hash_grid import HashGrid

LEVELS, FEATURES, LOG2_SIZE, COARSEST, FINEST = 8, 4, 16, 2.0, 0.04  # the last two in metres
WIDTH, INSTANCE_WIDTH, INSTANCE_SIZE = 128, 64, 12
OCTAVES = 8  # of scale, from `SMALLEST` metres
SMALLEST = 0.04
MARGIN = 1.0  # between the instance features of different masks


class Heads(nn.Module):
    """The last layer of the language head is linear, so rendering and dot products work on its narrow input."""

    def __init__(self, size: int, visual: bool = True) -> None:
        """`size` is that of an embedding. Without `visual`, opacity and colour are ignored."""
        super().__init__()
        self.register_buffer("visual", torch.tensor(float(visual)))
        self.grid, inputs = HashGrid(LEVELS, FEATURES, LOG2_SIZE, COARSEST, FINEST), LEVELS * FEATURES + OCTAVES + 4
        self.language, self.instance = _network(inputs, WIDTH, WIDTH), _network(inputs, INSTANCE_WIDTH, INSTANCE_SIZE)
        self.embedding = nn.Linear(WIDTH, size, bias=False)

    def encode(self, points: Tensor) -> Tensor:
        """(..., 7) position, opacity and colour to the (..., F) input that does not depend on scale."""
        place = self.grid(points[..., :3].reshape(-1, 3)).unflatten(0, points.shape[:-1])
        return torch.cat([place, (points[..., 3:] - 0.5) * self.visual], -1)

    @staticmethod
    def at_scale(encoded: Tensor, scale: Tensor) -> Tensor:
        """`scale` is in metres, and broadcasts over the leading axes."""
        octave = torch.log2(scale / SMALLEST)[..., None] - torch.arange(OCTAVES, device=scale.device)
        return torch.cat([encoded, torch.tanh(octave).expand(*encoded.shape[:-1], -1)], -1)

    def losses(self, inside: Tensor, outside: Tensor, scale: Tensor, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """The paper's language loss and its instance loss (equation 5).

        `inside` and `outside` are (M, R, K, 8): for M masks, R rays in and around each, with K samples of position,
        opacity, colour and rendering weight. `scale` is (M,) and `embedding` (M, D).
        """
        rays, count = torch.cat([inside, outside], 1), inside.shape[1]
        inputs, weight = self.at_scale(self.encode(rays[..., :7]), scale[:, None, None]), rays[..., 7:]
        language = self.embedding((self.language(inputs[:, :count]) * weight[:, :count]).sum(2))  # (M, R, D)
        cosine = (normalize(language.float(), dim=-1) * embedding[:, None]).sum(-1)
        instance = (self.instance(inputs) * weight).sum(2).float()
        apart = ((instance[:, :count, None] - instance[:, None]).square().sum(-1) + 1e-6).sqrt()  # (M, R, 2 R)
        return -cosine.mean(), apart[..., :count].mean() + (MARGIN - apart[..., count:]).relu().mean()


def _network(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs)
    )
