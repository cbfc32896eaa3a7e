"""Change detection by look on a real capture: what other light removes, and what repainting an object does.

The capture is mapped first, unless a map of it is given. Its frames are then glanced at again, with their pictures
altered and their depth as it was. Nothing is written, so each trial meets the same map.
"""

import argparse
import shutil
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.geometry.boxes import grown
from cityvg_ros.geometry.transforms import apply
from cityvg_ros.io.sources import open_source
from cityvg_ros.mapping.rgbd.change_detection import ChangeDetector
from cityvg_ros.mapping.rgbd.keyframe_database import FilledVoxels, KeyframeDatabase
from cityvg_ros.mapping.rgbd.track_store import TrackStore
from cityvg_ros.mapping.rgbd.visibility import DepthView
from cityvg_ros.mapping.segmentation.perception import Perception
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.storage.database import MapFile

FLAT = ("picture", "poster", "painting", "sign", "book", "magazine", "paper", "rug", "mat", "bulletin board")
LEAST_SCORE = 0.45
LIGHTS = {
    "the same light": lambda color: color,
    "dim and warm": lambda color: 115 * (color / 255) ** 1.3 * (1, 0.85, 0.6),
    "overexposed": lambda color: 1.9 * color,
    "stripes of shadow": lambda color: color * np.where(np.sin(np.arange(color.shape[1]) / 25) > 0, 1, 0.45)[:, None],
}


def lit(frame, light):
    return replace(frame, color=light(frame.color.astype(np.float32)).clip(0, 255).astype(np.uint8))


def painted_out(frame, thing):
    """The frame with the thing in the colour of its surroundings; None if it does not show the thing."""
    points = apply(frame.world_from_camera, frame.camera.unproject(np.nan_to_num(frame.depth)))
    low, high = grown(thing.bounds, 0.02)
    inside = cv2.inRange(points, low, high)
    if np.count_nonzero(inside) < 100:
        return None
    inside = cv2.morphologyEx(inside, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    color = frame.color.copy()
    color[inside > 0] = np.median(color[cv2.dilate(inside, np.ones((21, 21), np.uint8)) > inside], 0)
    return replace(frame, color=color)


def gone(frames):
    departures = ChangeDetector(file.connection, keyframe_db, track_store, FilledVoxels(np.empty((0, 3))), kinds)
    return {id_ for frame in frames for id_ in departures.review(frame, DepthView.of(frame)).gone}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("capture", type=Path)
parser.add_argument("--map", type=Path)
options, kinds = parser.parse_args(), Perception.of(Config()).model.kinds
with TemporaryDirectory() as folder:
    path, frames = Path(folder, "map"), list(open_source(options.capture))
    shutil.copy(options.map, path) if options.map else pipeline.map(options.capture, path)
    things = {thing.id: thing for thing in load_scene(path).hypotheses}
    with closing(MapFile(path)) as file:
        track_store = TrackStore(file.connection, keyframe_db := KeyframeDatabase(file.connection), kinds)
        by_depth = gone(lit(frame, np.zeros_like) for frame in frames)
        print(f"in the dark, by depth alone: {len(by_depth & things.keys())} of {len(things)} objects go", flush=True)
        for name, light in LIGHTS.items():
            lost = [things[id_] for id_ in (gone(lit(frame, light) for frame in frames) - by_depth) & things.keys()]
            print(f"{name}: {len(lost)} more", [(o.id, o.label, round(o.score, 2)) for o in lost], flush=True)
        counts = Counter()
        for thing in things.values():
            if thing.label in FLAT and thing.score >= LEAST_SCORE:
                has_left = thing.id in gone(filter(None, (painted_out(frame, thing) for frame in frames)))
                counts.update({"painted out": 1, "left": has_left})
                print(f"  {thing.label} {thing.id} of {thing.box.size.round(2)} m: {'left' if has_left else 'stays'}")
        print(dict(counts))
