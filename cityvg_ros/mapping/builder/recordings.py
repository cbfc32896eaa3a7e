"""Feeding a `MapBuilder` from a capture or a bag, which unlike a robot can be read twice and can wait."""

from __future__ import annotations

import logging
import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from itertools import islice

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.io.ros.feeds import Picture, PosedSweep, Reading
from cityvg_ros.io.sensors.images import rectified
from cityvg_ros.mapping.builder.map_builder import MapBuilder
from cityvg_ros.mapping.builder.origin_check import MisplacedError, Sensor, sensor_of
from cityvg_ros.mapping.builder.reading_queue import PRESENCE_NS
from cityvg_ros.mapping.rgbd.keyframe_selection import KeyframeSelector, NoDepthError
from cityvg_ros.mapping.rgbd.mapper import PREFETCHED
from cityvg_ros.progress import shown
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage import keyframe_store
from cityvg_ros.scene.storage.database import Connection

CLOSE_UP_BATCH = 64
MOST_AHEAD = 32  # readings that are read ahead, in search of the next keyframes
MOST_HELD = 64  # readings that wait for a jump to be judged, whatever the recording's clock says
MOST_MISPLACED = 100  # frames that are compared in vain, before a recording is refused
logger = logging.getLogger(__name__)


def map_frames(builder: MapBuilder, read: Callable[[], Iterable[Frame]], count: int = 0, progress: bool = False) -> int:
    """Check and map the `count` frames that `read` gives each time. Returns the number of new keyframes."""
    _ = builder.rgbd  # so that a missing or different model is named before any frame is read
    skipped = check_recording_origin(builder, read(), ["camera"])
    return map_recording(builder, shown(read(), "Mapping frames", count, progress and count > 0), skipped, progress)


def check_recording_origin(builder: MapBuilder, readings: Iterable[Reading], sensors: Collection[Sensor]) -> int:
    """Compare a recording with the map before anything is written, and raise `MisplacedError` if they disagree.

    Returns how many readings to leave out, because their robot had not been localised yet.
    """
    gate, selector = builder.gate, KeyframeSelector(builder.config.mapping)
    already_mapped, compared_ns = _AlreadyMapped(builder.file.connection), dict[Sensor, int]()
    misplaced = refusals = 0

    def check(reading: Frame | PosedSweep) -> bool:
        """Compare each new view, and two other readings a second."""
        sensor, stamp_ns = sensor_of(reading), reading.stamp_ns if isinstance(reading, Frame) else reading[2]
        is_due = not stamp_ns or abs(stamp_ns - compared_ns.get(sensor, -PRESENCE_NS)) >= PRESENCE_NS
        if gate.is_settled(sensor) or (isinstance(reading, Frame) and already_mapped.is_past(reading)):
            return False
        try:
            is_new_view = selector.wants(reading) if isinstance(reading, Frame) else is_due
        except NoDepthError:
            return False
        if is_new_view and isinstance(reading, Frame):
            selector.add(reading)
        if is_new_view or is_due:
            gate.check(reading, is_new_view)
            compared_ns[sensor] = stamp_ns
        return is_new_view or is_due

    for count, reading in enumerate(() if all(map(gate.is_settled, sensors)) else readings, 1):
        is_compared = not isinstance(reading, Picture) and check(reading)
        if gate.problem:
            misplaced, refusals = count, refusals + (is_compared and isinstance(reading, Frame))
        if refusals > MOST_MISPLACED or all(map(gate.is_settled, sensors)):
            break
    if gate.problem:
        raise MisplacedError(builder.file.path, gate.problem)
    if misplaced:
        logger.warning("Skipped the first %d frames and sweeps, which disagree with the map.", misplaced)
    gate.trust()
    return misplaced


def map_recording(builder: MapBuilder, readings: Iterable[Reading], skipped: int = 0, progress: bool = False) -> int:
    """Map all readings but the first `skipped`, after `check_recording_origin`. Returns the number of new keyframes."""
    feeder = _Feeder(builder)
    for reading in islice(readings, skipped, None):
        feeder.add(reading)
    feeder.finish()
    while batches := math.ceil(builder.backlog / CLOSE_UP_BATCH):
        for _ in shown(range(batches), "Describing objects", batches, progress):
            builder.embed_close_ups(CLOSE_UP_BATCH)
            builder.update_graph(is_settling=False)
    builder.update_graph()
    return builder.counts["new_keyframes"]


