"""Time per 640x480 frame without networks: everything but the embeddings.

Every frame is made a keyframe. The capture is mapped five times, each in a place of its own, so that the map grows.
The last lap repeats the first lap's frames, which separates the size of the map from the content of a frame.
"""

import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import arguments, spread, vga_frames

from cityvg_ros.mapping.builder.networks import warm_perception
from cityvg_ros.mapping.rgbd.fusion import Fusion
from cityvg_ros.mapping.segmentation.perception import SegmentedFrame, rate_masks
from cityvg_ros.mapping.segmentation.surface import PatchEmbeddings, Surface
from cityvg_ros.scene.storage.database import MapFile

LAPS = 5

capture, config = arguments(__doc__)
perception, frames = warm_perception(config), vga_frames(capture)
model, segmenter = perception.model, perception.segmenter
embeddings = [model.embed_patches(frame.color) for frame in frames]
masking, fusing, masks = np.zeros((3, LAPS, len(frames)))
with TemporaryDirectory() as folder, closing(MapFile(Path(folder, "map"))) as file:
    fusion = Fusion(file, model.kinds, model.name)
    for lap in range(LAPS):
        for index, frame in enumerate(frames):
            pose = frame.world_from_camera.copy()
            pose[0, 3] += 40 * lap
            frame, started = replace(frame, world_from_camera=pose), time.perf_counter()
            surface, patches = (
                Surface.of(frame, config.mapping.max_depth),
                PatchEmbeddings(embeddings[index], model.kinds),
            )
            found = segmenter.segment(frame, surface, patches)
            ratings = rate_masks(surface, found.masks, patches, 1.0)
            masked = time.perf_counter()
            fusion.add_keyframe(frame, SegmentedFrame(surface, found, ratings, segmenter.name))
            masking[lap, index], fusing[lap, index] = masked - started, time.perf_counter() - masked
            masks[lap, index] = len(found.masks)
            # Untimed, and with the patch embeddings in place of crops, so that fusion has objects to keep up to date.
            if views := fusion.wanted_close_ups(10):
                fusion.add_close_ups(views, np.array([observation.embedding for _, observation in views]))

print(f"fusion:                 {1 / fusing.mean():.0f} frames/s; {spread(fusing.ravel())}")
print(
    f"with {segmenter.name} masks:   {1 / (masking + fusing).mean():.0f} frames/s; {spread((masking + fusing).ravel())}"
)
print(f"frames 6 to 15:         {spread(fusing[0, 5:15])}; {masks[0, 5:15].mean():.0f} masks")
print(f"the same, last lap:     {spread(fusing[-1, 5:15])}")
print(f"the last 10 of {fusing.size}:     {spread(fusing[-1, -10:])}; {masks[-1, -10:].mean():.0f} masks")
print("mean of each lap, ms:  ", (1000 * fusing.mean(1)).round(1).tolist())
