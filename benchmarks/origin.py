"""The origin check and loop closure on a real capture, with faults put into its poses.

The even frames make a map. Each run of odd frames then meets it as a restarted robot would.
"""

import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from change import DRIFT, closed, described
from common import arguments, builder_of
from scipy.spatial.transform import Rotation

from cityvg_ros import pipeline
from cityvg_ros.geometry.trajectory import screw_fractions
from cityvg_ros.geometry.transforms import displacement, rigid
from cityvg_ros.io.sources import open_source
from cityvg_ros.mapping.builder.origin_check import SensorCheck
from cityvg_ros.mapping.builder.origin_comparison import KeyframeReference
from cityvg_ros.mapping.segmentation.perception import Perception
from cityvg_ros.scene.storage.database import MapFile

RUN = 5  # frames
FAULTS = {
    "none": (0, 0),
    "0.5 m": (0.5, 0),
    "2 m": (2, 0),
    "20 m": (20, 0),
    "17 degrees": (0, 0.3),
    "90 degrees": (0, 1.57),
}


def posed(frame, motion):
    return replace(frame, world_from_camera=motion @ frame.world_from_camera)


def check_origins(file, frames):
    origin, rng = KeyframeReference(file.connection), np.random.default_rng(0)
    for name, (metres, yaw) in FAULTS.items():
        first, later = 0, 0
        for start in (starts := range(len(frames) - RUN)):
            angle, check, admitted = rng.uniform(0, 2 * np.pi), SensorCheck(True), []
            motion = rigid(
                metres * np.array([np.cos(angle), np.sin(angle), 0]), Rotation.from_euler("z", yaw).as_quat()
            )
            for frame in frames[start : start + RUN]:
                if not check.is_settled:
                    check.add(origin.compare(posed(frame, motion)))
                admitted.append(not check.problem)
            first, later = first + (not admitted[0]), later + (not admitted[-1])
        print(
            f"fault {name}: of {len(starts)} runs, refused at the first frame {first}, at the fifth {later}", flush=True
        )


def close_loop(builder, path, frames):
    """The drift builds up steadily, and one jump corrects it."""
    truth = {}
    for i, (frame, slip) in enumerate(zip(frames, screw_fractions(DRIFT, np.linspace(0, 1, len(frames))), strict=True)):
        truth[stamp := (i + 1) * 3 * 10**9] = frame.world_from_camera
        frame = replace(posed(frame, slip), stamp_ns=stamp)
        builder.add(frame)
    for stage in ("drifted", "corrected"):
        described(builder, path)
        views, report = builder.rgbd.views(0), pipeline.evaluate(capture / "queries.jsonl", path, config)
        errors = displacement(np.array(views.poses), np.array([truth[stamp] for stamp in views.stamps.tolist()]))
        print(
            f"{stage}: acc@0.25 {report['acc@0.25']}; metres off: {np.median(errors):.2f}, {errors.max():.2f} at most"
        )
        if stage == "drifted":
            started = time.perf_counter()
            builder.rgbd.correct(closed(builder, frame), 0)
            print(f"correcting {len(views.poses)} keyframes took {time.perf_counter() - started:.1f} s")


capture, config = arguments(__doc__)
every, perception = list(open_source(capture)), Perception.of(config)
with TemporaryDirectory() as folder, closing(MapFile(Path(folder, "a"))) as a, closing(MapFile(Path(folder, "b"))) as b:
    builder_of(a, config, perception).add(*every[::2])
    check_origins(a, every[1::2])
    close_loop(builder_of(b, config, perception), b.path, every)
