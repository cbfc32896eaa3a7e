"""Distinct nouns bind distinct objects."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

import numpy as np

from cityvg_ros.grounding.solution import Clause
from cityvg_ros.language.tree import Relation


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
