"""The one thread that owns the map file. It takes turns between edits, sweeps, pictures, keyframes and the field."""

from __future__ import annotations

import queue
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain

from cityvg_ros.config import Config
from cityvg_ros.errors import MapError, ModelError
from cityvg_ros.io.sensors.images import undistorted
from cityvg_ros.mapping.builder.origin_check import OriginGate
from cityvg_ros.mapping.builder.pending import PendingReadings, keep
from cityvg_ros.mapping.lidar.mapper import SAME_MOMENT_NS, LidarMapper
from cityvg_ros.mapping.rgbd.keyframe_selection import KeyframeSelector
from cityvg_ros.mapping.rgbd.mapper import PREFETCHED, RgbdMapper
from cityvg_ros.nodes.base import CityVGNode, explained
from cityvg_ros.nodes.mapper.closure import LoopClosure
from cityvg_ros.nodes.mapper.corrector import Corrector
from cityvg_ros.nodes.mapper.inbox import Inbox
from cityvg_ros.nodes.mapper.networks import NICENESS, RETRY_SECONDS, Networks
from cityvg_ros.nodes.mapper.snapshots import Snapshots
from cityvg_ros.pipeline.edit_map import take_requests
from cityvg_ros.scene.model.sensor_data import Frame
from cityvg_ros.scene.storage import point_store
from cityvg_ros.scene.storage.database import DatabaseError, MapDisplacedError, MapFile
from cityvg_ros.scene.storage.graph import update_graph

IDLE_CLOSE_UPS = 4
SWEEPS_AT_A_TIME = 4  # few enough that pictures still find theirs
LOOK_SECONDS = 1.0  # between looks, while sweeps wait
GRAPH_SECONDS = 3.0
PICTURE_SECONDS = 1.0  # that a picture waits for the sweep of its moment
WAITING_PICTURES = 32
LAST_SNAPSHOT_SECONDS = 2.5  # that it is waited for


