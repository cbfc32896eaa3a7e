"""The chance that each candidate is the thing meant.

For what a camera saw, that is a logistic model, which `benchmarks/fit_answers.py` fits to tours of two simulated
buildings (AWS RoboMaker's small house and small warehouse, by Amazon, MIT No Attribution). For labelled boxes, it is a
candidate's share of the weight, less the chance that none is meant.
"""

from __future__ import annotations

import numpy as np
from scipy.special import expit

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import bounds_overlap, gap, grown
from cityvg_ros.grounding.evidence.recognition import RECOGNITION
from cityvg_ros.grounding.spatial.solution import Solution
from cityvg_ros.scene.model.scene import Scene

VERDICT = {  # log-odds that a camera's best candidate is the thing meant, and its box right, per unit of each cue
    "bias": 2.1,
    "kind": 1.88,  # the log of the chance that it is of the kind
    "size fit": 0.54,
    "listed": 1.16,  # as a thing of the kind, or of a related one
    "lead": 0.03,  # its log weight over that of all the others
    "rival": -2.12,  # the best other one's belief, as a share of its own
    "piece": -1.35,  # the chance that another of the kind touches it
    "agreement": 1.01,  # the log of its fit to all clauses
    "confirmed": 0.71,  # its fit to a clause that bears out its kind
    "far": -0.93,  # the log of 1 plus its metres from what it is closest to, within which the map may lack another
}
TOUCHING = 0.2  # metres between two boxes
NONE_WEIGHT = 0.5  # share of the best one's weight with which "none of them" competes for the remaining chance

# The chances that the thing meant is none of the labelled boxes:
MISREAD_INDOORS = 0.03  # because the text was misread
MISREAD_OUTDOORS = 0.01
MISFIT = 0.1  # if a clause fits badly or cannot be checked
UNDETECTED = 0.2  # because the detector that listed a room missed it
UNDETECTED_IF_ALONE = 0.3  # share of that chance which remains if there is only one candidate
SURE_KIND = 0.7  # the chance of being of the kind from which that adds no doubt
SURVEY_POWER = 2.0  # on the weights in a survey, whose many lookalikes would else outweigh a clear lead
FAILED = 0.1  # share of the best candidate's agreement under which a rival has failed a clause
FAILED_WEIGHT = 0.3  # share of the best candidate's weight that all such rivals have together, at most


def confidences(scene: Scene, solution: Solution, listed: Array, factors: Array) -> Array:
    """Return a falling chance for each of the `listed` candidates, whose weights count by these factors.

    Among given boxes outdoors, words such as "third" and "north" are meant exactly, so a lead counts double.
    """
    weight, best = solution.weight[listed] / solution.weight[listed[0]] * factors, listed[0]
    weight = np.minimum.accumulate(weight) ** (2 if scene.is_given_outdoors else SURVEY_POWER if scene.is_aerial else 1)
    # That the speaker is wrong is one chance, however many things would then fit.
    failed = solution.agreement[listed] < FAILED * solution.agreement[best]
    shared = weight * FAILED_WEIGHT / max(weight[failed].sum(), FAILED_WEIGHT)
    weight = np.minimum.accumulate(np.where(failed, shared, weight))
    if solution.candidates.is_recognised(best):
        chance = expit(cues_of(scene, solution, best) @ np.array([*VERDICT.values()]))
        return np.append(chance, np.minimum((1 - chance) * weight[1:] / (weight[1:].sum() + NONE_WEIGHT), chance))
    misread = MISREAD_OUTDOORS if scene.is_outdoors else MISREAD_INDOORS + MISFIT * (1 - solution.agreement[best])
    if any(clause.fit is None for clause in solution.clauses):
        misread += MISFIT
    missed = 0.0
    if not (scene.is_ground_truth or scene.is_outdoors or scene.seen_by("camera").any()):
        missed = UNDETECTED if len(listed) > 1 else UNDETECTED * UNDETECTED_IF_ALONE
    real = min(solution.candidates.presence[best] / SURE_KIND, 1)
    return np.asarray(weight / weight.sum() * (1 - misread) * (1 - missed) * real)


def cues_of(scene: Scene, solution: Solution, best: int) -> Array:
    """Return the (len(VERDICT),) cues of a candidate that a camera saw."""
    found, belief = solution.candidates, solution.belief
    assert found.cues is not None
    is_other, weight, bounds = (
        np.arange(len(belief)) != best,
        solution.weight * found.presence,
        scene.bounds[found.rows],
    )
    touches = bounds_overlap(grown(bounds[best], TOUCHING / 2), grown(bounds, TOUCHING / 2)) > 0
    closest = [row for c in solution.clauses if c.text.startswith("closest") for row in c.anchors_of(best)]
    recognition = dict(zip(RECOGNITION, found.cues[best], strict=True))
    return np.array([
        1,
        np.log(max(found.presence[best], 0.05)),
        recognition["size fit"],
        max(recognition["labelled"], recognition["related"]),
        np.log(weight[best] / (weight @ is_other + 1e-9) + 1e-9).clip(-2, 4),
        min((belief * is_other).max() / belief[best], 2),
        (found.presence * touches * is_other).max(),
        np.log(solution.agreement[best] + 0.05),
        solution.confirmation[best],
        np.log1p(gap(solution.boxes[best], scene.boxes[np.array(closest, int)]).max(initial=0)),
    ])  # fmt: skip
