"""The `name_object` and `remove_object` services. The builder's thread makes each change, while callbacks go on."""

from __future__ import annotations

import queue
from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.task import Future

from cityvg_ros.errors import InputError, describe_error
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.builder.edits import name_object, object_in_front, remove_object
from cityvg_ros.nodes.base import CityVGNode
from cityvg_ros.nodes.mapper.open_map import OpenMap
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.srv import NameObject, RemoveObject

Reply = Callable[[Any], None]  # takes the response, on any thread


def serve_later(node: CityVGNode, kind: Any, name: str, begin: Callable[[Any, Reply], None]) -> None:
    """`begin` gets each request on the executor's thread. What it raises becomes the response's `message`."""
    replies: queue.Queue[tuple[Any, Any]] = queue.Queue()

    def deliver() -> None:
        while not replies.empty():
            future, response = replies.get()
            future.set_result(response)

    async def serve(request: Any, _: Any) -> Any:
        future = Future(executor=node.executor)

        def reply(response: Any) -> None:
            replies.put((future, response))
            wake.trigger()

        try:
            begin(request, reply)
        except Exception as error:
            return kind.Response(message=describe_error(error))
        return await future

    wake = node.create_guard_condition(deliver)
    node.create_service(kind, name, serve, callback_group=ReentrantCallbackGroup())


MAX_WAITING = 64
_Edit = Callable[[MapFile, int, Any], str]  # makes the change that a request asks for, and says what it did


def serve_naming(node: CityVGNode, current: Callable[[], OpenMap]) -> None:
    def begin(service: Any, edit: _Edit, request: Any, reply: Reply) -> None:
        opened = current()
        if opened.writer.edits.qsize() >= MAX_WAITING:
            raise InputError(f"the mapper is busy: the limit is {MAX_WAITING} waiting requests")
        if request.in_front and opened.gate.problem:
            raise InputError(opened.gate.problem)
        pose = opened.locator.world_from(node.config.base_frame, None) if request.in_front else None
        opened.writer.edits.put(lambda file: reply(_respond(service, edit, file, request, pose)))

    serve_later(node, NameObject, "name_object", partial(begin, NameObject, _name))
    serve_later(node, RemoveObject, "remove_object", partial(begin, RemoveObject, _remove))


def _respond(service: Any, edit: _Edit, file: MapFile, request: Any, pose: Array | None) -> Any:
    try:
        id_ = request.id if pose is None else object_in_front(file.connection, pose).id
        return service.Response(success=True, message=edit(file, id_, request), id=id_)
    except Exception as error:
        return service.Response(message=describe_error(error))


def _name(file: MapFile, id_: int, request: Any) -> str:
    thing = name_object(file, id_, request.name)
    outcome = f"is now called {thing.name!r}" if thing.name else "has no name now"
    return f"{thing.label} {id_} {outcome}"


def _remove(file: MapFile, id_: int, _: Any) -> str:
    return f"{remove_object(file, id_).label} {id_} is removed"
