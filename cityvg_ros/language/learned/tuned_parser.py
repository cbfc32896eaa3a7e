"""SpatialReasoner's parser: a small language model that `cityvg train-parser` has fine-tuned to write trees as text.

"the second red car from the left within 20 m of Tern Depot" is read as
    the second red car from the left within 20 m of @ tern @ depot
and written as
    car + red * rank 2 * alike ( left) ( distance * max 20 | tern depot * named)
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any, Literal

from cityvg_ros.config import ParserConfig
from cityvg_ros.errors import ModelError
from cityvg_ros.files import Record, parse_json, read_text, validate
from cityvg_ros.language.learned.validation import check_against_text, query_of
from cityvg_ros.language.tree import Parse, Query, check_text
from cityvg_ros.language.words import Nouns
from cityvg_ros.models.chat.text_to_text import TextToText

MANIFEST = "parser.json"
_WORDS = {"ranks_alike": "alike", "min_distance": "min", "max_distance": "max", "negated": "not"}
_FIELDS = {word: field for field, word in _WORDS.items()}
_MARKS = r"([+*(|)])"


def prompt_of(text: str) -> str:
    """Lower-case a text, as the tree is, so that nouns can be copied. A mark keeps the capitals that tell a name."""
    words = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split()
    return " ".join(f"@ {w.lower()}" if w[0].isupper() and not text.isupper() else w.lower() for w in words)


def write_tree(query: Query) -> str:
    return _write(query.to_json())


def read_tree(line: str) -> Query:
    """Read the linear form of a tree. Raise `ModelError` unless the line is one whole, valid tree."""
    first, *pieces = (piece.strip() for piece in re.split(_MARKS, line))
    path: list[dict[str, Any]] = [{"target": first}]  # from the root: a thing, its relation, that one's anchor...
    for mark, words in zip(pieces[::2], pieces[1::2], strict=True):
        if mark in "|)" and len(path) > 1 and "target" in path[-1]:
            path.pop()
        node, in_thing = path[-1], "target" in path[-1]
        field, _, value = words.partition(" ")
        field = _FIELDS.get(field, field)
        if mark == "*" and field not in node and field not in ("attributes", "relations", "anchors", "target"):
            node[field] = value or True
        elif mark == "+" and in_thing:
            node.setdefault("attributes", []).append(words)
        elif mark == "(" and in_thing:
            path.append({"type": words.replace(" ", "_")})
            node.setdefault("relations", []).append(path[-1])
        elif mark == "|" and not in_thing:
            path.append({"target": words})
            node.setdefault("anchors", []).append(path[-1])
        elif mark == ")" and not in_thing and not words:
            path.pop()
        else:
            raise ModelError(f"{mark!r} is out of place")
    if len(path) > 1:
        raise ModelError("a bracket is left open")
    return query_of({"query": path[0]})


def _write(node: dict[str, Any]) -> str:
    """Write the linear form of a thing or a relation from its JSON, which is used up."""
    parts = [node.pop("target", None) or node.pop("type").replace("_", " ")]
    parts += [f"+ {attribute}" for attribute in node.pop("attributes", ())]
    below = [f"( {_write(relation)})" for relation in node.pop("relations", ())]
    below += [f"| {_write(anchor)}" for anchor in node.pop("anchors", ())]
    parts += [f"* {_WORDS.get(key, key)}" + ("" if value is True else f" {value:g}") for key, value in node.items()]
    return " ".join(parts + below)


class Manifest(Record):
    """Marks a folder as a tuned parser."""

    cityvg_parser: Literal[1]  # the version of the linear form
    base: str
    steps: int
    exact_match: dict[str, float]
    files: list[str]

    @staticmethod
    def read(folder: Path) -> Manifest:
        path = folder / MANIFEST
        return validate(Manifest, parse_json(read_text(path), str(path)), str(path))


class TunedParser:
    def __init__(self, settings: ParserConfig, device: str) -> None:
        folder = Path(settings.model).expanduser()
        if not os.path.isfile(folder / MANIFEST):  # noqa: PTH113  # it does not raise for an impossible name
            raise ModelError(f"{folder}: has no {MANIFEST}; parser.model must be what `cityvg train-parser` wrote")
        Manifest.read(folder)
        self._model, self._seconds = TextToText(str(folder), device).freeze(), settings.timeout
        self._model.write(["a cup"], self._seconds)  # the first call is slow

    def __call__(self, text: str, nouns: Nouns | None = None) -> Parse:
        check_text(text)
        return parse_of(self._model.write([prompt_of(text)], self._seconds)[0], text, nouns)


def parse_of(line: str | None, text: str, nouns: Nouns | None = None) -> Parse:
    """Turn the model's output for `text` into a checked parse."""
    if line is None:
        raise ModelError("the tuned parser did not finish a tree: the text is too long, or parser.timeout too short")
    try:
        return check_against_text(read_tree(line), text, nouns)
    except ModelError as error:
        raise ModelError(f"the tuned parser wrote {line[:120]!r}: {error}") from error
