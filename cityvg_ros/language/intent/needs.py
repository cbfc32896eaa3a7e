"""Finds the need in a text that says what is to be done, and not which thing to go to: "somewhere to sit"."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum
from itertools import pairwise

from cityvg_ros.language.intent.grammar import NOUNS, after, has, skipping, text_of
from cityvg_ros.language.intent.speech_acts import Act, SpeechAct, asks, without_courtesies
from cityvg_ros.language.words import DETERMINERS, STOP, Word, grouped

_HOLDERS = ("somewhere", "someplace", "anywhere", "something", "anything", "whatever", "stuff")
_NOMINAL_HOLDERS = (
    "place",
    "spot",
    "thing",
    "surface",
    "area",
    "space",
    "way",
    "appliance",
    "machine",
    "device",
    "one",
)
_LINKS = ("to", "for", "that", "which", "where")
_SPEAKERS = ("i", "we", "you", "one", "people")
_MODALS = ("can", "could", "do", "should", "shall", "might", "would", "may", "am", "are")
_HELD = ("my", "our", "this", "these", "some", "myself")
_NO_VERBS = ("copula", "side", "negation", "relation", "distance", "viewpoint", "ordinal", "color", "measure", "stop")
_PLACINGS = ("near", "beside", "closest", "farthest", "against", "below", "behind", "front", "left", "right")
_MAX_HOLDER_WORDS = 2  # adjectives after "something"
_MAX_HINT_WORDS = 8


class Wording(Enum):
    """How plainly a text states a need. The value is the cosine that a known use must then have with it."""

    PURPOSE = 0.5  # "somewhere to sit"; if nothing serves it, the answer is `not_found`
    STATE = 0.62  # "I'm thirsty"; if it is no known need, it is a remark
    HINT = 0.82  # "the way out"; it counts only if the words name no thing of the map


@dataclass(frozen=True)
class Need:
    text: str
    wording: Wording
    place: str = ""  # where it is to be served, as typed: "in the kitchen"


def need_in(words: list[Word], speech_act: SpeechAct, typed: str) -> Need | None:
    """Return the need that one clause states or may hint at. `speech_act` is how it reads as one about a thing."""
    words = without_courtesies(words)
    if (
        not words
        or has(words, "postponing")
        or any(w.tag == "negation" or w.text in ("no longer", "anymore") for w in words)
    ):
        return None
    if words[0].text in ("this", "it", "that") and text_of(words[1:3]) in ("is a", "is an", "is the"):
        return None  # "this is a place to sit" describes one
    words, place = _without_place(words, typed)
    if purpose := _purpose(_single(words), speech_act):
        return Need(text_of(_without_nearness(purpose)), Wording.PURPOSE, place)
    if any(word.tag == "name" for word in words) or _names_the_thing(words) or has(words, "past"):
        return None
    if speech_act.act not in (Act.REQUEST, Act.QUESTION) and after(words, "states") is not None and not asks(words):
        return Need(text_of(words), Wording.STATE, place)
    is_plain = speech_act.act in (Act.REQUEST, Act.QUESTION, Act.DESCRIPTION)
    body = [word for word in speech_act.body if word in words and word.tag != "copula"] if is_plain else words
    is_hint = 0 < len(body) <= _MAX_HINT_WORDS and after(words, "forbidding") is None
    is_order = speech_act.act is not Act.QUESTION and any(word.text in _HELD for word in body)  # "heat up my lunch"
    return Need(text_of(skipping(words, "frames") if is_order else body), Wording.HINT, place) if is_hint else None


def _single(words: list[Word]) -> list[Word]:
    """Split the lexicon's phrases that hide a frame, such as "i can" and "where is", into their words."""
    is_whole = (*NOUNS, "relation", "side", "viewpoint", "measure", "color")
    return [
        replace(word, text=text)
        for word in words
        for text in ([word.text] if word.tag in is_whole else word.text.split())
    ]


def _purpose(words: list[Word], speech_act: SpeechAct) -> list[Word] | None:
    """Return the words that say what is to be done, if the clause has one of the forms of a purpose."""
    if purpose := _after_holder(words):
        return purpose
    if (rest := after(words, "longings")) and not _has_thing(rest):
        return rest
    rest = _after_question(words) or after(words, "intentions")
    if not rest or (rest[0].tag in (*_NO_VERBS, *DETERMINERS) and rest[0].text != "have") or _names_the_thing(rest):
        return None
    is_held = any(word.text in _HELD for word in rest)
    if after(rest, "seeking") is not None:  # "where can I find a chair", but "where can I get some water"
        return rest if rest[0].text in ("get", "grab", "have", "take", "keep") and not _has_thing(rest) else None
    is_about_it = (
        speech_act.act is Act.REQUEST
        and not is_held
        and (_ends_in_thing(rest) or any(word.text == "the" for word in rest))
    )
    return None if is_about_it else rest


