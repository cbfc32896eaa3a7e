"""What a text wants of the robot, and which of its words say where to. This comes before any parser or method."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from itertools import takewhile

from cityvg_ros.language.intent.clauses import Clause, read_clauses
from cityvg_ros.language.intent.grammar import NOUNS, after, has, names_a_thing, points_back, skipping, text_of
from cityvg_ros.language.intent.speech_acts import Act, asks, read_clause, without_courtesies
from cityvg_ros.language.rules.numbers import read_numbers
from cityvg_ros.language.rules.proper_names import is_called, is_series, read_names
from cityvg_ros.language.tree import check_text
from cityvg_ros.language.words import DETERMINERS, STOP, Nouns, Word, grouped, lexicon, listed, plain, tag

_NOUNS = ("noun", "name", "room", "unknown", "part", "pronoun")
_MODIFIERS = ("color", "measure", "adjective", "side", "ordinal")
_STOREYS = ("floor", "level", "storey", "story", "deck")
_WHOLE_SCENE = ("room", "scene", "map", "image", "apartment")
_GOAL_ACTS = (Act.REQUEST, Act.QUESTION, Act.DESCRIPTION, Act.ELABORATION, Act.UNCLEAR)
_PARSED_OPENINGS = ("command", "choice", "placing", "filler", "link", "viewpoint", "copula")  # tags


class Intent(str, Enum):
    GO = "go"  # a command, or a bare description
    ASK = "ask"  # a question or a count
    AVOID = "avoid"
    NONE = "none"


@dataclass(frozen=True)
class Utterance:
    intent: Intent
    text: str = ""  # the part that says which thing; empty if there is no goal
    reason: str = ""  # why there is none
    ignored: tuple[str, ...] = ()  # the clauses that were left out of `text`
    doubts: tuple[str, ...] = ()  # sentences on why no answer to it can be `found`
    unchecked: tuple[str, ...] = ()  # the words behind those doubts
    avoided: tuple[str, ...] = ()  # the descriptions of things that it forbids
    selective: frozenset[str] = frozenset()  # the words that are there only to single the thing out

    def doubts_of(self, unused: list[str]) -> list[str]:
        """List its own doubts, and one for each selective phrase among those that a parser could not use."""
        ends = ((phrase, phrase.removeprefix("not ").split()) for phrase in unused)
        lost = [phrase for phrase, words in ends if {*words[:1], *words[-1:]} <= self.selective]
        return [*self.doubts, *(f"The words {phrase!r} may single out another." for phrase in lost)]


def understand(text: str, nouns: Nouns | None = None) -> Utterance:
    """Find a text's intent, and the part of it that says which thing is meant.

    A text has a goal only if it is understood as a request, a question or a description, and is not taken back.
    """
    check_text(text)
    typed = plain(text)

    def quoted(words: list[Word]) -> str:
        return typed[words[0].span[0] : words[-1].span[1]]

    clauses = read_clauses(typed, tag(text, nouns)[0])
    if (standing := _without_retracted(clauses)) is None:
        return Utterance(Intent.NONE, reason="The request is cancelled.")
    kept = _without_asides(step := _first_step(standing))
    if refusal := _refusal(standing, kept):
        intent, reason, clause = refusal
        return Utterance(intent, reason=reason.format(repr(quoted(clause.words))))

    unclear = [quoted(clause.words) for clause in kept if _casts_doubt(clause, kept)]
    about_it = [clause for clause in step if clause in kept or (clause.act is Act.REMARK and points_back(clause.words))]
    unknown = uncheckable_phrases([clause.words for clause in about_it], nouns or Nouns())
    dropped = [clause for clause in clauses if clause not in kept]
    parts = [(clause, _parser_opening(clause)) for clause in kept]
    if dropped or any(lead for _, lead in parts):
        text = " ".join(
            " ".join([*(c.joints if at else ()), lead, quoted(c.speech_act.body if lead else c.words)])
            for at, (c, lead) in enumerate(parts)
        )
    return Utterance(
        _intent(kept),
        " ".join(text.split()) if dropped else text,
        ignored=tuple(quoted(clause.words) for clause in dropped),
        doubts=(
            *(f"The words {words!r} were not understood." for words in unclear),
            *(f"The map cannot tell which one {words!r} means." for words in unknown),
        ),
        unchecked=(*unclear, *unknown),
        avoided=tuple(quoted(_thing_of(c)) for c in dropped if c.act is Act.PROHIBITION and c.has_thing),
        selective=frozenset(token for clause in kept for token in _selective_words(clause, kept)),
    )


def _without_retracted(clauses: list[Clause]) -> list[Clause] | None:
    """Return the clauses that the speaker has not taken back, or None if nothing came in the place of those."""
    standing: list[Clause] = []
    for at, clause in enumerate(clauses):
        rest = _after_retraction(clause)
        if rest:
            clause.words, clause.speech_act = rest, read_clause(rest)
        later = [other for other in clauses[at + 1 if rest == [] else at :] if other.act in _GOAL_ACTS]
        if rest is not None and not later:
            is_forbidding = not standing and any(other.has_thing for other in clauses[at:])  # "do not, ever, go there"
            return clauses if is_forbidding else None
        if rest is not None or (later and _corrects(clause, later[0], standing)):
            # In "the red chair, no, the blue one", the first still lends its noun.
            lenders = [other for other in standing if other.has_thing and other.act in _GOAL_ACTS][:1]
            later[0].is_asked |= any(other.act is Act.QUESTION for other in standing)
            standing = lenders if "one" in text_of(later[0].words).split() else []
            for lender in standing:
                lender.becomes(Act.EXCLUSION)
                lender.is_denied = True
        if rest != []:
            standing.append(clause)
    return standing


def _after_retraction(clause: Clause) -> list[Word] | None:
    """Return what follows words such as "no wait" at the start of a clause, or None if it starts with none."""
    words = skipping(clause.words, "corrections", "courtesies")
    rest = skipping(words, "retractions", "corrections", "courtesies")
    if len(rest) == len(words):
        return None
    if not rest:
        is_order = clause.follows("and", "then") and clause.act is Act.NOTHING  # "go there and wait"
        return None if is_order else []
    # "No wait the sink" has a break in it, and "cancel the sink" an object.
    is_break = words[0].text in ("no", "nope", "oops") or text_of(words).startswith("on second")
    is_break |= text_of(words[:2]).endswith((" that", " wait"))
    is_break |= words[0].text == "wait" and rest[0].tag == "definite"
    is_whole = rest[0].tag == "definite" or (len(words) - len(rest) > 1 and read_clause(rest).act is Act.REQUEST)
    return rest if is_break and is_whole else None


def _corrects(clause: Clause, following: Clause, earlier: list[Clause]) -> bool:
    """Whether words such as "actually" or "instead" put another thing in the place of an earlier one."""
    is_marked = after(clause.words, "corrections") is not None or clause.words[-1].text == "instead"
    is_described = any(other.has_copula and other.act is Act.DESCRIPTION for other in earlier)  # "I mean the left one"
    body = following.speech_act.body
    is_another = (following.has_thing and not points_back(body)) or "one" in text_of(body).split()
    return is_marked and is_another and not is_described and any(other.has_thing for other in earlier)


def _first_step(clauses: list[Clause]) -> list[Clause]:
    """Keep the first of several destinations in a stated order. With no order, mark the others as unclear."""
    steps: list[list[Clause]] = [[]]
    for clause in clauses:
        if _begins_step(clause, steps[-1]):
            steps.append([])
        steps[-1].append(clause)
    stated = next((step for step in steps if any(map(_is_first, step))), None)
    first = stated or next((step for step in steps if not step or not step[0].follows("before")), steps[0])
    for clause in (clause for clause in first if clause.follows("before") and clause.act is Act.REQUEST):
        clause.becomes(Act.UNCLEAR)  # whatever comes first, it is not this
    for step in steps[1:] if first is steps[0] and not stated else ():
        if not (_is_sequel(step[0]) or step[0].follows("and", "before")):
            step[0].becomes(Act.UNCLEAR)
    return [c for c in clauses if c in first or c.act in (Act.POSTPONEMENT, Act.PROHIBITION, Act.UNCLEAR, Act.REMARK)]


def _begins_step(clause: Clause, step: list[Clause]) -> bool:
    goals = [other for other in step if other.act in (Act.REQUEST, Act.DESCRIPTION) and _has_object(other)]
    body = clause.speech_act.body
    # "Go two cars to the right" and "choose the chair on the left" start from the thing before.
    goes_on = any(word.tag in ("ordinal", "other", "neighbour") for word in body[:-1]) or _starts_counting(body)
    goes_on |= points_back(body) or any(word.text in ("choose", "select", "pick") for word in clause.speech_act.opening)
    if not goals or not _has_object(clause) or (goes_on and not clause.follows("before")):
        return False
    if clause.act is Act.REQUEST:
        return any(other.act is Act.REQUEST for other in goals) or _is_sequel(clause) or clause.follows("before")
    is_ordered = _is_sequel(clause) or _is_first(clause) or goals[0].follows("before", "after")
    return clause.act is Act.DESCRIPTION and not clause.has_copula and is_ordered


def _starts_counting(words: list[Word]) -> bool:
    return bool(words) and (words[0].text.isdigit() or words[0].text in ("two", "three", "four", "five"))


def _has_object(clause: Clause) -> bool:
    """Whether a clause names a thing. A room does not count: "go to the kitchen and get the mug" has one goal."""
    return names_a_thing([word for word in clause.speech_act.body if word.tag != "room"])


def _is_sequel(clause: Clause) -> bool:
    return clause.follows("then") or text_of(clause.words).startswith(("next ", "after that", "afterwards", "finally"))


def _is_first(clause: Clause) -> bool:
    text = text_of(clause.words)
    is_heading = text.startswith(("first", "before")) and without_courtesies(clause.words)[:1] != clause.words[:1]
    return is_heading or clause.follows("after") or text.endswith((" first", " beforehand"))


def _without_asides(clauses: list[Clause]) -> list[Clause]:
    """Drop what does not say which thing is meant: prohibitions, and remarks beside a request that names its own."""
    requests = [clause for clause in clauses if clause.act is Act.REQUEST and _has_object(clause)]
    requests = requests or [clause for clause in clauses if clause.act is Act.QUESTION and _has_object(clause)]

    def is_aside(at: int, clause: Clause) -> bool:
        leads_up = any(other in requests and not points_back(other.speech_act.body) for other in clauses[at + 1 :])
        is_later = any(other in requests for other in clauses[:at])
        if clause.act is Act.PROHIBITION:
            is_negated_place = bool(clauses[:at]) and clause.words[0].text in ("it", "there", "this")
            return (clause.has_thing and not is_negated_place) or leads_up or (is_later and _is_about_manner(clause))
        if clause.act is Act.NOTHING and clause.speech_act.opening and not requests:
            return False
        if clause.act is Act.NOTHING:
            return any(word.tag not in ("filler", "break") for word in clause.words)
        is_question = clause.act in (Act.QUESTION, Act.UNCLEAR) and asks(clause.words) and clause not in requests
        is_vocative = clause.act is Act.DESCRIPTION and all(word.tag == "unknown" for word in clause.words)
        return (leads_up and (is_question or is_vocative or clause.act in (Act.REMARK, Act.ELABORATION))) or (
            is_later and _is_reason(clause)
        )

    return [clause for at, clause in enumerate(clauses) if not is_aside(at, clause)]


def _is_reason(clause: Clause) -> bool:
    """Whether a clause that was not understood only says why: "it is leaking", "because I am tired"."""
    if clause.act not in (Act.REMARK, Act.ELABORATION, Act.UNCLEAR) or clause.speech_act.opening:
        return False
    is_statement = clause.words[0].tag not in DETERMINERS or (
        clause.has_copula and "one" not in text_of(clause.words).split()
    )
    is_stated = clause.act is not Act.UNCLEAR and is_statement and after(clause.words, "reasons") is not None
    return is_stated or clause.follows("because", "since", "so")


def _is_about_manner(clause: Clause) -> bool:
    """Whether a prohibition leaves a request standing, as "don't touch it" does, but not "don't go there"."""
    words = [word for word in clause.words if word.tag != "negation" and word.text != "do"]
    return after(words, "manners") is not None and not has(words, "forbidding")


def _refusal(standing: list[Clause], kept: list[Clause]) -> tuple[Intent, str, Clause] | None:
    """Return the intent, the reason and the clause that it quotes, if the text has no goal."""
    first = {clause.act: clause for clause in reversed(kept)}
    telling = [c for c in kept if c.act in _GOAL_ACTS or (c.act is Act.FRAGMENT and c.has_thing)]
    if Act.POSTPONEMENT in first and (Act.REQUEST in first or not telling):
        return Intent.NONE, "It is meant for another time, or under a condition: {}.", first[Act.POSTPONEMENT]
    forbidding = [clause for clause in standing if clause.act in (Act.PROHIBITION, Act.EXCLUSION)]
    # One clause of a long description that is not understood only casts doubt on it.
    is_forbidden = Act.PROHIBITION in first and sum(clause.act is Act.DESCRIPTION for clause in kept) < 2
    if forbidding and (is_forbidden or not telling or not any(clause.has_thing for clause in kept)):
        return Intent.AVOID, "It says where not to go: {}.", forbidding[0]
    if Act.REMARK in first and not any(c.act is Act.REQUEST or (c.has_thing and c.act in _GOAL_ACTS) for c in kept):
        return Intent.NONE, "{} was not understood as a request, a question or a description.", first[Act.REMARK]
    if standing and (not kept or all(clause.act is Act.NOTHING and not clause.speech_act.opening for clause in kept)):
        return Intent.NONE, "{} asks for nothing.", standing[0]
    return None


def _casts_doubt(clause: Clause, kept: list[Clause]) -> bool:
    """Whether a clause may take back or change the goal. A remark before a request only leads up to that."""
    if clause.act in (Act.REMARK, Act.ELABORATION) and any(c.act is Act.REQUEST for c in kept[kept.index(clause) :]):
        return False
    if clause.act is Act.NOTHING and clause.speech_act.opening:  # "if you see the sofa, turn back"
        is_going = text_of(clause.words).startswith(("go", "please go", "let")) and not clause.speech_act.body
        return not is_going and all(other.act is not Act.REQUEST for other in kept)
    if clause.act is Act.ELABORATION:  # which passes where a full sentence presents the thing
        return not any(other.act is Act.DESCRIPTION and other.has_copula for other in kept)
    return clause.act in (Act.REMARK, Act.UNCLEAR, Act.POSTPONEMENT, Act.PROHIBITION)


def _intent(kept: list[Clause]) -> Intent:
    if any(clause.act is Act.REQUEST for clause in kept):
        return Intent.GO
    is_question = any(c.is_asked or c.act is Act.QUESTION for c in kept) or (bool(kept) and asks(kept[0].words))
    return Intent.ASK if is_question else Intent.GO


def _parser_opening(clause: Clause) -> str:
    """Return the words that replace a clause's opening for the parser, where the lexicon lacks that opening."""
    if clause.is_denied:
        return "not"
    opening, body = clause.speech_act.opening, clause.speech_act.body
    if clause.act is not Act.REQUEST or not (opening and clause.has_thing):
        return ""
    others = [word for word in clause.words if word not in body]
    return "go to" if any(word.tag not in _PARSED_OPENINGS for word in others) or clause.follows("after") else ""


