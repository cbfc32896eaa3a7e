"""Folders in the layout of the TUM RGB-D benchmark: lists of stamped images, and a trajectory."""

from __future__ import annotations

import bisect
import logging
import math
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.poses import Link, TransformError
from cityvg_ros.geometry.transforms import rigid
from cityvg_ros.scene.frames import PosedImage
from cityvg_ros.sources.capture import Capture, Entry, LostFrameError, check_frame, picture_size
from cityvg_ros.sources.lens import Distortion
from cityvg_ros.sources.listings import numbers_of, read_lines, read_numbers

TUM_LISTS = ("rgb.txt", "depth.txt", "groundtruth.txt")
DEPTH_UNIT_M = 1 / 5000
PAIR_NS = 20_000_000
KINECT_SIZE = (640, 480)
# fx, fy, cx, cy and the distortion, as the benchmark publishes them for its three Kinects.
KINECTS = {
    "1": (517.3, 516.5, 318.6, 255.3, 0.2624, -0.9531, -0.0054, 0.0026, 1.1633),
    "2": (520.9, 521.0, 325.1, 249.7, 0.2312, -0.7849, -0.0033, -0.0001, 0.9172),
    "3": (535.4, 539.2, 320.1, 247.6),
}
ANY_KINECT = (525.0, 525.0, 319.5, 239.5)
logger = logging.getLogger(__name__)


def read_tum(folder: Path) -> Capture:
    """Each colour image gets the depth nearest in time, and a pose that is interpolated."""
    colors, path = _read_images(folder / "rgb.txt"), _read_trajectory(folder / "groundtruth.txt")
    depths = _read_images(folder / "depth.txt") if (folder / "depth.txt").exists() else None
    lens_of = cache(lambda: _lens(folder, next(folder / name for _, name in colors if (folder / name).is_file())))

    def entry_of(color: tuple[int, str]) -> Entry:
        stamp, name = color
        depth_file = None if depths is None else folder / _partner(depths, stamp, name)
        try:
            pose = path.at(stamp, name)
        except TransformError as error:
            raise LostFrameError(f"groundtruth.txt has {error}") from error
        check_frame(name, pose, folder / name, depth_file)
        return Entry(PosedImage(name, *lens_of(), pose), folder / name, depth_file, DEPTH_UNIT_M)

    return Capture.of(folder, colors, entry_of)


def _read_images(path: Path) -> list[tuple[int, str]]:
    images = []
    for where, line in read_lines(path):
        stamp, *name = line.split(maxsplit=1)
        if not name:
            raise InputError(f"{where}: expected a time and a file's name, with a space between")
        images.append((_nanoseconds(where, numbers_of(where, stamp)), name[0].replace("\\", "/")))
    return sorted(images)


def _read_trajectory(path: Path) -> Link:
    poses = {}
    for where, line in read_lines(path):
        if len(values := numbers_of(where, line)) != 8:
            raise InputError(f"{where}: expected `timestamp tx ty tz qx qy qz qw`, not {len(values)} numbers")
        stamp = _nanoseconds(where, values[:1])
        with suppress(InputError):  # tracking was lost
            poses[stamp] = rigid(values[1:4], values[4:])
    if not poses:
        raise InputError(f"{path}: has no valid pose")
    return Link("world", False, stamps := sorted(poses), [poses[stamp] for stamp in stamps])


def _nanoseconds(where: str, seconds: list[float]) -> int:
    if len(seconds) != 1 or not math.isfinite(seconds[0] * 1e9):
        raise InputError(f"{where}: the time is not a finite number with a decimal point")
    return round(seconds[0] * 1e9)


def _partner(depths: list[tuple[int, str]], stamp: int, name: str) -> str:
    after = bisect.bisect_left(depths, (stamp, ""))
    nearest = min(depths[max(after - 1, 0) : after + 1], key=lambda depth: abs(depth[0] - stamp), default=None)
    if nearest is None or abs(nearest[0] - stamp) > PAIR_NS:
        raise LostFrameError(f"frame {name!r} has no depth within {PAIR_NS / 1e9:g} s")
    return nearest[1]


def _lens(folder: Path, image: Path) -> tuple[Camera, Distortion]:
    size, file = picture_size(image), folder / "calibration.txt"
    named = re.search(r"(?:freiburg|(?<![a-z])fr)([123])(?!\d)", "/".join(folder.resolve().parts[-2:]))
    if file.exists():
        if len(values := tuple(read_numbers(file).tolist())) not in (4, 8, 9) or not np.isfinite(values).all():
            raise InputError(f"{file}: expected `fx fy cx cy`, and optionally `k1 k2 p1 p2 k3`")
    elif size != KINECT_SIZE:
        raise InputError(f"{folder}: its images are not a Kinect's, so it needs a calibration.txt with `fx fy cx cy`")
    elif named:
        values = KINECTS[named[1]]
    else:
        logger.warning(
            "%s has no calibration.txt, so it is taken to be from a Kinect: %g %g %g %g.", folder, *ANY_KINECT
        )
        values = ANY_KINECT
    try:
        return Camera(*size, *values[:4]), values[4:]
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
