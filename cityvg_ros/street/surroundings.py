"""The part of the map that is in the LiDAR's range: read as the robot comes near, and let go as it leaves."""

from __future__ import annotations

import sqlite3

import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.scene import store
from cityvg_ros.scene.objects import SceneObject
from cityvg_ros.street.detection import Detection
from cityvg_ros.street.track import LONGEST, Track, family_of, padded
from cityvg_ros.street.tracker import shares_inside

STRIDE = 10.0  # metres that the robot goes between two readings
SURVEY_SLACK = 1.0  # metres between a roof's outline from the air and its wall


class Surroundings:
    """Objects from other sources are never changed. They only keep the same things from being added again."""

    def __init__(self, connection: sqlite3.Connection, tracks: dict[int, Track], max_range: float) -> None:
        self._connection, self._tracks, self._radius = connection, tracks, max_range + STRIDE
        self._place = np.full(2, np.inf)
        self._given: list[SceneObject] = []
        self._outlines, self._tops = np.empty(0, object), np.empty(0)

    def move_to(self, origin: Array) -> None:
        if np.linalg.norm(origin[:2] - self._place) < STRIDE:
            return
        self._place, held, self._given = origin[:2], dict(self._tracks), []
        self._tracks.clear()
        window = self._place + np.array([[-1], [1]]) * (self._radius + LONGEST)
        for thing in sorted(store.read_objects(self._connection, window), key=lambda thing: thing.id):
            outside = np.maximum(thing.bounds[0, :2] - self._place, self._place - thing.bounds[1, :2])
            if np.hypot(*np.maximum(outside, 0)) > self._radius:
                continue
            if is_from_lidar(thing):
                self._tracks[thing.id] = held.get(thing.id) or self._restore(thing)
            elif thing.embedding is None:
                self._given.append(thing)
        outlines = [padded(shapely.Polygon(thing.outline[0]), SURVEY_SLACK) for thing in self._given]
        self._outlines, self._tops = np.array(outlines, object), np.full(len(outlines), np.inf)

    def unmapped(self, found: list[Detection]) -> list[Detection]:
        """Without what a survey or an objects file has put in the map."""
        known = {
            index
            for index, other, inside in zip(*shares_inside(found, self._outlines, self._tops), strict=True)
            if inside > 0.6 and _is_alike(found[index].label, self._given[other])
        }
        return [seen for index, seen in enumerate(found) if index not in known]

    def recall(self, id_: int) -> Track | None:
        """Also one that has been left behind."""
        if id_ in self._tracks:
            return self._tracks[id_]
        thing = store.read_object(self._connection, id_)
        return self._restore(thing) if thing else None

    def _restore(self, thing: SceneObject) -> Track:
        """A picture that was never embedded is as good as none, so that another is taken."""
        return Track.restore(thing, 0.0 if thing.look is None else store.read_photo_worth(self._connection, thing.id))


def is_from_lidar(thing: SceneObject) -> bool:
    return thing.seen_from is not None and thing.embedding is None


def _is_alike(label: str, thing: SceneObject) -> bool:
    return family_of(label) in (family_of(thing.label), thing.category) or (label, thing.label) == ("bush", "tree")
