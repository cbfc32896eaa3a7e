"""Text in, answer out, for one unchanging scene."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from cityvg_ros.config import Config
from cityvg_ros.errors import MapError, ModelError
from cityvg_ros.grounding import sighting
from cityvg_ros.grounding.answer import Answer, Match, Pose, Status
from cityvg_ros.grounding.approach import approach_pose
from cityvg_ros.grounding.embeddings import phrases
from cityvg_ros.grounding.reasoner import Decision, Reasoner
from cityvg_ros.grounding.reasons import unseen_words
from cityvg_ros.grounding.verdict import Verdict
from cityvg_ros.language.choice import open_parser
from cityvg_ros.language.tree import Query
from cityvg_ros.models.image_text import ImageTextModel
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
        decision = self._decide(parsed.query, viewpoint)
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

    def _decide(self, query: Query, pose: Pose | None) -> Decision:
        field = self.field() if (is_paper := self._config.method == "spatial_reasoner") else None
        if is_paper and field is None:
            raise MapError("method spatial_reasoner needs a field, and the map has none; run `cityvg fields` on it")
        if not self.scene.objects:
            return Decision(self.scene, Verdict(Status.NOT_FOUND, "The map is empty: it has no objects yet."))
        self._objects.evidence.prepare(query)
        if refusal := self._objects.refusal(query):
            return refusal
        if field:
            return self._in_field(field, query, sighting.sought(query), pose)
        decision = self._objects.decide(query, pose)
        if decision.verdict.status is not Status.NOT_FOUND or query not in sighting.sought(query):
            return decision
        try:
            second = self._in_field(field, query, [query], pose) if (field := self.field()) else decision
        except (MapError, ModelError) as error:
            return _remarked(decision, f"{decision.verdict.reasoning} The field was not asked: {error}.")
        return decision if second.verdict.status is Status.NOT_FOUND else second

    def _in_field(self, field: FieldSearch, query: Query, sought: list[Query], pose: Pose | None) -> Decision:
        """The sought things come from the field, and all others in the query from the map's objects."""
        asked = list(dict.fromkeys(phrases(thing)[0] for thing in sought))
        field.prepare(asked)
        regions = [region for phrase in asked for region in field.regions(phrase)]
        found = Scene(sighting.objects_of(regions, self._model.kinds, self.stored), self.stored.info)
        others = [thing for thing in query.walk() if thing not in sought]
        rows = sorted({row for thing in others for row in self._objects.evidence.candidates(thing).rows.tolist()})
        objects = found.in_map_frame(self._config.datum).objects + [self.scene.objects[row] for row in rows]
        counts = [f"{len(field.regions(p))} for {p!r} at a scale of {field.relevance(p).scale:.2f} m" for p in asked]
        summary = f"Regions in the {field.kind} field: {', '.join(counts) or 'none sought'}."
        if not objects:
            return Decision(self.scene, Verdict(Status.NOT_FOUND, summary))
        decision = Reasoner(sighting.scene_with(objects, self.scene), self._model).decide(query, pose)
        return _remarked(decision, f"{summary} {decision.verdict.reasoning}")


def _remarked(decision: Decision, reasoning: str) -> Decision:
    return replace(decision, verdict=replace(decision.verdict, reasoning=reasoning))
