"""Which frames are worth mapping, and which earlier keyframes saw the same place."""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Sequence

import cv2
import numpy as np

from cityvg_ros.config import MappingConfig
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array, voxel_keys
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.mapping.segmentation.surface import MIN_DEPTH
from cityvg_ros.scene.model.sensor_data import Frame, Keyframe
from cityvg_ros.scene.storage import change_store, keyframe_store
from cityvg_ros.scene.storage.database import Connection

MIN_DEPTH_SHARE = 0.01
GLIMPSE_SIZE = (80, 60)
CHANGED_SHARE = 0.01
CHANGE_INTERVAL_NS = 2_000_000_000
CHANGE_BURST, BUSY_INTERVAL_NS = 30, 30_000_000_000  # after so many keyframes of known views, one in so long
RETAKE_NS = 60_000_000_000  # before an unchanged view is taken again; each time it is four times as long
CELL_METRES = 0.4
KEYFRAMES_PER_CELL = 48
MAX_NEIGHBOURS = 24


class NoDepthError(InputError):
    """A frame has nothing to map."""


def same_view(others: Sequence[Array] | Array, pose: Array, config: MappingConfig) -> Array:
    """(N,) whether each of the other poses is about this one."""
    poses = np.reshape(others, (-1, 4, 4))
    near = np.linalg.norm(poses[:, :3, 3] - pose[:3, 3], axis=1) < config.keyframe_distance
    return np.asarray(near & (poses[:, :3, 2] @ pose[:3, 2] > np.cos(config.keyframe_angle)))


