"""Posed RGB-D frames in, a growing map out."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import Future
from functools import cached_property

import numpy as np

from cityvg_ros.config import Config
from cityvg_ros.geometry.pose_buffer import RESTART_NS
from cityvg_ros.geometry.trajectory import Correction
from cityvg_ros.geometry.transforms import displacement
from cityvg_ros.mapping.admission import Admission
from cityvg_ros.mapping.loop_closure.drift import Views
from cityvg_ros.mapping.rgbd.alignment import misfit
from cityvg_ros.mapping.rgbd.fusion import Fusion
from cityvg_ros.mapping.rgbd.keyframe_selection import KeyframeSelector, same_view
from cityvg_ros.mapping.rgbd.place_recognition import KeyframeReference
from cityvg_ros.mapping.rgbd.pose_update import correct
from cityvg_ros.mapping.rgbd.track_store import crop
from cityvg_ros.mapping.rgbd.visibility import DepthView
from cityvg_ros.mapping.segmentation.perception import Percept, Perception
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.change_store import read_rewrite
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.learned_store import drop_field
from cityvg_ros.threads import spread, workers

STILL_METRES, FIELD_METRES = 0.005, 0.08  # that a correction moves a keyframe: not at all, and too far for the field
PREFETCHED = 4  # keyframes that are perceived ahead of the one being fused
GLANCE_NS = 500_000_000  # between two frames that are only glanced at
VIEW_DISTANCES, VIEW_ANGLES = 10, 2  # of keyframes between two views beside a LiDAR, which sees much further


class RgbdMapper:
    """Extends whatever the file holds. After a `MapError` it is out of step with the file, and must be made anew."""

    def __init__(
        self,
        file: MapFile,
        config: Config,
        perception: Perception | None = None,
        selector: KeyframeSelector | None = None,
    ) -> None:
        """Pass `selector` if keyframes are chosen elsewhere, so that it learns what has changed."""
        self._config, self._perception = config.mapping, perception or Perception.of(config)
        self._model = self._perception.model
        self._model.check_made(file.info.image_text_model)
        self._file, self._connection = file, file.connection
        self._selector = selector or KeyframeSelector(self._config).load(file.connection)
        self._read()
        self._origin = KeyframeReference(file.connection)
        self.admission = Admission(self._config.check_origin and bool(self._origin.ids))
        self.held: list[Frame] = []
        self._glanced_ns, self._has_refused, self._is_trusted = 0, False, False
        self._foreseen: dict[Frame, Future[Percept]] = {}
        self._is_warm = False  # the networks are loaded

    def prefetch(self, keyframes: Iterable[Frame]) -> None:
        """Start perceiving, on other threads, the frames that will probably be the next keyframes."""
        for frame in keyframes if self._is_warm else ():
            if frame not in self._foreseen:
                self._foreseen[frame] = workers().submit(self._perception.perceive, frame, self._config.max_depth)
        for frame in list(self._foreseen)[: -2 * PREFETCHED]:  # they were not
            self._foreseen.pop(frame).cancel()

    def is_new(self, frame: Frame, others: Iterable[Frame] = ()) -> bool:
        """Whether neither a keyframe nor any of the others has its view."""
        pose, poses = frame.world_from_camera, [other.world_from_camera for other in others]
        return self._selector.is_new(pose) and not same_view(poses, pose, self._config).any()

    def integrate(self, frame: Frame, is_past: bool = False) -> bool:
        """Map a frame if it shows a new view, and say whether it did. `is_past`: the map knows of a later time."""
        if is_past and not self.is_new(frame):
            return False
        if not self._selector.wants(frame):
            if not frame.stamp_ns or abs(frame.stamp_ns - self._glanced_ns) >= GLANCE_NS:
                self.update_presence(frame)
            return False
        if is_added := self.add_keyframe(frame):
            self._selector.add(frame)
        return is_added

    def add_keyframe(self, frame: Frame) -> bool:
        """Unless it disagrees with a reopened map, which `admission.problem` then explains.

        While that cannot be told yet, it is held back, until it can or until `trust`.
        """
        if is_admitted := self._admits(frame, is_keyframe=True):
            self.held.append(frame)
            self._release()
        return is_admitted

    def update_presence(self, frame: Frame) -> None:
        """Learn from a frame that is no keyframe what has gone, and what is still there."""
        self._glanced_ns = frame.stamp_ns
        if self._admits(frame, is_keyframe=False) and self._release():
            self.fusion.update_presence(frame)

    def trust(self) -> None:
        """Wait no longer for the check of the origin to conclude. It goes on, and may still refuse later frames."""
        self._is_trusted = True
        self._release()

    def views(self, first: int) -> Views[DepthView]:
        """`first` is the first keyframe of this run. Nor can those from before a reset of the clock be corrected."""
        stamps = keyframe_store.read_stamps(self._connection)
        first = max([first, *(np.flatnonzero(np.diff(stamps) < -RESTART_NS) + 1).tolist()])
        return Views(stamps, self.fusion.poses, self.fusion.sight, misfit, first)

    def correct(self, correction: Correction, first: int) -> bool:
        """Move the keyframes from `first` on, and say whether any has moved."""
        if self.held:  # the robot has only now found its place
            self.held, self._has_refused = [], True
        views = self.views(first)
        old = np.reshape(views.poses[views.first :], (-1, 4, 4))
        new = correction.at(views.stamps[views.first :]) @ old
        moved = displacement(old, new)
        if poses := {views.first + row: new[row] for row in np.flatnonzero(moved > STILL_METRES).tolist()}:
            with self._file.transaction() as revision:
                correct(self._connection, revision, poses, self._model.kinds)
                if moved.max() > FIELD_METRES:
                    drop_field(self._connection, revision)
            self._read()
            vars(self).pop("_view_chooser", None)
        self._selector.load(self._connection)  # it also knows the queued frames, by their old poses
        return bool(poses)

    def _admits(self, frame: Frame, is_keyframe: bool) -> bool:
        is_admitted = self.admission.admits(lambda: self._origin.compare(frame), is_keyframe)
        if is_admitted and self._has_refused:  # views that were chosen and refused can be taken again
            self._selector.load(self._connection)
            if is_keyframe:
                self._selector.add(frame)
        self._has_refused, self.held = not is_admitted, self.held if is_admitted else []
        return is_admitted

    def _release(self) -> bool:
        while (may_write := self._is_trusted or self.admission.is_settled) and self.held:
            frame = self.held.pop(0)
            foreseen = self._foreseen.pop(frame, None)
            percept = foreseen.result() if foreseen else self._perception.perceive(frame, self._config.max_depth)
            self.fusion.add_keyframe(frame, percept)
            self._is_warm = True
        return may_write

    @property
    def fusion(self) -> Fusion:
        """It is read anew after a user has removed an object."""
        if read_rewrite(self._connection, "objects") > self._read_revision:
            self._read()
        return self._fusion

    def _read(self) -> None:
        self._fusion = Fusion(self._file, self._model.kinds, self._model.name, self._selector.outdate)
        self._read_revision = self._file.info.revision

    def wants_view(self, frame: Frame) -> bool:
        return self._view_selector.is_new(frame.world_from_camera)

    def add_view(self, frame: Frame, max_depth: float) -> None:
        """Keep a picture with a LiDAR's sparse depth for the field, if its view is new. It makes no objects."""
        from cityvg_ros.mapping.rgbd.depth_estimation import between_beams  # torch takes seconds to import

        if self.wants_view(frame) and frame.depth.any():
            self.fusion.add_view(frame, self._perception.perceive(between_beams(frame), max_depth))
            self._view_selector.add(frame)

    @cached_property
    def _view_selector(self) -> KeyframeSelector:
        distance, angle = self._config.keyframe_distance, self._config.keyframe_angle
        wider = {"keyframe_distance": VIEW_DISTANCES * distance, "keyframe_angle": VIEW_ANGLES * angle}
        return KeyframeSelector(self._config.model_copy(update=wider), keyframe_store.read_keyframes(self._connection))

    def look_closer(self, limit: int) -> int:
        """Embed up to `limit` of the most valuable close-ups, and say how many. Only then can an object be found."""
        views = self.fusion.wanted_close_ups(limit)
        if views:
            jpegs = {id_: keyframe_store.read_jpeg(self._connection, id_) for id_ in {o.keyframe for _, o in views}}
            colors = dict(zip(jpegs, spread(keyframe_store.decode_color, jpegs.values()), strict=True))
            crops = [crop(colors[o.keyframe], self.fusion.view(o.keyframe).keyframe.masks[o.mask]) for _, o in views]
            self.fusion.add_close_ups(views, self._model.embed_crops(*zip(*crops, strict=True)))
        return len(views)
