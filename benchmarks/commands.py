"""Scores spoken commands about one map: how many are right, how many are wrongly found, and how long they take.

    python benchmarks/commands.py MAP TRUTH SENTENCES [--scene NAME] [--verbose]

TRUTH is an objects file of axis-aligned boxes, with any `rooms`. A line of SENTENCES has `query`, `kind` and one of:
`any_of` (ids; none if it must be refused), `all_of`, `steps` (ids for each), `room`, `ambiguous` (ids) or `no_goal`.
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from common import spread
from scipy.optimize import linear_sum_assignment

from cityvg_ros import pipeline
from cityvg_ros.geometry.boxes import bounds_iou, grown
from cityvg_ros.pipeline import Status
from cityvg_ros.pipeline.evaluate_queries import LOOSE_MARGIN

LEAST_IOU = 0.25


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def ask(grounder, text):
    try:
        return grounder.ground(text)
    except pipeline.CityVGError as error:
        return pipeline.Answer.error(text, error)


class Judge:
    def __init__(self, truth_file):
        truth = json.loads(truth_file.read_text())
        self._bounds = {t["id"]: np.add(t["center"], np.outer((-0.5, 0.5), t["size"])) for t in truth["objects"]}
        self._rooms = {room["label"]: room for room in truth.get("rooms", ())}

    def fits(self, match, id_):
        return bounds_iou(grown(match.object.bounds, LOOSE_MARGIN), grown(self._bounds[id_], LOOSE_MARGIN)) >= LEAST_IOU

    def _leads_with(self, answer, ids):
        return bool(answer.matches) and any(self.fits(answer.matches[0], id_) for id_ in ids)

    def is_right(self, line, answer):
        """Tell whether the answer has the right things first, be it `found` or `ambiguous`."""
        if line.get("no_goal"):
            return answer.status is Status.NO_GOAL
        if line.get("any_of") == []:
            return answer.status is Status.NOT_FOUND
        if "ambiguous" in line:
            return answer.status is Status.AMBIGUOUS
        if "any_of" in line:
            return self._leads_with(answer, line["any_of"])
        if "steps" in line:
            return len(answer.steps) == len(line["steps"]) and all(map(self._leads_with, answer.steps, line["steps"]))
        if not answer.matches:
            return False
        if "all_of" in line:
            fits = np.array([[self.fits(match, id_) for id_ in line["all_of"]] for match in answer.matches])
            return fits[linear_sum_assignment(fits, maximize=True)].sum() == max(fits.shape)
        if answer.approach is None or answer.matches[0].object.to_json().get("category") != "room":
            return False
        place, room = answer.approach.position[:2], self._rooms[line["room"]]
        return bool(((place >= room["min"]) & (place <= room["max"])).all())

    def outcome(self, line, answer):
        """Return `right`; `wrong`, if a planner would act on it; or else the status that it wrongly has."""
        statuses = [step.status for step in answer.steps or [answer]]
        unsettled = next((status for status in statuses if status is not Status.FOUND), None)
        if not unsettled:
            return "right" if self.is_right(line, answer) else "wrong"
        is_refusal = line.get("no_goal") or line.get("any_of") == [] or "ambiguous" in line
        return "right" if is_refusal and self.is_right(line, answer) else unsettled.value


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("map", "truth", "sentences"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--scene", help="take only the lines that have this `scene`")
    parser.add_argument("--verbose", action="store_true", help="print each miss")
    options = parser.parse_args()
    grounder, judge = pipeline.open_scene(options.map), Judge(options.truth)
    grounder.warm()
    kinds, found, seconds = defaultdict(Counter), 0, []
    for line in read_lines(options.sentences):
        if options.scene in (None, line.get("scene")):
            outcome = judge.outcome(line, answer := ask(grounder, line["query"]))
            kinds[line["kind"]][outcome] += 1
            found += all(step.status is Status.FOUND for step in answer.steps or [answer])
            seconds.append(answer.seconds)
            if options.verbose and outcome != "right":
                print(f"{outcome}: {line['query']} | {answer.reasoning} {answer.question}")
    for kind, counts in kinds.items():
        print(f"  {kind}: {dict(counts.most_common())}")
    total = sum(kinds.values(), Counter())
    print(f"{total['right']} of {total.total()} right; {total['wrong']} wrong of {found} found; {spread(seconds)}")


if __name__ == "__main__":
    main()
