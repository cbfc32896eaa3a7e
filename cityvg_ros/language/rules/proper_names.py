"""Recognises proper names that the scene does not have, so that an answer can say which landmark it lacks."""

from __future__ import annotations

import re

from cityvg_ros.language.rules.numbers import cardinals
from cityvg_ros.language.words import STOP, Word, grouped, listed, singulars

MAX_NAME_WORDS = 5
_OPEN = (
    "unknown", "noun", "place", "room", "part", "color", "side", "measure", "adjective", "number", "group", "filler",
)  # fmt: skip
# Nouns that take any adjective, so that only capitals or a missing article make them a name.
_GENERIC = ("building", "house", "road", "street", "tower", "bridge", "way", "place", "close", "square", "office")
_DESIGNATOR = re.compile(r"\d+(\.\d+)?|[a-z]|[a-z]{1,2}\d+[a-z]?|(?=[xvi]{2})x{0,3}(ix|iv|v?i{0,3})")
_NUMBER_SIGNS = ("number", "no", "nr", "num")
# Tags that end a noun phrase. Before any other, a number counts or measures what follows.
_AFTER_A_NAME = ("stop", "comma", "break", "relation", "copula", "relative", "filler", "link", "viewpoint", "negation")


def is_series(name: str) -> bool:
    """Whether a name ends in a designator, which tells one of a series from the rest: "bed 12", "ward c", "hall ii"."""
    first, _, last = name.rpartition(" ")
    return bool(first and _DESIGNATOR.fullmatch(last))


def is_called(name: str, part: str) -> bool:
    """Whether some words of a name can stand for it. Those of a series must be whole: "bed 12" is not "bed 12 b"."""
    if not is_series(part):
        return True
    _, found, rest = f" {name} ".partition(f" {part} ")
    return bool(found) and not _DESIGNATOR.fullmatch(rest.partition(" ")[0])


def read_names(words: list[Word]) -> list[Word]:
    """Join the words of each name into one.

    A name is a noun with a designator, a run of capitals, or an unknown word before an ending such as "street".
    """
    return _proper(_designated(words))


def _designated(words: list[Word]) -> list[Word]:
    read: list[Word] = []
    at = 0
    while at < len(words):
        word, before = words[at], read[-1] if read else STOP
        takes_one = word.tag in ("noun", "name", "room", "place", "group") or (
            word.tag == "unknown" and word.text.isalpha() and word.text not in cardinals()
        )
        tokens, length = _designator(words[at + 1 :]) if takes_one and not word.plural else ([], 0)
        if tokens and (before.text not in ("a", "an") or word.tag == "name"):
            name = " ".join([word.text, *tokens])
            word, at = Word("name", name, name), at + length
        read.append(word)
        at += 1
    return read


def _designator(words: list[Word]) -> tuple[list[str], int]:
    """Return the tokens of a leading designator, with numbers in digits, and how many words it takes."""
    signed = int(bool(words) and words[0].text in _NUMBER_SIGNS)
    tokens: list[str] = []
    length = signed
    for word, after in zip(words[signed:], [*words[signed + 1 :], STOP], strict=False):
        is_article = word.text in ("a", "i") and not tokens and after.tag not in ("stop", "comma", "relation")
        if word.text in listed("cardinals") or (word.text in cardinals() and word.text.endswith("ty")):
            number = cardinals()[word.text]
            if tokens and words[length - 1].text.endswith("ty") and number < 10:  # "twenty one"
                number += int(tokens.pop())
            tokens.append(str(number))
        elif _DESIGNATOR.fullmatch(word.text) and not is_article and word.text not in grouped("units"):
            tokens.append(word.text)
        else:
            break
        length += 1
    rest = [*words[length : length + 3], STOP, STOP, STOP]
    is_range = rest[0].text in ("to", "and", "or") and (rest[1].text.isdigit() or rest[1].text in cardinals())
    # "The car two to the left of the van" counts places, as does "the chair two from the end".
    is_place = rest[0].text in ("from", "along", "down", "over", "up", "away", "to") and not signed
    counts = (
        is_place or (is_range and rest[2].text in grouped("units")) or singulars(rest[0].text)[-1] in listed("steps")
    )
    is_amount = bool(tokens) and tokens[-1][0].isdigit() and counts
    return (tokens, length) if rest[0].tag in _AFTER_A_NAME and not is_amount else ([], 0)


def _proper(words: list[Word]) -> list[Word]:
    functional = [word for word in words[1:] if word.tag in ("definite", "indefinite", "relation", "copula")]
    telling = not functional or not all(word.capital for word in functional)  # unless it is all in title case
    read: list[Word] = []
    at = 0
    while at < len(words):
        before = read[-1] if read else STOP
        length = (_capitals(words[at:], before) if telling else 0) or _lower_case(words[at:], before)
        name = " ".join(word.text for word in words[at : at + length])
        read.append(Word("name", name, name) if length else words[at])
        at += length or 1
    return read


def _is_ending(word: Word) -> bool:
    last = word.text.rpartition(" ")[2]
    return grouped("abbreviations").get(last, last) in listed("name_endings") or last in listed("name_endings")


def _capitals(words: list[Word], before: Word) -> int:
    length = 0
    for word in words[:MAX_NAME_WORDS]:
        if not (word.capital and (word.tag in _OPEN or (length and _is_ending(word)))):
            break
        length += 1
    if not length or (length == 1 and (before.tag == "stop" or len(words[0].text) == 1)):
        return 0
    after = words[length] if length < len(words) else STOP
    strange = any(word.tag == "unknown" for word in words[:length])
    if after.tag in ("noun", "unknown") and _is_ending(after) and (strange or length > 1):
        return length + 1  # "the Tufnol building"
    if after.tag in ("number", "unknown") and (after.text.isdigit() or len(after.text) == 1):
        return length + 1  # "Gate 4"
    if after.tag in ("noun", "unknown") and not after.text.endswith(("ing", "ed", "s")):
        return 0  # "the Coke can"
    return length if strange or (length > 1 and _is_ending(words[length - 1])) else 0


def _lower_case(words: list[Word], before: Word) -> int:
    length = 0
    while length < min(MAX_NAME_WORDS - 1, len(words) - 1) and words[length].tag == "unknown":
        if words[length].text.endswith(("ed", "ing", "lar", "ish", "ous", "ful", "est")):  # an adjective
            return 0
        length += 1
        if _is_ending(words[length]) and " " not in words[length].text:
            bare = before.tag in ("relation", "link", "viewpoint")
            opens = before.tag in ("definite", "command", "choice", "stop")
            return length + 1 if bare or (opens and words[length].text not in _GENERIC) else 0
    return 0
