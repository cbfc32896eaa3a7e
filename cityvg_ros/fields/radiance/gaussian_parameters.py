"""The parameters of the Gaussians: seeding them from depth, their optimiser, and their PLY file."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from cityvg_ros.errors import InputError
from cityvg_ros.fields.radiance.base import Radiance, Shot
from cityvg_ros.geometry.arrays import Array, unit, voxel_keys

# The columns of the table of Gaussians.
MEAN = slice(0, 3)
QUAT = slice(3, 7)
LOG_SCALE = slice(7, 10)
LOGIT = 10
COLOR = slice(11, 14)
COLUMNS = 14

STRIDE = 2  # pixels between seeds
SPREAD = 0.6  # a seed's standard deviation, in distances to its neighbour
MAX_STRETCH = 3.0  # of a seed on a slanted surface
SURE_LOGIT = 2.0  # of the opacity of a seed on measured depth
GUESSED_LOGIT = -0.5  # the same on guessed depth
MIN_THICKNESS = 0.3  # pixels, that of a seed


def seeds(shot: Shot, depth: Array, wanted: Array, pose: Array, spacing_m: float) -> Array:
    """Return (N, 14) discs in the surface of (H, W) `depth` that cover the `wanted` pixels. `pose` is local."""
    camera = shot.camera
    # Each pixel's stride is the least power of two that keeps seeds `spacing_m` apart.
    least = np.maximum(spacing_m * camera.fx / np.maximum(depth, 1e-3), STRIDE)
    strides: Array = 2 ** np.ceil(np.log2(least)).astype(int)
    rows, columns = np.mgrid[: camera.height, : camera.width]
    chosen = wanted & (depth > 0) & (rows % strides == 0) & (columns % strides == 0)
    rows, columns, strides = rows[chosen], columns[chosen], strides[chosen, None]
    points = camera.unproject(depth)  # (H, W, 3)
    pixel_m = depth[chosen, None] / camera.fx  # (N, 1)
    across, down = (_tangent(points, rows, columns, axis, pixel_m) for axis in (0, 1))  # (N, 3) a pixel
    first, normal = unit(across), unit(np.cross(across, down))
    second = np.cross(normal, first)
    sizes = np.stack([np.linalg.norm(across, axis=1), (down * second).sum(1), np.zeros(len(rows))], 1)

    table = np.empty((len(rows), COLUMNS), np.float32)
    table[:, MEAN] = points[chosen] @ pose[:3, :3].T + pose[:3, 3]
    if len(table):
        table[:, QUAT] = np.roll(
            Rotation.from_matrix(pose[:3, :3] @ np.stack([first, second, normal], 2)).as_quat(), 1, 1
        )
    table[:, LOG_SCALE] = np.log(SPREAD * strides * np.clip(sizes, MIN_THICKNESS * pixel_m, MAX_STRETCH * pixel_m))
    table[:, LOGIT] = GUESSED_LOGIT + (SURE_LOGIT - GUESSED_LOGIT) * shot.trust[chosen]
    table[:, COLOR] = shot.color[chosen] / 255
    return table


def _tangent(points: Array, rows: Array, columns: Array, axis: int, pixel_m: Array) -> Array:
    """Return the surface's step for one pixel along x or y, from a side with no edge; else one facing the camera."""
    height, width, _ = points.shape
    facing = np.eye(3)[axis] * pixel_m
    best, least = facing, 2 * MAX_STRETCH * pixel_m[:, 0]
    for step in (-STRIDE, STRIDE):
        r, c = rows + step * axis, columns + step * (1 - axis)
        slope = (points[r % height, c % width] - points[rows, columns]) / step
        length = np.where((r >= 0) & (r < height) & (c >= 0) & (c < width), np.linalg.norm(slope, axis=1), np.inf)
        best, least = np.where((length < least)[:, None], slope, best), np.minimum(length, least)
    return best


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

    def add(self, rows: Array) -> None:
        self.table = torch.cat([self.table, self.table.new_tensor(rows)])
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
