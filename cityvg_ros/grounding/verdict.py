"""Turns scores into a status, and says whether an answer is sure enough to end a standing query."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.answer import Answer, Status
from cityvg_ros.grounding.confidence import SURE_KIND, confidences
from cityvg_ros.grounding.evidence.embeddings import count_hypotheses
from cityvg_ros.grounding.evidence.recognition import presence_in_a_large_map
from cityvg_ros.grounding.reasons import FAILS, Reasons
from cityvg_ros.grounding.spatial.solution import FIRM, Solution
from cityvg_ros.language.phrasing import indefinite
from cityvg_ros.language.tree import Query
from cityvg_ros.scene.model.objects import FIRST_PROMOTED_ID, FIRST_REGION_ID
from cityvg_ros.scene.model.scene import Scene

PRESENT = 0.5  # the chance of being of the kind that a candidate needs
PRESENT_IF_CONFIRMED = 0.3  # the same, if it lies where the text says
PRESENT_AFTER_WAITING = 0.7  # the same, for a standing query, where the best of many tries counts
REFUTED = 0.05  # `Solution.placement` under which a candidate is not the thing meant
DOUBTFUL = 0.3  # `Solution.placement` under which it is not surely that thing
CONTENDER = 0.1  # share of the best one's weight from which a survey's candidate may cast doubt on it
BETTER_FIT = 2.0  # times the best one's fit to the text, from which it does
FAILS_IN_SURVEY = 0.1  # a clause's fit under which a survey's best candidate is not found
CONFIRMED = 0.5  # `Solution.confirmation` from which it counts as lying where the text says
TIE = 0.6  # share of the best candidate's belief from which another ties with it
LIKELY = 0.5  # the least confidence of an answer that is found
LIKELY_BY_CAMERA = 0.7  # the same where it also covers recognition and the box, as in a survey too


@dataclass(frozen=True, eq=False)
class Verdict:
    status: Status
    reasoning: str
    ranked: Array = field(default_factory=lambda: np.empty(0, int))  # the candidates of the right kind, best first
    confidence: Array = field(default_factory=lambda: np.empty(0))  # of each of them
    ties: int = 0  # how many of them fit about equally
    lacks_kind: bool = False  # no object is of the kind at all
    refuted: int = -1  # the scene row of the best one that is of the kind, if none fits the description


def make_verdict(scene: Scene, query: Query, solution: Solution, rival: int = -1) -> Verdict:
    """Rank the candidates and give the status.

    `rival` is the scene row that wins if nouns are taken broadly, as "chair" for an office chair. It ties.
    """
    candidates, reasons = solution.candidates, Reasons(scene, query, solution)
    # Lying where the text says keeps a doubtful kind or colour in the running.
    confirmation, placed = solution.confirmation, solution.placement(sure=False)
    order = np.argsort(-solution.weight, kind="stable")
    needed = np.interp(confirmation, (0, CONFIRMED), (PRESENT, PRESENT_IF_CONFIRMED))
    present = order[(candidates.presence >= needed)[order]]
    if not len(present):
        return Verdict(Status.NOT_FOUND, reasons.for_no_kind(), lacks_kind=True)

    excused = (confirmation >= CONFIRMED) & (not (scene.is_given_outdoors or scene.is_aerial))
    ranked = present[((placed >= REFUTED) & (~candidates.contradicted | excused))[present]]
    if not len(ranked):
        return Verdict(Status.NOT_FOUND, reasons.for_no_fit(present), refuted=int(candidates.rows[present[0]]))

    belief = (solution.standing if scene.is_aerial else solution.belief)[ranked]
    is_tied = (belief >= TIE * belief[0]) | (candidates.rows[ranked] == rival)
    tied, best = ranked[is_tied], ranked[0]
    sentences = reasons.for_tie(tied) if len(tied) > 1 else reasons.for_choice(best, present)
    listed = np.concatenate([tied, ranked[~is_tied], present[~np.isin(present, ranked)]])
    confidence = confidences(scene, solution, listed, np.where(np.isin(listed, ranked), 1, REFUTED))
    is_seen, presence = candidates.is_recognised(best), candidates.presence[best]
    is_unlikely = len(tied) == 1 and confidence[0] < (LIKELY_BY_CAMERA if is_seen or scene.is_aerial else LIKELY)
    is_kind_unsure = presence < (SURE_KIND if is_seen and is_unlikely else PRESENT) or candidates.guessed
    if unsure := is_kind_unsure or is_unlikely or _is_unsure(solution, best, scene.is_aerial):
        sentences.append(
            f"It may not be {indefinite(query.target)}." if is_kind_unsure else "That is too little to be sure."
        )
    elif unsure := is_seen and solution.implies_others and len(present) == 1:
        sentences.append("The words imply several, so the map may lack the one meant.")
    if solution.viewpoint:
        sentences.append(f"Sides are as seen {solution.viewpoint}.")
    status = Status.AMBIGUOUS if len(tied) > 1 or unsure else Status.FOUND
    return Verdict(status, " ".join(sentences), listed, confidence, len(tied))


def _is_unsure(solution: Solution, index: int, is_aerial: bool) -> bool:
    """Tell whether a candidate's looks or place is doubtful, or nothing said of it could be checked."""
    candidates = solution.candidates
    checked = [clause.fit is not None for clause in solution.clauses]
    checked = checked or [not np.isnan(fit[index]) for fit in candidates.details.values()]
    if is_aerial and all(c.fit is not None or c.text.startswith("with ") for c in solution.clauses):
        checked += [fit[index] > 0.5 for word, fit in candidates.details.items() if word.startswith("looks like ")]
    doubtful = solution.placement(sure=True)[index] < DOUBTFUL or (solution.is_guess and bool(solution.viewpoint))
    stated = [c.fit if c.possible is None else c.possible for c in solution.clauses]
    stated += [fit for word, fit in candidates.details.items() if not word.startswith("looks like ")]
    fits = [fit[index] for fit in stated if fit is not None and not np.isnan(fit[index])]
    doubtful |= len(fits) > 1 and max(fits) < FAILS  # one slip is excused, but not that all of several fail
    if is_aerial:  # there it may lead by standing out, though it fails a relation or another fits far better
        fit = candidates.suitability * solution.agreement
        doubtful |= (fit[solution.standing > CONTENDER] > BETTER_FIT * fit[index]).any()
        firm = [c.sure[index] for c in solution.clauses if c.sure is not None and c.doubt <= FIRM]
        doubtful |= min(firm, default=1) < FAILS_IN_SURVEY
    return bool(doubtful or candidates.contradicted[index] or (checked and not any(checked)))


