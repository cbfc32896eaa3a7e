"""The server of the `ground` action. It loses no goal of a burst, and knows whether a goal's client is still there."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from rclpy.action import ActionServer, CancelResponse, GoalResponse
from rclpy.duration import Duration
from rclpy.qos import QoSProfile

from cityvg_ros.action import Ground
from cityvg_ros.nodes.base import CityVGNode

RESULT_SECONDS = 10  # for which a result is kept
BURST = 4096  # requests of one kind that can wait to be read
# A client keeps only its ten latest replies, so a backlog is answered at a pace that it can follow.
UNPACED = 4  # replies that go at once
PACE_SECONDS = 0.02  # between two others
STATUS_SECONDS = 0.0002  # more for each goal that is kept, since the client reads the status of them all each time
PING_SECONDS = 5.0  # within which a live client acknowledges a message

Clients = frozenset[bytes]  # the DDS ids of their feedback subscriptions


class _PacedQueue:
    """Requests of one kind, which are served in order."""

    def __init__(self, serve: Callable[[Any], Coroutine[Any, Any, None]], pace: Callable[[], float]) -> None:
        self.waiting: deque[Any] = deque()
        self._serve, self._pace, self._due = serve, pace, 0.0

    async def serve(self) -> None:
        while self.waiting and (not UNPACED < len(self.waiting) < BURST or time.monotonic() >= self._due):
            await self._serve(self.waiting.popleft())
            self._due = time.monotonic() + self._pace()


class GoalServer(ActionServer):
    """Runs on the executor's thread. ROS does not say which client sent a goal, only which clients there are."""

    def __init__(
        self, node: CityVGNode, takes_goals: Callable[[], bool], on_goal: Callable[[Any], Callable[[], None]]
    ) -> None:
        """`on_goal` gets each accepted goal's handle, and returns what to call when its client asks for the result."""
        deep = QoSProfile(depth=BURST)
        super().__init__(
            node, Ground, "ground", lambda _: Ground.Result(), handle_accepted_callback=self._accept,
            goal_callback=lambda _: GoalResponse.ACCEPT if takes_goals() else GoalResponse.REJECT,
            cancel_callback=lambda _: CancelResponse.ACCEPT, result_timeout=RESULT_SECONDS,
            goal_service_qos_profile=deep, result_service_qos_profile=deep, cancel_service_qos_profile=deep,
        )  # fmt: skip
        self._on_goal, self._topic = on_goal, f"{node.resolve_topic_name('ground')}/_action/feedback"
        self._ping = node.create_publisher(Ground.Impl.FeedbackMessage, self._topic, 1)
        servers = (super()._execute_goal_request, self._send_result, super()._execute_cancel_request)
        self._goals, self._results, self._cancels = (_PacedQueue(serve, self._pace) for serve in servers)
        node.every(PACE_SECONDS / 2, self._serve_due)

    def clients(self) -> Clients:
        """Return the clients that DDS knows. It takes some 20 s to miss one that was killed."""
        return frozenset(bytes(info.endpoint_gid) for info in self._node.get_subscriptions_info_by_topic(self._topic))

    def ping_clients(self) -> bool:
        """Tell whether every client acknowledges a dummy feedback. It waits, so keep it off the executor's thread."""
        self._ping.publish(Ground.Impl.FeedbackMessage())
        return bool(self._ping.wait_for_all_acked(Duration(seconds=PING_SECONDS)))

    async def _execute_goal_request(self, request: Any) -> None:
        self._goals.waiting += _drained(request, self._handle.take_goal_request, Ground.Impl.SendGoalService)
        await self._goals.serve()

    async def _execute_cancel_request(self, request: Any) -> None:
        self._cancels.waiting += _drained(request, self._handle.take_cancel_request, Ground.Impl.CancelGoalService)
        await self._cancels.serve()

    async def _execute_get_result_request(self, request: Any) -> None:
        for header, message in _drained(request, self._handle.take_result_request, Ground.Impl.GetResultService):
            key = bytes(message.goal_id.uuid)
            if key in self._goal_handles and self._result_futures[key].done():
                self._results.waiting.append((header, self._result_futures[key]))  # which outlives its goal
            else:
                await super()._execute_get_result_request((header, message))
            if key in self._goal_handles:
                self._goal_handles[key].on_result_request()
        await self._results.serve()

    async def _send_result(self, reply: tuple[Any, Any]) -> None:
        self._send_result_response(*reply)

    def _pace(self) -> float:
        return PACE_SECONDS + STATUS_SECONDS * len(self._goal_handles)

    def _serve_due(self) -> None:
        for paced in (self._goals, self._results, self._cancels):
            if paced.waiting:
                self._node.executor.create_task(paced.serve)

    def _accept(self, handle: Any) -> None:
        handle.on_result_request = self._on_goal(handle)  # kept on the handle, so that the two expire together


def _drained(request: Any, take: Callable[[Any], Any], service: Any) -> list[Any]:
    """Take a request and all that have come after it, since only their number tells a burst."""
    requests = []
    while all(request):
        requests.append(request)
        request = take(service.Request)
    return requests
