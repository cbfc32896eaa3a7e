"""Chunks tagged words into noun phrases and the words between them."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import takewhile

from cityvg_ros.language.tree import ROOM, SPEAKER, Query, Relation
from cityvg_ros.language.words import DETERMINERS, STOP, Word, listed, singulars
from cityvg_ros.scene.model.vocabulary import vocabulary

MAX_NOUN_WORDS = 3  # words of a noun that the lexicon lacks
_QUALITIES = ("color", "measure", "adjective", "unknown")
_NOUNS = ("noun", "name", "part", "group")
_MODIFIERS = (*_QUALITIES, *_NOUNS, "ordinal", "number", "other", "side", "emphasis")
_DEMONSTRATIVES = ("this", "these", "those")


@dataclass(eq=False)
class Phrase:
    """A noun with its modifiers.

    `tag` is thing, pronoun, place ("the room", "the left"), quality ("is brown"), or gap for a subject not yet named.
    """

    tag: str
    query: Query = field(default_factory=lambda: Query(""))
    text: str = ""
    head: str = ""  # the tag of its last word
    determiner: str = ""
    other: bool = False  # "another chair"
    stressed: bool = False  # "this chair", "the correct chair"
    asked: bool = False  # "which chair"
    stepped: bool = False  # is some places away from what was named before
    ranked: bool = False  # has an ordinal
    possessed: bool = False  # "its roof"
    # Set by the reader.
    role: str = ""
    negated: bool = False
    same: Phrase | None = None  # another mention of the same thing

    @property
    def entity(self) -> Phrase:
        return self.same.entity if self.same else self

    def equate(self, other: Phrase) -> None:
        if other.entity is not self.entity:
            self.entity.same = other.entity


def read_collectives(words: list[Word]) -> list[Word]:
    """Make one noun of "stacks of yellow bins", with the adjectives before it, if the vocabulary has such a kind."""
    for at in (at for at, word in enumerate(words[1:-1], 1) if word.text == "of"):
        looks = list(takewhile(lambda word: word.tag in ("color", "adjective", "measure"), words[at + 1 : -1]))
        group, members = words[at - 1].text, words[at + 1 + len(looks)].text
        for noun in (f"{form} of {members}" for form in singulars(group)):
            if vocabulary().kind_of(noun) is not None:
                whole = Word("noun", noun, noun, plural=not noun.startswith(f"{group} "))
                return [*words[: at - 1], *looks, whole, *read_collectives(words[at + 2 + len(looks) :])]
    return words


def chunk(words: list[Word]) -> list[Word | Phrase]:
    items: list[Word | Phrase] = []
    at = 0
    while at < len(words):
        end = _phrase_end(words, at)
        if end == at:
            items.append(words[at])
        elif words[end - 1].tag not in DETERMINERS or words[end - 1].text in _DEMONSTRATIVES:
            items.append(_phrase(words[at:end]))
        else:
            items.append(words[end - 1])
        at = max(end, at + 1)
    return items


def _phrase_end(words: list[Word], start: int) -> int:
    at, has_noun = start, False
    while at < len(words) and words[at].tag in DETERMINERS:
        at += 1
    while at < len(words):
        word, after = words[at], words[at + 1] if at + 1 < len(words) else STOP
        if word.tag in ("pronoun", "neighbour", "place", "room", "step") and not has_noun:
            return at + 1
        if has_noun and word.text in ("someone", "somebody"):
            break
        if word.tag in _MODIFIERS and (not has_noun or word.tag in (*_NOUNS, "unknown")):
            has_noun |= word.tag in _NOUNS
            if word.tag == "name":  # "the Tern Depot building"
                return at + 2 if after.text in ("building", "road") else at + 1
        elif word.text == "roofed" and has_noun:
            has_noun = False
        elif has_noun or (at == start and not _opens(words, at)) or not _continues(words[at - 1], word, after):
            break
        at += 1
    return at


def _opens(words: list[Word], at: int) -> bool:
    """Whether a relation word begins a noun phrase, as in "nearest chair", but not in "the chair nearest door"."""
    return words[at].tag == "relation" and (at == 0 or words[at - 1].tag in ("stop", "command", "choice"))


def _continues(before: Word, word: Word, after: Word) -> bool:
    """Whether a word that is no modifier stands among those of one noun."""
    if word.text in ("and", ",", "or"):  # "red and grey"
        qualities = ("color", "adjective", "measure")
        return before.tag in (*qualities, "comma") and (after.tag in qualities or after.text == "and")
    if word.tag == "relation":  # "the nearest chair"
        ranks = word.value in ("closest", "farthest") and " " not in word.text
        return ranks and after.tag in (*_MODIFIERS, "pronoun")
    if word.tag == "container":
        return word.text.endswith("ly") or after.tag == "filler"
    if word.text == "of":
        return word.tag == "filler"
    return word.text in listed("joiners") and after.tag in (*_MODIFIERS, "pronoun")


def _phrase(words: list[Word]) -> Phrase:
    phrase = Phrase("quality", text=" ".join(word.text for word in words))
    phrase.determiner = words[0].tag if words[0].tag in DETERMINERS else ""
    phrase.possessed = words[0].text in ("its", "whose") and words[-1].text != "one"
    phrase.stepped = any(word.text == "next" for word in words)
    phrase.stressed = words[0].text in _DEMONSTRATIVES or any(word.tag == "emphasis" for word in words)
    phrase.asked = words[0].text in ("which", "what") and len(words) > 1
    phrase.other = any(word.tag == "other" for word in words)
    while len(words) > 1 and _trails(words):
        words.pop()
    head, query = words[-1], phrase.query
    phrase.head, start = head.tag, len(words)
    if head.tag in (*_NOUNS, "unknown"):
        phrase.tag, start = "thing", start - 1
        # An unknown head keeps the words before it, since it may mean nothing alone: "fish tank", "table saw".
        while head.tag == "unknown" and start > max(len(words) - MAX_NOUN_WORDS, 0):
            if words[start - 1].tag not in ("unknown", "noun"):
                break
            start -= 1
        query.target, query.named = " ".join(word.value for word in words[start:]), head.tag == "name"
    elif head.tag in ("pronoun", "neighbour", "other") or head.text in _DEMONSTRATIVES or phrase.other:
        phrase.tag, phrase.text = "pronoun", head.value
    elif head.tag in ("place", "room", "side", "step"):
        phrase.tag, query.target = "place", ROOM if head.tag == "room" else ""
    query.plural = head.plural or head.text in ("others", "them")
    for word in words[:start]:
        _modify(phrase, word, mine=words[0].text == "my" and phrase.tag == "place")
    if query.count > 1 and head.tag == "noun" and not head.plural and words[-2].tag in ("noun", "part", "place"):
        query.count, query.plural = 0, False  # "a two seat sofa"
    return phrase


def _trails(words: list[Word]) -> bool:
    """Whether the last word is no part of the noun: "a mattress sags", "the Tern Depot building"."""
    *_, before, last = words
    singular = before.tag == "noun" and words[0].text in ("a", "an", "this")
    is_verb = last.tag == "unknown" and (last.text.endswith(("ing", "ed")) or (singular and last.text.endswith("s")))
    return before.tag == "name" or (is_verb and before.tag in (*_NOUNS, "unknown"))


def _modify(phrase: Phrase, word: Word, mine: bool) -> None:
    query = phrase.query
    if word.tag in (*_QUALITIES, *_NOUNS):
        query.attributes.append(word.value)
        query.ranks_alike |= word.tag != "measure" and (phrase.ranked or bool(query.relations))
    elif word.tag in ("side", "relation"):
        query.relations.append(
            Relation(word.value, [Query(SPEAKER)] if mine and word.value in ("left", "right") else [])
        )
    elif word.tag == "ordinal":
        query.rank, phrase.ranked = int(word.value), True
    elif word.tag == "number":
        query.count = int(word.value) if word.value.isdigit() else 0
        query.plural |= query.count != 1