def _selective_words(clause: Clause, kept: list[Clause]) -> list[str]:
    """List the words that must be there to single the thing out: those of a command or a bare noun phrase.

    Full sentences also say what tells nothing apart, so they have none.
    """
    if clause.act not in (Act.REQUEST, Act.DESCRIPTION, Act.FRAGMENT):
        return []
    if clause.has_copula and clause.act is not Act.REQUEST:
        return []
    if any(other.act is Act.DESCRIPTION and other.has_copula for other in kept):
        return []
    words = clause.speech_act.body
    is_put = any(word.tag == "placing" for word in clause.speech_act.opening)
    if is_put or has(list(clause.speech_act.opening), "carrying"):  # what is handed over is not looked for
        places = (at for at, word in enumerate(words) if word.text == "to" or (is_put and word.tag == "relation"))
        words = words[next(places, 0) :]
    words = list(takewhile(lambda word: word.text not in ("instead of", "rather than", "for"), words))
    return [token for word in words for token in f"{word.text} {word.value}".split()]


def _thing_of(clause: Clause) -> list[Word]:
    """Return the words of a prohibition from its first noun phrase on."""
    starts = (at for at, word in enumerate(clause.words) if word.tag in (*DETERMINERS, *NOUNS, "color", "measure"))
    return clause.words[next(starts) :]


