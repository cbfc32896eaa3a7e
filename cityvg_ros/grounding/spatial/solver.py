"""Scores every candidate for a query tree, from the leaves up. Anchors are solved like targets, and are uncertain too.

What one part of a query settles, such as a stated viewpoint, holds for the parts after it. So each step that solves an
anchor returns the context for the next one.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from cityvg_ros.grounding.evidence.attributes import is_measure
from cityvg_ros.grounding.evidence.candidates import Candidates
from cityvg_ros.grounding.evidence.embeddings import is_look
from cityvg_ros.grounding.spatial import ordering, spatial_constraints
from cityvg_ros.grounding.spatial.query_context import QueryContext, stated_viewpoint
from cityvg_ros.grounding.spatial.query_plan import QueryPlan, plan_query
from cityvg_ros.grounding.spatial.relations import SIDES
from cityvg_ros.grounding.spatial.room_constraints import by_rooms, by_storey
from cityvg_ros.grounding.spatial.solution import (
    FIRM,
    LOOSE,
    Anchors,
    Clause,
    Force,
    Solution,
    allow_for_unmapped,
    is_detail,
    missing_anchor_clause,
    would_be_mapped,
)
from cityvg_ros.grounding.spatial.spatial_constraints import by_count, by_measure, by_part, by_speaker, by_surface
from cityvg_ros.language.phrasing import phrase_of
from cityvg_ros.language.tree import BOUNDS, COMPASS_POINTS, DISTANCES, GROUP, ROOM, ROW, SPEAKER, Query, Relation
from cityvg_ros.language.words import lexicon
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import vocabulary

COUNT_TOLERANCE_INDOORS = 1  # members by which a row may differ from its stated count, for a fit of 1/e
COUNT_TOLERANCE_OUTDOORS = 0.5
MIN_ANCHOR_PRESENCE = 0.1  # the chance of being of the kind that some anchor needs
MIN_ANCHOR_BELIEF = 0.02  # share of the best anchor's belief that another needs
MIN_EXACT_TRUST = 0.05  # trust that an anchor needs where the boxes' attributes are exact
TRUSTED_FIT = 0.5  # presence and placement from which an anchor is trusted fully, and its own anchors are bound
TRUSTED_AGREEMENT = 0.7  # share of the best anchor's agreement from which one is trusted fully
TRUSTED_BELIEF = 0.25  # the same for its belief
ANCHOR_BELIEF_POWER = 0.8  # flattens the anchors' beliefs, so that a weaker one can still win by its place
SEEN_BELIEF_POWER = 2  # sharpens them for a camera's, where much looks a little like any kind
SURVEY_DOUBT = 0.004  # the chance that a firm clause is wrong in a survey
EXCLUDED_BELIEF = 0.7  # belief from which "except" rules an object out
_CONTRASTS = ("farthest", "left", "right")  # people say "the closest" of a kind without knowing how many there are


def solve(context: QueryContext, query: Query, noun: str = "") -> tuple[Solution, QueryContext]:
    """Score a node's candidates. Filters come first, since "the tallest box on the table" compares only those on it.

    For an anchor, `noun` is that of the node which refers to it. A row consists of those, unless it says otherwise.
    """
    plan = plan_query(query, noun, context.scene, context.viewpoint)
    solution, context = _find_candidates(context, query, plan, is_anchor=bool(noun))
    if not len(solution.candidates.rows):
        return solution, context
    context = _adopt_viewpoint(context, plan, solution)
    context = _apply_filters(context, plan, solution)
    for word in filter(is_measure, plan.attributes):
        solution.clauses.append(by_measure(context, word, solution, plan))
    solution.implies_others = plan.rank > 1 or any(relation.type in _CONTRASTS for relation in plan.orderings)
    for relation in plan.orderings:
        clause, context = _order(context, relation, solution, plan)
        solution.clauses.append(_negate(relation, clause))
    if any(relation.type in SIDES for relation in plan.filters + plan.orderings):
        solution.viewpoint = context.viewpoint.description
    return solution, context


def _find_candidates(
    context: QueryContext, query: Query, plan: QueryPlan, is_anchor: bool
) -> tuple[Solution, QueryContext]:
    if query.target not in (ROW, GROUP):
        literal = 1 if is_anchor else 2  # words that tell one chair from another imply that there are several
        candidates = context.evidence.candidates(
            query, literal if context.is_literal else 0, context.among, context.looks
        )
        candidates = _without(candidates, query.excluded, context.scene) if query.excluded else candidates
        context = replace(context, was_narrowed=context.was_narrowed or candidates.narrowed)
        return Solution(candidates, context.scene.boxes[candidates.rows]), context
    context = context.with_count(query.target, plan.noun, query.count)
    groups = context.groups(query.target, plan.noun)
    solution = Solution(Candidates.certain(groups.members[groups.starts]), groups.boxes, groups)
    if query.count:
        tolerance = COUNT_TOLERANCE_OUTDOORS if context.scene.is_outdoors else COUNT_TOLERANCE_INDOORS
        fit = np.exp(-(((groups.sizes - query.count) / tolerance) ** 2))
        solution.clauses.append(Clause(f"a {query.target} of {query.count}", fit, FIRM, Force.DECIDES))
    return solution, context


def _without(candidates: Candidates, ids: tuple[int, ...], scene: Scene) -> Candidates:
    """Drop the excluded things. Beside a listed one, a hypothesis is more likely a piece of it than another."""
    is_out, is_hypothesis = (
        np.isin(scene.table.ids[candidates.rows], np.array(ids, np.uint64)),
        scene.is_hypothesis[candidates.rows],
    )
    return candidates[~is_out & ~(is_hypothesis & (is_out & ~is_hypothesis).any())]


def _solve_anchor(context: QueryContext, query: Query, noun: str) -> tuple[Anchors | None, QueryContext]:
    """Find what an anchor may mean, or None if there is no such thing.

    A missing one is replaced by things that mark its place: a curtain shows where the window is, but confirms nothing.
    """
    solution, context = solve(context, query, noun)
    if (solution.candidates.presence > MIN_ANCHOR_PRESENCE).any():
        return _as_anchors(solution, context.scene), context
    zone = lexicon()["zones"].get(query.target)
    for kind in [zone] if zone else vocabulary().trait(query.target, "by") or ():
        if len(context.evidence.instances(kind)):
            found, context = _solve_anchor(context, Query(kind), noun)
            if found:
                return replace(found, trust=0 * found.trust), context
    return None, context


def _as_anchors(solution: Solution, scene: Scene) -> Anchors | None:
    """Keep a solution's likely candidates. One of another colour or place may be meant, unless boxes are exact."""
    candidates = solution.candidates
    trust = np.minimum(candidates.presence / TRUSTED_FIT, 1) * np.minimum(solution.placement(True) / TRUSTED_FIT, 1)
    # One that another fits far better is there, but hardly as described.
    trust *= np.minimum(solution.agreement / (TRUSTED_AGREEMENT * solution.agreement.max() + 1e-12), 1) ** 2
    trust, belief = trust * ~candidates.contradicted, solution.belief
    if scene.is_aerial:
        belief = candidates.presence * solution.standing
    if scene.is_given_outdoors:
        belief = belief * (trust > MIN_EXACT_TRUST)
    if not belief.any():
        return None
    order = np.argsort(-belief, kind="stable")[: int((belief > MIN_ANCHOR_BELIEF * belief.max()).sum())]
    taken = [
        np.where(c.fit[:, None] > TRUSTED_FIT, c.anchors, -1)
        for c in solution.clauses
        if c.anchors is not None and c.fit is not None
    ]
    share, power = belief[order] / belief.max(), ANCHOR_BELIEF_POWER if candidates.cues is None else SEEN_BELIEF_POWER
    return Anchors(
        candidates.rows[order],
        solution.boxes[order],
        share**power,
        trust[order] * np.minimum(share / TRUSTED_BELIEF, 1),
        np.hstack([np.empty((len(belief), 0), int), *taken])[order],
        solution.groups,
    )


