"""The sentences of Sr3D and Sr3D+, from the CSV files that ReferIt3D publishes."""

from __future__ import annotations

import csv
import io
import re
from pathlib import Path

from cityvg_ros.errors import InputError
from cityvg_ros.files import read_text
from cityvg_ros.language.sentences import Example
from cityvg_ros.language.tree import Query, Relation, check_text
from cityvg_ros.language.words import noun_of

_COLUMNS = ("utterance", "instance_type", "reference_type", "anchors_types")
# Sr3D's left and right are those of someone who faces the anchor, not the anchor's own.
_TYPES = {name: name for name in ("closest", "farthest", "above", "below", "between", "front", "left", "right")}
_TYPES |= {"supported-by": "on", "supporting": "supports", "back": "behind"}
_LABEL = r"""'([^']+)'|"([^"]+)\""""  # in a list as Python prints it


def read_sr3d(path: Path) -> list[Example]:
    text = read_text(path)
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
    examples = []
    try:
        header = [name.strip().lower() for name in next((row for row in rows if "".join(row).strip()), [])]
        if wrong := [name for name in _COLUMNS if header.count(name) != 1]:
            raise ValueError(f"expected a header with one column {wrong[0]!r}")
        for row in rows:
            if "".join(row).strip():
                if len(row) != len(header):
                    raise ValueError(f"has {len(row)} fields, but the header has {len(header)}")
                examples.append(_example(*(" ".join(row[header.index(name)].split()) for name in _COLUMNS)))
    except (csv.Error, ValueError, InputError) as error:
        raise InputError(f"{path}: line {max(rows.line_num, 1)}: {error}") from error
    if not examples:
        raise InputError(f"{path}: has no sentences")
    return examples


def _example(text: str, target: str, kind: str, anchors: str) -> Example:
    check_text(text)
    if (relation := _TYPES.get(kind.lower())) is None:
        raise ValueError(f"reference_type is {kind!r}, not one of {', '.join(_TYPES)}")
    labels = ["".join(label) for label in re.findall(_LABEL, anchors)]
    if len(labels) != 1 + (relation == "between"):
        raise ValueError(f"anchors_types is {anchors!r}; expected a list like ['bed'], of two for 'between'")
    root, *others = things = [Query(noun_of(label)) for label in (target, *labels)]
    if not all(re.fullmatch(r"[\w ]+", thing.target) for thing in things):
        raise ValueError("instance_type and anchors_types must be plain nouns")
    root.relations.append(Relation(relation, others))
    return text, root