def uncheckable_phrases(clauses: list[list[Word]], nouns: Nouns) -> list[str]:
    """List the phrases that single a thing out by what the map lacks: an owner, a storey, a room or a number.

    A name that the scene has is never one.
    """
    words = [word for clause in clauses for word in (*clause, STOP)]
    found = [word.text for word in read_names(words) if _is_unknown_series(word, nouns)]
    for at, word in enumerate(words):
        before, rest = words[at - 1] if at else STOP, [*words[at + 1 :], STOP]
        head = next((other for other in rest if other.tag not in _MODIFIERS), STOP)
        if word.tag == "name":
            if before.tag in ("unknown", "side", "ordinal") or before.text in ("old", "new"):  # "North Alder Clinic"
                found.append(f"{before.text} {word.text}")
            if rest[0].tag in ("unknown", "side") and rest[0].capital and not word.possessive:  # "Alder Clinic East"
                found.append(f"{word.text} {rest[0].text}")
        elif word.possessive and head.tag in _NOUNS and (word.tag in ("unknown", "neighbour") or word.capital):
            found.append(f"{word.text}'s {head.text}")
        elif word.tag == "unknown" and head.tag == "noun" and _is_owned(head, nouns):  # "Maria desk", beside Mario's
            found.append(f"{word.text} {head.text}")
        elif word.tag == "room" and _is_unmarked_room(words[: at + 1], nouns):
            found += [word.text] if word.possessive or rest[0].tag not in _NOUNS else []
        elif _is_known_storey(before, word, nouns):
            continue
        elif word.text in listed("elsewhere") or f"{word.text} {rest[0].text}" in listed("elsewhere"):
            is_relation = word.tag == "relation" and rest[0].tag in (*DETERMINERS, "name", "noun", "unknown")
            found += [] if is_relation else [word.text]
        elif word.text in _STOREYS and (_is_ordinal(before) or before.text in listed("storey_names")):
            is_shelf = word.text == "level" and any(other.text in ("shelf", "shelves", "bookshelf") for other in words)
            found += [] if is_shelf else [f"{before.text} {word.text}"]
        elif word.text in listed("contrasts") and head.tag in _NOUNS and _stands_alone(words[:at]):
            found.append(f"{word.text} {head.text}")
    return list(dict.fromkeys(found))


