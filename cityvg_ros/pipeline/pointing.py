"""Which object "this" is, when someone stands the robot in front of it."""

from __future__ import annotations

import sqlite3

import numpy as np
import shapely

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import yaw_of
from cityvg_ros.scene import store
from cityvg_ros.scene.objects import SceneObject
from cityvg_ros.scene.scene import Scene
from cityvg_ros.scene.vocabulary import BACKDROP

REACH, HALF_ANGLE = 20.0, 0.5  # of what counts as in front
CENTRES = 300.0  # metres to the centre of the largest thing whose edge may be there
OVERHEAD = 3.0
TIE = 0.3  # metres


def object_in_front(connection: sqlite3.Connection, world_from_base: Array) -> SceneObject:
    """The nearest, but not the ground or what the robot is in. Of parts and wholes in one place, the surest."""
    place, angles = world_from_base[:2, 3], yaw_of(world_from_base) + np.linspace(-HALF_ANGLE, HALF_ANGLE, 5)
    cone = shapely.Polygon([place, *(place + REACH * np.column_stack([np.cos(angles), np.sin(angles)]))])
    things = [
        thing
        for thing in store.read_objects(connection, np.array([place - CENTRES, place + CENTRES]))
        if thing.category not in (("ground",) if thing.embedding is None else BACKDROP)
        and thing.box.bottom < world_from_base[2, 3] + OVERHEAD
    ]
    outlines = shapely.make_valid(Scene(things).boxes.polygons) if things else np.empty(0, object)
    distance = shapely.distance(shapely.intersection(outlines, cone), shapely.Point(place))  # NaN outside the cone
    ahead = np.flatnonzero(distance > 1e-6)
    if not len(ahead):
        raise InputError(f"the map has no object within {REACH:g} m in front of the robot")
    scores = np.array([things[row].score for row in ahead])
    ahead = ahead[scores >= 0.5 * scores.max()]
    nearest = ahead[distance[ahead] <= distance[ahead].min() + TIE]
    return max((things[row] for row in nearest), key=lambda thing: thing.score)
