"""A volume's occupancy grid and its baked surface voxels, on the volume's device."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from cityvg_ros.fields.radiance import compositing
from cityvg_ros.fields.radiance.base import SOLID, Primitives, Weights
from cityvg_ros.fields.radiance.compositing import Fragments, tiles_of
from cityvg_ros.fields.radiance.ray_marching import Rays, Samples, march
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.threads import spread

FRESH = 0.4  # the opacity of a voxel that has not been baked
MAX_CELLS = 2**25  # of the dense grid
MARGIN = 8  # cells by which the grid outgrows its need
_FIELDS = ("cells", "opacity", "color", "seen")


class Occupancy:
    """A sparse grid of bricks of 2x2x2 voxels. Too many bricks, or too wide a grid, double the voxels' size."""

    def __init__(self, max_bricks: int, device: str, state: Mapping[str, Array] | None) -> None:
        self._max_bricks, self.device = max(max_bricks, 8), device  # coarsening never merges across the origin
        self.voxel_m = 0.0  # set before the first `occupy`
        self._doublings = 0
        self._corners = torch.tensor(np.indices((2, 2, 2)).reshape(3, 8).T, device=device)  # (8, 3)
        self.cells = torch.zeros(0, 3, dtype=torch.int32, device=device)
        self.opacity = torch.zeros(0, dtype=torch.float16, device=device)  # (B * 8,) of a step of one voxel
        self.color = torch.zeros(0, 3, dtype=torch.uint8, device=device)  # (B * 8, 3)
        self.seen = torch.zeros_like(self.opacity)  # (B * 8,) the greatest rendering weight in any shot
        if state:
            self.voxel_m, self._doublings = float(state["voxel_m"]), int(state["doublings"])
            self.cells, self.opacity, self.color, self.seen = (torch.tensor(state[x], device=device) for x in _FIELDS)
        self._index(self.cells)

    def state(self) -> dict[str, Array]:
        sizes = {"voxel_m": np.array(self.voxel_m), "doublings": np.array(self._doublings)}
        return sizes | {name: getattr(self, name).cpu().numpy().copy() for name in _FIELDS}

    def occupy(self, points: Tensor) -> None:
        """Give bricks to all within a voxel of (N, 3) points."""
        while len(points):
            nearest = (points / (2 * self.voxel_m)).round().long()  # (N, 3) corners of cells
            ends = torch.stack([nearest.amin(0) - 1, nearest.amax(0)])  # (2, 3)
            low, high = (ends - self._low).cpu().numpy()
            if (low < 0).any() or (high >= self._grid.shape).any():
                bounds = torch.cat([self.cells, ends])
                if math.prod((bounds.amax(0) - bounds.amin(0) + 2 * MARGIN + 1).tolist()) > MAX_CELLS:
                    self._coarsen()
                    continue
                self._index(bounds)
            firsts, grid = self._flat(nearest - 1 - self._low).unique(), self._grid.view(-1)
            wanted = (firsts[:, None] + self._flat(self._corners)).flatten()
            new = wanted[grid[wanted] < 0].unique()
            grid[new] = len(self.cells) + torch.arange(len(new), dtype=torch.int32, device=self.device)
            self._append(self._unflat(new) + self._low)
            break
        while len(self.cells) > self._max_bricks:
            self._coarsen()

    def march(self, rays: Rays, alphas: Tensor, offsets: Tensor | None = None, step: float = 1.0) -> Samples:
        offsets = torch.full_like(rays.stretch, 0.5) if offsets is None else offsets
        return march(self._grid, self._low, self.voxel_m or 1.0, alphas, rays, offsets, step)

    def centres(self, voxels: Tensor) -> Tensor:
        return ((self._coordinates(voxels).double() + 0.5) * self.voxel_m).float()

    def ids(self, voxels: Tensor) -> Tensor:
        """Pack each voxel's size and place into one number. Places repeat every 2**19 voxels along an axis."""
        x, y, z = (self._coordinates(voxels) & 0x7FFFF).unbind(1)
        return x << 38 | y << 19 | z | self._doublings << 57

    def _coordinates(self, voxels: Tensor) -> Tensor:
        return 2 * self.cells.index_select(0, voxels >> 3).long() + self._corners.index_select(0, voxels & 7)

    def _flat(self, cells: Tensor) -> Tensor:
        """Turn (N, 3) cells from the grid's corner into (N,) places in the flat grid."""
        return (cells[:, 0] * self._grid.shape[1] + cells[:, 1]) * self._grid.shape[2] + cells[:, 2]

    def _unflat(self, places: Tensor) -> Tensor:
        _, across, deep = self._grid.shape
        return torch.stack([places // (across * deep), places // deep % across, places % deep], 1)

    def _append(self, cells: Tensor) -> None:
        self.cells = torch.cat([self.cells, cells.int()])
        self.opacity = torch.cat([self.opacity, self.opacity.new_full((8 * len(cells),), FRESH)])
        self.color = torch.cat([self.color, self.color.new_zeros(8 * len(cells), 3)])
        self.seen = torch.cat([self.seen, self.seen.new_zeros(8 * len(cells))])

    def _index(self, bounds: Tensor) -> None:
        """Rebuild the dense grid, to hold (N, 3) cells."""
        self._low, self._grid = self.cells.new_zeros(3, dtype=torch.int64), self.cells.new_zeros(0, 0, 0)
        if len(bounds):
            self._low += bounds.amin(0) - MARGIN
            self._grid = self.cells.new_full((bounds.amax(0) + MARGIN + 1 - self._low).tolist(), -1)
            bricks = torch.arange(len(self.cells), dtype=torch.int32, device=self.device)
            self._grid.view(-1)[self._flat(self.cells - self._low)] = bricks

    def _coarsen(self) -> None:
        """Turn each brick into one voxel, with the values of its most seen one."""
        best = 8 * torch.arange(len(self.cells), device=self.device) + self.seen.view(-1, 8).argmax(1)
        parents, brick = self._flat((self.cells >> 1) - (self._low >> 1)).unique(return_inverse=True)
        x, y, z = (self.cells & 1).unbind(1)
        voxels = 8 * brick + 4 * x + 2 * y + z
        for name in _FIELDS[1:]:
            old = getattr(self, name)
            setattr(self, name, old.new_zeros(8 * len(parents), *old.shape[1:]).index_put_((voxels,), old[best]))
        self.cells = (self._unflat(parents) + (self._low >> 1)).int()
        self.voxel_m, self._doublings = 2 * self.voxel_m, self._doublings + 1
        self._index(self.cells)


STEP = 0.5  # voxels between two samples of the baked surface
BAKED_WIDTH = 320  # pixels, so that few voxels lie between the rays of a shot
MIN_WEIGHT = 0.12  # that a surface voxel has in some pixel of some shot
MIN_OPACITY = 0.1  # that a surface voxel has


class BakedSurface:
    """The voxels that were seen, as the occupancy holds them now; at most `cap`, the most seen."""

    def __init__(self, occupancy: Occupancy, cap: int) -> None:
        self._occupancy = occupancy
        voxels = ((occupancy.seen >= MIN_WEIGHT) & (occupancy.opacity >= MIN_OPACITY)).nonzero()[:, 0]
        if len(voxels) > cap:
            voxels = voxels[occupancy.seen[voxels].argsort(descending=True, stable=True)[:cap]]
        ids, order = occupancy.ids(voxels).sort()
        voxels = voxels[order]
        opacity, color = occupancy.opacity[voxels].float(), occupancy.color[voxels] / 255
        self.primitives = Primitives(ids, occupancy.centres(voxels), opacity, color)
        self._rows = torch.zeros_like(occupancy.seen, dtype=torch.int32)  # (B * 8,) each voxel's primitive
        self._rows[voxels] = torch.arange(len(voxels), dtype=torch.int32, device=voxels.device)
        self._alphas = opacity.new_zeros(len(self._rows)).index_put_((voxels,), _per_step(opacity))

    def weights(self, camera: Camera, pose: Array) -> Weights:
        if self._rows.is_cpu:
            return compositing.strongest(self._tiles(camera, pose), camera)
        return compositing.strongest_by_torch(*self._fragments(camera, pose), camera)

    def paint(self, values: Tensor, camera: Camera, pose: Array) -> Tensor:
        values = values.detach().to(self._rows.device).float().contiguous()  # (P, C)
        if self._rows.is_cpu:
            return torch.from_numpy(compositing.composite(self._tiles(camera, pose), values.numpy(), camera))
        return compositing.composite_by_torch(*self._fragments(camera, pose), values, camera)

    def _tiles(self, camera: Camera, pose: Array) -> list[Fragments]:
        """Return a view's fragments as the CPU's kernels take them."""
        rows, tiles = self._rows.numpy().view(np.uint32), trace(self._occupancy, self._alphas, camera, pose)
        return [Fragments(x.ray.numpy().view(np.uint32), rows[x.voxel.numpy()], x.weight.numpy()) for x in tiles]

    def _fragments(self, camera: Camera, pose: Array) -> tuple[Tensor, Tensor, Tensor]:
        """Return the (F,) pixels, primitives and weights of a view's fragments on a GPU."""
        (found,) = trace(self._occupancy, self._alphas, camera, pose)
        return found.ray.long(), self._rows[found.voxel].long(), found.weight


def mark_seen(occupancy: Occupancy, views: Sequence[tuple[Camera, Array]]) -> None:
    """Raise each voxel's `seen` to its weights in these views."""
    alphas, seen = _per_step(occupancy.opacity), occupancy.seen.float()
    for camera, pose in views:
        for tile in trace(occupancy, alphas, baking_camera(camera), pose):
            seen.scatter_reduce_(0, tile.voxel.long(), tile.weight, "amax")
    occupancy.seen = seen.half()


def baking_camera(camera: Camera) -> Camera:
    return camera.resized(BAKED_WIDTH, max(1, round(BAKED_WIDTH * camera.height / camera.width)))


def stored_depth(occupancy: Occupancy, camera: Camera, pose: Array) -> Tensor:
    """Render (H, W) depth by the stored opacities, fresh bricks included; 0 where they let the light through."""
    rays = Rays.through(camera, pose, torch.arange(camera.width * camera.height, device=occupancy.device))
    found = occupancy.march(rays, occupancy.opacity.float())
    opacity, distance = (
        torch.zeros_like(rays.stretch, dtype=torch.float64).scatter_add_(0, found.ray.long(), each.double())
        for each in (found.weight, found.weight * found.distance)
    )
    depth = distance / opacity.clamp(min=SOLID) / rays.stretch * (opacity >= SOLID)
    return depth.float().view(camera.height, camera.width)


def _per_step(opacity: Tensor) -> Tensor:
    return torch.where(opacity >= MIN_OPACITY, 1 - (1 - opacity.float()) ** STEP, 0)


def trace(occupancy: Occupancy, alphas: Tensor, camera: Camera, pose: Array) -> list[Samples]:
    """March a camera's rays, and return the samples by tile, with `ray` as the flat pixel. A GPU has one tile."""
    rays = Rays.through(camera, pose, torch.arange(camera.width * camera.height, device=occupancy.device))

    def tile(rows: tuple[int, int]) -> Samples:
        first, last = (row * camera.width for row in rows)
        found = occupancy.march(Rays(*(part[first:last] for part in rays)), alphas, step=STEP)
        return found._replace(ray=found.ray + first)

    return spread(tile, tiles_of(camera)) if alphas.is_cpu else [tile((0, camera.height))]
