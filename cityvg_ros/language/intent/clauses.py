"""Splits a text into clauses, and gives each the speech act that it has in its place."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from itertools import pairwise

from cityvg_ros.language.intent.grammar import NOUNS, after, has, names_a_thing, skipping, text_of
from cityvg_ros.language.intent.needs import Need, Wording, need_in
from cityvg_ros.language.intent.speech_acts import Act, SpeechAct, asks, read_clause, without_courtesies
from cityvg_ros.language.tree import DISTANCES
from cityvg_ros.language.words import DETERMINERS, STOP, Word

_CONJUNCTIONS = ("and", "but", "or", "nor", "then", "so", "because", "since", "though", "although", "whereas")
_CONDITIONS = ("if", "when", "whenever", "once", "unless", "until", "till", "while", "provided", "assuming", "suppose")
_PEOPLE = ("you", "youve", "youre", "your", "i", "im", "ive", "we", "they")
_AUXILIARIES = ("are", "were", "am", "is", "have", "been", "to", "found", "seen", "first", "directly", "one")
_CHOOSING = ("choose", "select", "pick", "find")
_REPORTING = ("say", "says", "said", "told", "reads", "wrote", "writes", "shouted", "quote", "pretend", "imagine")
_DASH = re.compile(r"\s-|-\s|--|[\N{EM DASH}\N{EN DASH}\n]")
_LOOKAHEAD = 6  # words, within which a phrase such as "tell me when you see" ends


@dataclass(eq=False)
class Clause:
    joints: list[str] = field(default_factory=list)  # the punctuation and conjunctions before it
    words: list[Word] = field(default_factory=list)
    speech_act: SpeechAct = field(default_factory=lambda: SpeechAct(Act.NOTHING, []))
    is_asked: bool = False  # a question mark follows
    is_denied: bool = False  # it describes what is not meant, though it has no "not"
    is_purpose: bool = False  # it says why to go: "to wash the cup"
    need: Need | None = None

    @property
    def is_need(self) -> bool:
        """Whether it plainly states a need, in the place of a thing."""
        return self.need is not None and self.need.wording is Wording.PURPOSE

    @property
    def act(self) -> Act:
        return self.speech_act.act

    @property
    def has_thing(self) -> bool:
        return names_a_thing(self.speech_act.body)

    @property
    def has_copula(self) -> bool:
        return any(word.tag == "copula" for word in self.words)

    def follows(self, *joints: str) -> bool:
        return any(joint in joints for joint in self.joints)

    def becomes(self, act: Act) -> None:
        self.speech_act = replace(self.speech_act, act=act)


def read_clauses(typed: str, words: list[Word]) -> list[Clause]:
    """Split and classify the clauses of a text. `words` are those of the `plain` text `typed`."""
    clauses = [clause for clause in _split(typed, words) if clause.words]
    for before, clause in pairwise([Clause(), *clauses]):
        _read(clause, before, is_alone=len(clauses) == 1)
        _read_need(clause, typed)
    _widen_scopes(clauses)
    return clauses


def _split(typed: str, words: list[Word]) -> list[Clause]:
    clauses = [Clause()]
    for at, word in enumerate(words):
        clause, rest = clauses[-1], words[at : at + _LOOKAHEAD]
        if clause.words and _DASH.search(typed[clause.words[-1].span[1] : word.span[0]]):
            clauses.append(clause := Clause([","]))
        if word.text == "?":
            clause.is_asked = True
        if _is_joint(clause.words, rest):
            if clause.words:
                clauses.append(clause := Clause())
            clause.joints.append(
                {"to": "then", "once": "after" if _is_done(rest) else "once"}.get(word.text, word.text)
            )
            clause.is_purpose = (
                word.text == "to"
                and rest[1:] != []
                and rest[1].tag not in (*DETERMINERS, *NOUNS)
                and rest[1].text != "one"
            )
        elif names_a_thing(clause.words) and _begins_clause(clause.words, rest):
            clauses.append(Clause(words=[word]))
        else:
            clause.words.append(word)
    return clauses


def _is_joint(before: list[Word], rest: list[Word]) -> bool:
    word, following = rest[0], rest[1] if rest[1:] else STOP
    if word.tag in ("stop", "comma") or word.text in _CONJUNCTIONS:
        return word.tag != "name" and text_of(before[-1:] + rest[:2]) != "be so kind"
    if (
        word.text in _CONDITIONS and word.tag != "noun"
    ):  # but "tell me when you see" and "if you can" are one phrase each
        ends = after(without_courtesies([*before, *rest]), "locating", "asking", "frames")
        is_inside = bool(before) and ends is not None and len(ends) < len(rest)
        return not is_inside and after(rest, "courtesies") is None
    if word.text in ("before", "after") and after(rest, "headings") is None:
        is_place = any(other.text == "is" for other in rest)  # "before the desk is a chair"
        return following.text in _PEOPLE or following.text.endswith("ing") or not (before or is_place)
    if (
        word.text == "to"
        and (following.tag == "name" or following.tag not in (*NOUNS, "side") or _is_series(rest[1:]))
        and not any(w.tag == "side" or w.value in ("left", "right") for w in rest[1:3])
    ):
        # "Go to the sink to wash the cup", "take the cup to the sink".
        is_verb = after(rest[1:], "reaching", "going") is not None and following.tag != "relation"
        if not (names_a_thing(before) and (request := read_clause(before)).opening):
            return False
        # What the speaker hands over is not looked for, so in "take my cup to the sink" there is one step.
        is_fetched = request.body[:1] != [] and request.body[0].text in ("the", "a", "an") and before[-1].tag in NOUNS
        return is_verb or (is_fetched and has(list(request.opening), "carrying") and not _is_ranking(before))
    return False


def _is_series(words: list[Word]) -> bool:
    return len(words) > 1 and words[1].text.isdigit()  # "bed 3"


def _is_done(words: list[Word]) -> bool:
    """Whether "once" begins an earlier step, as in "once you have been to the sink"."""
    return text_of(words[1:3]).startswith(("youve", "you have"))


def _is_ranking(words: list[Word]) -> bool:
    """Whether a "to" that follows belongs to them, as in "take the closest chair to the door"."""
    return any(word.value in DISTANCES for word in words)


def _begins_clause(before: list[Word], rest: list[Word]) -> bool:
    """Whether a clause begins here without a comma, as in transcribed speech: "the sofa no wait the sink"."""
    word, following = rest[0], rest[1] if rest[1:] else STOP
    if word.text in _CHOOSING:
        return following.tag in DETERMINERS and before[-1].tag not in ("filler", "link")
    if word.text == "the" and before[-1].tag in (*NOUNS, "unknown") and _is_reply(rest):
        return True
    if word.text == "no":
        return following.tag == "definite" or following.text in ("wait", "no", "sorry", "actually")
    is_relative = any(other.tag == "relative" for other in before)
    is_break = word.text in ("actually", "sorry", "oops", "wait", "dont") and before[-1].tag in NOUNS
    return _is_evasion(rest) or (is_break and not is_relative)


def _is_reply(words: list[Word]) -> bool:
    """Whether the words begin as "the white one" does, which may follow the first text with no comma."""
    head = next((word for word in words[1:] if word.tag not in ("color", "measure", "adjective", "side")), STOP)
    return head.text == "one"


def _is_evasion(words: list[Word]) -> bool:
    """Whether the words say what to keep from on the way: "avoiding the rug", "without passing the desk"."""
    is_without = len(words) > 1 and words[0].text == "without" and words[1].text.endswith("ing")
    return is_without or words[0].text == "avoiding"


def _read(clause: Clause, before: Clause, is_alone: bool) -> None:
    words = clause.words
    clause.speech_act = read_clause(words if after(words, "wishes") is not None else skipping(words, "corrections"))
    opening = clause.speech_act.opening
    if _is_evasion(words):
        clause.becomes(Act.PROHIBITION)
    elif clause.follows("before", "after"):
        _read_timed(clause)
    elif clause.follows(*_CONDITIONS):
        _read_condition(clause)
    elif not (is_alone or clause.is_asked) and after(without_courtesies(words), "supposing") is not None:
        clause.becomes(Act.POSTPONEMENT)
    elif _is_exception(clause, before):
        clause.becomes(Act.EXCLUSION if before.has_thing else Act.PROHIBITION)  # "anything but the sofa"
        clause.is_denied = True
    elif not before.words and (_is_negative_adverbial(words) or words[0].text == "neither"):
        clause.becomes(Act.PROHIBITION)
    elif clause.act is Act.ELABORATION and is_alone and all(word.tag not in ("relation", "relative") for word in words):
        clause.becomes(Act.REMARK)  # "the kids like the sofa"
    elif (
        clause.act is Act.DESCRIPTION and before.words and all(word.tag == "unknown" for word in clause.speech_act.body)
    ):
        clause.becomes(Act.FRAGMENT if after(clause.speech_act.body, "looks") == [] else Act.REMARK)
    elif opening and not is_alone and (words[0].tag == "viewpoint" or (before.has_thing and words[0].text == "toward")):
        clause.speech_act = SpeechAct(Act.FRAGMENT, words)  # "stand at the door, and take the chair on the left"
    elif clause.act in (Act.REMARK, Act.PROHIBITION, Act.FRAGMENT) and not before.words and asks(words):
        clause.becomes(Act.UNCLEAR)


def _read_need(clause: Clause, typed: str) -> None:
    """Note a clause's need. A plain one makes it a request or a question, whatever things it mentions."""
    if clause.act is Act.POSTPONEMENT or clause.is_denied or clause.is_purpose or _is_evasion(clause.words):
        return
    clause.need = need_in(clause.words, clause.speech_act, typed)
    if clause.is_need:
        is_question = asks(clause.words) and after(without_courtesies(clause.words), "frames") is None
        clause.speech_act = SpeechAct(Act.QUESTION if is_question else Act.REQUEST, [], (STOP,))


