"""The origin check: whether a sensor may write to a reopened map, since a restarted SLAM may have another origin."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial
from weakref import WeakSet

from cityvg_ros.config import Config
from cityvg_ros.io.ros.feeds import PosedSweep
from cityvg_ros.mapping.admission import Admission, Comparison, needs_confirmation
from cityvg_ros.mapping.lidar import local_map as street_origin
from cityvg_ros.mapping.lidar.clustering import thinned
from cityvg_ros.mapping.lidar.sweep import Sweep
from cityvg_ros.mapping.rgbd.place_recognition import KeyframeReference
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage import point_store
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.pending_store import OnTrust, count_pending

TRUST_SECONDS = 5.0  # for which keyframes wait while the check is inconclusive
SWEEP_SHARE = 0.25  # the share of the time that comparing sweeps may take, once that wait is over


class OriginGate:
    """A bare wall or an unknown place proves nothing, so it is mapped on trust. Only agreement confirms the origin.

    Readings are never compared with what this run has mapped, or another on trust, since that may share a wrong origin.
    """

    def __init__(self, file: MapFile, config: Config, is_confirmed: bool = False) -> None:
        """Pass `is_confirmed` if the robot is known to have this map's origin."""
        self._connection, self._config = (connection := file.connection), config
        self.trusted_keyframes, self.trusted_pages = OnTrust(file, "keyframes"), OnTrust(file, "pages")
        self._unconfirmed: set[OnTrust] = set()  # those that hold readings of this run
        is_checked, pending = config.mapping.check_origin and not is_confirmed, count_pending(connection)
        self._has_agreed = not (is_checked and needs_confirmation(connection))
        self.read_keyframes()
        self.read_sweeps()
        self._camera = Admission(is_checked and bool(self._origin.ids or pending.keys() - {"sweep"}))
        self._lidar = Admission(is_checked and (point_store.next_page(connection) > 1 or "sweep" in pending))

    @property
    def problem(self) -> str:
        """Why nothing is mapped, if a sensor disagrees with the map."""
        return self._lidar.problem or self._camera.problem

    @property
    def is_confirmed(self) -> bool:
        return self._has_agreed and not self.problem

    @property
    def is_camera_settled(self) -> bool:
        """Whether frames need no more comparing."""
        return self._camera.is_settled

    def read_keyframes(self) -> None:
        """Compare frames with the keyframes that the map has now, as when an earlier run's last have been mapped."""
        self._origin, self._trust_due = KeyframeReference(self._connection, self.trusted_keyframes.end()), math.inf
        self._compared: WeakSet[Frame] = WeakSet()

    def read_sweeps(self) -> None:
        """Compare sweeps with the points that the map has now."""
        self._pages, self._sweep_due, self._swept_since = self.trusted_pages.end(), 0.0, math.inf

    def must_compare(self, frame: Frame) -> bool:
        return not self._camera.is_settled and frame not in self._compared

    def passes(self, frame: Frame) -> bool:
        """Say whether a frame may be mapped now."""
        is_trusted = frame in self._compared and time.monotonic() > self._trust_due
        return not self.problem and (self._camera.is_settled or is_trusted)

    def check_frame(self, frame: Frame, is_keyframe: bool) -> None:
        if self.must_compare(frame):
            self._check(self._camera, partial(self.compare_frame, frame), is_keyframe)
            self._trust_due = min(self._trust_due, time.monotonic() + TRUST_SECONDS)
            self._compared.add(frame)

    def check_sweep(self, sweep: PosedSweep) -> None:
        if not self._lidar.is_settled and (started := time.monotonic()) >= self._sweep_due:
            self._check(self._lidar, partial(self.compare_sweep, sweep), True)
            self._swept_since = min(self._swept_since, started)
            if started > self._swept_since + TRUST_SECONDS and not self.problem:
                self._sweep_due = started + (time.monotonic() - started) / SWEEP_SHARE

    def note_mapping(self, trusted: OnTrust) -> None:
        """Call this before mapping a reading of this run, with `trusted_keyframes` or `trusted_pages`."""
        if not self._has_agreed:
            trusted.begin()
            self._unconfirmed.add(trusted)

    def compare_frame(self, frame: Frame) -> Comparison:
        return self._origin.compare(frame) if self._origin.ids else Comparison()

    def compare_sweep(self, posed: PosedSweep) -> Comparison:
        sweep = Sweep.of(*posed[:2], self._config.lidar)
        if sweep is None:
            return Comparison()
        return street_origin.compare(self._connection, sweep, thinned(sweep), self._pages)

    def _check(self, admission: Admission, compare: Callable[[], Comparison], is_new_view: bool) -> None:
        """Inconclusive readings end a sensor's check only once the origin is confirmed."""
        admission.admits(compare, counts=is_new_view and self._has_agreed)
        self._has_agreed |= admission.is_settled
        while self._has_agreed and self._unconfirmed:
            self._unconfirmed.pop().confirm()
