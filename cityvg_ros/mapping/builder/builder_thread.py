"""The writing thread of a live `MapBuilder`. It survives every error, since a robot's mapper must go on."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable
from contextlib import closing

from cityvg_ros.errors import MapError, describe_error
from cityvg_ros.mapping.builder.field_thread import FieldThread
from cityvg_ros.mapping.builder.host import MAPPING_NICENESS, RETRY_SECONDS, Host
from cityvg_ros.mapping.builder.map_builder import MapBuilder, Step
from cityvg_ros.mapping.builder.saved_readings import save_readings
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage.database import MapDisplacedError, MapFile
from cityvg_ros.scene.storage.edge_store import update_edges

IDLE_SECONDS = 0.01  # between two rounds that find nothing to do
GRAPH_SECONDS = 3.0  # between two idle updates of the rooms and the edges, at least
GRAPH_SHARE = 0.05  # of the time that they may take


class BuilderThread:
    """Takes turns between users' edits, the builder's steps, the scene graph and the field. It closes the file."""

    def __init__(self, host: Host, builder: MapBuilder, take_requests: Callable[[MapFile], bool]) -> None:
        """`take_requests` makes the edits that other processes have asked for, and says whether there were any."""
        self._host, self._builder, self._file, self._take_requests = host, builder, builder.file, take_requests
        self.field = FieldThread(host, builder)
        self.edits: queue.Queue[Callable[[MapFile], None]] = queue.Queue()
        self.is_paused = True  # it then only makes edits, and updates the graph and the field
        self.displacement: MapDisplacedError | None = None  # once it is set, nothing more is written
        self._due: dict[Step, float] = {}  # when a step that rests or has failed is next tried
        self.thread = host.start_thread(self._work, MAPPING_NICENESS)

    def run_between_steps(self, job: Callable[[], object]) -> None:
        """Run a job on this thread, and wait until it has ended."""
        has_ended = threading.Event()

        def run(_: MapFile) -> None:
            try:
                job()
            finally:
                has_ended.set()

        self.edits.put(run)
        while self.thread.is_alive() and not has_ended.wait(0.1):
            pass

    def keep_queued(self, frames: list[Frame], pictures: list[Frame]) -> int:
        """Store what is queued and these too, for the next start, and return how many readings that is.

        It runs on the caller's thread, since the keyframe in hand may take longer than a process is given to stop.
        """
        self.is_paused, builder = True, self._builder
        if builder.gate.problem:
            return 0
        frames = [each.reading for each in builder.queue.keyframes()] + frames
        sweeps = [each.reading for each in builder.queue.sweeps()]

        def is_admitted(stamp_ns: int) -> bool:
            return builder.gate.is_confirmed and not builder.closer.holds(stamp_ns)

        try:
            save_readings(self._file, frames, pictures, sweeps, is_admitted)
        except MapDisplacedError as error:
            self.displacement = error
            if not error.rescued:
                raise
            with closing(MapFile(error.rescued)) as file:
                save_readings(file, frames, pictures, sweeps, is_admitted)
        return len(frames) + len(pictures) + len(sweeps)

    def _work(self) -> None:
        while not self._host.stopping.is_set():
            has_worked = self._attempt(self._make_edits)
            if not self._is_displaced():
                has_worked |= not self.is_paused and self._builder.step(self._attempt_unless_stopping)
                has_worked = has_worked or self._attempt(self._update_graph)
                self._attempt(self._store_field)
                self._attempt(self._update_counts)
            self._host.stopping.wait(0 if has_worked else IDLE_SECONDS)
        self._close()

    def _close(self) -> None:
        self._due.clear()
        self._attempt(self._make_edits)
        if not self._is_displaced():
            self._attempt(self._update_graph)
            self.field.wait_for_last_snapshot()
            self._attempt(self._store_field)
        try:
            self._file.close()
        except MapDisplacedError as error:
            self.displacement = error
        except MapError as error:
            self._host.report("mapping", f"the map is whole only with its -wal file: {error}")

    def _attempt(self, step: Step) -> bool:
        """Run a step. One that fails is reported and rests for a while, since a full disk may be put right."""
        if time.monotonic() < self._due.get(step, 0):
            return False
        try:
            return step()
        except Exception as error:
            if not self._is_displaced():
                self._host.report("mapping", f"not mapping: {describe_error(error)}")
            self._due[step] = time.monotonic() + RETRY_SECONDS
            return False

    def _attempt_unless_stopping(self, step: Step) -> bool:
        return not (self.displacement or self._host.stopping.is_set()) and self._attempt(step)

    def _is_displaced(self) -> bool:
        try:
            self._file.check()
        except MapDisplacedError as error:
            self.displacement = error
        return self.displacement is not None

    def _make_edits(self) -> bool:
        count = self.edits.qsize()
        for _ in range(count):
            self.edits.get()(self._file)
        return self._take_requests(self._file) or bool(count)

    def _update_graph(self) -> bool:
        started = time.monotonic()
        has_changed = not self._builder.gate.problem and self._builder.update_graph() | bool(update_edges(self._file))
        self._due[self._update_graph] = started + max(GRAPH_SECONDS, (time.monotonic() - started) / GRAPH_SHARE)
        return has_changed

    def _store_field(self) -> bool:
        is_idle = self._host.stopping.is_set() or not self._builder.queue
        return not self._builder.gate.problem and self.field.store_snapshot(is_idle)

    def _update_counts(self) -> bool:
        counts = self._builder.counts
        counts["keyframes"], counts["revision"] = self._builder.keyframes, self._file.info.revision
        return False
