"""Depth for the pictures of a plain camera, from the points that a LiDAR has gathered around it."""

from __future__ import annotations

from collections import deque

import cv2
import numba
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.mapping.segmentation.surface import MIN_DEPTH, working_camera
from cityvg_ros.scene.model.sensor_data import Frame

GATHERED_POINTS = 600_000  # that are kept, at most
GATHERED_NS = 30_000_000_000  # for which a sweep is kept
SPACING = 0.15  # metres between the places of the sweeps that are kept, except the newest
CARVING_BIN = np.radians(1.0)  # of the range image in which the newest sweep shows what has moved away
CARVING_MARGIN = 0.15  # metres by which that sweep must see past a point
BEAM_GAP = np.radians(2.5)  # between two beams, at most: a 16-beam LiDAR has 2 degrees
FILL_ANGLE = np.radians(12.0)  # across which depth is interpolated along one surface
HIDDEN = 0.06  # the share of its depth by which nearer points on both sides hide a point
STEEPEST = 4.0  # metres of depth for each metre across, on one surface that is not level
RANGE_NOISE = 0.03  # metres
LEVEL = 0.025  # metres of height within which two points lie on one floor or table
SAME_COLOR = 12.0  # CIELAB units between two pixels of one surface
COLOR_COST = 0.25  # pixels of distance that one CIELAB unit of an edge counts as
EDGE = 0.03  # the relative step in depth that smoothing keeps