class _Feeder:
    """Reads ahead, so that the next keyframes are perceived while one is fused.

    Unless a correction is due, a frame is selected only when all before it are in the map, as if none were read ahead.
    """

    def __init__(self, builder: MapBuilder) -> None:
        self._builder, self._already_mapped = builder, _AlreadyMapped(builder.file.connection)
        self._ahead: deque[Reading] = deque()
        self._new_views: list[Frame] = []  # those of the frames ahead that will probably be keyframes
        self._usable, self._blind = 0, list[str]()  # the count of frames with depth, and what is wrong with the others

    def add(self, reading: Reading) -> None:
        builder, is_past = self._builder, isinstance(reading, Frame) and self._already_mapped.is_past(reading)
        reading = builder.pose(rectified(reading, ()) if isinstance(reading, Frame) else reading)
        is_new = isinstance(reading, Frame) and self._is_new_view(reading)
        if is_past and (self._already_mapped.has_moved or not is_new):
            self._usable += 1
        else:
            self._ahead.append(reading)
            if is_new and isinstance(reading, Frame):
                self._new_views.append(reading)
        if len(builder.queue) > MOST_HELD:
            builder.closer.skip_to_next_judgement()
        if builder.closer.is_correction_due:  # it must reach the readings ahead, so they are queued first
            while self._ahead:
                self._enqueue_next()
            builder.drain()
        while self._ahead and (len(self._ahead) > MOST_AHEAD or not 0 < len(self._new_views) <= PREFETCHED):
            self._map_next()

    def finish(self) -> None:
        builder = self._builder
        while self._ahead and not builder.closer.is_correction_due:
            self._map_next()
        while self._ahead:
            self._enqueue_next()
        builder.closer.skip_to_next_judgement()
        builder.drain()
        if self._blind and not self._usable:
            raise InputError(self._blind[0])
        if self._blind:
            logger.warning("Skipped %d frames. %s", len(self._blind), self._blind[0])

    def _is_new_view(self, frame: Frame) -> bool:
        queue = self._builder.queue
        return queue.is_new_view(frame.world_from_camera) and queue.would_take(frame, self._new_views)

    def _map_next(self) -> None:
        self._builder.prefetch(self._new_views)
        self._enqueue_next()
        self._builder.drain()

    def _enqueue_next(self) -> None:
        reading = self._ahead.popleft()
        self._new_views = [frame for frame in self._new_views if frame is not reading]
        try:
            self._builder.enqueue(reading)
            self._usable += isinstance(reading, Frame)
        except NoDepthError as error:
            assert isinstance(reading, Frame)
            self._blind.append(f"{reading.sensor}: {error}")


class _AlreadyMapped:
    """Recognises a recording that the map has had before, whose early frames would undo what its later ones showed."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._is_past = connection, False
        self.has_moved = False  # the latest keyframe that was recognised has been corrected since it was mapped
        self._by_pose: defaultdict[tuple[str, int, bytes], list[int]] = defaultdict(list)  # sensor, stamp and pose
        self._by_stamp: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
        self._last: dict[str, int] = {}  # each sensor's last keyframe
        for id_, sensor, stamp_ns, pose in keyframe_store.list_sources(connection):
            self._by_pose[sensor, stamp_ns, pose.tobytes()].append(id_)
            self._by_stamp[sensor, stamp_ns].append(id_)
            self._last[sensor] = id_

    def is_past(self, frame: Frame) -> bool:
        """Given each frame in turn, say whether it is a keyframe of the map or lies between two of them."""
        ids = unmoved = self._by_pose.get((frame.sensor, frame.stamp_ns, frame.world_from_camera.tobytes()), [])
        if self._is_past and frame.stamp_ns and not ids:  # a loop closure may have moved its keyframe
            ids = self._by_stamp.get((frame.sensor, frame.stamp_ns), [])
        same = next((id_ for id_ in reversed(ids) if self._has_depth_of(id_, frame)), None)
        if same is not None:
            self._is_past, self.has_moved = same < self._last[frame.sensor], not unmoved
        elif unmoved and frame.stamp_ns:  # another recording, whose clock and route are the same
            self._is_past = False
        return self._is_past or same is not None

    def _has_depth_of(self, id_: int, frame: Frame) -> bool:
        if not keyframe_store.is_kept(self._connection, id_):
            return False
        known = keyframe_store.read_depth(self._connection, id_)[0]
        depth = keyframe_store.resampled(frame.depth, known.shape)
        return bool((np.abs(known - depth)[known > 0] < 0.001).all())
