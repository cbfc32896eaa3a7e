"""SigLIP's text tower in numpy, for the few phrases of a query. It needs no torch, and no copy of its weights."""

from __future__ import annotations

import json
import mmap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.models.encoders.siglip_config import PLACES, WORDS, loading, read_config
from cityvg_ros.models.encoders.siglip_tokenizer import SiglipTokenizer
from cityvg_ros.models.runtime import model_folder, weight_files
from cityvg_ros.threads import one_blas_thread, share

_PREFIX = "text_model."


class PhraseTower:
    """The weights are mapped from their files only during a call. In between they lie in the system's file cache."""

    def __init__(self, name: str) -> None:
        self._name, self._folder = name, model_folder(name)
        with loading(name):
            self._config = read_config(self._folder, "text")
            self._tokenizer = SiglipTokenizer(name, len(_map_weights(self._folder)[PLACES]))

    @staticmethod
    def can_run(name: str) -> bool:
        """Say whether the weights are float32, which numpy multiplies as they lie."""
        with loading(name):
            headers = [_read_header(path)[0] for path in weight_files(model_folder(name))]
            return all(entry["dtype"] == "F32" for header in headers for entry in header.values())

    def encode(self, texts: Sequence[str]) -> Array:
        """Return (N, D) float32 unit embeddings. Each text runs alone, so it is the same in any company."""
        with loading(self._name):
            weights = _map_weights(self._folder)
        ids, embeddings = self._tokenizer.encode(texts), np.empty((len(texts), len(weights["head.bias"])), np.float32)

        def work(part: slice) -> None:
            embeddings[part] = [self._forward(weights, each) for each in ids[part]]

        with one_blas_thread():
            share(work, len(texts), 1)
        return unit(embeddings)

    def _forward(self, weights: dict[str, Array], ids: Array) -> Array:
        """Encode (L,) ids as (D,). Each token is a column, which is the quicker way round for BLAS."""
        config = self._config

        def linear(tokens: Array, at: str) -> Array:
            return np.asarray(weights[f"{at}.weight"] @ tokens + weights[f"{at}.bias"][:, None])

        def norm(tokens: Array, at: str) -> Array:
            normed = (tokens - tokens.mean(0)) / np.sqrt(tokens.var(0) + config.epsilon)
            return np.asarray(normed * weights[f"{at}.weight"][:, None] + weights[f"{at}.bias"][:, None])

        tokens = np.ascontiguousarray((weights[WORDS][ids] + weights[PLACES]).T)  # (D, L)
        for at in config.layers:
            normed, per_head = norm(tokens, f"{at}.layer_norm1"), (config.heads, -1, len(ids))
            query, key, value = (linear(normed, f"{at}.self_attn.{x}_proj").reshape(per_head) for x in "qkv")
            scores = key.swapaxes(1, 2) @ query * query.shape[1] ** -0.5  # (heads, keys, queries)
            shares = np.exp(scores - scores.max(1, keepdims=True))
            mixed = value @ shares / shares.sum(1, keepdims=True)
            tokens += linear(mixed.reshape(tokens.shape), f"{at}.self_attn.out_proj")
            tokens += linear(_gelu(linear(norm(tokens, f"{at}.layer_norm2"), f"{at}.mlp.fc1")), f"{at}.mlp.fc2")
        return linear(norm(tokens[:, -1:], "final_layer_norm"), "head")[:, 0]


def _gelu(x: Array) -> Array:
    return np.asarray(0.5 * x * (1 + np.tanh(x * (0.7978845608 + 0.0356774081 * x * x))))


def _read_header(path: Path) -> tuple[dict[str, dict[str, Any]], int]:
    """Return a safetensors file's entries for the text tower, and where its data begins."""
    with path.open("rb") as file:
        size = min(int.from_bytes(file.read(8), "little"), path.stat().st_size)
        header = json.loads(file.read(size))
    return {key.removeprefix(_PREFIX): entry for key, entry in header.items() if key.startswith(_PREFIX)}, 8 + size


def _map_weights(folder: Path) -> dict[str, Array]:
    """Map the weights read-only. safetensors' own reader for numpy would copy them."""
    weights = {}
    for path in weight_files(folder):
        header, start = _read_header(path)
        with path.open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        for key, entry in header.items():
            weights[key] = np.ndarray(entry["shape"], "<f4", data, start + entry["data_offsets"][0])
    return weights
