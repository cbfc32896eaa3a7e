"""What a sentence asks for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

SPEAKER = "me"  # the anchor of "behind me"


@dataclass(eq=False)
class Relation:
    """`type` is a key of `relations` or `viewpoints` in the lexicon. "On the left" has no anchor."""

    type: str
    anchors: list[Query] = field(default_factory=list)
    negated: bool = False

    def __str__(self) -> str:
        anchors = " and ".join(repr(" ".join([*anchor.attributes, anchor.target])) for anchor in self.anchors)
        return f"{'not ' * self.negated}{self.type.replace('_', ' ')} {anchors}".strip()

    def to_json(self) -> dict[str, Any]:
        tree = {"type": self.type, "anchors": [anchor.to_json() for anchor in self.anchors]}
        return tree | {"negated": True} if self.negated else tree


@dataclass(eq=False)
class Query:
    target: str  # the bare noun, singular
    attributes: list[str] = field(default_factory=list)  # a negated one starts with "not "
    relations: list[Relation] = field(default_factory=list)
    plural: bool = False
    rank: int = 1  # 2 for "second from the left"

    def walk(self) -> Iterator[Query]:
        """This tree and all its anchors."""
        yield self
        for relation in self.relations:
            for anchor in relation.anchors:
                yield from anchor.walk()

    def to_json(self) -> dict[str, Any]:
        tree = {
            "target": self.target,
            "attributes": self.attributes,
            "relations": [r.to_json() for r in self.relations],
        }
        return tree | {"rank": self.rank} if self.rank != 1 else tree


@dataclass(eq=False)
class Parse:
    query: Query
    unused: list[str]  # words that were not understood, or that describe something else
    corrections: dict[str, str]  # what was typed, and what it was read as

    @property
    def remarks(self) -> list[str]:
        """What the reasons must own up to."""
        remarks = [f"Read {typed!r} as {word!r}." for typed, word in self.corrections.items()]
        return remarks + [f"Not used: {', '.join(map(repr, self.unused))}."] * bool(self.unused)
