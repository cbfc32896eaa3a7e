"""Posed sweeps and pictures in, a growing map out. Only the robot's surroundings are held in memory."""

from __future__ import annotations

import heapq
from collections import deque

import numpy as np

from cityvg_ros.config import LidarConfig
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import apply
from cityvg_ros.mapping.lidar.accumulation import SweepAccumulator
from cityvg_ros.mapping.lidar.appearance import View, better_views, finer_label
from cityvg_ros.mapping.lidar.clustering import thinned
from cityvg_ros.mapping.lidar.detection import Detection
from cityvg_ros.mapping.lidar.furniture import detect_furniture
from cityvg_ros.mapping.lidar.indoors import SweepDetector
from cityvg_ros.mapping.lidar.local_map import LocalObjects, LocalVoxels
from cityvg_ros.mapping.lidar.picture_depth import GatheredPoints
from cityvg_ros.mapping.lidar.sweep import Sweep
from cityvg_ros.mapping.lidar.tracking import MOBILE, SECOND, Changes, Track, Tracker, are_covered
from cityvg_ros.models.encoders.image_text import ImageTextModel
from cityvg_ros.scene.model.sensor_data import Frame, Points
from cityvg_ros.scene.model.vocabulary import ANYTHING
from cityvg_ros.scene.storage import keyframe_store, object_store
from cityvg_ros.scene.storage.change_store import read_rewrite
from cityvg_ros.scene.storage.database import MapFile

RECENT_SWEEPS = 12  # that are kept for pictures which come late
SAME_MOMENT_NS = SECOND // 8  # between a picture and a sweep, for the picture to show things that may be moving
SAME_SCENE_NS = SECOND  # the same for things that stand still
MOST_CROPS = 256  # that wait to be embedded; the worst are dropped
INDOOR_BODY = 0.6  # metres around the LiDAR within which points are the body of a robot that fits indoors
_Recent = tuple[int, Sweep, list[tuple[Track, Detection]]]  # with its stamp, and what it saw


