"""Tags the words of a text, by longest match in the lexicon and among a scene's own nouns."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from cityvg_ros.files import read_bundled
from cityvg_ros.language.spelling import Gazetteer, Speller
from cityvg_ros.scene.model.room_kinds import room_kinds
from cityvg_ros.scene.model.vocabulary import vocabulary

_TOKEN = re.compile(
    r"\d+(?:\.\d+)?(?:(?:st|nd|rd|th)\b)?|(?<=\w)-like\b|'s\b|[^\W_]+(?:'(?!s\b)[^\W_]+)*|[.,;:!?()&]", re.IGNORECASE
)
_CONTRACTED = ("it", "that", "there", "what", "where", "which", "who")  # before which "'s" means "is"
_ITS = re.compile(r"its (?:a|an|the|on|in|not|next|to|by|near|under|above|between|also)\b", re.IGNORECASE)
_SPELLED_OUT = {"&": "and", "-like": "shaped"}
_LONGEST_PHRASE = 6  # words
# Sections of the lexicon, and the tag of their words. A later one wins a word that two have.
_LISTED = {
    "fillers": "filler",
    "places": "place",
    "rooms": "room",
    "parts": "part",
    "adjectives": "adjective",
    "numbers": "number",
    "definite": "definite",
    "indefinite": "indefinite",
    "others": "other",
    "pronouns": "pronoun",
    "neighbours": "neighbour",
    "negations": "negation",
    "copulas": "copula",
    "relatives": "relative",
    "breaks": "break",
    "links": "link",
    "emphases": "emphasis",
    "choices": "choice",
    "commands": "command",
    "placings": "placing",
}
_GROUPED = {
    "groups": "group",
    "relations": "relation",
    "viewpoints": "viewpoint",
    "sides": "side",
    "measures": "measure",
    "colors": "color",
    "ordinals": "ordinal",
}
Metres = tuple[float | None, float | None]  # the least and greatest distance
DETERMINERS = ("definite", "indefinite")  # tags
_INFLECTED = ("noun", "place", "part", "room", "group", "pronoun", "neighbour")


@dataclass
class Word:
    tag: str  # a value of _GROUPED or _LISTED, or noun, name, distance, unknown, comma or stop
    value: str  # the lexicon's name for it: "beside" for "next to", "box" for "boxes"
    text: str
    plural: bool = False
    capital: bool = False
    metres: Metres = (None, None)
    possessive: bool = False  # it was typed with "'s"
    span: tuple[int, int] = (0, 0)  # where it stands in the `plain` text


@dataclass
class _Token:
    text: str
    span: tuple[int, int]
    possessive: bool = False


STOP = Word("stop", ".", ".")  # stands before the first word and after the last


@dataclass(frozen=True)
class Nouns:
    """A scene's own words, spelled by `noun_of`."""

    labels: frozenset[str] = frozenset()
    names: frozenset[str] = frozenset()
    owners: frozenset[str] = frozenset()  # the words of its names that say whose a thing is
    rooms: frozenset[str] = frozenset()  # the nouns of the rooms that it has
    places: frozenset[str] = frozenset()  # those of the rooms and storeys that it can tell a thing to be in or not

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels | self.names)


@cache
def lexicon() -> dict[str, Any]:
    return read_bundled(__package__, "lexicon.yaml")


@cache
def listed(section: str) -> frozenset[str]:
    return frozenset(lexicon()[section].split(", "))


@cache
def grouped(section: str) -> dict[str, Any]:
    """Map each phrase of a section of the lexicon to the key that it is listed under."""
    return {phrase: key for key, phrases in lexicon()[section].items() for phrase in phrases.split(", ")}


@cache
def zones() -> frozenset[str]:
    """Return the nouns of the places that are no object, but that a map can mark out: "kitchen", "woods"."""
    return room_kinds().indoor_nouns.union(lexicon()["zones"])


