"""3D Gaussians that grow from depth, and are then refined against colour and depth."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from cityvg_ros.fields.radiance import splat_cpu, splat_cuda
from cityvg_ros.fields.radiance.base import SOLID, STRONGEST, Primitives, Rendering, Shot, Weights, local_pose
from cityvg_ros.fields.radiance.gaussian_parameters import COLOR, LOG_SCALE, LOGIT, MEAN, QUAT, SPREAD, GaussianTable
from cityvg_ros.fields.radiance.hole_filling import filled
from cityvg_ros.fields.radiance.projection import MARGIN, NEAR_M
from cityvg_ros.fields.radiance.seeding import STRIDE, FreeSpace, seed_pixels, seeds
from cityvg_ros.fields.radiance.splat_cpu import Ellipsoids
from cityvg_ros.fields.radiance.training import Trainable, color_loss
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import invert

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

    def coverage(self) -> tuple[Tensor, Tensor]:
        """Render (H, W) depth, and the width in metres of the Gaussians that show; 0 where opacity is low."""
        widths = self.table[:, LOG_SCALE].median(1).values.exp()
        sums = self._paint(torch.stack([self.z, widths, torch.ones_like(widths)], 1))  # (H, W, 3)
        means = sums[..., :2] / sums[..., 2:].clamp(min=SOLID) * (sums[..., 2:] >= SOLID)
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
KEPT_SHOTS = 64  # whose pictures stay on the device, which is more than the online replay has
CPU_STEPS = 3000  # of an offline fit on a CPU
CUDA_STEPS = 7000  # the same on a GPU


class Gaussians(Trainable):
    name = "gaussians"
    _regrows = True

    def __init__(self, device: str, origin: Array, max_primitives: int, state: Mapping[str, Array] | None) -> None:
        super().__init__(device, origin, max_primitives, fit_steps=CPU_STEPS if device == "cpu" else CUDA_STEPS)
        self._all = GaussianTable(device, state)
        self._free = FreeSpace()
        self._pictures = lru_cache(KEPT_SHOTS)(partial(Shot.on, device=device))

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
        camera, pose, pictures = shot.camera, local_pose(shot.world_from_camera, self.origin), self._pictures(shot)
        depth, known, spacing_m = pictures.depth, pictures.sure_depth > 0, self._all.spacing_m
        free = _least_around(depth) * (1 - OTHER_SURFACE)  # (H, W) nothing is nearer
        shown = VisibleGaussians(self._all.table, camera, pose)
        self._carve(shown, free, pictures.trust)
        drawn, size = shown.coverage()
        wanted = known & ((drawn == 0) | (drawn > depth * (1 + OTHER_SURFACE)))
        wanted |= (pictures.trust == 1) & (size > COARSE * SPREAD * (STRIDE * depth / camera.fx).clamp(min=spacing_m))
        whole = pictures._replace(depth=filled(torch.where(depth > 0, depth, drawn)))
        allowed, strides = seed_pixels(camera, whole.depth, spacing_m)
        sure = (wanted & allowed).flatten().nonzero()[:, 0]
        guessed = (~known & (drawn == 0) & allowed).flatten().nonzero()[:, 0] if guess else sure[:0]
        new = seeds(camera, pose, whole, torch.cat([sure, guessed]), strides)  # (N, 14)
        if len(guessed):
            new = new[pad(~self._free.holds(new[len(sure) :, MEAN]), (len(sure), 0), value=True)]
        self._all.add(new)
        self._free.add(camera, pose, free * known)
        self._all.prune(self._cap)

    def _carve(self, shown: VisibleGaussians, free: Tensor, trust: Tensor) -> None:
        """Fade the Gaussians that lie well in front of all depth around them: wrong guesses, and things that left."""
        rows = (shown.y + 1.5).long().clamp(0, shown.camera.height + 1)
        columns = (shown.x + 1.5).long().clamp(0, shown.camera.width + 1)
        limit, trust = pad(torch.stack([free, trust]), (1, 1, 1, 1))[:, rows, columns]  # (V,)
        shown.table[:, LOGIT] -= CARVE_LOGIT * trust * (shown.z < limit)
        self._all.table[shown.rows, LOGIT] = shown.table[:, LOGIT]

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
        seen, depth, trust = self._pictures(shot)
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


def _least_around(depth: Tensor) -> Tensor:
    """Return the least of (H, W) depth in the window around each pixel, which is 0 beside a hole."""
    least = pad(depth, (FREE_WINDOW // 2,) * 4, value=torch.inf)
    for axis in (0, 1):
        least = torch.stack([least.narrow(axis, first, depth.shape[axis]) for first in range(FREE_WINDOW)]).amin(0)
    return least
