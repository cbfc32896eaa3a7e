"""JSON that fits a schema by construction: the skeleton is given, and a model fills in each field."""

from __future__ import annotations

import json
from typing import Any, Protocol

from cityvg_ros.errors import ModelError

MAX_CHOICES = 101
LONGEST_TEXT = 300  # characters, unless the schema says


class Writer(Protocol):
    def put(self, text: str) -> None:
        """Add given text to the reply."""

    def choose(self, options: list[str]) -> int:
        """Add one of the options, and say which."""

    def line(self, longest: int) -> str:
        """Add text up to a quote or the end of the line."""


def fill(schema: dict[str, Any], writer: Writer, definitions: dict[str, Any] | None = None, end: str = "") -> object:
    """`end` follows the value, and tells the choice 1 from 10."""
    definitions = definitions or schema.get("$defs", {})
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    if options := _options(schema):
        return options[writer.choose([f" {json.dumps(option)}{end}" for option in options])]
    if schema.get("type") == "string":
        writer.put(' "')
        text = writer.line(schema.get("maxLength", LONGEST_TEXT))
        writer.put('"' + end)
        return text
    if not schema.get("properties"):
        raise ModelError(f"a local model cannot fill in the field {schema.get('title', schema)!r}")
    record: dict[str, object] = {}
    last = list(schema["properties"])[-1]
    for name, field in schema["properties"].items():
        writer.put(f" {json.dumps(name)}:" if record else f" {{{json.dumps(name)}:")
        record[name] = fill(field, writer, definitions, "}" + end if name == last else ",")
    return record


def _options(schema: dict[str, Any]) -> list[object]:
    if schema.get("type") == "boolean":
        return [True, False]
    if schema.get("type") == "integer" and 0 <= schema.get("maximum", -1e9) - schema.get("minimum", -1e6) < MAX_CHOICES:
        return list(range(schema["minimum"], schema["maximum"] + 1))
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))
