"""Adds up the sparse sweeps of a non-repetitive LiDAR, leaving out what has moved between them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import cKDTree

from cityvg_ros.config import LidarConfig
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.mapping.lidar.clustering import VOXEL, Clusters, Standing, thinned, whole_labels
from cityvg_ros.mapping.lidar.sweep import Sweep
from cityvg_ros.scene.model.sensor_data import Points

MAX_MOVER_HEIGHT = 4.2  # metres, that of the largest vehicle
MAX_MOVER_LENGTH = 14.0  # metres, that of the largest vehicle
MOST_GAP = 0.5  # metres at which the difference between two rays' ranges is capped
LEAST_GAP = 0.03  # metres by which a thing's ranges must differ more between sweeps than within one
SIGNIFICANT = 2.5  # standard errors by which they must do so too
STEPS = (0.6, 2.5)  # metres that the smallest and the largest things may go from one sweep to the next
ABOVE = 0.02  # radians over a thing's top, up to which it hides what is behind it


def find_movers(sweep: Sweep, earlier: Array, known: Array) -> list[Array]:
    """Return the (M, 3) points of each thing that has moved since (N, 3) earlier points, in the sweep's coordinates.

    On what stands still, leaves too, a ray's range differs no more from the next earlier ray's than from its own
    neighbour's. A paired t-test tells where it does. At the (K, 3) places of `known` movers, any excess will do.
    """
    points = Standing.of(sweep, thinned(sweep))
    clusters = [
        points.xyz[own]
        for own in Clusters.of(whole_labels(points))
        if points.height[own].max() < MAX_MOVER_HEIGHT and np.ptp(points.xyz[own, :2], axis=0).max() < MAX_MOVER_LENGTH
    ]
    if not (clusters and len(earlier)):
        return []
    xyz = np.concatenate(clusters)
    excess = _gaps(xyz, earlier, 1) - _gaps(xyz, sweep.xyz, 2)
    parts = np.split(excess, np.cumsum([len(cluster) for cluster in clusters])[:-1])
    movers = []
    for cluster, own in zip(clusters, parts, strict=True):
        is_known = (np.linalg.norm(known - cluster.mean(0), axis=1) < STEPS[0]).any()
        if own.mean() > (0 if is_known else max(LEAST_GAP, SIGNIFICANT * own.std() / np.sqrt(len(own) - 1))):
            movers.append(cluster)
    return movers


def are_stale(xyz: Array, movers: list[Array]) -> Array:
    """Say which earlier points lie within a step of something that has moved, or are now hidden by it."""
    azimuth, reach, slope = _polar(xyz)
    stale = np.zeros(len(xyz), bool)
    for mover in movers:
        middle = np.arctan2(*mover[:, 1::-1].mean(0))
        own_azimuth, own_reach, own_slope = _polar(mover)
        step = np.clip(np.ptp(mover[:, :2], axis=0).max(), *STEPS)
        half = np.abs(_wrapped(own_azimuth - middle)).max() + step / own_reach.min()
        is_behind = (reach > own_reach.min() - step) & (slope < own_slope.max() + ABOVE + VOXEL / own_reach.min())
        stale[is_behind] |= np.abs(_wrapped(azimuth[is_behind] - middle)) < half
    return stale


def _gaps(xyz: Array, others: Array, rank: int) -> Array:
    """Return how much each point's range differs from that of the nearest (`rank` 1) or second nearest other ray."""
    own, ranges = (np.sqrt(np.einsum("ij,ij->i", part, part)) + 1e-9 for part in (xyz, others))
    rays = cKDTree(others / ranges[:, None], 64, balanced_tree=False, compact_nodes=False)
    return np.asarray(np.minimum(np.abs(own - ranges[rays.query(xyz / own[:, None], [rank])[1][:, 0]]), MOST_GAP))


def _polar(xyz: Array) -> tuple[Array, Array, Array]:
    """Return each point's azimuth, horizontal range, and slope from the sensor."""
    x, y, z = xyz.T.astype(np.float32)
    reach = np.hypot(x, y) + 1e-6
    return np.arctan2(y, x), reach, z / reach


def _wrapped(radians: Array) -> Array:
    return np.asarray((radians + np.pi) % (2 * np.pi) - np.pi)


