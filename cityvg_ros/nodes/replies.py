"""Services whose work another thread does, while callbacks go on."""

from __future__ import annotations

import queue
from collections.abc import Callable
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.task import Future

from cityvg_ros.nodes.base import CityVGNode, explained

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
            return kind.Response(message=explained(error))
        return await future

    wake = node.create_guard_condition(deliver)
    node.create_service(kind, name, serve, callback_group=ReentrantCallbackGroup())
