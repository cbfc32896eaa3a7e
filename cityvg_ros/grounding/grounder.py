"""The grounder, which answers texts about one unchanging scene. `Grounder.draft` lists its steps."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError, MapError, ModelError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.grounding.answer import Answer, Match, Status
from cityvg_ros.grounding.evidence import field_candidates
from cityvg_ros.grounding.field_query import FieldQuery, PartMatches, find_part, is_on
from cityvg_ros.grounding.reasoner import Decision, Reasoner
from cityvg_ros.grounding.reasons import last_seen, scores_of, unseen_words
from cityvg_ros.grounding.verdict import PRESENT_IF_CONFIRMED, Verdict
from cityvg_ros.grounding.vlm.shortlist import Retriever, Shortlist
from cityvg_ros.grounding.vlm.tie_break import break_tie
from cityvg_ros.grounding.vlm.vlm_judge import ViewRenderer, VlmJudge
from cityvg_ros.language.intent.utterance import Utterance, understand
from cityvg_ros.language.parser import open_parser, parse
from cityvg_ros.language.tree import Parse, Query
from cityvg_ros.language.words import warm_words
from cityvg_ros.models.chat.calls import Patience
from cityvg_ros.models.chat.client import open_chat
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.navigation.approach import Approach, ApproachPlanner, RobotState, no_edge_points
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import Scene

if TYPE_CHECKING:
    from cityvg_ros.fields.language.search import FieldSearch

MAX_TIES = 10  # tied objects that an answer lists, unless the caller sets a limit
TOP_K_OUTDOORS = 8  # candidates that the VLM may be shown
TOP_K_INDOORS = 4
Review = Callable[[Patience], Decision]  # asks the VLM, and returns the decision that follows


@dataclass(frozen=True, eq=False)
class _Request:
    """One text, how it was understood, and what its caller knows and wants."""

    text: str
    utterance: Utterance
    parsed: Parse | None  # None for method cityvg, which does not parse
    viewpoint: Pose | None
    robot_state: RobotState
    limit: int  # matches to list; 0 for those that tie
    started: float  # by `time.perf_counter`


@dataclass(frozen=True, eq=False)
class Draft:
    """The answer without the VLM, and a function that gives the final one if the VLM is to be asked."""

    answer: Answer
    review: Callable[[Patience], Answer] | None = None  # may run on any thread


class Grounder:
    def __init__(
        self,
        scene: Scene,
        config: Config,
        model: ImageTextModel | None = None,
        field: Callable[[], FieldSearch | None] = lambda: None,
        retriever: Callable[[], Retriever | None] = lambda: None,
        render_views: ViewRenderer | None = None,
        edge_points: Callable[[], Array] = no_edge_points,
    ) -> None:
        """Pass `model` to share one between scenes. It, `field` and `retriever` are used only when needed.

        A configured VLM is asked only if there is `render_views` to draw the objects for it.
        """
        self.stored, self._config, self.field, self.retriever = scene, config, field, retriever
        self.scene = scene.in_map_frame(config.datum)
        self._searched = scene = self.scene.searchable()
        self._model = model or ImageTextModel(config.models.image_text, config.device)
        self._model.check_made(scene.info.image_text_model)
        self._reasoner, self._parser = Reasoner(scene, self._model), open_parser(config)
        self.approaches = ApproachPlanner(scene, config.robot_radius, config.robot_height, edge_points)
        self._judge = VlmJudge(chat, config.vlm, render_views) if render_views and (chat := open_chat(config)) else None

    def warm(self) -> None:
        """Load the models and indexes now, so that the first query does not wait for them."""
        self.warm_scene()
        if self._config.method != "cityvg" and self.scene.info.image_text_model:
            self._model.warm_text()
        if self._judge:
            self._judge.chat.warm()
            self.warm_drawing()

    def warm_scene(self) -> None:
        """Do the part of `warm` that each new version of a map needs again."""
        self.approaches.warm()
        if self._config.method == "cityvg":
            self._shortlist("an object", 0)
        elif self._searched.objects:
            warm_words(self._reasoner.evidence.nouns)
            self._reasoner.warm()

    def warm_drawing(self) -> None:
        if self._judge and self.scene.objects:
            self._judge.render_views(self.scene.objects[self.scene.boxes.volume.argmin()])

    def ground(
        self, text: str, viewpoint: Pose | None = None, max_results: int = 0, robot_state: RobotState | None = None
    ) -> Answer:
        """Answer a text, or raise `InputError`. Left and right are seen from `viewpoint`, unless the text has one."""
        draft = self.draft(text, viewpoint, max_results, robot_state)
        return draft.review(Patience(math.inf)) if draft.review else draft.answer

    def draft(
        self, text: str, viewpoint: Pose | None = None, max_results: int = 0, robot_state: RobotState | None = None
    ) -> Draft:
        """Answer as `ground` does, but leave the VLM's review to the caller."""
        started, nouns = time.perf_counter(), self._reasoner.evidence.nouns
        if self._config.method == "cityvg":  # retrieval checks no place
            nouns = replace(nouns, places=frozenset())
        utterance = understand(text, nouns)
        if not utterance.text:
            return Draft(Answer.no_goal(text, utterance, time.perf_counter() - started))
        parsed = None if self._config.method == "cityvg" else self._parser(utterance.text, nouns)
        limit = max_results or self._config.max_results
        request = _Request(text, utterance, parsed, viewpoint, robot_state or RobotState(), limit, started)
        if parsed:
            decision = self._solve(parsed, viewpoint)
            decision = self._refine_with_field(parsed, decision, viewpoint)
            decision, review = self._prepare_tie_break(utterance.text, parsed, decision)
        else:
            decision, review = self._retrieve(utterance.text, limit)
        if not (review and (judge := self._judge)):
            return Draft(self._answer(request, decision))
        interim = self._answer(request, decision.with_reasons(after="The VLM has not answered."))
        return Draft(interim, lambda patience: self._answer(request, review(judge.bounded(patience))))

    def kind_scores(self, query: Query) -> list[tuple[SceneObject, float]]:
        """List the objects that could be the target, each with the chance that it is of that kind, wherever it lies."""
        if not self._searched.objects:
            return []
        found = self._reasoner.evidence.candidates(query)
        return [(self._searched.objects[row], float(p)) for row, p in zip(found.rows, found.presence, strict=True)]

    def _solve(self, parsed: Parse, pose: Pose | None) -> Decision:
        """Solve the query tree over the map's objects, or over the field's regions for method spatial_reasoner."""
        query, uses_field = parsed.query, self._config.method == "spatial_reasoner"
        if uses_field and self.field() is None:
            raise MapError("method spatial_reasoner needs a field, and the map has none; run `cityvg fields` on it")
        if not self._searched.objects:
            return self._empty_map()
        self._reasoner.evidence.prepare(query)
        if refusal := self._reasoner.reject_unknown_landmarks(query):
            return refusal
        if uses_field and (field := self._field_query()):
            return field.decide(query, field_candidates.sought(query), pose)
        return self._reasoner.decide(query, pose)

    def _refine_with_field(self, parsed: Parse, decision: Decision, pose: Pose | None) -> Decision:
        """In a camera's map, search for a part of an object, or for a kind that no object is."""
        query, verdict = parsed.query, decision.verdict
        if not (decision.solution and decision.scene is self._searched and self._searched.seen_by("camera").any()):
            return decision
        try:
            if parsed.part and (verdict.status is not Status.FOUND or query.target != parsed.part[0].target):
                part, whole = parsed.part
                look_in = partial(self._parts_on, part, whole.target)
                if found := find_part(part.target, self._reasoner.decide(whole, pose), look_in):
                    return found
                if query.target != part.target and verdict.status is not Status.NOT_FOUND:
                    return decision.as_ambiguous(f"The map does not show its {part.target!r}.")
            if verdict.lacks_kind and query in field_candidates.sought(query) and (field := self._field_query()):
                return field.find_unmapped(query, pose) or decision
        except (MapError, ModelError) as error:
            return decision.with_reasons(after=f"The field was not asked: {error}.")
        return decision

    def _parts_on(self, part: Query, noun: str, whole: SceneObject) -> PartMatches:
        """Find a part among the objects that lie on `whole`, or else in the field."""
        found = [(thing, p) for thing, p in self.kind_scores(part) if p >= PRESENT_IF_CONFIRMED and is_on(thing, whole)]
        return found or (field.part(part, noun, whole) if (field := self._field_query()) else [])

    def _field_query(self) -> FieldQuery | None:
        search = self.field()
        return (
            FieldQuery(search, self._model, self._reasoner, self._stored_searched, self._config.datum)
            if search
            else None
        )

    @cached_property
    def _stored_searched(self) -> Scene:
        return self._searched if self.stored is self.scene else self.stored.searchable()

    def _prepare_tie_break(self, text: str, parsed: Parse, decision: Decision) -> tuple[Decision, Review | None]:
        """Set up the VLM's review, which only a tie between a few of the map's own objects gets."""
        asks_for_part = parsed.part and parsed.part[0].target != parsed.query.target
        if not self._judge or decision.verdict.ties < 2 or decision.scene is not self._searched or asks_for_part:
            return decision, None
        if decision.verdict.ties > self._top_k:
            return decision.with_reasons(after=f"The VLM was not asked: more than {self._top_k} tie."), None
        return decision, partial(break_tie, self._judge, text, parsed, decision)

    def _retrieve(self, text: str, limit: int) -> tuple[Decision, Review | None]:
        """Rank the objects by their captions, and set up the VLM's review of the top K."""
        if not (shortlist := self._shortlist(text, limit)):
            return self._empty_map(), None
        if not self._judge:
            return shortlist.retrieved().with_reasons(after="No VLM is configured to check it."), None
        return shortlist.retrieved(), partial(shortlist.judged, self._judge) if shortlist.rows else None

    def _shortlist(self, text: str, limit: int) -> Shortlist | None:
        if not self.scene.objects:
            return None
        if (retriever := self.retriever()) is None:
            raise MapError("method cityvg needs a retriever; open the scene with `pipeline.open_scene`")
        return Shortlist.of(self.scene, retriever, text, self._top_k, limit)

    @property
    def _top_k(self) -> int:
        return self._config.top_k or (TOP_K_OUTDOORS if self._searched.is_outdoors else TOP_K_INDOORS)

    def _empty_map(self) -> Decision:
        return Decision(self.scene, Verdict(Status.NOT_FOUND, "The map is empty: it has no objects yet."))

    def _answer(self, request: _Request, decision: Decision) -> Answer:
        """Turn a decision into an answer: check its doubts, list its matches, plan the approach and give reasons."""
        decision = self._check_doubts(request, decision)
        matches = _top_matches(decision, request.limit)
        approach = Approach(None)
        if decision.verdict.status is Status.FOUND:
            approach = self.approaches.to(matches[0].object, request.robot_state, request.viewpoint)
        reasoning, ignored = self._explain(request, decision, matches, approach)
        return Answer(
            request.text, decision.verdict.status, reasoning, matches, approach.pose,
            time.perf_counter() - request.started, decision.scene.info.crs,
            request.parsed.query if request.parsed else None, request.utterance.intent, ignored,
        )  # fmt: skip

    def _check_doubts(self, request: _Request, decision: Decision) -> Decision:
        """Make a found object `ambiguous` if words that single it out were not checked, or if the text forbids it."""
        if decision.verdict.status is not Status.FOUND:
            return decision
        parsed, reasoner, best = request.parsed, self._reasoner, decision.scene.objects[decision.rows[0]]
        doubts = request.utterance.doubts_of(parsed.unused if parsed else [])
        if parsed:
            doubts += [f"Nothing shows that it is in {p!r}." for p in reasoner.unproven_places(parsed.query)]
        for text in request.utterance.avoided:
            with suppress(InputError):  # it names no object
                forbidden = reasoner.decide(parse(text, reasoner.evidence.nouns).query, None)
                if any(forbidden.scene.objects[row].id == best.id for row in forbidden.rows[: forbidden.verdict.ties]):
                    doubts.append(f"It may be what the text says to keep from: {text!r}.")
        return decision.as_ambiguous(" ".join(doubts)) if doubts else decision

    def _explain(
        self, request: _Request, decision: Decision, matches: tuple[Match, ...], approach: Approach
    ) -> tuple[str, tuple[str, ...]]:
        """Return the answer's reasons, and the words that had no effect on it."""
        utterance, parsed = request.utterance, request.parsed
        sentences = [decision.verdict.reasoning, *(parsed.remarks if parsed else ())]
        if utterance.ignored:
            sentences.append(f"Left aside: {', '.join(map(repr, utterance.ignored))}.")
        if unseen := unseen_words(decision.scene, parsed.query) if parsed else []:
            sentences.append(f"Boxes cannot show: {', '.join(map(repr, unseen))}.")
        sentences += last_seen(matches[0].object) if matches else []
        sentences += self.scene.caveats(
            decision.scene not in (self.scene, self._searched) or self._config.method == "spatial_reasoner"
        )
        sentences += [approach.remark] if approach.remark else []
        ignored = dict.fromkeys([*utterance.ignored, *utterance.unchecked, *(parsed.unused if parsed else ()), *unseen])
        return " ".join(sentences), tuple(ignored)


def _top_matches(decision: Decision, limit: int) -> tuple[Match, ...]:
    scene, verdict, solution = decision.scene, decision.verdict, decision.solution
    rows = decision.rows[: limit or min(verdict.ties, MAX_TIES)]
    return tuple(
        Match(scene.objects[row], float(confidence), scores_of(scene, solution, index) if solution else ())
        for row, confidence, index in zip(rows, verdict.confidence, verdict.ranked, strict=False)
    )
