"""What a sentence asks for. Every parser yields this tree."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

from cityvg_ros.errors import InputError

SPEAKER = "me"  # the anchor of "behind me"
ROOM = "room"  # the anchor of "the middle of the room": the scene as a whole
ROW = "row"  # the noun for several things in a line
GROUP = "group"  # the noun for several things that are just together
DISTANCES = ("closest", "farthest")  # the relations that rank by distance
BOUNDS = ("at least", "at most")  # attributes that make a count a limit
ROOFS = ("roof", "rooftop")
COMPASS_POINTS = ("east", "northeast", "north", "northwest", "west", "southwest", "south", "southeast")

MAX_CHARACTERS = 1000  # of a text
MAX_THINGS = 24  # nodes of a tree
MAX_DEPTH = 8  # levels of a tree
MAX_NUMBER = 200  # of a rank or a count


@dataclass(eq=False)
class Relation:
    """`type` is a key of `relations`, `sides` or `viewpoints` in the lexicon. "On the left" has no anchor."""

    type: str
    anchors: list[Query] = field(default_factory=list)
    negated: bool = False
    # Metres to the anchor. "Within 20 m" sets the second, "over 20 m" the first, "about 20 m" both.
    min_distance: float | None = None
    max_distance: float | None = None

    def __str__(self) -> str:
        low, high = self.min_distance, self.max_distance
        distance = "" if low is None else f"{low:g} m" if low == high else f"over {low:g} m"
        distance += "" if high is None or low == high else f" within {high:g} m"
        anchors = " and ".join(repr(str(anchor)) for anchor in self.anchors)
        return " ".join(f"{'not' if self.negated else ''} {distance} {self.type.replace('_', ' ')} {anchors}".split())

    def to_json(self) -> dict[str, Any]:
        return {"type": self.type, "anchors": [anchor.to_json() for anchor in self.anchors]} | _options(self)


@dataclass(eq=False)
class Query:
    target: str  # the bare noun, singular, or a landmark's name; in lower case
    attributes: list[str] = field(default_factory=list)  # a negated one starts with "not "
    relations: list[Relation] = field(default_factory=list)
    plural: bool = False
    count: int = 0  # 2 for "two blue cars", 9 for "the row of nine"; 0 if not said
    rank: int = 1  # 2 for "second from the left"
    # "The third red car from the left" counts only red cars; "the red car third from the left" counts all.
    ranks_alike: bool = False
    named: bool = False  # `target` is a proper name
    excluded: tuple[int, ...] = ()  # the ids of things that the caller has ruled out

    def __str__(self) -> str:
        return " ".join([*([str(self.count)] if self.count else []), *self.attributes, self.target])

    def walk(self) -> Iterator[Query]:
        """Yield this node and all its anchors, depth first."""
        yield self
        for relation in self.relations:
            for anchor in relation.anchors:
                yield from anchor.walk()

    @property
    def depth(self) -> int:
        return 1 + max((anchor.depth for relation in self.relations for anchor in relation.anchors), default=0)

    def to_json(self) -> dict[str, Any]:
        relations = [relation.to_json() for relation in self.relations]
        return {"target": self.target, "attributes": self.attributes, "relations": relations} | _options(self)


@dataclass(eq=False)
class Parse:
    query: Query
    unused: list[str] = field(default_factory=list)  # words that were not understood, or that describe something else
    corrections: dict[str, str] = field(default_factory=dict)  # what was typed, and what it was read as
    part: tuple[Query, Query] | None = None  # for "the handle of the door", the part and the whole

    @property
    def remarks(self) -> list[str]:
        """Sentences for the reasons, on the words that were corrected or not used."""
        remarks = [f"{typed!r} was read as {word!r}." for typed, word in self.corrections.items()]
        return [*remarks, f"No use was made of {', '.join(map(repr, self.unused))}."] if self.unused else remarks


def check_text(text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the query has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
    if not text.strip():
        raise InputError("the query is empty")


def check_tree(query: Query) -> None:
    things = list(query.walk())
    if len(things) > MAX_THINGS:
        raise InputError(f"the query names {len(things)} objects; the limit is {MAX_THINGS}")
    if query.depth > MAX_DEPTH:
        raise InputError(f"the query nests {query.depth} descriptions; the limit is {MAX_DEPTH}")
    if (number := max(max(thing.rank, thing.count) for thing in things)) > MAX_NUMBER:
        raise InputError(f"the query counts to {number}; the limit is {MAX_NUMBER}")


def _options(node: Query | Relation) -> dict[str, Any]:
    """Return the optional fields that differ from their defaults."""
    return {f.name: getattr(node, f.name) for f in fields(node) if f.default not in (MISSING, getattr(node, f.name))}
