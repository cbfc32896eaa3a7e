"""A table of Gaussians seen from one camera."""

from __future__ import annotations

import torch
from torch import Tensor

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import invert
from cityvg_ros.radiance import splat_cpu, splat_cuda
from cityvg_ros.radiance.base import SOLID, STRONGEST, Rendering, Weights
from cityvg_ros.radiance.projection import MARGIN, NEAR_M
from cityvg_ros.radiance.seeding import COLOR, LOG_SCALE, LOGIT, MEAN, QUAT
from cityvg_ros.radiance.splat_cpu import Blobs

MIXED = 0.03  # a mean depth this far from the strongest Gaussian's, relatively, lies between two surfaces


class InView:
    """Only Gaussians whose centres are in or near the picture are drawn: beside the lens, one would smear across it."""

    def __init__(self, table: Tensor, camera: Camera, pose: Array) -> None:
        self.camera, self._view = camera, invert(pose)
        self._splatter = splat_cpu if table.device.type == "cpu" else splat_cuda
        self._projection = table.new_tensor(camera.matrix @ self._view[:3])  # (3, 4)
        x, y, z = torch.addmm(self._projection[:, 3:], self._projection[:, :3], table[:, MEAN].T)  # (P,)
        x, y, reach = x / z, y / z, 0.5 + MARGIN
        inside = ((x / camera.width - 0.5).abs() < reach) & ((y / camera.height - 0.5).abs() < reach) & (z > NEAR_M)
        self.rows = inside.nonzero()[:, 0]  # (V,)
        self.table = table.index_select(0, self.rows)  # (V, 14)
        self.x, self.y, self.z = (each.index_select(0, self.rows) for each in (x, y, z))  # (V,) pixels, and metres

    def moments(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Colour (H, W, 3), and the weighted sums of 1, z and z squared (H, W), with gradients to `table`."""
        blobs, color = self._blobs()
        z = blobs.means @ self._projection[2, :3, None] + self._projection[2, 3]  # (V, 1)
        if not len(z):
            nothing = z.new_zeros(self.camera.height, self.camera.width)
            return nothing[..., None].repeat(1, 1, 3), nothing, nothing, nothing
        picture, opacity = self._splatter.splat(blobs, torch.cat([color, z, z * z], 1), self.camera, self._view)
        color, first, second = picture.split([3, 1, 1], -1)
        return color, opacity, first[..., 0], second[..., 0]

    def coverage(self) -> tuple[Array, Array]:
        """(H, W) depth, and the width in metres of the Gaussians that show; 0 where opacity is low."""
        widths = self.table[:, LOG_SCALE].median(1).values.exp()
        sums = self._paint(torch.stack([self.z, widths, torch.ones_like(widths)], 1)).cpu().numpy()  # (H, W, 3)
        means = sums[..., :2] / sums[..., 2:].clip(SOLID) * (sums[..., 2:] >= SOLID)
        return means[..., 0], means[..., 1]

    def render(self) -> Rendering:
        color, opacity, depth, _ = self.moments()
        if len(self.rows):
            depth = depth / opacity.clamp(min=SOLID)
            peak = self.z[self._splatter.strongest(self._blobs()[0], self.camera, self._view).index[..., 0]]
            depth = torch.where((depth - peak).abs() < MIXED * peak, depth, peak) * (opacity >= SOLID)
        return Rendering(color.clamp(0, 1), depth, opacity)

    def weights(self) -> Weights:
        if not len(self.rows):
            shape = (self.camera.height, self.camera.width, STRONGEST)
            return Weights(self.rows.new_zeros(shape), self.table.new_zeros(shape))
        found = self._splatter.strongest(self._blobs()[0], self.camera, self._view)
        return Weights(self.rows[found.index] * (found.weight > 0), found.weight)

    def paint(self, values: Tensor) -> Tensor:
        return self._paint(values.detach().to(self.rows.device).index_select(0, self.rows).float())

    def _paint(self, values: Tensor) -> Tensor:
        if not len(self.rows):
            return self.table.new_zeros(self.camera.height, self.camera.width, values.shape[1])
        return self._splatter.paint(self._blobs()[0], values, self.camera, self._view)

    def _blobs(self) -> tuple[Blobs, Tensor]:
        widths = [part.stop - part.start for part in (MEAN, QUAT, LOG_SCALE, slice(LOGIT, LOGIT + 1), COLOR)]
        means, quats, log_scales, logits, color = (part.contiguous() for part in self.table.split(widths, 1))
        quats = quats * (quats * quats).sum(1, keepdim=True).rsqrt()
        return Blobs(means, quats, log_scales.exp(), logits[:, 0].sigmoid()), color
