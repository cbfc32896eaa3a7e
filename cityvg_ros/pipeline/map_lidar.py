"""Mapping files that each hold one sweep of a LiDAR, and telling them from surveys."""

from __future__ import annotations

import logging
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.crs import world_from_map
from cityvg_ros.io.clouds.cloud import Cloud
from cityvg_ros.io.sensors.level_checks import find_tilt
from cityvg_ros.io.sensors.sweeps import NEAR_ORIGIN, sensor_of
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.scene.storage import object_store
from cityvg_ros.scene.storage.database import MapFile

MOST_POINTS = 1_000_000  # several turns of the densest LiDAR
MOST_GEOREFERENCED = 300_000  # one turn of it; a larger file with a coordinate system is not read to find out
CROWDING = 3.0  # times as dense as its outskirts, that a sweep is around its origin at least
CROWDING_ELSEWHERE = 6.0  # the same around any other place, where a part of a survey could be that dense by chance
logger = logging.getLogger(__name__)


class Sweeps:
    """Reads its files when it is made, so that damage shows before the map is touched."""

    def __init__(self, clouds: list[Cloud], crs: str, config: Config) -> None:
        self._config, self._crs, self._sweeps, unposed = config, crs, [], 0
        self.others = []  # the clouds that are surveys
        for cloud in clouds:
            if (sweep := _read_sweep(cloud, crs, config)) is None:
                self.others.append(cloud)
                continue
            points, sensor = sweep
            if config.mapping.check_cameras and (tilt := find_tilt(points.xyz, np.eye(3))):
                raise InputError(
                    f"{cloud.path}: the sweep is not level: {tilt}. Turn it so that z is up, or name its up axis in "
                    "cloud.up (mapping.check_cameras=false skips this check)"
                )
            pose = np.eye(4)
            pose[:3, 3] = sensor
            if crs and not sensor.any():
                if not config.datum:
                    raise InputError(f"{cloud.path}: is a sweep around its sensor; set datum to place it in {crs[:60]}")
                pose = world_from_map(config.datum, crs)
            self._sweeps.append((points, pose))
            unposed += not sensor.any()
        if unposed > 1:
            logger.warning("Sweep files have no poses, so all %d are taken from one place.", unposed)

    def add_to(self, file: MapFile) -> None:
        if not self._sweeps:
            return
        from cityvg_ros.mapping.lidar.mapper import LidarMapper  # numba takes a second to import

        if self._crs != file.info.crs:
            with file.transaction():
                object_store.write_crs(file.connection, self._crs)
        mapper = LidarMapper(file, self._config.lidar)
        for points, pose in self._sweeps:
            mapper.integrate(points, pose, 0, still=True)


def crowding(xyz: Array) -> float:
    """How many times denser points are around the origin than far off; 0 unless they lie in a LiDAR's band."""
    xyz = xyz[:: len(xyz) // 50_000 + 1]
    xyz = xyz[(xyz != 0).any(1)]  # some drivers put rays without a return there
    if len(xyz) < 500:
        return 0.0
    reach = np.hypot(xyz[:, 0], xyz[:, 1])
    near, middle, far = np.percentile(reach, (25, 50, 95))
    if not (2 < middle < 50 and far > 12) or np.percentile(xyz[reach <= middle, 2], 5) > 0:
        return 0.0
    # A survey has about as many points to each square metre that it covers, wherever that is.
    inner, outer = (
        len(part) / len(np.unique(np.floor(part[:, :2] / (far / 12)) @ (1, 1e6))) if len(part) else np.inf
        for part in (xyz[reach <= near], xyz[(reach > far / 2) & (reach <= far)])
    )
    return float(inner / outer) if np.mean(np.abs(xyz[:, 2]) < reach) > 0.9 else 0.0


def compile_kernels() -> None:
    """Register a made-up depth and map a made-up sweep, so that a robot's first ones do not wait for the compiler."""
    from cityvg_ros.io.sensors.depth_registration import registered
    from cityvg_ros.io.sensors.deskew import Motion
    from cityvg_ros.mapping.lidar.mapper import LidarMapper

    camera = Camera(16, 16, 16, 16, 8, 8)
    registered(np.ones((16, 16)), camera, camera, np.eye(4))
    xyz = np.random.default_rng(0).uniform((4, -2, -2), (8, 2, 0), (2000, 3))
    Motion(np.zeros(len(xyz)), 0, 1, np.array([np.eye(4)] * 2)).undone(xyz)
    with TemporaryDirectory() as folder, closing(MapFile(Path(folder, "map"))) as file:
        LidarMapper(file, Config().lidar).integrate(Points(xyz), np.eye(4), 0)


def _read_sweep(cloud: Cloud, crs: str, config: Config) -> tuple[Points, Array] | None:
    """Its points about the sensor, and where that is in the file's frame, which is 0 in the sensor's own."""
    lidar, most = config.lidar, MOST_GEOREFERENCED if cloud.crs else MOST_POINTS
    if lidar.files == "survey" or (lidar.files == "auto" and (cloud.sidecar or cloud.count > most)):
        return None
    points = Points.join(list(cloud.chunks(crs)))
    if lidar.files == "auto" and points.instances is not None:
        return None
    sensor, at_origin = sensor_of(points.xyz), crowding(points.xyz)
    is_elsewhere = np.linalg.norm(sensor[:2]) > NEAR_ORIGIN
    if is_elsewhere and crowding(centred := points.xyz - sensor) > max(CROWDING_ELSEWHERE, at_origin):
        return replace(points, xyz=centred), sensor
    if lidar.files == "auto":
        return (points, np.zeros(3)) if at_origin > CROWDING else None
    reach = np.linalg.norm(points.xyz, axis=1)
    if not ((reach > lidar.min_range) & (reach < lidar.max_range)).any():
        raise InputError(f"{cloud.path}: has no points within lidar.max_range of its origin, so it is not a sweep")
    return points, np.zeros(3)
