"""What the benchmarks share."""

import argparse
import os
import platform
import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.io.sources import open_source
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.mapping.builder.networks import Networks
from cityvg_ros.mapping.rgbd.mapper import PREFETCHED
from cityvg_ros.models.runtime import pick_device, pick_precision


def arguments(description):
    """The capture's folder, and the settings."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("capture", type=Path, help="a folder with transforms.json and queries.jsonl")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    config = Config.of(dict(setting.split("=", 1) for setting in options.set))
    device = pick_device(config.device)
    print(f"{platform.machine()}, {os.cpu_count()} cores, networks on {device} in {pick_precision(device)}", flush=True)
    return options.capture, config


def vga_frames(capture):
    """The capture's frames, stretched to 640x480."""
    return [
        replace(
            frame,
            color=cv2.resize(frame.color, (640, 480)),
            depth=cv2.resize(frame.depth, (640, 480), interpolation=cv2.INTER_NEAREST),
            camera=frame.camera.resized(640, 480),
        )
        for frame in open_source(capture)
    ]


def builder_of(file, config, perception, is_live=False):
    return MapBuilder(file, config, Networks(config, perception), is_live=is_live)


def as_the_node_maps(builder, frames):
    """Feed a live builder so that its queue is never empty, and return the number of new keyframes."""
    before = builder.counts["new_keyframes"]
    for frame in frames:
        builder.offer(frame)
        while len(builder.queue) > PREFETCHED:
            builder.step()
    while builder.queue:
        builder.step()
    return builder.counts["new_keyframes"] - before


def outline(box, frame):
    """The true box in a view; None unless its centre is in the picture, and the sensor saw nothing before it there."""
    local = apply(invert(frame.world_from_camera), np.vstack([box.center, box.corners]))
    if (local[:, 2] < 0.1).any():
        return None
    pixels = frame.camera.project(local)
    u, v = pixels[0].round().astype(int)
    if not (0 <= u < frame.camera.width and 0 <= v < frame.camera.height) or 0 < frame.depth[v, u] < local[:, 2].min():
        return None
    return cv2.convexHull(pixels[1:].astype(np.float32))


def spread(seconds):
    median, p95 = np.percentile(np.multiply(seconds, 1000), [50, 95])
    return f"median {median:.1f} ms, p95 {p95:.1f} ms, n={len(seconds)}"


def resident_megabytes(pid="self"):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6
