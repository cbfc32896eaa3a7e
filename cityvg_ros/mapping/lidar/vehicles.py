"""Completes a vehicle's box behind its seen sides, and tells a car by its profile."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numba
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.lidar.shapes import Shapes, closeness, extent, fit_rectangle
from cityvg_ros.mapping.lidar.sweep import RING, SECTORS

# The length and width in metres that a box is completed to, and the most that may show.
SIZES = {
    "car": (4.3, 1.75, 5.7, 2.4),
    "van": (4.9, 1.9, 7.0, 2.6),
    "truck": (6.5, 2.4, 19.0, 3.2),
    "trailer": (2.4, 1.5, 5.0, 2.6),
}
BODY = 0.8  # metres up to which a vehicle stops every ray
# The places in a box, as shares of its length and width, that are tested for being free or taken.
_CORE = np.array(list(product(np.linspace(-0.42, 0.42, 7), np.linspace(-0.33, 0.33, 3))))
NEARER_COST = 0.07  # of each metre by which a completed box's middle is nearer than that of the seen part
WIDER_COST = 0.1  # of each metre by which it is wider than usual
END_COST = 0.03  # of taking a seen side for a part of the long side although it is as long as an end
END_SLACK = 0.35  # metres by which a seen end may differ from the usual width
MISFIT_COST = 0.25  # of a yaw at which no point lies along a side
HEADING_COST = 0.06  # of lying at 45° to the street; across it costs half as much
STRAIGHT = 3.0  # metres of length, and times its width, from which a cluster shows the street's heading


def street_heading(shapes: Shapes) -> complex:
    """Return the mean direction of the long, straight clusters as a doubled angle, shorter where they disagree."""
    length, width, _ = shapes.size.T
    weights = length * (length > STRAIGHT * np.maximum(width, 1))
    return complex((weights * np.exp(2j * shapes.yaw)).sum() / (weights.sum() + STRAIGHT))


@numba.njit(cache=True, nogil=True)
def complete(
    xyz: Array, yaw: float, sizes: tuple[float, ...], heading: complex, clearance: Array, others: Array
) -> tuple[Array, float]:
    """Search for the box around some points that lies least in free space and in `others`, and fits them best.

    Boxes are x, y, length, width and yaw. Return the best with its cost, which is infinite if none can hold the points.
    """
    usual_length, usual_width, longest, widest = sizes
    x, y, street = xyz[:, 0].copy(), xyz[:, 1].copy(), np.angle(heading) / 2
    best, least, closest = np.zeros(5), np.inf, closeness(x, y, yaw)
    for angle in np.append(yaw + np.arange(12) * np.pi / 12, [street, street + np.pi / 2]):
        cos, sin = np.cos(angle), np.sin(angle)
        left, right, near, far = extent(x, y, cos, sin)
        if right - left > longest or far - near > widest:
            continue
        length, width = max(right - left, usual_length), max(far - near, usual_width)
        prior = MISFIT_COST * (1 - closeness(x, y, angle) / closest) + WIDER_COST * (width - usual_width)
        prior += HEADING_COST * abs(heading) * (abs(np.sin(2 * (angle - street))) + np.sin(angle - street) ** 2 / 2)
        if abs(right - left - usual_width) < END_SLACK and far - near < right - left:
            prior += END_COST
        for u in (left + length / 2, right - length / 2):
            for v in (near + width / 2, far - width / 2):
                # What is nearer than the visible sides would have been seen, unless something stood in the way.
                nearer = max(abs(left + right) / 2 - abs(u), 0) + max(abs(near + far) / 2 - abs(v), 0)
                cost, holds_sensor = prior + NEARER_COST * nearer, abs(u) < length / 2 and abs(v) < width / 2
                if cost >= least or holds_sensor:
                    continue
                for along, across in _CORE:
                    a, b = u + along * length, v + across * width
                    cost += _is_ruled_out(a * cos - b * sin, a * sin + b * cos, clearance, others) / len(_CORE)
                if cost < least:
                    least, best[:] = cost, (u * cos - v * sin, u * sin + v * cos, length, width, angle % np.pi)
    return best, least


@numba.njit(cache=True, nogil=True)
def _is_ruled_out(x: float, y: float, clearance: Array, others: Array) -> bool:
    """Say whether a ray has passed low over a place, or another box holds it."""
    for k in range(len(others)):
        dx, dy, length, width, yaw = x - others[k, 0], y - others[k, 1], others[k, 2], others[k, 3], others[k, 4]
        if max(abs(dx), abs(dy)) < length and _holds(length, width, np.cos(yaw), np.sin(yaw), dx, dy):
            return True
    sector = int((np.arctan2(y, x) + np.pi) * SECTORS / (2 * np.pi)) % SECTORS
    return bool(clearance[sector, min(int(np.sqrt(x * x + y * y) / RING), clearance.shape[1] - 1)] < BODY)


@numba.njit(cache=True, nogil=True)
def _holds(length: float, width: float, cos: float, sin: float, dx: float, dy: float) -> bool:
    return abs(dy * cos - dx * sin) < width / 2 and abs(dx * cos + dy * sin) < length / 2


@numba.njit(cache=True, nogil=True)
def rows_inside(box: Array, slack: float, xyz: Array) -> Array:
    """Return the rows of the points within `slack` of a box's footprint."""
    x, y, length, width, cos, sin = (
        box[0],
        box[1],
        box[2] + 2 * slack,
        box[3] + 2 * slack,
        np.cos(box[4]),
        np.sin(box[4]),
    )
    rows, count = np.empty(len(xyz), np.int64), 0
    for i in range(len(xyz)):
        if _holds(length, width, cos, sin, xyz[i, 0] - x, xyz[i, 1] - y):
            rows[count] = i
            count += 1
    return rows[:count]


