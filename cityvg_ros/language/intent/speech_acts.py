"""What one clause does: request, ask, describe, forbid or remark. Only a form that is recognised counts as one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto

from cityvg_ros.language.intent.grammar import (
    NOUNS,
    PLACING,
    after,
    begins_fragment,
    begins_noun_phrase,
    disambiguated,
    first_fault,
    has,
    is_avoidance,
    is_descriptive,
    may_be_noun_phrase,
    names_a_thing,
    skipping,
    text_of,
    verb_of,
)
from cityvg_ros.language.rules.numbers import read_numbers
from cityvg_ros.language.spelling import is_english
from cityvg_ros.language.words import DETERMINERS, STOP, Word

_IDLE = ("me", "us", "here", "down", "back", "still", "a", "look")  # all that may follow a verb with no goal
_VERB_PARTICLES = ("me", "us", "up", "down", "out", "over", "back", "on", "in", "at", "for")
_DENIALS = ("cannot", "cant", "mustnt", "shouldnt", "wont", "wouldnt", "neednt", "none", "stop", "quit", "cease")
_LONGEST_COURTESY = 6  # words


class Act(Enum):
    NOTHING = auto()  # a courtesy, or a request that names and points at no thing
    REQUEST = auto()
    QUESTION = auto()  # about where a thing is, or which
    DESCRIPTION = auto()  # begins with a noun phrase
    FRAGMENT = auto()  # adds to a description: "next to the door", "facing the window"
    EXCLUSION = auto()  # "not the red one", "far from the door"
    ELABORATION = auto()  # is about things, places and looks alone, with some word that is not understood
    UNCLEAR = auto()  # begins as one of the above, and goes on in other words that are not understood
    REMARK = auto()
    PROHIBITION = auto()
    POSTPONEMENT = auto()  # holds only at another time, or under a condition


@dataclass(frozen=True)
class SpeechAct:
    act: Act
    body: list[Word]  # what follows the opening, without the courtesies
    opening: tuple[Word, ...] = ()  # the frames and the verb of a request or a question


def read_clause(words: list[Word], is_gerund: bool = False) -> SpeechAct:
    """Classify one clause. With `is_gerund`, a request may begin with "-ing" or "-ed", as it does after "before"."""
    if not (words := without_courtesies(words)) or text_of(words) in ("me", "us"):
        return SpeechAct(Act.NOTHING, [])
    speech_act = _question(words) or _request(words, is_gerund) or _need(words)
    speech_act = speech_act or SpeechAct(_statement(disambiguated(words)), words)
    if speech_act.act in (Act.REQUEST, Act.DESCRIPTION, Act.FRAGMENT) and _is_postponed(speech_act.body):
        return replace(speech_act, act=Act.POSTPONEMENT)
    if speech_act.act is Act.REMARK and _is_negative(words):
        return replace(speech_act, act=Act.PROHIBITION)
    return speech_act


def asks(words: list[Word]) -> bool:
    """Whether the words begin as any question does."""
    starts = (words := without_courtesies(words), skipping(words, "frames", "courtesies"))
    is_exclamation = text_of(words[:2]) in ("what a", "what an")
    return not is_exclamation and any(after(start, "locating", "asking") is not None for start in starts)


def without_courtesies(words: list[Word]) -> list[Word]:
    while (rest := after(words, "courtesies", "headings")) is not None and _is_preamble(words, rest):
        words = rest
    for at in range(max(len(words) - _LONGEST_COURTESY, 1), len(words)):
        if not skipping(words[at:], "courtesies") and words[at - 1].tag not in (*DETERMINERS, "copula"):
            return words[:at]
    return words[:-1] if text_of(words[-1:]) == "first" and words[1:] and words[-2].tag in NOUNS else words


def _is_preamble(words: list[Word], rest: list[Word]) -> bool:
    """Whether a leading courtesy is only that, and no part of "would you mind", "can you see" or "first door"."""
    longer = after(words, "frames", "locating")
    if longer is not None and len(longer) < len(rest):
        return False
    if after(words, "courtesies") is not None or not rest or rest[0].tag in DETERMINERS:
        return True
    return _request(rest, is_gerund=False) is not None


def _is_negative(words: list[Word]) -> bool:
    return has(words, "forbidding") or any(word.tag == "negation" or word.text in _DENIALS for word in words)


def _is_postponed(words: list[Word]) -> bool:
    """Whether the words give a time, such as "at 5". One that describes a noun, as in "the morning paper", is none."""
    is_hour = len(words) > 1 and words[-2].text == "at" and read_numbers(words[-1:])[0].tag == "number"
    rests = (after(words[at:], "postponing") for at in range(len(words)))
    is_last = len(words) > 1 and words[-1].text == "last" and words[-2].tag in NOUNS
    return is_hour or is_last or any(rest is not None and (not rest or rest[0].tag not in NOUNS) for rest in rests)


def _opened(act: Act, words: list[Word], body: list[Word]) -> SpeechAct:
    return SpeechAct(act, body, tuple(words[: max(len(words) - len(body), 1)]))


def _question(words: list[Word]) -> SpeechAct | None:
    for start in (words, skipping(words, "frames", "courtesies")):
        if (body := after(start, "locating")) is None:
            continue
        if start[0].text == "what" and body and body[0].text in ("a", "an", "about"):
            return None  # "what a nice sofa", "what about the sofa"
        is_plain = not any(word.text in (*_DENIALS, "never", "avoid") for word in body)
        return _opened(Act.QUESTION if is_plain else Act.UNCLEAR, words, body)
    return None


def _request(words: list[Word], is_gerund: bool) -> SpeechAct | None:
    """Read an imperative with a known verb, perhaps in a polite frame, or a wish. Return None for anything else."""
    start = words
    while start:
        if is_gerund and start[0].text.endswith(("ing", "ed")):
            start = [replace(start[0], text=verb_of(start[0].text) or start[0].text), *start[1:]]
        for body in _objects(start):
            if all(word.text in _IDLE for word in body):
                looks = bool({"check", "see", "inspect", "look"}.intersection(text_of(start).split()))
                return _opened(Act.REQUEST if looks else Act.NOTHING, words, body)
            if (act := _act_on(goal := _destination_of(start, body))) is not None:
                return _opened(Act.UNCLEAR if act is Act.REQUEST and _is_dismissal(start, body) else act, words, goal)
        # "Could you", and the "go" of "go find".
        rest = after(start, "frames", "courtesies")
        is_gerund = rest is not None and text_of(start[: len(start) - len(rest)]).endswith(("mind", "about", "try"))
        start = rest if rest is not None else start[1:] if start[0].text in ("go", "come") else []
    return None


def _destination_of(words: list[Word], body: list[Word]) -> list[Word]:
    """Return the place of "bring it to the table" or "put them in the sink", or else the whole body."""
    is_moved = body[0].text in ("it", "them") and (words[0].tag == "placing" or after(words, "carrying") is not None)
    place = after(skipping(body[1:], "particles") if after(body[1:], "goals") is None else body[1:], "goals")
    return place if is_moved and place and names_a_thing(place) else body


def _is_dismissal(words: list[Word], body: list[Word]) -> bool:
    """Whether a known verb may give the thing up: "drop the sofa", with no place to drop it, or "check it off"."""
    if words[0].tag == "placing":
        return all(word.tag not in PLACING and word.text not in ("to", "there", "here") for word in body)
    return body[-1].text in ("off", "away") and after(words, "particled") is None


def _objects(words: list[Word]) -> list[list[Word]]:
    """List what follows the leading verb and its particles, for each way of reading them."""
    bodies: list[list[Word]] = []
    if after(words, "forbidding") is not None:  # "watch out for", "get off"
        return bodies
    rest = after(words, "going")
    while rest is not None:
        if all(word.text in (*_IDLE, "there") for word in rest) or is_avoidance(rest):
            bodies.insert(0, rest)
        elif (body := after(rest, "goals")) is not None:
            bodies.insert(0, body)
        rest = after(rest, "particles", "courtesies")
    if (rest := after(words, "reaching", "wishes")) is not None:
        is_nominal = words[0].tag in (*NOUNS, "adjective", "measure")  # "empty box", "water bottle"
        if not is_nominal or (rest and (rest[0].tag in (*DETERMINERS, "pronoun") or rest[0].text == "both")):
            while rest and rest[0].text in _VERB_PARTICLES:
                rest = rest[1:]
            bodies.append(rest)
    return bodies


def _act_on(body: list[Word]) -> Act | None:
    """Classify the words after a verb: a request if they describe a thing, and None if they are not its object."""
    if body[0].text == "where":  # "show me where the sink is"
        body = [word for word in body[1:] if word.tag != "copula"] or body
    words = disambiguated(body)
    if is_avoidance(words):
        return Act.PROHIBITION
    if not begins_noun_phrase(words):
        return Act.UNCLEAR if may_be_noun_phrase(words) else None
    return Act.REQUEST if first_fault(words) is None else Act.UNCLEAR


def _statement(words: list[Word]) -> Act:
    denial = next((at for at, word in enumerate(words) if word.tag == "negation"), None)
    if words[0].tag == "side" and after(words, "forbidding") is not None:  # "back off"
        return Act.REMARK
    if denial == 0 or is_avoidance(words):
        act = Act.EXCLUSION
    elif begins_noun_phrase(words):
        # "It is not the sofa", but "the one with no arms".
        is_denied = denial is not None and not names_a_thing(words[:denial]) and words[denial - 1].tag != "relation"
        act = Act.EXCLUSION if is_denied else Act.DESCRIPTION
    elif begins_fragment(words):
        act = Act.FRAGMENT
    elif words[0].text.endswith(("s", "ing")) and is_descriptive(words, 0) and is_english(words[0].text):
        return Act.ELABORATION  # "and opens onto the yard"
    else:
        return Act.UNCLEAR if may_be_noun_phrase(words) and not _is_negative(words) else Act.REMARK
    if (fault := first_fault(words)) is None:
        # "There is no lamp above this desk" may be about the desk.
        goes_on = any(word.tag in ("copula", "relative") or word.text == "this" for word in words[(denial or 0) + 1 :])
        return Act.UNCLEAR if act is Act.EXCLUSION and goes_on and words[0].tag != "negation" else act
    if is_descriptive(words, fault) and denial != 0:
        return Act.ELABORATION
    is_qualified = any(word.tag in (*PLACING, "side", "measure", "ordinal", "relative") for word in words[:fault])
    is_forbidden = has([word for word in words[fault:] if word.tag != "relation"], "forbidding") or denial == 0
    return Act.UNCLEAR if is_qualified and not is_forbidden else Act.REMARK


def _need(words: list[Word]) -> SpeechAct | None:
    """Read a statement of what a thing needs done, such as "the plant needs watering", as a request."""
    at = next((at for at, word in enumerate(words) if word.text in ("needs", "need", "requires")), 0)
    wanted = next((word for word in words[at + 1 :] if word.text not in ("to", "be", "a", "some")), STOP)
    is_agent = text_of(words[at + 1 : at + 3]) == f"to {wanted.text}"  # "someone needs to fix the sink"
    is_need = at and verb_of(wanted.text) and not is_agent and _act_on(words[:at]) is Act.REQUEST
    return SpeechAct(Act.REQUEST, words[:at], tuple(words[at:])) if is_need else None
