"""The scores of one noun phrase's candidates, clause by clause, and what a missing anchor proves."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.boxes import Boxes
from cityvg_ros.grounding.evidence.candidates import Candidates
from cityvg_ros.grounding.spatial.layout import Groups
from cityvg_ros.language.phrasing import phrase_of
from cityvg_ros.language.tree import GROUP, ROOM, ROW, SPEAKER, Query, Relation
from cityvg_ros.language.words import listed
from cityvg_ros.scene.model.scene import Scene
from cityvg_ros.scene.model.vocabulary import ANYTHING, BACKDROP, vocabulary

# The degrees of `Clause.doubt`, each a chance:
FIRM = 0.03
LOOSE = 0.15
UNSURE = 0.25
VAGUE = 0.5
FIT_LEEWAY = 1.7  # factor by which a candidate's fit may trail the best one's, and its belief be no less


class Force(Enum):
    """What it means when a clause clearly does not hold."""

    RANKS = 0  # only that another candidate may be better
    REFUTES = 1  # that this is not the thing, unless another clause bears it out
    DECIDES = 2  # that this is not the thing: a stated distance, bearing or count is no slip of the tongue


@dataclass(frozen=True, eq=False)
class Clause:
    """One thing that was asked, and how each candidate did. Arrays are (N,), from 0 to 1."""

    text: str
    fit: Array | None  # ranks the candidates; None when there is nothing in the map to check it against
    doubt: float = 0.0  # the chance that the speaker is wrong about it, or that it was misread
    force: Force = Force.RANKS
    possible: Array | None = None  # the fit on the kindest reading, whatever other candidates do; else `fit`
    sure: Array | None = None  # the same with only anchors that are as described; else `possible`
    confirms: bool = False  # a good fit is evidence that the candidate is of the kind meant
    anchors: Array | None = None  # (N, A) the scene rows that each candidate was compared with
    fallback: tuple[Array, Array] | None = None  # the fit and anchors if the best anchor is taken

    def anchors_of(self, index: int) -> list[int]:
        """List the scene rows that one candidate was compared with."""
        return [] if self.anchors is None else [row for row in self.anchors[index].tolist() if row >= 0]


@dataclass(frozen=True, eq=False)
class Anchors:
    """What a noun phrase may mean, best first."""

    rows: Array  # of the scene; for a group, its first member
    boxes: Boxes
    belief: Array  # relative to the best
    trust: Array  # the chance that it is there, and as described
    taken: Array  # (K, A) the scene rows that its own description binds
    groups: Groups | None


@dataclass(eq=False)
class Solution:
    """The candidates for one noun phrase, and the clauses that the solver has scored so far."""

    candidates: Candidates
    boxes: Boxes
    groups: Groups | None = None  # when the candidates are rows or groups
    clauses: list[Clause] = field(default_factory=list)
    viewpoint: str = ""  # described, if any clause used one
    is_guess: bool = False  # the text states a viewpoint that the map does not have
    implies_others: bool = False  # the text picks one of several, as "the farthest" and "the second" do

    @property
    def agreement(self) -> Array:
        factors = [c.doubt + (1 - c.doubt) * c.fit for c in self.clauses if c.fit is not None]
        return np.asarray(np.prod([np.ones(len(self.candidates.rows)), *factors], 0))

    @property
    def weight(self) -> Array:
        """(N,) ranks the candidates; only ratios matter."""
        return np.asarray(self.candidates.weight * self.agreement)

    @property
    def belief(self) -> Array:
        """(N,) the chance that each is real and fits the clauses so far. Two equally real chairs both get about 1."""
        candidates, best = self.candidates, self.weight.argmax()
        fit = candidates.suitability * self.agreement
        likely = np.minimum(candidates.leeway * candidates.weight / candidates.weight[best], 1)
        return np.asarray(candidates.presence * np.minimum(FIT_LEEWAY * fit / fit[best], 1) * likely)

    @property
    def standing(self) -> Array:
        """(N,) each one's weight as a share of the best's. Unlike a belief, it tells a lake from a puddle."""
        return np.asarray(self.weight / self.weight.max())

    @property
    def confirmation(self) -> Array:
        """(N,) the best fit among the clauses that can confirm."""
        return self._best([clause for clause in self.clauses if clause.confirms], sure=True)

    def placement(self, sure: bool) -> Array:
        """Score (N,) how well each lies where the text says. A refuting clause may fail, but no deciding one."""
        placed = np.ones(len(self.candidates.rows))
        if any(clause.force is Force.REFUTES for clause in self.clauses):
            placed = self._best([c for c in self.clauses if c.force is not Force.RANKS or c.confirms], sure)
        for clause in self.clauses:
            if clause.force is Force.DECIDES:
                placed = np.minimum(placed, self._best([clause], sure))
        return placed

    def _best(self, clauses: list[Clause], sure: bool) -> Array:
        readings = [(c.sure if sure else None, c.possible, c.fit) for c in clauses if c.fit is not None]
        fits = [next(fit for fit in fits if fit is not None) for fits in readings]
        return np.asarray(np.max([np.zeros(len(self.candidates.rows)), *fits], 0))


SMALL_METRES = 0.53  # longest side of a kind that cameras and detectors often miss
MIN_ANCHOR_TRUST = 0.5  # trust under which an anchor only resembles the one meant, as a brown book does a red one


def missing_anchor_clause(scene: Scene, relation: Relation) -> Clause:
    """Make the clause for a relation whose anchor is missing. It refutes only if the map should have the anchor."""
    anchor = relation.anchors[0]
    carries = relation.type in ("on", "inside", "below") and not _is_small(anchor) and not _is_fixture(scene, anchor)
    expected = scene.is_outdoors or carries or would_be_mapped(scene, relation)
    if relation.negated or relation.type in ("with", "faces") or not (expected and _is_solid(scene, anchor)):
        return Clause(phrase_of(relation), None)
    return Clause(phrase_of(relation), None, force=Force.DECIDES if scene.is_outdoors else Force.REFUTES)


def would_be_mapped(scene: Scene, relation: Relation) -> bool:
    """Tell whether the map would have the anchors if they were there."""
    unsure = any(_is_fixture(scene, anchor) or _may_lack(scene, anchor) for anchor in relation.anchors)
    return scene.is_outdoors or (scene.is_ground_truth and not unsure)


def allow_for_unmapped(scene: Scene, anchor: Query, found: Anchors, clause: Clause) -> Clause:
    """Weaken a clause if the anchor that was meant may be one that the map lacks."""
    if anchor.target == GROUP or not (scene.is_outdoors or _is_solid(scene, anchor)):
        return replace(clause, doubt=max(clause.doubt, LOOSE), force=Force.RANKS, confirms=False)
    only_alike = found.trust.max() < MIN_ANCHOR_TRUST and not scene.seen_by("camera").any()
    if clause.force is Force.REFUTES and (only_alike or _may_lack(scene, anchor)):
        return replace(clause, possible=np.ones_like(clause.fit))
    return clause


def is_place(anchor: Query) -> bool:
    """Tell whether an anchor is a room, a building or some other place, and no piece of furniture."""
    if anchor.named or anchor.target in (ROW, GROUP, ROOM, SPEAKER, ANYTHING, *listed("parts")):
        return False
    return not vocabulary().covered_by(anchor.target)


def is_detail(anchor: Query) -> bool:
    """Tell whether an anchor may well be there though a survey lacks it, as a gate or a stand may, but no clinic."""
    is_large = vocabulary().category_of(anchor.target) in ("building", "water") or anchor.target in listed(
        "name_endings"
    )
    return not (anchor.named or is_large) or anchor.target in ("park", "path")


def _may_lack(scene: Scene, anchor: Query) -> bool:
    """Tell whether the map may lack this anchor. Even ground truth may, if it calls some things just "object"."""
    if not (_is_small(anchor) or _is_fixture(scene, anchor)):
        return False
    return not scene.is_ground_truth or any(label.casefold() == ANYTHING for label in scene.labels[0])


def _is_small(anchor: Query) -> bool:
    kinds = vocabulary().covered_by(anchor.target)
    return bool(kinds and vocabulary().sizes[kinds].min(0).max() < SMALL_METRES)


def _is_fixture(scene: Scene, anchor: Query) -> bool:
    """Tell whether an anchor is a window, a counter or the like, which lists of boxes often leave out."""
    return bool(vocabulary().trait(anchor.target, "fixed") and not scene.seen_by("camera").any())


def _is_solid(scene: Scene, anchor: Query) -> bool:
    """Tell whether maps hold such an anchor as an object. Parts, places and walls neither prove nor refute."""
    noun, kinds = anchor.target, vocabulary().covered_by(anchor.target)
    if noun in listed("parts") and scene.is_aerial:
        return False
    if not kinds:
        return anchor.named or (scene.is_outdoors and noun != GROUP and not noun.endswith(("ing", "ed", "s")))
    return scene.is_outdoors or vocabulary().categories[kinds[0]] not in BACKDROP
