"""The default method's use of a VLM: to break a tie, if its trajectories agree with one another and with the solver."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import permutations

import numpy as np

from cityvg_ros.errors import ModelError
from cityvg_ros.grounding.answer import Status
from cityvg_ros.grounding.reasoner import Decision
from cityvg_ros.grounding.spatial.solution import Solution
from cityvg_ros.grounding.verdict import DOUBTFUL, LIKELY, REFUTED
from cityvg_ros.grounding.vlm.vlm_judge import Trajectory, VlmJudge
from cityvg_ros.language.phrasing import ordinal
from cityvg_ros.language.tree import Parse
from cityvg_ros.models.chat.calls import Patience
from cityvg_ros.scene.model.scene import Scene

BORNE_OUT = 0.9  # the fit from which the VLM may not contradict the map
WRONGLY_REJECTED = 0.05  # the share of its confidence that a rejected candidate keeps


@dataclass(frozen=True, eq=False)
class GeometricCheck:
    """What the map knows of one candidate, against which the VLM's trajectories are verified."""

    refuted: list[str]  # the clauses that clearly do not hold
    vouched: set[str]  # the stages in which there is nothing to object to
    is_doubtful: bool  # its place or its colour is not as described

    @staticmethod
    def of(scene: Scene, parsed: Parse, solution: Solution, index: int) -> GeometricCheck:
        query, candidates = parsed.query, solution.candidates
        fits = [(c.text, c.fit if c.possible is None else c.possible) for c in solution.clauses]
        refuted = [text for text, fit in fits if fit is not None and fit[index] < REFUTED]
        is_placed = all(c.fit is not None and c.fit[index] >= BORNE_OUT for c in solution.clauses)
        vouched = {
            "category": scene.is_ground_truth and candidates.presence[index] >= BORNE_OUT,
            "appearance": not (query.attributes or query.relations or parsed.unused),
            # No panel is drawn from the viewpoint, so left and right are the solver's to judge.
            "spatial": (is_placed and not parsed.unused) or solution.viewpoint,
        }
        is_doubtful = bool(solution.placement(sure=True)[index] < DOUBTFUL or candidates.contradicted[index])
        return GeometricCheck(refuted, {stage for stage, holds in vouched.items() if holds}, is_doubtful)

    def fault(self, trajectory: Trajectory) -> str:
        """Say why the trajectory does not count, or nothing if it does."""
        if not trajectory.is_coherent:
            return "contradicted itself"
        if self.refuted and trajectory.stages.get("spatial") == "yes":
            return f"affirmed what the geometry refutes ({self.refuted[0]})"
        if trajectory.objections and trajectory.objections <= self.vouched:
            return f"denied what the map bears out ({', '.join(sorted(trajectory.objections))})"
        return ""


@dataclass(eq=False)
class Votes:
    """The votes of one candidate's trajectories. A side carries with a majority of all of them, and none against."""

    row: int
    measured: GeometricCheck
    trajectories: int
    votes: list[bool] = field(default_factory=list)  # for it, or against
    abstentions: list[str] = field(default_factory=list)  # why each other trajectory has no vote

    def add(self, outcome: Trajectory | ModelError) -> None:
        if isinstance(outcome, ModelError):
            self.abstentions.append(f"failed ({outcome})")
        elif fault := self.measured.fault(outcome):
            self.abstentions.append(fault)
        elif outcome.accepts or outcome.objections:
            self.votes.append(outcome.accepts)
        else:
            self.abstentions.append("could not tell")

    def carries(self, side: bool, more: int = 0) -> bool:
        """Tell whether a side has carried, or would with `more` votes."""
        return (not side) not in self.votes and 2 * (len(self.votes) + more) > self.trajectories

    def may_carry(self, side: bool) -> bool:
        return self.carries(side, self.trajectories - len(self.votes) - len(self.abstentions))


def break_tie(judge: VlmJudge, text: str, parsed: Parse, decision: Decision, patience: Patience) -> Decision:
    """Let the VLM vote on the two or more candidates that tie in the solver's decision."""
    scene, verdict, count = decision.scene, decision.verdict, judge.settings.trajectories
    assert decision.solution
    tallies = {
        scene.objects[row].id: Votes(row, GeometricCheck.of(scene, parsed, decision.solution, index), count)
        for row, index in zip(decision.rows[: verdict.ties], verdict.ranked, strict=False)
    }
    tied = list(tallies.values())
    # One trajectory each comes first: if those all say the same, the others are never asked for.
    for samples in (range(1), range(1, count)):
        draws = [(scene.objects[tally.row], sample) for tally in tied for sample in samples]
        for thing, outcome in judge.ask(text, draws, patience):
            tallies[thing.id].add(outcome)
            if not _may_differ(tied):
                break
        if not (_may_differ(tied) and any(tally.votes for tally in tied)):
            break
    if any(tally.carries(True) for tally in tied) and any(tally.carries(False) for tally in tied):
        return (reranked := _reranked(decision, tied)).with_reasons(after=_vote_summary(reranked, tied))
    note = f"The VLM did not tell the {len(tied)} apart, so the geometric answer stands."
    return decision.with_reasons(after=f"{note} {_vote_summary(decision, tied)}")


def _may_differ(tied: list[Votes]) -> bool:
    return any(one.may_carry(True) and other.may_carry(False) for one, other in permutations(tied, 2))


def _reranked(decision: Decision, tied: list[Votes]) -> Decision:
    """Put the rejected candidates last. The solver's favourite gives way only if it is itself rejected."""
    verdict, rejected = decision.verdict, np.array([tally.carries(False) for tally in tied])
    passed_over = np.array([index > 0 and not tally.carries(True) for index, tally in enumerate(tied)])
    order = np.concatenate([np.lexsort((passed_over, rejected)), np.arange(len(tied), len(decision.rows))])
    # Those that were not asked about lose nothing, and gain nothing.
    confidence, shares = verdict.confidence.copy(), verdict.confidence[: len(tied)]
    kept = shares * np.where(rejected, WRONGLY_REJECTED, 1)
    confidence[: len(tied)] = kept * shares.sum() / kept.sum()
    confidence, best, left = np.minimum.accumulate(confidence[order]), tied[order[0]], int((~rejected).sum())
    is_sure = left == 1 and not best.measured.is_doubtful and confidence[0] >= LIKELY
    reasoning = (
        f"Of {len(tied)} that tied, the VLM {'chose this one' if left == 1 else f'left {left}'}. By geometry alone:"
    )
    status = Status.FOUND if is_sure else Status.AMBIGUOUS
    verdict = replace(verdict, status=status, ranked=verdict.ranked[order], confidence=confidence, ties=left)
    return replace(decision, verdict=verdict, rows=[decision.rows[index] for index in order]).with_reasons(reasoning)


def _vote_summary(decision: Decision, tied: list[Votes]) -> str:
    parts = [
        f"{sum(tally.votes)} for and {tally.votes.count(False)} against "
        f"the {ordinal(decision.rows.index(tally.row) + 1)}"
        for tally in tied
        if tally.votes
    ]
    parts += [f"{count} {why}" for why, count in Counter(why for tally in tied for why in tally.abstentions).items()]
    return f"The VLM's trajectories: {'; '.join(parts)}."
