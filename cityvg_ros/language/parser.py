"""The default parser: picks the target among a text's noun phrases, then attaches the rest to it."""

from __future__ import annotations

from collections.abc import Collection

from cityvg_ros.errors import InputError
from cityvg_ros.language.phrases import Phrase, chunk
from cityvg_ros.language.tree import SPEAKER, Parse, Query, Relation
from cityvg_ros.language.words import Word, lexicon, tag
from cityvg_ros.scene.vocabulary import ANYTHING, vocabulary

MAX_CHARACTERS = 1000
MAX_THINGS = 24
_SELF = ("it", "its", "itself", "this")
# A second relation word after these only names a part of the anchor: "above the left end of the sofa".
_OUTRANKING = ("closest", "farthest", "between", "above", "below")
_NOT_AN_OWNER = ("floor", "ground", "wall", "ceiling")


def parse(text: str, nouns: Collection[str] = ()) -> Parse:
    """`nouns` adds a scene's own labels and names, spelled by `noun_of`."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the query has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
    if not text.strip():
        raise InputError("the query is empty")
    words, corrections = tag(text, nouns)
    items = chunk(words)
    things = [item for item in items if isinstance(item, Phrase) and item.tag == "thing"]
    if not things:
        raise InputError("the query names no object")
    if len(things) > MAX_THINGS:
        raise InputError(f"the query names {len(things)} objects; the limit is {MAX_THINGS}")
    reader = _Reader(_choose_target(items))
    for item in items:
        reader.read(item)
    return Parse(reader.finish(), reader.unused, corrections)


def _same_kind(a: Query, b: Query) -> bool:
    kinds = set(vocabulary().covered_by(a.target)) & set(vocabulary().covered_by(b.target))
    return bool(kinds) or a.target.split()[-1] == b.target.split()[-1]


def _unanchored_distance(query: Query) -> Relation | None:
    return next((r for r in query.relations if r.type in ("closest", "farthest") and not r.anchors), None)


def _choose_target(items: list[Word | Phrase]) -> Phrase:
    """The first thing that is asked for or talked about, rather than used to place another."""
    scores: dict[Phrase, float] = {}
    role, carried, unnamed = "subject", False, None
    worth = {"command": 3.0, "subject": 2.0, "viewpoint": -1.0, "relation": -2.0, "placing": -3.0, "negation": -5.0}
    for item in items:
        if isinstance(item, Word):
            if item.tag in ("command", "viewpoint", "placing", "negation"):
                role, carried = item.tag, item.tag == "placing"
            elif item.tag == "relation":
                role, carried = "command" if carried and (scores or unnamed) else "relation", False
            elif item.tag in ("stop", "comma", "copula") or item.text == "there":
                role = role if role == "command" and item.tag == "copula" else "subject"
        elif item.tag == "thing":
            named = 2.5 if item.known else 0 if item.determiner == "definite" else -1.5 if item.determiner else -3
            scores[item] = worth[role] + named - 0.6 * len(scores)
            if unnamed and role == "relation" and len(scores) == 1:
                # In "the thing under the table", the table is not what is asked for.
                scores[unnamed] = max(scores[item], 0.5) + 0.1
            role = role if role == "viewpoint" else "relation"
        elif item.tag == "pronoun" and not scores and item.text not in ("one", "ones", "its"):
            unnamed = item
        elif item.text == "there":
            role = "subject"
    return max(scores, key=scores.__getitem__)


class _Reader:
    """Walks the text once, keeping track of who is being talked about."""

    def __init__(self, target: Phrase) -> None:
        self.unused: list[str] = []
        self._target = target
        self._root = Query(target.query.target or ANYTHING)
        self._subject = self._root  # of the current clause
        self._last: Query | None = None  # the thing just named, which a following relation describes
        self._open: tuple[Query, Relation] | None = None  # a relation that waits for its anchor
        self._closed: tuple[Query, Relation] | None = None  # the relation that `_last` is an anchor of
        self._loose: list[Query] = []  # things that nothing is attached to yet
        self._negated = False
        self._previous = ""

    def read(self, item: Word | Phrase) -> None:
        if isinstance(item, Word):
            self._word(item)
        else:
            self.unused += item.unused
            self._phrase(item)
        if item.tag != "filler":
            self._previous = item.text if item.text == "and" else item.tag

    def finish(self) -> Query:
        self._abandon()
        self.unused += [thing.target for thing in self._loose]
        return self._root

    def _word(self, word: Word) -> None:
        if word.tag == "negation":
            self._negated = not self._open
            if self._open:
                self._open[1].negated = True  # "with no arms"
        if (
            word.text in ("me", "us")
            and self._open
            and self._open[1].type in ("front", "behind", "left", "right", "near")
        ):
            self._anchor(Phrase("thing", Query(SPEAKER), word.text), *self._open)
        elif word.text in ("to", "from") and self._last and (ranking := _unanchored_distance(self._last)):
            self._last.relations.remove(ranking)  # "the closest chair to the door"
            self._open = (self._last, ranking)
        elif word.tag == "viewpoint":
            # "The chair facing the window" says where the chair looks, not the speaker.
            in_viewpoint = self._closed and self._closed[1].type in lexicon()["viewpoints"]
            describes = word.text == "facing" and self._previous in ("thing", "copula") and not in_viewpoint
            self._abandon()
            self._open = (self._root, Relation("across" if describes else word.value))
        elif word.tag == "relation" or word.text == "without":
            kind = word.value if word.tag == "relation" else "with"
            if self._open and self._open[1].type in (*lexicon()["viewpoints"], *_OUTRANKING):
                return
            if word.text == "from" and self._closed and self._closed[1].type == "facing":
                self._open = (self._root, Relation("standing_at"))
                return
            owner = self._open[0] if self._open else self._owner(kind)
            self._open = (owner, Relation(kind, negated=self._negated or bool(self._open and self._open[1].negated)))
            self._negated = False
            if word.text.startswith("its "):
                self._invert(*self._open)
                self._open = None
        elif word.tag in ("stop", "comma", "command", "break") or (
            word.tag == "copula" and self._previous != "relative"
        ):
            self._abandon()
            if word.text != "and":
                self._closed = None
            if word.tag in ("stop", "command"):
                self._subject, self._negated = self._root, False
            self._last = self._subject if word.tag == "copula" else None

    def _owner(self, kind: str) -> Query:
        """What a relation describes: the thing just named, unless that only says where the subject is."""
        if self._last is None:
            return self._subject
        if self._closed and self._previous != "relative":
            owner, relation = self._closed
            placed = relation.type in ("on", "inside", "near", "with") and kind in (
                "closest",
                "farthest",
                "left",
                "right",
                "between",
            )
            if self._last.target in _NOT_AN_OWNER or (placed and relation.type != "with"):
                return owner
        return self._last

    def _abandon(self) -> None:
        if self._open and self._open[1].type in ("closest", "farthest"):
            self._open[0].relations.append(self._open[1])  # measured from the viewpoint
        self._open = None

    def _phrase(self, phrase: Phrase) -> None:
        query = phrase.query
        if phrase is self._target:
            self._be_target(phrase)
        elif self._open:
            self._anchor(phrase, *self._open)
        elif phrase.tag != "thing":
            if phrase.tag == "pronoun" and phrase.text not in ("its", "them"):
                self._subject = self._last = self._root
                self._closed = None
            self._describe(self._owner("left") if phrase.tag == "place" else self._subject, query)
        elif self._closed and self._continues_list(phrase, self._closed[1]):
            owner, relation = self._closed
            self._anchor(
                phrase,
                owner,
                relation if relation.type == "between" else Relation(relation.type, negated=relation.negated),
            )
        elif _same_kind(query, self._root) and not phrase.other and not self._negated:
            self._be_target(phrase)
        elif self._previous == "copula" and not phrase.known and not self._negated:
            self._subject.attributes += [*query.attributes, query.target]  # "it is opaque"
        else:
            self._loose.append(query)
            self._subject = self._last = query
            self._closed, self._negated = None, False

    def _continues_list(self, phrase: Phrase, relation: Relation) -> bool:
        """Whether "and" adds an anchor ("near the desk and the bed") rather than starting a clause."""
        if self._previous != "and":
            return False
        if relation.type == "between":
            return len(relation.anchors) < 2
        return not (phrase.determiner == "definite" and _same_kind(phrase.query, self._root))

    def _be_target(self, phrase: Phrase) -> None:
        if self._open and self._open[1].type in lexicon()["viewpoints"]:
            self._root.relations.append(
                Relation(self._open[1].type, [Query(self._root.target, list(phrase.query.attributes), plural=True)])
            )
        self._describe(self._root, phrase.query)
        self._subject = self._last = self._root
        self._open = self._closed = None

    def _describe(self, thing: Query, extra: Query) -> None:
        attributes = ["not " * self._negated + attribute for attribute in extra.attributes]
        thing.attributes += [attribute for attribute in attributes if attribute not in thing.attributes]
        for relation in extra.relations:
            if not any(known.type == relation.type and not known.anchors for known in thing.relations):
                thing.relations.append(Relation(relation.type, relation.anchors, self._negated))
        thing.rank, self._negated = max(thing.rank, extra.rank), False

    def _anchor(self, phrase: Phrase, owner: Query, relation: Relation) -> None:
        self._open, query = None, phrase.query
        is_viewpoint = relation.type in lexicon()["viewpoints"]
        names_target = phrase.tag == "thing" and phrase.determiner == "definite" and not phrase.other
        if phrase.text in _SELF or (owner in self._loose and names_target and _same_kind(query, self._root)):
            self._invert(owner, relation)
        elif phrase.tag == "thing" or (phrase.tag == "pronoun" and phrase.text in ("one", "ones")) or phrase.other:
            query.target = query.target or self._root.target
            if not relation.anchors:
                owner.relations.append(relation)
            relation.anchors.append(query)
            self._last, self._closed = query, (owner, relation)
        elif not is_viewpoint:
            if relation.type in lexicon()["sides"] and phrase.tag == "place":
                query.relations.append(Relation(relation.type))  # "on the left side of the room"
            if relation.type == "with":  # "has a white top" says white, not topmost
                query.attributes = [word for word in query.attributes if word not in lexicon()["measures"]]
            self._negated = relation.negated
            self._describe(owner, query)
            self._last = owner

    def _invert(self, owner: Query, relation: Relation) -> None:
        """Turn "a lamp is on it" and "with a lamp on it" into a relation of the thing that "it" means."""
        inverse = lexicon()["inverses"].get(relation.type)
        if inverse and self._closed and self._closed[1].type == "with" and owner in self._closed[1].anchors:
            self._closed[1].type = inverse
        elif inverse and owner in self._loose:
            self._loose.remove(owner)
            self._root.relations.append(Relation(inverse, [owner], relation.negated))
        elif owner is self._root and (faced := next((r for r in owner.relations if r.type == "facing"), None)):
            owner.relations.append(
                Relation(relation.type, faced.anchors, relation.negated)
            )  # "face the sofa; to its left"
        self._last = self._closed = None
        self._subject = self._root
