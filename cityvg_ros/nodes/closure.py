"""What a SLAM says when it closes a loop: the `path` topic, and jumps of the odometry's frame."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from nav_msgs.msg import Path
from rclpy.serialization import deserialize_message

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.poses import RESTART_NS, TransformError
from cityvg_ros.geometry.trail import Correction, Trail
from cityvg_ros.mapping.drift import Drift, Jump, Views
from cityvg_ros.mapping.jumps import JumpWatch
from cityvg_ros.nodes.base import CityVGNode
from cityvg_ros.scene.frames import Frame
from cityvg_ros.sources.posing import Poser
from cityvg_ros.sources.trajectory import decode_path

PATH_SECONDS, PATH_SHARE = 0.5, 0.1  # between two paths that are read, at least; and their share of the time, at most
TRUSTED_SECONDS = 10.0  # after a path, in which it stands for a jump too


class LoopClosure:
    """The executor's thread listens and calls `note`. The writer's calls the rest."""

    def __init__(self, node: CityVGNode, poser: Poser) -> None:
        self._node, self._poser, self._drift, self._watch = node, poser, Drift(), JumpWatch()
        self._jumps: deque[Jump] = deque()
        self._paths: deque[tuple[bytes, int]] = deque(maxlen=1)  # with the latest stamp when it came
        self._stamp_ns = self._path_ns = 0  # the latest; and that when the last usable path came
        self._stamps: dict[str, int] = {}  # the latest of each sensor
        self.restarts = 0  # of the clock
        self._settling_ns = math.inf  # the latest stamp from before a jump that is not over
        self._path_read, self._path_due = -math.inf, 0.0
        # Raw, because a long path takes a while to decode, and only the latest matters.
        node.create_subscription(Path, "path", lambda data: self._paths.append((data, self._stamp_ns)), 1, raw=True)
        if node.config.mapping.odom_frame:
            node.every(0.05, self._poll)

    def note(self, sensor: str, stamp_ns: int, world_from_sensor: Array, frame: Frame | None = None) -> None:
        if stamp_ns < self._stamps.get(sensor, stamp_ns) - RESTART_NS:  # as when a bag loops
            self._drift, self._watch, self.restarts = Drift(), JumpWatch(), self.restarts + 1
            for old in (self._paths, self._jumps, self._stamps):
                old.clear()
        self._stamps[sensor] = stamp_ns
        config, self._stamp_ns = self._node.config, stamp_ns
        self._drift.note(sensor, stamp_ns, world_from_sensor)
        with suppress(TransformError):
            self._drift.note(config.base_frame, stamp_ns, self._poser.world_from(config.base_frame, stamp_ns))
        for when in (stamp_ns, None) if config.mapping.odom_frame else ():
            with suppress(TransformError):
                odom = self._poser.world_from(config.mapping.odom_frame, when)
                return self._watch.note(stamp_ns, odom, world_from_sensor, frame)

    def holds(self, stamp_ns: int) -> bool:
        """Whether what was posed then has a jump that the map has not yet."""
        settling, jumps = self._settling_ns, self._jumps.copy()
        return stamp_ns > (jumps[0].at_ns if jumps else settling)

    def take(self, views: Callable[[], Views | None], has_caught_up: bool) -> Correction | None:
        """One that matters. `has_caught_up`: all is mapped that it does not hold."""
        correction = None
        if self._jumps and has_caught_up:
            self._drift.note_jump((jump := self._jumps.popleft()).at_ns)
            correction = self._of_path() or self._of_jump(jump, views())
        elif not self.holds(2**63) and time.monotonic() >= self._path_due:
            correction = self._of_path()
        return correction if correction and self._drift.apply(correction) else None

    def _of_jump(self, jump: Jump, views: Views | None) -> Correction | None:
        if time.monotonic() > self._path_read + TRUSTED_SECONDS:
            return self._drift.of_jump(jump, views)
        return jump.of_poses_after(self._path_ns)

    def _of_path(self) -> Correction | None:
        if not self._paths:
            return None
        (data, until_ns), started = self._paths.pop(), time.monotonic()
        try:
            path = self._decode(data)
            correction = self._drift.of_path(path, until_ns) if len(path.stamps) else None
        except InputError as error:
            self._node.report("path", f"the path corrects nothing: {error}")
            correction = None
        if correction:
            self._path_ns, self._path_read = until_ns, started
        self._path_due = started + max(PATH_SECONDS, (time.monotonic() - started) / PATH_SHARE)
        return correction

    def _decode(self, data: bytes) -> Trail:
        message = deserialize_message(data, Path)
        if message.header.frame_id.lstrip("/") not in ("", self._poser.map_frame):
            raise InputError(f"it is in {message.header.frame_id[:80]!r}, not in map_frame")
        path = decode_path(message)
        return Trail(path.stamps, np.asarray(self._poser.world_from_map @ path.poses))

    def _poll(self) -> None:
        with suppress(TransformError):
            odom = self._poser.world_from(self._node.config.mapping.odom_frame, None)
            if jump := self._watch.poll(odom, time.monotonic()):
                self._jumps.append(jump)
            self._settling_ns = min(self._settling_ns, self._stamp_ns) if self._watch.is_settling else math.inf
