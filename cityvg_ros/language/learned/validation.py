"""Checks a model's reply: it must have the shape of a query tree, and add no word or number to the text."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from cityvg_ros.errors import InputError, ModelError, first_problem
from cityvg_ros.language.rules.numbers import read_numbers
from cityvg_ros.language.tree import ROOM, SPEAKER, Parse, Query, Relation, check_tree
from cityvg_ros.language.words import DETERMINERS, Nouns, Word, grouped, lexicon, listed, noun_of, singulars, split, tag
from cityvg_ros.scene.model.vocabulary import ANYTHING


def relation_types() -> list[str]:
    return list(lexicon()["relations"] | lexicon()["sides"] | lexicon()["viewpoints"])


def _known(name: str) -> str:
    if name not in relation_types():
        raise ValueError(f"{name[:40]!r} is no relation type")
    return name


def _for_strict_mode(schema: dict[str, Any]) -> None:
    """Structured output wants every field required, and no defaults."""
    schema["required"] = list(schema["properties"])
    for field in schema["properties"].values():
        field.pop("default", None)
    if "type" in schema["properties"]:
        schema["properties"]["type"]["enum"] = relation_types()


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, json_schema_extra=_for_strict_mode)


class _Link(_Record):
    type: Annotated[str, AfterValidator(_known)]
    anchors: list[_Thing] = []
    negated: bool = False
    min_distance: float | None = Field(default=None, ge=0)
    max_distance: float | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _is_whole(self) -> _Link:
        if self.type == "middle" and len(self.anchors) == 2:  # "in the middle of the bed and the desk"
            self.type = "between"
        may_stand_alone = self.type in (*lexicon()["sides"], "closest", "farthest")
        takes_one = self.type in lexicon()["relations"] or self.type in lexicon()["viewpoints"]
        if not self.anchors and not may_stand_alone:
            raise ValueError(f"{self.type!r} needs an anchor")
        if len(self.anchors) > (2 if self.type == "between" else 1 if takes_one else 0):
            raise ValueError(f"{self.type!r} has too many anchors")
        distances = [metres for metres in (self.min_distance, self.max_distance) if metres is not None]
        if self.type == "distance" and not distances:
            raise ValueError("'distance' needs min_distance or max_distance")
        if distances != sorted(distances):
            raise ValueError("min_distance exceeds max_distance")
        return self

    def relation(self) -> Relation:
        return Relation(anchors=[anchor.query() for anchor in self.anchors], **self.model_dump(exclude={"anchors"}))


class _Thing(_Record):
    target: str
    attributes: list[str] = []
    relations: list[_Link] = []
    plural: bool = False
    count: int = Field(default=0, ge=0)
    rank: int = Field(default=1, ge=1)
    ranks_alike: bool = False
    named: bool = False

    def query(self) -> Query:
        return Query(relations=[link.relation() for link in self.relations], **self.model_dump(exclude={"relations"}))


class _Reply(_Record):
    query: _Thing | None


def reply_schema() -> dict[str, Any]:
    return _Reply.model_json_schema()


def query_of(reply: object) -> Query:
    """Read the tree in `{"query": ...}`. A null query is the model's way to say that the text names no object."""
    try:
        thing = _Reply.model_validate(reply).query
        if thing:
            check_tree(query := thing.query())
            return query
    except ValidationError as error:
        raise ModelError(first_problem(error)[-200:]) from error
    except InputError as error:
        raise ModelError(str(error)) from error
    raise InputError("the query names no object")


CONVERSION_TOLERANCE = 0.02  # share by which a distance that was converted to metres may have been rounded
_GRAMMAR = (
    *DETERMINERS, "other", "pronoun", "copula", "relative", "break", "link", "emphasis", "filler", "comma", "stop",
)  # fmt: skip
_VERBS = ("command", "choice", "placing")
# These say nothing without a noun, which is reported if it was left out.
_SLIGHT = ("on", "in", "at", "to", "of", "with", "has", "have", "the", "side", "here", "there", "robot")
_SPEAKER = ("me", "my", "myself", "i", "us", "you", "your", "yourself")
# Relations whose phrases may also lead to another: Sr3D says "near" for closest.
_ALSO = {
    "closest": ("near", "beside"),
    "near": ("beside",),
    "faces": ("facing",),
    "between": ("middle",),
    "with": ("on", "inside"),
    "distance": ("away", "from"),
}


def check_against_text(query: Query, text: str, nouns: Nouns | None = None) -> Parse:
    """Respell the tree in place as the solver expects it. Raise `ModelError` if it says what the text does not."""
    tagged, corrections = tag(text, nouns)
    words = read_numbers(tagged)
    said = {form for word in split(" ".join([text, *corrections.values()])) for form in singulars(word)}
    for thing in query.walk():
        _rejoin(thing, words)
        thing.target = _noun(thing, said, nouns or Nouns())
        thing.attributes = [_attribute(attribute, said, words) for attribute in thing.attributes]
    stated = [number for word in words for number in _stated(word)]
    for number in _numbers(query):
        if not _is_among(number, stated):
            raise ModelError(f"the number {number:g} is not in the text (distances are in metres)")
    # A name that the scene lacks stays as it was typed.
    names = " ".join(f" {thing.target} " for thing in query.walk() if thing.named)
    kept = {typed: read for typed, read in corrections.items() if f" {typed} " in names}
    unused = [word for word in _unused(words, query) if word not in kept.values()]
    return Parse(query, unused, {typed: read for typed, read in corrections.items() if typed not in kept})


