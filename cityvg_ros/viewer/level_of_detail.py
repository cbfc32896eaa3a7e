"""Level of detail: each browser gets a bounded number of points, most of them around what it looks at."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import viser
from scipy.spatial import KDTree

from cityvg_ros.errors import CityVGError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.change_store import read_outdated
from cityvg_ros.scene.storage.database import snapshot
from cityvg_ros.views.thinning import MapCloud, within

BUDGET = 200_000  # points of one level
WINDOWS = (1.5, 4.5)  # the sides of the finer levels, in distances from the camera to what it looks at
STILL_SECONDS = 0.15  # for which a camera rests before its points are chosen
MAX_PIXELS = 400_000  # of a close-up
BANDS = (1.1, 1.8, 3.0)  # a close-up's ranges of depth, in distances of the object; each has its own size of point
THICKNESS = 0.15  # metres behind its surfaces within which the map's voxels are the same surfaces
Focus = tuple[float, float, float]  # x and y in the map, and the distance
_GREY = np.full((3, 3), 0.2, np.float32)
logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class CloseUp:
    """The keyframe that shows an object best, which is drawn in place of the coarser cloud."""

    color: Array  # (H, W, 3)
    depth: Array  # (H, W) 0 where there is none, or it lies beyond the last band
    camera: Camera
    world_from_camera: Array
    distance: float

    @staticmethod
    def of(path: Path, thing: SceneObject) -> CloseUp | None:
        """Read an object's close-up, or return None if no keyframe that is still true shows it."""
        if thing.source != "camera":
            return None
        with snapshot(path) as connection:
            outdated = read_outdated(connection)
            keyframes = [id_ for id_, _ in keyframe_store.read_best_views(connection, thing.id) if id_ not in outdated]
            if not keyframes:
                return None
            frame = keyframe_store.read_frame(connection, keyframes[0])
        (height, width), pose = frame.color.shape[:2], frame.world_from_camera
        shrink = max(math.sqrt(height * width / MAX_PIXELS), 1)
        size, distance = (int(width / shrink), int(height / shrink)), math.dist(pose[:3, 3], thing.box.center)
        depth = cv2.resize(frame.depth, size, interpolation=cv2.INTER_NEAREST)
        color = cv2.resize(frame.color, size, interpolation=cv2.INTER_AREA)
        return CloseUp(color, depth * (depth < BANDS[-1] * distance), frame.camera.resized(*size), pose, distance)

    def levels(self) -> Iterator[tuple[Points, float]]:
        """Yield the points of each band, with the size to draw them at."""
        seen = self.camera.unproject(self.depth)
        for near, far in zip((0, *BANDS), BANDS, strict=False):
            inside = (self.depth > near * self.distance) & (self.depth <= far * self.distance)
            xyz = apply(self.world_from_camera, seen[inside].astype(np.float64))
            yield Points(xyz, self.color[inside]), 1.2 * far * self.distance / self.camera.fx

    def covers(self, xyz: Array) -> Array:
        """Tell (N,) whether it shows each point's place, so that the point would only hide it."""
        local, covered = apply(invert(self.world_from_camera), xyz), np.zeros(len(xyz), bool)
        rows, pixels = self.camera.locate(local, 0.05)
        farthest = cv2.dilate(self.depth, np.ones((9, 9), np.uint8))  # a voxel is wider than a hole or an edge
        covered[rows] = local[rows, 2] < farthest[pixels] + THICKNESS
        return covered


@dataclass(frozen=True, eq=False)
class Levels:
    cloud: MapCloud
    overview: Points
    every: int  # the overview has every so many points
    spacing: float  # metres between all points

    @staticmethod
    def of(cloud: MapCloud, budget: int = BUDGET) -> Levels:
        overview = cloud.sample(every := cloud.stride(budget))
        return Levels(cloud, overview, every, _spacing(overview.xyz) / math.sqrt(every))

    def around(self, focus: Focus, budget: int = BUDGET) -> Iterator[tuple[Points, float]]:
        """Yield levels that do not overlap, the finest first, each with the size to draw its points at."""
        x, y, distance = focus
        done = np.zeros((2, 2))
        for side in WINDOWS:
            window = np.array([x, y]) + np.array([[-0.5], [0.5]]) * side * distance
            every = max(math.ceil(within(self.overview, window).sum() * self.every / budget), 1)
            if 1.5 * every > self.every:
                break
            points = self.cloud.sample(every, window)
            yield points[~within(points, done)], self._size(every)
            done = window
        yield self.overview[~within(self.overview, done)], self._size(self.every)

    def _size(self, every: int) -> float:
        """Thinned points lie unevenly, and must overlap more to leave no holes."""
        return self.spacing * math.sqrt(every) * (0.7 if every == 1 else 1.0)


