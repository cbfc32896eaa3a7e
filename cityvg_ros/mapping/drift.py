"""From what a SLAM says when it closes a loop, a corrected path or a jump, to a correction of all that was seen."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.trail import Correction, Trail, powers
from cityvg_ros.geometry.transforms import displacement, invert
from cityvg_ros.mapping.sight import Sight
from cityvg_ros.mapping.spreading import spread

SAMPLE_NS, MAX_SAMPLES = 40_000_000, 100_000  # of a trail
MOST_TILT, MOST_RISE = 0.5, 0.3  # between a path and the trail that it corrects: radians, and metres all along it
LEAST_MOVE = 0.08  # metres
MAX_VIEWS = 400  # that a jump is spread by
MOUNT_METRES = 0.03
_Sample = tuple[int, Array, Array]  # a stamp, the pose as corrected, and the pose as it came
PATH_SLACK_NS = 1_000_000_000  # that a path may start after the first frame


@dataclass(frozen=True, eq=False)
class Jump:
    motion: Array  # (4, 4) the corrected world from the world before
    at_ns: int  # the last pose from before it
    since: Trail  # the rest of it, for poses that TF had blended with the new transform
    sight: Sight | None  # the latest frame, posed as if there had been no jump

    def of_poses_after(self, stamp_ns: int) -> Correction:
        """For when a path has corrected those up to then."""
        return _correction(self.knots, stamp_ns + 1, max(self.knots))

    @property
    def knots(self) -> dict[int, Array]:
        return {self.at_ns: self.motion} | dict(zip(self.since.stamps.tolist(), self.since.poses, strict=True))


@dataclass(frozen=True, eq=False)
class Views:
    """A map's keyframes."""

    stamps: Array  # (K,)
    poses: list[Array]
    sight: Callable[[int], Sight]
    first: int  # those before it are from another run, and stay


