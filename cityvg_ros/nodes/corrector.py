"""The writer's part in a loop closure: when to correct the map, and how much of it."""

from __future__ import annotations

from cityvg_ros.geometry.trail import Correction
from cityvg_ros.mapping.mapper import Mapper
from cityvg_ros.nodes.closure import LoopClosure
from cityvg_ros.nodes.inbox import Inbox
from cityvg_ros.scene.database import MapFile
from cityvg_ros.scene.history import count_keyframes
from cityvg_ros.street.correcting import Swept


class Corrector:
    """A correction that cannot be written stays owed."""

    def __init__(self, file: MapFile, closure: LoopClosure, inbox: Inbox) -> None:
        self._file, self._closure, self._inbox = file, closure, inbox
        self._owed: Correction | None = None
        self._begin()

    def is_due(self, cameras: Mapper | None) -> bool:
        inbox = self._inbox
        if self._restarts != self._closure.restarts:
            self._begin()
        if cameras is None and count_keyframes(self._file.connection) > self._first:  # it is being made anew
            return False
        if self._owed or (cameras is None and not inbox.keyframes.empty() and inbox.sweeps.empty()):
            return bool(self._owed)  # a jump is better spread once the networks have loaded
        has_caught_up = not (inbox.has_sweep or (cameras and inbox.has_keyframe))
        if correction := self._closure.take(lambda: cameras.views(self._first) if cameras else None, has_caught_up):
            inbox.correct(correction)
            self._owed, self._has_swept = correction, False
        return bool(correction)

    def correct(self, cameras: Mapper | None) -> None:
        """A `StreetMapper` is out of step afterwards."""
        assert self._owed
        if not self._has_swept:
            self.swept.correct(self._owed)
            self._has_swept = True
        if cameras:
            cameras.correct(self._owed, self._first)
        self._owed = None

    def exclude_keyframes(self) -> None:
        """Treat all keyframes that the map has now as an earlier run's, which no correction moves."""
        self._first = count_keyframes(self._file.connection)

    def _begin(self) -> None:
        """What the map has now can never be corrected."""
        self._first, self.swept = count_keyframes(self._file.connection), Swept(self._file)
        self._restarts, self._has_swept = self._closure.restarts, False
        self._owed = None
