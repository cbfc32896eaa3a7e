"""Whether a text asks for a part of something."""

from __future__ import annotations

from cityvg_ros.language.tree import Query
from cityvg_ros.language.words import Word, listed

_LEADING = ("command", "filler", "definite", "indefinite", "copula", "link")
_QUALITIES = ("color", "adjective")
_HEADS = ("noun", "part", "container")  # an unknown word before "of" has been tagged as a container


def split_part(words: list[Word]) -> tuple[Query, list[Word]] | None:
    """ "Open the dark handle of the door by the sofa" is a dark handle, and the words for the door."""
    at = next((i for i, word in enumerate(words[:-2]) if word.text == "of"), 0)
    if not at or words[at + 1].tag not in ("definite", "indefinite"):
        return None
    *before, head = words[:at]
    if head.tag not in _HEADS or head.text in listed("places") or not before:
        return None
    if any(word.tag not in (*_LEADING, *_QUALITIES) and word.text not in ("i", "me", "you") for word in before):
        return None
    return Query(head.value, [word.value for word in before if word.tag in _QUALITIES]), words[at + 1 :]
