"""Sharing work that releases the GIL between cores, and the settings of a process that the package owns."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from threading import Barrier, Lock
from typing import Any, TypeVar

MAX_THREADS = 4  # of `share`
PARTS_PER_THREAD = 4  # so that a thread on a busy core holds up little
_SET_BY_THREADPOOLCTL = "KMP_DUPLICATE_LIB_OK"  # an environment variable that importing it leaves behind

T = TypeVar("T")
R = TypeVar("R")
Scope = Callable[[], AbstractContextManager[Any]]


def configure_process() -> None:
    """Set up a process that one of the package's programs owns. Library code never calls this."""
    # BLAS gets one thread, since its idle threads spin on the cores that others need.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the libraries that are not loaded yet
    _loaded_libraries().limit(limits=1, user_api="blas")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    warnings.filterwarnings("ignore", "Image size .* decompression bomb")  # such an image is refused anyway


def shared_by_threads(scope: Scope) -> Scope:
    """Let overlapping uses of a process-wide setting share one context, which the first enters and the last leaves."""
    lock, stack, users = Lock(), ExitStack(), 0

    @contextmanager
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                stack.enter_context(scope())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    stack.close()

    return shared


@shared_by_threads
def one_blas_thread() -> AbstractContextManager[Any]:
    """Keep OpenBLAS to one thread for a few milliseconds of products, and then restore the caller's count.

    Its threads would spin for longer than such products take, and the last bits would depend on their number. It has
    no setting for one thread alone.
    """
    return _openblas().limit(limits=1)


@cache
def _openblas() -> Any:
    return _loaded_libraries().select(threading_layer="pthreads")


def _loaded_libraries() -> Any:
    had_variable = _SET_BY_THREADPOOLCTL in os.environ
    from threadpoolctl import ThreadpoolController

    if not had_variable:
        os.environ.pop(_SET_BY_THREADPOOLCTL, None)
    return ThreadpoolController()


def share(work: Callable[[slice], object], count: int, least: int) -> None:
    """Call `work` in parallel on slices that cover `count` items. Up to `least` items are not worth a thread.

    It starts threads of its own, so that it needs no torch and never queues behind a network on `workers`.
    """
    if count <= least:
        work(slice(0, count))
        return
    threads = min(os.cpu_count() or 1, MAX_THREADS)
    step = -(-count // (threads * PARTS_PER_THREAD))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, [slice(start, start + step) for start in range(0, count, step)]))


def spread(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map `work` over items in parallel, on as many threads as torch may use."""
    return list(map(work, items) if _cores() == 1 else workers().map(work, items))


def workers() -> ThreadPoolExecutor:
    """Return the shared pool. On each of its threads torch keeps to one core, and `spread` runs in place."""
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
    torch.set_num_threads(threads)  # the workers' calls also changed the count for threads yet to start
    return pool
