"""All that belongs to the map that the mapper has open, and its diagnostics. The networks outlive it."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from nav_msgs.msg import Path as PathMessage

from cityvg_ros.errors import describe_error
from cityvg_ros.io.ros.feeds import Reading
from cityvg_ros.io.sensors.images import Distortion
from cityvg_ros.mapping.builder.builder_thread import BuilderThread
from cityvg_ros.mapping.builder.color_only import ColorOnly
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.mapping.builder.networks import BackgroundNetworks
from cityvg_ros.mapping.loop_closure.loop_closer import LoopCloser
from cityvg_ros.mapping.rgbd.keyframe_selection import NoDepthError
from cityvg_ros.nodes.base import PROBLEM_SECONDS, CityVGNode, new_scope
from cityvg_ros.nodes.mapper.adapt_action import Adapting
from cityvg_ros.nodes.mapper.camera_input import CameraInput, Rig
from cityvg_ros.nodes.mapper.lidar_input import LidarInput
from cityvg_ros.nodes.mapper.pose_input import Locator
from cityvg_ros.pipeline.edit_map import take_requests
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage.database import MapFile

_QUEUES = {"frames": "mapping.queue", "color": "mapping.queue", "sweeps": "lidar.queue"}


class Health:
    """What the diagnostics say about inputs that bring nothing, or more than the mapper can take."""

    def __init__(self, cameras: Sequence[CameraInput], lidar: LidarInput) -> None:
        self._cameras, self._lidar = cameras, lidar
        self._skipped: dict[str, tuple[int, float]] = {}  # by kind: the count, and when it last rose

    @property
    def silence(self) -> str:
        """Why each input that brings nothing does not."""
        return ", ".join(filter(None, (*(camera.silence for camera in self._cameras), self._lidar.topic.silence)))

    def losses(self, counts: Mapping[str, int]) -> str:
        """Say which inputs have lately found their queue full."""
        now = time.monotonic()
        for kind in _QUEUES:
            if (count := counts[f"{kind}_skipped"]) > self._skipped.get(kind, (0, 0))[0]:
                self._skipped[kind] = count, now
        recent = [kind for kind, (_, at) in self._skipped.items() if now - at < PROBLEM_SECONDS]
        return ", ".join(f"{kind} skipped: the mapper is behind, and {_QUEUES[kind]} is full" for kind in recent)


POLL_SECONDS = 0.05  # between two looks at the newest TF
_KINDS = ("frames", "color", "sweeps", "pictures")
_COUNTERS = (
    *(f"{kind}_{fate}" for kind in _KINDS for fate in ("received", "skipped", "rejected")),
    *("field_keyframes", "field_snapshots"),
    *("frames_redundant", "images_unmatched", "keyframes", "sweeps", "pictures", "backlog", "corrections", "revision"),
)


class OpenMap:
    """Feeds a `MapBuilder` from the sensors' topics, on the executor's thread. The builder's own thread writes."""

    def __init__(self, node: CityVGNode, path: Path, networks: BackgroundNetworks, is_confirmed: bool = False) -> None:
        """Pass `is_confirmed` if the robot is known to have the map's origin."""
        self._scope, self._networks, config = (scope := new_scope(node)), networks, node.config
        with ExitStack() as undo:
            undo.callback(scope.close)
            file = MapFile(path)
            undo.callback(file.close)
            self.path, self.uuid, self.locator = file.path, file.info.uuid, Locator(scope, file.info.crs)
            file.claim_frame(config.map_frame)
            closer = LoopCloser(self.locator, config.base_frame, config.mapping.odom_frame)
            scope.create_subscription(PathMessage, "path", lambda data: closer.offer_path(data), 1, raw=True)
            scope.every(POLL_SECONDS, closer.poll)
            builder = MapBuilder(file, config, networks, closer, scope.report, is_live=True, is_confirmed=is_confirmed)
            has_keyframes = bool(builder.keyframes) or builder.pending.has("camera")
            self.writer = BuilderThread(scope, builder, take_requests)
            undo.pop_all()
        self._builder, self._counts, self.gate = builder, builder.counts, builder.gate
        self._color_only, self._has_camera = ColorOnly(scope, builder), False
        self._sensors: CityVGNode | None = None
        self._cameras: list[CameraInput] = []
        self._health: Health | None = None
        if has_keyframes:  # close-ups may be left to do
            self._expect_frames()
        if config.vlm.model:
            self.import_torch()
        self.adapting = Adapting(scope, self.path, self.writer.edits)
        scope.get_logger().info("ready")

    def resume(self) -> None:
        """Subscribe to the sensors, and map."""
        self._sensors = sensors = new_scope(self._scope)
        lidar = LidarInput(sensors, self._counts, self.locator, self._offer)
        rig = Rig(self._counts, self.locator, lidar.is_present, self._expect_camera, self._offer, self._color_only)
        prefixes = ("", *(f"{camera}/" for camera in sensors.config.cameras))
        self._cameras = [CameraInput(sensors, rig, prefix) for prefix in prefixes]
        self._health = Health(self._cameras, lidar)
        sensors.every(0.25, self._look_for_depth)
        sensors.every(0.1, self._take_estimated)
        self.writer.is_paused = False

    def pause(self) -> None:
        """Unsubscribe from the sensors. What is queued stays so, TF is still followed, and edits are still made."""
        if self._sensors:
            self._sensors.close()
        self.writer.is_paused, self._sensors, self._health, self._cameras = True, None, None, []

    def close(self) -> None:
        """Keep what is queued in the map. The file is released a little later, when `writer.thread` ends."""
        self.pause()
        try:
            if count := self.writer.keep_queued(*self._color_only.unmapped()):
                message = f"kept {count} queued keyframes and sweeps, to be mapped at the next start"
                self._scope.get_logger().info(message)
        except Exception as error:
            self._scope.report("queue", f"queued keyframes and sweeps are lost: {describe_error(error)}")
        self.adapting.close()
        self._scope.close()

    def import_torch(self) -> None:
        """Import torch while neither this thread nor the writer is in scipy, which fails on a half-imported torch.

        It must come before any other thread needs torch. A robot with only a LiDAR never does.
        """
        if "torch" not in sys.modules:
            self.writer.run_between_steps(partial(import_module, "torch"))

    def state(self) -> tuple[str, dict[str, Any]]:
        self._look_for_depth()
        builder = self._builder
        queued = len(builder.queue) + len(builder.pending) + self._color_only.queued
        is_busy, counts = queued or builder.is_busy, {name: self._counts[name] for name in _COUNTERS}
        summary = (
            "loading models" if self._networks.are_loading else "mapping" if is_busy or counts["backlog"] else "idle"
        )
        if self._health and not counts["frames_received"] + counts["color_received"] + counts["sweeps_received"]:
            summary += f"; no frames have come: {self._health.silence}"
        elif self._health and (losses := self._health.losses(counts)) and summary != "idle":
            summary += f"; {losses}"
        silent = self._health.silence if self._health else ""
        origin = "confirmed" if self.gate.is_confirmed else "disagrees" if self.gate.problem else "unconfirmed"
        states = {"silent": silent, "field": self.writer.field.state, "origin": origin, "map": self.path}
        return summary, {**counts, "captions": self.adapting.captions, "queued": queued, **states}

    def _expect_camera(self) -> None:
        """Start the threads that only a camera has work for."""
        if not self._has_camera:
            self._has_camera = True
            self.import_torch()
            self.writer.field.start()
            self._color_only.start()

    def _expect_frames(self) -> None:
        self._expect_camera()
        self._networks.request_perception()

    def _look_for_depth(self) -> None:
        if any(camera.has_depth() for camera in self._cameras):
            self._expect_frames()

    def _take_estimated(self) -> None:
        while self._builder.queue.has_room_for_keyframe and (frame := self._color_only.take()):
            try:
                self._builder.offer(frame)
            except NoDepthError as error:
                self._counts["color_rejected"] += 1
                self._scope.report("range", f"frame not mapped: {error}")

    def _offer(self, reading: Reading, distortion: Distortion = ()) -> None:
        if isinstance(reading, Frame):  # it may have come as a cloud, with no image topic
            self._expect_camera()
        self._builder.offer(reading, distortion)
