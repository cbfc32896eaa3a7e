"""The `mapper` node: camera topics in, a map file out."""

from __future__ import annotations

import os
import queue
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from std_msgs.msg import String

from cityvg_ros.mapping.keyframes import KeyframeChooser
from cityvg_ros.mapping.mapper import Mapper, Perception
from cityvg_ros.nodes.base import LATCHED, CityVGNode, explained, run
from cityvg_ros.nodes.camera import CameraInput
from cityvg_ros.pipeline.caching import warm_perception
from cityvg_ros.scene import history
from cityvg_ros.scene.database import MapFile
from cityvg_ros.scene.frames import Frame
from cityvg_ros.sources.lens import undistorted

IDLE_CLOSE_UPS = 4
RETRY_SECONDS = 5.0
_COUNTERS = (
    "frames_received",
    "frames_redundant",
    "frames_skipped",
    "frames_rejected",
    "images_unmatched",
    "keyframes",
    "backlog",
    "revision",
)


class MapperNode(CityVGNode):
    """Callbacks only choose keyframes and queue them. One thread maps them, and owns the file."""

    def __init__(self) -> None:
        super().__init__("mapper")
        self._file = MapFile(Path(self.config.map) if self.config.map else _new_map_path())
        try:
            self._file.claim_frame(self.config.map_frame)
        except BaseException:
            self._file.close()
            raise
        self._counts = Counter(dict.fromkeys(_COUNTERS, 0))
        self._activity = "loading models"
        self._queue: queue.Queue[Frame] = queue.Queue(self.config.mapping.queue)
        self._chooser = KeyframeChooser(self.config.mapping, history.read_keyframes(self._file.connection))
        self.create_publisher(String, "map_path", LATCHED).publish(String(data=str(self._file.path)))
        self.get_logger().info(f"writing {self._file.path}")
        CameraInput(self, self._counts, self._offer)
        self.start_thread(self._work)

    def state(self) -> tuple[str, dict[str, Any]]:
        summary = self._activity if self._counts["frames_received"] else f"{self._activity}; no frames have come"
        return summary, {**self._counts, "queued": self._queue.qsize(), "map": self._file.path}

    def close(self) -> None:
        if waiting := self._queue.qsize():
            self.get_logger().warning(f"stopping with {waiting} keyframes not mapped")
        super().close()

    def _offer(self, frame: Frame, distortion: tuple[float, ...]) -> None:
        if not self._chooser.wants(frame):
            self._counts["frames_redundant"] += 1
        elif self._queue.full():
            self._counts["frames_skipped"] += 1  # the chooser has not noted it, so the view can be taken later
        else:
            self._chooser.add(frame)
            self._queue.put(undistorted(replace(frame, color=np.ascontiguousarray(frame.color)), distortion))

    def _work(self) -> None:
        if sys.platform == "linux":  # where this affects only the thread, and those that it starts
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), max(os.nice(0), 3))
        perception: Perception | None = None
        with closing(self._file):
            while not self.stopping.is_set():
                try:
                    perception = perception or warm_perception(self.config)
                    self._map(Mapper(self._file, self.config, perception))
                except Exception as error:  # a full disk or a missing model may be put right while the robot runs
                    self.report("mapping", f"not mapping: {explained(error)}")
                    self.stopping.wait(RETRY_SECONDS)

    def _map(self, mapper: Mapper) -> None:
        self.get_logger().info("ready")
        while not self.stopping.is_set():
            self._counts["keyframes"], self._counts["backlog"] = len(mapper.fusion.poses), mapper.fusion.backlog
            self._counts["revision"] = self._file.info.revision
            busy = mapper.fusion.backlog or not self._queue.empty()
            self._activity = "mapping" if busy else "idle"
            try:
                frame = self._queue.get(block=not busy, timeout=0.2)
            except queue.Empty:
                mapper.look_closer(IDLE_CLOSE_UPS)
            else:
                self._activity = "mapping"
                mapper.add_keyframe(frame)
                mapper.look_closer(self.config.mapping.close_ups)


def _new_map_path() -> Path:
    """A restarted SLAM has a new origin, so no earlier map is reused unless it is named."""
    home = Path(os.environ.get("ROS_HOME") or Path.home() / ".ros")
    return home / "cityvg" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.cityvg"


def main() -> None:
    run(MapperNode)
