"""Text in, answer out, for one unchanging scene."""

from __future__ import annotations

import time

from cityvg_ros.config import Config
from cityvg_ros.grounding.answer import Answer, Match, Pose, Status
from cityvg_ros.grounding.approach import approach_pose
from cityvg_ros.grounding.evidence import Evidence
from cityvg_ros.grounding.solver import Solver
from cityvg_ros.grounding.verdict import judge
from cityvg_ros.grounding.viewpoint import Viewpoint
from cityvg_ros.language.parser import parse
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.scene.scene import Scene

MAX_TIES = 10


class Grounder:
    def __init__(self, scene: Scene, config: Config, model: ImageTextModel | None = None) -> None:
        """Pass `model` to share one between scenes. It loads only if the scene has embeddings."""
        self.scene, self._config = scene, config
        model = model or ImageTextModel(config.models.image_text, config.device)
        model.check_made(scene.info.image_text_model)
        self._evidence, self._model = Evidence(scene, model), model

    def warm(self) -> None:
        """Load now what the first query with an attribute would have to."""
        if self.scene.is_mapped.any():
            self._model.warm_text()

    def ground(self, text: str, viewpoint: Pose | None = None, max_results: int = 0) -> Answer:
        """`viewpoint` says whose left and right, unless the text does. Raises `InputError` for unusable text."""
        started, scene = time.perf_counter(), self.scene
        parsed = parse(text, self._evidence.nouns)
        if not scene.objects:
            return Answer(
                text,
                Status.NOT_FOUND,
                "The map is empty: it has no objects yet.",
                seconds=time.perf_counter() - started,
            )
        self._evidence.prepare(parsed.query)
        solution = Solver(scene, self._evidence, Viewpoint.default(scene, viewpoint)).solve(parsed.query)
        verdict = judge(scene, parsed.query, solution)

        rows = solution.candidates.rows[
            verdict.ranked[: max_results or self._config.max_results or min(verdict.ties, MAX_TIES)]
        ]
        matches = tuple(
            Match(scene.objects[row], float(confidence))
            for row, confidence in zip(rows, verdict.confidence, strict=False)
        )
        approach = approach_pose(scene, rows[0], self._config.robot_radius) if verdict.status is Status.FOUND else None
        reasoning = " ".join([verdict.reasoning, *parsed.remarks])
        return Answer(text, verdict.status, reasoning, matches, approach, time.perf_counter() - started, scene.info.crs)
