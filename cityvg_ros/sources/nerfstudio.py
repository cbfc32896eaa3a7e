"""nerfstudio captures: `transforms.json` with colour and depth images."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import Field

from cityvg_ros.errors import InputError, one_line
from cityvg_ros.files import Record, validate
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.scene.frames import Frame
from cityvg_ros.sources.lens import undistorted

# nerfstudio's cameras look along -z with y up.
_OPENGL_FROM_OPTICAL = np.diag([1.0, -1.0, -1.0, 1.0])
_PINHOLE_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")


class _Shot(Record):
    """One entry of `frames`, completed with the file's top-level values."""

    file_path: str
    depth_file_path: str
    transform_matrix: list[tuple[float, float, float, float]] = Field(min_length=3, max_length=4)
    fl_x: float
    fl_y: float
    cx: float
    cy: float
    w: int
    h: int
    k1: float = 0
    k2: float = 0
    k3: float = 0
    p1: float = 0
    p2: float = 0
    camera_model: str = "OPENCV"
    depth_unit_scale_factor: float = Field(1e-3, gt=0)


class Capture:
    """Checks every entry at once, and reads the images as they are needed."""

    def __init__(self, path: Path, document: dict[str, object]) -> None:
        self._path = path
        entries = document["frames"]
        if not isinstance(entries, list) or not entries:
            raise InputError(f"{path}: 'frames' must list at least one frame")
        self._shots = [
            validate(_Shot, document | entry if isinstance(entry, dict) else entry, f"{path}: frame {index}")
            for index, entry in enumerate(entries)
        ]
        for shot in self._shots:
            if shot.camera_model not in _PINHOLE_MODELS:
                raise InputError(
                    f"{path}: camera_model {shot.camera_model!r} is not one of {', '.join(_PINHOLE_MODELS)}"
                )
            for name in (shot.file_path, shot.depth_file_path):
                if not self._file(name).is_file():
                    raise InputError(f"{path}: lists {name!r}, which does not exist")

    def __len__(self) -> int:
        return len(self._shots)

    def __iter__(self) -> Iterator[Frame]:
        for shot in self._shots:
            try:
                frame = self._read(shot)
            except (InputError, OSError, ValueError, Image.DecompressionBombError) as error:
                raise InputError(f"{self._path}: frame {shot.file_path!r}: {one_line(error)}") from error
            yield frame

    def _file(self, name: str) -> Path:
        return self._path.parent / name.replace("\\", "/")

    def _read(self, shot: _Shot) -> Frame:
        camera = Camera(shot.w, shot.h, shot.fl_x, shot.fl_y, shot.cx, shot.cy)
        pose = np.eye(4)
        pose[: len(shot.transform_matrix)] = shot.transform_matrix
        with Image.open(self._file(shot.file_path)) as image:
            color = np.asarray(image.convert("RGB"))
        depth = _read_depth(self._file(shot.depth_file_path)) * np.float32(shot.depth_unit_scale_factor)
        frame = Frame(color, depth, camera, pose @ _OPENGL_FROM_OPTICAL, sensor=str(self._path))
        return undistorted(frame, (shot.k1, shot.k2, shot.p1, shot.p2, shot.k3))


def _read_depth(path: Path) -> Array:
    if path.suffix == ".npy":
        return np.asarray(np.load(path, allow_pickle=False), np.float32).squeeze()
    with Image.open(path) as image:
        if image.mode[0] not in "IF":
            raise InputError(f"{path.name} is an 8-bit picture, not a 16-bit or float depth image")
        return np.asarray(image, np.float32)
