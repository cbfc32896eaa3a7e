"""Compares networks on the views of a capture's true things, so that no mask or rule is involved.

    python benchmarks/recognisers.py CAPTURE

An image-text model names a crop from the whole vocabulary. Its embeddings, and DINOv2's, also tell whether two crops
show one thing or two neighbours, as association must. DETR has to detect and name the thing in the whole frame.
"""

import itertools
import time
from typing import NamedTuple

import cv2
import numpy as np
import torch
from common import arguments, outline
from inventory import Truth
from scipy.stats import mannwhitneyu
from sentences import is_a
from transformers import AutoModel, AutoModelForObjectDetection

from cityvg_ros.geometry.boxes import Boxes, bounds_overlap, grown
from cityvg_ros.io.sources import open_source
from cityvg_ros.mapping.rgbd.track_store import crop
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.models.runtime import model_folder
from cityvg_ros.scene.model.vocabulary import vocabulary

IMAGE_TEXT = ("google/siglip2-base-patch16-224", "google/siglip2-base-patch16-384")
VIEWS = 3  # of each thing, spread over those that show the most of it
NEIGHBOURS = 0.5  # metres between two things
DETECTED = 0.5  # the score and the IoU in the picture that a detection needs
IMAGENET = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)  # mean and deviation


class View(NamedTuple):
    thing: int
    color: np.ndarray
    mask: np.ndarray


def views_of(truth, frames):
    for row, thing in enumerate(truth.things):
        box, seen = Boxes.of(thing["center"], thing["size"], thing.get("yaw", 0)), []
        for frame in frames:
            if truth.is_seen[row] and (hull := outline(box, frame)) is not None:
                mask = cv2.fillConvexPoly(np.zeros(frame.color.shape[:2], np.uint8), hull.astype(np.int32), 1)
                seen.append(View(row, frame.color, mask > 0))
        seen.sort(key=lambda view: -view.mask.sum())
        yield from seen[: 2 * VIEWS : 2]


def timed(work, items):
    """Return the result for each item, and the median milliseconds."""
    results, seconds = [], []
    for item in items:
        started = time.perf_counter()
        results.append(work(item))
        seconds.append(time.perf_counter() - started)
    return results, 1000 * np.median(seconds)


def tensor(picture):
    return torch.from_numpy((picture.astype(np.float32) / 255 - IMAGENET[0]) / IMAGENET[1]).permute(2, 0, 1)[None]


def same_thing(embeddings, views, truth):
    """Return the chance that two views of one thing are more alike than two of neighbours."""
    is_near, same, other = bounds_overlap(grown(truth.bounds, NEIGHBOURS)[:, None], truth.bounds[None]) > 0, [], []
    for (a, one), (b, two) in itertools.combinations(zip(embeddings, views, strict=True), 2):
        if is_near[one.thing, two.thing]:
            (same if one.thing == two.thing else other).append(a @ b / np.linalg.norm(a) / np.linalg.norm(b))
    return mannwhitneyu(same, other).statistic / len(same) / len(other)


def image_text(name, views, truth):
    """Report a model, and tell for each view whether it named it right."""
    model = ImageTextModel(name, "cpu")
    looks, took = timed(lambda view: model.embed_crops(*zip(crop(view.color, view.mask)))[0], views)
    names = [vocabulary().names[kind] for kind in (np.array(looks) @ model.kinds.T).argmax(1)]
    is_right = np.array([is_a(truth.things[view.thing], noun) for view, noun in zip(views, names, strict=True)])
    print(
        f"{name}: named {is_right.mean():.0%}, same thing {same_thing(looks, views, truth):.2f}, {took:.0f} ms a crop"
    )
    return is_right


def dino(views, truth):
    model = AutoModel.from_pretrained(model_folder("facebook/dinov2-small"))
    crops = [tensor(cv2.resize(crop(view.color, view.mask)[0], (224, 224))) for view in views]
    looks, took = timed(lambda pixels: model(pixels).pooler_output[0].numpy(), crops)
    print(f"DINOv2-S: same thing {same_thing(looks, views, truth):.2f}, {took:.0f} ms a crop")


def detr(views, truth, is_named):
    model = AutoModelForObjectDetection.from_pretrained(model_folder("facebook/detr-resnet-50"))

    def detects(view):
        output, (x, y, width, height) = model(tensor(view.color)), cv2.boundingRect(view.mask.astype(np.uint8))
        scores, labels = output.logits[0].softmax(-1)[:, :-1].max(-1)
        middle, size = np.split(output.pred_boxes[0].numpy() * np.tile(view.mask.shape[::-1], 2), 2, 1)
        sides = np.minimum(middle + size / 2, (x + width, y + height)) - np.maximum(middle - size / 2, (x, y))
        both = sides.clip(0).prod(1)
        is_hit = (both / (size.prod(1) + width * height - both) > DETECTED) & (scores.numpy() > DETECTED)
        return any(is_a(truth.things[view.thing], model.config.id2label[at]) for at in labels[is_hit].tolist())

    has_class = np.array([any(is_a(truth.things[v.thing], n) for n in model.config.id2label.values()) for v in views])
    found, took = timed(detects, itertools.compress(views, has_class))
    added = (np.array(found) & ~is_named[has_class]).sum() / len(views)
    print(f"DETR has a class for {has_class.mean():.0%}; named {sum(found) / len(views):.0%}", end=", ")
    print(f"{added:.0%} that the first model misnames, {took:.0f} ms a frame")


if __name__ == "__main__":
    capture, _ = arguments(__doc__)
    known = Truth(capture / "truth.json")
    shown = list(views_of(known, list(open_source(capture))))
    print(f"{len(shown)} views of {len({view.thing for view in shown})} things")
    with torch.inference_mode():
        by_first, *_ = [image_text(name, shown, known) for name in IMAGE_TEXT]
        dino(shown, known)
        detr(shown, known, by_first)
