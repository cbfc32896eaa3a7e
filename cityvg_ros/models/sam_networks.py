"""SAM and SAM 2 as transformers loads them, and SAM's official checkpoints as segment-anything does."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from cityvg_ros.errors import ModelError
from cityvg_ros.models.acceleration import attend
from cityvg_ros.models.runtime import CHECKPOINT_SUFFIXES, import_extra, load_weights, model_type

_SIZES = {768: "vit_b", 1024: "vit_l", 1280: "vit_h"}  # segment-anything's name for each width of the encoder


class SamNetwork(Protocol):
    """Prompts stay in float32, since they would lose pixels in half precision."""

    side: int  # pixels of its square input
    keeps_aspect: bool  # a picture is padded to that square, and not stretched
    is_capturable: bool  # it never waits for the host, so a CUDA graph can replay it

    def __call__(self, pixels: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """Take (1, 3, S, S) pixels and (P, 2) points in them. Return (P, 3, S/4, S/4) logits and (P, 3) IoUs."""


def load_sam(name: str, device: str, dtype: torch.dtype) -> SamNetwork:
    if name.endswith(CHECKPOINT_SUFFIXES):
        return OfficialSam(name, device, dtype)
    return (TransformersSam2 if model_type(name).startswith("sam2") else TransformersSam)(name, device, dtype)


class TransformersSam:
    keeps_aspect = is_capturable = True

    def __init__(self, name: str, device: str, dtype: torch.dtype) -> None:
        self._network = network = load_weights("SamModel", name).eval().requires_grad_(False).to(device)
        self.side, self._dtype = network.config.vision_config.image_size, dtype
        self._places = network.get_image_wide_positional_embeddings().to(dtype)
        for half in (network.vision_encoder, network.mask_decoder):
            half.to(dtype)
        for layer in network.vision_encoder.layers:
            layer.attn.forward = lambda hidden_states, of=layer.attn, **_: (fused_attention(of, hidden_states), None)

    def __call__(self, pixels: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        encoded = self._network.vision_encoder(pixels.to(self._dtype))[0]
        prompts = _encode_prompts(self._network, points, self._dtype)
        logits, predicted = self._network.mask_decoder(encoded, self._places, *prompts, True)[:2]
        return logits[0], predicted[0]


class TransformersSam2:
    keeps_aspect = is_capturable = False

    def __init__(self, name: str, device: str, dtype: torch.dtype) -> None:
        self._network = network = load_weights("Sam2Model", name).eval().requires_grad_(False).to(device)
        self.side, self._dtype = network.config.prompt_encoder_config.image_size, dtype
        self._places = network.get_image_wide_positional_embeddings().to(dtype)
        network.no_memory_embedding.data = network.no_memory_embedding.to(dtype)
        for half in (network.vision_encoder, network.mask_decoder):
            half.to(dtype)

    def __call__(self, pixels: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        *finer, encoded = self._network.get_image_embeddings(pixels.to(self._dtype))
        prompts = _encode_prompts(self._network, points, self._dtype)
        logits, predicted = self._network.mask_decoder(encoded, self._places, *prompts, True, finer)[:2]
        return logits[0], predicted[0]


class OfficialSam:
    keeps_aspect, is_capturable = True, False

    def __init__(self, name: str, device: str, dtype: torch.dtype) -> None:
        self._network = network = _read_checkpoint(name).eval().requires_grad_(False)
        self.side, self._dtype = network.image_encoder.img_size, dtype
        self._places = network.prompt_encoder.to(device).get_dense_pe().to(dtype)
        for half in (network.image_encoder, network.mask_decoder):
            half.to(device, dtype)
        for block in network.image_encoder.blocks:
            block.attn.forward = partial(fused_attention, block.attn)

    def __call__(self, pixels: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        encoded = self._network.image_encoder(pixels.to(self._dtype))
        prompts = self._network.prompt_encoder((points[:, None], torch.ones_like(points[:, :1])), None, None)
        logits, predicted = self._network.mask_decoder(encoded, self._places, *(x.to(encoded) for x in prompts), True)
        return logits, predicted


def _encode_prompts(network: Any, points: Tensor, dtype: torch.dtype) -> list[Tensor]:
    """Return transformers' sparse and dense embeddings of (P, 2) points, each of which is a prompt of its own."""
    points = points[None, :, None]  # (1, P, 1, 2)
    labels = torch.ones_like(points[..., 0], dtype=torch.long)
    return [x.to(dtype) for x in network.prompt_encoder(points, labels, None, None)]


def _read_checkpoint(name: str) -> Any:
    """Build the size of SAM that a checkpoint is for. The file is read as tensors alone, so nothing in it runs."""
    builders = import_extra("segment_anything", name).sam_model_registry
    try:
        weights = torch.load(Path(name).expanduser(), map_location="cpu", weights_only=True)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise ModelError(f"{name}: {error.strerror}") from error
    except Exception as error:  # each kind of damage has its own
        raise ModelError(f"{name}: is damaged, or holds more than tensors ({type(error).__name__})") from error
    try:
        with torch.device("meta"):  # which spares drawing random weights
            network = builders[_SIZES[weights["image_encoder.pos_embed"].shape[-1]]]()
        network.load_state_dict(weights, assign=True)
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError) as error:
        raise ModelError(
            f"{name}: is no checkpoint of SAM's ViT-B, L or H. For SAM 2, give a hub name: facebook/sam2.1-hiera-tiny"
        ) from error
    return network


def fused_attention(layer: Any, tokens: Tensor) -> Tensor:
    """Apply one of the encoder's attention layers without its (S², S²) table of biases, which no fused kernel takes.

    A bias is one term for the key's row and one for its column. Queries get those terms as further channels, and keys
    get ones that pick their own.
    """
    side, heads = tokens.shape[1], layer.qkv.in_features // layer.rel_pos_h.shape[1]
    query, key, value = layer.qkv(tokens).unflatten(-1, (3, heads, -1)).unbind(3)  # (B, S, S, heads, d)
    steps = torch.arange(side, device=query.device)
    offsets, picks = steps[:, None] - steps + side - 1, (steps[:, None] == steps).to(query.dtype)  # (S, S)
    by_row = torch.einsum("byxhd,ykd->byxhk", query, layer.rel_pos_h[offsets])
    by_column = torch.einsum("byxhd,xkd->byxhk", query, layer.rel_pos_w[offsets])
    spare = query.new_zeros(()).expand(*query.shape[:-1], -2 * side % 8)  # the kernels take multiples of 8
    query = torch.cat([query * layer.scale, by_row, by_column, spare], -1)
    key = torch.cat([key, picks[:, None, None].expand_as(by_row), picks[:, None].expand_as(by_row), spare], -1)
    mixed = attend(query.flatten(1, 2), key.flatten(1, 2), value.flatten(1, 2), scale=1.0)
    return layer.proj(mixed).unflatten(1, (side, side))
