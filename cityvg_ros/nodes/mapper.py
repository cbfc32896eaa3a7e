"""The `mapper` node: cameras and a LiDAR in, a map file out."""

from __future__ import annotations

import os
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from std_msgs.msg import String

from cityvg_ros.mapping.keyframes import KeyframeChooser, NoDepthError
from cityvg_ros.nodes.adapting import Adapting
from cityvg_ros.nodes.base import LATCHED, CityVGNode, run
from cityvg_ros.nodes.camera import CameraInput, Rig
from cityvg_ros.nodes.color_only import ColorOnly
from cityvg_ros.nodes.field import FieldThread
from cityvg_ros.nodes.lidar import LidarInput
from cityvg_ros.nodes.naming import Naming
from cityvg_ros.nodes.networks import Networks
from cityvg_ros.nodes.posing import Locator
from cityvg_ros.nodes.writer import Writer
from cityvg_ros.scene import history
from cityvg_ros.scene.database import MapFile
from cityvg_ros.scene.frames import Frame
from cityvg_ros.sources.lens import undistorted

_KINDS = ("frames", "color", "sweeps", "pictures")
_COUNTERS = (
    *(f"{kind}_{fate}" for kind in _KINDS for fate in ("received", "skipped", "rejected")),
    *("field_keyframes", "field_snapshots"),
    *("frames_redundant", "images_unmatched", "keyframes", "sweeps", "pictures", "backlog", "revision"),
)


class MapperNode(CityVGNode):
    """Callbacks only pose what comes, choose keyframes and queue them. The writer maps them, and owns the file."""

    def __init__(self) -> None:
        super().__init__("mapper")
        file = MapFile(Path(self.config.map) if self.config.map else _new_map_path())
        try:
            locator = Locator(self, file.info.crs)
            file.claim_frame(self.config.map_frame)
            self._chooser = KeyframeChooser(self.config.mapping, history.read_keyframes(file.connection))
        except BaseException:
            file.close()
            raise
        self._path, self._counts = file.path, Counter(dict.fromkeys(_COUNTERS, 0))
        self.create_publisher(String, "map_path", LATCHED).publish(String(data=str(file.path)))
        self.get_logger().info(f"writing {file.path}")
        self._networks = Networks(self)
        self._networks.wants_perception = any(history.list_keyframes(file.connection))  # close-ups may be left to do
        self._writer = writer = Writer(self, file, self._counts, self._networks)
        lidar = LidarInput(self, self._counts, locator, writer.sweeps)
        self._field = FieldThread(self, file.path, self._counts, writer)
        self._color_only = ColorOnly(self, self._counts, self._chooser)
        rig = Rig(self._counts, locator, lidar.is_present, self._offer, writer.offer_picture, self._color_only)
        self._cameras = [CameraInput(self, rig, prefix) for prefix in ("", *(f"{c}/" for c in self.config.cameras))]
        Naming(self, locator, writer.edits)
        self._adapting = Adapting(self, file.path, writer.edits)
        self.every(0.25, self._look_for_depth)
        self.every(0.1, self._take_estimated)

    def state(self) -> tuple[str, dict[str, Any]]:
        self._look_for_depth()
        counts, queued = dict(self._counts), self._writer.keyframes.qsize() + self._writer.sweeps.qsize()
        queued += self._color_only.queued
        is_busy = self._writer.is_busy or counts["backlog"] or self._color_only.queued
        summary = "loading models" if self._networks.are_loading else "mapping" if is_busy else "idle"
        if not counts["frames_received"] + counts["color_received"] + counts["sweeps_received"]:
            summary += "; no frames have come"
        counts["captions"] = self._adapting.captions
        return summary, {**counts, "queued": queued, "field": self._field.state, "map": self._path}

    def close(self) -> None:
        keyframes = self._writer.keyframes.qsize() + self._color_only.queued
        for kind, waiting in (("keyframes", keyframes), ("sweeps", self._writer.sweeps.qsize())):
            if waiting:
                self.get_logger().warning(f"stopping with {waiting} {kind} not mapped")
        self._adapting.close()
        super().close()

    def _look_for_depth(self) -> None:
        self._networks.wants_perception |= self._color_only.has_begun or any(c.has_depth() for c in self._cameras)

    def _take_estimated(self) -> None:
        while not self._writer.keyframes.full() and (frame := self._color_only.take()):
            try:
                self._offer(frame, ())
            except NoDepthError as error:
                self._counts["color_rejected"] += 1
                self.report("range", f"frame not mapped: {error}")

    def _offer(self, frame: Frame, distortion: tuple[float, ...]) -> None:
        if not self._chooser.wants(frame):
            self._counts["frames_redundant"] += 1
        elif self._writer.keyframes.full():
            self._counts["frames_skipped"] += 1  # the chooser has not noted it, so the view can be taken later
        else:
            self._chooser.add(frame)
            self._writer.keyframes.put(undistorted(replace(frame, color=np.ascontiguousarray(frame.color)), distortion))


def _new_map_path() -> Path:
    """A restarted SLAM has a new origin, so no earlier map is reused unless it is named."""
    home = Path(os.environ.get("ROS_HOME") or Path.home() / ".ros")
    return home / "cityvg" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.cityvg"


def main() -> None:
    run(MapperNode)
