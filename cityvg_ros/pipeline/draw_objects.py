"""Draws the view stacks of a scene's objects."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import horizontal_gap
from cityvg_ros.pipeline.read_map import read_scene
from cityvg_ros.scene.model.objects import FIRST_PROMOTED_ID, SceneObject
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.sensor_data import Points
from cityvg_ros.scene.storage import point_store
from cityvg_ros.scene.storage.database import is_database, snapshot
from cityvg_ros.scene.storage.edge_store import LANDMARK_EDGES, LANDMARK_REACH
from cityvg_ros.views.photos import read_photos
from cityvg_ros.views.view_stack import SIDE, ViewStack

SURVEY_SPACING = 0.5  # metres between the points of a survey
CLOUD_SPACING = 0.04  # metres between the points of a camera's cloud
KEPT_STACKS = 32  # stacks in the cache, of 5 MB each
MOST_AT_ONCE = 4  # stacks that are drawn at once; their points take far more memory


def save(path: Path, things: Sequence[int | SceneObject], output: Path) -> None:
    if output.resolve() == path.resolve():
        raise InputError(f"{output}: is the scene itself")
    stacks = view_stacks(path, read_scene(path), things)
    page = Image.new("RGB", (SIDE * len(stacks), 6 * SIDE))
    for index, stack in enumerate(stacks):
        page.paste(stack, (SIDE * index, 0))
    try:
        page.save(output)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{output}: {getattr(error, 'strerror', None) or error}") from error


def view_renderer(path: Path, scene: Scene) -> Callable[[SceneObject], Image.Image]:
    """Return a thread-safe function that draws an object. Threads that want the same stack wait for one drawing."""
    cores, finding = threading.Semaphore(min(os.cpu_count() or 1, MOST_AT_ONCE)), threading.Lock()

    @lru_cache(KEPT_STACKS)
    def entry(id_: int) -> tuple[threading.Lock, Callable[[], Image.Image]]:
        return threading.Lock(), cache(lambda: view_stacks(path, scene, [id_])[0])

    def render_views(thing: SceneObject) -> Image.Image:
        with finding:
            drawing, draw = entry(thing.id)
        with drawing, cores:
            return draw()

    return render_views


def view_stacks(path: Path, scene: Scene, things: Sequence[int | SceneObject]) -> list[Image.Image]:
    """Draw a stack for each thing: an object as the scene has it, and a region of the field as it is given."""
    known = {thing.id: thing for thing in scene.entries}
    ids = [thing.id if isinstance(thing, SceneObject) else thing for thing in things]
    if max(ids, default=0) >= FIRST_PROMOTED_ID:
        known |= {thing.id: thing for thing in scene.hypotheses.promoted()}
    if missing := [thing for thing in things if not isinstance(thing, SceneObject) and thing not in known]:
        raise InputError(f"{path}: has no object {missing[0]}")
    objects = [known.get(thing.id, thing) if isinstance(thing, SceneObject) else known[thing] for thing in things]
    with ExitStack() as held:
        connection = held.enter_context(snapshot(path)) if is_database(path) else None
        is_paged = bool(connection and point_store.count_points(connection))
        spacing = SURVEY_SPACING if is_paged or scene.is_outdoors else CLOUD_SPACING

        def pager(bounds: Array, every: int) -> Iterator[tuple[Points, bool]]:
            paged = point_store.read_pages(connection, bounds, every) if connection else ()
            cloud = (
                Points(scene.cloud, scene.cloud_colors)
                if is_paged or len(scene.cloud)
                else _of_boxes(scene, bounds, spacing)
            )
            return chain(paged, [(cloud, True)] if len(cloud) else [])

        buildings = [thing for thing in scene.objects if thing.category == "building" and thing.rings and is_paged]
        stack = ViewStack(pager, spacing, buildings, not scene.is_outdoors)
        return [
            stack.draw(
                thing,
                _landmarks(scene, thing),
                read_photos(connection, thing.id) if connection and thing.id in known else (),
            )
            for thing in objects
        ]


def _landmarks(scene: Scene, subject: SceneObject) -> list[SceneObject]:
    named = np.array([i for i, thing in enumerate(scene.objects) if thing.name and thing is not subject], int)
    gaps = horizontal_gap(Scene([subject]).boxes, scene.boxes[named])
    return [scene.objects[named[i]] for i in np.argsort(gaps)[:LANDMARK_EDGES] if gaps[i] <= LANDMARK_REACH]


def _of_boxes(scene: Scene, bounds: Array, spacing: float) -> Points:
    """Sample points on the faces of the boxes, to draw a scene that has no points."""
    near = ((scene.bounds[:, 1, :2] > bounds[0]) & (scene.bounds[:, 0, :2] < bounds[1])).all(1)
    step = max(spacing, np.ptp(bounds, axis=0).max() / SIDE)
    parts = [Points(np.empty((0, 3)), np.empty((0, 3), np.uint8))]
    for row in np.flatnonzero(near):
        box, color = scene.objects[row].box, np.nan_to_num(scene.colors[row], nan=160)
        ticks = [np.linspace(-0.5, 0.5, int(min(side / step, 1000)) + 2) for side in box.size]
        for axis, shade in enumerate((0.6, 0.75, 1.0)):
            face = np.stack(np.meshgrid(*ticks[:axis], [-0.5, 0.5], *ticks[axis + 1 :]), -1).reshape(-1, 3) * box.size
            xyz = np.column_stack([face[:, :2] @ box.axes, face[:, 2]]) + box.center
            parts.append(Points(xyz, np.tile((color * shade).astype(np.uint8), (len(xyz), 1))))
    return Points.join(parts)
