"""Open requests with their queue, deadlines and cancellation, and relaying an approach pose to Nav2."""

from __future__ import annotations

import math
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from geometry_msgs.msg import PoseStamped

from cityvg_ros.errors import describe_error
from cityvg_ros.grounding.answer import Answer, Status
from cityvg_ros.grounding.grounder import Draft
from cityvg_ros.models.chat.calls import Patience
from cityvg_ros.nodes.base import CityVGNode
from cityvg_ros.nodes.grounder.action_server import Clients, GoalServer

MAX_OPEN_REQUESTS = 64  # goals that wait, and as many again of the others
ORPHAN_SECONDS = 0.5  # between two looks for goals whose client has gone
LAST_SECONDS = 0.1  # before a deadline, in which what the VLM has said so far becomes an answer


@dataclass(eq=False)
class Request:
    goal: Any  # a Ground.Goal
    handle: Any = None  # None for the `query` topic
    deadline: float = math.inf
    answer: Answer | None = None  # the best so far
    busy: bool = True  # queued, or being answered
    map_version: object = None  # the version of the map that it was last answered from
    is_open: bool = True
    is_awaited: bool = False  # its client has asked for the result
    has_waited: bool = False  # for the map to change
    senders: Clients = frozenset()  # of a goal that waits: the clients that were there when it came

    def may_be_orphaned(self, clients: Clients) -> bool:
        return not self.senders or not self.senders <= clients


class Requests:
    """The queue of open requests. A worker answers them; only the executor's thread touches their goals."""

    def __init__(
        self,
        node: CityVGNode,
        answer: Callable[[Request], tuple[Draft, bool]],
        progress: Callable[[Request, str], None],
        finish: Callable[[Request, Answer], None],
        clients: Callable[[], Clients],
    ) -> None:
        """`answer` also says whether a change of the map could mend an error, or confirm a glimpse."""
        self._node, self._answer, self._progress, self._finish = node, answer, progress, finish
        self._clients = clients
        self._open: list[Request] = []
        self._todo: queue.Queue[Request] = queue.Queue()
        self._done: queue.Queue[tuple[Request, Answer, str]] = queue.Queue()
        self._version = 0
        self._wake = node.create_guard_condition(self._update)
        node.every(0.05, self._update)
        node.every(ORPHAN_SECONDS, self._end_orphans)
        node.start_thread(self._work)

    def __len__(self) -> int:
        return len(self._open)

    def add(self, goal: Any, handle: Any = None) -> Request:
        request = Request(goal, handle, senders=self._clients() if goal.wait else frozenset())
        if not goal.timeout >= 0:
            self._finish(request, Answer.error(goal.query, f"timeout must be 0 or more seconds, not {goal.timeout}"))
        elif not self._make_room(goal.wait):
            kind = "goals that wait" if goal.wait else "open requests"
            cause = f"the grounder is busy: the limit is {MAX_OPEN_REQUESTS} {kind}"
            self._finish(request, Answer.error(goal.query, cause))
        else:
            request.deadline = time.monotonic() + (
                goal.timeout or (math.inf if goal.wait else self._node.config.timeout)
            )
            self._open.append(request)
            self._progress(request, "grounding")
            self._submit(request)
        return request

    def _make_room(self, waits: bool) -> bool:
        """Whether one more request of a kind fits. A goal that waits gives way if its client may have gone."""
        alike = [request for request in self._open if request.goal.wait == waits]
        if len(alike) < MAX_OPEN_REQUESTS:
            return self._todo.qsize() < 2 * MAX_OPEN_REQUESTS  # which also holds those that were cancelled
        clients = self._clients()
        if orphan := next((request for request in alike if waits and request.may_be_orphaned(clients)), None):
            self._close(
                orphan, Answer.error(orphan.goal.query, "its client may have gone, and another goal needs room")
            )
        return orphan is not None

    def _end_orphans(self) -> None:
        if waiting := [request for request in self._open if request.senders]:
            clients = self._clients()
            for request in (request for request in waiting if request.senders.isdisjoint(clients)):
                self._close(request, Answer.error(request.goal.query, "the client that sent the goal has gone"))

    def map_changed(self) -> None:
        """Have the standing requests answered again. Any thread may call this."""
        self._version += 1

    def end_all(self, cause: str) -> None:
        for request in list(self._open):
            self._close(request, Answer.error(request.goal.query, cause))

    def _submit(self, request: Request) -> None:
        request.busy, request.map_version = True, self._version
        self._todo.put(request)

    def _work(self) -> None:
        while not self._node.stopping.is_set():
            try:
                request = self._todo.get(timeout=0.2)
            except queue.Empty:
                continue
            if not request.is_open:
                continue
            draft, may_improve = self._answer(request)
            if draft.review:
                self._post(request, draft.answer, "checking")
                threading.Thread(target=self._review, args=(request, draft.answer, draft.review), daemon=True).start()
            else:
                self._conclude(request, draft.answer, may_improve)

    def _review(self, request: Request, answer: Answer, review: Callable[[Patience], Answer]) -> None:
        try:
            answer = review(Patience(request.deadline - LAST_SECONDS, lambda: not request.is_open))
        except Exception as error:
            self._node.report("vlm", describe_error(error))
        self._conclude(request, answer)

    def _conclude(self, request: Request, answer: Answer, may_improve: bool = False) -> None:
        waits = request.goal.wait and (may_improve or answer.status is Status.NOT_FOUND)
        self._post(request, answer, "waiting" if waits else "ranked")

    def _post(self, request: Request, answer: Answer, stage: str) -> None:
        if request.is_open:
            self._done.put((request, answer, stage))
            self._wake.trigger()

    def _update(self) -> None:
        while not self._done.empty():
            request, answer, stage = self._done.get()
            if not request.is_open:
                continue
            request.answer, request.busy = answer, stage == "checking"
            request.has_waited |= stage == "waiting"
            self._progress(request, stage)
            if stage == "ranked":
                self._close(request, answer)
        for request in list(self._open):
            query = request.goal.query
            if request.handle and request.handle.is_cancel_requested:
                self._close(request, Answer.error(query, "the goal was cancelled"))
            elif time.monotonic() >= request.deadline:
                self._close(
                    request, request.answer or Answer.error(query, "the timeout passed before there was an answer")
                )
            elif not request.busy and request.map_version != self._version and self._todo.empty():
                # Standing requests take turns, and leave room for new ones.
                self._open.append(self._open.pop(self._open.index(request)))
                self._submit(request)

    def _close(self, request: Request, answer: Answer) -> None:
        request.is_open = False
        self._open.remove(request)
        self._finish(request, answer)


