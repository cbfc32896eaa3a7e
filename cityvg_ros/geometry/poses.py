"""A tree of coordinate frames over time: what TF does, with no ROS."""

from __future__ import annotations

import bisect
import threading
from dataclasses import dataclass, field

import numpy as np

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array
from cityvg_ros.geometry.transforms import interpolate, invert

HISTORY_NS = 30_000_000_000
RESTART_NS = 4_000_000_000  # a stamp this far back is not a late message: the clock was reset
MAX_SAMPLES = 20_000
# Moving poses this far apart say nothing about the path between them.
MAX_GAP_NS = 2_000_000_000
# A pose stands for stamps this close to it, which covers stamps that went through a float.
SAME_STAMP_NS = 1_000_000


class TransformError(InputError):
    """A transform is not known, or not yet."""


@dataclass
class _Link:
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
            if t1 - t0 <= MAX_GAP_NS or np.abs(end - start).max() < 0.02:
                return interpolate(start, end, (stamp_ns - t0) / (t1 - t0))
        nearest = min(
            range(max(after - 1, 0), min(after + 1, len(self.stamps))), key=lambda i: abs(self.stamps[i] - stamp_ns)
        )
        if abs(self.stamps[nearest] - stamp_ns) <= SAME_STAMP_NS:
            return self.poses[nearest]
        raise TransformError(
            f"no transform from {child!r} to {self.parent!r} at {stamp_ns / 1e9:.3f} s: "
            f"the nearest is at {self.stamps[nearest] / 1e9:.3f} s"
        )


class PoseBuffer:
    """Thread-safe. Looks up by interpolation and never extrapolates."""

    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}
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
                link = self._links[child] = _Link(parent, static)
            at = bisect.bisect_left(link.stamps, stamp_ns)
            end = at + (link.stamps[at : at + 1] == [stamp_ns])
            link.stamps[at:end], link.poses[at:end] = [stamp_ns], [parent_from_child]
            stale = max(bisect.bisect_left(link.stamps, link.stamps[-1] - HISTORY_NS), len(link.stamps) - MAX_SAMPLES)
            del link.stamps[:stale], link.poses[:stale]

    def lookup(self, target: str, source: str, stamp_ns: int | None) -> Array:
        """`target_from_source` at a time, or from the latest transforms when the time is None."""
        with self._lock:
            up_source, up_target = self._ancestors(source.lstrip("/")), self._ancestors(target.lstrip("/"))
            common = next((frame for frame in up_source if frame in up_target), None)
            if common is None:
                known = sorted({*self._links, *(link.parent for link in self._links.values())})
                raise TransformError(f"no transform from {source!r} to {target!r}; known frames: {known[:12]}")
            return invert(self._chain(up_target, common, stamp_ns)) @ self._chain(up_source, common, stamp_ns)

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
