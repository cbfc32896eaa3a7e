"""The rule-based parser's steps, and opening the parser that the settings ask for."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import cache, lru_cache

from cityvg_ros.config import Config, ParserConfig
from cityvg_ros.errors import InputError
from cityvg_ros.language.learned.endpoint_parser import EndpointParser
from cityvg_ros.language.learned.tuned_parser import TunedParser
from cityvg_ros.language.rules.coreference import choose_target, resolve
from cityvg_ros.language.rules.link_reader import read
from cityvg_ros.language.rules.noun_phrases import chunk
from cityvg_ros.language.rules.numbers import read_numbers
from cityvg_ros.language.rules.proper_names import read_names
from cityvg_ros.language.rules.tree_building import Grower, split_part
from cityvg_ros.language.rules.word_senses import settle
from cityvg_ros.language.tree import MAX_THINGS, ROOFS, Parse, Query, Relation, check_text, check_tree
from cityvg_ros.language.words import Nouns, Word, listed, tag
from cityvg_ros.scene.model.vocabulary import vocabulary


def parse(text: str, nouns: Nouns | None = None) -> Parse:
    check_text(text)
    words, corrections = tag(text, nouns)
    words = settle(read_numbers(read_names(words)))
    parsed = _read(words, corrections)
    with suppress(InputError):  # "the top of the" names no whole
        if split := split_part(words):
            return replace(parsed, part=(split[0], _read(split[1], {}).query))
    return parsed


def _read(words: list[Word], corrections: dict[str, str]) -> Parse:
    items = chunk(words)
    if (count := sum(item.tag == "thing" for item in items)) > MAX_THINGS:
        raise InputError(f"the query names {count} objects; the limit is {MAX_THINGS}")
    cursor = read(items)
    target = choose_target(cursor.mentions, cursor.links)
    excluded = resolve(target, cursor.mentions, cursor.links)
    grower = Grower(target, cursor.mentions, cursor.links)
    query = grower.grow(target)
    for mention in excluded:
        grower.exclude(query, mention)
    query = _whole(query) if target.head == "part" and query.target in ROOFS else query
    check_tree(query)
    unused = cursor.unused + grower.unused()
    return Parse(query, list(dict.fromkeys(unused + _lost(words, query, unused))), corrections | cursor.guesses)


def _whole(roof: Query) -> Query:
    """No map holds a roof apart from its building."""
    of = [r for r in roof.relations[:1] if r.type == "near" and r.anchors]
    of = [
        r for r in of if r.anchors[0].named or vocabulary().category_of(r.anchors[0].target) in ("building", "vehicle")
    ]
    whole = of[0].anchors[0] if of else Query("building")
    looks = [Relation("with", [Query("roof", roof.attributes)])] * bool(roof.attributes)
    return replace(whole, relations=[*whole.relations, *looks, *roof.relations[len(of) :]])


def _lost(words: list[Word], query: Query, unused: list[str]) -> list[str]:
    """The nouns, qualities and unknown words that are neither in the tree nor already owned up to."""
    kept = " ".join([*unused, *map(str, query.walk())])
    telling = ("noun", "name", "color", "measure", "adjective", "unknown", "container")
    words = [word for word in words if word.tag in telling and word.text not in listed("places")]
    return [word.text for word in words if word.value not in kept and word.text not in kept]


Parser = Callable[[str, Nouns | None], Parse]  # takes a text, and the scene's own nouns and names

_loading = threading.Lock()


def open_parser(config: Config) -> Parser:
    """A model is loaded once per process. Any thread may call this, and the parser."""
    if config.parser.kind == "rules":
        return parse
    with _loading:
        return _model_parser(config.parser, config.device)


@cache
def _model_parser(settings: ParserConfig, device: str) -> Parser:
    # A goal that waits is grounded again at every change of the map, and should not ask the model each time.
    parse = lru_cache(256)(TunedParser(settings, device) if settings.kind == "tuned" else EndpointParser(settings))
    return lambda text, nouns: deepcopy(parse(text, nouns))
