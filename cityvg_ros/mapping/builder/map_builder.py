"""`MapBuilder`: frames, sweeps, pictures, tiles and corrections in, one growing map out.

Which thread owns what:

- The feeding thread calls `offer`. On a robot it is the node's executor. It poses readings and selects keyframes.
- The writing thread calls `step` and everything else. It alone touches the map file, the origin gate and the mappers.
- They share only `ReadingQueue` and `LoopCloser`, which each have one lock, and read each other's flags and counts.
- Worker threads perceive the next keyframes, and the networks, the field and colour-only depth each have a thread.
  None of those writes the map: they hand their results to one of the first two.
- At a stop, `BuilderThread.keep_queued` commits from its caller's thread. `MapFile` makes transactions take turns.

For files, one thread both feeds and writes: see `recordings.py`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

from cityvg_ros.config import Config
from cityvg_ros.errors import MapError, ModelError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.io.geo.landmarks import Landmark
from cityvg_ros.io.ros.feeds import Picture, PosedSweep, Reading
from cityvg_ros.io.sensors.images import Distortion, rectified
from cityvg_ros.mapping.builder.corrections import Corrections
from cityvg_ros.mapping.builder.networks import Networks
from cityvg_ros.mapping.builder.origin_check import OriginGate, Sensor, sensor_of
from cityvg_ros.mapping.builder.reading_queue import Queued, ReadingQueue
from cityvg_ros.mapping.builder.saved_readings import SavedReadings
from cityvg_ros.mapping.graph.scene_graph import SceneGraph, resolve_if_older
from cityvg_ros.mapping.lidar.appearance import View
from cityvg_ros.mapping.lidar.mapper import MOST_CROPS, SAME_MOMENT_NS, LidarMapper
from cityvg_ros.mapping.loop_closure.loop_closer import LoopCloser
from cityvg_ros.mapping.rgbd.keyframe_selection import KeyframeSelector, NoDepthError, same_view, spaced_for_outdoors
from cityvg_ros.mapping.rgbd.mapper import PREFETCHED, RgbdMapper
from cityvg_ros.scene.model.sensor_data import Frame, Points
from cityvg_ros.scene.storage import keyframe_store, object_store
from cityvg_ros.scene.storage.database import DatabaseError, MapFile

if TYPE_CHECKING:
    from cityvg_ros.mapping.aerial.mapper import AerialMapper

Step = Callable[[], bool]  # returns True if another round should follow at once
M = TypeVar("M", RgbdMapper, LidarMapper, SceneGraph)

SWEEPS_PER_STEP = 4  # few enough that pictures still find theirs among the recent ones
PICTURE_SECONDS = 1.0  # that a picture waits for the sweep of its moment
IDLE_CLOSE_UPS = 4  # that a live builder embeds in a step that has no keyframe
CROP_SECONDS = 1.0  # between two crops that a live builder embeds while sweeps wait
CROP_BATCH = 8  # crops that are embedded together from a recording


class MapBuilder:
    """Extends whatever the file holds, with one transaction for each keyframe, sweep or tile.

    A live builder skips what finds its queue full, and embeds close-ups as it goes. Any other one skips nothing, and
    leaves close-ups to `embed_close_ups`, when each object's best views are known, and things to `update_graph`.
    """

    def __init__(
        self,
        file: MapFile,
        config: Config,
        networks: Networks | None = None,
        closer: LoopCloser | None = None,
        report: Callable[[str, str], None] = lambda topic, problem: None,
        is_live: bool = False,
        is_confirmed: bool = False,
    ) -> None:
        """Without `closer`, poses are final. Pass `is_confirmed` if the robot is known to have the map's origin."""
        self.file, self.config, self.networks = file, config, networks or Networks(config)
        self.closer, self._report, self._is_live = closer or LoopCloser.without_tf(), report, is_live
        self.gate = OriginGate(file, config, is_live, is_confirmed)
        self.pending = SavedReadings(file, config, self.gate, is_live)
        self.queue = ReadingQueue(config, self._read_selector(), is_bounded=is_live)
        self.counts = Counter[str]()  # of readings by their fate, and of work done
        self.is_busy = False
        self.wants_field_views = False  # keep pictures with a LiDAR's depth as keyframes, to train a field on
        self._corrections = Corrections(file, self.closer, self.queue, report)
        self._crops: dict[int, View] = {}  # of the LiDAR's objects, by id, until they are embedded
        self._rgbd = _Cached(self._open_rgbd)
        self._lidar = _Cached(partial(LidarMapper, file, config.lidar, self._crops))
        self._graph = _Cached(lambda: SceneGraph(file.connection, self.networks.model))
        self._field_views: dict[str, Frame] = {}  # each camera's latest picture, with the LiDAR's depth
        self._outdoor_poses: dict[str, list[Array]] = {}  # of the last picture of each that got depth outdoors
        self._is_selector_stale = False  # it knows a view by a pose that the map will not have
        self._swept_ns, self._crop_due = 0, 0.0
        self._may_be_older = True  # until the first step has looked

    def step(self, attempt: Callable[[Step], bool] = lambda step: step()) -> bool:
        """Do one round of work, and say whether there was any. `attempt` runs each step, and may survive its errors."""
        steps = (
            self._resolve_older_map,
            self._check_origin,
            self._close_loops,
            self._renew_selector,
            self._map_pending_sweep,
            self._map_sweeps,
            self._attach_pictures,
            self._map_pending_frames,
            self._map_keyframe,
            self._update_presence,
            self._map_field_view,
            self._embed_idle_close_ups,
            self._embed_crops,
            self._follow_with_graph,
        )
        has_worked = any([attempt(step) for step in steps])  # noqa: C419  # each step gets its turn
        self.counts["backlog"] = (self._rgbd.mapper.backlog if self._rgbd.mapper else 0) + len(self._crops)
        self.is_busy = has_worked or bool(self.queue.next_picture() or self._field_views)
        return has_worked

    # Feeding.

    def offer(self, reading: Reading, distortion: Distortion = ()) -> None:
        """Pose a reading and queue it. Raises `NoDepthError` for a frame that has nothing to map."""
        with self.closer.lock:  # so that no correction falls between the two
            self.enqueue(self.pose(reading), distortion)

    def pose(self, reading: Reading) -> Reading:
        """Return a reading with the pose to map it with, which leaves out a jump that is still in doubt."""
        if isinstance(reading, Picture):
            return replace(reading, frame=self.closer.pose_picture(reading.frame))
        return self.closer.pose_frame(reading) if isinstance(reading, Frame) else self.closer.pose_sweep(reading)

    def enqueue(self, reading: Reading, distortion: Distortion = ()) -> None:
        if isinstance(reading, Frame):
            self.networks.request_perception()
            self.counts[f"frames_{self.queue.put_frame(reading, distortion)}"] += 1
        elif isinstance(reading, Picture):
            self.counts[f"pictures_{self.queue.put_picture(reading, distortion, self.closer.clock())}"] += 1
        else:
            self.counts[f"sweeps_{self.queue.put_sweep(reading, not self.gate.is_open('lidar'))}"] += 1

    # Writing from files, where nothing else runs the steps.

    def add(self, *readings: Reading) -> None:
        """Map each reading in turn. One that waits for the origin check or a correction stays queued."""
        for reading in readings:
            self.offer(reading)
            self.drain()

    def drain(self) -> None:
        while self.step():
            pass

    def prefetch(self, frames: Iterable[Frame]) -> None:
        """Start perceiving frames that will probably be the next keyframes."""
        if self._rgbd.mapper:
            self._rgbd.mapper.prefetch(frames)

    @property
    def backlog(self) -> int:
        """How many close-ups and crops wait to be embedded."""
        return (self.rgbd.backlog if self.networks.perception else 0) + len(self._crops)

    @property
    def rgbd(self) -> RgbdMapper:
        return self._rgbd.get()

    def embed_close_ups(self, limit: int) -> None:
        """Embed up to `limit` of the most valuable close-ups, and as many of the LiDAR's crops."""
        if self.networks.perception:
            self._embed_close_ups(limit)
        if self._crops:
            self._embed_lidar_crops(limit)

    def update_graph(self, is_settling: bool = True) -> bool:
        """Resolve what has been mapped into things and rooms, and say whether those have changed."""
        with self._graph as graph:
            return graph.update(self.file, is_settling)

    def adopt_crs(self, crs: str) -> None:
        """Give the map the coordinate system of the clouds that are about to be mapped."""
        if crs != self.file.info.crs:
            with self.file.transaction():
                object_store.write_crs(self.file.connection, crs)

    def add_still_sweeps(self, sweeps: Sequence[tuple[Points, Array]], crs: str) -> None:
        """Map sweeps that have no time, each with its `world_from_sensor`. Nothing in them is taken to move."""
        self.adopt_crs(crs)
        with self._lidar as lidar:
            for points, world_from_sensor in sweeps:
                lidar.integrate(points, world_from_sensor, 0, still=True)

    def add_tiles(self, survey: AerialMapper, landmarks: list[Landmark], ray: str | None = None) -> None:
        """Map a survey's tiles. Its user has placed it, so it needs no origin check."""
        self.networks.request_model()
        assert self.networks.model
        survey.add_to(self.file, self.networks.model, landmarks, ray)

    # The steps.

    def _resolve_older_map(self) -> bool:
        if self._may_be_older:
            resolve_if_older(self.file, self.networks.model)
            self._may_be_older = False
        return False

    def _check_origin(self) -> bool:
        """Compare new readings with the map, oldest first. While a sensor disagrees, those of all are dropped."""
        waiting: list[Queued[Frame] | Queued[PosedSweep]] = [*self.queue.keyframes(), *self.queue.sweeps()]
        waiting = [each for each in waiting if not self.pending.has(sensor_of(each.reading))]
        unchecked = sorted((each for each in waiting if not each.is_checked), key=lambda each: each.stamp_ns)
        for queued in unchecked:
            with self._dropping_on_error(partial(self.queue.remove, queued)):
                self.gate.check(queued.reading)
            queued.is_checked = True
            self._drop_if_misplaced(waiting)
        is_comparing = not (self.gate.is_settled("camera") or self.pending.has("camera"))
        if is_comparing and (frame := self._take_presence_frame()):
            self.gate.check(frame, is_new_view=False)
            self._drop_if_misplaced(waiting)
        return bool(unchecked)

    def _close_loops(self) -> bool:
        """Move what this run has mapped, if a path or a jump calls for it."""
        has_camera = self.networks.perception is not None
        if self.closer.is_holding and (self._next_sweep() or (has_camera and self._next_keyframe())):
            return False  # what came before the jump is mapped first
        if not has_camera and self.queue.keyframes(1) and not self.queue.sweeps(1):
            return False  # a jump is better judged once those keyframes have been mapped
        if not self._corrections.take_next(self._rgbd.get if has_camera else None, bool(self.gate.problem)):
            return False
        self.is_busy = self._is_selector_stale = True
        self._field_views.clear()
        self._lidar.forget()
        self._graph.forget()
        self._corrections.move_sweeps()
        if has_camera:
            with self._rgbd as rgbd:
                self._corrections.move_keyframes(rgbd)
        self.counts["corrections"] += self._corrections.conclude()
        return True

    def _renew_selector(self) -> bool:
        """Let the views of dropped frames be taken again, and know the corrected poses of the others."""
        if self._is_selector_stale and not self.gate.problem:
            self.queue.replace_selector(self._read_selector())
            self._is_selector_stale = False
        return False

    def _map_pending_sweep(self) -> bool:
        if not self.pending.has("lidar"):
            return False
        with self._dequeue_unless_file_fails(partial(self.pending.remove, "lidar")), self._lidar as lidar:
            for sweep in self.pending.next_sweeps():
                lidar.integrate(*sweep)
        if not self.pending.has("lidar"):
            self._lidar.forget()  # this run's sweeps are of another time
        return True

    def _map_sweeps(self) -> bool:
        count = 0
        while count < SWEEPS_PER_STEP and (queued := self._next_sweep()):
            count, self._swept_ns = count + 1, queued.stamp_ns
            with self._dequeue_unless_file_fails(partial(self.queue.remove, queued)), self._lidar as lidar:
                self.gate.note_mapping("lidar")
                with self._corrections.noting_sweep(queued.stamp_ns):
                    is_mapped = lidar.integrate(*queued.reading)
            self.counts["sweeps" if is_mapped else "sweeps_rejected"] += 1
            if not is_mapped:
                self._report("range", "sweep not mapped: it has too few points within lidar.max_range")
        return bool(count)

    def _attach_pictures(self) -> bool:
        """Give the LiDAR's objects colours and crops, and pictures depth, once the sweep of their moment is mapped."""
        count = 0
        while waiting := self.queue.next_picture():
            arrived, picture, distortion = waiting
            is_early = picture.frame.stamp_ns > self._swept_ns + SAME_MOMENT_NS // 2
            if is_early and (self.closer.clock() - arrived < PICTURE_SECONDS or self.queue.sweeps(1)):
                break
            self.queue.remove_picture()
            is_used = bool(self._lidar.mapper and not self.gate.problem and self._attach(picture, distortion))
            self.counts["pictures" if is_used else "pictures_skipped"] += 1
            count += 1
        return bool(count)

    def _map_pending_frames(self) -> bool:
        if not (self.pending.has("camera") and self.networks.perception):
            return False
        self._rgbd.get()  # a mapper that cannot be opened is no fault of the frames
        with self._dequeue_unless_file_fails(partial(self.pending.remove, "camera")), self._rgbd as rgbd:
            frames = self.pending.next_frames()
            rgbd.prefetch([*frames, *self.pending.upcoming])
            for frame in frames:
                self.queue.outdate(rgbd.add_keyframe(frame))
                self._corrections.exclude_keyframes()
        self._embed_close_ups(self.config.mapping.close_ups)
        return True

    def _map_keyframe(self) -> bool:
        if not (self.networks.perception and (queued := self._next_keyframe())):
            return False
        upcoming = [each.reading for each in self.queue.keyframes(1 + PREFETCHED)]
        self._rgbd.get().prefetch(upcoming if len(upcoming) > 1 else ())
        with self._dequeue_unless_file_fails(partial(self.queue.remove, queued)), self._rgbd as rgbd:
            self.gate.note_mapping("camera")
            self.queue.outdate(rgbd.add_keyframe(queued.reading))
        self.counts["new_keyframes"] += 1
        if self._is_live:
            self._embed_close_ups(self.config.mapping.close_ups)
        return True

    def _update_presence(self) -> bool:
        """Learn from a frame that is no keyframe what has gone, and what is still there."""
        may_write = self.gate.is_settled("camera") and self.gate.is_open("camera")
        if (
            self._is_camera_idle()
            and may_write
            and not self.queue.keyframes(1)
            and (frame := self._take_presence_frame())
        ):
            with self._rgbd as rgbd:
                self.queue.outdate(rgbd.update_presence(frame))
        return False

    def _map_field_view(self) -> bool:
        if not (self._field_views and self._is_camera_idle()) or (self._is_live and self.queue.sweeps(1)):
            return False
        with self._rgbd as rgbd:
            rgbd.add_field_view(self._field_views.pop(next(iter(self._field_views))), self.config.lidar.max_range)
        return True

    def _embed_idle_close_ups(self) -> bool:
        return self._is_live and self._is_camera_idle() and self._embed_close_ups(IDLE_CLOSE_UPS)

    def _embed_crops(self) -> bool:
        """Embed crops of the LiDAR's objects: live when there is time, and from a recording before any is lost."""
        if not self._is_live:
            return len(self._crops) > MOST_CROPS // 2 and self._embed_lidar_crops(CROP_BATCH)
        if not self._crops or (self.queue.sweeps(1) and self.closer.clock() < self._crop_due):
            return False
        has_worked, self._crop_due = self._embed_lidar_crops(1), self.closer.clock() + CROP_SECONDS
        return has_worked

    def _follow_with_graph(self) -> bool:
        if self._is_live and not self.gate.problem:
            self.update_graph(is_settling=False)
        return False

    # What the steps share.

    def _is_ready(self, queued: Queued[Frame] | Queued[PosedSweep], sensor: Sensor) -> bool:
        is_posed = not (self.closer.holds(queued.stamp_ns) or self._corrections.is_owed)
        return is_posed and queued.is_checked and self.gate.is_open(sensor)

    def _next_keyframe(self) -> Queued[Frame] | None:
        return next((each for each in self.queue.keyframes(1) if self._is_ready(each, "camera")), None)

    def _next_sweep(self) -> Queued[PosedSweep] | None:
        return next((each for each in self.queue.sweeps(1) if self._is_ready(each, "lidar")), None)

    def _take_presence_frame(self) -> Frame | None:
        frame = self.queue.take_presence_frame()
        return None if frame is None or self.closer.holds(frame.stamp_ns) else frame

    def _is_camera_idle(self) -> bool:
        """Say whether the camera's mapper may write, and has no keyframe to map first."""
        is_blocked = self.gate.problem or self._corrections.is_owed or self.pending.has("camera")
        return self.networks.perception is not None and not (is_blocked or self._next_keyframe())

    def _drop_if_misplaced(self, waiting: list[Queued[Frame] | Queued[PosedSweep]]) -> None:
        for queued in [each for each in waiting if each.is_checked] if self.gate.problem else ():
            waiting.remove(queued)
            self.queue.remove(queued)
            is_frame = isinstance(queued.reading, Frame)
            self.counts["frames_rejected" if is_frame else "sweeps_rejected"] += 1
            self._is_selector_stale |= is_frame

    @contextmanager
    def _dequeue_unless_file_fails(self, remove: Callable[[], None]) -> Iterator[None]:
        """Remove a reading once it is mapped or cannot be. It stays if the file fails, as on a full disk."""
        self.is_busy = True
        with self._dropping_on_error(remove):
            yield
        remove()

    @contextmanager
    def _dropping_on_error(self, remove: Callable[[], None]) -> Iterator[None]:
        try:
            yield
        except (MapError, DatabaseError):
            raise
        except Exception:
            self.file.check()  # a file that was replaced can cause any error
            remove()
            self._is_selector_stale = True
            raise

    def _attach(self, picture: Picture, distortion: Distortion) -> bool:
        with self._lidar as lidar:
            if not lidar.add_picture(frame := rectified(picture.frame, distortion)):
                return False
            if not picture.has_depth:
                self._give_depth(frame, lidar)
        return True

    def _give_depth(self, picture: Frame, lidar: LidarMapper) -> None:
        """Queue a plain camera's picture as a frame with the LiDAR's depth.

        Outdoors, where robots are faster, fewer are taken, and the field gets views that reach as far as the LiDAR.
        """
        self.networks.request_perception()
        pose, rgbd = picture.world_from_camera, self._rgbd.mapper
        last = self._outdoor_poses.get(picture.sensor, [])
        if not lidar.is_indoors and same_view(last, pose, spaced_for_outdoors(self.config.mapping)).any():
            return
        far, near = lidar.depth_of(picture)
        if not lidar.is_indoors:
            self._outdoor_poses[picture.sensor] = [pose]
            if self.wants_field_views and (not rgbd or rgbd.wants_field_view(picture)):
                self._field_views[picture.sensor] = replace(picture, depth=far)
        with suppress(NoDepthError):
            self.queue.put_frame(replace(picture, depth=near), ())

    def _embed_close_ups(self, limit: int) -> bool:
        with self._rgbd as rgbd:
            self.is_busy |= bool(rgbd.backlog)
            self.counts["close_ups"] += (count := rgbd.embed_close_ups(limit))
        return bool(count)

    def _embed_lidar_crops(self, limit: int) -> bool:
        self.networks.request_model()
        if self.networks.model is None:
            return False
        with self._lidar as lidar:
            lidar.embed_crops(self.networks.model, limit)
        return True

    def _open_rgbd(self) -> RgbdMapper:
        self.networks.request_perception()
        assert self.networks.perception
        return RgbdMapper(self.file, self.config.mapping, self.networks.perception)

    def _read_selector(self) -> KeyframeSelector:
        selector = KeyframeSelector.of_map(self.config.mapping, self.file.connection)
        for frame in self.pending.keyframes():
            selector.remember(frame)
        return selector

    @property
    def keyframes(self) -> int:
        """How many the map has."""
        return keyframe_store.count_keyframes(self.file.connection)


class _Cached(Generic[M]):
    """A mapper, whose memory mirrors the file. An error while it is in use may part the two, so it is then dropped."""

    def __init__(self, open_mapper: Callable[[], M]) -> None:
        self._open: Callable[[], M] = open_mapper
        self.mapper: M | None = None

    def get(self) -> M:
        self.mapper = self.mapper or self._open()
        return self.mapper

    def forget(self) -> None:
        self.mapper = None

    def __enter__(self) -> M:
        return self.get()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and not issubclass(kind, ModelError):  # the networks run before anything is written
            self.forget()
