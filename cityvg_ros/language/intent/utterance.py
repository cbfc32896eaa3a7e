"""What a text wants of the robot, and which of its words say where to. This comes before any parser or method."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum
from itertools import takewhile

from cityvg_ros.language.intent.clauses import Clause, read_clauses
from cityvg_ros.language.intent.grammar import (
    NOUNS,
    after,
    has,
    is_foreign,
    points_back,
    skipping,
    text_of,
)
from cityvg_ros.language.intent.needs import Need, Wording
from cityvg_ros.language.intent.paraphrases import in_plain_words
from cityvg_ros.language.intent.quantities import Quantified, Quantity, read_quantity, without_indifference
from cityvg_ros.language.intent.speech_acts import Act, asks, read_clause
from cityvg_ros.language.intent.steps import alternatives, has_object, ordered_steps
from cityvg_ros.language.intent.uncheckable import uncheckable_phrases
from cityvg_ros.language.tree import check_text
from cityvg_ros.language.words import DETERMINERS, Nouns, Word, plain, tag

_GOAL_ACTS = (Act.REQUEST, Act.QUESTION, Act.DESCRIPTION, Act.ELABORATION, Act.UNCLEAR)
_GENERAL_ACTS = (Act.POSTPONEMENT, Act.PROHIBITION, Act.UNCLEAR, Act.REMARK)  # which bear on every destination
# Where any will do, a thing that such a clause mentions will not: "I need to sit down, the red chair is broken".
_AGAINST = (Act.PROHIBITION, Act.EXCLUSION, Act.REMARK, Act.ELABORATION, Act.UNCLEAR)
_STAYING = ("stay", "wait", "remain", "stop")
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
    quantity: Quantity = Quantity.ONE
    count: int = 0  # of a set, if the speaker states it
    is_anchor_any: bool = False  # a set's members may be at several anchors
    need: Need | None = None  # that it states, or may hint at; only its meaning can tell
    said: str = ""  # its own clauses as typed
    others: tuple[Utterance, ...] = ()  # the destinations that will do as well
    later: tuple[Utterance, ...] = ()  # the destinations that follow, in order

    @property
    def has_goal(self) -> bool:
        """Whether it surely has one. Without a map, a mere hint at a need has none."""
        return bool(self.text or (self.need and self.need.wording is Wording.PURPOSE))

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
    text, is_indifferent = without_indifference(in_plain_words(text))
    typed, words = plain(text), tag(text, nouns)[0]
    if is_foreign(words):
        return Utterance(Intent.NONE, reason="It does not seem to be in English, the only language that is understood.")
    clauses = read_clauses(typed, words)
    if (standing := _without_retracted(clauses)) is None:
        return Utterance(Intent.NONE, reason="The request is cancelled.")
    steps = [alternatives(step) for step in ordered_steps(standing)]
    parted = [clause for step in steps for choice in step for clause in choice if choice is not steps[0][0]]
    general = [clause for clause in standing if clause.act in _GENERAL_ACTS]
    reader = _Reader(text, typed, nouns or Nouns(), is_indifferent, standing)
    own = [clause for clause in standing if clause in steps[0][0] or clause in general]
    first = reader.read(own, [clause for clause in clauses if clause not in parted or clause in general], bool(parted))
    if not first.has_goal:
        return first

    def read(choice: list[Clause]) -> Utterance:
        """What is forbidden holds for every destination. The first has the intent of all."""
        return replace(reader.read(choice, choice, True), intent=first.intent, avoided=first.avoided)

    later = (replace(read(step[0]), others=tuple(map(read, step[1:]))) for step in steps[1:])
    return replace(first, others=tuple(map(read, steps[0][1:])), later=tuple(later))


@dataclass(frozen=True)
class _Reader:
    """Reads the destinations of one text."""

    text: str
    typed: str  # the `plain` text, in which words have their spans
    nouns: Nouns
    is_indifferent: bool  # the speaker has said that any will do
    standing: list[Clause]  # that were not taken back

    def read(self, step: list[Clause], clauses: list[Clause], is_part: bool) -> Utterance:
        """Read one destination's clauses. Any others among `clauses` are reported as ignored."""
        said, need = " ".join(self._quoted(clause.words) for clause in step), _need_of(step)
        if need and need.wording is Wording.PURPOSE:
            return self._with_need(step, clauses, need, said)
        kept = _without_asides(step)
        if refusal := _refusal(self.standing, kept):
            intent, reason, clause = refusal
            return Utterance(intent, reason=reason.format(repr(self._quoted(clause.words))), need=need, said=said)
        quantified = read_quantity(kept, self.typed, self.is_indifferent)
        unclear = [self._quoted(clause.words) for clause in kept if _casts_doubt(clause, kept)]
        about_it = [c for c in step if c in kept or (c.act is Act.REMARK and points_back(c.words))]
        unknown = uncheckable_phrases([clause.words for clause in about_it], self.nouns)
        dropped = [clause for clause in clauses if clause not in kept]
        return Utterance(
            _intent(kept),
            self._for_parser(kept, quantified, is_part, is_cut=bool(dropped)),
            ignored=tuple(self._quoted(clause.words) for clause in dropped),
            doubts=(
                *(f"The words {words!r} were not understood." for words in unclear),
                *(f"The map cannot tell which one {words!r} means." for words in unknown),
            ),
            unchecked=(*unclear, *unknown),
            avoided=self._avoided(dropped, *(_AGAINST if quantified.quantity is Quantity.ANY else [Act.PROHIBITION])),
            selective=frozenset(token for clause in kept for token in _selective_words(clause, kept)),
            quantity=quantified.quantity, count=quantified.count, is_anchor_any=quantified.is_anchor_any,
            need=need, said=said,
        )  # fmt: skip

    def _with_need(self, step: list[Clause], clauses: list[Clause], need: Need, said: str) -> Utterance:
        places = [c for c in step if c.act is Act.FRAGMENT and c.has_thing and not c.need]
        need = replace(need, place=" ".join([need.place, *(self._quoted(c.words) for c in places)]).strip())
        dropped = [clause for clause in clauses if (clause not in step or not clause.need) and clause not in places]
        unknown = uncheckable_phrases([tag(need.place, self.nouns)[0]], self.nouns)
        return Utterance(
            _intent([clause for clause in step if clause.is_need]),
            ignored=tuple(self._quoted(clause.words) for clause in dropped),
            doubts=tuple(f"The map cannot tell which one {words!r} means." for words in unknown),
            avoided=self._avoided(dropped, *_AGAINST), quantity=Quantity.ANY, need=need, said=said,
        )  # fmt: skip

    def _for_parser(self, kept: list[Clause], quantified: Quantified, is_part: bool, is_cut: bool) -> str:
        """Restate the kept clauses in words that every parser knows. A text that needs none of that stays as typed."""
        parts, is_changed = [], is_part or is_cut or quantified.clause is not None
        for at, clause in enumerate(kept):
            lead = _parser_opening(clause) or ("go to" if is_part and not at and clause.has_thing else "")
            words = " ".join([lead, self._quoted(clause.speech_act.body if lead else clause.words)])
            is_spent = not clause.has_thing and clause.act in (Act.REQUEST, Act.QUESTION)  # "count them"
            if quantified.clause and (is_spent or clause in quantified.replaced):
                continue
            parts += [*(clause.joints if at else ()), quantified.text if clause is quantified.clause else words]
            is_changed |= bool(lead)
        return " ".join(" ".join(parts).split()) if is_changed else self.text

    def _avoided(self, dropped: list[Clause], *acts: Act) -> tuple[str, ...]:
        """Quote the things of the clauses with these acts. Of "the red chair is broken", that is the subject."""
        things = [_thing_of(clause) for clause in dropped if clause.act in acts and clause.has_thing]
        return tuple(self._quoted([w[0], *takewhile(lambda word: word.tag != "copula", w[1:])]) for w in things)

    def _quoted(self, words: list[Word]) -> str:
        return self.typed[words[0].span[0] : words[-1].span[1]]


