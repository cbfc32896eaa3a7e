"""Which frames are worth mapping: those that show new surface, and those of a view that has changed."""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cityvg_ros.config import MappingConfig
from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.mapping.rgbd.coverage import CoarseView
from cityvg_ros.mapping.segmentation.surface import MIN_DEPTH
from cityvg_ros.scene.model.sensor_data import Frame, Keyframe
from cityvg_ros.scene.storage import change_store, keyframe_store
from cityvg_ros.scene.storage.database import Connection

MIN_DEPTH_SHARE = 0.01  # of a frame's pixels that must have depth
UNCOVERED_SHARE = 0.25  # of the views that a frame's surface should have, which it may lack without a new keyframe
ARRIVED_SHARE = 0.003  # of a covered view that must lie in earlier free space, for it to be taken
ONE_PASS = 40  # keyframes that count as one pass through a place
COVER_STEP = 7  # between the points whose cover is counted
COMPARED_VIEWS = 32  # keyframes that a frame is compared with
METRES_PER_RADIAN = 3.0  # by which a turn counts as distance in choosing them
CELL_METRES = 4.0  # the edge of the cells by which keyframes are indexed
CHANGED_SHARE = 0.01  # of a known view that must have filled up, for it to be taken again
CHANGE_INTERVAL_NS = 2_000_000_000  # between two keyframes of known views
CHANGE_BURST = 30  # keyframes of known views in a row, after which they slow down
BUSY_INTERVAL_NS = 30_000_000_000  # between two of them from then on
RETAKE_NS = 60_000_000_000  # before an unchanged view is taken again; each time it is four times as long
OUTDOOR_DISTANCES = 10  # times mapping.keyframe_distance between two views with a LiDAR's depth outdoors
OUTDOOR_ANGLES = 2  # times mapping.keyframe_angle between two such views


class NoDepthError(InputError):
    """A frame has nothing to map."""


class OutdatedView(NamedTuple):
    """A keyframe that shows something which has gone, or that has retired."""

    keyframe: Keyframe
    seen_from: Array | None  # `world_from_camera` of the frame that found it gone; None if it has retired


def same_view(others: Sequence[Array] | Array, pose: Array, config: MappingConfig) -> Array:
    """(N,) whether each of the other poses is about this one."""
    poses = np.reshape(others, (-1, 4, 4))
    near = np.linalg.norm(poses[:, :3, 3] - pose[:3, 3], axis=1) < config.keyframe_distance
    return np.asarray(near & (poses[:, :3, 2] @ pose[:3, 2] > np.cos(config.keyframe_angle)))


def spaced_for_outdoors(config: MappingConfig) -> MappingConfig:
    distance, angle = OUTDOOR_DISTANCES * config.keyframe_distance, OUTDOOR_ANGLES * config.keyframe_angle
    return config.model_copy(update={"keyframe_distance": distance, "keyframe_angle": angle})


