"""Telling coloured scans of rooms and buildings from surveys, and mapping them as a camera would have."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import one_per_voxel
from cityvg_ros.io.clouds.cloud import Cloud
from cityvg_ros.mapping.aerial.inspection import HALL_WIDTH, HEADROOM, Inspection
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.mapping.builder.networks import Networks
from cityvg_ros.mapping.builder.recordings import map_frames
from cityvg_ros.mapping.scan.tour import ScanTour
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.scene.storage.database import MapFile

CHUNK_POINTS = 200_000  # few, since the first chunk shows most surveys for what they are
FINEST_VOXEL = 0.005  # metres; a scan keeps one point in each
MOST_POINTS = 20_000_000  # that it keeps, beyond which its voxels are made larger
TALLEST_ROOM = 3.5  # metres; a scan that is narrower than this and than its height may lie on its side


def read_scans(clouds: list[Cloud], crs: str, config: Config) -> tuple[list[ScanTour], list[Cloud]]:
    """Return a tour of each cloud that is a coloured indoor scan, and the other clouds."""
    tours, others = [], []
    for cloud in clouds:
        if not _is_scan(cloud, crs, config):
            others.append(cloud)
            continue
        tours.append(ScanTour(_thinned(cloud.chunks(crs)), cloud.path.name, config.mapping.max_depth))
        if not len(tours[-1]):
            raise InputError(
                f"{cloud.path}: looks like an indoor scan, but has no floor to stand on. If z is not up, set cloud.up; "
                "if it is a survey, set lidar.files=survey"
            )
    return tours, others


def map_scans(
    file: MapFile, tours: list[ScanTour], crs: str, config: Config, networks: Networks, progress: bool
) -> int:
    """Map the frames of the tours, and return the number of new keyframes."""
    networks.request_perception()
    builder, count = MapBuilder(file, config, networks), sum(map(len, tours))
    builder.adopt_crs(crs)
    return map_frames(builder, lambda: (frame for tour in tours for frame in tour.frames()), count, progress)


def _is_scan(cloud: Cloud, crs: str, config: Config) -> bool:
    """Raises if it is one whose up axis is in doubt."""
    if config.lidar.files != "auto":
        return False
    inspection, corners = Inspection(cloud.count), []
    for points in cloud.chunks(crs, CHUNK_POINTS):
        corners += [*np.percentile(points.xyz[::10], (1, 99), axis=0)]
        is_labelled = config.survey.use_classes and points.instances is not None
        if points.color is None or is_labelled or np.ptp(corners, axis=0).max() > HALL_WIDTH:
            return False
        inspection.add(points.xyz)
    _, width, height = np.ptp(corners, axis=0)
    may_lie = HEADROOM < width < min(TALLEST_ROOM, height)
    if inspection.is_indoors and may_lie and not cloud.crs and config.cloud.up == "auto":
        raise InputError(
            f"{cloud.path}: is an indoor scan that would be {height:.1f} m high and {width:.1f} m wide, so it may lie "
            "on its side. Set cloud.up to y or to z"
        )
    return inspection.is_indoors


def _thinned(chunks: Iterator[Points]) -> Points:
    parts, voxel = list[Points](), FINEST_VOXEL
    for points in chunks:
        parts.append(Points(points.xyz, points.color)[one_per_voxel(points.xyz, voxel)])
        while sum(map(len, parts)) > MOST_POINTS:
            joined, voxel = Points.join(parts), 1.5 * voxel
            parts = [joined[one_per_voxel(joined.xyz, voxel)]]
    return Points.join(parts)
