"""SigLIP's transformer and its text tower, run straight from the weight files, since transformers is slow to import."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.models.acceleration import attend
from cityvg_ros.models.encoders.siglip_config import PLACES, WORDS, loading, read_config
from cityvg_ros.models.encoders.siglip_tokenizer import SiglipTokenizer
from cityvg_ros.models.runtime import model_folder, pick_device, pick_precision
from cityvg_ros.threads import spread


class Tower:
    def __init__(self, name: str, side: str, device: str) -> None:
        """`side` is "text" or "vision". The weights stay mapped from their file until `place`."""
        self.folder, self.device = model_folder(name), pick_device(device)
        self.dtype = pick_precision(self.device)
        with loading(name):
            config = read_config(self.folder, side)
            self.weights = _read_weights(self.folder, f"{side}_model.")
        self.heads, self.epsilon, self.layers = config.heads, config.epsilon, config.layers

    def place(self) -> None:
        self.weights = {key: weight.to(self.device, self.dtype, copy=True) for key, weight in self.weights.items()}

    def encoder(self, tokens: Tensor) -> Tensor:
        """Pass (N, L, D) tokens through all layers."""
        for at in self.layers:
            normed = self.norm(tokens, f"{at}.layer_norm1")
            mixed = attend(
                *(self.linear(normed, f"{at}.self_attn.{x}_proj").unflatten(2, (self.heads, -1)) for x in "qkv")
            )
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


class TextTower(Tower):
    def __init__(self, name: str, device: str) -> None:
        super().__init__(name, "text", device)
        with loading(name):
            # The table of words is most of the tower. Left mapped from its file, only the rows in use take memory.
            # It gets a mapping of its own, or it would keep in memory the pages of the weights that are converted.
            self._words = _read_weights(self.folder, "text_model.")[WORDS]
            del self.weights[WORDS]
            self._tokenizer = SiglipTokenizer(name, len(self.weights[PLACES]))
        # A command waits for this, so unlike `place` it uses all cores, and copies nothing that it need not.
        placed = spread(lambda weight: weight.to(self.device, self.dtype), self.weights.values())
        self.weights = dict(zip(self.weights, placed, strict=True))

    def encode(self, texts: Sequence[str]) -> Array:
        """Return (N, D) float32 unit embeddings. Each batch has one core, as threads that wait are slow."""
        ids = torch.from_numpy(self._tokenizer.encode(texts))
        batches = ids.split(min(BATCH, -(-len(ids) // torch.get_num_threads())))
        return unit(np.concatenate([each.float().cpu().numpy() for each in spread(self._forward, batches)]))

    def _forward(self, ids: torch.Tensor) -> torch.Tensor:
        places = self.weights[PLACES]
        tokens = self.encoder(self._words[ids].to(places) + places)  # (N, L, D)
        return self.linear(self.norm(tokens, "final_layer_norm")[:, -1], "head")
