"""Landmarks: giving an object of the map its name, or adding the place if the map has no such object."""

from __future__ import annotations

import sqlite3
from dataclasses import replace

import numpy as np
import shapely

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.boxes import Boxes, grown
from cityvg_ros.geometry.outlines import box_around, polygons_of, rings_of
from cityvg_ros.language.words import noun_of
from cityvg_ros.scene import store
from cityvg_ros.scene.database import MapFile
from cityvg_ros.scene.objects import MAX_NAME, SceneObject
from cityvg_ros.scene.paging import paged_bounds
from cityvg_ros.scene.scene import Scene
from cityvg_ros.sources.landmarks import Landmark
from cityvg_ros.survey import describing
from cityvg_ros.survey.progress import has_survey

SAME_PLACE = 0.4  # the IoU of outlines
REACH = 300.0  # metres from a landmark to the centre of an object that may be it
PART = 0.3  # the score of what was taken for a whole, and turns out to be part of a landmark
MARGIN = 200.0  # metres beyond the points within which a landmark still helps to find things
STOREYS = 6.0  # metres, for a building of unknown height


def name_object(file: MapFile, id_: int, name: str) -> SceneObject:
    """An empty name takes the name away."""
    name = " ".join(name.split())
    if len(name) > MAX_NAME or (name and not noun_of(name)):
        raise InputError(f"a name needs a letter or digit, and at most {MAX_NAME} characters")
    with file.transaction() as revision:
        thing = known_object(file, id_)
        store.rename_object(file.connection, revision, id_, name)
    return replace(thing, name=name)


def known_object(file: MapFile, id_: int) -> SceneObject:
    """Read the object that a user means by an id."""
    if not 0 <= id_ < 2**63 or not (thing := store.read_object(file.connection, id_)):
        raise InputError(f"the map has no object {id_}")
    return thing


def add_landmarks(file: MapFile, landmarks: list[Landmark]) -> list[Landmark]:
    """All or nothing. Returns those that were left out, since they lie far outside a survey."""
    outside = []
    with file.transaction() as revision:
        bounds = paged_bounds(file.connection) if has_survey(file.connection) else None
        window = None if bounds is None else shapely.box(*bounds.ravel()).buffer(MARGIN, join_style="mitre")
        for landmark in landmarks:
            shapes = polygons_of(landmark.shape if window is None else landmark.shape.intersection(window))
            outside += [landmark] * (not shapes)
            for shape in shapes:
                _add(file.connection, revision, landmark, shape)
    return outside


def _add(connection: sqlite3.Connection, revision: int, landmark: Landmark, shape: shapely.Polygon) -> None:
    # A shop or a clinic that is mapped as a point names the building that it is in.
    categories = {landmark.category, *["building"] * landmark.is_point} - {"object"}
    window = grown(np.reshape(shape.bounds, (2, 2)), REACH)
    around = store.read_objects(connection, window, categories, landmark.name)
    outlines = zip(around, Scene(around).boxes.polygons, strict=True)
    touching = [(thing, shapely.make_valid(outline)) for thing, outline in outlines if outline.distance(shape) < 3]
    if any(thing.name == landmark.name for thing, _ in touching):
        return
    unnamed = [(thing, outline) for thing, outline in touching if not thing.name]
    if host := _host(landmark, shape, unnamed):
        label = host.label if landmark.is_point or landmark.label in ("building", "place") else landmark.label
        host = host if landmark.is_point else _with_height(host, landmark.height)
        store.put_objects(
            connection, revision, [replace(host, label=label, name=landmark.name, aliases=landmark.aliases)]
        )
        return
    store.add_objects(connection, revision, [_place(connection, landmark, shape)])
    parts = [thing for thing, outline in unnamed if outline.intersection(shape).area > 0.8 * outline.area]
    store.rescore_objects(
        connection, revision, {o.id: PART for o in parts if o.label == landmark.label and o.score < 1}
    )


def _host(
    landmark: Landmark, shape: shapely.Polygon, others: list[tuple[SceneObject, shapely.Polygon]]
) -> SceneObject | None:
    if landmark.is_point:
        return next((thing for thing, outline in others if outline.contains(shape.centroid)), None)
    fits = [(outline.intersection(shape).area / outline.union(shape).area, thing) for thing, outline in others]
    fit, thing = max(fits, key=lambda fit: fit[0], default=(0, None))
    return thing if fit > SAME_PLACE else None


def _with_height(thing: SceneObject, height: float | None) -> SceneObject:
    """A stated height overrules the measured one, which may be that of trees, or of what stood there before."""
    if not height:
        return thing
    bottom, box, bounds = float(thing.box.bottom), thing.box, thing.bounds.copy()
    bounds[:, 2] = bottom, bottom + height
    center, size = (*box.center[:2], bottom + height / 2), (*box.size[:2], height)
    return replace(thing, box=Boxes.of(center, size, float(box.yaw)), bounds=bounds)


def _place(connection: sqlite3.Connection, landmark: Landmark, shape: shapely.Polygon) -> SceneObject:
    """At the height of the map's points there, or else of its objects."""
    measured = describing.measure(landmark.label, shape, describing.view_of(connection, shape), landmark.category)
    if measured is None:
        bottom = store.usual_bottom(connection)
        box, bounds = box_around(
            shape, bottom, bottom + (landmark.guessed_height or (STOREYS if landmark.category == "building" else 0.1))
        )
        measured = SceneObject(0, "", box, bounds, rings=rings_of(shape))
    return replace(
        _with_height(measured, landmark.height),
        label=landmark.label,
        category=landmark.category,
        score=1.0,
        name=landmark.name,
        aliases=landmark.aliases,
    )
