"""Sharing work that releases the GIL between cores."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier
from typing import TypeVar

from threadpoolctl import threadpool_limits

MAX_THREADS = 4
PARTS_PER_THREAD = 4  # so that a thread on a busy core holds up little


@cache
def keep_blas_to_one_core() -> None:
    """For the whole process. Its threads spin while they wait, on the cores that others need."""
    threadpool_limits(1, "blas")


def share(work: Callable[[slice], object], count: int, least: int) -> None:
    """Call `work` on slices that cover `count` items. Up to `least` items are not worth a thread."""
    if count <= least:
        work(slice(0, count))
        return
    threads = min(os.cpu_count() or 1, MAX_THREADS)
    step = -(-count // (threads * PARTS_PER_THREAD))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, [slice(start, start + step) for start in range(0, count, step)]))


T = TypeVar("T")
R = TypeVar("R")


def spread(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map`, on as many threads as torch may use."""
    return list(map(work, items) if _cores() == 1 else workers().map(work, items))


def workers() -> ThreadPoolExecutor:
    """On each of them torch keeps to one core, and so does `spread`."""
    return _pool(_cores())


def _cores() -> int:
    import torch  # which takes a second, and which a LiDAR's mapper does without

    return int(torch.get_num_threads())


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    import torch

    pool, all_started = ThreadPoolExecutor(threads, "worker"), Barrier(threads)

    def keep_to_one_core(_: int) -> None:
        torch.get_num_threads()  # a thread's first call takes over the process's count
        all_started.wait()
        torch.set_num_threads(1)

    list(pool.map(keep_to_one_core, range(threads)))
    torch.set_num_threads(threads)  # that also set the count for threads yet to start
    return pool
