"""A map's keyframes in memory, which of them saw the same place, and the voxels that their points already fill."""

from __future__ import annotations

import itertools
import weakref
from collections import defaultdict, deque
from contextlib import suppress
from functools import lru_cache

import numpy as np

from cityvg_ros.geometry.arrays import Array, voxel_keys
from cityvg_ros.geometry.transforms import apply
from cityvg_ros.mapping.rgbd.box_fitting import FloorEstimator
from cityvg_ros.mapping.rgbd.coverage import CoarseView
from cityvg_ros.mapping.rgbd.photometry import AppearanceSample, BlurredImage
from cityvg_ros.mapping.rgbd.visibility import DepthView, View
from cityvg_ros.mapping.segmentation.surface import Surface
from cityvg_ros.scene.model.sensor_data import Keyframe
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.database import Connection

CELL_METRES = 0.4  # the edge of the cells by which covisibility is counted
KEYFRAMES_PER_CELL = 48  # the latest ones that a cell remembers
MAX_NEIGHBOURS = 24  # keyframes that a new one is associated with


class Covisibility:
    """The latest keyframes that saw each coarse cell. Its bound keeps the cost of a keyframe constant."""

    def __init__(self) -> None:
        self._seen_by: defaultdict[int, deque[int]] = defaultdict(lambda: deque(maxlen=KEYFRAMES_PER_CELL))

    @staticmethod
    def cells(keyframe: Keyframe) -> Array:
        points = keyframe.camera.unproject(keyframe.depth)[::6, ::6].reshape(-1, 3)
        return np.unique(voxel_keys(apply(keyframe.world_from_camera, points[points[:, 2] > 0]), CELL_METRES))

    def neighbours(self, cells: Array, most: int = MAX_NEIGHBOURS, before: float = np.inf) -> list[int]:
        """Return the keyframes that saw these cells, those that saw the most first."""
        seen = np.fromiter(itertools.chain.from_iterable(self._seen_by.get(c, ()) for c in cells.tolist()), np.int64)
        keyframes, shared = np.unique(seen[seen < before], return_counts=True)
        return [int(keyframe) for keyframe in keyframes[np.argsort(-shared, kind="stable")[:most]]]

    def add(self, keyframe: int, cells: Array) -> None:
        for cell in cells.tolist():
            self._seen_by[cell].append(keyframe)

    def remove(self, keyframe: int, cells: Array) -> None:
        for cell in cells.tolist():
            with suppress(ValueError):
                self._seen_by[cell].remove(keyframe)


CACHED_VIEWS = 160  # decoded keyframes, of about 0.5 MB each
CACHED_THUMBNAILS = 512  # of 10 kB each
CACHED_IMAGES = 32  # depth images, and as many blurred pictures
CACHED_APPEARANCES = 2048  # of about 10 kB each


class KeyframeDatabase:
    """Indexes all keyframes by pose and covisibility, and decodes them from the map file on demand."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.poses: dict[int, Array] = {}  # by id, oldest first
        self.cells: dict[int, Array] = {}  # that each saw
        self.mask_counts: dict[int, int] = {}
        self.next_id = 0
        self.covisibility, self.floor = Covisibility(), FloorEstimator()
        self._newest: dict[int, View] = {}
        this = weakref.proxy(self)  # in a cycle, full caches would outlast their mapper until the next collection
        self.view = lru_cache(CACHED_VIEWS)(lambda id_: this._load_view(id_))
        self.depth_view = lru_cache(CACHED_IMAGES)(lambda id_: DepthView.of(this.view(id_).keyframe))
        self.coarse_view = lru_cache(CACHED_THUMBNAILS)(lambda id_: CoarseView.of(this.view(id_).keyframe))
        self.appearance = lru_cache(CACHED_APPEARANCES)(lambda id_, mask: this._appearance(id_, mask))
        self._picture = lru_cache(CACHED_IMAGES)(lambda id_: this._load_picture(id_))
        for row in keyframe_store.list_keyframes(connection):
            self._index(*row)

    def add(self, keyframe: Keyframe, cells: Array) -> View:
        """Index a new keyframe, which need not be in the file yet."""
        id_ = self.next_id
        self._newest = {id_: View(keyframe)}
        self._index(id_, keyframe.world_from_camera, keyframe.floor_drop, cells, len(keyframe.masks))
        return self.view(id_)

    def remove(self, id_: int) -> None:
        self.covisibility.remove(id_, self.cells.pop(id_))
        del self.poses[id_], self.mask_counts[id_]

    def _index(self, id_: int, pose: Array, drop: float | None, cells: Array, masks: int) -> None:
        self.covisibility.add(id_, cells)
        self.poses[id_], self.cells[id_], self.mask_counts[id_], self.next_id = pose, cells, masks, id_ + 1
        if drop is not None:
            self.floor.add(pose[2, 3] - drop)

    def _appearance(self, id_: int, mask: int) -> AppearanceSample:
        return AppearanceSample.of(self.view(id_).keyframe, mask, self._picture(id_))

    def _load_picture(self, id_: int) -> BlurredImage:
        return BlurredImage(keyframe_store.read_color(self._connection, id_), self.view(id_).keyframe.camera)

    def _load_view(self, id_: int) -> View:
        return self._newest.get(id_) or View(keyframe_store.read_keyframe(self._connection, id_))


VOXEL_METRES = 0.04  # the map's cloud keeps one point in each voxel of this size


class FilledVoxels:
    def __init__(self, points: Array) -> None:
        self._occupied = set(voxel_keys(points, VOXEL_METRES).tolist())

    def add(self, surface: Surface, camera_position: Array) -> tuple[Array, Array]:
        """Return the points and colours of the voxels that no earlier keyframe saw, and mark those as filled."""
        # Pixels with no normal are stray returns or lie on a depth edge.
        solid = (surface.depth[::2, ::2] > 0) & surface.normals[::2, ::2].any(-1)
        points = surface.points[::2, ::2][solid] + camera_position
        return self.claim(points, surface.color[::2, ::2][solid])

    def claim(self, points: Array, colors: Array) -> tuple[Array, Array]:
        """Return one of the points, with its colour, for each voxel that was empty, and mark those as filled."""
        keys, first = np.unique(voxel_keys(points, VOXEL_METRES), return_index=True)
        new = ~np.fromiter(map(self._occupied.__contains__, keys.tolist()), bool, len(keys))
        self._occupied.update(keys[new].tolist())
        return points[first[new]], colors[first[new]]

    def release(self, points: Array) -> None:
        """Mark the voxels of these points as empty again."""
        self._occupied.difference_update(voxel_keys(points, VOXEL_METRES).tolist())
