"""The true objects that each segmenter's masks recover in ten frames, as recovery.py counts them, and its cost."""

import time

from common import arguments
from recovery import few, ours, recovered, true_bounds

from cityvg_ros.io.sources import open_source
from cityvg_ros.mapping.segmentation.geometric_segmenter import GeometricSegmenter
from cityvg_ros.mapping.segmentation.perception import Perception
from cityvg_ros.mapping.segmentation.sam_segmenter import SamSegmenter

SAMS = ("facebook/sam2.1-hiera-tiny", "facebook/sam-vit-base")

capture, config = arguments(__doc__)
truth, frames, model = true_bounds(capture), few(list(open_source(capture))), Perception.of(config).model
for name in ("geometric", *SAMS):
    perception = Perception(model, SamSegmenter(name, config.device) if name in SAMS else GeometricSegmenter())
    keyframes, started = [ours(frames[0], perception, config)], time.process_time()
    keyframes += [ours(frame, perception, config) for frame in frames[1:]]
    seconds = (time.process_time() - started) / (len(frames) - 1)
    found, masks = recovered(keyframes, truth).sum(), sum(len(each.masks) for each in keyframes) / len(frames)
    print(f"{name}: {found} of {len(truth)}; {masks:.0f} masks and {seconds:.2f} s of CPU time a frame", flush=True)
