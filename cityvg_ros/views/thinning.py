"""Thins a map's objects and points to as many as can be drawn."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import Scene, distinct_objects
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.scene.storage import point_store
from cityvg_ros.scene.storage.database import is_database, snapshot

CONSIDERED = 5  # times as many as are wanted, since most hypotheses overlap a better one


def notable_objects(scene: Scene, most: int) -> list[SceneObject]:
    """Choose the named things, then the surest and largest. Of a detector's boxes on one thing, only one is chosen."""
    things = scene.objects
    named = [thing for thing in things if thing.name][:most]
    rows = np.flatnonzero([not thing.name for thing in things])
    if not len(rows):
        return named
    rows = rows[np.lexsort((-scene.boxes.volume[rows], -scene.scores[rows]))[: CONSIDERED * most]]
    rows = rows[
        distinct_objects(scene, rows, 10 * scene.scores[rows], np.zeros(len(rows)), scene.seen_by("camera")[rows])
    ]
    return named + [things[row] for row in rows[: most - len(named)]]


@dataclass(frozen=True, eq=False)
class MapCloud:
    """The points of cameras, which a scene holds, and those of surveys and LiDARs, which stay in the file."""

    path: Path
    scene: Scene  # in the file's own coordinates
    paged: int = 0  # points
    next_page: int = 0

    @staticmethod
    def of(path: Path, scene: Scene) -> MapCloud:
        if not is_database(path):
            return MapCloud(path, scene)
        with snapshot(path) as connection:
            return MapCloud(path, scene, point_store.count_points(connection), point_store.next_page(connection))

    def __len__(self) -> int:
        return self.paged + len(self.scene.cloud)

    def is_same(self, other: MapCloud | None) -> bool:
        """Whether it has the same points, whatever became of the objects."""
        if other is None or (self.path, self.scene.info.uuid) != (other.path, other.scene.info.uuid):
            return False
        return self.next_page == other.next_page and self.scene.cloud is other.scene.cloud

    def stride(self, most: int) -> int:
        """Return the stride that thins the cloud to about `most` points."""
        return max(math.ceil(len(self) / most), 1)

    def sample(self, every: int, bounds: Array | None = None) -> Points:
        """Read all points, or those in (2, 2) bounds, with a stride of `every`."""
        parts = [Points(self.scene.cloud[::every], self.scene.cloud_colors[::every])]
        if self.paged:
            with snapshot(self.path) as connection:
                # A thinned view of the colours would keep its whole page in memory.
                parts += [Points.join([page]) for page, _ in point_store.read_pages(connection, bounds, every)]
        points = Points.join(parts)
        return points if bounds is None else points[within(points, bounds)]


def within(points: Points, bounds: Array) -> Array:
    """Tell (N,) whether each point lies in (2, 2) bounds."""
    (west, south), (east, north) = bounds
    x, y, _ = points.xyz.T
    return (x >= west) & (x < east) & (y >= south) & (y < north)
