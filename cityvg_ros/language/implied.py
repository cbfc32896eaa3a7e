"""Supplies what a text leaves unsaid, and drops what it says twice."""

from __future__ import annotations

from cityvg_ros.language.links import HAVING, Link
from cityvg_ros.language.phrases import Phrase
from cityvg_ros.language.tree import DISTANCES, ROW, Query
from cityvg_ros.language.words import lexicon

_STARTS = ("standing_at", "closest", "along")  # may name the thing that steps are counted from


def completed(target: Phrase, mentions: list[Phrase], links: list[Link]) -> list[Link]:
    links = [link for link in links if link.type != "among"]
    things = [mention for mention in mentions if mention.tag == "thing"]
    for link in [link for link in links if not link.anchors and link.type not in DISTANCES]:
        spent = _supply_anchor(link, target, things, links)
        links = [other for other in links if other not in spent]
    linked = {anchor.entity for link in links if not link.is_viewpoint for anchor in link.anchors}
    for row in (thing for thing in things if thing.query.target == ROW):  # "go to the north row; it is the second"
        members = {anchor.entity for link in links if link.owner is row for anchor in link.anchors}
        if row.entity not in linked and target.entity not in {row.entity, *members}:
            links.append(Link(target, "inside", "in", [row]))
    for link in [link for link in links if link.type in HAVING and link.anchors]:
        _say_once(link, links)
    return links


def _supply_anchor(link: Link, target: Phrase, things: list[Phrase], links: list[Link]) -> list[Link]:
    """Returns the links that this uses up."""
    owner = link.owner.entity
    holder = next((k.owner for k in links if k.type == "with" and link.owner in k.anchors), None)
    is_aside = owner is not target.entity and not any(a.entity is owner for k in links for a in k.anchors)
    if link.owner.stepped and not is_aside and link.type in lexicon()["sides"]:  # "go two cars to the right"
        starts = [k for k in links if k.anchors and k.type in _STARTS][:1]
        earlier = [thing for thing in things if thing.entity is not owner and thing.role != "anchor"]
        link.anchors += starts[0].anchors if starts else earlier[:1]
        return starts
    if link.type in ("most", "fewest"):  # "count the cars, and go to the car park with the most"
        link.anchors += [thing for thing in things if thing.query.plural][:1]
        return [k for k in links if k.owner in link.anchors and k is not link]
    if link.type == "standing_at":  # "as you enter"
        link.anchors.append(Phrase("thing", Query("door")))
    elif link.type in lexicon()["inverses"] and link.type not in ("middle", "corner", "end") and (holder or is_aside):
        link.anchors.append(holder or target)  # "with a lamp on top", "a lamp is on the left"
    return []


def _say_once(link: Link, links: list[Link]) -> None:
    """In "with a lamp on it", "on" says all that "with" does. In "with no cars in it", "in" adds nothing."""
    pair = {link.owner.entity, link.anchors[0].entity}
    for other in links if link in links else ():
        if other is not link and other.anchors and {other.owner.entity, other.anchors[0].entity} == pair:
            adds = link.type == "with" and link.text != "of" and other.type != "inside"
            other.negated |= link.negated
            links.remove(link if adds else other)
            return
