"""A virtual camera's tour of an indoor scan: where it stands on each storey, and the frames that it takes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import cv2
import numpy as np

from cityvg_ros.geometry import filters
from cityvg_ros.geometry.arrays import Array, one_per_voxel
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.geometry.transforms import invert
from cityvg_ros.mapping.scan.rendering import Splats
from cityvg_ros.scene.model.sensor_data import Frame, Points

CAMERA = Camera(512, 384, 380.0, 380.0, 255.5, 191.5)
EYE_HEIGHT = 1.45  # metres over the floor
PITCH = np.radians(20)  # below the horizon
HEADINGS = 9  # in which it looks from each stand
CELL = 0.1  # metres, of the floor plan and of the histogram of heights
FLOOR_SHARE = 0.3  # of the area of the widest level surface, that a floor has at least
STOREY_HEIGHT = 2.0  # metres between two floors, at least
SLAB = 0.8  # metres from a ceiling up to the floor above it, at most
FLOOR_GAP = 0.8  # metres of floor that the scan may lack, as under its scanner or under furniture
HEAD_BAND = (1.1, 1.8)  # metres over the floor between which anything is in the camera's way
CLEARANCE = 0.4  # metres from that
SPACING = 1.3  # metres between two stands
MIN_COVER = 0.35  # the share of a frame that must show the scan
MIN_MEDIAN_DEPTH = 1.0  # metres; a nearer view shows only a wall


class ScanTour:
    def __init__(self, points: Points, name: str, max_depth: float) -> None:
        assert points.color is not None
        self._origin, self._name, self._max_depth = points.xyz.min(0), name, max_depth
        self._splats = Splats((points.xyz - self._origin).astype(np.float32), points.color)

    def __len__(self) -> int:
        """Count the views, of which those that show too little give no frame."""
        return HEADINGS * len(self.stands)

    @cached_property
    def stands(self) -> list[Array]:
        xyz = self._splats.xyz
        xyz = xyz[one_per_voxel(xyz, CELL / 2)]
        return [stand for floor in find_floors(xyz) for stand in _stands_on(xyz, floor)]

    def frames(self) -> Iterator[Frame]:
        for number, stand in enumerate(self.stands):
            rows = self._splats.within(stand, self._max_depth)
            for heading in (np.arange(HEADINGS) + number % 3 / 3) * 2 * np.pi / HEADINGS:
                pose = _looking(stand, heading)
                color, depth = self._splats.render(rows, CAMERA, invert(pose))
                if np.mean(depth > 0) >= MIN_COVER and np.median(depth[depth > 0]) >= MIN_MEDIAN_DEPTH:
                    pose[:3, 3] += self._origin
                    yield Frame(color, depth, CAMERA, pose, sensor=self._name, is_rendered=True)


def find_floors(xyz: Array) -> list[float]:
    """Return the heights of the wide level surfaces that are floors, and not tables or ceilings, lowest first."""
    layers = np.floor(xyz[one_per_voxel(xyz, CELL), 2] / CELL).astype(int)
    areas, floors = np.convolve(np.bincount(layers), (1, 1, 1), "same"), list[float]()
    wide = np.flatnonzero((areas >= FLOOR_SHARE * areas.max()) & (areas > 1.5 * np.median(areas))) * CELL
    while len(wide):
        level = wide[wide < wide[0] + SLAB].max() - CELL if floors else wide[0] + CELL
        if level + HEAD_BAND[0] < CELL * len(areas):
            floors.append(float(np.median(xyz[np.abs(xyz[:, 2] - level - CELL / 2) < 2 * CELL, 2])))
        wide = wide[wide > level + STOREY_HEIGHT]
    return floors


def _stands_on(xyz: Array, floor: float) -> list[Array]:
    """Spread places for the camera over a floor, the most open ones first."""
    margin = round(FLOOR_GAP / CELL)
    cells, height = (xyz[:, :2] / CELL).astype(int) + margin, xyz[:, 2] - floor
    ground, blocked = np.zeros((2, *(cells.max(0) + margin + 1)), bool)
    ground[tuple(cells[np.abs(height) < 1.5 * CELL].T)] = True
    blocked[tuple(cells[(height > HEAD_BAND[0]) & (height < HEAD_BAND[1])].T)] = True
    inside = filters.closed(ground, FLOOR_GAP / CELL)
    openness = np.where(filters.distance(blocked) * CELL >= CLEARANCE, filters.distance(blocked | ~inside), 0)
    stands, is_free = [], (openness * CELL >= CLEARANCE / 2).astype(np.uint8)
    for x, y in np.argwhere(is_free)[np.argsort(-openness[is_free > 0], kind="stable")].tolist():
        if is_free[x, y]:
            cv2.circle(is_free, (y, x), round(SPACING / CELL), 0, -1)
            stands.append(np.array([CELL * (x - margin + 0.5), CELL * (y - margin + 0.5), floor + EYE_HEIGHT]))
    return stands


def _looking(place: Array, heading: float) -> Array:
    """Return the pose of the optical frame."""
    ahead = np.array([np.cos(PITCH) * np.cos(heading), np.cos(PITCH) * np.sin(heading), -np.sin(PITCH)])
    right, pose = np.array([np.sin(heading), -np.cos(heading), 0]), np.eye(4)
    pose[:3] = np.column_stack([right, np.cross(ahead, right), ahead, place])
    return pose