def is_confirmed(scene: Scene, answer: Answer, earlier: Answer | None) -> bool:
    """Tell whether an answer with matches may end a standing query. `earlier` is the previous answer to that query.

    What a camera saw is judged as in a large map, since a young one has few rivals. A LiDAR must see a new thing again.
    """
    best = answer.matches[0]
    thing = best.object
    is_region = FIRST_REGION_ID <= thing.id < FIRST_PROMOTED_ID  # of the field, which has pooled all views already
    if is_region and answer.status is not Status.FOUND:
        return False
    if thing.source == "camera" and best.scores and best.scores[0].fit is not None:
        presence = presence_in_a_large_map(best.scores[0].fit, count_hypotheses(scene))
        return presence >= (PRESENT_AFTER_WAITING if earlier and not is_region else PRESENT)
    if earlier and thing.source == "lidar":
        sightings = (match.object for match in earlier.matches if match.object.id == thing.id)
        return any(before.last_seen_ns < thing.last_seen_ns for before in sightings)
    return True


def unconfirmed(answer: Answer) -> Answer:
    """Downgrade an answer to `ambiguous`, as it stands while the query waits and at its deadline."""
    reasoning = f"{answer.reasoning} It is only a glimpse, which further views have not confirmed."
    return replace(answer, status=Status.AMBIGUOUS, approach=None, reasoning=reasoning, count=None)
