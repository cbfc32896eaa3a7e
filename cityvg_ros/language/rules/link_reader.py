"""Reads phrases and words in order, and links each relation to what it describes and to its anchors."""

from __future__ import annotations

from cityvg_ros.language.rules.anchors import Cursor, Link, anchor, same_kind
from cityvg_ros.language.rules.noun_phrases import Phrase
from cityvg_ros.language.tree import COMPASS_POINTS, DISTANCES, GROUP, ROW, SPEAKER, Query, Relation
from cityvg_ros.language.words import Word, lexicon, listed
from cityvg_ros.scene.model.vocabulary import ANYTHING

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


def read(items: list[Word | Phrase]) -> Cursor:
    """The cursor at the end has every mention with its role, and every link between them."""
    at = Cursor()
    for index, item in enumerate(items):
        at.behind, at.ahead = items[max(index - 3, 0) : index], items[index + 1 :]
        if isinstance(item, Word):
            _word(at, item)
        else:
            _phrase(at, item)
        if item.tag not in ("filler", "definite", "indefinite", "negation", "container") and item.text != "to":
            at.previous = item.text if item.tag in ("link", "break") else item.tag
    at.close()
    return at


def _word(at: Cursor, word: Word) -> None:
    if word.tag == "verb":
        at.guesses[word.text] = word.value
        word = Word("relation" if word.value == "near" else "command", word.value, word.text)
    if word.tag == "negation":
        _negation(at, word)
    elif word.text in ("me", "us") and at.open:
        anchor(at, Phrase("thing", Query(SPEAKER), word.text))
    elif word.tag == "link":
        link_word(at, word)
    elif word.tag == "viewpoint":
        viewpoint(at, word)
    elif word.tag in ("relation", "distance"):
        relation(at, word)
    elif word.tag in ("stop", "choice", "command", "placing"):
        _end_clause(at, word)
    elif word.tag == "copula":
        _copula(at)
    elif word.tag in ("comma", "break"):
        at.close()
        if at.has_subject and _is_inverted(at):
            at.begin_clause()


def _is_inverted(at: Cursor) -> bool:
    """Whether a clause such as "on its left is a lamp" comes next."""
    for index, item in enumerate(at.ahead):
        if item.tag == "copula":
            return (
                index > 0 and any(i.tag in ("relation", "place") for i in at.ahead[:index]) and _is_new(at, index + 1)
            )
        if item.tag not in ("relation", "place", "filler", "definite", "link") and item.text != "it":
            break
    return False


def _is_new(at: Cursor, index: int) -> bool:
    after = next((item for item in at.ahead[index:] if item.tag != "filler"), None)
    return isinstance(after, Phrase) and after.tag == "thing" and after.determiner != "definite"


def _negation(at: Cursor, word: Word) -> None:
    if word.text == "without":
        relation(at, Word("relation", "with", word.text))
    if at.open:
        at.open.negated = True  # "with no arms"
    elif word.text == "no" and at.has_subject and at.previous in ("and", "but", "comma", "relative"):
        at.open = Link(at.subject, "with", word.text, negated=True)  # "has a book but no lamp"
    else:
        at.negated = True
    if word.text == "nothing":
        _phrase(at, Phrase("thing", Query(ANYTHING), word.text))


def _end_clause(at: Cursor, word: Word) -> None:
    at.close()
    if word.tag == "choice" and at.has_subject and not isinstance(at.next(), Phrase):
        at.subject.stressed = True  # "the desk you want"
    elif word.tag == "stop" or at.has_subject:
        at.begin_clause("subject" if word.tag == "stop" else word.tag)
    else:
        at.role, at.last = word.tag, None


def _copula(at: Cursor) -> None:
    if at.open and at.open.is_viewpoint:
        return
    at.close()
    if at.previous == "relative" and at.last and at.has_subject:
        at.focus = at.closed.owner if at.closed and at.last.query.named else at.last  # a name needs no more words
    else:
        at.focus, at.last, at.closed = at.subject, None, None


