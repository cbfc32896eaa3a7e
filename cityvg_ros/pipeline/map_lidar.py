"""Reading files that each hold one sweep of a LiDAR or a drive's merged sweeps, and telling them from surveys."""

from __future__ import annotations

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.crs import world_from_map
from cityvg_ros.io.clouds.cloud import Cloud
from cityvg_ros.io.sensors.level_checks import find_tilt
from cityvg_ros.io.sensors.sweeps import NEAR_ORIGIN, sensor_of
from cityvg_ros.mapping.lidar.neighbours import are_ragged
from cityvg_ros.mapping.lidar.street_survey import StreetSurvey, is_street_level
from cityvg_ros.scene.model.sensor_data import Points

MOST_POINTS = 1_000_000  # several turns of the densest LiDAR
MOST_GEOREFERENCED = 300_000  # one turn of it; a larger file with a coordinate system is not read to find out
CROWDING = 3.0  # times as dense as its outskirts, that a sweep is around its origin at least
CROWDING_ELSEWHERE = 6.0  # the same around any other place, where a part of a survey could be that dense by chance
JUDGED_POINTS = 500_000  # at the start of a file, by which it is told to be from the street
LEAST_MERGED = 150_000  # points, from which they may be of several sweeps
MERGED_RAGGED = 0.3  # the share of ragged ones from which they are; a leafy street's sweep has half that
LEAST_POINTS = 500  # of a sweep
MEDIAN_RANGES = (2.0, 50.0)  # metres between which the median range of a sweep lies
LEAST_REACH = 12.0  # metres that the farthest twentieth of its points pass
logger = logging.getLogger(__name__)


def read_sweep_files(clouds: list[Cloud], crs: str, config: Config) -> tuple[list[tuple[Points, Array]], list[Cloud]]:
    """Return the clouds that are sweeps, each as points and `world_from_sensor`, and the others, which are surveys."""
    sweeps, surveys, unposed = [], [], 0
    for cloud in clouds:
        if (sweep := _read_sweep(cloud, crs, config)) is None:
            surveys.append(cloud)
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
        sweeps.append((points, pose))
        unposed += not sensor.any()
    if unposed > 1:
        logger.warning("Sweep files have no poses, so all %d are taken from one place.", unposed)
    return sweeps, surveys


def read_street_surveys(
    clouds: list[Cloud], crs: str, config: Config, stack: ExitStack
) -> tuple[StreetSurvey | None, list[Cloud]]:
    """Read the clouds that were taken from the street, into a folder that `stack` removes. Return the others too."""
    streets = [cloud for cloud in clouds if _is_street_survey(cloud, crs, config)]
    if not streets:
        return None, clouds
    folder = Path(stack.enter_context(TemporaryDirectory(prefix="cityvg-")))
    return StreetSurvey(streets, crs, folder, config.lidar), [c for c in clouds if not any(c is s for s in streets)]


def _is_street_survey(cloud: Cloud, crs: str, config: Config) -> bool:
    if config.lidar.files != "auto":
        return config.lidar.files == "street"
    first = next(cloud.chunks(crs, JUDGED_POINTS))
    return first.instances is None and is_street_level(first.xyz)


def crowding(xyz: Array) -> float:
    """Return how many times denser points are near the origin than far off, or 0 unless they lie in a LiDAR's band."""
    xyz = xyz[:: len(xyz) // 50_000 + 1]
    xyz = xyz[(xyz != 0).any(1)]  # some drivers put rays without a return there
    if len(xyz) < LEAST_POINTS:
        return 0.0
    reach = np.hypot(xyz[:, 0], xyz[:, 1])
    near, middle, far = np.percentile(reach, (25, 50, 95))
    if (
        not (MEDIAN_RANGES[0] < middle < MEDIAN_RANGES[1] and far > LEAST_REACH)
        or np.percentile(xyz[reach <= middle, 2], 5) > 0
    ):
        return 0.0
    # A survey has about as many points to each square metre that it covers, wherever that is.
    inner, outer = (
        len(part) / len(np.unique(np.floor(part[:, :2] / (far / 12)) @ (1, 1e6))) if len(part) else np.inf
        for part in (xyz[reach <= near], xyz[(reach > far / 2) & (reach <= far)])
    )
    return float(inner / outer) if np.mean(np.abs(xyz[:, 2]) < reach) > 0.9 else 0.0


def _is_merged(xyz: Array) -> bool:
    """Say whether points around a sensor are a few sweeps of a street, whose rays do not come from one place."""
    return len(xyz) > LEAST_MERGED and are_ragged(xyz, xyz[::50]).mean() > MERGED_RAGGED and is_street_level(xyz)


def _read_sweep(cloud: Cloud, crs: str, config: Config) -> tuple[Points, Array] | None:
    """Return a sweep's points about its sensor and where that is in the file's frame, or None for a survey."""
    lidar, most = config.lidar, MOST_GEOREFERENCED if cloud.crs else MOST_POINTS
    if lidar.files in ("survey", "street") or (lidar.files == "auto" and (cloud.sidecar or cloud.count > most)):
        return None
    points = Points.join(list(cloud.chunks(crs)))
    if lidar.files == "auto" and points.instances is not None:
        return None
    sensor, at_origin = sensor_of(points.xyz), crowding(points.xyz)
    is_elsewhere = np.linalg.norm(sensor[:2]) > NEAR_ORIGIN
    if is_elsewhere and crowding(centred := points.xyz - sensor) > max(CROWDING_ELSEWHERE, at_origin):
        return None if lidar.files == "auto" and _is_merged(centred) else (replace(points, xyz=centred), sensor)
    if lidar.files == "auto":
        return (points, np.zeros(3)) if at_origin > CROWDING and not _is_merged(points.xyz) else None
    reach = np.linalg.norm(points.xyz, axis=1)
    if not ((reach > lidar.min_range) & (reach < lidar.max_range)).any():
        raise InputError(f"{cloud.path}: has no points within lidar.max_range of its origin, so it is not a sweep")
    return points, np.zeros(3)