def _is_exception(clause: Clause, before: Clause) -> bool:
    """Whether "but" means "except". It does not in "not the sofa but the sink", nor between sentences."""
    is_bare = clause.act is Act.DESCRIPTION and not (clause.has_copula or before.has_copula)
    is_bare &= clause.words[0].text != "first"
    return clause.follows("but") and is_bare and before.act not in (Act.EXCLUSION, Act.PROHIBITION)


def _is_retraction(words: list[Word]) -> bool:
    return after(skipping(words, "corrections", "courtesies"), "retractions") == []


def _is_negative_adverbial(words: list[Word]) -> bool:
    return len(words) == 3 and words[0].tag == "relation" and words[1].text == "no"  # "on no account"


def _without_subject(words: list[Word]) -> list[Word]:
    while words and words[0].text in (*_PEOPLE, *_AUXILIARIES):
        words = words[1:]
    return words


def _read_timed(clause: Clause) -> None:
    """Classify a clause of time. "After you visit the sink" is a step, and "after I leave" puts the rest off."""
    speech_act = read_clause(_without_subject(clause.words), is_gerund=True)
    is_step = speech_act.act in (Act.REQUEST, Act.DESCRIPTION) and clause.words[0].text not in (
        "i",
        "im",
        "ive",
        "they",
    )
    if is_step and not clause.has_copula:
        clause.speech_act = replace(speech_act, act=Act.REQUEST, opening=speech_act.opening or (STOP,))
    else:
        clause.speech_act = SpeechAct(Act.NOTHING if clause.follows("before") else Act.POSTPONEMENT, clause.words)


