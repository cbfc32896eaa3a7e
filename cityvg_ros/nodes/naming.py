"""The `name_object` service. The writer's thread makes the change, and callbacks go on meanwhile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.nodes.base import CityVGNode, explained
from cityvg_ros.nodes.open_map import OpenMap
from cityvg_ros.nodes.replies import Reply, serve_later
from cityvg_ros.pipeline.naming import name_object
from cityvg_ros.pipeline.pointing import object_in_front
from cityvg_ros.scene.database import MapFile
from cityvg_ros.srv import NameObject

MAX_WAITING = 64


def serve_naming(node: CityVGNode, current: Callable[[], OpenMap]) -> None:
    def begin(request: Any, reply: Reply) -> None:
        opened = current()
        if opened.writer.edits.qsize() >= MAX_WAITING:
            raise InputError(f"the mapper is busy: the limit is {MAX_WAITING} waiting requests")
        if request.in_front and opened.writer.misplaced:
            raise InputError(opened.writer.misplaced)
        pose = opened.locator.world_from(node.config.base_frame, None) if request.in_front else None
        opened.writer.edits.put(lambda file: reply(_name(file, request, pose)))

    serve_later(node, NameObject, "name_object", begin)


def _name(file: MapFile, request: Any, pose: Array | None) -> Any:
    try:
        thing = name_object(
            file, request.id if pose is None else object_in_front(file.connection, pose).id, request.name
        )
    except Exception as error:
        return NameObject.Response(message=explained(error))
    outcome = f"is now called {thing.name!r}" if thing.name else "has no name now"
    return NameObject.Response(success=True, message=f"{thing.label} {thing.id} {outcome}", id=thing.id)
