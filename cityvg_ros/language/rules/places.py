"""Reads the storey that a text names, and rooms that stand before a noun, as relations to those places."""

from __future__ import annotations

from dataclasses import replace

from cityvg_ros.language.tree import Query, Relation
from cityvg_ros.language.words import STOP, Nouns, Word, grouped
from cityvg_ros.scene.model.vocabulary import vocabulary


def without_storey(words: list[Word]) -> tuple[list[Word], str]:
    """Take out "upstairs" or "on the top floor", and return the lexicon's name for that storey, if any."""
    for at, (word, after) in enumerate(zip(words, [*words[1:], STOP], strict=False)):
        length = 2 if f"{word.text} {after.text}" in grouped("levels") else 1
        start = at - 2 if [each.text for each in words[max(at - 2, 0) : at]] in (["on", "the"], ["to", "the"]) else at
        is_negated = start > 0 and words[start - 1].tag == "negation"
        if (
            storey := grouped("levels").get(" ".join(each.text for each in words[at : at + length]))
        ) and not is_negated:
            is_before_noun = words[at + length :] and words[at + length].tag in ("noun", "room", "color", "adjective")
            return words[: at if is_before_noun else start] + words[at + length :], storey
    return words, ""


def with_rooms_apart(words: list[Word], nouns: Nouns) -> list[Word]:
    """Part "kitchen sink" into a room and a noun if the scene has that room. "Outside" a room is not in it."""
    parted: list[Word] = []
    for at, word in enumerate(words):
        room, _, noun = word.text.partition(" ")
        kind = vocabulary().kind_of(noun) if word.tag == "noun" and room in nouns.rooms else None
        if kind is not None and kind == vocabulary().kind_of(word.value):
            parted += [Word("room", room, room), replace(word, text=noun, value=noun)]
        elif word.text in ("outside", "outside of") and "room" in [other.tag for other in words[at + 1 : at + 3]]:
            parted += [Word("negation", "not", "not"), replace(word, value="inside")]
        else:
            parted.append(word)
    return parted


def rooms_before_nouns(words: list[Word], nouns: Nouns) -> set[str]:
    """List the rooms that say where a thing is if they stand before its noun.

    Without a possessive, a room that the scene lacks may only be a style, as in "study lamp".
    """
    return {word.value for word in words if word.tag == "room" and (word.possessive or word.value in nouns.rooms)}


def add_places(query: Query, rooms: set[str], storey: str) -> None:
    """Put the target on its storey, and "the bedroom's bin" in the bedroom."""
    for thing in list(query.walk()):
        thing.relations += [Relation("inside", [Query(word)]) for word in thing.attributes if word in rooms]
        thing.attributes = [word for word in thing.attributes if word not in rooms]
    if storey:
        query.relations.append(Relation("inside", [Query(storey)]))
