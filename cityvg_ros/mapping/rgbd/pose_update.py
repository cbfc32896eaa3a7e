"""Gives keyframes corrected poses, moves their points and objects along, and merges what drift had duplicated."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import apply, invert
from cityvg_ros.mapping.rgbd.association import Changes, Tracker, overlap
from cityvg_ros.mapping.rgbd.keyframe_database import Covisibility, FilledVoxels, KeyframeDatabase
from cityvg_ros.mapping.rgbd.track_store import TrackStore, is_described
from cityvg_ros.scene.model.objects import Hypothesis, Observation
from cityvg_ros.scene.storage import keyframe_store, object_store
from cityvg_ros.scene.storage.database import Connection

VIEW_BATCH = 4  # observations that are measured at a time, when a hypothesis' best views are chosen anew


def correct(connection: Connection, revision: int, poses: dict[int, Array], kinds: Array) -> None:
    """Move keyframes to new poses, by id, and associate their masks again. A `Fusion` must then be made anew."""
    _move(connection, revision, poses)
    keyframe_db = KeyframeDatabase(connection)
    track_store = TrackStore(connection, keyframe_db, kinds)
    track_store.tracker.next_id = object_store.read_next_id(connection)
    before = {id_: replace(hypothesis) for id_, hypothesis in track_store.tracker.hypotheses.items()}
    _associate_again(keyframe_db, track_store.tracker, min(poses))
    touched, merged_into = _hand_on_ids(track_store.tracker, before, min(poses))
    for hypothesis in touched:
        _choose_best_views(track_store, hypothesis)
    # First, since an observation may have gone to another heir than the rest of its hypothesis.
    keyframe_store.remove_hypotheses(connection, merged_into)
    keyframe_store.remove_observations(connection, min(poses))
    observed = [(hypothesis.id, observation) for hypothesis in touched for observation in hypothesis.observations]
    track_store.write(revision, Changes(observed, merged_into=merged_into))
    object_store.remove_objects(connection, revision, {h.id: None for h in touched if not is_described(h)})


def _move(connection: Connection, revision: int, poses: dict[int, Array]) -> None:
    clouds = {id_: object_store.take_cloud(connection, revision, id_) for id_ in sorted(poses)}
    cloud = FilledVoxels(object_store.read_cloud(connection)[0])
    for id_, _, _, cells, _ in list(keyframe_store.list_keyframes(connection)):
        if id_ in poses:
            keyframe, (points, colors) = keyframe_store.read_keyframe(connection, id_), clouds.pop(id_)
            points = apply(poses[id_] @ invert(keyframe.world_from_camera), points)
            object_store.add_cloud(connection, revision, id_, *cloud.claim(points, colors))
            cells = Covisibility.cells(replace(keyframe, world_from_camera=poses[id_])) if len(cells) else cells
            keyframe_store.move_keyframe(connection, id_, poses[id_], cells)


def _associate_again(keyframe_db: KeyframeDatabase, tracker: Tracker, first: int) -> None:
    """Repeat the association from keyframe `first` on, with the corrected poses. New hypotheses get new ids."""
    loose: dict[int, dict[int, Observation]] = {id_: {} for id_ in keyframe_db.poses}
    for hypothesis in list(tracker.hypotheses.values()):
        for observation in hypothesis.observations:
            loose[observation.keyframe][observation.mask] = observation
        kept = [o for o in hypothesis.observations if o.keyframe < first]
        hypothesis.misses = hypothesis.misses * (len(kept) + hypothesis.retired_hits) // hypothesis.hits
        hypothesis.observations, hypothesis.best_views = kept, list(hypothesis.best_views)
        if not kept:
            del tracker.hypotheses[hypothesis.id]
    covisibility = Covisibility()
    for id_, cells in keyframe_db.cells.items():
        if id_ >= first:
            earlier = [(keyframe_db.view(other), tracker.owners[other]) for other in covisibility.neighbours(cells)]
            tracker.update(id_, loose[id_], overlap(keyframe_db.view(id_), earlier))
        covisibility.add(id_, cells)


def _hand_on_ids(
    tracker: Tracker, before: dict[int, Hypothesis], first: int
) -> tuple[list[Hypothesis], dict[int, int | None]]:
    """Give each old id to the hypothesis with most of its observations.

    Return the hypotheses that have changed, and the heir of each id that ends.
    """
    heirs = {}
    for id_, old in before.items():
        votes = Counter(int(tracker.owners[o.keyframe][o.mask]) for o in old.observations)
        heirs[id_] = max(votes, key=lambda heir: (heir >= 0, heir == id_, votes[heir]))
    renamed: dict[int, int | None] = {-1: None}
    for id_ in sorted(before, key=lambda id_: (heirs[id_] != id_, not is_described(before[id_]), id_)):
        renamed.setdefault(heirs[id_], id_)
    for heir, lasting in renamed.items():
        if lasting is not None and lasting != heir:
            tracker.add(replace(tracker.drop(heir), id=lasting))
    merged_into = {id_: renamed[heir] for id_, heir in heirs.items() if renamed[heir] != id_}
    for id_, heir in heirs.items():
        if (lasting := renamed[heir]) is not None:
            hypothesis = tracker.hypotheses[lasting]
            hypothesis.last_seen_ns = max(hypothesis.last_seen_ns, before[id_].last_seen_ns)

    def is_touched(now: Hypothesis) -> bool:
        then = before.get(now.id, now).observations
        return len(then) != len(now.observations) or any(o.keyframe >= first for o in (*then, *now.observations))

    return list(filter(is_touched, tracker.hypotheses.values())), merged_into


def _choose_best_views(track_store: TrackStore, hypothesis: Hypothesis) -> None:
    observations, hypothesis.best_views = hypothesis.observations, []
    for batch in np.array_split(np.arange(len(observations)), len(observations) // VIEW_BATCH + 1):
        hypothesis.best_views += [observations[i] for i in batch]
        track_store.measure([hypothesis])