@cache
def _phrases() -> dict[str, tuple[str, str]]:
    phrases = {noun: ("noun", noun) for noun in vocabulary().nouns}
    phrases |= {noun: ("room", noun) for noun in room_kinds().indoor_nouns}
    for section, tag in _LISTED.items():
        phrases |= {phrase: (tag, phrase) for phrase in listed(section)}
    for section, tag in _GROUPED.items():
        phrases |= {phrase: (tag, key) for phrase, key in grouped(section).items()}
    phrases |= dict.fromkeys(listed("ones"), ("pronoun", "one"))
    return phrases | dict.fromkeys(",:()", ("comma", ",")) | dict.fromkeys(".;!?", ("stop", "."))


@cache
def _speller() -> Speller:
    numerals = [*listed("cardinals"), *lexicon()["tens"], *grouped("units"), *listed("storeys")]
    return Speller(word for phrase in [*_phrases(), *numerals, *listed("name_endings")] for word in phrase.split())


@lru_cache(maxsize=64)
def _gazetteer(nouns: Nouns) -> Gazetteer:
    return Gazetteer(nouns.labels, nouns.names, nouns.owners, lexicon()["abbreviations"])


def warm_words(nouns: Nouns) -> None:
    """Index a scene's nouns, and read the dictionary that the first typo would wait for."""
    _gazetteer(nouns)
    _speller().correct("chiar")


