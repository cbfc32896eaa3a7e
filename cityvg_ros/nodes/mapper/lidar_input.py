"""The `points` topic, as posed sweeps. A depth camera's cloud becomes a frame instead."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from importlib import import_module
from typing import Any

from sensor_msgs.msg import PointCloud2

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.io.ros.cdr import CLOUD, CLOUDS, LIVOX_FIX, deserialize
from cityvg_ros.io.ros.feeds import CloudFeed, PosedSweep, stamp_and_pose
from cityvg_ros.nodes.base import CityVGNode
from cityvg_ros.nodes.mapper.pose_input import RETRY_SECONDS, Locator, Waiting
from cityvg_ros.nodes.subscriptions import FOLLOW_SECONDS, Topic
from cityvg_ros.scene.model.sensor_data import Frame


class LidarInput:
    def __init__(
        self,
        node: CityVGNode,
        counts: Counter[str],
        locator: Locator,
        offer: Callable[[PosedSweep | Frame], None],
    ) -> None:
        self._node = node
        self._counts, self._offer = counts, offer
        self._feed, self._is_camera = CloudFeed(node.config.mapping, locator), False
        self._waiting = Waiting(node, "sweep", self._read, self._take, lambda: counts.update(["sweeps_rejected"]))
        self.topic = Topic(node, PointCloud2, "points", self._on_cloud, 5)
        node.every(FOLLOW_SECONDS, self._follow)
        node.every(RETRY_SECONDS, self._waiting.retry)

    def is_present(self) -> bool:
        return not self._is_camera and (self.topic.heard is not None or self.topic.is_published())

    def _follow(self) -> None:
        """Subscribe to the type that is published: PointCloud2, or Livox's own where its package is installed."""
        offered = {info.topic_type for info in self._node.get_publishers_info_by_topic(self.topic.name)}
        if self.topic.type_name in offered or not (wanted := next((kind for kind in CLOUDS if kind in offered), "")):
            self.topic.follow()
            return
        package, _, name = wanted.split("/")
        try:
            message_type = getattr(import_module(f"{package}.msg"), name)
        except ImportError:
            fix = f"source the workspace that has {package} before the mapper starts, or {LIVOX_FIX}"
            self._node.report(self.topic.name, f"{self.topic.name} carries {wanted}, which is not installed: {fix}")
            return
        self.topic.close()  # a node cannot have one topic with two types, so the next turn opens the other
        is_raw = wanted != CLOUD
        callback = self._on_bytes if is_raw else self._on_cloud
        self.topic = Topic(self._node, message_type, "points", callback, 5, is_open=False, is_raw=is_raw)

    def _on_bytes(self, data: bytes) -> None:
        try:
            cloud = deserialize(data, self.topic.type_name)
        except InputError as error:
            self._counts.update(["sweeps_received", "sweeps_rejected"])
            self._node.report("livox", f"sweep not mapped: {error}")
        else:
            self._on_cloud(cloud)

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
        self._offer(reading)
