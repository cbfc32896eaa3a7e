"""Tells whether a sweep was taken indoors, where a sofa has a car's size and a wall is no fence."""

from __future__ import annotations

from dataclasses import dataclass

import numba
import numpy as np

from cityvg_ros.geometry.arrays import Array, product
from cityvg_ros.mapping.lidar.detection import Detection, detect
from cityvg_ros.mapping.lidar.neighbours import are_ragged
from cityvg_ros.mapping.lidar.sweep import Sweep
from cityvg_ros.mapping.lidar.tracking import MOBILE, family_of
from cityvg_ros.mapping.lidar.vehicles import has_car_profile

SECTORS = 120  # into which the turn around the sensor is divided
LEAST_TOP = np.radians(1.0)  # radians above the horizon that the highest rays must point
STRAYS = 30  # returns that may lie above the highest rays
TOP_BAND = np.radians(1.5)  # radians under the highest rays within which a return closes its sector
ROOM = 40.0  # metres within which it must lie; and all others too, if the walls alone are to tell
WALLED = 0.97  # the share of all sectors that walls must then close
COVERED = 0.85  # the share of the LiDAR's sectors that must be closed where a ceiling shows
CEILING = 0.08  # the share of them that must show it
FLAT = 0.1  # metres by which the height of a ceiling varies
DEPTH = 1.1  # times the range of its nearest point, that a ceiling reaches in a sector
LID = 0.4  # metres under a room's highest points within which its ceiling and beams lie
LID_DEPTH = 1.0  # metres of range that they cover in a sector, as the top of a wall does not
SMOOTH = 0.15  # the share of ragged points under which the highest returns are no leaves
SAMPLES = 300  # of those returns, that are tested
FIXTURES = 0.2  # metres under a ceiling that belong to it
WALL_GAP = 0.35  # metres under a ceiling within which a wall or pillar ends
STILL_INSIDE = 15.0  # metres from an enclosed place within which a sweep must see far to be outdoors
GARAGE = 30.0  # metres around an unmistakable car within which an enclosed place is a garage
STOREY = 2.0  # metres above or below it from which a place is on another storey
MAX_FAR_SHARE = 0.001  # of the returns that may lie beyond `ROOM` in a small place
FLATS_ABOVE = 5  # times `FLAT` by which other returns of a sector may lie above its ceiling
MIN_CEILING_SECTORS = 3  # that must show a ceiling, however narrow the LiDAR's view


@dataclass(frozen=True)
class Enclosure:
    ceiling: float  # metres above the sensor; infinite if the rays do not reach it

    @property
    def head_room(self) -> float:
        """Return the metres above the sensor under which points are not the ceiling's."""
        return self.ceiling - FIXTURES


class SweepDetector:
    """Finds the outdoor kinds under the sky. Indoors it finds only the vehicles and people of a garage or tunnel."""

    def __init__(self) -> None:
        self._garage = np.full(3, np.inf)  # where the sensor last saw an unmistakable car indoors
        self._inside, self._enclosure = np.full(3, np.inf), Enclosure(np.inf)  # where it was last enclosed, and how

    def enclosure_of(self, xyz: Array, world_from_sensor: Array) -> Enclosure | None:
        """Return what encloses the sensor, or None outdoors.

        Near where it was enclosed, it stays so until it sees far, since a rack or a door may hide the ceiling.
        """
        origin = world_from_sensor[:3, 3]
        if enclosure := find_enclosure(xyz, world_from_sensor[:3, :3]):
            self._inside, self._enclosure = origin, enclosure
        elif np.linalg.norm(origin - self._inside) < STILL_INSIDE and _is_small(_ranges(xyz)):
            return self._enclosure
        return enclosure

    def detect(self, sweep: Sweep, rows: Array, enclosure: Enclosure | None) -> list[Detection]:
        if enclosure is None:
            return detect(sweep, rows)
        ceiling = sweep.origin[2] + enclosure.ceiling
        found = detect(sweep, rows[sweep.xyz[rows, 2] < enclosure.head_room])
        found = [seen for seen in found if family_of(seen.label) in MOBILE and seen.top < ceiling - WALL_GAP]
        if any(
            seen.label == "car" and has_car_profile(sweep.xyz[seen.rows], sweep.height[seen.rows]) for seen in found
        ):
            self._garage = sweep.origin
        across, up = np.linalg.norm(sweep.origin[:2] - self._garage[:2]), abs(sweep.origin[2] - self._garage[2])
        return found if across < GARAGE and up < STOREY else []


