"""nerfstudio captures: `transforms.json` with colour images, and depth for any of them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from cityvg_ros.errors import InputError
from cityvg_ros.files import Record, validate
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.io.captures.capture import Capture, Entry, check_frame
from cityvg_ros.io.sensors.camera_checks import CAMERA_AXES
from cityvg_ros.scene.model.sensor_data import PosedImage

_PINHOLE_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")
_Any = Annotated[float, Field(allow_inf_nan=True)] | None  # a lost pose spoils only its own frame


class _Shot(Record):
    """One entry of `frames`, completed with the file's top-level values."""

    file_path: str
    depth_file_path: str | None = None
    transform_matrix: list[tuple[_Any, _Any, _Any, _Any]] = Field(min_length=3, max_length=4)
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


def read_nerfstudio(path: Path, document: dict[str, object]) -> Capture:
    listed = document["frames"]
    if not isinstance(listed, list) or not listed:
        raise InputError(f"{path}: 'frames' must list at least one frame")
    shots = [
        validate(_Shot, document | entry if isinstance(entry, dict) else entry, f"{path}: frame {index}")
        for index, entry in enumerate(listed)
    ]
    return replace(Capture.of(path, shots, partial(_entry, path)), camera_axes="opengl")


def _entry(path: Path, shot: _Shot) -> Entry:
    if shot.camera_model not in _PINHOLE_MODELS:
        raise InputError(f"{path}: camera_model {shot.camera_model!r} is not one of {', '.join(_PINHOLE_MODELS)}")
    name, pose = shot.file_path.replace("\\", "/"), np.eye(4)
    pose[: len(shot.transform_matrix)] = np.array(shot.transform_matrix, float)
    pose *= CAMERA_AXES["opengl"].diagonal()
    depth_file = path.parent / shot.depth_file_path.replace("\\", "/") if shot.depth_file_path else None
    check_frame(name, pose, path.parent / name, depth_file)
    try:
        camera = Camera(shot.w, shot.h, shot.fl_x, shot.fl_y, shot.cx, shot.cy)
    except InputError as error:
        raise InputError(f"{path}: frame {name!r}: {error}") from error
    image = PosedImage(name, camera, (shot.k1, shot.k2, shot.p1, shot.p2, shot.k3), pose)
    return Entry(image, path.parent / name, depth_file, shot.depth_unit_scale_factor)
