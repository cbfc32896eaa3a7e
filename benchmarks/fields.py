"""The field on held-out views: its kinds of features, its ablations, the other methods, and a relevance view.

Without --map, the capture is mapped without every eighth view, and those are the held-out ones. A line of the queries
has a `target` box, or `any_of`: boxes, or ids in the capture's truth.json.
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2
import numpy as np
import torch
from common import outline

from cityvg_ros import pipeline
from cityvg_ros.config import Config
from cityvg_ros.fields.language.field import read_radiance
from cityvg_ros.geometry.boxes import Boxes, bounds_iou, grown
from cityvg_ros.io.sources import open_source
from cityvg_ros.models.runtime import pick_device
from cityvg_ros.pipeline.draw_relevance import highlight
from cityvg_ros.scene.storage.database import snapshot

MARGIN = 0.05  # metres by which both boxes are grown
LEAST_IOU = 0.25
THIN = 0.12  # metres along a flat thing's shortest side, at most
WIDE = 0.4  # metres along its other sides, at least
DRAWS = 4000  # of the bootstrap
VARIANTS = {
    "whole": {},
    "heads alone": {"fields.features": "trained"},
    "lifted masks alone": {"fields.features": "lifted"},
    "no instance graph": {"fields.instance_graph": False},
    "no instance field": {"fields.instance_field": False},
    "fused": {"method": "fused"},
    "cityvg": {"method": "cityvg"},
}


class Result(NamedTuple):
    """The columns of a sentence's row. For an absent thing, `is_right` means that it was refused."""

    hits: int
    views: int
    iou: float
    is_right: bool  # `found`, and at the least IoU


def read_cases(path, capture):
    """Each sentence with the boxes that it may mean. Those about sets and rooms are left out."""
    things, cases = {thing["id"]: thing for thing in json.loads((capture / "truth.json").read_text())["objects"]}, []
    for line in map(json.loads, path.read_text().splitlines()):
        if "target" in line or "any_of" in line:
            meant = [things[x] if isinstance(x, int) else x for x in line.get("any_of", [line.get("target")])]
            cases.append((line["query"], [Boxes.of(x["center"], x["size"], x.get("yaw", 0)) for x in meant if x]))
    return cases


def map_training_views(capture, folder, config):
    document = json.loads((capture / "transforms.json").read_text())
    document["frames"] = [
        frame | {key: str(capture.resolve() / frame[key]) for key in ("file_path", "depth_file_path")}
        for index, frame in enumerate(document["frames"])
        if index % 8 != 4
    ]
    (folder / "transforms.json").write_text(json.dumps(document))
    pipeline.map([folder], folder / "map", config)
    started = time.perf_counter()
    print(f"{pipeline.fields(folder / 'map', config)} in {time.perf_counter() - started:.0f} s")
    return folder / "map"


def localised(shades, cases, radiance, views):
    """Count each sentence's hits, and the views of its target. A view without any relevance is a miss."""
    counts = np.zeros((len(cases), 2), int)
    for frame in views:
        hulls = [[hull for box in boxes if (hull := outline(box, frame)) is not None] for _, boxes in cases]
        if shown := [row for row, each in enumerate(hulls) if each]:
            heats = radiance.paint(shades[:, shown], frame.camera, frame.world_from_camera).clamp(0, 1).cpu().numpy()
            for row, heat in zip(shown, heats.transpose(2, 0, 1), strict=True):
                v, u = np.unravel_index(heat.argmax(), heat.shape)
                is_in = any(cv2.pointPolygonTest(hull, (int(u), int(v)), False) >= 0 for hull in hulls[row])
                counts[row] += (heat.max() > 0 and is_in, 1)
    return counts


def best_iou(bounds, boxes):
    return max((np.max(bounds_iou(grown(bounds, MARGIN), grown(box.bounds, MARGIN))) for box in boxes), default=0)


def measure(path, config, cases, radiance, views):
    """Return a row of `Result` for each sentence, and the median seconds of an answer."""
    grounder, counts, rows, shades, seconds = pipeline.open_scene(path, config), np.zeros((len(cases), 2)), [], [], []
    for text, boxes in cases:
        answer = grounder.ground(text)
        iou = best_iou(answer.matches[0].object.bounds, boxes) if answer.matches else 0
        is_found = answer.status is pipeline.Status.FOUND and iou >= LEAST_IOU
        rows.append((iou, is_found if boxes else answer.status is pipeline.Status.NOT_FOUND))
        seconds.append(answer.seconds)
        if config.method == "spatial_reasoner":
            shades.append(highlight(grounder.field(), answer))
    if shades:
        counts = localised(torch.stack(shades, 1), cases, radiance, views)
    return np.column_stack([counts, rows]), np.median(seconds)


