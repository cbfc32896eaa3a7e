"""The schedules and the colour loss by which every representation is trained."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from time import monotonic

import numpy as np
import torch
from torch import Tensor

from cityvg_ros.errors import InputError
from cityvg_ros.fields.radiance.base import Progress, Shot, deadline_in, paced, until
from cityvg_ros.fields.radiance.stereo import estimate_depth
from cityvg_ros.geometry.arrays import Array

MAX_GAIN = 1.6  # by which a shot's exposure may differ from the scene's
ANCHOR = 0.1  # the share of a shot's exposure that is not forgiven, which holds the scene at the mean exposure


def color_loss(rendered: Tensor, seen: Tensor) -> Tensor:
    """Return the mean absolute error of (S, N, 3) colours from S shots, after each shot's gain per channel."""
    with torch.no_grad():
        gain = (seen.mean(1, keepdim=True) + 0.01) / (rendered.mean(1, keepdim=True) + 0.01)  # (S, 1, 3)
        gain = gain.clamp(1 / MAX_GAIN, MAX_GAIN) ** (1 - ANCHOR)
    return (rendered * gain - seen).abs().mean()


DENSE = 0.25  # a view with depth in a smaller share of its pixels gets stereo
ROUNDS = (0.12, 0.35, 1.0)  # where training pauses in the schedule, to grow or to update the occupancy
PREPARED = 0.15  # the share of `fit` that is reported as done when training starts
STEREO_SHARE = 0.35  # of the time of `fit`, that stereo may take
SEEDING_SHARE = 0.5  # by which seeding from depth must end
GUESSING_SHARE = 0.1  # that each round of filling holes may take


class Trainable(ABC):
    """Implements `grow`, `refine` and `fit` by the steps in which the representations differ."""

    _regrows: bool  # whether `fit` fills the gaps that training opens

    def __init__(self, device: str, origin: Array, max_primitives: int, fit_steps: int) -> None:
        self.device, self.origin = device, np.array(origin, np.float64)
        self._cap, self._fit_steps = max_primitives, fit_steps
        self._random = np.random.default_rng(0)

    def grow(self, shot: Shot) -> None:
        self._plant(shot, guess=True)

    def refine(self, shots: Sequence[Shot], steps: int, seconds: float | None = None) -> None:
        if shots and steps > 0 and not self._is_empty():
            deadline = deadline_in(seconds) - self._closing_seconds(shots)
            with torch.enable_grad():
                self._train(shots, (0.5 for _ in until(range(steps), deadline)))
            self._close(shots)

    def fit(
        self, shots: Sequence[Shot], effort: float = 1.0, seconds: float | None = None, progress: Progress | None = None
    ) -> None:
        report = progress or (lambda _fraction: None)
        start, seconds = monotonic(), math.inf if seconds is None else seconds
        lacking = [i for i, shot in enumerate(shots) if np.mean(shot.depth > 0) < DENSE]
        if lacking:
            depths = estimate_depth(shots, lacking, STEREO_SHARE * seconds, self.device)
            shots = [shot.with_estimate(depths[i]) if i in lacking else shot for i, shot in enumerate(shots)]
        report(PREPARED / 2)
        shots = [shots[i] for i in self._random.permutation(len(shots))]
        measured = [shot for shot in shots if shot.depth.any()]
        if not measured:
            raise InputError(
                f"none of the {len(shots)} views has depth, and stereo found none: it needs textured views that "
                "overlap, taken from different places"
            )
        self._prepare(measured)
        # All depth comes first, so that a guess fills only what no view has depth for.
        for shot in until(measured, start + SEEDING_SHARE * seconds):
            self._plant(shot, guess=False)
        deadline = start + seconds - self._closing_seconds(shots)
        schedule = paced(max(1, round(effort * self._fit_steps)), deadline)
        for end in ROUNDS:
            if self._regrows or end == ROUNDS[0]:
                for shot in until(shots, min(deadline, deadline_in(GUESSING_SHARE * seconds))):
                    self._plant(shot, guess=True)
            with torch.enable_grad():
                self._train(shots, _round(schedule, end, report))
            if monotonic() >= deadline:
                break
        self._close(shots)
        report(1.0)

    def _prepare(self, shots: Sequence[Shot]) -> None:  # noqa: B027
        """Look at all shots with depth before any is planted."""

    def _closing_seconds(self, shots: Sequence[Shot]) -> float:
        """Return the time to keep for `_close`."""
        return 0.0

    @abstractmethod
    def _is_empty(self) -> bool: ...

    @abstractmethod
    def _plant(self, shot: Shot, guess: bool) -> None:
        """Grow from a shot's depth, and with `guess` also in its holes."""

    @abstractmethod
    def _train(self, shots: Sequence[Shot], schedule: Iterable[float]) -> None:
        """Take one step for each fraction of the schedule. Rates fall as it rises."""

    @abstractmethod
    def _close(self, shots: Sequence[Shot]) -> None:
        """Settle the primitives after training."""


def _round(schedule: Iterator[float], end: float, report: Progress) -> Iterator[float]:
    for fraction in schedule:
        report(PREPARED + (1 - PREPARED) * fraction)
        yield fraction
        if fraction >= end:
            return
