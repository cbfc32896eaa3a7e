"""Cameras with neither depth nor a LiDAR: a thread finds depth for their pictures, which then become keyframes."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.io.sensors.images import undistorted
from cityvg_ros.mapping.rgbd.keyframe_selection import KeyframeSelector, same_view
from cityvg_ros.models.runtime import out_of_memory_explained
from cityvg_ros.nodes.base import CityVGNode, explained
from cityvg_ros.nodes.mapper.camera_input import UNPAIRED_SECONDS
from cityvg_ros.nodes.mapper.field_thread import why_not_online
from cityvg_ros.nodes.mapper.networks import NICENESS
from cityvg_ros.scene.model.sensor_data import Frame

BATCH = 8
PAUSE_SECONDS = 2.0  # without a new view, after which a smaller batch is taken


class ColorOnly:
    """`offer` and `take` run on the executor's thread."""

    def __init__(self, node: CityVGNode, counts: Counter[str], selector: KeyframeSelector) -> None:
        self._node, self._counts, self._selector = node, counts, selector
        self.refusal = why_not_online(node.config)  # empty while it works
        self.has_begun = False
        self._batch: list[Frame] = []  # the pictures that are getting their depth
        self._waiting: deque[tuple[Frame, Callable[[], bool]]] = deque()
        self._ready: deque[Frame] = deque()
        self._offered: deque[Array] = deque(maxlen=node.config.mapping.queue + 2 * BATCH)  # poses
        self._first = self._latest = 0.0  # when pictures came
        if not self.refusal:
            node.start_thread(self._work, NICENESS)

    @property
    def queued(self) -> int:
        return len(self._waiting) + len(self._ready) + len(self._batch)

    def offer(self, picture: Frame, distortion: tuple[float, ...], is_alone: Callable[[], bool]) -> None:
        """It is dropped if by its turn the camera has got depth or a LiDAR."""
        pose, config = picture.world_from_camera, self._node.config.mapping
        if not self._selector.is_new(pose) or same_view(list(self._offered), pose, config).any():
            self._counts["frames_redundant"] += 1
        elif self.queued >= config.queue:
            self._counts["color_skipped"] += 1
        else:
            self._latest = time.monotonic()
            self._first = self._first or self._latest
            self._offered.append(pose)
            picture = replace(picture, color=np.ascontiguousarray(picture.color))
            self._waiting.append((undistorted(picture, distortion), is_alone))

    def take(self) -> Frame | None:
        """The next picture that has got its depth."""
        return self._ready.popleft() if self._ready else None

    def unmapped(self) -> tuple[list[Frame], list[Frame]]:
        """Return the pictures that have got their depth, and those that have not."""
        waiting = [picture for picture, is_alone in self._waiting.copy() if is_alone()]
        pictures = list(dict.fromkeys(self._batch + waiting))
        return list(self._ready.copy()), pictures

    def _work(self) -> None:
        try:
            with out_of_memory_explained():
                self._estimate()
        except Exception as error:
            self.refusal, self._batch = explained(error), []
            self._waiting.clear()
            self._node.report("colour", f"not mapping colour without depth: {self.refusal}")

    def _estimate(self) -> None:
        from cityvg_ros.mapping.rgbd.depth_estimation import Window

        window = Window(self._node.config)
        while not self._node.stopping.wait(0.1):
            if not self._is_due():
                continue
            batch = list(self._waiting.copy())[:BATCH]
            self._batch = [picture for picture, is_alone in batch if is_alone()]
            for _ in batch:
                self._waiting.popleft()
            if self._batch:
                self.has_begun, lost = True, window.lost
                self._ready.extend(frames := window.add(self._batch))
                self._counts["color_rejected"] += window.lost - lost
                if not frames:
                    problem = "no depth found for colour yet: the camera must move sideways, past things with texture"
                    self._node.report("stereo", problem)
            self._batch = []

    def _is_due(self) -> bool:
        """Depth may start a little later than colour, so the first batch waits for it."""
        now = time.monotonic()
        is_full = len(self._waiting) >= min(BATCH, self._node.config.mapping.queue)
        is_paused = bool(self._waiting) and now > self._latest + PAUSE_SECONDS
        return (is_full or is_paused) and now > self._first + UNPAIRED_SECONDS
