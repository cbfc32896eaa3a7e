"""Which frames are worth mapping, and which earlier keyframes saw the same place."""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Iterable

import numpy as np

from cityvg_ros.config import MappingConfig
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.grid import voxel_keys
from cityvg_ros.geometry.transforms import apply
from cityvg_ros.mapping.surface import MIN_DEPTH
from cityvg_ros.scene.frames import Frame, Keyframe

MIN_DEPTH_SHARE = 0.01
CHANGED_SHARE = 0.02
CHANGE_INTERVAL_NS = 2_000_000_000
CELL_METRES = 0.4
KEYFRAMES_PER_CELL = 48
MAX_NEIGHBOURS = 24


class NoDepthError(InputError):
    """A frame has nothing to map."""


class KeyframeChooser:
    """Wants a frame when no chosen pose is both near it and facing the same way, or when the view has changed.

    All earlier poses count, not just the last, so a robot that stays in a known room adds nothing.
    """

    def __init__(self, config: MappingConfig, poses: Iterable[Array] = ()) -> None:
        self._config = config
        self._chosen: defaultdict[tuple[int, ...], list[Array]] = defaultdict(list)
        self._last: Frame | None = None
        for pose in poses:
            self._chosen[self._cell(pose)].append(pose)

    def wants(self, frame: Frame) -> bool:
        depth = frame.depth[::8, ::8]
        if ((depth > MIN_DEPTH) & (depth <= self._config.max_depth)).mean() < MIN_DEPTH_SHARE:
            raise NoDepthError(
                f"almost no depth lies between {MIN_DEPTH} m and mapping.max_depth ({self._config.max_depth:g} m)"
            )
        return self._is_new(frame.world_from_camera) or self._has_changed(frame)

    def add(self, frame: Frame) -> None:
        self._chosen[self._cell(frame.world_from_camera)].append(frame.world_from_camera)
        self._last = frame

    def _is_new(self, pose: Array) -> bool:
        around = itertools.product(*((i - 1, i, i + 1) for i in self._cell(pose)))
        poses = np.reshape([other for cell in around for other in self._chosen.get(cell, ())], (-1, 4, 4))
        near = np.linalg.norm(poses[:, :3, 3] - pose[:3, 3], axis=1) < self._config.keyframe_distance
        return not (near & (poses[:, :3, 2] @ pose[:3, 2] > np.cos(self._config.keyframe_angle))).any()

    def _has_changed(self, frame: Frame) -> bool:
        """A camera that stands still must notice what is put in front of it."""
        last = self._last
        if (
            last is None
            or last.depth.shape != frame.depth.shape
            or abs(frame.stamp_ns - last.stamp_ns) < CHANGE_INTERVAL_NS
        ):
            return False
        if np.abs(last.world_from_camera - frame.world_from_camera).max() > 0.01:
            return False
        before, now = (np.nan_to_num(each.depth[::4, ::4], posinf=0, neginf=0) for each in (last, frame))
        return bool(((before > 0) & (now > 0) & (np.abs(now - before) > 0.05 + 0.05 * now)).mean() > CHANGED_SHARE)

    def _cell(self, pose: Array) -> tuple[int, ...]:
        return tuple(int(value // max(self._config.keyframe_distance, 0.01)) for value in pose[:3, 3])


class Covisibility:
    """The latest keyframes that saw each coarse cell. Its bound keeps the cost of a keyframe constant."""

    def __init__(self) -> None:
        self._seen_by: defaultdict[int, deque[int]] = defaultdict(lambda: deque(maxlen=KEYFRAMES_PER_CELL))

    @staticmethod
    def cells(keyframe: Keyframe) -> Array:
        points = keyframe.camera.unproject(keyframe.depth)[::6, ::6].reshape(-1, 3)
        return np.unique(voxel_keys(apply(keyframe.world_from_camera, points[points[:, 2] > 0]), CELL_METRES))

    def neighbours(self, cells: Array) -> list[int]:
        seen = itertools.chain.from_iterable(self._seen_by.get(cell, ()) for cell in cells.tolist())
        keyframes, shared = np.unique(np.fromiter(seen, np.int64), return_counts=True)
        return [int(keyframe) for keyframe in keyframes[np.argsort(-shared, kind="stable")[:MAX_NEIGHBOURS]]]

    def add(self, keyframe: int, cells: Array) -> None:
        for cell in cells.tolist():
            self._seen_by[cell].append(keyframe)
