"""Reads phrases and words in order, and links each relation to what it describes and to its anchors."""

from __future__ import annotations

from cityvg_ros.language.rules.anchors import Cursor, Link, attach_anchor, same_kind
from cityvg_ros.language.rules.noun_phrases import Phrase
from cityvg_ros.language.tree import COMPASS_POINTS, DISTANCES, GROUP, ROOM, ROW, SPEAKER, Query, Relation
from cityvg_ros.language.words import Word, lexicon, listed, singulars, zones
from cityvg_ros.scene.model.vocabulary import ANYTHING

# A second relation word after these only names a part of the anchor: "above the left end of the sofa".
_OUTRANKING = (*DISTANCES, "between", "above", "below", "across", "most", "fewest")


def _viewpoint(cursor: Cursor, word: Word) -> None:
    """Read a viewpoint word. After a thing it describes that: "the chair facing the window"."""
    in_viewpoint = cursor.closed and cursor.closed.is_viewpoint
    of_thing = cursor.previous in ("thing", "copula") and cursor.has_subject and not in_viewpoint
    cursor.close()
    if of_thing and word.text.split()[0] in ("facing", "standing", "stand"):
        turned = word.value in ("facing", "back_to") and word.text.startswith("facing")
        cursor.negated ^= word.value == "back_to"
        place = {"in": "inside", "on": "on", "of": "front"}.get(word.text.split()[-1], "beside")
        _relation(cursor, Word("relation", "faces" if turned else place, word.text))
    else:
        cursor.open = Link(cursor.subject, word.value, word.text)


def _relation(cursor: Cursor, word: Word) -> None:
    held = cursor.open
    if held and word.tag != "distance" and (held.is_viewpoint or held.type in _OUTRANKING):
        held.inner = word.value
        return
    if word.value.startswith("own_") and word.text.startswith("own") and cursor.is_possessor():
        assert cursor.closed
        cursor.closed.type = word.value  # "on the van's own left"
        return
    if cursor.previous == "from" and cursor.ranked and word.value in lexicon()["sides"]:  # "from the east end of"
        ranked = cursor.ranked
        cursor.describe(ranked, Phrase("place", Query("", relations=[Relation(word.value)]), word.text), False)
        cursor.open = Link(ranked, "on", "end of")
        return
    if word.value == "near" and cursor.closed and cursor.closed.type == "standing_at" and "toward" in word.text:
        cursor.open = Link(cursor.subject, "facing", word.text)
        return
    side = cursor.links[-1] if cursor.links and cursor.previous == "place" else None
    if side and side.type in COMPASS_POINTS and not side.anchors and word.text in ("side of", "end of", "edge of"):
        cursor.open = cursor.links.pop()  # "the north-east side of"
        return
    if _names_a_part(cursor, word):
        cursor.unused.append(word.text)
        return
    if cursor.role == "placing" and cursor.has_subject:  # "put my coat on the chair"
        cursor.subject.role = "placing"
        cursor.begin_clause("command")
        return
    is_verb = word.text.startswith(("has", "have")) and cursor.previous != "relative"
    is_whole = word.text.endswith((" side", " sides", " other", "nearby"))  # "a car on one side" needs no anchor
    owner = (
        held.owner if held else cursor.focus if is_verb else cursor.owner(word.value, is_whole or "its " in word.text)
    )
    link = Link(owner, word.value, word.text, metres=word.metres)
    link.negated, cursor.negated = cursor.negated or bool(held and held.negated), False
    if held and held.type == "distance":  # "20 m north of"
        link.metres = held.metres
        link.type = "distance" if link.type in (*DISTANCES, "near", "beside") else link.type
    link.close = word.value in COMPASS_POINTS and any(
        i.tag == "filler" and i.text in listed("closeness") for i in cursor.behind
    )
    cursor.open = link
    if word.text.split()[0] in ("its", "their") or word.text.startswith("on its"):
        attach_anchor(cursor, Phrase("pronoun", text="it"))
    elif is_whole and word.text != "nearby":
        cursor.close()


def _names_a_part(cursor: Cursor, word: Word) -> bool:
    """Whether a sentence starts with a part of its subject, as in "the left side of a house"."""
    starts = not cursor.has_subject and cursor.previous in ("stop", "comma") and cursor.last is None
    return starts and word.text.endswith(("side of", "end of")) and not cursor.open