class Range(NamedTuple):
    """An open interval."""

    low: float
    high: float

    def holds(self, value: float) -> bool:
        return bool(self.low < value < self.high)


SLICES = 8  # along a car, whose heights are its profile
CAR_SIDE = Range(3.6, 5.4)  # metres that the whole side of a car is long
CAR_ROOF = Range(1.3, 2)  # metres that its roof is high
BONNET = Range(0.65, 1.15)  # metres that its bonnet is high
ROOF_SLICES = Range(2, 7)  # slices that its roof spans
MAX_CAR_WIDTH = 2.1  # metres
MIN_CAR_ON_SIDES = 0.45  # the share of its points that lie along the sides of its rectangle
ROOF_BAND = 0.2  # metres under the top within which a slice belongs to the roof
MAX_DIP = 0.12  # metres by which a slice may lie lower than those on both its sides
BONNET_DROP = 0.35  # metres by which the bonnet lies under the roof, at least
TAIL_DROP = 0.08  # metres by which the tail does
WHOLE_WIDTH = 1.4  # metres from which a car's width shows
SIDE_TAIL_DROP = 0.3  # metres by which the tail must lie lower where it does not


def has_car_profile(xyz: Array, height: Array) -> bool:
    """Say whether points show a whole car's side, rising from a bonnet to one roof. Furniture and pallets do not."""
    yaw, low, high, on_sides = fit_rectangle(xyz)
    length, width = high - low
    if not (CAR_SIDE.holds(length) and width < MAX_CAR_WIDTH and on_sides > MIN_CAR_ON_SIDES):
        return False
    along = (xyz[:, :2] @ (np.cos(yaw), np.sin(yaw)) - low[0]) / length
    profile = np.zeros(SLICES)
    np.maximum.at(profile, np.clip(along * SLICES, 0, SLICES - 1).astype(int), height)
    roof, (bonnet, tail) = profile.max(), sorted(profile[[0, -1]])
    dips = np.minimum(np.maximum.accumulate(profile), np.maximum.accumulate(profile[::-1])[::-1]) - profile
    has_cabin = CAR_ROOF.holds(roof) and ROOF_SLICES.holds((profile > roof - ROOF_BAND).sum()) and dips.max() < MAX_DIP
    has_bonnet = BONNET.holds(bonnet) and bonnet < roof - BONNET_DROP
    # Where its width does not show, both ends must be low.
    return bool(has_cabin and has_bonnet and tail < roof - (TAIL_DROP if width > WHOLE_WIDTH else SIDE_TAIL_DROP))
