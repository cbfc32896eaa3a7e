"""Posing live messages: the node's TF, and waiting for transforms by the wall clock."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from cityvg_ros.geometry.crs import world_from_map
from cityvg_ros.geometry.poses import TransformError
from cityvg_ros.nodes.base import CityVGNode, explained
from cityvg_ros.nodes.subscriptions import listen_to_tf, unlatched_static
from cityvg_ros.sources.posing import Backlog, Poser

T = TypeVar("T")
RETRY_SECONDS = 0.05


class Locator(Poser):
    """Where the map has a CRS, `datum` says where `map_frame` lies in it."""

    def __init__(self, node: CityVGNode, crs: str) -> None:
        config = node.config
        placement = world_from_map(config.datum, crs) if crs and config.datum else np.eye(4)
        super().__init__(listen_to_tf(node), config.map_frame, placement)
        if crs and not config.datum:
            node.get_logger().warning(f"datum is not set, so {config.map_frame!r} is taken to be the map's {crs[:60]}")


class Waiting(Generic[T]):
    """A `Backlog` that reports what it gives up. Its owner calls `retry` regularly."""

    def __init__(self, node: CityVGNode, noun: str, take: Callable[[T], None], rejected: Callable[[], None]) -> None:
        self._node, self._noun, self._rejected = node, noun, rejected
        self._backlog = Backlog(node.config.mapping.transform_wait, take, self._reject)

    def add(self, message: T) -> None:
        self._backlog.add(message, time.monotonic())

    def retry(self) -> None:
        self._backlog.drain(time.monotonic())

    def _reject(self, error: Exception) -> None:
        self._rejected()
        hint = unlatched_static(self._node) if isinstance(error, TransformError) else ""
        self._node.report(self._noun + str(error)[:12], f"{self._noun} not mapped: {explained(error)}{hint}")
