"""Outlier rejection for a sensor's poses: those that it cannot have had, given the ones before and after."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np
from scipy.spatial import cKDTree

from cityvg_ros.errors import InputError
from cityvg_ros.geometry.arrays import Array

T = TypeVar("T")
# A step is a pair: the metres and the radians between two poses.
SLACK = np.array([0.25, 0.5])  # the step that is always possible
START_SPEED = np.array([0.5, 1.0])  # the step in a second that a robot may make from rest
TOP_SPEED = np.array([5.0, np.pi])  # the step in a second that is believed when no later pose comes to confirm it
USUAL_STEPS = 2  # times the usual step that a step may be
MOST_USUAL = np.array([300.0, np.pi])  # the largest usual step that counts, as between aerial photographs
RECENT_STEPS = 9  # steps of which the usual one is the lower tercile, since an outlier makes two large ones
PROVEN_STEPS = 100  # accepted steps, of which the second largest shows what the sensor can do
MOST_PROVEN = np.array([3.0, np.pi])  # the largest step that counts so; a larger one was a relocalisation
DETOUR = 2.0  # times the direct step, that the leaps to an outlier and back are each at least
FIRST_READINGS = 5  # readings that show the usual step, before any has been accepted
NEAR_READINGS = 3  # readings in a row that confirm a relocalisation
NEAR_NS = 500_000_000  # the time that they must span
FAR_METRES = 100.0  # the distance beyond which a relocalisation needs more
FAR_READINGS = 30  # readings in a row that confirm such a one
VIDEO_STEP = 0.75  # metres; a capture with a larger median step is a set of photographs
MOST_OUTLIERS = 0.1  # the share of a video's poses that may be outliers; with more, it is not in order
ISOLATION = 10.0  # times the usual gap between cameras, from which a photograph is isolated
SIGHT_METRES = 20.0  # the distance within which no photograph is isolated


class PoseOutlierError(InputError):
    """A sensor cannot have been where its pose says."""


@dataclass(frozen=True, eq=False)
class _Reading(Generic[T]):
    stamp_ns: int
    pose: Array
    item: T


class PoseGate(Generic[T]):
    """Passes one sensor's readings on in order. One that leaps waits until later ones follow it or turn back."""

    def __init__(self, reject: Callable[[T, PoseOutlierError], None]) -> None:
        self._reject = reject
        self._last: _Reading[T] | None = None  # the latest that was accepted
        self._latest: _Reading[T] | None = None
        self._held: list[_Reading[T]] = []
        self._steps: deque[Array] = deque(maxlen=RECENT_STEPS)
        self._proven = np.zeros(2)
        self._accepted: deque[Array] = deque([np.zeros(2)] * 2, maxlen=PROVEN_STEPS)

    def add(self, stamp_ns: int, world_from_sensor: Array, item: T) -> list[T]:
        """Take the next reading, and return those that can now be mapped."""
        reading = _Reading(stamp_ns, world_from_sensor, item)
        if self._latest:
            self._steps.append(_step(self._latest, reading))
        self._latest = reading
        self._held.append(reading)
        return list(self._decide(is_paused=False))

    def flush(self) -> list[T]:
        """Return what can be mapped without waiting for more, for when the sensor has paused."""
        return list(self._decide(is_paused=True))

    def close(self) -> list[T]:
        """Flush at the end of a recording, and reject what nothing will confirm any more."""
        passed = self.flush()
        self._drop(len(self._held), self._last or self._latest)
        return passed

    def _decide(self, is_paused: bool) -> Iterator[T]:
        while held := self._held:
            last = self._last
            if not (last or is_paused or len(held) >= FIRST_READINGS or self._starts_slowly()):
                return
            run = 1 + next((i for i, pair in enumerate(pairwise(held)) if not self._follows(*pair)), len(held) - 1)
            if last and self._follows(last, held[0]):
                yield self._accept()
            elif last and (back := self._return_to(last, held)):
                self._drop(back, last)
            elif self._is_confirmed(run, is_paused):
                yield self._accept()
            elif len(held) - run >= RECENT_STEPS or (is_paused and len(held) - run > run):
                # A sensor that moves in leaps and never comes back is believed, but not a start off a steady track.
                is_false_start = not last and all(self._follows(*pair) for pair in pairwise(held[run:]))
                if (_step(last or held[run], held[0]) <= MOST_PROVEN).all() and not is_false_start:
                    yield self._accept()
                else:
                    self._drop(run, last or held[-1])
            else:
                return

    def _starts_slowly(self) -> bool:
        return len(self._held) > 1 and bool((_step(*self._held[:2]) < SLACK).all())

    def _follows(self, a: _Reading[T], b: _Reading[T], steps: int = 1) -> bool:
        """Say whether the sensor can have gone from one to the other in so many steps."""
        usual = np.sort(self._steps, 0)[(len(self._steps) - 1) // 3]
        reach = np.maximum((USUAL_STEPS + steps - 1) * np.minimum(usual, MOST_USUAL), START_SPEED * _seconds(a, b))
        return bool((_step(a, b) <= SLACK + np.maximum(reach, self._proven)).all())

    def _return_to(self, last: _Reading[T], later: list[_Reading[T]]) -> int:
        """Find the first of the later readings that leaps back onto the track. Return 0 if none does."""
        for i, (before, reading) in enumerate(pairwise(later), 1):
            away, back, direct = (
                _step(*pair) / SLACK for pair in ((last, later[0]), (before, reading), (last, reading))
            )
            # A turn on the spot comes round again, so only a single reading can be an outlier by its heading.
            parts = slice(None) if i == 1 else slice(1)
            is_detour = ((np.minimum(away, back) > np.maximum(DETOUR * direct, 1))[parts]).any()
            if is_detour and self._follows(last, reading, i + 1):
                return i
        return 0

    def _is_confirmed(self, run: int, is_paused: bool) -> bool:
        """Say whether the first `run` held readings, which follow each other, are where the sensor really is."""
        held, last = self._held, self._last
        other = last or (held[run] if run < len(held) else None)
        if other is None or run >= FAR_READINGS:
            return True
        step = _step(other, held[0])
        if is_paused and (step <= TOP_SPEED * max(_seconds(other, held[0]), 1)).all():
            return True
        if last is None:
            return bool(self._return_to(held[run - 1], held[run:])) or (run > 1 and 2 * run >= len(held))
        has_lasted = is_paused or not held[0].stamp_ns or abs(held[run - 1].stamp_ns - held[0].stamp_ns) >= NEAR_NS
        return run >= NEAR_READINGS and (has_lasted if step[0] < FAR_METRES else is_paused and run == len(held))

    def _accept(self) -> T:
        if self._last:
            self._accepted.append(np.minimum(_step(self._last, self._held[0]), MOST_PROVEN))
            self._proven = np.sort(self._accepted, 0)[-2]
        self._last = self._held.pop(0)
        return self._last.item

    def _drop(self, count: int, other: _Reading[T] | None) -> None:
        dropped, self._held = self._held[:count], self._held[count:]
        for reading in dropped:
            assert other
            metres, radians = _step(self._last or other, reading)
            leap = f"{metres:.3g} m and {radians:.2f} rad from the poses around it"
            self._reject(reading.item, PoseOutlierError(f"its pose is an outlier, {leap if metres else 'unconfirmed'}"))


def find_outliers(poses: Array) -> list[int]:
    """Find the outliers among a capture's (N, 4, 4) poses, which have no stamps and need not be in order."""
    if len(poses) < NEAR_READINGS:
        return []
    places, leaps = poses[:, :3, 3].clip(-1e100, 1e100), set[int]()  # clipped, so that their squares are finite
    # A few outliers may lie together, so the gap is that to the nearest camera beyond so many.
    company = min(int(MOST_OUTLIERS * len(poses)), FAR_READINGS) or 1
    gaps = cKDTree(places).query(places, [company + 1])[0][:, 0]
    if np.median(np.linalg.norm(np.diff(places, axis=0), axis=1)) < VIDEO_STEP:
        gate = PoseGate[int](lambda row, _: leaps.add(row))
        for row in np.flatnonzero(gaps < FAR_METRES).tolist():
            gate.add(0, poses[row], row)
        gate.close()
        if len(leaps) <= max(1, MOST_OUTLIERS * len(poses)):
            return sorted(leaps.union(np.flatnonzero(gaps >= FAR_METRES).tolist()))
    return [int(row) for row in np.flatnonzero(gaps > max(SIGHT_METRES, ISOLATION * np.median(gaps)))]


def _step(a: _Reading[T], b: _Reading[T]) -> Array:
    cosine = ((a.pose[:3, :3] * b.pose[:3, :3]).sum() - 1) / 2
    return np.array([np.hypot.reduce(a.pose[:3, 3] - b.pose[:3, 3]), np.arccos(np.clip(cosine, -1, 1))])


def _seconds(a: _Reading[T], b: _Reading[T]) -> float:
    return abs(b.stamp_ns - a.stamp_ns) / 1e9
