"""The grammar of a description: noun phrases, places, and predicates that say where a thing is or how it looks."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache
from itertools import takewhile

from cityvg_ros.files import read_bundled
from cityvg_ros.language.rules.numbers import read_numbers
from cityvg_ros.language.rules.proper_names import read_names
from cityvg_ros.language.rules.word_senses import disambiguate
from cityvg_ros.language.spelling import is_english, is_verb
from cityvg_ros.language.words import DETERMINERS, STOP, Word, listed, singulars

_NO_REQUESTS = ("after", "mean", "where", "fly around", "stop over")  # among the lexicon's verbs
_VERBAL = ("command", "choice", "viewpoint", "filler")


@cache
def _sections() -> dict[str, list[str]]:
    sections = {name: text.split(", ") for name, text in read_bundled(__package__, "speech_acts.yaml").items()}
    verbs = listed("commands") | listed("choices") | listed("placings")
    sections["reaching"] += [verb for verb in verbs if verb not in _NO_REQUESTS]
    return sections


def section(name: str) -> list[str]:
    return _sections()[name]


@cache
def _phrases(sections: tuple[str, ...]) -> frozenset[str]:
    return frozenset(phrase for section in sections for phrase in _sections()[section])


@cache
def _beginnings(sections: tuple[str, ...]) -> frozenset[str]:
    """Every phrase of the sections, cut after each of its words."""
    phrases = [phrase.split() for phrase in _phrases(sections)]
    return frozenset(" ".join(phrase[:end]) for phrase in phrases for end in range(1, len(phrase) + 1))


def text_of(words: list[Word]) -> str:
    return " ".join(word.text for word in words)


def after(words: list[Word], *sections: str) -> list[Word] | None:
    """Return what follows the longest phrase of the sections that the words start with, or None if there is none.

    A phrase may end inside one of the lexicon's verbs, as "go" does in "go to", but not inside a noun or a relation.
    """
    phrases, beginnings, text, found = _phrases(sections), _beginnings(sections), "", None
    for at, word in enumerate(words):
        tokens = word.text.split()
        for count, token in enumerate(tokens, 1):
            text = f"{text} {token}" if text else token
            if word.tag == "name" or text not in beginnings:
                return found
            if text in phrases and count == len(tokens):
                found = words[at + 1 :]
            elif text in phrases and word.tag in _VERBAL:
                found = [replace(word, text=" ".join(tokens[count:])), *words[at + 1 :]]
    return found


def skipping(words: list[Word], *sections: str) -> list[Word]:
    """Drop all phrases of the sections from the start of the words."""
    while (rest := after(words, *sections)) is not None:
        words = rest
    return words


def has(words: list[Word], *sections: str) -> bool:
    return any(after(words[at:], *sections) is not None for at in range(len(words)))


def verb_of(word: str) -> str | None:
    """Return the verb of going or reaching that a word is, or is the form in "-ing" or "-ed" of."""
    stem = re.sub(r"(ing|ed)$", "", word)
    return next(
        (form for form in (word, stem, stem + "e", stem[:-1]) if form in _beginnings(("reaching", "going"))), None
    )


NOUNS = ("noun", "name", "part", "group", "room")
PLACING = ("relation", "distance", "viewpoint")
_QUALITIES = ("color", "measure", "adjective", "side", "ordinal", "number", "other", "emphasis")
_NOMINAL = (*NOUNS, *_QUALITIES, "unknown", "container", "place", "step", "pronoun", "neighbour")
_VERBS = ("command", "choice", "placing")
_POINTERS = frozenset(("it", "them", "there", "one", "ones", "its", "their"))
_DEMONSTRATIVES = ("that", "this", "those", "these")
_VAGUE = (
    "anywhere", "somewhere", "everywhere", "wherever", "whatever", "anything", "something", "everything", "all", "any",
    "a", "some", "else", "route", "path", "that", "which", "is",
)  # fmt: skip
_REPELLING = ("except", "excluding", "besides", "around", "past", "not", "without", "outside of")
_ADVERBS = (
    "quite", "looks", "like", "almost", "about", "very", "right", "up", "down", "just", "straight", "all the way",
    "most", "more", "",
)  # fmt: skip
_PARTICIPLES = (
    "hung", "made", "set", "found", "seen", "kept", "built", "put", "stuck", "shown", "held", "laid", "lit", "cut",
)  # fmt: skip
_SHORTEST_ENGLISH = 4  # letters; the dictionary has shorter words of other languages too


def disambiguated(words: list[Word]) -> list[Word]:
    """Read names, numbers and senses as the parser does, and leave out asides such as "you want"."""
    kept: list[Word] = []
    while words:
        if (rest := after(words, "asides")) is None:
            kept, words = [*kept, words[0]], words[1:]
        else:
            kept.append(Word("copula", "is", "is") if words[0].text == "can be" else Word("filler", "", ""))
            words = rest
    return disambiguate(read_numbers(read_names(kept))) if kept else []


def is_foreign(words: list[Word]) -> bool:
    """Whether a text has more signs of another language than English words. A scene's names count for neither."""
    texts = [word for word in words if word.text[0].isalpha() and word.tag != "name"]
    signs = [
        word
        for word in texts
        if word.text in _phrases(("foreign",)) or (word.tag == "unknown" and not is_english(word.text))
    ]
    is_marked = any(word.text in _phrases(("foreign",)) or not word.text.isascii() for word in signs)
    english = [
        word for word in texts if word not in signs and word.tag not in (*NOUNS, "unknown") and len(word.text) > 2
    ]
    return (is_marked and len(signs) > len(english)) or (
        len(signs) > 2 and not english and not any(w.capital for w in signs[1:])
    )


