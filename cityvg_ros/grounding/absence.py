"""What it proves when an anchor is not in the map, or not where the text says."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cityvg_ros.grounding.solution import LOOSE, Anchors, Clause, Force
from cityvg_ros.language.tree import GROUP, ROOM, ROW, SPEAKER, Query, Relation
from cityvg_ros.language.words import listed
from cityvg_ros.scene.scene import Scene
from cityvg_ros.scene.vocabulary import ANYTHING, BACKDROP, vocabulary

SMALL_METRES = 0.53


def unchecked(scene: Scene, relation: Relation) -> Clause:
    """The clause for a relation whose anchor is missing."""
    anchor = relation.anchors[0]
    carries = relation.type in ("on", "inside", "below") and not _is_small(anchor) and not _is_fixture(scene, anchor)
    expected = scene.is_outdoors or carries or is_complete(scene, relation)
    if relation.negated or relation.type in ("with", "faces") or not (expected and _is_solid(scene, anchor)):
        return Clause(str(relation), None)
    return Clause(str(relation), None, force=Force.DECIDES if scene.is_outdoors else Force.REFUTES)


def is_complete(scene: Scene, relation: Relation) -> bool:
    """Whether the map would have the anchors if they were there."""
    unsure = any(_is_fixture(scene, anchor) or _may_lack(scene, anchor) for anchor in relation.anchors)
    return scene.is_outdoors or (scene.is_certain and not unsure)


def tempered(scene: Scene, anchor: Query, found: Anchors, clause: Clause) -> Clause:
    """The clause, less what it cannot prove: the anchor that was meant may be one that the map lacks."""
    if anchor.target == GROUP or not (scene.is_outdoors or _is_solid(scene, anchor)):
        return replace(clause, doubt=max(clause.doubt, LOOSE), force=Force.RANKS, confirms=False)
    only_alike = found.trust.max() < 0.5 and not scene.is_mapped.any()  # a brown book for "the red book"
    if clause.force is Force.REFUTES and (only_alike or _may_lack(scene, anchor)):
        return replace(clause, possible=np.ones_like(clause.fit))
    return clause


def is_place(anchor: Query) -> bool:
    """Whether what a thing is said to be in is a room, a building or some other place, and no piece of furniture."""
    if anchor.named or anchor.target in (ROW, GROUP, ROOM, SPEAKER, ANYTHING, *listed("parts")):
        return False
    return not vocabulary().covered_by(anchor.target)


def _may_lack(scene: Scene, anchor: Query) -> bool:
    """A list that calls some things just "object" admits that it does not name them all."""
    return not scene.names_all and (_is_small(anchor) or _is_fixture(scene, anchor))


def _is_small(anchor: Query) -> bool:
    """Cameras and detectors miss small things."""
    kinds = vocabulary().covered_by(anchor.target)
    return bool(kinds and vocabulary().sizes[kinds].min(0).max() < SMALL_METRES)


def _is_fixture(scene: Scene, anchor: Query) -> bool:
    """Lists of boxes often leave out windows, counters and the like."""
    return bool(vocabulary().trait(anchor.target, "fixed") and not scene.is_mapped.any())


def _is_solid(scene: Scene, anchor: Query) -> bool:
    """People also name parts, places and walls that no map holds as objects. Those neither prove nor refute."""
    noun, kinds = anchor.target, vocabulary().covered_by(anchor.target)
    if not kinds:
        return anchor.named or (scene.is_outdoors and noun != GROUP and not noun.endswith(("ing", "ed", "s")))
    return scene.is_outdoors or vocabulary().categories[kinds[0]] not in BACKDROP
