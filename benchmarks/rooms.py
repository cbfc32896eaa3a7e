"""Seeded synthetic rooms of boxes, seen by a noisy camera that drives a circle."""

from dataclasses import replace

import numpy as np
from room import look, render
from scipy.spatial.transform import Rotation

from cityvg_ros.geometry.boxes import Boxes, bounds_iou
from cityvg_ros.pipeline.read_map import load_scene

MIDDLE = np.array([1.0, 0, 0])
SECOND = 10**9


def furnished(seed, count=12):
    """Boxes from 0.25 to 1 m around the middle; every third is a table with a thing of 0.12 to 0.3 m on it."""
    rng, things = np.random.default_rng(seed), {}
    for i in range(count):
        angle, size = 2 * np.pi * (i + rng.uniform(-0.1, 0.1)) / count, rng.uniform(0.25, (0.7, 0.7, 1))
        size = np.array([0.8, 0.7, 0.6]) if i % 3 == 0 else size
        center = MIDDLE + rng.uniform(2.4, 3.1) * heading(angle) + (0, 0, size[2] / 2)
        things[f"box{i}"] = Boxes.of(center, size, rng.uniform(0, np.pi)), rng.integers(20, 235, 3)
        if i % 3 == 0:
            small = rng.uniform(0.12, 0.3, 3)
            top = center + np.array([0, 0, (size[2] + small[2]) / 2])
            things[f"small{i}"] = Boxes.of(top, small, rng.uniform(0, np.pi)), rng.integers(20, 235, 3)
    return things


def heading(angle):
    return np.array([np.cos(angle), np.sin(angle), 0])


def lap(things, count=24, number=0, phase=0.0, noise=1.0):
    """Looking outward. Depth is off by 2 mm times its square, and poses by 1 cm and 0.2 degrees, times `noise`."""
    rng = np.random.default_rng(number)
    for i in range(count):
        out = heading(2 * np.pi * (i + phase) / count)
        pose = look(MIDDLE + 0.5 * out + (0, 0, 1.3), MIDDLE + 2.8 * out + (0, 0, 0.4))
        frame = render(pose, things, (1 + number * count + i) * SECOND)
        depth = frame.depth + noise * 0.002 * frame.depth**2 * rng.normal(size=frame.depth.shape)
        believed = pose.copy()
        believed[:3, :3] = Rotation.from_rotvec(noise * rng.normal(0, 0.0035, 3)).as_matrix() @ pose[:3, :3]
        believed[:3, 3] += noise * rng.normal(0, 0.01, 3)
        yield replace(frame, depth=depth.astype(np.float32), world_from_camera=believed)


def load_hypotheses(path):
    """Read a map with the camera's hypotheses in the place of its things, to judge the mapper without the graph."""
    scene = load_scene(path)
    return replace(scene, objects=scene.hypotheses)


def matches(scene, box, least=0.4):
    """The ids of the objects that are about this box, best first."""
    iou = bounds_iou(scene.bounds, box.bounds)
    return [scene.objects[row].id for row in np.argsort(-iou) if iou[row] > least]


def strays(scene, things, margin=0.15):
    """The objects, other than pieces of the walls and floor, that reach beyond the things which they touch."""
    truth = np.array([box.bounds for box, _ in things.values()])

    def is_stray(thing):
        low, high = thing.bounds
        if high[2] < 0.1 or (np.abs(thing.bounds[:, :2] - MIDDLE[:2]).max(0) > (3.85, 4.35)).any():
            return False
        near = truth[((truth[:, 0] < high) & (truth[:, 1] > low)).all(1)]
        return not len(near) or max((near[:, 0].min(0) - low).max(), (high - near[:, 1].max(0)).max()) > margin

    return list(filter(is_stray, scene.objects))
