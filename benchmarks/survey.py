"""Aerial surveys: accuracy, time and memory on Autzen and on ten copies of it, and buildings on classified tiles.

Usage: survey.py DATA [geometry] [buildings] [autzen] [tenfold]
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import laspy
import numpy as np
import shapely
from stock import open3d_clusters

from cityvg_ros import pipeline
from cityvg_ros.io.clouds.cloud import open_cloud
from cityvg_ros.mapping.aerial.mapper import segment_all, workers
from cityvg_ros.mapping.aerial.stitching import stitch, with_lakes
from cityvg_ros.mapping.aerial.tiling import TileSorter


def geometry(data, scratch):
    """From points in memory to outlines, against Open3D's voxel filter and DBSCAN."""
    open3d_clusters(np.eye(3), 0.5, 1.0)  # imports it
    chunks = list(open_cloud(data / "autzen" / "autzen.laz").chunks())
    for name, some in (("warm", [chunks[0][:100_000]]), ("timed", chunks)):
        (scratch / name).mkdir()
        started, spill = time.perf_counter(), TileSorter(scratch / name)
        spill.add_file(some)
        with workers() as pool:
            pieces = [piece for found in segment_all(map(spill.tile, spill.keys), pool) for piece in found.pieces]
        list(stitch(with_lakes(pieces, spill.keys), []))
        ours = time.perf_counter() - started
    xyz, started = np.concatenate([chunk.xyz for chunk in chunks]), time.perf_counter()
    open3d_clusters(xyz, 0.5, 1.0)
    theirs = time.perf_counter() - started
    print(f"geometry {ours:.1f} s; Open3D {theirs:.1f} s; ratio {theirs / ours:.1f}")


def buildings(data, scratch):
    """Map the tiles in one command, and in one command each."""
    tiles = sorted((data / "ign_blocks").glob("*.laz"))
    for name, commands in (("together", [tiles]), ("in turn", [[tile] for tile in tiles])):
        for sources in commands:
            pipeline.map(sources, scratch / name, pipeline.Config.of({"survey.use_classes": False}))
        print(f"building IoU, {name}:", *building_ious(tiles, scratch / name))


def building_ious(tiles, path):
    """A point counts as building if it is within a building's footprint; or, second, also 1 m above its base."""
    clouds = [laspy.read(tile) for tile in tiles]
    xyz, truth = np.concatenate([c.xyz for c in clouds]), np.concatenate([c.classification for c in clouds]) == 6
    inside, raised = np.zeros((2, len(xyz)), bool)
    for thing in pipeline.open_scene(path).scene.objects:
        if thing.category == "building":
            within = shapely.contains_xy(shapely.Polygon(thing.rings[0], thing.rings[1:]), *xyz[:, :2].T)
            inside, raised = inside | within, raised | (within & (xyz[:, 2] > thing.box.bottom + 1))
    return [f"{(found & truth).sum() / (found | truth).sum():.3f}" for found in (inside, raised)]


def timed_map(sources, output, *options):
    started = time.perf_counter()
    child = subprocess.Popen([Path(sys.executable).with_name("cityvg"), "map", *sources, "-o", output, *options])
    peak = os.wait4(child.pid, 0)[2].ru_maxrss
    print(f"{time.perf_counter() - started:.0f} s, peak {peak / 1e6:.2f} GB, map {output.stat().st_size / 1e6:.0f} MB")


def autzen(data, scratch):
    timed_map(
        [data / "autzen" / "autzen.laz"], scratch / "autzen", "--landmarks", data / "autzen" / "landmarks.geojson"
    )
    report = pipeline.evaluate(data / "autzen" / "queries.jsonl", scratch / "autzen")
    print(json.dumps({key: report[key] for key in ("acc@0.25", "absent_refused", "statuses", "median_ms")}))


def tenfold(data, scratch):
    cloud = laspy.read(data / "autzen" / "autzen.laz")
    step, offsets = cloud.header.maxs - cloud.header.mins, cloud.header.offsets.copy()
    for copy in range(10):
        cloud.header.offsets = cloud.points.offsets = offsets + step * (copy % 5, copy // 5, 0)
        cloud.write(scratch / f"{copy}.laz")
    del cloud
    timed_map(sorted(scratch.glob("*.laz")), scratch / "tenfold")


if __name__ == "__main__":
    for name in sys.argv[2:] or ("autzen", "tenfold", "buildings", "geometry"):
        with TemporaryDirectory() as folder:
            globals()[name](Path(sys.argv[1]), Path(folder))
