"""Keyframes a second while the field grows beside them, as in the mapper node; and the GPU memory of both nodes."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from common import arguments, as_the_node_maps, builder_of

from cityvg_ros import pipeline
from cityvg_ros.fields.language.builder import BACKEND, GrowingField
from cityvg_ros.io.sources import open_source
from cityvg_ros.mapping.builder.networks import warm_perception
from cityvg_ros.models.runtime import pick_device
from cityvg_ros.pipeline.draw_relevance import RelevanceMap
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.learned_store import write_field

REFINING_SECONDS = 3


def grow(field, is_mapping):
    while is_mapping() or field.keyframes < builder.keyframes:
        time.sleep(0 if field.step() else 0.01)


capture, config = arguments(__doc__)
perception, frames, is_cuda = warm_perception(config), list(open_source(capture)), pick_device(config.device) != "cpu"
with TemporaryDirectory() as folder, closing(MapFile(Path(folder, "map"))) as file, ThreadPoolExecutor(1) as thread:
    builder, field, mapped = builder_of(file, config, perception, is_live=True), GrowingField(file.path, config), None
    as_the_node_maps(builder, frames[:1])
    field.step()  # compiles
    started, growing = time.perf_counter(), thread.submit(grow, field, lambda: mapped is None)
    try:
        count = as_the_node_maps(builder, frames[1:])
    finally:
        mapped = time.perf_counter() - started
    growing.result()
    grown = time.perf_counter() - started
    print(f"{count} keyframes: {count / mapped:.1f} a second into the map, {count / grown:.1f} into the field")
    while time.perf_counter() < started + grown + REFINING_SECONDS:
        field.step()
    write_field(file, BACKEND, groups := field.snapshot())
    RelevanceMap(pipeline.open_scene(file.path, config), "the plant next to the red sofa").points(1000)
    print(f"{len(groups['field']['seen'])} Gaussians")
    if is_cuda:
        free, total = torch.cuda.mem_get_info()
        context, peak = total - free - torch.cuda.memory_reserved(), torch.cuda.max_memory_reserved()
        print(f"mapper and grounder: {peak / 1e9:.1f} GB at the peak, and {context / 1e9:.1f} GB of CUDA's own in each")
