"""Reads a query tree in the terms of a survey, whose woods and rows of trees or houses are things of their own."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from cityvg_ros.language.tree import GROUP, ROW, Query
from cityvg_ros.scene.model.vocabulary import vocabulary

_LABELS = {(ROW, "vegetation"): "tree row", (ROW, "building"): "house row", (GROUP, "vegetation"): "woodland"}


def with_collections(query: Query, labels: Container[str], wants_members: bool) -> Query:
    """Replace "the row of trees" and the like by the noun of such a thing, where the map has these `labels`.

    The parser reads that as trees which are in a row. It stays so if the text `wants_members`, or picks one of them.
    """
    for holder in [relation for relation in query.relations if relation.type == "inside" and not relation.negated]:
        whole = holder.anchors[0]
        if query.plural and not wants_members and (label := _label(whole, query, labels)):
            relations = [*whole.relations, *(relation for relation in query.relations if relation is not holder)]
            query = replace(whole, target=label, relations=relations, count=0, excluded=query.excluded)
            break
    for relation in [relation for part in query.walk() for relation in part.relations if relation.type != "inside"]:
        relation.anchors = [_as_anchor(anchor, labels) for anchor in relation.anchors]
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
