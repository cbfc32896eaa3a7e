"""Posing live messages: the node's TF, and waiting for transforms by the wall clock."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from cityvg_ros.errors import describe_error
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.crs import world_from_map
from cityvg_ros.geometry.pose_buffer import TransformError
from cityvg_ros.geometry.pose_outliers import PoseGate
from cityvg_ros.io.ros.tf_lookup import Backlog, TfLookup
from cityvg_ros.nodes.base import CityVGNode
from cityvg_ros.nodes.subscriptions import listen_to_tf, unlatched_static

T = TypeVar("T")
R = TypeVar("R")
RETRY_SECONDS = 0.05
PAUSE_SECONDS = 2.5  # without a message, after which no later pose is waited for


class Locator(TfLookup):
    """Where the map has a CRS, `datum` says where `map_frame` lies in it."""

    def __init__(self, node: CityVGNode, crs: str) -> None:
        config = node.config
        placement = world_from_map(config.datum, crs) if crs and config.datum else np.eye(4)
        super().__init__(listen_to_tf(node), config.map_frame, placement)
        if crs and not config.datum:
            node.get_logger().warning(f"datum is not set, so {config.map_frame!r} is taken to be the map's {crs[:60]}")


class Waiting(Generic[T, R]):
    """A sensor's messages wait here for their poses, and then for later ones if a pose leaps. Losses are reported.

    Its owner calls `retry` regularly.
    """

    def __init__(
        self,
        node: CityVGNode,
        noun: str,
        read: Callable[[T], tuple[int, Array, R]],
        take: Callable[[R], None],
        rejected: Callable[[], None],
    ) -> None:
        """`read` turns a message into its stamp, its pose and the reading that `take` gets."""
        self._node, self._noun, self._read, self._take, self._rejected = node, noun, read, take, rejected
        self._backlog = Backlog(node.config.mapping, self._pose, self._reject)
        self._gate = PoseGate[R](lambda _, error: self._reject(error))
        self._posed = 0.0  # when the latest message was

    def add(self, message: T) -> None:
        self._backlog.add(message, time.monotonic())

    def retry(self) -> None:
        self._backlog.drain(time.monotonic())
        if time.monotonic() > self._posed + PAUSE_SECONDS:
            self._pass_on(self._gate.flush())

    def hand_over(self, take: Callable[[R], None], reading: R) -> None:
        """Give a reading to `take`, and report it as lost if that fails."""
        try:
            take(reading)
        except Exception as error:
            self._reject(error)

    def _pose(self, message: T) -> None:
        reading, self._posed = self._read(message), time.monotonic()
        self._pass_on(self._gate.add(*reading))

    def _pass_on(self, readings: list[R]) -> None:
        for reading in readings:
            self.hand_over(self._take, reading)

    def _reject(self, error: Exception) -> None:
        self._rejected()
        hint = unlatched_static(self._node) if isinstance(error, TransformError) else ""
        self._node.report(self._noun + str(error)[:12], f"{self._noun} not mapped: {describe_error(error)}{hint}")
