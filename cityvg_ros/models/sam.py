"""Segment Anything, prompted with points. Its masks are scored and resized on the device."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.acceleration import CudaGraphed, padded
from cityvg_ros.models.runtime import pick_device, pick_precision
from cityvg_ros.models.sam_networks import load_sam

MAX_PROMPTS = 40  # points in one call
MIN_PREDICTED_IOU = 0.8  # that SAM must predict for a mask that is kept
MIN_STABILITY = 0.8  # the IoU between that mask at the logit thresholds 1 and -1
_MEAN = (123.675, 116.28, 103.53)  # of the RGB values that SAM was trained on
_DEVIATION = (58.395, 57.12, 57.375)  # their standard deviation


class SamModel:
    def __init__(self, name: str, device: str) -> None:
        """`name` is a hub name or folder of SAM or SAM 2, or one of SAM's official `.pth` files."""
        self._device = pick_device(device)
        self._network = load_sam(name, self._device, pick_precision(self._device))
        self._mean, self._deviation = torch.tensor([_MEAN, _DEVIATION], device=self._device)[..., None, None]
        self._segment = CudaGraphed(self._forward, self._device, self._network.is_capturable)

    def masks(self, image: Array, prompts: Array, width: int, height: int) -> Array:
        """Return the confident masks at up to `MAX_PROMPTS` (P, 2) points, given as shares of the image's sides.

        Each point yields up to three: a part, a larger part and a whole. Returns (M, height, width) bool, best first.
        """
        masks, predicted, stability = self.predict(image, prompts, width, height)
        order = np.argsort(-predicted, kind="stable")
        return np.asarray(masks[order[((predicted > MIN_PREDICTED_IOU) & (stability > MIN_STABILITY))[order]]])

    def predict(self, image: Array, prompts: Array, width: int, height: int) -> list[Array]:
        """Return all (3 P, height, width) masks, and the (3 P,) predicted IoU and stability of each."""
        points = padded(prompts, len(prompts) if self._device == "cpu" else MAX_PROMPTS).astype(np.float32)
        outputs = [output[: 3 * len(prompts)] for output in self._segment(image, points, np.empty((height, width, 0)))]
        if not np.isfinite(outputs[1]).all():
            raise RuntimeError("SAM's results are not finite")
        return outputs

    def _forward(self, image: Tensor, points: Tensor, size: Tensor) -> list[Tensor]:
        """Return (3 P, h, w) masks, where `size` is (h, w, 0), and the predicted IoU and stability of each."""
        rows = columns = side = self._network.side
        if self._network.keeps_aspect:
            rows, columns = (round(length * side / max(image.shape[:2])) for length in image.shape[:2])
        pixels = image.permute(2, 0, 1)[None].float()  # (1, 3, H, W)
        pixels = functional.interpolate(pixels, (rows, columns), mode="bilinear", antialias=True)
        pixels = functional.pad((pixels - self._mean) / self._deviation, (0, side - columns, 0, side - rows))
        logits, predicted = self._network(pixels, torch.stack([points[:, 0] * columns, points[:, 1] * rows], 1))
        logits = logits.flatten(0, 1)[:, : round(rows / 4), : round(columns / 4)].float()
        stability = (logits > 1).sum((1, 2)) / (logits > -1).sum((1, 2)).clamp(min=1)
        masks = functional.interpolate(logits[None], size.shape[:2], mode="bilinear")[0] > 0
        return [masks, predicted.flatten().float(), stability]
