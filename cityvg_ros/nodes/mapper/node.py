"""The `mapper` node: cameras and a LiDAR in, a map file out. Its lifecycle, and which map it has open."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from std_msgs.msg import String
from std_srvs.srv import Trigger

from cityvg_ros.errors import InputError, MapError, describe_error
from cityvg_ros.files import as_path
from cityvg_ros.mapping.builder.networks import BackgroundNetworks
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.nodes.base import LATCHED, ManagedNode, run
from cityvg_ros.nodes.mapper.adapt_action import Adapting, serve_adapt
from cityvg_ros.nodes.mapper.open_map import OpenMap
from cityvg_ros.nodes.mapper.services import Reply, serve_later, serve_naming
from cityvg_ros.scene.storage.database import (
    MapDisplacedError,
    dated,
    empty_map,
    read_info,
    save_copy,
    snapshot,
    unused,
)
from cityvg_ros.srv import LoadMap, SaveMap

CLOSE_SECONDS = 60.0  # that the writer may take over its last job
ORIGIN_TOPICS = ("map_misplaced", "map_confirmed")


class MapperNode(ManagedNode):
    needs_torch = False  # until a camera appears

    def __init__(self) -> None:
        super().__init__("mapper")
        self._given = as_path(self.config.map).resolve() if self.config.map else None
        self._open: OpenMap | None = None
        self._saving = False
        self._announcer = self.create_publisher(String, "map_path", LATCHED)
        # By this, a grounder with the same `map` knows that the mapper is its own.
        self.create_publisher(String, "map_given", LATCHED).publish(String(data=str(self._given or "")))
        self._origin_topics = {name: self.create_publisher(String, name, LATCHED) for name in ORIGIN_TOPICS}
        self._published: dict[str, str] = {}  # by topic
        self._displacement: MapDisplacedError | None = None  # until the user chooses another map
        self._networks = BackgroundNetworks(self)
        self.every(0.05, self._watch)
        serve_naming(self, self._current)
        serve_adapt(self, self._adapting)
        serve_later(self, SaveMap, "save_map", self._save)
        self.create_service(LoadMap, "load_map", partial(self._respond, self._load))
        self.create_service(Trigger, "clear_map", partial(self._respond, self._clear))

    def configure(self) -> None:
        self._switch_to(self._given or self._new_path())

    def activate(self) -> None:
        self._current().resume()

    def deactivate(self) -> None:
        if self._open:
            self._open.pause()

    def clean_up(self) -> None:
        self._release()

    def state(self) -> tuple[str, dict[str, Any]]:
        summary, values = self._open.state() if self._open else ("no map is open", {})
        return summary if self.is_active else self.phase, values

    def close(self) -> None:
        if self._open:
            self._open.close()
        super().close()
        if error := (self._open and self._open.writer.displacement) or self._displacement:
            self.get_logger().error(str(error))
            self.exit_code = 2

    def _watch(self) -> None:
        if self._open and (error := self._open.writer.displacement) and not self.stopping.is_set():
            is_confirmed = self._open.gate.is_confirmed
            self._release()
            self._switch_to(error.rescued or self._new_path(), is_confirmed)
        if self._displacement:
            self.report("displaced", self._displacement)
        if self._open:
            self._publish_origin(self._open)

    def _publish_origin(self, opened: OpenMap) -> None:
        """Tell the grounder on topics, since nothing may be written to a map that the robot disagrees with."""
        if problem := opened.gate.problem:
            self.report("origin", f"not mapping: {problem}; localise the robot in it, or call clear_map")
        for topic, text in zip(ORIGIN_TOPICS, (problem, opened.uuid if opened.gate.is_confirmed else ""), strict=True):
            if text != self._published.get(topic):
                self._published[topic] = text
                self._origin_topics[topic].publish(String(data=text))

    def _current(self) -> OpenMap:
        if self._open is None:
            raise MapError(f"no map is open: the mapper is {self.phase}")
        return self._open

    def _adapting(self) -> Adapting | None:
        if not (self._open and self.is_active):
            return None
        self._open.import_torch()
        return self._open.adapting

    def _switch_to(self, path: Path, is_confirmed: bool = False) -> None:
        """The old map is let go only once the new one is open."""
        opened = OpenMap(self, path, self._networks, is_confirmed)
        self._release()
        self._open = opened
        if self.is_active:
            opened.resume()
        self._publish_origin(opened)
        self._announcer.publish(String(data=str(opened.path)))
        self.get_logger().info(f"writing {opened.path}")

    def _release(self) -> None:
        old, self._open = self._open, None
        if old:
            old.close()
            old.writer.thread.join(CLOSE_SECONDS)
            self._displacement = old.writer.displacement or self._displacement

    def _respond(self, act: Callable[[Any], str], request: Any, response: Any) -> Any:
        try:
            response.message, response.success = act(request), True
        except Exception as error:
            response.message = describe_error(error)
        return response

    def _save(self, request: Any, reply: Reply) -> None:
        source, target = self._current().path, _absolute(request.path)
        self._check_not_saving()

        def copy(_: Any) -> str:
            save_copy(source, target, request.overwrite)
            return f"saved {target}"

        def work() -> None:
            response, self._saving = self._respond(copy, request, SaveMap.Response()), False
            reply(response)

        self._saving = True
        self.start_thread(work)

    def _load(self, request: Any) -> str:
        if self.phase not in ("inactive", "active"):
            raise MapError(f"no map can be loaded: the mapper is {self.phase}")
        path = _absolute(request.path)
        with snapshot(path) as connection:  # which, unlike opening it to write, never creates one
            made_with = read_info(connection).image_text_model
        ImageTextModel(self.config.models.image_text, self.config.device).check_made(made_with)
        self._displacement = None
        if not (self._open and self._open.path == path.resolve()):
            self._switch_to(path)
        return f"writing {self._current().path}"

    def _clear(self, _: Any) -> str:
        """The `map` parameter's path gets the new map, so that a restart goes on with it. Any other file is left."""
        kept = path = self._current().path
        self._check_not_saving()
        self._displacement = None
        if path == self._given:
            kept = dated(path, "until")
            self._release()
            try:
                empty_map(path, kept)
            finally:
                self._switch_to(path)
        else:
            self._switch_to(self._new_path())
        return f"writing the new map {self._current().path}; the old one is {kept}"

    def _check_not_saving(self) -> None:
        if self._saving:
            raise MapError("the mapper is busy: a copy is being saved")

    def _new_path(self) -> Path:
        """A restarted SLAM has a new origin, so no earlier map is reused unless it is named."""
        home = Path(os.environ.get("ROS_HOME") or Path.home() / ".ros")
        parts = (*self.get_namespace().split("/"), time.strftime("%Y%m%d-%H%M%S"), str(os.getpid()))
        return unused(home / "cityvg" / f"{'-'.join(filter(None, parts))}.cityvg")


def _absolute(text: str) -> Path:
    if not (path := as_path(text)).is_absolute() or "\0" in text:
        raise InputError(f"path must be absolute, since the mapper has its own working folder; it is {text[:200]!r}")
    return path


def main() -> None:
    run(MapperNode)
