"""Solves a query tree over one scene's objects, and reaches a verdict on it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from cityvg_ros.errors import MapError, ModelError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes, horizontal_gap
from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.grounding.answer import Match, Status
from cityvg_ros.grounding.evidence.candidates import Evidence
from cityvg_ros.grounding.evidence.recognition import Looks
from cityvg_ros.grounding.reasons import mention, scores_of
from cityvg_ros.grounding.spatial.layout import Layout
from cityvg_ros.grounding.spatial.query_context import QueryContext
from cityvg_ros.grounding.spatial.relations import Viewpoint
from cityvg_ros.grounding.spatial.solution import Solution, is_place
from cityvg_ros.grounding.spatial.solver import solve
from cityvg_ros.grounding.verdict import Verdict, make_verdict
from cityvg_ros.grounding.vicinity import vicinities
from cityvg_ros.language.phrasing import joined, noun_phrase
from cityvg_ros.language.tree import Query
from cityvg_ros.language.words import lexicon
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.room_kinds import UNKNOWN_ROOM
from cityvg_ros.scene.model.scene import Scene, distinct_objects

MAX_SECOND_LOOKS = 2  # candidates for one noun phrase
CONTENDER = 0.5  # share of the best one's standing, its kind apart, that the second needs to be looked at
THIN = (0.1, 0.9)  # the chances of being of the kind between which a candidate is looked at again
LookAt = Callable[[list[int]], list[Array | None]]


@dataclass(frozen=True, eq=False)
class Decision:
    scene: Scene
    verdict: Verdict
    rows: list[int] = field(default_factory=list)  # of the scene, as the verdict ranks them
    solution: Solution | None = None  # the scores behind the verdict, if they are the solver's
    query: Query | None = None  # that it solved
    matches: tuple[Match, ...] = ()  # in the place of the rows, where a later step has chosen among them
    count: int | None = None  # of a set

    def top(self, limit: int) -> tuple[Match, ...]:
        """Return the best matches with their scores."""
        if self.matches:
            return self.matches[:limit]
        scene, solution, verdict = self.scene, self.solution, self.verdict
        return tuple(
            Match(scene.objects[row], float(confidence), scores_of(scene, solution, index) if solution else ())
            for row, confidence, index in zip(self.rows[:limit], verdict.confidence, verdict.ranked, strict=False)
        )

    def with_reasons(self, before: str = "", after: str = "") -> Decision:
        reasoning = " ".join(filter(None, (before, self.verdict.reasoning, after)))
        return replace(self, verdict=replace(self.verdict, reasoning=reasoning))

    def as_ambiguous(self, cause: str) -> Decision:
        """Keep the candidates, but make the status `ambiguous` and add the cause to the reasons."""
        return replace(self, verdict=replace(self.verdict, status=Status.AMBIGUOUS), count=None).with_reasons(
            after=cause
        )


@cache
def warm_kernels() -> None:
    """Load the compiled geometry, or compile it."""
    box = Boxes.of((0, 0, 0), (1, 1, 1))
    twins = Scene([SceneObject(id_, "box", box, box.bounds, 0.5) for id_ in range(2)])
    distinct_objects(twins, np.arange(2), twins.scores, twins.scores)
    horizontal_gap(box, box)
    box.distance_to(box.footprint)


class Reasoner:
    def __init__(self, scene: Scene, model: ImageTextModel, look_at: LookAt | None = None) -> None:
        """`look_at` takes a second look at the objects in some rows of the scene."""
        self.scene, self.evidence, self._look_at = scene, Evidence(scene, model), look_at
        self._layout = Layout(scene, self.evidence)

    def warm(self) -> None:
        """Compute now what all queries share."""
        warm_kernels()
        self.evidence.warm()
        self._layout.warm()

    def reject_unknown_landmarks(self, query: Query) -> Decision | None:
        """Return `not_found` if the query names a landmark that the scene lacks, and else None."""
        unknown = [noun_phrase(thing) for thing in query.walk() if self.evidence.lacks_landmark(thing)]
        reason = f"The map has nothing named {joined(unknown, 'or')}."
        return Decision(self.scene, Verdict(Status.NOT_FOUND, reason)) if unknown else None

    def unproven_places(self, query: Query) -> list[str]:
        """List the places that the text puts things in, but which the scene can neither find nor rule out."""
        inside = [r for part in query.walk() for r in part.relations if r.type == "inside" and not r.negated]
        places = dict.fromkeys(anchor.target for relation in inside for anchor in relation.anchors if is_place(anchor))
        unchecked = [place for place in places if place not in self.evidence.nouns.places]
        return [place for place in unchecked if not len(self.evidence.instances(lexicon()["zones"].get(place, place)))]

    def _whereabouts(self, row: int) -> str:
        """Return a sentence on the room that an object is in, or "" if it is in none."""
        room = int(self.evidence.rooms.room_of[row])
        if room < 0 or len(self.evidence.rooms.rows) < 2:
            return ""
        if self.scene.objects[room].label == UNKNOWN_ROOM and not self.scene.objects[room].name:
            return "There is one in a room that has no label."
        storey = (
            f", on storey {self.scene.objects[room].links.storey or 0}"
            if "upstairs" in self.evidence.nouns.places
            else ""
        )
        return f"There is one in {mention(self.scene.objects[room])}{storey}."

    def decide(self, query: Query, pose: Pose | None) -> Decision:
        """Solve a query. One that is tied to a landmark is tried in its vicinity first, and then in the whole map."""
        for vicinity in vicinities(self.scene, self.evidence, query):
            decision = self._decide_among(vicinity.rows, query, pose)
            if decision.solution and vicinity.settles(decision.solution, decision.verdict):
                return decision.with_reasons(
                    after=f"Only things within {vicinity.radius:.0f} m of the landmark were compared."
                )
        return self._decide_among(None, query, pose)

    def _second_looks(self, solution: Solution) -> Looks:
        """Look again at the leading candidates that a camera saw, unless their kind is clear or clearly another."""
        found, leading = solution.candidates, np.argsort(-solution.weight, kind="stable")[:MAX_SECOND_LOOKS]
        if not (self._look_at and found.cues is not None):
            return {}
        is_open = (found.presence > THIN[0]) & (found.presence < THIN[1])
        is_open &= solution.belief > CONTENDER * found.presence
        rows = [int(found.rows[at]) for at in leading if found.is_recognised(at) and is_open[at]]
        looks = zip(rows, self._look_at(rows), strict=True) if rows else ()
        return {row: look for row, look in looks if look is not None}

    def _decide_among(self, rows: Array | None, query: Query, pose: Pose | None) -> Decision:
        """Solve a query among the landmarks and these rows of the scene, or among all rows if None."""
        viewpoint, height = Viewpoint.default(self.scene, pose), float(pose.position[2]) if pose else None
        context = QueryContext(self.scene, self._layout, viewpoint, self.evidence, rows, height)
        (solution, after), rival = solve(context, query), -1
        try:
            looks, problem = self._second_looks(solution), ""
        except (MapError, ModelError) as error:
            looks, problem = {}, f"It needs a second look, which failed: {error}."
        if looks:
            solution, after = solve(context := replace(context, looks=looks), query)
        if after.was_narrowed and len(solution.candidates.rows):
            broad, _ = solve(replace(context, is_literal=False), query)
            rival = int(broad.candidates.rows[broad.weight.argmax()])
        verdict = make_verdict(self.scene, query, solution, rival)
        decision = Decision(self.scene, verdict, solution.candidates.rows[verdict.ranked].tolist(), solution, query)
        if problem:
            decision = decision.as_ambiguous(problem) if decision.rows else decision.with_reasons(after=problem)
        places = [anchor.target for r in query.relations if r.type == "inside" for anchor in r.anchors]
        is_elsewhere = verdict.refuted >= 0 and not self.evidence.nouns.places.isdisjoint(places)
        return decision.with_reasons(after=self._whereabouts(verdict.refuted)) if is_elsewhere else decision
