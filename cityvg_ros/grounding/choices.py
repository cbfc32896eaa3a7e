"""Answers that are not about one particular thing: any one that will do, all that fit, or the room that one is in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.grounding.answer import Match, Score, Status
from cityvg_ros.grounding.evidence.attributes import COLORS
from cityvg_ros.grounding.evidence.labels import RELATED, label_fit
from cityvg_ros.grounding.reasoner import Decision
from cityvg_ros.grounding.reasons import HOLDS, Reasons, mention, scores_of
from cityvg_ros.grounding.spatial.solution import Solution
from cityvg_ros.grounding.verdict import PRESENT, Verdict
from cityvg_ros.language.phrasing import counted, indefinite, joined, plural, sentence
from cityvg_ros.language.tree import Query
from cityvg_ros.language.words import noun_of
from cityvg_ros.scene.model.links import hangs
from cityvg_ros.scene.model.objects import FIRST_REGION_ID, SceneObject
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import ANYTHING, vocabulary

# The chance of being of the kind that a camera's object needs, if it is:
LABELLED_MEMBER = 0.3  # labelled so, and counted in a set; to be gone to, it needs `PRESENT`
UNLABELLED = 0.8  # labelled otherwise or not listed, and nothing else fits
MISLABELLED = 0.95  # a listed thing of an unrelated label, beside others that fit
DOUBTED = 0.6  # left out, to cast doubt on a count
SURE_THING = 0.7  # the score that each of a camera's things needs for a count to be sure
MIN_SCORE = 0.35  # that an object of any other source needs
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
    if not (solution and query and len(solution.candidates.rows)) or any(c.fit is None for c in solution.clauses):
        return np.empty(0, np.intp)
    found, is_described = solution.candidates, _are_as_described(scene, solution, query)
    is_seen, is_listed = scene.seen_by("camera")[found.rows], scene.table.ids[found.rows] < FIRST_REGION_ID
    (labels, codes), is_known = scene.labels, bool(vocabulary().covered_by(query.target))
    kinship = np.array([label_fit(query.target, noun_of(label)) for label in labels])[codes[found.rows]]
    needed = np.select(
        [kinship > RELATED, kinship == RELATED], [least_presence, PRESENT], MISLABELLED if is_known else UNLABELLED
    )
    is_sure = (found.presence > RELATED) & (scene.scores[found.rows] >= MIN_SCORE) & (not found.guessed)
    fits = is_described & np.where(is_seen, is_listed & (found.presence >= needed), is_sure)
    # A foosball table is a table, but not what anyone means by one while there are plain ones.
    is_plain = np.array([not vocabulary().trait(noun_of(label), "special") for label in labels])[codes[found.rows]]
    fits &= is_plain | (query.target == ANYTHING) | (not (fits & is_plain).any())
    if not fits.any() and query.target != ANYTHING:
        fits = is_described & is_seen & (found.presence >= UNLABELLED)
        if decision.verdict.status is Status.FOUND:  # what would be found as "the" one will do too
            best = decision.verdict.ranked[0]
            fits[best] = is_seen[best] or is_sure[best]
    return np.asarray(np.flatnonzero(fits)[np.argsort(-solution.weight[fits], kind="stable")])


def _are_as_described(scene: Scene, solution: Solution, query: Query) -> Array:
    """Tell (N,) whether each candidate lies and looks as asked, whatever its kind."""
    found, is_seen = solution.candidates, scene.seen_by("camera")[solution.candidates.rows]
    fits = ~found.contradicted & (_least_fit(solution) >= HOLDS)
    for phrase, fit in found.details.items():
        if phrase.split()[-1] in COLORS and not phrase.startswith("looks"):
            fits &= is_seen | (fit >= MIN_COLOR_FIT)
    if (
        query.attributes
        and (usual := fits & is_seen & ~scene.is_hypothesis[found.rows] & (found.presence >= PRESENT)).any()
    ):
        fits &= found.suitability >= MIN_SUITABILITY * found.suitability[usual].max()
    if any(r.type == "on" and r.anchors and r.anchors[0].target != "wall" for r in query.relations):
        fits &= ~hangs(scene, found.rows)
    return np.asarray(fits)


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
    if not len(members := fitting(decision, LABELLED_MEMBER)):
        return _without_members(decision, Reasons(scene, query, solution))
    everywhere = members
    if not is_anchor_any:
        members, anchors = _at_one_anchor(solution, query, members, scene.is_hypothesis)
        if len(anchors) > 1:
            matches = tuple(Match(scene.objects[row], 1 / len(anchors)) for row in anchors)
            many = counted(len(anchors), next(r.anchors[0].target for r in query.relations if r.anchors))
            verdict = Verdict(Status.AMBIGUOUS, f"It could be about {many}.", ties=len(anchors))
            return replace(decision, verdict=verdict, matches=matches, solution=None)
    matches, reasoning = tuple(matches_of(decision, members)), Reasons(scene, query, solution).for_set(members)
    if query.target == ANYTHING:
        reasoning = f"{reasoning.removesuffix('.')}: {_inventory(matches)}."
    verdict = Verdict(Status.FOUND, reasoning, ties=len(matches))
    decision = replace(decision, verdict=verdict, matches=matches, count=len(matches))
    if expected not in (0, len(matches)):
        return decision.as_ambiguous(f"That is not the {expected} that were asked for.")
    if query.target != ANYTHING and _is_count_in_doubt(scene, solution, query, everywhere):
        return decision.as_ambiguous(
            "But other things may be among them, or not all of these, so the count is not sure."
        )
    return decision


def _is_count_in_doubt(scene: Scene, solution: Solution, query: Query, members: Array) -> bool:
    """Tell whether a camera's member may be no thing, or what it saw and left out may be another."""
    found = solution.candidates
    is_seen, is_member = scene.seen_by("camera")[found.rows], np.isin(np.arange(len(found.rows)), members)
    is_weak = (scene.table.ids[found.rows] >= FIRST_REGION_ID) & (len(members) > 1)
    is_weak |= (scene.scores[found.rows] < SURE_THING) & ~scene.is_hypothesis[found.rows]
    is_rival = _are_as_described(scene, solution, query) & (found.presence >= DOUBTED)
    return bool((is_seen & np.where(is_member, is_weak, is_rival)).any())


def _without_members(decision: Decision, reasons: Reasons) -> Decision:
    """The set is empty, unless something may belong to it."""
    if decision.verdict.status is Status.NOT_FOUND:
        return replace(decision, count=0)
    if reasons.query.target == ANYTHING and all(clause.fit is not None for clause in reasons.solution.clauses):
        return Decision(decision.scene, Verdict(Status.NOT_FOUND, reasons.for_set(np.empty(0, np.intp))), count=0)
    return decision.as_ambiguous(f"So the {plural(reasons.query.target)} cannot be counted.")


def _at_one_anchor(solution: Solution, query: Query, members: Array, is_hypothesis: Array) -> tuple[Array, list[int]]:
    """Keep the members at the anchors that may be meant, and list those. "The chairs at the table" need two there."""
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
    counts = Counter(sorted(match.object.name or noun_of(match.object.label) for match in matches))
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
