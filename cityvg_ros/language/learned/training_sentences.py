"""Sentences with their trees, to train a parser on: generated from templates, or read from ReferIt3D's Sr3D files."""

from __future__ import annotations

import csv
import io
import random
import re
import zlib
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from cityvg_ros.errors import InputError
from cityvg_ros.files import read_bundled, read_text
from cityvg_ros.language.tree import GROUP, ROOM, ROW, SPEAKER, Query, Relation, check_text
from cityvg_ros.language.words import lexicon, listed, noun_of
from cityvg_ros.scene.model.vocabulary import ANYTHING, vocabulary


@cache
def templates() -> dict[str, Any]:
    return read_bundled(__package__, "templates.yaml")


@dataclass(frozen=True)
class Phrasebook:
    nouns: Sequence[str]
    phrases: dict[str, dict[str, Sequence[str]]]  # by section of the lexicon, then by key

    @staticmethod
    def split(share: float = 0) -> tuple[Phrasebook, Phrasebook]:
        """Split into what to train on and a held-out `share`. A key with no phrase to spare is the same in both."""
        nouns = sorted(noun for noun in vocabulary().nouns if noun_of(noun) == noun)

        def part(words: Sequence[str], held: bool) -> Sequence[str]:
            spare = [word for word in words[1:] if zlib.crc32(word.encode()) < share * 2**32]
            return spare if held and spare else [word for word in words if word not in spare]

        def wording(held: bool) -> Phrasebook:
            phrases = {
                section: {key: part(_between_things(listed), held) for key, listed in lexicon()[section].items()}
                for section in ("relations", "viewpoints", "sides", "measures", "colors")
            }
            return Phrasebook(part(nouns, held), phrases)

        return wording(False), wording(True)


def _between_things(listed: str) -> list[str]:
    """List the phrases of a key, less those that point back to their anchor, such as "its left"."""
    phrases = listed.split(", ")
    return [phrase for phrase in phrases if not re.search(r"\b(its|their)\b|^on .*(sides?|other)$", phrase)] or phrases


Example = tuple[str, Query]
_Clause = tuple[str, Relation]
_COUNTING = ("most", "fewest")
_NOT_PLAIN = (*_COUNTING, "between", "distance", "own_left", "own_right")  # they need more than a phrase and an anchor


def generate(wording: Phrasebook, seed: int) -> Iterator[Example]:
    """Generate sentences with their trees endlessly, and the same ones for the same seed."""
    return iter(_SentenceWriter(wording, seed).sentence, None)


