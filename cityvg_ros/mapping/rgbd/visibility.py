"""What a keyframe sees: which masks cover a point, and whether points lie on its surfaces or in its free space."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.filters import free_depth
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.mapping.segmentation.surface import shrink_depth, working_camera
from cityvg_ros.scene.model.sensor_data import Frame, Keyframe

SAMPLES_PER_MASK = 256  # points that stand for a mask's surface
MIN_SAMPLES = 16  # points without which a mask has no place
NEAR_PLANE = 0.05  # metres; nearer points are not projected
DEPTH_TOLERANCE = 0.05  # metres by which two depths of one surface may differ at the camera
TOLERANCE_GROWTH = 0.02  # more metres for each metre of depth
EDGE_BEND = 0.02  # metres of second difference in depth that mark a depth edge at the camera
EDGE_BEND_GROWTH = 0.03  # more metres for each metre of depth
HOLE_BEND = 0.9  # the share of the depth from which it marks only a hole beside the pixel
RUN_GAP = 0.08  # metres between two depths that part a thing from its background, at the camera
RUN_GAP_GROWTH = 0.04  # more metres for each metre of depth


class View:
    """A keyframe prepared for association: its masks by superpixel, and points sampled from each mask."""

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
        """Return (N, 3) world points that are spread evenly over a mask's surface."""
        return apply(self.keyframe.world_from_camera, self.samples[mask, : self.counts[mask]])

    @property
    def placed(self) -> Array:
        """Return (M,) whether each mask has enough depth to be given a place."""
        return np.asarray(self.counts >= MIN_SAMPLES)


@njit(cache=True, nogil=True, inline="always", fastmath=True)
def project_point(
    x: float, y: float, z: float, camera_from_point: Array, lens: Array, depth: Array
) -> tuple[int, int, float]:
    """Return the pixel that a point falls on, and how far behind the surface there it is, in depth tolerances.

    The row is -1 where the camera has no depth for the point.
    """
    m = camera_from_point
    cz = m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3]
    if cz < NEAR_PLANE:
        return -1, -1, 0.0
    u = lens[0] * (m[0, 0] * x + m[0, 1] * y + m[0, 2] * z + m[0, 3]) / cz + lens[2] + 0.5
    v = lens[1] * (m[1, 0] * x + m[1, 1] * y + m[1, 2] * z + m[1, 3]) / cz + lens[3] + 0.5
    if u < 0 or v < 0 or u >= depth.shape[1] or v >= depth.shape[0] or depth[int(v), int(u)] == 0:
        return -1, -1, 0.0
    return int(v), int(u), (cz - depth[int(v), int(u)]) / (DEPTH_TOLERANCE + TOLERANCE_GROWTH * cz)


@njit(cache=True, nogil=True, fastmath=True)
def _sample(
    depth: Array, superpixels: Array, lens: Array, starts: Array, covering: Array, masks: int
) -> tuple[Array, Array]:
    """Sample each mask evenly by area. Return (M, S, 3) points in the optical frame, and each mask's count."""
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
                if z == 0 or EDGE_BEND + EDGE_BEND_GROWTH * z < bend < HOLE_BEND * z:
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
        counts[mask] = _keep_main_depth(samples[mask, : counts[mask]])
    return samples, counts


@njit(cache=True, nogil=True)
def _keep_main_depth(points: Array) -> int:
    """Move the run of depths with the most pixels to the front, and count it. Masks leak onto the background."""
    if len(points) == 0:
        return 0
    z = np.sort(points[:, 2])
    near, far, best, start, pixels = z[0], z[0], 0.0, 0, 0.0
    for i in range(len(z)):
        if i and z[i] - z[i - 1] > RUN_GAP + RUN_GAP_GROWTH * z[i]:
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


# What a depth image says of a point.
UNSEEN = 0  # it is out of view, hidden, or where there is no depth
ON = 1  # it lies on a surface
NEAR = 2  # it lies within the depth tolerance of one
THROUGH = 3  # it lies in free space
UPRIGHT_SAMPLES = 150  # points on upright surfaces by which a view is aligned
LEVEL_SAMPLES = 40  # points on level ones
MAX_DEPTH = 65.0  # metres, the most that a stored depth image holds
FREE_WINDOW = 5  # pixels across the window whose nearest depth bounds the free space
LEVEL_NORMAL = 0.7  # the z of a unit normal from which a surface is level
MAX_SAMPLE_DEPTH = 8  # metres; farther depth is too noisy to align by
OFF_EDGE = 0.93  # the share of its own depth that the nearest depth around a sample must exceed
FREE_MARGIN = 0.04  # metres by which a point must lie inside the free space, at the camera


