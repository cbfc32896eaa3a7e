"""The `name_object` and `remove_object` services. The writer's thread makes each change, while callbacks go on."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.nodes.base import CityVGNode, explained
from cityvg_ros.nodes.open_map import OpenMap
from cityvg_ros.nodes.replies import Reply, serve_later
from cityvg_ros.pipeline.naming import name_object
from cityvg_ros.pipeline.pointing import object_in_front
from cityvg_ros.pipeline.removing import remove_object
from cityvg_ros.scene.database import MapFile
from cityvg_ros.srv import NameObject, RemoveObject

MAX_WAITING = 64
_Edit = Callable[[MapFile, int, Any], str]  # makes the change that a request asks for, and says what it did


def serve_naming(node: CityVGNode, current: Callable[[], OpenMap]) -> None:
    def begin(service: Any, edit: _Edit, request: Any, reply: Reply) -> None:
        opened = current()
        if opened.writer.edits.qsize() >= MAX_WAITING:
            raise InputError(f"the mapper is busy: the limit is {MAX_WAITING} waiting requests")
        if request.in_front and opened.writer.misplaced:
            raise InputError(opened.writer.misplaced)
        pose = opened.locator.world_from(node.config.base_frame, None) if request.in_front else None
        opened.writer.edits.put(lambda file: reply(_respond(service, edit, file, request, pose)))

    serve_later(node, NameObject, "name_object", partial(begin, NameObject, _name))
    serve_later(node, RemoveObject, "remove_object", partial(begin, RemoveObject, _remove))


def _respond(service: Any, edit: _Edit, file: MapFile, request: Any, pose: Array | None) -> Any:
    try:
        id_ = request.id if pose is None else object_in_front(file.connection, pose).id
        return service.Response(success=True, message=edit(file, id_, request), id=id_)
    except Exception as error:
        return service.Response(message=explained(error))


def _name(file: MapFile, id_: int, request: Any) -> str:
    thing = name_object(file, id_, request.name)
    outcome = f"is now called {thing.name!r}" if thing.name else "has no name now"
    return f"{thing.label} {id_} {outcome}"


def _remove(file: MapFile, id_: int, _: Any) -> str:
    return f"{remove_object(file, id_).label} {id_} is removed"
