"""What table.py times in a process of its own: the Python API, and the baselines.

Usage: jobs.py NAME ARGUMENT..., each a JSON value. It prints the seconds of the work itself, without imports.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np


def timed(work, *arguments, **options):
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def median(work, items):
    return float(np.median([timed(work, item) for item in items]))


def importing():
    return timed(__import__, "cityvg_ros.pipeline")


def call(verb, arguments, options, settings, before):
    """`before` has the arguments of an untimed first call, which imports and loads."""
    from cityvg_ros import pipeline

    config = {"config": pipeline.Config.of(settings)} if settings else {}
    if before:
        getattr(pipeline, verb)(*before, **config)
    return timed(getattr(pipeline, verb), *arguments, **options, **config)


def parse(texts):
    from cityvg_ros import pipeline

    return timed(list, map(pipeline.parse, texts))


def ground(path, texts):
    from cityvg_ros import pipeline

    grounder = pipeline.open_scene(path)
    grounder.warm()
    return median(grounder.ground, texts)


def stock_sam(capture):
    """Of one frame, times the number of frames."""
    from stock import stock_generator, stock_keyframe

    from cityvg_ros.config import Config
    from cityvg_ros.io.sources import open_source
    from cityvg_ros.mapping.segmentation.perception import Perception

    frames, config = list(open_source(Path(capture))), Config()
    return len(frames) * stock_keyframe(stock_generator(config), Perception.of(config).model, frames[0])[0]


def open3d_survey(path):
    import laspy
    from stock import open3d_clusters

    open3d_clusters(np.eye(3), 0.5, 1.0)
    return timed(lambda: open3d_clusters(laspy.read(path).xyz, 0.5, 1.0))


def open3d_sweeps(path):
    from stock import open3d_clusters

    open3d_clusters(np.eye(3), 0.1, 0.5)
    return sum(timed(open3d_clusters, xyz, 0.1, 0.5) for xyz in np.load(path).values())


def open3d_export(path):
    import open3d

    return timed(open3d.io.write_point_cloud, f"{path}.copy.ply", open3d.io.read_point_cloud(path))


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*map(json.loads, sys.argv[2:])))
