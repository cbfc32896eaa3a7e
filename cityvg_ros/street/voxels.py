"""Which voxels around the robot the map's points already fill."""

from __future__ import annotations

import sqlite3

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.grid import TILE_METRES, tile_corner, tile_keys, voxel_keys
from cityvg_ros.scene import paging
from cityvg_ros.scene.points import Points
from cityvg_ros.street.clusters import VOXEL

HELD_TILES = 64


class Voxels:
    def __init__(self, connection: sqlite3.Connection) -> None:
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
        xyz = np.clip(points.xyz, corner + paging.STEP, corner + VOXEL - paging.STEP)
        tiles, keys = tile_keys(xyz), voxel_keys(xyz, VOXEL)
        for tile in np.unique(tiles).tolist():
            known, own = self._keys(tile), np.sort(keys[tiles == tile])
            self._tiles[tile] = np.insert(known, np.searchsorted(known, own), own)
        paging.add_pages(self._connection, paging.pages(Points(xyz, intensity=points.intensity)))

    def _keys(self, tile: int) -> Array:
        keys = self._tiles.pop(tile, None)
        if keys is None:
            pages = paging.read_pages(self._connection, np.array([tile_corner(tile)] * 2) + TILE_METRES / 2)
            end = [np.iinfo(np.int64).max]  # so that every search ends on a key
            keys = np.unique(np.concatenate([end, *(voxel_keys(points.xyz, VOXEL) for points, _ in pages)]))
        self._tiles[tile] = keys
        if len(self._tiles) > HELD_TILES:
            del self._tiles[next(iter(self._tiles))]
        return keys
