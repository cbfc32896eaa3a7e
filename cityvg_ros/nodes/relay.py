"""Passes approach poses on to Nav2, which moves the robot, but only for a goal whose client is known to be there."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from geometry_msgs.msg import PoseStamped

from cityvg_ros.nodes.base import CityVGNode
from cityvg_ros.nodes.goal_server import GoalServer
from cityvg_ros.nodes.requests import Request


class Relay:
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
        if server.call_the_roll() and not request.may_be_orphaned(server.clients()):
            self._send(offer)
        else:
            self._node.report("relay", f"not relaying {request.goal.query!r}: the client that sent it may have gone")

    def _send(self, offer: tuple[Request, Any]) -> None:
        if self._latest is offer and self._may_drive():
            self._latest = None
            self._publisher.publish(offer[1])