def _read_condition(clause: Clause) -> None:
    """Classify a conditional clause. "If it rains" sets a condition, but "if you face the door" does not."""
    stance, seen = _without_subject(clause.words), after(clause.words, "sightings")
    is_stance = bool(stance) and (stance[0].tag == "viewpoint" or after(stance, "stances") is not None)
    if clause.follows("unless", "until", "till") or not (is_stance or seen):
        clause.speech_act = SpeechAct(Act.POSTPONEMENT, clause.words)
    else:
        clause.speech_act = read_clause(seen) if seen else SpeechAct(Act.FRAGMENT, clause.words)


def _widen_scopes(clauses: list[Clause]) -> None:
    """Extend each prohibition or remark to the clauses of its sentence that go on with it."""
    scope = Clause()
    for clause in (clause for clause in clauses if clause.act is not Act.NOTHING):
        is_open = scope.act in (Act.PROHIBITION, Act.REMARK) and not clause.follows(".", "!", "?", ";")
        if is_open and _awaits_verb(scope, clause):
            clause.becomes(scope.act)
            clause.need = None
            continue
        if is_open and _is_coordinated(scope, clause):
            clause.becomes(scope.act)
            clause.need = None
        scope = clause


def _awaits_verb(scope: Clause, clause: Clause) -> bool:
    """Whether `scope` still waits for its verb: "don't, whatever happens, go", "on no account, go", "she said: go"."""
    words = scope.words
    if _is_retraction(words) and text_of(words) not in ("dont", "do not"):
        return False
    is_reported = any(word.text in _REPORTING for word in words[-2:]) or clause.follows(":")
    return _is_negative_adverbial(words) or is_reported or words[-1].tag == "negation" or words[-1].text == "ever"


def _is_coordinated(scope: Clause, clause: Clause) -> bool:
    """Whether a clause shares the verb or the negation before it: "avoid the bed and the sofa"."""
    if _is_retraction(scope.words) or clause.follows("but", "then", "so"):
        return False
    is_listed = clause.act in (Act.DESCRIPTION, Act.FRAGMENT) and not clause.has_copula
    is_second_verb = clause.follows("and") and scope.act is Act.PROHIBITION and not scope.has_thing
    return is_listed or is_second_verb or clause.follows("or", "nor")