class Writer:
    """Other threads only fill its queues. Each job says whether it found anything to do."""

    def __init__(
        self,
        node: CityVGNode,
        file: MapFile,
        counts: Counter[str],
        networks: Networks,
        closure: LoopClosure,
        gate: OriginGate,
    ) -> None:
        self._node, self._file, self._counts, self._networks, self._gate = node, file, counts, networks, gate
        self._closure, self.leftovers = closure, PendingReadings(file, node.config, gate)
        self.inbox = Inbox(node.config, closure.holds, self._passes)
        self.selector = KeyframeSelector(node.config.mapping).load(file.connection, self.leftovers.keyframes())
        self._has_dropped = False  # the selector knows a view that will not be mapped
        self._corrector = Corrector(file, closure, self.inbox)
        self.displacement: MapDisplacedError | None = None  # once it is set, nothing more is written
        self.edits: queue.Queue[Callable[[MapFile], None]] = queue.Queue()
        self._pictures: deque[tuple[float, Frame, tuple[float, ...], bool]] = deque()  # with the time of arrival
        self._views: dict[str, Frame] = {}  # for the field: each camera's latest picture, with the LiDAR's depth
        self.snapshots, self.close_ups = Snapshots(), 0  # so many have been embedded
        self.is_busy = self.wants_views = False
        self.is_paused = True  # it makes only edits
        self._cameras: RgbdMapper | None = None
        self._street: LidarMapper | None = None
        self._swept_ns = 0
        self._due: dict[Callable[[], bool], float] = {}  # when a job that rests or has failed is next tried
        self._looked = 0.0
        self.thread = node.start_thread(self._work, NICENESS)

    @property
    def misplaced(self) -> str:
        """Why nothing is mapped, if a sensor disagrees with the map."""
        return self._gate.problem

    def offer_picture(self, frame: Frame, distortion: tuple[float, ...], has_depth: bool) -> None:
        if len(self._pictures) < WAITING_PICTURES:
            self._pictures.append((time.monotonic(), frame, distortion, has_depth))
        else:
            self._counts["pictures_skipped"] += 1

    def keep_queued(self, frames: list[Frame], pictures: list[Frame]) -> int:
        """Store what is queued and these too, for the next start, and return how many that is.

        It runs on the caller's thread, since the keyframe in hand may take longer than a process is given to stop.
        """
        self.is_paused = True
        if self.misplaced:
            return 0
        frames, sweeps = self.inbox.next_keyframes() + frames, self.inbox.next_sweeps()

        def is_admitted(stamp_ns: int) -> bool:
            return self._gate.is_confirmed and not self._closure.holds(stamp_ns)

        try:
            keep(self._file, frames, pictures, sweeps, is_admitted)
        except MapDisplacedError as error:
            self.displacement = error
            if not error.rescued:
                raise
            with closing(MapFile(error.rescued)) as file:
                keep(file, frames, pictures, sweeps, is_admitted)
        return len(frames) + len(pictures) + len(sweeps)

    def _work(self) -> None:
        jobs = (
            *(self._edit, self._check_origin, self._correct),
            *(self._map_sweeps, self._map_pictures, self._map_keyframe, self._look),
        )
        self._node.get_logger().info("ready")
        while not self._node.stopping.is_set():
            is_paused = self._is_displaced() or self.is_paused
            worked = sum(map(self._try, (self._edit,) if is_paused else jobs)) or self._try(self._link)
            self.is_busy = bool(worked or self._pictures or self._views)
            self._try(self._store_field)
            self._try(self._count)
            self._node.stopping.wait(0 if worked else 0.01)
        self._due.clear()
        self._try(self._edit)
        self._try(self._link)
        self.snapshots.have_ended.wait(LAST_SNAPSHOT_SECONDS)
        self._try(self._store_field)
        try:
            self._file.close()
        except MapDisplacedError as error:
            self.displacement = error
        except MapError as error:
            self._node.report("mapping", f"the map is whole only with its -wal file: {error}")

    def _try(self, job: Callable[[], bool]) -> bool:
        if time.monotonic() < self._due.get(job, 0) or (self.displacement and job != self._edit):
            return False
        try:
            return job()
        except Exception as error:  # a full disk may be put right while the robot runs
            if not self._is_displaced():
                self._node.report("mapping", f"not mapping: {explained(error)}")
            self._due[job] = time.monotonic() + RETRY_SECONDS
            if job in (self._map_keyframe, self._correct):  # it may be out of step with the file
                self._cameras = None
            if job != self._map_keyframe and not isinstance(error, ModelError):
                self._street = None
            return False

    def _is_displaced(self) -> bool:
        try:
            self._file.check()
        except MapDisplacedError as error:
            self.displacement = error
        return self.displacement is not None

    @contextmanager
    def _taking(self, take: Callable[[], object]) -> Iterator[None]:
        """Take a reading off its queue after mapping it. It stays if the file is at fault, as on a full disk."""
        try:
            yield
        except Exception as error:
            if not (isinstance(error, MapError | DatabaseError) or self._is_displaced()):
                take()
                self._has_dropped = True
            raise
        take()

    def _passes(self, frame: Frame) -> bool:
        return not self.leftovers.has_frames and self._gate.passes(frame)

    def _check_origin(self) -> bool:
        """Compare new keyframes with the map, which needs no network. Drop all up to one that is refused."""
        gate, inbox, has_worked, dropped = self._gate, self.inbox, False, 0
        for count, frame in enumerate(inbox.next_keyframes(), 1):
            if self._node.stopping.is_set():
                break
            has_worked |= gate.must_compare(frame)
            gate.check_frame(frame, is_keyframe=True)
            while gate.problem and dropped < count:
                inbox.keyframes.get()
                dropped, self._has_dropped = dropped + 1, True
                self._counts["frames_rejected"] += 1
        if not gate.is_camera_settled and (update_presence := inbox.take_glance()):
            gate.check_frame(update_presence, is_keyframe=False)
        if self._has_dropped and not gate.problem:  # those views can be taken again
            self.selector.load(self._file.connection, chain(self.leftovers.keyframes(), inbox.next_keyframes()))
            self._has_dropped = False
        return has_worked

    def _edit(self) -> bool:
        count = self.edits.qsize()
        for _ in range(count):
            self.edits.get()(self._file)
        return take_requests(self._file) or bool(count)

    def _correct(self) -> bool:
        if not self._corrector.is_due(self._cameras, bool(self.misplaced)):
            return False
        self.is_busy, self._street = True, None
        self._views.clear()
        if self._corrector.correct(self._cameras):
            self._counts["corrections"] += 1
        return True

    def _map_sweeps(self) -> bool:
        connection, count = self._file.connection, 0
        if self.leftovers.has_sweeps:
            with self._taking(self.leftovers.drop_sweep):
                self.leftovers.map_sweep(self._street_mapper())
            if not self.leftovers.has_sweeps:
                self._street = None  # this run's sweeps are of another time
            return True
        while count < SWEEPS_AT_A_TIME and self.inbox.has_sweep:
            count, first_page, street = count + 1, point_store.next_page(connection), self._street_mapper()
            with self._taking(self.inbox.sweeps.get):
                self._gate.check_sweep(sweep := self.inbox.next_sweeps(1)[0])
                if not self.misplaced:
                    self._gate.note_mapping(self._gate.trusted_pages)
                is_mapped, self._swept_ns = not self.misplaced and street.integrate(*sweep), sweep[2]
            self._corrector.swept.note(self._swept_ns, range(first_page, point_store.next_page(connection)))
            self._counts["sweeps" if is_mapped else "sweeps_rejected"] += 1
            if not (is_mapped or self.misplaced):
                self._node.report("range", "sweep not mapped: it has too few points within lidar.max_range")
        return bool(count)

    def _street_mapper(self) -> LidarMapper:
        self.is_busy, self._street = True, self._street or LidarMapper(self._file, self._node.config.lidar)
        return self._street

    def _map_pictures(self) -> bool:
        if not self._pictures:
            return False
        for _ in range(len(self._pictures)):
            arrived, frame, distortion, has_depth = self._pictures[0]
            is_early = frame.stamp_ns > self._swept_ns + SAME_MOMENT_NS // 2
            if is_early and (time.monotonic() - arrived < PICTURE_SECONDS or not self.inbox.sweeps.empty()):
                return False
            self._pictures.popleft()
            is_used = self._street is not None and self._street.add_picture(frame := undistorted(frame, distortion))
            self._counts["pictures" if is_used else "pictures_skipped"] += 1
            if self._street and is_used and self.wants_views and not has_depth:
                self._networks.wants_perception = True
                if not self._cameras or self._cameras.wants_view(frame):
                    self._views[frame.sensor] = replace(frame, depth=self._street.depth_of(frame))
        return True

    def _map_keyframe(self) -> bool:
        if self._networks.perception is None:
            return False
        config, inbox = self._node.config, self.inbox
        mapper = self._cameras = self._cameras or RgbdMapper(
            self._file, _without_origin_check(config), self._networks.perception, self.selector
        )
        if self.leftovers.has_frames:
            self.is_busy = True
            with self._taking(self.leftovers.drop_frames):
                try:
                    self.leftovers.map_frames(mapper)
                finally:
                    self._corrector.exclude_keyframes()
            self.close_ups += mapper.look_closer(config.mapping.close_ups)
            return True
        if inbox.has_keyframe:
            self.is_busy, frames = True, inbox.next_keyframes(1 + PREFETCHED)
            with self._taking(inbox.keyframes.get):
                mapper.prefetch(frames if len(frames) > 1 else ())
                self._gate.note_mapping(self._gate.trusted_keyframes)
                is_added = mapper.add_keyframe(frames[0])
            if is_added:
                self.close_ups += mapper.look_closer(config.mapping.close_ups)
            else:
                self._counts["frames_rejected"] += 1
            return True
        may_glance = inbox.keyframes.empty() and self._gate.is_camera_settled and not self.misplaced
        if may_glance and (update_presence := inbox.take_glance()):
            mapper.update_presence(update_presence)
        if self.misplaced:
            return False
        if self._views and inbox.sweeps.empty():
            mapper.add_view(self._views.pop(next(iter(self._views))), config.lidar.max_range)
            return True
        self.is_busy |= bool(mapper.fusion.backlog)
        self.close_ups += (looked := mapper.look_closer(IDLE_CLOSE_UPS))
        return bool(looked)

    def _store_field(self) -> bool:
        is_idle = self._node.stopping.is_set() or not self.inbox
        return not self.misplaced and self.snapshots.store(self._file, is_idle)

    def _look(self) -> bool:
        if self._street is None or not self._street.backlog:
            return False
        self._networks.wants_model = True
        if self._networks.model is None or (
            self.inbox.sweeps.qsize() and time.monotonic() < self._looked + LOOK_SECONDS
        ):
            return False
        self._street.look_closer(self._networks.model, 1)
        self._looked = time.monotonic()
        return True

    def _link(self) -> bool:
        started = time.monotonic()
        relinked = not self.misplaced and update_graph(self._file)
        self._due[self._link] = started + max(GRAPH_SECONDS, 20 * (time.monotonic() - started))
        return bool(relinked)

    def _count(self) -> bool:
        cameras, street = self._cameras, self._street
        if cameras:
            self._counts["keyframes"] = len(cameras.fusion.poses)
        self._counts["backlog"] = (cameras.fusion.backlog if cameras else 0) + (street.backlog if street else 0)
        self._counts["field_snapshots"] = self.snapshots.stored
        self._counts["revision"] = self._file.info.revision
        return False


def _without_origin_check(config: Config) -> Config:
    """The gate does that check, since it outlives a `RgbdMapper` and needs no network."""
    return config.model_copy(update={"mapping": config.mapping.model_copy(update={"check_origin": False})})
