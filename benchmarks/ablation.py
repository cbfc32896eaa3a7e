"""CityVG's Table 2 on the generated town and on Autzen, and the default method's recall beside it.

Usage: ablation.py DATA [--judged N] [--set KEY=VALUE ...]. The rows with trajectories need a `vlm`, and use N queries.
"""

import argparse
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import towns

from cityvg_ros import pipeline
from cityvg_ros.config import Config

# Its letter, the encoder, then whether there are several trajectories, and a chain of thought.
ROWS = (
    ("a", "kmeans", False, False),
    ("b", "kmeans", True, False),
    ("c", "kmeans", False, True),
    ("d", "kmeans", True, True),
    ("e", "base", True, True),
    ("f", "graph", True, True),
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("--judged", type=int, default=10**6)
parser.add_argument("--set", action="append", default=[])
options = parser.parse_args()
given = dict(setting.split("=", 1) for setting in options.set)
without_vlm = {key: value for key, value in given.items() if not key.startswith("vlm.")}


def recalls(queries, path, method):
    report = pipeline.evaluate(queries, path, Config.of(without_vlm | {"method": method, "max_results": 8}))
    return (
        " ".join(f"{key} {report[key]:.3f}" for key in ("recall@1", "recall@5", "recall@8"))
        + f" of {report['present']}"
    )


def table(name, base, queries):
    print(f"{name}, default method: {recalls(queries, base, 'fused')}", flush=True)
    maps, found = {"base": base}, {"base": recalls(queries, base, "cityvg")}
    for clustering in ("kmeans", "graph"):
        path, started = Path(shutil.copy(base, base.with_name(f"{name}-{clustering}"))), time.perf_counter()
        summary = pipeline.adapt(path, Config.of(without_vlm | {"adapt.clustering": clustering}))
        print(f"  adapt, {clustering}: {time.perf_counter() - started:.0f} s; {summary}", flush=True)
        maps[clustering], found[clustering] = path, recalls(queries, path, "cityvg")
    lines = [line for line in queries.read_text().splitlines() if '"target": null' not in line]
    some = base.with_name("judged.jsonl")
    some.write_text("\n".join(lines[:: max(len(lines) // options.judged, 1)][: options.judged]))
    for letter, encoder, several, reasoned in ROWS:
        accuracy = "no VLM"
        if "vlm.model" in given:
            settings = {"method": "cityvg", "vlm.trajectories": 3 if several else 1, "vlm.chain_of_thought": reasoned}
            report = pipeline.evaluate(some, maps[encoder], Config.of(given | settings))
            accuracy = f"acc@0.25 {report['acc@0.25']:.3f} of {report['present']}"
        print(f"  ({letter}) {encoder:6} MT {several:d} CoT {reasoned:d}: {found[encoder]}; {accuracy}", flush=True)


with TemporaryDirectory() as folder:
    table("town", *towns.write(folder, seed=11, blocks=3))
    autzen, path = options.data / "autzen", Path(folder, "autzen")
    pipeline.map([autzen / "autzen.laz"], path, landmarks=[autzen / "landmarks.geojson"])
    table("autzen", path, autzen / "queries.jsonl")
