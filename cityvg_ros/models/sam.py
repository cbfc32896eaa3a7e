"""Segment Anything, prompted with points. Its masks are scored and resized on the device."""

from __future__ import annotations

from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.acceleration import CudaGraphed, attend, padded
from cityvg_ros.models.runtime import load_weights, pick_device, pick_precision

MAX_PROMPTS = 40  # points in one call
MIN_PREDICTED_IOU = 0.8  # that SAM must predict for a mask that is kept
MIN_STABILITY = 0.8  # the IoU between that mask at the logit thresholds 1 and -1
_MEAN = (123.675, 116.28, 103.53)  # of the RGB values that SAM was trained on
_DEVIATION = (58.395, 57.12, 57.375)  # their standard deviation


class SamModel:
    def __init__(self, name: str, device: str) -> None:
        self._device, self._network = pick_device(device), load_weights("SamModel", name).eval().requires_grad_(False)
        self._dtype, network = pick_precision(self._device), self._network.to(self._device)
        self._places = network.get_image_wide_positional_embeddings().to(self._dtype)
        self._mean, self._deviation = torch.tensor([_MEAN, _DEVIATION], device=self._device)[..., None, None]
        for half in (network.vision_encoder, network.mask_decoder):  # prompts would lose pixels in half precision
            half.to(self._dtype)
        for layer in network.vision_encoder.layers:
            layer.attn.forward = MethodType(_attend, layer.attn)
        self._segment = CudaGraphed(self._forward, self._device)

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
        network, side = self._network, self._network.config.vision_config.image_size
        rows, columns = (round(length * side / max(image.shape[:2])) for length in image.shape[:2])
        pixels = image.permute(2, 0, 1)[None].float()  # (1, 3, H, W)
        pixels = functional.interpolate(pixels, (rows, columns), mode="bilinear", antialias=True)
        pixels = functional.pad((pixels - self._mean) / self._deviation, (0, side - columns, 0, side - rows))
        encoded = network.vision_encoder(pixels.to(self._dtype))[0]
        points = torch.stack([points[:, 0] * columns, points[:, 1] * rows], 1)[None, :, None]  # (1, P, 1, 2)
        prompts = network.prompt_encoder(points, torch.ones_like(points[..., 0]), None, None)
        logits, predicted = network.mask_decoder(encoded, self._places, *(x.to(self._dtype) for x in prompts), True)[:2]
        logits = logits[0].flatten(0, 1)[:, : round(rows / 4), : round(columns / 4)].float()
        stability = (logits > 1).sum((1, 2)) / (logits > -1).sum((1, 2)).clamp(min=1)
        masks = functional.interpolate(logits[None], size.shape[:2], mode="bilinear")[0] > 0
        return [masks, predicted.flatten().float(), stability]


def _attend(self: Any, hidden_states: Tensor, **_: Any) -> tuple[Tensor, None]:
    """Replace the encoder's attention by one without its (S², S²) table of biases, which no fused kernel takes.

    A bias is one term for the key's row and one for its column. Queries get those terms as further channels, and keys
    get ones that pick their own.
    """
    side, heads = hidden_states.shape[1], self.num_attention_heads
    query, key, value = self.qkv(hidden_states).unflatten(-1, (3, heads, -1)).unbind(3)  # (B, S, S, heads, d)
    steps = torch.arange(side, device=query.device)
    offsets, picks = steps[:, None] - steps + side - 1, (steps[:, None] == steps).to(query.dtype)  # (S, S)
    by_row = torch.einsum("byxhd,ykd->byxhk", query, self.rel_pos_h[offsets])
    by_column = torch.einsum("byxhd,xkd->byxhk", query, self.rel_pos_w[offsets])
    spare = query.new_zeros(()).expand(*query.shape[:-1], -2 * side % 8)  # the kernels take multiples of 8
    query = torch.cat([query * self.scale, by_row, by_column, spare], -1)
    key = torch.cat([key, picks[:, None, None].expand_as(by_row), picks[:, None].expand_as(by_row), spare], -1)
    mixed = attend(query.flatten(1, 2), key.flatten(1, 2), value.flatten(1, 2), scale=1.0)
    return self.proj(mixed).unflatten(1, (side, side)), None
