"""Scores every candidate for a query tree, from the leaves up. Anchors are uncertain too."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.boxes import Boxes, bounds_iou, gap, grown
from cityvg_ros.grounding.evidence import Evidence
from cityvg_ros.grounding.measures import MEASURES, ranks_at
from cityvg_ros.grounding.relations import COMPASS, PAIRWISE, between, near, toward
from cityvg_ros.grounding.solution import Clause, Solution
from cityvg_ros.grounding.viewpoint import SIDES, Viewpoint, facing_group, side_direction
from cityvg_ros.language.tree import SPEAKER, Query, Relation
from cityvg_ros.language.words import lexicon
from cityvg_ros.scene.scene import Scene
from cityvg_ros.scene.vocabulary import BACKDROP, vocabulary

FIRM, LOOSE, VAGUE = 0.03, 0.15, 0.5  # degrees of `Clause.doubt`
MIN_ANCHOR_PRESENCE = 0.1
NEAREST_ANCHORS = 12
SMALL_METRES = 0.53


@dataclass(frozen=True, eq=False)
class _Anchors:
    rows: Array  # of the scene, best first
    belief: Array  # relative to the best


class Solver:
    """Serves one query."""

    def __init__(self, scene: Scene, evidence: Evidence, viewpoint: Viewpoint) -> None:
        self._scene, self._evidence, self._viewpoint = scene, evidence, viewpoint

    def solve(self, query: Query) -> Solution:
        """Filters come first and comparisons last, since "the tallest box on the table" compares only those on it."""
        solution = Solution(self._evidence.candidates(query))
        rows = solution.candidates.rows
        if not len(rows):
            return solution
        self._adopt_viewpoint(query)
        relations = [r for r in query.relations if r.type not in lexicon()["viewpoints"]]
        if self._viewpoint.position is None:  # "on my left" is then simply the left one
            relations = [
                replace(r, anchors=[])
                if r.type in ("left", "right") and r.anchors[:1] and r.anchors[0].target == SPEAKER
                else r
                for r in relations
            ]
        comparisons = [r for r in relations if not r.anchors or r.type in ("closest", "farthest")]
        solution.clauses += [_negate(r, self._relate(r, rows)) for r in relations if r not in comparisons]
        for word in query.attributes:
            if word in MEASURES:
                fit = ranks_at(
                    MEASURES[word](self._scene.boxes[rows]), 0.07, solution.belief, 1 if comparisons else query.rank
                )
                # Beside a relation, "the tall plant" more often describes than compares.
                solution.clauses.append(Clause(word, fit, 2 * LOOSE if relations else FIRM))
        for relation in comparisons:
            compare = self._by_distance if relation.anchors else self._by_place
            solution.clauses.append(_negate(relation, compare(relation, solution, query.rank)))
        if any(relation.type in SIDES for relation in relations):
            solution.viewpoint = self._viewpoint.description
        return solution

    def _anchors(self, query: Query) -> _Anchors | None:
        solution = self.solve(query)
        if not (solution.candidates.presence > MIN_ANCHOR_PRESENCE).any():
            return None
        belief = solution.belief / solution.belief.max()
        order = np.argsort(-belief, kind="stable")[: int((belief > 0.005).sum())]
        # An anchor that is hardly there, or is not as described, may still rank the candidates, but confirms nothing.
        real = np.minimum(solution.candidates.presence / 0.5, 1) * np.minimum(solution.placement / 0.5, 1)
        trust = np.maximum(real * ~solution.candidates.contradicted, 0.3)
        return _Anchors(solution.candidates.rows[order], belief[order] ** 0.8 * trust[order])

    def _adopt_viewpoint(self, query: Query) -> None:
        position, heading, said = None, None, []
        for relation in sorted(query.relations, key=lambda relation: relation.type != "standing_at"):
            if relation.type in lexicon()["viewpoints"] and (found := self._anchors(relation.anchors[0])):
                said.append(str(relation))
                count = None if relation.anchors[0].plural else 1
                rows, belief = found.rows[:count], found.belief[:count]
                place = np.average(self._scene.boxes.center[rows, :2], 0, belief**2)
                if relation.type == "standing_at":
                    position = place
                else:
                    heading = facing_group(self._scene, rows, belief) if position is None else unit(place - position)
                    position, heading = None, -heading if relation.type == "back_to" else heading
        if said:
            self._viewpoint = Viewpoint(" and ".join(said), position, heading)

    def _relate(self, relation: Relation, rows: Array) -> Clause:
        scene, kind = self._scene, relation.type
        if relation.anchors[0].target in ("floor", "ground") and kind in ("on", "near", "inside"):
            return Clause(str(relation), np.exp(-((scene.clearance[rows] / 0.28) ** 2)), LOOSE, refutes=True)
        if relation.anchors[0].target == SPEAKER:
            return self._by_speaker(relation, rows)
        anchors = [found for anchor in relation.anchors if (found := self._anchors(anchor))]
        if len(anchors) < len(relation.anchors):
            return self._unchecked(relation)

        others, belief = self._nearest(rows, anchors[0])  # (N, k)
        things, boxes = scene.boxes[rows[:, None]], scene.boxes[others]
        if kind == "between":
            seconds, second_belief = self._nearest(rows, anchors[-1])
            fits = between(things[:, :, None], boxes[:, :, None], scene.boxes[seconds[:, None]])
            fits = (fits * second_belief[:, None]).max(2)
        elif kind in SIDES:
            guessed = self._viewpoint.is_guess
            fits = toward(
                things, boxes, side_direction(kind, self._viewpoint.towards(scene, others)), 2 if guessed else 6
            )
            if guessed:  # the speaker may have stood elsewhere
                fits = np.maximum(fits, 0.3 * near(things, boxes))
        else:
            fits = PAIRWISE[kind](things, boxes)
        fits = np.maximum(fits * belief, 0.06 * self._may_be_unseen(relation))
        solid = _is_solid(relation)
        firm = solid and kind != "across"
        doubt = FIRM if firm else VAGUE if kind == "with" else LOOSE
        return Clause(str(relation), fits.max(1), doubt, others[np.arange(len(rows)), fits.argmax(1)], solid, firm)

    def _by_speaker(self, relation: Relation, rows: Array) -> Clause:
        position, heading, things = self._viewpoint.position, self._viewpoint.heading, self._scene.boxes[rows]
        if position is None or heading is None:
            return Clause(str(relation), None)
        speaker = Boxes.of(
            np.column_stack([np.tile(position, (len(rows), 1)), things.center[:, 2]]),
            np.full((len(rows), 3), 0.8),
            np.zeros(len(rows)),
        )
        if relation.type == "near":
            return Clause(str(relation), near(things, speaker) ** 0.5, FIRM, refutes=True)
        # A speaker's front is where they look, unlike that of a thing which they look at.
        direction = side_direction(relation.type, heading if relation.type in ("left", "right") else -heading)
        return Clause(str(relation), toward(things, speaker, direction, 15), FIRM, refutes=True)

    def _unchecked(self, relation: Relation) -> Clause:
        carries = relation.type in ("on", "inside", "below") and not self._may_be_unseen(relation)
        expected = carries or not self._scene.is_mapped.any()  # a list of boxes is complete
        return Clause(str(relation), None, refutes=expected and _is_solid(relation) and not relation.negated)

    def _may_be_unseen(self, relation: Relation) -> bool:
        """A camera misses small things, so that none is there proves nothing."""
        kinds = vocabulary().covered_by(relation.anchors[0].target)
        return bool(self._scene.is_mapped.any() and kinds and vocabulary().sizes[kinds].max() < SMALL_METRES)

    def _nearest(self, rows: Array, anchors: _Anchors) -> tuple[Array, Array]:
        """(N, k) anchors worth comparing with each candidate, and the belief in each. Nothing anchors itself."""
        center, bounds = self._scene.boxes.center, self._scene.bounds
        if len(anchors.rows) <= 2 * NEAREST_ANCHORS:
            chosen = np.broadcast_to(np.arange(len(anchors.rows)), (len(rows), len(anchors.rows)))
        else:
            chosen = KDTree(center[anchors.rows]).query(center[rows], NEAREST_ANCHORS)[1]
        others = anchors.rows[chosen]
        same = bounds_iou(grown(bounds[rows, None], 0.02), grown(bounds[others], 0.02)) > 0.6
        return others, anchors.belief[chosen] * ~same

    def _by_distance(self, relation: Relation, solution: Solution, rank: int) -> Clause:
        """Closest to, or farthest from, each thing that the anchor may be."""
        anchors = self._anchors(relation.anchors[0])
        if anchors is None:
            return self._unchecked(relation)
        rows, belief, others = solution.candidates.rows, solution.belief, anchors.rows[:NEAREST_ANCHORS]
        things, boxes = self._scene.boxes[rows[:, None]], self._scene.boxes[others]
        distance = (gap(things, boxes) + np.linalg.norm(things.center - boxes.center, axis=-1)) / 2  # (N, k)
        keys, apart = distance.T if relation.type == "closest" else -distance.T, others[:, None] != rows
        softness = self._softness(rows, belief)
        fits = np.stack(
            [ranks_at(key, softness, belief * ok, rank) * ok for key, ok in zip(keys, apart, strict=True)], 1
        )
        fits *= anchors.belief[:NEAREST_ANCHORS] ** 2
        if relation.type == "closest" and len(others) > 1:
            # Of several possible anchors, the speaker more likely means one that the thing is near.
            closeness = near(things, boxes) ** 0.25
            fits *= closeness / closeness.max()
        return Clause(str(relation), fits.max(1), FIRM, others[fits.argmax(1)])

    def _by_place(self, relation: Relation, solution: Solution, rank: int) -> Clause:
        """Leftmost, in the middle, in the corner: compared among the candidates themselves."""
        scene, viewpoint, kind = self._scene, self._viewpoint, relation.type
        rows, belief = solution.candidates.rows, solution.belief
        places, doubt = scene.boxes.center[rows, :2], FIRM
        if kind in COMPASS:
            key = -places @ COMPASS[kind]
        elif kind in SIDES:
            key = -places @ side_direction(kind, viewpoint.towards_group(scene, rows, belief))
            doubt = LOOSE if viewpoint.is_guess else FIRM
        elif kind == "middle":
            key = np.linalg.norm(places - np.average(places, 0, belief), axis=1)
        elif kind == "corner":
            key, doubt = np.abs(places[:, None] - scene.extent).min(1).sum(1), LOOSE
        elif viewpoint.position is None:
            return Clause(str(relation), None)
        else:
            key = np.linalg.norm(places - viewpoint.position, axis=1) * (1 if kind == "closest" else -1)
        # There is no fifth of three.
        return Clause(str(relation), ranks_at(key, self._softness(rows, belief), belief, rank), doubt, refutes=rank > 1)

    def _softness(self, rows: Array, belief: Array) -> float:
        """The difference in distance that is just noticeable between things of this size."""
        return 0.02 + 0.06 * float(np.average(self._scene.boxes.size[rows, :2].max(1), weights=belief))


def _negate(relation: Relation, clause: Clause) -> Clause:
    """Whatever could be seen to hold can refute its own negation."""
    if not relation.negated or clause.fit is None:
        return clause
    return replace(clause, fit=1 - clause.fit, confirms=False, refutes=True, doubt=min(clause.doubt, LOOSE))


def _is_solid(relation: Relation) -> bool:
    """People also name parts, places and walls that no map holds as objects. Those neither prove nor refute."""
    anchor = relation.anchors[0]
    kinds = vocabulary().covered_by(anchor.target)
    return bool(kinds) and vocabulary().categories[kinds[0]] not in BACKDROP and relation.type != "with"
