"""How many things a text asks for: the one, any one, all of them, or the room that one is in."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from itertools import takewhile

from cityvg_ros.language.intent.clauses import Clause
from cityvg_ros.language.intent.grammar import NOUNS, PLACING, after, points_back, section, skipping, text_of
from cityvg_ros.language.intent.speech_acts import Act
from cityvg_ros.language.rules.numbers import read_numbers
from cityvg_ros.language.words import DETERMINERS, Word

_UNNAMED = ("everything", "anything", "things", "stuff", "items", "objects", "else")
_IN = Word("relation", "in", "inside")
_SHOWING = ("show", "point", "locate", "find", "list", "go", "identify", "highlight", "mark")


class Quantity(Enum):
    ONE = auto()
    ANY = auto()
    ALL = auto()
    ROOM = auto()  # that one thing is in


@dataclass(frozen=True)
class Quantified:
    quantity: Quantity = Quantity.ONE
    clause: Clause | None = None  # whose words are restated for the parser
    text: str = ""  # as a plain description
    count: int = 0  # that the speaker expects: 2 for "both"
    is_anchor_any: bool = False  # "the chairs at a table" may be at several
    replaced: tuple[Clause, ...] = ()  # other clauses that `text` covers


@cache
def _indifference() -> re.Pattern[str]:
    phrases = sorted(section("indifference"), key=len, reverse=True)
    anyhow = "|".join(re.sub(r"(nt|s)\b", r"'?\1", phrase).replace("'?nt", "n'?t") for phrase in phrases)
    return re.compile(
        rf"(?<=\w)[\s,;.-]+(?:(?:{anyhow})\b|(?<=[,;.-] )any \w+)(?=\s*(?:[,;.!?]|please|$))", re.IGNORECASE
    )


def without_indifference(text: str) -> tuple[str, bool]:
    """Take out phrases such as "I don't mind which" and "will do", and say whether there were any."""
    rest, count = _indifference().subn("", text)
    return rest, count > 0


def read_quantity(clauses: list[Clause], typed: str, is_indifferent: bool) -> Quantified:
    """Read the quantity from the clause that names the thing. A description in full sentences is always of one."""
    main = next((c for c in clauses if c.act in (Act.REQUEST, Act.QUESTION) and c.has_thing), None)
    main = main or next((c for c in clauses if c.has_thing), None)
    if not main or any(c.has_copula and c.act is Act.DESCRIPTION and not points_back(c.words[:2]) for c in clauses):
        return Quantified()
    opening, body = text_of(list(main.speech_act.opening)).split(), main.speech_act.body
    is_asked, is_said = main.act is Act.QUESTION, main.act is Act.DESCRIPTION

    def restated(quantity: Quantity, words: list[Word], lead: str = "the", count: int = 0) -> Quantified:
        words = _without_idle(words)
        said = [typed[word.span[0] : word.span[1]] or word.text for word in words]
        return Quantified(quantity, main, " ".join([lead, *said]), count, any(w.tag == "indefinite" for w in words))

    if (thing := _whose_room(opening, body)) and is_asked:
        return restated(Quantity.ROOM, thing, "")
    if place := _after_unnamed(body, is_asked and bool({"what", "whats"} & {*opening})):
        replies = [clause for clause in clauses[clauses.index(main) + 1 :] if clause.act is Act.DESCRIPTION]
        if replies and (holder := _head(place[1:])):  # "what is on the table? the round one" is about the table
            place = [place[0], *(holder if word.text == "one" else word for word in replies[-1].speech_act.body)]
        return replace(restated(Quantity.ALL, place, "the things"), replaced=tuple(replies[-1:]))
    is_counted = bool({"many", "count", "list"} & {*opening}) or any(_counts_them(clause) for clause in clauses)
    rest = after(skipping(body, "linking"), "totalities")
    if is_counted or rest:
        count, noun = _number_and_noun(rest or body)
        return restated(Quantity.ALL, _with_owner_as_place(noun), count=count or 2 * ("both" in text_of(body).split()))
    body = skipping(body, "linking") if is_asked else body
    is_placed = any(word.tag in (*PLACING, "relative") for word in body)
    if rest := after(body, "anys"):
        is_loose = is_said and is_placed and body[0].text in ("a", "an", "some") and not is_indifferent
        is_loose &= not _is_only_in_a_room(body)
        is_one = is_loose or any(word.tag in ("ordinal", "other") for word in rest[:1])
        return Quantified() if is_one else restated(Quantity.ANY, _number_and_noun(rest)[1])
    head = _head(body)
    if (
        is_indifferent
        or (
            body[1:]
            and not is_said
            and body[0].tag in DETERMINERS
            and body[1].text in ("nearest", "closest")
            and _is_last(head, body)
        )
    ) and head:
        return restated(
            Quantity.ANY, [word for word in _number_and_noun(body)[1] if word.value != "closest" or " " in word.text]
        )
    is_shown = is_asked or (not (is_said or is_placed) and bool({*_SHOWING} & {*opening}))
    if head and head.plural and is_shown and not any(word.text == "one" for clause in clauses for word in clause.words):
        count, noun = _number_and_noun(body)
        return restated(Quantity.ALL, noun, count=count)
    return Quantified()


def _is_only_in_a_room(words: list[Word]) -> bool:
    """Whether all that places a thing is a kind of room, as in "a chair in the kitchen", which singles none out."""
    placings = [word.value for word in words if word.tag in (*PLACING, "relative")]
    return placings == ["inside"] and words[-1].tag == "room" and words[-1].text != "room"


def _whose_room(opening: list[str], body: list[Word]) -> list[Word] | None:
    """Return the thing of "which room is the sofa in" or "what room has the piano"."""
    if not ({"which", "what"} & {*opening} and body and body[0].text == "room"):
        return None
    thing = body[next((at for at, word in enumerate(body) if word.tag in (*DETERMINERS, "name")), len(body)) :]
    is_in = len(body) > 1 and (body[1].tag == "copula" or body[1].value == "with") and body[2:3] == thing[:1]
    return (thing[:-1] if thing[-1].text == "in" else thing) if thing and is_in else None


def _after_unnamed(body: list[Word], is_what: bool) -> list[Word] | None:
    """Return the place of "what is on the table" or "everything in the kitchen"."""
    at = next((at for at, word in enumerate(body) if word.tag in PLACING), None)
    if at is None or body[at].value in ("closest", "farthest", "except", "with"):
        return None
    before = [
        word.text for word in body[:at] if word.tag not in ("copula", "filler", "relative") and word.text != "there"
    ]
    is_bare = all(text in (*_UNNAMED, "all", "the", "what") for text in before) and before[-1:] != ["the"]
    return body[at:] if is_bare and (is_what or {*before} & {*_UNNAMED, "what"}) and before != ["anything"] else None


def _with_owner_as_place(words: list[Word]) -> list[Word]:
    """Read "sinks does the kitchen have" as "sinks in the kitchen". "This kitchen" is all that the map shows."""
    at = next((at for at, word in enumerate(words) if word.text == "does"), 0)
    if not (at and words[-1].text == "have" and words[-2].tag == "room"):
        return words
    return words[:at] if words[at + 1].text == "this" else [*words[:at], _IN, *words[at + 1 : -1]]


def _counts_them(clause: Clause) -> bool:
    """Whether a clause such as "count them" or "show me all of them" asks for all of what another names."""
    words = text_of(clause.words).split()
    return not clause.has_thing and (bool({"count", "many"} & {*words}) or {"all", "them"} <= {*words})


def _number_and_noun(words: list[Word]) -> tuple[int, list[Word]]:
    """Drop what stands before a noun's adjectives, as in "of the five chairs", and return the number in it or 0."""
    count = 0
    while words[1:]:
        (first,) = read_numbers(words[:1])
        is_number = (first.tag == "number" or first.text == "one") and words[1].tag != "unknown"
        if not (first.tag in DETERMINERS or first.text == "of" or is_number):
            break
        count, words = int(first.value) if is_number and first.value.isdigit() else count, words[1:]
    return count, words


def _head(words: list[Word]) -> Word | None:
    """Return the last word of the first noun phrase."""
    phrase = list(
        takewhile(
            lambda word: (
                word.tag not in ("copula", "relative", "link", "filler")
                and (word.tag not in PLACING or word.text in ("nearest", "closest"))
            ),
            words,
        )
    )
    return phrase[-1] if phrase and phrase[-1].tag in (*NOUNS, "unknown") else None


def _is_last(head: Word | None, words: list[Word]) -> bool:
    return _without_idle(words)[-1:] == [head]


def _without_idle(words: list[Word]) -> list[Word]:
    """Drop the phrases that single nothing out, such as "are there" and "in total"."""
    kept: list[Word] = []
    while words:
        rest = after(words, "hereabouts", "existence") if kept else None
        is_idle = rest is not None and (not rest or rest[0].tag not in (*NOUNS, *DETERMINERS, "unknown"))
        kept, words = (kept, rest) if is_idle and rest is not None else ([*kept, words[0]], words[1:])
    return kept[:-1] if kept[1:] and kept[-1].tag == "copula" else kept
