"""Builds the query tree from the target outward, and supplies what the text leaves unsaid."""

from __future__ import annotations

from dataclasses import replace

from cityvg_ros.language.rules.anchors import HAVING, Link
from cityvg_ros.language.rules.noun_phrases import Phrase
from cityvg_ros.language.tree import DISTANCES, GROUP, ROW, SPEAKER, Query, Relation
from cityvg_ros.language.words import DETERMINERS, Word, lexicon, listed

_STARTS = ("standing_at", "closest", "along")  # may name the thing that steps are counted from


def complete_links(target: Phrase, mentions: list[Phrase], links: list[Link]) -> list[Link]:
    """Return the links with the anchors that the text implies, and without those that repeat another."""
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
        _drop_redundant(link, links)
    return links


def _supply_anchor(link: Link, target: Phrase, things: list[Phrase], links: list[Link]) -> list[Link]:
    """Give a link the anchor that the text implies. Return the links that this uses up."""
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


def _drop_redundant(link: Link, links: list[Link]) -> None:
    """Drop one of two links between the same things: "with" in "with a lamp on it", "in" in "with no cars in it"."""
    pair = {link.owner.entity, link.anchors[0].entity}
    for other in links if link in links else ():
        if other is not link and other.anchors and {other.owner.entity, other.anchors[0].entity} == pair:
            adds = link.type == "with" and link.text != "of" and other.type != "inside"
            other.negated |= link.negated
            links.remove(link if adds else other)
            return


def _narrows(said: Query, noun: Query) -> bool:
    return said.target.endswith(" " + noun.target)


