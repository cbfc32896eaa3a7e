"""Segmented keyframes into the map: association, boxes, the cloud and the file. No network runs here."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.rgbd.association import MATCH_IOU, NO_OWNER, Changes, overlap
from cityvg_ros.mapping.rgbd.box_fitting import floor_drop
from cityvg_ros.mapping.rgbd.change_detection import ChangeDetector, News
from cityvg_ros.mapping.rgbd.keyframe_database import FilledVoxels, KeyframeDatabase
from cityvg_ros.mapping.rgbd.keyframe_selection import Covisibility
from cityvg_ros.mapping.rgbd.reidentification import Reidentifier
from cityvg_ros.mapping.rgbd.track_store import TrackStore
from cityvg_ros.mapping.rgbd.visibility import DepthView, View
from cityvg_ros.mapping.segmentation.perception import Percept, Ratings
from cityvg_ros.scene.model.objects import Observation
from cityvg_ros.scene.model.sensor_data import Frame, Keyframe
from cityvg_ros.scene.storage import keyframe_store, object_store
from cityvg_ros.scene.storage.database import MapFile


class Fusion:
    """Carries on from whatever the file holds. After a failed write it is out of step, and must be made anew."""

    def __init__(
        self,
        file: MapFile,
        kinds: Array,
        model_name: str,
        outdated: Callable[[Keyframe, Array], None] = lambda *_: None,
    ) -> None:
        """`outdated` is told of each keyframe that shows an object which has gone, and the pose that saw so."""
        self._file, self._model_name, self._outdated, connection = file, model_name, outdated, file.connection
        self._keyframe_db, self._cloud = (
            KeyframeDatabase(connection),
            FilledVoxels(object_store.read_cloud(connection)[0]),
        )
        self._track_store = TrackStore(connection, self._keyframe_db, kinds)
        self._departures = ChangeDetector(connection, self._keyframe_db, self._track_store, self._cloud, kinds)
        self._arrivals = Reidentifier(connection, self._keyframe_db, self._track_store)
        self._encoder = ThreadPoolExecutor(1)
        self.poses, self.view, self.sight = self._keyframe_db.poses, self._keyframe_db.view, self._keyframe_db.sight

    def add_keyframe(self, frame: Frame, percept: Percept) -> None:
        surface, found, ratings, segmenter = percept
        id_, pose, connection = len(self.poses), frame.world_from_camera, self._file.connection
        keyframe = Keyframe(surface.camera, pose, frame.stamp_ns, found.depth, found.masks, floor_drop(surface))
        cells = Covisibility.cells(keyframe)
        row = self._encoder.submit(keyframe_store.keyframe_row, id_, frame, keyframe, cells, segmenter)
        with self._file.transaction() as revision:
            changes = self._associate(revision, frame, keyframe, cells, ratings)
            object_store.write_model_name(connection, self._model_name)
            object_store.add_cloud(connection, revision, id_, *self._cloud.add(surface, pose[:3, 3]))
            self._write(revision, changes)
            keyframe_store.add_keyframe(connection, row.result())

    def update_presence(self, frame: Frame) -> None:
        """A frame that shows nothing new still shows what has gone, and what is still there."""
        sight, news = self._review(frame)
        if news:
            with self._file.transaction() as revision:
                self._write_news(revision, frame, sight, news)

    def add_view(self, frame: Frame, percept: Percept) -> None:
        """A keyframe for the field alone: its masks belong to no hypothesis, and no other keyframe is matched to it."""
        surface, found, ratings, segmenter = percept
        id_, pose, cells = len(self.poses), frame.world_from_camera, np.empty(0, np.int64)
        keyframe = Keyframe(surface.camera, pose, frame.stamp_ns, found.depth, found.masks, None)
        unowned = [
            (NO_OWNER, each) for each in _observations(id_, self._keyframe_db.add(keyframe, cells), ratings).values()
        ]
        self._track_store.tracker.owners.append(np.full(len(found.masks), NO_OWNER, np.int64))
        with self._file.transaction():
            object_store.write_model_name(self._file.connection, self._model_name)
            keyframe_store.put_observations(self._file.connection, unowned)
            keyframe_store.add_keyframe(
                self._file.connection, keyframe_store.keyframe_row(id_, frame, keyframe, cells, segmenter)
            )

    @property
    def backlog(self) -> int:
        """How many close-ups are wanted."""
        return len(self._track_store.wanted)

    def wanted_close_ups(self, limit: int) -> list[tuple[int, Observation]]:
        """The most valuable views to embed, with the ids of their hypotheses."""
        wanted = heapq.nlargest(limit, self._track_store.wanted.items(), key=lambda item: item[1][0])
        return [(id_, view) for id_, (_, view) in wanted]

    def add_close_ups(self, views: list[tuple[int, Observation]], embeddings: Array) -> None:
        for (_, observation), embedding in zip(views, embeddings, strict=True):
            observation.close_up = embedding.astype("<f2")
        with self._file.transaction() as revision:
            self._write(revision, Changes(observed=views))

    def _associate(self, revision: int, frame: Frame, keyframe: Keyframe, cells: Array, ratings: Ratings) -> Changes:
        """What is in doubt takes no masks, or a thing that has moved a little would stretch over both places."""
        tracker, id_ = self._track_store.tracker, len(self.poses)
        earlier = [
            (self.view(other), tracker.owners[other]) for other in self._keyframe_db.covisibility.neighbours(cells)
        ]
        view = self._keyframe_db.add(keyframe, cells)
        seen, observations = overlap(view, earlier), _observations(id_, view, ratings)
        masks, columns = np.nonzero((seen.iou >= MATCH_IOU) & view.placed[:, None])
        matches = [(int(seen.ids[column]), view, int(mask)) for mask, column in zip(masks, columns, strict=True)]
        sight, news = self._review(frame, matches)
        self._write_news(revision, frame, sight, news)
        tracker.next_id = object_store.read_next_id(self._file.connection)  # a LiDAR may have added objects
        usable = [each in tracker.hypotheses and each not in self._departures.doubts for each in seen.ids.tolist()]
        return tracker.update(observations, seen.only(np.array(usable, bool)))

    def _review(self, frame: Frame, matches: Iterable[tuple[int, View, int]] = ()) -> tuple[DepthView, News]:
        """Depth that no sensor measured proves nothing."""
        sight = DepthView.of(frame)
        return sight, News() if frame.is_estimated else self._departures.review(frame, sight, matches)

    def _write_news(self, revision: int, frame: Frame, sight: DepthView, news: News) -> None:
        for id_ in self._departures.write(revision, news, sight, frame.stamp_ns):
            self._outdated(self.view(id_).keyframe, sight.pose)
        self._arrivals.note_departures(revision, news.gone)

    def _write(self, revision: int, changes: Changes) -> None:
        self._arrivals.note_objects(revision, self._track_store.write(revision, changes))


def _observations(id_: int, view: View, ratings: Ratings) -> dict[int, Observation]:
    """Of the masks that have a place."""
    quality, colors = ratings.quality.tolist(), ratings.colors.round().astype(int).tolist()
    stamp_ns, embeddings = view.keyframe.stamp_ns, ratings.embeddings.astype("<f2")
    return {
        mask: Observation(id_, mask, stamp_ns, quality[mask], tuple(colors[mask]), embeddings[mask])
        for mask in np.flatnonzero(view.placed).tolist()
    }
