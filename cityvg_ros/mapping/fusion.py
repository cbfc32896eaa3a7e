"""Segmented keyframes into the map: association, boxes, the cloud and the file. No network runs here."""

from __future__ import annotations

import heapq
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.appearance import Describer, score, wanted_close_up
from cityvg_ros.mapping.association import NO_OWNER, overlap
from cityvg_ros.mapping.cloud import Cloud
from cityvg_ros.mapping.extent import Extent, measure
from cityvg_ros.mapping.floor import Floor, floor_drop
from cityvg_ros.mapping.keyframes import Covisibility
from cityvg_ros.mapping.quality import Ratings
from cityvg_ros.mapping.segmenter import Segmentation
from cityvg_ros.mapping.surface import Surface
from cityvg_ros.mapping.tracker import Changes, Tracker
from cityvg_ros.mapping.view import View
from cityvg_ros.scene import history, store
from cityvg_ros.scene.database import MapFile
from cityvg_ros.scene.frames import Frame, Keyframe
from cityvg_ros.scene.objects import Hypothesis, Observation

CACHED_VIEWS = 512
MAX_WITNESSES = 8


class Fusion:
    """Carries on from whatever the file holds. After a failed write it is out of step, and must be made anew."""

    def __init__(self, file: MapFile, kinds: Array, model_name: str) -> None:
        self._file, self._model_name, connection = file, model_name, file.connection
        self.poses: list[Array] = []
        self._covisibility, self._floor = Covisibility(), Floor()
        self._cloud, self._describer = Cloud(store.read_cloud(connection)[0]), Describer(kinds, self._floor, self.poses)
        mask_counts = []
        for pose, drop, cells, masks in history.list_keyframes(connection):
            self._index(pose, drop, cells)
            mask_counts.append(masks)
        self._tracker = Tracker(history.read_hypotheses(connection), mask_counts)
        self._wanted = {h.id: wish for h in self._tracker.hypotheses.values() if (wish := wanted_close_up(h))}
        self._encoder = ThreadPoolExecutor(1)
        self._newest: dict[int, View] = {}
        self.view = lru_cache(CACHED_VIEWS)(self._load_view)

    def add_keyframe(
        self, frame: Frame, surface: Surface, found: Segmentation, ratings: Ratings, segmenter: str
    ) -> None:
        id_, pose = len(self.poses), frame.world_from_camera
        keyframe = Keyframe(surface.camera, pose, frame.stamp_ns, found.depth, found.masks, floor_drop(surface))
        self._newest = {id_: View(keyframe)}
        view, cells = self.view(id_), Covisibility.cells(keyframe)
        row = self._encoder.submit(history.keyframe_row, id_, frame, keyframe, cells, segmenter)
        observations = _observations(id_, view, ratings)
        earlier = [(self.view(other), self._tracker.owners[other]) for other in self._covisibility.neighbours(cells)]
        self._tracker.next_id = store.read_next_id(self._file.connection)  # a LiDAR may have added objects
        changes = self._tracker.update(observations, overlap(view, earlier))
        self._index(pose, keyframe.floor_drop, cells)
        with self._file.transaction() as revision:
            store.write_model_name(self._file.connection, self._model_name)
            store.add_cloud(self._file.connection, revision, id_, *self._cloud.add(surface, pose[:3, 3]))
            self._write(revision, changes)
            history.add_keyframe(self._file.connection, row.result())

    def add_view(self, frame: Frame, surface: Surface, found: Segmentation, ratings: Ratings, segmenter: str) -> None:
        """A keyframe for the field alone: its masks belong to no hypothesis, and no other keyframe is matched to it."""
        id_, pose, cells = len(self.poses), frame.world_from_camera, np.empty(0, np.int64)
        keyframe = Keyframe(surface.camera, pose, frame.stamp_ns, found.depth, found.masks, None)
        unowned = [(NO_OWNER, each) for each in _observations(id_, View(keyframe), ratings).values()]
        self._tracker.owners.append(np.full(len(found.masks), NO_OWNER, np.int64))
        self._index(pose, None, cells)
        with self._file.transaction():
            store.write_model_name(self._file.connection, self._model_name)
            history.put_observations(self._file.connection, unowned)
            history.add_keyframe(self._file.connection, history.keyframe_row(id_, frame, keyframe, cells, segmenter))

    @property
    def backlog(self) -> int:
        """How many close-ups are wanted."""
        return len(self._wanted)

    def wanted_close_ups(self, limit: int) -> list[tuple[int, Observation]]:
        """The most valuable views to embed, with the ids of their hypotheses."""
        return [
            (id_, view) for id_, (_, view) in heapq.nlargest(limit, self._wanted.items(), key=lambda item: item[1][0])
        ]

    def add_close_ups(self, views: list[tuple[int, Observation]], embeddings: Array) -> None:
        for (_, observation), embedding in zip(views, embeddings, strict=True):
            observation.close_up = embedding.astype("<f2")
        with self._file.transaction() as revision:
            self._write(revision, Changes(observed=views))

    def _index(self, pose: Array, drop: float | None, cells: Array) -> None:
        self._covisibility.add(len(self.poses), cells)
        self.poses.append(pose)
        if drop is not None:
            self._floor.add(pose[2, 3] - drop)

    def _load_view(self, id_: int) -> View:
        return self._newest.get(id_) or View(history.read_keyframe(self._file.connection, id_))

    def _write(self, revision: int, changes: Changes) -> None:
        connection, hypotheses = self._file.connection, self._tracker.hypotheses
        seen = [hypotheses[id_] for id_, _ in changes.observed]
        missed = [hypotheses[id_] for id_ in changes.missed]
        measured = [(hypothesis, self._measure(hypothesis)) for hypothesis in seen]
        described = [pair for pair in measured if any(o.close_up is not None for o in pair[0].witnesses)]
        for id_ in changes.merged_into:
            self._wanted.pop(id_, None)
        for hypothesis in (*seen, *missed):
            self._wanted.pop(hypothesis.id, None)
            if wish := wanted_close_up(hypothesis):
                self._wanted[hypothesis.id] = wish
        history.remove_hypotheses(connection, changes.merged_into)
        history.put_observations(connection, changes.observed)
        history.put_hypotheses(connection, (*seen, *missed))
        store.remove_objects(connection, revision, changes.merged_into)
        store.put_objects(connection, revision, self._describer.describe(described))
        store.rescore_objects(connection, revision, {hypothesis.id: score(hypothesis) for hypothesis in missed})
        store.write_next_id(connection, self._tracker.next_id)

    def _measure(self, hypothesis: Hypothesis) -> Extent:
        """Measure the box, and keep as witnesses the best views and those that mark its ends."""
        witnesses = hypothesis.witnesses
        extent = measure([(self.view(o.keyframe), o.mask) for o in witnesses])
        for observation, coverage in zip(witnesses, extent.coverage.tolist(), strict=True):
            observation.merit = observation.quality * coverage**2
        ranked = sorted(range(len(witnesses)), key=lambda i: -witnesses[i].merit)
        embedded = next((i for i in ranked if witnesses[i].close_up is not None), None)
        needed = sorted(ranked, key=lambda i: not (i in ranked[:2] or i == embedded or extent.outermost[i]))
        hypothesis.witnesses = [witnesses[i] for i in ranked if i in needed[:MAX_WITNESSES]]
        return extent


def _observations(id_: int, view: View, ratings: Ratings) -> dict[int, Observation]:
    """Of the masks that have a place."""
    quality, colors = ratings.quality.tolist(), ratings.colors.round().astype(int).tolist()
    stamp_ns, embeddings = view.keyframe.stamp_ns, ratings.embeddings.astype("<f2")
    return {
        mask: Observation(id_, mask, stamp_ns, quality[mask], tuple(colors[mask]), embeddings[mask])
        for mask in np.flatnonzero(view.placed).tolist()
    }