def find_enclosure(xyz: Array, world_from_lidar: Array) -> Enclosure | None:
    """Return what encloses (N, 3) points under a (3, 3) rotation, or None if the sky or leaves are above them."""
    is_small = _is_small(reach := _ranges(xyz))
    enclosure = _closed_above(xyz, reach, world_from_lidar, is_small)
    if enclosure is None and is_small:
        return _level_ceiling(product(xyz[reach < ROOM], world_from_lidar.T))
    return enclosure


def _closed_above(xyz: Array, reach: Array, world_from_lidar: Array, is_small: bool) -> Enclosure | None:
    """Detect an enclosure by the highest rays, which end on walls or a ceiling all round."""
    sine = xyz[:, 2] / reach  # of the elevation
    if len(rising := sine[sine > np.sin(LEAST_TOP)]) < SECTORS:
        return None
    top = np.arcsin(np.partition(rising, -STRAYS)[-STRAYS])
    is_top = (sine > np.sin(top - TOP_BAND)) & (reach < ROOM)
    seen, closed = (np.bincount(_sectors(part), minlength=SECTORS) > 0 for part in (xyz[::29], xyz.compress(is_top, 0)))
    if (closed & seen).sum() < COVERED * seen.sum():
        return None
    ceilings = _ceilings(_sectors(xyz), reach, product(xyz, world_from_lidar[2]), is_top)
    ceilings = ceilings[ceilings > 0]
    has_ceiling = len(ceilings) >= max(CEILING * seen.sum(), MIN_CEILING_SECTORS)
    if not (has_ceiling or (closed.mean() >= WALLED and is_small)):
        return None
    high = xyz[(sine > np.sin(top - 2 * TOP_BAND)) & (reach > 0.1) & (reach < 1e6)]
    if len(high) < STRAYS or are_ragged(high, high[:: len(high) // SAMPLES + 1]).mean() > SMOOTH:
        return None
    return Enclosure(float(np.median(ceilings)) if has_ceiling else np.inf)


def _level_ceiling(xyz: Array) -> Enclosure | None:
    """Detect a room by a level surface above all else, where windows let rays out or the origin is a guess."""
    top = float(np.partition(xyz[:, 2], -STRAYS)[-STRAYS])
    lid = xyz[xyz[:, 2] > top - LID]
    sector, reach = _sectors(lid), np.hypot(lid[:, 0], lid[:, 1])
    nearest, farthest = np.full(SECTORS, np.inf), np.zeros(SECTORS)
    np.minimum.at(nearest, sector, reach)
    np.maximum.at(farthest, sector, reach)
    is_wide = np.mean(farthest > nearest + LID_DEPTH) > 2 * CEILING
    if top > 0 and is_wide and are_ragged(xyz[xyz.any(1)], lid[:: len(lid) // SAMPLES + 1]).mean() < SMOOTH:
        return Enclosure(float(np.median(lid[:, 2])))
    return None


def _ranges(xyz: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", xyz, xyz)) + 1e-9)


def _is_small(reach: Array) -> bool:
    return bool(len(reach) > SECTORS and np.count_nonzero(reach > ROOM) < MAX_FAR_SHARE * len(reach))


def _sectors(xyz: Array) -> Array:
    x, y = xyz[:, :2].clip(-1e6, 1e6).T.astype(np.float32)
    return ((np.arctan2(y, x) + np.pi) * (SECTORS / (2 * np.pi))).astype(np.int64) % SECTORS


@numba.njit(cache=True, nogil=True)
def _ceilings(sector: Array, reach: Array, z: Array, is_top: Array) -> Array:
    """Return by sector the height at which the highest ray ends, if lower ones end there too and none goes higher."""
    nearest, height, highest = np.full(SECTORS, np.inf), np.zeros(SECTORS), np.zeros(SECTORS)
    for i in range(len(z)):
        s = sector[i]
        highest[s] = max(highest[s], z[i])
        if is_top[i] and z[i] > height[s]:
            nearest[s], height[s] = reach[i], z[i]
    ceilings = np.zeros(SECTORS)
    for i in range(len(z)):
        s = sector[i]
        if (
            abs(z[i] - height[s]) < FLAT
            and reach[i] > DEPTH * nearest[s]
            and highest[s] < height[s] + FLATS_ABOVE * FLAT
        ):
            ceilings[s] = height[s]
    return ceilings
