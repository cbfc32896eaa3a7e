"""A synthetic room, ray-cast from any pose, whose boxes are known exactly."""

import json

import numpy as np
from PIL import Image

from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.geometry.camera import Camera
from cityvg_ros.scene.model.sensor_data import Frame, Points

CAMERA = Camera(320, 240, 260.0, 260.0, 159.5, 119.5)
THINGS = {
    "red": (Boxes.of((2.5, 0.7, 0.3), (0.7, 0.4, 0.6), 0.5), (200, 30, 30)),
    "blue": (Boxes.of((2.8, -0.7, 0.45), (0.5, 0.5, 0.9), 0.0), (30, 50, 200)),
}
LONG = {"green": (Boxes.of((2.0, 0.0, 0.25), (0.5, 4.0, 0.5), 0.0), (30, 160, 50))}


def look(position, target):
    forward = np.subtract(target, position) / np.linalg.norm(np.subtract(target, position))
    right = np.cross(forward, (0, 0, 1))
    right /= np.linalg.norm(right)
    pose = np.eye(4)
    pose[:3] = np.column_stack([right, np.cross(forward, right), forward, position])
    return pose


def cast(origin, rays, things=THINGS):
    """The multiple of each (..., 3) ray at which it hits, and the colour there."""
    depth = _crossings(Boxes.of((1, 0, 1.4), (8, 9, 2.8)), origin, rays)[1]
    color = np.where((origin[2] + depth * rays[..., 2] < 0.01)[..., None], (150, 120, 90), (215, 215, 210))
    for box, paint in things.values():
        enter, leave = _crossings(box, origin, rays)
        hit = (enter < leave) & (enter > 0) & (enter < depth)
        depth[hit], color[hit] = enter[hit], paint
    return depth, color


def sweep(place, things=THINGS):
    """One turn of a level LiDAR with 32 beams and 1 cm of noise: its points about it, and its pose."""
    up, around = np.meshgrid(np.radians(np.linspace(-22.5, 22.5, 32)), np.radians(np.arange(0, 360, 0.4)))
    rays = np.stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)], -1).reshape(-1, 3)
    pose, ranges = np.eye(4), cast(np.array(place), rays, things)[0]
    pose[:3, 3] = place
    return Points(rays * (ranges + np.random.default_rng(0).normal(0, 0.01, len(rays)))[:, None]), pose


def render(pose, things=THINGS, stamp_ns=0, offset=(0, 0, 0)):
    """`offset` moves the whole world, camera included."""
    rays = CAMERA.unproject(np.ones((CAMERA.height, CAMERA.width))) @ pose[:3, :3].T
    depth, color = cast(pose[:3, 3], rays, things)
    noise = np.random.default_rng(0)
    color = np.clip(color + noise.normal(0, 2, color.shape), 0, 255).astype(np.uint8)
    moved = pose.copy()
    moved[:3, 3] += offset
    return Frame(color, (depth + noise.normal(0, 0.002, depth.shape)).astype(np.float32), CAMERA, moved, stamp_ns)


def orbit(count=5, **options):
    places = [(2.6 - 2.3 * np.cos(angle), 2.3 * np.sin(angle), 1.4) for angle in np.linspace(-0.9, 0.9, count)]
    return [render(look(place, (2.6, 0, 0.3)), stamp_ns=(i + 1) * 10**9, **options) for i, place in enumerate(places)]


def write_capture(folder, frames):
    """As a nerfstudio capture."""
    folder.mkdir(exist_ok=True)
    shots = []
    for i, frame in enumerate(frames):
        Image.fromarray(frame.color).save(folder / f"{i}.png")
        Image.fromarray(np.round(frame.depth * 1000).astype(np.uint16)).save(folder / f"{i}-depth.png")
        matrix = (frame.world_from_camera * (1, -1, -1, 1)).tolist()
        shots.append({"file_path": f"{i}.png", "depth_file_path": f"{i}-depth.png", "transform_matrix": matrix})
    c = frames[0].camera
    lens = {"fl_x": c.fx, "fl_y": c.fy, "cx": c.cx, "cy": c.cy, "w": c.width, "h": c.height}
    (folder / "transforms.json").write_text(json.dumps(lens | {"frames": shots}))
    return folder / "transforms.json"


def _crossings(box, origin, rays):
    turn = np.eye(3)
    turn[:2, :2] = box.axes
    start, direction = turn @ (origin - box.center), rays @ turn.T + 1e-12
    near, far = (-box.size / 2 - start) / direction, (box.size / 2 - start) / direction
    return np.minimum(near, far).max(-1), np.maximum(near, far).min(-1)