def figures(rows):
    """Turn (..., N, 4) results into their (..., 5) figures in per cent."""
    each = Result(*np.moveaxis(rows, -1, 0))
    means = [x.mean(-1) for x in (each.iou >= LEAST_IOU, each.iou >= 0.5, each.iou, each.is_right)]
    return 100 * np.stack([each.hits.sum(-1) / np.maximum(each.views.sum(-1), 1), *means], -1)


def compared(rows, whole):
    """Give the figures, each with the 95% interval of what `whole` gains, by a paired bootstrap over sentences."""
    draws = np.random.default_rng(0).integers(len(rows), size=(DRAWS, len(rows)))
    gains = np.percentile(figures(whole[draws]) - figures(rows[draws]), (2.5, 97.5), 0).T
    names = ("localisation", "acc@0.25", "acc@0.5", "mean IoU", "found and right")
    shown = [
        f"{n} {x:.1f} [{low:+.1f} {high:+.1f}]" for n, x, (low, high) in zip(names, figures(rows), gains, strict=True)
    ]
    return ", ".join(shown if rows[:, 1].any() else shown[1:])


def subsets(cases, scene):
    """Say which sentences are about things that are there, about flat ones, and about ones without a hypothesis."""
    present = np.array([bool(boxes) for _, boxes in cases])
    flat = [all(np.sort(box.size)[0] <= THIN and np.sort(box.size)[1] >= WIDE for box in boxes) for _, boxes in cases]
    unmapped = [best_iou(scene.searchable().bounds, boxes) < LEAST_IOU for _, boxes in cases]
    return {"all": present, "flat": present & flat, "without a hypothesis": present & unmapped}


def relevance_view(radiance, views, size):
    """Time rendering one relevance for each primitive, against rendering whole embeddings of this size."""
    for channels in (1, size):
        values, seconds = torch.ones(len(radiance.primitives()), channels, device=radiance.device), []
        for frame in views[:5]:
            started = time.perf_counter()
            radiance.paint(values, frame.camera, frame.world_from_camera).cpu()
            seconds.append(time.perf_counter() - started)
        print(f"view of {len(values)} primitives with {channels} channels: {1000 * np.median(seconds):.0f} ms")


def psnr(radiance, views):
    pictures = (radiance.render(frame.camera, frame.world_from_camera).color.cpu().numpy() for frame in views)
    return np.mean([-10 * np.log10(np.mean((p - f.color / 255) ** 2)) for p, f in zip(pictures, views, strict=True)])


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path, help="a folder with transforms.json and truth.json")
    parser.add_argument("--queries", type=Path, help="by default the capture's queries.jsonl")
    parser.add_argument("--map", type=Path, help="a map with a field, which has not seen every eighth of the views")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=[*VARIANTS], help="the first is compared")
    parser.add_argument("--rendering", action="store_true", help="also report the PSNR and the time of a view")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    settings = dict(setting.split("=", 1) for setting in options.set)
    config, views = Config.of(settings), list(open_source(options.capture))[4::8]
    path = options.map or map_training_views(options.capture, folder, config)
    cases = read_cases(options.queries or options.capture / "queries.jsonl", options.capture)
    with snapshot(path) as connection:
        radiance = read_radiance(connection, pick_device(config.device))
    mapped, first = pipeline.open_scene(path, config), None
    kinds = subsets(cases, mapped.stored)
    if options.rendering:
        print(f"PSNR {psnr(radiance, views):.1f}")
        relevance_view(radiance, views, mapped.field().field.table.embedding.shape[1])
    for name in options.variants:
        variant = Config.of(settings | {"method": "spatial_reasoner"} | VARIANTS[name])
        rows, seconds = measure(path, variant, cases, radiance, views)
        first, absent = rows if first is None else first, rows[~kinds["all"], 3]
        print(f"{name}: {absent.sum():.0f} of {len(absent)} absent things refused, median {1000 * seconds:.0f} ms")
        for kind, chosen in kinds.items():
            if chosen.any():
                sizes = f"{chosen.sum()} sentences, {rows[chosen, 1].sum():.0f} pairs"
                print(f"  {kind} ({sizes}): {compared(rows[chosen], first[chosen])}", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
