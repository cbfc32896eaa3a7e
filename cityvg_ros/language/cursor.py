"""Where the reader is in a text, and what it has gathered."""

from __future__ import annotations

from cityvg_ros.language.links import BACKDROPS, PLACING, Link
from cityvg_ros.language.phrases import Phrase
from cityvg_ros.language.tree import COMPASS_POINTS, DISTANCES, GROUP, ROW
from cityvg_ros.language.words import STOP, Metres, Word, lexicon


class Cursor:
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
        self.closed: Link | None = None  # the link that `_last` is an anchor of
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
        """What a relation describes: the thing just named, unless that only says where the subject is."""
        closed = self.closed
        if self.previous in ("and", "but", "or") and closed and not closed.is_viewpoint:
            return closed.owner if closed.type != "with" and self.focus is not self.subject else self.subject
        if self.last is None or self.previous in ("comma", "copula", "and", "but"):
            return self.focus if self.previous == "copula" else self.subject
        if not closed or self.previous == "relative":
            return self.last
        anchor = self.last.query
        if closed.type == "among":
            return self.last
        if anchor.target in (ROW, GROUP):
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
        """A relation that found no anchor keeps an implied one: "with a lamp on top", "the nearest"."""
        link, self.open = self.open, None
        if link and link.type not in ("among", "with"):
            self.links.append(link)

    def describe(self, thing: Phrase, extra: Phrase, negated: bool, metres: Metres = (None, None)) -> None:
        query = thing.query
        query.attributes += ["not " * negated + attribute for attribute in extra.query.attributes]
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
