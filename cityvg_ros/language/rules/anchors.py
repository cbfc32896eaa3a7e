"""The links between the things that a text mentions, and finding the anchor that follows a relation word."""

from __future__ import annotations

from dataclasses import dataclass, field

from cityvg_ros.language.rules.noun_phrases import Phrase
from cityvg_ros.language.tree import COMPASS_POINTS, DISTANCES, GROUP, ROOM, ROW, Query
from cityvg_ros.language.words import STOP, Metres, Word, lexicon, listed, singulars
from cityvg_ros.scene.model.vocabulary import vocabulary

HAVING = ("with", "most", "fewest")
# After these, another relation still describes the subject: "the lamp on the desk closest to the door".
PLACING = ("on", "inside", "near", "beside", "against", "along", "end", "corner", "middle")
UNNAMED = ("object", "item", "thing", "something", "anything", "what")
BACKDROPS = ("floor", "ground", "wall", "ceiling")


@dataclass(eq=False)
class Link:
    owner: Phrase
    type: str
    text: str = ""
    anchors: list[Phrase] = field(default_factory=list)
    negated: bool = False
    close: bool = False  # "just north of"
    inner: str = ""  # the second relation of "closest to the corner of"
    metres: Metres = (None, None)

    @property
    def is_viewpoint(self) -> bool:
        return self.type in lexicon()["viewpoints"]


def same_kind(a: Query, b: Query) -> bool:
    if a.named or b.named or not (a.target and b.target):
        return a.target == b.target
    kinds = set(vocabulary().covered_by(a.target)) & set(vocabulary().covered_by(b.target))
    return bool(kinds) or a.target.split()[-1] == b.target.split()[-1]


def points_back(thing: Phrase, links: list[Link], pronoun: str = "it") -> bool:
    """Whether a thing is placed by a pronoun: "a lamp is next to it"."""
    return any(k.owner.entity is thing.entity and any(a.text == pronoun for a in k.anchors) for k in links)


class Cursor:
    """The state of `read_links` as it passes over a text: the mentions and links so far, and the current clause."""

    def __init__(self) -> None:
        self.mentions: list[Phrase] = []
        self.links: list[Link] = []
        self.unused: list[str] = []
        self.guesses: dict[str, str] = {}  # unknown verbs, and what each was taken for
        self.behind: list[Word | Phrase] = []  # the last few items
        self.ahead: list[Word | Phrase] = []
        self.previous = "stop"  # the tag of the last item that counts, or its text if it is a link or a break
        self.ranked: Phrase | None = None  # has an ordinal, and nothing to count from yet
        self.begin_clause()

    def begin_clause(self, role: str = "subject") -> None:
        self.subject = self.focus = self.gap()  # adjectives describe the focus
        self.last: Phrase | None = None  # the thing just named, which a following relation may describe
        self.open: Link | None = None  # waits for its anchor
        self.closed: Link | None = None  # the link that `last` is an anchor of
        self.role, self.negated = role, False

    def gap(self) -> Phrase:
        self.mentions.append(Phrase("gap"))
        return self.mentions[-1]

    @property
    def has_subject(self) -> bool:
        return self.subject.tag != "gap"

    def next(self) -> Word | Phrase:
        return next((item for item in self.ahead if item.tag != "filler"), STOP)

    def owner(self, kind: str, points_on: bool = False) -> Phrase:
        """Find what a relation describes: the thing just named, unless that only says where the subject is."""
        closed = self.closed
        if self.previous in ("and", "but", "or") and closed and not closed.is_viewpoint:
            return closed.owner if closed.type != "with" and self.focus is not self.subject else self.subject
        if self.last is None or self.previous in ("comma", "copula", "and", "but"):
            return self.focus if self.previous == "copula" else self.subject
        if not closed or self.previous == "relative":
            return self.last
        anchor = self.last.query
        if closed.type == "among" or anchor.target in (ROW, GROUP):
            return self.last
        compares = kind in (*DISTANCES, "left", "right", "between") and closed.type in PLACING
        # "The desk with a lamp near the window", but "with a lamp next to it".
        points_on |= any(item.text in ("it", "them") for item in self.ahead[:2])
        compares |= (
            closed.type == "with"
            and kind in (*COMPASS_POINTS, *DISTANCES, "near", "beside", "between")
            and not points_on
        )
        if anchor.target in BACKDROPS or anchor.named or self.last.head == "part" or compares:
            return closed.owner
        return self.last

    def close(self) -> None:
        """End a relation that found no anchor. It keeps an implied one: "with a lamp on top", "the nearest"."""
        link, self.open = self.open, None
        if link and link.type not in ("among", "with"):
            self.links.append(link)

    def describe(self, thing: Phrase, extra: Phrase, negated: bool, metres: Metres = (None, None)) -> None:
        query = thing.query
        query.attributes += [f"not {word}" if negated else word for word in extra.query.attributes]
        if extra.ranked:
            query.rank, thing.ranked, self.ranked = extra.query.rank, True, thing
        for relation in extra.query.relations:
            kind = relation.type
            if thing is self.ranked and self.previous == "from" and query.rank < 0:  # "last from the left"
                kind = lexicon()["inverses"].get(kind, kind)
            anchors = [Phrase("thing", anchor) for anchor in relation.anchors]
            if extra.possessed and not thing.ranked and self.has_subject:  # "a tree in its north corner"
                anchors = [Phrase("pronoun", text="it", role="anchor")]
                self.mentions += anchors
            self.links.append(Link(thing, kind, extra.text, anchors, negated, metres=metres))
            if thing is self.ranked and kind != "end":
                self.ranked = None

    def is_possessor(self) -> bool:
        return self.previous == "thing" and bool(self.closed and self.closed.type in ("on", "beside", "inside"))


