"""Comparing a sweep with the points that a LiDAR has put in a map."""

from __future__ import annotations

import sqlite3
from collections.abc import Container

import numpy as np
from scipy.spatial import cKDTree

from cityvg_ros.config import MappingConfig
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import grown
from cityvg_ros.scene import paging, store
from cityvg_ros.scene.admission import Admission, Comparison
from cityvg_ros.street.surroundings import is_from_lidar
from cityvg_ros.street.sweep import Sweep

REACH, MATCH, COVERED = 30.0, 0.3, 1.5  # metres: of the points; to a match; and over the ground to any point of the map
SAMPLES, LEAST_POINTS = 400, 100
LEAST_MATCHED, BETTER = 0.3, 0.08  # shares of those covered: that must match, and that a shift must gain to count
TOLERANCE = 0.4  # metres
_STEPS = np.arange(-2, 2.1, 0.25)
_SHIFTS = np.array(sorted(((x, y, 0) for x in _STEPS for y in _STEPS), key=np.linalg.norm))


def lidar_admission(connection: sqlite3.Connection, config: MappingConfig) -> Admission:
    """A map without points has nothing to compare a sweep with."""
    return Admission(config.check_origin and paging.next_page(connection) > 1)


def compare(
    connection: sqlite3.Connection, sweep: Sweep, rows: Array, pages: Container[int] | None = None
) -> Comparison:
    """`rows` are its thinned points. A survey from the air lacks the walls that it sees, and is no test."""
    window = grown(np.array([sweep.origin[:2]] * 2), REACH)
    known = [points.xyz for points, _ in paging.read_pages(connection, window, among=pages)]
    things = store.read_objects(connection, window)
    if not known or sum(map(is_from_lidar, things)) <= len(things) / 2:
        return Comparison()
    mapped, xyz = np.concatenate(known) - sweep.origin, sweep.xyz[rows]
    xyz = xyz[(sweep.height[rows] > 0.6) & (np.hypot(*xyz[:, :2].T) < REACH)]
    xyz = xyz[:: len(xyz) // SAMPLES + 1]
    xyz = xyz[_are_near(cKDTree(mapped[:, :2]), xyz[:, :2], COVERED)]
    if len(xyz) < LEAST_POINTS:
        return Comparison()
    matched = _are_near(cKDTree(mapped), xyz + _SHIFTS[:, None], MATCH).mean(1)
    best = int(np.argmax(matched > 0.98 * matched.max()))
    offset = float(np.linalg.norm(_SHIFTS[best]))
    if offset > TOLERANCE and matched[best] > max(matched[0] + BETTER, 2 * LEAST_MATCHED):
        return Comparison(f"the LiDAR's sweep fits it {offset:.1f} m from the LiDAR's pose")
    if matched[0] < LEAST_MATCHED:
        return Comparison(f"only {matched[0]:.0%} of what the LiDAR sees is in it")
    return Comparison(agrees=True)


def _are_near(tree: cKDTree, points: Array, metres: float) -> Array:
    return np.asarray(np.isfinite(tree.query(points, distance_upper_bound=metres)[0]))