def _link_word(cursor: Cursor, word: Word) -> None:
    """Read "of", "from" or "to", whose meaning depends on the words around them."""
    after, last = cursor.next(), cursor.last or cursor.subject
    if word.text == "from" and cursor.open and cursor.open.type == "facing":  # "as you look from the gate"
        cursor.open.type = "standing_at"
    carried = cursor.subject.role == "command" and cursor.subject.text.startswith(("this ", "these ", "my "))
    if word.text == "to" and carried and after.tag == "thing":  # "take these drinks over to the table"
        cursor.subject.role = "placing"
        cursor.begin_clause("command")
    if cursor.open or not isinstance(after, Phrase):
        return
    ranking = next(
        (
            k
            for k in reversed(cursor.links)
            if k.type in DISTANCES and not k.anchors and k.owner in (last, cursor.focus)
        ),
        None,
    )
    if word.text in ("from", "to") and ranking and after.tag in ("thing", "pronoun"):
        cursor.links.remove(ranking)  # "the closest chair to the door"
        cursor.open = ranking
    elif word.text == "to" and after.tag == "thing" and cursor.closed and cursor.closed.type == "standing_at":
        cursor.open = Link(cursor.subject, "facing", word.text)
    elif word.text == "to" and after.tag == "thing" and cursor.has_subject and _ends_in_side(cursor):
        cursor.open = Link(last, "beside", word.text)  # "to the van's left"
    elif word.text == "from" and (after.tag == "thing" or after.text == "it"):
        if cursor.closed and cursor.closed.type == "across":  # "across the street from the bank"
            cursor.open = Link(cursor.closed.owner, "across", word.text, negated=cursor.closed.negated)
            cursor.closed.type = "near"
        elif cursor.ranked:
            cursor.open = Link(cursor.ranked, "farthest" if cursor.ranked.query.rank < 0 else "closest", word.text)
        elif not cursor.has_subject or (cursor.closed and cursor.closed.is_viewpoint):
            cursor.open = Link(cursor.subject, "standing_at", word.text)
        else:
            cursor.open = Link(last, "near", word.text)
    elif word.text == "of" and cursor.previous in ("thing", "pronoun", "quality"):
        _of(cursor, last, after)


def _ends_in_side(cursor: Cursor) -> bool:
    following = cursor.ahead[1:2]
    return any(item.text.startswith("own ") or (isinstance(item, Phrase) and item.head == "side") for item in following)


def _of(cursor: Cursor, last: Phrase, after: Phrase) -> None:
    if last.query.target in (ROW, GROUP):
        cursor.open = Link(last, "with", "of")
    elif last.head == "neighbour":  # "the left neighbour of the van"
        sides = last.query.relations
        cursor.open = Link(last, sides.pop().type if sides else "beside", last.text)
    elif after.tag == "thing" and (last.tag != "thing" or (after.query.plural and same_kind(last.query, after.query))):
        cursor.open = Link(last, "among", "of")  # "the smaller of the two boxes"
    elif after.tag == "thing":
        whole = after.determiner == "definite" or after.query.named or last.head == "part"
        cursor.open = Link(last, "near" if whole else "with", "of")


def read_links(items: list[Word | Phrase]) -> Cursor:
    """Pass over a text once. The cursor at the end has every mention with its role, and every link between them."""
    cursor = Cursor()
    for index, item in enumerate(items):
        cursor.behind, cursor.ahead = items[max(index - 3, 0) : index], items[index + 1 :]
        if isinstance(item, Word):
            _word(cursor, item)
        else:
            _phrase(cursor, item)
        if item.tag not in ("filler", "definite", "indefinite", "negation", "container") and item.text != "to":
            cursor.previous = item.text if item.tag in ("link", "break") else item.tag
    cursor.close()
    return cursor


def _word(cursor: Cursor, word: Word) -> None:
    if word.tag == "verb":
        cursor.guesses[word.text] = word.value
        word = Word("relation" if word.value == "near" else "command", word.value, word.text)
    if word.tag == "negation":
        _negation(cursor, word)
    elif word.text in ("me", "us") and cursor.open:
        attach_anchor(cursor, Phrase("thing", Query(SPEAKER), word.text))
    elif word.tag == "link":
        _link_word(cursor, word)
    elif word.tag == "viewpoint":
        _viewpoint(cursor, word)
    elif word.tag in ("relation", "distance"):
        _relation(cursor, word)
    elif word.tag in ("stop", "choice", "command", "placing"):
        _end_clause(cursor, word)
    elif word.tag == "copula":
        _copula(cursor)
    elif word.tag in ("comma", "break"):
        cursor.close()
        if cursor.has_subject and _is_inverted(cursor):
            cursor.begin_clause()


def _is_inverted(cursor: Cursor) -> bool:
    """Whether a clause such as "on its left is a lamp" comes next."""
    for index, item in enumerate(cursor.ahead):
        if item.tag == "copula":
            return (
                index > 0
                and any(i.tag in ("relation", "place") for i in cursor.ahead[:index])
                and _is_new(cursor, index + 1)
            )
        if item.tag not in ("relation", "place", "filler", "definite", "link") and item.text != "it":
            break
    return False