def attach_anchor(cursor: Cursor, phrase: Phrase) -> None:
    """Make a phrase the anchor of the link that waits for one."""
    link, cursor.open = cursor.open, None
    assert link
    if phrase.tag in ("place", "quality"):
        _without_anchor(cursor, link, phrase)
        return
    query = phrase.query
    phrase.role = "viewpoint" if link.is_viewpoint else "anchor"
    cursor.mentions.append(phrase)
    if link.text == "end of" and same_kind(query, link.owner.query):
        link.type = "among"
    if link.type == "standing_at" and link.inner in lexicon()["sides"] and query.target == ROW:
        link.type = link.inner  # "start at the left end of the row"
    if link.type == "middle" and link.anchors:
        link.type = "between"
    if not link.anchors:
        cursor.links.append(link)
    link.anchors.append(phrase)
    if link.owner is cursor.ranked and link.type in DISTANCES:
        cursor.ranked = None
    cursor.last, cursor.closed = phrase, link
    if link.owner.query.target in (ROW, GROUP) and link.type == "with" and _are_members(link, query):
        link.owner.query.count, query.count, query.plural = query.count or link.owner.query.count, 0, True
        link.text = "of"
        cursor.last, cursor.closed = link.owner, next((k for k in cursor.links if link.owner in k.anchors), None)
    elif phrase.tag == "pronoun" and phrase.text in ("it", "them"):
        cursor.last = cursor.closed = None


def _without_anchor(cursor: Cursor, link: Link, phrase: Phrase) -> None:
    """Handle a relation word that no thing follows: "on the left", "facing north", "has a white colour"."""
    query, owner = phrase.query, link.owner
    cursor.last = owner if cursor.has_subject else None
    sides = [link.inner, *(relation.type for relation in query.relations)]
    if link.type == "standing_at" and {"left", "right"} & {*sides} and link.text.startswith("start"):
        cursor.links.append(Link(owner, "left" if "left" in sides else "right", link.text))
        return
    if link.is_viewpoint:
        way = next((side for side in sides if side in COMPASS_POINTS), query.target)
        link.anchors += [Phrase("thing", Query(way))] if way else []
        cursor.links += [link] if way or (link.type == "standing_at" and not query.relations) else []
        return
    if link.text == "of":  # "the row of nine"
        owner.query.count = query.count
        return
    side = link.inner if link.type == "closest" else link.type
    if side in lexicon()["sides"] and (query.target == ROOM or query.count):  # "the middle of the room"
        anchors = [Phrase("thing", Query(ROOM))] if query.target else []
        cursor.links.append(Link(owner, side, link.text, anchors, link.negated))
        owner.query.count = owner.query.count or query.count
    elif link.type in DISTANCES and phrase.text.endswith(("viewer", "observer")):
        cursor.links.append(link)
    elif link.type == "faces" or (
        not query.relations and (link.type in (*DISTANCES, "distance") or query.target == ROOM)
    ):
        if phrase.text.split()[-1] != ROOM or link.type != "inside":
            cursor.unused.append(f"{link.text} {phrase.text}")
        return
    if phrase.head in ("place", "room") and singulars(phrase.text.split()[-1])[-1] not in listed("aspects"):
        cursor.unused += [phrase.text] if query.attributes else []
        query.attributes = []  # "in a dark corridor" does not make it dark
    if link.type == "with":  # "has a white top" says white, not topmost
        query.attributes = [word for word in query.attributes if word not in ("highest", "lowest")]
        query.relations = []
    elif query.relations and cursor.closed and owner in cursor.closed.anchors and cursor.closed.type in PLACING:
        owner = owner if owner.query.target in (ROW, GROUP) else cursor.closed.owner
    cursor.describe(
        owner, phrase, link.negated != (link.type == "farthest" and link.text.endswith("from")), link.metres
    )


def _are_members(link: Link, query: Query) -> bool:
    """Whether an anchor says what a row consists of, as "with nine cars" does, but not "with two red cars"."""
    return link.text == "of" or (query.count > 1 and not query.attributes and not link.negated)
