"""Having a configured VLM caption what the map lacks, a few objects at a time."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cityvg_ros.config import Config
from cityvg_ros.errors import ModelError
from cityvg_ros.grounding.retrieval.captions import OBJECTS_PER_BATCH, caption_edges, uncaptioned_edges
from cityvg_ros.grounding.retrieval.facts import Facts
from cityvg_ros.models.chat.client import open_chat
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.storage.database import MapFile, snapshot
from cityvg_ros.scene.storage.learned_store import Caption, put_captions, read_captions

Edit = Callable[[MapFile], None]


class Captioner:
    def __init__(
        self, path: Path, config: Config, write: Callable[[Edit], None], cancelled: Callable[[], bool]
    ) -> None:
        self._path, self._write, self._cancelled = path, write, cancelled
        self.chat = open_chat(config) if config.adapt.captions else None
        self.made = self.failed = 0
        self.problem = ""  # the latest failure

    def catch_up(
        self, scene: Scene, facts: dict[int, Facts], deadline: float, report: Callable[[float], None] = lambda _: None
    ) -> None:
        """Caption the edges that lack one, and store each batch. A batch in which every call fails ends it."""
        if self.chat is None:
            return
        from cityvg_ros.pipeline.draw_objects import view_stacks  # numba takes a second to import

        with snapshot(self._path) as connection:
            edges = [*uncaptioned_edges(scene, facts, read_captions(connection)).items()]
        started, draw = time.monotonic(), partial(view_stacks, self._path, scene)
        for first in range(0, len(edges), OBJECTS_PER_BATCH):
            if (now := time.monotonic()) >= deadline or self._cancelled():
                return
            report(max(first / len(edges), (now - started) / (deadline - started)))
            batch = dict(edges[first : first + OBJECTS_PER_BATCH])
            outcomes = [*caption_edges(scene, batch, draw, self.chat, deadline, self._cancelled)]
            captions = [outcome for outcome in outcomes if isinstance(outcome, Caption)]
            self.problem = next((str(outcome) for outcome in outcomes if isinstance(outcome, ModelError)), self.problem)
            self.made, self.failed = self.made + len(captions), self.failed + len(outcomes) - len(captions)
            if not captions:
                return
            self._write(partial(put_captions, captions=captions))
