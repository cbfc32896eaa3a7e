"""Where the field's thread leaves its latest snapshot for the map's writer."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Mapping

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.scene.storage.change_store import read_rewrite
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.learned_store import write_field

Groups = Mapping[str, Mapping[str, Array]]
PATIENCE_SECONDS = 10.0  # for a moment at which the writer has nothing else to do


class Snapshots:
    def __init__(self) -> None:
        self.stored, self.seconds = 0, 0.0  # their number, and what the last one took
        self.have_ended = threading.Event()
        self._waiting: deque[tuple[float, int, str, Groups]] = deque()  # with the time of arrival

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def offer(self, basis: int, backend: str, groups: Groups) -> None:
        """`basis` is the last correction of poses that it knows. After another, it is not stored."""
        self._waiting.append((time.monotonic(), basis, backend, groups))

    def store(self, file: MapFile, is_idle: bool) -> bool:
        """If it cannot be written, it goes on waiting."""
        count, started = len(self._waiting), time.monotonic()
        if not count or not (is_idle or started > self._waiting[0][0] + PATIENCE_SECONDS):
            return False
        _, basis, backend, groups = self._waiting[count - 1]
        if basis == read_rewrite(file.connection, "poses"):
            write_field(file, backend, groups)
            self.stored, self.seconds = self.stored + 1, time.monotonic() - started
        for _ in range(count):
            self._waiting.popleft()
        return True
