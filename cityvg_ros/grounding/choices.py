"""Answers that are not about one particular thing: any one that will do, all that fit, or the room that one is in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.answer import Match, Score, Status
from cityvg_ros.grounding.evidence.attributes import COLORS
from cityvg_ros.grounding.evidence.labels import RELATED
from cityvg_ros.grounding.evidence.promotion import Promotion
from cityvg_ros.grounding.reasoner import Decision
from cityvg_ros.grounding.reasons import HOLDS, Reasons, mention, scores_of
from cityvg_ros.grounding.spatial.solution import Solution
from cityvg_ros.grounding.verdict import PRESENT, Verdict
from cityvg_ros.language.phrasing import counted, indefinite, joined, plural, sentence
from cityvg_ros.language.tree import Query
from cityvg_ros.language.words import noun_of
from cityvg_ros.scene.model.objects import FIRST_REGION_ID, SceneObject
from cityvg_ros.scene.model.vocabulary import ANYTHING

SURELY_PRESENT = 0.8  # the chance of being of the kind that a camera's object needs, unless its label says so too
MIN_LABELLED_PRESENCE = 0.1  # the same for a member of a set whose label does
MIN_SCORE = 0.35  # that any other object needs
MIN_COLOR_FIT = 0.3  # where colours are all that shows how things look
MIN_SUITABILITY = 0.2  # share of the best one's, that a thing's attributes must fit
MAX_TRIED = 6  # things for which a way is sought, before the first is taken without one
OTHER_STOREY = 2.0  # metres over or under the start from which a thing is on another storey
STOREY_DETOUR = 20.0  # metres that this adds to the way
MAX_SCORED = 200  # members of a set that come with their scores
MAX_NAMED_KINDS = 8  # in a sentence on what a place holds


def fitting(decision: Decision, least_presence: float = PRESENT) -> Array:
    """Return the indexes of the candidates that are all that was asked, each judged alone, and the best first."""
    scene, solution, query = decision.scene, decision.solution, decision.query
    if not (solution and query) or any(clause.fit is None for clause in solution.clauses):
        return np.empty(0, np.intp)
    found, is_seen = solution.candidates, scene.seen_by("camera")[solution.candidates.rows]
    is_kind = np.where(
        is_seen,
        found.presence
        >= np.where(Promotion(scene).are_labelled(query.target, found.rows), least_presence, SURELY_PRESENT),
        (found.presence > RELATED) & (scene.scores[found.rows] >= MIN_SCORE) & (not found.guessed),
    )
    fits = is_kind & ~found.contradicted & (_least_fit(solution) >= HOLDS)
    for phrase, fit in found.details.items():
        if phrase.split()[-1] in COLORS and not phrase.startswith("looks"):
            fits &= is_seen | (fit >= MIN_COLOR_FIT)
    if query.attributes and is_seen.any() and fits.any():
        fits &= found.suitability >= MIN_SUITABILITY * found.suitability[fits].max()
    is_listed = scene.table.ids[found.rows] < FIRST_REGION_ID
    fits &= is_listed | (not (fits & is_listed).any() and query.target != ANYTHING)
    return np.asarray(np.flatnonzero(fits)[np.argsort(-solution.weight[fits], kind="stable")])


def _least_fit(solution: Solution) -> Array:
    readings = [next(fit for fit in (c.sure, c.possible, c.fit) if fit is not None) for c in solution.clauses]
    return np.asarray(np.min([np.ones(len(solution.candidates.rows)), *readings], 0))


def matches_of(decision: Decision, indexes: Array) -> list[Match]:
    """Each one's confidence is the chance that it is as asked, whatever the others are."""
    scene, solution = decision.scene, decision.solution
    if not (solution and len(indexes)):
        return []
    rows, chances = solution.candidates.rows, solution.candidates.presence * _least_fit(solution)
    return [
        Match(
            scene.objects[rows[index]],
            float(chances[index]),
            scores_of(scene, solution, index) if at < MAX_SCORED else (),
        )
        for at, index in enumerate(indexes.tolist())
    ]


def distinct(matches: list[Match]) -> list[Match]:
    """Keep each thing once, the surest first. Where there are listed things, keep only those."""
    listed = [match for match in matches if match.object.id < FIRST_REGION_ID] or matches
    return sorted({match.object.id: match for match in listed}.values(), key=lambda match: -match.confidence)


def nearest_first(
    options: list[Match], start: Array | None, has_way: Callable[[SceneObject], bool]
) -> tuple[list[Match], str]:
    """Put first the nearest thing that can be reached, and return the words for what makes it the first."""
    if start is not None:
        places = np.array([option.object.bounds for option in options])
        away = np.linalg.norm(np.clip(start, places[:, 0], places[:, 1])[:, :2] - start[:2], axis=1)
        floors = np.array([o.object.box.bottom if o.object.floor is None else o.object.floor for o in options])
        away += STOREY_DETOUR * (np.abs(floors - start[2]) > OTHER_STOREY)
        options = [options[at] for at in np.argsort(away, kind="stable")]
    first = next(
        (at for at, option in enumerate(options[:MAX_TRIED]) if len(options) > 1 and has_way(option.object)), 0
    )
    why = f"the {'clearest' if start is None else 'nearest'}{' that can be reached' if first else ''}"
    return [options[first], *options[:first], *options[first + 1 :]], why


