"""Finds what one description means in a scene, by the configured method. `Search.decide` lists its steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from cityvg_ros.config import Config
from cityvg_ros.errors import MapError, ModelError
from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.grounding.answer import Status
from cityvg_ros.grounding.evidence import field_candidates
from cityvg_ros.grounding.evidence.attributes import COLORS, is_measure
from cityvg_ros.grounding.evidence.candidates import is_zone
from cityvg_ros.grounding.evidence.meanings import open_meanings
from cityvg_ros.grounding.evidence.second_look import SecondLook
from cityvg_ros.grounding.field_query import FieldQuery, PartMatches, find_part, is_on
from cityvg_ros.grounding.reasoner import Decision, Reasoner
from cityvg_ros.grounding.verdict import PRESENT_IF_CONFIRMED, Verdict
from cityvg_ros.grounding.vlm.shortlist import Retriever, Shortlist
from cityvg_ros.grounding.vlm.tie_break import break_tie
from cityvg_ros.grounding.vlm.vlm_judge import VlmJudge
from cityvg_ros.language.tree import COMPASS_POINTS, GROUP, ROW, SPEAKER, Parse, Query
from cityvg_ros.language.words import listed
from cityvg_ros.models.chat.calls import Patience
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import ANYTHING

if TYPE_CHECKING:
    from cityvg_ros.fields.language.search import FieldSearch

TOP_K_OUTDOORS = 8  # candidates that the VLM may be shown
TOP_K_INDOORS = 4
Review = Callable[[VlmJudge, Patience], Decision]  # asks the VLM, and returns the decision that follows
_NO_THINGS = (ANYTHING, ROW, GROUP, SPEAKER, *COMPASS_POINTS)


class Search:
    def __init__(
        self, stored: Scene, config: Config, model: ImageTextModel, field: Callable[[], FieldSearch | None],
        retriever: Callable[[], Retriever | None], second_look: SecondLook | None = None,
    ) -> None:  # fmt: skip
        self.stored, self._config, self._model, self.field, self.retriever = stored, config, model, field, retriever
        self.scene = stored.in_map_frame(config.datum)
        self.searched = self.scene.searchable()
        self._stored_searched = self.searched if stored is self.scene else stored.searchable()
        look_at = partial(second_look.at, self._stored_searched.objects) if second_look else None
        self.reasoner = Reasoner(self.searched, model, look_at)
        self.meanings = open_meanings(config.models.sentences)

    def decide(self, parsed: Parse, pose: Pose | None) -> Decision:
        """Decide a parsed description without a VLM. Nouns that are joined to labels are noted in `parsed`."""
        notes = self._join_nouns(parsed)
        decision = self._solve(parsed, pose)
        return self._refine_with_field(parsed, decision, pose).with_reasons(after=notes)

    def _join_nouns(self, parsed: Parse) -> str:
        """Replace each noun that the word lists join to no label by the label that means the same, if there is one."""
        evidence = self.reasoner.evidence
        for thing in parsed.query.walk() if self._config.method == "fused" and self.searched.objects else ():
            if (
                thing.named
                or thing.target in (*_NO_THINGS, *listed("parts"))
                or is_zone(thing)
                or evidence.named(thing)
            ):
                continue
            last = [
                w
                for w in thing.attributes[-1:]
                if not (w in COLORS or w in listed("adjectives") or is_measure(w) or " " in w)
            ]
            labels = evidence.labels_instead_of(thing.target)
            try:
                for said in (" ".join([*last, thing.target]), thing.target)[not last :]:
                    if label := self.meanings.synonym(said, labels, self._model):
                        thing.attributes = thing.attributes if said == thing.target else thing.attributes[:-1]
                        parsed.corrections[said] = thing.target = label
                        break
            except ModelError as error:
                return f"Other words for {thing.target!r} were not tried: {error}."
        return ""

    def _solve(self, parsed: Parse, pose: Pose | None) -> Decision:
        """Solve the query tree over the map's objects, or over the field's regions for method spatial_reasoner."""
        query, uses_field = parsed.query, self._config.method == "spatial_reasoner"
        if uses_field and self.field() is None:
            raise MapError("method spatial_reasoner needs a field, and the map has none; run `cityvg fields` on it")
        if not self.searched.objects:
            return self._empty_map()
        self.reasoner.evidence.prepare(query)
        if refusal := self.reasoner.reject_unknown_landmarks(query):
            return refusal
        if uses_field and (field := self._field_query()):
            return field.decide(query, field_candidates.sought(query), pose)
        return self.reasoner.decide(query, pose)

    def _refine_with_field(self, parsed: Parse, decision: Decision, pose: Pose | None) -> Decision:
        """In a camera's map, search for a part of an object, or for a kind that no object is."""
        query, verdict = parsed.query, decision.verdict
        if not (decision.solution and decision.scene is self.searched and self.searched.seen_by("camera").any()):
            return decision
        try:
            if parsed.part and (verdict.status is not Status.FOUND or query.target != parsed.part[0].target):
                part, whole = parsed.part
                look_in = partial(self._parts_on, part, whole.target)
                if found := find_part(part.target, self.reasoner.decide(whole, pose), look_in):
                    return found
                if query.target != part.target and verdict.status is not Status.NOT_FOUND:
                    return decision.as_ambiguous(f"The map does not show its {part.target!r}.")
            if verdict.lacks_kind and query in field_candidates.sought(query) and (field := self._field_query()):
                return field.find_unmapped(query, pose) or decision
        except (MapError, ModelError) as error:
            return decision.with_reasons(after=f"The field was not asked: {error}.")
        return decision

    def kind_scores(self, query: Query) -> list[tuple[SceneObject, float]]:
        """List the objects that could be the target, each with the chance that it is of that kind, wherever it lies."""
        if not self.searched.objects:
            return []
        found = self.reasoner.evidence.candidates(query)
        return [(self.searched.objects[row], float(p)) for row, p in zip(found.rows, found.presence, strict=True)]

    def _parts_on(self, part: Query, noun: str, whole: SceneObject) -> PartMatches:
        """Find a part among the objects that lie on `whole`, or else in the field."""
        found = [(thing, p) for thing, p in self.kind_scores(part) if p >= PRESENT_IF_CONFIRMED and is_on(thing, whole)]
        return found or (field.part(part, noun, whole) if (field := self._field_query()) else [])

    def _field_query(self) -> FieldQuery | None:
        search = self.field()
        return (
            FieldQuery(search, self._model, self.reasoner, self._stored_searched, self._config.datum)
            if search
            else None
        )

    def tie_break(self, text: str, parsed: Parse, decision: Decision) -> tuple[Decision, Review | None]:
        """Set up the VLM's review, which only a tie between a few of the map's own objects gets."""
        asks_for_part = parsed.part and parsed.part[0].target != parsed.query.target
        if decision.verdict.ties < 2 or decision.scene is not self.searched or asks_for_part:
            return decision, None
        if decision.verdict.ties > self._top_k:
            return decision.with_reasons(after=f"The VLM was not asked: more than {self._top_k} tie."), None
        return decision, lambda judge, patience: break_tie(judge, text, parsed, decision, patience)

    def retrieve(self, text: str, limit: int, excluded: Sequence[int] = ()) -> tuple[Decision, Review | None]:
        """Rank the objects by their captions, and set up the VLM's review of the top K."""
        if not self.scene.objects:
            return self._empty_map(), None
        if (retriever := self.retriever()) is None:
            raise MapError("method cityvg needs a retriever; open the scene with `pipeline.open_scene`")
        shortlist = Shortlist.of(self.scene, retriever, text, self._top_k, limit, excluded)
        return shortlist.retrieved(), shortlist.judged if shortlist.rows else None

    @property
    def _top_k(self) -> int:
        return self._config.top_k or (TOP_K_OUTDOORS if self.searched.is_outdoors else TOP_K_INDOORS)

    def _empty_map(self) -> Decision:
        return Decision(self.scene, Verdict(Status.NOT_FOUND, "The map is empty: it has no objects yet."))
