"""Camera frames, and what the map keeps of the chosen ones."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import is_rigid

MIN_SIDE = 16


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
    """Overlapping masks of one image, each a set of the disjoint atoms that tile it."""

    atoms: Array  # (h, w) uint16
    members: Array  # (M, A) bool

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, mask: int) -> Array:
        """(h, w) bool."""
        return self.members[mask][self.atoms]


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
    """The depth of a picture that has none. It takes no memory."""
    return np.broadcast_to(np.float32(0), color.shape[:2])


def _check_pose(pose: Array) -> None:
    if not is_rigid(pose):
        raise InputError("the camera pose is not a finite rigid transform")
