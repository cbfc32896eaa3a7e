"""Maps a mobile-mapping cloud: a drive's sweeps merged in world coordinates, with no poses, rings or times."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely
from scipy.spatial import cKDTree

from cityvg_ros.config import LidarConfig
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array, one_per_voxel, voxel_keys
from cityvg_ros.io.clouds.cloud import Cloud
from cityvg_ros.mapping.aerial.tiling import TILE, Tile, TileSorter, is_own
from cityvg_ros.mapping.lidar.appearance import color_of
from cityvg_ros.mapping.lidar.clustering import HEAD_ROOM, VOXEL, thinned
from cityvg_ros.mapping.lidar.detection import detect
from cityvg_ros.mapping.lidar.local_map import LocalVoxels
from cityvg_ros.mapping.lidar.stations import CELL, LEVEL, find_stations, fine_rows, station_sweeps
from cityvg_ros.mapping.lidar.tracking import EXTENDED, LONGEST, SAME_PLACE, Track, family_of, shared_area
from cityvg_ros.progress import shown
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.scene.storage import object_store
from cityvg_ros.scene.storage.database import Connection, MapFile

LEAST_LENGTH = 30.0  # metres that a street's cloud is long; a room's is shorter
LAYER = 0.4  # metres; a side shows as points in each of the layers above the ground's
SIDE_LAYERS = 3  # that it must fill
LEAST_SIDES = 0.12  # the share of a street's points that lie on sides, under head room
LEAST_OPEN = 0.05  # the share that lie on ground with nothing over it, as none do indoors
OPEN_POINTS = 8  # that a cell of such ground needs
LEAST_SCORE = 0.6  # of a vehicle, since no ray can refute it and no later sweep confirm it
WALLS = {*EXTENDED, "bush"}  # the families that two stations may take one thing for
BORDER = 2.0  # metres beyond its own ground within which a station lists a thing, lest neither of two does


def is_street_level(xyz: Array) -> bool:
    """Say whether a cloud was taken from the street: it shows the sides of low things, and open ground."""
    if np.ptp(np.percentile(xyz[:: len(xyz) // 20_000 + 1, :2], (1, 99), axis=0), axis=0).max() < LEAST_LENGTH:
        return False
    _, cell, counts = np.unique(voxel_keys(xyz * (1, 1, 0), CELL), return_inverse=True, return_counts=True)
    lowest = np.full(len(counts), np.inf)
    np.minimum.at(lowest, cell, xyz[:, 2])
    height = xyz[:, 2] - lowest[cell]
    is_open = (np.bincount(cell, height > LEVEL) == 0) & (counts >= OPEN_POINTS)
    is_side = np.all([np.bincount(cell, height // LAYER == layer + 1) for layer in range(SIDE_LAYERS)], 0)
    sides = np.mean(is_side[cell] & (height > LAYER) & (height < HEAD_ROOM))
    return bool(sides > LEAST_SIDES and is_open[cell].mean() > LEAST_OPEN)


class StreetSurvey:
    """Reads every file to its end when it is made, so that damage shows before the map is touched."""

    def __init__(self, clouds: list[Cloud], crs: str, folder: Path, config: LidarConfig) -> None:
        self._crs, self._config, self._tiles = crs, config, TileSorter(folder)
        try:
            for cloud in clouds:
                self._tiles.add_file(Points(each.xyz, each.color, each.intensity) for each in cloud.chunks(crs))
        except OSError as error:
            raise InputError(f"{folder}: cannot hold the sorted points: {error.strerror}") from error

    def add_to(self, file: MapFile, progress: bool = False) -> None:
        """Commit tile by tile the things and points that the map lacks."""
        keys, voxels = self._tiles.keys, LocalVoxels(file.connection)
        for key in shown(keys, "Mapping streets", len(keys), progress):
            tile, corner = self._tiles.tile(key), np.append(np.multiply(key, TILE), 0.0)
            tracks = _distinct(list(self._sightings(tile, corner)))
            with file.transaction() as revision:
                object_store.write_crs(file.connection, self._crs)
                new = _unmapped(file.connection, tracks, corner)
                object_store.add_objects(file.connection, revision, [track.to_object() for track in new])
                _add_points(voxels, tile, corner)

    def _sightings(self, tile: Tile, corner: Array) -> Iterator[Track]:
        """Yield what each station finds on the ground that is nearest to it."""
        points = tile.points[fine_rows(tile.points.xyz)]
        xyz = points.xyz + corner
        if not len(stations := find_stations(xyz)):
            return
        nearest = cKDTree(stations[:, :2])
        for index, rows, sweep in station_sweeps(xyz, stations, self._config.max_range):
            for seen in detect(sweep, thinned(sweep)):
                if family_of(seen.label) == "vehicle" and seen.score < LEAST_SCORE:
                    continue
                places = seen.samples[:, :2] if family_of(seen.label) in EXTENDED else seen.samples[:, :2].mean(0)[None]
                if (np.hypot(*(places - stations[index, :2]).T) < nearest.query(places)[0] + BORDER).any():
                    track = Track.start(0, seen, sweep.origin, 0)
                    if points.color is not None:
                        track.color = color_of(points.color[rows[seen.rows]], sweep.height[seen.rows], track)
                    yield track


def _distinct(tracks: list[Track]) -> list[Track]:
    """Keep the best sighting of each thing. A facade or fence grows by the others."""
    tracks.sort(key=lambda track: -track.score)
    is_kept, index = np.ones(len(tracks), bool), shapely.STRtree([track.outline for track in tracks])
    for number, track in enumerate(tracks):
        for other in np.sort(index.query(track.outline, "intersects")).tolist() if is_kept[number] else ():
            rival = tracks[other]
            if other == number or not is_kept[other]:
                continue
            if track.family == rival.family and track.family in EXTENDED:
                is_kept[other] = not track.grow(rival.outline, rival.floor, rival.top)
            elif other > number and (track.family == rival.family or {track.family, rival.family} <= WALLS):
                is_kept[other] = shared_area(track.outline, rival.outline) < SAME_PLACE
    return [track for track, kept in zip(tracks, is_kept, strict=True) if kept]


def _unmapped(connection: Connection, tracks: list[Track], corner: Array) -> list[Track]:
    """Return the tracks of a tile where the map has nothing of their family."""
    known = object_store.read_objects(connection, corner[:2] + np.array([[-LONGEST], [TILE + LONGEST]]))
    outlines = [shapely.make_valid(shapely.Polygon(thing.outline[0])) for thing in known]
    index, around = shapely.STRtree(outlines), shapely.box(*(corner[:2] - BORDER), *(corner[:2] + TILE + BORDER))
    return [
        track
        for track in tracks
        if around.contains(track.outline.centroid)
        and not any(
            family_of(known[other].label) == track.family and shared_area(track.outline, outlines[other]) > SAME_PLACE
            for other in index.query(track.outline).tolist()
        )
    ]


def _add_points(voxels: LocalVoxels, tile: Tile, corner: Array) -> None:
    points = tile.points[is_own(tile.points.xyz)]
    xyz = points.xyz + corner
    rows = one_per_voxel(xyz, VOXEL)
    rows = rows[voxels.are_new(xyz[rows])]
    color = None if points.color is None else points.color[rows]
    voxels.add(
        Points(xyz[rows], color, None if points.intensity is None else points.intensity[rows] / max(tile.bright, 1e-6))
    )