def _need_of(step: list[Clause]) -> Need | None:
    """Return the plainest need among a destination's clauses, unless one names a thing to go to or holds it back."""
    needs = [clause.need for clause in step if clause.need]
    others = [clause for clause in step if not clause.need]
    is_named = any(c.act in (Act.REQUEST, Act.QUESTION) and has_object(c) for c in others)
    is_held_back = any(c.act is Act.POSTPONEMENT or (c.act is Act.PROHIBITION and not c.has_thing) for c in others)
    is_held_back |= any(c.act is Act.NOTHING and text_of(c.words).startswith(_STAYING) for c in others)
    if not needs or is_named or is_held_back:
        return None
    need = min(needs, key=lambda need: need.wording.value)
    if need.wording is not Wording.PURPOSE:  # any other words may change what it means
        is_alone = all(
            c.act is Act.NOTHING or (c.act in (Act.REQUEST, Act.QUESTION) and not c.has_thing) for c in others
        )
        rivals = [c for c in step if c.need and c.need is not need]
        is_rivalled = any(c.act is not Act.REQUEST or c.has_thing for c in rivals)  # "I'm tired so I'm going home"
        return need if is_alone and not is_rivalled else None
    # In "my phone is dying, where can I plug it in", the first clause says what "it" is.
    context = [text_of(clause.words) for clause in step if not clause.is_need and clause.act is not Act.PROHIBITION]
    return replace(need, text=" ".join([need.text, *context])) if {"it", "them"} & {*need.text.split()} else need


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
            lenders = lenders if "one" in text_of(later[0].words).split() else []
            for lender in lenders:
                lender.becomes(Act.EXCLUSION)
                lender.is_denied = True
            # In "the printer then the sofa, no wait, the fridge", only the last step is taken back.
            last = max((at for at, other in enumerate(standing) if other.follows("then")), default=0)
            if last and not lenders:
                later[0].joints = ["then"]
            standing = lenders or standing[:last]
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


def _without_asides(clauses: list[Clause]) -> list[Clause]:
    """Drop what does not say which thing is meant: prohibitions, and remarks beside a request that names its own."""
    requests = [clause for clause in clauses if clause.act is Act.REQUEST and has_object(clause)]
    requests = requests or [clause for clause in clauses if clause.act is Act.QUESTION and has_object(clause)]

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
    is_looking = clause.act is Act.QUESTION and bool(body) and body[0].tag in DETERMINERS  # "have you seen the ..."
    if not ((clause.act is Act.REQUEST or is_looking) and opening and clause.has_thing):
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
