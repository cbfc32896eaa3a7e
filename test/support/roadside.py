"""A synthetic street with known truth, and a LiDAR and a camera that cast rays into it."""

from dataclasses import dataclass, replace

import numpy as np

from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.scene.model.sensor_data import Frame, Points

GRADE = 0.06  # the road climbs along x from x = 10
MOUNT = 1.9
CAMERA = Camera(480, 320, 300, 300, 239.5, 159.5)
LIDAR_FROM_CAMERA = np.array([[0, 0, 1, 0.4], [-1, 0, 0, 0], [0, -1, 0, -0.3], [0, 0, 0, 1.0]])
RED, BLUE, GREY, GREEN = (190, 25, 30), (30, 60, 190), (130, 130, 130), (50, 110, 45)


def ground(x):
    return GRADE * np.maximum(np.asarray(x) - 10, 0)


@dataclass(frozen=True)
class Thing:
    label: str
    x: float
    y: float
    size: tuple
    yaw: float = 0.0
    color: tuple = GREY

    @property
    def box(self):
        return Boxes.of((self.x, self.y, ground(self.x) + self.size[2] / 2), self.size, self.yaw)

    def part(self, size, bottom):
        return Boxes.of((self.x, self.y, ground(self.x) + bottom + size[2] / 2), size, self.yaw)

    @property
    def parts(self):
        """Boxes, each with the metres that a ray may go into it."""
        length, width, height = self.size
        if self.label == "car":
            cabin = self.part((0.55 * length, 0.85 * width, height - 0.9), 0.9)
            return [(self.part((length, width, 0.7), 0.2), 0), (cabin, 0)]
        if self.label == "tree":
            return [(self.part((0.3, 0.3, 3), 0), 0), (self.part((length, width, height - 2.8), 2.8), 1.5)]
        sunk = self.part((length, width, height + 2), -2)
        return [(sunk, 0.6 * (self.label == "bush"))]


STREET = [
    Thing("car", 9, 4, (4.4, 1.8, 1.5), color=RED),
    Thing("car", 22, -4, (4.4, 1.8, 1.5), color=BLUE),
    Thing("car", -14, -4.5, (4.2, 1.8, 1.45), 0.5),
    Thing("van", -12, 5, (5.2, 2, 2.3)),
    Thing("truck", 33, 5, (7.5, 2.4, 3.2)),
    Thing("person", 5, -6, (0.5, 0.35, 1.75)),
    Thing("pole", 13, -7, (0.2, 0.2, 5)),
    Thing("tree", 17, 10, (4.5, 4.5, 7), color=GREEN),
    Thing("bush", -4, -8, (2, 1.6, 1.2), color=GREEN),
    Thing("fence", -8, -12, (24, 0.1, 1.6)),
    Thing("building", -5, 21, (30, 10, 10)),
]


def moved(things, index, x):
    return [replace(thing, x=x) if i == index else thing for i, thing in enumerate(things)]


def lidar_pose(x, y=0.0, yaw=0.0):
    pose = np.eye(4)
    pose[:2, :2] = [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]
    pose[:3, 3] = x, y, ground(x) + MOUNT
    return pose


def cast(things, origin, rays, random):
    """The range along each (N, 3) ray, infinite for a miss, and the colour there."""
    with np.errstate(divide="ignore", invalid="ignore"):
        level, climb = -origin[2] / rays[:, 2], (GRADE * (origin[0] - 10) - origin[2]) / (rays @ (-GRADE, 0, 1))
        ranges = np.minimum(np.where(level > 0, level, np.inf), np.where(climb > 0, climb, np.inf))
        colors = np.where(np.isfinite(ranges)[:, None], (70, 70, 70), (200, 220, 240)).astype(np.uint8)
        for thing in things:
            for box, depth in thing.parts:
                axes, offset = np.eye(3), box.center - origin
                axes[:2, :2] = box.axes
                near = np.flatnonzero(rays @ offset > np.sqrt(max(offset @ offset - box.span**2 / 4, 0)) - 1e-3)
                near = near if offset @ offset > box.span**2 / 4 else np.arange(len(rays))
                ends = (axes @ offset + np.array([-0.5, 0.5])[:, None, None] * box.size) / (rays[near] @ axes.T)
                enter, leave = ends.min(0).max(1), ends.max(0).min(1)
                enter = enter + depth * random.random(len(near))
                hit = (enter > 0) & (enter < leave) & (enter < ranges[near])
                ranges[near[hit]], colors[near[hit]] = enter[hit], thing.color
    return ranges, colors


def sweep(things, pose, seed=0, beams=32):
    """Points in the sensor's frame, with 1 cm of noise."""
    random = np.random.default_rng(seed)
    up, around = np.meshgrid(np.radians(np.linspace(-18, 13, beams)), np.radians(np.arange(0, 360, 0.3)))
    rays = np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)], -1).reshape(-1, 3)
    ranges = cast(things, pose[:3, 3], rays @ pose[:3, :3].T, random)[0] + random.normal(0, 0.01, len(rays))
    return Points(rays[ranges < 100] * ranges[ranges < 100, None])


def picture(things, pose, stamp_ns=0):
    """From the camera at `pose`, with no depth."""
    shape = CAMERA.height, CAMERA.width
    rays = CAMERA.unproject(np.ones(shape)).reshape(-1, 3) @ pose[:3, :3].T
    colors = cast(things, pose[:3, 3], rays / np.linalg.norm(rays, axis=1)[:, None], np.random.default_rng(0))[1]
    return Frame(colors.reshape(*shape, 3), np.zeros(shape, np.float32), CAMERA, pose, stamp_ns)
