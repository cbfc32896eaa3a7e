"""Makes objects of outlines: height and colour from the stored points, and a finer label from how they look."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.outlines import box_around, rings_of
from cityvg_ros.mapping.aerial.ground_cover import LAWN_GREEN
from cityvg_ros.mapping.aerial.tile_segmentation import SCORE, InstanceExtent, label_by_size
from cityvg_ros.models.encoders.image_text import ImageTextModel, relabel
from cityvg_ros.scene.model.landscape import FEATURES, category_of
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.vocabulary import FROM_ABOVE, vocabulary
from cityvg_ros.scene.storage.database import Connection
from cityvg_ros.scene.storage.point_store import read_pages
from cityvg_ros.views.point_views import TopDown, square

VIEW_PIXELS = 224  # across the view from above of a thing
LEAST_SEEN = 100.0  # square metres; anything smaller is a blur from the air
LEAST_SEEN_GROUND = 500.0  # the same for open ground, of which a tennis court is the least that has a look
LARGEST_PITCH = 15_000.0  # square metres
LABEL_MARGIN = 3.0  # the log-likelihood by which a finer label must beat the broad one
# What the picture may make of each broad kind.
FINER = {
    "lawn": ("pitch", "football field", "baseball field", "tennis court"),
    "parking lot": ("football field", "tennis court", "basketball court", "road", "river"),
    "road": ("football field",),
    "building": ("stadium", "church"),
    "water": ("parking lot", "field", "swimming pool"),
    "object": ("building", "car", "truck", "tree", "aircraft"),
}
VIEW_SCALE = 1.15  # the side of that view over the thing's longer side
VIEW_MARGIN = 6  # metres that are added to it
FINEST_PIXEL = 0.25  # metres
FLAT_PERCENTILES = (5, 40)  # of the heights in an outline, that give the bottom and top of ground or water
SOLID_PERCENTILES = (5, 99)  # the same for anything else
FLOOR_PERCENTILE = 3  # of the heights in and around an outline, that gives its floor
SURROUNDINGS = 3  # metres around the outline that count for it
PAINT_SLACK = 0.3  # metres above a thing's top up to which points give its colour
MIN_HEIGHT = 0.1  # metres of a box
SMOOTHING = 4  # metres of detail that an outline loses before its shape is judged
STRIP_RATIO = 30  # the squared perimeter over the area, from which water is a river
LARGEST_POND = 5000.0  # square metres up to which only slender water is one
SLENDER_RATIO = 8  # the squared length over the area of that
PATH_WIDTH = 4.5  # metres of mean width below which a road is a path
TRACK_FILL = 0.75  # the share of its box that the hull of a running track fills
MIN_TRACK_WIDTH = 40  # metres
MAX_TRACK_HEIGHT = 1.0  # metres of relief
MIN_TRACK_FLAT = 0.8  # share of its hull that has no more
BOWL_FILL = 0.7  # the share of its hull that a stadium's roofs fill, at most
UNKNOWN_SIZE_FIT = -2.0  # the log-likelihood of any size under a label that the vocabulary lacks


def view_of(connection: Connection, shape: shapely.Polygon, pixels: int = VIEW_PIXELS) -> TopDown:
    """Render the stored points in and around an outline from above."""
    bounds = np.reshape(shape.bounds, (2, 2))
    side = VIEW_SCALE * np.ptp(bounds, axis=0).max() + VIEW_MARGIN
    window = square(bounds.mean(0), side)
    return TopDown.of(read_pages(connection, window), window, max(side / pixels, FINEST_PIXEL))


def measure(kind: str, shape: shapely.Polygon, view: TopDown, category: str = "") -> SceneObject | None:
    """Make an object of an outline, with heights and colour from its view. Return None if the view is empty."""
    rings, seen = rings_of(shape), np.isfinite(view.z)
    inside = view.mask(rings) & seen
    if not seen.any():
        return None
    z, around = view.z[inside if inside.any() else seen], _heights_around(shape, view)
    is_flat = kind == "water" or (category or category_of(kind)) in ("ground", "water")
    low, high = np.percentile(z, FLAT_PERCENTILES if is_flat else SOLID_PERCENTILES)
    if not is_flat and kind != "bridge" and len(around):
        low = min(low, np.percentile(around, FLOOR_PERCENTILE))
    # The colour of a car park is that of its ground, not of the trees in it.
    paint = inside & (view.z <= high + PAINT_SLACK)
    color = np.median(view.color[paint], 0) if view.colored and paint.any() else None
    return _object(kind, shape, float(low), float(max(high, low + MIN_HEIGHT)), float(low), color)


def measure_instance(kind: str, shape: shapely.Polygon, view: TopDown, body: InstanceExtent) -> SceneObject:
    """Make an object of a given instance. Only the floor under it comes from the view."""
    around = _heights_around(shape, view)
    floor = min(body.low, float(np.percentile(around, FLOOR_PERCENTILE))) if len(around) else body.low
    return _object(kind, shape, body.low, body.high, floor, body.color)


def _heights_around(shape: shapely.Polygon, view: TopDown) -> Array:
    return np.asarray(view.z[view.mask(rings_of(shape.convex_hull.buffer(SURROUNDINGS))) & np.isfinite(view.z)])


def _object(kind: str, shape: shapely.Polygon, low: float, high: float, floor: float, rgb: Array | None) -> SceneObject:
    box, bounds = box_around(shape, low, high)
    label, color = _by_shape(label_by_size(kind, box), shape), None if rgb is None else tuple(rgb.astype(int).tolist())
    if label == "lawn" and rgb is not None and rgb[1] - rgb[0] < LAWN_GREEN * rgb[1]:
        label = "field"
    category = category_of(label)
    return SceneObject(
        0, label, box, bounds, SCORE, category, color=color, floor=floor, rings=rings_of(shape), source="survey"
    )


def _by_shape(kind: str, shape: shapely.Polygon) -> str:
    """Tell rivers from lakes, and paths from roads, by their outlines."""
    outline = shapely.Polygon(shape.exterior).buffer(SMOOTHING, quad_segs=1).simplify(SMOOTHING)
    if kind == "water":
        is_winding = outline.length**2 > STRIP_RATIO * outline.area and shape.area > LARGEST_POND
        is_slender = (2 * shapely.minimum_bounding_radius(shape)) ** 2 > SLENDER_RATIO * shape.area
        return "river" if is_winding or is_slender else "lake"
    return "path" if kind == "road" and 2 * shape.area < PATH_WIDTH * shape.length else kind


def is_worth_a_look(thing: SceneObject, view: TopDown) -> bool:
    is_strip = thing.label in ("road", "path", "fence") and not _is_running_track(thing, view)
    least = LEAST_SEEN_GROUND if thing.category == "ground" else LEAST_SEEN
    return view.colored and thing.label not in FEATURES and thing.box.size[:2].prod() > least and not is_strip


def _is_running_track(thing: SceneObject, view: TopDown) -> bool:
    """Say whether a road is level paving around a flat area like a pitch's, whose turf lines and lettering break up."""
    hull = shapely.Polygon(thing.rings[0]).convex_hull
    is_compact = hull.area > TRACK_FILL * thing.box.size[:2].prod() and thing.box.size[:2].min() > MIN_TRACK_WIDTH
    if not (thing.label == "road" and is_compact and LARGEST_PITCH / 3 < hull.area < LARGEST_PITCH):
        return False
    return bool((view.z[view.mask(rings_of(hull))] < thing.box.bottom + MAX_TRACK_HEIGHT).mean() > MIN_TRACK_FLAT)


