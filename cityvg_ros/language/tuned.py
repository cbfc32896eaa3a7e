"""SpatialReasoner's parser: a small language model that `cityvg train-parser` has fine-tuned."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Literal

from cityvg_ros.config import ParserConfig
from cityvg_ros.errors import ModelError
from cityvg_ros.files import Record, parse_json, read_text, validate
from cityvg_ros.language.linear import prompt_of, read_tree
from cityvg_ros.language.tree import Parse, check_text
from cityvg_ros.language.vetting import vet
from cityvg_ros.language.words import Nouns
from cityvg_ros.models.text_to_text import TextToText

MANIFEST = "parser.json"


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
    """What the model's output for `text` means."""
    if line is None:
        raise ModelError("the tuned parser did not finish a tree: the text is too long, or parser.timeout too short")
    try:
        return vet(read_tree(line), text, nouns)
    except ModelError as error:
        raise ModelError(f"the tuned parser wrote {line[:120]!r}: {error}") from error