def _is_said(phrase: str, said: set[str]) -> bool:
    return bool(phrase) and all(said.intersection(singulars(word)) for word in phrase.split())


def _cues(noun: str) -> Collection[str]:
    """List the words for which a tree may have one of its own nouns, such as "row" for "line"."""
    groups = [word for word, group in grouped("groups").items() if group == noun]
    return {SPEAKER: _SPEAKER, ROOM: listed("rooms"), ANYTHING: listed("pronouns")}.get(noun, groups)


def _rejoin(thing: Query, words: list[Word]) -> None:
    """Rejoin a known noun, such as "mini fridge", whose first word the model took for an attribute."""
    whole = " ".join([*thing.attributes[-1:], thing.target])
    if thing.attributes and any(word.tag == "noun" and whole in (word.value, word.text) for word in words):
        thing.target, thing.attributes = whole, thing.attributes[:-1]


def _noun(thing: Query, said: set[str], nouns: Nouns) -> str:
    typed = noun_of(thing.target)
    respelled = noun_of(" ".join(word.text for word in tag(typed, nouns)[0]))
    noun = typed if thing.named and respelled not in nouns.names and respelled not in nouns.labels else respelled
    if not any(_is_said(phrase, said) for phrase in (typed, noun, *_cues(noun))):
        raise ModelError(f"the noun {thing.target[:60]!r} is not in the text")
    if (noun in nouns.names) != (noun in nouns.labels):  # the scene knows better than the model
        thing.named = noun in nouns.names
    thing.plural |= not thing.named and typed.split()[-1] not in split(thing.target)
    return noun


def _attribute(attribute: str, said: set[str], words: list[Word]) -> str:
    negated = split(attribute)[:1] == ["not"]
    typed = " ".join(word for word in split(attribute)[1 if negated else 0 :] if word[0].isalnum())
    keys, parts = grouped("measures") | grouped("colors"), read_numbers(tag(typed)[0])
    is_known = len(parts) == 1 and parts[0].tag in ("measure", "color", "adjective")
    key = parts[0].value if is_known else typed
    phrases = [typed, *(phrase for phrase in keys if keys[phrase] == key)]
    if not any(_is_said(phrase, said) for phrase in phrases) and key not in (word.value for word in words):
        raise ModelError(f"the attribute {attribute[:60]!r} is not in the text")
    return f"not {key}" if negated else key


def _stated(word: Word) -> list[float]:
    if word.tag in ("number", "ordinal") and word.value[-1].isdigit():
        return [abs(float(word.value))]
    return [metres for metres in word.metres if metres is not None]


def _numbers(query: Query) -> list[float]:
    things = list(query.walk())
    limits = [(link.min_distance, link.max_distance) for thing in things for link in thing.relations]
    counts = [number for thing in things for number in (thing.count, thing.rank) if number > 1]
    return [*counts, *(metres for pair in limits for metres in pair if metres)]


def _is_among(number: float, others: list[float]) -> bool:
    return any(math.isclose(number, other, rel_tol=CONVERSION_TOLERANCE if other % 1 else 0) for other in others)


def _unused(words: list[Word], query: Query) -> list[str]:
    # "With a lamp to the left of it" is said from the anchor's side, and rightly becomes `right`.
    from_anchor = any(word.text in ("it", "its", "them") or word.text.startswith("its ") for word in words[1:])
    explained, numbers, unused = _explained(query, from_anchor), _numbers(query), []
    for i, word in enumerate(words):
        is_verb = word.tag in _VERBS and not (i and words[i - 1].tag in DETERMINERS)  # not so in "the open door"
        if stated := _stated(word):
            is_used = word.value == "1" or all(any(_is_among(n, [number]) for n in numbers) for number in stated)
        else:
            is_used = is_verb or word.tag in _GRAMMAR or word.value in explained
        if not (is_used or _is_said(word.text, explained)):
            unused.append(word.text)
    return list(dict.fromkeys(unused))


def _explained(query: Query, from_anchor: bool) -> set[str]:
    """Collect the tree's own words, and the lexicon's keys and words that could have led to its relations."""
    explained = set(_SLIGHT)
    for thing in query.walk():
        attributes = [attribute.removeprefix("not ") for attribute in thing.attributes]
        explained.update(attributes, " ".join([thing.target, *attributes, *_cues(thing.target)]).split())
        explained.update(listed("numbers") if thing.plural else ())
        if attributes != thing.attributes or any(link.negated for link in thing.relations):
            explained.update(listed("negations"))
        for link in thing.relations:
            explained.update([link.type, *link.type.split("_"), *_ALSO.get(link.type, ())])
            if from_anchor:
                explained.update(key for key, inverse in lexicon()["inverses"].items() if inverse == link.type)
            for section in ("relations", "viewpoints", "sides"):
                # Without the sides, since "right to left" is a phrase of `right`.
                explained.update(set(split(lexicon()[section].get(link.type, ""))) - set(lexicon()["sides"]))
    return explained
