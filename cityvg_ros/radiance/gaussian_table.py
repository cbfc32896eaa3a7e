"""The parameters of all Gaussians, with their ids and their optimiser."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.grid import voxel_keys
from cityvg_ros.radiance.seeding import COLOR, COLUMNS, LOG_SCALE, LOGIT, MEAN, QUAT, SPREAD

FADED_LOGIT = -2.9  # an opacity of 0.05
MAX_PIXELS = 8.0  # the standard deviation beyond which a Gaussian may not grow, in the view that trains it
THINNED = 0.85  # the share of the cap that is left after thinning
_BETA_1, _BETA_2 = 0.8, 0.99


class GaussianTable:
    def __init__(self, device: str, state: Mapping[str, Array] | None) -> None:
        self.table = torch.tensor(state["gaussians"] if state else np.zeros((0, COLUMNS), np.float32), device=device)
        self.ids = torch.tensor(state["ids"] if state else np.zeros(0, np.int64), device=device)  # (P,)
        self.spacing_m = float(state["spacing_m"]) if state else 0.0  # the least, once the cap has been met
        self._next_id = int(state["next_id"]) if state else 0
        self._adam = self.table.new_zeros(len(self), 2 * COLUMNS + 1)  # both moments, and the row's count of steps
        self._rates = self.table.new_zeros(COLUMNS)
        for part, rate in ((MEAN, 0.2), (QUAT, 0.01), (LOG_SCALE, 0.02), (LOGIT, 0.1), (COLOR, 0.015)):
            self._rates[part] = rate  # that of the mean is in pixels

    def __len__(self) -> int:
        return len(self.ids)

    def state(self) -> dict[str, Array]:
        return {
            "gaussians": self.table.cpu().numpy().copy(),
            "ids": self.ids.cpu().numpy().copy(),
            "spacing_m": np.array(self.spacing_m),
            "next_id": np.array(self._next_id),
        }

    def add(self, rows: Array) -> None:
        self.table = torch.cat([self.table, self.table.new_tensor(rows)])
        self.ids = torch.cat([self.ids, torch.arange(len(rows), device=self.ids.device) + self._next_id])
        self._adam = torch.cat([self._adam, self._adam.new_zeros(len(rows), self._adam.shape[1])])
        self._next_id += len(rows)

    def step(self, rows: Tensor, gradient: Tensor, pixel_m: Tensor, pace: float) -> None:
        """Adam on those of (V,) rows that showed in the picture. `pixel_m` is a pixel's size at each."""
        shown = gradient[:, LOGIT].nonzero()[:, 0]
        rows, gradient, pixel_m = (
            rows[shown],
            gradient.index_select(0, shown).nan_to_num_(0, 0, 0),
            pixel_m[shown, None],
        )
        first, second, count = self._adam.index_select(0, rows).split(COLUMNS, 1)  # (S, 14), (S, 14), (S, 1)
        first, second, count = first.lerp(gradient, 1 - _BETA_1), second.lerp(gradient**2, 1 - _BETA_2), count + 1
        self._adam.index_copy_(0, rows, torch.cat([first, second, count], 1))
        unbiased = (1 - _BETA_2**count).sqrt() / (1 - _BETA_1**count)
        change = first / (second.sqrt() + 1e-12) * (pace * unbiased) * self._rates
        change[:, MEAN] *= pixel_m
        before = self.table.index_select(0, rows)
        after = before - change
        largest = torch.maximum(before[:, LOG_SCALE], (MAX_PIXELS * pixel_m).log())
        after[:, LOG_SCALE] = torch.minimum(after[:, LOG_SCALE], largest)
        after[:, LOGIT].clamp_(max=6)
        after[:, COLOR].clamp_(0, 1)
        self.table.index_copy_(0, rows, after)

    def prune(self, cap: int) -> None:
        """Drop what has faded, and thin the rest if there are more than `cap`."""
        self._keep((self.table[:, LOGIT] > FADED_LOGIT).nonzero()[:, 0])
        if len(self) > cap:
            self._thin(max(1, int(THINNED * cap)))

    def _thin(self, count: int) -> None:
        """Keep the most opaque Gaussian of each voxel, and widen it to cover for the others. No surface is lost."""
        table = self.table.cpu().numpy()
        order = np.argsort(-table[:, LOGIT], kind="stable")
        means = table[order, MEAN] - table[:, MEAN].min(0)
        size = self.spacing_m or float(np.exp(np.median(table[:, LOG_SCALE].max(1))))
        while True:
            _, first, merged = np.unique(voxel_keys(means, size), return_index=True, return_counts=True)
            if len(first) <= count:
                break
            size *= max(1.05, math.sqrt(len(first) / count))
        self.spacing_m = size
        kept = torch.from_numpy(order[first]).to(self.ids.device)
        scales = self.table[kept, LOG_SCALE]  # (K, 3)
        widened = (scales + 0.5 * scales.new_tensor(merged).log()[:, None]).clamp(max=math.log(SPREAD * size))
        self.table[kept, LOG_SCALE] = torch.maximum(scales, widened)
        self._keep(kept.sort().values)

    def _keep(self, rows: Tensor) -> None:
        if len(rows) < len(self):
            self.table, self.ids, self._adam = (
                each.index_select(0, rows) for each in (self.table, self.ids, self._adam)
            )
