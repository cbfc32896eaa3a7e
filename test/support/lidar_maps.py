"""Reading back what a LiDAR's sweeps have put in a map."""

import numpy as np

from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.storage import point_store

TENTH = 100_000_000


def objects(file, label=None):
    return [thing for thing in load_scene(file.path).objects if label in (None, thing.label)]


def found(file, truth):
    """The one object of its label that lies on a true thing."""
    (thing,) = [
        o for o in objects(file, truth.label) if o.box.polygons.item().distance(truth.box.polygons.item()) < 0.3
    ]
    return thing


def stored_points(file):
    return np.concatenate([points.xyz for points, _ in point_store.read_pages(file.connection)])


def write_pcd(path, xyz):
    header = f"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH {len(xyz)}\nHEIGHT 1\nPOINTS {len(xyz)}\nDATA binary\n"
    path.write_bytes(header.encode() + xyz.astype("<f4").tobytes())
    return path
