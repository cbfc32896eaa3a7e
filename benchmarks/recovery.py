"""Which of a capture's true objects the stock SAM generator's masks recover, and how many of those ours do.

Both get the same few frames, and then ours get all. A mask recovers an object if the bounds of its points match the
true box as `cityvg eval` would have it. The folder needs a truth.json. Nothing is timed, so the stock networks may run
in half precision.
"""

import cv2
import numpy as np
import torch
from common import arguments
from stock import stock_generator, stock_masks

from cityvg_ros import pipeline
from cityvg_ros.config import Config, flatten
from cityvg_ros.geometry.boxes import bounds_iou, grown
from cityvg_ros.io.sources import open_source
from cityvg_ros.mapping.rgbd.box_fitting import measure
from cityvg_ros.mapping.rgbd.visibility import View
from cityvg_ros.mapping.segmentation.perception import Perception
from cityvg_ros.mapping.segmentation.surface import Surface
from cityvg_ros.models.runtime import pick_precision
from cityvg_ros.pipeline.evaluate_queries import LOOSE_MARGIN
from cityvg_ros.scene.model.sensor_data import Keyframe, Masks

FRAMES = 10


def recovered(keyframe):
    view = View(keyframe)
    bounds = measure([[(view, mask)] for mask in np.flatnonzero(view.placed)]).bounds
    return bounds_iou(grown(bounds, LOOSE_MARGIN)[:, None], truth).max(0, initial=0) >= 0.25


def ours(frame, perception):
    surface, found, *_ = perception.perceive(frame, config.mapping.max_depth)
    return Keyframe(surface.camera, frame.world_from_camera, 0, found.depth, found.masks, None)


def theirs(frame):
    """With the sensor's own depth, as the papers lift them."""
    surface = Surface.of(frame, config.mapping.max_depth)
    height, width = surface.depth.shape
    with torch.autocast(generator.predictor.device.type, torch.bfloat16, is_halved):
        masks = stock_masks(generator, frame)
    small = [cv2.resize(mask.astype(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST) for mask in masks]
    superpixels = np.arange(height * width, dtype=np.uint16).reshape(height, width)
    known = Masks(superpixels, np.reshape(small, (len(small), -1)) > 0)
    return Keyframe(surface.camera, frame.world_from_camera, 0, surface.depth, known, None)


capture, config = arguments(__doc__)
truth = grown(pipeline.open_scene(capture / "truth.json").scene.bounds, LOOSE_MARGIN)
frames, generator = list(open_source(capture)), stock_generator(config)
settings = flatten(config.model_dump())
perceptions = {name: Perception.of(Config.of(settings | {"mapping.segmenter": name})) for name in ("geometric", "sam")}
is_halved = pick_precision(generator.predictor.device.type) == torch.bfloat16
generator.predictor.model.mask_decoder.register_forward_hook(lambda _, __, outputs: [x.float() for x in outputs])
sets = {name: np.zeros(len(truth), bool) for name in ("stock", *perceptions)}
for index in np.linspace(0, len(frames), FRAMES + 2).astype(int)[1:-1]:
    frame = frames[index]
    for name, perception in perceptions.items():
        sets[name] |= recovered(ours(frame, perception))
    sets["stock"] |= recovered(theirs(frame))
    print(f"to frame {index}:", {name: np.flatnonzero(has).tolist() for name, has in sets.items()}, flush=True)
sets["geometric, all frames"] = np.any([recovered(ours(frame, perceptions["geometric"])) for frame in frames], 0)
for name in list(sets)[1:]:
    both = (sets[name] & sets["stock"]).sum()
    print(f"{name}: {sets[name].sum()} of {len(truth)}, and {both} of the stock generator's {sets['stock'].sum()}")
