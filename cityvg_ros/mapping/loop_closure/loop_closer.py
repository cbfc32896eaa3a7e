"""From the poses, jumps and paths that a SLAM or a localiser gives, to poses for mapping and corrections of the map."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from threading import RLock

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.pose_buffer import RESTART_NS, PoseBuffer, TransformError
from cityvg_ros.geometry.trajectory import Correction, Trajectory
from cityvg_ros.geometry.transforms import displacement
from cityvg_ros.io.ros.cdr import PATH, deserialize, header_stamp_ns
from cityvg_ros.io.ros.feeds import PosedSweep
from cityvg_ros.io.ros.messages import MAX_POSES, decode_path
from cityvg_ros.io.ros.tf_lookup import TfLookup
from cityvg_ros.mapping.loop_closure import matching
from cityvg_ros.mapping.loop_closure.drift import PoseHistory, Views, judge_jump, of_poses_after
from cityvg_ros.mapping.loop_closure.jumps import Jump, JumpDetector
from cityvg_ros.mapping.loop_closure.matching import Scan
from cityvg_ros.mapping.rgbd.visibility import DepthView
from cityvg_ros.scene.model.sensor_data import Frame

TRUSTED_SECONDS = 10.0  # after a path has moved the map, in which it accounts for a jump too
REVIEW_SECONDS = 2.0  # between two judgements of a jump in doubt, at least
REVIEW_SHARE = 0.1  # of the time that they may take, and reading paths too
PATH_SECONDS = 0.5  # between two paths that are read, at least
PATH_BYTES_PER_SECOND = 100_000  # that are read at most, since a path grows with the run
SCAN_METRES = 1.0  # between the scans that are kept
MOST_SCANS = 4000  # scans that are kept; beyond that, every other one is dropped
FIXED_METRES = 0.01  # a frame that has never moved by more is fixed in the map


class LoopCloser:
    """One thread poses readings, and holds `lock` until it has queued each. Another takes the corrections."""

    def __init__(
        self, tf_lookup: TfLookup, base_frame: str, odom_frame: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`clock` gives seconds: the wall's on a robot, and the recorder's for a bag."""
        self._tf_lookup, self._base_frame, self._odom_frame = tf_lookup, base_frame, odom_frame
        self._clock, self._skipped_seconds = clock, 0.0
        self._paths: deque[tuple[bytes, int, int]] = deque(maxlen=1)  # with `stamp_ns` and `restarts` when it came
        self._path_stamps: deque[int] = deque(maxlen=MAX_POSES)  # RTAB-Map's are those of its newest poses
        self._path_due = -math.inf
        self.lock = RLock()
        # It gets each correction under the lock, before any later reading is posed.
        self.correct_queued: Callable[[Correction], None] = lambda correction: None
        self.stamp_ns = 0  # of the latest reading
        self.restarts = 0  # of the sensors' clock
        self._begin()

    @staticmethod
    def without_tf() -> LoopCloser:
        """Return one that leaves every pose as it is, for readings that come with final poses."""
        return LoopCloser(TfLookup(PoseBuffer(), "map", np.eye(4)), "base_link", "")

    def clock(self) -> float:
        return self._clock() + self._skipped_seconds

    def skip_to_next_judgement(self) -> None:
        """Skip ahead to when the latest jump and path are due, as at the end of a recording."""
        self._skipped_seconds += REVIEW_SECONDS
        self.poll()
        self._skipped_seconds += REVIEW_SECONDS
        self._path_due = -math.inf

    def _begin(self) -> None:
        self._drift, self._watch = PoseHistory(), JumpDetector()
        self._stamps: dict[str, int] = {}  # the latest of each sensor
        self._frame: Frame | None = None
        self._sweep: PosedSweep | None = None
        self._scans: list[tuple[int, Scan]] = []  # with their stamps
        self._places: dict[str, Array | None] = {}  # where frames lay when first seen; None once they have moved
        self._path_ns, self._path_moved = 0, -math.inf  # the end of the last path that moved the map, and when it did

    def pose_frame(self, frame: Frame) -> Frame:
        """Note a camera's frame, and return it with the pose to map it with."""
        with self.lock:
            self._frame = replace(
                frame, world_from_camera=self._note(frame.sensor, frame.stamp_ns, frame.world_from_camera)
            )
            return self._frame

    def pose_sweep(self, sweep: PosedSweep) -> PosedSweep:
        """Note a LiDAR's sweep, and return it with the pose to map it with."""
        points, pose, stamp_ns = sweep
        with self.lock:
            self._sweep = points, (pose := self._note("points", stamp_ns, pose)), stamp_ns
            if not self._scans or displacement(self._scans[-1][1].pose, pose) > SCAN_METRES:
                self._scans = self._scans[:: 1 + len(self._scans) // MOST_SCANS]
                self._scans.append((stamp_ns, Scan.of(points.xyz, pose)))
            return self._sweep

    def pose_picture(self, frame: Frame) -> Frame:
        """Return a picture for a LiDAR's objects, posed as the sweeps are."""
        with self.lock:
            if (odom := self._odom(frame.stamp_ns)) is None:
                return frame
            return replace(frame, world_from_camera=self._watch.steadied(frame.stamp_ns, odom, frame.world_from_camera))

    def poll(self) -> None:
        """Look at the newest TF. Call it often."""
        with self.lock:
            if (odom := self._odom(None)) is not None:
                self._watch.poll(odom, self.clock(), self._tf_lookup.tf.reset_ns(self._odom_frame))

    def holds(self, stamp_ns: int) -> bool:
        """Say whether what was posed then must wait for a jump to be judged."""
        held_ns = self._watch.held_ns
        return held_ns is not None and stamp_ns > held_ns

    @property
    def is_holding(self) -> bool:
        """Whether new readings wait for a jump to be judged."""
        return self._watch.held_ns is not None

    @property
    def is_jump_due(self) -> bool:
        return self.clock() >= self._watch.due

    @property
    def is_correction_due(self) -> bool:
        """Whether a jump is to be judged or a path to be read. A jump that is due has the path read at once."""
        return self.is_jump_due or (bool(self._paths) and self.clock() >= self._path_due and not self.is_holding)

    def offer_path(self, data: bytes) -> None:
        """Take a serialised `nav_msgs/Path`. Only the latest is decoded, since a long one takes a while."""
        with self.lock:
            self._path_stamps.append(header_stamp_ns(data))
            if self._stamps:
                self._paths.append((data, self.stamp_ns, self.restarts))

    def take_path(self) -> Correction | None:
        """Return the latest path's correction, if it is due and matters. Raises `InputError` for one that is no use."""
        with self.lock:
            if not (self._paths and self.is_correction_due):
                return None
            (data, until_ns, restarts), likely_ns = self._paths.pop(), np.array(self._path_stamps, np.int64)
        started = self.clock()
        try:
            if restarts != self.restarts:
                return None
            message = deserialize(data, PATH)
            return self.of_path(decode_path(message), message.header.frame_id, until_ns, likely_ns)
        finally:
            pause = max(PATH_SECONDS, len(data) / PATH_BYTES_PER_SECOND, (self.clock() - started) / REVIEW_SHARE)
            self._path_due = started + pause

    def of_jump(self, keyframes: Views[DepthView] | None, has_past: bool, is_misplaced: bool) -> Correction | None:
        """Judge the open jump. `has_past`: an earlier run has mapped sweeps. `is_misplaced`: this run disagrees."""
        with self.lock:
            watch, jump, frame, sweep = self._watch, self._watch.jump(), self._frame, self._sweep
            kept = [each for each in self._scans if jump and each[0] <= jump.held_ns]
        if jump is None:
            return None
        started, verdicts = self.clock(), list[Correction | None]()
        if is_misplaced:
            verdicts.append(of_poses_after(jump.held_ns, jump))
        elif started < self._path_moved + TRUSTED_SECONDS:
            verdicts.append(of_poses_after(min(self._path_ns, jump.held_ns), jump))
        else:
            if sweep:
                stamps, poses = np.array([stamp for stamp, _ in kept], np.int64), [scan.pose for _, scan in kept]
                views = Views(stamps, poses, lambda row: kept[row][1], matching.misfit, is_anchored=has_past)
                verdicts.append(judge_jump(jump, views, Scan.of(sweep[0].xyz, sweep[1])))
            if keyframes and frame and keyframes.poses and not any(verdicts):
                verdicts.append(judge_jump(jump, keyframes, DepthView.of(frame)))
        correction = next(filter(None, verdicts), None) if verdicts else of_poses_after(jump.held_ns, jump)
        return self._conclude(watch, jump, correction, started, is_misplaced)

    def of_path(self, path: Trajectory, frame: str, until_ns: int, likely_ns: Array) -> Correction | None:
        """Correct what was posed up to a stamp by a path. One without stamps may have those in `likely_ns`."""
        if not len(path.stamps):
            return None
        poses = self._fixed(frame) @ path.poses
        is_unstamped = len(poses) > 1 and path.stamps[0] == path.stamps[-1]
        path = self._drift.stamped(poses, likely_ns) if is_unstamped else Trajectory(path.stamps, poses)
        with self.lock:
            jump = self._watch.jump()
        if jump:  # later poses lack the jump, and get it when that is judged
            until_ns, is_before = min(until_ns, jump.at_ns), path.stamps <= jump.at_ns
            if not is_before.any():
                return None
            path = Trajectory(path.stamps[is_before], path.poses[is_before])
        correction = self._drift.of_path(path, until_ns)
        if not self._drift.apply(correction):
            return None
        with self.lock:
            self._move_views(correction)
            self._path_ns, self._path_moved = until_ns, self.clock()
            self._watch.due = min(self._watch.due, self._path_moved) if jump else self._watch.due
        return correction

    def _note(self, sensor: str, stamp_ns: int, pose: Array) -> Array:
        if stamp_ns < self._stamps.get(sensor, stamp_ns) - RESTART_NS:  # as when a bag loops
            self._begin()
            self.restarts += 1
        self._stamps[sensor], self.stamp_ns = stamp_ns, max([stamp_ns, *self._stamps.values()])
        if (odom := self._odom(stamp_ns)) is not None:
            reset_ns = self._tf_lookup.tf.reset_ns(self._odom_frame)
            pose = self._watch.note(sensor, stamp_ns, odom, pose, self.clock(), reset_ns)
            self._has_stayed(self._odom_frame, odom)
        self._drift.note(sensor, stamp_ns, pose)
        with suppress(TransformError):
            base = self._tf_lookup.world_from(self._base_frame, stamp_ns)
            base = base if odom is None else self._watch.steadied(stamp_ns, odom, base)
            self._drift.note(self._base_frame, stamp_ns, base)
        return pose

    def _odom(self, stamp_ns: int | None) -> Array | None:
        for when in (stamp_ns, None) if self._odom_frame else ():
            with suppress(TransformError):
                return self._tf_lookup.world_from(self._odom_frame, when)
        return None

    def _fixed(self, frame: str) -> Array:
        """Return `world_from_frame`. A path in a frame that moves in the map is only odometry."""
        try:
            place = self._tf_lookup.world_from(frame or self._tf_lookup.map_frame, None)
        except TransformError as error:
            raise InputError(f"it is in {frame[:80]!r}, which TF does not join to map_frame") from error
        if not self._has_stayed(frame, place):
            raise InputError(f"it is in {frame[:80]!r}, which has moved in map_frame")
        return place

    def _has_stayed(self, frame: str, place: Array) -> bool:
        first = self._places.setdefault(frame := frame.lstrip("/"), place)
        if first is not None and displacement(first, place) > FIXED_METRES:
            self._places[frame] = None
        return self._places[frame] is not None

    def _conclude(
        self, watch: JumpDetector, jump: Jump, correction: Correction | None, started: float, is_misplaced: bool
    ) -> Correction | None:
        with self.lock:
            now = watch.jump()
            if watch is not self._watch or now is None or now.at_ns != jump.at_ns:  # it was taken back meanwhile
                return None
            if correction is None:
                watch.doubt(started + max(REVIEW_SECONDS, (self.clock() - started) / REVIEW_SHARE))
                return None
            watch.accept(jump)
            correction = replace(correction, until_ns=self.stamp_ns)
            self._drift.note_jump(jump.at_ns)
            self._drift.apply(correction, least=0)
            self._scans = [] if is_misplaced else self._scans
            self._move_views(correction)
            return correction

    def _move_views(self, correction: Correction) -> None:
        self.correct_queued(correction)
        motions = correction.at(np.array([stamp for stamp, _ in self._scans], np.int64))
        self._scans = [
            (stamp, replace(scan, pose=motion @ scan.pose))
            for (stamp, scan), motion in zip(self._scans, motions, strict=True)
        ]
        if frame := self._frame:
            self._frame = replace(frame, world_from_camera=correction.applied(frame.stamp_ns, frame.world_from_camera))
        if self._sweep:
            points, pose, stamp_ns = self._sweep
            self._sweep = points, correction.applied(stamp_ns, pose), stamp_ns
