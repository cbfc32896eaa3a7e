"""CLIP-family models as open_clip and transformers load them, behind one interface."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from PIL import Image
from torch import Tensor, nn

from cityvg_ros.errors import ModelError, one_line
from cityvg_ros.models.runtime import (
    import_extra,
    is_for_open_clip,
    load,
    load_weights,
    model_folder,
    quiet_transformers,
)


@dataclass(frozen=True, eq=False)
class VitParts:
    """A vision transformer, cut just before the attention that pools its tokens."""

    mean: Sequence[float]  # of the RGB values, from 0 to 1, that it was trained on
    deviation: Sequence[float]  # their standard deviation
    patches: nn.Conv2d  # turns pixels into tokens
    class_tokens: Tensor  # (1, C), or (0, C) if it pools by a head of its own
    positions: Tensor  # (L, C) embeddings, those of the class tokens first
    body: Callable[[Tensor], Tensor]  # from (N, L, C) tokens to the same
    head: Callable[[Tensor], Tensor]  # from (N, any number, C) tokens to (N, D) embeddings
    dense: Callable[[Tensor], Tensor]  # from (N, 1, C) tokens to (N, D) embeddings, by that attention's value path


class Clip(Protocol):
    """A model in float32 on the CPU, until its user moves `network`."""

    network: Any

    def keep_only(self, side: str) -> None:
        """Free the tower that is not `side`, which is "text" or "vision"."""

    def embed_images(self, images: Sequence[Image.Image]) -> Tensor:
        """Return (N, D) embeddings, with the library's own preprocessing."""

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Return (N, D) embeddings."""

    def parts(self) -> VitParts:
        """Take the vision tower apart. For another architecture this raises, or gives parts that do not add up."""


def load_clip(name: str) -> Clip:
    """Load a model with the library that its weights are for."""
    return OpenClip(name) if is_for_open_clip(model_folder(name)) else TransformersClip(name)


class OpenClip:
    def __init__(self, name: str) -> None:
        open_clip, source = import_extra("open_clip", name), f"local-dir:{model_folder(name)}"
        try:
            with torch.random.fork_rng([]), quiet_transformers():  # it draws random weights before it reads the file
                self.network, self._preprocess = open_clip.create_model_from_pretrained(source, weights_only=True)
                self._tokenizer = open_clip.get_tokenizer(source)
        except Exception as error:
            raise ModelError(f"model {name!r} cannot be loaded: {one_line(error)[:300]}") from error

    def keep_only(self, side: str) -> None:
        _drop(self.network, ["visual"] if side == "text" else ["text", "transformer", "token_embedding"])

    def embed_images(self, images: Sequence[Image.Image]) -> Tensor:
        pixels = torch.stack([self._preprocess(image) for image in images])
        return self.network.encode_image(pixels.to(next(self.network.parameters())))

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        return self.network.encode_text(self._tokenizer(list(texts)).to(next(self.network.parameters()).device))

    def parts(self) -> VitParts:
        visual = self.network.visual
        colors = visual.preprocess_cfg["mean"], visual.preprocess_cfg["std"]
        if hasattr(visual, "trunk") and visual.trunk.attn_pool is not None:  # timm's SigLIP
            trunk = visual.trunk
            positions, body = trunk.pos_embed[0], nn.Sequential(trunk.norm_pre, trunk.blocks, trunk.norm)

            def head(tokens: Tensor) -> Tensor:
                return visual.head(trunk.forward_head(tokens))

            return VitParts(*colors, trunk.patch_embed.proj, positions[:0], positions, body, head, head)
        *layers, last = visual.transformer.resblocks
        return VitParts(
            *colors,
            visual.conv1,
            visual.class_embedding[None],
            visual.positional_embedding,
            nn.Sequential(visual.ln_pre, *layers),
            lambda tokens: visual.ln_post(last(tokens)[:, 0]) @ visual.proj,
            lambda tokens: visual.ln_post(last.attention(last.ln_1(tokens))[:, 0]) @ visual.proj,
        )


class TransformersClip:
    def __init__(self, name: str) -> None:
        self.network = load_weights("AutoModel", name)
        if not all(hasattr(self.network, f"get_{side}_features") for side in ("image", "text")):
            raise ModelError(f"model {name!r} is a {type(self.network).__name__}, which is no image-text model")
        self._processor, self._tokenizer = load("AutoImageProcessor", name), load("AutoTokenizer", name)

    def keep_only(self, side: str) -> None:
        _drop(self.network, ["vision_model" if side == "text" else "text_model"])

    def embed_images(self, images: Sequence[Image.Image]) -> Tensor:
        inputs = self._processor(images=list(images), return_tensors="pt")
        return _pooled(self.network.get_image_features(**inputs.to(self.network.device, self.network.dtype)))

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        # SigLIP pools the last position, so its padding is part of the input. The others ignore theirs.
        config = self.network.config
        is_siglip, length = config.model_type.startswith("siglip"), config.text_config.max_position_embeddings
        padding = {"padding": "max_length", "return_attention_mask": False} if is_siglip else {"padding": True}
        inputs = self._tokenizer(list(texts), truncation=True, max_length=length, return_tensors="pt", **padding)
        return _pooled(self.network.get_text_features(**inputs.to(self.network.device)))

    def parts(self) -> VitParts:
        vision, project = self.network.vision_model, self.network.visual_projection
        *layers, last = vision.encoder.layers

        def body(tokens: Tensor) -> Tensor:
            tokens = vision.pre_layrnorm(tokens)
            for layer in layers:
                tokens = layer(tokens, None)
            return tokens

        return VitParts(
            self._processor.image_mean,
            self._processor.image_std,
            vision.embeddings.patch_embedding,
            vision.embeddings.class_embedding[None],
            vision.embeddings.position_embedding.weight,
            body,
            lambda tokens: project(vision.post_layernorm(last(tokens, None)[:, 0])),
            lambda tokens: project(vision.post_layernorm(last.self_attn(last.layer_norm1(tokens))[0][:, 0])),
        )


def _drop(network: nn.Module, names: list[str]) -> None:
    for name in names:
        if hasattr(network, name):
            delattr(network, name)


def _pooled(features: Any) -> Tensor:
    return features if isinstance(features, Tensor) else features.pooler_output
