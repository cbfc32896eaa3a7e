"""Queries, opening, the command, updates and the action, on generated cities of 1,000 and of 100,000 objects."""

import argparse
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from cities import ANYWHERE, KINDS, NEAR, city, sentences, write_map
from common import spread
from jobs import timed

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.pipeline.follow_map import MapFollower
from cityvg_ros.scene.storage import object_store, thing_store
from cityvg_ros.scene.storage.database import MapFile, snapshot

SMALL, LARGE = 1000, 100_000


def asked(path, templates, seed, rounds):
    with snapshot(path) as connection:
        names = [thing.name for thing in thing_store.read_landmarks(connection)]
    return list(sentences(templates, names, np.random.default_rng(seed), rounds))


def following(path):
    """A grounder as the node has it, with a model that remembers no query."""
    config = Config(map=str(path))
    follower = MapFollower(config, ImageTextModel(config.models.image_text, config.device))
    follower.refresh().warm()
    return follower


def answer_times(grounder, questions):
    """By template. Each sentence is asked once, and a found answer includes its approach pose."""
    seconds = defaultdict(list)
    for template, text in questions:
        seconds[template].append(timed(grounder.ground, text))
    return seconds


def queries(small, large, follower, seed, verbose):
    near = [
        answer_times(each.grounder, asked(path, NEAR, seed, 10))
        for path, each in ((small, following(small)), (large, follower))
    ]
    few, many = (np.concatenate(list(each.values())) for each in near)
    print(f"  near a landmark, {SMALL:,}: {spread(few)}; {LARGE:,}: {spread(many)}")
    ratios = (f"{name} {of(many) / of(few):.1f}" for name, of in (("means", np.mean), ("medians", np.median)))
    print(f"    ratio of {', of '.join(ratios)}")
    anywhere = answer_times(follower.grounder, asked(large, ANYWHERE, seed, 4))
    print(f"  anywhere, {LARGE:,}: {spread(np.concatenate(list(anywhere.values())))}")
    for template, seconds in (near[1] | anywhere).items() if verbose else ():
        print(f"    {1000 * np.median(seconds):6.1f} ms, at most {1000 * max(seconds):6.1f}: {template}")


def command(path, seed):
    for _, text in asked(path, ["the {unseen} building next to {name}", "the tree next to a {color} car"], seed, 1):
        started = time.perf_counter()
        done = subprocess.run([Path(sys.executable).with_name("cityvg"), "ground", path, text], capture_output=True)
        assert done.returncode < 2 and done.stdout, done.stderr
        print(f"  cityvg ground: {time.perf_counter() - started:.1f} s for {text!r}")


def update(path, follower, seed):
    """Queries go on while another thread reads a change."""
    questions, seconds = asked(path, NEAR[:-1], seed + 1, 1000), []
    with closing(MapFile(path)) as file, file.transaction() as revision:
        object_store.rename_object(file.connection, revision, 6, "Zinc Works")
    reader, started = threading.Thread(target=follower.refresh), time.perf_counter()
    reader.start()
    while reader.is_alive():
        seconds.append(timed(follower.grounder.ground, questions.pop()[1]))
        reader.join(0.05)
    lag, first = time.perf_counter() - started, timed(follower.grounder.ground, "the car closest to Zinc Works")
    print(f"  an update: {lag:.1f} s; queries meanwhile {spread(seconds)}; the first after it {1000 * first:.1f} ms")


def action(path, grounder, seed):
    """What a goal takes beyond the same sentence in Python."""
    from cityvg_ros.nodes.harness import Harness

    with closing(Harness(log=subprocess.DEVNULL)) as ros:
        ros.start("grounder", {"map": path})
        ros.ask("a tree")
        texts = [text for _, text in asked(path, NEAR[:-1], seed + 2, 10)]
        added = [timed(ros.ask, text) - timed(grounder.ground, text) for text in texts]
    print(f"  the action adds: {spread(added)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS, help=f"of {', '.join(KINDS)}")
    parser.add_argument("--seed", type=int, default=9001)
    parser.add_argument("--verbose", action="store_true", help="give the time of each shape of sentence")
    options, model = parser.parse_args(), ImageTextModel(Config().models.image_text, Config().device)
    for kind in options.kinds:
        with TemporaryDirectory() as folder:
            small, large = (
                write_map(Path(folder, str(n)), city(n, kind, options.seed, model), model.name * (kind != "boxes"))
                for n in (SMALL, LARGE)
            )
            print(f"{kind}, {large.stat().st_size / 1e6:.0f} MB\n  opening: {timed(pipeline.open_scene, large):.2f} s")
            command(large, options.seed)
            follower = following(large)
            queries(small, large, follower, options.seed, options.verbose)
            update(large, follower, options.seed)
            if kind == "boxes" and find_spec("rclpy"):
                action(large, follower.grounder, options.seed)
