"""Approach poses on a capture, checked against every raw depth pixel and the true boxes, and their time on large maps.

    python benchmarks/approach.py DATA/lounge [--map BUILT.cityvg]

A pose collides if a true box or a depth point, between 0.1 m and the robot's height above the floor, is within its
radius. Depth has stray points in mid-air, so the count is given twice: with all points, and without those that more
frames see through than see. The check shares nothing with the map. Exits with 1 if a found answer collides at all.
"""

import argparse
import json
import re
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import shapely
from common import spread
from scipy.spatial import KDTree

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.io.datasets.demo_scenes import CRS, Town
from cityvg_ros.io.datasets.queries import read_queries
from cityvg_ros.io.sources import open_source
from cityvg_ros.navigation.approach import ApproachPlanner, RobotState
from cityvg_ros.navigation.occupancy import read_costmap
from cityvg_ros.scene.model.scene import MapInfo, Scene

LOWEST = 0.1  # metres above the floor
BEYOND = 0.1  # metres behind a point, from which a frame sees through it


def raw_points(frames):
    for frame in frames:
        rows, columns = np.nonzero(frame.depth > 0)
        rays = np.column_stack([columns, rows, np.ones(len(rows))]) @ np.linalg.inv(frame.camera.matrix).T
        yield (
            rays * frame.depth[rows, columns, None] @ frame.world_from_camera[:3, :3].T + frame.world_from_camera[:3, 3]
        )


class Obstacles:
    def __init__(self, frames, truth, height):
        boxes = Boxes.stack([Boxes.of(each["center"], each["size"], each.get("yaw", 0)) for each in truth])
        low, high = boxes.bottom.min() + LOWEST, boxes.bottom.min() + height
        self._points = np.concatenate([p[(p[:, 2] > low) & (p[:, 2] < high)] for p in raw_points(frames)])
        self._tree = KDTree(self._points[:, :2], balanced_tree=False, compact_nodes=False)
        self._boxes = shapely.union_all(boxes.polygons[(boxes.top > low) & (boxes.bottom < high)])
        self._frames = frames
        print(f"checking against {len(self._points):,} depth points and {len(truth)} true boxes")

    def collisions(self, poses, radius):
        """How many poses touch a box, any point, and a point that is no stray."""
        places = np.array([pose.position[:2] for pose in poses])
        touched = self._tree.query_ball_point(places, radius)
        rows = np.unique(np.concatenate([[0], *touched]).astype(int))
        real = set(rows[~self._are_strays(self._points[rows])].tolist())
        on_box = shapely.distance(self._boxes, shapely.points(places)) < radius
        return int(on_box.sum()), sum(map(bool, touched)), sum(not real.isdisjoint(each) for each in touched)

    def _are_strays(self, points):
        through, on = np.zeros((2, len(points)), int)
        for frame in self._frames:
            local = (points - frame.world_from_camera[:3, 3]) @ frame.world_from_camera[:3, :3]
            z = local[:, 2]
            u, v = (local @ frame.camera.matrix.T / np.maximum(z, 1e-3)[:, None])[:, :2].round().astype(int).T
            rows = np.flatnonzero(
                (z > 0.1) & (u >= 0) & (v >= 0) & (u < frame.camera.width) & (v < frame.camera.height)
            )
            depth = frame.depth[v[rows], u[rows]]
            through[rows] += depth > z[rows] + BEYOND
            on[rows] += np.abs(depth - z[rows]) <= BEYOND
        return through > on


def timed(approaches, things, places):
    results, seconds = [], []
    for thing, robot_state in zip(things, places, strict=True):
        started = time.perf_counter()
        results.append(approaches.to(thing, robot_state))
        seconds.append(time.perf_counter() - started)
    return results, seconds


