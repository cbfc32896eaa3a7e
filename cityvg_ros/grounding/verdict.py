"""From scores to a status, and to reasons that quote those scores."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.answer import Status
from cityvg_ros.grounding.solution import Solution
from cityvg_ros.language.tree import Query
from cityvg_ros.scene.scene import Scene

PRESENT, PRESENT_IF_CONFIRMED = 0.5, 0.3
# The best fit among the clauses that can refute: under the first it is not the thing, under the second not surely.
REFUTED, DOUBTFUL = 0.05, 0.31
CONFIRMED = 0.5
TIE = 0.6


@dataclass(frozen=True, eq=False)
class Verdict:
    status: Status
    reasoning: str
    ranked: Array  # the candidates of the right kind, best first
    confidence: Array  # of each of them
    ties: int = 0  # how many of them fit about equally


def judge(scene: Scene, query: Query, solution: Solution) -> Verdict:
    candidates, noun = solution.candidates, repr(query.target)
    nothing = np.empty(0, int)

    def explain(index: int) -> str:
        return _explain(scene, solution, index)

    # Lying where the text says keeps a doubtful kind or colour in the running.
    confirmation, placed = solution.confirmation, solution.placement
    order = np.argsort(-solution.weight, kind="stable")
    present = order[
        (candidates.presence >= np.interp(confirmation, (0, CONFIRMED), (PRESENT, PRESENT_IF_CONFIRMED)))[order]
    ]
    if not len(present):
        nearest = f" The nearest match is {explain(int(candidates.presence.argmax()))}." if len(order) else ""
        return Verdict(
            Status.NOT_FOUND, f"No {noun} among the {len(scene.objects)} objects in the map.{nearest}", nothing, nothing
        )

    ranked = present[((placed >= REFUTED) & (~candidates.contradicted | (confirmation >= CONFIRMED)))[present]]
    if not len(ranked):
        reason = f"No {noun} fits the description. The best of {len(present)} is {explain(present[0])}."
        return Verdict(Status.NOT_FOUND, reason, nothing, nothing)

    belief = solution.belief[ranked]
    tied = np.flatnonzero(belief >= TIE * belief[0])
    reasons = [f"Best of {len(present)} for {noun}: {explain(ranked[0])}."]
    if len(tied) > 1:
        reasons.append(f"{len(tied) - 1} more about as good, such as {explain(ranked[tied[1]])}.")
    elif len(present) > 1:
        reasons.append(f"Next: {explain(present[present != ranked[0]][0])}.")
    unsure = _is_unsure(solution, ranked[0])
    if unsure:
        reasons.append("The description could not be confirmed.")
    if solution.viewpoint:
        reasons.append(f"Sides are as seen {solution.viewpoint}.")
    status = Status.AMBIGUOUS if len(tied) > 1 or unsure else Status.FOUND
    listed = np.concatenate([ranked, present[~np.isin(present, ranked)]])
    weight = np.minimum.accumulate(solution.weight[listed])
    confidence = weight / weight.sum() * candidates.presence[ranked[0]]
    return Verdict(status, " ".join(reasons), listed, confidence, int(tied[-1]) + 1)


def _is_unsure(solution: Solution, index: int) -> bool:
    """Its kind, looks or place is doubtful, or nothing that was said about it could be checked."""
    candidates = solution.candidates
    checked = [clause.fit is not None for clause in solution.clauses]
    checked = checked or [not np.isnan(fit[index]) for fit in candidates.details.values()]
    doubtful = candidates.presence[index] < PRESENT or solution.placement[index] < DOUBTFUL
    return bool(doubtful or candidates.contradicted[index] or (checked and not any(checked)))


def _explain(scene: Scene, solution: Solution, index: int) -> str:
    def name(row: int) -> str:
        thing = scene.objects[row]
        return f"{thing.name or thing.label} #{thing.id}"

    candidates = solution.candidates
    scores = [f"kind {candidates.presence[index]:.2f}"]
    scores += [
        f"{word}: not known" if np.isnan(fit[index]) else f"{word} {fit[index]:.2f}"
        for word, fit in candidates.details.items()
    ]
    for clause in solution.clauses:
        if clause.fit is None:
            scores.append(f"{clause.text}: nothing in the map to check it against")
        else:
            anchor = "" if clause.anchor is None else f" [{name(clause.anchor[index])}]"
            scores.append(f"{clause.text}{anchor} {clause.fit[index]:.2f}")
    return f"{name(candidates.rows[index])} ({'; '.join(scores)})"