def _phrase(at: Cursor, phrase: Phrase) -> None:
    if phrase.ranked:
        at.ranked = phrase
    zone = next((zone for zone in lexicon()["zones"] if phrase.head == "room" and phrase.text.endswith(zone)), "")
    if zone and not (at.open and {at.open.type, at.open.inner} & {*lexicon()["sides"]}):
        phrase.tag, phrase.query = "thing", Query(zone)
    if phrase.tag in ("thing", "pronoun"):
        rankings = [r for r in phrase.query.relations if r.type in DISTANCES]
        at.links += [Link(phrase, r.type, r.type) for r in rankings]
        phrase.query.relations = [r for r in phrase.query.relations if r not in rankings]
    if _counts_steps(at, phrase):
        if not at.has_subject:  # "find the van and go two cars to the right"
            at.role, noun = "choice", phrase.query.target
            _free(at, Phrase("thing" if noun else "pronoun", Query(noun), noun or "one", "noun" if noun else "step"))
        at.focus.query.rank, at.focus.stepped = phrase.query.count, True
        at.ranked = at.last = at.focus
    elif at.open and not _starts_clause(at, phrase, at.open):
        anchor(at, phrase)
    elif phrase.text == "there" and at.has_subject and at.next().tag == "copula":
        at.begin_clause()
    elif phrase.tag == "place" and phrase.query.relations and not phrase.determiner and at.is_possessor():
        assert at.closed
        sides, closed = phrase.query.relations, at.closed  # "at the lawn's north corner"
        closed.type = sides[-1].type
        at.links += [Link(closed.owner, side.type, phrase.text) for side in sides[:-1]]
    elif phrase.tag in ("place", "quality"):
        at.describe(_described(at, phrase), phrase, at.negated)
        at.negated = False
    elif at.closed and _continues_list(at, phrase, at.closed):
        closed = at.closed
        pair = closed.type in ("between", "middle", "corner") and len(closed.anchors) == 1
        at.open = closed if pair else Link(closed.owner, closed.type, closed.text, negated=closed.negated)
        at.open.negated |= at.negated
        at.negated = False
        anchor(at, phrase)
    else:
        at.close()
        _free(at, phrase)


def _counts_steps(at: Cursor, phrase: Phrase) -> bool:
    """ "The car two spaces to the left of the van", "go two cars to the right", "two along from the van"."""
    if at.open or not phrase.query.count or phrase.determiner or phrase.query.attributes:
        return False
    ahead = next((i for i in at.ahead if i.tag not in ("filler", "definite") and i.text != "to"), None)
    placed = ahead is not None and (ahead.tag in ("relation", "place") or ahead.text == "from")
    if at.has_subject:
        repeats = same_kind(phrase.query, at.subject.query) and at.previous not in ("and", "comma")
    else:
        repeats = at.previous != "copula" and any(mention.tag == "thing" for mention in at.mentions)
    return phrase.head == "step" or (placed and (repeats or phrase.tag == "quality"))


def _starts_clause(at: Cursor, phrase: Phrase, link: Link) -> bool:
    """In "when you enter it is on the left", "it" is no anchor."""
    return link.is_viewpoint and phrase.tag == "pronoun" and at.next().tag == "copula"


def _described(at: Cursor, phrase: Phrase) -> Phrase:
    if phrase.tag == "quality":
        if phrase.ranked and at.previous == "thing" and at.last and not at.closed:
            return at.last
        return at.focus if at.previous != "comma" else at.subject
    if at.ranked and at.previous == "from":
        return at.ranked
    return at.owner("left")


def _continues_list(at: Cursor, phrase: Phrase, link: Link) -> bool:
    """Whether "and" adds an anchor ("near the desk and the bed") rather than starting a clause."""
    if link.is_viewpoint or link.type == "among" or not (at.previous in ("and", "or") or at.negated):
        return False
    if phrase.tag != "thing" and not (phrase.text == "one" and not at.negated) and not phrase.other:
        return False
    if link.type in ("between", "middle") and len(link.anchors) == 1 and at.previous == "and":
        return True
    is_subject = phrase.determiner == "definite" and same_kind(phrase.query, at.subject.query)
    return at.next().tag != "copula" and not (is_subject and not phrase.other)


def _free(at: Cursor, phrase: Phrase) -> None:
    """A thing that is no anchor: a subject, or what a subject is said to be."""
    subject = at.subject
    phrase.role, phrase.negated = "choice" if phrase.asked else at.role, at.negated
    at.mentions.append(phrase)
    if phrase.text in ("someone", "somebody") and phrase.role == "subject":  # "I am meeting someone at the gate"
        phrase.head, phrase.role = "unknown", "anchor"
    if phrase.possessed:  # "its roof is red"
        at.links.append(Link(subject if at.has_subject else at.gap(), "with", "its", [phrase]))
        phrase.role, at.subject, at.focus, at.last, at.closed = "anchor", phrase, phrase, phrase, None
        return
    renames = at.previous == "comma" and subject.head == "unknown" and at.last is subject  # "the fern, the plant"
    if renames and phrase.head == "noun" and phrase.determiner:
        phrase.role, subject.role = subject.role, "synonym"
        subject.equate(phrase)
        at.subject = at.focus = at.last = phrase
        return
    if at.has_subject and at.previous == "copula" and not at.negated:
        if phrase.tag == "pronoun" or subject.tag == "pronoun" or same_kind(subject.query, phrase.query):
            phrase.role = "predicate" if at.role == "subject" else at.role
            phrase.equate(subject)
        else:  # "the door is a clear rectangle", "it is opaque"
            phrase.role = "synonym"
            phrase.equate(subject)
        at.last, at.closed = phrase, None
        return
    if at.has_subject:
        phrase.role = "choice" if phrase.asked else "subject"
    else:
        subject.equate(phrase)
    at.subject = at.focus = at.last = phrase
    at.closed, at.negated = None, False
    at.role = at.role if at.role == "placing" else "subject"
