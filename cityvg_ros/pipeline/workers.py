"""Running the work on tiles on threads, or on a Ray cluster."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from cityvg_ros.errors import InputError, one_line
from cityvg_ros.survey.spill import Tile
from cityvg_ros.survey.tiles import Findings, segment

MAX_THREADS = 8
Workers = tuple[Callable[[Tile], Future[Findings]], int]  # starts a tile; how many to keep going


@contextmanager
def workers(ray_address: str | None = None) -> Iterator[Workers]:
    if not ray_address:
        count = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 2, MAX_THREADS)
        with ThreadPoolExecutor(count) as pool:
            yield lambda tile: pool.submit(segment, tile), count
        return
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray

        own = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if ray_address == "local" else {}
        ray.init(ray_address, logging_level="ERROR", log_to_driver=False, **own)
    except ImportError as error:
        raise InputError("--ray needs Ray: install this package with its 'cluster' extra") from error
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(f"--ray {ray_address}: {one_line(error)[:200]}") from error
    try:
        task = ray.remote(segment)
        yield lambda tile: task.remote(tile).future(), max(int(ray.cluster_resources().get("CPU", 1)), 1)
    finally:
        ray.shutdown()


def segment_all(tiles: Iterable[Tile], pool: Workers) -> Iterator[Findings]:
    """In order, so that ids do not depend on who was quicker, and with few tiles in memory."""
    (start, count), running = pool, deque[Future[Findings]]()
    for tile in tiles:
        running.append(start(tile))
        if len(running) > count:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
