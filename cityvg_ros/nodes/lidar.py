"""The `points` topic, as posed sweeps. A depth camera's cloud becomes a frame instead."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from sensor_msgs.msg import PointCloud2

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.nodes.base import CityVGNode
from cityvg_ros.nodes.posing import RETRY_SECONDS, Locator, Waiting
from cityvg_ros.nodes.subscriptions import FOLLOW_SECONDS, Topic
from cityvg_ros.scene.frames import Frame
from cityvg_ros.sources.feeds import CloudFeed, PosedSweep, stamp_and_pose
from cityvg_ros.sources.lens import Distortion


class LidarInput:
    def __init__(
        self,
        node: CityVGNode,
        counts: Counter[str],
        locator: Locator,
        on_sweep: Callable[[PosedSweep], None],
        on_frame: Callable[[Frame, Distortion], None],
    ) -> None:
        self._counts, self._on_sweep, self._on_frame = counts, on_sweep, on_frame
        self._feed, self._is_camera = CloudFeed(node.config.mapping, locator), False
        self._waiting = Waiting(node, "sweep", self._read, self._take, lambda: counts.update(["sweeps_rejected"]))
        self.topic = Topic(node, PointCloud2, "points", self._on_cloud, 5)
        node.every(FOLLOW_SECONDS, self.topic.follow)
        node.every(RETRY_SECONDS, self._waiting.retry)

    def is_present(self) -> bool:
        return not self._is_camera and (self.topic.heard is not None or self.topic.is_published())

    def _on_cloud(self, cloud: Any) -> None:
        self._counts["sweeps_received"] += 1
        self._waiting.add(cloud)

    def _read(self, cloud: Any) -> tuple[int, Array, PosedSweep | Frame]:
        reading = self._feed.read(cloud)
        self._is_camera = isinstance(reading, Frame)
        return *stamp_and_pose(reading), reading

    def _take(self, reading: PosedSweep | Frame) -> None:
        if isinstance(reading, Frame):
            self._counts["frames_received"] += 1
            self._on_frame(reading, ())
        else:
            self._on_sweep(reading)