class DepthView:
    """A posed depth image at the working resolution, which tells whether points lie on a surface or in free space."""

    def __init__(self, camera: Camera, depth: Array, world_from_camera: Array) -> None:
        self.camera, self.depth, self.pose = camera, depth, world_from_camera
        self.lens = np.array([camera.fx, camera.fy, camera.cx, camera.cy])
        self.free = free_depth(depth, FREE_WINDOW)

    @staticmethod
    def of(frame: Frame | Keyframe) -> DepthView:
        camera = working_camera(frame.camera)
        return DepthView(camera, shrink_depth(frame.depth, camera, MAX_DEPTH), frame.world_from_camera)

    def at(self, world_from_camera: Array) -> DepthView:
        """Return the same image at another pose."""
        return DepthView(self.camera, self.depth, world_from_camera)

    def judge(self, points: Array) -> Array:
        """Classify (..., 3) world points as `UNSEEN`, `ON`, `NEAR` or `THROUGH`."""
        verdicts = _judge(points.reshape(-1, 3), invert(self.pose), self.lens, self.depth, self.free)
        return np.asarray(verdicts.reshape(points.shape[:-1]))

    def may_show(self, centres: Array, radii: Array) -> Array:
        """Return (N,) whether spheres in the optical frame reach into the view frustum."""
        fx, fy, cx, cy = self.lens
        right, bottom = self.camera.width - cx, self.camera.height - cy
        inward = unit(np.array([[fx, 0, cx + 1], [-fx, 0, right], [0, fy, cy + 1], [0, -fy, bottom]]))
        return np.asarray((inward @ centres.T).min(0, initial=np.inf) > -radii)

    @cached_property
    def samples(self) -> Array:
        """Return (N, 3) points in the optical frame, off edges. Most are upright, which shows a sideways slip."""
        step = max(self.camera.width // 64, 1)
        grid = self.camera.unproject(self.depth)[::step, ::step]
        points, z = grid[1:-1, 1:-1], grid[1:-1, 1:-1, 2]
        normals = np.cross(grid[1:-1, 2:] - grid[1:-1, :-2], grid[2:, 1:-1] - grid[:-2, 1:-1])
        is_level = np.abs(normals @ self.pose[2, :3]) > LEVEL_NORMAL * np.linalg.norm(normals, axis=-1)
        is_solid = (z > 0) & (z < MAX_SAMPLE_DEPTH) & (self.free[::step, ::step][1:-1, 1:-1] > OFF_EDGE * z)
        chosen = ((points[is_solid & ~is_level], UPRIGHT_SAMPLES), (points[is_solid & is_level], LEVEL_SAMPLES))
        rng = np.random.default_rng(0)
        return np.concatenate([rng.permutation(part)[:most] for part, most in chosen]).astype(np.float64)


def judge_without_margin(points: Array, view: View) -> Array:
    """Classify points as `DepthView.judge` does, but with no margin at depth edges, which is quicker."""
    return np.asarray(_judge(points, view.camera_from_world, view.lens, view.keyframe.depth, view.keyframe.depth))


@njit(cache=True, nogil=True, inline="always", fastmath=True)
def classify_point(point: Array, camera_from_point: Array, lens: Array, depth: Array, free: Array) -> tuple[int, float]:
    """Return a point's class, and how far behind the surface it is, in depth tolerances."""
    v, u, behind = project_point(point[0], point[1], point[2], camera_from_point, lens, depth)
    if v < 0 or behind > 1:
        return UNSEEN, 0.0
    if behind > -0.5:
        return (ON if behind < 0.5 else NEAR), behind
    row = camera_from_point[2]
    z = row[0] * point[0] + row[1] * point[1] + row[2] * point[2] + row[3]
    return (THROUGH if free[v, u] - z > FREE_MARGIN + TOLERANCE_GROWTH * z else NEAR if behind > -1 else UNSEEN), behind


@njit(cache=True, nogil=True, fastmath=True)
def _judge(points: Array, camera_from_world: Array, lens: Array, depth: Array, free: Array) -> Array:
    verdicts = np.empty(len(points), np.int8)
    for i in range(len(points)):
        verdicts[i] = classify_point(points[i], camera_from_world, lens, depth, free)[0]
    return verdicts


PROBES = 32  # points on each thing's surface that are tested for change
VACANT_PROBES = 8  # probes in free space from which a thing may have gone
VACANT_SHARE = 0.4  # the share of the visible probes that those must be
GLIMPSED_PROBES = 5  # probes in free space that suffice if no other is visible
THERE_PROBES = 10  # probes on a surface that show a thing to be in its place
MIN_PIXELS = 6.0  # pixels across, below which a depth camera may miss a thing
MAX_PROBE_RANGE = 10.0  # metres within which things are tested


@dataclass(frozen=True)
class Presence:
    """The ids of the things that a depth image shows to be gone, to be there, or to have lost their support."""

    vacant: list[int]
    there: list[int]
    unsupported: list[int]  # a little of each is seen through, and none of it is seen


class Probes:
    """The probe points of all hypotheses in one array, so that a frame tests them together."""

    def __init__(self) -> None:
        self._rows: dict[int, int] = {}  # by id
        self._ids, self._points = np.empty(0, np.int64), np.empty((0, PROBES, 3))
        self._spheres = np.empty((0, 4))  # the centre and radius of each

    def __getitem__(self, id_: int) -> Array:
        return np.asarray(self._points[self._rows[id_]])

    def __contains__(self, id_: int) -> bool:
        return id_ in self._rows

    def put(self, ids: list[int], probes: Array) -> None:
        """Add or replace the (N, PROBES, 3) probes of N hypotheses."""
        rows = [self._rows.setdefault(id_, len(self._rows)) for id_ in ids]
        if len(self._rows) > len(self._ids):
            self._ids, self._points, self._spheres = (
                np.resize(a, (2 * len(self._rows), *a.shape[1:])) for a in (self._ids, self._points, self._spheres)
            )
        low, high = probes.min(1), probes.max(1)
        self._ids[rows], self._points[rows] = ids, probes
        self._spheres[rows] = np.column_stack([(low + high) / 2, np.linalg.norm(high - low, axis=1) / 2])

    def drop(self, id_: int) -> None:
        """Forget a hypothesis. The last row takes its place."""
        if (row := self._rows.pop(id_, None)) is not None and row != (last := len(self._rows)):
            self._rows[int(self._ids[last])] = row
            for column in (self._ids, self._points, self._spheres):
                column[row] = column[last]

    def look(self, depth_view: DepthView) -> Presence:
        """Test the probes of every thing that the frame may show."""
        spheres = self._spheres[: len(self._rows)]
        ahead, radius = (spheres[:, :3] - depth_view.pose[:3, 3]) @ depth_view.pose[:3, :3], spheres[:, 3]
        distance = np.linalg.norm(ahead, axis=1)
        is_resolved = 2 * radius * depth_view.camera.fx >= MIN_PIXELS * distance
        rows = np.flatnonzero(depth_view.may_show(ahead, radius) & (distance < MAX_PROBE_RANGE + radius) & is_resolved)
        verdicts = depth_view.judge(self._points[rows])
        on, through = (verdicts == ON).sum(1), (verdicts == THROUGH).sum(1)
        kinds = is_vacant(verdicts), (on >= THERE_PROBES) & (through < VACANT_PROBES / 2), (through > 0) & (on == 0)
        return Presence(*(self._ids[rows[kind]].tolist() for kind in kinds))


def is_vacant(verdicts: Array) -> Array:
    """Say from (..., PROBES) classes whether a thing has left, or has moved by a good part of its size."""
    through = (verdicts == THROUGH).sum(-1)
    in_sight = (verdicts != UNSEEN).sum(-1)
    is_glimpsed = (through >= GLIMPSED_PROBES) & (through == in_sight)
    return np.asarray(is_glimpsed | ((through >= VACANT_PROBES) & (through >= VACANT_SHARE * in_sight)))


def probes_of(points: Array) -> Array:
    return np.asarray(points[np.arange(PROBES) * len(points) // PROBES])
