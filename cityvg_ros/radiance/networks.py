"""The networks of the two volumes. They differ in how a position is encoded, and in the size of the MLP after it."""

from __future__ import annotations

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from cityvg_ros.models.runtime import pick_precision
from cityvg_ros.radiance.hash_grid import HashGrid

UNIT_VOXEL_M = 0.03  # the sizes here suit voxels of this size; other scenes are scaled to match


class Frequencies(nn.Module):
    """Sines and cosines of position. Each frequency has its own direction, which learns faster than the three axes."""

    def __init__(self, count: int, longest_m: float, shortest_m: float, random: torch.Generator) -> None:
        super().__init__()
        self.width = 2 * count
        lengths = torch.logspace(math.log10(longest_m), math.log10(shortest_m), count)
        directions = nn.functional.normalize(torch.randn(3, count, generator=random), dim=0)
        self.register_buffer("waves", 2 * math.pi * directions / lengths)  # (3, count) radians a metre

    def forward(self, points: Tensor) -> Tensor:
        phases = points @ self.waves  # (N, count)
        return torch.cat([phases.sin(), phases.cos()], 1)


class Network(nn.Module):
    """Position and viewing direction to density and colour."""

    def __init__(self, backend: str, device: str, large: bool) -> None:
        super().__init__()
        random = torch.Generator().manual_seed(0)
        self.encoding: HashGrid | Frequencies
        if backend == "ngp":
            self.encoding = HashGrid(16, 2, 19, 2.0, 0.01) if large else HashGrid(8, 2, 17, 1.0, 0.02)
            hidden, self.rate = [64, 64], 1e-2
        else:
            self.encoding = Frequencies(128, 16, 0.05, random) if large else Frequencies(64, 12, 0.12, random)
            hidden, self.rate = [256] * 6 if large else [128] * 4, 5e-3
        # Density, colour, and how colour changes along each axis of the direction; padded for the matrix units.
        sizes = [self.encoding.width, *hidden, 16]
        self.layers = nn.ModuleList(nn.utils.skip_init(nn.Linear, *pair) for pair in pairwise(sizes))
        for layer in self.layers:
            nn.init.kaiming_uniform_(layer.weight, generator=random)
            nn.init.zeros_(layer.bias)
        self.layers[-1].weight.data *= 0.1
        self.register_buffer("scale", torch.ones(()))
        self._halved = pick_precision(device) == torch.bfloat16  # float16 would need a scaled loss
        self.to(device)

    def forward(self, points: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """(N,) logits of the opacity of a step of one voxel, and (N, 3) colours. Direction 0 gives the mean colour."""
        codes = self.encoding(points * self.scale)
        with torch.autocast(points.device.type, torch.bfloat16, self._halved):
            for layer in self.layers[:-1]:
                codes = layer(codes).relu_()
            codes = self.layers[-1](codes)
        logit, color, x, y, z, _ = codes.float().split([1, 3, 3, 3, 3, 3], 1)
        color = color + x * directions[:, :1] + y * directions[:, 1:2] + z * directions[:, 2:]
        return 4 * logit[:, 0], color.sigmoid()
