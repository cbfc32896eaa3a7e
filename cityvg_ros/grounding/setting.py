"""What the clauses of one query are judged in."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cityvg_ros.geometry.arrays import Array, unit
from cityvg_ros.geometry.boxes import Boxes, bounds_iou, grown
from cityvg_ros.geometry.neighbours import nearest
from cityvg_ros.grounding.evidence import Evidence
from cityvg_ros.grounding.layout import Layout
from cityvg_ros.grounding.rows import Groups
from cityvg_ros.grounding.solution import Anchors, Solution
from cityvg_ros.grounding.viewpoint import NORTH, Viewpoint, facing_all
from cityvg_ros.scene.scene import Scene

NEAREST_ANCHORS, BEST_ANCHORS = 10, 3


@dataclass(frozen=True, eq=False)
class Pairs:
    """Each candidate with the anchors that are worth comparing it with. Arrays are (N, k)."""

    things: Boxes  # (N, 1)
    others: Boxes
    index: Array  # into the anchors
    rows: Array  # of the scene
    belief: Array  # 0 where the pair is not allowed
    trust: Array


@dataclass(eq=False)
class Setting:
    scene: Scene
    layout: Layout
    viewpoint: Viewpoint
    evidence: Evidence
    unbroken: bool = False  # an empty bay ends a row

    def groups(self, form: str, noun: str, count: int = 0) -> Groups:
        """A stated count settles, for the rest of the query, whether rows run on past a gap."""
        if count and count not in self.layout.groups(form, noun, False).sizes:
            self.unbroken = count in self.layout.groups(form, noun, True).sizes
        return self.layout.groups(form, noun, self.unbroken)

    def pair(self, solution: Solution, anchors: Anchors) -> Pairs:
        """The nearest anchors and the likeliest. No object is its own anchor, or its anchor's."""
        rows, bounds = solution.candidates.rows, self.scene.bounds
        index = nearest(solution.boxes, anchors.boxes, NEAREST_ANCHORS)
        allowed = np.ones(index.shape, bool)
        if index.shape[1] < len(anchors.rows):
            best = np.broadcast_to(np.arange(BEST_ANCHORS), (len(rows), BEST_ANCHORS))
            index, allowed = np.hstack([best, index]), np.hstack([best >= 0, index >= BEST_ANCHORS])
        others = anchors.rows[index]
        if not solution.groups and not anchors.groups:
            same = np.where(self.scene.is_mapped[others], 0.2, 0.6)  # a camera's hypotheses of one thing differ more
            allowed &= bounds_iou(grown(bounds[rows, None], 0.02), grown(bounds[others], 0.02)) < same
            allowed &= (anchors.taken[index] != rows[:, None, None]).all(-1)
        elif solution.groups is anchors.groups:
            allowed &= others != rows[:, None]
        belief, trust = anchors.belief[index] * allowed, anchors.trust[index] * allowed
        return Pairs(solution.boxes[:, None], anchors.boxes[index], index, others, belief, trust)

    def view_of_each(self, rows: Array, boxes: Boxes) -> Array:
        """(..., 2) the direction of view when looking at each of these."""
        if self.viewpoint.is_guess:
            return unit(1e-6 * NORTH - self.layout.fronts(rows))
        return self.viewpoint.sight(boxes.center[..., :2])

    def view_of_all(self, rows: Array, boxes: Boxes, belief: Array) -> Array:
        """(2,) the direction of view when looking at all of them."""
        if self.viewpoint.is_guess:
            return facing_all(boxes.center[:, :2], self.layout.fronts(rows), belief)
        return self.viewpoint.sight(np.average(boxes.center[:, :2], 0, belief + 1e-9))
