"""Progress bars on stderr."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress, track

T = TypeVar("T")


def shown(steps: Iterable[T], description: str, total: int, show: bool) -> Iterable[T]:
    return track(steps, description, total, console=Console(stderr=True, markup=False), disable=not show)


@contextmanager
def stages(show: bool) -> Iterator[Callable[[str, float], None]]:
    """Yields a function of a stage's name and the fraction of it that is done."""
    with Progress(console=Console(stderr=True, markup=False), disable=not show) as bars:
        bar = cache(lambda stage: bars.add_task(stage, total=1))
        yield lambda stage, done: bars.update(bar(stage), completed=done)
