"""The mapper's thread that builds the field. Mapping goes on whatever becomes of it."""

from __future__ import annotations

import time
from collections import Counter
from pathlib import Path

from cityvg_ros.config import Config
from cityvg_ros.models.runtime import pick_device
from cityvg_ros.nodes.base import CityVGNode, explained
from cityvg_ros.nodes.mapper.writer import Writer

NICENESS = 10
SNAPSHOT_SECONDS = 3.0  # between two, at least
SNAPSHOT_SHARE = 0.05  # of the time that taking and storing them may have


def why_not_online(config: Config) -> str:
    """Empty if Gaussians may be trained while the robot moves."""
    if config.fields.online == "never":
        return "fields.online is never"
    is_cpu = config.device in ("auto", "cpu") and pick_device(config.device) == "cpu"
    return "without CUDA it takes fields.online: always" if is_cpu and config.fields.online == "auto" else ""


class FieldThread:
    def __init__(self, node: CityVGNode, path: Path, counts: Counter[str], writer: Writer) -> None:
        self._node, self._path, self._counts, self._writer = node, path, counts, writer
        reason = why_not_online(node.config)
        self.state = f"off: {reason}" if reason else "idle"
        if reason:
            writer.snapshots.have_ended.set()
        else:
            writer.wants_views = True
            node.start_thread(self._work, NICENESS)

    def _work(self) -> None:
        import torch

        try:
            self._grow()
        except Exception as error:
            self.state, self._writer.wants_views = f"off: {explained(error)}", False
            self._node.report("field", f"mapping without the field: {explained(error)}")
        self._writer.snapshots.have_ended.set()
        torch.cuda.empty_cache()  # for the grounder

    def _grow(self) -> None:
        from cityvg_ros.fields.language.builder import BACKEND, GrowingField

        field, writer, stopping = GrowingField(self._path, self._node.config), self._writer, self._node.stopping
        snapshots, is_stale, close_ups, taken, took = writer.snapshots, False, 0, 0.0, 0.0
        while not stopping.is_set():
            worked = field.step()
            # A close-up changes what the masks of its object mean.
            is_stale |= worked or (field.has_grown and close_ups != writer.close_ups)
            self._counts["field_keyframes"] = field.keyframes
            self.state = "training" if is_stale or snapshots.is_waiting else "idle"
            pause = max(SNAPSHOT_SECONDS, (took + snapshots.seconds) / SNAPSHOT_SHARE)
            if is_stale and not snapshots.is_waiting and (started := time.monotonic()) >= taken + pause:
                is_stale, close_ups = False, writer.close_ups
                snapshots.offer(field.basis, BACKEND, field.snapshot())
                taken, took = started, time.monotonic() - started
            stopping.wait(0 if worked else 0.2)
        if is_stale:
            snapshots.offer(field.basis, BACKEND, field.snapshot())