class _SentenceWriter:
    def __init__(self, wording: Phrasebook, seed: int) -> None:
        self._nouns, self._phrases, self._random = wording.nouns, wording.phrases, random.Random(seed)
        self._pick = self._random.choice
        # A relation with many phrases is a common one.
        plain = [key for key in self._phrases["relations"] if key not in _NOT_PLAIN]
        self._plain = [key for key in plain for _ in lexicon()["relations"][key].split(", ")[:8]]

    def sentence(self) -> Example:
        text, query = self._random.choices([self._description, self._from_viewpoint, self._anything], [88, 10, 2])[0]()
        text = re.sub(r"\ba (?=[aeiou])", "an ", re.sub(r" (?=[,.?])", "", " ".join(text.split())))
        if self._chance(0.4):
            text = re.sub(r"(^|\. )\w", lambda start: start[0].upper(), text) + ("" if text[-1] == "?" else ".")
        return text, query

    def _description(self) -> Example:
        head, query = self._head(self._chance(0.06))
        clauses = [self._clause(self._pick([0, 0, 0, 0, 1, 1, 2])) for _ in range(self._pick([0, 1, 1, 1, 1, 1, 2, 2]))]
        if self._chance(0.15) and not query.plural:
            head, query, clauses = self._ranked(clauses[:1])
        query.relations += [relation for _, relation in clauses]
        return self._framed(head, query, [words for words, _ in clauses]), query

    def _from_viewpoint(self) -> Example:
        key, (anchor, thing) = self._pick(list(self._phrases["viewpoints"])), self._anchor(0)
        phrase, frames = self._phrase("viewpoints", key), templates()["viewpoints"]
        frame = self._pick(frames) if re.match(r"\w+ing\b", phrase) else frames[0]
        if frame.endswith("{sentence}") and self._chance(0.3):  # "facing the desk, the bin to the left of it"
            head, query = self._head(False)
            clause, relation = self._linked("them" if thing.plural else "it", deepcopy(thing))
            query.relations.append(relation)
            text = self._framed(head, query, [clause])
        else:
            text, query = self._description()
        query.relations.append(Relation(key, [thing]))
        return frame.format(phrase=phrase, anchor=anchor, sentence=text.rstrip("?")), query

    def _anything(self) -> Example:
        clause, relation = self._plain_clause(0)
        return self._template("anything").format(clauses=clause), Query(ANYTHING, relations=[relation])

    def _framed(self, head: str, query: Query, clauses: list[str]) -> str:
        words = {"is": "are" if query.plural else "is", "it": "they" if query.plural else "it"}
        joint = self._template("joints").format(**words)
        frames, joined = templates()["sentences"], " and ".join(clauses)
        if any(clause.startswith(("that ", "which ", "with")) for clause in clauses):
            joint = ""
        elif clauses:
            frames = frames + templates()["with_clauses"]
            if len(clauses) > 1:
                frames += 2 * templates()["with_two_clauses"]
        return self._pick(frames).format(
            **words, head=head, noun=head.partition(" ")[2], thing=f"{head} {joint if clauses else ''} {joined}",
            clauses=joined, first="".join(clauses[:1]), rest="".join(clauses[1:]), polite=self._template("polite"),
            command=self._pick(["find", self._pick(sorted(listed("commands") | listed("choices")))]),
        )  # fmt: skip

    def _noun(self, plural: bool) -> Example:
        """Draw a noun with its attributes, without an article."""
        noun = self._made_up() if self._chance(0.04) else self._pick(self._nouns)
        attributes = [self._attribute(kind) for kind in ("measures", "adjectives", "colors") if self._chance(0.12)]
        words = [word for word, _ in attributes] + [_plural(noun) if plural else noun]
        return " ".join(words), Query(noun_of(noun), [key for _, key in attributes], plural=plural)

    def _attribute(self, section: str) -> tuple[str, str]:
        if section == "adjectives":
            return (word := self._pick(lexicon()[section].split(", "))), word
        key = self._pick(list(self._phrases[section]))
        return self._phrase(section, key), key

    def _head(self, plural: bool) -> Example:
        words, query = self._noun(plural)
        if self._chance(0.08):
            word, key = self._attribute(self._pick(["colors", "colors", "measures"]))
            negation = "not " if self._chance(0.5) else ""
            words += f" that {'are' if plural else 'is'} {negation}{word}"
            query.attributes.append(negation + key)
        return f"{'the' if plural else self._pick(['the', 'the', 'the', 'the', 'a', 'my'])} {words}", query

    def _ranked(self, clauses: list[_Clause]) -> tuple[str, Query, list[_Clause]]:
        """Draw a ranked phrase: "the leftmost car", "the third red car from the left", or with "third" last."""
        words, query = self._noun(False)
        clauses = [self._group()] if self._chance(0.3) else clauses
        if self._chance(0.35):
            side = self._pick([*self._phrases["sides"], *["left", "right"] * 3])
            query.relations.append(Relation(side))
            phrase = self._phrase("sides", side)
            return f"the {words} {phrase}" if " to " in phrase else f"the {phrase} {words}", query, clauses
        side, query.rank = self._template("ranked"), self._random.randint(2, 10)
        ordinal = lexicon()["ordinals"][str(query.rank)]
        if self._chance(0.2):
            ordinal = f"{query.rank}{({2: 'nd', 3: 'rd'}).get(query.rank, 'th')}"
        query.relations.append(Relation(side))
        if self._chance(0.4):
            return f"the {words} {ordinal} from the {side}", query, clauses
        query.ranks_alike = True
        return f"the {ordinal} {words} from the {side}", query, clauses

    def _anchor(self, depth: int) -> Example:
        if self._chance(0.1):
            return self._landmark()
        if self._chance(0.05):
            return self._several(self._random.randint(2, 6))
        words, query = self._noun(self._chance(0.1))
        words = f"{'the' if query.plural else self._pick(['the'] * 7 + ['a', 'a', 'another'])} {words}"
        if depth:
            clause, relation = self._plain_clause(depth - 1)
            query.relations.append(relation)
            words += f" {self._pick(['', '', 'that are' if query.plural else 'that is'])} {clause}"
        return words, query

    def _several(self, count: int) -> Example:
        words, query = self._noun(True)
        query.count = count
        return f"{self._pick(['', 'the '])}{self._number(count)} {words}", query

    def _landmark(self) -> Example:
        made_up, ending = self._made_up(), self._pick(sorted(listed("name_endings")))
        first = self._pick([made_up, made_up, f"{self._pick(['old', 'new', 'st', 'king'])} {made_up}"])
        typed = name = f"{first} {ending}"
        if self._chance(0.8):
            typed = f"{self._pick([first, self._pick(self._nouns)])} {ending}".title()
            name = typed.lower()
        return self._pick(["", "", "the "]) + typed, Query(name, named=True)

    def _clause(self, depth: int) -> _Clause:
        if self._chance(0.62):
            return self._plain_clause(depth)
        kinds = [self._distance, self._special, self._inverse, self._between, self._side, self._group, self._implied]
        return self._random.choices(kinds, [3, 2, 2, 2, 2, 1, 1])[0]()

    def _plain_clause(self, depth: int) -> _Clause:
        return self._linked(*self._anchor(depth))

    def _linked(self, words: str, anchor: Query) -> _Clause:
        key, negated = self._pick(self._plain), self._chance(0.07)
        phrase = self._phrase("relations", key)
        if re.match(r"(left|right|north|south|east|west|middle|cent|side|end|foot|head|edge|corner).* of$", phrase):
            phrase = f"{self._pick(['to the', 'on the', 'at the', 'in the', ''])} {phrase}"
        return f"{'not ' if negated else ''}{phrase} {words}", Relation(key, [anchor], negated)

    def _special(self) -> _Clause:
        key = self._pick([*templates()["relations"], *_COUNTING])
        words, anchor = self._noun(key in _COUNTING)
        if key in _COUNTING:
            return f"{self._phrase('relations', key)} {words}", Relation(key, [anchor])
        return self._pick(templates()["relations"][key]).format(anchor=f"the {words}"), Relation(key, [anchor])

    def _inverse(self) -> _Clause:
        if self._chance(0.35):
            words, anchor = self._noun(self._chance(0.7))
            return self._template("without").format(anchor=words), Relation("with", [anchor], negated=True)
        key, (words, anchor) = self._pick(list(templates()["inverses"])), self._anchor(0)
        return self._pick(templates()["inverses"][key]).format(anchor=words), Relation(key, [anchor])

    def _between(self) -> _Clause:
        anchors = [self._several(2)] if self._chance(0.35) else [self._anchor(0), self._anchor(0)]
        words = f"{self._phrase('relations', 'between')} {' and '.join(words for words, _ in anchors)}"
        return words, Relation("between", [anchor for _, anchor in anchors])

    def _distance(self) -> _Clause:
        metres = self._pick(
            [self._random.randint(1, 99), self._random.randint(1, 40) * 5, self._random.randint(1, 9) / 2]
        )
        distance, (words, anchor) = f"{metres:g}{self._template('metres')}", self._anchor(0)
        if self._chance(0.3):
            key = self._template("directions")
            return f"{distance} {key} of {words}", Relation(key, [anchor], False, metres, metres)
        bound = self._pick(["at most", "at most", "at least", None])
        low, high = None if bound == "at most" else metres, None if bound == "at least" else metres
        limit = self._pick(lexicon()["bounds"][bound].split(", ")[:6] if bound else ["", "about"])
        if bound == "at most" and self._chance(0.3):
            limit = "within"
        link = "of" if limit == "within" else self._pick(["from", "away from"])
        return f"{limit} {distance} {link} {words}", Relation("distance", [anchor], False, low, high)

    def _side(self) -> _Clause:
        key = self._pick(list(templates()["sides"]))
        return self._pick(templates()["sides"][key]), Relation(key)

    def _group(self) -> _Clause:
        noun, count = self._pick([ROW, ROW, GROUP]), self._random.randint(2, 12)
        words = f"in {self._pick(['the', 'a'])} {noun} of {self._number(count)}"
        return words, Relation("inside", [Query(noun, count=count)])

    def _implied(self) -> _Clause:
        """Draw a clause whose anchor is the speaker or the room."""
        if self._chance(0.3):
            key = self._pick(["middle", "corner"])
            return f"in the {key} of the {ROOM}", Relation(key, [Query(ROOM)])
        key = self._pick(list(templates()["speaker"]))
        return templates()["speaker"][key], Relation(key, [Query(SPEAKER)])

    def _made_up(self) -> str:
        """Invent a word, which teaches a model to copy the words that it does not know."""
        return self._template("syllables") + self._template("syllables")

    def _number(self, count: int) -> str:
        return str(count) if self._chance(0.2) else lexicon()["cardinals"].split(", ")[count]

    def _phrase(self, section: str, key: str) -> str:
        return self._pick(self._phrases[section][key])

    def _template(self, name: str) -> str:
        return self._pick(templates()[name])

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability


