"""Mapping files that each hold one sweep of a LiDAR, and telling them from surveys."""

from __future__ import annotations

import logging
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.crs import world_from_map
from cityvg_ros.scene.database import MapFile
from cityvg_ros.scene.points import Points
from cityvg_ros.sources.clouds import Cloud

MOST_POINTS = 1_000_000  # several turns of the densest LiDAR
logger = logging.getLogger(__name__)


class Sweeps:
    """Reads its files when it is made, so that damage shows before the map is touched."""

    def __init__(self, clouds: list[Cloud], crs: str, config: Config) -> None:
        self._config, self._crs, self._sweeps = config, crs, []
        self.others = []  # the clouds that are surveys
        for cloud in clouds:
            if (points := _read_sweep(cloud, config)) is None:
                self.others.append(cloud)
            elif crs and not config.datum:
                raise InputError(f"{cloud.path}: is a sweep around its sensor; set datum to place it in {crs[:60]}")
            else:
                self._sweeps.append(points)
        if len(self._sweeps) > 1:
            logger.warning("Sweep files have no poses, so all %d are taken from one place.", len(self._sweeps))

    def add_to(self, file: MapFile) -> None:
        if not self._sweeps:
            return
        from cityvg_ros.street.mapper import StreetMapper  # numba takes a second to import

        mapper = StreetMapper(file, self._config.lidar)
        pose = world_from_map(self._config.datum, self._crs) if self._crs else np.eye(4)
        for points in self._sweeps:
            mapper.integrate(points, pose, 0, still=True)


def is_sweep(xyz: Array) -> bool:
    """Whether points crowd around the origin and thin out with range, in a band of elevations, as a LiDAR's do."""
    xyz = xyz[:: len(xyz) // 50_000 + 1]
    xyz = xyz[(xyz != 0).any(1)]  # some drivers put rays without a return there
    if len(xyz) < 500:
        return False
    reach = np.hypot(xyz[:, 0], xyz[:, 1])
    near, middle, far = np.percentile(reach, (25, 50, 95))
    if not (2 < middle < 50 and far > 12) or np.percentile(xyz[reach <= middle, 2], 5) > 0:
        return False
    # A survey has about as many points to each square metre that it covers, wherever that is.
    inner, outer = (
        len(part) / len(np.unique(np.floor(part[:, :2] / (far / 12)) @ (1, 1e6))) if len(part) else np.inf
        for part in (xyz[reach <= near], xyz[(reach > far / 2) & (reach <= far)])
    )
    return bool(inner > 3 * outer and np.mean(np.abs(xyz[:, 2]) < reach) > 0.9)


def compile_kernels() -> None:
    """Register a made-up depth and map a made-up sweep, so that a robot's first ones do not wait for the compiler."""
    from cityvg_ros.sources.registration import registered
    from cityvg_ros.street.mapper import StreetMapper

    camera = Camera(16, 16, 16, 16, 8, 8)
    registered(np.ones((16, 16)), camera, camera, np.eye(4))
    xyz = np.random.default_rng(0).uniform((4, -2, -2), (8, 2, 0), (2000, 3))
    with TemporaryDirectory() as folder, closing(MapFile(Path(folder, "map"))) as file:
        StreetMapper(file, Config().lidar).integrate(Points(xyz), np.eye(4), 0)


def _read_sweep(cloud: Cloud, config: Config) -> Points | None:
    lidar = config.lidar
    if lidar.files == "survey" or (lidar.files == "auto" and (cloud.crs or cloud.sidecar or cloud.count > MOST_POINTS)):
        return None
    points = Points.join(list(cloud.chunks()))
    if lidar.files == "auto":
        return points if points.instances is None and is_sweep(points.xyz) else None
    reach = np.linalg.norm(points.xyz, axis=1)
    if not ((reach > lidar.min_range) & (reach < lidar.max_range)).any():
        raise InputError(f"{cloud.path}: has no points within lidar.max_range of its origin, so it is not a sweep")
    return points
