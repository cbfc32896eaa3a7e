"""City blocks: the land that roads enclose, which outdoors plays the part of a room."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import shapely

from cityvg_ros.geometry.outlines import box_around, polygons_of, rings_of
from cityvg_ros.language.words import noun_of
from cityvg_ros.mapping.graph.rooms import match_outlines, with_names
from cityvg_ros.scene.model.objects import ROOM_CATEGORY, Links, SceneObject
from cityvg_ros.scene.model.room_kinds import CITY_BLOCK
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import vocabulary

ROAD_GAP = 3.0  # metres between two pieces of road that still close a block
MIN_BLOCK_AREA = 400.0  # square metres; a smaller one is a traffic island
STREET_WIDTH = 30.0  # metres across which two blocks are neighbours


def find_blocks(ground: Scene, old: list[SceneObject], new_id: Callable[[], int]) -> list[SceneObject]:
    """Return the blocks between the roads among these objects. Each takes the id of the old one that it overlaps."""
    (labels, codes), words = ground.labels, vocabulary()
    is_road = np.array([words.kind_of(noun_of(label)) == words.kind_of("road") for label in labels], bool)
    if not len(rows := np.flatnonzero(is_road[codes])):
        return []
    roads = ground.boxes[rows]
    paved = shapely.union_all(shapely.buffer(shapely.make_valid(roads.polygons), ROAD_GAP / 2, join_style="mitre"))
    holes = [shapely.Polygon(ring) for part in polygons_of(paved) for ring in part.interiors]
    outlines = [o for hole in holes for o in polygons_of(hole.buffer(ROAD_GAP / 2, join_style="mitre"), MIN_BLOCK_AREA)]
    if not outlines:
        return []
    (heirs, joined), tree, blocks = match_outlines(old, outlines), shapely.STRtree(outlines), []
    ids = [heirs[row].id if row in heirs else new_id() for row in range(len(outlines))]
    level = float(np.median(roads.bottom))
    for row, outline in enumerate(outlines):
        adjacent = sorted(ids[other] for other in tree.query(outline, "dwithin", STREET_WIDTH) if other != row)
        block = SceneObject(
            ids[row], CITY_BLOCK, *box_around(outline, level, level + 0.1), category=ROOM_CATEGORY,
            rings=rings_of(outline), source="inferred", links=Links(storey=0, adjacent=tuple(adjacent)),
        )  # fmt: skip
        blocks.append(with_names(block, joined.get(row, [])))
    return blocks
