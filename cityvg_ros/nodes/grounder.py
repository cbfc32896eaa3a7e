"""The `grounder` node: serves the `ground` action and the `query` topic from the map file."""

from __future__ import annotations

import math
import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rclpy.action import ActionServer, CancelResponse
from std_msgs.msg import Header, String

from cityvg_ros.action import Ground
from cityvg_ros.errors import CityVGError, MapError
from cityvg_ros.geometry.poses import TransformError
from cityvg_ros.grounding.answer import Answer, Pose, Status
from cityvg_ros.grounding.grounder import Draft
from cityvg_ros.language.choice import open_parser
from cityvg_ros.language.tree import check_text
from cityvg_ros.models.chat import ChatModel, open_chat
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.models.runtime import limit_threads
from cityvg_ros.msg import Grounding
from cityvg_ros.nodes import conversions
from cityvg_ros.nodes.base import LATCHED, CityVGNode, explained, run
from cityvg_ros.nodes.display import Display
from cityvg_ros.nodes.relevance import RelevanceDisplay
from cityvg_ros.nodes.requests import Request, Requests
from cityvg_ros.nodes.subscriptions import listen_to_tf, subscribe
from cityvg_ros.pipeline.following import MapFollower
from cityvg_ros.scene.scene import Scene
from cityvg_ros.sources.messages import pose_matrix, stamp_ns

REFRESH_SECONDS = 0.25


class GrounderNode(CityVGNode):
    def __init__(self) -> None:
        super().__init__("grounder")
        self._model = ImageTextModel(self.config.models.image_text, self.config.device)
        self._follower = MapFollower(self.config, self._model)
        self._scene = Scene([])  # the last that was read
        self._display, self._tf = Display(self), listen_to_tf(self)
        self._relevance = RelevanceDisplay(self, self._follower)
        self._result = self.create_publisher(Grounding, "result", 10)
        self._reasoning = self.create_publisher(String, "reasoning", 10)
        self._requests = Requests(self, self._answer, self._progress, self._finish)
        self._server: Any = None
        self._chat: ChatModel | None = None
        self._warmed = self.create_guard_condition(self._serve)
        if not self.config.map:
            self.create_subscription(String, "map_path", self._on_map_path, LATCHED)
        self.start_thread(self._follow)

    def state(self) -> tuple[str, dict[str, Any]]:
        values = {
            "map": self._follower.path or "",
            "revision": self._scene.info.revision,
            "objects": len(self._scene.objects),
        }
        field = self._follower.field
        values["field"] = f"off: {field.problem}" if field.problem else field.version[1] or "none"
        values["open_requests"] = len(self._requests)
        if self._chat:
            values |= {f"vlm_{key}": count for key, count in asdict(self._chat.usage).items()}
        return "serving" if self._server else "loading models", values

    def close(self) -> None:
        self._requests.close()
        super().close()

    def _on_map_path(self, message: Any) -> None:
        self._follower.path = Path(message.data)

    def _warm_model(self) -> None:
        if not self.config.map.lower().endswith(".json"):  # an objects file needs no model
            # One phrase is too little work to share out, and threads that wait for a busy core are slow.
            limit_threads(max(1, (os.cpu_count() or 1) // 4))
            self._model.warm_text()

    def _warm_parser(self) -> None:
        parse = open_parser(self.config)
        if self.config.parser.kind == "rules":  # a tuned parser warms as it loads, and an endpoint may charge
            parse("a cup on a table", None)

    def _warm_vlm(self) -> None:
        self._chat = open_chat(self.config)
        if self._chat:
            self._chat.warm()

    def _follow(self) -> None:
        for topic, warm in (("model", self._warm_model), ("parser", self._warm_parser), ("vlm", self._warm_vlm)):
            try:
                warm()
            except Exception as error:  # answers will name the cause
                self.report(topic, explained(error))
        self._refresh()
        self._warmed.trigger()
        while not self.stopping.wait(REFRESH_SECONDS):
            started = time.monotonic()
            self._refresh()
            self.stopping.wait(4 * (time.monotonic() - started))  # most of the time is left for answers

    def _refresh(self) -> None:
        known = self._follower.field.problem
        try:
            if grounder := self._follower.refresh():
                if self._follower.field.problem not in ("", known):
                    self.report("field", f"answering without the field: {self._follower.field.problem}")
                self._scene, is_first = grounder.scene, not self._scene.objects
                self._requests.map_changed()
                self._display.show_scene(grounder.scene, self._header())
                if self._chat and is_first:
                    grounder.warm_drawing()
        except Exception as error:
            self.report("map", explained(error))

    def _serve(self) -> None:
        self._server = ActionServer(
            self, Ground, "ground", lambda _: Ground.Result(), cancel_callback=lambda _: CancelResponse.ACCEPT,
            handle_accepted_callback=lambda handle: self._requests.add(handle.request, handle), result_timeout=10,
        )  # fmt: skip
        subscribe(self, String, "query", lambda message: self._requests.add(Ground.Goal(query=message.data)), 10)
        self.get_logger().info("ready")

    def _answer(self, request: Request) -> tuple[Draft, bool]:
        goal = request.goal
        try:
            try:
                grounder = self._follower.grounder
            except MapError as error:
                check_text(goal.query)  # a bad query is the first thing to put right
                if self.config.method != "cityvg":
                    open_parser(self.config)(goal.query, None)
                return Draft(Answer.error(goal.query, error)), True
            return grounder.draft(goal.query, self._viewpoint(goal.viewpoint), goal.max_results), False
        except Exception as error:
            if not isinstance(error, CityVGError):
                self.report("answer", explained(error))
            return Draft(Answer.error(goal.query, explained(error))), isinstance(error, MapError)  # a field may come

    def _viewpoint(self, stated: Any) -> Pose | None:
        """The goal's viewpoint, else the robot's pose if TF has it."""
        if stated.header.frame_id:
            try:
                matrix = self._tf.lookup(self._frame, stated.header.frame_id, stamp_ns(stated.header) or None)
            except TransformError:
                # A goal that is stamped "now" is ahead of the newest transform.
                matrix = self._tf.lookup(self._frame, stated.header.frame_id, None)
            matrix = matrix @ pose_matrix(stated.pose.position, stated.pose.orientation)
        else:
            try:
                matrix = self._tf.lookup(self._frame, self.config.base_frame, None)
            except TransformError:
                return None
        return Pose(matrix[:3, 3], math.atan2(matrix[1, 0], matrix[0, 0]))

    def _progress(self, request: Request, stage: str) -> None:
        if request.handle:
            matches = request.answer.matches if request.answer else ()
            candidates = [conversions.grounded_object(match.object, match.confidence) for match in matches]
            request.handle.publish_feedback(Ground.Feedback(stage=stage, candidates=candidates))

    def _finish(self, request: Request, answer: Answer) -> None:
        header = self._header()
        message = conversions.grounding(answer, header)

        def conclude(handle: Any) -> Any:
            if handle.is_cancel_requested:
                handle.canceled()
            elif answer.status is Status.FOUND:  # planners read success as "go"
                handle.succeed()
            else:
                handle.abort()
            return Ground.Result(grounding=message)

        if request.handle:
            request.handle.execute(conclude)
        self._result.publish(message)
        self._reasoning.publish(String(data=answer.reasoning))
        self._display.show_answer(answer, header)
        self._relevance.show(answer, header)

    @property
    def _frame(self) -> str:
        return self._scene.info.frame or self.config.map_frame

    def _header(self) -> Any:
        return Header(stamp=self.get_clock().now().to_msg(), frame_id=self._frame)


def main() -> None:
    run(GrounderNode)