@dataclass(frozen=True)
class CloudSettings:
    levels: Levels
    origin: tuple[float, ...]
    ceiling: float  # in the map; points above it are left out
    is_grey: bool  # so that a heat map stands out
    close_up: CloseUp | None


class PointStreamer:
    """Sends each browser its points from a thread of its own, so that moving around never waits for an answer."""

    def __init__(self, server: viser.ViserServer) -> None:
        self.wanted: CloudSettings | None = None
        self._server, self._stopping = server, threading.Event()
        self._sent: dict[int, tuple[CloudSettings, Focus, Array]] = {}  # by browser, with the (N, 3) points that it has
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def shown_to(self, client: int) -> Array:
        """Return the points that a browser has, relative to the origin."""
        return sent[2] if (sent := self._sent.get(client)) else np.empty((0, 3))

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(5)

    def _work(self) -> None:
        while not self._stopping.wait(STILL_SECONDS):
            clients, wanted = self._server.get_clients(), self.wanted
            self._sent = {id_: sent for id_, sent in self._sent.items() if id_ in clients}
            for id_, client in clients.items() if wanted else ():
                assert wanted
                camera, sent = client.camera, self._sent.get(id_)
                x, y, _ = camera.look_at + wanted.origin
                focus = x, y, float(np.linalg.norm(camera.position - camera.look_at))
                is_resting = time.time() - camera.update_timestamp > STILL_SECONDS
                if not sent or sent[0] != wanted or (is_resting and _has_left(wanted.levels, sent[1], focus)):
                    self._sent[id_] = wanted, focus, _send(client, wanted, focus)


def _has_left(levels: Levels, old: Focus, new: Focus) -> bool:
    moved = math.dist(old[:2], new[:2]) > 0.25 * old[2] or not 0.7 * old[2] <= new[2] <= 1.4 * old[2]
    return levels.every > 1 and moved


def _send(client: viser.ClientHandle, wanted: CloudSettings, focus: Focus) -> Array:
    try:
        levels = list(wanted.levels.around(focus))
    except CityVGError as error:  # the panel says so too, once the map is next read
        logger.warning("%s", error)
        return np.empty((0, 3))
    if close_up := wanted.close_up:
        levels = [*close_up.levels(), *((points[~close_up.covers(points.xyz)], size) for points, size in levels)]
    levels += [(wanted.levels.overview[:0], 1.0)] * (len(BANDS) + len(WINDOWS) + 1 - len(levels))
    shown = []
    with client.atomic():
        for index, (points, size) in enumerate(levels):
            points = points[points.xyz[:, 2] <= wanted.ceiling]
            shown.append((points.xyz - wanted.origin).astype(np.float32))
            assert points.color is not None
            colors = (points.color @ _GREY).astype(np.uint8) if wanted.is_grey else points.color
            client.scene.add_point_cloud(
                f"/cloud{index}", shown[-1], colors if len(points) else (0, 0, 0), point_size=size,
                point_shape="circle", precision="float32", point_shading="flat",
            )  # fmt: skip
    return np.concatenate(shown)


def _spacing(xyz: Array) -> float:
    """Estimate the side of the square that each point would have, if they covered their surfaces evenly."""
    neighbours = 8
    if len(xyz) <= neighbours:
        return 0.04
    reach = KDTree(xyz, balanced_tree=False).query(xyz[:: len(xyz) // 500 + 1], [neighbours + 1])[0]
    return max(float(np.median(reach)) * math.sqrt(math.pi / neighbours), 1e-3)
