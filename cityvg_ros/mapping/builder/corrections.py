"""The writing thread's part in a loop closure: taking a correction, and moving what this run has mapped."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.trajectory import Correction
from cityvg_ros.mapping.builder.reading_queue import ReadingQueue
from cityvg_ros.mapping.lidar.pose_update import SweepLog
from cityvg_ros.mapping.loop_closure.loop_closer import LoopCloser
from cityvg_ros.mapping.rgbd.mapper import RgbdMapper
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.keyframe_store import next_keyframe
from cityvg_ros.scene.storage.point_store import next_page


class Corrections:
    """A correction stays owed to the sweeps and to the keyframes until each has been written, as after a full disk."""

    def __init__(
        self, file: MapFile, closer: LoopCloser, queue: ReadingQueue, report: Callable[[str, str], None]
    ) -> None:
        self._file, self._closer, self._report = file, closer, report
        closer.correct_queued = queue.correct
        self._owed: Correction | None = None
        self._begin_run()

    @property
    def is_owed(self) -> bool:
        """Whether the queued readings have been corrected, but not yet all of the map."""
        return self._owed is not None

    def take_next(self, open_rgbd: Callable[[], RgbdMapper] | None, is_misplaced: bool) -> bool:
        """Take a correction from the latest path or from a jump, unless one is owed. Say whether one is owed now."""
        if self._restarts != self._closer.restarts:
            self._begin_run()
        if not self._owed and (correction := self._of_path() or self._of_jump(open_rgbd, is_misplaced)):
            self._owed, self._have_sweeps_moved, self._has_map_moved = correction, False, False
        return self.is_owed

    def move_sweeps(self) -> None:
        if self._owed and not self._have_sweeps_moved:
            self._has_map_moved, self._have_sweeps_moved = self._sweeps.correct(self._owed), True

    def move_keyframes(self, rgbd: RgbdMapper) -> None:
        if self._owed:
            self._has_map_moved |= rgbd.correct(self._owed, self._first_keyframe)

    def conclude(self) -> bool:
        """Note that the correction has been written, and say whether it moved anything."""
        self._owed = None
        return self._has_map_moved

    @contextmanager
    def noting_sweep(self, stamp_ns: int) -> Iterator[None]:
        """Note which points and objects a sweep writes meanwhile, so that they can move with it."""
        first_page = next_page(self._file.connection)
        yield
        self._sweeps.note(stamp_ns, range(first_page, next_page(self._file.connection)))

    def exclude_keyframes(self) -> None:
        """Treat all keyframes that the map has now as an earlier run's, which no correction moves."""
        self._first_keyframe = next_keyframe(self._file.connection)

    def _begin_run(self) -> None:
        """Start at the opening of the map, or at a reset of the clock. What the map has by then never moves."""
        self.exclude_keyframes()
        self._sweeps, self._restarts = SweepLog(self._file), self._closer.restarts
        self._has_earlier_sweeps = next_page(self._file.connection) > 1
        self._owed = None
        self._have_sweeps_moved = self._has_map_moved = False

    def _of_path(self) -> Correction | None:
        try:
            return self._closer.take_path()
        except InputError as error:
            self._report("path", f"the path corrects nothing: {error}")
            return None

    def _of_jump(self, open_rgbd: Callable[[], RgbdMapper] | None, is_misplaced: bool) -> Correction | None:
        if not self._closer.is_jump_due:
            return None
        keyframes = open_rgbd().views(self._first_keyframe) if open_rgbd else None
        return self._closer.of_jump(keyframes, self._has_earlier_sweeps, is_misplaced)
