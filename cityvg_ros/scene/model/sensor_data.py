"""What sensors give: camera frames, the keyframes that a map keeps of them, and points from a LiDAR or a survey."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import is_rigid

MIN_SIDE = 16  # pixels along each side of an image


@dataclass(frozen=True, eq=False)
class Frame:
    """One posed RGB-D view. Depth is registered to colour, and may have another resolution."""

    color: Array  # (H, W, 3) uint8 RGB
    depth: Array  # (h, w) float32 metres along the optical axis; 0, NaN or infinite where unknown
    camera: Camera  # of `color`
    world_from_camera: Array  # (4, 4) of the optical frame
    stamp_ns: int = 0
    sensor: str = ""
    is_estimated: bool = False  # its depth was rendered from other views, not measured
    quarter_turns: int = 0  # counter-clockwise, by which the pictures, camera and pose were turned upright
    is_rendered: bool = False  # its colour was drawn from a scan, and blurred on purpose

    def __post_init__(self) -> None:
        if self.color.ndim != 3 or self.color.shape[2] != 3 or self.color.dtype != np.uint8:
            raise InputError(f"colour must be (H, W, 3) uint8, not {self.color.shape} {self.color.dtype}")
        if self.depth.ndim != 2 or self.depth.dtype.kind != "f":
            raise InputError(f"depth must be (H, W) floats in metres, not {self.depth.shape} {self.depth.dtype}")
        (height, width), (rows, columns) = self.color.shape[:2], self.depth.shape
        if (width, height) != (self.camera.width, self.camera.height):
            raise InputError(
                f"the colour image is {width}x{height}, but its calibration is for "
                f"{self.camera.width}x{self.camera.height}"
            )
        if min(height, width, rows, columns) < MIN_SIDE:
            raise InputError(f"images must be at least {MIN_SIDE} pixels a side")
        if abs(columns * height / (rows * width) - 1) > 0.02:
            raise InputError(
                f"depth ({columns}x{rows}) is not registered to colour ({width}x{height}): their shapes differ"
            )
        _check_pose(self.world_from_camera)

    @property
    def nbytes(self) -> int:
        return self.color.nbytes + self.depth.nbytes


@dataclass(frozen=True, eq=False)
class PosedImage:
    """Where an image of a capture was taken."""

    name: str  # as the capture lists it, with forward slashes
    camera: Camera
    distortion: tuple[float, ...]  # in OpenCV's order
    world_from_camera: Array

    def __post_init__(self) -> None:
        _check_pose(self.world_from_camera)


@dataclass(frozen=True, eq=False)
class Masks:
    """Overlapping masks of one image, each a set of the disjoint superpixels that tile it."""

    superpixels: Array  # (h, w) uint16
    members: Array  # (M, A) bool

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, mask: int) -> Array:
        """(h, w) bool."""
        return self.members[mask][self.superpixels]


@dataclass(frozen=True, eq=False)
class Keyframe:
    """The masks of a frame and the geometry under them, at the mapper's working resolution."""

    camera: Camera  # of `depth` and `masks`
    world_from_camera: Array
    stamp_ns: int
    depth: Array  # (h, w) float32 metres, 0 where unknown; holes in flat surfaces are filled
    masks: Masks
    floor_drop: float | None  # metres from the camera down to the floor, when it is in view


def no_depth(color: Array) -> Array:
    """Return the depth of a picture that has none. It takes no memory."""
    return np.broadcast_to(np.float32(0), color.shape[:2])


def _check_pose(pose: Array) -> None:
    if not is_rigid(pose):
        raise InputError("the camera pose is not a finite rigid transform")


@dataclass(frozen=True, eq=False)
class Points:
    """A point cloud as columns. A column is None when the source lacks it."""

    xyz: Array  # (N, 3) float64 metres, all finite
    color: Array | None = None  # (N, 3) uint8 RGB
    intensity: Array | None = None  # (N,) float32, on the source's own scale
    split: Array | None = None  # (N,) bool: the pulse went on and returned again, as it does through leaves
    classes: Array | None = None  # (N,) uint8 ASPRS codes; 0 and 1 mean unclassified
    instances: Array | None = None  # (N,) int64; negative for a point of no instance

    def __len__(self) -> int:
        return len(self.xyz)

    def __getitem__(self, index: Any) -> Points:
        return Points(**{name: column[index] for name, column in self.columns.items()})

    @property
    def columns(self) -> dict[str, Array]:
        return {f.name: column for f in fields(self) if (column := getattr(self, f.name)) is not None}

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    @staticmethod
    def join(parts: Sequence[Points]) -> Points:
        """Concatenate clouds. A column that only some have is filled in the others: -1 for instances, else 0."""
        like = {name: column for part in parts for name, column in part.columns.items()}

        def of(part: Points, name: str) -> Array:
            blank = np.full((1, *like[name].shape[1:]), -1 if name == "instances" else 0, like[name].dtype)
            return part.columns.get(name, np.broadcast_to(blank, (len(part), *blank.shape[1:])))

        return Points(**{name: np.concatenate([of(part, name) for part in parts]) for name in like})
