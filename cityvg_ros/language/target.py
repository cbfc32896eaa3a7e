"""Which of a text's things is asked for."""

from __future__ import annotations

from cityvg_ros.errors import InputError
from cityvg_ros.language.links import BACKDROPS, UNNAMED, Link, points_back, same_kind
from cityvg_ros.language.phrases import Phrase
from cityvg_ros.language.tree import GROUP, ROOFS, ROW, SPEAKER, Query
from cityvg_ros.language.words import grouped
from cityvg_ros.scene.vocabulary import ANYTHING

# How much a mention's role, and the tag of its noun, speak for it being the target.
_ROLES = {"choice": 5, "command": 3, "predicate": 2.5, "subject": 2, "synonym": 0, "viewpoint": -1, "anchor": -2}
_ROLES |= {"placing": -3}
_HEADS = {"noun": 2.5, "name": 1.5, "part": -3, "group": -4, "room": -5}
_UNKNOWN_HEAD = {"definite": 0, "indefinite": -1.5, "": -3}  # by its determiner
_IN_PASSING = ("anchor", "viewpoint")


def choose_target(mentions: list[Phrase], links: list[Link]) -> Phrase:
    """The thing that is asked for or talked about, rather than used to place another."""
    things = [mention for mention in mentions if mention.tag == "thing" and mention.query.target != SPEAKER]
    if not things:
        raise InputError("the query names no object")
    roles = {thing: _role(thing, links) for thing in things}
    free = [mention for mention in mentions if mention.role not in _IN_PASSING]
    picks_one = any(mention.text == "one" for mention in free)
    best = max(things, key=lambda thing: _score(thing, roles, links, picks_one))
    if best.text.startswith("my "):  # "a van is next to my grey car; where is my car?"
        best = next(thing for thing in things if thing.text.startswith("my ") and same_kind(thing.query, best.query))
    heads, is_anchor = {mention.head for mention in free}, roles[best] == "anchor"
    if is_anchor and not best.stressed and any(mention.text in UNNAMED for mention in free):
        return Phrase("thing", Query(ANYTHING))  # in "the thing under the table", the table is not asked for
    # These only lend their noun: "the neighbour of the red car"; "not the red chair, the blue one".
    if "step" in heads or (is_anchor and "neighbour" in heads) or best.negated:
        return Phrase("thing", Query(best.query.target))
    if roles[best] == "viewpoint":  # "facing the beds, the left one"
        return Phrase("thing", Query(best.query.target, list(best.query.attributes)))
    return best


def _score(thing: Phrase, roles: dict[Phrase, str], links: list[Link], picks_one: bool) -> float:
    role, query, before = roles[thing], thing.query, list(roles)[: list(roles).index(thing)]
    topics = [roles[other] for other in before if roles[other] not in _IN_PASSING]
    is_topic = role not in _IN_PASSING or thing.text.startswith("this ")
    pointing = [other for other in roles if points_back(other, links)]
    cues = [
        (-0.8 * len(topics) - 0.05 * len(before), True),
        (2 if topics else 1, is_topic and thing.stressed),
        (3, is_topic and role == "anchor"),  # "there is a plant next to this cabinet"
        # "There are two doors. It is the door on the left."
        (2, is_topic and role != "subject" and any(o.query.plural and same_kind(o.query, query) for o in before)),
        (2, role in ("command", "choice") and "command" in topics and thing in pointing),  # "and find the car by it"
        (-2.5, query.named and role != "synonym" and len(roles) > 1 and bool(pointing)),  # a name needs no more words
        (2, thing.stepped and role != "subject"),
        (8, points_back(thing, [link for link in links if link.type == "between"], "them")),
        (7, picks_one and thing.text.startswith("each ")),
        (1.5, picks_one and query.plural),  # "the one on the left" takes its noun from several
        (-8, thing.negated),
        (-2, thing.possessed or (query.target in BACKDROPS and query.target != "ground")),
    ]
    is_described = not before and any(
        word in grouped("measures") or word in grouped("colors") for word in thing.text.split()
    )
    noun = _HEADS.get(thing.head, _UNKNOWN_HEAD["definite" if is_described else thing.determiner])
    noun = _HEADS["noun"] if query.target in ROOFS and role not in _IN_PASSING and not before else noun
    return float(_ROLES[role] + noun + sum(weight for weight, holds in cues if holds))


def _role(thing: Phrase, links: list[Link]) -> str:
    """The things of "the smaller of the boxes" and "the row of houses" take the role of the words before "of"."""
    link = next((link for link in links if thing in link.anchors and link.text == "of"), None)
    if link and (link.type == "among" or link.owner.query.target in (ROW, GROUP)):
        return link.owner.role or "subject"
    return thing.role
