"""Open requests: their queue, deadlines and cancellation. One thread answers them, one at a time."""

from __future__ import annotations

import math
import queue
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cityvg_ros.grounding.answer import Answer
from cityvg_ros.nodes.base import CityVGNode

MAX_OPEN_REQUESTS = 64


@dataclass(eq=False)
class Request:
    goal: Any  # a Ground.Goal
    handle: Any = None  # None for the `query` topic
    deadline: float = math.inf
    answer: Answer | None = None  # the best so far
    busy: bool = True  # queued, or being answered
    basis: object = None  # the version of the map that it was last answered from
    is_open: bool = True


class Requests:
    """All but `answer` runs on the executor's thread, which is the only one that touches goals."""

    def __init__(
        self,
        node: CityVGNode,
        answer: Callable[[Request], tuple[Answer, bool]],
        progress: Callable[[Request, str], None],
        finish: Callable[[Request, Answer], None],
    ) -> None:
        """`answer` also says whether a change of the map could give a better one."""
        self._node, self._answer, self._progress, self._finish = node, answer, progress, finish
        self._open: list[Request] = []
        self._todo: queue.Queue[Request] = queue.Queue()
        self._done: queue.Queue[tuple[Request, Answer, bool]] = queue.Queue()
        self._version = 0
        self._wake = node.create_guard_condition(self._tend)
        node.every(0.05, self._tend)
        node.start_thread(self._work)

    def __len__(self) -> int:
        return len(self._open)

    def add(self, goal: Any, handle: Any = None) -> None:
        request = Request(goal, handle)
        if not goal.timeout >= 0:
            self._finish(request, Answer.error(goal.query, f"timeout must be 0 or more seconds, not {goal.timeout}"))
        elif max(len(self._open), self._todo.qsize()) >= MAX_OPEN_REQUESTS:
            self._finish(
                request,
                Answer.error(goal.query, f"the grounder is busy: the limit is {MAX_OPEN_REQUESTS} open requests"),
            )
        else:
            request.deadline = time.monotonic() + (
                goal.timeout or (math.inf if goal.wait else self._node.config.timeout)
            )
            self._open.append(request)
            self._progress(request, "grounding")
            self._submit(request)

    def map_changed(self) -> None:
        """Any thread may call this."""
        self._version += 1

    def close(self) -> None:
        for request in list(self._open):
            self._close(request, Answer.error(request.goal.query, "the grounder is shutting down"))

    def _submit(self, request: Request) -> None:
        request.busy, request.basis = True, self._version
        self._todo.put(request)

    def _work(self) -> None:
        while not self._node.stopping.is_set():
            try:
                request = self._todo.get(timeout=0.2)
            except queue.Empty:
                continue
            if request.is_open:
                self._done.put((request, *self._answer(request)))
                self._wake.trigger()

    def _tend(self) -> None:
        while not self._done.empty():
            request, answer, may_change = self._done.get()
            if not request.is_open:
                continue
            request.answer, request.busy = answer, False
            waits = request.goal.wait and may_change
            self._progress(request, "waiting" if waits else "ranked")
            if not waits:
                self._close(request, answer)
        for request in list(self._open):
            query = request.goal.query
            if request.handle and request.handle.is_cancel_requested:
                self._close(request, Answer.error(query, "the goal was cancelled"))
            elif time.monotonic() >= request.deadline:
                self._close(
                    request, request.answer or Answer.error(query, "the timeout passed before there was an answer")
                )
            elif not request.busy and request.basis != self._version and self._todo.empty():
                # Standing requests take turns, and leave room for new ones.
                self._open.append(self._open.pop(self._open.index(request)))
                self._submit(request)

    def _close(self, request: Request, answer: Answer) -> None:
        request.is_open = False
        self._open.remove(request)
        self._finish(request, answer)
