"""Turns the field's regions into objects with boxes, which the solver can judge like any others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes, grown
from cityvg_ros.grounding.evidence.candidates import is_zone
from cityvg_ros.language.tree import COMPASS_POINTS, GROUP, ROW, SPEAKER, Query
from cityvg_ros.scene.model.objects import FIRST_REGION_ID, SceneObject
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import classify, lowered, vocabulary

if TYPE_CHECKING:
    from cityvg_ros.fields.language.search import Region

STRAYS = 1.5  # per cent of a region's primitives, at each end of each axis
BOX_MARGIN = 0.01  # metres that are added on each side of a region's box
MIN_SIZE = 0.06  # metres along each side of that box
FLOOR_REACH = 3.0  # metres within which objects tell the height of the floor
FLOOR_TOLERANCE = 0.1  # metres by which that floor may be above the region's bottom


def sought(query: Query) -> list[Query]:
    """List the nodes of a query tree that the field can be asked for."""
    return [
        t for t in query.walk() if not (t.named or is_zone(t) or t.target in (*COMPASS_POINTS, GROUP, ROW, SPEAKER))
    ]


def objects_of(regions: Sequence[Region], kinds: Array, mapped: Scene, part: str = "") -> list[SceneObject]:
    """Box and label regions. `kinds` are the vocabulary's embeddings. A `part` has that label, and is not lowered."""
    if not regions:
        return []
    shapes = [_shape(region.points) for region in regions]
    floors = np.array([_floor(bounds, mapped) for _, bounds in shapes])
    cosines = np.array([region.embedding for region in regions]) @ kinds.T
    clearance = np.array([bounds[0, 2] for _, bounds in shapes]) - floors
    labels, drops = classify(cosines, np.array([box.size for box, _ in shapes]), clearance)
    return [
        SceneObject(
            FIRST_REGION_ID + i,
            part or vocabulary().names[labels[i]],
            *lowered(*shapes[i], 0 if part else drops[i]),
            region.score,
            vocabulary().categories[labels[i]],
            color=tuple((255 * region.color).round().astype(int).tolist()),
            embedding=region.embedding,
            last_seen_ns=region.last_seen_ns,
            seen_from=region.seen_from,
            floor=None if np.isnan(floors[i]) else float(floors[i]),
            source="camera",
        )
        for i, region in enumerate(regions)
    ]


def _shape(points: Array) -> tuple[Boxes, Array]:
    limits = np.percentile(points, (STRAYS, 100 - STRAYS), 0, method="nearest")
    core = points[((points >= limits[0]) & (points <= limits[1])).all(1)]
    core = core if len(core) else points
    yaw = np.radians(cv2.minAreaRect((core - core[0])[:, :2].astype(np.float32))[2])
    box = Boxes.around(core, (yaw + np.pi / 2) % np.pi - np.pi / 2)
    margin = np.maximum((MIN_SIZE - np.ptp(limits, axis=0)) / 2, BOX_MARGIN)
    return replace(box, size=np.maximum(box.size + 2 * BOX_MARGIN, MIN_SIZE)), limits + margin * [[-1], [1]]


def _floor(bounds: Array, mapped: Scene) -> float:
    around = grown(bounds, FLOOR_REACH)
    near = ((mapped.boxes.center > around[0]) & (mapped.boxes.center < around[1])).all(1)
    floors = mapped.floors[near & (mapped.floors < bounds[0, 2] + FLOOR_TOLERANCE)]
    return float(np.median(floors)) if len(floors) else np.nan
