"""Whether a map's cost follows the size of a place, and not the time spent there.

    python benchmarks/growth.py tours CAPTURE...    maps each in turn into one file
    python benchmarks/growth.py month               a synthetic room that changes every hour, for 30 days
    python benchmarks/growth.py rooms CAPTURE       maps it 30 times side by side, and opens the map again

Embeddings are a random projection of colour, so that this takes minutes. It exits with 1 if the month is not flat.
"""

import argparse
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from common import resident_megabytes
from room import look, render
from rooms import MIDDLE, SECOND, furnished, heading

from cityvg_ros.config import Config
from cityvg_ros.geometry.arrays import unit
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.io.sources import open_source
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.mapping.builder.networks import Networks
from cityvg_ros.mapping.builder.recordings import map_frames
from cityvg_ros.mapping.segmentation.geometric_segmenter import GeometricSegmenter
from cityvg_ros.mapping.segmentation.perception import Perception
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.scene.storage import object_store
from cityvg_ros.scene.storage.database import MapFile

CONFIG, MAX_GROWTH = Config(device="cpu"), 0.05


class ColorModel(ImageTextModel):
    """Has the real vocabulary, but embeds a picture by its colours alone."""

    def __init__(self):
        super().__init__(CONFIG.models.image_text, "cpu")
        self._waves = np.random.default_rng(0).normal(0, 0.02, (3, self.kinds.shape[1])).astype(np.float32)

    def embed_patches(self, image):
        return unit(np.cos(cv2.resize(image, (24, 18), interpolation=cv2.INTER_AREA) @ self._waves))

    def embed_crops(self, images, masks):
        colors = np.array([image[mask > 0].mean(0) for image, mask in zip(images, masks, strict=True)], np.float32)
        return unit(np.cos(colors @ self._waves))


def builder_of(file, **options):
    return MapBuilder(file, CONFIG, Networks(CONFIG, Perception(ColorModel(), GeometricSegmenter())), **options)


def state(builder):
    builder.file.checkpoint()
    sizes = builder.file.path.stat().st_size / 1e6, resident_megabytes()
    objects = object_store.count_objects(builder.file.connection)
    print(f"{builder.keyframes:5} keyframes, {objects:6} objects, {sizes[0]:6.1f} MB file, {sizes[1]:5.0f} MB resident")
    return sizes


def busy_room(steps, interval_ns):
    """A camera that stands at one of three places, in a room where two people and a box keep moving."""
    rng, fixed = np.random.default_rng(0), furnished(0)
    for step in range(steps):
        spots = [MIDDLE + rng.uniform(1.4, 2.2) * heading(rng.uniform(-0.9, 0.9)) for _ in range(3)]
        sizes = (0.4, 0.4, 1.7), (0.4, 0.4, 1.6), (0.4, 0.3, 0.3)
        moving = {
            f"visitor{i}": (Boxes.of(spot + np.array([0, 0, size[2] / 2]), size, 0.0), rng.integers(20, 235, 3))
            for i, (spot, size) in enumerate(zip(spots, sizes, strict=True))
        }
        place = MIDDLE + np.array([-0.5, 0.4 * rng.integers(-1, 2), 1.3]) + rng.normal(0, 0.05, 3)
        yield render(look(place, MIDDLE + np.array([2.8, 0, 0.4])), fixed | moving, (1 + step) * interval_ns)


def month(file, _):
    builder, sizes = builder_of(file, is_live=True), []
    for step, frame in enumerate(busy_room(30 * 24, 3600 * SECOND), 1):
        builder.add(frame)
        if not step % (3 * 24):
            print(f"day {step // 24:2}: {builder.counts['new_keyframes']:5} taken;", end=" ", flush=True)
            sizes.append(state(builder))
    return int((np.divide(sizes[-1], sizes[len(sizes) // 2 - 1]) > 1 + MAX_GROWTH).any())


def tours(file, captures):
    for capture in captures:
        builder = builder_of(file, is_confirmed=True)
        taken = map_frames(builder, lambda capture=capture: open_source(capture))
        print(f"{capture.name}: {taken:4} taken;", end=" ", flush=True)
        state(builder)


def rooms(file, captures):
    frames, shifts = list(open_source(captures[0])), np.zeros((30, 4, 4))
    shifts[:, :2, 3] = 30 * np.column_stack(np.divmod(np.arange(30), 6))
    builder = builder_of(file)
    map_frames(builder, lambda: (replace(f, world_from_camera=f.world_from_camera + s) for s in shifts for f in frames))
    state(builder)
    started = time.perf_counter()
    _ = MapBuilder(file, CONFIG, builder.networks).rgbd
    print(f"reopened for mapping in {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trial", choices=("tours", "month", "rooms"))
    parser.add_argument("captures", nargs="*", type=Path)
    options = parser.parse_args()
    with TemporaryDirectory() as folder, closing(MapFile(Path(folder, "map"))) as map_file:
        sys.exit({"tours": tours, "month": month, "rooms": rooms}[options.trial](map_file, options.captures))
