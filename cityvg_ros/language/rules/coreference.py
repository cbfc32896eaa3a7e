"""Resolves which mentions of a text mean the same thing, and chooses the target among those things."""

from __future__ import annotations

from cityvg_ros.errors import InputError
from cityvg_ros.language.rules.anchors import BACKDROPS, HAVING, UNNAMED, Link, points_back, same_kind
from cityvg_ros.language.rules.noun_phrases import Phrase
from cityvg_ros.language.tree import GROUP, ROOFS, ROW, SPEAKER, Query
from cityvg_ros.language.words import grouped, lexicon
from cityvg_ros.scene.model.vocabulary import ANYTHING


def resolve_coreference(target: Phrase, mentions: list[Phrase], links: list[Link]) -> list[Phrase]:
    """Join the mentions of each thing. Return those that the target is said not to be."""
    for among in (link for link in links if link.type == "among"):
        among.anchors[0].equate(among.owner)
    excluded = []
    for index, mention in enumerate(mentions):
        link, seen = next((link for link in links if mention in link.anchors), None), mentions[:index]
        is_alike = mention.text == "one" or (mention.tag == "thing" and same_kind(mention.query, target.query))
        if mention.negated and mention.query.named and mention is not target and not link:  # "that is not Oak Hall"
            mention.same = None
            excluded.append(mention)
        elif mention.negated and is_alike and mention.entity is not target.entity:
            excluded.append(mention)
        elif link and link.type != "among":
            _resolve_anchor(mention, link, target, seen, links)
        elif mention.entity.possessed and mention.tag == "thing":  # "its neighbours are red cars"
            mention.entity.query.target = mention.query.target
        elif mention.tag == "thing" and mention.role != "synonym" and not points_back(mention, links):
            _resolve_subject(mention, target, seen, links)
    named = {mention.entity for mention in [target, *mentions] if mention.tag == "thing"}
    for mention in mentions:
        if mention.entity not in named and mention not in excluded and mention.role not in ("anchor", "viewpoint"):
            mention.equate(target)  # "it", or no subject at all
    return excluded


def _resolve_subject(mention: Phrase, target: Phrase, seen: list[Phrase], links: list[Link]) -> None:
    before = target not in seen
    is_new = mention.other if before else mention.determiner != "definite" and mention.role == "subject"
    # In "find the van, then the car next to it", what comes first is only a stepping stone.
    leads_on = any(k.owner.stepped for k in links) or points_back(
        target, links, "them" if mention.query.plural else "it"
    )
    if (before and leads_on) or mention.stepped:
        return
    if _agrees(mention, target) and not is_new and not mention.negated:
        mention.equate(target)
    elif earlier := _earlier(mention, seen):
        mention.equate(earlier)


def _resolve_anchor(mention: Phrase, link: Link, target: Phrase, seen: list[Phrase], links: list[Link]) -> None:
    owner = link.owner.entity
    # A remark on another thing: "a lamp stands on it".
    is_aside = owner is not target.entity and link.owner.role not in ("anchor", "viewpoint") and not link.is_viewpoint
    is_aside &= any(other.tag == "thing" and other.entity is owner for other in seen)
    if mention.tag == "thing":
        repeats = is_aside and mention is not target and not mention.possessed and mention.query.target not in BACKDROPS
        if repeats and (earlier := _earlier(mention, [*seen, target])):
            mention.equate(target if _agrees(mention, target) else earlier)
    elif mention.text not in ("it", "itself", "this", "them"):  # "another", "the red one"
        mention.query.target = ANYTHING if mention.text in UNNAMED else target.query.target
        if mention.head == "neighbour" and link.type == "with":
            link.type = "between" if mention.query.plural else "beside"
    elif (holder := _holder(link, links)) or is_aside:
        mention.equate(holder or target)
    elif link.is_viewpoint:
        mention.query = Query(target.query.target, plural=True)
    else:
        leading = seen[: seen.index(target)] if target in seen else seen
        others = [m for m in seen if m.tag == "thing" and m.entity not in (target.entity, owner)]
        others = [m for m in others if m.role != "anchor" or (m.query.named and m in leading)]
        mention.equate(others[-1] if others else target)


def _agrees(a: Phrase, b: Phrase) -> bool:
    colors = [{word for word in p.query.attributes if word in lexicon()["colors"]} for p in (a, b)]
    return same_kind(a.query, b.query) and bool(not all(colors) or colors[0] & colors[1])


def _earlier(mention: Phrase, seen: list[Phrase]) -> Phrase | None:
    if mention.determiner != "definite" or mention.other:
        return None
    return next((o for o in reversed(seen) if o.query.target == mention.query.target and _agrees(o, mention)), None)


def _holder(link: Link, links: list[Link]) -> Phrase | None:
    """Find what "it" is in "the bed with a man in a hat on it", and pass the link from the hat to the man."""
    chain = [link]
    while parent := next((k for k in links if chain[-1].owner in k.anchors and k not in chain), None):
        chain.append(parent)
        if parent.type in HAVING:
            link.owner = chain[-2].owner
            return parent.owner
    return chain[1].owner if len(chain) > 1 else None


# The points that a mention's role, and the tag of its noun, add to its score as the target.
_ROLES = {"choice": 5, "command": 3, "predicate": 2.5, "subject": 2, "synonym": 0, "viewpoint": -1, "anchor": -2}
_ROLES |= {"placing": -3}
_HEADS = {"noun": 2.5, "name": 1.5, "part": -3, "group": -4, "room": -5}
_UNKNOWN_HEAD = {"definite": 0, "indefinite": -1.5, "": -3}  # by its determiner
_IN_PASSING = ("anchor", "viewpoint")


def choose_target(mentions: list[Phrase], links: list[Link]) -> Phrase:
    """Choose the thing that is asked for or talked about, rather than used to place another."""
    things = [mention for mention in mentions if mention.tag == "thing" and mention.query.target != SPEAKER]
    if not things:
        linked = [link.owner for link in links if link.anchors]
        if any(each.text in UNNAMED and (each.query.attributes or each in linked) for each in mentions):
            return Phrase("thing", Query(ANYTHING))  # "the tallest object", "the thing closest to me"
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
    """Score a mention as the target: points for its role and its noun, and for each cue that holds."""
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
    # A part that is the only topic, and of nothing, is a thing itself: "the frame on the desk".
    is_alone = sum(other not in _IN_PASSING for other in roles.values()) == 1 and not pointing
    is_alone &= thing.head == "part" and all(link.text != "of" for link in links if link.owner is thing)
    noun = _HEADS["noun"] if (query.target in ROOFS or is_alone) and role not in _IN_PASSING and not before else noun
    return float(_ROLES[role] + noun + sum(weight for weight, holds in cues if holds))


def _role(thing: Phrase, links: list[Link]) -> str:
    """Return a thing's role. In "the smaller of the boxes" or "the row of houses", it is that of the first words."""
    link = next((link for link in links if thing in link.anchors and link.text == "of"), None)
    if link and (link.type == "among" or link.owner.query.target in (ROW, GROUP)):
        return link.owner.role or "subject"
    return thing.role
