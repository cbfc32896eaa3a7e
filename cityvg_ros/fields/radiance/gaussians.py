"""3D Gaussians that grow from depth, and are then refined against colour and depth."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from cityvg_ros.fields.radiance import base, splat_cpu, splat_cuda
from cityvg_ros.fields.radiance.base import SOLID, STRONGEST, Primitives, Rendering, Shot, Weights, local_pose
from cityvg_ros.fields.radiance.gaussian_parameters import (
    COLOR,
    LOG_SCALE,
    LOGIT,
    MEAN,
    QUAT,
    SPREAD,
    STRIDE,
    GaussianTable,
    seeds,
)
from cityvg_ros.fields.radiance.projection import MARGIN, NEAR_M
from cityvg_ros.fields.radiance.splat_cpu import Ellipsoids
from cityvg_ros.fields.radiance.training import Trainable, color_loss
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.filters import free_depth
from cityvg_ros.geometry.transforms import invert

FREE_VIEWS = 128  # the latest views whose free space is remembered
SKIP = 4  # pixels between the depths that are remembered


class FreeSpace:
    """Remembers what recent views saw to be empty, so that no Gaussian is guessed there."""

    def __init__(self) -> None:
        self._views: dict[bytes, tuple[Array, Array]] = {}  # oldest first

    def add(self, camera: Camera, pose: Array, free: Array) -> None:
        """Remember a view's (H, W) depth up to which each pixel is empty."""
        projection = np.diag([1 / SKIP, 1 / SKIP, 1]) @ camera.matrix @ invert(pose)[:3]  # (3, 4)
        self._views[pose.tobytes()] = projection.astype(np.float32), np.pad(free[::SKIP, ::SKIP], 1)
        if len(self._views) > FREE_VIEWS:
            del self._views[next(iter(self._views))]

    def holds(self, points: Array) -> Array:
        """Return (N,) whether each of (N, 3) points lies in some view's free space."""
        inside = np.zeros(len(points), bool)
        for projection, free in self._views.values():
            x, y, z = projection[:, :3] @ points.T + projection[:, 3:]
            ahead = np.maximum(z, 1e-6)
            rows = (y / ahead + 1.5).clip(0, free.shape[0] - 1).astype(int)
            columns = (x / ahead + 1.5).clip(0, free.shape[1] - 1).astype(int)
            inside |= (z > 0) & (z < free[rows, columns])
        return inside


MIXED = 0.03  # a mean depth this far from the strongest Gaussian's, relatively, lies between two surfaces


