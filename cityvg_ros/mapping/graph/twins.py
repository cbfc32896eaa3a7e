"""Finds the things of a camera that a LiDAR lists too, so that each has one entry."""

from __future__ import annotations

import numpy as np
import shapely

from cityvg_ros.geometry.boxes import bounds_iou
from cityvg_ros.mapping.lidar.tracking import MOBILE, family_of
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.model.scene import Scene

TWIN_REACH = 10.0  # metres from a thing to the middle of its twin, at most
SLACK = 0.3  # metres by which the two sensors' outlines may differ
INSIDE_SHARE = 0.6  # of a thing's footprint, that lies in its twin's
SAME_BOX = 0.4  # the IoU from which two boxes are of one thing, whatever each is called


def twins_of(things: list[SceneObject], listed: list[SceneObject]) -> list[int]:
    """Return the ids of the things that lie in a listed vehicle, person or thing of their kind, or that have its box.

    The LiDAR's entry is the one that stays, since it sees the whole from afar and follows what moves. A name stays too.
    """
    if not (things and listed):
        return []
    own = shapely.make_valid(Scene(things).boxes.polygons)
    theirs = shapely.buffer(shapely.make_valid(Scene(listed).boxes.polygons), SLACK)
    rows, columns = shapely.STRtree(theirs).query(own, "intersects")
    shares = shapely.area(shapely.intersection(own[rows], theirs[columns])) / np.maximum(shapely.area(own[rows]), 1e-9)
    pairs = [
        (things[r], listed[c]) for r, c in zip(rows[shares > INSIDE_SHARE], columns[shares > INSIDE_SHARE], strict=True)
    ]
    return sorted({thing.id for thing, other in pairs if not thing.name and _is_twin(thing, other)})


def _is_twin(thing: SceneObject, other: SceneObject) -> bool:
    is_level = other.bounds[0, 2] - SLACK < thing.box.center[2] < other.bounds[1, 2] + SLACK
    is_alike = family_of(other.label) in (*MOBILE, family_of(thing.label))
    return bool(is_level and (is_alike or bounds_iou(thing.bounds, other.bounds) > SAME_BOX))