def names_a_thing(words: list[Word]) -> bool:
    """Whether there is a known noun, or an unknown word after an article or an adjective."""
    return any(
        word.tag in NOUNS or (word.tag == "unknown" and before.tag in (*DETERMINERS, "color", "measure"))
        for before, word in zip([STOP, *words], words, strict=False)
    )


def points_back(words: list[Word]) -> bool:
    """Whether a pronoun stands for something that another clause names."""
    is_pointer = any(word.tag not in NOUNS and _POINTERS.intersection(word.text.split()) for word in words)
    return is_pointer or (bool(words) and words[-1].text in (*_DEMONSTRATIVES, "each"))


def is_avoidance(words: list[Word]) -> bool:
    """Whether the only thing that is named is one to keep from: "anywhere far from the sofa", "away from it"."""
    for at, word in enumerate(words):
        is_far = word.tag == "distance" and word.metres[1] is None
        is_far |= word.tag == "relation" and word.value in ("farthest", "except") and " " in word.text
        if is_far or (at and word.text in _REPELLING):
            return all(other.tag != "copula" for other in words[at:])
        if not (word.text in _VAGUE or word.tag in ("filler", "container", "place")) or word.text == "there":
            return False
    return False


def begins_noun_phrase(words: list[Word]) -> bool:
    words = words[2:] if words[2:] and text_of(words[:2]) in ("all of", "both of") else words
    words = words[1:] if words[1:] and words[0].text in ("only", "very", "far", "most", "all") else words
    first = words[0]
    if first.tag in (*DETERMINERS, "pronoun") or first.text in ("that", "there", "here"):
        return True
    if first.tag == "relation":  # "nearest chair"
        return first.value in ("closest", "farthest") and " " not in first.text
    run = list(takewhile(lambda word: word.tag in _NOMINAL or word.text in listed("joiners"), words))
    following = next((word for word in words[len(run) :] if word.tag != "filler"), STOP)
    if not run or first.tag == "filler" or following.tag in DETERMINERS:  # "bin the sofa"
        return False
    # With no article, only the words themselves show that the text is English, and no command.
    strange = [word.text for word in run if word.tag in ("unknown", "container") and not _is_look(word)]
    strange = [text for text in strange if text.isalpha() and text not in listed("places")]
    if len(words) == 1 or not strange:
        return True
    is_headless = run[-1].text in strange and any(word.tag == "definite" for word in words)  # "beware of the sofa"
    is_command = first.text in strange and (is_verb(first.text) or has([first], "forbidding", "stating"))
    return not (is_headless or is_command) and all(is_english(w) and len(w) >= _SHORTEST_ENGLISH for w in strange)


def may_be_noun_phrase(words: list[Word]) -> bool:
    """Whether only one strange word and no article keep it from being one: "exercise bike", but also "shirk sofa"."""
    run = list(takewhile(lambda word: word.tag in _NOMINAL, words))
    following = words[len(run)] if len(run) < len(words) else STOP
    is_one = sum(word.tag == "unknown" for word in run) == 1
    return is_one and following.tag in ("stop", *PLACING) and not has(run, "stating", "forbidding")


def begins_fragment(words: list[Word]) -> bool:
    """Whether it is a place, a viewpoint or a predicate with no subject: "by the door", "hanging above it"."""
    for at, word in enumerate(words):
        if word.text == "out of":  # "out of the two chairs"
            return any(other.plural for other in words)
        if word.tag in (*PLACING, "link", "copula", "relative") or word.text == "as":
            return word.text not in ("past", "around") or at > 0
        if at and (_is_look(word) or words[at - 1].text in ("like", "more")):
            return True
        if not (_is_participle(word) or word.text.endswith("ly") or word.text in _ADVERBS):
            return False
    return False


def first_fault(words: list[Word]) -> int | None:
    """Return the index of the first word that does not belong in a description, if there is one."""
    return next((at for at in range(len(words)) if not _belongs(words[:at], words[at], words[at + 1 :])), None)


def is_descriptive(words: list[Word], fault: int) -> bool:
    """Whether a clause goes on about things, places or looks after its fault, and is neither personal nor negative."""
    rest = [word for word in words[fault:] if word.text not in ("away", "around", "past", "out of")]
    is_concrete = any(word.tag in (*NOUNS, *PLACING, "color", "side", "measure") for word in rest[1:])
    is_denied = any(word.tag == "negation" for word in rest[:2])
    return is_concrete and not (is_denied or has(words, "stating") or has(rest, "forbidding"))


