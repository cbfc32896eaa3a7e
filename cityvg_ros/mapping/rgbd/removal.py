"""Takes a camera's hypotheses out of a map, with the others that lie on them and the points that they added."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import cv2
import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import apply
from cityvg_ros.mapping.rgbd.keyframe_database import KeyframeDatabase
from cityvg_ros.mapping.rgbd.visibility import (
    NEAR,
    ON,
    DepthView,
    View,
    judge_without_margin,
)
from cityvg_ros.scene.model.objects import Hypothesis
from cityvg_ros.scene.storage import keyframe_store, object_store
from cityvg_ros.scene.storage.database import Connection

PART_SHARE = 0.6  # of a hypothesis' surface that lies on a thing, if it is a part or a duplicate of it


def remove_hypotheses(connection: Connection, revision: int, ids: Iterable[int]) -> list[int]:
    """Remove hypotheses with their unnamed parts and duplicates, and their points. Return the ids that went."""
    hypotheses = {hypothesis.id: hypothesis for hypothesis in keyframe_store.read_hypotheses(connection)}
    if not (wholes := [hypotheses.pop(id_) for id_ in ids if id_ in hypotheses]):
        return []
    keyframe_db = KeyframeDatabase(connection)
    own = np.concatenate([keyframe_db.cells[o.keyframe] for whole in wholes for o in whole.best_views])
    near = {id_ for id_, cells in keyframe_db.cells.items() if np.isin(cells, own).any()}
    others = sorted((h for h in hypotheses.values() if _best_keyframe(h) in near), key=_best_keyframe)
    parts = parts_of(keyframe_db, wholes[0], others)
    gone = [*wholes, *(part for part in parts if not object_store.has_name(connection, part.id))]
    # A point belongs to the first keyframe that saw it, which may have had no mask of the thing.
    for keyframe in sorted(near):
        points, colors = object_store.take_cloud(connection, revision, keyframe)
        kept = ~np.any([_lie_on(keyframe_db, whole, points, margin=1) for whole in wholes], 0)
        object_store.add_cloud(connection, revision, keyframe, points[kept], colors[kept])
    erase_points(connection, revision, keyframe_db, gone)
    keyframe_store.remove_hypotheses(connection, dict.fromkeys(hypothesis.id for hypothesis in gone))
    return [hypothesis.id for hypothesis in gone]


def parts_of(keyframe_db: KeyframeDatabase, whole: Hypothesis, others: Iterable[Hypothesis]) -> list[Hypothesis]:
    """Return those of the others whose best view lies mostly on the whole's masks."""
    if not (others := list(others)):
        return []
    points = [keyframe_db.view(_best_keyframe(other)).points(other.best_views[0].mask)[::4] for other in others]
    shares = np.split(_lie_on(keyframe_db, whole, np.concatenate(points)), np.cumsum(list(map(len, points)))[:-1])
    return [other for other, share in zip(others, shares, strict=True) if share.mean() > PART_SHARE]


def erase_points(
    connection: Connection,
    revision: int,
    keyframe_db: KeyframeDatabase,
    gone: list[Hypothesis],
    depth_view: DepthView | None = None,
) -> Array:
    """Erase the points that their masks added to the cloud, except where `depth_view` has a surface. Return them."""
    masks, erased = defaultdict(list), [np.empty((0, 3))]
    for observation in (o for hypothesis in gone for o in hypothesis.observations):
        masks[observation.keyframe].append(observation.mask)
    for id_, own in masks.items():
        points, colors = object_store.take_cloud(connection, revision, id_)
        is_erased = _are_covered(points, keyframe_db.view(id_), own, margin=1)
        if depth_view:
            is_erased &= depth_view.judge(points) != ON
        erased.append(points[is_erased])
        object_store.add_cloud(connection, revision, id_, points[~is_erased], colors[~is_erased])
    return np.concatenate(erased)


def _best_keyframe(hypothesis: Hypothesis) -> int:
    return hypothesis.best_views[0].keyframe


def _lie_on(keyframe_db: KeyframeDatabase, whole: Hypothesis, points: Array, margin: int = 0) -> Array:
    """Say for (N, 3) points whether its mask covers them in at least half of the best views that see them."""
    seen, covered = np.zeros((2, len(points)), int)
    for best in whole.best_views:
        view = keyframe_db.view(best.keyframe)
        rows = np.flatnonzero(np.isin(judge_without_margin(points, view), (ON, NEAR)))
        seen[rows] += 1
        covered[rows] += _are_covered(points[rows], view, [best.mask], margin)
    return np.asarray((covered > 0) & (2 * covered >= seen))


def _are_covered(points: Array, view: View, masks: list[int], margin: int) -> Array:
    """Say for (N, 3) points whether they fall within `margin` pixels of any of a view's masks."""
    camera, known = view.keyframe.camera, view.keyframe.masks
    kernel = np.ones((2 * margin + 1,) * 2, np.uint8)
    covered = cv2.dilate(known.members[masks].max(0)[known.superpixels].astype(np.uint8), kernel)
    u, v = camera.project(apply(view.camera_from_world, points)).round().astype(int).T
    return np.asarray(covered[v.clip(0, camera.height - 1), u.clip(0, camera.width - 1)] > 0)
