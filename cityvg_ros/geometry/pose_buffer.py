"""A tree of coordinate frames over time: what TF does, with no ROS."""

from __future__ import annotations

import bisect
import threading
from dataclasses import dataclass, field

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import interpolate, invert

HISTORY_NS = 30_000_000_000  # for which a frame's poses are kept
RESTART_NS = 4_000_000_000  # a stamp this far back is not a late message: the clock was reset
MAX_SAMPLES = 20_000  # poses that are kept of one frame, at most
# Moving poses this far apart say nothing about the path between them.
MAX_GAP_NS = 2_000_000_000
# A pose stands for stamps this close to it, which covers stamps that went through a float.
SAME_STAMP_NS = 1_000_000
WALL_CLOCK_NS = 10**18  # the year 2001; a simulator's clock starts at 0
OTHER_CLOCK_NS = 60_000_000_000  # between two stamps, from which they may be of different clocks
RESET_STEP = 0.1  # metres or radians; a larger step onto exactly the identity is a reset of odometry
STILL_STEP = 0.02  # metres or radians; poses that differ by less are interpolated over any gap


class TransformError(InputError):
    """A transform is not known, or not yet."""


def clock_hint(stamp_ns: int, other_ns: int) -> str:
    """Return the end of a message that explains two stamps' disagreement, if their clocks are the cause."""
    if not (stamp_ns and other_ns):
        return "; a stamp of 0 was probably never set"
    if (stamp_ns < WALL_CLOCK_NS) != (other_ns < WALL_CLOCK_NS):
        return (
            f"; clock mismatch: one is wall time, and the other has run for {min(stamp_ns, other_ns) / 1e9:.0f} s. "
            "If that is a sensor's clock since it booted, have its driver stamp with the host's clock, or synchronise "
            "it by PTP; only if it is a simulator's, give all publishers the same use_sim_time"
        )
    if abs(stamp_ns - other_ns) > OTHER_CLOCK_NS:
        return (
            "; a clock mismatch, as from a driver that stamps with its sensor's own clock, or a publisher has stopped"
        )
    return ""


@dataclass
class Link:
    """One frame's poses in its parent, in the order of their stamps."""

    parent: str
    static: bool
    stamps: list[int] = field(default_factory=list)
    poses: list[Array] = field(default_factory=list)

    def at(self, stamp_ns: int | None, child: str) -> Array:
        if self.static or stamp_ns is None:
            return self.poses[-1]
        after = bisect.bisect_left(self.stamps, stamp_ns)
        if 0 < after < len(self.stamps):
            t0, t1 = self.stamps[after - 1 : after + 1]
            start, end = self.poses[after - 1 : after + 1]
            if t1 - t0 <= MAX_GAP_NS or np.abs(end - start).max() < STILL_STEP:
                return interpolate(start, end, (stamp_ns - t0) / (t1 - t0))
        nearest = min(
            range(max(after - 1, 0), min(after + 1, len(self.stamps))), key=lambda i: abs(self.stamps[i] - stamp_ns)
        )
        if abs(self.stamps[nearest] - stamp_ns) <= SAME_STAMP_NS:
            return self.poses[nearest]
        raise TransformError(
            f"no transform from {child!r} to {self.parent!r} at {stamp_ns / 1e9:.3f} s: "
            f"the nearest is at {self.stamps[nearest] / 1e9:.3f} s{clock_hint(stamp_ns, self.stamps[nearest])}"
        )


class PoseBuffer:
    """A thread-safe buffer of transforms, which interpolates and never extrapolates."""

    def __init__(self) -> None:
        self._links: dict[str, Link] = {}
        self._resets: dict[str, int] = {}  # by parent
        self._lock = threading.Lock()

    def add(self, parent: str, child: str, stamp_ns: int, parent_from_child: Array, static: bool = False) -> None:
        parent, child = parent.lstrip("/"), child.lstrip("/")
        with self._lock:
            link = self._links.get(child)
            if (
                link is None
                or static
                or link.static
                or link.parent != parent
                or stamp_ns < link.stamps[-1] - RESTART_NS
            ):
                link = self._links[child] = Link(parent, static)
                self._resets.pop(parent, None)
            if link.poses and _is_reset(link.poses[-1], parent_from_child):
                self._resets[parent] = stamp_ns
            at = bisect.bisect_left(link.stamps, stamp_ns)
            end = at + (link.stamps[at : at + 1] == [stamp_ns])
            link.stamps[at:end], link.poses[at:end] = [stamp_ns], [parent_from_child]
            stale = max(bisect.bisect_left(link.stamps, link.stamps[-1] - HISTORY_NS), len(link.stamps) - MAX_SAMPLES)
            del link.stamps[:stale], link.poses[:stale]

    def lookup(self, target: str, source: str, stamp_ns: int | None) -> Array:
        """Return `target_from_source` at a time, or from the latest transforms when the time is None."""
        with self._lock:
            up_source, up_target = self._ancestors(source.lstrip("/")), self._ancestors(target.lstrip("/"))
            common = next((frame for frame in up_source if frame in up_target), None)
            if common is None:
                ends = f"they lie in separate trees, under {up_source[-1]!r} and {up_target[-1]!r}"
                known = self._frames()
                cause = ends if {up_source[0], up_target[0]} <= set(known) else f"known frames: {known[:12]}"
                raise TransformError(f"no transform from {source!r} to {target!r}; {cause}")
            return invert(self._chain(up_target, common, stamp_ns)) @ self._chain(up_source, common, stamp_ns)

    def reset_ns(self, parent: str) -> int:
        """Return the stamp at which a child last leapt back to this frame's origin, or -1 if none has."""
        return self._resets.get(parent.lstrip("/"), -1)

    def frames(self) -> list[str]:
        with self._lock:
            return self._frames()

    def root(self, frame: str) -> str:
        return self.ancestors(frame)[-1]

    def ancestors(self, frame: str) -> list[str]:
        """Return the frame and those above it, from the nearest to the root."""
        with self._lock:
            return self._ancestors(frame.lstrip("/"))

    def _frames(self) -> list[str]:
        return sorted({*self._links, *(link.parent for link in self._links.values())})

    def _ancestors(self, frame: str) -> list[str]:
        path = [frame]
        while path[-1] in self._links and self._links[path[-1]].parent not in path:
            path.append(self._links[path[-1]].parent)
        return path

    def _chain(self, path: list[str], top: str, stamp_ns: int | None) -> Array:
        matrix = np.eye(4)
        for frame in path[: path.index(top)]:
            matrix = self._links[frame].at(stamp_ns, frame) @ matrix
        return matrix


def _is_reset(before: Array, after: Array) -> bool:
    return bool(abs(after[0, 3]) < 1e-9 and np.allclose(after, np.eye(4)) and np.abs(before - after).max() > RESET_STEP)
