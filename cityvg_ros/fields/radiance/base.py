"""What the representations share. Tensors are on the back end's device, and positions are relative to its origin."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from time import monotonic
from typing import NamedTuple, Protocol, TypeVar

import cv2
import numpy as np
import torch
from torch import Tensor

from cityvg_ros.fields.radiance.hole_filling import filled
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera

T = TypeVar("T")


def deadline_in(seconds: float | None) -> float:
    return math.inf if seconds is None else monotonic() + seconds


def paced(steps: int, deadline: float) -> Iterator[float]:
    """Yield fractions from 0 towards 1, and skip some if the remaining steps would overrun the deadline."""
    done, durations = 0.0, deque[float](maxlen=15)
    while done < steps:
        began = monotonic()
        yield done / steps
        now = monotonic()
        if now >= deadline:
            return
        durations.append(now - began)
        pace = median_low(durations) if len(durations) > 2 else 0.0  # the first step may compile
        done += max(1.0, (steps - done) * pace / (deadline - now + pace))


def until(items: Iterable[T], deadline: float) -> Iterator[T]:
    """Yield the first item, and the others while there is time."""
    for item in items:
        yield item
        if monotonic() >= deadline:
            return


def duration(work: Callable[[], object]) -> float:
    """Return the seconds that a second run takes, since the first may compile."""
    work()
    began = monotonic()
    work()
    return monotonic() - began


STRONGEST = 4  # weights kept for a pixel
SOLID = 0.5  # the opacity from which a pixel has a depth
ESTIMATED = 0.75  # the trust in depth from stereo, where a sensor's is 1
INTERPOLATED = 0.125  # the trust in the depth that fills holes

Progress = Callable[[float], None]  # is told the fraction done


@dataclass(frozen=True, eq=False)
class Shot:
    """One training view at working size."""

    color: Array  # (H, W, 3) uint8 RGB
    depth: Array  # (H, W) float32 metres along z, 0 where unknown
    trust: Array  # (H, W) float32: the weight of each depth in the loss, 0 where unknown
    camera: Camera
    world_from_camera: Array  # (4, 4) of the optical frame

    @classmethod
    def of(cls, color: Array, depth: Array | None, camera: Camera, world_from_camera: Array, width: int) -> Shot:
        """Shrink a view to `width`; a narrower one keeps its size. Depth may have any resolution and density."""
        width = min(width, camera.width)
        height = max(1, round(camera.height * width / camera.width))
        small = np.zeros((height, width), np.float32) if depth is None else _resampled(depth, width, height)
        color = cv2.resize(color, (width, height), interpolation=cv2.INTER_AREA)
        pose = np.asarray(world_from_camera, np.float64)
        return cls(color, small, (small > 0).astype(np.float32), camera.resized(width, height), pose)

    def with_estimate(self, depth: Array) -> Shot:
        """Fill its holes from (H, W) estimated depth, and the rest by interpolation. Both count for less."""
        known = np.where(self.depth > 0, self.depth, depth).astype(np.float32)
        whole = filled(torch.from_numpy(known)).numpy()
        trust = np.select([self.depth > 0, known > 0, whole > 0], [self.trust, ESTIMATED, INTERPOLATED])
        return replace(self, depth=whole, trust=trust.astype(np.float32))

    def on(self, device: str) -> Pictures:
        """Copy its pictures to a device. The CPU shares them."""
        arrays = (np.require(each, requirements=["C", "W"]) for each in (self.color, self.depth, self.trust))
        return Pictures(*(torch.from_numpy(each).to(device) for each in arrays))


class Pictures(NamedTuple):
    """A shot's pictures on a device."""

    color: Tensor  # (H, W, 3) uint8
    depth: Tensor  # (H, W)
    trust: Tensor  # (H, W)

    @property
    def sure_depth(self) -> Tensor:
        """The (H, W) depth without what was interpolated."""
        return self.depth * (self.trust > INTERPOLATED)


@dataclass(frozen=True, eq=False)
class Primitives:
    """Gaussians, or the surface voxels of a volume."""

    id: Tensor  # (P,) int64, ascending, and stable while a primitive lives
    position: Tensor  # (P, 3)
    opacity: Tensor  # (P,)
    color: Tensor  # (P, 3) in 0..1

    def __len__(self) -> int:
        return len(self.id)


@dataclass(frozen=True, eq=False)
class Rendering:
    color: Tensor  # (H, W, 3) in 0..1, over black
    depth: Tensor  # (H, W) metres along z, 0 where opacity is low
    opacity: Tensor  # (H, W)


@dataclass(frozen=True, eq=False)
class Weights:
    """Each pixel's strongest rendering weights, strongest first and not normalised."""

    index: Tensor  # (H, W, K) int64 rows of `primitives()`; 0 for padding
    weight: Tensor  # (H, W, K); 0 for padding


class Radiance(Protocol):
    """A trainable scene. One thread at a time may use it. Poses are float64 `world_from_camera`."""

    name: str
    device: str  # the CPU, if the back end cannot run on the GPU that was asked for
    origin: Array  # (3,) float64

    def grow(self, shot: Shot) -> None:
        """Make room for what this view shows and the scene lacks."""

    def refine(self, shots: Sequence[Shot], steps: int, seconds: float | None = None) -> None:
        """Train on grown shots until either limit, then prune."""

    def fit(
        self, shots: Sequence[Shot], effort: float = 1.0, seconds: float | None = None, progress: Progress | None = None
    ) -> None:
        """Run the offline schedule, with `effort` times the default steps, compressed to end within `seconds`."""

    def primitives(self) -> Primitives: ...

    def render(self, camera: Camera, pose: Array) -> Rendering: ...

    def weights(self, camera: Camera, pose: Array) -> Weights: ...

    def paint(self, values: Tensor, camera: Camera, pose: Array) -> Tensor:
        """Composite (P, C) values of the primitives to (H, W, C), with no gradients."""

    def state(self) -> dict[str, Array]:
        """Return plain arrays, from which `open_radiance` restores the scene."""


def local_pose(pose: Array, origin: Array) -> Array:
    """Return `origin_from_camera`, whose numbers are small enough for float32."""
    local = np.array(pose, np.float64)
    local[:3, 3] -= origin
    return local


def unproject(camera: Camera, depth: Tensor) -> Tensor:
    """Turn (H, W) depth along z into (H, W, 3) points in the optical frame, on its device."""
    columns, rows = (torch.arange(size, device=depth.device) for size in (camera.width, camera.height))
    x, y = (columns - camera.cx) / camera.fx, (rows[:, None] - camera.cy) / camera.fy
    return torch.stack([depth * x, depth * y, depth], 2)


def _resampled(depth: Array, width: int, height: int) -> Array:
    """Take the depth at each pixel's centre, else the nearest surface inside it, so that sparse points survive."""
    depth = np.where(np.isfinite(depth) & (depth > 0), depth, 0).astype(np.float32)
    centres = cv2.resize(depth, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    if depth.shape == centres.shape or centres.all():
        return centres
    rows, columns = np.nonzero(depth)
    cells = ((rows + 0.5) * height / depth.shape[0]).astype(int) * width
    cells += ((columns + 0.5) * width / depth.shape[1]).astype(int)
    nearest = np.full(height * width, np.inf, np.float32)
    np.minimum.at(nearest, cells, depth[rows, columns])
    return np.where(centres > 0, centres, np.nan_to_num(nearest, posinf=0).reshape(height, width))