DENSE = 50_000  # points from which a sweep is judged alone
MOST_POINTS = 100_000  # of the sweeps that are judged together
MOST_SWEEPS = 20  # sweeps that are judged together
LONGEST_NS = 2_000_000_000  # between the first and the last of them
FARTHEST = 3.0  # metres between the places from which they were taken
RESOLUTION = np.radians(0.1)  # radians within which the newest ray replaces older ones
SAMPLES = 500  # rays that are compared with the sweep before
APART = 0.6  # times the gap to its own sweep's next ray, from which a ray is a new one
NEW_RAYS = 0.2  # the share of new rays from which a LiDAR does not repeat its pattern
REPEATS = 3  # sweeps in a row that repeat the one before, after which the LiDAR is known to spin


@dataclass(frozen=True, eq=False)
class _HeldSweep:
    points: Points  # in the world
    origin: Array
    stamp_ns: int


class SweepAccumulator:
    """A sliding window over one sensor's sweeps. Those of a spinning LiDAR would add nothing, and pass through."""

    def __init__(self, config: LidarConfig) -> None:
        self._config = config
        self._held: list[_HeldSweep] = []  # the newest first
        self._rays: Array | None = None  # of the last sweep, in the sensor's frame
        self._presence_frames = 0
        self._movers: Array = np.empty((0, 3))  # where things were moving in the last sweep
        self.is_filling = False  # whether the window has all that it had for the sweep before, and more

    def add(self, points: Points, world_from_sensor: Array, stamp_ns: int) -> Points:
        """Return a sweep together with the recent ones, all in the sensor's frame."""
        self.is_filling = False
        if self._presence_frames >= REPEATS or not SAMPLES < len(points) < DENSE:
            self._held = []
            return points
        points = points[np.abs(points.xyz).max(1) < 1e6]
        if self._is_repeat(points.xyz):
            self._held = []
        newest = _HeldSweep(_transformed(points, world_from_sensor), world_from_sensor[:3, 3], stamp_ns)
        earlier = [
            held
            for held in self._held[: MOST_SWEEPS - 1]
            if abs(stamp_ns - held.stamp_ns) <= LONGEST_NS and np.linalg.norm(held.origin - newest.origin) < FARTHEST
        ]
        if not earlier:
            self._held = [newest]
            return points
        window = [newest, *self._without_movers(earlier, Sweep.of(points, world_from_sensor, self._config))]
        joined = _transformed(Points.join([held.points for held in window]), invert(world_from_sensor))
        rows = _one_per_ray(joined.xyz)[:MOST_POINTS]
        ends = np.cumsum([len(held.points) for held in window])
        window = window[: np.searchsorted(ends, rows[-1], "right") + 1]
        self.is_filling, self._held = len(window) > len(self._held), window
        return joined[rows]

    def _without_movers(self, earlier: list[_HeldSweep], sweep: Sweep | None) -> list[_HeldSweep]:
        """Drop the points that things which have moved since left in the earlier sweeps."""
        if sweep is None:
            return earlier
        compared = [earlier[index].points.xyz for index in sorted({0, len(earlier) // 2, len(earlier) - 1})]
        movers = find_movers(sweep, np.concatenate(compared) - sweep.origin, self._movers - sweep.origin)
        self._movers = np.reshape([mover.mean(0) for mover in movers], (-1, 3)) + sweep.origin
        if not movers:
            return earlier
        return [
            replace(held, points=held.points[~are_stale(held.points.xyz - sweep.origin, movers)]) for held in earlier
        ]

    def _is_repeat(self, xyz: Array) -> bool:
        """Say whether the rays are those of the sweep before."""
        before, self._rays = self._rays, xyz / np.maximum(np.linalg.norm(xyz, axis=1, keepdims=True), 1e-9)
        if before is None or not len(before) or not len(xyz):
            return False
        sample = self._rays[:: len(xyz) // SAMPLES + 1]
        own, earlier = (cKDTree(rays, 64, balanced_tree=False, compact_nodes=False) for rays in (self._rays, before))
        spacing = np.maximum(own.query(sample, [2])[0][:, 0], 2 * RESOLUTION)
        is_repeat = bool(np.mean(earlier.query(sample)[0] > APART * spacing) < NEW_RAYS)
        self._presence_frames = self._presence_frames + 1 if is_repeat else 0
        return is_repeat


def _transformed(points: Points, target_from_source: Array) -> Points:
    return Points(apply(target_from_source, points.xyz), intensity=points.intensity)


def _one_per_ray(xyz: Array) -> Array:
    """Return, in order, the first row in each direction from the origin."""
    x, y, z = xyz.T.astype(np.float32)
    azimuth, elevation = np.arctan2(y, x) / RESOLUTION, np.arctan2(z, np.hypot(x, y)) / RESOLUTION
    keys = np.floor(azimuth).astype(np.int32) * 4096 + np.floor(elevation).astype(np.int32)
    return np.sort(np.unique(keys, return_index=True)[1])