class VisibleGaussians:
    """The Gaussians whose centres are in or near the picture. One beside the lens would smear across it."""

    def __init__(self, table: Tensor, camera: Camera, pose: Array) -> None:
        self.camera, self._camera_from_scene = camera, invert(pose)
        self._splatter = splat_cpu if table.device.type == "cpu" else splat_cuda
        self._projection = table.new_tensor(camera.matrix @ self._camera_from_scene[:3])  # (3, 4)
        x, y, z = torch.addmm(self._projection[:, 3:], self._projection[:, :3], table[:, MEAN].T)  # (P,)
        x, y, reach = x / z, y / z, 0.5 + MARGIN
        inside = ((x / camera.width - 0.5).abs() < reach) & ((y / camera.height - 0.5).abs() < reach) & (z > NEAR_M)
        self.rows = inside.nonzero()[:, 0]  # (V,)
        self.table = table.index_select(0, self.rows)  # (V, 14)
        self.x, self.y, self.z = (each.index_select(0, self.rows) for each in (x, y, z))  # (V,) pixels, and metres

    def moments(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Render colour (H, W, 3), and the weighted sums of 1, z and z squared (H, W), with gradients to `table`."""
        ellipsoids, color = self._ellipsoids()
        z = ellipsoids.means @ self._projection[2, :3, None] + self._projection[2, 3]  # (V, 1)
        if not len(z):
            nothing = z.new_zeros(self.camera.height, self.camera.width)
            return nothing[..., None].repeat(1, 1, 3), nothing, nothing, nothing
        picture, opacity = self._splatter.splat(
            ellipsoids, torch.cat([color, z, z * z], 1), self.camera, self._camera_from_scene
        )
        color, first, second = picture.split([3, 1, 1], -1)
        return color, opacity, first[..., 0], second[..., 0]

    def coverage(self) -> tuple[Array, Array]:
        """Render (H, W) depth, and the width in metres of the Gaussians that show; 0 where opacity is low."""
        widths = self.table[:, LOG_SCALE].median(1).values.exp()
        sums = self._paint(torch.stack([self.z, widths, torch.ones_like(widths)], 1)).cpu().numpy()  # (H, W, 3)
        means = sums[..., :2] / sums[..., 2:].clip(SOLID) * (sums[..., 2:] >= SOLID)
        return means[..., 0], means[..., 1]

    def render(self) -> Rendering:
        color, opacity, depth, _ = self.moments()
        if len(self.rows):
            depth = depth / opacity.clamp(min=SOLID)
            peak = self.z[
                self._splatter.strongest(self._ellipsoids()[0], self.camera, self._camera_from_scene).index[..., 0]
            ]
            depth = torch.where((depth - peak).abs() < MIXED * peak, depth, peak) * (opacity >= SOLID)
        return Rendering(color.clamp(0, 1), depth, opacity)

    def weights(self) -> Weights:
        if not len(self.rows):
            shape = (self.camera.height, self.camera.width, STRONGEST)
            return Weights(self.rows.new_zeros(shape), self.table.new_zeros(shape))
        found = self._splatter.strongest(self._ellipsoids()[0], self.camera, self._camera_from_scene)
        return Weights(self.rows[found.index] * (found.weight > 0), found.weight)

    def paint(self, values: Tensor) -> Tensor:
        return self._paint(values.detach().to(self.rows.device).index_select(0, self.rows).float())

    def _paint(self, values: Tensor) -> Tensor:
        if not len(self.rows):
            return self.table.new_zeros(self.camera.height, self.camera.width, values.shape[1])
        return self._splatter.paint(self._ellipsoids()[0], values, self.camera, self._camera_from_scene)

    def _ellipsoids(self) -> tuple[Ellipsoids, Tensor]:
        widths = [part.stop - part.start for part in (MEAN, QUAT, LOG_SCALE, slice(LOGIT, LOGIT + 1), COLOR)]
        means, quats, log_scales, logits, color = (part.contiguous() for part in self.table.split(widths, 1))
        quats = quats * (quats * quats).sum(1, keepdim=True).rsqrt()
        return Ellipsoids(means, quats, log_scales.exp(), logits[:, 0].sigmoid()), color


OTHER_SURFACE = 0.06  # the relative difference at which two depths are of different surfaces
COARSE = 2.5  # Gaussians this many times the size of a view's own seeds get those added
CARVE_LOGIT = 3.0  # what a logit loses when a view sees through its Gaussian
DEPTH_WEIGHT = 1.0  # in the loss, of the relative error of depth
SPREAD_WEIGHT = 0.05  # of the spread of depth along a ray
COVER_WEIGHT = 0.1  # of the opacity that a pixel lacks
PRUNE_EVERY = 200  # steps between two prunings
FREE_WINDOW = 3  # pixels across the window whose nearest depth bounds the free space
MIN_OPACITY = 0.05  # from which a pixel's depth is trained
DECAY = 1.5  # radians of a cosine that the learning rate falls along
CPU_STEPS = 3000  # of an offline fit on a CPU
CUDA_STEPS = 7000  # the same on a GPU


class Gaussians(Trainable):
    name = "gaussians"
    _regrows = True

    def __init__(self, device: str, origin: Array, max_primitives: int, state: Mapping[str, Array] | None) -> None:
        super().__init__(device, origin, max_primitives, fit_steps=CPU_STEPS if device == "cpu" else CUDA_STEPS)
        self._all = GaussianTable(device, state)
        self._free = FreeSpace()

    def primitives(self) -> Primitives:
        table = self._all.table
        return Primitives(self._all.ids, table[:, MEAN].clone(), table[:, LOGIT].sigmoid(), table[:, COLOR].clone())

    def render(self, camera: Camera, pose: Array) -> Rendering:
        return self._in_view(camera, pose).render()

    def weights(self, camera: Camera, pose: Array) -> Weights:
        return self._in_view(camera, pose).weights()

    def paint(self, values: Tensor, camera: Camera, pose: Array) -> Tensor:
        return self._in_view(camera, pose).paint(values)

    def state(self) -> dict[str, Array]:
        return {"origin": self.origin.copy(), **self._all.state()}

    def _in_view(self, camera: Camera, pose: Array) -> VisibleGaussians:
        return VisibleGaussians(self._all.table, camera, local_pose(pose, self.origin))

    def _is_empty(self) -> bool:
        return not len(self._all)

    def _plant(self, shot: Shot, guess: bool) -> None:
        free = free_depth(shot.depth, FREE_WINDOW) * (1 - OTHER_SURFACE)  # (H, W) nothing is nearer
        self._carve(shot, free)
        drawn, size = self._in_view(shot.camera, shot.world_from_camera).coverage()
        known, spacing = shot.sure_depth > 0, np.maximum(STRIDE * shot.depth / shot.camera.fx, self._all.spacing_m)
        wanted = known & ((drawn == 0) | (drawn > shot.depth * (1 + OTHER_SURFACE)))
        wanted |= (shot.trust == 1) & (size > COARSE * SPREAD * spacing)
        depth = base.filled(np.where(shot.depth > 0, shot.depth, drawn))
        pose = local_pose(shot.world_from_camera, self.origin)
        new = [seeds(shot, depth, wanted, pose, self._all.spacing_m)]
        if guess:
            guessed = seeds(shot, depth, ~known & (drawn == 0), pose, self._all.spacing_m)
            new.append(guessed[~self._free.holds(guessed[:, MEAN])])
        self._all.add(np.concatenate(new))
        self._free.add(shot.camera, pose, free * known)
        self._all.prune(self._cap)

    def _carve(self, shot: Shot, free: Array) -> None:
        """Fade the Gaussians that lie well in front of all depth around them: wrong guesses, and things that left."""
        shown = self._in_view(shot.camera, shot.world_from_camera)
        padded = torch.from_numpy(np.pad(np.stack([free, shot.trust]), ((0, 0), (1, 1), (1, 1)))).to(self.device)
        rows = (shown.y + 1.5).long().clamp(0, shot.camera.height + 1)
        columns = (shown.x + 1.5).long().clamp(0, shot.camera.width + 1)
        limit, trust = padded[:, rows, columns]  # (V,)
        self._all.table[shown.rows, LOGIT] -= CARVE_LOGIT * trust * (shown.z < limit)

    def _train(self, shots: Sequence[Shot], schedule: Iterable[float]) -> None:
        queue: list[int] = []
        for step, fraction in enumerate(schedule, 1):
            queue = queue or self._random.permutation(len(shots)).tolist()
            shot = shots[queue.pop()]
            shown = self._in_view(shot.camera, shot.world_from_camera)
            if len(shown.rows):
                shown.table.requires_grad_()
                (gradient,) = torch.autograd.grad(self._loss(shown, shot), shown.table)
                self._all.step(shown.rows, gradient, shown.z / shot.camera.fx, math.cos(fraction * DECAY))
            if step % PRUNE_EVERY == 0:
                self._all.prune(self._cap)

    def _loss(self, shown: VisibleGaussians, shot: Shot) -> Tensor:
        color, opacity, first, second = shown.moments()
        seen, depth, trust = (torch.tensor(each, device=self.device) for each in (shot.color, shot.depth, shot.trust))
        cover = opacity.clamp(min=MIN_OPACITY)
        mean = (first / cover).clamp(min=1e-3)  # (H, W)
        error = (mean - depth).abs() / depth.clamp(min=1e-3)
        # The spread of depth along a ray, relative to its mean, draws the weights onto one surface.
        spread = ((second / cover - mean * mean).clamp(min=0) / mean.detach() ** 2 + 1e-4).sqrt()
        geometry = (DEPTH_WEIGHT * trust * error + SPREAD_WEIGHT * spread) * (opacity.detach() > MIN_OPACITY)
        geometry = geometry + COVER_WEIGHT * (1 - opacity)
        return color_loss(color.reshape(1, -1, 3), seen.reshape(1, -1, 3) / 255) + geometry.mean()

    def _close(self, shots: Sequence[Shot]) -> None:
        self._all.prune(self._cap)
