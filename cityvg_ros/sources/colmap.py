"""COLMAP models as captures: finding a model, and the images that it lists."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.scene.frames import PosedImage
from cityvg_ros.sources.capture import Capture, Entry, check_frame
from cityvg_ros.sources.colmap_files import Lens, Registered, read_cameras, read_images
from cityvg_ros.sources.failures import reading
from cityvg_ros.sources.pictures import open_picture

MODEL_FOLDERS = (".", "sparse/0", "sparse", "0", "colmap/sparse/0")
MODEL_FILES = ("cameras", "images", "points3D", "rigs", "frames")
SUFFIXES = (".bin", ".txt")  # COLMAP too prefers the first
IMAGE_FOLDERS = ("images", "images_2", "images_4", "images_8", "input", ".")
logger = logging.getLogger(__name__)


def find_model(path: Path) -> Path | None:
    """The `images` file of the model in a folder, or of the one that a file belongs to."""
    if path.is_file():
        return path.with_stem("images") if path.stem in MODEL_FILES and path.suffix in SUFFIXES else None
    files = (path / folder / f"images{suffix}" for folder in MODEL_FOLDERS for suffix in SUFFIXES)
    found = next(filter(Path.is_file, files), None)
    if found and found.parent != path and found.parent.name == "0" and found.parent.with_name("1").is_dir():
        logger.warning("%s has several models, each in a frame of its own. Only %s is read.", path, found.parent)
    return found


def read_colmap(path: Path) -> Capture:
    """`path` is the model's `images` file. The images come in the order of their names."""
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
    """For the size that the image has now: data sets often come with smaller ones than COLMAP saw."""
    with reading(file), open_picture(file) as image:
        (width, height), scale = image.size, np.divide(image.size, lens.size)
        if abs(scale[0] / scale[1] - 1) > 0.01:
            raise InputError(f"is {width}x{height}, but its calibration is for {lens.size[0]}x{lens.size[1]}")
        if not np.isfinite(lens.distortion).all():
            raise InputError("its camera's distortion is not finite")
        return Camera(width, height, *(scale * lens.focal).tolist(), *(scale * lens.center - 0.5).tolist())
