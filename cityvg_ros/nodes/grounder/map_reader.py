"""The grounder's thread that warms its models, and keeps up with the map and with which file that is."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from std_msgs.msg import String

from cityvg_ros.errors import describe_error
from cityvg_ros.files import as_path
from cityvg_ros.grounding.grounder import Grounder
from cityvg_ros.language.parser import open_parser
from cityvg_ros.models.chat.client import ChatModel, open_chat
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.models.runtime import limit_threads
from cityvg_ros.nodes.base import LATCHED, CityVGNode
from cityvg_ros.pipeline.follow_map import MapFollower, OriginReport
from cityvg_ros.scene.model.scene import Scene

REFRESH_SECONDS = 0.25


class MapReader:
    """Keeps a grounder for the current map. With its own `map`, it follows only a mapper that was given the same."""

    def __init__(
        self, node: CityVGNode, on_warm: Callable[[], None], on_scene: Callable[[Grounder | None], None]
    ) -> None:
        """Both callbacks are called on its thread; the second with None when it has let go of a map."""
        self._node, self._config, self._on_warm, self._on_scene = node, node.config, on_warm, on_scene
        self._model = ImageTextModel(self._config.models.image_text, self._config.device)
        self.follower, self.scene, self.is_warm = MapFollower(self._config, self._model), Scene([]), False
        self._chat: ChatModel | None = None
        self._announced: dict[str, Path] = {}  # by topic
        self._is_following = False
        self._wanted: Path | None = None
        self._announcements = self._caught_up = 0  # announcements that came, and those that were acted on
        self._thread: threading.Thread | None = None
        for topic in ("map_path", "map_given"):
            node.create_subscription(String, topic, partial(self._on_announcement, topic), LATCHED)
        self._origin = {"map_misplaced": "", "map_confirmed": ""}  # what the mapper last said on each topic
        for topic in self._origin:
            node.create_subscription(String, topic, partial(self._on_origin, topic), LATCHED)

    def follow(self, is_following: bool) -> None:
        """Start following the map, which loads the models the first time; or stop, and let go of the map."""
        self._is_following = is_following
        self._choose()
        self._thread = self._thread or self._node.start_thread(self._work)

    def grounder(self, is_awaited: Callable[[], bool]) -> Grounder:
        """Return the grounder, after waiting for a map that has just been announced to replace the one before it."""
        while self._caught_up != self._announcements and is_awaited() and not self._node.stopping.wait(0.005):
            pass
        return self.follower.grounder

    def state(self) -> dict[str, Any]:
        field = self.follower.field
        return {
            "map": self.follower.path or "",
            "revision": self.scene.info.revision,
            "objects": len(self.scene.objects),
            "field": f"off: {field.problem}" if field.problem else field.version[1] or "none",
            **{f"vlm_{key}": count for key, count in (asdict(self._chat.usage) if self._chat else {}).items()},
        }

    def _on_announcement(self, topic: str, message: Any) -> None:
        self._announced[topic] = Path(message.data)
        self._choose()

    def _on_origin(self, topic: str, message: Any) -> None:
        self._origin[topic] = message.data
        self._choose()

    def _choose(self) -> None:
        wanted = as_path(self._config.map).resolve() if self._config.map else None
        if wanted is None or wanted == self._announced.get("map_given"):
            wanted = self._announced.get("map_path", wanted)
        self._wanted = wanted if self._is_following else None
        self._announcements += 1

    def _work(self) -> None:
        for topic, warm in (("model", self._warm_model), ("parser", self._warm_parser), ("vlm", self._warm_vlm)):
            try:
                warm()
            except Exception as error:  # answers will name the cause
                self._node.report(topic, describe_error(error))
        self._refresh()
        self.is_warm, due = True, 0.0
        self._on_warm()
        while not self._node.stopping.wait(0.05):
            if (started := time.monotonic()) >= due or self._caught_up != self._announcements:
                self._refresh()
                due = started + REFRESH_SECONDS + 5 * (time.monotonic() - started)  # most time is left for answers

    def _warm_model(self) -> None:
        if not self._config.map.lower().endswith(".json"):  # an objects file needs no model
            # One phrase is too little work to share out, and threads that wait for a busy core are slow.
            limit_threads(max(1, (os.cpu_count() or 1) // 4))
            self._model.warm_text()

    def _warm_parser(self) -> None:
        parse = open_parser(self._config)
        if self._config.parser.kind == "rules":  # a tuned parser warms as it loads, and an endpoint may charge
            parse("a cup on a table", None)

    def _warm_vlm(self) -> None:
        self._chat = open_chat(self._config)
        if self._chat:
            self._chat.warm()

    def _refresh(self) -> None:
        announcements, wanted = self._announcements, self._wanted
        try:
            if wanted != self.follower.path:
                self.follower.switch_to(wanted)
                self._show(None)
            self._read()
        except Exception as error:
            self._node.report("map", describe_error(error))
        self._caught_up = announcements

    def _read(self) -> None:
        known, is_first = self.follower.field.problem, not self.scene.objects
        is_expected = self._config.has_mapper and "map_given" not in self._announced
        has_mapper = is_expected or self.follower.path in self._announced.values()
        origin = OriginReport(self._origin["map_misplaced"], self._origin["map_confirmed"]) if has_mapper else None
        if grounder := self.follower.refresh(origin):
            if self.follower.field.problem not in ("", known):
                self._node.report("field", f"answering without the field: {self.follower.field.problem}")
            self._show(grounder)
            if self._chat and is_first:
                grounder.warm_drawing()

    def _show(self, grounder: Grounder | None) -> None:
        self.scene = grounder.scene if grounder else Scene([])
        self._on_scene(grounder)
