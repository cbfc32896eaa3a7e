"""A sentence-transformers encoder, which loads on first use and can take weights that were tuned from its own."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from cityvg_ros.errors import ModelError, one_line
from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.models.runtime import model_folder, pick_device, pick_precision, quiet_transformers

MAX_TOKENS = 160  # of a sentence
BATCH = 32  # sentences at a time


class SentenceEncoder:
    def __init__(self, name: str, device: str, weights: Mapping[str, Array] | None = None) -> None:
        self.name, self._device, self._weights = name, device, weights or {}
        self._lock = threading.Lock()  # a tokenizer serves one thread at a time

    @cached_property
    def network(self) -> Any:
        folder = model_folder(self.name)
        try:
            import torch
            from sentence_transformers import SentenceTransformer

            device, options = pick_device(self._device), {"use_safetensors": True}
            with quiet_transformers():
                network = SentenceTransformer(str(folder), device=device, local_files_only=True, model_kwargs=options)
            tuned = {name: torch.from_numpy(values) for name, values in self._weights.items()}
            if strange := network.load_state_dict(tuned, strict=False).unexpected_keys:
                raise ValueError(f"it has no weights named {strange[0]!r}")
        except Exception as error:
            raise ModelError(f"model {self.name!r} cannot be loaded: {one_line(error)[:300]}") from error
        network.max_seq_length = min(network.max_seq_length or MAX_TOKENS, MAX_TOKENS)
        return network.eval()

    def autocast(self) -> Any:
        import torch

        device = self.network.device
        return torch.autocast(device.type, torch.bfloat16, pick_precision(str(device)) == torch.bfloat16)

    def inputs(self, texts: Sequence[str]) -> Any:
        """Tokenise a batch for training."""
        from sentence_transformers.util import batch_to_device

        return batch_to_device(self.network.preprocess(_clean(texts)), self.network.device)

    def embed(self, texts: Sequence[str]) -> Array:
        """Return (N, D) float32 embeddings of unit length."""
        with self._lock, self.autocast():
            embeddings = self.network.encode(
                _clean(texts), batch_size=BATCH, convert_to_tensor=True, show_progress_bar=False
            )
        return unit(np.asarray(embeddings.float().cpu().numpy()))


def _clean(texts: Sequence[str]) -> list[str]:
    """Replace lone surrogates, which a tokenizer refuses."""
    return [text.encode(errors="replace").decode() for text in texts]
