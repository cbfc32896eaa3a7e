"""What the mapper's diagnostics say about inputs that bring nothing, or more than it can take."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence

from cityvg_ros.nodes.base import PROBLEM_SECONDS
from cityvg_ros.nodes.camera import CameraInput
from cityvg_ros.nodes.lidar import LidarInput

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
