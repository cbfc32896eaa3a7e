"""Captures in the folder layouts of the TUM RGB-D benchmark and of ScanNet's SensReader."""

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
from cityvg_ros.files import read_text
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.pose_buffer import Link, TransformError
from cityvg_ros.geometry.transforms import rigid
from cityvg_ros.io.captures.capture import Capture, Entry, LostFrameError, check_frame, picture_size
from cityvg_ros.io.sensors.images import Distortion
from cityvg_ros.scene.model.sensor_data import PosedImage


def read_lines(path: Path) -> list[tuple[str, str]]:
    """Return each line's place, for messages, and its text. Blank lines and comments are left out."""
    lines = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    return [(f"{path}: line {number}", line) for number, line in lines if line and line[0] != "#"]


def numbers_of(where: str, text: str) -> list[float]:
    """Parse numbers separated by spaces, or else by commas. A line with both may have decimal commas."""
    words = text.split()
    words = text.split(",") if all(word.endswith(",") for word in words[:-1]) else words
    try:
        # Old Windows programs print infinity and NaN as 1.#INF, 1.#IND or 1.#QNAN.
        return [np.nan if "1.#" in word else float(word) for word in words]
    except ValueError:
        raise InputError(f"{where}: expected numbers with decimal points, not {text[:60]!r}") from None


def read_numbers(path: Path) -> Array:
    return np.array([number for line in read_lines(path) for number in numbers_of(*line)])


TUM_LISTS = ("rgb.txt", "depth.txt", "groundtruth.txt")
DEPTH_UNIT_M = 1 / 5000
PAIR_NS = 20_000_000  # between a colour image and its depth, at most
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
    """Read a TUM capture. Each colour image gets the depth nearest in time, and an interpolated pose."""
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


INTRINSICS = ("intrinsic/intrinsic_{}.txt", "intrinsic_{}.txt", "intrinsics_{}.txt")
SENSOR_SIZES = ((1296, 968), (640, 480))  # the exporter can resize images, but leaves their intrinsics as they were
OFF_CENTRE = 0.1  # of an image's side, by which its principal point may miss the middle


def read_scannet(folder: Path) -> Capture:
    """Read a ScanNet capture, with the frames in the order of their numbers."""
    colors = {file.stem: file for file in folder.glob("color/*") if file.suffix.lower() in (".jpg", ".jpeg", ".png")}
    stems = {*colors, *(file.stem for file in folder.glob("pose/*.txt"))}
    camera_of, has_depth = cache(_camera), (folder / "depth").is_dir()
    firsts: dict[str, Path] = {}

    def camera(kind: str, image: Path) -> Camera | None:
        return camera_of(folder, kind, firsts.setdefault(kind, image))

    def entry_of(stem: str) -> Entry:
        color = colors.get(stem, folder / "color" / f"{stem}.jpg")
        name, depth = f"color/{color.name}", folder / "depth" / f"{stem}.png" if has_depth else None
        check_frame(name, pose := _read_pose(folder / "pose" / f"{stem}.txt"), color, depth)
        lens, own = camera("color", color), camera("depth", depth) if depth else None
        if lens is None:
            raise InputError(f"{folder}: has no {INTRINSICS[0].format('color')}")
        return Entry(
            PosedImage(name, lens, (), pose), color, depth, 1e-3, own if own and not own.sees_as(lens) else None
        )

    return Capture.of(folder, sorted((s for s in stems if s[0] != "."), key=lambda stem: (len(stem), stem)), entry_of)


def _read_pose(file: Path) -> Array:
    try:
        values = read_numbers(file)
    except InputError as error:
        raise LostFrameError(str(error)) from error
    if len(values) != 16:
        raise LostFrameError(f"{file}: has {len(values)} numbers, not the 16 of a pose")
    return values.reshape(4, 4)


def _camera(folder: Path, kind: str, image: Path) -> Camera | None:
    if (file := next(filter(Path.is_file, (folder / name.format(kind) for name in INTRINSICS)), None)) is None:
        return None
    if len(values := read_numbers(file)) not in (9, 16):
        raise InputError(f"{file}: has {len(values)} numbers, not a 4x4 or 3x3 matrix")
    (fx, _, cx), (_, fy, cy) = values.reshape(-1, round(len(values) ** 0.5))[:2, :3].tolist()
    size = picture_size(image)
    fits = [each for each in (size, *SENSOR_SIZES) if (np.abs(np.divide((cx, cy), each) - 0.5) < OFF_CENTRE).all()]
    if not (fits and 0 < fx < np.inf and 0 < fy < np.inf):
        raise InputError(f"{file}: fx={fx:g}, fy={fy:g}, cx={cx:g}, cy={cy:g} cannot be of {size[0]}x{size[1]} images")
    return Camera(*fits[0], fx, fy, cx, cy).resized(*size)
