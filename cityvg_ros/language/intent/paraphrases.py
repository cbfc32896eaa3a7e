"""Restates turns of speech in the plain words that the grammar knows, before a text is read."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from cityvg_ros.files import read_bundled


@cache
def _data(name: str = "paraphrases.yaml") -> dict[str, Any]:
    return read_bundled(__package__, name)


@cache
def _rules(name: str, *sections: str) -> list[tuple[re.Pattern[str], str]]:
    data = _data(name)
    sets = {name: f"(?:{'|'.join(words.split(', '))})" for name, words in data["sets"].items()}
    return [
        (re.compile(re.sub(r"<(\w+)>", lambda name: sets[name[1]], said), re.IGNORECASE), meant)
        for section in sections
        for said, meant in data[section]
    ]


def in_plain_words(text: str) -> str:
    """Apply each rule of paraphrases.yaml in turn. A text that fits none stays as it is."""
    text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    sections = ["rules"] if re.search(_data()["negation"], text, re.IGNORECASE) else ["rules", "steps"]
    for said, meant in _rules("paraphrases.yaml", *sections):
        text = said.sub(meant, text)
    return text


def in_survey_words(text: str, names: Iterable[str]) -> str:
    """Apply the rules of survey_paraphrases.yaml, except to those words that are one of the map's `names`."""
    kept = [name for name in names if name in text.casefold()]
    for said, meant in _rules("survey_paraphrases.yaml", "rules"):
        restated = said.sub(meant, text)
        text = restated if all(name in restated.casefold() for name in kept) else text
    return text
