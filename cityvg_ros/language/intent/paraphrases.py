"""Restates turns of speech in the plain words that the grammar knows, before a text is read."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from cityvg_ros.files import read_bundled


@cache
def _data() -> dict[str, Any]:
    return read_bundled(__package__, "paraphrases.yaml")


@cache
def _rules(has_negation: bool) -> list[tuple[re.Pattern[str], str]]:
    data = _data()
    sets = {name: f"(?:{'|'.join(words.split(', '))})" for name, words in data["sets"].items()}
    return [
        (re.compile(re.sub(r"<(\w+)>", lambda name: sets[name[1]], said), re.IGNORECASE), meant)
        for said, meant in data["rules"] + ([] if has_negation else data["steps"])
    ]


def in_plain_words(text: str) -> str:
    """Apply each rule of paraphrases.yaml in turn. A text that fits none stays as it is."""
    text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    for said, meant in _rules(bool(re.search(_data()["negation"], text, re.IGNORECASE))):
        text = said.sub(meant, text)
    return text
