"""Text in, answer out, for one unchanging scene."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from cityvg_ros.config import Config
from cityvg_ros.errors import MapError, ModelError
from cityvg_ros.grounding import sighting
from cityvg_ros.grounding.answer import Answer, Match, Pose, Status
from cityvg_ros.grounding.approach import approach_pose
from cityvg_ros.grounding.fieldwork import Fieldwork
from cityvg_ros.grounding.parts import Sighted, find_part, is_on
from cityvg_ros.grounding.reasoner import Decision, Reasoner
from cityvg_ros.grounding.reasons import unseen_words
from cityvg_ros.grounding.verdict import PRESENT_IF_CONFIRMED, Verdict
from cityvg_ros.language.choice import open_parser
from cityvg_ros.language.tree import Parse, Query
from cityvg_ros.models.image_text import ImageTextModel
from cityvg_ros.scene.objects import SceneObject
from cityvg_ros.scene.scene import Scene

if TYPE_CHECKING:
    from cityvg_ros.fields.search import FieldSearch

MAX_TIES = 10


class Grounder:
    def __init__(
        self,
        scene: Scene,
        config: Config,
        model: ImageTextModel | None = None,
        field: Callable[[], FieldSearch | None] = lambda: None,
    ) -> None:
        """Pass `model` to share one between scenes. It loads only if needed, and only then is `field` called."""
        self.stored, self._config, self.field = scene, config, field
        self.scene = scene = scene.in_map_frame(config.datum)
        self._model = model or ImageTextModel(config.models.image_text, config.device)
        self._model.check_made(scene.info.image_text_model)
        self._objects, self._parse = Reasoner(scene, self._model), open_parser(config)

    def warm(self) -> None:
        """Load now what the first query with an attribute would have to."""
        if self.scene.info.image_text_model:
            self._model.warm_text()

    def ground(self, text: str, viewpoint: Pose | None = None, max_results: int = 0) -> Answer:
        """`viewpoint` says whose left and right, unless the text does. Raises `InputError` for unusable text."""
        started = time.perf_counter()
        parsed = self._parse(text, self._objects.evidence.nouns)
        decision = self._decide(parsed, viewpoint)
        scene, verdict = decision.scene, decision.verdict
        rows = decision.rows[: max_results or self._config.max_results or min(verdict.ties, MAX_TIES)]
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

    def _decide(self, parsed: Parse, pose: Pose | None) -> Decision:
        query, is_paper = parsed.query, self._config.method == "spatial_reasoner"
        if is_paper and self.field() is None:
            raise MapError("method spatial_reasoner needs a field, and the map has none; run `cityvg fields` on it")
        if not self.scene.objects:
            return Decision(self.scene, Verdict(Status.NOT_FOUND, "The map is empty: it has no objects yet."))
        self._objects.evidence.prepare(query)
        if refusal := self._objects.refusal(query):
            return refusal
        if is_paper and (field := self._fieldwork()):
            return field.decide(query, sighting.sought(query), pose)
        decision = self._objects.decide(query, pose)
        if not self.scene.is_mapped.any():
            return decision
        try:
            return self._looked_closer(parsed, decision, pose)
        except (MapError, ModelError) as error:
            return decision.explained(after=f"The field was not asked: {error}.")

    def _looked_closer(self, parsed: Parse, decision: Decision, pose: Pose | None) -> Decision:
        """For a part of a thing, or for a kind of thing that no object is."""
        query, verdict = parsed.query, decision.verdict
        if parsed.part and (verdict.status is not Status.FOUND or query.target != parsed.part[0].target):
            part, whole = parsed.part
            sighted = partial(self._sight_part, part, whole.target)
            if found := find_part(part.target, self._objects.decide(whole, pose), sighted):
                return found
            if query.target != part.target and verdict.status is not Status.NOT_FOUND:
                unsure = replace(decision, verdict=replace(verdict, status=Status.AMBIGUOUS))
                return unsure.explained(after=f"The map does not show its {part.target!r}.")
        if verdict.lacks_kind and query in sighting.sought(query) and (field := self._fieldwork()):
            second = field.decide(query, [query], pose)
            return decision if second.verdict.status is Status.NOT_FOUND else second
        return decision

    def _sight_part(self, part: Query, noun: str, whole: SceneObject) -> Sighted:
        candidates = self._objects.evidence.candidates(part)
        sighted = [
            (self.scene.objects[row], float(p)) for row, p in zip(candidates.rows, candidates.presence, strict=True)
        ]
        sighted = [
            (thing, presence) for thing, presence in sighted if presence >= PRESENT_IF_CONFIRMED and is_on(thing, whole)
        ]
        return sighted or (field.part(part, noun, whole) if (field := self._fieldwork()) else [])

    def _fieldwork(self) -> Fieldwork | None:
        search = self.field()
        return Fieldwork(search, self._model, self._objects, self.stored, self._config.datum) if search else None
