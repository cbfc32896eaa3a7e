"""Taking a camera's hypotheses out of a map: which others lie on them, and which points they added."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Iterable

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import apply
from cityvg_ros.mapping.atlas import Atlas
from cityvg_ros.mapping.sight import NEAR, ON, Sight, judge_roughly
from cityvg_ros.mapping.view import View
from cityvg_ros.scene import history, store
from cityvg_ros.scene.objects import Hypothesis

PART_SHARE = 0.6  # of a hypothesis' surface, that lies on a thing if it is a part of it or a double


def remove_hypothesis(connection: sqlite3.Connection, revision: int, id_: int) -> list[int]:
    """Remove a hypothesis with its parts, its doubles and their points. Named ones stay. Return the ids that went."""
    hypotheses = {hypothesis.id: hypothesis for hypothesis in history.read_hypotheses(connection)}
    if id_ not in hypotheses:
        return []
    atlas, whole = Atlas(connection), hypotheses.pop(id_)
    cells = [each for _, _, each, _ in history.list_keyframes(connection)]
    own = np.concatenate([cells[o.keyframe] for o in whole.witnesses])
    is_near = [np.isin(each, own).any() for each in cells]
    others = sorted((h for h in hypotheses.values() if is_near[h.witnesses[0].keyframe]), key=_best_keyframe)
    gone = [whole, *(part for part in parts_of(atlas, whole, others) if not store.has_name(connection, part.id))]
    # A point belongs to the first keyframe that saw it, which may have had no mask of the thing.
    for keyframe in np.flatnonzero(is_near).tolist():
        points, colors = store.take_cloud(connection, revision, keyframe)
        kept = ~_lie_on(atlas, whole, points, margin=1)
        store.add_cloud(connection, revision, keyframe, points[kept], colors[kept])
    erase_points(connection, revision, atlas, gone)
    history.remove_hypotheses(connection, dict.fromkeys(hypothesis.id for hypothesis in gone))
    return [hypothesis.id for hypothesis in gone]


def parts_of(atlas: Atlas, whole: Hypothesis, others: Iterable[Hypothesis]) -> list[Hypothesis]:
    """Return those whose best view lies mostly on the whole's masks."""
    if not (others := list(others)):
        return []
    points = [atlas.view(_best_keyframe(other)).points(other.witnesses[0].mask)[::4] for other in others]
    shares = np.split(_lie_on(atlas, whole, np.concatenate(points)), np.cumsum(list(map(len, points)))[:-1])
    return [other for other, share in zip(others, shares, strict=True) if share.mean() > PART_SHARE]


def erase_points(
    connection: sqlite3.Connection, revision: int, atlas: Atlas, gone: list[Hypothesis], sight: Sight | None = None
) -> Array:
    """Erase the points that their masks added to the cloud, except where `sight` has a surface. Return them."""
    masks, erased = defaultdict(list), [np.empty((0, 3))]
    for observation in (o for hypothesis in gone for o in hypothesis.observations):
        masks[observation.keyframe].append(observation.mask)
    for id_, own in masks.items():
        points, colors = store.take_cloud(connection, revision, id_)
        is_erased = _are_covered(points, atlas.view(id_), own, margin=1)
        if sight:
            is_erased &= sight.judge(points) != ON
        erased.append(points[is_erased])
        store.add_cloud(connection, revision, id_, points[~is_erased], colors[~is_erased])
    return np.concatenate(erased)


def _best_keyframe(hypothesis: Hypothesis) -> int:
    return hypothesis.witnesses[0].keyframe


def _lie_on(atlas: Atlas, whole: Hypothesis, points: Array, margin: int = 0) -> Array:
    """Say for (N, 3) points whether its mask covers them in at least half of the best views that see them."""
    seen, covered = np.zeros((2, len(points)), int)
    for witness in whole.witnesses:
        view = atlas.view(witness.keyframe)
        rows = np.flatnonzero(np.isin(judge_roughly(points, view), (ON, NEAR)))
        seen[rows] += 1
        covered[rows] += _are_covered(points[rows], view, [witness.mask], margin)
    return np.asarray((covered > 0) & (2 * covered >= seen))


def _are_covered(points: Array, view: View, masks: list[int], margin: int) -> Array:
    """Say for (N, 3) points whether they fall within `margin` pixels of any of a view's masks."""
    camera, known = view.keyframe.camera, view.keyframe.masks
    kernel = np.ones((2 * margin + 1,) * 2, np.uint8)
    covered = cv2.dilate(known.members[masks].max(0)[known.atoms].astype(np.uint8), kernel)
    u, v = camera.project(apply(view.camera_from_world, points)).round().astype(int).T
    return np.asarray(covered[v.clip(0, camera.height - 1), u.clip(0, camera.width - 1)] > 0)
