"""The parser that the settings ask for."""

from __future__ import annotations

import threading
from collections.abc import Callable
from copy import deepcopy
from functools import cache, lru_cache

from cityvg_ros.config import Config, ParserConfig
from cityvg_ros.language import parser
from cityvg_ros.language.endpoint import EndpointParser
from cityvg_ros.language.tree import Parse
from cityvg_ros.language.tuned import TunedParser
from cityvg_ros.language.words import Nouns

Parser = Callable[[str, Nouns | None], Parse]  # takes a text, and the scene's own nouns and names

_loading = threading.Lock()


def open_parser(config: Config) -> Parser:
    """A model is loaded once per process. Any thread may call this, and the parser."""
    if config.parser.kind == "rules":
        return parser.parse
    with _loading:
        return _model_parser(config.parser, config.device)


@cache
def _model_parser(settings: ParserConfig, device: str) -> Parser:
    # A goal that waits is grounded again at every change of the map, and should not ask the model each time.
    parse = lru_cache(256)(TunedParser(settings, device) if settings.kind == "tuned" else EndpointParser(settings))
    return lambda text, nouns: deepcopy(parse(text, nouns))
