"""Things found in synthetic streets: in single sweeps, over a drive, and in a drive's sweeps merged into one LAS file.

python benchmarks/drives.py [--only sweeps|drives|clouds] [--seed N] [--streets N]
"""

import argparse
from collections import Counter
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import laspy
import numpy as np
import pyproj
import shapely
from avenues import LIDARS, Avenue
from street import IOU, PERSON_METRES, RANGE, iou

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.mapping.lidar.mapper import LidarMapper
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.storage.database import MapFile

SHOWN = 20  # returns from which a thing counts as labelled
VEHICLES = ("car", "van", "truck", "bus", "trailer")
UTM = np.array([500_100.0, 4_000_100.0, 50.0])


def is_match(box, kind, truth):
    if kind == "person":
        return np.hypot(*(box.center - truth.center)[:2]) < PERSON_METRES
    return iou(box, truth) >= IOU


def tally(objects, avenue, returns, places, offset=0):
    """Count the things within range of some places along the lane that are shown, found, false, or listed twice."""

    def in_range(box):
        return np.hypot(box.center[0] - np.array(places), box.center[1]).min() <= RANGE

    counts, listed = Counter(), [(o.label, Boxes.of(o.box.center - offset, o.box.size, o.box.yaw)) for o in objects]
    shown = [(*thing,) for thing, n in zip(avenue.things, returns, strict=True) if n >= SHOWN and in_range(thing[1])]
    for kind, kin in (("car", VEHICLES), ("person", ("person", "motorcycle")), ("trailer", VEHICLES)):
        ours = [box for label, box in listed if label == kind or (kind == "trailer" and label in kin)]
        for truth in (box for label, box in shown if label == kind):
            counts[kind] += 1
            counts[f"{kind} found"] += any(is_match(box, kind, truth) for box in ours)
            if kind == "car":
                on_it = [box for label, box in listed if label in kin and truth.distance_to(box.center[:2]) < 0.1]
                counts["car twice"] += len(on_it) > 1
        if kind != "trailer":
            truths = [box for label, box in avenue.things if label in kin]
            counts[f"{kind} false"] += sum(in_range(b) and not any(is_match(b, kind, t) for t in truths) for b in ours)
    outlines = [(o.label, shapely.Polygon(o.outline[0] - np.broadcast_to(offset, 3)[:2])) for o in objects]
    for truth in (box.polygons.item().buffer(0.5) for label, box in shown if label == "building"):
        pieces = sum(label == "building" and truth.intersection(o).area > 0.5 * o.area for label, o in outlines)
        counts["building"] += 1
        counts["building found"] += any(label == "building" and truth.intersects(o) for label, o in outlines)
        counts["building in pieces"] += pieces > 1
    houses = np.array([box.polygons.item().buffer(0.5) for label, box in shown if label == "building"], object)
    for outline in (outline for label, outline in outlines if label == "building"):
        met = shapely.union_all(shapely.buffer(houses[shapely.intersects(houses, outline)], 0.25))
        counts["building joined to another"] += int(shapely.get_num_geometries(met) > 1)
    trunks = shapely.multipoints(np.reshape([b.center[:2] for label, b in avenue.things if label == "tree"], (-1, 2)))
    trees = [outline for label, outline in outlines if label == "tree"]
    counts["tree listed"] += len(trees)
    counts["tree false"] += sum(not tree.distance(trunks) < 2 or tree.length > 40 for tree in trees)
    return counts


def returns_of(avenue, owners):
    return np.bincount(owners + 1, minlength=len(avenue.things) + 1)[1:]


def drive(path, avenue, lidar, places):
    returns = np.zeros(len(avenue.things), int)
    with closing(MapFile(path)) as file:
        mapper = LidarMapper(file, Config().lidar)
        for step, x in enumerate(places):
            points, pose, owners = avenue.sweep(x, lidar, step)
            mapper.integrate(points, pose, (step + 1) * 100_000_000)
            returns = np.maximum(returns, returns_of(avenue, owners))
    return tally(load_scene(path).objects, avenue, returns, places)


def write_las(path, xyz):
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.offsets, header.scales = UTM, np.full(3, 0.001)
    header.add_crs(pyproj.CRS(32633))
    cloud = laspy.LasData(header)
    cloud.x, cloud.y, cloud.z = (xyz + UTM).T
    cloud.write(path)
    return path


def survey(path, avenue, lidar, places):
    xyz, owners = avenue.merged(places, lidar)
    order = np.random.default_rng(0).permutation(len(xyz))
    pipeline.map([write_las(path.with_suffix(".las"), xyz[order])], path, Config.of({"survey.looks": False}))
    return tally(load_scene(path).objects, avenue, returns_of(avenue, owners), places, UTM)


def main():
    runs = {
        "sweeps": (drive, [0], 8),
        "drives": (drive, np.arange(-30, 30, 1.0), 1),
        "clouds": (survey, np.arange(-40, 40, 4.0), 1),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=runs, default=list(runs))
    parser.add_argument("--seed", type=int, default=9000, help="of the first street; the classifier knows those below")
    parser.add_argument("--streets", type=int, help="for each LiDAR")
    options = parser.parse_args()
    for name in options.only:
        (run, places, streets), total, seed = runs[name], Counter(), options.seed
        for model, lidar in LIDARS.items():
            counts = Counter()
            for _ in range(options.streets or streets):
                with TemporaryDirectory() as scratch:
                    counts.update(run(Path(scratch, "map"), Avenue(seed), lidar, places))
                seed += 1
            total.update(counts)
            print(f"{name}, {model}: {counts['car found']} of {counts['car']} cars, {counts['car false']} false")
        print(f"{name}, {seed - options.seed} streets:", ", ".join(f"{key} {total[key]}" for key in sorted(total)))


if __name__ == "__main__":
    main()
