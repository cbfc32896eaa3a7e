"""The parameters of the Gaussians: their table, its optimiser, and their PLY file."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cityvg_ros.errors import InputError
from cityvg_ros.fields.radiance.base import Radiance
from cityvg_ros.geometry.arrays import Array, unit

# The columns of the table of Gaussians.
MEAN = slice(0, 3)
QUAT = slice(3, 7)
LOG_SCALE = slice(7, 10)
LOGIT = 10
COLOR = slice(11, 14)
COLUMNS = 14

SPREAD = 0.6  # a Gaussian's standard deviation when it is made, in distances to its neighbour
FADED_LOGIT = -2.9  # an opacity of 0.05
MAX_PIXELS = 8.0  # the standard deviation beyond which a Gaussian may not grow, in the view that trains it
THINNED = 0.85  # the share of the cap that is left after thinning
_BETA_1 = 0.8  # Adam's decay of the first moment
_BETA_2 = 0.99  # Adam's decay of the second
# That of the mean is in pixels.
LEARNING_RATES = ((MEAN, 0.2), (QUAT, 0.01), (LOG_SCALE, 0.02), (LOGIT, 0.1), (COLOR, 0.015))
MAX_LOGIT = 6  # of an opacity


class GaussianTable:
    def __init__(self, device: str, state: Mapping[str, Array] | None) -> None:
        self.table = torch.tensor(state["gaussians"] if state else np.zeros((0, COLUMNS), np.float32), device=device)
        self.ids = torch.tensor(state["ids"] if state else np.zeros(0, np.int64), device=device)  # (P,)
        self.spacing_m = float(state["spacing_m"]) if state else 0.0  # the least, once the cap has been met
        self._next_id = int(state["next_id"]) if state else 0
        self._adam = self.table.new_zeros(len(self), 2 * COLUMNS + 1)  # both moments, and the row's count of steps
        self._rates = self.table.new_zeros(COLUMNS)
        for part, rate in LEARNING_RATES:
            self._rates[part] = rate

    def __len__(self) -> int:
        return len(self.ids)

    def state(self) -> dict[str, Array]:
        return {
            "gaussians": self.table.cpu().numpy().copy(),
            "ids": self.ids.cpu().numpy().copy(),
            "spacing_m": np.array(self.spacing_m),
            "next_id": np.array(self._next_id),
        }

    def add(self, rows: Tensor) -> None:
        self.table = torch.cat([self.table, rows])
        self.ids = torch.cat([self.ids, torch.arange(len(rows), device=self.ids.device) + self._next_id])
        self._adam = torch.cat([self._adam, self._adam.new_zeros(len(rows), self._adam.shape[1])])
        self._next_id += len(rows)

    def step(self, rows: Tensor, gradient: Tensor, pixel_m: Tensor, pace: float) -> None:
        """Take a step of Adam on those of (V,) rows that showed. `pixel_m` is a pixel's size at each."""
        shown = gradient[:, LOGIT].nonzero()[:, 0]
        rows, pixel_m = rows[shown], pixel_m[shown, None]
        gradient = gradient.index_select(0, shown).nan_to_num_(0, 0, 0)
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
        after[:, LOGIT].clamp_(max=MAX_LOGIT)
        after[:, COLOR].clamp_(0, 1)
        self.table.index_copy_(0, rows, after)

    def prune(self, cap: int) -> None:
        """Drop what has faded, and thin the rest if there are more than `cap`."""
        self._keep((self.table[:, LOGIT] > FADED_LOGIT).nonzero()[:, 0])
        if len(self) > cap:
            self._thin(max(1, int(THINNED * cap)))

    def _thin(self, count: int) -> None:
        """Keep the most opaque Gaussian of each voxel, and widen it to cover for the others. No surface is lost."""
        order = self.table[:, LOGIT].argsort(descending=True, stable=True)
        means = self.table[order, MEAN] - self.table[:, MEAN].amin(0)  # (P, 3)
        size = self.spacing_m or float(self.table[:, LOG_SCALE].amax(1).quantile(0.5).exp())
        while True:
            x, y, z = ((means / size).long() & 0x1FFFFF).unbind(1)
            keys, by_voxel = (x << 42 | y << 21 | z).sort(stable=True)
            merged = keys.unique_consecutive(return_counts=True)[1]  # (K,)
            if len(merged) <= count:
                break
            size *= max(1.05, math.sqrt(len(merged) / count))
        self.spacing_m = size
        kept = order[by_voxel[merged.cumsum(0) - merged]]
        scales = self.table[kept, LOG_SCALE]  # (K, 3)
        widened = (scales + 0.5 * merged.float().log()[:, None]).clamp(max=math.log(SPREAD * size))
        self.table[kept, LOG_SCALE] = torch.maximum(scales, widened)
        self._keep(kept.sort().values)

    def _keep(self, rows: Tensor) -> None:
        if len(rows) < len(self):
            self.table, self.ids, self._adam = (
                each.index_select(0, rows) for each in (self.table, self.ids, self._adam)
            )


_PROPERTIES = "x y z nx ny nz f_dc_0 f_dc_1 f_dc_2 opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3"
_HARMONIC_0 = 0.5 / np.sqrt(np.pi)
_MAX_WORLD_M = 8192.0  # below it, float32 resolves half a millimetre


def write_splat_ply(gaussians: Radiance | Mapping[str, Array], path: Path) -> None:
    """Write Gaussians in world coordinates if float32 holds them, else with a `comment origin X Y Z` to add."""
    state = gaussians if isinstance(gaussians, Mapping) else gaussians.state()
    if "gaussians" not in state:
        raise InputError(f"{path}: only the gaussians back end can be written as splats")
    table, origin = state["gaussians"], state["origin"]
    header = ["ply", "format binary_little_endian 1.0"]
    positions = table[:, MEAN] + origin
    if np.abs(positions).max(initial=0) >= _MAX_WORLD_M:
        positions = table[:, MEAN]
        header.append("comment origin " + " ".join(map(repr, origin.tolist())))
    header += [f"element vertex {len(table)}", *(f"property float {name}" for name in _PROPERTIES.split())]
    harmonics = (table[:, COLOR] - 0.5) / _HARMONIC_0
    columns = positions, np.zeros_like(positions), harmonics, table[:, LOGIT], table[:, LOG_SCALE], unit(table[:, QUAT])
    with Path(path).open("wb") as file:
        file.write("\n".join([*header, "end_header", ""]).encode())
        file.write(np.column_stack(columns).astype("<f4").tobytes())
