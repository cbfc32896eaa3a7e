"""Running kernels that release the GIL side by side. numba's own parallel layer is not safe on background threads."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


def spread(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map`, on as many threads as torch may use. `work` must not call `spread` itself."""
    threads = torch.get_num_threads()
    return list(map(work, items) if threads == 1 else _pool(threads).map(work, items))


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "radiance")
