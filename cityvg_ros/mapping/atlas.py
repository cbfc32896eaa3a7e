"""A map's keyframes in memory: their poses, which saw the same place, the floor, and the latest used as views."""

from __future__ import annotations

import sqlite3
from functools import lru_cache

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.floor import Floor
from cityvg_ros.mapping.keyframes import Covisibility
from cityvg_ros.mapping.photometry import Picture, Swatch
from cityvg_ros.mapping.sight import Sight
from cityvg_ros.mapping.view import View
from cityvg_ros.scene import history
from cityvg_ros.scene.frames import Keyframe

CACHED_VIEWS, CACHED_SIGHTS = 512, 32
CACHED_SWATCHES = 2048  # of about 10 kB each


class Atlas:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.poses: list[Array] = []
        self.mask_counts: list[int] = []
        self.covisibility, self.floor = Covisibility(), Floor()
        self._newest: dict[int, View] = {}
        self.view = lru_cache(CACHED_VIEWS)(self._load_view)
        self.sight = lru_cache(CACHED_SIGHTS)(lambda id_: Sight.of(self.view(id_).keyframe))
        self.swatch, self._picture = (
            lru_cache(CACHED_SWATCHES)(self._swatch),
            lru_cache(CACHED_SIGHTS)(self._load_picture),
        )
        for row in history.list_keyframes(connection):
            self._index(*row)

    def add(self, keyframe: Keyframe, cells: Array) -> View:
        """It need not be in the file yet."""
        id_ = len(self.poses)
        self._newest = {id_: View(keyframe)}
        self._index(keyframe.world_from_camera, keyframe.floor_drop, cells, len(keyframe.masks))
        return self.view(id_)

    def _index(self, pose: Array, drop: float | None, cells: Array, masks: int) -> None:
        self.covisibility.add(len(self.poses), cells)
        self.poses.append(pose)
        self.mask_counts.append(masks)
        if drop is not None:
            self.floor.add(pose[2, 3] - drop)

    def _swatch(self, id_: int, mask: int) -> Swatch:
        return Swatch.of(self.view(id_).keyframe, mask, self._picture(id_))

    def _load_picture(self, id_: int) -> Picture:
        return Picture(history.read_color(self._connection, id_), self.view(id_).keyframe.camera)

    def _load_view(self, id_: int) -> View:
        return self._newest.get(id_) or View(history.read_keyframe(self._connection, id_))
