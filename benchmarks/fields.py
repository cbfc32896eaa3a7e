"""Each back end of the field on a capture with every eighth view held out, the ablations, and a relevance view."""

import json
import shutil
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch
from common import arguments

from cityvg_ros import pipeline
from cityvg_ros.config import Config, flatten
from cityvg_ros.fields.language.builder import FieldBuilder
from cityvg_ros.fields.language.field import read_radiance
from cityvg_ros.fields.language.relevance import CANONICAL, LiftedFeatures, Relevance, odds_of
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.io.datasets.queries import read_queries
from cityvg_ros.io.sources import open_source
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.models.runtime import pick_device
from cityvg_ros.pipeline.draw_relevance import RelevanceMap
from cityvg_ros.scene.storage.database import MapFile, snapshot
from cityvg_ros.scene.storage.learned_store import write_field

capture, config = arguments(__doc__)
device, queries, held_out = pick_device(config.device), capture / "queries.jsonl", list(open_source(capture))[4::8]


def with_settings(**fields):
    changes = {"method": "spatial_reasoner"} | {f"fields.{key}": value for key, value in fields.items()}
    return Config.of(flatten(config.model_dump()) | changes)


def map_training_views(folder):
    document = json.loads((capture / "transforms.json").read_text())
    document["frames"] = [
        frame | {key: str(capture.resolve() / frame[key]) for key in ("file_path", "depth_file_path")}
        for index, frame in enumerate(document["frames"])
        if index % 8 != 4
    ]
    (folder / "transforms.json").write_text(json.dumps(document))
    pipeline.map([folder], folder / "objects", config)
    return folder / "objects"


def radiance_of(path):
    with snapshot(path) as connection:
        return read_radiance(connection, device)


def psnr(radiance):
    pictures = [radiance.render(frame.camera, frame.world_from_camera).color.cpu().numpy() for frame in held_out]
    return np.mean([-10 * np.log10(np.mean((p - f.color / 255) ** 2)) for p, f in zip(pictures, held_out, strict=True)])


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


def localisation(path, settings):
    """Over each query with each held-out view of its target. A view without any relevance is a miss."""
    grounder, radiance, hits = pipeline.open_scene(path, settings), radiance_of(path), []
    for line in read_queries(queries):
        if (target := line.truth().target) is None:
            continue
        shading = RelevanceMap(grounder, line.question()[0])
        for frame in held_out:
            if (hull := outline(target.geometry()[0], frame)) is not None:
                heat = shading.view(radiance, frame.camera, frame.world_from_camera)
                v, u = np.unravel_index(heat.argmax(), heat.shape)
                hits.append(heat.max() > 0 and cv2.pointPolygonTest(hull, (int(u), int(v)), False) >= 0)
    return f"localisation {np.mean(hits):.3f} of {len(hits)}"


def show(name, path, **fields):
    report = pipeline.evaluate(queries, path, settings := with_settings(**fields))
    figures = (f"{key} {report[key]}" for key in ("acc@0.25", "acc@0.5", "absent_refused", "median_ms"))
    print(f"{name}: {localisation(path, settings)},", *figures, flush=True)


def retrain_heads(path, settings):
    with closing(MapFile(path)) as file:
        builder = FieldBuilder(read_radiance(file.connection, device), settings.fields)
        marks = [time.perf_counter()]
        builder.lift_all(file.connection, lambda *_: None)
        marks.append(time.perf_counter())
        builder.train_heads(file.connection, settings.fields.seconds, lambda *_: None)
        print("lifting {:.1f} s, heads {:.0f} s".format(*np.diff([*marks, time.perf_counter()])))
        write_field(file, "gaussians", builder.snapshot(file.connection))


def relevance_view(path):
    """For a phrase that is embedded but not yet scored, against rendering whole embeddings that are ready."""
    field, radiance = pipeline.open_scene(path, config).field().field, radiance_of(path)
    features, model = LiftedFeatures(field), ImageTextModel(config.models.image_text, config.device)
    texts = torch.as_tensor(model.embed_phrases(["chair", *CANONICAL]), device=device)
    scale, dense = (
        Relevance.of(features, field.table, texts[0], texts[1:]).scale,
        texts.new_zeros(len(field.seen), texts.shape[1]),
    )
    dense[field.solid] = features.cosines(scale, torch.eye(texts.shape[1], device=device))

    def ours(*view):
        shades = torch.zeros_like(field.seen)
        shades[field.solid] = Relevance.of(features, field.table, texts[0], texts[1:]).odds.sigmoid()
        return radiance.paint(shades[:, None], *view)

    def theirs(*view):
        return odds_of(radiance.paint(dense, *view).flatten(0, 1) @ texts.T).sigmoid()

    medians = []
    for render in (ours, theirs):
        seconds = []
        for frame in held_out:
            started = time.perf_counter()
            render(frame.camera, frame.world_from_camera).cpu()
            seconds.append(time.perf_counter() - started)
        medians.append(1000 * np.median(seconds))
    quick, slow = medians
    print(f"view of {len(dense)} Gaussians: {quick:.1f} ms; dense {slow:.1f} ms; {slow / quick:.1f}x")


with TemporaryDirectory() as folder:
    objects = map_training_views(Path(folder))
    print("objects alone: acc@0.25", pipeline.evaluate(queries, objects, config)["acc@0.25"])
    for backend in ("gaussians", "ngp", "nerf"):
        path, started = shutil.copy(objects, Path(folder, backend)), time.perf_counter()
        summary = pipeline.fields(path, with_settings(backend=backend))
        print(f"{backend}: {summary} in {time.perf_counter() - started:.0f} s, PSNR {psnr(radiance_of(path)):.1f}")
        show("  trained", path)
        show("  lifted", path, features="lifted")
        if backend == "gaussians":
            show("  no instance graph", path, instance_graph=False)
            show("  no instance field", path, instance_field=False)
            relevance_view(path)
            retrain_heads(path, with_settings(visual_properties=False))
            show("  no visual properties", path)
