"""A query tree in, a verdict out, over one scene's objects."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes, horizontal_gap
from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.grounding.answer import Status
from cityvg_ros.grounding.evidence.candidates import Evidence
from cityvg_ros.grounding.spatial.layout import Layout
from cityvg_ros.grounding.spatial.query_context import QueryContext
from cityvg_ros.grounding.spatial.relations import Viewpoint
from cityvg_ros.grounding.spatial.solution import Solution, is_place
from cityvg_ros.grounding.spatial.solver import Solver
from cityvg_ros.grounding.verdict import Verdict, judge
from cityvg_ros.grounding.vicinity import vicinities
from cityvg_ros.language.tree import Query
from cityvg_ros.language.words import lexicon
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import Scene, distinct_objects

ROOM_METRES = 3.0  # from a thing to the nearest of those that mark its room, at most
ROOM_MARGIN_METRES = 1.0  # by which the marks of another room may be nearer


@dataclass(frozen=True, eq=False)
class Decision:
    scene: Scene
    verdict: Verdict
    rows: list[int] = field(default_factory=list)  # of the scene, as the verdict ranks them
    solution: Solution | None = None  # the scores behind the verdict, if they are the solver's

    def explained(self, before: str = "", after: str = "") -> Decision:
        reasoning = " ".join(filter(None, (before, self.verdict.reasoning, after)))
        return replace(self, verdict=replace(self.verdict, reasoning=reasoning))

    def doubted(self, cause: str) -> Decision:
        """The same candidates, but `ambiguous`, with the cause."""
        return replace(self, verdict=replace(self.verdict, status=Status.AMBIGUOUS)).explained(after=cause)


@cache
def warm_kernels() -> None:
    """Load the compiled geometry, or compile it."""
    box = Boxes.of((0, 0, 0), (1, 1, 1))
    twins = Scene([SceneObject(id_, "box", box, box.bounds, 0.5) for id_ in range(2)])
    distinct_objects(twins, np.arange(2), twins.scores, twins.scores)
    horizontal_gap(box, box)
    box.distance_to(box.footprint)


class Reasoner:
    def __init__(self, scene: Scene, model: ImageTextModel) -> None:
        self.scene, self.evidence = scene, Evidence(scene, model)
        self._layout = Layout(scene, self.evidence)

    def warm(self) -> None:
        """Work out now what all queries share."""
        warm_kernels()
        self.evidence.warm()
        self._layout.warm()

    def refusal(self, query: Query) -> Decision | None:
        """If the query names a landmark that the scene lacks."""
        unknown = [repr(thing.target) for thing in query.walk() if self.evidence.lacks_landmark(thing)]
        reason = f"Unknown landmark: the map has nothing named {' or '.join(unknown)}."
        return Decision(self.scene, Verdict(Status.NOT_FOUND, reason)) if unknown else None

    def unproven_places(self, query: Query, thing: SceneObject) -> list[str]:
        """The places that the text puts things in, but which the scene lacks or does not show `thing` to be in."""
        inside = [r for part in query.walk() for r in part.relations if r.type == "inside" and not r.negated]
        places = dict.fromkeys(anchor.target for relation in inside for anchor in relation.anchors if is_place(anchor))
        return [place for place in places if not self._may_be_in(place, thing)]

    def _may_be_in(self, place: str, thing: SceneObject) -> bool:
        """A room is known only by the things that mark it, so those must be near, and no other room's much nearer."""

        def gap(zone: str) -> float:
            rows = np.concatenate([self.evidence.instances(mark) for mark in zones.get(zone, zone).split(", ")])
            return float(horizontal_gap(thing.box, self.scene.boxes[rows]).min()) if len(rows) else math.inf

        zones = lexicon()["zones"]
        if place not in zones or self.scene.is_outdoors:
            return gap(place) < math.inf
        return gap(place) <= min(ROOM_METRES, *(gap(zone) + ROOM_MARGIN_METRES for zone in zones))

    def decide(self, query: Query, pose: Pose | None) -> Decision:
        """What is said to be near a landmark is sought around it first."""
        for vicinity in vicinities(self.scene, self.evidence, query):
            decision = self.decide_among(vicinity.rows, query, pose)
            if decision.solution and vicinity.settles(decision.solution, decision.verdict):
                return decision.explained(
                    after=f"Only things within {vicinity.radius:.0f} m of the landmark were compared."
                )
        return self.decide_among(None, query, pose)

    def decide_among(self, rows: Array | None, query: Query, pose: Pose | None) -> Decision:
        """Among the landmarks and these rows of the scene, or among everything."""
        context = QueryContext(self.scene, self._layout, Viewpoint.default(self.scene, pose), self.evidence, rows)
        solver = Solver(replace(context))
        solution, rival = solver.solve(query), -1
        if solver.was_literal and len(solution.candidates.rows):
            broad = Solver(context, literal=False).solve(query)
            rival = int(broad.candidates.rows[broad.weight.argmax()])
        verdict = judge(self.scene, query, solution, rival)
        return Decision(self.scene, verdict, solution.candidates.rows[verdict.ranked].tolist(), solution)
