"""Which mentions of a text mean the same thing."""

from __future__ import annotations

from cityvg_ros.language.links import BACKDROPS, HAVING, UNNAMED, Link, points_back, same_kind
from cityvg_ros.language.phrases import Phrase
from cityvg_ros.language.tree import Query
from cityvg_ros.language.words import lexicon
from cityvg_ros.scene.vocabulary import ANYTHING


def resolve(target: Phrase, mentions: list[Phrase], links: list[Link]) -> list[Phrase]:
    """Join the mentions of each thing. Returns those that the target is said not to be."""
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
    """What "it" is in "the bed with a man in a hat on it". The link passes from the hat to the man."""
    chain = [link]
    while parent := next((k for k in links if chain[-1].owner in k.anchors and k not in chain), None):
        chain.append(parent)
        if parent.type in HAVING:
            link.owner = chain[-2].owner
            return parent.owner
    return chain[1].owner if len(chain) > 1 else None