def report(name, results, seconds, obstacles=None, radius=0):
    poses = [result.pose for result in results if result.pose]
    print(f"{name}: {len(poses)} of {len(results)} have a pose; {spread(seconds)}")
    for cause, count in Counter(re.sub(r".*?: ", "", r.remark) for r in results if not r.pose).most_common():
        print(f"    {count} without: {cause}")
    if not obstacles or not poses:
        return 0
    boxes, raw, real = obstacles.collisions(poses, radius)
    print(f"    collisions: {boxes} with a true box, {raw} with any depth point, {real} with one that is no stray")
    return boxes + raw


def on_capture(capture, path, config):
    frames, grounder = list(open_source(capture)), pipeline.open_scene(path, config)
    obstacles = Obstacles(frames, json.loads((capture / "truth.json").read_text())["objects"], config.robot_height)
    started = time.perf_counter()
    grounder.approaches.warm()
    print(f"reading the keyframes' depth and flattening the cloud: {time.perf_counter() - started:.2f} s")
    answers = [grounder.ground(line.question()[0]) for line in read_queries(capture / "queries.jsonl")]
    found = [answer.matches[0].object for answer in answers if answer.status == "found"]
    cameras, everything = [frame.world_from_camera[:3, 3] for frame in frames[::10]], grounder.scene.objects
    runs = {
        "found answers": (found, [RobotState()] * len(found)),
        f"found answers, the robot at {len(cameras)} places of the camera": (
            found * len(cameras),
            [RobotState(at) for at in cameras for _ in found],
        ),
        "every object of the map": (everything, [RobotState()] * len(everything)),
    }
    counts = [
        report(name, *timed(grounder.approaches, *run), obstacles, config.robot_radius) for name, run in runs.items()
    ]
    return sum(counts[:2])


def at_scale(room, config):
    """Synthetic: a town of boxes, a costmap of 4000 x 4000 cells, and the room's cloud laid out 8 x 8 times."""
    sizes, things = (config.robot_radius, config.robot_height), Town(blocks=60).objects
    picked = things[:: len(things) // 200]
    town = ApproachPlanner(Scene(things, MapInfo(crs=CRS)), *sizes)
    town.to(things[0], RobotState())
    report(f"town of {len(things):,} boxes", *timed(town, picked, [RobotState()] * len(picked)))

    shifts = [np.array([x, y, 0]) * (np.ptp(room.cloud, axis=0) + 1) for x in range(8) for y in range(8)]
    cloud, picked = np.concatenate([room.cloud + shift for shift in shifts]), room.objects[::3]
    floor, started = ApproachPlanner(Scene(room.objects, cloud=cloud), *sizes), time.perf_counter()
    floor.warm()
    print(f"flattening {len(cloud):,} points, once a revision: {time.perf_counter() - started:.2f} s")
    report(f"cloud of {len(cloud):,} points", *timed(floor, picked, [RobotState()] * len(picked)))

    shift, started = np.eye(4), time.perf_counter()
    shift[:2, 3] = -100
    costmap = read_costmap(np.zeros(4000**2, np.int8), 4000, 4000, 0.05, config.robot_radius).moved(shift)
    print(f"reading a costmap of 4000 x 4000, once a change: {time.perf_counter() - started:.2f} s")
    report("that cloud and costmap", *timed(floor, picked, [RobotState(np.zeros(3), costmap)] * len(picked)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("capture", type=Path, help="a folder with transforms.json, queries.jsonl and truth.json")
    parser.add_argument("--map", type=Path, help="its map; without one it is built first")
    parser.add_argument("--radius", type=float, default=Config().robot_radius)
    options = parser.parse_args()
    config = Config(robot_radius=options.radius)
    with TemporaryDirectory() as folder:
        if not (path := options.map):
            pipeline.map([options.capture], path := Path(folder, "map"), config)
        collisions = on_capture(options.capture, path, config)
        at_scale(pipeline.open_scene(path, config).scene, config)
    return int(collisions > 0)


if __name__ == "__main__":
    sys.exit(main())
