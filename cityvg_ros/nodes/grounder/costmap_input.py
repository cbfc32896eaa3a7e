"""The `costmap` topic. A thread of its own works out where the robot can be, so that few answers wait for that."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from nav_msgs.msg import OccupancyGrid

from cityvg_ros.errors import InputError, describe_error
from cityvg_ros.geometry.pose_buffer import PoseBuffer
from cityvg_ros.io.ros.messages import pose_matrix
from cityvg_ros.navigation.occupancy import Occupancy, read_costmap
from cityvg_ros.nodes.base import CityVGNode
from cityvg_ros.nodes.subscriptions import subscribe

NICENESS = 3


class CostmapInput:
    def __init__(self, node: CityVGNode, tf: PoseBuffer) -> None:
        self._node, self._tf, self._lock = node, tf, threading.Lock()
        self._latest: Any = None
        self._read: tuple[Any, Occupancy | str] = None, ""  # a message, and its grid or what is wrong with it
        subscribe(node, OccupancyGrid, "costmap", self._on_costmap, 1)
        node.start_thread(self._work, NICENESS)

    @property
    def state(self) -> str:
        message = self._latest
        return f"{message.info.width} x {message.info.height} in {message.header.frame_id!r}" if message else "none"

    def in_frame(self, frame: str) -> Occupancy | None:
        """Return the latest costmap in that frame, if any has come. Raise `InputError` if it cannot be used."""
        message, grid = self._catch_up()
        if message is None:
            return None
        if isinstance(grid, str):
            raise InputError(grid)
        origin, its_frame = message.info.origin, message.header.frame_id or frame
        return grid.moved(self._tf.lookup(frame, its_frame, None) @ pose_matrix(origin.position, origin.orientation))

    def _on_costmap(self, message: Any) -> None:
        self._latest = message

    def _work(self) -> None:
        while not self._node.stopping.wait(0.1):
            self._catch_up()

    def _catch_up(self) -> tuple[Any, Occupancy | str]:
        with self._lock:
            message, (known, grid) = self._latest, self._read
            if message is not known and not (known and _cells(known) == _cells(message)):
                try:
                    (data, width, height, cell), radius = _cells(message), self._node.config.robot_radius
                    grid = read_costmap(np.frombuffer(data, np.int8), width, height, cell, radius)
                except Exception as error:
                    grid = describe_error(error)
            self._read = message, grid
            return self._read


def _cells(message: Any) -> tuple[Any, int, int, float]:
    return message.data, message.info.width, message.info.height, message.info.resolution
