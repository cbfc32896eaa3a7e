"""Finds the words that single a thing out by what no map can check."""

from __future__ import annotations

from cityvg_ros.language.rules.numbers import read_numbers
from cityvg_ros.language.rules.proper_names import is_called, is_series, read_names
from cityvg_ros.language.words import DETERMINERS, STOP, Nouns, Word, grouped, lexicon, listed

_NOUNS = ("noun", "name", "room", "unknown", "part", "pronoun")
_MODIFIERS = ("color", "measure", "adjective", "side", "ordinal")
_STOREYS = ("floor", "level", "storey", "story", "deck")
_WHOLE_SCENE = ("room", "scene", "map", "image", "apartment")


def uncheckable_phrases(clauses: list[list[Word]], nouns: Nouns) -> list[str]:
    """List the phrases that single a thing out by what the map lacks: an owner, a storey, a room or a number.

    A name that the scene has is never one.
    """
    words = [word for clause in clauses for word in (*clause, STOP)]
    found = [word.text for word in read_names(words) if _is_unknown_series(word, nouns)]
    for at, word in enumerate(words):
        before, rest = words[at - 1] if at else STOP, [*words[at + 1 :], STOP]
        head = next((other for other in rest if other.tag not in _MODIFIERS), STOP)
        if word.tag == "name":
            if before.tag in ("unknown", "side", "ordinal") or before.text in ("old", "new"):  # "North Alder Clinic"
                found.append(f"{before.text} {word.text}")
            if rest[0].tag in ("unknown", "side") and rest[0].capital and not word.possessive:  # "Alder Clinic East"
                found.append(f"{word.text} {rest[0].text}")
        elif word.possessive and head.tag in _NOUNS and (word.tag in ("unknown", "neighbour") or word.capital):
            found.append(f"{word.text}'s {head.text}")
        elif word.tag == "unknown" and head.tag == "noun" and _is_owned(head, nouns):  # "Maria desk", beside Mario's
            found.append(f"{word.text} {head.text}")
        elif word.tag == "room" and _is_unmarked_room(words[: at + 1], nouns):
            found += [word.text] if word.possessive or rest[0].tag not in _NOUNS else []
        elif _is_known_storey(before, word, nouns):
            continue
        elif word.text in listed("elsewhere") or f"{word.text} {rest[0].text}" in listed("elsewhere"):
            is_relation = word.tag == "relation" and rest[0].tag in (*DETERMINERS, "name", "noun", "unknown")
            found += [] if is_relation else [word.text]
        elif word.text in _STOREYS and (_is_ordinal(before) or before.text in listed("storey_names")):
            is_shelf = word.text == "level" and any(other.text in ("shelf", "shelves", "bookshelf") for other in words)
            found += [] if is_shelf else [f"{before.text} {word.text}"]
        elif word.text in listed("contrasts") and head.tag in _NOUNS and _stands_alone(words[:at]):
            found.append(f"{word.text} {head.text}")
    return list(dict.fromkeys(found))


def _is_unknown_series(word: Word, nouns: Nouns) -> bool:
    """Whether it is a name such as "bed 13" that ends none of the scene's names."""
    known = (*nouns.names, *nouns.labels)
    return word.tag == "name" and is_series(word.text) and not any(is_called(name, word.text) for name in known)


def _is_owned(noun: Word, nouns: Nouns) -> bool:
    """Whether the scene names a thing of this kind after its owner."""
    return any(f"{owner} {noun.value}" in nouns.names for owner in nouns.owners)


def _is_unmarked_room(words: list[Word], nouns: Nouns) -> bool:
    """Whether the words end in a room that the thing is in, and that the scene can neither find nor rule out."""
    link = next((word for word in reversed(words[:-1]) if word.tag not in (*DETERMINERS, *_MODIFIERS)), STOP)
    is_marked = (
        words[-1].value in (*lexicon()["zones"], *_WHOLE_SCENE, *nouns.places) or words[-1].value in nouns.labels
    )
    return (words[-1].possessive or link.text in ("in", "inside", "at", "from")) and not is_marked


def _is_known_storey(before: Word, word: Word, nouns: Nouns) -> bool:
    storey = grouped("levels").get(f"{before.text} {word.text}") or grouped("levels").get(word.text)
    return storey in nouns.places and before.tag != "negation"


def _is_ordinal(word: Word) -> bool:
    return read_numbers([word])[0].tag == "ordinal"


def _stands_alone(before: list[Word]) -> bool:
    """Whether "the other" has nothing to be other than. In "the chair by the other chair" it has."""
    return not any(word.tag in ("noun", "name") for word in before)
