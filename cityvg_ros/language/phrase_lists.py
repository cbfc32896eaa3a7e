"""Finds the phrases of speech_acts.yaml among tagged words."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache

from cityvg_ros.files import read_bundled
from cityvg_ros.language.words import Word, listed

_NO_REQUESTS = ("after", "mean", "where", "fly around", "stop over")  # among the lexicon's verbs
_VERBAL = ("command", "choice", "viewpoint", "filler")


@cache
def _sections() -> dict[str, list[str]]:
    sections = {name: text.split(", ") for name, text in read_bundled(__package__, "speech_acts.yaml").items()}
    verbs = listed("commands") | listed("choices") | listed("placings")
    sections["reaching"] += [verb for verb in verbs if verb not in _NO_REQUESTS]
    return sections


@cache
def _phrases(sections: tuple[str, ...]) -> frozenset[str]:
    return frozenset(phrase for section in sections for phrase in _sections()[section])


@cache
def _beginnings(sections: tuple[str, ...]) -> frozenset[str]:
    """Every phrase of the sections, cut after each of its words."""
    phrases = [phrase.split() for phrase in _phrases(sections)]
    return frozenset(" ".join(phrase[:end]) for phrase in phrases for end in range(1, len(phrase) + 1))


def said(words: list[Word]) -> str:
    return " ".join(word.text for word in words)


def after(words: list[Word], *sections: str) -> list[Word] | None:
    """What follows the longest phrase of the sections that the words start with; None if they start with none.

    A phrase may end inside one of the lexicon's verbs, as "go" does in "go to", but not inside a noun or a relation.
    """
    phrases, beginnings, text, found = _phrases(sections), _beginnings(sections), "", None
    for at, word in enumerate(words):
        tokens = word.text.split()
        for count, token in enumerate(tokens, 1):
            text = f"{text} {token}" if text else token
            if word.tag == "name" or text not in beginnings:
                return found
            if text in phrases and count == len(tokens):
                found = words[at + 1 :]
            elif text in phrases and word.tag in _VERBAL:
                found = [replace(word, text=" ".join(tokens[count:])), *words[at + 1 :]]
    return found


def skipping(words: list[Word], *sections: str) -> list[Word]:
    """The words without all such phrases at their start."""
    while (rest := after(words, *sections)) is not None:
        words = rest
    return words


def has(words: list[Word], *sections: str) -> bool:
    return any(after(words[at:], *sections) is not None for at in range(len(words)))


def verb_of(word: str) -> str | None:
    """The verb of going or reaching that a word is, or is the form in "-ing" or "-ed" of."""
    stem = re.sub(r"(ing|ed)$", "", word)
    return next(
        (form for form in (word, stem, stem + "e", stem[:-1]) if form in _beginnings(("reaching", "going"))), None
    )
