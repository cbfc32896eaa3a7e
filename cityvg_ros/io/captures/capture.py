"""Posed images in files, with or without depth, whichever format listed them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

import numpy as np

from cityvg_ros.config import CaptureConfig
from cityvg_ros.errors import InputError, one_line, reading
from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.camera import Camera, check_size
from cityvg_ros.geometry.pose_outliers import find_outliers
from cityvg_ros.geometry.transforms import axis_named, is_rigid, levelling
from cityvg_ros.io.sensors.camera_checks import CAMERA_AXES
from cityvg_ros.io.sensors.images import color_of, depth_of, open_picture, quarter_turns, turned, undistorted
from cityvg_ros.scene.model.sensor_data import Frame, PosedImage, no_depth

T = TypeVar("T")
ROLL = 0.05  # radians by which a camera is usually off level


class LostFrameError(InputError):
    """A capture lists a frame whose image or pose it does not have. The others can still be mapped."""


@dataclass(frozen=True, eq=False)
class Entry:
    image: PosedImage
    color_file: Path
    depth_file: Path | None = None
    depth_unit_m: float = 1e-3
    depth_camera: Camera | None = None  # in the same place as colour's, where the two see differently
    quarter_turns: int = 0  # that set its frame upright. `image` stays as it was taken, as labels on it are


@dataclass(frozen=True, eq=False)
class Capture:
    """A list of posed images, which are read as they are needed."""

    path: Path
    entries: list[Entry]
    is_metric: bool = True  # as far as its format says
    lost: tuple[str, ...] = ()  # why each of the other frames that it lists is left out
    camera_axes: str = "opencv"  # the convention that the poses in its files have been read in

    @staticmethod
    def of(path: Path, listed: Iterable[T], entry_of: Callable[[T], Entry], is_metric: bool = True) -> Capture:
        entries, lost = [], []
        for frame in listed:
            try:
                entries.append(entry_of(frame))
            except LostFrameError as error:
                lost.append(str(error))
        if not entries:
            cause = f"none of its {len(lost)} frames can be used: {lost[0]}" if lost else "lists no images"
            raise InputError(f"{path}: {cause}")
        return Capture(path, entries, is_metric, tuple(lost))

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Frame]:
        return map(self.read, self.entries)

    @property
    def poses(self) -> Array:
        return np.array([entry.image.world_from_camera for entry in self.entries])

    @property
    def span(self) -> float:
        """Return roughly the distance between the two cameras that are farthest apart."""
        places = self.poses[:, :3, 3]
        outermost = places[np.linalg.norm(places - places.mean(0), axis=1).argmax()]
        return float(np.linalg.norm(places - outermost, axis=1).max())

    def read(self, entry: Entry) -> Frame:
        image = entry.image
        try:
            with open_picture(entry.color_file) as picture:
                color = color_of(picture)
            file, unit_m = entry.depth_file, np.float32(entry.depth_unit_m)
            depth = _read_depth(file) * unit_m if file else no_depth(color)
            if entry.depth_camera:
                from cityvg_ros.io.sensors.depth_registration import registered  # numba takes a second to import

                depth = registered(depth, entry.depth_camera, image.camera, np.eye(4))
            frame = Frame(color, depth, image.camera, image.world_from_camera, sensor=str(self.path))
            return turned(undistorted(frame, image.distortion), entry.quarter_turns)
        except (InputError, OSError, ValueError, EOFError) as error:
            raise InputError(f"{self.path}: frame {image.name!r}: {one_line(error)}") from error

    def placed(self, config: CaptureConfig) -> Capture:
        """Return it in metres with z up: turned and scaled about its origin, as the settings say."""
        poses, axes = self.poses, self.camera_axes if config.camera_axes == "auto" else config.camera_axes
        if axes != self.camera_axes:
            poses = poses @ CAMERA_AXES[self.camera_axes].T @ CAMERA_AXES[axes]
        poses[:, :3, 3] *= config.scale or 1
        if config.up not in ("auto", "z"):
            up = _up(poses) if config.up == "cameras" else axis_named(config.up)
            poses[:, :3] = levelling(up) @ poses[:, :3]
        return replace(self.posed(poses), is_metric=self.is_metric or bool(config.scale), camera_axes=axes)

    def upright(self) -> Capture:
        """Have its frames turned upright when they are read. Its world must be level."""
        turns = accumulate(self.poses, lambda before, pose: quarter_turns(pose, before), initial=0)
        pairs = zip(self.entries, list(turns)[1:], strict=True)
        return replace(self, entries=[replace(entry, quarter_turns=count) for entry, count in pairs])

    def without_outliers(self) -> Capture:
        """Leave out the frames whose poses the camera cannot have had."""
        rows = find_outliers(self.poses)
        lost = (f"the pose of frame {self.entries[row].image.name!r} is an outlier" for row in rows)
        kept = [entry for row, entry in enumerate(self.entries) if row not in rows]
        return replace(self, entries=kept, lost=(*self.lost, *lost))

    def posed(self, poses: Array) -> Capture:
        """Return it with other (N, 4, 4) poses."""
        entries = [
            replace(entry, image=replace(entry.image, world_from_camera=pose))
            for entry, pose in zip(self.entries, poses, strict=True)
        ]
        return replace(self, entries=entries)


def check_frame(name: str, pose: Array, *files: Path | None) -> None:
    """Raise `LostFrameError` unless the frame has its files and a rigid pose."""
    for file in filter(None, files):
        if not os.path.isfile(file):  # noqa: PTH113  # unlike Path.is_file, it does not raise for an impossible name
            raise LostFrameError(f"frame {name!r} lists {file.name!r}, which does not exist")
    if not is_rigid(pose):
        raise LostFrameError(f"the pose of frame {name!r} is not a finite rigid transform")


def picture_size(file: Path) -> tuple[int, int]:
    with reading(file), open_picture(file) as picture:
        return picture.size


def _up(poses: Array) -> Array:
    """Estimate up as the direction square to all cameras' x axes, since they hardly roll; their own ups break ties."""
    right = poses[:, :3, 0]
    return unit(np.linalg.solve(right.T @ right / len(poses) + ROLL**2 * np.eye(3), -poses[:, :3, 1].mean(0)))


def _read_depth(path: Path) -> Array:
    if path.suffix != ".npy":
        with open_picture(path) as picture:
            return depth_of(picture).astype(np.float32)
    depth = np.load(path, mmap_mode="r", allow_pickle=False).squeeze()
    if depth.ndim != 2:
        raise InputError(f"depth must be (H, W), not {depth.shape}")
    check_size(*depth.shape[::-1])
    return np.array(depth, np.float32)
