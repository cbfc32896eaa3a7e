"""Text to tagged words, by longest match in the lexicon."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

import yaml

from cityvg_ros.scene.vocabulary import vocabulary

_WORD = re.compile(r"[^\W_]+|[.,;:!?()]")
_LONGEST_PHRASE = 6
_GROUPED = {
    "relations": "relation",
    "viewpoints": "viewpoint",
    "sides": "side",
    "measures": "measure",
    "colors": "color",
    "ordinals": "ordinal",
}
_LISTED = {
    "fillers": "filler",
    "places": "place",
    "adjectives": "adjective",
    "numbers": "number",
    "definite": "definite",
    "indefinite": "indefinite",
    "others": "other",
    "pronouns": "pronoun",
    "negations": "negation",
    "copulas": "copula",
    "relatives": "relative",
    "breaks": "break",
    "commands": "command",
    "placings": "placing",
}


@dataclass
class Word:
    tag: str  # a value of _GROUPED or _LISTED, or noun, unknown, comma or stop
    value: str  # the lexicon's name for it: "near" for "next to", "box" for "boxes"
    text: str
    plural: bool = False


@cache
def lexicon() -> dict[str, Any]:
    return dict(yaml.safe_load(files(__package__).joinpath("lexicon.yaml").read_text("utf-8")))


@cache
def _phrases() -> dict[str, tuple[str, str]]:
    phrases = {noun: ("noun", noun) for noun in vocabulary().nouns}
    for section, tag in _LISTED.items():
        phrases |= {phrase: (tag, phrase) for phrase in lexicon()[section].split(", ")}
    for section, tag in _GROUPED.items():
        phrases |= {phrase: (tag, name) for name, listed in lexicon()[section].items() for phrase in listed.split(", ")}
    return phrases | dict.fromkeys(",:()", ("comma", ",")) | dict.fromkeys(".;!?", ("stop", "."))


@cache
def _known_words() -> frozenset[str]:
    return frozenset(word for phrase in _phrases() for word in phrase.split())


@cache
def _typos() -> dict[str, str]:
    """Known words with a letter dropped, doubled or swapped. A changed letter too often spells another real word."""
    typos = {}
    for word in sorted(_known_words()):
        for i in range(1, len(word)):
            for typo in (
                word[:i] + word[i + 1 :],
                word[:i] + word[i] + word[i:],
                word[:i] + word[i : i + 2][::-1] + word[i + 2 :],
            ):
                if len(typo) >= 5 and len(word) >= 5 and typo != word[:-1]:
                    typos[typo] = word
    return typos


def split(text: str) -> list[str]:
    """Lower-case words and punctuation, without apostrophes."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return _WORD.findall(
        re.sub(r"\b(it|that|there|what|where)'s\b", r"\1 is", text).replace("'s ", " ").replace("'", "")
    )


def singulars(word: str) -> list[str]:
    """The word, then what it could be the plural of."""
    if word in lexicon()["irregular_plurals"]:
        return [word, lexicon()["irregular_plurals"][word]]
    if not word.endswith("s") or word.endswith("ss"):
        return [word]
    return [
        word,
        word[:-1],
        *([word[:-2]] if word.endswith("es") else []),
        *([word[:-3] + "y"] if word.endswith("ies") else []),
    ]


@lru_cache(maxsize=4096)
def noun_of(label: str) -> str:
    """A detector's label as the parser would spell it: "Kitchen_Cabinets" is "kitchen cabinet"."""
    *first, last = split(label) or [""]
    for form in singulars(last):
        if vocabulary().covered_by(" ".join([*first, form])):
            return " ".join([*first, form])
    return " ".join([*first, last])


def tag(text: str, nouns: Collection[str] = ()) -> tuple[list[Word], dict[str, str]]:
    """The tagged words, and the typos that were corrected. `nouns` adds a scene's own labels and names."""
    tokens, corrections = split(text), {}
    own = {word for noun in nouns for word in noun.split()}
    for i, token in enumerate(tokens):
        if token in _typos() and not any(form in _known_words() or form in own for form in singulars(token)):
            tokens[i] = corrections[token] = _typos()[token]
    words: list[Word] = []
    at = 0
    while at < len(tokens):
        word, length = _match(tokens[at : at + _LONGEST_PHRASE], nouns)
        if (
            word.tag == "viewpoint"
            and words
            and words[-1].tag in ("definite", "indefinite", "color", "measure", "adjective")
        ):
            word, length = _match(tokens[at : at + 1], nouns)  # "the stand by the door"
        words.append(word)
        at += length
    return words, corrections


def _match(tokens: list[str], nouns: Collection[str]) -> tuple[Word, int]:
    for length in range(len(tokens), 0, -1):
        *first, last = tokens[:length]
        text = " ".join(tokens[:length])
        for form in singulars(last):
            phrase = " ".join([*first, form])
            entry = _phrases().get(phrase) or (("noun", phrase) if phrase in nouns else None)
            if entry and (form == last or entry[0] in ("noun", "place")):
                return Word(*entry, text, plural=form != last), length
    return Word("number" if tokens[0].isdigit() else "unknown", tokens[0], tokens[0]), 1
