"""Clauses that the scene graph decides: in a room, a room with a thing or next to another, and on a storey."""

from __future__ import annotations

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import gap
from cityvg_ros.grounding.spatial.query_context import QueryContext
from cityvg_ros.grounding.spatial.solution import FIRM, Anchors, Clause, Force, Solution
from cityvg_ros.language.phrasing import phrase_of
from cityvg_ros.language.tree import Relation
from cityvg_ros.language.words import grouped, noun_of
from cityvg_ros.scene.model.vocabulary import vocabulary

NEVER = 0.001  # the chance that the speaker is wrong about a room or a storey; little, so that no rival outweighs it
DOOR_REACH = 0.35  # metres from a room within which a door is one of its doors
NEAR_ROOM = 0.2  # the kindest fit just outside a room whose outline only furniture has marked out
NEAR_ROOM_REACH = 1.0  # metres outside it at which that falls to 1/e


def by_storey(context: QueryContext, relation: Relation, solution: Solution) -> Clause | None:
    """Score "upstairs" and the like, as seen from the speaker's own storey."""
    if not (storey := grouped("levels").get(relation.anchors[0].target)):
        return None
    holds = context.evidence.rooms.on_storey(storey, solution.candidates.rows, context.height)
    phrase = f"on the {storey}" if storey.endswith("floor") else storey
    return Clause(phrase, None) if holds is None else Clause(phrase, 1.0 * holds, NEVER, Force.DECIDES)


def by_rooms(context: QueryContext, relation: Relation, solution: Solution, anchors: Anchors | None) -> Clause | None:
    """Score a relation by the rooms that things are in. Return None for one that boxes must judge."""
    scene, rows, kind = context.scene, solution.candidates.rows, relation.type
    if anchors is None:
        is_lacking = kind == "inside" and relation.anchors[0].target in context.evidence.nouns.places
        return Clause(phrase_of(relation), np.zeros(len(rows)), NEVER, Force.DECIDES) if is_lacking else None
    are_rooms, are_anchors_rooms = scene.is_room[rows].all(), scene.is_room[anchors.rows].all()
    if kind == "inside" and are_anchors_rooms and not are_rooms:
        holds, possible = _in_rooms(context, rows, anchors.rows)
    elif kind == "with" and are_rooms and not are_anchors_rooms:
        holds, possible = (each.T for each in _in_rooms(context, anchors.rows, rows))
    elif kind in ("beside", "against") and are_rooms and are_anchors_rooms:
        holds = possible = _are_adjacent(context, rows, anchors.rows)
    else:
        return None
    fits = holds * anchors.belief
    compared = np.where(fits.any(1), anchors.rows[fits.argmax(1)], -1)[:, None]
    doubt = NEVER if kind == "inside" else FIRM
    sure = (holds * anchors.trust).max(1)
    return Clause(phrase_of(relation), fits.max(1), doubt, Force.DECIDES, possible.max(1), sure, anchors=compared)


def _in_rooms(context: QueryContext, rows: Array, rooms: Array) -> tuple[Array, Array]:
    """Tell (N, R) whether each thing is in each room, and score whether it may be. A door is in both of its rooms."""
    scene, words = context.scene, vocabulary()
    holds = context.evidence.rooms.room_of[rows, None] == rooms
    labels, codes = scene.labels
    is_door = np.array([words.kind_of(noun_of(label)) in words.covered_by("door") for label in labels])[codes[rows]]
    is_guessed = scene.seen_by("inferred")[rooms] & ~scene.seen_by("camera", "lidar").any()
    if not (is_door.any() or is_guessed.any()):
        return 1.0 * holds, 1.0 * holds
    middle, boxes = scene.boxes.center[rows, 2, None], scene.boxes[rooms]
    apart = np.where((middle > boxes.bottom) & (middle < boxes.top), gap(scene.boxes[rows][:, None], boxes), np.inf)
    holds |= is_door[:, None] & (apart < DOOR_REACH)
    return 1.0 * holds, np.maximum(holds, is_guessed * NEAR_ROOM * np.exp(-((apart / NEAR_ROOM_REACH) ** 2)))


def _are_adjacent(context: QueryContext, rows: Array, others: Array) -> Array:
    rooms, anchors = ([context.scene.objects[row] for row in each.tolist()] for each in (rows, others))
    return np.array([[b.id in a.links.adjacent or a.id in b.links.adjacent for b in anchors] for a in rooms], float)
