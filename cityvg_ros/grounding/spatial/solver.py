"""Scores every candidate for a query tree, from the leaves up. Anchors are uncertain too."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from cityvg_ros.grounding.evidence.attributes import is_measure
from cityvg_ros.grounding.evidence.candidates import Candidates
from cityvg_ros.grounding.evidence.embeddings import is_look
from cityvg_ros.grounding.spatial import ordering, spatial_constraints
from cityvg_ros.grounding.spatial import solution as absence
from cityvg_ros.grounding.spatial.query_context import QueryContext, stated_viewpoint
from cityvg_ros.grounding.spatial.query_plan import QueryPlan, read
from cityvg_ros.grounding.spatial.relations import SIDES
from cityvg_ros.grounding.spatial.solution import FIRM, LOOSE, Anchors, Clause, Force, Solution
from cityvg_ros.grounding.spatial.spatial_constraints import by_measure, by_part, by_surface
from cityvg_ros.language.tree import BOUNDS, COMPASS_POINTS, DISTANCES, GROUP, ROOM, ROW, SPEAKER, Query, Relation
from cityvg_ros.language.words import lexicon
from cityvg_ros.scene.model.vocabulary import vocabulary


def bind_apart(relations: list[Relation], clauses: list[Clause]) -> list[Clause]:
    """Where two different anchors chose one object, the clause that loses less takes its second best."""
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


MIN_ANCHOR_PRESENCE = 0.1


class Solver:
    """Serves one query."""

    def __init__(self, context: QueryContext, literal: bool = True) -> None:
        """With `literal`, a noun favours the objects that have just that label over narrower kinds."""
        self._context, self._scene, self._evidence, self._literal = context, context.scene, context.evidence, literal
        self.was_literal = False  # whether that made a difference to any noun

    def solve(self, query: Query, noun: str = "") -> Solution:
        """Filters come first and comparisons last, since "the tallest box on the table" compares only those on it.

        `noun` is what a row consists of, if its own description does not say.
        """
        reading = read(query, noun, self._scene, self._context.viewpoint)
        solution = self._candidates(query, reading, is_anchor=bool(noun))
        if not len(solution.candidates.rows):
            return solution
        self._adopt_viewpoint(reading, solution)
        pictured = self._scene.seen_by("camera")[solution.candidates.rows].any()
        relations = [relation for relation in reading.filters if not (pictured and is_look(relation))]
        filters = [self._filter(relation, solution, reading) for relation in relations]
        solution.clauses += map(_negate, relations, bind_apart(relations, filters))
        for word in filter(is_measure, reading.attributes):
            solution.clauses.append(by_measure(self._context, word, solution, reading))
        for relation in reading.orderings:
            solution.clauses.append(_negate(relation, self._order(relation, solution, reading)))
        if any(relation.type in SIDES for relation in reading.filters + reading.orderings):
            solution.viewpoint = self._context.viewpoint.description
        return solution

    def _candidates(self, query: Query, reading: QueryPlan, is_anchor: bool) -> Solution:
        if query.target not in (ROW, GROUP):
            # Words that tell one chair from another imply that there are several.
            candidates = self._evidence.candidates(
                query, (1 if is_anchor else 2) if self._literal else 0, self._context.among
            )
            self.was_literal |= candidates.narrowed
            return Solution(candidates, self._scene.boxes[candidates.rows])
        groups = self._context.groups(query.target, reading.noun, query.count)
        solution = Solution(Candidates.certain(groups.members[groups.starts]), groups.boxes, groups)
        if query.count:
            fit = np.exp(-(((groups.sizes - query.count) / (0.5 if self._scene.is_outdoors else 1)) ** 2))
            solution.clauses.append(Clause(f"of {query.count}", fit, FIRM, Force.DECIDES))
        return solution

    def _anchors(self, query: Query, noun: str) -> Anchors | None:
        """None if there is no such thing. Indoors, one of another colour or place may still be what was meant."""
        solution = self.solve(query, noun)
        candidates = solution.candidates
        if not (candidates.presence > MIN_ANCHOR_PRESENCE).any():
            return self._stand_ins(query, noun)
        trust = np.minimum(candidates.presence / 0.5, 1) * np.minimum(solution.placement(True) / 0.5, 1)
        # One that another fits far better is there, but hardly as described.
        trust *= np.minimum(solution.agreement / (0.7 * solution.agreement.max() + 1e-12), 1) ** 2
        trust, belief = trust * ~candidates.contradicted, solution.belief
        if self._scene.is_exact:
            belief = belief * (trust > 0.05)
        if not belief.any():
            return None
        order = np.argsort(-belief, kind="stable")[: int((belief > 0.02 * belief.max()).sum())]
        taken = [
            np.where(c.fit[:, None] > 0.5, c.anchors, -1)
            for c in solution.clauses
            if c.anchors is not None and c.fit is not None
        ]
        return Anchors(
            candidates.rows[order],
            solution.boxes[order],
            (belief[order] / belief.max()) ** 0.8,
            trust[order] * np.minimum(4 * belief[order] / belief.max(), 1),
            np.hstack([np.empty((len(belief), 0), int), *taken])[order],
            solution.groups,
        )

    def _stand_ins(self, query: Query, noun: str) -> Anchors | None:
        """A curtain shows where the window is, but confirms nothing."""
        zone = lexicon()["zones"].get(query.target)
        for kind in zone.split(", ") if zone else vocabulary().trait(query.target, "by") or ():
            if len(self._evidence.instances(kind)) and (found := self._anchors(Query(kind), noun)):
                return replace(found, trust=0 * found.trust)
        return None

    def _adopt_viewpoint(self, reading: QueryPlan, solution: Solution) -> None:
        stances = []
        for relation in reading.viewpoints:
            anchor = relation.anchors[0]
            anchors = None if anchor.target in (*COMPASS_POINTS, ROOM) else self._anchors(anchor, reading.noun)
            if anchors or anchor.target in COMPASS_POINTS:
                stances.append((relation, anchors))
            elif anchor.target != ROOM:
                solution.clauses.append(Clause(str(relation), None))
                solution.is_guess = True
        if stances:
            self._context.viewpoint = stated_viewpoint(self._context, solution, stances)

    def _filter(self, relation: Relation, solution: Solution, reading: QueryPlan) -> Clause:
        context, kind, anchor, noun = self._context, relation.type, relation.anchors[0], reading.noun
        if anchor.target == SPEAKER:
            return spatial_constraints.by_speaker(context, relation, solution)
        if clause := by_surface(context, relation, solution) or by_part(context, relation, solution):
            return clause
        unbounded = [replace(a, attributes=[w for w in a.attributes if w not in BOUNDS]) for a in relation.anchors]
        found = [self._anchors(anchor, noun) for anchor in unbounded]
        sides = [anchors for anchors in found if anchors]
        has_some = kind == "with" and (
            anchor.count or relation.negated or solution.groups or spatial_constraints.is_filled(context, relation)
        )
        if (has_some or kind in ("most", "fewest")) and (sides or absence.is_complete(self._scene, relation)):
            return spatial_constraints.tally(context, relation, solution, found[0])
        if len(sides) < len(found):
            return absence.unchecked(self._scene, relation)
        if kind == "except":
            excluded = sides[0].rows[sides[0].belief > 0.7]
            return Clause(str(relation), 1.0 - np.isin(solution.candidates.rows, excluded), force=Force.DECIDES)
        if kind == "between":
            clause = spatial_constraints.between(context, relation, solution, sides, noun)
        else:
            clause = spatial_constraints.relate(context, relation, solution, sides[0], noun, relation in reading.close)
        return absence.tempered(self._scene, anchor, sides[0], clause)

    def _order(self, relation: Relation, solution: Solution, reading: QueryPlan) -> Clause:
        rows = partial(self._context.groups, ROW, reading.noun)
        is_ranked = reading.ranked is relation
        counting = ordering.Counting(reading.rank if is_ranked else 1, rows, is_ranked and reading.by_row)
        if not relation.anchors or relation.anchors[0].target == ROOM:
            return ordering.by_place(self._context, relation, solution, counting)
        if not (anchors := self._anchors(relation.anchors[0], reading.noun)):
            return absence.unchecked(self._scene, relation)
        order = ordering.by_distance if relation.type in DISTANCES else ordering.by_steps
        return order(self._context, relation, solution, anchors, counting)


def _negate(relation: Relation, clause: Clause) -> Clause:
    """Whatever could be seen to hold can refute its own negation."""
    if not relation.negated or clause.fit is None:
        return clause
    force = Force.DECIDES if clause.force is Force.DECIDES else Force.REFUTES
    return Clause(clause.text, 1 - clause.fit, min(clause.doubt, LOOSE), force, anchors=clause.anchors)
