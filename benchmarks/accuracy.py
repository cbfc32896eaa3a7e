"""Maps a capture from its raw frames, scores the queries files in its folder, and sorts the failures by their cause.

Masks change with the least change of a picture, and accuracy with them. So it is mapped again, slightly dimmed.
"""

import time
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import arguments

from cityvg_ros import pipeline
from cityvg_ros.geometry.boxes import bounds_iou, bounds_overlap, bounds_volume, grown
from cityvg_ros.grounding.verdict import PRESENT_IF_CONFIRMED
from cityvg_ros.io.datasets.queries import read_queries
from cityvg_ros.io.sources import open_source
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.mapping.builder.recordings import map_frames
from cityvg_ros.pipeline.evaluate_queries import LOOSE_MARGIN, score
from cityvg_ros.scene.storage.database import MapFile

GAINS = (0.98, 0.96, 0.94)
FIGURES = ("success", "wrong_of_found", "acc@0.25", "acc@0.5", "absent_refused", "calibration_error")


def cause(grounder, answer, target):
    """The first stage that lost the target."""
    truth = grown(target.geometry()[1], LOOSE_MARGIN)

    def fits(bounds):
        return bounds_iou(grown(bounds, LOOSE_MARGIN), truth) >= 0.25

    if not fits(grounder.scene.searchable().bounds).any():
        return "segmentation"
    if answer.matches:
        given = grown(answer.matches[0].object.bounds, LOOSE_MARGIN)
        if bounds_overlap(given, truth) > 0.5 * min(bounds_volume(given), bounds_volume(truth)):
            return "box"
    if any(fits(thing.bounds) and p >= PRESENT_IF_CONFIRMED for thing, p in grounder.kind_scores(answer.tree)):
        return "relation"
    # The target may be there as the kind of another noun of the sentence, which the parser took for an anchor.
    others = [found for node in list(answer.tree.walk())[1:] for found in grounder.kind_scores(node)]
    return "parse" if any(fits(thing.bounds) and p > 0.5 for thing, p in others) else "recognition"


def note(path):
    grounder = pipeline.open_scene(path, config)
    for queries in sorted(capture.glob("*.jsonl")):
        report = pipeline.evaluate(queries, path, config)
        figures[queries.name].append([report[key] for key in FIGURES])
        print(f"  {queries.name}:", *(f"{key} {report[key]}" for key in FIGURES), flush=True)
        for line in read_queries(queries):
            answer, truth = grounder.ground(line.question()[0]), line.truth()
            if truth.target and score(answer, truth) < 0.25:
                causes[cause(grounder, answer, truth.target)] += 1


capture, config = arguments(__doc__)
figures, causes = defaultdict(list), Counter()
with TemporaryDirectory() as folder:
    path, started = Path(folder, "map"), time.perf_counter()
    summary = pipeline.map([capture], path, config)
    print(f"{summary} in {time.perf_counter() - started:.0f} s with loading; {path.stat().st_size / 1e6:.0f} MB")
    note(path)
    for gain in GAINS:
        with closing(MapFile(Path(folder, str(gain)))) as file:
            dimmed = [replace(f, color=(gain * f.color).astype(np.uint8)) for f in open_source(capture)]
            map_frames(MapBuilder(file, config), dimmed.copy)
        print(f"dimmed to {gain}")
        note(file.path)
for name, rows in figures.items():
    print(f"mean of {name}:", *(f"{key} {value:.3f}" for key, value in zip(FIGURES, np.mean(rows, 0), strict=True)))
print("failures:", *(f"{name} {count}," for name, count in causes.most_common()))
