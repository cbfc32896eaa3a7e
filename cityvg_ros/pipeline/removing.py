"""Taking an object out of a map at a user's request, whatever its source."""

from __future__ import annotations

import sqlite3

import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import grown
from cityvg_ros.mapping.removal import remove_hypothesis
from cityvg_ros.pipeline.naming import known_object
from cityvg_ros.scene import changes, paging, store
from cityvg_ros.scene.database import MapFile
from cityvg_ros.scene.field_store import renumber_field
from cityvg_ros.scene.objects import SceneObject
from cityvg_ros.scene.scene import Scene

MARGIN = 0.15  # metres around an outline and above its top, within which points are the object's
GROUND = 0.1  # metres above its underside, up to which points are the ground's


def remove_object(file: MapFile, id_: int) -> SceneObject:
    """Remove an object with its parts and points. Its masks go too, so no loop closure or field brings it back."""
    with file.transaction() as revision:
        connection, thing = file.connection, known_object(file, id_)
        if not (gone := remove_hypothesis(connection, revision, id_)):
            _erase_pages(connection, thing)
        store.remove_objects(connection, revision, dict.fromkeys([id_, *gone]))
        renumber_field(connection, revision)
        changes.note_rewrite(connection, revision, "objects")
    return thing


def _erase_pages(connection: sqlite3.Connection, thing: SceneObject) -> None:
    """Erase a LiDAR's or a survey's points of a thing. A road or a lawn keeps its points, which are the ground."""
    if thing.category in ("ground", "water"):
        return
    outline = shapely.make_valid(Scene([thing]).boxes.polygons[0]).buffer(MARGIN)
    bottom, top = thing.bounds[:, 2]

    def is_inside(xyz: Array) -> Array:
        is_level = (xyz[:, 2] > bottom + GROUND) & (xyz[:, 2] < top + MARGIN)
        return np.asarray(is_level & shapely.contains_xy(outline, xyz[:, :2]))

    paging.erase_points(connection, grown(thing.bounds[:, :2], MARGIN), is_inside)
