"""Fitting work into a time limit. Deadlines are on the monotonic clock, and may be infinite."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from statistics import median_low
from time import monotonic
from typing import TypeVar

T = TypeVar("T")


def deadline_in(seconds: float | None) -> float:
    return math.inf if seconds is None else monotonic() + seconds


def paced(steps: int, deadline: float) -> Iterator[float]:
    """Fractions from 0 towards 1. The clock changes them only when the remaining steps would overrun the deadline."""
    done, durations = 0.0, deque[float](maxlen=15)
    while done < steps:
        began = monotonic()
        yield done / steps
        now = monotonic()
        if now >= deadline:
            return
        durations.append(now - began)
        pace = median_low(durations) if len(durations) > 2 else 0.0  # the first step may compile
        done += max(1.0, (steps - done) * pace / (deadline - now + pace))


def until(items: Iterable[T], deadline: float) -> Iterator[T]:
    """The first item, and the others while there is time."""
    for item in items:
        yield item
        if monotonic() >= deadline:
            return


def duration(work: Callable[[], object]) -> float:
    """The seconds of a second run; the first may compile."""
    work()
    began = monotonic()
    work()
    return monotonic() - began