def _filled(thing: SceneObject, view: TopDown) -> SceneObject:
    if not _is_running_track(thing, view):
        return thing
    return replace(thing, rings=rings_of(shapely.Polygon(thing.rings[0]).convex_hull))


def look_at(model: ImageTextModel, seen: Sequence[tuple[str, SceneObject, TopDown]]) -> list[SceneObject]:
    """Embed each object's view, and relabel it where that is clearly better. `seen` has kinds, objects and views."""
    masks = [view.mask(_filled(thing, view).outline) for _, thing, view in seen]
    looks = model.embed_crops([view.picture() for *_, view in seen], masks)
    return [
        _relabelled(model, kind, replace(thing, look=look), look, view)
        for (kind, thing, view), look in zip(seen, looks, strict=True)
    ]


def _relabelled(model: ImageTextModel, kind: str, thing: SceneObject, look: Array, view: TopDown) -> SceneObject:
    outline = shapely.Polygon(thing.rings[0], thing.rings[1:])
    is_bowl = outline.area < BOWL_FILL * outline.convex_hull.area  # from above, any big hall looks like a stadium
    finer = () if kind == "parking lot" and outline.area > LARGEST_PITCH else FINER.get(kind, ())
    labels = (thing.label, *(label for label in finer if label != "stadium" or is_bowl))
    phrases = model.embed_phrases([FROM_ABOVE.format(label.replace("pitch", "sports field")) for label in labels])
    size_fits = np.array([_size_fit(label, thing) for label in labels])
    if not (label := relabel(labels, phrases, look, size_fits, LABEL_MARGIN)):
        return thing
    return replace(_filled(thing, view), label=label, category=vocabulary().category_of(label))


def _size_fit(label: str, thing: SceneObject) -> float:
    """Return the log-likelihood of a thing's length and width alone, since a sloping lawn has a tall box."""
    kind = vocabulary().kind_of(label)
    if kind is None:
        return UNKNOWN_SIZE_FIT
    return float(vocabulary().size_fit(np.array([[*thing.box.size[:2], vocabulary().sizes[kind, 2]]]), [kind])[0, 0])
