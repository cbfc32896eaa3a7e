"""Reads a query tree in the terms of a survey: as a map with north up, whose woods and rows are things of their own."""

from __future__ import annotations

import re
from collections.abc import Container
from dataclasses import replace

from cityvg_ros.language.tree import COMPASS_POINTS, GROUP, ROOM, ROW, Query, Relation
from cityvg_ros.scene.model.vocabulary import vocabulary

_LABELS = {
    (ROW, "vegetation"): "tree row",
    (ROW, "building"): "house row",
    (GROUP, "vegetation"): "woodland",
    (GROUP, "building"): "housing estate",
}
_HOLDING = ("inside", "on", "above", "with")
_SUPERLATIVE = re.compile(
    r"(north|south|east|west)(ern|erly)?[ -]?most|(most|f[au]rthest) (to the )?(north|south|east|west)"
)


def read_for_survey(query: Query, text: str, labels: Container[str], wants_members: bool) -> Query:
    """Rewrite the tree of a text, for a map that has these `labels`."""
    query = query if wants_members else _as_whole(query, labels)
    for part in query.walk():
        for relation in [relation for relation in part.relations if relation.type != "inside"]:
            relation.anchors = [_as_anchor(anchor, labels) for anchor in relation.anchors]
        if not _SUPERLATIVE.search(text.casefold()):
            _mark_regions(part)
        _share_places(part)
        _complete_crossing(part)
    return query


def _as_whole(query: Query, labels: Container[str]) -> Query:
    """Make one noun of "the row of trees", which the parser reads as trees that are in a row."""
    for holder in [relation for relation in query.relations if relation.type == "inside" and not relation.negated]:
        if query.plural and (label := _label(whole := holder.anchors[0], query, labels)):
            relations = [*whole.relations, *(relation for relation in query.relations if relation is not holder)]
            return replace(whole, target=label, relations=relations, excluded=query.excluded)
    if query.plural and query.target == "house" and "housing estate" in labels:  # "the houses by the lake"
        return replace(query, target="housing estate", plural=False)
    return query


def _as_anchor(whole: Query, labels: Container[str]) -> Query:
    for having in [relation for relation in whole.relations if relation.type == "with" and relation.anchors]:
        if label := _label(whole, having.anchors[0], labels):
            others = [relation for relation in whole.relations if relation is not having]
            return replace(whole, target=label, relations=[*others, *having.anchors[0].relations])
    return whole


def _label(whole: Query, members: Query, labels: Container[str]) -> str:
    """Return the label of such a collection, or "". A row of a stated count is found by counting."""
    label = _LABELS.get((whole.target, vocabulary().category_of(members.target)), "")
    return label if label in labels and not (whole.count or members.count) else ""


def _mark_regions(query: Query) -> None:
    """Tie "in the north" to the scene, since it names a region and no extreme."""
    in_row = any(anchor.target in (ROW, GROUP) for relation in query.relations for anchor in relation.anchors)
    if query.rank > 1 or in_row or query.target in (ROW, GROUP):
        return
    if regions := [r for r in query.relations if r.type in COMPASS_POINTS and _is_of_scene(r)]:
        query.relations = [r for r in query.relations if not (r.type in ("corner", "end") and _is_of_scene(r))]
        for relation in regions:
            relation.anchors = [Query(ROOM)]


def _is_of_scene(relation: Relation) -> bool:
    return all(anchor.target == ROOM for anchor in relation.anchors)


def _share_places(query: Query) -> None:
    """Let a thing lie where its container does: a house "in the field north of the road" is north of the road."""
    for relation in [relation for relation in query.relations if relation.type in _HOLDING and not relation.negated]:
        for anchor in [anchor for anchor in relation.anchors if anchor.target not in (ROW, GROUP, ROOM)]:
            kinds = (*COMPASS_POINTS, "inside") if relation.type == "with" else COMPASS_POINTS
            places = [each for each in anchor.relations if each.type in kinds and not _is_of_scene(each)]
            query.relations += places
            if relation.type == "with" or anchor.named or vocabulary().category_of(anchor.target) == "water":
                anchor.relations = [each for each in anchor.relations if each not in places]


def _complete_crossing(query: Query) -> None:
    """Read "north of the hall, across the road" as near that road, and across from the hall."""
    crossings = [relation for relation in query.relations if relation.type == "across" and not relation.negated]
    origins = [r for r in query.relations if r.type in COMPASS_POINTS and not (r.negated or _is_of_scene(r))]
    if len(crossings) == len(origins) == 1 and crossings[0].anchors:
        barrier = crossings[0].anchors[0]
        if barrier.named or vocabulary().category_of(barrier.target) in ("ground", "water", "object"):
            crossings[0].anchors = [*origins[0].anchors]
            query.relations.append(Relation("near", [barrier]))
