"""The `points` topic, as a queue of posed sweeps."""

from __future__ import annotations

import queue
from collections import Counter
from typing import Any

from sensor_msgs.msg import PointCloud2

from cityvg_ros.nodes.base import CityVGNode
from cityvg_ros.nodes.posing import Locator, Waiting
from cityvg_ros.nodes.subscriptions import subscribe
from cityvg_ros.nodes.writer import PosedSweep
from cityvg_ros.sources.messages import decode_cloud, stamp_ns


class LidarInput:
    def __init__(
        self, node: CityVGNode, counts: Counter[str], locator: Locator, sweeps: queue.Queue[PosedSweep]
    ) -> None:
        self._counts, self._locator, self._sweeps = counts, locator, sweeps
        self._waiting = Waiting(node, "sweep", self._take, lambda: counts.update(["sweeps_rejected"]))
        self._is_published = subscribe(node, PointCloud2, "points", self._on_cloud, 5)

    def is_present(self) -> bool:
        return bool(self._counts["sweeps_received"]) or self._is_published()

    def _on_cloud(self, cloud: Any) -> None:
        self._counts["sweeps_received"] += 1
        self._waiting.add(cloud)

    def _take(self, cloud: Any) -> None:
        stamp = stamp_ns(cloud.header)
        pose = self._locator.world_from(cloud.header.frame_id, stamp)
        if self._sweeps.full():
            self._counts["sweeps_skipped"] += 1
        else:
            self._sweeps.put((decode_cloud(cloud), pose, max(stamp, 0)))