class TreeBuilder:
    """Builds the tree from the target outward. A link that points at a thing is read backwards."""

    def __init__(self, target: Phrase, mentions: list[Phrase], links: list[Link]) -> None:
        self._target, self._mentions = target, [target, *(m for m in mentions if m is not target)]
        self._built: dict[Phrase, Query] = {}
        self._unused: list[str] = []
        self._links = complete_links(target, mentions, links)

    def build(self, thing: Phrase) -> Query:
        entity = thing.entity
        if entity in self._built:
            return self._built[entity]
        query, self._built[entity] = self._describe(thing), self._describe(thing)  # bare, for those that it leads to
        is_root = entity is self._target.entity
        links = [link for link in self._links if self._touches(link, entity, is_root)]
        self._links = [link for link in self._links if link not in links]
        for link in links:
            if relation := self._relation(link, entity, is_root):
                query.relations.append(relation)
                if link.close and not link.negated:
                    query.relations.append(Relation("near", relation.anchors))
        groups = [a for r in query.relations if r.type == "inside" for a in r.anchors if a.target in (ROW, GROUP)]
        if is_root and query.count > 1 and not groups:  # "the left one of the three chairs"
            query.relations.append(Relation("inside", [Query(GROUP, count=query.count)]))
        elif is_root and groups and groups[0].count < 2:  # "seven cars stand in one row"
            groups[0].count = query.count if query.count > 1 else 0
        if query.rank < 0:
            query.rank = -query.rank
            if all(r.anchors and r.type not in DISTANCES for r in query.relations):
                query.relations.append(Relation("end"))
        if is_root:
            query.count, query.plural = 0, thing.query.plural
        query.ranks_alike &= query.rank > 1 or any(not relation.anchors for relation in query.relations)
        self._built[entity] = query
        return query

    def _describe(self, thing: Phrase) -> Query:
        """Merge all that the mentions of a thing say about it, apart from links."""
        mentions = [m for m in self._mentions if m.entity is thing.entity] or [thing]
        noun = min(
            (m.query for m in mentions),
            key=lambda said: (not said.named, not said.target, not _narrows(said, thing.query)),
        )
        query = Query(noun.target or self._target.query.target, plural=noun.plural, named=noun.named)
        for mention in mentions:
            said = mention.query
            attributes = said.attributes
            if mention.role == "synonym" and mention is not self._target and mention.head == "unknown":
                attributes = [*attributes, said.target]  # "it is opaque"
            elif mention.tag == "thing" and mention.role == "synonym" and said.target != query.target:
                self._unused.append(said.target)
            query.attributes += [word for word in dict.fromkeys(attributes) if word not in query.attributes]
            query.relations += [r for r in said.relations if r.type not in [known.type for known in query.relations]]
            query.count, query.ranks_alike = query.count or said.count, query.ranks_alike or said.ranks_alike
            query.ranks_alike |= said.plural and bool(said.attributes)  # "of the red cars, the second"
            query.rank = said.rank if said.rank != 1 else query.rank
        return query

    def _touches(self, link: Link, entity: Phrase, is_root: bool) -> bool:
        if link.is_viewpoint:
            return is_root
        pointed_at = any(anchor.entity is entity for anchor in link.anchors)
        # A thing that the target points at as well is reached from the target.
        return link.owner.entity is entity or (pointed_at and link.owner.entity not in self._built)

    def _relation(self, link: Link, entity: Phrase, is_root: bool) -> Relation | None:
        kind, anchors, negated = link.type, link.anchors, link.negated
        if link.owner.entity is not entity and not link.is_viewpoint:
            owner = self._describe(link.owner)
            kind, anchors, negated = lexicon()["inverses"].get(kind, ""), [link.owner], negated or link.owner.negated
            if link.owner.head == "unknown" and link.owner.role == "anchor":  # "I have an errand at the bank"
                kind = ""
            elif owner.target in (ROW, GROUP) and link.type == "with":
                kind = "inside"
            elif link.text.startswith(("on either", "on both", "on each")):
                kind = "between"
        alone = kind in (*lexicon()["sides"], *DISTANCES)
        back = any(a.entity is entity or a.entity is self._target.entity for a in anchors)
        if link.metres != (None, None) and not anchors:  # "three metres to the left"
            return Relation(kind or link.type, [Query(SPEAKER)], negated, *link.metres)
        if not kind or back or not (anchors or alone):
            self._unused.append(" ".join([link.text, *(anchor.text for anchor in link.anchors)]))
            return None
        return Relation(kind, [self.build(anchor) for anchor in anchors], negated, *link.metres)

    def exclude(self, query: Query, mention: Phrase) -> None:
        """Add to a query what it is said not to be: "not the one by the door" becomes "not by the door"."""
        other = self.build(mention)
        if other.named:
            query.relations += [Relation("except", [replace(other, relations=[])]), *other.relations]
            return
        for relation in other.relations[:1]:
            relation.negated = not relation.negated
            query.relations.append(relation)
        if not other.relations:
            query.attributes += [f"not {word}" for word in other.attributes]
            self._unused += [] if other.attributes else [f"not {mention.text}"]

    def unused(self) -> list[str]:
        loose = [m for m in self._mentions if m.tag == "thing" and m.entity not in self._built]
        return self._unused + [" ".join([*m.query.attributes, m.query.target]) for m in loose]


_LEADING = ("command", "filler", *DETERMINERS, "copula", "link")
_QUALITIES = ("color", "adjective")
_HEADS = ("noun", "part", "container")  # an unknown word before "of" has been tagged as a container


def split_part(words: list[Word]) -> tuple[Query, list[Word]] | None:
    """Split "open the dark handle of the door by the sofa" into a dark handle and the words for the door."""
    at = next((i for i, word in enumerate(words[:-2]) if word.text == "of"), 0)
    if not at or words[at + 1].tag not in DETERMINERS:
        return None
    *before, head = words[:at]
    if head.tag not in _HEADS or head.text in listed("places") or not before:
        return None
    if any(word.tag not in (*_LEADING, *_QUALITIES) and word.text not in ("i", "me", "you") for word in before):
        return None
    return Query(head.value, [word.value for word in before if word.tag in _QUALITIES]), words[at + 1 :]
