"""Where a sensor was when it took a message, and waiting for transforms that come later than the message."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.crs import world_from_map
from cityvg_ros.geometry.poses import TransformError
from cityvg_ros.nodes.base import CityVGNode, explained
from cityvg_ros.nodes.subscriptions import listen_to_tf

T = TypeVar("T")
WAITING_MESSAGES = 64


class NotYetError(InputError):
    """Something other than a transform has yet to come."""


class Locator:
    """TF, in the coordinates of a map. Where that has a CRS, `datum` says where `map_frame` lies in it."""

    def __init__(self, node: CityVGNode, crs: str) -> None:
        config, self._tf = node.config, listen_to_tf(node)
        self._map_frame = config.map_frame
        self._world_from_map = world_from_map(config.datum, crs) if crs and config.datum else np.eye(4)
        if crs and not config.datum:
            node.get_logger().warning(f"datum is not set, so {config.map_frame!r} is taken to be the map's {crs[:60]}")

    def world_from(self, frame: str, stamp_ns: int | None) -> Array:
        return self._world_from_map @ self._tf.lookup(self._map_frame, frame, stamp_ns)


class Waiting(Generic[T]):
    """Hands messages to `take` in order. One that lacks its pose is tried again, up to `mapping.transform_wait`."""

    def __init__(self, node: CityVGNode, noun: str, take: Callable[[T], None], rejected: Callable[[], None]) -> None:
        self._node, self._noun, self._take, self._rejected = node, noun, take, rejected
        self._messages: deque[tuple[float, T]] = deque()  # with the time of arrival
        node.every(0.05, self._drain)

    def add(self, message: T) -> None:
        self._messages.append((time.monotonic(), message))
        self._drain()

    def _drain(self) -> None:
        while self._messages:
            arrived, message = self._messages[0]
            try:
                self._take(message)
            except Exception as error:
                has_time = time.monotonic() - arrived < self._node.config.mapping.transform_wait
                has_room = len(self._messages) <= WAITING_MESSAGES
                if has_time and has_room and isinstance(error, TransformError | NotYetError):
                    return
                self._rejected()
                self._node.report(self._noun + str(error)[:12], f"{self._noun} not mapped: {explained(error)}")
            self._messages.popleft()
