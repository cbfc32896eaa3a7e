"""Re-identifies an object that has been moved, so that it keeps its id and its name."""

from __future__ import annotations

from dataclasses import replace
from itertools import product

import numpy as np

from cityvg_ros.geometry.arrays import voxel_keys
from cityvg_ros.mapping.rgbd.association import Changes
from cityvg_ros.mapping.rgbd.keyframe_database import CELL_METRES, KeyframeDatabase
from cityvg_ros.mapping.rgbd.track_store import TrackStore
from cityvg_ros.mapping.rgbd.visibility import is_vacant
from cityvg_ros.scene.model.objects import SceneObject
from cityvg_ros.scene.storage import change_store, object_store
from cityvg_ros.scene.storage.change_store import Departed
from cityvg_ros.scene.storage.database import Connection

RECENT = 512  # objects that may turn out to have come from elsewhere
MIN_COSINE = 0.85  # between the embeddings of a thing before and after it moved
MAX_COLOR_DISTANCE = 40.0  # between its two colours, in 8-bit RGB
MAX_SIZE_RATIO = 1.35  # between its two sizes, along each side
EARLIER_VIEWS = 8  # keyframes that are asked whether its new place used to be empty
SIZE_SLACK = 0.05  # metres that are added to each side before sizes are compared
SAME_PLACE = 0.5  # the share of a box's longest side within which another's centre is at the same place


class Reidentifier:
    """Matches things that have left with new objects. Either of the two may be noticed first."""

    def __init__(self, connection: Connection, keyframe_db: KeyframeDatabase, track_store: TrackStore) -> None:
        self._connection, self._keyframe_db, self._track_store = connection, keyframe_db, track_store
        self._recent: dict[int, SceneObject] = {}
        self._departed = change_store.read_departed(connection)

    def note_objects(self, revision: int, described: list[SceneObject]) -> None:
        for thing in described:
            self._recent.pop(thing.id, None)
            self._recent[thing.id] = thing
        for id_ in list(self._recent)[:-RECENT]:
            del self._recent[id_]
        self._link(revision, self._departed, described)

    def note_departures(self, revision: int, ids: list[int]) -> None:
        if ids:
            self._departed = change_store.read_departed(self._connection)
            self._link(revision, [each for each in self._departed if each.id in ids], list(self._recent.values()))

    def _link(self, revision: int, departed: list[Departed], things: list[SceneObject]) -> None:
        hypotheses = self._track_store.tracker.hypotheses
        things = [thing for thing in things if thing.id in hypotheses]
        if not departed or not things:
            return
        first = [min(o.keyframe for o in hypotheses[thing.id].observations) for thing in things]
        cosines = np.array([d.embedding for d in departed], np.float32) @ np.array([o.embedding for o in things]).T
        fits = (cosines > MIN_COSINE) & (np.array([d.last_keyframe for d in departed])[:, None] < first)
        pairs = [(departed[i], things[j], first[j]) for i, j in np.argwhere(fits) if _is_alike(departed[i], things[j])]
        # A thing may have several overlapping objects. One with a name, or else the oldest, has the first choice.
        alike = sorted(pairs, key=lambda p: (not p[0].name, p[0].id, np.abs(p[0].box[1] - p[1].box.size).sum()))
        likely = [(old, new) for old, new, since in alike if _is_at(old, new) or self._has_come(new, since)]
        for old, new in likely:
            # Of two like things that both moved, nothing says which is which.
            is_sure = all(_is_at(old, a) if b is new else _is_at(b, new) for a, b in likely if a is old or b is new)
            if is_sure and old.id not in hypotheses and new.id in hypotheses:
                self._rename(revision, new.id, old)

    def _has_come(self, thing: SceneObject, since: int) -> bool:
        """Say whether an earlier keyframe saw its place empty. If none did, it may have stood there all along."""
        probes = self._track_store.probes[thing.id]
        around = probes[:, None] + CELL_METRES * np.array(list(product((-1, 1), (-1, 1), (-1, 0))))
        cells = np.unique(voxel_keys(np.concatenate([probes, *around]), CELL_METRES))
        earlier = self._keyframe_db.covisibility.neighbours(cells, EARLIER_VIEWS, before=since)
        return any(is_vacant(self._keyframe_db.depth_view(id_).judge(probes)) for id_ in earlier)

    def _rename(self, revision: int, id_: int, old: Departed) -> None:
        connection, tracker = self._connection, self._track_store.tracker
        if (stored := object_store.read_object(connection, id_)) is None or stored.name:
            return
        tracker.add(hypothesis := replace(tracker.drop(id_), id=old.id))
        self._track_store.write(revision, Changes([(old.id, hypothesis.best_views[0])], merged_into={id_: old.id}))
        object_store.rename_object(connection, revision, old.id, old.name)
        change_store.drop_departed(connection, old.id)
        self._departed = [each for each in self._departed if each.id != old.id]


def _is_alike(old: Departed, new: SceneObject) -> bool:
    sizes = np.array([old.box[1], new.box.size]) + SIZE_SLACK
    is_as_large = (sizes.max(0) < MAX_SIZE_RATIO * sizes.min(0)).all()
    return bool(is_as_large and np.linalg.norm(old.color - np.array(new.color)) < MAX_COLOR_DISTANCE)


def _is_at(a: Departed | SceneObject, b: Departed | SceneObject) -> bool:
    """Say whether two boxes have about the same centre, as a thing and its largest part do."""
    (here, size), (there, _) = (o.box if isinstance(o, Departed) else (o.box.center, o.box.size) for o in (a, b))
    return bool(np.linalg.norm(here - there) < SAME_PLACE * size.max())