def _is_unknown_series(word: Word, nouns: Nouns) -> bool:
    """Whether it is a name such as "bed 13" that ends none of the scene's names."""
    known = (*nouns.names, *nouns.labels)
    return word.tag == "name" and is_series(word.text) and not any(is_called(name, word.text) for name in known)


def _is_owned(noun: Word, nouns: Nouns) -> bool:
    """Whether the scene names a thing of this kind after its owner."""
    return any(f"{owner} {noun.value}" in nouns.names for owner in nouns.owners)


def _is_unmarked_room(words: list[Word], nouns: Nouns) -> bool:
    """Whether the words end in a room that the thing is in, and that the scene can neither find nor rule out."""
    link = next((word for word in reversed(words[:-1]) if word.tag not in (*DETERMINERS, *_MODIFIERS)), STOP)
    is_marked = (
        words[-1].value in (*lexicon()["zones"], *_WHOLE_SCENE, *nouns.places) or words[-1].value in nouns.labels
    )
    return (words[-1].possessive or link.text in ("in", "inside", "at", "from")) and not is_marked


def _is_known_storey(before: Word, word: Word, nouns: Nouns) -> bool:
    storey = grouped("levels").get(f"{before.text} {word.text}") or grouped("levels").get(word.text)
    return storey in nouns.places and before.tag != "negation"


def _is_ordinal(word: Word) -> bool:
    return read_numbers([word])[0].tag == "ordinal"


def _stands_alone(before: list[Word]) -> bool:
    """Whether "the other" has nothing to be other than. In "the chair by the other chair" it has."""
    return not any(word.tag in ("noun", "name") for word in before)
