"""The grounder, which answers texts about one unchanging scene. `Grounder.draft` lists its steps."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError, ModelError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import Pose
from cityvg_ros.grounding.answer import Answer, Match, Status
from cityvg_ros.grounding.asking_back import MAX_CANDIDATES, question_about
from cityvg_ros.grounding.destination import Destinations, Outcome, Request
from cityvg_ros.grounding.evidence.second_look import SecondLook
from cityvg_ros.grounding.reasoner import Decision
from cityvg_ros.grounding.reasons import last_seen, mention, unseen_words
from cityvg_ros.grounding.search import Search
from cityvg_ros.grounding.vlm.shortlist import Retriever
from cityvg_ros.grounding.vlm.vlm_judge import ViewRenderer, VlmJudge
from cityvg_ros.language.dialogue import with_reply, without_contrast
from cityvg_ros.language.intent.paraphrases import in_survey_words
from cityvg_ros.language.intent.quantities import Quantity
from cityvg_ros.language.intent.utterance import Intent, Utterance, understand
from cityvg_ros.language.parser import open_parser
from cityvg_ros.language.phrasing import joined, ordinal, singular
from cityvg_ros.language.tree import check_text
from cityvg_ros.language.words import noun_of, warm_words
from cityvg_ros.models.chat.calls import Patience
from cityvg_ros.models.chat.client import open_chat
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.navigation.approach import Approach, ApproachPlanner, RobotState, no_edge_points
from cityvg_ros.navigation.terrain import Terrain
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import Scene

if TYPE_CHECKING:
    from cityvg_ros.fields.language.search import FieldSearch

MAX_TIES = 10  # tied objects that an answer lists, unless the caller sets a limit
MAX_STEPS = 12  # destinations in one text


@dataclass(frozen=True, eq=False)
class Draft:
    """The answer without the VLM, and a function that gives the final one if the VLM is to be asked."""

    answer: Answer
    review: Callable[[Patience], Answer] | None = None  # may run on any thread

    def finished(self, patience: Patience) -> Answer:
        return self.review(patience) if self.review else self.answer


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
        second_look: SecondLook | None = None,
        points_in: Callable[[Array], Array] | None = None,
    ) -> None:
        """Pass `model` to share one between scenes. It, `field` and `retriever` are used only when needed.

        A configured VLM is asked only if there is `render_views` to draw the objects for it. `points_in` gives the
        map's points within (2, 2) bounds, by which the ground outdoors is judged.
        """
        self._config, self._model = config, model or ImageTextModel(config.models.image_text, config.device)
        self._model.check_made(scene.info.image_text_model)
        self._search = search = Search(scene, config, self._model, field, retriever, second_look)
        self.stored, self.scene, self.field, self.retriever = scene, search.scene, field, retriever
        self.kind_scores, self._reasoner, self._second_look = search.kind_scores, search.reasoner, second_look
        terrain = Terrain(points_in, config.robot_slope, config.robot_step) if points_in else None
        self.approaches = ApproachPlanner(
            search.searched, config.robot_radius, config.robot_height, edge_points, terrain
        )
        self._judge = VlmJudge(chat, config.vlm, render_views) if render_views and (chat := open_chat(config)) else None
        parser = None if config.method == "cityvg" else open_parser(config)
        self._destinations = Destinations(search, parser, self.approaches, self._judge is not None)

    def warm(self) -> None:
        """Load the models and indexes now, so that the first query does not wait for them."""
        self.warm_scene()
        with suppress(ModelError):  # only some queries need it, and they will say why it is missing
            self._search.meanings.warm()
        if self._config.method != "cityvg" and self.scene.info.image_text_model:
            self._model.warm_text()
        if self._judge:
            self._judge.chat.warm()
            self.warm_drawing()

    def warm_scene(self) -> None:
        """Do the part of `warm` that each new version of a map needs again."""
        self.approaches.warm()
        if self._config.method == "cityvg":
            self._search.retrieve("an object", 0)
        elif self._search.searched.objects:
            warm_words(self._reasoner.evidence.nouns)
            self._reasoner.warm()
            if self._second_look and len(self.scene.hypotheses):
                with suppress(ModelError):  # only some queries need it, and they will say why it is missing
                    self._second_look.warm()

    def warm_drawing(self) -> None:
        if self._judge and self.scene.objects:
            self._judge.render_views(self.scene.objects[self.scene.boxes.volume.argmin()])

    def ground(
        self, text: str, viewpoint: Pose | None = None, max_results: int = 0, robot_state: RobotState | None = None,
        exclude: Sequence[int] = (),
    ) -> Answer:  # fmt: skip
        """Answer a text, or raise `InputError`. Left and right are seen from `viewpoint`, unless the text has one.

        The things whose ids are in `exclude` are not the first destination.
        """
        return self.draft(text, viewpoint, max_results, robot_state, exclude).finished(Patience(math.inf))

    def draft(
        self, text: str, viewpoint: Pose | None = None, max_results: int = 0, robot_state: RobotState | None = None,
        exclude: Sequence[int] = (),
    ) -> Draft:  # fmt: skip
        """Answer as `ground` does, but leave the VLM's review to the caller."""
        started, excluded = time.perf_counter(), _checked_ids(exclude)
        meant = self._without_contrast(text, excluded) if excluded else text
        utterances, limit = self._understand(meant), max_results or self._config.max_results
        request, drafts = Request(meant, 0, utterances[0], viewpoint, robot_state or RobotState(), limit, excluded), []
        for step, utterance in enumerate(utterances):
            drafts.append(self._draft_step(request := replace(request, step=step, utterance=utterance)))
            request = _after(request, drafts[-1].answer)
        answer = _as_one(text, [draft.answer for draft in drafts], started)
        if not any(draft.review for draft in drafts):
            return Draft(answer)
        return Draft(answer, lambda patience: _as_one(text, [draft.finished(patience) for draft in drafts], started))

    def _understand(self, text: str) -> list[Utterance]:
        """Read a text's destinations, in order."""
        nouns = self._reasoner.evidence.nouns
        if self._config.method == "cityvg":  # retrieval checks no place
            nouns = replace(nouns, places=frozenset())
        if self._search.searched.is_aerial:
            check_text(text)
            text = in_survey_words(text, nouns.names)
        first = understand(text, nouns)
        if (count := sum(1 + len(step.others) for step in (first, *first.later))) > MAX_STEPS:
            raise InputError(f"the query has {count} destinations; the limit is {MAX_STEPS}")
        return [first, *first.later]

    def _without_contrast(self, text: str, excluded: tuple[int, ...]) -> str:
        check_text(text)
        scene = self._search.searched
        last = [scene.objects[row] for row in np.flatnonzero(scene.table.ids == np.uint64(excluded[-1]))]
        return without_contrast(text, noun_of(last[0].label) if last else "")

    def _draft_step(self, request: Request) -> Draft:
        try:
            outcome = self._destinations.decide(request)
        except InputError as error:
            if not request.step:
                raise
            return Draft(Answer.error(request.utterance.said, error))
        if outcome is None:
            return Draft(Answer.no_goal(request.utterance.said, request.utterance))
        if not ((review := outcome.review) and (judge := self._judge)):
            return Draft(self._answer(request, outcome))
        interim = replace(outcome, decision=outcome.decision.with_reasons(after="The VLM has not answered."))
        # A question is found by solving, which only the grounder's own thread may do.
        answer = self._answer(request, interim)

        def reviewed(patience: Patience) -> Answer:
            final = replace(outcome, decision=review(judge, judge.bounded(patience)))
            return self._answer(request, final, answer.question)

        return Draft(answer, reviewed)

    def _answer(self, request: Request, outcome: Outcome, question: str = "") -> Answer:
        """Turn a decision into an answer: weigh its doubts, plan the approach or ask back, and give reasons."""
        decision, utterance = self._destinations.weighed(request, outcome), request.utterance
        verdict, approach = decision.verdict, Approach(None)
        matches = decision.top(decision.count or request.limit or min(verdict.ties, MAX_TIES))
        if verdict.status is Status.FOUND:
            approach, question = self.approaches.to(matches[0].object, request.robot_state, request.viewpoint), ""
        elif verdict.status is Status.AMBIGUOUS:
            question = question or self._question(request, outcome, decision)
        reasoning, ignored = self._explain(request, replace(outcome, decision=decision), matches, approach)
        intent = Intent.ASK if utterance.intent is Intent.ASK else Intent.GO  # a hint at a need began with none
        return Answer(
            utterance.said, verdict.status, reasoning, matches, approach.pose, 0.0, decision.scene.info.crs,
            outcome.parsed.query if outcome.parsed else None, intent, ignored, decision.count,
            question=question if verdict.status is Status.AMBIGUOUS else "",
        )  # fmt: skip

    def _question(self, request: Request, outcome: Outcome, decision: Decision) -> str:
        """Ask what tells the candidates apart. For a set or a room, they are the anchors."""
        if request.utterance.quantity is Quantity.ALL and decision.solution:
            return "Which ones do you mean?"
        things = [match.object for match in decision.top(min(decision.verdict.ties, MAX_CANDIDATES + 1))]
        is_anchor, noun = bool(decision.query and not decision.solution), "one"
        if outcome.parsed and (is_anchor or request.step or request.utterance.later):  # "one" could be either noun
            query = outcome.parsed.query
            noun = singular(next((r.anchors[0] for r in query.relations if r.anchors and is_anchor), query).target)

        def leads_to(reply: str, thing: SceneObject) -> bool:
            if self._config.method != "fused" or self._config.parser.kind != "rules":
                return True  # each try would cost a call of a model
            with suppress(InputError, IndexError):
                retry = replace(request, utterance=self._understand(with_reply(request.text, reply))[request.step])
                again = self._destinations.decide(retry)
                if again and self._destinations.weighed(retry, again).verdict.status is Status.FOUND:
                    (best,) = again.decision.top(1)
                    return thing in (
                        best.anchors if is_anchor or retry.utterance.quantity is Quantity.ROOM else [best.object]
                    )
            return False

        return question_about(self._search.searched, self._reasoner.evidence, things, leads_to, noun)

    def _explain(
        self, request: Request, outcome: Outcome, matches: tuple[Match, ...], approach: Approach
    ) -> tuple[str, tuple[str, ...]]:
        """Return the answer's reasons, and the words that had no effect on it."""
        utterance, parsed, decision = request.utterance, outcome.parsed, outcome.decision
        sentences = [decision.verdict.reasoning, *(parsed.remarks if parsed else ())]
        if utterance.ignored:
            sentences.append(f"The words {joined([*map(repr, utterance.ignored)])} were left aside.")
        if unseen := unseen_words(decision.scene, parsed.query) if parsed else []:
            sentences.append(f"The map has no pictures to show what is {joined(unseen, 'or')}.")
        sentences += last_seen(matches[0].object) if matches and decision.count is None else []
        sentences += self.scene.caveats(
            decision.scene not in (self.scene, self._search.searched) or self._config.method == "spatial_reasoner"
        )
        sentences += [approach.remark] if approach.remark else []
        ignored = dict.fromkeys([*utterance.ignored, *outcome.unchecked, *(parsed.unused if parsed else ()), *unseen])
        return " ".join(sentences), tuple(ignored)


def _checked_ids(ids: Sequence[int]) -> tuple[int, ...]:
    if wrong := [id_ for id_ in ids if not 0 <= id_ < 2**64]:
        raise InputError(f"{wrong[0]} cannot be excluded: an id is from 0 to 2^64 - 1")
    return tuple(map(int, ids))


def _after(request: Request, answer: Answer) -> Request:
    """Return the request for the next destination, which starts where this one ends."""
    if not answer.approach:
        return replace(request, excluded=())
    return replace(request, excluded=(), robot_state=replace(request.robot_state, robot=answer.approach.position))


def _as_one(text: str, steps: list[Answer], started: float) -> Answer:
    """Make the first destination's answer that of the whole text. Its reasons say what becomes of the others."""
    answer = replace(steps[0], query=text, seconds=time.perf_counter() - started)
    if len(steps) == 1:
        return answer
    later = [
        f"Then comes {mention(step.matches[0].object)}."
        if step.status is Status.FOUND
        else f"The {ordinal(at)} step is not settled. {step.reasoning}"
        for at, step in enumerate(steps[1:], 2)
    ]
    return replace(answer, reasoning=" ".join([answer.reasoning, *later]), steps=tuple(steps))
