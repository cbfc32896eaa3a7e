"""Proper names that the scene does not have, so that an answer can say which landmark it lacks."""

from __future__ import annotations

from cityvg_ros.language.words import STOP, Word, grouped, listed

MAX_NAME_WORDS = 5
_OPEN = (
    "unknown",
    "noun",
    "place",
    "room",
    "part",
    "color",
    "side",
    "measure",
    "adjective",
    "number",
    "group",
    "filler",
)
# Nouns that take any adjective, so that only capitals or a missing article make them a name.
_GENERIC = ("building", "house", "road", "street", "tower", "bridge", "way", "place", "close", "square", "office")


def read_names(words: list[Word]) -> list[Word]:
    """A run of capitals, or an unknown word before an ending such as "street" or "clinic", becomes one word."""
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
    texts = [word.text for word in words[:4]]
    for length in (2, 3):  # "room 101", "house number 12"
        numbered = texts[1 : length - 1] == ["number"] * (length - 2) and "".join(texts[length - 1 : length]).isdigit()
        ends = len(words) == length or (len(words) > length and words[length].tag in ("stop", "comma", "break"))
        if numbered and ends and words[0].tag in ("room", "noun", "unknown"):
            return length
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
