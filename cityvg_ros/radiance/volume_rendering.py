"""Compositing a network's samples along rays, and the loss on them."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from cityvg_ros.radiance.base import SOLID
from cityvg_ros.radiance.losses import color_loss
from cityvg_ros.radiance.marching import Rays, Samples
from cityvg_ros.radiance.networks import Network

SHARPNESS = 3.0  # the logit's rise over one voxel at a surface
AT_SURFACE = 1.2  # the logit there, with which half of the light gets as far
SOLID_VOXELS = 1.5  # how far behind a surface is taken to be solid
OCCUPANCY_WEIGHT, SPREAD_WEIGHT, COVER_WEIGHT = 0.2, 0.2, 0.05


class Bundle:
    """Rays through a network, sampled once a voxel."""

    def __init__(self, network: Network, rays: Rays, samples: Samples, voxel_m: float, facing: Tensor | float) -> None:
        """`facing` is (R, 1), and 0 for rays whose colour must not depend on their direction."""
        device = network.scale.device
        start, direction, self._stretch, self._surface = (torch.from_numpy(part).to(device) for part in rays)
        self._ray, place, self._distance = (torch.from_numpy(part).to(device) for part in samples[:3])  # (N,)
        self._ray, self._voxel_m = self._ray.long(), voxel_m
        self._shape = (len(start), int(samples.place.max(initial=0)) + 1)
        self._slots = self._ray * self._shape[1] + place.long()
        points = start.index_select(0, self._ray) + direction.index_select(0, self._ray) * self._distance[:, None]
        self._logit, colors = network(points, (direction * facing).index_select(0, self._ray))
        self._density = self._padded(functional.softplus(self._logit))  # (R, S) optical depth of each step
        self._before = self._density.cumsum(1) - self._density
        self._weight = (-self._before).exp() * -torch.expm1(-self._density)  # (R, S)
        self.opacity = self._weight.sum(1)  # (R,)
        shares = self._weight.flatten().index_select(0, self._slots)[:, None] * colors  # (N, 3)
        self.color = colors.new_zeros(len(start), 3).index_add(0, self._ray, shares)  # (R, 3)

    def depth(self) -> Tensor:
        """(R,) along z, where half of the ray's weight is spent: unlike the mean, never between two surfaces."""
        half = -torch.log1p(-self.opacity[:, None] / 2)
        step = ((self._before < half).sum(1, keepdim=True) - 1).clamp(min=0)  # (R, 1)
        within = (half - self._before.gather(1, step)) / self._density.gather(1, step).clamp(min=1e-6)
        distance = self._padded(self._distance).gather(1, step) + (within - 0.5) * self._voxel_m
        return distance[:, 0] / self._stretch * (self.opacity >= SOLID)

    def loss(self, seen: Tensor, trust: Tensor) -> Tensor:
        """Against the (S, R / S, 3) colours of rays from S shots, with (R,) trust in their depth."""
        # A known depth says that the ray is empty up to it and solid just behind.
        behind = (self._distance - self._surface[self._ray]) / self._voxel_m  # (N,)
        target = torch.sigmoid(SHARPNESS * behind + AT_SURFACE)
        weight = trust[self._ray] * (behind < SOLID_VOXELS)
        occupancy = functional.binary_cross_entropy_with_logits(self._logit, target, weight, reduction="sum")
        # Any ray should end on one surface.
        middle = (self.depth() * self._stretch).detach()[:, None]  # (R, 1)
        off = (self._padded(self._distance) - middle).abs() / middle.clamp(min=self._voxel_m) * (middle > 0)
        spread = (self._weight * off.clamp(max=0.3)).sum(1)
        geometry = (SPREAD_WEIGHT * spread + COVER_WEIGHT * (1 - self.opacity)).sum() + OCCUPANCY_WEIGHT * occupancy
        covered = (self.opacity > 0).view(*seen.shape[:2], 1)
        return color_loss(self.color.view(seen.shape), seen * covered) + geometry / len(trust)

    def _padded(self, values: Tensor) -> Tensor:
        return values.new_zeros(self._shape).flatten().index_copy(0, self._slots, values).view(self._shape)
