"""Fits the models of recognition and of the verdict to maps of simulated buildings, and prints their weights.

    python benchmarks/fit_answers.py MAP TRUTH SENTENCES [MAP TRUTH SENTENCES ...]

Both are logistic regressions, in `grounding/evidence/recognition.py` and `grounding/confidence.py`. The verdict is
fitted to SENTENCES and to those that `sentences.py` writes, with equal weight. Some of the tours should have blurred
pictures, holes in their depth and noisy poses, or the weights suit real rooms less well.
"""

import argparse
from pathlib import Path

import numpy as np
from commands import Judge, read_lines
from inventory import LEAST_IOU, MARGIN, Truth
from scipy.optimize import minimize
from sentences import absent_nouns, is_a, present_nouns, sentences

from cityvg_ros.config import Config
from cityvg_ros.geometry.boxes import bounds_iou, grown
from cityvg_ros.grounding.answer import Match
from cityvg_ros.grounding.confidence import VERDICT, cues_of
from cityvg_ros.grounding.evidence.recognition import LABEL_LEAD, RECOGNITION
from cityvg_ros.language.parser import parse
from cityvg_ros.language.tree import Query
from cityvg_ros.pipeline.query_map import Grounders
from cityvg_ros.pipeline.read_map import load_scene

ABSENT_SHARE = 0.3  # of the weight of the present nouns, for all absent ones
ASKED_FOR = 0.8  # log-odds that are added to the bias of recognition, since people mostly ask for what is there
START = {"strength": 1.5}  # from which recognition's weights are held; any other is held from 0
PENALTIES = 4, 1  # per square of a standardised weight, for recognition and for the verdict
DESCRIBING = ("plain", "relation", "room", "elsewhere", "absent")  # the kinds of sentence that are about one thing


def regression(cases, start, penalty):
    """Fit weights to cases of cues, a target and a weight."""
    cues, targets, weights = (np.array(column, float) for column in zip(*cases, strict=True))

    def loss(step):
        odds = cues @ (start + step)
        return weights @ (np.logaddexp(0, odds) - targets * odds) + penalty * ((step * cues.std(0)) ** 2).sum()

    return start + minimize(loss, np.zeros(len(start))).x


def recognitions(reasoner, truth):
    """Yield a case for each candidate of each noun. Of several on one true thing, only the best is right."""
    present, absent = present_nouns(truth), absent_nouns(truth)
    for noun in present + absent:
        found = reasoner.decide(Query(noun), None).solution.candidates
        found = found[np.array([*map(found.is_recognised, range(len(found.rows)))], bool)]
        free = truth.bounds[[is_a(thing, noun) for thing in truth.things]]
        weight = (1 if noun in present else ABSENT_SHARE * len(present) / len(absent)) / max(len(found.rows), 1) ** 0.5
        cues = [dict(zip(RECOGNITION, found.cues[at], strict=True)) for at in range(len(found.rows))]
        for at in np.argsort([-each["strength"] - LABEL_LEAD * each["labelled"] for each in cues]):
            ious = bounds_iou(grown(reasoner.scene.bounds[found.rows[at]], MARGIN), free)
            is_right = ious.max(initial=0) >= LEAST_IOU
            free = np.delete(free, ious.argmax(), 0) if is_right else free
            yield found.cues[at], is_right, weight


def verdicts(reasoner, judge, lines):
    """Return the cues of the best candidate for each sentence that has one, and whether it is right."""
    cases = []
    for line in (line for line in lines if line["kind"] in DESCRIBING and "any_of" in line):
        decision = reasoner.decide(parse(line["query"], reasoner.evidence.nouns).query, None)
        if decision.rows and decision.solution.candidates.is_recognised(best := decision.verdict.ranked[0]):
            match = Match(reasoner.scene.objects[decision.rows[0]], 0.0)
            is_right = any(judge.fits(match, id_) for id_ in line["any_of"])
            cases.append((cues_of(reasoner.scene, decision.solution, best), is_right))
    return cases


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", type=Path, nargs="+", metavar="MAP TRUTH SENTENCES")
    paths, grounders = parser.parse_args().paths, Grounders(Config())
    tours = [
        (grounders.of(path, load_scene(path))._reasoner, Truth(truth), Judge(truth), read_lines(lines))
        for path, truth, lines in zip(paths[::3], paths[1::3], paths[2::3], strict=True)
    ]
    cases = [case for reasoner, truth, *_ in tours for case in recognitions(reasoner, truth)]
    weights = regression(cases, np.array([START.get(name, 0) for name in RECOGNITION], float), PENALTIES[0])
    weights[0] += ASKED_FOR
    RECOGNITION.update(zip(RECOGNITION, weights.round(2).tolist(), strict=True))
    print("RECOGNITION =", RECOGNITION)

    given = [case for reasoner, _, judge, lines in tours for case in verdicts(reasoner, judge, lines)]
    written = [case for reasoner, truth, judge, _ in tours for case in verdicts(reasoner, judge, sentences(truth))]
    cases = [(*case, 1) for case in given] + [(*case, len(given) / len(written)) for case in written]
    weights = regression(cases, np.zeros(len(VERDICT)), PENALTIES[1])
    VERDICT.update(zip(VERDICT, weights.round(2).tolist(), strict=True))
    print(f"VERDICT = {VERDICT}  # from {len(cases)} answers")


if __name__ == "__main__":
    main()