def any_one(decision: Decision, order: Callable[[list[Match]], tuple[list[Match], str]]) -> Decision:
    """Take one of those that will do. If none surely does, the decision for one particular thing stands."""
    if not (len(indexes := fitting(decision)) and decision.solution and decision.query):
        return decision
    options, why = order(matches_of(decision, indexes))
    many = Reasons(decision.scene, decision.query, decision.solution).for_set(indexes)
    reasoning = f"{many} Any will do, and this one is {why}." if len(options) > 1 else many
    return replace(decision, verdict=Verdict(Status.FOUND, reasoning, ties=1), matches=tuple(options))


def all_of(decision: Decision, expected: int, is_anchor_any: bool) -> Decision:
    """List every thing that fits. `expected` is the number that the speaker has stated, or 0."""
    scene, solution, query = decision.scene, decision.solution, decision.query
    if not (solution and query):
        return decision
    if not len(members := fitting(decision, MIN_LABELLED_PRESENCE)):
        return _without_members(decision, Reasons(scene, query, solution))
    if not is_anchor_any:
        members, anchors = _at_one_anchor(solution, query, members, scene.is_hypothesis)
        if len(anchors) > 1:
            matches = tuple(Match(scene.objects[row], 1 / len(anchors)) for row in anchors)
            many = counted(
                len(anchors),
                noun_of(matches[0].object.label) if len({m.object.label for m in matches}) == 1 else "place",
            )
            verdict = Verdict(Status.AMBIGUOUS, f"It could be about {many}.", ties=len(anchors))
            return replace(decision, verdict=verdict, matches=matches, solution=None)
    matches, reasoning = tuple(matches_of(decision, members)), Reasons(scene, query, solution).for_set(members)
    if query.target == ANYTHING:
        reasoning = f"{reasoning.removesuffix('.')}: {_inventory(matches)}."
    verdict = Verdict(Status.FOUND, reasoning, ties=len(matches))
    decision = replace(decision, verdict=verdict, matches=matches, count=len(matches))
    if expected not in (0, len(matches)):
        return decision.as_ambiguous(f"That is not the {expected} that were asked for.")
    if any(match.object.id >= FIRST_REGION_ID for match in matches[1:]):
        return decision.as_ambiguous("The map does not list them as things, so they cannot be counted surely.")
    return decision


def _without_members(decision: Decision, reasons: Reasons) -> Decision:
    """The set is empty, unless something may belong to it."""
    if decision.verdict.status is Status.NOT_FOUND:
        return replace(decision, count=0)
    if reasons.query.target == ANYTHING and all(clause.fit is not None for clause in reasons.solution.clauses):
        return Decision(decision.scene, Verdict(Status.NOT_FOUND, reasons.for_set(np.empty(0, np.intp))), count=0)
    return decision.as_ambiguous(f"So the {plural(reasons.query.target)} cannot be counted.")


def _at_one_anchor(solution: Solution, query: Query, members: Array, is_hypothesis: Array) -> tuple[Array, list[int]]:
    """Keep the members at the anchor that is meant, and list the anchors that may be. Each has some, if several are asked for."""
    relations = [r for r in query.relations if r.anchors and not r.negated]
    clause = next((c for c in solution.clauses if c.anchors is not None and c.anchors.shape[1] == 1), None)
    if (
        clause is None
        or clause.anchors is None
        or len(relations) != 1
        or relations[0].type == "with"
        or relations[0].anchors[0].plural
    ):
        return members, []
    own = clause.anchors[members, 0]
    counts = Counter(own[(own >= 0) & ~is_hypothesis[own]].tolist())
    least = min(1 if query.target == ANYTHING else 2, max(counts.values(), default=0))
    anchors = [row for row, count in counts.most_common() if count >= least]
    return members[np.isin(own, anchors) | is_hypothesis[own]] if anchors else members, anchors


def _inventory(matches: tuple[Match, ...]) -> str:
    counts = Counter(match.object.name or noun_of(match.object.label) for match in matches)
    names, common = {match.object.name for match in matches}, counts.most_common(MAX_NAMED_KINDS)
    said = [
        noun if noun in names else indefinite(noun) if count == 1 else counted(count, noun) for noun, count in common
    ]
    return joined(said + ["more"] * (len(counts) > len(common)))


def room_of(decision: Decision, rooms: Array) -> Decision:
    """Answer with the room of the thing that was found, or of all that tie. `rooms` has each object's room, or -1."""
    scene, verdict = decision.scene, decision.verdict
    own = set(rooms[decision.rows[: verdict.ties]].tolist())
    if len(own) != 1 or (verdict.status is not Status.FOUND and verdict.ties < 2):
        return decision
    if (row := own.pop()) < 0:
        return decision.as_ambiguous("The map has no room around it.")
    room, things = scene.objects[row], tuple(scene.objects[each] for each in decision.rows[: verdict.ties])
    subject = f"{mention(things[0])} is" if len(things) == 1 else f"all {len(things)} are"
    place = "a room that has no label" if room.label == "room" and not room.name else mention(room)
    match = Match(room, float(verdict.confidence[: verdict.ties].sum()), (Score("holds", 1.0, things),))
    return replace(decision, verdict=Verdict(Status.FOUND, sentence(f"{subject} in {place}"), ties=1), matches=(match,))