class LidarMapper:
    """Extends whatever the file holds. After a `MapError` it is out of step with the file, and must be made anew."""

    def __init__(self, file: MapFile, config: LidarConfig, crops: dict[int, View] | None = None) -> None:
        """`crops` holds those that wait to be embedded, by id. Pass it if they are to outlive this mapper."""
        self._file, self._config = file, config
        self._read()
        self._recent: deque[_Recent] = deque(maxlen=RECENT_SWEEPS)
        self._window, self._detector = SweepAccumulator(config), SweepDetector()
        self._sketches: set[int] = set()  # the ids of what was first seen in a window that is still filling
        self._gathered, self.is_indoors = GatheredPoints(), False
        self._has_camera = keyframe_store.count_keyframes(file.connection) > 0  # it then lists what is indoors
        self._crops = {} if crops is None else crops

    def integrate(self, points: Points, world_from_sensor: Array, stamp_ns: int, still: bool = False) -> bool:
        """Map a sweep, and say whether enough of it was in range. With `still`, nothing in it is taken to move."""
        points = self._window.add(points, world_from_sensor, stamp_ns)
        enclosure = self._detector.enclosure_of(points.xyz, world_from_sensor)
        sweep = Sweep.of(points, world_from_sensor, self._config, enclosure.head_room if enclosure else np.inf)
        if sweep is None:
            return False
        self.is_indoors = enclosure is not None
        body = min(self._config.min_range, INDOOR_BODY) if enclosure else self._config.min_range
        self._gathered.add(points.xyz, world_from_sensor, stamp_ns, body, self._config.max_range)
        rows = thinned(sweep)
        self._follow_edits()
        self._local.move_to(sweep.origin)
        found = self._detector.detect(sweep, rows, enclosure)
        if enclosure and not (self._has_camera or found):
            found = detect_furniture(sweep, enclosure.head_room)
        found = self._local.unmapped(found)
        with self._file.transaction() as revision:
            self.tracker.next_id = first_id = object_store.read_next_id(self._file.connection)
            if not self._window.is_filling:
                self._sketches.clear()
            changes = self.tracker.update(found, sweep, stamp_ns, self._sketches)
            self._sketches.update(range(first_id, self.tracker.next_id))
            self._write(revision, changes)
            moving = [seen for track, seen in changes.seen if not (still or track.has_settled(stamp_ns))]
            self._add_points(sweep, rows, moving)
        self._recent.append((stamp_ns, sweep, changes.seen))
        return True

    def add_picture(self, frame: Frame) -> bool:
        """Colour what the sweep nearest in time saw, and say whether there was one. Its depth is not used."""
        self._follow_edits()
        self._leave_furniture_to_camera()
        nearest = self._nearest(frame)
        if nearest is None or (apart := abs(nearest[0] - frame.stamp_ns)) > SAME_SCENE_NS:
            return False
        seen = [
            (track, detection)
            for track, detection in nearest[2]
            if self.tracker.tracks.get(track.id) is track and (apart < SAME_MOMENT_NS or track.has_settled(nearest[0]))
        ]
        # A thing that the sweep saw in pieces is judged by the largest.
        if views := dict(reversed(list(better_views(frame, nearest[1], seen)))):
            with self._file.transaction() as revision:
                for track, view in views.items():
                    track.color, track.worth, track.stored_ns = view.color, view.worth, None
                    self._crops[track.id] = view
                    jpeg = keyframe_store.encode_color(view.photo)
                    object_store.put_photo(self._file.connection, track.id, view.worth, jpeg)
                self._write(revision, Changes())
            for id_ in self._crops.keys() - self._best_crops(MOST_CROPS):
                del self._crops[id_]
        return True

    def depth_of(self, frame: Frame) -> tuple[Array, Array]:
        """Return two depth images for a picture that `add_picture` has used.

        The first is for the field, and lacks what may have moved since the sweep. The second is for the camera's
        mapper, and lacks all vehicles and people, whom this mapper follows.
        """
        nearest = self._nearest(frame)
        assert nearest
        stamp_ns, _, seen = nearest
        depth, is_late = self._gathered.depth_of(frame), abs(stamp_ns - frame.stamp_ns) >= SAME_MOMENT_NS
        mobile = [(track, part) for track, part in seen if track.family in MOBILE]
        moved = [part for track, part in mobile if is_late and not track.has_settled(stamp_ns)]
        return _without(depth, frame, moved), _without(depth, frame, [part for _, part in mobile])

    @property
    def backlog(self) -> int:
        """How many crops wait for the image-text model."""
        return len(self._crops)

    def embed_crops(self, model: ImageTextModel, limit: int) -> None:
        """Embed up to `limit` of the best crops."""
        model.check_made(self._file.info.image_text_model)
        self._follow_edits()
        if not (ids := self._best_crops(limit)):
            return
        looks = model.embed_crops([self._crops[id_].crop for id_ in ids], [self._crops[id_].mask for id_ in ids])
        with self._file.transaction() as revision:
            object_store.write_model_name(self._file.connection, model.name)
            for id_, look in zip(ids, looks, strict=True):
                worth = self._crops.pop(id_).worth
                if track := self._local.recall(id_):
                    track.look, track.worth = look, worth
                    track.finer = finer_label(track, model.kinds)
                    object_store.put_objects(self._file.connection, revision, [track.to_object()])

    def _read(self) -> None:
        connection, max_range = self._file.connection, self._config.max_range
        self.tracker, self._voxels = Tracker(max_range), LocalVoxels(connection)
        self._local = LocalObjects(connection, self.tracker.tracks, max_range)
        self._read_revision = self._file.info.revision

    def _follow_edits(self) -> None:
        """Forget the tracks after a user has removed an object, since they would write it back."""
        if read_rewrite(self._file.connection, "objects") > self._read_revision:
            self._read()

    def _leave_furniture_to_camera(self) -> None:
        """Remove the unnamed things in range, since a camera will find them again, with their kinds."""
        self._has_camera, tracks = True, self.tracker.tracks
        if unnamed := [id_ for id_, track in tracks.items() if track.kind == ANYTHING]:
            with self._file.transaction() as revision:
                self._write(revision, Changes(merged_into={tracks.pop(id_).id: None for id_ in unnamed}))

    def _nearest(self, frame: Frame) -> _Recent | None:
        return min(self._recent, key=lambda recent: abs(recent[0] - frame.stamp_ns), default=None)

    def _best_crops(self, count: int) -> list[int]:
        return heapq.nlargest(count, self._crops, key=lambda id_: self._crops[id_].worth)

    def _write(self, revision: int, changes: Changes) -> None:
        connection = self._file.connection
        changed = [
            track
            for track in self.tracker.tracks.values()
            if track.stored_ns is None or abs(track.last_seen_ns - track.stored_ns) >= SECOND
        ]
        object_store.put_objects(connection, revision, [track.to_object() for track in changed])
        object_store.write_next_id(connection, self.tracker.next_id)
        for track in changed:
            track.stored_ns = track.last_seen_ns
        for id_, heir in changes.merged_into.items():
            thing = object_store.read_object(connection, id_)
            if heir is not None or not (thing and thing.name):  # what someone has named is not given up
                object_store.remove_objects(connection, revision, {id_: heir})
                self._crops.pop(id_, None)

    def _add_points(self, sweep: Sweep, rows: Array, moving: list[Detection]) -> None:
        """Store the points of new voxels, except on things that may be moving: they would leave a trail."""
        rows = rows[self._voxels.are_new(sweep.xyz.take(rows, 0) + sweep.origin)]
        xyz, intensity = sweep.xyz.take(rows, 0) + sweep.origin, sweep.intensity
        kept = (sweep.height[rows] == 0) | ~are_covered(moving, xyz[:, :2])
        if intensity is not None:
            intensity = intensity[rows[kept]] / max(np.percentile(intensity[::16], 75), 1e-6)
        self._voxels.add(Points(xyz[kept], intensity=intensity))


def _without(depth: Array, frame: Frame, parts: list[Detection]) -> Array:
    """Blank the depth of the pixels whose points lie over these detections' outlines."""
    if not parts:
        return depth
    points = frame.camera.resized(*depth.shape[::-1]).unproject(depth).reshape(-1, 3)
    is_covered = are_covered(parts, apply(frame.world_from_camera, points)[:, :2])
    return np.where(is_covered.reshape(depth.shape), np.float32(0), depth)
