"""What the clauses of one query are judged in: the scene, its layout, and the viewpoint that the text states."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.boxes import Boxes, bounds_iou, grown
from cityvg_ros.geometry.neighbours import nearest
from cityvg_ros.grounding.evidence.candidates import Evidence
from cityvg_ros.grounding.evidence.recognition import Looks
from cityvg_ros.grounding.spatial.layout import Groups, Layout
from cityvg_ros.grounding.spatial.relations import NORTH, Viewpoint, bearing, facing_all
from cityvg_ros.grounding.spatial.solution import Anchors, Solution
from cityvg_ros.language.phrasing import phrase_of
from cityvg_ros.language.tree import Relation
from cityvg_ros.scene.model.scene import Scene

NEAREST_ANCHORS = 10  # nearest anchors that each candidate is compared with
BEST_ANCHORS = 3  # likeliest anchors that it is compared with too
SAME_THING_IOU = 0.6  # IoU from which a candidate and an anchor are boxes of one thing
SAME_HYPOTHESIS_IOU = 0.2  # the same for a camera's hypotheses, which differ more
IOU_MARGIN = 0.02  # metres by which boxes are grown for that, so that flat ones have a volume
MIN_FACING_DISTANCE = 1  # metres to an anchor outdoors from which facing it gives a direction


@dataclass(frozen=True, eq=False)
class AnchorPairs:
    """Each candidate with the anchors that are worth comparing it with. Arrays are (N, k)."""

    things: Boxes  # (N, 1)
    anchors: Boxes  # (K,) all of them
    index: Array  # into the anchors
    rows: Array  # of the scene
    belief: Array  # 0 where the pair is not allowed
    trust: Array

    @cached_property
    def others(self) -> Boxes:
        return self.anchors.pick(self.index)

    def __getitem__(self, at: slice) -> AnchorPairs:
        return AnchorPairs(
            self.things[at], self.anchors, self.index[at], self.rows[at], self.belief[at], self.trust[at]
        )


@dataclass(frozen=True, eq=False)
class QueryContext:
    """It never changes. A step that settles something for the rest of the query returns a new context."""

    scene: Scene
    layout: Layout
    viewpoint: Viewpoint
    evidence: Evidence
    among: Array | None = None  # the scene rows that are looked at, if not all
    height: float | None = None  # the speaker's z, if a pose is known
    looks: Looks | None = None  # of the objects that were looked at again
    is_literal: bool = True  # a noun favours the objects that have just that label over narrower kinds
    was_narrowed: bool = False  # that has made a difference to some noun
    unbroken: bool = False  # an empty bay ends a row

    def groups(self, form: str, noun: str) -> Groups:
        return self.layout.groups(form, noun, self.unbroken)

    def with_count(self, form: str, noun: str, count: int) -> QueryContext:
        """Let a stated count, as in "the row of nine", settle whether rows run on past a gap."""
        if not count or count in self.layout.groups(form, noun, False).sizes:
            return self
        return replace(self, unbroken=count in self.layout.groups(form, noun, True).sizes)

    def pair(self, solution: Solution, anchors: Anchors) -> AnchorPairs:
        """Pair each candidate with its nearest and the likeliest anchors. None is its own anchor, or its anchor's."""
        rows = solution.candidates.rows
        index = nearest(solution.boxes, anchors.boxes, NEAREST_ANCHORS)
        allowed = np.ones(index.shape, bool)
        if index.shape[1] < len(anchors.rows):
            best = np.broadcast_to(np.arange(BEST_ANCHORS), (len(rows), BEST_ANCHORS))
            index, allowed = np.hstack([best, index]), np.hstack([best >= 0, index >= BEST_ANCHORS])
        others, things = anchors.rows[index], solution.boxes.pick(np.arange(len(rows))[:, None])
        if not solution.groups and not anchors.groups:
            allowed &= ~self._are_one(rows, others)
            for taken in anchors.taken.T:
                allowed &= taken[index] != rows[:, None]
        elif solution.groups is anchors.groups:
            allowed &= others != rows[:, None]
        belief, trust = anchors.belief[index] * allowed, anchors.trust[index] * allowed
        return AnchorPairs(things, anchors.boxes, index, others, belief, trust)

    def _are_one(self, rows: Array, others: Array) -> Array:
        """Tell (N, k) whether each pair are boxes of one thing."""
        bounds, are_one = self.scene.bounds, np.zeros(others.shape, bool)
        west, east = self.scene.sides[0], self.scene.sides[2]
        i, k = np.nonzero((west[others] < east[rows, None] + 0.05) & (east[others] > west[rows, None] - 0.05))
        one, other = rows[i], others[i, k]
        same = np.where(self.scene.seen_by("camera")[other], SAME_HYPOTHESIS_IOU, SAME_THING_IOU)
        are_one[i, k] = bounds_iou(*(grown(bounds.take(these, 0), IOU_MARGIN) for these in (one, other))) >= same
        return are_one

    def view_of_each(self, rows: Array, boxes: Boxes) -> Array:
        """Return (..., 2) the direction of view when looking at each of these."""
        if self.viewpoint.is_guess:
            return unit(1e-6 * NORTH - self.layout.fronts(rows))
        return self.viewpoint.sight(boxes.center[..., :2])

    def view_of_all(self, rows: Array, boxes: Boxes, belief: Array) -> Array:
        """Return (2,) the direction of view when looking at all of them."""
        if self.viewpoint.is_guess:
            return facing_all(boxes.center[:, :2], self.layout.fronts(rows), belief)
        return self.viewpoint.sight(np.average(boxes.center[:, :2], 0, belief + 1e-9))


def stated_viewpoint(
    context: QueryContext, solution: Solution, stances: list[tuple[Relation, Anchors | None]]
) -> Viewpoint:
    """Derive the viewpoint from clauses such as "facing the window". A point of the compass has no anchors."""
    position, heading = None, None
    subject = np.average(solution.boxes.center[:, :2], 0, solution.belief + 1e-9)
    for relation, anchors in sorted(stances, key=lambda stance: stance[0].type != "standing_at"):
        sign = 1 if relation.type == "facing" else -1
        if anchors is None:
            position, heading = None, sign * bearing(relation.anchors[0].target, context.scene.east)
            continue
        places = anchors.boxes.center[:, :2]
        # Of several windows, the speaker faces one that the things are by.
        weights = anchors.belief**2 / (1 + np.linalg.norm(places - subject, axis=1))
        weights = weights if relation.anchors[0].plural else 1.0 * (weights == weights.max())
        place = np.average(places, 0, weights)
        if relation.type == "standing_at":
            position, heading = place, unit(subject - place)
        elif position is not None:
            position, heading = None, sign * unit(place - position)
        elif context.scene.is_outdoors and np.linalg.norm(place - subject) > MIN_FACING_DISTANCE:
            heading = sign * unit(place - subject)
        else:
            heading = sign * facing_all(places, context.layout.fronts(anchors.rows), np.sqrt(weights))
    return Viewpoint(" and ".join(phrase_of(relation) for relation, _ in stances), position, heading, stated=True)
