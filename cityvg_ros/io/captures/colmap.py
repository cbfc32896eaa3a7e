"""COLMAP models as captures, from their `cameras` and `images` files in text or binary."""

from __future__ import annotations

import logging
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from cityvg_ros.errors import InputError, reading
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import invert, rigid
from cityvg_ros.io.captures.capture import Capture, Entry, check_frame
from cityvg_ros.io.sensors.images import open_picture
from cityvg_ros.scene.model.sensor_data import PosedImage

# In the order of their ids.
MODELS = (
    "SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "OPENCV_FISHEYE", "FULL_OPENCV", "FOV",
    "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE", "THIN_PRISM_FISHEYE", "RAD_TAN_THIN_PRISM_FISHEYE", "SIMPLE_DIVISION",
    "DIVISION", "SIMPLE_FISHEYE", "FISHEYE", "EUCM", "EQUIRECTANGULAR",
)  # fmt: skip
# How many focal lengths come before cx and cy, and how many coefficients after, in OpenCV's order.
LAYOUTS = {
    "SIMPLE_PINHOLE": (1, 0), "PINHOLE": (2, 0), "SIMPLE_RADIAL": (1, 1), "RADIAL": (1, 2), "OPENCV": (2, 4),
    "FULL_OPENCV": (2, 8),
}  # fmt: skip
KEYPOINT_BYTES = 24


@dataclass(frozen=True)
class Lens:
    size: tuple[int, int]
    focal: tuple[float, float]
    center: tuple[float, float]  # from the corner of the image, not from the middle of its first pixel
    distortion: tuple[float, ...]

    @staticmethod
    def of(model: str, width: int, height: int, values: tuple[float, ...]) -> Lens:
        if len(values) != (count := _count_values(model)):
            raise InputError(f"a {model} camera has {count} parameters, not {len(values)}")
        if min(width, height) < 1:
            raise InputError(f"a camera cannot have {width}x{height} pixels")
        focals = LAYOUTS[model][0]
        cx, cy, *distortion = values[focals:]
        distortion += [0.0] * (4 - len(distortion))
        return Lens((width, height), (values[0], values[focals - 1]), (cx, cy), tuple(distortion))


@dataclass(frozen=True, eq=False)
class Registered:
    name: str
    camera_id: int
    world_from_camera: Array

    @staticmethod
    def of(name: str, camera_id: int, values: tuple[float, ...]) -> Registered:
        w, x, y, z, *translation = values
        return Registered(name.replace("\\", "/"), camera_id, invert(rigid(translation, (x, y, z, w))))


def read_cameras(path: Path) -> dict[int, Lens]:
    lenses = {}
    with reading(path):
        if path.suffix == ".txt":
            for number, line in _lines(path):
                with _expecting(number, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS"):
                    id_, model, width, height, *values = line.split()
                    lenses[int(id_)] = Lens.of(model, int(width), int(height), tuple(map(float, values)))
            return lenses
        with path.open("rb") as file:
            for _ in range(*_unpack(file, "Q")):
                id_, model, width, height = _unpack(file, "IiQQ")
                model = MODELS[model] if 0 <= model < len(MODELS) else f"number {model}"
                lenses[int(id_)] = Lens.of(model, width, height, _unpack(file, f"{_count_values(model)}d"))
        return lenses


def read_images(path: Path) -> list[Registered]:
    with reading(path):
        return list(_text_images(path) if path.suffix == ".txt" else _binary_images(path))


def _text_images(path: Path) -> Iterator[Registered]:
    """Read `images.txt`, where other tools leave the line of keypoints after each image empty or out."""
    follows_image = False
    for number, line in _lines(path):
        if follows_image and len(words := line.split()) % 3 == 0 and words[-1].lstrip("-").isdigit():
            follows_image = False
            continue
        with _expecting(number, "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME"):
            _, w, x, y, z, tx, ty, tz, camera_id, name = line.split(maxsplit=9)
            image = Registered.of(name, int(camera_id), tuple(map(float, (w, x, y, z, tx, ty, tz))))
        follows_image = True
        yield image


def _binary_images(path: Path) -> Iterator[Registered]:
    with path.open("rb") as file:
        for _ in range(*_unpack(file, "Q")):
            _, *values, camera_id = _unpack(file, "I7dI")
            name = os.fsdecode(bytes(iter(lambda: _unpack(file, "B")[0], 0)))
            file.seek(KEYPOINT_BYTES * _unpack(file, "Q")[0], os.SEEK_CUR)
            yield Registered.of(name, camera_id, tuple(values))


def _count_values(model: str) -> int:
    if model not in LAYOUTS:
        raise InputError(
            f"the camera model {model[:40]} is not one of {', '.join(LAYOUTS)}; run `colmap image_undistorter` first"
        )
    return sum(LAYOUTS[model]) + 2


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield numbered lines one at a time, since with its keypoints a file may have gigabytes."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(map(str.strip, file), 1):
                if line and not line.startswith("#"):
                    yield number, line
    except UnicodeDecodeError as error:
        raise InputError("not UTF-8 text") from error


@contextmanager
def _expecting(number: int, columns: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"line {number}: expected {columns}") from error
    except InputError as error:
        raise InputError(f"line {number}: {error}") from error


def _unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))


