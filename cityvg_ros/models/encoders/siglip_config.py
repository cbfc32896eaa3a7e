"""What a SigLIP model's files say about its towers."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cityvg_ros.errors import ModelError, one_line

WORDS = "embeddings.token_embedding.weight"
PLACES = "embeddings.position_embedding.weight"
_DEFAULTS = {"num_hidden_layers": 12, "num_attention_heads": 12, "layer_norm_eps": 1e-6}


@dataclass(frozen=True)
class TowerConfig:
    heads: int
    epsilon: float  # of layer normalisation
    layers: list[str]  # how the names of each layer's weights begin


def read_config(folder: Path, side: str) -> TowerConfig:
    """Read the shape of the "text" or "vision" tower."""
    config = json.loads((folder / "config.json").read_text())
    if config.get("model_type") != "siglip":
        raise ValueError("it is not a SigLIP model of a fixed resolution")
    config = _DEFAULTS | config.get(f"{side}_config", {})
    layers = [f"encoder.layers.{layer}" for layer in range(config["num_hidden_layers"])]
    return TowerConfig(config["num_attention_heads"], config["layer_norm_eps"], layers)


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Report any fault in a model's files as a `ModelError`."""
    try:
        yield
    except Exception as error:
        raise ModelError(f"model {name!r} cannot be loaded: {one_line(error)[:300]}") from error
