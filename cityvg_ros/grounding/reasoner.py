"""A query tree in, a verdict out, over one scene's objects."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from cityvg_ros.grounding.answer import Pose, Status
from cityvg_ros.grounding.evidence import Evidence
from cityvg_ros.grounding.layout import Layout
from cityvg_ros.grounding.setting import Setting
from cityvg_ros.grounding.solution import Solution
from cityvg_ros.grounding.solver import Solver
from cityvg_ros.grounding.verdict import Verdict, judge
from cityvg_ros.grounding.viewpoint import Viewpoint
from cityvg_ros.language.tree import Query
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.scene.scene import Scene


@dataclass(frozen=True, eq=False)
class Decision:
    scene: Scene
    verdict: Verdict
    rows: list[int] = field(default_factory=list)  # of the scene, as the verdict ranks them
    solution: Solution | None = None  # the scores behind the verdict, if they are the solver's

    def explained(self, before: str = "", after: str = "") -> Decision:
        reasoning = " ".join(filter(None, (before, self.verdict.reasoning, after)))
        return replace(self, verdict=replace(self.verdict, reasoning=reasoning))


class Reasoner:
    def __init__(self, scene: Scene, model: ImageTextModel) -> None:
        self.scene, self.evidence = scene, Evidence(scene, model)
        self._layout = Layout(scene, self.evidence)

    def refusal(self, query: Query) -> Decision | None:
        """If the query names a landmark that the scene lacks."""
        unknown = [repr(thing.target) for thing in query.walk() if self.evidence.lacks_landmark(thing)]
        reason = f"Unknown landmark: the map has nothing named {' or '.join(unknown)}."
        return Decision(self.scene, Verdict(Status.NOT_FOUND, reason)) if unknown else None

    def decide(self, query: Query, pose: Pose | None) -> Decision:
        setting = Setting(self.scene, self._layout, Viewpoint.default(self.scene, pose), self.evidence)
        solver = Solver(replace(setting))
        solution, rival = solver.solve(query), -1
        if solver.was_literal and len(solution.candidates.rows):
            broad = Solver(setting, literal=False).solve(query)
            rival = int(broad.candidates.rows[broad.weight.argmax()])
        verdict = judge(self.scene, query, solution, rival)
        return Decision(self.scene, verdict, solution.candidates.rows[verdict.ranked].tolist(), solution)
