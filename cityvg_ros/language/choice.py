"""The parser that the settings ask for."""

from __future__ import annotations

from collections.abc import Callable, Collection

from cityvg_ros.config import Config
from cityvg_ros.errors import ModelError
from cityvg_ros.language import parser
from cityvg_ros.language.tree import Parse

Parser = Callable[[str, Collection[str]], Parse]  # takes a text, and the scene's own nouns and names


def open_parser(config: Config) -> Parser:
    """A model is loaded once per process. Any thread may call this, and the parser."""
    if config.parser.kind == "rules":
        return parser.parse
    raise ModelError(f"the {config.parser.kind} parser is not available")