def _adopt_viewpoint(context: QueryContext, plan: QueryPlan, solution: Solution) -> QueryContext:
    """Return a context with the viewpoint that the text states. One that the map lacks becomes an unchecked clause."""
    stances: list[tuple[Relation, Anchors | None]] = []
    for relation in plan.viewpoints:
        anchor = relation.anchors[0]
        if anchor.target in COMPASS_POINTS:
            stances.append((relation, None))
        elif anchor.target != ROOM:
            anchors, context = _solve_anchor(context, anchor, plan.noun)
            if anchors:
                stances.append((relation, anchors))
            else:
                solution.clauses.append(Clause(phrase_of(relation), None))
                solution.is_guess = True
    return replace(context, viewpoint=stated_viewpoint(context, solution, stances)) if stances else context


def _apply_filters(context: QueryContext, plan: QueryPlan, solution: Solution) -> QueryContext:
    """Add to the solution a clause for each relation that is true or false of a candidate alone."""
    pictured = context.scene.seen_by("camera")[solution.candidates.rows].any()
    relations, clauses = [r for r in plan.filters if not (pictured and is_look(r))], []
    for relation in relations:
        clause = (
            by_speaker(context, relation, solution)
            if relation.anchors[0].target == SPEAKER
            else by_surface(context, relation, solution)
            or by_part(context, relation, solution)
            or by_storey(context, relation, solution)
        )
        if not clause:
            found = []
            for anchor in relation.anchors:
                unbounded = replace(anchor, attributes=[word for word in anchor.attributes if word not in BOUNDS])
                anchors, context = _solve_anchor(context, unbounded, plan.noun)
                found.append(anchors)
            clause = _by_anchors(context, relation, solution, plan, found)
        clauses.append(clause)
    if context.scene.is_aerial:  # else a thing that stands out would win wherever it lay
        clauses = [replace(clause, doubt=SURVEY_DOUBT) if clause.doubt == FIRM else clause for clause in clauses]
    solution.clauses += map(_negate, relations, _assign_distinct_anchors(relations, clauses))
    return context


