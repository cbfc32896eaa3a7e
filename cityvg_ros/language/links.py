"""The relations between the things that a text mentions."""

from __future__ import annotations

from dataclasses import dataclass, field

from cityvg_ros.language.phrases import Phrase
from cityvg_ros.language.tree import Query
from cityvg_ros.language.words import Metres, lexicon
from cityvg_ros.scene.vocabulary import vocabulary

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