def _plural(noun: str) -> str:
    *first, last = noun.split()
    irregular = {one: many for many, one in lexicon()["irregular_plurals"].items()}
    regular = re.sub(r"(?<=[^aeiou])y$", "ie", last) + ("es" if re.search(r"(ss|us|x|ch|sh)$", last) else "s")
    return " ".join([*first, irregular.get(last, last if re.search(r"[^su]s$", last) else regular)])


_COLUMNS = ("utterance", "instance_type", "reference_type", "anchors_types")
# Sr3D's left and right are those of someone who faces the anchor, not the anchor's own.
_TYPES = {name: name for name in ("closest", "farthest", "above", "below", "between", "front", "left", "right")}
_TYPES |= {"supported-by": "on", "supporting": "supports", "back": "behind"}
_LABEL = r"""'([^']+)'|"([^"]+)\""""  # in a list as Python prints it


def read_sr3d(path: Path) -> list[Example]:
    text = read_text(path)
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
    examples = []
    try:
        header = [name.strip().lower() for name in next((row for row in rows if "".join(row).strip()), [])]
        if wrong := [name for name in _COLUMNS if header.count(name) != 1]:
            raise ValueError(f"expected a header with one column {wrong[0]!r}")
        for row in rows:
            if "".join(row).strip():
                if len(row) != len(header):
                    raise ValueError(f"has {len(row)} fields, but the header has {len(header)}")
                examples.append(_example(*(" ".join(row[header.index(name)].split()) for name in _COLUMNS)))
    except (csv.Error, ValueError, InputError) as error:
        raise InputError(f"{path}: line {max(rows.line_num, 1)}: {error}") from error
    if not examples:
        raise InputError(f"{path}: has no sentences")
    return examples


def _example(text: str, target: str, kind: str, anchors: str) -> Example:
    check_text(text)
    if (relation := _TYPES.get(kind.lower())) is None:
        raise ValueError(f"reference_type is {kind!r}, not one of {', '.join(_TYPES)}")
    labels = ["".join(label) for label in re.findall(_LABEL, anchors)]
    if len(labels) != (2 if relation == "between" else 1):
        raise ValueError(f"anchors_types is {anchors!r}; expected a list like ['bed'], of two for 'between'")
    root, *others = things = [Query(noun_of(label)) for label in (target, *labels)]
    if not all(re.fullmatch(r"[\w ]+", thing.target) for thing in things):
        raise ValueError("instance_type and anchors_types must be plain nouns")
    root.relations.append(Relation(relation, others))
    return text, root
