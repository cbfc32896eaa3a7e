"""Tagged words to noun phrases and the words between them."""

from __future__ import annotations

from dataclasses import dataclass, field

from cityvg_ros.language.tree import SPEAKER, Query, Relation
from cityvg_ros.language.words import Word

_QUALITIES = ("color", "measure", "adjective", "unknown")
_MODIFIERS = (*_QUALITIES, "ordinal", "number", "other", "side", "noun")
_DETERMINERS = ("definite", "indefinite")
_DEMONSTRATIVES = ("this", "these", "those")
MAX_NOUN_WORDS = 3


@dataclass(eq=False)
class Phrase:
    """A noun with its modifiers. `tag` is thing, pronoun, place ("the room", "the left") or quality ("is brown")."""

    tag: str
    query: Query
    text: str
    known: bool = False  # the noun is in the vocabulary or the scene
    determiner: str = ""
    other: bool = False  # "another chair"
    unused: list[str] = field(default_factory=list)


def chunk(words: list[Word]) -> list[Word | Phrase]:
    words = [_in_context(words, i) for i in range(len(words))]
    items: list[Word | Phrase] = []
    at = 0
    while at < len(words):
        end = _phrase_end(words, at)
        if end == at:
            items.append(words[at])
        elif words[end - 1].tag not in _DETERMINERS or words[end - 1].text in _DEMONSTRATIVES:
            items.append(_phrase(words[at:end]))
        at = max(end, at + 1)
    return items


def _in_context(words: list[Word], i: int) -> Word:
    """Settle the words that have several roles."""
    word = words[i]
    before = words[i - 1] if i else Word("stop", ".", ".")
    after = words[i + 1] if i + 1 < len(words) else Word("stop", ".", ".")
    if word.text == "right" and after.tag == "relation" and before.tag not in (*_DETERMINERS, "pronoun", "filler"):
        return Word("filler", "right", "right")  # "right next to"
    if word.text == "left" and before.text in ("i", "we", "you", "someone"):
        return Word("filler", "left", "left")
    if word.text == "light" and after.tag in ("color", "adjective"):
        return Word("color", "pale", "light")
    if word.text in ("can", "stand") and before.tag not in (*_DETERMINERS, *_MODIFIERS):
        return Word("filler", word.text, word.text)
    if word.text == "that" and after.tag in ("noun", "color", "measure", "adjective") and before.tag != "noun":
        return Word("definite", "that", "that")
    if (
        word.tag in ("command", "placing", "place")
        and before.tag in (*_DETERMINERS, *_QUALITIES)
        and after.tag in (*_QUALITIES, "noun")
    ):
        return Word("adjective", word.text, word.text)  # "the open door", "the kitchen window"
    if word.tag == "unknown" and after.tag in _DETERMINERS and before.tag not in (*_DETERMINERS, *_QUALITIES):
        # "Polish the table" asks for it; "covering the table" does not.
        return (
            Word("relation", "near", word.text)
            if word.text.endswith(("ing", "s")) or before.tag == "noun"
            else Word("command", word.text, word.text)
        )
    if word.text == "from" and before.tag == "noun" and after.tag in _DETERMINERS:
        return Word("relation", "near", "from")  # "the box from the shelf"
    if word.tag in ("place", "unknown") and after.text == "of" and before.tag != "noun":
        return Word("filler", word.text, word.text)  # "a row of chairs", "a roll of paper"
    return word


def _phrase_end(words: list[Word], start: int) -> int:
    at, has_noun = start, False
    while at < len(words) and words[at].tag in _DETERMINERS:
        at += 1
    while at < len(words):
        word, after = words[at], words[at + 1].tag if at + 1 < len(words) else ""
        if word.tag in ("pronoun", "place") and not has_noun:
            return at + 1
        if word.tag in _MODIFIERS and (not has_noun or word.tag in ("noun", "unknown")):
            has_noun |= word.tag == "noun"
        elif (
            has_noun
            or at == start
            or after not in _MODIFIERS
            or not (
                (word.value in ("closest", "farthest") and " " not in word.text)  # "the nearest chair"
                or (
                    word.text in ("and", ",") and words[at - 1].tag in ("color", "adjective", "measure")
                )  # "red and grey"
                or word.text in ("shaped", "colored", "coloured", "sized", "very", "most")
            )
        ):
            break
        at += 1
    return at


def _phrase(words: list[Word]) -> Phrase:
    text = " ".join(word.text for word in words)
    determiner = words[0].tag if words[0].tag in _DETERMINERS else ""
    unused: list[str] = []
    while (
        len(words) > 1
        and words[-1].tag == "unknown"
        and words[-1].text.endswith(("ing", "ed", "ly"))
        and words[-2].tag in ("noun", "unknown")
    ):
        unused.insert(0, words.pop().text)  # a verb, not the noun
    head = words[-1]
    tag = {"noun": "thing", "unknown": "thing", "pronoun": "pronoun", "place": "place", "side": "place"}.get(
        head.tag, "quality"
    )
    if head.text in _DEMONSTRATIVES:
        tag = "pronoun"
    start = len(words) - 1
    # An unknown head keeps the words before it, since it may mean nothing alone: "fish tank", "table saw".
    while (
        head.tag == "unknown"
        and start > max(len(words) - MAX_NOUN_WORDS, 0)
        and words[start - 1].tag in ("unknown", "noun")
    ):
        start -= 1
    query = Query(" ".join(word.value for word in words[start:]) if tag == "thing" else "", plural=head.plural)
    for word in words[:start] if tag == "thing" else words:
        if word.tag in (*_QUALITIES, "noun"):
            query.attributes.append(word.value)
        elif word.tag in ("side", "relation"):
            mine = words[0].text == "my" and tag == "place" and word.value in ("left", "right")
            query.relations.append(Relation(word.value, [Query(SPEAKER)] if mine else []))
        elif word.tag == "ordinal":
            query.rank = int(word.value)
    other = any(word.tag == "other" for word in words)
    return Phrase(tag, query, head.text if tag == "pronoun" else text, head.tag == "noun", determiner, other, unused)
