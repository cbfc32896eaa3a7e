"""Copies a rendered nerfstudio capture with a real camera's faults: blur, noise, holes in depth and shaky poses.

python benchmarks/degrade.py TOUR COPY
"""

import json
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

BLUR = (0.5, 1.6)  # pixels, between which each picture's is drawn
GAIN = (0.7, 1.15)  # of its brightness, likewise
NOISE = 4  # grey levels
DEPTH_NOISE = 0.004  # share of the depth
MAX_DEPTH = 5000  # millimetres
DARK = 35  # grey level under which a surface returns no depth
HOLES = 0.12  # share of the pixels that lose theirs in blotches
SHAKE = 0.008, 0.004  # metres and radians


def degrade(folder, frame, rng):
    color_file, depth_file = (str(folder / frame[key]) for key in ("file_path", "depth_file_path"))
    color, depth = cv2.imread(color_file), cv2.imread(depth_file, cv2.IMREAD_UNCHANGED)
    blotches = cv2.resize(rng.random((15, 20)), depth.shape[::-1], interpolation=cv2.INTER_CUBIC)
    is_dark = cv2.resize(color, depth.shape[::-1]).mean(2) < DARK
    is_kept = (blotches > np.quantile(blotches, HOLES)) & ~is_dark & (depth < MAX_DEPTH)
    cv2.imwrite(depth_file, (is_kept * depth * rng.normal(1, DEPTH_NOISE, depth.shape)).astype(np.uint16))
    color = cv2.GaussianBlur(color, (0, 0), rng.uniform(*BLUR)) * rng.uniform(*GAIN)
    cv2.imwrite(color_file, rng.normal(color, NOISE).clip(0, 255).astype(np.uint8))
    pose = np.array(frame["transform_matrix"])
    pose[:3, 3] += rng.normal(0, SHAKE[0], 3)
    pose[:3, :3] = Rotation.from_rotvec(rng.normal(0, SHAKE[1], 3)).as_matrix() @ pose[:3, :3]
    frame["transform_matrix"] = pose.tolist()


if __name__ == "__main__":
    copy, generator = Path(shutil.copytree(*sys.argv[1:])), np.random.default_rng(0)
    document = json.loads((copy / "transforms.json").read_text())
    for each in document["frames"]:
        degrade(copy, each, generator)
    (copy / "transforms.json").write_text(json.dumps(document))