def _is_new(cursor: Cursor, index: int) -> bool:
    after = next((item for item in cursor.ahead[index:] if item.tag != "filler"), None)
    return isinstance(after, Phrase) and after.tag == "thing" and after.determiner != "definite"


def _negation(cursor: Cursor, word: Word) -> None:
    if word.text == "without":
        _relation(cursor, Word("relation", "with", word.text))
    if cursor.open:
        cursor.open.negated = True  # "with no arms"
    elif word.text == "no" and cursor.has_subject and cursor.previous in ("and", "but", "comma", "relative"):
        cursor.open = Link(cursor.subject, "with", word.text, negated=True)  # "has a book but no lamp"
    else:
        cursor.negated = True
    if word.text == "nothing":
        _phrase(cursor, Phrase("thing", Query(ANYTHING), word.text))


def _end_clause(cursor: Cursor, word: Word) -> None:
    cursor.close()
    if word.tag == "choice" and cursor.has_subject and not isinstance(cursor.next(), Phrase):
        cursor.subject.stressed = True  # "the desk you want"
    elif word.tag == "stop" or cursor.has_subject:
        cursor.begin_clause("subject" if word.tag == "stop" else word.tag)
    else:
        cursor.role, cursor.last = word.tag, None


def _copula(cursor: Cursor) -> None:
    if cursor.open and cursor.open.is_viewpoint:
        return
    cursor.close()
    if cursor.previous == "relative" and cursor.last and cursor.has_subject:
        cursor.focus = (
            cursor.closed.owner if cursor.closed and cursor.last.query.named else cursor.last
        )  # a name needs no more words
    else:
        cursor.focus, cursor.last, cursor.closed = cursor.subject, None, None


def _phrase(cursor: Cursor, phrase: Phrase) -> None:
    if phrase.ranked:
        cursor.ranked = phrase
    if phrase.head == "room":
        _read_room(cursor, phrase)
    if phrase.tag in ("thing", "pronoun"):
        rankings = [r for r in phrase.query.relations if r.type in DISTANCES]
        cursor.links += [Link(phrase, r.type, r.type) for r in rankings]
        phrase.query.relations = [r for r in phrase.query.relations if r not in rankings]
    if _counts_steps(cursor, phrase):
        if not cursor.has_subject:  # "find the van and go two cars to the right"
            cursor.role, noun = "choice", phrase.query.target
            _subject_or_predicate(
                cursor, Phrase("thing" if noun else "pronoun", Query(noun), noun or "one", "noun" if noun else "step")
            )
        cursor.focus.query.rank, cursor.focus.stepped = phrase.query.count, True
        cursor.ranked = cursor.last = cursor.focus
    elif cursor.open and not _starts_clause(cursor, phrase, cursor.open):
        attach_anchor(cursor, phrase)
    elif phrase.text == "there" and cursor.has_subject and cursor.next().tag == "copula":
        cursor.begin_clause()
    elif phrase.tag == "place" and phrase.query.relations and not phrase.determiner and cursor.is_possessor():
        assert cursor.closed
        sides, closed = phrase.query.relations, cursor.closed  # "at the lawn's north corner"
        closed.type = sides[-1].type
        cursor.links += [Link(closed.owner, side.type, phrase.text) for side in sides[:-1]]
    elif phrase.tag in ("place", "quality"):
        cursor.describe(_described(cursor, phrase), phrase, cursor.negated)
        cursor.negated = False
    elif cursor.closed and _continues_list(cursor, phrase, cursor.closed):
        closed = cursor.closed
        pair = closed.type in ("between", "middle", "corner") and len(closed.anchors) == 1
        cursor.open = closed if pair else Link(closed.owner, closed.type, closed.text, negated=closed.negated)
        cursor.open.negated |= cursor.negated
        cursor.negated = False
        attach_anchor(cursor, phrase)
    else:
        cursor.close()
        _subject_or_predicate(cursor, phrase)


def _read_room(cursor: Cursor, phrase: Phrase) -> None:
    """Make a thing of "the kitchen", and of "the room with the piano". Any other "room" is the scene as a whole."""
    endings = (" ".join(phrase.text.split()[start:]) for start in range(len(phrase.text.split())))
    if zone := next((form for ending in endings for form in singulars(ending) if form in zones()), ""):
        phrase.tag, phrase.query.target = "thing", zone
    elif phrase.text.endswith((f" {ROOM}", f" {ROOM}s")) and not (cursor.open or cursor.has_subject):
        after = cursor.next()
        is_related = isinstance(after, Word) and after.value in ("near", "beside", *DISTANCES)
        if after.text == "with" or is_related or phrase.query.plural:
            phrase.tag, phrase.head = "thing", "noun"
        elif phrase.query.attributes:  # "the fitting room", unless the text names a thing too
            phrase.tag, phrase.query.target = "thing", f"{phrase.query.attributes.pop()} {ROOM}"


