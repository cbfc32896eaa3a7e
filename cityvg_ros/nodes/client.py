"""A small client of the `ground` action. Every wait has a bound."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import rclpy
from rclpy.action import ActionClient
from rclpy.qos import QoSProfile

from cityvg_ros.action import Ground
from cityvg_ros.language.dialogue import follow_up

REPLY_SECONDS = 30.0
KEPT_REPLIES = 1000  # that may wait to be read; rclpy's default of 10 loses the others
Feedback = Callable[[Any], None]  # takes a `Ground.Feedback`


class RejectedError(RuntimeError):
    """The grounder is there, but not active."""


class GroundClient:
    """Waits raise `TimeoutError`. Use it outside the callbacks of the node's own executor, which it would block."""

    def __init__(self, node: Any, name: str = "ground", spin: Callable[[float], None] | None = None) -> None:
        """`spin` lets at most so many seconds pass. It spins `node`; pass `time.sleep` if another thread does that."""
        deep = QoSProfile(depth=KEPT_REPLIES)
        self._client = ActionClient(
            node, Ground, name,
            goal_service_qos_profile=deep, result_service_qos_profile=deep, cancel_service_qos_profile=deep,
        )  # fmt: skip
        self._spin = spin or (lambda seconds: rclpy.spin_once(node, timeout_sec=seconds))
        self._excluded: tuple[str, list[int]] = ("", [])  # the latest query, and the ids that are ruled out for it

    def server_is_ready(self) -> bool:
        return bool(self._client.server_is_ready())

    def ground(self, query: str, seconds: float = REPLY_SECONDS, **fields: Any) -> Any:
        """The `Grounding` of one goal, whose other `fields` may be given. If none comes in time, it is cancelled."""
        self._excluded = query, list(fields.get("exclude", ()))
        return self._ground(query, seconds, **fields)

    def _ground(self, query: str, seconds: float, **fields: Any) -> Any:
        deadline = time.monotonic() + seconds
        goal = self.send(Ground.Goal(query=query, **fields), seconds=seconds)
        try:
            return goal.result(deadline - time.monotonic())
        finally:
            if not goal.is_done:
                goal.cancel(0)

    def reply(self, answer: Any, words: str, seconds: float = REPLY_SECONDS, **fields: Any) -> Any:
        """Reply to an answer, as with "the white one", "yes" or "no, the other one", and return the next `Grounding`.

        The things that earlier replies to the same text have ruled out stay ruled out.
        """
        query, ruled_out = follow_up(answer.query, answer.question, [thing.id for thing in answer.objects], words)
        earlier, excluded = self._excluded
        self._excluded = query, [*(excluded if earlier == answer.query else ()), *ruled_out]
        return self._ground(query, seconds, exclude=[*fields.pop("exclude", ()), *self._excluded[1]], **fields)

    def send(self, goal: Any, on_feedback: Feedback | None = None, seconds: float = REPLY_SECONDS) -> OpenGoal:
        """Returns once the grounder has accepted the `Ground.Goal`."""
        deadline = time.monotonic() + seconds
        goal.timeout = float(goal.timeout)  # rclpy garbles an int
        self.wait(self.server_is_ready, "the ground action", seconds)
        sent = self._client.send_goal_async(goal, on_feedback and (lambda message: on_feedback(message.feedback)))
        try:
            self.wait(sent.done, "the goal to be accepted", deadline - time.monotonic())
        except TimeoutError:  # should it be accepted later, nobody wants its answer
            sent.add_done_callback(lambda _: sent.result().accepted and sent.result().cancel_goal_async())
            raise
        if not sent.result().accepted:
            raise RejectedError("the grounder rejected the goal: it is not active")
        return OpenGoal(self, sent.result())

    def wait(self, condition: Callable[[], Any], what: str, seconds: float) -> Any:
        """Spin until `condition` gives something true, and return that."""
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited {seconds:.3g} s for {what}")
            self._spin(0.02)
        return value

    def close(self) -> None:
        self._client.destroy()


class OpenGoal:
    def __init__(self, client: GroundClient, handle: Any) -> None:
        self._client, self.handle = client, handle
        self._reply = handle.get_result_async()  # at once, since the grounder keeps a result for only 10 s

    @property
    def is_done(self) -> bool:
        return bool(self._reply.done())

    def reply(self, seconds: float = REPLY_SECONDS) -> Any:
        """The goal's `status`, of `action_msgs/GoalStatus`, and its `result`."""
        self._client.wait(self._reply.done, "the result", seconds)
        return self._reply.result()

    def result(self, seconds: float = REPLY_SECONDS) -> Any:
        """The `Grounding`. After a `TimeoutError` the goal is still open."""
        return self.reply(seconds).result.grounding

    def cancel(self, seconds: float = REPLY_SECONDS) -> None:
        """Waits until the goal has ended, unless `seconds` is 0. It may have ended with an answer just before."""
        self.handle.cancel_goal_async()
        if seconds:
            self.result(seconds)
