"""The surroundings of a landmark, in which a query that is tied to it can be solved without the rest of a large map."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes, gap, horizontal_gap
from cityvg_ros.grounding.evidence.attributes import is_measure
from cityvg_ros.grounding.evidence.candidates import Evidence
from cityvg_ros.grounding.spatial.relations import PAIRWISE, SIDES
from cityvg_ros.grounding.spatial.solution import FIRM, Solution
from cityvg_ros.grounding.verdict import DOUBTFUL, PRESENT, Verdict
from cityvg_ros.language.tree import COMPASS_POINTS, GROUP, ROOM, ROW, SPEAKER, Query, Relation
from cityvg_ros.scene.model.scene import Scene

SIZES = (1000, 8000)  # objects in each vicinity, tried in turn
LARGEST_SHARE = 0.2  # share of the map that a vicinity may hold; more saves too little
MAX_LANDMARKS = 16  # landmarks that a vicinity may be centred on
# The share of its weight that a winner must keep. A thing outside fails the clause that ties it to the landmark, and so
# keeps only FIRM of its weight, which is then too little to tie.
MIN_LEAD = 4 * FIRM
MIN_SUITABILITY = 0.8  # beliefs are relative to the most suitable thing, so one inside must be nearly ideal
RADIUS_PER_LENGTH = 4  # the radius over the length of the longest candidate, so that it holds each one's neighbours
_CLOSE = {*PAIRWISE, *SIDES, "own_left", "own_right", "across", "between"}


@dataclass(frozen=True, eq=False)
class Vicinity:
    scene: Scene
    rows: Array  # of all objects that come within `radius` of a landmark, and some more
    radius: float
    landmarks: list[list[int]]  # the rows of each name that something is tied to
    named: list[int]  # the rows of all that the text names, which are known wherever they are
    limit: float  # if it finds nothing, the distance from them beyond which there can be nothing either

    def settles(self, solution: Solution, verdict: Verdict) -> bool:
        """Tell whether nothing outside could win or tie. The outer half is there only to supply anchors."""
        if any(clause.fit is None for clause in solution.clauses):
            return False
        if solution.boxes.length.max(initial=0) > self.radius / RADIUS_PER_LENGTH:
            return False
        if not len(verdict.ranked):
            return self.limit <= self.radius / 2 and not verdict.lacks_kind
        best = verdict.ranked[0]
        return _fits_fully(solution, best) and self._reach(solution, best) <= self.radius / 2

    def _reach(self, solution: Solution, index: int) -> float:
        """Bound the distance from the landmarks of any rival that is as near to them, or to an anchor, as this one."""
        taken = {row for c in solution.clauses if c.anchors is not None for row in c.anchors[index].tolist()}
        things = self.scene.boxes[np.array([solution.candidates.rows[index], *taken - {-1, *self.named}])]
        return float((self._distances(things) + gap(things, things[0])).max())

    def _distances(self, things: Boxes) -> Array:
        """Measure each box's gap to the farthest landmark. Of landmarks that share a name, the nearest counts."""
        each = [horizontal_gap(things[:, None], self.scene.boxes[np.array(rows)]).min(1) for rows in self.landmarks]
        return np.asarray(np.max(each, 0))


def _fits_fully(solution: Solution, best: int) -> bool:
    """Tell whether the best candidate is all that the text says, and not only the least bad of these."""
    candidates, clauses = solution.candidates, solution.clauses
    placed = [c.doubt + (1 - c.doubt) * c.fit[best] for c in clauses if c.fit is not None and c.anchors is not None]
    return bool(
        candidates.presence[best] >= PRESENT
        and candidates.suitability.max() >= MIN_SUITABILITY
        and not candidates.contradicted[best]
        and min(candidates.suitability[best], 1) * np.prod(placed) >= MIN_LEAD
        and all(c.sure[best] >= DOUBTFUL for c in clauses if c.sure is not None)
    )


def vicinities(scene: Scene, evidence: Evidence, query: Query) -> Iterator[Vicinity]:
    """Yield ever wider vicinities; none if the map is small, or if a part of the query depends on far things."""
    sizes = [size for size in SIZES if size <= LARGEST_SHARE * len(scene.objects)]
    if not sizes or not _tied_landmarks(query, evidence) or evidence.named(query) or not _is_local(query, evidence):
        return
    relations = [relation for thing in query.walk() for relation in thing.relations]
    landmarks = [rows for r in filter(_ties_to_anchor, relations) for rows in map(evidence.named, r.anchors) if rows]
    if len(centres := np.unique(np.concatenate(landmarks))) > MAX_LANDMARKS:
        return
    named = [row for thing in query.walk() for row in evidence.named(thing)]
    gaps = reduce(np.minimum, (scene.gaps_from(scene.bounds[row, :, :2]) for row in centres))
    for size in sizes:
        radius = max(float(np.partition(gaps, size)[size]), 0)
        if all((r.max_distance or 0) <= radius / 2 for r in relations):
            yield Vicinity(scene, np.flatnonzero(gaps <= radius), radius, landmarks, named, _limit(query, evidence))


def _limit(query: Query, evidence: Evidence) -> float:
    """Return the greatest distance from a landmark that the text allows; infinite if an anchor may be far off."""
    if _has_far_anchor(query, evidence):
        return np.inf
    direct = [
        r for r in query.relations if _ties_to_anchor(r) and evidence.named(r.anchors[0]) and r.min_distance is None
    ]
    return min((r.max_distance for r in direct if r.max_distance is not None), default=np.inf)


def _has_far_anchor(query: Query, evidence: Evidence) -> bool:
    """Tell whether an anchor is neither near nor a landmark, as in "south of the bus closest to Oak Clinic"."""
    anchors = [anchor for r in query.relations if not _is_close(r) for anchor in r.anchors]
    return any(anchor.target not in (SPEAKER, *COMPASS_POINTS) and not evidence.named(anchor) for anchor in anchors)


def _is_close(relation: Relation) -> bool:
    """Tell whether a relation holds only of things that are near each other."""
    return relation.max_distance is not None or (relation.type in _CLOSE and relation.min_distance is None)


def _ties_to_anchor(relation: Relation) -> bool:
    return bool(relation.anchors) and not relation.negated and (_is_close(relation) or relation.type == "closest")


def _tied_landmarks(query: Query, evidence: Evidence) -> list[int]:
    """List the landmarks that the query names, or that it is near by way of its anchors."""
    anchors = [anchor for relation in filter(_ties_to_anchor, query.relations) for anchor in relation.anchors]
    return evidence.named(query) or [row for anchor in anchors for row in _tied_landmarks(anchor, evidence)]


def _is_local(query: Query, evidence: Evidence) -> bool:
    """Tell whether all that a query depends on is near it or near a landmark, unlike "the tallest tree"."""
    compares = query.rank > 1 or any(map(is_measure, query.attributes))
    compares |= any(not r.anchors or not _is_close(r) for r in query.relations)
    if query.target in (ROW, GROUP, ROOM) or (compares and not _tied_landmarks(query, evidence)):
        return False
    return all(
        anchor.target in (SPEAKER, *COMPASS_POINTS)
        or (
            (_is_close(relation) or bool(_tied_landmarks(anchor, evidence)))
            and _is_local(anchor, evidence)
            and not _has_far_anchor(anchor, evidence)  # only the target's own anchors can be checked afterwards
        )
        for relation in query.relations
        for anchor in relation.anchors
    )
