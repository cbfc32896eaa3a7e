"""What follows a relation word: its anchor, or a place or quality of the thing itself."""

from __future__ import annotations

from cityvg_ros.language.cursor import Cursor
from cityvg_ros.language.links import PLACING, Link, same_kind
from cityvg_ros.language.phrases import Phrase
from cityvg_ros.language.tree import COMPASS_POINTS, DISTANCES, GROUP, ROOM, ROW, Query
from cityvg_ros.language.words import lexicon, listed, singulars


def anchor(at: Cursor, phrase: Phrase) -> None:
    link, at.open = at.open, None
    assert link
    if phrase.tag in ("place", "quality"):
        _without_anchor(at, link, phrase)
        return
    query = phrase.query
    phrase.role = "viewpoint" if link.is_viewpoint else "anchor"
    at.mentions.append(phrase)
    if link.text == "end of" and same_kind(query, link.owner.query):
        link.type = "among"
    if link.type == "standing_at" and link.inner in lexicon()["sides"] and query.target == ROW:
        link.type = link.inner  # "start at the left end of the row"
    if link.type == "middle" and link.anchors:
        link.type = "between"
    if not link.anchors:
        at.links.append(link)
    link.anchors.append(phrase)
    if link.owner is at.ranked and link.type in DISTANCES:
        at.ranked = None
    at.last, at.closed = phrase, link
    if link.owner.query.target in (ROW, GROUP) and link.type == "with" and _are_members(link, query):
        link.owner.query.count, query.count, query.plural = query.count or link.owner.query.count, 0, True
        link.text = "of"
        at.last, at.closed = link.owner, next((k for k in at.links if link.owner in k.anchors), None)
    elif phrase.tag == "pronoun" and phrase.text in ("it", "them"):
        at.last = at.closed = None


def _without_anchor(at: Cursor, link: Link, phrase: Phrase) -> None:
    """A relation word was followed by no thing: "on the left", "facing north", "has a white colour"."""
    query, owner = phrase.query, link.owner
    at.last = owner if at.has_subject else None
    sides = [link.inner, *(relation.type for relation in query.relations)]
    if link.type == "standing_at" and {"left", "right"} & {*sides} and link.text.startswith("start"):
        at.links.append(Link(owner, "left" if "left" in sides else "right", link.text))
        return
    if link.is_viewpoint:
        way = next((side for side in sides if side in COMPASS_POINTS), query.target)
        link.anchors += [Phrase("thing", Query(way))] if way else []
        at.links += [link] if way or (link.type == "standing_at" and not query.relations) else []
        return
    if link.text == "of":  # "the row of nine"
        owner.query.count = query.count
        return
    side = link.inner if link.type == "closest" else link.type
    if side in lexicon()["sides"] and (query.target == ROOM or query.count):  # "the middle of the room"
        anchors = [Phrase("thing", Query(ROOM))] if query.target else []
        at.links.append(Link(owner, side, link.text, anchors, link.negated))
        owner.query.count = owner.query.count or query.count
    elif link.type in DISTANCES and phrase.text.endswith(("viewer", "observer")):
        at.links.append(link)
    elif link.type == "faces" or (
        not query.relations and (link.type in (*DISTANCES, "distance") or query.target == ROOM)
    ):
        at.unused += [f"{link.text} {phrase.text}"] * (phrase.text.split()[-1] != ROOM or link.type != "inside")
        return
    if phrase.head in ("place", "room") and singulars(phrase.text.split()[-1])[-1] not in listed("aspects"):
        at.unused += [phrase.text] * bool(query.attributes)
        query.attributes = []  # "in a dark corridor" does not make it dark
    if link.type == "with":  # "has a white top" says white, not topmost
        query.attributes = [word for word in query.attributes if word not in ("highest", "lowest")]
        query.relations = []
    elif query.relations and at.closed and owner in at.closed.anchors and at.closed.type in PLACING:
        owner = owner if owner.query.target in (ROW, GROUP) else at.closed.owner
    at.describe(owner, phrase, link.negated != (link.type == "farthest" and link.text.endswith("from")), link.metres)


def _are_members(link: Link, query: Query) -> bool:
    """ "The row with nine cars" is a row of nine; "the row with two red cars" is not one of two."""
    return link.text == "of" or (query.count > 1 and not query.attributes and not link.negated)
