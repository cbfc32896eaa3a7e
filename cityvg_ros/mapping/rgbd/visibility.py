"""What a keyframe sees: which masks cover a point, and whether points lie on its surfaces or in its free space."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numba import njit

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.mapping.segmentation.surface import shrink_depth, working_camera
from cityvg_ros.scene.model.sensor_data import Frame, Keyframe

SAMPLES_PER_MASK = 256


class View:
    def __init__(self, keyframe: Keyframe) -> None:
        self.keyframe = keyframe
        camera, masks = keyframe.camera, keyframe.masks
        self.lens = np.array([camera.fx, camera.fy, camera.cx, camera.cy])
        self.camera_from_world = invert(keyframe.world_from_camera)
        # The masks over superpixel a are covering[starts[a] : starts[a + 1]].
        superpixel, self.covering = (np.ascontiguousarray(column) for column in np.nonzero(masks.members.T))
        self.starts = np.searchsorted(superpixel, np.arange(masks.members.shape[1] + 1))
        self.samples, self.counts = _sample(
            keyframe.depth, masks.superpixels, self.lens, self.starts, self.covering, len(masks)
        )

    def points(self, mask: int) -> Array:
        """(N, 3) world points spread evenly over a mask's surface."""
        return apply(self.keyframe.world_from_camera, self.samples[mask, : self.counts[mask]])

    @property
    def placed(self) -> Array:
        """(M,) whether a mask has enough depth to be given a place."""
        return np.asarray(self.counts >= 16)


@njit(cache=True, nogil=True, inline="always", fastmath=True)
def land(x: float, y: float, z: float, pose: Array, lens: Array, depth: Array) -> tuple[int, int, float]:
    """The pixel that a point falls on, and how far behind the surface there it is, in depth tolerances.

    The row is -1 where the camera has no depth for the point.
    """
    cz = pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z + pose[2, 3]
    if cz < 0.05:
        return -1, -1, 0.0
    u = lens[0] * (pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z + pose[0, 3]) / cz + lens[2] + 0.5
    v = lens[1] * (pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z + pose[1, 3]) / cz + lens[3] + 0.5
    if u < 0 or v < 0 or u >= depth.shape[1] or v >= depth.shape[0] or depth[int(v), int(u)] == 0:
        return -1, -1, 0.0
    return int(v), int(u), (cz - depth[int(v), int(u)]) / (0.05 + 0.02 * cz)


@njit(cache=True, nogil=True, fastmath=True)
def _sample(
    depth: Array, superpixels: Array, lens: Array, starts: Array, covering: Array, masks: int
) -> tuple[Array, Array]:
    """(M, S, 3) points in the optical frame, and (M,) how many of them each mask has."""
    height, width = depth.shape
    samples, counts = np.zeros((masks, SAMPLES_PER_MASK, 3), np.float32), np.zeros(masks, np.int64)
    area, walked = np.zeros(masks), np.zeros(masks)
    for emit in range(2):
        for v in range(1, height - 1):
            for u in range(1 + v % 2, width - 1, 2):
                z = depth[v, u]
                # Pixels on a depth edge float between the two surfaces.
                bend = max(
                    abs(depth[v, u - 1] + depth[v, u + 1] - 2 * z), abs(depth[v - 1, u] + depth[v + 1, u] - 2 * z)
                )
                if z == 0 or 0.02 + 0.03 * z < bend < 0.9 * z:
                    continue
                for mask in covering[starts[superpixels[v, u]] : starts[superpixels[v, u] + 1]]:
                    if not emit:
                        area[mask] += z * z
                        continue
                    walked[mask] += z * z
                    n = counts[mask]
                    if n < SAMPLES_PER_MASK and walked[mask] * SAMPLES_PER_MASK >= (n + 0.5) * area[mask]:
                        samples[mask, n, 0] = (u - lens[2]) * z / lens[0]
                        samples[mask, n, 1] = (v - lens[3]) * z / lens[1]
                        samples[mask, n, 2] = z
                        counts[mask] += 1
    for mask in range(masks):
        counts[mask] = _drop_strays(samples[mask, : counts[mask]])
    return samples, counts


