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


def true_bounds(capture):
    return grown(pipeline.open_scene(capture / "truth.json").scene.bounds, LOOSE_MARGIN)


def few(frames):
    return [frames[index] for index in np.linspace(0, len(frames), FRAMES + 2).astype(int)[1:-1]]


def recovered(keyframes, truth):
    """Say for each true object whether a mask of some keyframe recovers it."""
    found = np.zeros(len(truth), bool)
    for view in map(View, keyframes):
        bounds = measure([[(view, mask)] for mask in np.flatnonzero(view.placed)]).bounds
        found |= bounds_iou(grown(bounds, LOOSE_MARGIN)[:, None], truth).max(0, initial=0) >= 0.25
    return found


def ours(frame, perception, config):
    surface, found, *_ = perception.perceive(frame, config.mapping.max_depth)
    return Keyframe(surface.camera, frame.world_from_camera, 0, found.depth, found.masks, None)


def theirs(frame, generator, config):
    """With the sensor's own depth, as the papers lift them."""
    surface, device = Surface.of(frame, config.mapping.max_depth), generator.predictor.device.type
    height, width = surface.depth.shape
    with torch.autocast(device, torch.bfloat16, pick_precision(device) == torch.bfloat16):
        masks = stock_masks(generator, frame)
    small = [cv2.resize(mask.astype(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST) for mask in masks]
    superpixels = np.arange(height * width, dtype=np.uint16).reshape(height, width)
    known = Masks(superpixels, np.reshape(small, (len(small), -1)) > 0)
    return Keyframe(surface.camera, frame.world_from_camera, 0, surface.depth, known, None)


def main():
    capture, config = arguments(__doc__)
    truth, frames, generator = true_bounds(capture), list(open_source(capture)), stock_generator(config)
    generator.predictor.model.mask_decoder.register_forward_hook(lambda _, __, outputs: [x.float() for x in outputs])
    stock = recovered((theirs(frame, generator, config) for frame in few(frames)), truth)
    for segmenter, shown in (("geometric", few(frames)), ("sam", few(frames)), ("geometric", frames)):
        perception = Perception.of(Config.of(flatten(config.model_dump()) | {"mapping.segmenter": segmenter}))
        found = recovered((ours(frame, perception, config) for frame in shown), truth)
        both = f"{(found & stock).sum()} of the stock generator's {stock.sum()}"
        print(f"{segmenter}, {len(shown)} frames: {found.sum()} of {len(truth)}, and {both}", flush=True)


if __name__ == "__main__":
    main()
