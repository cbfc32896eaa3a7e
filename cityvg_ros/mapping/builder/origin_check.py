"""The origin check: whether sensors may write to a reopened map, since a restarted SLAM may have another origin."""

from __future__ import annotations

import math
import time
from pathlib import Path
from typing import Literal

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.io.ros.feeds import PosedSweep
from cityvg_ros.mapping.builder.origin_comparison import Comparison, KeyframeReference, compare_sweep
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.pending_store import OnTrust, count_pending, needs_confirmation
from cityvg_ros.scene.storage.point_store import next_page

Sensor = Literal["camera", "lidar"]


class MisplacedError(InputError):
    """What a sensor sees does not lie where the map has it."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path}: {problem}; use a new map, or set mapping.check_origin=false")


def sensor_of(reading: Frame | PosedSweep) -> Sensor:
    return "camera" if isinstance(reading, Frame) else "lidar"


class SensorCheck:
    """One sensor's comparisons with the map. A disagreement is never final, since the robot may yet be localised."""

    MOST_INCONCLUSIVE = 10  # new views that prove nothing, after which the check ends
    CONFIRMATIONS = 2  # comparisons that must agree after one has disagreed

    def __init__(self, is_needed: bool) -> None:
        self.is_settled, self.problem = not is_needed, ""
        self._views = self._agreements = 0

    def add(self, comparison: Comparison, is_counted: bool = True) -> None:
        """Take the next comparison. One that is counted brings the end of an inconclusive check nearer."""
        self._views += is_counted
        self._agreements = 0 if comparison.cause else self._agreements + comparison.agrees
        if comparison.cause:
            self.problem = f"the origin no longer agrees with the map: {comparison.cause}"
        elif self._agreements >= (self.CONFIRMATIONS if self.problem else 1):
            self.is_settled, self.problem = True, ""
        elif not self.problem and self._views >= self.MOST_INCONCLUSIVE:
            self.is_settled = True


class OriginGate:
    """Decides for all sensors together whether their readings may be mapped, since they share one origin.

    A bare wall or an unknown place proves nothing, so after a wait it is mapped on trust. Only agreement confirms the
    origin. Readings are never compared with what was mapped on trust, since that may share a wrong origin.
    """

    TRUST_SECONDS = 5.0  # for which a live robot's readings wait while the check is inconclusive
    SWEEP_SHARE = 0.25  # of the time that comparing sweeps may take once that wait is over

    def __init__(self, file: MapFile, config: Config, is_live: bool, is_confirmed: bool = False) -> None:
        """Pass `is_confirmed` if the robot is known to have this map's origin."""
        self._connection, self._config, self._is_live = file.connection, config, is_live
        self._on_trust = {"camera": OnTrust(file, "keyframes"), "lidar": OnTrust(file, "pages")}
        self._unconfirmed: set[OnTrust] = set()  # those that hold readings of this run
        is_checked, pending = config.mapping.check_origin and not is_confirmed, count_pending(file.connection)
        self._has_agreed = not (is_checked and needs_confirmation(file.connection))
        self._trust_due, self._sweep_due = -math.inf if self._has_agreed else math.inf, 0.0
        self._keyframes = KeyframeReference(file.connection, self._on_trust["camera"].close_and_list_verified())
        self._pages = self._on_trust["lidar"].close_and_list_verified()
        self._checks = {
            "camera": SensorCheck(is_checked and bool(self._keyframes.ids or pending.keys() - {"sweep"})),
            "lidar": SensorCheck(is_checked and (next_page(file.connection) > 1 or "sweep" in pending)),
        }

    @property
    def problem(self) -> str:
        """Why nothing is mapped, if a sensor disagrees with the map."""
        return self._checks["lidar"].problem or self._checks["camera"].problem

    @property
    def is_confirmed(self) -> bool:
        return self._has_agreed and not self.problem

    def is_settled(self, sensor: Sensor) -> bool:
        """Say whether a sensor's readings need no more comparing."""
        return self._checks[sensor].is_settled

    def is_open(self, sensor: Sensor) -> bool:
        """Say whether a sensor's checked readings may be mapped now.

        Sweeps wait only for the camera: a LiDAR sees all round, so its next sweep would prove no more than its last.
        """
        has_concluded = self.is_settled("camera") and (sensor == "lidar" or self.is_settled("lidar"))
        return not self.problem and (has_concluded or time.monotonic() > self._trust_due)

    def check(self, reading: Frame | PosedSweep, is_new_view: bool = True) -> None:
        """Compare a reading with the map, unless its sensor's check has ended."""
        sensor, started = sensor_of(reading), time.monotonic()
        if not self.is_settled(sensor) and (sensor == "camera" or started >= self._sweep_due):
            # On a robot, only agreement ends the first check, since no pose is given until the origin is confirmed.
            self._checks[sensor].add(self.compare(reading), is_new_view and (self._has_agreed or not self._is_live))
            self._has_agreed |= self.is_settled(sensor)
            if self._is_live and sensor == "lidar" and started > self._trust_due and not self.is_confirmed:
                self._sweep_due = 0.0 if self.problem else started + (time.monotonic() - started) / self.SWEEP_SHARE
        if self._is_live:
            wait = -math.inf if self._has_agreed else self.TRUST_SECONDS
            self._trust_due = min(self._trust_due, time.monotonic() + wait)
        while self._has_agreed and self._unconfirmed:
            self._unconfirmed.pop().confirm()

    def compare(self, reading: Frame | PosedSweep) -> Comparison:
        if isinstance(reading, Frame):
            return self._keyframes.compare(reading) if self._keyframes.ids else Comparison()
        return compare_sweep(self._connection, *reading[:2], self._config.lidar, self._pages)

    def trust(self) -> None:
        """End the checks that have found no disagreement, as the user who gives a recording vouches for its frame."""
        for check in self._checks.values():
            check.is_settled |= not check.problem

    def note_mapping(self, sensor: Sensor) -> None:
        """Record that a live reading is about to be mapped on trust, unless the origin is confirmed."""
        if self._is_live and not self._has_agreed:
            self._on_trust[sensor].begin()
            self._unconfirmed.add(self._on_trust[sensor])

    def admits_earlier(self, reading: Frame | PosedSweep) -> bool:
        """Say whether a reading that an earlier run left unchecked may be mapped. It proves nothing of this run."""
        comparison = self.compare(reading)
        if not (comparison.cause or comparison.agrees):
            self._on_trust[sensor_of(reading)].begin()
        return not comparison.cause

    def renew_reference(self, sensor: Sensor) -> None:
        """Compare with what the map has now that an earlier run's readings are in it, and restart the wait."""
        if sensor == "camera":
            self._keyframes = KeyframeReference(self._connection, self._on_trust[sensor].close_and_list_verified())
        else:
            self._pages = self._on_trust[sensor].close_and_list_verified()
        if not self._has_agreed and self._trust_due < math.inf:
            self._trust_due = time.monotonic() + self.TRUST_SECONDS
