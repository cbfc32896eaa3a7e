"""Knowing a recording that the map has had before, whose early frames would undo what its later ones showed."""

from __future__ import annotations

import sqlite3

import numpy as np

from cityvg_ros.scene import history
from cityvg_ros.scene.frames import Frame


class Repeats:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection, self._is_past = connection, False
        self._ids: dict[tuple[str, int, bytes], list[int]] = {}
        self._last: dict[str, int] = {}  # by sensor
        for id_, sensor, stamp_ns, pose in history.list_sources(connection):
            self._ids.setdefault((sensor, stamp_ns, pose.tobytes()), []).append(id_)
            self._last[sensor] = id_

    def is_past(self, frame: Frame) -> bool:
        """Given each frame in turn: whether it is a keyframe of the map, or lies between two of them."""
        ids = self._ids.get((frame.sensor, frame.stamp_ns, frame.world_from_camera.tobytes()), [])
        same = next((id_ for id_ in reversed(ids) if self._has_depth_of(id_, frame)), None)
        if same is not None:
            self._is_past = same < self._last[frame.sensor]
        elif ids and frame.stamp_ns:  # another recording, whose clock and route are the same
            self._is_past = False
        return self._is_past or same is not None

    def _has_depth_of(self, id_: int, frame: Frame) -> bool:
        known = history.read_depth(self._connection, id_)[0]
        return known.shape == frame.depth.shape and bool((np.abs(known - frame.depth)[known > 0] < 0.001).all())
