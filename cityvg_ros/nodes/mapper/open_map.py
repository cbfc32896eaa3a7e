"""All that belongs to the map that the mapper has open, and its diagnostics. The networks outlive it."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cityvg_ros.io.ros.feeds import PosedSweep
from cityvg_ros.mapping.builder.origin_check import OriginGate
from cityvg_ros.mapping.rgbd.keyframe_selection import NoDepthError
from cityvg_ros.nodes.base import PROBLEM_SECONDS, CityVGNode, explained, new_scope
from cityvg_ros.nodes.mapper.adapt_action import Adapting
from cityvg_ros.nodes.mapper.camera_input import CameraInput, Rig
from cityvg_ros.nodes.mapper.closure import LoopClosure
from cityvg_ros.nodes.mapper.color_only import ColorOnly
from cityvg_ros.nodes.mapper.field_thread import FieldThread
from cityvg_ros.nodes.mapper.lidar_input import LidarInput
from cityvg_ros.nodes.mapper.networks import Networks
from cityvg_ros.nodes.mapper.pose_input import Locator
from cityvg_ros.nodes.mapper.writer import Writer
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.database import MapFile

_QUEUES = {"frames": "mapping.queue", "color": "mapping.queue", "sweeps": "lidar.queue"}


class Health:
    def __init__(self, cameras: Sequence[CameraInput], lidar: LidarInput) -> None:
        self._cameras, self._lidar = cameras, lidar
        self._skipped: dict[str, tuple[int, float]] = {}  # by kind: the count, and when it last rose

    @property
    def silence(self) -> str:
        """Why each input that brings nothing does not."""
        return ", ".join(filter(None, (*(camera.silence for camera in self._cameras), self._lidar.topic.silence)))

    def losses(self, counts: Mapping[str, int]) -> str:
        """What has lately found its queue full."""
        now = time.monotonic()
        for kind in _QUEUES:
            if (count := counts[f"{kind}_skipped"]) > self._skipped.get(kind, (0, 0))[0]:
                self._skipped[kind] = count, now
        recent = [kind for kind, (_, at) in self._skipped.items() if now - at < PROBLEM_SECONDS]
        return ", ".join(f"{kind} skipped: the mapper is behind, and {_QUEUES[kind]} is full" for kind in recent)


_KINDS = ("frames", "color", "sweeps", "pictures")
_COUNTERS = (
    *(f"{kind}_{fate}" for kind in _KINDS for fate in ("received", "skipped", "rejected")),
    *("field_keyframes", "field_snapshots"),
    *("frames_redundant", "images_unmatched", "keyframes", "sweeps", "pictures", "backlog", "corrections", "revision"),
)


class OpenMap:
    """Callbacks only pose what comes, choose keyframes and queue them. The writer maps them, and owns the file."""

    def __init__(self, node: CityVGNode, path: Path, networks: Networks, is_confirmed: bool = False) -> None:
        """It maps nothing until `resume`. Pass `is_confirmed` if the robot is known to have the map's origin."""
        self._scope, self._networks = (scope := new_scope(node)), networks
        with ExitStack() as undo:
            undo.callback(scope.close)
            file = MapFile(path)
            undo.callback(file.close)
            self.locator = Locator(scope, file.info.crs)
            file.claim_frame(node.config.map_frame)
            networks.wants_perception |= any(
                keyframe_store.list_keyframes(file.connection)
            )  # close-ups may be left to do
            self.path, self._counts = file.path, Counter(dict.fromkeys(_COUNTERS, 0))
            self._closure = LoopClosure(scope, self.locator)
            self.uuid, self.gate = file.info.uuid, OriginGate(file, node.config, is_confirmed)
            self.writer = Writer(scope, file, self._counts, networks, self._closure, self.gate)
            networks.wants_perception |= self.writer.leftovers.has_frames
            undo.pop_all()
        self._selector, self._inbox = self.writer.selector, self.writer.inbox
        self._field = FieldThread(scope, self.path, self._counts, self.writer)
        self._color_only = ColorOnly(scope, self._counts, self._selector)
        self.adapting = Adapting(scope, self.path, self.writer.edits)
        self._sensors: CityVGNode | None = None
        self._cameras: list[CameraInput] = []
        self._health: Health | None = None

    def resume(self) -> None:
        """Subscribe to the sensors, and map."""
        self._sensors, writer = (sensors := new_scope(self._scope)), self.writer
        lidar = LidarInput(sensors, self._counts, self.locator, self._offer_sweep, self._offer)
        rig = Rig(self._counts, self.locator, lidar.is_present, self._offer, self._offer_picture, self._color_only)
        self._cameras = [
            CameraInput(sensors, rig, prefix) for prefix in ("", *(f"{c}/" for c in sensors.config.cameras))
        ]
        self._health = Health(self._cameras, lidar)
        sensors.every(0.25, self._look_for_depth)
        sensors.every(0.1, self._take_estimated)
        writer.is_paused = False

    def pause(self) -> None:
        """What is queued stays so. TF is still followed, and edits are still made."""
        if self._sensors:
            self._sensors.close()
        self.writer.is_paused, self._sensors, self._health, self._cameras = True, None, None, []

    def close(self) -> None:
        """What is queued is kept in the map. The file is released a little later, when `writer.thread` ends."""
        self.pause()
        try:
            if count := self.writer.keep_queued(*self._color_only.unmapped()):
                self._scope.get_logger().info(
                    f"kept {count} queued keyframes and sweeps, to be mapped at the next start"
                )
        except Exception as error:
            self._scope.report("queue", f"queued keyframes and sweeps are lost: {explained(error)}")
        self.adapting.close()
        self._scope.close()

    def state(self) -> tuple[str, dict[str, Any]]:
        self._look_for_depth()
        counts, queued = dict(self._counts), len(self._inbox)
        queued += self._color_only.queued + len(self.writer.leftovers)
        is_busy = self.writer.is_busy or counts["backlog"] or queued
        summary = "loading models" if self._networks.are_loading else "mapping" if is_busy else "idle"
        if self._health and not counts["frames_received"] + counts["color_received"] + counts["sweeps_received"]:
            summary += f"; no frames have come: {self._health.silence}"
        elif self._health and (losses := self._health.losses(counts)) and summary != "idle":
            summary += f"; {losses}"
        counts["captions"] = self.adapting.captions
        silent = self._health.silence if self._health else ""
        origin = "confirmed" if self.gate.is_confirmed else "disagrees" if self.gate.problem else "unconfirmed"
        states = {"silent": silent, "field": self._field.state, "origin": origin, "map": self.path}
        return summary, {**counts, "queued": queued, **states}

    def _look_for_depth(self) -> None:
        self._networks.wants_perception |= self._color_only.has_begun or any(c.has_depth() for c in self._cameras)

    def _take_estimated(self) -> None:
        while not self._inbox.keyframes.full() and (frame := self._color_only.take()):
            try:
                self._offer(frame, ())
            except NoDepthError as error:
                self._counts["color_rejected"] += 1
                self._scope.report("range", f"frame not mapped: {error}")

    def _offer(self, frame: Frame, distortion: tuple[float, ...]) -> None:
        self._networks.wants_perception = True  # the frame may have come as a cloud, with no depth topic
        with self._closure.lock:
            self._choose(self._closure.pose_frame(frame), distortion)

    def _choose(self, frame: Frame, distortion: tuple[float, ...]) -> None:
        if not self._selector.wants(frame):
            self._counts["frames_redundant"] += 1
            self._inbox.offer_glance(frame, distortion)
        elif self._inbox.keyframes.full():
            self._counts["frames_skipped"] += 1  # the selector has not noted it, so the view can be taken later
        else:
            self._selector.add(frame)
            self._inbox.put_keyframe(frame, distortion)

    def _offer_sweep(self, sweep: PosedSweep) -> None:
        with self._closure.lock:
            sweep = self._closure.pose_sweep(sweep)
            if self._inbox.sweeps.full():
                self._counts["sweeps_skipped"] += 1
            else:
                self._inbox.sweeps.put(sweep)

    def _offer_picture(self, frame: Frame, distortion: tuple[float, ...], has_depth: bool) -> None:
        self.writer.offer_picture(self._closure.pose_picture(frame), distortion, has_depth)
