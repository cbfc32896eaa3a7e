"""Folders as ScanNet's SensReader exports them: `color`, `depth` and `pose` with a file for each frame."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.scene.frames import PosedImage
from cityvg_ros.sources.capture import Capture, Entry, LostFrameError, check_frame, picture_size
from cityvg_ros.sources.listings import read_numbers

INTRINSICS = ("intrinsic/intrinsic_{}.txt", "intrinsic_{}.txt", "intrinsics_{}.txt")
SENSOR_SIZES = ((1296, 968), (640, 480))  # the exporter can resize images, but leaves their intrinsics as they were
OFF_CENTRE = 0.1  # of an image's side, by which its principal point may miss the middle


def read_scannet(folder: Path) -> Capture:
    """The frames come in the order of their numbers."""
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
