"""Records what the product answers on real and simulated scenes, and compares a later run with the record.

python benchmarks/answers.py DATA before.json [--tour FOLDER SENTENCES]
python benchmarks/answers.py DATA after.json [--tour FOLDER SENTENCES] --against before.json

DATA holds lounge/, autzen/, street/ and indoor_boxes/. A tour is a nerfstudio capture of a simulated building with its
truth.json. The exit status is 1 if a map's objects or an answer differ from the record.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from commands import LEAST_IOU, Judge, ask, read_lines

from cityvg_ros import pipeline
from cityvg_ros.io.datasets.queries import read_queries
from cityvg_ros.pipeline.evaluate_queries import score

LABELLED_BOXES = ("nr3d", "scanrefer", "sr3d", "scanrefer_predicted")
# The street has no labelled sentences, so its answers are compared but not scored.
STREET_SENTENCES = (
    "the car",
    "the nearest car",
    "the largest vehicle",
    "the car closest to the truck",
    "the car between two cars",
    "the northernmost car",
    "the tallest tree",
    "the pole nearest to the tallest tree",
    "a person",
    "the sofa",
)
DIGITS = 3  # of metres, radians and confidences that are recorded
LISTED_CHANGES = 10


def describe(thing):
    return {"id": thing.id, "label": thing.label, "bounds": thing.bounds.round(DIGITS).tolist()}


def record(answer, is_present=None, is_right=None):
    approach = answer.approach and np.round([*answer.approach.position, answer.approach.yaw], DIGITS).tolist()
    return {
        "query": answer.query,
        "status": answer.status.value,
        "objects": [describe(match.object) for match in answer.matches],
        "confidences": [round(match.confidence, DIGITS) for match in answer.matches],
        "approach": approach,
        "reasoning": answer.reasoning,
        "present": is_present,
        "right": is_right,
        "ms": 1000 * answer.seconds,
    }


def answer_file(queries, scene, config):
    """Answer a queries file, and score it as `cityvg eval` does."""
    truths = [line.truth() for line in read_queries(queries)]
    return [
        record(answer, truth.target is not None, score(answer, truth) >= LEAST_IOU)
        for answer, truth in zip(pipeline.ground_batch(queries, scene, config), truths, strict=True)
    ]


def answer_tour(sentences, truth_file, grounder):
    judge, lines = Judge(truth_file), read_lines(sentences)
    answers = [ask(grounder, line["query"]) for line in lines]
    pairs = zip(lines, answers, strict=True)
    return [record(answer, line.get("any_of") != [], judge.is_right(line, answer)) for line, answer in pairs]


def run_scene(name, options, maps, config):
    """Map a scene unless `maps` has it, and return its objects and answers."""
    if name in LABELLED_BOXES:
        return {"objects": [], "answers": answer_file(options.data / "indoor_boxes" / f"{name}.jsonl", None, config)}
    folder, path, landmarks = options.data / name, maps / f"{name}.cityvg", []
    if name == "autzen":
        sources, landmarks = [folder / "autzen.laz"], [folder / "landmarks.geojson"]
    elif name == "street":
        sources = sorted(folder.glob("lidar/*.pcd"))[:1]
    else:
        folder = folder if name == "lounge" else options.tour[0]
        sources = [folder / "transforms.json"]
    if not path.exists():
        started = time.perf_counter()
        pipeline.map(sources, path, config, landmarks=landmarks)
        print(f"{name}: mapped in {time.perf_counter() - started:.0f} s", flush=True)
    grounder = pipeline.open_scene(path, config)
    if name == "street":
        answers = [record(ask(grounder, text)) for text in STREET_SENTENCES]
    elif name == "tour":
        answers = answer_tour(options.tour[1], folder / "truth.json", grounder)
    else:
        answers = answer_file(folder / "queries.jsonl", path, config)
    return {"objects": [describe(thing) for thing in grounder.scene.objects], "answers": answers}


def figures(run):
    answers = run["answers"]
    text = f"{len(answers)} answers, median {np.median([answer['ms'] for answer in answers]):.1f} ms"
    if run["objects"]:
        text = f"{len(run['objects'])} objects, {text}"
    if answers[0]["right"] is None:
        return text
    found = [answer["right"] for answer in answers if answer["status"] == "found"]
    accuracy, success = np.mean([a["right"] for a in answers]), sum(found) / sum(a["present"] for a in answers)
    wrong = found.count(False) / max(len(found), 1)
    return f"{text}; accuracy {100 * accuracy:.1f}, success {100 * success:.1f}, wrong of found {100 * wrong:.1f}"


def compare(before, after):
    """Print how two runs of one scene differ, and return whether they do."""
    old, new = ({json.dumps(thing) for thing in run["objects"]} for run in (before, after))
    changes = []
    for then, now in zip(before["answers"], after["answers"], strict=True):
        if keys := [key for key in now if key != "ms" and now[key] != then[key]]:
            changes.append((then["status"] == now["status"] and then["right"] == now["right"], then, now, keys))
    if old == new and not changes:
        print("  the same as the record")
        return False
    verdicts = sum(not is_minor for is_minor, *_ in changes)
    print(f"  record: {figures(before)}\n  objects: {len(old - new)} gone, {len(new - old)} new")
    print(f"  answers: {len(changes)} differ, {verdicts} of them in status or in being right")
    for _, then, now, keys in sorted(changes, key=lambda change: change[0])[:LISTED_CHANGES]:
        verdict = f"{then['status']} (right: {then['right']}) -> {now['status']} (right: {now['right']})"
        print(f"    {now['query'][:80]!r}: {verdict}; {', '.join(keys)}")
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path, help="the record that this run writes")
    parser.add_argument("--against", type=Path, help="an earlier record")
    parser.add_argument("--tour", nargs=2, type=Path, metavar=("FOLDER", "SENTENCES"))
    parser.add_argument("--maps", type=Path, help="keep the maps in this folder, and reuse those that it has")
    scenes = ["street", "autzen", *LABELLED_BOXES, "lounge", "tour"]
    parser.add_argument("--only", nargs="+", choices=scenes)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    if "tour" in (options.only or ()) and not options.tour:
        parser.error("--only tour needs --tour")
    config = pipeline.Config.of(dict(setting.split("=", 1) for setting in options.set))
    before = json.loads(options.against.read_text()) if options.against else {}
    runs, differs = {}, False
    with TemporaryDirectory() as scratch:
        (maps := options.maps or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in options.only or [name for name in scenes if name != "tour" or options.tour]:
            runs[name] = run_scene(name, options, maps, config)
            options.output.write_text(json.dumps(runs, default=bool))
            print(f"{name}: {figures(runs[name])}", flush=True)
            if name in before:
                differs |= compare(before[name], runs[name])
            elif options.against:
                print("  the record lacks this scene")
                differs = True
    return int(differs)


if __name__ == "__main__":
    sys.exit(main())