@njit(cache=True, nogil=True)
def _drop_strays(points: Array) -> int:
    """Keep, at the front, the run of depths that covers the most pixels: masks leak onto the background."""
    if len(points) == 0:
        return 0
    z = np.sort(points[:, 2])
    near, far, best, start, pixels = z[0], z[0], 0.0, 0, 0.0
    for i in range(len(z)):
        if i and z[i] - z[i - 1] > 0.08 + 0.04 * z[i]:
            start, pixels = i, 0.0
        pixels += 1 / z[i] ** 2
        if pixels > best:
            near, far, best = z[start], z[i], pixels
    kept = 0
    for i in range(len(points)):
        if near <= points[i, 2] <= far:
            points[kept] = points[i]
            kept += 1
    return kept


UNSEEN, ON, NEAR, THROUGH = range(4)  # out of view, hidden or without depth; on a surface; about there; not there
UPRIGHT_SAMPLES, LEVEL_SAMPLES = 150, 40
FARTHEST = 65.0  # metres


class DepthView:
    def __init__(self, camera: Camera, depth: Array, world_from_camera: Array) -> None:
        self.camera, self.depth, self.pose = camera, depth, world_from_camera
        self.lens = np.array([camera.fx, camera.fy, camera.cx, camera.cy])
        # The nearest depth around each pixel, since an edge that is seen from a little aside is no change.
        self.free = cv2.erode(depth, np.ones((5, 5), np.uint8))

    @staticmethod
    def of(frame: Frame | Keyframe) -> DepthView:
        camera = working_camera(frame.camera)
        return DepthView(camera, shrink_depth(frame.depth, camera, FARTHEST), frame.world_from_camera)

    def at(self, world_from_camera: Array) -> DepthView:
        return DepthView(self.camera, self.depth, world_from_camera)

    def judge(self, points: Array) -> Array:
        """(..., 3) world points to (...) verdicts."""
        verdicts = _judge(points.reshape(-1, 3), invert(self.pose), self.lens, self.depth, self.free)
        return np.asarray(verdicts.reshape(points.shape[:-1]))

    def may_show(self, centres: Array, radii: Array) -> Array:
        """(N,) whether spheres in the optical frame reach into the picture."""
        fx, fy, cx, cy = self.lens
        right, bottom = self.camera.width - cx, self.camera.height - cy
        inward = unit(np.array([[fx, 0, cx + 1], [-fx, 0, right], [0, fy, cy + 1], [0, -fy, bottom]]))
        return np.asarray((inward @ centres.T).min(0, initial=np.inf) > -radii)

    @cached_property
    def samples(self) -> Array:
        """(N, 3) in the optical frame, off the edges. Most are on upright surfaces, which show a sideways slip."""
        step = max(self.camera.width // 64, 1)
        grid = self.camera.unproject(self.depth)[::step, ::step]
        points, z = grid[1:-1, 1:-1], grid[1:-1, 1:-1, 2]
        normals = np.cross(grid[1:-1, 2:] - grid[1:-1, :-2], grid[2:, 1:-1] - grid[:-2, 1:-1])
        is_level = np.abs(normals @ self.pose[2, :3]) > 0.7 * np.linalg.norm(normals, axis=-1)
        is_solid = (z > 0) & (z < 8) & (self.free[::step, ::step][1:-1, 1:-1] > 0.93 * z)
        chosen = ((points[is_solid & ~is_level], UPRIGHT_SAMPLES), (points[is_solid & is_level], LEVEL_SAMPLES))
        rng = np.random.default_rng(0)
        return np.concatenate([rng.permutation(part)[:most] for part, most in chosen]).astype(np.float64)


def judge_roughly(points: Array, view: View) -> Array:
    """As a `DepthView` of it would, but with no margin at edges."""
    return np.asarray(_judge(points, view.camera_from_world, view.lens, view.keyframe.depth, view.keyframe.depth))


@njit(cache=True, nogil=True, inline="always", fastmath=True)
def verdict(point: Array, camera_from_point: Array, lens: Array, depth: Array, free: Array) -> tuple[int, float]:
    """With how far behind the surface the point is, in depth tolerances."""
    v, u, behind = land(point[0], point[1], point[2], camera_from_point, lens, depth)
    if v < 0 or behind > 1:
        return UNSEEN, 0.0
    if behind > -0.5:
        return (ON if behind < 0.5 else NEAR), behind
    row = camera_from_point[2]
    z = row[0] * point[0] + row[1] * point[1] + row[2] * point[2] + row[3]
    return (THROUGH if free[v, u] - z > 0.04 + 0.02 * z else NEAR if behind > -1 else UNSEEN), behind


@njit(cache=True, nogil=True, fastmath=True)
def _judge(points: Array, camera_from_world: Array, lens: Array, depth: Array, free: Array) -> Array:
    verdicts = np.empty(len(points), np.int8)
    for i in range(len(points)):
        verdicts[i] = verdict(points[i], camera_from_world, lens, depth, free)[0]
    return verdicts


PROBES = 32
VACANT_PROBES, VACANT_SHARE = 8, 0.4  # seen through, at least; and their share of those in sight
GLIMPSED_PROBES = 5  # suffice if no other is in sight
THERE_PROBES = 10  # on a surface, at least
MIN_PIXELS = 6.0  # across, below which a depth camera may miss a thing
REACH = 10.0  # metres


@dataclass(frozen=True)
class Findings:
    vacant: list[int]  # ids
    there: list[int]
    unsupported: list[int]  # a little of each is seen through, and none of it is seen


class Probes:
    def __init__(self) -> None:
        self._rows: dict[int, int] = {}  # by id
        self._ids, self._points = np.empty(0, np.int64), np.empty((0, PROBES, 3))
        self._spheres = np.empty((0, 4))  # the centre and radius of each

    def __getitem__(self, id_: int) -> Array:
        return np.asarray(self._points[self._rows[id_]])

    def put(self, ids: list[int], probes: Array) -> None:
        """`probes` are (N, PROBES, 3)."""
        rows = [self._rows.setdefault(id_, len(self._rows)) for id_ in ids]
        if len(self._rows) > len(self._ids):
            self._ids, self._points, self._spheres = (
                np.resize(a, (2 * len(self._rows), *a.shape[1:])) for a in (self._ids, self._points, self._spheres)
            )
        low, high = probes.min(1), probes.max(1)
        self._ids[rows], self._points[rows] = ids, probes
        self._spheres[rows] = np.column_stack([(low + high) / 2, np.linalg.norm(high - low, axis=1) / 2])

    def drop(self, id_: int) -> None:
        """The last row takes its place."""
        if (row := self._rows.pop(id_, None)) is not None and row != (last := len(self._rows)):
            self._rows[int(self._ids[last])] = row
            for column in (self._ids, self._points, self._spheres):
                column[row] = column[last]

    def look(self, sight: DepthView) -> Findings:
        spheres = self._spheres[: len(self._rows)]
        ahead, radius = (spheres[:, :3] - sight.pose[:3, 3]) @ sight.pose[:3, :3], spheres[:, 3]
        distance = np.linalg.norm(ahead, axis=1)
        is_resolved = 2 * radius * sight.camera.fx >= MIN_PIXELS * distance
        rows = np.flatnonzero(sight.may_show(ahead, radius) & (distance < REACH + radius) & is_resolved)
        verdicts = sight.judge(self._points[rows])
        on, through = (verdicts == ON).sum(1), (verdicts == THROUGH).sum(1)
        kinds = is_vacant(verdicts), (on >= THERE_PROBES) & (through < VACANT_PROBES / 2), (through > 0) & (on == 0)
        return Findings(*(self._ids[rows[kind]].tolist() for kind in kinds))


def is_vacant(verdicts: Array) -> Array:
    """From (..., PROBES) verdicts. A thing that has moved by a part of its size counts too."""
    through = (verdicts == THROUGH).sum(-1)
    in_sight = (verdicts != UNSEEN).sum(-1)
    is_glimpsed = (through >= GLIMPSED_PROBES) & (through == in_sight)
    return np.asarray(is_glimpsed | ((through >= VACANT_PROBES) & (through >= VACANT_SHARE * in_sight)))


def probes_of(points: Array) -> Array:
    return np.asarray(points[np.arange(PROBES) * len(points) // PROBES])