def _belongs(head: list[Word], word: Word, tail: list[Word]) -> bool:
    before = next((other for other in reversed(head) if other.tag != "filler"), STOP)
    following = next((other for other in tail if other.tag != "filler"), STOP)
    # After "facing the desk" or "in the back row", the noun phrase that matters may follow with no comma.
    has_viewpoint = any(other.tag == "viewpoint" for other in head) or (bool(head) and head[0].tag == "relation")
    in_relative = any(other.tag == "relative" or other.text == "whose" for other in head)
    if word.text in ("was", "were") and not any(other.tag in PLACING for other in (*head, *tail)):
        return False  # "there was a sofa" says nothing of today, but "the car was behind the shed" places it
    if after([word, *tail], "stating") is not None:
        is_viewer = has_viewpoint or following.tag == "viewpoint" or (before.text == "as" and word.text == "you")
        return is_viewer and word.text in ("you", "youre", "i")
    if word.tag == "copula":
        return (in_relative and not has(tail, "forbidding")) or _is_predicate(head, tail, is_denied=False)
    if word.tag == "negation":
        return _is_predicate(head, tail, is_denied=True)
    if word.text in ("will", "would", "can") and word.tag == "filler":
        return following.tag in ("copula", "relation")
    if word.tag in _VERBS:
        return has_viewpoint or word.text == "open" or before.tag in (*DETERMINERS, *_QUALITIES)
    if word.text == "out of":  # "out of the three chairs", but not "out of bounds"
        is_several = any(other.plural and other.tag != "unknown" for other in tail)
        return is_several or following.tag in ("indefinite", "adjective")
    if word.tag == "verb":
        return (word.text.endswith("ing") or in_relative) and not has([word], "forbidding")
    if word.tag in DETERMINERS:  # a second noun phrase needs a word to join it to the first
        is_alike = len(head) > 1 and head[-1].text == "like" and head[-2].tag == "filler"
        return has_viewpoint or is_alike or before.tag not in _NOMINAL or word.text in ("all", "each")
    if word.tag == "unknown" and head and _is_finite(head[-1], word, following):
        return in_relative and not has([word], "forbidding")
    return True


def _is_finite(before: Word, word: Word, following: Word) -> bool:
    """Whether an unknown word is a verb or a predicate, and no part of a noun: "the sofa stinks", "the one to shun"."""
    if before.text == "to":
        return is_verb(word.text)
    if before.tag not in (*NOUNS, "pronoun") or following.tag in NOUNS or not word.text.isalpha():
        return False
    if before.possessive or has([word], "forbidding"):  # "the sofa's wet"
        return True
    if following.tag in (*PLACING, "link"):  # "the towel draped over", "it rests against"
        return False
    return before.tag == "pronoun" or word.text.endswith("ed") or any(map(is_verb, singulars(word.text)[1:]))


def _is_predicate(subject: list[Word], words: list[Word], is_denied: bool) -> bool:
    """Whether what follows "is" or "not" says where a thing is, how it looks, or what it is."""
    content = [
        word for word in words if word.tag not in ("filler", "container", "break") or word.text in ("made", "shaped")
    ]
    if not content:
        return any(word.tag in PLACING for word in subject[:1])  # "by the door there is"
    first, following = content[0], content[1] if content[1:] else STOP
    if first.tag in ("negation", "copula"):  # which are checked in their turn
        return True
    if first.tag in PLACING:  # but "on fire" and "in the way" are no places
        is_idiom = (len(content) == 2 and following.tag in ("unknown", *_VERBS)) or content[-1].text == "way"
        return not is_idiom
    if first.tag == "link":
        return first.text != "out of" and (following.tag in (*DETERMINERS, *PLACING, *NOUNS) or _is_look(following))
    if first.tag in (*DETERMINERS, "pronoun", "place"):
        phrase = list(takewhile(lambda word: word.tag in (*DETERMINERS, *_NOMINAL), content))
        is_placed = len(content) > len(phrase) and content[len(phrase)].tag in (*PLACING, "relative", "link")
        if is_placed or any(_is_look(word) or word.tag in NOUNS for word in phrase):
            return True
        # "This is a monstera" names the thing, whatever the noun; "the sofa is a hazard" does not.
        is_naming = not names_a_thing(subject) or any(word.tag == "emphasis" for word in subject)
        return not is_denied and (is_naming or all(word.tag != "unknown" for word in phrase))
    if _is_look(first) or first.tag in NOUNS or "shaped" in (first.text, following.text) or first.text == "made":
        return (first.text, following.text) != ("left", "alone")
    return _is_participle(first) and (following.tag in (*PLACING, "link") or first.tag == "verb")


def _is_participle(word: Word) -> bool:
    return (word.text.endswith(("ing", "ed", "en")) or word.text in _PARTICIPLES) and not has([word], "forbidding")


def _is_look(word: Word) -> bool:
    return word.tag in _QUALITIES or after([word], "looks") == []
