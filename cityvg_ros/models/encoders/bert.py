"""A small BERT sentence encoder in numpy. It loads in under a second, where sentence-transformers takes several."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from scipy.special import erf, softmax
from tokenizers import Tokenizer

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.threads import one_blas_thread

MAX_TOKENS = 48  # of a phrase
_MODULES = ("Transformer", "Pooling", "Normalize")


def is_plain_bert(folder: Path) -> bool:
    """Tell whether a sentence-transformers model is a BERT with mean pooling and nothing else."""
    try:
        config, pooling, modules = (
            json.loads((folder / name).read_text("utf-8"))
            for name in ("config.json", "1_Pooling/config.json", "modules.json")
        )
    except (OSError, ValueError):
        return False
    modes = [key for key, is_on in pooling.items() if key.startswith("pooling_mode") and is_on]
    is_bert = (config.get("model_type"), config.get("hidden_act")) == ("bert", "gelu")
    return is_bert and modes == ["pooling_mode_mean_tokens"] and all(m["type"].endswith(_MODULES) for m in modules)


class BertEncoder:
    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "config.json").read_text("utf-8"))
        self._heads, self._epsilon = config["num_attention_heads"], config["layer_norm_eps"]
        self._layers = [f"encoder.layer.{layer}" for layer in range(config["num_hidden_layers"])]
        weights = load_file(folder / "model.safetensors")
        self._weights = {key: weight.astype(np.float32, copy=False) for key, weight in weights.items()}
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MAX_TOKENS)

    def embed(self, texts: Sequence[str]) -> Array:
        """Return (N, D) float32 unit embeddings. Texts of one length go together, so none needs padding."""
        ids = [self._tokenizer.encode(text.encode(errors="replace").decode()).ids for text in texts]
        lengths, width = np.array([len(each) for each in ids]), len(self._weights["embeddings.LayerNorm.bias"])
        embeddings = np.empty((len(ids), width), np.float32)
        with one_blas_thread():
            for rows in (np.flatnonzero(lengths == length) for length in np.unique(lengths)):
                embeddings[rows] = self._forward(np.array([ids[row] for row in rows]))
        return unit(embeddings)

    def _forward(self, ids: Array) -> Array:
        """Encode (N, L) token ids, and return their (N, D) means."""
        (count, length), table = ids.shape, "embeddings.{}_embeddings.weight".format
        words, places, types = (self._weights[table(name)] for name in ("word", "position", "token_type"))
        tokens = self._norm((words[ids] + places[:length] + types[0]).reshape(count * length, -1), "embeddings")
        for at in self._layers:
            query, key, value = (
                self._linear(tokens, f"{at}.attention.self.{name}")
                .reshape(count, length, self._heads, -1)
                .swapaxes(1, 2)
                for name in ("query", "key", "value")
            )
            mixed = softmax(query @ key.swapaxes(2, 3) / query.shape[3] ** 0.5, -1) @ value  # (N, H, L, D / H)
            mixed = self._linear(mixed.swapaxes(1, 2).reshape(tokens.shape), f"{at}.attention.output.dense")
            tokens = self._norm(tokens + mixed, f"{at}.attention.output")
            hidden = self._linear(tokens, f"{at}.intermediate.dense")
            hidden *= 0.5 + 0.5 * erf(hidden * 0.5**0.5)
            tokens = self._norm(tokens + self._linear(hidden, f"{at}.output.dense"), f"{at}.output")
        return np.asarray(tokens.reshape(count, length, -1).mean(1))

    def _linear(self, tokens: Array, at: str) -> Array:
        return np.asarray((self._weights[f"{at}.weight"] @ tokens.T).T + self._weights[f"{at}.bias"])

    def _norm(self, tokens: Array, at: str) -> Array:
        tokens = tokens - tokens.mean(1, keepdims=True)
        tokens /= np.sqrt(np.square(tokens).mean(1, keepdims=True) + self._epsilon)
        return np.asarray(tokens * self._weights[f"{at}.LayerNorm.weight"] + self._weights[f"{at}.LayerNorm.bias"])
