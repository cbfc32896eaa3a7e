"""Texts and trees as a small language model reads and writes them. T5 has no braces, and each token costs time.

"the second red car from the left within 20 m of Tern Depot" is read as
    the second red car from the left within 20 m of @ tern @ depot
and written as
    car + red * rank 2 * alike ( left) ( distance * max 20 | tern depot * named)
"""

from __future__ import annotations

import re
from typing import Any

from cityvg_ros.errors import ModelError
from cityvg_ros.language.records import query_of
from cityvg_ros.language.tree import Query

_WORDS = {"ranks_alike": "alike", "min_distance": "min", "max_distance": "max", "negated": "not"}
_FIELDS = {word: field for field, word in _WORDS.items()}
_MARKS = r"([+*(|)])"


def prompt_of(text: str) -> str:
    """In lower case, as the tree is, so that nouns can be copied. A mark keeps the capitals that tell a name."""
    words = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split()
    return " ".join("@ " * (word[0].isupper() and not text.isupper()) + word.lower() for word in words)


def write_tree(query: Query) -> str:
    return _write(query.to_json())


def read_tree(line: str) -> Query:
    """Raises `ModelError` unless the line is one whole, valid tree."""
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
    """A thing or a relation, from its JSON, which is used up."""
    parts = [node.pop("target", None) or node.pop("type").replace("_", " ")]
    parts += [f"+ {attribute}" for attribute in node.pop("attributes", ())]
    below = [f"( {_write(relation)})" for relation in node.pop("relations", ())]
    below += [f"| {_write(anchor)}" for anchor in node.pop("anchors", ())]
    parts += [f"* {_WORDS.get(key, key)}" + ("" if value is True else f" {value:g}") for key, value in node.items()]
    return " ".join(parts + below)
