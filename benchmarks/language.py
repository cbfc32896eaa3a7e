"""Scores the default parser and the solver on labelled boxes, city descriptions and generated streets."""

import json
import sys
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import streets

from cityvg_ros import pipeline

# Scenes that no rule was tuned on: the odd-numbered ones, but for three of the sixteen with predicted boxes.
TUNED_ON = {"scanrefer_predicted": (95, 231, 647)}
NOUNS = {
    "Building": "building house home complex structure edifice tower warehouse church hall library school hotel",
    "Car Vehicle Truck": "car vehicle van truck suv sedan bus",
    "Ground": "ground lawn field grass land yard backyard patch park pitch garden court courtyard riverbank",
    "Parking": "parking lot carpark",
    "HighVegetation": "tree vegetation bush",
    "Fence": "fence",
}


def show(name, report):
    keys = (
        "queries",
        "acc@0.25",
        "acc@0.5",
        "absent_refused",
        "found_precision",
        "calibration_error",
        "median_ms",
        "p95_ms",
    )
    print(name, *(f"{key}={report[key]}" for key in keys if report[key] is not None))


def boxes(folder, scratch):
    kept_aside = []
    for name in ("nr3d", "scanrefer", "sr3d", "scanrefer_predicted"):
        show(name, pipeline.evaluate(folder / f"{name}.jsonl"))
        lines = [json.loads(line) for line in (folder / f"{name}.jsonl").read_text().splitlines()]
        numbers = [int(line["scene"][-12:-8]) for line in lines]
        lines = [
            json.dumps(line | {"scene": str(folder / line["scene"])})
            for line, number in zip(lines, numbers, strict=True)
            if number % 2 and number not in TUNED_ON.get(name, ())
        ]
        (scratch / "aside.jsonl").write_text("\n".join(lines))
        show("  kept aside:", pipeline.evaluate(scratch / "aside.jsonl"))
        kept_aside += lines * (name != "sr3d")
    (scratch / "aside.jsonl").write_text("\n".join(kept_aside))
    print(
        "reliability, people's sentences kept aside:",
        *pipeline.evaluate(scratch / "aside.jsonl")["reliability"],
        sep="\n  ",
    )


def city_text(path):
    right = []
    for line in map(json.loads, path.read_text().splitlines()):
        nouns = next(nouns for classes, nouns in NOUNS.items() if line["object_name"] in classes.split())
        target = pipeline.parse(line["description"]).target
        right.append((target.split()[-1] if target != "car park" else "parking") in nouns.split())
    print(f"city_text class={mean(right):.3f}, odd lines (kept aside) {mean(right[1::2]):.3f}")


if __name__ == "__main__":
    data = Path(sys.argv[1]).resolve()
    with TemporaryDirectory() as scratch:
        boxes(data / "indoor_boxes", Path(scratch))
        city_text(data / "city_text" / "descriptions.jsonl")
        for name, site_of in (("streets", streets.Site), ("houses", streets.Houses)):
            report = pipeline.evaluate(streets.write(scratch, range(1000, 1200), site_of))
            show(f"generated {name}", report)
            print(" ", report["kinds"])
