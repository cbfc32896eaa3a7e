"""Decides one destination of a text: by its description, by the need behind it, or among alternatives."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cityvg_ros.errors import InputError, ModelError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.grounding import choices
from cityvg_ros.grounding.answer import Match, Status
from cityvg_ros.grounding.evidence.meanings import Tiers
from cityvg_ros.grounding.reasoner import Decision
from cityvg_ros.grounding.reasons import mention, unseen_words
from cityvg_ros.grounding.search import Review, Search
from cityvg_ros.grounding.survey_query import read_for_survey
from cityvg_ros.grounding.verdict import Verdict
from cityvg_ros.language.intent.needs import Need, Wording
from cityvg_ros.language.intent.quantities import Quantity
from cityvg_ros.language.intent.utterance import Utterance
from cityvg_ros.language.parser import Parser, parse
from cityvg_ros.language.phrasing import indefinite, joined, sentence, singular
from cityvg_ros.language.tree import Parse, Query
from cityvg_ros.language.words import noun_of
from cityvg_ros.navigation.approach import ApproachPlanner, RobotState
from cityvg_ros.scene.model.objects import FIRST_REGION_ID, SceneObject
from cityvg_ros.scene.model.vocabulary import ANYTHING, vocabulary


@dataclass(frozen=True, eq=False)
class Request:
    """One destination of a text, and what its caller knows and wants."""

    text: str  # the whole
    step: int  # which of its destinations this is
    utterance: Utterance  # of that one
    viewpoint: Pose | None
    robot_state: RobotState
    limit: int  # matches to list; 0 for those that tie
    excluded: tuple[int, ...]

    @property
    def start(self) -> Array | None:
        """Where the way begins, if that is known."""
        if self.robot_state.robot is None and self.viewpoint:
            return self.viewpoint.position
        return self.robot_state.robot


@dataclass(frozen=True, eq=False)
class Outcome:
    decision: Decision  # before its doubts are weighed
    parsed: Parse | None = None  # None for method cityvg, and for a need that nothing serves
    review: Review | None = None
    doubts: tuple[str, ...] = ()  # sentences on why it cannot be `found`
    unchecked: tuple[str, ...] = ()  # the words behind those


@dataclass(frozen=True, eq=False)
class Destinations:
    search: Search
    parser: Parser | None  # None for method cityvg, which does not parse
    approaches: ApproachPlanner
    has_judge: bool

    def decide(self, request: Request) -> Outcome | None:
        """Return None if the utterance has no goal."""
        utterance, need = request.utterance, request.utterance.need
        if utterance.others:
            return self._either(request)
        if utterance.quantity is Quantity.ANY and utterance.avoided:
            request = replace(request, excluded=(*request.excluded, *set().union(*self._forbidden(request).values())))
        if need and need.wording is Wording.PURPOSE:
            served = self._serve(request, need)
            return served and replace(served, doubts=(*utterance.doubts, *served.doubts))
        try:
            outcome = self._find(request) if utterance.text else None
        except InputError:  # it names no object, but may hint at a need
            if served := self._serve_hint(request):
                return served
            raise
        return outcome if outcome and self._is_settled(outcome) else self._serve_hint(request) or outcome

    def weighed(self, request: Request, outcome: Outcome) -> Decision:
        """Make a found thing `ambiguous` if words that single it out were not checked, or if the text forbids it."""
        decision, doubts = outcome.decision, list(outcome.doubts)
        if decision.verdict.status is not Status.FOUND:
            return decision
        for text, ids in self._forbidden(request).items():
            if decision.top(1)[0].object.id in ids:
                doubts.append(f"It may be what the text says to keep from: {text!r}.")
        return decision.as_ambiguous(" ".join(doubts)) if doubts else decision

    def _forbidden(self, request: Request) -> dict[str, set[int]]:
        """Return the ids that each phrase to keep from may mean. A room means all that is in it too."""
        reasoner, forbidden = self.search.reasoner, {}
        for text in request.utterance.avoided:
            with suppress(InputError):  # it names no object
                decision = reasoner.decide(parse(text, reasoner.evidence.nouns).query, None)
                rows = decision.rows[: decision.verdict.ties]
                if reasoner.scene.is_room[rows].any():
                    rows += np.flatnonzero(np.isin(reasoner.evidence.rooms.room_of, rows)).tolist()
                forbidden[text] = set(reasoner.scene.table.ids[rows].tolist())
        return forbidden

    def _find(self, request: Request) -> Outcome:
        """Find the thing or things that an utterance describes."""
        utterance, search, review = request.utterance, self.search, None
        if not self.parser:
            return self._retrieve(request)
        parsed = self.parser(utterance.text, search.reasoner.evidence.nouns)
        if search.searched.is_aerial:
            labels, is_set = search.reasoner.evidence.nouns.labels, utterance.quantity is Quantity.ALL
            parsed.query = read_for_survey(parsed.query, utterance.text, labels, is_set)
        for query in (parsed.query, *(parsed.part or ())[:1]):
            query.excluded = request.excluded
        if utterance.quantity is Quantity.ALL:
            _except_from_the_set(parsed.query)
        decision = search.decide(parsed, request.viewpoint)
        if utterance.quantity is Quantity.ANY:
            decision = choices.any_one(decision, partial(self._nearest_first, request))
        elif utterance.quantity is Quantity.ALL:
            decision = choices.all_of(decision, utterance)
        elif utterance.quantity is Quantity.ROOM and decision.scene is search.searched and decision.rows:
            decision = choices.room_of(decision, search.reasoner.evidence.rooms.room_of)
        elif self.has_judge:
            decision, review = search.tie_break(utterance.text, parsed, decision)
        doubts = (*utterance.doubts_of(parsed.unused), *self._on_places(parsed.query))
        unchecked = [*parsed.unused, *unseen_words(search.searched, parsed.query)]
        if utterance.quantity in (Quantity.ANY, Quantity.ALL) and unchecked and not doubts:  # "how many beds are free"
            doubts = (f"The words {joined([*map(repr, unchecked)])} may rule some out.",)
        return Outcome(decision, parsed, review, doubts, utterance.unchecked)

    def _retrieve(self, request: Request) -> Outcome:
        utterance = request.utterance
        decision, review = self.search.retrieve(utterance.text, request.limit, request.excluded)
        if utterance.quantity in (Quantity.ALL, Quantity.ROOM):
            return Outcome(decision.with_reasons(after="Retrieval only ranks single things, so it cannot answer this."))
        if not self.has_judge and decision.rows:
            decision = decision.with_reasons(after="No VLM is configured to check it.")
        return Outcome(decision, None, review, utterance.doubts, utterance.unchecked)

    def _on_places(self, query: Query) -> list[str]:
        return [f"Nothing shows that it is in {place!r}." for place in self.search.reasoner.unproven_places(query)]

    def _is_settled(self, outcome: Outcome) -> bool:
        """Tell whether the words name a thing, found or not, so that they hint at no need."""
        noun, labels = outcome.parsed.query.target if outcome.parsed else "", self.search.reasoner.evidence.nouns.labels
        return outcome.decision.verdict.status is Status.FOUND or bool(vocabulary().covered_by(noun)) or noun in labels

    def _serve_hint(self, request: Request) -> Outcome | None:
        with suppress(ModelError):  # the words as they stand then decide
            return self._serve(request, request.utterance.need) if request.utterance.need else None
        return None

    def _serve(self, request: Request, need: Need) -> Outcome | None:
        """Find the nearest of the things that serve a need best. Return None if a mere hint is at no known need."""
        search, nouns, where = self.search, self.search.reasoner.evidence.nouns, f" {need.place}".rstrip()
        strange = [noun for noun in nouns.labels if not vocabulary().covered_by(noun)]
        tiers = search.meanings.serving(need, strange)
        if not tiers:
            verdict = Verdict(Status.NOT_FOUND, "Nothing in the map is known to serve for that.")
            return Outcome(Decision(search.scene, verdict)) if need.wording is Wording.PURPOSE else None
        place = parse(f"the {tiers[0][0]}{where}", nouns) if where else Parse(Query(""))  # each noun takes its turn
        if not (served := self._best_tier(request, tiers, place.query)):
            wanted = joined([indefinite(noun) for tier in tiers for noun in tier], "or")
            none = "no other" if request.excluded else "none"
            verdict = Verdict(Status.NOT_FOUND, f"That needs {wanted}, and the map shows {none}{where}.")
            return Outcome(Decision(search.scene, verdict))
        options, why = self._nearest_first(request, choices.distinct(list(served)))
        reasoning = sentence(f"the {singular(served[options[0]].target)}{where} will serve for that")
        reasoning += f" Of {len(options)} things that do, this one is {why}." if len(options) > 1 else ""
        decision = Decision(search.searched, Verdict(Status.FOUND, reasoning, ties=1), matches=tuple(options))
        return Outcome(decision, replace(place, query=served[options[0]]), doubts=tuple(self._on_places(place.query)))

    def _best_tier(self, request: Request, tiers: Tiers, place: Query) -> dict[Match, Query]:
        """Return the things of the first tier that has a listed one, or else any, each with the query that found it."""
        unlisted: dict[Match, Query] = {}
        for tier in tiers if self.search.searched.objects else ():
            served: dict[Match, Query] = {}
            for query in (replace(place, target=noun, excluded=request.excluded) for noun in tier):
                decision = self.search.reasoner.decide(query, request.viewpoint)
                matches = choices.matches_of(decision, choices.fitting(decision))
                served |= {match: query for match in matches if _serves_as(query.target, match.object)}
            if any(match.object.id < FIRST_REGION_ID for match in served):
                return served
            unlisted = unlisted or served
        return unlisted

    def _either(self, request: Request) -> Outcome:
        """Go to the nearest of the alternatives that are found, and list the others after it."""
        found, missed, notes = dict[Match, Outcome](), list[Outcome](), []
        for utterance in (replace(request.utterance, others=()), *request.utterance.others):
            outcome = self.decide(part := replace(request, utterance=utterance))
            decision = self.weighed(part, outcome) if outcome else None
            if outcome and decision and decision.verdict.status is Status.FOUND:
                found[decision.top(1)[0]] = outcome
                continue
            missed += [Outcome(decision, outcome.parsed)] if outcome and decision else []
            notes.append(f"As for {utterance.said!r}: {decision.verdict.reasoning if decision else utterance.reason}")
        if not found:
            best = max(missed, key=lambda outcome: outcome.decision.verdict.status is Status.AMBIGUOUS)
            verdict = replace(best.decision.verdict, reasoning=" ".join(notes))
            return replace(best, decision=replace(best.decision, verdict=verdict))
        (options, why), named = self._nearest_first(request, list(found)), [mention(match.object) for match in found]
        lead = f"{joined(named, 'or')} will do" + (f", and {mention(options[0].object)} is {why}" if named[1:] else "")
        verdict = Verdict(Status.FOUND, " ".join([sentence(lead), *notes]), ties=len(options))
        return Outcome(Decision(self.search.searched, verdict, matches=tuple(options)), found[options[0]].parsed)

    def _nearest_first(self, request: Request, options: list[Match]) -> tuple[list[Match], str]:
        def has_way(thing: SceneObject) -> bool:
            return self.approaches.to(thing, request.robot_state, request.viewpoint).pose is not None

        return choices.nearest_first(options, request.start, has_way)


def _serves_as(noun: str, thing: SceneObject) -> bool:
    """A crib is a bed, but none for the speaker to sleep in."""
    words, label = vocabulary(), noun_of(thing.label)
    return not words.trait(label, "special") or words.kind_of(label) == words.kind_of(noun)


def _except_from_the_set(query: Query) -> None:
    """In "what is on the table other than apples", the exception is to the things, and not to the table."""
    for anchor in [anchor for relation in query.relations for anchor in relation.anchors if query.target == ANYTHING]:
        query.relations += [relation for relation in anchor.relations if relation.type == "except"]
        anchor.relations = [relation for relation in anchor.relations if relation.type != "except"]
