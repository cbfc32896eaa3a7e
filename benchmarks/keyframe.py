"""A keyframe with its masks and embeddings, against the papers' front end on the same machine and networks.

The baseline is segment-anything's own generator with its default 32x32 prompts, then one embedding per mask.
It needs `pip install -e '.[benchmarks]'`, and takes minutes on a CPU.
"""

import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import arguments, as_the_node_maps, builder_of
from stock import stock_generator, stock_keyframe

from cityvg_ros.io.sources import open_source
from cityvg_ros.mapping.builder.networks import warm_perception
from cityvg_ros.mapping.builder.recordings import CLOSE_UP_BATCH
from cityvg_ros.models.runtime import pick_device
from cityvg_ros.scene.storage.database import MapFile

BASELINE_FRAMES = 2

capture, config = arguments(__doc__)
perception, frames = warm_perception(config), list(open_source(capture))
with TemporaryDirectory() as folder, closing(MapFile(Path(folder, "map"))) as file:
    builder, started = builder_of(file, config, perception, is_live=True), time.perf_counter()
    keyframes = as_the_node_maps(builder, frames)
    live = (time.perf_counter() - started) / keyframes
    while builder.backlog:
        builder.embed_close_ups(CLOSE_UP_BATCH)
    close_ups = builder.counts["close_ups"]
    ours = (time.perf_counter() - started) / keyframes
print(f"{perception.segmenter.name}: {1000 * ours:.0f} ms a keyframe with its {close_ups / keyframes:.1f} close-ups")
print(f"of which {1000 * live:.0f} ms are needed before the next keyframe; n={keyframes}", flush=True)

generator, seconds = stock_generator(config), []
if pick_device(config.device) != "cpu":
    stock_keyframe(generator, perception.model, frames[0])  # the first call on a GPU is slow
for index in np.linspace(0, len(frames), BASELINE_FRAMES + 2).astype(int)[1:-1]:
    took, masks = stock_keyframe(generator, perception.model, frames[index])
    seconds.append(took)
    print(f"stock SAM and embeddings, frame {index}: {took:.2f} s, {masks} masks", flush=True)
print(f"ratio: {np.mean(seconds) / ours:.0f}x")
