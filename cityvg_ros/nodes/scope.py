"""A part of a node that can end before the node does."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from cityvg_ros.nodes.base import CityVGNode

_ENTITIES = ("subscription", "publisher", "service", "timer", "guard_condition")


def new_scope(node: CityVGNode) -> CityVGNode:
    """Stands in for the node. Its `close` destroys what was made through it, and tells its threads to stop."""
    return cast(CityVGNode, _Scope(node))


class _Scope:
    def __init__(self, node: CityVGNode) -> None:
        self._node, self.stopping = node, threading.Event()
        self._made: list[tuple[str, Any]] = []

    def __getattr__(self, name: str) -> Any:
        verb, _, kind = name.partition("_")
        if kind in _ENTITIES and verb in ("create", "destroy"):
            return partial(self._create if verb == "create" else self._destroy, kind)
        return getattr(self._node, name)

    def every(self, seconds: float, callback: Callable[[], None]) -> None:
        CityVGNode.every(cast(CityVGNode, self), seconds, callback)

    def close(self) -> None:
        self.stopping.set()
        for kind, entity in list(self._made):
            self._destroy(kind, entity)

    def _create(self, kind: str, *arguments: Any, **options: Any) -> Any:
        entity = getattr(self._node, f"create_{kind}")(*arguments, **options)
        self._made.append((kind, entity))
        return entity

    def _destroy(self, kind: str, entity: Any) -> None:
        self._made.remove((kind, entity))
        getattr(self._node, f"destroy_{kind}")(entity)