class Relay:
    """Publishes approach poses on `goal_pose`, for Nav2 to drive to."""

    def __init__(self, node: CityVGNode, may_drive: Callable[[], bool]) -> None:
        self._node, self._may_drive = node, may_drive
        self._publisher = node.create_publisher(PoseStamped, "goal_pose", 1)
        self._latest: tuple[Request, Any] | None = None  # the newest pose, until it is sent; it replaces older ones

    def offer(self, request: Request, pose: Any, server: GoalServer) -> None:
        self._latest = (request, pose)
        self.release(request, server)

    def release(self, request: Request, server: GoalServer) -> None:
        """Send the pose of a goal once its client has asked for the result, and so is known to have had the reply."""
        latest = self._latest
        if latest is None or latest[0] is not request or (request.handle and not request.is_awaited):
            return
        if request.has_waited:
            self._node.start_thread(partial(self._send_if_alive, latest, server))
        else:
            self._send(latest)

    def _send_if_alive(self, offer: tuple[Request, Any], server: GoalServer) -> None:
        request = offer[0]
        if server.ping_clients() and not request.may_be_orphaned(server.clients()):
            self._send(offer)
        else:
            self._node.report("relay", f"not relaying {request.goal.query!r}: the client that sent it may have gone")

    def _send(self, offer: tuple[Request, Any]) -> None:
        if self._latest is offer and self._may_drive():
            self._latest = None
            self._publisher.publish(offer[1])
