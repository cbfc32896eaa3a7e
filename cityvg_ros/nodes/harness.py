"""Running the nodes as processes and asking them, without `ros2 launch`: for the demo, tests and benchmarks."""

from __future__ import annotations

import os
import signal
import subprocess
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import rclpy
from ament_index_python.packages import get_package_prefix
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor

from cityvg_ros.action import Ground
from cityvg_ros.nodes.client import Feedback, GroundClient

START_SECONDS = 180.0  # that a node may take to start
REPLY_SECONDS = 60.0  # that a reply may take


class Harness:
    """Starts nodes and talks to them from a node in a namespace of its own, on loopback. Every wait has a bound."""

    def __init__(self, log: IO[str] | None = None) -> None:
        os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
        self._context, self._log = rclpy.Context(), log
        rclpy.init(args=[], context=self._context)
        self.namespace = f"cityvg_{uuid.uuid4().hex[:8]}"
        self.node = rclpy.create_node("planner", namespace=self.namespace, context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self.client = GroundClient(self.node, spin=self._spin_while_running)
        self._callers: dict[str, Any] = {}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.diagnostics: dict[str, dict[str, str]] = {}  # by node: its values, and `message`
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)

    def start(self, executable: str, parameters: dict[str, Any] | None = None, remaps: Sequence[str] = ()) -> None:
        command = [str(Path(get_package_prefix("cityvg_ros"), "lib", "cityvg_ros", executable)), "--ros-args"]
        for source, target in (("__ns", ""), ("/tf", "/tf"), ("/tf_static", "/tf_static")):
            command += ["-r", f"{source}:=/{self.namespace}{target}"]
        command += [word for remap in remaps for word in ("-r", remap)]
        for key, value in (parameters or {}).items():
            command += ["-p", f"{key}:={value}"]
        self.diagnostics.pop(executable, None)
        self.processes[executable] = subprocess.Popen(command, stdout=self._log, stderr=self._log)

    def stop(self, executable: str) -> int:
        process = self.processes.pop(executable)
        process.send_signal(signal.SIGINT)
        try:
            return process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            return process.wait()

    def close(self) -> None:
        for executable in list(self.processes):
            self.stop(executable)
        self.client.close()
        self._executor.shutdown()
        self.node.destroy_node()
        rclpy.try_shutdown(context=self._context)

    def spin(self, seconds: float) -> None:
        self._executor.spin_once(seconds)

    def wait(self, condition: Callable[[], Any], what: str, seconds: float = START_SECONDS) -> Any:
        try:
            return self.client.wait(condition, what, seconds)
        except TimeoutError as error:
            raise TimeoutError(f"{error}; diagnostics: {self.diagnostics}") from None

    def wait_until_mapped(self, keyframes: int = 1, seconds: float = 600) -> None:
        """Wait until the mapper has nothing left to do, and the grounder has read all that it wrote."""

        def settled() -> bool:
            mapper, grounder = self.diagnostics.get("mapper", {}), self.diagnostics.get("grounder", {})
            idle = mapper.get("message") == "idle" and mapper["queued"] == "0" and int(mapper["keyframes"]) >= keyframes
            return idle and mapper["revision"] == grounder.get("revision")

        self.wait(settled, "the map", seconds)

    def send(self, goal: Any, on_feedback: Feedback | None = None) -> Any:
        """Send a goal, and return its handle."""
        return self.client.send(goal, on_feedback, START_SECONDS).handle

    def ask(self, query: str, **fields: Any) -> Any:
        """Send a query, and return the goal's `status` and its `result`."""
        return self.client.send(Ground.Goal(query=query, **fields), seconds=START_SECONDS).reply(REPLY_SECONDS)

    def call(self, service: str, kind: Any, **fields: Any) -> Any:
        if service not in self._callers:
            self._callers[service] = self.node.create_client(kind, service)
        self.wait(self._callers[service].service_is_ready, service)
        return self.finish(self._callers[service].call_async(kind.Request(**fields)))

    def finish(self, future: Any) -> Any:
        self.wait(future.done, "a reply", REPLY_SECONDS)
        return future.result()

    def _spin_while_running(self, seconds: float) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise RuntimeError(f"the {name} exited with {process.returncode}")
        self.spin(seconds)

    def _on_diagnostics(self, message: Any) -> None:
        for status in message.status:
            namespace, _, name = status.name.partition("/")
            if namespace == self.namespace:
                self.diagnostics[name] = {"message": status.message} | {pair.key: pair.value for pair in status.values}