def _after_holder(words: list[Word]) -> list[Word] | None:
    """Read "something cold to drink", "a place where I can sit" and "somewhere I can sit"."""
    for at, word in enumerate(words):
        if word.text in _HOLDERS or (
            word.text in _NOMINAL_HOLDERS and word.text != "one" and at and words[at - 1].tag != "relation"
        ):
            for end in range(at + 1, min(at + 2 + _MAX_HOLDER_WORDS, len(words))):
                link, rest = words[end], words[end + 1 :]
                subject = _after_subject(words[end:]) or (_after_subject(rest) if link.text in _LINKS else None)
                rest = subject or (skipping(rest, "modals") if link.text in _LINKS and link.text != "where" else [])
                is_verb = (
                    bool(rest) and rest[0].tag not in _NO_VERBS and rest[0].text not in ("the", "has", "looks", "you")
                )
                if (
                    is_verb
                    and not (word.text == "way" and after(rest, "seeking") is not None)
                    and (word.text != "way" or not _has_thing(rest))
                ):
                    return [*rest, *words[at + 1 : end]]  # the verb first
                if link.tag in (*_NO_VERBS[:6], *NOUNS):
                    break
        if word.tag in NOUNS and word.text not in _NOMINAL_HOLDERS:
            break
    return None


def _after_subject(words: list[Word]) -> list[Word] | None:
    is_modal = len(words) > 2 and words[0].text in _SPEAKERS and words[1].text in _MODALS
    return words[2:] if is_modal else None


def _after_question(words: list[Word]) -> list[Word] | None:
    """Read "where can I ...", "where I can ...", "where to ...", "what keeps ..." and "where does this ... go"."""
    at = next((at for at, word in enumerate(words) if word.text in ("where", "what", "how")), None)
    if at is None or _has_thing(words[:at]) or len(rest := words[at + 1 :]) < 2:
        return None
    if rest[0].text in _MODALS and rest[1].text in _SPEAKERS:
        is_asking_it = rest[1].text == "you" and (
            words[at].text == "what" or has(rest, "seeking")
        )  # "what can you see"
        return None if is_asking_it else skipping(rest[2:], "modals")
    if rest[0].text in _MODALS and text_of(rest[2:4]) == "of us":
        return rest[4:]
    if words[at].text == "where" and rest[-1].text in ("go", "belong") and rest[0].text in (*_MODALS, "does"):
        return [replace(STOP, tag="unknown", text="put"), *(word for word in rest[1:-1] if word.text != "the")]
    if words[at].text == "what" and rest[0].text in ("can", "could", "will", "would"):
        return rest[1:]
    return _after_subject(rest) or (rest[1:] if rest[0].text == "to" else None)


def _without_place(words: list[Word], typed: str) -> tuple[list[Word], str]:
    """Take a last phrase such as "in the kitchen" or "near the window" off a clause."""
    end = words[-1].span[1]
    for at, (word, following) in enumerate(pairwise(words)):
        verb, _, link = word.text.rpartition(" ")
        is_inside = (word.tag == "relation" and word.value == "inside") or (word.tag != "relation" and link == "in")
        is_beside = word.tag == "relation" and word.value in _PLACINGS and words[-1].tag in (*NOUNS, "unknown")
        is_place = is_beside or (is_inside and words[-1].tag in ("room", "name"))
        if is_place and word.tag != "relation" and verb:  # "sit in" is one word to the lexicon
            return [*words[:at], replace(word, text=verb)], f"in {typed[following.span[0] : end]}"
        if at and is_place and (following.text in ("the", "a", "an") or following.tag == "name"):
            return words[:at], typed[word.span[0] : end]
    if words[1:] and words[-1].text in grouped("levels"):
        return words[:-1], words[-1].text
    return words, ""


def _without_nearness(words: list[Word]) -> list[Word]:
    ends = (at for at in range(1, len(words)) if after(words[at:], "hereabouts") == [])
    return words[: next(ends, len(words))]


def _has_thing(words: list[Word]) -> bool:
    return any(word.tag in NOUNS and word.text != "water" for word in words)


def _ends_in_thing(words: list[Word]) -> bool:
    return words[-1].tag in NOUNS and words[-1].text != "water" and not any(word.text == "of" for word in words)


def _names_the_thing(words: list[Word]) -> bool:
    """Whether a known noun follows "the", so that the clause is about that very thing."""
    articles = [at for at, word in enumerate(words) if word.text in ("the", "that", "those")]
    return any(
        word.tag in ("noun", "name", "room") and word.text != "room"
        for word in words[min(articles, default=len(words)) :]
    )
