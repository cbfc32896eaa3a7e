"""The lifecycle of a node: configure, activate, deactivate, clean up. With `autostart` it does the first two itself."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from lifecycle_msgs.srv import ChangeState
from rclpy.lifecycle import LifecycleNodeMixin, TransitionCallbackReturn

from cityvg_ros.errors import CityVGError
from cityvg_ros.nodes.base import CityVGNode, explained


class ManagedNode(LifecycleNodeMixin, CityVGNode):
    """A subclass has the four steps. One that raises leaves the node in the state that it was in."""

    def __init__(self, name: str) -> None:
        CityVGNode.__init__(self, name)
        LifecycleNodeMixin.__init__(self)
        self.phase, self._failure = "unconfigured", ""
        for service in self.services:
            if service.srv_type is ChangeState:
                service.callback = partial(self._change_state_or_refuse, service.callback)

    def configure(self) -> None:
        raise NotImplementedError

    def activate(self) -> None:
        raise NotImplementedError

    def deactivate(self) -> None:
        raise NotImplementedError

    def clean_up(self) -> None:
        raise NotImplementedError

    @property
    def is_active(self) -> bool:
        return self.phase == "active"

    def start(self) -> None:
        for trigger in (self.trigger_configure, self.trigger_activate) if self.config.autostart else ():
            if trigger() != TransitionCallbackReturn.SUCCESS:
                raise CityVGError(f"exiting, since the node cannot start: {self._failure}")

    def on_configure(self, _: Any) -> Any:
        return self._step(self.configure, "inactive")

    def on_activate(self, _: Any) -> Any:
        return self._step(self.activate, "active")

    def on_deactivate(self, _: Any) -> Any:
        return self._step(self.deactivate, "inactive")

    def on_cleanup(self, _: Any) -> Any:
        return self._step(self.clean_up, "unconfigured")

    def on_shutdown(self, _: Any) -> Any:
        if self.is_active:
            self._step(self.deactivate, "inactive")
        if self.phase == "inactive":
            self._step(self.clean_up, "unconfigured")
        self.phase = "finalized"
        return TransitionCallbackReturn.SUCCESS

    def _step(self, step: Callable[[], None], phase: str) -> Any:
        before, self.phase = self.phase, phase
        try:
            step()
        except Exception as error:  # rclpy would swallow it
            self.phase, self._failure = before, explained(error)
            if self.executor:  # else `start` says it
                self.report("lifecycle", self._failure)
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def _change_state_or_refuse(self, change: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
        """rclpy raises, and never replies, when a transition is asked for by an id that the state lacks."""
        try:
            return change(request, response)
        except RuntimeError:
            self.get_logger().warning(f"transition {request.transition.id} is not possible while {self.phase}")
            return response
