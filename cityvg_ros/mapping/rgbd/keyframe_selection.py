"""Which frames are worth mapping: those of a new view, and those of a view that has changed."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from cityvg_ros.config import MappingConfig
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.filters import free_depth
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.mapping.segmentation.surface import MIN_DEPTH
from cityvg_ros.scene.model.sensor_data import Frame, Keyframe
from cityvg_ros.scene.storage import change_store, keyframe_store
from cityvg_ros.scene.storage.database import Connection

MIN_DEPTH_SHARE = 0.01  # of a frame's pixels that must have depth
THUMBNAIL_SIZE = (80, 60)  # pixels at which depth is compared
CHANGED_SHARE = 0.01  # of a known view that must have filled up, for it to be taken again
NEARER_FACTOR = 1.05  # a point fills a view's free space if its depth, times this and
NEARER_METRES = 0.05  # with this added, is still less than the view's
CHANGE_INTERVAL_NS = 2_000_000_000  # between two keyframes of known views
CHANGE_BURST = 30  # keyframes of known views in a row, after which they slow down
BUSY_INTERVAL_NS = 30_000_000_000  # between two of them from then on
RETAKE_NS = 60_000_000_000  # before an unchanged view is taken again; each time it is four times as long
OUTDOOR_DISTANCES = 10  # times mapping.keyframe_distance between two views with a LiDAR's depth outdoors
OUTDOOR_ANGLES = 2  # times mapping.keyframe_angle between two such views


class NoDepthError(InputError):
    """A frame has nothing to map."""


class OutdatedView(NamedTuple):
    """A keyframe that shows something which has gone."""

    keyframe: Keyframe
    seen_from: Array  # `world_from_camera` of the frame that found it gone


def same_view(others: Sequence[Array] | Array, pose: Array, config: MappingConfig) -> Array:
    """(N,) whether each of the other poses is about this one."""
    poses = np.reshape(others, (-1, 4, 4))
    near = np.linalg.norm(poses[:, :3, 3] - pose[:3, 3], axis=1) < config.keyframe_distance
    return np.asarray(near & (poses[:, :3, 2] @ pose[:3, 2] > np.cos(config.keyframe_angle)))


def spaced_for_outdoors(config: MappingConfig) -> MappingConfig:
    distance, angle = OUTDOOR_DISTANCES * config.keyframe_distance, OUTDOOR_ANGLES * config.keyframe_angle
    return config.model_copy(update={"keyframe_distance": distance, "keyframe_angle": angle})


class KeyframeSelector:
    """Wants a frame unless a keyframe was taken from about its pose, and nothing in view has come or gone since.

    All keyframes count, not just the last, so a robot that stays in a room that does not change adds nothing.
    It is not thread-safe.
    """

    def __init__(self, config: MappingConfig) -> None:
        self._config, self._last_stamp_ns, self._busy_until_ns = config, -CHANGE_INTERVAL_NS, 0
        self._chosen: defaultdict[tuple[int, ...], list[_FreeSpace]] = defaultdict(list)  # by cell

    @staticmethod
    def of_map(config: MappingConfig, connection: Connection) -> KeyframeSelector:
        """Return one that knows a map's keyframes."""
        selector, outdated = KeyframeSelector(config), change_store.read_outdated(connection)
        for id_, keyframe in enumerate(keyframe_store.read_keyframes(connection)):
            selector.remember(keyframe, id_ in outdated)
        return selector

    def adopt_views(self, other: KeyframeSelector) -> None:
        """Know another's views in place of these, but keep the pace at which known views are taken again."""
        self._chosen = other._chosen

    def remember(self, frame: Frame | Keyframe, is_outdated: bool = False) -> None:
        """Know a view that was selected earlier."""
        self._chosen[self._cell(frame.world_from_camera)].append(_FreeSpace(frame, is_outdated))

    def outdate(self, keyframe: Keyframe, seen_from: Array) -> None:
        """Let a keyframe's view be taken again, since a frame with that pose has found something in it gone."""
        pose, cell = keyframe.world_from_camera, self._cell(keyframe.world_from_camera)
        for view in self._chosen.get(cell, ()):
            if view.stamp_ns == keyframe.stamp_ns and np.array_equal(view.pose, pose):
                view.is_outdated = True
                view.is_refuted |= bool(same_view([pose], seen_from, self._config)[0])

    def wants(self, frame: Frame) -> bool:
        camera = frame.camera.resized(*THUMBNAIL_SIZE)
        depth = cv2.resize(frame.depth, THUMBNAIL_SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
        known = (depth > MIN_DEPTH) & (depth <= self._config.max_depth)
        if known.mean() < MIN_DEPTH_SHARE:
            raise NoDepthError(
                f"almost no depth lies between {MIN_DEPTH} m and mapping.max_depth ({self._config.max_depth:g} m)"
            )
        similar = self._similar(frame.world_from_camera)
        if not similar:
            return True
        is_busy = self._owed_ns(frame.stamp_ns) > (CHANGE_BURST - 1) * BUSY_INTERVAL_NS
        if frame.stamp_ns and (is_busy or abs(frame.stamp_ns - self._last_stamp_ns) < CHANGE_INTERVAL_NS):
            return False
        points = apply(frame.world_from_camera, camera.unproject(np.where(known, depth, 0))[known])
        if not all(old.is_outdated or old.is_changed_by(points) for old in reversed(similar)):
            return False
        # A view that looks as it did shows a thing that is back, or noise that another view took for a change.
        now = _FreeSpace(frame)
        doubted = [old for old in similar if old.is_outdated and not old.is_refuted]
        same = [o for o in doubted if not (o.is_changed_by(points) or now.is_changed_by(o.points))]
        return all(abs(frame.stamp_ns - old.stamp_ns) >= RETAKE_NS * 4 ** (len(same) - 1) for old in same)

    def is_new(self, pose: Array) -> bool:
        """Say whether no keyframe has about this pose, which is all that can be told of a picture without depth."""
        return not self._similar(pose)

    def add(self, frame: Frame | Keyframe) -> None:
        """Note a frame that `wants` has accepted."""
        if frame.stamp_ns and self._similar(frame.world_from_camera):
            self._busy_until_ns = frame.stamp_ns + self._owed_ns(frame.stamp_ns) + BUSY_INTERVAL_NS
        self.remember(frame)
        self._last_stamp_ns = frame.stamp_ns

    def _owed_ns(self, stamp_ns: int) -> int:
        """Return the pause that keyframes of known views have run up, as in a token bucket. A clock reset ends it."""
        owed = self._busy_until_ns - stamp_ns
        return owed if 0 < owed <= (CHANGE_BURST + 1) * BUSY_INTERVAL_NS else 0

    def _similar(self, pose: Array) -> list[_FreeSpace]:
        around = itertools.product(*((i - 1, i, i + 1) for i in self._cell(pose)))
        views = [view for cell in around for view in self._chosen.get(cell, ())]
        return list(itertools.compress(views, same_view([each.pose for each in views], pose, self._config)))

    def _cell(self, pose: Array) -> tuple[int, ...]:
        return tuple(int(value // max(self._config.keyframe_distance, 0.01)) for value in pose[:3, 3])


class _FreeSpace:
    """The space that a keyframe saw to be empty, coarsely."""

    def __init__(self, frame: Frame | Keyframe, is_outdated: bool = False) -> None:
        self.stamp_ns, self.is_outdated = frame.stamp_ns, is_outdated
        self.is_refuted = False  # outdated, by a frame from about its own pose
        self.pose, self._camera = frame.world_from_camera, frame.camera.resized(*THUMBNAIL_SIZE)
        depth = cv2.resize(frame.depth, THUMBNAIL_SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
        self._free = free_depth(np.where(np.isfinite(depth), depth, 0), 3).astype(np.float16)

    @property
    def points(self) -> Array:
        return apply(self.pose, self._camera.unproject(self._free)[(self._free > 0) & (self._free < np.inf)])

    def is_changed_by(self, points: Array) -> bool:
        """Say whether many of these points lie in the free space."""
        local = apply(invert(self.pose), points)
        rows, pixels = self._camera.locate(local, MIN_DEPTH)
        is_new = NEARER_FACTOR * local[rows, 2] + NEARER_METRES < self._free[pixels]
        return bool(is_new.sum() > CHANGED_SHARE * self._free.size)