class Drift:
    """Remembers where the robot and its sensors believed they were. One thread may `note` while another corrects."""

    def __init__(self) -> None:
        self._samples: dict[str, deque[_Sample]] = {}  # by frame
        self._mounts: dict[str, Array] = {}  # where the frame of the paths lies in each, once that has shown
        self._lock = threading.Lock()
        self._jumps: deque[int] = deque(maxlen=256)

    def note(self, frame: str, stamp_ns: int, world_from_frame: Array) -> None:
        with self._lock:
            samples = self._samples.setdefault(frame, deque(maxlen=MAX_SAMPLES))
            if samples and stamp_ns < samples[-1][0] + SAMPLE_NS:
                return
            if len(samples) > 1 and all(np.abs(samples[i][1] - world_from_frame).max() < 0.002 for i in (-1, -2)):
                samples.pop()
            samples.append((stamp_ns, world_from_frame, world_from_frame))

    def note_jump(self, at_ns: int) -> None:
        self._jumps.append(at_ns)

    def of_path(self, path: Trail, until_ns: int) -> Correction:
        """A path does not say whose it is, so it is compared with the trail that is most like it."""
        fits = {frame: fit for frame, trail in self._trails().items() if (fit := _compare(path, trail))}
        if not fits:
            raise InputError("none of its stamps is that of a pose of this run")
        frame = min(fits, key=lambda frame: (frame not in self._mounts, fits[frame][0]))
        _, stamps, was, now = fits[frame]
        if frame not in self._mounts and (mount := _mount(self._trails(2)[frame].at(stamps), now)) is not None:
            self._mounts[frame] = mount
        now = now @ invert(self._mounts.get(frame, np.eye(4)))
        motions = now @ invert(was)
        if np.median(motions[:, 2, 2]) < np.cos(MOST_TILT) or np.abs(now[:, 2, 3] - was[:, 2, 3]).min() > MOST_RISE:
            raise InputError("it is the path of neither base_frame nor a sensor's frame")
        knots = dict(zip(stamps.tolist(), motions, strict=True))
        for at in list(self._jumps):  # poses from after a jump have it already
            if (after := int(np.searchsorted(stamps, at, "right"))) > 0:
                knots |= {at: motions[after - 1], at + 1: motions[after] if after < len(stamps) else np.eye(4)}
        return _correction(knots, int(path.stamps[0]) - PATH_SLACK_NS, until_ns)

    def of_jump(self, jump: Jump, views: Views | None) -> Correction | None:
        own = [i for i in range(views.first, len(views.stamps)) if views.stamps[i] <= jump.at_ns] if views else []
        if views and own and jump.sight:
            fixed, own = _thinned(list(range(views.first))), _thinned(own)
            ids, last = [*fixed, *own], jump.sight
            poses = np.array([*(views.poses[id_] for id_ in ids), last.pose])
            shares = spread(jump.motion, poses, lambda i: views.sight(ids[i]) if i < len(ids) else last, len(fixed))
            stamps, shares, start = views.stamps[own], shares[len(fixed) : -1], 0
        elif trails := self._trails():
            trail, start = next(iter(trails.values())), max((at for at in self._jumps if at < jump.at_ns), default=0)
            kept = (trail.stamps >= start) & (trail.stamps <= jump.at_ns)
            stamps, poses = trail.stamps[kept], trail.poses[kept]
            way = np.cumsum(displacement(poses, np.concatenate([poses[:1], poses[:-1]])))
            shares = (way + 1e-3) / (way.max(initial=0) + 1e-3)  # a robot that has not moved needs all of it
        else:
            return None
        knots = jump.knots | dict(zip(stamps.tolist(), powers(jump.motion, shares), strict=True))
        return _correction(knots, start, max(knots))

    def apply(self, correction: Correction) -> bool:
        """Correct the trails, unless none would move far enough to matter. The map must then be corrected too."""
        trails = self._trails()
        moved = {frame: correction.at(trail.stamps) @ trail.poses for frame, trail in trails.items()}
        if all(displacement(moved[frame], trail.poses).max() < LEAST_MOVE for frame, trail in trails.items()):
            return False
        for frame, trail in trails.items():
            poses = dict(zip(trail.stamps.tolist(), moved[frame], strict=True))
            with self._lock:
                samples = ((stamp, poses.get(stamp, pose), came) for stamp, pose, came in self._samples[frame])
                self._samples[frame] = deque(samples, MAX_SAMPLES)
        return True

    def _trails(self, column: Literal[1, 2] = 1) -> dict[str, Trail]:
        with self._lock:
            copies = {frame: samples.copy() for frame, samples in self._samples.items()}
        return {
            frame: Trail(np.array([s[0] for s in each]), np.array([s[column] for s in each]))
            for frame, each in copies.items()
        }


def _compare(path: Trail, trail: Trail) -> tuple[float, Array, Array, Array] | None:
    """How unlike they are; then the stamps that both know, and the trail's and the path's poses at those."""
    stamps = np.union1d(path.stamps, trail.stamps[:: len(trail.stamps) // 5000 + 1])
    if not len(stamps := stamps[path.knows(stamps) & trail.knows(stamps)]):
        return None
    was, now = trail.at(stamps), path.at(stamps)
    return float(np.abs(now - was).sum((1, 2)).mean()), stamps, was, now


def _mount(came: Array, path: Array) -> Array | None:
    """If the path is that of another frame on the robot. Until the robot turns, a level offset could be drift too."""
    mounts, shifts = invert(came) @ path, path @ invert(came)
    if displacement(mounts, mounts[-1]).max() > MOUNT_METRES:
        return None
    has_turned = displacement(shifts[-1] @ came, path).max() > 2 * MOUNT_METRES
    return np.asarray(mounts[-1]) if has_turned or abs(path[-1, 2, 3] - came[-1, 2, 3]) > MOUNT_METRES else None


def _correction(knots: dict[int, Array], start_ns: int, until_ns: int) -> Correction:
    stamps = sorted(knots)
    return Correction(Trail(np.array(stamps), np.array([knots[stamp] for stamp in stamps])), start_ns, until_ns)


def _thinned(ids: list[int]) -> list[int]:
    return ids[:: -(len(ids) // MAX_VIEWS + 1)][::-1]
