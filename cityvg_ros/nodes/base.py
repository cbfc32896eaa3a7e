"""What the nodes share: parameters, diagnostics, threads, scopes that end before the node does, and the lifecycle."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, cast

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNodeMixin, TransitionCallbackReturn
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions

from cityvg_ros.config import Config, describe
from cityvg_ros.errors import CityVGError, describe_error
from cityvg_ros.models.runtime import describe_device
from cityvg_ros.threads import configure_process

_LIMITS = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most", "enum": "one of"}


def read_parameters(node: Any) -> Config:
    settings, schema = {}, Config.model_json_schema()
    for key, (default, text) in describe().items():
        # The config checks the types, so that `robot_radius: 1` works like `1.0`.
        descriptor = ParameterDescriptor(
            description=text, additional_constraints=_limits(schema, key), read_only=True, dynamic_typing=True
        )
        # An empty list has no type in ROS, so one is left unset.
        value = node.declare_parameter(key, None if default == () else default, descriptor).value
        settings[key] = default if value is None else value
    if unknown := sorted(set(node._parameter_overrides) - {*settings, "use_sim_time"}):
        node.get_logger().warning(f"ignoring unknown parameters: {', '.join(unknown)}")
    return Config.of(settings, "parameters")


def _limits(schema: dict[str, Any], key: str) -> str:
    section, _, name = key.rpartition(".")
    owner = schema["$defs"][getattr(Config.model_fields[section].annotation, "__name__", "")] if section else schema
    entry = owner["properties"][name]
    return ", ".join(f"{words} {entry[limit]}" for limit, words in _LIMITS.items() if limit in entry)


LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
PROBLEM_SECONDS = 10.0  # how long a problem stays in the diagnostics, and how often it is logged


class CityVGNode(Node):
    needs_torch = True

    def __init__(self, name: str) -> None:
        if self.needs_torch:  # before any thread starts, since scipy fails while another thread is importing torch
            import_module("torch")
        super().__init__(name)
        self.config = read_parameters(self)
        self.stopping, self.exit_code = threading.Event(), 0
        self._threads: list[threading.Thread] = []
        self._problems: dict[str, tuple[float, str]] = {}
        self._logged: dict[str, float] = {}
        self._device = self.config.device  # as it was last logged
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self.every(0.5, self._diagnose)

    def start(self) -> None:
        """Called once the node is built, before it spins."""

    def every(self, seconds: float, callback: Callable[[], None]) -> None:
        """Call back regularly by the wall clock, which runs even when simulated time does not."""
        self.create_timer(seconds, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def start_thread(self, target: Callable[[], None], niceness: int = 0) -> threading.Thread:
        """`target` must return soon after `stopping` is set."""

        def work() -> None:
            if niceness and sys.platform == "linux":  # where this affects only the thread, and those that it starts
                os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), max(os.nice(0), niceness))
            target()

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        return thread

    def report(self, topic: str, problem: object) -> None:
        """Log a problem, not too often, and show it in the diagnostics. Any thread may call this."""
        now = time.monotonic()
        self._problems[topic] = (now, str(problem))
        if now - self._logged.get(topic, -PROBLEM_SECONDS) >= PROBLEM_SECONDS:
            self._logged[topic] = now
            self.get_logger().error(str(problem))

    def state(self) -> tuple[str, dict[str, Any]]:
        """Return a summary and the counters, for the diagnostics."""
        return "running", {}

    def close(self) -> None:
        self.stopping.set()
        deadline = time.monotonic() + 4  # `ros2 launch` escalates after 5 s
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    @property
    def is_working(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def _diagnose(self) -> None:
        summary, values = self.state()
        if (device := describe_device(self.config.device)) != self._device:
            self._device = device
            self.get_logger().info(f"device: {device}")
        values = values | {"device": device}
        problems = [text for at, text in list(self._problems.values()) if time.monotonic() - at < PROBLEM_SECONDS]
        status = DiagnosticStatus(
            level=DiagnosticStatus.ERROR if problems else DiagnosticStatus.OK,
            name=self.get_fully_qualified_name().lstrip("/"),
            message="; ".join(problems) or summary,
            hardware_id=self.get_namespace().lstrip("/") or "none",
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
        array = DiagnosticArray(status=[status])
        array.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(array)


def run(make_node: Callable[[], CityVGNode]) -> None:
    """Spin on one thread until SIGINT or SIGTERM. Exits with 2 if the node cannot start."""
    # Work threads give up the interpreter sooner, so that callbacks and answers do not wait for them.
    sys.setswitchinterval(0.0005)
    # On a robot the cores are shared, and threads that spin while they wait take them from those that work.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    configure_process()
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = make_node()
        node.start()
    except CityVGError as error:
        rclpy.logging.get_logger("cityvg").fatal(str(error))
        sys.exit(2)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: node.stopping.set())
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    try:
        while not node.stopping.is_set():
            try:
                executor.spin_once(0.2)
            except Exception as error:  # one message that trips a bug must not take the node down
                node.report("callback", describe_error(error))
    finally:
        node.close()
        for _ in range(20):  # deliver the results of goals that were cut short
            with suppress(Exception):
                executor.spin_once(0.005)
        rclpy.try_shutdown()
    if node.is_working:  # a thread that is still inside torch would abort the interpreter's own exit
        os._exit(node.exit_code)
    sys.exit(node.exit_code)


_ENTITIES = ("subscription", "publisher", "service", "timer", "guard_condition")


def new_scope(node: CityVGNode) -> CityVGNode:
    """Return a proxy for the node, whose `close` destroys what was made through it and stops its threads."""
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


class ManagedNode(LifecycleNodeMixin, CityVGNode):
    """A lifecycle node. A subclass has the four steps, and one that raises leaves the state as it was."""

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
            self.phase, self._failure = before, describe_error(error)
            if self.executor:  # else `start` says it
                self.report("lifecycle", self._failure)
            return TransitionCallbackReturn.FAILURE
        return TransitionCallbackReturn.SUCCESS

    def _change_state_or_refuse(self, change: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
        """Refuse a transition that the state lacks, for which rclpy would raise and never reply."""
        try:
            return change(request, response)
        except RuntimeError:
            self.get_logger().warning(f"transition {request.transition.id} is not possible while {self.phase}")
            return response
