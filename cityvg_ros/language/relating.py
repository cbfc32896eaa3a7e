"""The words that open a relation: "next to", "facing", and "of", "from" and "to"."""

from __future__ import annotations

from cityvg_ros.language.anchoring import anchor
from cityvg_ros.language.cursor import Cursor
from cityvg_ros.language.links import Link, same_kind
from cityvg_ros.language.phrases import Phrase
from cityvg_ros.language.tree import COMPASS_POINTS, DISTANCES, GROUP, ROW, Query, Relation
from cityvg_ros.language.words import Word, lexicon, listed

# A second relation word after these only names a part of the anchor: "above the left end of the sofa".
_OUTRANKING = (*DISTANCES, "between", "above", "below", "across", "most", "fewest")


def viewpoint(at: Cursor, word: Word) -> None:
    """ "The chair facing the window" says where the chair looks, not the speaker."""
    in_viewpoint = at.closed and at.closed.is_viewpoint
    of_thing = at.previous in ("thing", "copula") and at.has_subject and not in_viewpoint
    at.close()
    if of_thing and word.text.split()[0] in ("facing", "standing", "stand"):
        turned = word.value in ("facing", "back_to") and word.text.startswith("facing")
        at.negated ^= word.value == "back_to"
        place = {"in": "inside", "on": "on", "of": "front"}.get(word.text.split()[-1], "beside")
        relation(at, Word("relation", "faces" if turned else place, word.text))
    else:
        at.open = Link(at.subject, word.value, word.text)


def relation(at: Cursor, word: Word) -> None:
    held = at.open
    if held and word.tag != "distance" and (held.is_viewpoint or held.type in _OUTRANKING):
        held.inner = word.value
        return
    if word.value.startswith("own_") and word.text.startswith("own") and at.is_possessor():
        assert at.closed
        at.closed.type = word.value  # "on the van's own left"
        return
    if at.previous == "from" and at.ranked and word.value in lexicon()["sides"]:  # "from the east end of"
        ranked = at.ranked
        at.describe(ranked, Phrase("place", Query("", relations=[Relation(word.value)]), word.text), False)
        at.open = Link(ranked, "on", "end of")
        return
    if word.value == "near" and at.closed and at.closed.type == "standing_at" and "toward" in word.text:
        at.open = Link(at.subject, "facing", word.text)
        return
    side = at.links[-1] if at.links and at.previous == "place" else None
    if side and side.type in COMPASS_POINTS and not side.anchors and word.text in ("side of", "end of", "edge of"):
        at.open = at.links.pop()  # "the north-east side of"
        return
    if _names_a_part(at, word):
        at.unused.append(word.text)
        return
    if at.role == "placing" and at.has_subject:  # "put my coat on the chair"
        at.subject.role = "placing"
        at.begin_clause("command")
        return
    is_verb = word.text.startswith(("has", "have")) and at.previous != "relative"
    is_whole = word.text.endswith((" side", " sides", " other", "nearby"))  # "a car on one side" needs no anchor
    owner = held.owner if held else at.focus if is_verb else at.owner(word.value, is_whole or "its " in word.text)
    link = Link(owner, word.value, word.text, metres=word.metres)
    link.negated, at.negated = at.negated or bool(held and held.negated), False
    if held and held.type == "distance":  # "20 m north of"
        link.metres = held.metres
        link.type = "distance" if link.type in (*DISTANCES, "near", "beside") else link.type
    link.close = word.value in COMPASS_POINTS and any(
        i.tag == "filler" and i.text in listed("closeness") for i in at.behind
    )
    at.open = link
    if word.text.split()[0] in ("its", "their") or word.text.startswith("on its"):
        anchor(at, Phrase("pronoun", text="it"))
    elif is_whole and word.text != "nearby":
        at.close()


def _names_a_part(at: Cursor, word: Word) -> bool:
    """ "The left side of a house" at the start of a sentence is about the house."""
    starts = not at.has_subject and at.previous in ("stop", "comma") and at.last is None
    return starts and word.text.endswith(("side of", "end of")) and not at.open


def link_word(at: Cursor, word: Word) -> None:
    """ "Of", "from" and "to" mean what the words around them make them."""
    after, last = at.next(), at.last or at.subject
    if word.text == "from" and at.open and at.open.type == "facing":  # "as you look from the gate"
        at.open.type = "standing_at"
    carried = at.subject.role == "command" and at.subject.text.startswith(("this ", "these ", "my "))
    if word.text == "to" and carried and after.tag == "thing":  # "take these drinks over to the table"
        at.subject.role = "placing"
        at.begin_clause("command")
    if at.open or not isinstance(after, Phrase):
        return
    ranking = next(
        (k for k in reversed(at.links) if k.type in DISTANCES and not k.anchors and k.owner in (last, at.focus)),
        None,
    )
    if word.text in ("from", "to") and ranking and after.tag in ("thing", "pronoun"):
        at.links.remove(ranking)  # "the closest chair to the door"
        at.open = ranking
    elif word.text == "to" and after.tag == "thing" and at.closed and at.closed.type == "standing_at":
        at.open = Link(at.subject, "facing", word.text)
    elif word.text == "to" and after.tag == "thing" and at.has_subject and _ends_in_side(at):
        at.open = Link(last, "beside", word.text)  # "to the van's left"
    elif word.text == "from" and (after.tag == "thing" or after.text == "it"):
        if at.closed and at.closed.type == "across":  # "across the street from the bank"
            at.open = Link(at.closed.owner, "across", word.text, negated=at.closed.negated)
            at.closed.type = "near"
        elif at.ranked:
            at.open = Link(at.ranked, "farthest" if at.ranked.query.rank < 0 else "closest", word.text)
        elif not at.has_subject or (at.closed and at.closed.is_viewpoint):
            at.open = Link(at.subject, "standing_at", word.text)
        else:
            at.open = Link(last, "near", word.text)
    elif word.text == "of" and at.previous in ("thing", "pronoun", "quality"):
        _of(at, last, after)


def _ends_in_side(at: Cursor) -> bool:
    following = at.ahead[1:2]
    return any(item.text.startswith("own ") or (isinstance(item, Phrase) and item.head == "side") for item in following)


def _of(at: Cursor, last: Phrase, after: Phrase) -> None:
    if last.query.target in (ROW, GROUP):
        at.open = Link(last, "with", "of")
    elif last.head == "neighbour":  # "the left neighbour of the van"
        sides = last.query.relations
        at.open = Link(last, sides.pop().type if sides else "beside", last.text)
    elif after.tag == "thing" and (last.tag != "thing" or (after.query.plural and same_kind(last.query, after.query))):
        at.open = Link(last, "among", "of")  # "the smaller of the two boxes"
    elif after.tag == "thing":
        whole = after.determiner == "definite" or after.query.named or last.head == "part"
        at.open = Link(last, "near" if whole else "with", "of")
