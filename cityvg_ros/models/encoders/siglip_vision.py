"""SigLIP's vision tower: an embedding for a thing in a crop, or for each patch of a picture."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.acceleration import CudaGraphed, padded
from cityvg_ros.models.encoders import int8
from cityvg_ros.models.encoders.patch_grid import grid_for, mask_cover, resized, stretched_positions
from cityvg_ros.models.encoders.siglip_tower import Tower
from cityvg_ros.threads import spread

CPU_BATCH = 2  # crops at a time, which stay in one core's cache
CUDA_BATCH = 32  # the same on a GPU


class VisionTower(Tower):
    """Pictures are (H, W, 3) uint8 RGB. Embeddings are float32 and of unit length."""

    def __init__(self, name: str, device: str) -> None:
        super().__init__(name, "vision", device)
        is_int8, head = int8.is_quick(self.device), ("head.layernorm", "head.mlp")
        self._encoder = int8.Int8Encoder(self) if is_int8 else self.encoder
        self._with_head_mlp = int8.Int8Mlp(self, *head) if is_int8 else lambda tokens: self.with_mlp(tokens, *head)
        self.place()
        self._patch = self.weights["embeddings.patch_embedding.weight"].shape[-1]
        self._grid = round(len(self.weights["embeddings.position_embedding.weight"]) ** 0.5)
        self._crops, self._patches = CudaGraphed(self._pool, self.device), CudaGraphed(self._dense, self.device)

    def embed_crops(self, images: Sequence[Array], masks: Sequence[Array]) -> Array:
        """Return (N, D) embeddings of crops of any size, each with the (H, W) mask of its object."""
        side, size = self._grid * self._patch, CPU_BATCH if self.device == "cpu" else CUDA_BATCH

        def embed(first: int) -> Array:
            pixels = np.stack([resized(image, side, side) for image in images[first : first + size]])
            cover = np.stack([mask_cover(mask, self._grid) for mask in masks[first : first + size]])
            count = len(pixels) if self.device == "cpu" else 2 ** (len(pixels) - 1).bit_length()
            return self._crops(padded(pixels, count), padded(cover, count))[0][: len(pixels)]

        batches = range(0, len(images), size)
        # A core to each batch beats sharing each product among cores, if there are batches for all.
        return np.concatenate(list((spread if len(images) >= 2 * torch.get_num_threads() else map)(embed, batches)))

    def embed_patches(self, image: Array) -> Array:
        """Return the (h, w, D) embeddings of a picture's patches, from one pass over all of it."""
        rows, columns = grid_for(image)
        pixels = resized(image, columns * self._patch, rows * self._patch)
        return self._patches(pixels[None])[0].reshape(rows, columns, -1)

    def _pool(self, pixels: Tensor, cover: Tensor) -> list[Tensor]:
        """Average two embeddings from one pass: of the whole crop, and of the crop pooled over its mask alone.

        The head has one fixed query, so it is cheaper to project the pooled tokens than each one.
        """
        tokens, per_head = self._tokens(pixels), (self.heads, -1)  # (N, L, D)
        to_query, to_key, to_value = self.weights["head.attention.in_proj_weight"].chunk(3)
        query_bias, _, value_bias = self.weights["head.attention.in_proj_bias"].chunk(3)
        query = (to_query @ self.weights["head.probe"].flatten() + query_bias).view(per_head)  # (heads, d)
        probes = torch.einsum("hd,hdc->hc", query, to_key.unflatten(0, per_head)) * query.shape[1] ** -0.5
        scores = probes.float() @ tokens.float().mT  # (N, heads, L)
        shares = torch.stack([scores, scores + 2 * (cover[:, None] + 1e-5).log()], 1).softmax(-1).to(tokens.dtype)
        values = torch.einsum("nrhc,hdc->nrhd", shares @ tokens[:, None], to_value.unflatten(0, per_head))
        return [functional.normalize(self._finish(values.flatten(2) + value_bias).sum(1), dim=-1)]

    def _dense(self, pixels: Tensor) -> list[Tensor]:
        """Embed each patch alone, for which the pooling head reduces to its value path, as in MaskCLIP."""
        to_value, bias = (self.weights[f"head.attention.in_proj_{x}"].chunk(3)[2] for x in ("weight", "bias"))
        return [self._finish(functional.linear(self._tokens(pixels), to_value, bias))]

    def _tokens(self, pixels: Tensor) -> Tensor:
        """Encode (N, H, W, 3) pixels as (N, L, D) tokens."""
        count, rows, columns = len(pixels), pixels.shape[1] // self._patch, pixels.shape[2] // self._patch
        patches = pixels.view(count, rows, self._patch, columns, self._patch, 3).permute(0, 1, 3, 5, 2, 4)
        patches = (patches.reshape(count, rows * columns, -1) / 127.5 - 1).to(self.dtype)
        weight, bias = (self.weights[f"embeddings.patch_embedding.{x}"] for x in ("weight", "bias"))
        places = stretched_positions(self.weights["embeddings.position_embedding.weight"], rows, columns)
        return self.norm(self._encoder(functional.linear(patches, weight.flatten(1), bias) + places), "post_layernorm")

    def _finish(self, values: Tensor) -> Tensor:
        pooled = self.linear(values, "head.attention.out_proj")
        return functional.normalize(self._with_head_mlp(pooled).float(), dim=-1)