MODEL_FOLDERS = (".", "sparse/0", "sparse", "0", "colmap/sparse/0")
MODEL_FILES = ("cameras", "images", "points3D", "rigs", "frames")
SUFFIXES = (".bin", ".txt")  # COLMAP too prefers the first
IMAGE_FOLDERS = ("images", "images_2", "images_4", "images_8", "input", ".")
ASPECT_TOLERANCE = 0.01  # the share by which a resized image's aspect ratio may differ
logger = logging.getLogger(__name__)


def find_model(path: Path) -> Path | None:
    """Return the `images` file of the model in a folder, or of the one that a file belongs to."""
    if path.is_file():
        return path.with_stem("images") if path.stem in MODEL_FILES and path.suffix in SUFFIXES else None
    files = (path / folder / f"images{suffix}" for folder in MODEL_FOLDERS for suffix in SUFFIXES)
    found = next(filter(Path.is_file, files), None)
    if found and found.parent != path and found.parent.name == "0" and found.parent.with_name("1").is_dir():
        logger.warning("%s has several models, each in a frame of its own. Only %s is read.", path, found.parent)
    return found


def read_colmap(path: Path) -> Capture:
    """Read the model whose `images` file this is. The images come in the order of their names."""
    lenses = read_cameras(cameras_file := path.with_stem("cameras"))
    if not (listed := sorted(read_images(path), key=lambda image: image.name)):
        raise InputError(f"{path}: lists no images")
    folder, cameras = _image_folder(path, listed), dict[int, Camera]()

    def entry_of(image: Registered) -> Entry:
        if (lens := lenses.get(image.camera_id)) is None:
            raise InputError(f"{path}: {image.name!r} has camera {image.camera_id}, which {cameras_file.name} lacks")
        check_frame(image.name, image.world_from_camera, folder / image.name)
        if image.camera_id not in cameras:
            cameras[image.camera_id] = _camera(lens, folder / image.name)
        posed = PosedImage(image.name, cameras[image.camera_id], lens.distortion, image.world_from_camera)
        return Entry(posed, folder / image.name)

    return Capture.of(path, listed, entry_of, is_metric=False)


def _image_folder(path: Path, listed: list[Registered]) -> Path:
    parents = list(path.resolve().parents)[:4]
    # Gaussian splatting's layout keeps the model of the original images apart from that of the undistorted ones.
    names = sorted(IMAGE_FOLDERS, key=lambda name: not (name == "input" and "distorted" in (p.name for p in parents)))
    for folder in (parent / name for parent in parents for name in names):
        if any((folder / image.name).is_file() for image in listed[:: len(listed) // 20 + 1]):
            return folder
    raise InputError(f"{path}: lists {listed[0].name!r}, which is in no folder `images` beside or above the model")


def _camera(lens: Lens, file: Path) -> Camera:
    """Return the camera for the size that an image has now, which is often smaller than COLMAP saw."""
    with reading(file), open_picture(file) as image:
        (width, height), scale = image.size, np.divide(image.size, lens.size)
        if abs(scale[0] / scale[1] - 1) > ASPECT_TOLERANCE:
            raise InputError(f"is {width}x{height}, but its calibration is for {lens.size[0]}x{lens.size[1]}")
        if not np.isfinite(lens.distortion).all():
            raise InputError("its camera's distortion is not finite")
        return Camera(width, height, *(scale * lens.focal).tolist(), *(scale * lens.center - 0.5).tolist())
