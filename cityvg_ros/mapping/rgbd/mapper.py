"""The camera's mapper: it perceives keyframes, fuses them into the map, and embeds close-ups of their objects."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from concurrent.futures import Future

import numpy as np

from cityvg_ros.config import MappingConfig
from cityvg_ros.geometry.pose_buffer import RESTART_NS
from cityvg_ros.geometry.trajectory import Correction
from cityvg_ros.geometry.transforms import displacement
from cityvg_ros.mapping.loop_closure.drift import Views
from cityvg_ros.mapping.rgbd.alignment import misfit
from cityvg_ros.mapping.rgbd.fusion import Fusion
from cityvg_ros.mapping.rgbd.keyframe_selection import KeyframeSelector, OutdatedView, spaced_for_outdoors
from cityvg_ros.mapping.rgbd.pose_update import correct
from cityvg_ros.mapping.rgbd.track_store import crop
from cityvg_ros.mapping.rgbd.visibility import DepthView
from cityvg_ros.mapping.segmentation.perception import Perception, SegmentedFrame
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.change_store import read_rewrite
from cityvg_ros.scene.storage.database import MapFile
from cityvg_ros.scene.storage.learned_store import drop_field
from cityvg_ros.threads import spread, workers

PREFETCHED = 4  # keyframes that are perceived ahead of the one being fused
STILL_METRES = 0.005  # a correction that moves a keyframe less leaves it alone
FIELD_METRES = 0.08  # a correction that moves a keyframe more drops the field


class RgbdMapper:
    """Extends whatever the file holds. After an error it may be out of step with the file, and must be made anew."""

    def __init__(self, file: MapFile, config: MappingConfig, perception: Perception) -> None:
        self._file, self._connection, self._config = file, file.connection, config
        self._perception, self._model = perception, perception.model
        self._model.check_made(file.info.image_text_model)
        self._prefetched: dict[Frame, Future[SegmentedFrame]] = {}
        self._is_warm = False  # the networks have run once, so any thread may call them
        self._field_views: KeyframeSelector | None = None  # read when first needed
        self._read()

    @property
    def fusion(self) -> Fusion:
        """The map in memory, which is read anew after a user has removed an object."""
        if read_rewrite(self._connection, "objects") > self._read_revision:
            self._read()
        return self._fusion

    @property
    def backlog(self) -> int:
        """How many close-ups wait to be embedded."""
        return self._fusion.backlog

    def prefetch(self, keyframes: Iterable[Frame]) -> None:
        """Start perceiving, on other threads, the frames that will probably be the next keyframes."""
        for frame in keyframes if self._is_warm else ():
            if frame not in self._prefetched:
                self._prefetched[frame] = workers().submit(self._perception.perceive, frame, self._config.max_depth)
        for frame in list(self._prefetched)[: -2 * PREFETCHED]:  # these never became keyframes
            self._prefetched.pop(frame).cancel()

    def add_keyframe(self, frame: Frame) -> list[OutdatedView]:
        """Map a keyframe, and return the earlier ones that show something which it has found gone, or that retire."""
        prefetched = self._prefetched.pop(frame, None)
        percept = prefetched.result() if prefetched else self._perception.perceive(frame, self._config.max_depth)
        self._is_warm = True
        return self.fusion.add_keyframe(frame, percept)

    def update_presence(self, frame: Frame) -> list[OutdatedView]:
        """Remove what a frame shows to be gone, and return the keyframes that this outdates. No network runs."""
        return self.fusion.update_presence(frame)

    def embed_close_ups(self, limit: int) -> int:
        """Embed up to `limit` of the most valuable close-ups, and say how many. An object needs one to be found."""
        views = self.fusion.wanted_close_ups(limit)
        if views:
            jpegs = {id_: keyframe_store.read_jpeg(self._connection, id_) for id_ in {o.keyframe for _, o in views}}
            colors = dict(zip(jpegs, spread(keyframe_store.decode_color, jpegs.values()), strict=True))
            crops = [crop(colors[o.keyframe], self.fusion.view(o.keyframe).keyframe.masks[o.mask]) for _, o in views]
            self.fusion.add_close_ups(views, self._model.embed_crops(*zip(*crops, strict=True)))
        return len(views)

    def views(self, first: int) -> Views[DepthView]:
        """Return the keyframes, of which those before `first` or before a reset of the clock cannot be corrected."""
        stamps, fusion = keyframe_store.read_stamps(self._connection), self.fusion
        ids = list(fusion.poses)
        row = max([bisect_left(ids, first), *(np.flatnonzero(np.diff(stamps) < -RESTART_NS) + 1).tolist()])
        return Views(stamps, list(fusion.poses.values()), lambda at: fusion.depth_view(ids[at]), misfit, row)

    def correct(self, correction: Correction, first: int) -> bool:
        """Move the keyframes from `first` on, and say whether any has moved."""
        views = self.views(first)
        old = np.reshape(views.poses[views.first :], (-1, 4, 4))
        new = correction.at(views.stamps[views.first :]) @ old
        moved = displacement(old, new)
        ids = list(self.fusion.poses)[views.first :]
        if poses := {ids[row]: new[row] for row in np.flatnonzero(moved > STILL_METRES).tolist()}:
            with self._file.transaction() as revision:
                correct(self._connection, revision, poses, self._model.kinds)
                if moved.max() > FIELD_METRES:
                    drop_field(self._connection, revision)
            self._read()
        return bool(poses)

    def wants_field_view(self, frame: Frame) -> bool:
        return self._field_view_selector().is_new(frame.world_from_camera)

    def add_field_view(self, frame: Frame, max_depth: float) -> None:
        """Keep a picture with a LiDAR's far depth for the field, if its view is new. It makes no objects."""
        if self.wants_field_view(frame) and frame.depth.any():
            self.fusion.add_field_view(frame, self._perception.perceive(frame, max_depth))
            self._field_view_selector().add(frame)

    def _field_view_selector(self) -> KeyframeSelector:
        if self._field_views is None:
            self._field_views = KeyframeSelector.of_map(spaced_for_outdoors(self._config), self._connection)
        return self._field_views

    def _read(self) -> None:
        self._fusion = Fusion(self._file, self._model.kinds, self._model.name)
        self._field_views = None
        self._read_revision = self._file.info.revision
