"""The writer's part in a loop closure: when to correct the map, and how much of it."""

from __future__ import annotations

from cityvg_ros.geometry.trajectory import Correction
from cityvg_ros.mapping.lidar.pose_update import Swept
from cityvg_ros.mapping.rgbd.mapper import RgbdMapper
from cityvg_ros.nodes.mapper.closure import LoopClosure
from cityvg_ros.nodes.mapper.inbox import Inbox
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.keyframe_store import count_keyframes
from cityvg_ros.scene.storage.point_store import next_page


class Corrector:
    """A correction that cannot be written stays owed."""

    def __init__(self, file: MapFile, closure: LoopClosure, inbox: Inbox) -> None:
        self._file, self._closure, self._inbox = file, closure, inbox
        self._owed: Correction | None = None
        self._has_past: bool  # an earlier run has mapped sweeps
        self._begin()

    def is_due(self, cameras: RgbdMapper | None, is_misplaced: bool) -> bool:
        inbox, closure = self._inbox, self._closure
        if self._restarts != self._closure.restarts:
            self._begin()
        if cameras is None and count_keyframes(self._file.connection) > self._first:  # it is being made anew
            return False
        if self._owed or (cameras is None and not inbox.keyframes.empty() and inbox.sweeps.empty()):
            return bool(self._owed)  # a jump is better spread once the networks have loaded
        if closure.holds(2**63) and (inbox.has_sweep or (cameras and inbox.has_keyframe)):
            return False  # what came before the jump is mapped first
        correction = closure.take_path()
        if not correction and closure.is_jump_due:
            correction = closure.of_jump(cameras.views(self._first) if cameras else None, self._has_past, is_misplaced)
        if correction:
            inbox.correct(correction)
            self._owed, self._has_swept = correction, False
        return bool(correction)

    def correct(self, cameras: RgbdMapper | None) -> bool:
        """Say whether the map has moved. A `LidarMapper` is out of step afterwards."""
        assert self._owed
        if not self._has_swept:
            self._has_moved, self._has_swept = self.swept.correct(self._owed), True
        if cameras:
            self._has_moved |= cameras.correct(self._owed, self._first)
        self._owed = None
        return self._has_moved

    def exclude_keyframes(self) -> None:
        """Treat all keyframes that the map has now as an earlier run's, which no correction moves."""
        self._first = count_keyframes(self._file.connection)

    def _begin(self) -> None:
        """What the map has now can never be corrected."""
        self._first, self.swept = count_keyframes(self._file.connection), Swept(self._file)
        self._restarts, self._has_swept = self._closure.restarts, False
        self._has_past, self._has_moved = next_page(self._file.connection) > 1, False
        self._owed = None
