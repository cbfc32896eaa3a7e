"""`method=cityvg`: retrieve the top K by their captions, then take the best of M trajectories for each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cityvg_ros.errors import ModelError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.answer import Status
from cityvg_ros.grounding.reasoner import Decision
from cityvg_ros.grounding.reasons import mention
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
    def of(scene: Scene, retriever: Retriever, text: str, top_k: int, listed: int) -> Shortlist:
        found = retriever.top(text, max(top_k, listed))
        rows, cosines = [row for row, _ in found], np.array([cosine for _, cosine in found])
        return Shortlist(scene, retriever, text, rows, cosines, min(top_k, len(rows)))

    def retrieved(self) -> Decision:
        if not self.rows:
            return Decision(self.scene, Verdict(Status.NOT_FOUND, "No object in the map has a caption to retrieve."))
        weight = np.exp((self.cosines - self.cosines[0]) / COSINE_SCALE)
        reasoning = f"Best of the top {self.count} by retrieval, unconfirmed: {self._explain(0)}."
        verdict = Verdict(
            Status.AMBIGUOUS, reasoning, np.arange(len(weight)), weight / weight[: self.count].sum(), self.count
        )
        return Decision(self.scene, verdict, self.rows)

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
        best, *others = (self._explain(index, heard[index]) for index in order[:2])
        if all(some and all(one.objections for one in some) for some in heard):
            reasoning = f"The VLM rejected all of the top {self.count} by retrieval. The best is {best}."
            return Decision(self.scene, Verdict(Status.NOT_FOUND, reasoning))
        ties = int((rewards >= min(rewards.max(), UNJUDGED) - 1e-9).sum())
        is_accepted = any(one.accepts for one in heard[order[0]])
        sentences = [
            f"Best of the top {self.count} by the VLM's reward{'' if is_accepted else ', unconfirmed'}: {best}."
        ]
        lead = f"{ties - 1} more may be as good, such as" if ties > 1 else "Next:"
        sentences += [f"{lead} {other}." for other in others]
        weight = np.exp((rewards[order] - 1) / REWARD_SCALE)
        confidence = np.pad(weight / max(weight.sum(), 1), (0, len(self.rows) - self.count))
        ranked = np.concatenate([order, np.arange(self.count, len(self.rows))])
        status = Status.FOUND if is_accepted and ties == 1 else Status.AMBIGUOUS
        verdict = Verdict(status, " ".join(sentences), ranked, confidence, ties)
        return Decision(self.scene, verdict, [self.rows[index] for index in ranked])

    def _explain(self, index: int, heard: list[Trajectory] | None = None) -> str:
        row, scores = self.rows[index], [f"retrieval {self.cosines[index]:.2f}"]
        if heard:
            best, *_ = ordered = sorted(heard, key=lambda one: -one.reward)
            scores.append(f"rewards {', '.join(f'{one.reward:.2f}' for one in ordered)}")
            scores.append(", ".join(f"{stage} {word}" for stage, word in best.stages.items()))
        elif heard is not None:
            scores.append("not judged")
        return f"{mention(self.scene, row)} ({'; '.join(scores)}; caption {self.retriever.caption(row)!r})"
