"""Text in, answer out, for one unchanging scene."""

from __future__ import annotations

import time
from dataclasses import replace

from cityvg_ros.config import Config
from cityvg_ros.grounding.answer import Answer, Match, Pose, Status
from cityvg_ros.grounding.approach import approach_pose
from cityvg_ros.grounding.evidence import Evidence
from cityvg_ros.grounding.layout import Layout
from cityvg_ros.grounding.reasons import unseen_words
from cityvg_ros.grounding.setting import Setting
from cityvg_ros.grounding.solver import Solver
from cityvg_ros.grounding.verdict import Verdict, judge
from cityvg_ros.grounding.viewpoint import Viewpoint
from cityvg_ros.language.choice import open_parser
from cityvg_ros.language.tree import Query
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.scene.scene import Scene

MAX_TIES = 10


class Grounder:
    def __init__(self, scene: Scene, config: Config, model: ImageTextModel | None = None) -> None:
        """Pass `model` to share one between scenes. It loads only if the scene has embeddings."""
        self.stored, self._config = scene, config
        self.scene = scene = scene.in_map_frame(config.datum)
        model = model or ImageTextModel(config.models.image_text, config.device)
        model.check_made(scene.info.image_text_model)
        self._evidence, self._model = Evidence(scene, model), model
        self._layout, self._parse = Layout(scene, self._evidence), open_parser(config)

    def warm(self) -> None:
        """Load now what the first query with an attribute would have to."""
        if self.scene.info.image_text_model:
            self._model.warm_text()

    def ground(self, text: str, viewpoint: Pose | None = None, max_results: int = 0) -> Answer:
        """`viewpoint` says whose left and right, unless the text does. Raises `InputError` for unusable text."""
        started, scene = time.perf_counter(), self.scene
        parsed = self._parse(text, self._evidence.nouns)
        verdict, rows = self._decide(parsed.query, viewpoint)
        rows = rows[: max_results or self._config.max_results or min(verdict.ties, MAX_TIES)]
        matches = tuple(
            Match(scene.objects[row], float(confidence))
            for row, confidence in zip(rows, verdict.confidence, strict=False)
        )
        approach = approach_pose(scene, rows[0], self._config.robot_radius) if verdict.status is Status.FOUND else None
        unseen = unseen_words(scene, parsed.query)
        remarks = parsed.remarks + [f"Boxes cannot show: {', '.join(map(repr, unseen))}."] * bool(unseen)
        reasoning = " ".join([verdict.reasoning, *remarks])
        seconds = time.perf_counter() - started
        return Answer(text, verdict.status, reasoning, matches, approach, seconds, scene.info.crs, parsed.query)

    def _decide(self, query: Query, pose: Pose | None) -> tuple[Verdict, list[int]]:
        """The verdict, and the scene rows that it ranks."""
        if not self.scene.objects:
            return Verdict(Status.NOT_FOUND, "The map is empty: it has no objects yet."), []
        self._evidence.prepare(query)
        if unknown := [repr(thing.target) for thing in query.walk() if self._evidence.lacks_landmark(thing)]:
            return Verdict(Status.NOT_FOUND, f"Unknown landmark: the map has nothing named {' or '.join(unknown)}."), []
        setting = Setting(self.scene, self._layout, Viewpoint.default(self.scene, pose), self._evidence)
        solver = Solver(replace(setting))
        solution, rival = solver.solve(query), -1
        if solver.was_literal and len(solution.candidates.rows):
            broad = Solver(setting, literal=False).solve(query)
            rival = int(broad.candidates.rows[broad.weight.argmax()])
        verdict = judge(self.scene, query, solution, rival)
        return verdict, solution.candidates.rows[verdict.ranked].tolist()
