"""Deskewing: moving each point of a sweep to where the sensor would have seen it at the sweep's stamp."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numba
import numpy as np
from scipy.spatial import cKDTree

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.pose_buffer import TransformError
from cityvg_ros.geometry.transforms import apply, displacement, interpolate, invert
from cityvg_ros.io.clouds.columns import Columns

# The units of time fields in seconds, each with the longest sweep that it can mean. Floats from 0 to 1 are no times.
UNITS = {1.0: 0.6, 1e-3: 0.6, 1e-6: 0.6, 1e-9: 2.1}
SHORTEST = 0.005  # seconds that a sweep lasts at least
SAME_CLOCK = 0.5  # seconds from the stamp within which a sweep's times count from it, or are on its clock
KNOTS = 5  # poses that are looked up over a sweep
STILL = 0.001  # metres that a point 2 m away may move during a sweep that needs no deskewing
TOP_SPEED = 60.0  # metres a second of that point; a faster pose has jumped
TELLING = 0.05  # metres that it must move, for two sweeps to show whether they are deskewed already
COMPARED = 5  # pairs of sweeps that decide that
SAMPLES = 1500  # points of a sweep that are compared with the one before
MISFIT = 0.3  # metres from which a point has no counterpart there
CLEARLY = 0.7  # times the misfit of deskewed sweeps, under which they fit better as they came


@dataclass(frozen=True, eq=False)
class Motion:
    """The sensor's path during a sweep."""

    seconds: Array  # (N,) of each point, after the stamp
    first: float  # the least of them
    last: float  # the greatest
    path: Array  # (KNOTS, 4, 4) `stamped_from_sensor`, evenly from the first to the last

    @property
    def metres(self) -> float:
        return float(displacement(self.path, np.eye(4)).max())

    def undone(self, xyz: Array) -> Array:
        """Return the sweep's (N, 3) points in the sensor's frame at the stamp."""
        return _along_path(xyz, (self.seconds - self.first) / (self.last - self.first), self.path)


def point_times(columns: Columns, stamp_ns: int) -> Array | None:
    """Return each point's seconds after the stamp, or None if the cloud does not tell.

    Drivers use the same names for different units, so the unit is the one in which the sweep lasts as long as sweeps
    do. Times on a clock other than the stamp's count from the first point, which is what the drivers stamp.
    """
    if (column := columns.get("time")) is None or not (column != column[0]).any():
        return None
    times = column.astype(np.float64)
    is_set = np.isfinite(times) & (times != 0)  # a ray without a return may have no time
    if not is_set.any():
        return None
    first, last = times[is_set].min(), times[is_set].max()
    unit = next((unit for unit, longest in UNITS.items() if SHORTEST < (last - first) * unit < longest), None)
    if unit is None or (column.dtype.kind == "f" and np.spacing(column.dtype.type(abs(last))) * unit > SHORTEST):
        return None
    start, end = first * unit, last * unit
    zero = next((zero for zero in (0, stamp_ns / 1e9) if start - SAME_CLOCK < zero < end + SAME_CLOCK), start)
    return np.where(is_set, times * unit - zero, np.clip(0, start - zero, end - zero))


def find_motion(seconds: Array, stamp_ns: int, pose_at: Callable[[int], Array], may_wait: bool) -> Motion | None:
    """Return None if the sensor stood still, or its poses do not tell how it moved.

    Raises `TransformError` while it may wait for the pose at the sweep's end. Other gaps get a constant velocity.
    """
    first, last = float(seconds.min()), float(seconds.max())
    knots, known = np.linspace(first, last, KNOTS).tolist(), dict[float, Array]()
    if may_wait:
        known[last] = pose_at(stamp_ns + round(last * 1e9))
    for knot in {0.0, *knots} - known.keys():
        with suppress(TransformError):
            known[knot] = pose_at(stamp_ns + round(knot * 1e9))
    if missing := [knot for knot in knots if knot not in known]:
        for outside in (first - last, last - first):
            with suppress(TransformError):
                known[outside] = pose_at(stamp_ns + round(outside * 1e9))
        early, late = min(known, default=0), max(known, default=0)
        if late - early < SHORTEST:
            return None
        known |= {knot: interpolate(known[early], known[late], (knot - early) / (late - early)) for knot in missing}
    motion = Motion(seconds, first, last, invert(known[0.0]) @ np.array([known[knot] for knot in knots]))
    return motion if STILL < motion.metres < TOP_SPEED * max(last - first, last, -first) else None


class Deskewer:
    """Deskews one sensor's sweeps, unless successive ones clearly agree better as they came."""

    def __init__(self) -> None:
        self._before: list[Array] = []  # the last sweep in the world: as it came, and deskewed
        self._misfits, self._compared = np.zeros(2), 0

    def needs_another(self, motion: Motion) -> bool:
        """Say whether a sweep is the first that could tell, and so has none to be compared with."""
        return not (self._before or self._compared) and motion.metres > TELLING

    def deskew(self, xyz: Array, motion: Motion, world_from_sensor: Array) -> Array:
        """Return (N, 3) points as the sensor would have seen them at the stamp. It may write to those that it gets."""
        xyz[~xyz.any(1)] = np.nan  # rays without a return, which would be moved away from the origin
        deskewed = motion.undone(xyz)
        if self._compared < COMPARED and motion.metres > TELLING:
            is_finite = np.isfinite(xyz).all(1)
            self._compare([apply(world_from_sensor, each[is_finite]) for each in (xyz, deskewed)])
        return xyz if self._misfits[0] < CLEARLY * self._misfits[1] else deskewed

    def _compare(self, sweeps: list[Array]) -> None:
        if not len(sweeps[0]):
            return
        for index, (before, now) in enumerate(zip(self._before, sweeps, strict=False)):
            tree = cKDTree(before, 64, balanced_tree=False, compact_nodes=False)
            gaps = tree.query(now[:: len(now) // SAMPLES + 1], distance_upper_bound=MISFIT)[0]
            self._misfits[index] += np.minimum(gaps, MISFIT).mean()
        if self._before:
            self._compared += 1
        self._before = sweeps if self._compared < COMPARED else []


@numba.njit(cache=True, nogil=True)
def _along_path(xyz: Array, fraction: Array, path: Array) -> Array:
    moved = np.empty_like(xyz)
    for i in range(len(xyz)):
        place = fraction[i] * (len(path) - 1)
        knot = min(int(place), len(path) - 2)
        for row in range(3):
            early, late = path[knot, row, 3], path[knot + 1, row, 3]
            for axis in range(3):
                early += path[knot, row, axis] * xyz[i, axis]
                late += path[knot + 1, row, axis] * xyz[i, axis]
            moved[i, row] = early + (place - knot) * (late - early)
    return moved
