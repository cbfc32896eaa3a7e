"""The `grounder` node: serves the `ground` action and the `query` topic from the map file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from std_msgs.msg import Header, String

from cityvg_ros.action import Ground
from cityvg_ros.errors import CityVGError, InputError, MapError, describe_error
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.pose_buffer import TransformError
from cityvg_ros.geometry.transforms import Pose, yaw_of
from cityvg_ros.grounding.answer import Answer, Status
from cityvg_ros.grounding.grounder import Draft, Grounder
from cityvg_ros.grounding.verdict import is_confirmed, unconfirmed
from cityvg_ros.io.ros.messages import pose_matrix, stamp_ns
from cityvg_ros.language.intent.needs import Wording
from cityvg_ros.language.intent.utterance import Intent, understand
from cityvg_ros.language.parser import open_parser
from cityvg_ros.msg import Grounding
from cityvg_ros.navigation.approach import RobotState
from cityvg_ros.nodes import conversions
from cityvg_ros.nodes.base import ManagedNode, run
from cityvg_ros.nodes.grounder.action_server import GoalServer
from cityvg_ros.nodes.grounder.costmap_input import CostmapInput
from cityvg_ros.nodes.grounder.display import Display
from cityvg_ros.nodes.grounder.map_reader import MapReader
from cityvg_ros.nodes.grounder.relevance_display import RelevanceDisplay
from cityvg_ros.nodes.grounder.requests import Relay, Request, Requests
from cityvg_ros.nodes.subscriptions import listen_to_tf, subscribe

MAX_FEEDBACK = 255  # candidates in one feedback; a set may have many more


class GrounderNode(ManagedNode):
    def __init__(self) -> None:
        super().__init__("grounder")
        self._display, self._tf = Display(self), listen_to_tf(self)
        self._result = self.create_publisher(Grounding, "result", 10)
        self._reasoning = self.create_publisher(String, "reasoning", 10)
        self._costmap = CostmapInput(self, self._tf)
        self._relay = Relay(self, lambda: self._takes_requests) if self.config.relay else None
        self._requests = Requests(self, self._answer, self._progress, self._finish, lambda: self._server.clients())
        self._server: Any = None
        self._reader = MapReader(self, self.create_guard_condition(self._serve).trigger, self._on_scene)
        self._relevance = RelevanceDisplay(self, self._reader.follower, self._display.local)

    def configure(self) -> None:
        self._reader.follow(True)

    def activate(self) -> None:
        self._serve()

    def deactivate(self) -> None:
        self._requests.end_all("the grounder was deactivated")

    def clean_up(self) -> None:
        self._reader.follow(False)

    def state(self) -> tuple[str, dict[str, Any]]:
        values = self._reader.state() | {"open_requests": len(self._requests), "costmap": self._costmap.state}
        return self.phase if not self.is_active else "serving" if self._server else "loading models", values

    def close(self) -> None:
        self._requests.end_all("the grounder is shutting down")
        super().close()

    @property
    def _takes_requests(self) -> bool:
        return self.is_active and not self.stopping.is_set()

    def _on_scene(self, grounder: Grounder | None) -> None:
        self._requests.map_changed()
        scene, path = self._reader.scene, self._reader.follower.path if grounder else None
        self._display.show_scene(scene, self._header(), path, grounder.stored if grounder else scene)

    def _serve(self) -> None:
        """Start the server once active and warm. It stays, as a client may fetch a result after deactivation."""
        if self._server or not (self.is_active and self._reader.is_warm):
            return
        self._server = GoalServer(self, lambda: self._takes_requests, self._on_goal)
        subscribe(self, String, "query", self._on_query, 10)
        self.get_logger().info("ready")

    def _on_goal(self, handle: Any) -> Callable[[], None]:
        request = self._requests.add(handle.request, handle)

        def on_result_request() -> None:
            request.is_awaited = True
            request.senders |= self._server.clients() if request.goal.wait else frozenset()
            if self._relay:
                self._relay.release(request, self._server)

        return on_result_request

    def _on_query(self, message: Any) -> None:
        if self._takes_requests:
            self._requests.add(Ground.Goal(query=message.data))
        else:
            self.get_logger().warning(f"ignoring a query: the grounder is {self.phase}", throttle_duration_sec=10)

    def _answer(self, request: Request) -> tuple[Draft, bool]:
        goal = request.goal
        try:
            try:
                grounder = self._reader.grounder(lambda: request.is_open)
            except MapError as error:
                # A bad query is the first thing to put right, and one with no goal needs no map.
                utterance = understand(goal.query)
                if not (utterance.has_goal or (utterance.need and utterance.need.wording is Wording.STATE)):
                    return Draft(Answer.no_goal(goal.query, utterance)), False
                if self.config.method != "cityvg" and not utterance.need:
                    open_parser(self.config)(utterance.text, None)
                return Draft(Answer.error(goal.query, error)), True
            robot = self._robot()
            viewpoint = self._viewpoint(goal.viewpoint) if goal.viewpoint.header.frame_id else robot
            draft = grounder.draft(
                goal.query, viewpoint, goal.max_results, self._robot_state(robot), list(goal.exclude)
            )
            if goal.wait and draft.answer.matches and not is_confirmed(grounder.scene, draft.answer, request.answer):
                return Draft(unconfirmed(draft.answer)), True
            return draft, False
        except Exception as error:
            if not isinstance(error, CityVGError):
                self.report("answer", describe_error(error))
            return Draft(Answer.error(goal.query, describe_error(error))), isinstance(
                error, MapError
            )  # a field may come

    def _robot(self) -> Pose | None:
        try:
            return _pose_of(self._tf.lookup(self._frame, self.config.base_frame, None))
        except TransformError:
            return None

    def _viewpoint(self, stated: Any) -> Pose:
        try:
            matrix = self._tf.lookup(self._frame, stated.header.frame_id, stamp_ns(stated.header) or None)
        except TransformError:  # a goal that is stamped "now" is ahead of the newest transform
            matrix = self._tf.lookup(self._frame, stated.header.frame_id, None)
        return _pose_of(matrix @ pose_matrix(stated.pose.position, stated.pose.orientation))

    def _robot_state(self, robot: Pose | None) -> RobotState:
        try:
            return RobotState(robot.position if robot else None, self._costmap.in_frame(self._frame))
        except InputError as error:
            self.report("costmap", problem := f"the costmap cannot be used: {error}")
            return RobotState(problem=problem)

    def _progress(self, request: Request, stage: str) -> None:
        if request.handle:
            matches = request.answer.matches if request.answer else ()
            candidates = list(map(conversions.matched_object, matches[:MAX_FEEDBACK]))
            request.handle.publish_feedback(Ground.Feedback(stage=stage, candidates=candidates))

    def _finish(self, request: Request, answer: Answer) -> None:
        header = self._header()
        message = conversions.grounding(answer, header)

        def relay() -> None:
            if self._relay and answer.approach and answer.intent is Intent.GO:
                self._relay.offer(request, message.approach, self._server)

        def conclude(handle: Any) -> Any:
            if handle.is_cancel_requested:
                handle.canceled()
            elif answer.status is Status.FOUND:  # planners read success as "go"
                handle.succeed()
                relay()
            else:
                handle.abort()
            return Ground.Result(grounding=message)

        if request.handle:
            request.handle.execute(conclude)
        else:
            relay()
        self._result.publish(message)
        self._reasoning.publish(String(data=answer.reasoning))
        self._display.show_answer(answer, header)
        self._relevance.show(answer, header)

    @property
    def _frame(self) -> str:
        return self._reader.scene.info.frame or self.config.map_frame

    def _header(self) -> Any:
        return Header(stamp=self.get_clock().now().to_msg(), frame_id=self._frame)


def _pose_of(matrix: Array) -> Pose:
    return Pose(matrix[:3, 3], yaw_of(matrix))


def main() -> None:
    run(GrounderNode)