class KeyframeSelector:
    """Wants a frame unless a keyframe was taken from about its pose, and nothing in view has come or gone since.

    All keyframes count, not just the last, so a robot that stays in a room that does not change adds nothing.
    One thread may call `load` and `outdate` while another calls the rest.
    """

    def __init__(self, config: MappingConfig, earlier: Iterable[Keyframe] = ()) -> None:
        self._config, self._last_stamp_ns = config, -CHANGE_INTERVAL_NS
        self._chosen, self._busy_until_ns = self._index(earlier), 0

    def load(self, connection: Connection, waiting: Iterable[Frame] = ()) -> KeyframeSelector:
        """Know the keyframes of a map and those that wait to be mapped, and forget all others."""
        keyframes: Iterable[Frame | Keyframe] = itertools.chain(keyframe_store.read_keyframes(connection), waiting)
        self._chosen = self._index(keyframes, change_store.read_outdated(connection))
        return self

    def outdate(self, keyframe: Keyframe, seen_from: Array) -> None:
        """It shows something that a frame with that pose has found gone."""
        pose, cell = keyframe.world_from_camera, self._cell(keyframe.world_from_camera)
        for glimpse in self._chosen.get(cell, ()):
            if glimpse.stamp_ns == keyframe.stamp_ns and np.array_equal(glimpse.pose, pose):
                glimpse.is_outdated = True
                glimpse.is_refuted |= bool(same_view([pose], seen_from, self._config)[0])

    def wants(self, frame: Frame) -> bool:
        camera = frame.camera.resized(*GLIMPSE_SIZE)
        depth = cv2.resize(frame.depth, GLIMPSE_SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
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
        now = _Glimpse(frame)
        doubted = [old for old in similar if old.is_outdated and not old.is_refuted]
        same = [o for o in doubted if not (o.is_changed_by(points) or now.is_changed_by(o.points))]
        return all(abs(frame.stamp_ns - old.stamp_ns) >= RETAKE_NS * 4 ** (len(same) - 1) for old in same)

    def is_new(self, pose: Array) -> bool:
        """All that can be told of a picture without depth."""
        return not self._similar(pose)

    def add(self, frame: Frame | Keyframe) -> None:
        if frame.stamp_ns and self._similar(frame.world_from_camera):
            self._busy_until_ns = frame.stamp_ns + self._owed_ns(frame.stamp_ns) + BUSY_INTERVAL_NS
        self._chosen[self._cell(frame.world_from_camera)].append(_Glimpse(frame))
        self._last_stamp_ns = frame.stamp_ns

    def _owed_ns(self, stamp_ns: int) -> int:
        """The rest that keyframes of known views have run up; none after a reset of the clock."""
        owed = self._busy_until_ns - stamp_ns
        return owed if 0 < owed <= (CHANGE_BURST + 1) * BUSY_INTERVAL_NS else 0

    def _index(self, keyframes: Iterable[Frame | Keyframe], outdated: Container[int] = ()) -> _Glimpses:
        chosen: _Glimpses = defaultdict(list)
        for id_, keyframe in enumerate(keyframes):
            chosen[self._cell(keyframe.world_from_camera)].append(_Glimpse(keyframe, id_ in outdated))
        return chosen

    def _similar(self, pose: Array) -> list[_Glimpse]:
        around = itertools.product(*((i - 1, i, i + 1) for i in self._cell(pose)))
        glimpses = [glimpse for cell in around for glimpse in self._chosen.get(cell, ())]
        return list(itertools.compress(glimpses, same_view([each.pose for each in glimpses], pose, self._config)))

    def _cell(self, pose: Array) -> tuple[int, ...]:
        return tuple(int(value // max(self._config.keyframe_distance, 0.01)) for value in pose[:3, 3])


class _Glimpse:
    """The space that a keyframe saw to be empty, coarsely."""

    def __init__(self, frame: Frame | Keyframe, is_outdated: bool = False) -> None:
        self.stamp_ns, self.is_outdated = frame.stamp_ns, is_outdated
        self.is_refuted = False  # outdated, by a frame from about its own pose
        self.pose, self._camera = frame.world_from_camera, frame.camera.resized(*GLIMPSE_SIZE)
        depth = cv2.resize(frame.depth, GLIMPSE_SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
        # The nearest depth around each pixel, so that an edge seen from a little aside is not taken for a change.
        self._free = cv2.erode(np.where(np.isfinite(depth), depth, 0), np.ones((3, 3), np.uint8)).astype(np.float16)

    @property
    def points(self) -> Array:
        return apply(self.pose, self._camera.unproject(self._free)[(self._free > 0) & (self._free < np.inf)])

    def is_changed_by(self, points: Array) -> bool:
        """Whether many lie in that space."""
        local = apply(invert(self.pose), points)
        rows, pixels = self._camera.locate(local, MIN_DEPTH)
        is_new = 1.05 * local[rows, 2] + 0.05 < self._free[pixels]
        return bool(is_new.sum() > CHANGED_SHARE * self._free.size)


_Glimpses = defaultdict[tuple[int, ...], list[_Glimpse]]  # by cell


class Covisibility:
    """The latest keyframes that saw each coarse cell. Its bound keeps the cost of a keyframe constant."""

    def __init__(self) -> None:
        self._seen_by: defaultdict[int, deque[int]] = defaultdict(lambda: deque(maxlen=KEYFRAMES_PER_CELL))

    @staticmethod
    def cells(keyframe: Keyframe) -> Array:
        points = keyframe.camera.unproject(keyframe.depth)[::6, ::6].reshape(-1, 3)
        return np.unique(voxel_keys(apply(keyframe.world_from_camera, points[points[:, 2] > 0]), CELL_METRES))

    def neighbours(self, cells: Array, before: float = np.inf) -> list[int]:
        """The keyframes that saw the most of them, first."""
        seen = np.fromiter(itertools.chain.from_iterable(self._seen_by.get(c, ()) for c in cells.tolist()), np.int64)
        keyframes, shared = np.unique(seen[seen < before], return_counts=True)
        return [int(keyframe) for keyframe in keyframes[np.argsort(-shared, kind="stable")[:MAX_NEIGHBOURS]]]

    def add(self, keyframe: int, cells: Array) -> None:
        for cell in cells.tolist():
            self._seen_by[cell].append(keyframe)


class Repeats:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._is_past = connection, False
        self._ids: dict[tuple[str, int, bytes], list[int]] = {}
        self._last: dict[str, int] = {}  # by sensor
        for id_, sensor, stamp_ns, pose in keyframe_store.list_sources(connection):
            self._ids.setdefault((sensor, stamp_ns, pose.tobytes()), []).append(id_)
            self._last[sensor] = id_

    def is_past(self, frame: Frame) -> bool:
        """Given each frame in turn: whether it is a keyframe of the map, or lies between two of them."""
        ids = self._ids.get((frame.sensor, frame.stamp_ns, frame.world_from_camera.tobytes()), [])
        same = next((id_ for id_ in reversed(ids) if self._has_depth_of(id_, frame)), None)
        if same is not None:
            self._is_past = same < self._last[frame.sensor]
        elif ids and frame.stamp_ns:  # another recording, whose clock and route are the same
            self._is_past = False
        return self._is_past or same is not None

    def _has_depth_of(self, id_: int, frame: Frame) -> bool:
        known = keyframe_store.read_depth(self._connection, id_)[0]
        return known.shape == frame.depth.shape and bool((np.abs(known - frame.depth)[known > 0] < 0.001).all())
