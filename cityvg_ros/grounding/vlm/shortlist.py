"""`method=cityvg`: retrieve the top K by their captions, then take the best of M trajectories for each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cityvg_ros.errors import ModelError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.answer import Match, Score, Status
from cityvg_ros.grounding.reasoner import Decision
from cityvg_ros.grounding.verdict import Verdict
from cityvg_ros.grounding.vlm.vlm_judge import Trajectory, VlmJudge
from cityvg_ros.models.chat.calls import Patience
from cityvg_ros.scene.model.scene import Scene

COSINE_SCALE = 0.05  # the lead in cosine that makes one candidate e times as likely as another
REWARD_SCALE = 0.1  # the same lead in reward
UNJUDGED = 0.999  # in place of a reward: behind what the VLM accepted, ahead of what it found fault with


class Retriever(Protocol):
    def top(self, text: str, count: int) -> list[tuple[int, float]]:
        """Return rows of the scene with their scores, which are about cosines, best first."""

    def caption(self, row: int) -> str: ...


@dataclass(frozen=True, eq=False)
class Shortlist:
    scene: Scene
    retriever: Retriever
    text: str
    rows: list[int]  # best first; may run past the candidates, to fill a long answer
    cosines: Array
    count: int  # of the candidates

    @staticmethod
    def of(
        scene: Scene, retriever: Retriever, text: str, top_k: int, listed: int, excluded: Sequence[int] = ()
    ) -> Shortlist:
        found = retriever.top(text, (count := max(top_k, listed)) + len(excluded))
        found = [(row, cosine) for row, cosine in found if scene.objects[row].id not in excluded][:count]
        rows, cosines = [row for row, _ in found], np.array([cosine for _, cosine in found])
        return Shortlist(scene, retriever, text, rows, cosines, min(top_k, len(rows)))

    def retrieved(self) -> Decision:
        if not self.rows:
            return Decision(self.scene, Verdict(Status.NOT_FOUND, "No object in the map has a caption to retrieve."))
        weight = np.exp((self.cosines - self.cosines[0]) / COSINE_SCALE)
        reasoning = f"This is the closest by retrieval, and is unconfirmed. {self._caption(0)}"
        verdict = Verdict(
            Status.AMBIGUOUS, reasoning, np.arange(len(weight)), weight / weight[: self.count].sum(), self.count
        )
        return self._decision(verdict, [])

    def judged(self, judge: VlmJudge, patience: Patience) -> Decision:
        """Rank the candidates by their best reward (CityVG's Algorithm 1). Equal ones keep the order of retrieval."""
        things = [self.scene.objects[row] for row in self.rows[: self.count]]
        draws = [(thing, sample) for thing in things for sample in range(judge.settings.trajectories)]
        heard: dict[int, list[Trajectory]] = {thing.id: [] for thing in things}
        failures: list[ModelError] = []
        for thing, outcome in judge.ask(self.text, draws, patience):
            if isinstance(outcome, ModelError):
                failures.append(outcome)
            else:
                heard[thing.id].append(outcome)
        note = f"The VLM failed in {len(failures)} of {len(draws)} calls: {failures[0]}." if failures else ""
        decision = self._selected(list(heard.values())) if len(failures) < len(draws) else self.retrieved()
        return decision.with_reasons(after=note)

    def _selected(self, heard: list[list[Trajectory]]) -> Decision:
        rewards = np.array([max((one.reward for one in some), default=UNJUDGED) for some in heard])
        order = np.argsort(-rewards, kind="stable")
        if all(some and all(one.objections for one in some) for some in heard):
            reasoning = f"The VLM rejected all of the top {self.count} by retrieval."
            return Decision(self.scene, Verdict(Status.NOT_FOUND, reasoning))
        ties = int((rewards >= min(rewards.max(), UNJUDGED) - 1e-9).sum())
        is_accepted = any(one.accepts for one in heard[order[0]])
        verb = "accepted this one" if is_accepted else "found least against this one, which is unconfirmed"
        sentences = [f"Of the top {self.count} by retrieval, the VLM {verb}.", self._caption(order[0])]
        sentences += [f"{ties - 1} more may be as good."] if ties > 1 else []
        weight = np.exp((rewards[order] - 1) / REWARD_SCALE)
        confidence = np.pad(weight / max(weight.sum(), 1), (0, len(self.rows) - self.count))
        ranked = np.concatenate([order, np.arange(self.count, len(self.rows))])
        status = Status.FOUND if is_accepted and ties == 1 else Status.AMBIGUOUS
        verdict = Verdict(status, " ".join(sentences), ranked, confidence, ties)
        return self._decision(verdict, heard)

    def _caption(self, index: int) -> str:
        return f"Its caption is {self.retriever.caption(self.rows[index])!r}."

    def _decision(self, verdict: Verdict, heard: list[list[Trajectory]]) -> Decision:
        """Score each match by its cosine, and by the reward of each of its trajectories, the best first."""
        matches = []
        for index, confidence in zip(verdict.ranked.tolist(), verdict.confidence.tolist(), strict=True):
            scores = [Score("retrieval", float(self.cosines[index]))]
            for one in sorted(heard[index], key=lambda one: -one.reward) if index < len(heard) else ():
                stages = ", ".join(f"{stage} {word}" for stage, word in one.stages.items())
                scores.append(Score(f"reward ({stages})", one.reward))
            matches.append(Match(self.scene.objects[self.rows[index]], confidence, tuple(scores)))
        return Decision(self.scene, verdict, [self.rows[index] for index in verdict.ranked], matches=tuple(matches))
