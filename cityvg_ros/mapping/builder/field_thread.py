"""The thread that trains the field while a robot maps. Mapping goes on whatever becomes of it."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from cityvg_ros.config import Config
from cityvg_ros.errors import describe_error
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.builder.host import Host
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.models.runtime import pick_device
from cityvg_ros.scene.storage.change_store import read_rewrite
from cityvg_ros.scene.storage.learned_store import write_field

NICENESS = 10
SNAPSHOT_SECONDS = 3.0  # between two snapshots, at least
SNAPSHOT_SHARE = 0.05  # of the time that taking and storing them may have
PATIENCE_SECONDS = 10.0  # that a snapshot waits for a moment at which the writing thread is idle
LAST_SNAPSHOT_SECONDS = 2.5  # that the writing thread waits for one when it stops


def why_not_online(config: Config) -> str:
    """Return why no Gaussians are trained while the robot moves, or nothing if they are."""
    if config.fields.online == "never":
        return "fields.online is never"
    if config.fields.online == "auto" and config.device in ("auto", "cpu") and pick_device(config.device) == "cpu":
        return "without CUDA it takes fields.online: always"
    return ""


class _Snapshot(NamedTuple):
    taken: float  # by the monotonic clock
    basis: int  # the revision of the last correction of poses that it knows
    backend: str
    groups: Mapping[str, Mapping[str, Array]]


class FieldThread:
    """It follows the map through a connection of its own, and leaves snapshots for the writing thread to store."""

    def __init__(self, host: Host, builder: MapBuilder) -> None:
        self._host, self._builder, self._counts = host, builder, builder.counts
        self.state = "off: no camera yet"
        self._snapshots: deque[_Snapshot] = deque()
        self._store_seconds = 0.0  # that the last snapshot took
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        if reason := why_not_online(self._host.config):
            self.state = f"off: {reason}"
        else:
            self.state, self._builder.wants_field_views = "idle", True
            self._thread = self._host.start_thread(self._work, NICENESS)

    def wait_for_last_snapshot(self) -> None:
        if self._thread:
            self._thread.join(LAST_SNAPSHOT_SECONDS)

    def store_snapshot(self, is_idle: bool) -> bool:
        """Write the latest snapshot, unless the poses have been corrected since. After an error it goes on waiting."""
        count, started, file = len(self._snapshots), time.monotonic(), self._builder.file
        if not count or not (is_idle or started > self._snapshots[0].taken + PATIENCE_SECONDS):
            return False
        latest = self._snapshots[count - 1]
        if latest.basis == read_rewrite(file.connection, "poses"):
            write_field(file, latest.backend, latest.groups)
            self._counts["field_snapshots"] += 1
            self._store_seconds = time.monotonic() - started
        for _ in range(count):
            self._snapshots.popleft()
        return True

    def _work(self) -> None:
        import torch

        try:
            self._train()
        except Exception as error:
            self.state, self._builder.wants_field_views = f"off: {describe_error(error)}", False
            self._host.report("field", f"mapping without the field: {describe_error(error)}")
        torch.cuda.empty_cache()  # for the grounder

    def _train(self) -> None:
        from cityvg_ros.fields.language.builder import BACKEND, GrowingField

        def take_snapshot() -> None:
            basis, groups = field.basis, field.snapshot()
            self._snapshots.append(_Snapshot(time.monotonic(), basis, BACKEND, groups))

        field, stopping = GrowingField(self._builder.file.path, self._host.config), self._host.stopping
        is_stale, close_ups, taken, took = False, 0, 0.0, 0.0
        while not stopping.is_set():
            has_worked = field.step()
            # A close-up changes what the masks of its object mean.
            is_stale |= has_worked or (field.has_grown and close_ups != self._counts["close_ups"])
            self._counts["field_keyframes"] = field.keyframes
            self.state = "training" if is_stale or self._snapshots else "idle"
            pause = max(SNAPSHOT_SECONDS, (took + self._store_seconds) / SNAPSHOT_SHARE)
            if is_stale and not self._snapshots and (started := time.monotonic()) >= taken + pause:
                is_stale, close_ups = False, self._counts["close_ups"]
                take_snapshot()
                taken, took = started, time.monotonic() - started
            stopping.wait(0 if has_worked else 0.2)
        if is_stale:
            take_snapshot()
