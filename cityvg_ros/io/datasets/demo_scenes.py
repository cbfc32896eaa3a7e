"""The demo's scenes: an RGB-D view of a garage (Middlebury stereo, 2014, from scikit-image) and a synthetic town."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from skimage.data import stereo_motorcycle

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.model.vocabulary import vocabulary

# The calibration that scikit-image documents, in pixels.
_FOCAL = 994.978
_CX = 311.193
_CY = 254.877
_DISPARITY_OFFSET = 31.086
_BASELINE = 0.193001  # metres


def garage_frame() -> Frame:
    """Return the garage view. It has no pose, so its floor becomes z = 0, and the camera looks along x."""
    color, _, disparity = stereo_motorcycle()
    camera = Camera(color.shape[1], color.shape[0], _FOCAL, _FOCAL, _CX, _CY)
    depth = np.nan_to_num(_FOCAL * _BASELINE / (disparity + _DISPARITY_OFFSET)).astype(np.float32)

    floor = camera.unproject(depth)[-40:].reshape(-1, 3).astype(np.float64)  # the bottom rows show only floor
    floor = floor[floor[:, 2] > 0]
    down = np.linalg.lstsq(floor, np.ones(len(floor)), rcond=None)[0]
    height = 1 / np.linalg.norm(down)
    up = -down * height
    left = np.cross(up, (0, 0, 1))
    left /= np.linalg.norm(left)
    world_from_camera = np.eye(4)
    world_from_camera[:3, :3] = np.cross(left, up), left, up
    world_from_camera[2, 3] = height
    return Frame(color, depth, camera, world_from_camera)


CRS = "EPSG:32632"
ORIGIN = np.array([500_170.0, 5_400_190.0])  # metres, so that blocks straddle the borders of tiles
BLOCK = 110.0  # metres along the side of a block
ROAD = 10.0  # metres across a road
DENSITY = 16  # points a square metre
PAINT = {"red": (175, 30, 35), "blue": (35, 70, 170), "white": (238, 238, 235), "black": (22, 22, 25)}
_ROOFS = ((150, 70, 50), (95, 98, 102), (200, 200, 195))
_GRASS = (92, 128, 70)  # RGB
_ASPHALT = (105, 105, 108)
_NAMES = ("Alder Clinic", "Tern Depot", "Heron School", "Larch Library")


@dataclass
class Town:
    """Square blocks, each with a hall and its car park, a row of houses, trees, a pole and a pond."""

    seed: int = 0
    blocks: int = 1  # along each side
    objects: list[SceneObject] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self._yaw = float(np.random.default_rng(self.seed).uniform(-0.5, 0.5))
        self._by_block = [self._build(block) for block in range(self.blocks**2)]

    def write(self, folder: Path) -> tuple[Path, Path]:
        """Write the survey and the landmarks, and return their paths."""
        import laspy
        import pyproj

        header = laspy.LasHeader(point_format=7, version="1.4")
        header.offsets, header.scales = np.array([*ORIGIN, 0]), np.full(3, 0.01)
        header.add_crs(pyproj.CRS(CRS))
        with laspy.open(folder / "town.laz", "w", header=header) as file:
            for xyz, color, intensity in self._survey():
                record = laspy.ScaleAwarePointRecord.zeros(len(xyz), header=header)
                record.x, record.y, record.z, record.red, record.green, record.blue = *xyz.T, *(257 * color.T)
                record.intensity = intensity
                file.write_points(record)
        points = [
            {
                "type": "Feature",
                "properties": {"name": o.name},
                "geometry": {"type": "Point", "coordinates": o.box.center[:2].tolist()},
            }
            for o in self.objects
            if o.name
        ]
        crs = {"type": "name", "properties": {"name": CRS}}
        (folder / "landmarks.geojson").write_text(
            json.dumps({"type": "FeatureCollection", "crs": crs, "features": points})
        )
        return folder / "town.laz", folder / "landmarks.geojson"

    def _world(self, block: int, xy: Array) -> Array:
        """Turn metres within a block into the town's coordinates."""
        turned = (xy @ (1, 1j) + BLOCK * complex(*divmod(block, self.blocks))) * np.exp(1j * self._yaw)
        return np.stack([turned.real, turned.imag], -1) + ORIGIN

    def _build(self, block: int) -> list[SceneObject]:
        rng, first = np.random.default_rng([self.seed, block]), len(self.objects)

        def add(
            label: str, x: float, y: float, size: tuple[float, ...], color: tuple[int, int, int], name: str = ""
        ) -> None:
            place = self._world(block, np.array([x, y]))
            box = Boxes.of((*place, _terrain(place) + size[2] / 2), size, self._yaw)
            self.objects.append(
                SceneObject(len(self.objects), label, box, box.bounds, 1, vocabulary().category_of(label), name, color)
            )

        add("parking lot", 42, 32, (44, 28, 0), _ASPHALT)
        add("lake", 88, 32, (22, 26, 0), (60, 85, 105))
        lap, index = divmod(block, len(_NAMES))
        name = f"{_NAMES[index]} {lap + 1}" if lap else _NAMES[index]
        add("building", 42, 62, (rng.uniform(30, 44), 18, rng.uniform(8, 18)), _ROOFS[1 + block % 2], name)
        for y, count in ((25, 9), (39, 6)):
            for bay in range(count):
                add("car", 27 + 3.2 * bay, y, (1.8, 4.4, 1.5), list(PAINT.values())[rng.integers(len(PAINT))])
        for index in range(4):
            add("house", 24 + 21 * index, 97, (12, 9, rng.uniform(6.5, 8)), _ROOFS[rng.integers(len(_ROOFS))])
            add("tree", 76 + 24 * (index % 2), 56 + 20 * (index // 2), (8, 8, rng.uniform(8, 15)), (50, 95, 45))
        add("pole", 14, 14, (0.5, 0.5, 7), (150, 150, 150))
        return self.objects[first:]

    def _survey(self) -> Iterator[tuple[Array, Array, Array]]:
        """Yield each block's points, colours and intensities."""
        for block, objects in enumerate(self._by_block):
            rng = np.random.default_rng([self.seed, block, 1])
            local = rng.uniform(0, BLOCK, (int(DENSITY * BLOCK**2), 2))
            xy, paved = self._world(block, local), local.min(1) < ROAD
            z, color, kept = _terrain(xy), np.where(paved[:, None], _ASPHALT, _GRASS), np.ones(len(xy), bool)
            intensity = np.where(paved, 40, 160)
            for thing in objects:
                share = np.abs(thing.box.to_local(xy)) / (thing.box.size[:2] / 2)  # 1 at its edge
                radius = np.linalg.norm(share, axis=1) if thing.label in ("tree", "lake") else share.max(1)
                on = np.flatnonzero((radius < 1) & (rng.random(len(xy)) < (0.8 if thing.label == "tree" else 2)))
                color[on], intensity[on], kept[on] = thing.color, 40, thing.label != "lake"
                if thing.box.size[2]:
                    z[on] = thing.box.top - _dip(thing, share[on], radius[on], rng)
            noisy = np.clip(color + rng.normal(0, 4, color.shape), 0, 255).astype(np.uint16)
            yield np.column_stack([xy, z + rng.normal(0, 0.02, len(z))])[kept], noisy[kept], intensity[kept]


def _terrain(xy: Array) -> Array:
    east, north = np.moveaxis(xy - ORIGIN, -1, 0)
    return np.asarray(240 + 0.015 * east + 1.5 * np.sin(north / 70))


def _dip(thing: SceneObject, share: Array, radius: Array, rng: np.random.Generator) -> Array:
    """Return how far below its top the surface of a thing lies."""
    if thing.label == "tree":
        return np.asarray(0.4 * thing.box.size[2] * radius**2 + rng.exponential(0.8, len(radius)))
    if thing.label == "car":
        return np.asarray(0.5 * np.clip(4 * share[:, 1] - 2, 0, 1))
    return 2.5 * share[:, 1] if thing.label == "house" else np.zeros(len(share))
