"""Divides a text's clauses into its destinations: several in a stated order, or several of which one will do."""

from __future__ import annotations

from cityvg_ros.language.intent.clauses import Clause
from cityvg_ros.language.intent.grammar import PLACING, names_a_thing, points_back, text_of
from cityvg_ros.language.intent.speech_acts import Act, without_courtesies
from cityvg_ros.language.words import DETERMINERS, Word


def ordered_steps(clauses: list[Clause]) -> list[list[Clause]]:
    """Return the clauses of each destination, in order. With no order, the others are marked as unclear."""
    steps: list[list[Clause]] = [[]]
    for at, clause in enumerate(clauses):
        if _begins_step(clause, steps[-1], _is_joined_by(clauses[at:], "and", "then")):
            steps.append([])
        (_described_by(clause, steps) or steps[-1]).append(clause)
    stated = next((step for step in steps if any(map(_is_first, step))), None)
    first = stated or next((step for step in steps if not step or not step[0].follows("before")), steps[0])
    for clause in (clause for clause in first if clause.follows("before") and clause.act is Act.REQUEST):
        clause.becomes(Act.UNCLEAR)  # whatever comes first, it is not this
    for step in steps[1:] if first is steps[0] and not stated else ():
        is_added = _is_joined_by(clauses[clauses.index(step[0]) :], "and", "then")
        if not (_is_sequel(step[0]) or is_added or step[0].follows("before")):
            step[0].becomes(Act.UNCLEAR)
    later = [step for step in steps if step is not first and step[0].act is not Act.UNCLEAR and not step[0].is_purpose]
    return [first, *later]


def alternatives(clauses: list[Clause]) -> list[list[Clause]]:
    """Return the clauses of each choice in "the sofa or the table", or only all of them if they offer none."""
    choices: list[list[Clause]] = [[]]
    for at, clause in enumerate(clauses):
        is_other = clause.act is Act.REQUEST and has_object(clause) and not points_back(clause.speech_act.body)
        if (
            _is_joined_by(clauses[at:], "or")
            and choices[-1]
            and (_is_listed(clause, choices[-1]) or (is_other and has_object(choices[-1][-1])))
        ):
            choices.append([])
        choices[-1].append(clause)
    return choices if any(choice[0].follows("or") for choice in choices[1:]) else [clauses]


def has_object(clause: Clause) -> bool:
    """Whether a clause names a thing or a need. A room does not count: "go to the kitchen and get the mug" has one."""
    return clause.is_need or names_a_thing([word for word in clause.speech_act.body if word.tag != "room"])


def _is_joined_by(rest: list[Clause], *conjunctions: str) -> bool:
    """Whether the first clause follows a conjunction, or a comma that stands for the one that ends its list."""
    last = next((clause for clause in rest if clause.joints != [","]), None)
    return bool(last and last.follows(*conjunctions) and (last is rest[0] or not last.has_copula))


def _begins_step(clause: Clause, step: list[Clause], is_added: bool) -> bool:
    goals = [other for other in step if other.act in (Act.REQUEST, Act.DESCRIPTION) and _has_goal(other, clause)]
    body = clause.speech_act.body
    # "Go two cars to the right" and "choose the chair on the left" start from the thing before.
    goes_on = any(word.tag in ("ordinal", "other", "neighbour") for word in body[:-1]) or _starts_counting(body)
    if goals and _is_sequel(clause) and clause.need and not (clause.has_thing or points_back(body)):
        return True  # "wash my hands and then print something"
    goes_on |= (points_back(body) and text_of(body[:2]) != "one of") or any(
        word.text in ("choose", "select", "pick") for word in clause.speech_act.opening
    )
    if (
        not goals
        or not (clause.has_thing or clause.is_need)
        or (goes_on and not (clause.follows("before") or clause.is_need))
    ):
        return False
    if clause.act is Act.REQUEST:
        is_ordered = _is_sequel(clause) or clause.follows("before") or (clause.follows("and") and _is_sequel(step[0]))
        return is_ordered or (
            any(other.act is Act.REQUEST for other in goals)
            and not clause.follows("or")
            and not (clause.is_need and not clause.follows("and"))
        )
    is_ordered = _is_sequel(clause) or _is_first(clause) or goals[0].follows("before", "after")
    is_ordered |= is_added and _is_listed(clause, step)
    return clause.act is Act.DESCRIPTION and not clause.has_copula and is_ordered


def _described_by(clause: Clause, steps: list[list[Clause]]) -> list[Clause] | None:
    """Return the earlier step that a reply is about, as the first is in "take the cup to the sink, the white cup"."""
    if clause.act is not Act.DESCRIPTION or not steps[-1] or (noun := _noun_of(clause)) in ("", _noun_of(steps[-1][0])):
        return None
    return next((step for step in steps if noun == next(filter(None, map(_noun_of, step)), "")), None)


def _noun_of(clause: Clause) -> str:
    return next((word.value for word in clause.speech_act.body if word.tag == "noun"), "")


def _has_goal(clause: Clause, following: Clause) -> bool:
    """Whether a clause is a destination of its own. A room is one only if a sequel or another room follows."""
    return has_object(clause) or (clause.has_thing and (_is_sequel(following) or not has_object(following)))


def _is_listed(clause: Clause, earlier: list[Clause]) -> bool:
    """Whether a noun phrase goes on a list of destinations, and not of anchors as in "by the desk and the bed"."""
    body, last = clause.speech_act.body, earlier[-1]
    is_phrase = (
        clause.act is Act.DESCRIPTION
        and clause.has_thing
        and (body[0].tag in (*DETERMINERS, "name") or text_of(body[:2]) == "one of")
    )
    is_placed = any(word.tag in PLACING for other in earlier for word in other.speech_act.body)
    is_plain = last.act in (Act.REQUEST, Act.DESCRIPTION, Act.QUESTION) and last.has_thing
    return (
        is_phrase
        and is_plain
        and not (is_placed or clause.has_copula or (last.has_copula and last.act is Act.DESCRIPTION))
    )


def _starts_counting(words: list[Word]) -> bool:
    return bool(words) and (words[0].text.isdigit() or words[0].text in ("two", "three", "four", "five"))


def _is_sequel(clause: Clause) -> bool:
    return clause.follows("then") or text_of(clause.words).startswith(("next ", "after that", "afterwards", "finally"))


def _is_first(clause: Clause) -> bool:
    text = text_of(clause.words)
    is_heading = text.startswith(("first", "before")) and without_courtesies(clause.words)[:1] != clause.words[:1]
    return is_heading or clause.follows("after") or text.endswith((" first", " beforehand"))