def _counts_steps(cursor: Cursor, phrase: Phrase) -> bool:
    """Whether a phrase counts places: "two spaces to the left of the van", "go two cars to the right"."""
    if cursor.open or not phrase.query.count or phrase.determiner or phrase.query.attributes:
        return False
    ahead = next((i for i in cursor.ahead if i.tag not in ("filler", "definite") and i.text != "to"), None)
    placed = ahead is not None and (ahead.tag in ("relation", "place") or ahead.text == "from")
    if cursor.has_subject:
        repeats = same_kind(phrase.query, cursor.subject.query) and cursor.previous not in ("and", "comma")
    else:
        repeats = cursor.previous != "copula" and any(mention.tag == "thing" for mention in cursor.mentions)
    return phrase.head == "step" or (placed and (repeats or phrase.tag == "quality"))


def _starts_clause(cursor: Cursor, phrase: Phrase, link: Link) -> bool:
    """Whether a pronoun is the next clause's subject and no anchor, as in "when you enter it is on the left"."""
    return link.is_viewpoint and phrase.tag == "pronoun" and cursor.next().tag == "copula"


def _described(cursor: Cursor, phrase: Phrase) -> Phrase:
    if phrase.tag == "quality":
        if phrase.ranked and cursor.previous == "thing" and cursor.last and not cursor.closed:
            return cursor.last
        return cursor.focus if cursor.previous != "comma" else cursor.subject
    if cursor.ranked and cursor.previous == "from":
        return cursor.ranked
    return cursor.owner("left")


def _continues_list(cursor: Cursor, phrase: Phrase, link: Link) -> bool:
    """Whether "and" adds an anchor ("near the desk and the bed") rather than starting a clause."""
    if link.is_viewpoint or link.type == "among" or not (cursor.previous in ("and", "or") or cursor.negated):
        return False
    if phrase.tag != "thing" and not (phrase.text == "one" and not cursor.negated) and not phrase.other:
        return False
    if link.type in ("between", "middle") and len(link.anchors) == 1 and cursor.previous == "and":
        return True
    is_subject = phrase.determiner == "definite" and same_kind(phrase.query, cursor.subject.query)
    return cursor.next().tag != "copula" and not (is_subject and not phrase.other)


def _subject_or_predicate(cursor: Cursor, phrase: Phrase) -> None:
    """Read a thing that is no anchor: a subject, or what a subject is said to be."""
    subject = cursor.subject
    phrase.role, phrase.negated = "choice" if phrase.asked else cursor.role, cursor.negated
    cursor.mentions.append(phrase)
    if phrase.text in ("someone", "somebody") and phrase.role == "subject":  # "I am meeting someone at the gate"
        phrase.head, phrase.role = "unknown", "anchor"
    if phrase.possessed:  # "its roof is red"
        cursor.links.append(Link(subject if cursor.has_subject else cursor.gap(), "with", "its", [phrase]))
        phrase.role, cursor.subject, cursor.focus, cursor.last, cursor.closed = "anchor", phrase, phrase, phrase, None
        return
    renames = (
        cursor.previous == "comma" and subject.head == "unknown" and cursor.last is subject
    )  # "the fern, the plant"
    if renames and phrase.head == "noun" and phrase.determiner:
        phrase.role, subject.role = subject.role, "synonym"
        subject.equate(phrase)
        cursor.subject = cursor.focus = cursor.last = phrase
        return
    if cursor.has_subject and cursor.previous == "copula" and not cursor.negated:
        if phrase.tag == "pronoun" or subject.tag == "pronoun" or same_kind(subject.query, phrase.query):
            phrase.role = "predicate" if cursor.role == "subject" else cursor.role
            phrase.equate(subject)
        else:  # "the door is a clear rectangle", "it is opaque"
            phrase.role = "synonym"
            phrase.equate(subject)
        cursor.last, cursor.closed = phrase, None
        return
    if cursor.has_subject:
        phrase.role = "choice" if phrase.asked else "subject"
    else:
        subject.equate(phrase)
    cursor.subject = cursor.focus = cursor.last = phrase
    cursor.closed, cursor.negated = None, False
    cursor.role = cursor.role if cursor.role == "placing" else "subject"
