"""Finding out whether a GPU computes what the CPU does, and recording each step down to something slower."""

from __future__ import annotations

import logging
import math
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from cityvg_ros.errors import one_line
from cityvg_ros.geometry.arrays import Array

if TYPE_CHECKING:
    import torch

PROBE_TOLERANCE = 0.05  # the relative error of the probe that a GPU may have; bfloat16 gives under 0.01
fallbacks: dict[str, str] = {}  # for each part that has stepped down: what it does instead, and why
logger = logging.getLogger(__name__)


def fall_back(part: str, instead: str, cause: object) -> None:
    """Log a step down once, and keep it for the diagnostics."""
    if part not in fallbacks:
        fallbacks[part] = f"{instead}: {one_line(cause) if isinstance(cause, Exception) else cause}"[:300]
        logger.warning("%s", fallbacks[part])


def relative_error(found: Array, expected: Array) -> float:
    """Return the norm of the difference over that of `expected`; infinity if a value is not finite or shapes differ."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    if found.shape != expected.shape or not (np.isfinite(found).all() and np.isfinite(expected).all()):
        return math.inf
    return float(np.linalg.norm(found - expected) / max(float(np.linalg.norm(expected)), 1e-12))


def check_close(found: Array, expected: Array, tolerance: float, reference: str = "the CPU's") -> None:
    if (error := relative_error(found, expected)) > tolerance:
        how = "are not finite, or of another shape" if error == math.inf else f"differ from {reference} by {error:.0%}"
        raise RuntimeError(f"its results {how}")


@cache
def gpu_problem(device: str) -> str:
    """Say why a GPU cannot be used, or nothing if it can. torch also lists one that it has no kernels for."""
    import torch

    from cityvg_ros.models.runtime import pick_precision

    try:
        for found, expected in zip(probe(device, pick_precision(device)), probe("cpu", torch.float32), strict=True):
            check_close(found, expected, PROBE_TOLERANCE)
    except Exception as error:  # a driver, a library or a kernel may be missing, and each fails in its own way
        return one_line(error)
    return ""


def probe(device: str, dtype: torch.dtype) -> list[Array]:
    """Run one operation of each library that the networks need: cuDNN, cuBLAS, fused attention and torch's kernels."""
    import torch
    from torch.nn import functional

    random = torch.Generator().manual_seed(0)
    shapes = ((1, 3, 64, 64), (64, 3, 8, 8), (64, 64))
    image, kernel, weight = (torch.randn(shape, generator=random).to(device, dtype) for shape in shapes)
    tokens = functional.layer_norm(functional.conv2d(image, kernel, stride=8).flatten(2).mT, (64,))  # (1, 64, 64)
    heads = functional.gelu(functional.linear(tokens, weight / 8)).unflatten(2, (2, 32)).transpose(1, 2)
    mixed = functional.scaled_dot_product_attention(heads, heads, heads)
    outputs = (tokens, heads, mixed, mixed.float().flatten().sort().values.cumsum(0))
    return [output.float().cpu().numpy() for output in outputs]