class GatheredPoints:
    """The latest sweeps in the world's frame. Those of a moving LiDAR fill the gaps between each other's beams."""

    def __init__(self) -> None:
        self._sweeps: deque[tuple[int, Array, Array]] = deque()  # stamp, origin, and points about it in world axes

    def add(self, xyz: Array, world_from_sensor: Array, stamp_ns: int, nearest: float, farthest: float) -> None:
        """Add (N, 3) points in the sensor's frame, leaving out those beyond the two ranges."""
        with np.errstate(over="ignore"):
            squared = np.einsum("ij,ij->i", xyz, xyz)
        kept = xyz.compress((squared > nearest**2) & (squared < farthest**2), 0).astype(np.float32)
        turned = cv2.transform(kept[None], world_from_sensor[:3, :3])[0] if len(kept) else kept
        if len(self._sweeps) > 1 and np.linalg.norm(self._sweeps[-1][1] - self._sweeps[-2][1]) < SPACING:
            self._sweeps.pop()
        self._sweeps.append((stamp_ns, world_from_sensor[:3, 3], turned))
        while len(self._sweeps) > 1 and (
            abs(stamp_ns - self._sweeps[0][0]) > GATHERED_NS or sum(len(s[2]) for s in self._sweeps) > GATHERED_POINTS
        ):
            self._sweeps.popleft()

    def depth_of(self, picture: Frame) -> Array:
        """Return dense depth at the mapper's working resolution. It is 0 where the LiDAR has seen nothing."""
        camera, pose = working_camera(picture.camera), picture.world_from_camera
        _, origin, newest = min(self._sweeps, key=lambda sweep: abs(sweep[0] - picture.stamp_ns))
        free, depth = _free_ranges(newest), np.zeros((camera.height, camera.width), np.float32)
        lens, to_camera = np.array([camera.fx, camera.fy, camera.cx, camera.cy]), invert(pose)
        for _, place, xyz in self._sweeps:
            _project(xyz, to_camera[:3, :3], apply(to_camera, place[None])[0], lens, place - origin, free, depth)
        gap = max(round(BEAM_GAP * camera.fx), 2)
        color = cv2.resize(picture.color, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
        lab = cv2.cvtColor(color.astype(np.float32) / np.float32(255), cv2.COLOR_RGB2Lab)
        rise = camera.unproject(np.ones_like(depth)) @ pose[2, :3].astype(np.float32)
        dense = _interpolate(_visible(depth, lab, gap), lab, rise, camera.fx, gap, round(FILL_ANGLE * camera.fx))
        logs = cv2.bilateralFilter(np.log(np.maximum(dense, np.float32(1e-3))), 7, EDGE, 2)
        return np.asarray(np.exp(logs) * (dense > 0))


@numba.njit(cache=True, nogil=True, inline="always")
def _direction(x: float, y: float, z: float) -> tuple[int, int]:
    row = int((np.arctan2(z, np.sqrt(x * x + y * y)) + np.pi / 2) / CARVING_BIN)
    return row, int((np.arctan2(y, x) + np.pi) / CARVING_BIN)


@numba.njit(cache=True, nogil=True)
def _free_ranges(xyz: Array) -> Array:
    """Return by direction how far a sweep saw free space: its nearest return, if it has some above and below."""
    rows, columns = int(np.pi / CARVING_BIN) + 2, int(2 * np.pi / CARVING_BIN) + 2
    nearest = np.full((rows, columns), np.inf, np.float32)
    for x, y, z in xyz:
        v, u = _direction(x, y, z)
        nearest[v, u] = min(nearest[v, u], np.sqrt(x * x + y * y + z * z))
    free, reach = np.zeros_like(nearest), int(np.ceil(BEAM_GAP / CARVING_BIN))
    for v in range(reach, rows - reach):
        for u in range(1, columns - 1):
            below, above = (
                nearest[v - reach : v + 1, u - 1 : u + 2].min(),
                nearest[v : v + reach + 1, u - 1 : u + 2].min(),
            )
            if max(below, above) < np.inf:
                free[v, u] = min(below, above)
    return free


@numba.njit(cache=True, nogil=True)
def _project(xyz: Array, turn: Array, shift: Array, lens: Array, offset: Array, free: Array, depth: Array) -> None:
    """Z-buffer a sweep, but not what the sweep at `offset` from it saw through, such as a person who has walked on."""
    for x, y, z in xyz:
        ahead = turn[2, 0] * x + turn[2, 1] * y + turn[2, 2] * z + shift[2]
        if ahead < MIN_DEPTH:
            continue
        u = round((turn[0, 0] * x + turn[0, 1] * y + turn[0, 2] * z + shift[0]) / ahead * lens[0] + lens[2])
        v = round((turn[1, 0] * x + turn[1, 1] * y + turn[1, 2] * z + shift[1]) / ahead * lens[1] + lens[3])
        if 0 <= v < depth.shape[0] and 0 <= u < depth.shape[1] and not 0 < depth[v, u] < ahead:
            dx, dy, dz = x + offset[0], y + offset[1], z + offset[2]
            if np.sqrt(dx * dx + dy * dy + dz * dz) + CARVING_MARGIN > free[_direction(dx, dy, dz)]:
                depth[v, u] = ahead


@numba.njit(cache=True, nogil=True, inline="always")
def _unlike(lab: Array, v: int, u: int, y: int, x: int) -> float:
    total = 0.0
    for channel in range(3):
        total += (lab[y, x, channel] - lab[v, u, channel]) ** 2
    return np.sqrt(total)


@numba.njit(cache=True, nogil=True)
def _visible(depth: Array, lab: Array, gap: int) -> Array:
    """Remove the points that the camera cannot see, since it is not where the LiDAR was.

    Such a point has nearer ones on both sides, and the picture shows the colour of one of those, and no gap.
    """
    (height, width), out = depth.shape, depth.copy()
    for v in range(height):
        for u in range(width):
            for dv, du in ((1, 0), (0, 1)):
                sides, unlike = 0, np.inf
                for side in (-1, 1):
                    for step in range(3, 3 * gap + 3 if depth[v, u] > 0 else 0):  # three pixels across at each step
                        along, across = side * (step // 3), step % 3 - 1
                        y, x = v + along * dv + across * du, u + along * du + across * dv
                        if 0 <= y < height and 0 <= x < width and 0 < depth[y, x] * (1 + HIDDEN) < depth[v, u]:
                            sides, unlike = sides + 1, min(unlike, _unlike(lab, v, u, y, x))
                            break
                if sides == 2 and unlike < SAME_COLOR:
                    out[v, u] = 0
    return out


@numba.njit(cache=True, nogil=True, fastmath=True)
def _interpolate(sparse: Array, lab: Array, rise: Array, focal: float, gap: int, reach: int) -> Array:
    """Fill each pixel from the nearest points on either side of it, along four lines.

    Between two points of one surface, inverse depth is linear, which is exact on a plane. Across a step in depth, the
    pixel goes with the side that no edge in colour parts it from. `rise` is each ray's height at a depth of 1 m.
    """
    (height, width), out = sparse.shape, sparse.copy()
    z, up, cost, steps = np.zeros(2), np.zeros(2), np.zeros(2), np.zeros(2)
    for v in range(height):
        for u in range(width):
            if sparse[v, u] > 0:
                continue
            best, lent = np.inf, 0.0
            for dv, du in ((1, 0), (0, 1), (1, 1), (1, -1)):
                length = np.sqrt(dv * dv + du * du)
                for side in range(2):
                    z[side] = 0
                    for step in range(1, reach + 1):
                        y, x = v + (2 * side - 1) * step * dv, u + (2 * side - 1) * step * du
                        if not (0 <= y < height and 0 <= x < width):
                            break
                        if sparse[y, x] > 0:
                            z[side], up[side], steps[side] = sparse[y, x], sparse[y, x] * rise[y, x], step * length
                            cost[side] = steps[side] + COLOR_COST * _unlike(lab, v, u, y, x)
                            break
                span = steps[0] + steps[1]
                slope = STEEPEST * min(z[0], z[1]) * min(span, 2 * gap) / focal + RANGE_NOISE
                if z[0] > 0 and z[1] > 0 and (abs(z[0] - z[1]) < slope or abs(up[0] - up[1]) < LEVEL):
                    mean = (cost[0] * steps[1] + cost[1] * steps[0]) / span / 2
                    if mean < best:
                        best, lent = mean, span / (steps[1] / z[0] + steps[0] / z[1])
                    continue
                for side in range(2):
                    if z[side] > 0 and steps[side] <= gap and cost[side] < best:
                        best, lent = cost[side], z[side]
            out[v, u] = lent
    return out
