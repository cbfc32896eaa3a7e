"""The scene graph on tours of a simulated building: its inventory, its rooms, the stability of its ids, and its cost.

    python benchmarks/graph.py TOUR [--map MAP] [--copies N]

TOUR is a folder with transforms.json and truth.json. It is mapped live, and the mapper's changes are then played to a
scene graph N times, each in a new wing of one building. With --map, only that finished map is scored.
"""

import argparse
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import shapely
from common import builder_of, spread
from inventory import MARGIN, Truth

from cityvg_ros.config import Config
from cityvg_ros.geometry.boxes import grown
from cityvg_ros.geometry.transforms import rigid
from cityvg_ros.io.sources import open_source
from cityvg_ros.mapping.builder.networks import warm_perception
from cityvg_ros.mapping.graph.scene_graph import SceneGraph
from cityvg_ros.pipeline.build_map import _placed
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.model.links import links_of
from cityvg_ros.scene.model.objects import ObjectTable
from cityvg_ros.scene.model.outline import outline
from cityvg_ros.scene.storage import object_store, thing_store
from cityvg_ros.scene.storage.database import MapFile

WING = 32.0  # metres between two copies of the building
IDS_PER_WING = 10**6
SIGHTINGS = 3  # from which a thing must keep its id


class Change(NamedTuple):
    """What the mapper wrote for one keyframe, or for one batch of close-ups after the last."""

    hypotheses: ObjectTable
    removed: list[int]
    points: np.ndarray


def record(tour, perception):
    capture, changes, since = _placed(open_source(tour / "transforms.json"), "", Config()), [], 0
    with TemporaryDirectory() as folder, closing(MapFile(Path(folder, "map"))) as file:
        builder, connection, entries = builder_of(file, Config(), perception), file.connection, list(capture.entries)
        while entries or builder.backlog:
            if entries:
                builder.add(capture.read(entries.pop(0)))
            builder.embed_close_ups(builder.config.mapping.close_ups)
            hypotheses, removed = (
                thing_store.read_hypotheses(connection, since),
                object_store.read_removed(connection, since),
            )
            changes.append(Change(hypotheses, removed, object_store.read_cloud(connection, since)[0]))
            since = file.info.revision
    return changes


def play(file, graph, changes, wing):
    """Write each change into a wing of the building, and yield the processor time that the graph then takes."""
    shift, first = np.array([WING * (wing % 4), WING * (wing // 4), 0]), wing * IDS_PER_WING
    for hypotheses, removed, points in changes:
        with file.transaction() as revision:
            moved = [replace(each, id=first + each.id) for each in hypotheses.moved(rigid(shift, (0, 0, 0, 1)))]
            object_store.put_objects(file.connection, revision, moved)
            object_store.remove_objects(file.connection, revision, dict.fromkeys(first + id_ for id_ in removed))
            object_store.add_cloud(file.connection, revision, None, points + shift, np.zeros(points.shape, np.uint8))
            object_store.write_next_id(file.connection, first + IDS_PER_WING // 2)
        started = time.thread_time()
        graph.update(file, is_settling=False)
        yield time.thread_time() - started
    graph.update(file)


def kept_ids(scenes, truth):
    """Count the true things that keep one id from their third sighting to the last scene, and all that have one."""
    ids, sightings = defaultdict(set), defaultdict(set)
    for scene in filter(lambda scene: len(scene.objects), scenes):
        rows, columns, _ = truth.match(grown(scene.bounds, MARGIN))
        for row, column in zip(rows, columns, strict=True):
            sightings[column].add(scene.objects[row])  # a thing is written anew when a keyframe has seen it
            ids[column] |= {scene.objects[row].id} if len(sightings[column]) >= SIGHTINGS else set()
    counts = [len(ids[column]) for column in columns if ids[column]]
    return counts.count(1), len(counts)


def report(scene, truth):
    precision, recall, f1, labels = truth.score(list(scene.objects), links_of(scene))
    print(f"{len(scene.objects)} things: P {precision:.0f}, R {recall:.0f}, F1 {f1:.0f}, labels {labels:.0f}%")
    print(f"{len(scene.rooms)} rooms; the outline has {len(outline(scene).encode())} bytes")
    for true in truth.rooms:
        box, outlines = shapely.box(*true["min"], *true["max"]), scene.rooms.boxes.polygons
        ious = shapely.area(shapely.intersection(outlines, box)) / shapely.area(shapely.union(outlines, box))
        print(f"  {true['label']}: IoU {ious.max():.2f}, labelled {scene.rooms[ious.argmax()].label}")


def follow(changes, truth, model, copies):
    with TemporaryDirectory() as folder, closing(MapFile(Path(folder, "map"))) as file:
        graph, seconds, scenes = SceneGraph(file.connection, model), [], [load_scene(file.path)]
        for took in play(file, graph, changes, 0):
            seconds.append(took)
            scenes.append(load_scene(file.path, scenes[-1]))
        report(load_scene(file.path), truth)
        print("{} of {} things keep their id".format(*kept_ids(scenes, truth)))
        print(f"an update: mean {1000 * np.mean(seconds):.1f} ms, {spread(seconds)}", flush=True)
        for wing in range(1, copies):
            seconds = list(play(file, graph, changes, wing))
        rooms = len(thing_store.read_rooms(file.connection))
        print(f"in the last of {rooms} rooms: mean {1000 * np.mean(seconds):.1f} ms, {spread(seconds)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tour", type=Path)
    parser.add_argument("--map", type=Path)
    parser.add_argument("--copies", type=int, default=10)
    options = parser.parse_args()
    truth = Truth(options.tour / "truth.json")
    if options.map:
        report(load_scene(options.map), truth)
    else:
        perception = warm_perception(Config())
        follow(record(options.tour, perception), truth, perception.model, options.copies)


if __name__ == "__main__":
    main()
