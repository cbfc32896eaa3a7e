"""The stored objects and points within the LiDAR's range."""

from __future__ import annotations

import numpy as np
import shapely

from cityvg_ros.geometry.arrays import TILE_METRES, Array, tile_corner, tile_keys, voxel_keys
from cityvg_ros.mapping.lidar.clustering import VOXEL
from cityvg_ros.mapping.lidar.detection import Detection
from cityvg_ros.mapping.lidar.tracking import LONGEST, Track, family_of, padded, shares_inside
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.scene.model.vocabulary import ANYTHING
from cityvg_ros.scene.storage import object_store, point_store
from cityvg_ros.scene.storage.database import Connection

STRIDE = 10.0  # metres that the robot goes before its surroundings are read anew
SURVEY_SLACK = 1.0  # metres between a roof's outline from the air and its wall
SAME_SHARE = 0.6  # of a detection, that lies in a like object from another source if they are one thing


class LocalObjects:
    """The objects in the LiDAR's range. Those of other sources never change, but stop a thing being added twice."""

    def __init__(self, connection: Connection, tracks: dict[int, Track], max_range: float) -> None:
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
        for thing in sorted(object_store.read_objects(self._connection, window), key=lambda thing: thing.id):
            outside = np.maximum(thing.bounds[0, :2] - self._place, self._place - thing.bounds[1, :2])
            if np.hypot(*np.maximum(outside, 0)) > self._radius:
                continue
            if thing.source == "lidar":
                self._tracks[thing.id] = held.get(thing.id) or self._restore(thing)
            elif thing.source != "camera":
                self._given.append(thing)
        outlines = [padded(shapely.Polygon(thing.outline[0]), SURVEY_SLACK) for thing in self._given]
        self._outlines, self._tops = np.array(outlines, object), np.full(len(outlines), np.inf)

    def unmapped(self, found: list[Detection]) -> list[Detection]:
        """Return the detections without what a survey or an objects file has put in the map."""
        known = {
            index
            for index, other, inside in zip(*shares_inside(found, self._outlines, self._tops), strict=True)
            if inside > SAME_SHARE and _is_alike(found[index].label, self._given[other])
        }
        return [seen for index, seen in enumerate(found) if index not in known]

    def recall(self, id_: int) -> Track | None:
        """Return the track of an object, also of one that the robot has left behind."""
        if id_ in self._tracks:
            return self._tracks[id_]
        thing = object_store.read_object(self._connection, id_)
        return self._restore(thing) if thing else None

    def _restore(self, thing: SceneObject) -> Track:
        """Make a track of a stored object. A photo that was never embedded counts as none, so another is taken."""
        return Track.restore(
            thing, 0.0 if thing.look is None else object_store.read_photo_worth(self._connection, thing.id)
        )


def _is_alike(label: str, thing: SceneObject) -> bool:
    if label == ANYTHING:
        return thing.category == "object"
    return family_of(label) in (family_of(thing.label), thing.category) or (label, thing.label) == ("bush", "tree")


HELD_TILES = 64  # tiles whose voxels stay in memory


class LocalVoxels:
    """The voxels around the robot that the map's points already fill."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._tiles: dict[int, Array] = {}  # sorted keys; the tile that was used last comes last

    def are_new(self, xyz: Array) -> Array:
        tiles, keys, new = tile_keys(xyz), voxel_keys(xyz, VOXEL), np.empty(len(xyz), bool)
        for tile in np.unique(tiles).tolist():
            known, own = self._keys(tile), tiles == tile
            new[own] = known[np.searchsorted(known, keys[own])] != keys[own]
        return new

    def add(self, points: Points) -> None:
        """Store points of new voxels, one each."""
        corner = np.floor(points.xyz / VOXEL) * VOXEL  # they must not be rounded into the next voxel
        xyz = np.clip(points.xyz, corner + point_store.STEP, corner + VOXEL - point_store.STEP)
        tiles, keys = tile_keys(xyz), voxel_keys(xyz, VOXEL)
        for tile in np.unique(tiles).tolist():
            known, own = self._keys(tile), np.sort(keys[tiles == tile])
            self._tiles[tile] = np.insert(known, np.searchsorted(known, own), own)
        point_store.add_pages(self._connection, point_store.pages(Points(xyz, points.color, points.intensity)))

    def _keys(self, tile: int) -> Array:
        keys = self._tiles.pop(tile, None)
        if keys is None:
            pages = point_store.read_pages(self._connection, np.array([tile_corner(tile)] * 2) + TILE_METRES / 2)
            end = [np.iinfo(np.int64).max]  # so that every search ends on a key
            keys = np.unique(np.concatenate([end, *(voxel_keys(points.xyz, VOXEL) for points, _ in pages)]))
        self._tiles[tile] = keys
        if len(self._tiles) > HELD_TILES:
            del self._tiles[next(iter(self._tiles))]
        return keys
