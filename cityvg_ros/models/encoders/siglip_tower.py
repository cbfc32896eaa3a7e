"""SigLIP's transformer and its text tower, run straight from the weight files, since transformers is slow to import."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from cityvg_ros.errors import ModelError, one_line
from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.models.acceleration import attend
from cityvg_ros.models.runtime import model_folder, pick_device, pick_precision
from cityvg_ros.threads import spread

_DEFAULTS = {"num_hidden_layers": 12, "num_attention_heads": 12, "layer_norm_eps": 1e-6}


class Tower:
    def __init__(self, name: str, side: str, device: str) -> None:
        """`side` is "text" or "vision". The weights stay mapped from their file until `place`."""
        self.folder, self.device = model_folder(name), pick_device(device)
        self.dtype = pick_precision(self.device)
        try:
            config = json.loads((self.folder / "config.json").read_text())
            if config.get("model_type") != "siglip":
                raise ValueError("it is not a SigLIP model of a fixed resolution")
            self.weights = _read_weights(self.folder, f"{side}_model.")
        except Exception as error:
            raise ModelError(f"model {name!r} cannot be loaded: {one_line(error)[:300]}") from error
        config = _DEFAULTS | config.get(f"{side}_config", {})
        self.heads, self.epsilon = config["num_attention_heads"], config["layer_norm_eps"]
        self.layers = [f"encoder.layers.{layer}" for layer in range(config["num_hidden_layers"])]

    def place(self) -> None:
        self.weights = {key: weight.to(self.device, self.dtype, copy=True) for key, weight in self.weights.items()}

    def encoder(self, tokens: Tensor, layers: slice = slice(None), bias: Tensor | None = None) -> Tensor:
        """Pass (N, L, D) tokens through some layers. An (N, L) `bias` is added to the attention that each draws."""
        for at in self.layers[layers]:
            normed = self.norm(tokens, f"{at}.layer_norm1")
            query, key, value = (
                self.linear(normed, f"{at}.self_attn.{x}_proj").unflatten(2, (self.heads, -1)) for x in "qkv"
            )
            mixed = attend(query, key, value, bias=bias)
            tokens = tokens + self.linear(mixed, f"{at}.self_attn.out_proj")
            tokens = self.with_mlp(tokens, f"{at}.layer_norm2", f"{at}.mlp")
        return tokens

    def with_mlp(self, tokens: Tensor, norm: str, at: str) -> Tensor:
        """Add to the tokens what an MLP gives for them once they are normalised."""
        hidden = functional.gelu(self.linear(self.norm(tokens, norm), f"{at}.fc1"), approximate="tanh")
        return tokens + self.linear(hidden, f"{at}.fc2")

    def linear(self, tokens: Tensor, at: str) -> Tensor:
        return functional.linear(tokens, self.weights[f"{at}.weight"], self.weights[f"{at}.bias"])

    def norm(self, tokens: Tensor, at: str) -> Tensor:
        weight, bias = self.weights[f"{at}.weight"], self.weights[f"{at}.bias"]
        return functional.layer_norm(tokens, weight.shape, weight, bias, self.epsilon)


def _read_weights(folder: Path, prefix: str) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            keys = [key for key in file.keys() if key.startswith(prefix)]  # noqa: SIM118  # it is no dict
            weights |= {key.removeprefix(prefix): file.get_tensor(key) for key in keys}
    if not weights:
        raise ValueError(f"it has no weights named {prefix}*")
    return weights


BATCH = 32
_WORDS = "embeddings.token_embedding.weight"
_PLACES = "embeddings.position_embedding.weight"


class TextTower(Tower):
    def __init__(self, name: str, device: str) -> None:
        super().__init__(name, "text", device)
        try:
            # The table of words is most of the tower. Left mapped from its file, only the rows in use take memory.
            self._words = self.weights.pop(_WORDS)
            self._tokenizer = _read_tokenizer(self.folder, len(self.weights[_PLACES]))
        except Exception as error:
            raise ModelError(f"model {name!r} cannot be loaded: {one_line(error)[:300]}") from error
        # A command waits for this, so unlike `place` it uses all cores, and copies nothing that it need not.
        placed = spread(lambda weight: weight.to(self.device, self.dtype), self.weights.values())
        self.weights = dict(zip(self.weights, placed, strict=True))

    def encode(self, texts: Sequence[str]) -> Array:
        """Return (N, D) float32 unit embeddings. Each batch has one core, as threads that wait are slow."""
        ids = torch.tensor([self._tokenizer.encode(text).ids for text in texts])
        batches = ids.split(min(BATCH, -(-len(ids) // torch.get_num_threads())))
        return unit(np.concatenate([each.float().cpu().numpy() for each in spread(self._forward, batches)]))

    def _forward(self, ids: torch.Tensor) -> torch.Tensor:
        places = self.weights[_PLACES]
        tokens = self.encoder(self._words[ids].to(places) + places)  # (N, L, D)
        return self.linear(self.norm(tokens, "final_layer_norm")[:, -1], "head")


def _read_tokenizer(folder: Path, length: int) -> Tokenizer:
    """Load the tokenizer with fixed padding, which is part of the input since SigLIP pools the last position."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    pad = json.loads((folder / "tokenizer_config.json").read_text())["pad_token"]
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(pad_id=tokenizer.token_to_id(pad), pad_token=pad, length=length)
    return tokenizer
