"""The kinds of thing that only a survey finds, and which of a survey's things belong to which.

They are not in the vocabulary, since no camera should weigh a crop against them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import shapely

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import vocabulary


class Feature(NamedTuple):
    category: str
    members: str  # the category of the things that it consists of, if any
    also: tuple[str, ...]  # other names for it


FEATURES = {
    "woodland": Feature("vegetation", "vegetation", ("woods", "wood", "forest", "grove", "copse", "thicket")),
    "tree row": Feature("vegetation", "vegetation", ("tree line", "treeline", "tree belt", "windbreak", "hedgerow")),
    "house row": Feature("structure", "building", ("terrace",)),
    "housing estate": Feature("structure", "building", ("neighbourhood", "neighborhood", "estate", "subdivision")),
    "island": Feature("ground", "", ("islet", "sandbar", "sandbank", "gravel bar")),
}
WITHIN = 0.7  # share of a thing's outline that lies in its parent's
SMALLER = 0.7  # share of its parent's area that it has, at most


def category_of(label: str) -> str:
    return FEATURES[label].category if label in FEATURES else vocabulary().category_of(label)


def is_collection(label: str) -> bool:
    """Tell whether such a thing is only other things taken together."""
    return label in FEATURES and bool(FEATURES[label].members)


def find_wholes(scene: Scene, rows: Array) -> tuple[Array, Array, Array]:
    """Return pairs of one of these rows and a thing that it is `part_of`, `in` or `on`, and which of those it is.

    A tree is part of its wood and a house of its row. What lies in a stadium, a pitch or a landmark is part of
    that if it is of the same category. Anything else in a stadium is in it. What lies on an island is on it.
    """
    (labels, codes), categories = scene.labels, scene.categories
    members = np.array([FEATURES[label].members if label in FEATURES else "" for label in labels], str)[codes]
    is_stadium, is_island = (np.isin(labels, [label])[codes] for label in ("stadium", "island"))
    is_landmark = (scene.table.column("name") != "") & scene.is_in(["building", "water"])
    is_pitch = np.array([vocabulary().kind_of(label) in vocabulary().covered_by("pitch") for label in labels], bool)
    wholes = np.flatnonzero(
        scene.seen_by("survey") & ((members != "") | is_stadium | is_island | is_landmark | is_pitch[codes])
    )
    if not (len(rows) and len(wholes)):
        return rows[:0], rows[:0], np.empty(0, object)
    outer, inner = shapely.make_valid(scene.boxes[wholes].polygons), shapely.make_valid(scene.boxes[rows].polygons)
    outer = np.where(is_stadium[wholes], shapely.convex_hull(outer), outer)
    b, a = shapely.STRtree(inner).query(outer, "intersects")
    is_within = shapely.contains_xy(outer[b], *scene.boxes.center[rows[a], :2].T)
    large = np.flatnonzero(scene.boxes.is_outlined[rows[a]])
    common = shapely.area(shapely.intersection(inner[a[large]], outer[b[large]]))
    is_within[large] = common > WITHIN * shapely.area(inner[a[large]])
    is_within &= shapely.area(inner[a]) < SMALLER * shapely.area(outer[b])
    part, whole = rows[a[is_within]], wholes[b[is_within]]
    is_part = np.where(members[whole] != "", members[whole], categories[whole]) == categories[part]
    relation = np.select([is_island[whole], is_part, is_stadium[whole]], ["on", "part_of", "in"], "").astype(object)
    return part[relation != ""], whole[relation != ""], relation[relation != ""]
