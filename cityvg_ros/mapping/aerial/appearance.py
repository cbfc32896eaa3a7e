"""Makes objects of outlines: height and colour from the stored points, and a finer label from how they look."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.outlines import box_around, rings_of
from cityvg_ros.mapping.aerial.tile_segmentation import SCORE, Body, narrowed
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.vocabulary import FROM_ABOVE, SHARPNESS, vocabulary
from cityvg_ros.scene.storage.database import Connection
from cityvg_ros.scene.storage.point_store import read_pages
from cityvg_ros.views.point_views import TopDown, square

VIEW_PIXELS = 224
LEAST_SEEN = 100.0  # square metres; anything smaller is a blur from the air
LARGEST_PITCH = 15_000.0  # square metres
MARGIN = 3.0  # log-likelihood by which a finer label must beat the broad one
# What the picture may make of each broad kind.
FINER = {
    "lawn": ("pitch", "football field", "baseball field", "tennis court"),
    "field": ("baseball field",),
    "parking lot": ("football field", "tennis court", "basketball court", "road", "river"),
    "road": ("football field",),
    "building": ("stadium", "church"),
    "water": ("parking lot", "field", "swimming pool"),
    "object": ("building", "car", "truck", "tree", "aircraft"),
}


def view_of(connection: Connection, shape: shapely.Polygon, pixels: int = VIEW_PIXELS) -> TopDown:
    bounds = np.reshape(shape.bounds, (2, 2))
    side = 1.15 * np.ptp(bounds, axis=0).max() + 6
    window = square(bounds.mean(0), side)
    return TopDown.of(read_pages(connection, window), window, max(side / pixels, 0.25))


def measure(kind: str, shape: shapely.Polygon, view: TopDown, category: str = "") -> SceneObject | None:
    """None if no point is in or around it."""
    rings, seen = rings_of(shape), np.isfinite(view.z)
    inside = view.mask(rings) & seen
    if not seen.any():
        return None
    z, around = view.z[inside if inside.any() else seen], _heights_around(shape, view)
    is_flat = (category or vocabulary().category_of(kind)) in ("ground", "water")
    low, high = np.percentile(z, (5, 40) if is_flat else (5, 99))
    if not is_flat and kind != "bridge" and len(around):
        low = min(low, np.percentile(around, 3))
    # The colour of a car park is that of its ground, not of the trees in it.
    paint = inside & (view.z <= high + 0.3)
    color = np.median(view.color[paint], 0) if view.colored and paint.any() else None
    return _object(kind, shape, float(low), float(max(high, low + 0.1)), float(low), color)


def measure_instance(kind: str, shape: shapely.Polygon, view: TopDown, body: Body) -> SceneObject:
    """Only the floor under it comes from the view."""
    around = _heights_around(shape, view)
    floor = min(body.low, float(np.percentile(around, 3))) if len(around) else body.low
    return _object(kind, shape, body.low, body.high, floor, body.color)


def _heights_around(shape: shapely.Polygon, view: TopDown) -> Array:
    return np.asarray(view.z[view.mask(rings_of(shape.convex_hull.buffer(3))) & np.isfinite(view.z)])


def _object(kind: str, shape: shapely.Polygon, low: float, high: float, floor: float, rgb: Array | None) -> SceneObject:
    box, bounds = box_around(shape, low, high)
    label, color = _by_shape(narrowed(kind, box), shape), None if rgb is None else tuple(rgb.astype(int).tolist())
    category = vocabulary().category_of(label)
    return SceneObject(
        0, label, box, bounds, SCORE, category, color=color, floor=floor, rings=rings_of(shape), source="survey"
    )


def _by_shape(kind: str, shape: shapely.Polygon) -> str:
    outline = shapely.Polygon(shape.exterior).buffer(4, quad_segs=1).simplify(4)
    is_strip = outline.length**2 > 30 * outline.area
    if kind == "water":
        return "river" if is_strip else "lake"
    return "path" if kind == "road" and 2 * shape.area < 4.5 * shape.length else kind


def is_worth_a_look(thing: SceneObject, view: TopDown) -> bool:
    is_strip = thing.label in ("road", "path", "fence") and not _is_track(thing)
    return view.colored and thing.box.size[:2].prod() > LEAST_SEEN and not is_strip


def _is_track(thing: SceneObject) -> bool:
    """Level paving around an area like a pitch's. Lines and lettering break up the turf within it."""
    area = shapely.Polygon(thing.rings[0]).convex_hull.area
    is_compact = area > 0.75 * thing.box.size[:2].prod() and thing.box.size[:2].min() > 40
    return bool(
        thing.label == "road" and is_compact and LARGEST_PITCH / 3 < area < LARGEST_PITCH and thing.box.size[2] < 0.5
    )


def _filled(thing: SceneObject) -> SceneObject:
    return replace(thing, rings=rings_of(shapely.Polygon(thing.rings[0]).convex_hull)) if _is_track(thing) else thing


def look_at(model: ImageTextModel, seen: Sequence[tuple[str, SceneObject, TopDown]]) -> list[SceneObject]:
    """Each with its look, and a finer label if that is clearly better. `seen` has its broad kind and its view."""
    masks = [view.mask(_filled(thing).outline) for _, thing, view in seen]
    looks = model.embed_crops([view.picture() for *_, view in seen], masks)
    return [
        _relabelled(model, kind, replace(thing, look=look), look)
        for (kind, thing, _), look in zip(seen, looks, strict=True)
    ]


def _relabelled(model: ImageTextModel, kind: str, thing: SceneObject, look: Array) -> SceneObject:
    outline = shapely.Polygon(thing.rings[0], thing.rings[1:])
    is_bowl = outline.area < 0.7 * outline.convex_hull.area  # from above, any big hall looks like a stadium
    finer = () if kind == "parking lot" and outline.area > LARGEST_PITCH else FINER.get(kind, ())
    labels = (thing.label, *(label for label in finer if label != "stadium" or is_bowl))
    fits = (
        SHARPNESS
        * model.embed_phrases([FROM_ABOVE.format(label.replace("pitch", "sports field")) for label in labels])
        @ look
    )
    fits += 0.5 * np.array([_size_fit(label, thing) for label in labels])
    if fits.max() <= fits[0] + MARGIN:
        return thing
    return replace(_filled(thing), label=(label := labels[fits.argmax()]), category=vocabulary().category_of(label))


def _size_fit(label: str, thing: SceneObject) -> float:
    """By its outline alone: a sloping lawn has a tall box."""
    kind = vocabulary().kind_of(label)
    if kind is None:
        return -2.0
    return float(vocabulary().size_fit(np.array([[*thing.box.size[:2], vocabulary().sizes[kind, 2]]]), [kind])[0, 0])
