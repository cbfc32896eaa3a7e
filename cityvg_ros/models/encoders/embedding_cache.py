"""Keeps on disk the embeddings of the project's own word lists and a tokenizer's tables, which take seconds to make."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.models.runtime import model_folder, weight_files


def cached_embeddings(model: str, texts: list[str], embed: Callable[[], Array]) -> Array:
    """Return what `embed` gives for these texts, unless an earlier run with the same weights has stored it."""
    folder = model_folder(model)
    weights = next(iter(weight_files(folder)), folder).resolve()
    version = weights.stat().st_mtime_ns
    key = hashlib.sha256(repr((str(weights), version, texts)).encode()).hexdigest()[:24]
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cityvg" / f"embeddings-{key}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(path))
    embeddings = embed()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=path.parent, delete=False) as file:
            np.save(file, embeddings)
        Path(file.name).replace(path)
    return embeddings
