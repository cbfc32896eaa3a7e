"""Turns a reply to a question into the next query. The grounder keeps no state, so the query carries it all."""

from __future__ import annotations

import re
from collections.abc import Sequence

CONFIRMING = "Do you mean "  # begins a question about one thing
_YES = re.compile(
    r"\W*(yes|yeah|yep|correct|right|exactly|that one|ok|okay)\b(\W|please|that one|it is)*", re.IGNORECASE
)
_NO = r"(no|nope|wrong one|not (that|this)( one)?)\b"
_OTHER = r"((i mean |i meant |go to )?(the other|another|a different|the next) one)\b"
_REJECTION = re.compile(
    rf"(^\W*|[,.;!?]\s*|\s+(?=no\b))(({_NO}|{_OTHER}|please)\W*)*({_NO}|{_OTHER})(\W|please)*$", re.IGNORECASE
)
_CONTRAST = re.compile(r"\b(the other|another|a different)(?= \w)", re.IGNORECASE)


def with_reply(text: str, reply: str) -> str:
    """Join a reply such as "the white one" to the text that was asked about."""
    text = text.rstrip()
    return f"{text}{'' if text.endswith(('.', '!', '?')) else ','} {reply.strip()}"


def follow_up(text: str, question: str, ids: Sequence[int], reply: str) -> tuple[str, list[int]]:
    """Return the query that a reply makes of an answer with these objects, and the ids that it rules out."""
    if _REJECTION.match(reply):
        return text, list(ids[:1])
    if question.startswith(CONFIRMING) and _YES.fullmatch(reply):
        return with_reply(text, f"I mean {question.removeprefix(CONFIRMING).removesuffix('?')}"), []
    return with_reply(text, reply), []


def without_contrast(text: str, noun: str) -> str:
    """Take "no, the other one" out of a text whose caller has excluded a thing. That thing's `noun` fills a gap."""
    rest = _CONTRAST.sub(lambda found: "the" if found[1].lower() == "the other" else "a", _REJECTION.sub("", text), 1)
    return rest if rest.strip() or not noun else f"the {noun}"
