"""The rule-based parser as a list of steps, and opening the parser that the settings ask for."""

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
from cityvg_ros.language.rules.coreference import choose_target, resolve_coreference
from cityvg_ros.language.rules.link_reader import read_links
from cityvg_ros.language.rules.noun_phrases import chunk, read_collectives
from cityvg_ros.language.rules.numbers import read_numbers
from cityvg_ros.language.rules.places import add_places, rooms_before_nouns, with_rooms_apart, without_storey
from cityvg_ros.language.rules.proper_names import read_names
from cityvg_ros.language.rules.tree_building import TreeBuilder, split_part
from cityvg_ros.language.rules.word_senses import disambiguate
from cityvg_ros.language.tree import MAX_THINGS, ROOFS, ROOM, Parse, Query, Relation, check_text, check_tree
from cityvg_ros.language.words import Nouns, Word, listed, tag
from cityvg_ros.scene.model.vocabulary import vocabulary

Parser = Callable[[str, Nouns | None], Parse]  # takes a text, and the scene's own nouns and names
CACHED_PARSES = 256  # texts whose trees a model parser keeps
_EMPTY = ("command", "filler", "link", "stop", "comma")  # the tags of words that name nothing
_loading = threading.Lock()


def parse(text: str, nouns: Nouns | None = None) -> Parse:
    check_text(text)
    words, corrections = tag(text, nouns)
    words, storey = without_storey(with_rooms_apart(words, nouns or Nouns()))
    if storey and all(word.tag in _EMPTY for word in words):  # "go upstairs"
        return Parse(Query(ROOM, relations=[Relation("inside", [Query(storey)])]))
    rooms = rooms_before_nouns(words, nouns or Nouns())
    words = disambiguate(read_numbers(read_names(read_collectives(words))))
    parsed = _parse_words(words, corrections)
    add_places(parsed.query, rooms, storey)
    with suppress(InputError):  # "the top of the" names no whole
        if split := split_part(words):
            return replace(parsed, part=(split[0], _parse_words(split[1], {}).query))
    return parsed


def _parse_words(words: list[Word], corrections: dict[str, str]) -> Parse:
    items = chunk(words)
    if (count := sum(item.tag == "thing" for item in items)) > MAX_THINGS:
        raise InputError(f"the query names {count} objects; the limit is {MAX_THINGS}")
    cursor = read_links(items)
    target = choose_target(cursor.mentions, cursor.links)
    excluded = resolve_coreference(target, cursor.mentions, cursor.links)
    builder = TreeBuilder(target, cursor.mentions, cursor.links)
    query = builder.build(target)
    for mention in excluded:
        builder.exclude(query, mention)
    query = _owner_of_roof(query) if target.head == "part" and query.target in ROOFS else query
    check_tree(query)
    unused = cursor.unused + builder.unused()
    return Parse(
        query, list(dict.fromkeys(unused + _dropped_words(words, query, unused))), corrections | cursor.guesses
    )


def _owner_of_roof(roof: Query) -> Query:
    """Turn a query for a roof into one for its building, since no map holds a roof apart from that."""
    of = [r for r in roof.relations[:1] if r.type == "near" and r.anchors]
    of = [
        r for r in of if r.anchors[0].named or vocabulary().category_of(r.anchors[0].target) in ("building", "vehicle")
    ]
    whole = of[0].anchors[0] if of else Query("building")
    looks = [Relation("with", [Query("roof", roof.attributes)])] if roof.attributes else []
    return replace(whole, relations=[*whole.relations, *looks, *roof.relations[len(of) :]])


def _dropped_words(words: list[Word], query: Query, unused: list[str]) -> list[str]:
    """List the nouns, qualities and unknown words that are neither in the tree nor already reported as unused."""
    kept = " ".join([*unused, *map(str, query.walk())])
    telling = ("noun", "name", "color", "measure", "adjective", "unknown", "container")
    words = [word for word in words if word.tag in telling and word.text not in listed("places")]
    return [word.text for word in words if word.value not in kept and word.text not in kept]


def open_parser(config: Config) -> Parser:
    """Return the configured parser, loading a model once per process. Any thread may call this, and the parser."""
    if config.parser.kind == "rules":
        return parse
    with _loading:
        return _model_parser(config.parser, config.device)


@cache
def _model_parser(settings: ParserConfig, device: str) -> Parser:
    # A goal that waits is grounded again at every change of the map, and should not ask the model each time.
    parser = TunedParser(settings, device) if settings.kind == "tuned" else EndpointParser(settings)
    parse = lru_cache(CACHED_PARSES)(parser)
    return lambda text, nouns: deepcopy(parse(text, nouns))
