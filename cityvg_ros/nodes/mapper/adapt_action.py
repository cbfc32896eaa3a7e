"""The mapper's `adapt` action, and captions in the background. One thread does both, so they never overlap."""

from __future__ import annotations

import math
import queue
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from rclpy.action import ActionServer, CancelResponse, GoalResponse

from cityvg_ros.action import Adapt
from cityvg_ros.errors import CityVGError, describe_error
from cityvg_ros.nodes.base import CityVGNode
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.storage.database import MapFile

NICENESS = 10
CLOSING = "the mapper is closing the map"
CAPTION_SECONDS = 10.0  # between two looks for what lacks a caption
RETRY_SECONDS = 60.0  # before the next look after a failure


def serve_adapt(node: CityVGNode, current: Callable[[], Adapting | None]) -> None:
    """The server outlives each map, so that a goal which is cut short still gets its result."""

    def consider(_: Any) -> Any:
        return GoalResponse.ACCEPT if (adapting := current()) and adapting.is_free else GoalResponse.REJECT

    def begin(handle: Any) -> None:
        if adapting := current():
            adapting.begin(handle)

    ActionServer(
        node, Adapt, "adapt", lambda _: Adapt.Result(), goal_callback=consider, handle_accepted_callback=begin,
        cancel_callback=lambda _: CancelResponse.ACCEPT, result_timeout=60,
    )  # fmt: skip


class Adapting:
    def __init__(self, node: CityVGNode, path: Path, edits: queue.Queue[Callable[[MapFile], None]]) -> None:
        self._node, self._path, self._edits = node, path, edits
        self.captions = 0  # made in this run
        self._handle: Any = None  # only the executor's thread changes it
        self._feedback: tuple[str, float] | None = None
        self._outcome: tuple[Any, bool] | None = None  # the result, and whether the work was done
        self._is_cancelled = False
        node.every(0.2, self._tend)
        node.start_thread(self._work, NICENESS)

    @property
    def is_free(self) -> bool:
        return self._handle is None

    def close(self) -> None:
        if self._handle:
            self._finish(*(self._outcome or (Adapt.Result(message=CLOSING), False)))

    def begin(self, handle: Any) -> None:
        self._is_cancelled, self._handle = False, handle

    def _tend(self) -> None:
        if self._handle is None:
            return
        self._is_cancelled = self._handle.is_cancel_requested
        if feedback := self._feedback:
            self._feedback = None
            self._handle.publish_feedback(Adapt.Feedback(stage=feedback[0], done=float(feedback[1])))
        if self._outcome:
            self._finish(*self._outcome)

    def _finish(self, result: Any, is_done: bool) -> None:
        def conclude(handle: Any) -> Any:
            (handle.succeed if is_done else handle.canceled if handle.is_cancel_requested else handle.abort)()
            return result

        handle, self._handle = self._handle, None
        self._outcome = None
        handle.execute(conclude)

    def _work(self) -> None:
        config, scene, due = self._node.config, Scene([]), time.monotonic()
        while not self._node.stopping.wait(0.2):
            if self._outcome is None and self._handle:
                self._outcome = self._adapt()
            elif config.vlm.model and config.adapt.captions and time.monotonic() >= due:
                scene, pause = self._caption(scene)
                due = time.monotonic() + pause

    def _adapt(self) -> tuple[Any, bool]:
        try:
            from cityvg_ros.pipeline.adapt_retrieval import (
                adapt_open_map,  # sentence-transformers takes seconds to import
            )

            summary = adapt_open_map(self._path, self._node.config, self._write, self._report, self._must_stop)
        except Exception as error:
            return Adapt.Result(message=describe_error(error)), False
        figures = {"adopted": summary.adopted, "before": summary.before, "after": summary.after}
        return Adapt.Result(**figures, message=str(summary)), True

    def _caption(self, known: Scene) -> tuple[Scene, float]:
        """The scene that has all its captions, and the seconds until the next look."""
        from cityvg_ros.grounding.retrieval.facts import gather
        from cityvg_ros.pipeline.caption_objects import Captioner

        def must_yield() -> bool:
            return bool(self._handle or self._node.stopping.is_set())

        try:
            if (scene := load_scene(self._path, known)) is known:
                return known, CAPTION_SECONDS
            captioner = Captioner(self._path, self._node.config, self._write, must_yield)
            captioner.catch_up(scene, gather(scene), math.inf)
            self.captions += captioner.made
            problem = captioner.problem
        except Exception as error:
            problem = describe_error(error)
        if must_yield():
            return known, 0
        if problem:
            self._node.report("captions", f"not captioning: {problem}")
        return (known, RETRY_SECONDS) if problem else (scene, CAPTION_SECONDS)

    def _must_stop(self) -> bool:
        return self._is_cancelled or self._node.stopping.is_set()

    def _report(self, stage: str, done: float) -> None:
        if self._must_stop():
            raise CityVGError("the goal was cancelled")
        self._feedback = (stage, done)

    def _write(self, edit: Callable[[MapFile], None]) -> None:
        made: Future[None] = Future()

        def make(file: MapFile) -> None:
            try:
                edit(file)
                made.set_result(None)
            except Exception as error:
                made.set_exception(error)

        self._edits.put(make)
        while not wait([made], 0.2).done:
            if self._node.stopping.is_set():
                raise CityVGError(CLOSING)
        made.result()
