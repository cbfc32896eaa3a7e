"""Segmented keyframes into the map: association, boxes, the cloud and the file. No network runs here."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.rgbd.association import MATCH_IOU, NO_OWNER, Changes, overlap
from cityvg_ros.mapping.rgbd.box_fitting import floor_drop
from cityvg_ros.mapping.rgbd.change_detection import ChangeDetector, ChangeReport, Match
from cityvg_ros.mapping.rgbd.keyframe_database import Covisibility, FilledVoxels, KeyframeDatabase
from cityvg_ros.mapping.rgbd.keyframe_selection import OutdatedView
from cityvg_ros.mapping.rgbd.reidentification import Reidentifier
from cityvg_ros.mapping.rgbd.retirement import release, superseded
from cityvg_ros.mapping.rgbd.track_store import TrackStore
from cityvg_ros.mapping.rgbd.visibility import DepthView, View
from cityvg_ros.mapping.segmentation.perception import MaskRatings, SegmentedFrame
from cityvg_ros.scene.model.objects import Observation
from cityvg_ros.scene.model.sensor_data import Frame, Keyframe
from cityvg_ros.scene.storage import keyframe_store, object_store
from cityvg_ros.scene.storage.database import MapFile


class Fusion:
    """Carries on from whatever the file holds. After a failed write it is out of step, and must be made anew."""

    def __init__(self, file: MapFile, kinds: Array, model_name: str) -> None:
        """`kinds` are the (K, D) embeddings of the vocabulary, by the model of that name."""
        self._file, self._model_name, connection = file, model_name, file.connection
        self._keyframes = KeyframeDatabase(connection)
        self._cloud = FilledVoxels(object_store.read_cloud(connection)[0])
        self._tracks = TrackStore(connection, self._keyframes, kinds)
        self._change_detector = ChangeDetector(connection, self._keyframes, self._tracks, self._cloud, kinds)
        self._reidentifier = Reidentifier(connection, self._keyframes, self._tracks)
        self._encoder = ThreadPoolExecutor(1)  # compresses a keyframe's images while it is associated
        self.poses, self.view, self.depth_view = self._keyframes.poses, self._keyframes.view, self._keyframes.depth_view

    def add_keyframe(self, frame: Frame, percept: SegmentedFrame) -> list[OutdatedView]:
        """Map a keyframe in one transaction. Return the earlier ones that show something which has gone, or retire."""
        surface, found, ratings, segmenter = percept
        id_, pose, connection = self._keyframes.next_id, frame.world_from_camera, self._file.connection
        keyframe = Keyframe(surface.camera, pose, frame.stamp_ns, found.depth, found.masks, floor_drop(surface))
        cells = Covisibility.cells(keyframe)
        row = self._encoder.submit(keyframe_store.keyframe_row, id_, frame, keyframe, cells, segmenter)
        with self._file.transaction() as revision:
            changes, outdated = self._associate(revision, frame, keyframe, cells, ratings)
            object_store.write_model_name(connection, self._model_name)
            object_store.add_cloud(connection, revision, id_, *self._cloud.add(surface, pose[:3, 3]))
            self._write(revision, changes)
            keyframe_store.add_keyframe(connection, row.result())
            return outdated + self._retire(revision, id_)

    def update_presence(self, frame: Frame) -> list[OutdatedView]:
        """Learn what has gone and what is still there from a frame that shows nothing new."""
        depth_view, news = self._detect_changes(frame)
        if not news:
            return []
        with self._file.transaction() as revision:
            return self._write_news(revision, frame, depth_view, news)

    def add_field_view(self, frame: Frame, percept: SegmentedFrame) -> None:
        """Add a keyframe for the field alone. Its masks join no hypothesis, and no keyframe is matched to it."""
        surface, found, ratings, segmenter = percept
        id_, cells, connection = self._keyframes.next_id, np.empty(0, np.int64), self._file.connection
        keyframe = Keyframe(surface.camera, frame.world_from_camera, frame.stamp_ns, found.depth, found.masks, None)
        observations = _observations(id_, self._keyframes.add(keyframe, cells), ratings)
        self._tracks.tracker.owners[id_] = np.full(len(found.masks), NO_OWNER, np.int64)
        with self._file.transaction():
            object_store.write_model_name(connection, self._model_name)
            keyframe_store.put_observations(connection, [(NO_OWNER, each) for each in observations.values()])
            keyframe_store.add_keyframe(connection, keyframe_store.keyframe_row(id_, frame, keyframe, cells, segmenter))

    @property
    def backlog(self) -> int:
        """How many close-ups are wanted."""
        return len(self._tracks.wanted)

    def wanted_close_ups(self, limit: int) -> list[tuple[int, Observation]]:
        """Return the most valuable views to embed, with the ids of their hypotheses."""
        wanted = heapq.nlargest(limit, self._tracks.wanted.items(), key=lambda item: item[1][0])
        return [(id_, view) for id_, (_, view) in wanted]

    def add_close_ups(self, views: list[tuple[int, Observation]], embeddings: Array) -> None:
        for (_, observation), embedding in zip(views, embeddings, strict=True):
            observation.close_up = _eight_bit(embedding)
        with self._file.transaction() as revision:
            self._write(revision, Changes(observed=views))

    def _associate(
        self, revision: int, frame: Frame, keyframe: Keyframe, cells: Array, ratings: MaskRatings
    ) -> tuple[Changes, list[OutdatedView]]:
        """Give each mask to a hypothesis. One that may have left takes none, or it would stretch over two places."""
        tracker, id_ = self._tracks.tracker, self._keyframes.next_id
        earlier = [
            (self.view(other), tracker.owners[other]) for other in self._keyframes.covisibility.neighbours(cells)
        ]
        view = self._keyframes.add(keyframe, cells)
        seen, observations = overlap(view, earlier), _observations(id_, view, ratings)
        masks, columns = np.nonzero((seen.iou >= MATCH_IOU) & view.placed[:, None])
        matches = [
            (int(seen.ids[column]), view, observations[int(mask)]) for mask, column in zip(masks, columns, strict=True)
        ]
        depth_view, news = self._detect_changes(frame, matches)
        outdated = self._write_news(revision, frame, depth_view, news)
        tracker.next_id = object_store.read_next_id(self._file.connection)  # a LiDAR may have added objects
        usable = [each in tracker.hypotheses and each not in self._change_detector.doubts for each in seen.ids.tolist()]
        return tracker.update(id_, observations, seen.only(np.array(usable, bool))), outdated

    def _detect_changes(self, frame: Frame, matches: Sequence[Match] = ()) -> tuple[DepthView, ChangeReport]:
        """Look for known objects in a frame, unless its depth is only an estimate."""
        depth_view = DepthView.of(frame)
        return depth_view, ChangeReport() if frame.is_estimated else self._change_detector.review(
            frame, depth_view, matches
        )

    def _write_news(self, revision: int, frame: Frame, depth_view: DepthView, news: ChangeReport) -> list[OutdatedView]:
        ids = self._change_detector.write(revision, news, depth_view, frame.stamp_ns)
        outdated = [OutdatedView(self.view(id_).keyframe, depth_view.pose) for id_ in ids]
        self._reidentifier.note_departures(revision, news.gone)
        return outdated

    def _retire(self, revision: int, newest: int) -> list[OutdatedView]:
        retired = []
        for id_ in superseded(self._keyframes, newest):
            if changes := release(self._tracks.tracker, id_, partial(object_store.has_name, self._file.connection)):
                retired.append(OutdatedView(self.view(id_).keyframe, None))
                keyframe_store.retire_keyframe(self._file.connection, id_, newest)
                self._keyframes.remove(id_)
                self._write(revision, changes)
        return retired

    def _write(self, revision: int, changes: Changes) -> None:
        self._reidentifier.note_objects(revision, self._tracks.write(revision, changes))


def _eight_bit(embeddings: Array) -> Array:
    """Keep the directions of (..., D) embeddings in a quarter of the bytes. Cosines move by about 0.001."""
    peak = np.abs(embeddings).max(-1, keepdims=True, initial=1e-12)
    return np.asarray(np.round(127 * embeddings / peak).astype(np.int8))


def _observations(id_: int, view: View, ratings: MaskRatings) -> dict[int, Observation]:
    """Return an observation for each mask that has a place in space."""
    quality, colors = ratings.quality.tolist(), ratings.colors.round().astype(int).tolist()
    stamp_ns, embeddings = view.keyframe.stamp_ns, _eight_bit(ratings.embeddings)
    return {
        mask: Observation(id_, mask, stamp_ns, quality[mask], tuple(colors[mask]), embeddings[mask])
        for mask in np.flatnonzero(view.placed).tolist()
    }
