"""A user's changes to a map: adding given boxes and landmarks, and naming or removing an object."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import shapely

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes, grown
from cityvg_ros.geometry.outlines import box_around, polygons_of, rings_of
from cityvg_ros.geometry.transforms import yaw_of
from cityvg_ros.io.geo.landmarks import Landmark
from cityvg_ros.io.objects_file import ObjectsFile
from cityvg_ros.language.words import noun_of
from cityvg_ros.mapping.aerial import appearance
from cityvg_ros.mapping.aerial.resume import has_survey
from cityvg_ros.mapping.rgbd.removal import remove_hypotheses
from cityvg_ros.scene.model.objects import MAX_NAME, ROOM_CATEGORY, SceneObject
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import BACKDROP
from cityvg_ros.scene.storage import change_store, object_store, point_store, thing_store
from cityvg_ros.scene.storage.database import Connection, MapFile
from cityvg_ros.scene.storage.learned_store import renumber_field
from cityvg_ros.scene.storage.point_store import paged_bounds

SAME_PLACE = 0.4  # the IoU of outlines from which an object is taken to be a landmark
TOUCHING = 3.0  # metres between outlines, within which an object may be a landmark or a part of it
PART_SHARE = 0.8  # of an object, that lies in a landmark if it is a part of it
REACH = 300.0  # metres from a landmark to the centre of an object that may be it
PART = 0.3  # the score of what was taken for a whole, and turns out to be part of a landmark
MARGIN = 200.0  # metres beyond the points within which a landmark still helps to find things
BUILDING_HEIGHT = 6.0  # metres, for a building of unknown height
FLAT_HEIGHT = 0.1  # metres, for any other landmark of unknown height


def name_object(file: MapFile, id_: int, name: str) -> SceneObject:
    """Give a thing or a room a name, which makes it a landmark. An empty name takes the name away."""
    name = " ".join(name.split())
    if len(name) > MAX_NAME or (name and not noun_of(name)):
        raise InputError(f"a name needs a letter or digit, and at most {MAX_NAME} characters")
    with file.transaction() as revision:
        connection, thing = file.connection, known_object(file, id_)
        if made := thing_store.read_thing(connection, id_):
            thing_store.put_things(connection, revision, [replace(made, entry=replace(thing, name=name, aliases=()))])
        # A thing's leading hypothesis carries its name: the mapper then keeps that one, and follows it if it moves.
        members = [each for each in made.members if object_store.read_object(connection, each)] if made else [id_]
        if made and made.members and not members:
            raise InputError(f"object {id_} has just changed or gone; ask for it again")
        for at, member in enumerate(members):
            object_store.rename_object(connection, revision, member, "" if at else name)
    return replace(thing, name=name)


def known_object(file: MapFile, id_: int) -> SceneObject:
    """Read the object that a user means by an id."""
    if not 0 <= id_ < 2**63 or not (thing := thing_store.read_entry(file.connection, id_)):
        raise InputError(f"the map has no object {id_}")
    return thing


def add_given_objects(file: MapFile, sources: list[ObjectsFile]) -> None:
    """Add the boxes of objects files in one transaction. An id never passes from one object to another."""
    with file.transaction() as revision:
        for source in sources:
            crs = file.info.crs
            if source.crs and source.crs != crs:
                if crs or object_store.count_objects(file.connection):
                    raise InputError(f"{source.path}: its crs is {source.crs!r}, but the map's is {crs or 'local'!r}")
                object_store.write_crs(file.connection, source.crs)
            objects = source.objects(object_store.read_next_id(file.connection))
            # Without ids to tell, an object that is in the map exactly as given is the same one.
            twins = object_store.list_shapes(file.connection)
            objects = [
                thing for thing in objects if thing.id in source.given_ids or object_store.shape_of(thing) not in twins
            ]
            # A user's numbering goes on over the ids that inferred rooms have taken meanwhile.
            first = max([object_store.read_next_id(file.connection), *(thing.id + 1 for thing in objects)])
            wanted = {thing.id for thing in objects if thing.category != ROOM_CATEGORY}
            object_store.write_next_id(
                file.connection, thing_store.free_room_ids(file.connection, revision, wanted, first)
            )
            for thing in objects:
                holder = thing_store.read_entry(file.connection, thing.id)
                if (
                    holder.to_json() != thing.to_json()
                    if holder
                    else object_store.id_was_used(file.connection, thing.id)
                ):
                    raise InputError(
                        f"{source.path}: id {thing.id} is taken in {file.path}; renumber, or leave ids out"
                    )
            object_store.put_objects(
                file.connection,
                revision,
                [thing for thing in objects if not object_store.id_was_used(file.connection, thing.id)],
            )


def add_landmarks(file: MapFile, landmarks: list[Landmark]) -> list[Landmark]:
    """Add landmarks in one transaction, and return those that were left out since they lie far outside a survey."""
    outside = []
    with file.transaction() as revision:
        bounds = paged_bounds(file.connection) if has_survey(file.connection) else None
        window = None if bounds is None else shapely.box(*bounds.ravel()).buffer(MARGIN, join_style="mitre")
        for landmark in landmarks:
            shapes = polygons_of(landmark.shape if window is None else landmark.shape.intersection(window))
            if not shapes:
                outside.append(landmark)
            for shape in shapes:
                _add(file.connection, revision, landmark, shape)
    return outside


def _add(connection: Connection, revision: int, landmark: Landmark, shape: shapely.Polygon) -> None:
    # A shop or a clinic that is mapped as a point names the building that it is in.
    categories = ({landmark.category, "building"} if landmark.is_point else {landmark.category}) - {"object"}
    window = grown(np.reshape(shape.bounds, (2, 2)), REACH)
    around = object_store.read_objects(connection, window, categories, landmark.name)
    outlines = zip(around, Scene(around).boxes.polygons, strict=True)
    touching = [
        (thing, shapely.make_valid(outline)) for thing, outline in outlines if outline.distance(shape) < TOUCHING
    ]
    if any(thing.name == landmark.name for thing, _ in touching):
        return
    unnamed = [(thing, outline) for thing, outline in touching if not thing.name]
    if named := _object_to_name(landmark, shape, unnamed):
        label = named.label if landmark.is_point or landmark.label in ("building", "place") else landmark.label
        named = named if landmark.is_point else _with_height(named, landmark.height)
        object_store.put_objects(
            connection, revision, [replace(named, label=label, name=landmark.name, aliases=landmark.aliases)]
        )
        return
    object_store.add_objects(connection, revision, [_place(connection, landmark, shape)])
    parts = [thing for thing, outline in unnamed if outline.intersection(shape).area > PART_SHARE * outline.area]
    object_store.rescore_objects(
        connection, revision, {o.id: PART for o in parts if o.label == landmark.label and o.score < 1}
    )


def _object_to_name(
    landmark: Landmark, shape: shapely.Polygon, others: list[tuple[SceneObject, shapely.Polygon]]
) -> SceneObject | None:
    if landmark.is_point:
        return next((thing for thing, outline in others if outline.contains(shape.centroid)), None)
    is_line = landmark.label == "river"  # drawn along its middle, so only the survey knows its width
    fits = [(o.intersection(shape).area / (shape if is_line else o.union(shape)).area, thing) for thing, o in others]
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


def _place(connection: Connection, landmark: Landmark, shape: shapely.Polygon) -> SceneObject:
    """Make an object of a landmark, at the height of the map's points there, or else of its objects."""
    measured = appearance.measure(landmark.label, shape, appearance.view_of(connection, shape), landmark.category)
    if measured is None:
        bottom = object_store.usual_bottom(connection)
        box, bounds = box_around(
            shape,
            bottom,
            bottom + (landmark.guessed_height or (BUILDING_HEIGHT if landmark.category == "building" else FLAT_HEIGHT)),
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


REMOVAL_MARGIN = 0.15  # metres around an outline and above its top, within which points are the object's
GROUND = 0.1  # metres above its underside, up to which points are the ground's


def remove_object(file: MapFile, id_: int) -> SceneObject:
    """Remove an object with its parts and points. Its masks go too, so no loop closure or field brings it back."""
    with file.transaction() as revision:
        connection, thing = file.connection, known_object(file, id_)
        if thing.source == "inferred":
            raise InputError(f"{id_} is a {thing.label} that the map has inferred, and it would only come back")
        if made := thing_store.read_thing(connection, id_):
            gone = [*made.members, *remove_hypotheses(connection, revision, made.members)]
            thing_store.put_things(connection, revision, [replace(made, members=()).ended()])
        else:
            gone = [id_]
            _erase_pages(connection, thing)
        object_store.remove_objects(connection, revision, dict.fromkeys(gone))
        renumber_field(connection, revision)
        change_store.note_rewrite(connection, revision, "objects")
    return thing


def _erase_pages(connection: Connection, thing: SceneObject) -> None:
    """Erase a LiDAR's or a survey's points of a thing. A road or a lawn keeps its points, which are the ground."""
    if thing.category in ("ground", "water", ROOM_CATEGORY):
        return
    outline = shapely.make_valid(Scene([thing]).boxes.polygons[0]).buffer(REMOVAL_MARGIN)
    bottom, top = thing.bounds[:, 2]

    def is_inside(xyz: Array) -> Array:
        is_level = (xyz[:, 2] > bottom + GROUND) & (xyz[:, 2] < top + REMOVAL_MARGIN)
        return np.asarray(is_level & shapely.contains_xy(outline, xyz[:, :2]))

    point_store.erase_points(connection, grown(thing.bounds[:, :2], REMOVAL_MARGIN), is_inside)


POINTING_REACH = 20.0  # metres within which a thing is in front of the robot
HALF_ANGLE = 0.5  # radians to either side, within which it is
CENTRES = 300.0  # metres to the centre of the largest thing whose edge may be there
OVERHEAD = 3.0  # metres above the robot, from which a thing is not in front of it
LEAST_SCORE_SHARE = 0.5  # of the best score in front, that a thing needs to be meant
TIE = 0.3  # metres by which things may differ in distance, and still be as near


def object_in_front(connection: Connection, world_from_base: Array) -> SceneObject:
    """Return the nearest thing ahead, other than the ground or what the robot is in. Of several there, the surest."""
    place, angles = world_from_base[:2, 3], yaw_of(world_from_base) + np.linspace(-HALF_ANGLE, HALF_ANGLE, 5)
    cone = shapely.Polygon([place, *(place + POINTING_REACH * np.column_stack([np.cos(angles), np.sin(angles)]))])
    things = [
        thing
        for thing in thing_store.read_things_in(connection, np.array([place - CENTRES, place + CENTRES]))
        if thing.category not in (BACKDROP if thing.source == "camera" else ("ground",))
        and thing.box.bottom < world_from_base[2, 3] + OVERHEAD
    ]
    outlines = shapely.make_valid(Scene(things).boxes.polygons) if things else np.empty(0, object)
    distance = shapely.distance(shapely.intersection(outlines, cone), shapely.Point(place))  # NaN outside the cone
    ahead = np.flatnonzero(distance > 1e-6)
    if not len(ahead):
        raise InputError(f"the map has no object within {POINTING_REACH:g} m in front of the robot")
    scores = np.array([things[row].score for row in ahead])
    ahead = ahead[scores >= LEAST_SCORE_SHARE * scores.max()]
    nearest = ahead[distance[ahead] <= distance[ahead].min() + TIE]
    return max((things[row] for row in nearest), key=lambda thing: thing.score)