def _by_anchors(
    context: QueryContext, relation: Relation, solution: Solution, plan: QueryPlan, found: list[Anchors | None]
) -> Clause:
    kind, anchor, sides = relation.type, relation.anchors[0], [anchors for anchors in found if anchors]
    has_some = kind == "with" and (
        anchor.count or relation.negated or solution.groups or spatial_constraints.means_many(context, relation)
    )
    if (has_some or kind in ("most", "fewest")) and (sides or would_be_mapped(context.scene, relation)):
        return by_count(context, relation, solution, found[0])
    if clause := by_rooms(context, relation, solution, found[0]):
        return clause
    if len(sides) < len(found):
        if context.scene.is_aerial and len(plan.filters + plan.orderings) > 1 and all(map(is_detail, relation.anchors)):
            return Clause(phrase_of(relation), None)
        return missing_anchor_clause(context.scene, relation)
    if kind == "except":
        excluded = sides[0].rows[sides[0].belief > EXCLUDED_BELIEF]
        return Clause(phrase_of(relation), 1.0 - np.isin(solution.candidates.rows, excluded), force=Force.DECIDES)
    if kind == "between":
        clause = spatial_constraints.between(context, relation, solution, sides, plan.noun)
    else:
        clause = spatial_constraints.relate(context, relation, solution, sides[0], plan.noun, relation in plan.close)
    return allow_for_unmapped(context.scene, anchor, sides[0], clause)


def _assign_distinct_anchors(relations: list[Relation], clauses: list[Clause]) -> list[Clause]:
    """Where two different anchors chose one object, give the clause that loses less its second best."""
    for i, j in combinations(range(len(clauses)), 2):
        a, b, (one, other) = clauses[i], clauses[j], (relations[i], relations[j])
        may_be_one = one.type != other.type and one.anchors[0].target == other.anchors[0].target
        if may_be_one or one.negated or other.negated or not (a.fallback and b.fallback):
            continue
        assert a.fit is not None and b.fit is not None and a.anchors is not None and b.anchors is not None
        clash = (a.anchors == b.anchors)[:, 0]
        first_yields = a.fallback[0] * b.fit > a.fit * b.fallback[0]
        for index, clause, yields in ((i, a, clash & first_yields), (j, b, clash & ~first_yields)):
            assert clause.fallback and clause.fit is not None and clause.anchors is not None and clause.sure is not None
            fit = np.where(yields, clause.fallback[0], clause.fit)
            anchors = np.where(yields[:, None], clause.fallback[1], clause.anchors)
            clauses[index] = replace(clause, fit=fit, anchors=anchors, sure=np.where(yields, fit, clause.sure))
    return clauses


def _order(
    context: QueryContext, relation: Relation, solution: Solution, plan: QueryPlan
) -> tuple[Clause, QueryContext]:
    """Score a relation that compares the candidates, such as "leftmost" or "closest to the door"."""
    anchors, has_anchor = None, bool(relation.anchors) and relation.anchors[0].target != ROOM
    if has_anchor:
        anchors, context = _solve_anchor(context, relation.anchors[0], plan.noun)
    rows, is_ranked = partial(context.groups, ROW, plan.noun), plan.ranked is relation
    counting = ordering.Counting(plan.rank if is_ranked else 1, rows, is_ranked and plan.by_row)
    if not has_anchor:
        return ordering.by_place(context, relation, solution, counting), context
    if not anchors:
        return missing_anchor_clause(context.scene, relation), context
    order = ordering.by_distance if relation.type in DISTANCES else ordering.by_steps
    return order(context, relation, solution, anchors, counting), context


def _negate(relation: Relation, clause: Clause) -> Clause:
    """Invert the clause of a negated relation. Whatever could be seen to hold can refute its own negation."""
    if not relation.negated or clause.fit is None:
        return clause
    force = Force.DECIDES if clause.force is Force.DECIDES else Force.REFUTES
    return Clause(clause.text, 1 - clause.fit, min(clause.doubt, LOOSE), force, anchors=clause.anchors)
