"""Kill a writer 100 times at random moments, and check the map after each.

It creates, opens, extends, corrects and closes maps of the synthetic room. The embeddings are random, since no network
writes to the file. A new map is begun every ten kills.
"""

import argparse
import itertools
import json
import os
import signal
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from room import THINGS, orbit

from cityvg_ros.geometry.arrays import unit
from cityvg_ros.mapping.rgbd.fusion import Fusion
from cityvg_ros.mapping.rgbd.pose_update import correct
from cityvg_ros.mapping.segmentation.geometric_segmenter import GeometricSegmenter
from cityvg_ros.mapping.segmentation.perception import SegmentedFrame, rate_masks
from cityvg_ros.mapping.segmentation.surface import PatchEmbeddings, Surface
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.model.vocabulary import vocabulary
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.database import MapFile, snapshot

KILLS, KILLS_A_MAP = 100, 10
RNG = np.random.default_rng(0)
KINDS = unit(RNG.normal(size=(len(vocabulary().names), 64))).astype(np.float32)


def segmented(frame):
    surface, patches = (
        Surface.of(frame, 8),
        PatchEmbeddings(unit(RNG.normal(size=(14, 14, 64))).astype(np.float32), KINDS),
    )
    found = GeometricSegmenter().segment(frame, surface, patches)
    return frame, SegmentedFrame(surface, found, rate_masks(surface, found.masks, patches, 1.0), "geometric")


def session(path, keyframes, acknowledge):
    with closing(MapFile(path)) as file:
        fusion = Fusion(file, KINDS, "random")
        for frame, percept in keyframes:
            id_ = keyframe_store.next_keyframe(file.connection)
            fusion.add_keyframe(replace(frame, stamp_ns=id_), percept)
            acknowledge(file.info.revision, id_ + 1)
            if views := fusion.wanted_close_ups(4):
                fusion.add_close_ups(views, np.array([observation.embedding for _, observation in views]))
        with file.transaction() as revision:
            correct(file.connection, revision, {id_: fusion.poses[id_]}, KINDS)
        acknowledge(revision, id_ + 1)


def killed(path, keyframes, seconds):
    """The revision and the number of keyframes so far at each commit that the writer got to report."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            for start in itertools.count(int(1000 * seconds)):
                chosen = [keyframes[(start + step) % len(keyframes)] for step in range(2)]
                session(path, chosen, lambda *counts: os.write(writer, np.array(counts).tobytes()))
        finally:
            os._exit(1)
    os.close(writer)
    time.sleep(seconds)
    os.kill(child, signal.SIGKILL)
    if os.waitpid(child, 0)[1] != signal.SIGKILL:
        raise SystemExit("the writer failed by itself")
    with os.fdopen(reader, "rb") as pipe:
        return np.frombuffer(pipe.read(), np.int64).reshape(-1, 2)


def is_whole(path, revision, keyframes):
    if not path.exists():
        return revision == 0
    scene = load_scene(path)
    with snapshot(path) as connection:
        ids = keyframe_store.list_ids(connection)  # those that have retired leave gaps
        stamps = [keyframe_store.read_keyframe(connection, id_).stamp_ns for id_ in ids]
        hypotheses = {each.id for each in keyframe_store.read_hypotheses(connection) if each.best_views}
        is_sound = connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    has_all = scene.info.revision >= revision and max(ids, default=-1) + 1 >= keyframes and stamps == ids
    return is_sound and has_all and {thing.id for thing in scene.hypotheses} <= hypotheses


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="for the maps")
folder = parser.parse_args().folder
frames = [segmented(frame) for things in (THINGS, {"red": THINGS["red"]}) for frame in orbit(3, things=things)]
for _ in range(2):  # the kernels load, and then a session is timed, so that the kills spread over all its steps
    started = time.perf_counter()
    session(folder / "first", frames[2:4], lambda *_: None)
span, report = 2 * (time.perf_counter() - started), Counter()
for kill in range(KILLS):
    if kill % KILLS_A_MAP == 0:
        path, known = folder / f"map-{kill}", (0, 0)
    commits = killed(path, frames, RNG.uniform(0, span))
    known = commits[-1] if len(commits) else known
    report.update({"kills": 1, "whole": int(is_whole(path, *known)), "acknowledged commits": len(commits)})
print(json.dumps(report))
