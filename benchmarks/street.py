"""Cars and people found in real LiDAR sweeps, each on its own, and the time that a sweep takes.

python benchmarks/street.py FOLDER [--cameras] [--only NAME]    with lidar/, label/, camera/ and calib/
"""

import argparse
import json
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from common import spread

from cityvg_ros.config import Config
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import invert
from cityvg_ros.io.clouds.cloud import open_cloud
from cityvg_ros.mapping.lidar.mapper import LidarMapper
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.pipeline.read_map import load_scene
from cityvg_ros.scene.model.sensor_data import Frame, Points
from cityvg_ros.scene.storage.database import MapFile

RANGE, IOU = 40.0, 0.25
PERSON_METRES = 0.5  # between the middles of a person and of their label


def read_sweep(folder, name):
    return Points.join(list(open_cloud(folder / "lidar" / f"{name}.pcd").chunks()))


def read_labels(folder, name):
    for label in json.loads((folder / "label" / f"{name}.json").read_text()):
        center, size, turn = ([label["psr"][key][axis] for axis in "xyz"] for key in ("position", "scale", "rotation"))
        yield label["obj_type"], Boxes.of(center, size, turn[2])


def read_pictures(folder, name):
    for path in sorted((folder / "calib" / "camera").glob("*.json")):
        calibration = json.loads(path.read_text())
        image = cv2.cvtColor(cv2.imread(str(folder / "camera" / path.stem / f"{name}.jpg")), cv2.COLOR_BGR2RGB)
        fx, _, cx, _, fy, cy = calibration["intrinsic"][:6]
        camera = Camera(image.shape[1], image.shape[0], fx, fy, cx, cy)
        pose = invert(np.reshape(calibration["extrinsic"], (4, 4)))
        yield Frame(image, np.zeros(image.shape[:2], np.float32), camera, pose)


def iou(a, b):
    """Of two upright oriented boxes."""
    shared = a.polygons.item().intersection(b.polygons.item()).area * max(
        min(a.top, b.top) - max(a.bottom, b.bottom), 0
    )
    return float(shared / (a.volume + b.volume - shared))


def score(objects, labels):
    """The best IoU of each labelled car in range with something called a car, and the cars that match no label."""
    cars = [thing.box for thing in objects if thing.label == "car"]
    truths = [box for kind, box in labels if kind == "Car" and np.hypot(*box.center[:2]) <= RANGE]
    vehicles = [box for kind, box in labels if kind in ("Car", "Van", "Truck", "Bus")]
    false = [c for c in cars if np.hypot(*c.center[:2]) <= RANGE and all(iou(c, box) < IOU for box in vehicles)]
    return [max((iou(car, box) for car in cars), default=0) for box in truths], false


def score_people(objects, labels):
    """Whether each labelled pedestrian in range is found, and the people that match no pedestrian or rider."""
    people = [thing.box.center[:2] for thing in objects if thing.label == "person"]
    truths = [box for kind, box in labels if kind == "Pedestrian" and np.hypot(*box.center[:2]) <= RANGE]
    humans = [box for kind, box in labels if kind in ("Pedestrian", "Rider")]
    false = [p for p in people if np.hypot(*p) <= RANGE and all(b.distance_to(p) > PERSON_METRES for b in humans)]
    return [any(np.hypot(*(p - box.center[:2])) < PERSON_METRES for p in people) for box in truths], false


def map_sweep(path, points, pictures=(), model=None):
    with closing(MapFile(path)) as file:
        mapper = LidarMapper(file, Config().lidar)
        mapper.integrate(points, np.eye(4), 0, still=True)
        for picture in pictures:
            mapper.add_picture(picture)
        while model and mapper.backlog:
            mapper.embed_crops(model, 8)
    return load_scene(path).objects


def time_stream(path, sweeps, count):
    """The sweeps in turn, each half a metre further on. They do not fit together, so more is new than on a road."""
    seconds = []
    with closing(MapFile(path)) as file:
        mapper, pose = LidarMapper(file, Config().lidar), np.eye(4)
        for index in range(count):
            pose = pose + np.outer((0, -0.5, 0, 0), (0, 0, 0, 1))
            started = time.process_time()
            mapper.integrate(sweeps[index % len(sweeps)], pose, index * 100_000_000)
            seconds.append(time.process_time() - started)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cameras", action="store_true", help="also let the pictures change labels")
    parser.add_argument("--only", nargs="+", help="the names of the sweeps")
    parser.add_argument("--stream", type=int, default=400, help="sweeps in the timed stream")
    options, config = parser.parse_args(), Config()
    cv2.setNumThreads(1)
    names = options.only or sorted(path.stem for path in (options.folder / "lidar").glob("*.pcd"))
    sweeps = [read_sweep(options.folder, name) for name in names]
    model = ImageTextModel(config.models.image_text, config.device) if options.cameras else None
    with TemporaryDirectory() as scratch:
        for name, points in zip(names, sweeps, strict=True):
            objects = map_sweep(
                Path(scratch, name), points, read_pictures(options.folder, name) if model else (), model
            )
            labels = list(read_labels(options.folder, name))
            (ious, false), (people, strangers) = score(objects, labels), score_people(objects, labels)
            print(
                f"{name}: {sum(value >= IOU for value in ious)} of {len(ious)} cars, median IoU {np.median(ious):.2f}; "
                f"{len(false)} unlabelled cars at {[car.center[:2].round().tolist() for car in false]}; "
                f"{sum(people)} of {len(people)} people, and {len(strangers)} unlabelled; "
                f"{dict(Counter(thing.label for thing in objects).most_common())}"
            )
        alone = [time_stream(Path(scratch, f"alone{i}"), [sweeps[i % len(sweeps)]], 1)[0] for i in range(30)]
        print(f"CPU time of a sweep into an empty map: {spread(alone)}")
        for part, seconds in enumerate(np.array_split(time_stream(Path(scratch, "map"), sweeps, options.stream), 4), 1):
            print(f"in a stream, quarter {part}: {spread(seconds)}")


if __name__ == "__main__":
    main()
