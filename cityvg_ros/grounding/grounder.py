"""Text in, answer out, for one unchanging scene."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError, MapError, ModelError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.grounding.answer import Answer, Match, Status
from cityvg_ros.grounding.evidence import field_candidates
from cityvg_ros.grounding.field_query import FieldQuery, Sighted, find_part, is_on
from cityvg_ros.grounding.reasoner import Decision, Reasoner
from cityvg_ros.grounding.reasons import last_seen, scores_of, unseen_words
from cityvg_ros.grounding.verdict import PRESENT_IF_CONFIRMED, Verdict
from cityvg_ros.grounding.vlm.shortlist import Retriever, Shortlist
from cityvg_ros.grounding.vlm.tie_break import break_tie
from cityvg_ros.grounding.vlm.vlm_judge import Painter, VlmJudge
from cityvg_ros.language.intent.utterance import Utterance, understand
from cityvg_ros.language.parser import open_parser, parse
from cityvg_ros.language.tree import Parse, Query
from cityvg_ros.language.words import warm_words
from cityvg_ros.models.chat.calls import Patience
from cityvg_ros.models.chat.client import open_chat
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.navigation.approach import Approach, Approaches, Whereabouts, no_returns
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import Scene

if TYPE_CHECKING:
    from cityvg_ros.fields.language.search import FieldSearch

MAX_TIES = 10
TOP_K_OUTDOORS, TOP_K_INDOORS = 8, 4
Review = Callable[[Patience], Decision]
Approacher = Callable[[SceneObject], Approach]


@dataclass(frozen=True, eq=False)
class Draft:
    """The answer that needs no VLM, and how to get the final one if the VLM has a say."""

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
        paint: Painter | None = None,
        returns: Callable[[], Array] = no_returns,
    ) -> None:
        """Pass `model` to share one between scenes. It, `field` and `retriever` are used only when needed.

        A configured VLM is asked only if there is `paint` to show it the objects.
        """
        self.stored, self._config, self.field, self.retriever = scene, config, field, retriever
        self.scene = scene = scene.in_map_frame(config.datum)
        self._model = model or ImageTextModel(config.models.image_text, config.device)
        self._model.check_made(scene.info.image_text_model)
        self._objects, self._parse = Reasoner(scene, self._model), open_parser(config)
        self.approaches = Approaches(scene, config.robot_radius, config.robot_height, returns)
        self._judge = VlmJudge(chat, config.vlm, paint) if paint and (chat := open_chat(config)) else None

    def warm(self) -> None:
        """Load now what the first query would have to."""
        self.warm_scene()
        if self._config.method != "cityvg" and self.scene.info.image_text_model:
            self._model.warm_text()
        if self._judge:
            self._judge.chat.warm()
            self.warm_drawing()

    def warm_scene(self) -> None:
        """The part of `warm` that each new version of a map needs again."""
        self.approaches.warm()
        if self._config.method == "cityvg":
            self._shortlist("an object", 0)
        elif self.scene.objects:
            warm_words(self._objects.evidence.nouns)
            self._objects.warm()

    def warm_drawing(self) -> None:
        if self._judge and self.scene.objects:
            self._judge.paint(self.scene.objects[self.scene.boxes.volume.argmin()])

    def ground(
        self, text: str, viewpoint: Pose | None = None, max_results: int = 0, whereabouts: Whereabouts | None = None
    ) -> Answer:
        """`viewpoint` says whose left and right, unless the text does. Raises `InputError` for unusable text."""
        draft = self.draft(text, viewpoint, max_results, whereabouts)
        return draft.review(Patience(math.inf)) if draft.review else draft.answer

    def draft(
        self, text: str, viewpoint: Pose | None = None, max_results: int = 0, whereabouts: Whereabouts | None = None
    ) -> Draft:
        """The first half of `ground`, which never waits for the VLM."""
        started, limit, judge = time.perf_counter(), max_results or self._config.max_results, self._judge
        utterance = understand(text, self._objects.evidence.nouns)
        if not utterance.text:
            return Draft(Answer.no_goal(text, utterance, time.perf_counter() - started))
        if self._config.method == "cityvg":
            parsed, (decision, review) = None, self._retrieve(utterance.text, limit)
        else:
            parsed = self._parse(utterance.text, self._objects.evidence.nouns)
            decision, review = self._solve(utterance.text, parsed, viewpoint)
        approach_to = partial(self.approaches.to, whereabouts=whereabouts or Whereabouts(), viewpoint=viewpoint)

        def answer(decision: Decision) -> Answer:
            if decision.verdict.status is Status.FOUND and (doubts := self._doubts(utterance, parsed, decision)):
                decision = decision.doubted(" ".join(doubts))
            return self._answer(text, utterance, parsed, limit, started, approach_to, decision)

        if not (judge and review):
            return Draft(answer(decision))
        interim = answer(decision.explained(after="The VLM has not answered."))
        return Draft(interim, lambda patience: answer(review(judge.bounded(patience))))

    def kind_scores(self, query: Query) -> list[tuple[SceneObject, float]]:
        """The objects that could be the target, each with the chance that it is of that kind, wherever it lies."""
        found = self._objects.evidence.candidates(query)
        return [(self.scene.objects[row], float(p)) for row, p in zip(found.rows, found.presence, strict=True)]

    def _doubts(self, utterance: Utterance, parsed: Parse | None, decision: Decision) -> list[str]:
        """Sentences on what singles the thing out and was not checked, or forbids the one that was chosen."""
        doubts, best = utterance.doubts_of(parsed.unused if parsed else []), decision.scene.objects[decision.rows[0]]
        if parsed:
            doubts += [f"Nothing shows that it is in {p!r}." for p in self._objects.unproven_places(parsed.query, best)]
        for text in utterance.avoided:
            with suppress(InputError):  # it names no object
                forbidden = self._objects.decide(parse(text, self._objects.evidence.nouns).query, None)
                if any(self.scene.objects[row].id == best.id for row in forbidden.rows[: forbidden.verdict.ties]):
                    doubts.append(f"It may be what the text says to keep from: {text!r}.")
        return doubts

    def _answer(
        self,
        text: str,
        utterance: Utterance,
        parsed: Parse | None,
        limit: int,
        started: float,
        approach_to: Approacher,
        decision: Decision,
    ) -> Answer:
        scene, verdict, tree = decision.scene, decision.verdict, parsed.query if parsed else None
        rows, solution = decision.rows[: limit or min(verdict.ties, MAX_TIES)], decision.solution
        matches = tuple(
            Match(scene.objects[row], float(confidence), scores_of(scene, solution, index) if solution else ())
            for row, confidence, index in zip(rows, verdict.confidence, verdict.ranked, strict=False)
        )
        approach = approach_to(matches[0].object) if verdict.status is Status.FOUND else Approach(None)
        sentences = [verdict.reasoning, *(parsed.remarks if parsed else ())]
        if utterance.ignored:
            sentences.append(f"Left aside: {', '.join(map(repr, utterance.ignored))}.")
        if unseen := unseen_words(scene, tree) if tree else []:
            sentences.append(f"Boxes cannot show: {', '.join(map(repr, unseen))}.")
        sentences += last_seen(matches[0].object) if matches else []
        sentences += self.scene.caveats(used_field=self._config.method == "spatial_reasoner" or scene is not self.scene)
        sentences += [approach.remark] if approach.remark else []
        ignored = dict.fromkeys([*utterance.ignored, *utterance.unchecked, *(parsed.unused if parsed else ()), *unseen])
        return Answer(
            text, verdict.status, " ".join(sentences), matches, approach.pose, time.perf_counter() - started,
            scene.info.crs, tree, utterance.intent, tuple(ignored),
        )  # fmt: skip

    @property
    def _top_k(self) -> int:
        return self._config.top_k or (TOP_K_OUTDOORS if self.scene.is_outdoors else TOP_K_INDOORS)

    def _retrieve(self, text: str, limit: int) -> tuple[Decision, Review | None]:
        if not (shortlist := self._shortlist(text, limit)):
            return self._empty(), None
        if not self._judge:
            return shortlist.retrieved().explained(after="No VLM is configured to check it."), None
        return shortlist.retrieved(), partial(shortlist.judged, self._judge) if shortlist.rows else None

    def _shortlist(self, text: str, limit: int) -> Shortlist | None:
        if not self.scene.objects:
            return None
        if (retriever := self.retriever()) is None:
            raise MapError("method cityvg needs a retriever; open the scene with `pipeline.open_scene`")
        return Shortlist.of(self.scene, retriever, text, self._top_k, limit)

    def _solve(self, text: str, parsed: Parse, pose: Pose | None) -> tuple[Decision, Review | None]:
        """Only a tie between a few of the map's own objects goes to the VLM."""
        decision = self._decide(parsed, pose)
        ties, is_plain = (
            decision.verdict.ties,
            decision.scene is self.scene and not (parsed.part and parsed.part[0].target != parsed.query.target),
        )
        if not (self._judge and ties > 1 and is_plain):
            return decision, None
        if ties > self._top_k:
            return decision.explained(after=f"The VLM was not asked: more than {self._top_k} tie."), None
        return decision, partial(break_tie, self._judge, text, parsed, decision)

    def _empty(self) -> Decision:
        return Decision(self.scene, Verdict(Status.NOT_FOUND, "The map is empty: it has no objects yet."))

    def _decide(self, parsed: Parse, pose: Pose | None) -> Decision:
        query, is_paper = parsed.query, self._config.method == "spatial_reasoner"
        if is_paper and self.field() is None:
            raise MapError("method spatial_reasoner needs a field, and the map has none; run `cityvg fields` on it")
        if not self.scene.objects:
            return self._empty()
        self._objects.evidence.prepare(query)
        if refusal := self._objects.refusal(query):
            return refusal
        if is_paper and (field := self._field_query()):
            return field.decide(query, field_candidates.sought(query), pose)
        decision = self._objects.decide(query, pose)
        if not self.scene.seen_by("camera").any():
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
                return decision.doubted(f"The map does not show its {part.target!r}.")
        if verdict.lacks_kind and query in field_candidates.sought(query) and (field := self._field_query()):
            return field.uncovered(query, pose) or decision
        return decision

    def _sight_part(self, part: Query, noun: str, whole: SceneObject) -> Sighted:
        sighted = [
            (thing, p) for thing, p in self.kind_scores(part) if p >= PRESENT_IF_CONFIRMED and is_on(thing, whole)
        ]
        return sighted or (field.part(part, noun, whole) if (field := self._field_query()) else [])

    def _field_query(self) -> FieldQuery | None:
        search = self.field()
        return FieldQuery(search, self._model, self._objects, self.stored, self._config.datum) if search else None
