"""The reasoning stage: a query's time, calls per query, and accuracy with a VLM on against off.

The endpoint is a stand-in. As `oracle` it accepts the target alone, which bounds what a real VLM could add. As `coin`
it accepts or rejects at random. `local` runs a real model.
"""

import argparse
import random
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import towns
from stand_in import StandIn, judges, recognising

from cityvg_ros.config import Config
from cityvg_ros.grounding.answer import Answer, Match, Status
from cityvg_ros.io.datasets.queries import read_queries
from cityvg_ros.models.chat.client import open_chat
from cityvg_ros.pipeline.evaluate_queries import score
from cityvg_ros.pipeline.query_map import Batch


def answers(lines, scene, config, before=lambda line: None):
    batch = Batch(scene, config)
    for line in lines:
        batch.grounder(line).warm()
        before(line)
        yield batch.answer(line)


def report(title, lines, scene, settings, before=lambda line: None):
    config = Config.of(settings)
    given = list(answers(lines, scene, config, before))
    right = np.array([score(answer, line.truth()) >= 0.25 for answer, line in zip(given, lines, strict=True)])
    found = np.array([answer.status is Status.FOUND for answer in given])
    calls = chat.usage.calls if (chat := open_chat(config)) else 0
    asked = [answer.seconds for answer in given if "VLM" in answer.reasoning and "not asked" not in answer.reasoning]
    print(
        f"{title}: {right.sum()} of {len(lines)} right; {right[found].sum()} of {found.sum()} found right; "
        f"{calls} calls; {dict(Counter(answer.status.value for answer in given))}"
        + (f"; {len(asked)} asked, median {np.median(asked):.2f} s" if asked else ""),
        flush=True,
    )
    return calls


def latency(lines, scene, options):
    for title, concurrency, some in (("cityvg", 24, 8), ("cityvg, one at a time", 1, 1)):
        with StandIn(lambda _: judges(), options.delay) as server:
            settings = server.settings | {"method": "cityvg", "vlm.concurrency": concurrency, "vlm.timeout": 600}
            report(f"{title}, {options.delay:g} s a call", lines[:some], scene, settings)


def stand_in(lines, scene, method, is_oracle):
    truths, coin = [], random.Random(0)
    with recognising() as subject:

        def respond(request):
            alone = Answer("", Status.FOUND, "", (Match(subject(request), 1),))
            is_target = score(alone, truths[-1]) >= 0.25 if is_oracle else coin.random() < 0.5
            return judges() if is_target else judges("no", "no", "no")

        with StandIn(respond) as server:
            title, settings = f"{method}, {'oracle' if is_oracle else 'coin'}", server.settings | {"method": method}
            return report(title, lines, scene, settings, lambda line: truths.append(line.truth()))


def calls(lines, scene, _):
    paper, default = (stand_in(lines, scene, method, True) for method in ("cityvg", "fused"))
    print(f"calls: {paper} against {default}" + (f", {paper / default:.1f} times fewer" if default else ""))


def coin(lines, scene, _):
    stand_in(lines, scene, "fused", False)


def local(lines, scene, options):
    report(f"fused, {options.model}", lines, scene, {"vlm.model": options.model, "vlm.timeout": 600})


def main():
    parts = {part.__name__: part for part in (latency, calls, coin, local)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="?", type=Path, help="a queries file; by default, about the generated town")
    parser.add_argument("--scene", type=Path, help="a map, in place of each line's scene")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--every", type=int, default=1, help="take every Nth query")
    parser.add_argument("--delay", type=float, default=2.0, help="seconds that the stand-in takes over a call")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        scene, queries = (options.scene, options.queries) if options.queries else towns.write(folder)
        lines = read_queries(queries)[:: options.every]
        report("fused, no VLM", lines, scene, {})
        for name in options.only:
            parts[name](lines, scene, options)


if __name__ == "__main__":
    main()
