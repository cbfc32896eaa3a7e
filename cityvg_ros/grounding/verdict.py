"""From scores to a status and a confidence, and whether that is sure enough to end a standing query."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding import reasons
from cityvg_ros.grounding.answer import Answer, Status
from cityvg_ros.grounding.evidence.embeddings import presence_in_a_full_map
from cityvg_ros.grounding.spatial.solution import Solution
from cityvg_ros.language.tree import Query
from cityvg_ros.scene.model.objects import FIRST_REGION_ID
from cityvg_ros.scene.model.scene import Scene

PRESENT, PRESENT_IF_CONFIRMED = 0.5, 0.3
# Of `Solution.placement`: under the first it is not the thing, under the second not surely.
REFUTED, DOUBTFUL = 0.05, 0.3
CONFIRMED = 0.5
TIE = 0.6
# The chances that the thing meant is none of the candidates: if a clause fits badly or cannot be checked, and if a
# detector listed a cluttered room. A kind this sure adds no doubt.
MISFIT, UNDETECTED, SURE_KIND = 0.1, 0.2, 0.7
FAILED, CROWD = 0.1, 0.3  # of the best's agreement, a rival that failed a clause; of its weight, all such rivals
LIKELY = 0.5  # the least confidence of an answer that is found


@dataclass(frozen=True, eq=False)
class Verdict:
    status: Status
    reasoning: str
    ranked: Array = field(default_factory=lambda: np.empty(0, int))  # the candidates of the right kind, best first
    confidence: Array = field(default_factory=lambda: np.empty(0))  # of each of them
    ties: int = 0  # how many of them fit about equally
    lacks_kind: bool = False  # no object is of the kind at all


def judge(scene: Scene, query: Query, solution: Solution, rival: int = -1) -> Verdict:
    """`rival` is the scene row that wins if nouns are taken broadly, "chair" for an office chair too."""
    candidates, noun, explain = solution.candidates, repr(query.target), partial(reasons.explain, scene, solution)
    # Lying where the text says keeps a doubtful kind or colour in the running.
    confirmation, placed = solution.confirmation, solution.placement(sure=False)
    order = np.argsort(-solution.weight, kind="stable")
    needed = np.interp(confirmation, (0, CONFIRMED), (PRESENT, PRESENT_IF_CONFIRMED))
    present = order[(candidates.presence >= needed)[order]]
    if not len(present):
        nearest = f" The nearest match is {explain(int(candidates.presence.argmax()))}." if len(order) else ""
        among = "them" if scene.picked_from else f"the {len(scene.objects)} objects in the map"
        return Verdict(Status.NOT_FOUND, f"No {noun} among {among}.{nearest}", lacks_kind=True)

    excused = (confirmation >= CONFIRMED) & (not (scene.is_exact or scene.is_aerial))
    ranked = present[((placed >= REFUTED) & (~candidates.contradicted | excused))[present]]
    if not len(ranked):
        reason = f"No {noun} fits the description. The best of {len(present)} is {explain(present[0])}."
        return Verdict(Status.NOT_FOUND, reason)

    belief = solution.belief[ranked]
    is_tied = (belief >= TIE * belief[0]) | (candidates.rows[ranked] == rival)
    tied, best = ranked[is_tied], ranked[0]
    sentences = [f"Best of {len(present)} for {noun}: {explain(best)}."]
    if len(tied) > 1:
        sentences.append(f"{len(tied) - 1} more about as good, such as {explain(tied[1])}.")
    elif len(present) > 1:
        sentences.append(f"Next: {explain(present[present != best][0])}.")
    listed = np.concatenate([tied, ranked[~is_tied], present[~np.isin(present, ranked)]])
    confidence = _confidence(scene, solution, listed, ranked)
    if unsure := _is_unsure(solution, best) or (len(tied) == 1 and confidence[0] < LIKELY):
        sentences.append("The description could not be confirmed.")
    if solution.viewpoint:
        sentences.append(f"Sides are as seen {solution.viewpoint}.")
    status = Status.AMBIGUOUS if len(tied) > 1 or unsure else Status.FOUND
    return Verdict(status, " ".join(sentences), listed, confidence, len(tied))


def _confidence(scene: Scene, solution: Solution, listed: Array, ranked: Array) -> Array:
    """The chance that each is the thing meant: its share of the weight, less the chance that none of them is.

    Outdoors, words such as "third" and "north" are meant exactly, so a lead counts double.
    """
    weight = solution.weight[listed] / solution.weight[listed[0]] * np.where(np.isin(listed, ranked), 1, REFUTED)
    weight = np.minimum.accumulate(weight) ** (2 if scene.is_exact else 1)
    # That the speaker is wrong is one chance, however many things would then fit.
    failed = solution.agreement[listed] < FAILED * solution.agreement[listed[0]]
    weight = np.minimum.accumulate(np.where(failed, weight * CROWD / max(weight[failed].sum(), CROWD), weight))
    best, is_detected = listed[0], not (scene.is_certain or scene.is_outdoors or scene.seen_by("camera").any())
    misread = (0.01 if scene.is_outdoors else 0.03) + MISFIT * (1 - solution.agreement[best]) * (not scene.is_outdoors)
    misread += MISFIT * any(clause.fit is None for clause in solution.clauses)
    missed = is_detected * UNDETECTED * (1 if len(listed) > 1 else 0.3)
    real = min(solution.candidates.presence[best] / SURE_KIND, 1)
    return np.asarray(weight / weight.sum() * (1 - misread) * (1 - missed) * real)


def _is_unsure(solution: Solution, index: int) -> bool:
    """Its kind, looks or place is doubtful, or nothing that was said about it could be checked."""
    candidates = solution.candidates
    checked = [clause.fit is not None for clause in solution.clauses]
    checked = checked or [not np.isnan(fit[index]) for fit in candidates.details.values()]
    doubtful = candidates.presence[index] < PRESENT or solution.placement(sure=True)[index] < DOUBTFUL
    doubtful |= candidates.guessed or (solution.is_guess and bool(solution.viewpoint))
    return bool(doubtful or candidates.contradicted[index] or (checked and not any(checked)))


PRESENT_AFTER_WAITING = 0.7  # the least chance that it is of the kind, where the best of many tries counts


def is_confirmed(scene: Scene, answer: Answer, earlier: Answer | None) -> bool:
    """`answer` has matches, and `earlier` is the one before it to the same query.

    What a camera saw must pass the bar of a full map, since a young map's is low. A LiDAR must see a new thing again.
    """
    best = answer.matches[0]
    thing = best.object
    is_region = thing.id >= FIRST_REGION_ID  # of the field, which has pooled all views already
    if is_region and answer.status is not Status.FOUND:
        return False
    if thing.source == "camera" and best.scores and best.scores[0].fit is not None:
        presence = presence_in_a_full_map(best.scores[0].fit, int(scene.seen_by("camera").sum()))
        return presence >= (PRESENT_AFTER_WAITING if earlier and not is_region else PRESENT)
    if earlier and thing.source == "lidar":
        sightings = (match.object for match in earlier.matches if match.object.id == thing.id)
        return any(before.last_seen_ns < thing.last_seen_ns for before in sightings)
    return True


def unconfirmed(answer: Answer) -> Answer:
    """The answer that stands while the query waits on, and that it ends with at its deadline."""
    reasoning = f"{answer.reasoning} It is only a glimpse, which further views have not confirmed."
    return replace(answer, status=Status.AMBIGUOUS, approach=None, reasoning=reasoning)
