"""Retires keyframes that later ones cover, so that a map's cost follows the size of a place, not the time there."""

from __future__ import annotations

from collections.abc import Callable

from cityvg_ros.mapping.rgbd.association import Changes, Tracker
from cityvg_ros.mapping.rgbd.keyframe_database import KeyframeDatabase

LATER_VIEWS = 6  # that must cover a point of a keyframe, before it needs that keyframe no more
COVERED_SHARE = 0.95  # of its points that must be covered so
CANDIDATES = 48  # keyframes that are looked at beside a new one


def superseded(keyframe_db: KeyframeDatabase, newest: int) -> list[int]:
    """Return the keyframes around the newest whose surface enough later ones cover, and which stay themselves."""
    ids = sorted(keyframe_db.covisibility.neighbours(keyframe_db.cells[newest], CANDIDATES), reverse=True)
    later, gone = [keyframe_db.coarse_view(id_) for id_ in ids[:LATER_VIEWS]], []
    for id_ in ids[LATER_VIEWS:]:
        view = keyframe_db.coarse_view(id_)
        points = view.samples
        # Most keyframes have little in common with the newest, so it cannot have completed their cover.
        is_touched = view.compared_with(later[:1], points)[0].sum() > (1 - COVERED_SHARE) * len(points)
        if is_touched and (view.compared_with(later, points)[0] >= LATER_VIEWS).mean() >= COVERED_SHARE:
            gone.append(id_)
        else:
            later.append(view)
    return gone


def release(tracker: Tracker, keyframe: int, is_named: Callable[[int], bool]) -> Changes | None:
    """Take a keyframe's observations from their hypotheses, unless it is the last one of something that has a name.

    A hypothesis keeps its count of hits and its close-up. One that no other keyframe has found is dropped.
    """
    owners = [tracker.hypotheses[id_] for id_ in dict.fromkeys(tracker.owners[keyframe].tolist()) if id_ >= 0]
    ending = [each.id for each in owners if all(o.keyframe == keyframe for o in each.observations)]
    if any(map(is_named, ending)):
        return None
    changes = Changes(merged_into={tracker.drop(id_).id: None for id_ in ending})
    for each in (each for each in owners if each.id not in changes.merged_into):
        kept = [o for o in each.observations if o.keyframe != keyframe]
        best = [o for o in each.best_views if o.keyframe != keyframe] or kept[-1:]
        if all(o.close_up is None for o in best):
            best[0].close_up = next((o.close_up for o in each.best_views if o.close_up is not None), None)
        each.retired_hits += len(each.observations) - len(kept)
        each.observations, each.best_views = kept, best
        changes.observed.append((each.id, best[0]))
    del tracker.owners[keyframe]
    return changes
