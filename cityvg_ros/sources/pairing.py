"""Matching colour and depth images by their stamps."""

from __future__ import annotations

from collections import deque
from typing import Generic, TypeVar

from cityvg_ros.geometry.poses import clock_hint

T = TypeVar("T")
WAITING_IMAGES = 30


class Pairer(Generic[T]):
    def __init__(self, tolerance_ns: int) -> None:
        self._tolerance_ns = tolerance_ns
        self._waiting: tuple[deque[tuple[int, T]], ...] = (deque(), deque())
        self.unmatched = 0  # images that were given up on

    def waiting(self, stream: int) -> int:
        return len(self._waiting[stream])

    @property
    def mismatch(self) -> str:
        """Why the images that wait make no pair."""
        gaps = ((abs(a - b), a, b) for a, _ in self._waiting[0] for b, _ in self._waiting[1])
        if (nearest := min(gaps, default=None)) is None:
            return "no stamps of the two are within mapping.sync_tolerance"
        apart, *stamps = nearest
        return f"the nearest stamps are {apart / 1e9:.3f} s apart, over mapping.sync_tolerance{clock_hint(*stamps)}"

    def add(self, stream: int, stamp_ns: int, image: T) -> tuple[T, T] | None:
        """`stream` is 0 or 1. Returns a pair, in that order, once both have come."""
        ours, theirs = self._waiting[stream], self._waiting[1 - stream]
        nearest = min(range(len(theirs)), key=lambda i: abs(theirs[i][0] - stamp_ns), default=None)
        if nearest is None or abs(theirs[nearest][0] - stamp_ns) > self._tolerance_ns:
            ours.append((stamp_ns, image))
            if len(ours) > WAITING_IMAGES:
                ours.popleft()
                self.unmatched += 1
            return None
        # Each stream comes in order, so whatever came before this pair has lost its partner.
        self.unmatched += nearest + len(ours)
        ours.clear()
        partner = [theirs.popleft() for _ in range(nearest + 1)][-1][1]
        return (partner, image) if stream else (image, partner)