def plain(text: str) -> str:
    """Remove a text's accents, and straighten its apostrophes."""
    text = unicodedata.normalize("NFKD", text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    return "".join(letter for letter in text if not unicodedata.combining(letter))


def _tokens(text: str) -> list[_Token]:
    tokens: list[_Token] = []
    for found in _TOKEN.finditer(text := plain(text)):
        typed, (start, end) = found[0], found.span()
        if _ITS.match(text, start):
            tokens += [_Token("it", (start, end - 1)), _Token("is", (end - 1, end))]
        elif typed.casefold() in ("we're", "they're"):
            tokens += [_Token(typed[:-3], (start, end - 3)), _Token("are", (end - 3, end))]
        elif typed.casefold() != "'s":
            tokens.append(_Token(_SPELLED_OUT.get(typed, typed.replace("'", "")), (start, end)))
            tokens[-1].possessive = typed.endswith("s") and text[end : end + 2] == "' "  # "James' desk"
        elif tokens and tokens[-1].text.casefold() in _CONTRACTED:
            tokens.append(_Token("is", (start, end)))
        elif tokens:
            tokens[-1] = _Token(tokens[-1].text, (tokens[-1].span[0], end), possessive=True)
    return tokens


def split(text: str) -> list[str]:
    """Split a text into lower-case words, numbers and punctuation, without apostrophes and accents."""
    return [token.text.casefold() for token in _tokens(text)]


def owners_in(name: str) -> set[str]:
    """Return the words of a name that say whose the thing is: "anna" of "Anna's office", and of "Anna desk" too."""
    tokens, kinds = _tokens(name), vocabulary().covered_by(noun_of(name).rpartition(" ")[2])
    is_belonging = any(vocabulary().categories[kind] in ("object", "vehicle") for kind in kinds)
    owners = {token.text.casefold() for token in tokens[:-1] if token.possessive or is_belonging}
    return {owner for owner in owners if owner not in _speller().words}


def singulars(word: str) -> list[str]:
    """List the word, then what it could be the plural of."""
    if word in lexicon()["irregular_plurals"]:
        return [word, lexicon()["irregular_plurals"][word]]
    if not word.endswith("s") or word.endswith("ss"):
        return [word]
    return [
        word,
        word[:-1],
        *([word[:-2]] if word.endswith(("ses", "xes", "zes", "ches", "shes", "oes")) else []),
        *([word[:-3] + "y"] if word.endswith("ies") else []),
    ]


@lru_cache(maxsize=1 << 16)
def noun_of(label: str) -> str:
    """Spell a label or a name as the parser would: "Kitchen_Cabinets" is "kitchen cabinet"."""
    *first, last = [token for token in split(label) if token[0].isalnum()] or [""]
    first = first[1:] if first[:1] == ["the"] else first
    for form in singulars(last):
        if vocabulary().covered_by(" ".join([*first, form])):
            return " ".join([*first, form])
    return " ".join([*first, last])


def tag(text: str, nouns: Nouns | None = None) -> tuple[list[Word], dict[str, str]]:
    """Return the tagged words of a text, and the typos that were corrected."""
    nouns = nouns or Nouns()
    gazetteer, typed = _gazetteer(nouns), _without_abbreviation_dots(_tokens(text))
    folded, owners = [token.text.casefold() for token in typed], {t.text.casefold() for t in typed if t.possessive}
    # Inside a sentence, a capital more likely begins a name than a typo. So does a word with "'s".
    names = [t.possessive or (t.text.istitle() and b not in ".!?") for b, t in zip([".", *folded], typed, strict=False)]
    tokens = [token if is_name else _corrected(token, gazetteer) for token, is_name in zip(folded, names, strict=True)]
    words: list[Word] = []
    corrections = {}
    at = 0
    while at < len(tokens):
        word, length = _match(tokens[at : at + _LONGEST_PHRASE], nouns)
        if word.tag == "viewpoint" and words and words[-1].tag in (*DETERMINERS, "color", "adjective"):
            word, length = _match(tokens[at : at + 1], nouns)  # "the stand by the door"
        if word.tag == "unknown":  # a correction that leads to no known word is none
            word.text = word.value = folded[at]
        word.capital = typed[at].text[0].isupper()
        own, own_length = gazetteer.find(folded[at:], owners) or ("", 0)
        is_name = word.capital and bool(words) and own == word.text and own in nouns.names  # "by the Green"
        if own_length > length or (own_length == length and (word.tag == "unknown" or is_name)):
            plural = own + "s" == " ".join(folded[at : at + own_length])
            word, length = Word("noun" if own in nouns.labels else "name", own, own, plural), own_length
        if (said := " ".join(folded[at : at + length])) != word.text and said not in (word.text + "s", word.text[:-1]):
            corrections[said] = word.text
        last = typed[at + length - 1]
        word.span, word.possessive = (typed[at].span[0], last.span[1]), last.possessive
        words.append(word)
        at += length
    return words, corrections


def _without_abbreviation_dots(tokens: list[_Token]) -> list[_Token]:
    """Drop the dots of "St. Mary", "N. Depot" and "no. 4", which end no sentence."""
    texts = [token.text for token in tokens]
    inner = [
        token == "."
        and (
            (before.casefold() == "no" and after.isdigit())
            or (
                (before.casefold() in grouped("abbreviations") or (len(before) == 1 and before.isupper()))
                and _phrases().get(after.casefold(), ("noun",))[0] in ("noun", "color", "side")
            )
        )
        for before, token, after in zip(["", *texts], texts, [*texts[1:], "."], strict=False)
    ]
    return [token for token, dropped in zip(tokens, inner, strict=True) if not dropped]


def _corrected(token: str, gazetteer: Gazetteer) -> str:
    if any(form in _speller().words or form in gazetteer.speller.words for form in singulars(token)):
        return token
    corrected = _speller().correct(token) or gazetteer.speller.correct(token) or token
    return token if corrected in gazetteer.owners else corrected


def _match(tokens: list[str], nouns: Nouns) -> tuple[Word, int]:
    for length in range(len(tokens), 0, -1):
        *first, last = tokens[:length]
        for form in singulars(last):
            phrase = " ".join([*first, form])
            if (
                length == 2
                and phrase not in _phrases()
                and _phrases().get(first[0] + form, ("",))[0] in ("noun", "adjective")
            ):
                phrase = first[0] + form  # "suit case"
            entry = _phrases().get(phrase) or (("noun", phrase) if phrase in nouns.labels else None)
            if phrase in lexicon()["zones"] and phrase in nouns.labels:  # a survey's woods are things
                entry = "noun", phrase
            if entry and (form == last or entry[0] in _INFLECTED):
                return Word(*entry, " ".join(tokens[:length]), plural=form != last), length
    return Word("unknown", tokens[0], tokens[0]), 1