class KeyframeSelector:
    """Wants a frame that shows enough surface which keyframes do not cover yet, or that shows a change.

    All keyframes count, not just the last, so a robot that tours a place which does not change soon adds nothing.
    It is not thread-safe.
    """

    def __init__(self, config: MappingConfig) -> None:
        self._config, self._last_stamp_ns, self._busy_until_ns = config, -CHANGE_INTERVAL_NS, 0
        self._chosen: defaultdict[tuple[int, ...], list[CoarseView]] = defaultdict(list)  # by cell
        self._latest: deque[int] = deque(maxlen=ONE_PASS)  # the numbers of the views that were added last

    @staticmethod
    def of_map(config: MappingConfig, connection: Connection) -> KeyframeSelector:
        """Return one that knows a map's keyframes."""
        selector, outdated = KeyframeSelector(config), change_store.read_outdated(connection)
        for id_, depth, camera, pose, stamp_ns in keyframe_store.read_surfaces(connection):
            selector._know(CoarseView(depth, camera, pose, stamp_ns)).is_outdated = id_ in outdated
        return selector

    def adopt_views(self, other: KeyframeSelector) -> None:
        """Know another's views in place of these, but keep the pace at which known views are taken again."""
        self._chosen = other._chosen

    def remember(self, frame: Frame | Keyframe) -> None:
        """Know a view that was selected earlier."""
        self._know(CoarseView.of(frame))

    def outdate(self, keyframe: Keyframe, seen_from: Array | None) -> None:
        """Let a keyframe's view be taken again, since a frame with that pose has found something in it gone.

        Without a pose, the keyframe has retired, and is forgotten.
        """
        pose, views = keyframe.world_from_camera, self._chosen[self._cell(keyframe.world_from_camera)]
        for view in [view for view in views if view.stamp_ns == keyframe.stamp_ns and np.array_equal(view.pose, pose)]:
            if seen_from is None:
                views.remove(view)
                return
            view.is_outdated = True
            view.is_refuted |= bool(same_view([pose], seen_from, self._config)[0])

    def wants(self, frame: Frame, expected: Sequence[Frame] = ()) -> bool:
        """`expected` are frames that will probably be keyframes by then."""
        now = CoarseView.of(frame)
        points = now.points(self._config.max_depth)
        if len(points) < MIN_DEPTH_SHARE * now.millimetres.size:
            raise NoDepthError(
                f"almost no depth lies between {MIN_DEPTH} m and mapping.max_depth ({self._config.max_depth:g} m)"
            )
        near = self._near(now.pose) + [CoarseView.of(other) for other in expected]
        similar = list(itertools.compress(near, same_view([each.pose for each in near], now.pose, self._config)))
        if not similar and (frame.is_estimated or not self._is_covered(now, near, points)):
            return True
        is_busy = self._owed_ns(frame.stamp_ns) > (CHANGE_BURST - 1) * BUSY_INTERVAL_NS
        if frame.stamp_ns and (is_busy or abs(frame.stamp_ns - self._last_stamp_ns) < CHANGE_INTERVAL_NS):
            return False
        if not similar:
            valid = [old for old in near if not old.is_outdated]
            has_arrived = now.compared_with(valid, points)[1].sum() > ARRIVED_SHARE * now.millimetres.size
            return bool(has_arrived) or not self._is_covered(now, valid, points)
        if not all(old.is_outdated or _has_filled(old, now, points) for old in reversed(similar)):
            return False
        # A view that looks as it did shows a thing that is back, or noise that another view took for a change.
        doubted = [old for old in similar if old.is_outdated and not old.is_refuted]
        same = [o for o in doubted if not (_has_filled(o, now, points) or _has_filled(now, o, o.points()))]
        return all(abs(frame.stamp_ns - old.stamp_ns) >= RETAKE_NS * 4 ** (len(same) - 1) for old in same)

    def is_new(self, pose: Array) -> bool:
        """Say whether no keyframe has about this pose, which is all that can be told of a picture without depth."""
        return not same_view([each.pose for each in self._around(pose)], pose, self._config).any()

    def add(self, frame: Frame | Keyframe) -> None:
        """Note a frame that `wants` has accepted."""
        now = CoarseView.of(frame)
        points = now.points(self._config.max_depth)
        if frame.stamp_ns and (not self.is_new(now.pose) or self._is_covered(now, self._near(now.pose), points)):
            self._busy_until_ns = frame.stamp_ns + self._owed_ns(frame.stamp_ns) + BUSY_INTERVAL_NS
        self._latest.append(self._know(now).number)
        self._last_stamp_ns = frame.stamp_ns

    def _is_covered(self, now: CoarseView, others: list[CoarseView], points: Array) -> bool:
        """Say whether a view would add little. The latest keyframes count half, since views of one pass are alike."""
        wanted, first = self._config.keyframe_views, self._latest[0] if self._latest else now.number
        points = np.ascontiguousarray(points[::COVER_STEP])
        earlier = [other for other in others if other.number < first]
        covers = (now.compared_with(others, points)[0] + now.compared_with(earlier, points)[0]) / 2
        return bool(wanted and len(covers) and np.maximum(1 - covers / wanted, 0).mean() <= UNCOVERED_SHARE)

    def _owed_ns(self, stamp_ns: int) -> int:
        """Return the pause that keyframes of known views have run up, as in a token bucket. A clock reset ends it."""
        owed = self._busy_until_ns - stamp_ns
        return owed if 0 < owed <= (CHANGE_BURST + 1) * BUSY_INTERVAL_NS else 0

    def _know(self, view: CoarseView) -> CoarseView:
        self._chosen[self._cell(view.pose)].append(view)
        return view

    def _around(self, pose: Array) -> list[CoarseView]:
        cells = itertools.product(*((i - 1, i, i + 1) for i in self._cell(pose)))
        return [view for cell in cells for view in self._chosen.get(cell, ())]

    def _near(self, pose: Array) -> list[CoarseView]:
        """Return the views that are likeliest to show the same surface, oldest first."""
        views = self._around(pose)
        poses = np.reshape([view.pose for view in views], (-1, 4, 4))
        turns = np.arccos(np.clip(poses[:, :3, 2] @ pose[:3, 2], -1, 1))
        apart = np.linalg.norm(poses[:, :3, 3] - pose[:3, 3], axis=1) + METRES_PER_RADIAN * turns
        return sorted((views[row] for row in np.argsort(apart)[:COMPARED_VIEWS]), key=lambda view: view.number)

    def _cell(self, pose: Array) -> tuple[int, ...]:
        return tuple(int(value // max(self._config.keyframe_distance, CELL_METRES)) for value in pose[:3, 3])


def _has_filled(old: CoarseView, now: CoarseView, points: Array) -> bool:
    """Say whether many of a view's points lie in the free space of an older one."""
    return bool(now.compared_with([old], points)[1].sum() > CHANGED_SHARE * now.millimetres.size)
