"""The `name_object` service. The writer's thread makes the change, and callbacks go on meanwhile."""

from __future__ import annotations

import queue
from collections.abc import Callable
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.task import Future

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.nodes.base import CityVGNode, explained
from cityvg_ros.nodes.posing import Locator
from cityvg_ros.pipeline.naming import name_object
from cityvg_ros.pipeline.pointing import object_in_front
from cityvg_ros.scene.database import MapFile
from cityvg_ros.srv import NameObject

MAX_WAITING = 64


class Naming:
    def __init__(self, node: CityVGNode, locator: Locator, edits: queue.Queue[Callable[[MapFile], None]]) -> None:
        self._node, self._locator, self._edits = node, locator, edits
        self._replies: queue.Queue[tuple[Any, Any]] = queue.Queue()
        self._wake = node.create_guard_condition(self._reply)
        node.create_service(NameObject, "name_object", self._serve, callback_group=ReentrantCallbackGroup())

    async def _serve(self, request: Any, _: Any) -> Any:
        try:
            if self._edits.qsize() >= MAX_WAITING:
                raise InputError(f"the mapper is busy: the limit is {MAX_WAITING} waiting requests")
            pose = self._locator.world_from(self._node.config.base_frame, None) if request.in_front else None
        except InputError as error:
            return NameObject.Response(message=str(error))
        future = Future(executor=self._node.executor)

        def edit(file: MapFile) -> None:
            self._replies.put((future, _name(file, request, pose)))
            self._wake.trigger()

        self._edits.put(edit)
        return await future

    def _reply(self) -> None:
        while not self._replies.empty():
            future, response = self._replies.get()
            future.set_result(response)


def _name(file: MapFile, request: Any, pose: Array | None) -> Any:
    try:
        thing = name_object(
            file, request.id if pose is None else object_in_front(file.connection, pose).id, request.name
        )
    except Exception as error:
        return NameObject.Response(message=explained(error))
    outcome = f"is now called {thing.name!r}" if thing.name else "has no name now"
    return NameObject.Response(success=True, message=f"{thing.label} {thing.id} {outcome}", id=thing.id)
