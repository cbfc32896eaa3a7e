"""Cameras with neither depth nor a LiDAR: a thread finds depth for their pictures, which then become keyframes."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable

from cityvg_ros.errors import describe_error
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.io.sensors.images import rectified
from cityvg_ros.mapping.builder.field_thread import why_not_online
from cityvg_ros.mapping.builder.host import MAPPING_NICENESS, Host
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.mapping.rgbd.keyframe_selection import same_view
from cityvg_ros.models.runtime import out_of_memory_explained
from cityvg_ros.scene.model.sensor_data import Frame

BATCH = 8  # pictures that get their depth together
DEPTH_SECONDS = 5.0  # that the first batch waits, since a camera's depth may start later than its colour
PAUSE_SECONDS = 2.0  # without a new view, after which a smaller batch is taken


class ColorOnly:
    """`offer` and `take` run on the feeding thread, which passes what it takes on to the builder."""

    def __init__(self, host: Host, builder: MapBuilder) -> None:
        self._host, self._counts, self._queue, self._networks = host, builder.counts, builder.queue, builder.networks
        self.refusal = ""  # why colour alone is not mapped
        self._batch: list[Frame] = []  # the pictures that are getting their depth
        self._waiting: deque[tuple[Frame, Callable[[], bool]]] = deque()
        self._ready: deque[Frame] = deque()
        self._offered: deque[Array] = deque(maxlen=host.config.mapping.queue + 2 * BATCH)  # poses
        self._first = self._latest = 0.0  # when pictures came

    def start(self) -> None:
        self.refusal = why_not_online(self._host.config)
        if not self.refusal:
            self._host.start_thread(self._work, MAPPING_NICENESS)

    @property
    def queued(self) -> int:
        return len(self._waiting) + len(self._ready) + len(self._batch)

    def offer(self, picture: Frame, distortion: tuple[float, ...], is_alone: Callable[[], bool]) -> None:
        """Queue a picture of a new view. It is dropped if by its turn the camera has got depth or a LiDAR."""
        pose, config = picture.world_from_camera, self._host.config.mapping
        if not self._queue.is_new_view(pose) or same_view(list(self._offered), pose, config).any():
            self._counts["frames_redundant"] += 1
        elif self.queued >= config.queue or self.queued * picture.color.nbytes > 1e6 * config.queue_megabytes:
            self._counts["color_skipped"] += 1
        else:
            self._latest = time.monotonic()
            self._first = self._first or self._latest
            self._offered.append(pose)
            self._waiting.append((rectified(picture, distortion), is_alone))

    def take(self) -> Frame | None:
        """Take the next picture that has got its depth."""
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
            self.refusal, self._batch = describe_error(error), []
            self._waiting.clear()
            self._host.report("colour", f"not mapping colour without depth: {self.refusal}")

    def _estimate(self) -> None:
        from cityvg_ros.mapping.rgbd.depth_estimation import SlidingWindow

        window = SlidingWindow(self._host.config)
        while not self._host.stopping.wait(0.1):
            if not self._is_due():
                continue
            batch = list(self._waiting.copy())[:BATCH]
            self._batch = [picture for picture, is_alone in batch if is_alone()]
            for _ in batch:
                self._waiting.popleft()
            if self._batch:
                lost = window.lost
                self._networks.request_perception()
                self._ready.extend(frames := window.add(self._batch))
                self._counts["color_rejected"] += window.lost - lost
                if not frames:
                    problem = "no depth found for colour yet: the camera must move sideways, past things with texture"
                    self._host.report("stereo", problem)
            self._batch = []

    def _is_due(self) -> bool:
        now = time.monotonic()
        is_full = len(self._waiting) >= min(BATCH, self._host.config.mapping.queue)
        is_paused = bool(self._waiting) and now > self._latest + PAUSE_SECONDS
        return (is_full or is_paused) and now > self._first + DEPTH_SECONDS
