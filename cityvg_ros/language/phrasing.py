"""Puts nouns and relations back into plain English, for reasons and questions."""

from __future__ import annotations

from collections.abc import Sequence
from string import capwords

from cityvg_ros.language.tree import BOUNDS, COMPASS_POINTS, GROUP, ROOM, ROW, SPEAKER, Query, Relation
from cityvg_ros.language.words import lexicon
from cityvg_ros.scene.model.vocabulary import ANYTHING

_BEFORE_ANCHOR = {
    "closest": "closest to", "farthest": "farthest from", "except": "other than", "distance": "from", "inside": "in",
    "supports": "holding", "below": "under", "most": "with the most", "fewest": "with the fewest", "left": "left of",
    "right": "right of", "own_left": "on the left side of", "own_right": "on the right side of", "front": "in front of",
    "across": "across from", "faces": "facing", "in_line": "in line with", "middle": "in the middle of",
    "corner": "in the corner of", "end": "at the end of", "standing_at": "from", "back_to": "facing away from",
    **{point: f"{point} of" for point in COMPASS_POINTS},
}  # fmt: skip
_ALONE = {
    "left": "on the left", "right": "on the right", "front": "at the front", "behind": "at the back",
    "middle": "in the middle", "corner": "in the corner", "end": "at the end", "closest": "nearest",
    **{point: f"farthest {point}" for point in COMPASS_POINTS},
}  # fmt: skip
_COUNTED_FROM = {"behind": "the back", "closest": "here", "farthest": "the far end"}


def plural(noun: str) -> str:
    irregular = {one: many for many, one in lexicon()["irregular_plurals"].items()} | {
        "person": "people",
        ANYTHING: "things",
    }
    head, of, rest = noun.partition(" of ")
    first, space, last = head.rpartition(" ")
    if last in irregular:
        last = irregular[last]
    elif last.endswith(("ss", "us", "x", "z", "ch", "sh")):
        last += "es"
    elif last.endswith("y") and last[-2:-1] not in "aeiou":
        last = last[:-1] + "ies"
    elif not last.endswith("s"):
        last += "s"
    return f"{first}{space}{last}{of}{rest}"


def singular(noun: str) -> str:
    return "thing" if noun == ANYTHING else noun


def counted(count: int, noun: str) -> str:
    return f"{count:,} {singular(noun) if count == 1 else plural(noun)}"


def indefinite(noun: str) -> str:
    if plural(noun) == noun:
        return noun
    return f"{'an' if noun[:1] in 'aeiou' and noun != ANYTHING else 'a'} {singular(noun)}"


def ordinal(rank: int) -> str:
    return str(lexicon()["ordinals"].get(str(rank), f"number {rank}"))


def joined(phrases: Sequence[str], conjunction: str = "and") -> str:
    return f"{', '.join(phrases[:-1])} {conjunction} {phrases[-1]}" if len(phrases) > 1 else "".join(phrases)


def sentence(words: str, end: str = ".") -> str:
    return f"{words[:1].upper()}{words[1:]}{end}"


def noun_phrase(query: Query, article: str = "the") -> str:
    """Name what a query asks for, without its relations. The `article` is "the", "a" or none."""
    if query.named or query.target in (SPEAKER, *COMPASS_POINTS):
        return capwords(query.target) if query.named else "you" if query.target == SPEAKER else query.target
    if query.target in (ROW, GROUP) and query.count:
        return f"the {query.target} of {query.count}"
    is_many, bounds = query.plural or query.count > 1, [word for word in query.attributes if word in BOUNDS]
    words = [word for word in query.attributes if word not in BOUNDS]
    noun = " ".join([*words, plural(query.target) if is_many else singular(query.target)])
    if query.count:
        return " ".join([*bounds, str(query.count), noun])
    return (noun if is_many else indefinite(noun)) if article == "a" else f"{article} {noun}".strip()


def phrase_of(relation: Relation, rank: int = 1) -> str:
    """Say what a relation asks of a thing, in words that can follow "it is": "beside the sofa"."""
    kind, anchors, (low, high) = relation.type, relation.anchors, (relation.min_distance, relation.max_distance)
    if kind == "with" and relation.negated:
        return f"without {noun_phrase(anchors[0], 'a')}"
    if kind in COMPASS_POINTS and [anchor.target for anchor in anchors] == [ROOM]:
        return f"{'not ' if relation.negated else ''}in the {kind}"
    if anchors:
        article = {"with": "a", "most": "", "fewest": ""}.get(kind, "the")
        words = f"{_BEFORE_ANCHOR.get(kind, kind)} {joined([noun_phrase(anchor, article) for anchor in anchors])}"
    else:
        words = f"from {_COUNTED_FROM.get(kind, f'the {kind}')}" if rank > 1 else _ALONE.get(kind, kind)
    distance = "" if low is None else f"about {low:g} m" if low == high else f"over {low:g} m"
    if high is not None and low != high:
        distance += f"{' but' if distance else ''} within {high:g} m"
        words = words.replace("from", "of", 1) if kind == "distance" else words
    return " ".join(
        f"{'not' if relation.negated else ''} {ordinal(rank) if rank > 1 else ''} {distance} {words}".split()
    )


def predicate(phrase: str, is_plural: bool = False, is_denied: bool = False) -> str:
    """Give a phrase its verb: "is beside the sofa", "has a lamp", "does not look like a red crate"."""
    first, _, rest = phrase.partition(" ")
    if first in ("not", "without"):
        return predicate(rest if first == "not" else f"with {rest}", is_plural, not is_denied)
    if first not in ("with", "looks"):
        return f"{'are' if is_plural else 'is'} {'not ' if is_denied else ''}{phrase}"
    bare, inflected = ("have", "has") if first == "with" else ("look", "looks")
    return (
        f"{'do' if is_plural else 'does'} not {bare} {rest}"
        if is_denied
        else f"{bare if is_plural else inflected} {rest}"
    )
