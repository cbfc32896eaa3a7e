"""Segment Anything, prompted with points. Filtering happens on the device."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.runtime import load_network

MIN_PREDICTED_IOU = 0.8
MIN_STABILITY = 0.8
_MEAN, _DEVIATION = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class SamModel:
    def __init__(self, name: str, device: str) -> None:
        self.name, self._device = name, device

    @cached_property
    def _network(self) -> Any:
        return load_network("SamModel", self.name, self._device)

    def masks(self, image: Array, prompts: Array, width: int, height: int) -> Array:
        """The confident masks at (P, 2) points, given as shares of the image's width and height.

        Each point yields up to three: a part, a larger part and a whole. Returns (M, height, width) bool, best first.
        """
        import torch
        from torch.nn.functional import interpolate, pad

        network = self._network
        device, side = network.device, network.config.vision_config.image_size
        rows, columns = (round(length * side / max(image.shape[:2])) for length in image.shape[:2])
        pixels = torch.tensor(image, device=device).permute(2, 0, 1)[None].float()  # (1, 3, H, W)
        pixels = interpolate(pixels, (rows, columns), mode="bilinear", antialias=True)
        pixels = (pixels - pixels.new_tensor(_MEAN)[:, None, None]) / pixels.new_tensor(_DEVIATION)[:, None, None]
        pixels = pad(pixels, (0, side - columns, 0, side - rows))
        points = pixels.new_tensor(prompts * (columns, rows))[None, :, None]  # (1, P, 1, 2)
        output = network(
            pixel_values=pixels.to(network.dtype), input_points=points.to(network.dtype), multimask_output=True
        )

        logits = output.pred_masks[0].flatten(0, 1)[:, : round(rows / 4), : round(columns / 4)].float()  # (3P, h, w)
        predicted = output.iou_scores.flatten().float()
        stability = (logits > 1).sum((1, 2)) / (logits > -1).sum((1, 2)).clamp(min=1)
        order = predicted.argsort(descending=True)
        order = order[((predicted > MIN_PREDICTED_IOU) & (stability > MIN_STABILITY))[order]]
        masks = interpolate(logits[order, None], (height, width), mode="bilinear")[:, 0] > 0
        return np.asarray(masks.cpu().numpy())
