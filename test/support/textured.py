"""The synthetic room with a pattern fixed to its surfaces, so that stereo can match it, and ways to save it."""

import json
import struct
from dataclasses import replace

import cv2
import numpy as np
from PIL import Image
from room import look, render, write_capture

from cityvg_ros.geometry.transforms import apply, invert, quaternion_of
from cityvg_ros.scene.model.sensor_data import Frame


def textured(count=6, width=160):
    frames = []
    for i, angle in enumerate(np.linspace(-0.35, 0.35, count)):
        frame = render(look((2.6 - 2.3 * np.cos(angle), 2.3 * np.sin(angle), 1.4), (2.6, 0, 0.3)))
        points = apply(frame.world_from_camera, frame.camera.unproject(frame.depth))
        pattern = np.sin(points @ np.random.default_rng(1).normal(0, 16, (3, 12))).sum(-1, keepdims=True)
        color, size = (frame.color * (0.8 + 0.06 * pattern)).clip(0, 255).astype(np.uint8), (width, width * 3 // 4)
        color = cv2.resize(color, size, interpolation=cv2.INTER_AREA)
        depth = cv2.resize(frame.depth, size, interpolation=cv2.INTER_NEAREST_EXACT)
        frames.append(Frame(color, depth, frame.camera.resized(*size), frame.world_from_camera, (i + 1) * 10**9))
    return frames


def write_colour_capture(folder, frames, with_depth=()):
    path = write_capture(folder, frames)
    document = json.loads(path.read_text())
    for i, entry in enumerate(document["frames"]):
        if i not in with_depth:
            del entry["depth_file_path"]
    path.write_text(json.dumps(document))
    return path


def moved(frames, rotation=None, scale=1.0):
    """Into a world that is turned, and has another unit."""
    poses = np.array([frame.world_from_camera for frame in frames])
    poses[:, :3] = (np.eye(3) if rotation is None else rotation) @ poses[:, :3]
    poses[:, :3, 3] *= scale
    return [replace(frame, world_from_camera=pose) for frame, pose in zip(frames, poses, strict=True)]


def write_colmap(folder, frames, suffix=".txt", shrunk=1):
    """The calibration is for images `shrunk` times the size of those that are saved."""
    model, c = folder / "sparse" / "0", frames[0].camera
    model.mkdir(parents=True)
    (folder / "images").mkdir()
    size, lens = (shrunk * c.width, shrunk * c.height), [shrunk * v for v in (c.fx, c.fy, c.cx + 0.5, c.cy + 0.5)]
    text, binary = ["# Image list"], [struct.pack("<Q", len(frames))]
    for i, frame in reversed(list(enumerate(frames))):
        Image.fromarray(frame.color).save(folder / "images" / (name := f"frame {i:02}.png"))
        view = invert(frame.world_from_camera)
        pose = [*np.roll(quaternion_of(view), 1).tolist(), *view[:3, 3].tolist()]
        text += [" ".join(map(str, [i + 1, *pose, 7, name])), "1.5 2.5 -1 " * (i % 3)]
        binary += [struct.pack("<I7dI", i + 1, *pose, 7), name.encode(), struct.pack("<xQ", i), bytes(24 * i)]
    if suffix == ".txt":
        (model / "cameras.txt").write_text(" ".join(map(str, ["# Camera list\n7 PINHOLE", *size, *lens])) + "\n")
        (model / "images.txt").write_text("\n".join(text) + "\n")
    else:
        (model / "cameras.bin").write_bytes(struct.pack("<QIiQQ4d", 1, 7, 1, *size, *lens))
        (model / "images.bin").write_bytes(b"".join(binary))
    return model
